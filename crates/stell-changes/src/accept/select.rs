//! Which of a run's changes an accept takes.

use std::collections::{BTreeSet, HashMap, HashSet};

use bstr::{BString, ByteSlice};

use crate::{Change, Changes, Error, Result, path};

/// Paths are relative to the project, and a folder stands for everything in it.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub only: Vec<BString>,
    pub exclude: Vec<BString>,
    /// Sensitive paths to take after all.
    pub sensitive: Vec<BString>,
    pub ignored: bool,
}

fn is_among(path: &[u8], folders: &[BString]) -> bool {
    folders.iter().any(|folder| path::is_within(path, folder))
}

pub struct Chosen<'a> {
    pub changes: Vec<&'a Change>,
    taken: HashMap<&'a [u8], bool>,
    unseen: HashSet<&'a [u8]>,
    selection: &'a Selection,
    all: &'a Changes,
}

impl Selection {
    fn wants(&self, path: &[u8]) -> bool {
        self.only.is_empty() || is_among(path, &self.only) || is_among(path, &self.sensitive)
    }

    /// Both ends of a rename go together.
    fn takes(&self, change: &Change) -> bool {
        let ends = || [Some(&change.path), change.counterpart.as_ref()].into_iter().flatten();
        let is_granted = ends().any(|end| is_among(end, &self.sensitive));
        // Naming an ignored file itself is a request for it.
        let is_named = self.only.contains(&change.path) || self.sensitive.contains(&change.path);
        ends().any(|end| self.wants(end))
            && !ends().any(|end| is_among(end, &self.exclude))
            && (is_granted || !change.sensitive)
            && (self.ignored || is_named || !change.ignored)
    }

    pub(super) fn choose<'a>(&'a self, all: &'a Changes) -> Result<Chosen<'a>> {
        let known = || all.all.iter().map(|change| &change.path).chain(all.history.paths());
        let named = [&self.only, &self.exclude, &self.sensitive].into_iter().flatten();
        if let Some(stray) = named.into_iter().find(|named| !known().any(|path| path::is_within(path, named))) {
            return Err(Error::Refused(format!(
                "the run has no change at {}; `stell diff --stat` lists them",
                stray.as_bstr()
            )));
        }
        let mut taken: HashMap<&[u8], bool> = HashMap::new();
        let (mut needed, mut kept) = (HashSet::new(), HashSet::new());
        for change in all.all.iter().rev() {
            let path = change.path.as_slice();
            let is_taken = match (change.implied, &change.after) {
                (true, None) => !kept.contains(path),
                (true, Some(_)) => needed.contains(path),
                // A file cannot be put into a folder that is still a file.
                (false, _) => {
                    self.takes(change)
                        || needed.contains(path)
                            && !change.sensitive
                            && change.before.as_ref().is_some_and(|before| !before.is_folder())
                }
            };
            match is_taken {
                true if change.after.is_some() => needed.extend(path::ancestors(path)),
                true => {}
                false => kept.extend(path::ancestors(path)),
            }
            taken.insert(path, is_taken);
        }
        let changes = all.all.iter().filter(|change| taken[change.path.as_slice()]).collect();
        let unseen = if all.views.accepted.is_empty() { Vec::new() } else { all.unseen()? };
        Ok(Chosen {
            changes,
            taken,
            unseen: unseen.iter().map(|unseen| unseen.path.as_slice()).collect(),
            selection: self,
            all,
        })
    }
}

impl Chosen<'_> {
    /// The sensitive paths that are left out, of the files and of the history.
    pub fn held_back(&self) -> Vec<BString> {
        let is_wanted = |change: &&Change| change.is_listed() && (self.selection.ignored || !change.ignored);
        let files = self.all.all.iter().filter(is_wanted).filter(|change| change.sensitive).map(|change| &change.path);
        let history = self.all.history.paths().filter(|path| self.all.is_sensitive(path));
        let held: BTreeSet<&BString> = files.chain(history).filter(|path| self.leaves_out(path)).collect();
        held.into_iter().cloned().collect()
    }

    /// Whether a commit or a staged entry at `path` would bring over something that this accept does not.
    pub fn leaves_out(&self, path: &[u8]) -> bool {
        let Selection { sensitive, exclude, .. } = self.selection;
        let was_accepted = || self.all.views.accepted.iter().any(|layer| layer.mentions(path));
        match self.taken.get(path) {
            Some(is_taken) => !is_taken,
            None if self.all.is_sensitive(path) => {
                !is_among(path, sensitive) && (!was_accepted() || self.unseen.contains(path))
            }
            None => is_among(path, exclude) || !self.selection.wants(path) && !was_accepted(),
        }
    }
}
