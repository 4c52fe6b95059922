//! The one place where an error becomes a message and an exit status.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use serde_json::json;
use stell_changes::Error as ChangeError;
use stell_run::Error;

use crate::{output::say, text};

const NO: u8 = 1;
const REFUSED: u8 = 2;
const OUTSIDE_FAILURE: u8 = 3;
const NOT_STARTED: u8 = 125;

pub enum Failure {
    Usage(String),
    BrokenChain(i64),
    Output(io::Error),
    Other(Error),
}

pub type Outcome = Result<ExitCode, Failure>;

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

macro_rules! from_library {
    ($($error:ty),*) => {$(
        impl From<$error> for Failure {
            fn from(error: $error) -> Self {
                Self::Other(error.into())
            }
        }
    )*};
}
from_library!(Error, ChangeError, stell_ledger::Error, stell_sandbox::Failure);

impl Failure {
    /// `run` has one status for all of its own failures, so that they can be told from its command's.
    pub fn report(self, as_json: bool, is_run: bool) -> ExitCode {
        let (kind, status, message) = match &self {
            // Whoever was reading, such as `head`, has seen enough.
            Self::Output(error) if error.kind() == io::ErrorKind::BrokenPipe => return ExitCode::SUCCESS,
            Self::Output(error) => ("io", OUTSIDE_FAILURE, error.to_string()),
            Self::Usage(message) => ("usage", REFUSED, message.clone()),
            Self::BrokenChain(at) => {
                ("broken-chain", NO, format!("the ledger has been changed: its chain breaks at event {at}"))
            }
            Self::Other(error) => {
                let (kind, status) = classify(error);
                (kind, status, error.to_string())
            }
        };
        let conflicts = if let Self::Other(Error::Changes(ChangeError::Conflicts(conflicts))) = &self {
            conflicts.as_slice()
        } else {
            &[]
        };
        if as_json {
            let mut failure = json!({ "ok": false, "kind": kind, "error": message });
            if !conflicts.is_empty() {
                failure["conflicts"] = conflicts
                    .iter()
                    .map(|conflict| json!({ "path": conflict.path.to_string(), "reason": conflict.reason }))
                    .collect();
            }
            let _ = writeln!(io::stdout(), "{failure}");
        } else {
            let mut lines: Vec<String> = message.lines().map(|line| text::visible_with_tabs(line.as_bytes())).collect();
            lines.extend(
                conflicts.iter().map(|conflict| format!("  {}: {}", text::visible(&conflict.path), conflict.reason)),
            );
            say(lines.join("\n"));
        }
        ExitCode::from(if is_run { NOT_STARTED } else { status })
    }
}

fn classify(error: &Error) -> (&'static str, u8) {
    match error {
        Error::Changes(ChangeError::Conflicts(_)) => ("conflict", NO),
        Error::Refused(_) | Error::Changes(ChangeError::Refused(_)) => ("refused", REFUSED),
        Error::NotFound(_) => ("not-found", REFUSED),
        Error::Policy(_) => ("policy", REFUSED),
        Error::Sandbox(_) => ("sandbox", REFUSED),
        Error::Ledger(_) => ("ledger", OUTSIDE_FAILURE),
        Error::Changes(ChangeError::Git { .. }) => ("git", OUTSIDE_FAILURE),
        Error::Io { .. } | Error::Changes(ChangeError::Io { .. }) => ("io", OUTSIDE_FAILURE),
    }
}
