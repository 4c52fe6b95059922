//! What the newest snapshot holds, and how each entry looked on the host when it was taken.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
};

use bstr::BString;
use rustix::fs::Stat;
use serde::{Deserialize, Serialize};

use super::{Visibility, facts::GitFacts};
use crate::{Result, view::View};

#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    /// Top first.
    pub layers: Vec<String>,
    pub unmountable: bool,
    /// Layers are not synced, so after another boot they are checked once.
    pub boot: String,
    pub visibility: Visibility,
    pub facts: GitFacts,
    pub index: Option<Stamp>,
    pub entries: usize,
    /// Links with sensitive names, and the hook folders of nested repositories. One that has gone does no harm here.
    pub sensitive: BTreeSet<BString>,
    pub top: Folder,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Folder {
    pub stamp: Stamp,
    pub mode: u32,
    pub ignore_file: Option<Stamp>,
    pub is_ignored: bool,
    pub is_repository: bool,
    /// Whether something in it is linked or hidden only because git does not track it.
    pub depends_on_index: bool,
    /// Sorted by name.
    pub entries: Vec<(BString, Node)>,
}

#[derive(Serialize, Deserialize)]
pub enum Node {
    Copied(Stamp),
    /// A hard link, with its inode. The link keeps that number from being used again.
    Linked(u64),
    /// Made by stell, with a digest of the content.
    Generated(u64),
    Folder(Box<Folder>),
}

/// Tells whether a file has changed. The default matches no file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    #[serde(with = "postcard::fixint::le")]
    digest: u64,
    is_empty: bool,
}

pub fn digest_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Stamp {
    pub fn of(stat: &Stat) -> Self {
        let times = [stat.st_mtime, stat.st_mtime_nsec as i64, stat.st_ctime, stat.st_ctime_nsec as i64, stat.st_size];
        Self { digest: digest_of((times, stat.st_ino, stat.st_mode)) | 1, is_empty: stat.st_size == 0 }
    }

    /// The stamp to remember for a file that was inspected no earlier than `now` (nanoseconds since 1970).
    ///
    /// A second write within the same tick of the file system's clock would leave the same stamp, so a file that
    /// fresh gets one that never matches.
    pub fn settled(stat: &Stat, now: i128) -> Self {
        let tick = if stat.st_ctime_nsec == 0 { 2_000_000_000 } else { 20_000_000 };
        let changed = i128::from(stat.st_ctime) * 1_000_000_000 + i128::from(stat.st_ctime_nsec);
        if changed + tick > now { Self { digest: 0, ..Self::of(stat) } } else { Self::of(stat) }
    }
}

impl Folder {
    /// Whether the layers still hold every entry. A power cut leaves files missing or empty.
    pub fn is_whole_in(&self, view: &View) -> Result<bool> {
        for (name, node) in &self.entries {
            let entry = view.entry(name)?;
            let is_whole = match (node, entry.version) {
                (_, None) => false,
                (Node::Folder(folder), _) => folder.is_whole_in(&entry.view)?,
                (Node::Copied(stamp), Some(version)) => stamp.is_empty || version.size > 0,
                (Node::Generated(_), Some(version)) => version.size > 0 || version.is_folder(),
                (Node::Linked(_), _) => true,
            };
            if !is_whole {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
