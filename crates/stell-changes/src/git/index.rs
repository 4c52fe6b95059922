//! Git's index: what is tracked, and what is staged.

use std::{collections::BTreeSet, io, path::Path, time::SystemTime};

use bstr::{BStr, BString, ByteSlice};
use gix_index::{
    State, decode,
    entry::{Flags, Stage},
};
use serde::{Deserialize, Serialize};

use super::Id;
use crate::{Result, error::At, view::View};

const LARGEST: u64 = 1 << 30;
pub const FOLDER_MODE: u32 = 0o040_000;
pub const SUBMODULE_MODE: u32 = 0o160_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Staged {
    pub mode: u32,
    pub id: Id,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexChange {
    pub path: BString,
    pub old: Option<Staged>,
    pub new: Option<Staged>,
}

pub struct Index(State);

fn hash_kind(sha256: bool) -> gix_hash::Kind {
    if sha256 { gix_hash::Kind::Sha256 } else { gix_hash::Kind::Sha1 }
}

fn options() -> decode::Options {
    decode::Options { thread_limit: Some(1), alloc_limit_bytes: Some(LARGEST as usize), ..Default::default() }
}

fn staged(entry: &gix_index::Entry) -> Option<Staged> {
    let is_content = entry.stage() == Stage::Unconflicted && !entry.flags.contains(Flags::INTENT_TO_ADD);
    is_content.then(|| Staged { mode: entry.mode.bits(), id: entry.id.to_string() })
}

impl Index {
    pub fn empty(sha256: bool) -> Self {
        Self(State::new(hash_kind(sha256)))
    }

    /// The user's index. A new repository has none.
    pub fn of_host(git_folder: &Path, sha256: bool) -> Result<Self> {
        let path = git_folder.join("index");
        if !path.exists() {
            return Ok(Self::empty(sha256));
        }
        let file = gix_index::File::at(&path, hash_kind(sha256), true, options());
        Ok(Self(file.map_err(|error| io::Error::other(error.to_string())).at("read", path)?.into()))
    }

    /// Returns `None` for an index that is missing, damaged or split: a run may leave anything there.
    pub fn in_view(git_folder: &View, sha256: bool) -> Result<Option<Self>> {
        let parse = |bytes: Vec<u8>| {
            // The parser is not written for hostile input; being safe Rust, the worst that it does is panic.
            let parse = || State::from_bytes(&bytes, SystemTime::UNIX_EPOCH.into(), hash_kind(sha256), options()).ok();
            std::panic::catch_unwind(parse).ok()?.map(|(state, _)| state).filter(|state| state.link().is_none())
        };
        Ok(git_folder.read(b"index", LARGEST)?.and_then(parse).map(Self))
    }

    pub fn len(&self) -> usize {
        self.0.entries().len()
    }

    fn first_from(&self, path: &[u8]) -> Option<(&BStr, &gix_index::Entry)> {
        let entries = self.0.entries();
        entries
            .get(entries.partition_point(|entry| entry.path(&self.0) < path))
            .map(|entry| (entry.path(&self.0), entry))
    }

    pub fn tracks(&self, path: &[u8]) -> bool {
        self.first_from(path).is_some_and(|(found, _)| found == path)
    }

    pub fn tracks_below(&self, folder: &[u8]) -> bool {
        let prefix = [folder, b"/"].concat();
        self.first_from(&prefix).is_some_and(|(found, _)| found.starts_with(&prefix))
    }

    pub fn get(&self, path: &[u8]) -> Option<Staged> {
        self.first_from(path).filter(|(found, _)| *found == path).and_then(|(_, entry)| staged(entry))
    }

    /// What differs in `newer`. Paths that are in conflict there are passed over.
    pub fn changes_in(&self, newer: &Self) -> Vec<IndexChange> {
        let (mut old, mut new) = (self.0.entries().iter().peekable(), newer.0.entries().iter().peekable());
        let mut differing = BTreeSet::new();
        loop {
            let (old_path, new_path) =
                (old.peek().map(|entry| entry.path(&self.0)), new.peek().map(|entry| entry.path(&newer.0)));
            let Some(path) = old_path.into_iter().chain(new_path).min() else { break };
            let key = |entry: &gix_index::Entry| {
                (entry.mode, entry.id, entry.stage(), entry.flags.contains(Flags::INTENT_TO_ADD))
            };
            let old_entry = old.next_if(|_| old_path == Some(path)).map(key);
            if old_entry != new.next_if(|_| new_path == Some(path)).map(key) {
                differing.insert(path);
            }
        }
        let changes = differing.into_iter().map(|path| IndexChange {
            path: path.into(),
            old: self.get(path),
            new: newer.get(path),
        });
        changes
            .filter(|change| change.old != change.new && (change.new.is_some() || !newer.tracks(&change.path)))
            .collect()
    }

    /// One whole index file, in which git does not miss the paths that `is_hidden` picks.
    pub fn into_bytes(mut self, is_hidden: impl Fn(&[u8]) -> bool) -> io::Result<Vec<u8>> {
        for (entry, path) in self.0.entries_mut_with_paths() {
            if is_hidden(path.as_bytes()) {
                entry.flags |= Flags::SKIP_WORKTREE | Flags::EXTENDED;
            }
        }
        let mut bytes = Vec::new();
        let file = gix_index::File::from_state(self.0, "index");
        file.write_to(&mut bytes, Default::default()).map_err(|error| io::Error::other(error.to_string()))?;
        Ok(bytes)
    }
}
