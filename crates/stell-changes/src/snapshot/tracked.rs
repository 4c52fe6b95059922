//! What one repository on the host tracks. Its index is read only when an ignored or secret name asks for it.

use std::{path::PathBuf, sync::OnceLock};

use crate::{Project, git::index::Index};

pub struct Tracked {
    git_folder: Option<PathBuf>,
    /// How much of a path leads to the repository's top.
    prefix: usize,
    sha256: bool,
    index: OnceLock<Index>,
}

impl Tracked {
    /// `top` is where `repository` lies in the project.
    pub fn new(repository: &Project, top: &[u8], sha256: bool) -> Self {
        let git_folder = repository.git.as_ref().map(|git| git.own.clone());
        Self { git_folder, prefix: crate::path::join(top, b"").len(), sha256, index: OnceLock::new() }
    }

    /// Git reports a damaged index itself, inside the run as outside.
    fn index(&self) -> &Index {
        let read = || Index::of_host(self.git_folder.as_ref()?, self.sha256).ok();
        self.index.get_or_init(|| read().unwrap_or_else(|| Index::empty(self.sha256)))
    }

    pub fn len(&self) -> usize {
        self.index().len()
    }

    pub fn has(&self, path: &[u8]) -> bool {
        path.get(self.prefix..).is_some_and(|path| self.index().tracks(path))
    }

    pub fn has_below(&self, folder: &[u8]) -> bool {
        folder.get(self.prefix..).is_some_and(|folder| self.index().tracks_below(folder))
    }
}
