//! Content that a branch or the index holds and the run's files do not, and that a diff of the files would not show.

use std::collections::BTreeSet;

use bstr::{BString, ByteSlice};
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use super::quarantine;
use crate::{
    Change, Changes, Kind, Result, Version,
    error::At,
    git::index::{SUBMODULE_MODE, Staged},
    text,
    view::View,
};

const LINK_MODE: u32 = 0o120_000;

pub struct Unseen<'a> {
    /// A ref's short name; `None` is the index.
    pub place: Option<&'a BString>,
    pub path: &'a BString,
    entry: Option<&'a Staged>,
}

/// Reads `git diff-tree -r -z`: each path, and what it has become.
pub fn parse_raw_diff(listing: &[u8]) -> Vec<(BString, Option<Staged>)> {
    let entry = |header: &[u8]| match header.to_str().ok()?.split(' ').collect::<Vec<_>>()[..] {
        [_, mode, _, id, _] => {
            Some(Staged { mode: u32::from_str_radix(mode, 8).ok().filter(|&mode| mode != 0)?, id: id.into() })
        }
        _ => None,
    };
    let fields: Vec<&[u8]> = listing.split_str("\0").collect();
    fields.as_chunks().0.iter().map(|[header, path]| ((*path).into(), entry(header))).collect()
}

/// Whether git would store `file` as `entry`.
fn is_stored_as(file: Option<&Version>, entry: Option<&Staged>) -> std::io::Result<bool> {
    let file = file.filter(|file| !file.is_folder());
    let (Some(file), Some(entry)) = (file, entry) else { return Ok(file.is_none() && entry.is_none()) };
    // The content of such a file is not shown either way.
    if file.size > text::LARGEST {
        return Ok(true);
    }
    let mut hash = Context::new(if entry.id.len() == 40 { &SHA1_FOR_LEGACY_USE_ONLY } else { &SHA256 });
    hash.update(format!("blob {}\0", file.size).as_bytes());
    hash.update(&file.read(text::LARGEST)?);
    Ok(hex::encode(hash.finish()) == entry.id && (file.kind == Kind::Link) == (entry.mode == LINK_MODE))
}

impl Changes {
    pub fn unseen(&self) -> Result<Vec<Unseen<'_>>> {
        let committed = self.history.tips.iter().map(|(name, path, entry)| (Some(name), path, entry.as_ref()));
        let staged = self.history.claims.staged.iter().map(|change| (None, &change.path, change.new.as_ref()));
        let (mut unseen, mut considered) = (Vec::new(), BTreeSet::new());
        for (place, path, entry) in committed.chain(staged) {
            let is_in = |view: &View| is_stored_as(view.find(path)?.version.as_ref(), entry).at_entry("read", path);
            let is_new = considered.insert((path, entry.map(|entry| &entry.id)));
            if is_new && !is_in(&self.views.run)? && !is_in(&self.views.snapshot)? {
                unseen.push(Unseen { place, path, entry });
            }
        }
        Ok(unseen)
    }

    /// The way from the run's file to what is held in its place.
    pub fn difference(&self, Unseen { path, entry, .. }: &Unseen) -> Result<Change> {
        let version = |Staged { mode, id }: &Staged| {
            let content = match *mode {
                SUBMODULE_MODE => Ok(format!("Subproject commit {id}\n").into()),
                _ => quarantine::checked(&self.workspace).run(&[&"cat-file", &"-p", id]),
            };
            let kind = if *mode == LINK_MODE { Kind::Link } else { Kind::File };
            content.map(|content| Version::in_memory(kind, if mode & 0o100 == 0 { 0o644 } else { 0o755 }, content))
        };
        let before = self.views.run.find(path)?.version.filter(|file| !file.is_folder());
        let (after, sensitive) = (entry.map(version).transpose()?, self.is_sensitive(path));
        Ok(Change {
            path: (*path).clone(),
            before,
            after,
            sensitive,
            ignored: false,
            counterpart: None,
            implied: false,
        })
    }
}
