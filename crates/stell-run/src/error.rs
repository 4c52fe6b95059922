use std::{io, path::Path};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The user asked for something that cannot be done as things stand.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    NotFound(String),
    #[error("cannot {action}: {source}")]
    Io { action: String, source: io::Error },
    #[error(transparent)]
    Policy(#[from] stell_policy::FileError),
    #[error(transparent)]
    Sandbox(#[from] stell_sandbox::Failure),
    #[error(transparent)]
    Changes(#[from] stell_changes::Error),
    #[error(transparent)]
    Ledger(#[from] stell_ledger::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

pub(crate) trait Doing<T>: Sized {
    fn doing(self, action: impl std::fmt::Display) -> Result<T>;

    fn at(self, action: &str, path: &Path) -> Result<T> {
        self.doing(format_args!("{action} {}", path.display()))
    }
}

impl<T, E: Into<io::Error>> Doing<T> for std::result::Result<T, E> {
    fn doing(self, action: impl std::fmt::Display) -> Result<T> {
        self.map_err(|source| Error::Io { action: action.to_string(), source: source.into() })
    }
}
