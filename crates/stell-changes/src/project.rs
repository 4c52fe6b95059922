//! Finds a project's top folder and its git folders, without running git.

use std::{
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use bstr::{BString, ByteSlice};
use ring::digest::{SHA256, digest};

use crate::path;

#[derive(Clone, Debug)]
pub struct Project {
    pub root: PathBuf,
    pub(crate) git: Option<GitFolders>,
}

/// The two differ in a linked worktree.
#[derive(Clone, Debug)]
pub(crate) struct GitFolders {
    pub own: PathBuf,
    pub common: PathBuf,
}

impl Project {
    /// The work tree around the canonical `folder`, or that folder itself. A repository at `home` or above it, as for
    /// dotfiles, does not count.
    pub fn around(folder: &Path, home: &Path) -> Self {
        let candidates = folder.ancestors().take_while(|root| !home.starts_with(root));
        candidates.map(Self::at).find(Self::has_git).unwrap_or_else(|| Self { root: folder.to_owned(), git: None })
    }

    pub fn at(root: &Path) -> Self {
        Self { root: root.to_owned(), git: git_folders(root) }
    }

    pub fn has_git(&self) -> bool {
        self.git.is_some()
    }

    /// A file name that stands for this project.
    pub fn key(&self) -> String {
        key_of(&self.root)
    }

    pub fn key_of(root: &Path) -> String {
        key_of(root)
    }

    /// Where the host keeps what a run sees at `path`.
    pub(crate) fn on_host(&self, path: &[u8]) -> PathBuf {
        match (&self.git, path.strip_prefix(b".git/")) {
            (Some(git), Some(rest)) => git.own.join(path::as_os(rest)),
            _ => self.root.join(path::as_os(path)),
        }
    }

    /// Where an absolute path lies in the project.
    pub fn relative(&self, path: &Path) -> Option<BString> {
        path::relative(&self.root, path)
    }
}

/// PATH without the folders inside a project, such as `node_modules/.bin`, which may hold what an agent wrote.
pub fn program_folders(project: &Path) -> impl Iterator<Item = PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders: Vec<PathBuf> = std::env::split_paths(&path).chain(["/usr/bin".into()]).collect();
    let is_outside = move |folder: &Path| folder.is_absolute() && !folder.starts_with(project);
    folders
        .into_iter()
        .filter(move |folder| is_outside(folder) && folder.canonicalize().is_ok_and(|real| is_outside(&real)))
}

pub(crate) fn key_of(path: &Path) -> String {
    hex::encode(&digest(&SHA256, path.as_os_str().as_bytes()).as_ref()[..12])
}

fn git_folders(root: &Path) -> Option<GitFolders> {
    let follow = |from: &Path, file: &str, prefix: &str| {
        let text = fs::read(from.join(file)).ok()?;
        from.join(path::as_os(text.strip_prefix(prefix.as_bytes())?.trim())).canonicalize().ok()
    };
    let marker = root.join(".git");
    let own = if marker.metadata().ok()?.is_file() { follow(root, ".git", "gitdir:")? } else { marker };
    own.join("HEAD").symlink_metadata().ok()?;
    Some(GitFolders { common: follow(&own, "commondir", "").unwrap_or_else(|| own.clone()), own })
}
