use std::{
    io,
    path::{Path, PathBuf},
};

use bstr::{BString, ByteSlice};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {source}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("git {verb} failed: {message}")]
    Git { verb: String, message: String },
    #[error("{} in conflict, so nothing was changed", match .0.len() { 1 => "1 path is".into(), n => format!("{n} paths are") })]
    Conflicts(Vec<Conflict>),
    #[error("{0}")]
    Refused(String),
}

#[derive(Debug)]
pub struct Conflict {
    pub path: BString,
    pub reason: &'static str,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn conflict(path: &[u8], reason: &'static str) -> Self {
        Self::Conflicts(vec![Conflict { path: path.into(), reason }])
    }
}

pub(crate) trait At<T>: Sized {
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;

    fn at_entry(self, action: &'static str, path: &[u8]) -> Result<T> {
        self.at(action, path.to_path_lossy())
    }
}

impl<T, E: Into<io::Error>> At<T> for std::result::Result<T, E> {
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|source| Error::Io { action, path: path.as_ref().to_owned(), source: source.into() })
    }
}
