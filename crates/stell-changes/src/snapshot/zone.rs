//! What a snapshot takes from each part of a project.

use bstr::ByteSlice;

use crate::sensitive::is_env_file;

#[derive(Clone, Copy, PartialEq)]
pub enum Zone {
    /// The work tree, where ignore rules apply.
    Tree,
    /// The project's own `.git`, which is put together from its git folders.
    OwnRepository,
    /// The git folder of a submodule or a nested repository.
    OtherRepository,
    /// The folders that lead to those of submodules.
    Modules,
    /// Refs, logs, hooks and the like.
    Metadata,
    /// Immutable, and so linked instead of copied.
    Objects,
}

/// What the worktrees of one repository share.
const COMMON: [&str; 9] = ["hooks", "info", "lfs", "logs", "objects", "packed-refs", "refs", "rr-cache", "shallow"];
const PER_WORKTREE: [&str; 5] = ["index", "modules", "rebase-apply", "rebase-merge", "sequencer"];

pub fn is_common(name: &[u8]) -> bool {
    COMMON.iter().any(|common| common.as_bytes() == name)
}

/// Whether an untracked file at `path` is taken to hold secrets.
pub fn is_secret(path: &[u8]) -> bool {
    let name = crate::path::split(path).1;
    is_env_file(name)
        || matches!(name, b".envrc" | b".npmrc" | b".pypirc" | b".netrc" | b".git-credentials")
        || path.ends_with(b".claude/settings.local.json")
}

impl Zone {
    /// A git folder is taken by allow-list, because other tools keep credentials there.
    pub fn takes(self, name: &[u8]) -> bool {
        let is_git_entry = || {
            let is_state = name.iter().all(|byte| byte.is_ascii_uppercase() || *byte == b'_') && name != b"FETCH_HEAD";
            is_state || is_common(name) || PER_WORKTREE.iter().any(|own| own.as_bytes() == name)
        };
        match self {
            Self::Tree | Self::Modules => true,
            Self::OwnRepository => is_git_entry(),
            Self::OtherRepository => {
                is_git_entry() || matches!(name, b"config" | b"reftable") || name.starts_with(b"sharedindex.")
            }
            Self::Metadata | Self::Objects => {
                !name.ends_with_str(".lock") && !name.starts_with(b"tmp_obj_") && !name.starts_with(b"tmp_pack_")
            }
        }
    }

    /// The zone of the folder `name`. `has_head` is asked only where it matters.
    pub fn below(self, name: &[u8], has_head: impl FnOnce() -> bool) -> Self {
        match (self, name) {
            (Self::Tree, b".git") => Self::OtherRepository,
            (Self::Modules, _) if has_head() => Self::OtherRepository,
            (Self::OwnRepository | Self::OtherRepository, b"objects" | b"lfs") => Self::Objects,
            (Self::OwnRepository | Self::OtherRepository, b"modules") => Self::Modules,
            (Self::OwnRepository | Self::OtherRepository, _) => Self::Metadata,
            _ => self,
        }
    }
}
