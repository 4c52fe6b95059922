use std::fmt;

use serde::{Deserialize, Serialize};

/// What was refused, by which rule, and the narrowest way to allow it. No field is optional, so no refusal goes
/// unexplained.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub what: String,
    pub rule: String,
    pub reason: String,
    pub remedy: String,
}

impl Refusal {
    pub fn new(what: impl ToString, rule: &str, reason: impl ToString, remedy: impl ToString) -> Self {
        Self { what: what.to_string(), rule: rule.to_owned(), reason: reason.to_string(), remedy: remedy.to_string() }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "stell refused {}: {} (rule {}). Fix: {}", self.what, self.reason, self.rule, self.remedy)
    }
}

impl std::error::Error for Refusal {}
