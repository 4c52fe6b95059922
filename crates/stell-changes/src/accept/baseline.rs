//! The layer that an accept lays over the snapshot, so that what it took is no longer a change. Undo removes it.

use std::{collections::BTreeMap, io, os::fd::AsFd, path::Path};

use bstr::{BString, ByteSlice};
use rustix::fs::{Mode, OFlags};

use super::branches::GitPlan;
use crate::{
    Change, Changes, Kind, Result, Version,
    error::At,
    files, path,
    view::{self, Transfer},
};

pub fn write(folder: &Path, changes: &Changes, taken: &[&Change], git: &GitPlan) -> Result<()> {
    let mut entries: BTreeMap<BString, Option<Version>> =
        taken.iter().map(|change| (change.path.clone(), change.after.clone())).collect();
    let file = |content: Vec<u8>| Some(Version::in_memory(Kind::File, 0o600, content));
    let claims = &changes.history.claims;
    if git.settles_refs {
        entries.extend(
            claims
                .refs
                .iter()
                .map(|change| (path::join(b".git", &change.name), file(format!("{}\n", change.new).into()))),
        );
        entries.extend(claims.new_head.iter().map(|head| (".git/HEAD".into(), file(head.as_file()))));
    }
    if git.settles_index && !claims.staged.is_empty() {
        entries.insert(".git/index".into(), changes.views.run.find(b".git/index")?.version);
    }
    // The top layer's folders give their modes to the whole stack.
    let above: Vec<BString> = entries
        .keys()
        .flat_map(|path| path::ancestors(path))
        .filter(|above| !entries.contains_key(above.as_bstr()))
        .map(Into::into)
        .collect();
    for path in above {
        if let std::collections::btree_map::Entry::Vacant(vacant) = entries.entry(path) {
            let existing = changes.views.baseline.find(vacant.key())?.version.filter(Version::is_folder);
            vacant.insert(existing.or(Some(Version::in_memory(Kind::Folder, 0o755, Vec::new()))));
        }
    }

    files::create_private_folder(folder)?;
    let top = files::open_folder(folder)?;
    let is_reachable = |path: &[u8]| {
        path::ancestors(path).all(|above| entries.get(above.as_bstr()).is_some_and(super::merge::is_folder))
    };
    let write = |path: &[u8], version: &Option<Version>| -> io::Result<()> {
        let (parent, name) = path::split(path);
        let parent = files::open_beneath(&top, parent, OFlags::PATH)?;
        match version {
            None => files::write_whiteout(parent, name).map(drop),
            Some(version) if version.is_folder() => view::create_folder(parent.as_fd(), name).map(drop),
            Some(version) => view::transfer(version, parent.as_fd(), name, Transfer::Copy),
        }
    };
    for (path, version) in entries.iter().filter(|(path, _)| is_reachable(path)) {
        write(path, version).at_entry("remember", path)?;
    }
    for (path, version) in entries.iter().rev().filter(|(path, _)| is_reachable(path)) {
        if let Some(folder) = version.as_ref().filter(|version| version.is_folder()) {
            rustix::fs::chmodat(&top, path.as_slice(), Mode::from_raw_mode(folder.mode), rustix::fs::AtFlags::empty())
                .at_entry("remember", path)?;
        }
    }
    Ok(())
}
