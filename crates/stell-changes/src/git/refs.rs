//! A repository's refs. A run's are read here as plain files, since git must not be pointed at its repository.

use std::collections::BTreeMap;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::{Git, Id};
use crate::{Result, view::View};

const LARGEST_PACKED_REFS: u64 = 256 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Head {
    Branch(BString),
    Detached(Id),
}

impl Head {
    pub fn as_file(&self) -> Vec<u8> {
        match self {
            Self::Branch(name) => [b"ref: ", name.as_slice(), b"\n"].concat(),
            Self::Detached(id) => format!("{id}\n").into(),
        }
    }
}

impl std::fmt::Display for Head {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Branch(name) => write!(formatter, "{}", name.strip_prefix(b"refs/heads/").unwrap_or(name).as_bstr()),
            Self::Detached(id) => write!(formatter, "{id:.10}"),
        }
    }
}

#[derive(Debug)]
pub struct Refs {
    pub head: Head,
    pub all: BTreeMap<BString, Id>,
}

fn parse_id(text: &[u8]) -> Option<Id> {
    let is_id = matches!(text.len(), 40 | 64)
        && text.iter().all(u8::is_ascii_hexdigit)
        && text.iter().any(|&digit| digit != b'0');
    is_id.then(|| text.to_str_lossy().to_ascii_lowercase())
}

fn parse_name(text: &[u8]) -> Option<BString> {
    (text.starts_with(b"refs/") && gix_validate::reference::name(text.as_bstr()).is_ok()).then(|| text.into())
}

/// Passes over comments, peeled values and lines that git would not accept.
pub fn parse_packed_refs(text: &[u8]) -> BTreeMap<BString, Id> {
    let parse = |line: &[u8]| line.split_once_str(" ").and_then(|(id, name)| parse_name(name).zip(parse_id(id)));
    text.lines().filter_map(parse).collect()
}

impl Refs {
    /// Returns `None` if `git_folder` is no repository.
    pub fn read(git_folder: &View) -> Result<Option<Self>> {
        let head = git_folder.read(b"HEAD", 4096)?.and_then(|text| match text.strip_prefix(b"ref:") {
            Some(name) => parse_name(name.trim()).map(Head::Branch),
            None => parse_id(text.trim()).map(Head::Detached),
        });
        let Some(head) = head else { return Ok(None) };
        let mut all = parse_packed_refs(&git_folder.read(b"packed-refs", LARGEST_PACKED_REFS)?.unwrap_or_default());
        let mut folders = vec![git_folder.entry(b"refs")?.view];
        while let Some(folder) = folders.pop() {
            for name in folder.names()? {
                let inner = folder.entry(&name)?.view;
                let full_name = inner.path.get(git_folder.path.len() + 1..).and_then(parse_name);
                all.extend(full_name.zip(folder.read(&name, 4096)?.and_then(|text| parse_id(text.trim()))));
                folders.push(inner);
            }
        }
        // Only the newest stash is a ref.
        let stashes = git_folder.read(b"logs/refs/stash", LARGEST_PACKED_REFS)?.unwrap_or_default();
        for id in stashes.lines().rev().skip(1).filter_map(|line| parse_id(line.split_str(" ").nth(1)?)) {
            all.insert(format!("refs/stash-{id:.8}").into(), id);
        }
        Ok(Some(Self { head, all }))
    }

    /// The user's refs, in whichever format git keeps them.
    pub fn ask(git: &Git) -> Result<Self> {
        let all = parse_packed_refs(&git.run(&[&"for-each-ref", &"--format=%(objectname) %(refname)"])?);
        let head = match git.run(&[&"symbolic-ref", &"HEAD"]) {
            Ok(name) => Head::Branch(name.trim().into()),
            Err(_) => Head::Detached(git.run(&[&"rev-parse", &"HEAD"])?.trim().to_str_lossy().into()),
        };
        Ok(Self { head, all })
    }

    /// What a ref, or a detached `HEAD`, points at.
    pub fn get(&self, name: &[u8]) -> Option<&Id> {
        match &self.head {
            Head::Detached(id) if name == b"HEAD" => Some(id),
            _ => self.all.get(name.as_bstr()),
        }
    }

    pub fn rename(&mut self, new_id: impl Fn(&Id) -> Id) {
        let detached = if let Head::Detached(id) = &mut self.head { Some(id) } else { None };
        self.all.values_mut().chain(detached).for_each(|id| *id = new_id(id));
    }

    pub fn head_commit(&self) -> Option<&Id> {
        match &self.head {
            Head::Branch(name) => self.all.get(name),
            Head::Detached(id) => Some(id),
        }
    }

    /// `^id` for everything here: the revisions to leave out.
    pub fn exclusions(&self) -> impl Iterator<Item = String> {
        self.all.values().chain(self.head_commit()).map(|id| format!("^{id}"))
    }
}
