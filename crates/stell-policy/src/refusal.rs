use std::fmt;

use serde::{Deserialize, Serialize};

/// What was refused, by which rule, and the narrowest way to allow it. None of those is optional, so no refusal goes
/// unexplained.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Refusal {
    pub what: String,
    pub rule: String,
    pub reason: String,
    pub remedy: String,
    /// The list of `[network]` and the entry that would allow it, where one would.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<Box<(String, String)>>,
}

impl Refusal {
    pub fn new(what: impl ToString, rule: &str, reason: impl ToString, remedy: impl ToString) -> Self {
        Self {
            what: what.to_string(),
            rule: rule.to_owned(),
            reason: reason.to_string(),
            remedy: remedy.to_string(),
            grant: None,
        }
    }

    /// A refusal that `entry` in the list `network.LIST` would lift.
    pub fn for_want_of(
        what: impl ToString,
        rule: &str,
        reason: impl ToString,
        list: &str,
        entry: impl ToString,
    ) -> Self {
        let entry = entry.to_string();
        let remedy = match list {
            "allow" => format!("`stell allow {entry}` on the host, or run with --allow {entry}"),
            "read" => format!("`stell allow {entry} --read` on the host, or run with --allow {entry}"),
            "host_ports" => format!("add {entry} to network.host_ports in the policy"),
            _ => format!("add \"{entry}\" to network.{list} in the policy"),
        };
        Self { grant: Some((list.to_owned(), entry).into()), ..Self::new(what, rule, reason, remedy) }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "stell refused {}: {} (rule {}). Fix: {}", self.what, self.reason, self.rule, self.remedy)
    }
}

impl std::error::Error for Refusal {}
