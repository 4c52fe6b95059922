//! Works out, three ways, what the project's files must become. Nothing is written here.

use std::{collections::BTreeMap, io};

use bstr::{BString, ByteSlice};

use crate::{Conflict, Error, Kind, Result, Version, error::At, path, text, view::View};

/// A path goes from one state to another; `None` is absent.
#[derive(Clone, Debug)]
pub struct Edit {
    pub path: BString,
    pub old: Option<Version>,
    pub new: Option<Version>,
}

impl Edit {
    pub fn reversed(&self) -> Self {
        Self { path: self.path.clone(), old: self.new.clone(), new: self.old.clone() }
    }
}

pub fn is_folder(version: &Option<Version>) -> bool {
    version.as_ref().is_some_and(Version::is_folder)
}

enum Resolution {
    Keep,
    Become(Option<Version>),
    Conflict(&'static str),
}

/// Turns edits that were made on some other tree into edits of `project`, sorted so that folders come first.
pub fn onto(project: &View, wanted: &[Edit]) -> Result<Vec<Edit>> {
    let mut edits: BTreeMap<BString, Edit> = BTreeMap::new();
    let mut conflicts = Vec::new();
    for edit in wanted {
        let current = project.find(&edit.path)?.version;
        let reason = match resolve(edit, current.as_ref()).at_entry("merge", &edit.path)? {
            Resolution::Keep => continue,
            Resolution::Conflict(reason) => reason,
            Resolution::Become(new) if new.is_none() || make_way(project, &edit.path, &mut edits)? => {
                edits.insert(edit.path.clone(), Edit { path: edit.path.clone(), old: current, new });
                continue;
            }
            Resolution::Become(_) => "a folder above it is now a file or a link",
        };
        conflicts.push(Conflict { path: edit.path.clone(), reason });
    }
    let folders_to_go: Vec<BString> = edits
        .values()
        .rev()
        .filter(|edit| is_folder(&edit.old) && !is_folder(&edit.new))
        .map(|edit| edit.path.clone())
        .collect();
    for folder in folders_to_go {
        let goes = |name: &BString| edits.get(&path::join(&folder, name)).is_some_and(|edit| edit.new.is_none());
        // What the run never saw stays, and its folder with it.
        if !project.find(&folder)?.view.names()?.iter().all(goes)
            && edits.remove(&folder).is_some_and(|edit| edit.new.is_some())
        {
            conflicts.push(Conflict {
                path: folder,
                reason: "it is to become a file, but the folder holds files that stay",
            });
        }
    }
    if conflicts.is_empty() { Ok(edits.into_values().collect()) } else { Err(Error::Conflicts(conflicts)) }
}

/// Adds the folders that are missing above `path`. Returns false if something else is there.
fn make_way(project: &View, path: &[u8], edits: &mut BTreeMap<BString, Edit>) -> Result<bool> {
    let mut view = project.clone();
    for folder in path::ancestors(path) {
        let entry = view.entry(path::split(folder).1)?;
        match edits.get(folder.as_bstr()).map_or(&entry.version, |edit| &edit.new) {
            Some(version) if version.is_folder() => {}
            Some(_) => return Ok(false),
            None => {
                let new = Some(Version::in_memory(Kind::Folder, 0o755, Vec::new()));
                edits.insert(folder.into(), Edit { path: folder.into(), old: entry.version, new });
            }
        }
        view = entry.view;
    }
    Ok(true)
}

fn resolve(edit: &Edit, current: Option<&Version>) -> io::Result<Resolution> {
    let (base, wanted) = (edit.old.as_ref(), edit.new.as_ref());
    if Version::same(current, wanted)? {
        return Ok(Resolution::Keep);
    }
    if Version::same(current, base)? {
        return Ok(Resolution::Become(edit.new.clone()));
    }
    let kind = |version: Option<&Version>| version.map(|version| version.kind);
    Ok(match (base, current, wanted) {
        _ if kind(current) == Some(Kind::Folder) && kind(wanted) == Some(Kind::Folder) => Resolution::Keep,
        _ if kind(current) == Some(Kind::Folder) && kind(base) == Some(Kind::Folder) => {
            Resolution::Become(edit.new.clone())
        }
        (Some(base), None, Some(wanted)) if base.is_folder() && wanted.is_folder() => Resolution::Keep,
        (Some(base), Some(current), Some(wanted))
            if [base, current, wanted].iter().all(|file| file.kind == Kind::File) =>
        {
            merge_file(base, current, wanted)?
        }
        (None, Some(current), Some(wanted)) if current.has_content_of(wanted)? => Resolution::Keep,
        (None, ..) => Resolution::Conflict("you have a different one there"),
        (_, None, _) => Resolution::Conflict("you have deleted it since"),
        (.., None) => Resolution::Conflict("it is to be deleted, but you have changed it since"),
        _ => Resolution::Conflict("you have changed it since, and one side is no plain file"),
    })
}

fn merge_file(base: &Version, current: &Version, wanted: &Version) -> io::Result<Resolution> {
    let mode = if wanted.mode == base.mode { current.mode } else { wanted.mode };
    let content = if current.has_content_of(base)? {
        wanted.clone()
    } else if wanted.has_content_of(base)? || wanted.has_content_of(current)? {
        current.clone()
    } else if [base, current, wanted].iter().any(|file| file.size > text::LARGEST) {
        return Ok(Resolution::Conflict("you have changed it too, and it is too large to merge"));
    } else {
        let (base, current, wanted) =
            (base.read(text::LARGEST)?, current.read(text::LARGEST)?, wanted.read(text::LARGEST)?);
        if [&base, &current, &wanted].iter().any(|content| text::is_binary(content)) {
            return Ok(Resolution::Conflict("you have changed it too, and it is binary"));
        }
        match text::merge(&base, &current, &wanted) {
            Some(merged) => Version::in_memory(Kind::File, mode, merged),
            None => return Ok(Resolution::Conflict("you have changed the same lines")),
        }
    };
    Ok(Resolution::Become(Some(Version { mode, ..content })))
}
