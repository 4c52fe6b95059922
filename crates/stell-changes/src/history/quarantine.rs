//! Gets a run's git objects out without trusting them.
//!
//! Only files that are named like objects are looked at, in a repository whose config stell wrote. What the claims
//! reach is packed, and a strict `index-pack` then works out each object's name from its content and checks its form
//! and its links. Everything after that reads the checked pack alone.

use std::{collections::BTreeSet, fs, os::fd::AsFd, path::PathBuf};

use bstr::ByteSlice;

use super::Claims;
use crate::{
    Kind, Result, Version, Workspace,
    error::At,
    files,
    git::{self, Git, Id, Refs, index::SUBMODULE_MODE},
    path,
    view::{self, Transfer, View},
    workspace::Views,
};

const REPOSITORY: &str = "checked.git";

/// Where the checked objects and the snapshot's are.
pub fn object_folders(workspace: &Workspace) -> Vec<PathBuf> {
    let layers = workspace.snapshot.layer_folders().map(|layer| layer.join(".git/objects"));
    [workspace.folder.join(REPOSITORY).join("objects")]
        .into_iter()
        .chain(layers)
        .filter(|folder| folder.is_dir())
        .collect()
}

/// A git that sees the checked objects.
pub fn checked(workspace: &Workspace) -> Git {
    let repository = workspace.folder.join(REPOSITORY);
    Git::in_scratch(workspace.snapshot.root(), &repository).borrowing_from(&object_folders(workspace))
}

/// Returns the new commits that the run's remote-tracking branches have.
pub fn check(workspace: &Workspace, views: &Views, claims: &Claims, accepted: &Refs) -> Result<BTreeSet<Id>> {
    let repository = workspace.folder.join(REPOSITORY);
    let (base, unchecked) = (views.snapshot.entry(b".git")?.view, repository.join("unchecked"));
    // The run may since have pruned what was accepted from it.
    let last_checked = workspace.folder.join("last-checked");
    if !last_checked.exists() && repository.join("objects").exists() {
        fs::rename(repository.join("objects"), &last_checked).at("move", &repository)?;
    }
    files::remove_tree(&repository)?;
    let checked = checked(workspace);
    for folder in ["refs", "objects/pack", "unchecked/pack"] {
        files::create_private_folder(&repository.join(folder))?;
    }
    let format = if workspace.snapshot.sha256 { "sha256" } else { "sha1" };
    let config = format!("[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\nobjectformat = {format}\n");
    let shallow = base.read(b"shallow", 64 << 20)?.map(|commits| ("shallow", commits));
    for (name, content) in
        [("HEAD", "ref: refs/heads/none\n".into()), ("config", config.into_bytes())].into_iter().chain(shallow)
    {
        fs::write(repository.join(name), content).at("write", repository.join(name))?;
    }

    let sources: Vec<PathBuf> =
        object_folders(workspace).into_iter().chain(last_checked.exists().then(|| last_checked.clone())).collect();
    let raw = checked.clone().borrowing_from(&sources).with("GIT_OBJECT_DIRECTORY", &unchecked);

    for (name, object) in new_objects(&base, &views.run.entry(b".git")?.view)? {
        let (folder, file) = path::split(&name);
        let folder = unchecked.join(path::as_os(folder));
        files::create_private_folder(&folder)?;
        view::transfer(&object, files::open_folder(&folder)?.as_fd(), file, Transfer::Link)
            .at_entry("read the object", &name)?;
        if file.ends_with(b".pack") {
            raw.run(&[&"index-pack", &folder.join(path::as_os(file))])?;
        }
    }
    let known = Refs::read(&base)?;
    // The claims are described against what has been accepted, which they need not reach.
    let earlier = accepted.all.values().chain(accepted.head_commit()).cloned();
    let revisions = git::as_lines(claims.objects().chain(earlier).chain(known.iter().flat_map(Refs::exclusions)));
    let name = raw.feed(&[&"pack-objects", &"--revs", &"-q", &"--window=0", &unchecked.join("wanted")], &revisions)?;
    let name = name.trim().to_str_lossy();
    let pack = repository.join(format!("objects/pack/pack-{name}.pack"));
    fs::rename(unchecked.join(format!("wanted-{name}.pack")), &pack).at("move", &pack)?;
    checked.run(&[&"index-pack", &"--strict", &pack])?;
    let in_run = Refs::read(&views.run.entry(b".git")?.view)?.map(|refs| refs.all).unwrap_or_default();
    let is_new = |name: &[u8], id: &Id| {
        name.starts_with(b"refs/remotes/") && known.as_ref().and_then(|known| known.get(name)) != Some(id)
    };
    let remotes: Vec<Id> = in_run.into_iter().filter(|(name, id)| is_new(name, id)).map(|(_, id)| id).collect();
    let list = || {
        raw.feed(
            &[&"rev-list", &"--stdin"],
            &git::as_lines(remotes.iter().cloned().chain(known.iter().flat_map(Refs::exclusions))),
        )
    };
    let on_remotes = if remotes.is_empty() { Vec::new() } else { list().unwrap_or_default() };
    files::remove_tree(&unchecked)?;
    files::remove_tree(&last_checked)?;
    Ok(on_remotes.lines().map(|id| id.to_str_lossy().into()).collect())
}

impl Claims {
    /// The objects that must come over.
    pub(crate) fn objects(&self) -> impl Iterator<Item = String> {
        let staged =
            self.staged.iter().filter_map(|change| change.new.as_ref()).filter(|staged| staged.mode != SUBMODULE_MODE);
        self.refs.iter().map(|change| change.new.clone()).chain(staged.map(|staged| staged.id.clone()))
    }
}

/// Loose objects and packs that the snapshot does not have, by their path below `objects`.
fn new_objects(base: &View, run: &View) -> Result<Vec<(Vec<u8>, Version)>> {
    let is_hex = |name: &[u8]| name.iter().all(u8::is_ascii_hexdigit);
    let (base, run) = (base.entry(b"objects")?.view, run.entry(b"objects")?.view);
    let mut objects = Vec::new();
    for folder in run.names_beside(&base)?.into_iter().filter(|name| name == "pack" || name.len() == 2 && is_hex(name))
    {
        let (base, run) = (base.entry(&folder)?.view, run.entry(&folder)?.view);
        for name in run.names_beside(&base)? {
            let is_object = if folder == "pack" {
                name.ends_with(b".pack")
            } else {
                matches!(name.len(), 38 | 62) && is_hex(&name)
            };
            if is_object && base.entry(&name)?.version.is_none() {
                let file = run.entry(&name)?.version.filter(|version| version.kind == Kind::File);
                objects.extend(file.map(|file| (path::join(&folder, &name).into(), file)));
            }
        }
    }
    Ok(objects)
}

/// The files of the run's repository without which its commits would be lost.
pub fn written_files(views: &Views) -> Result<Vec<Version>> {
    let (base, run) = (views.snapshot.entry(b".git")?.view, views.run.entry(b".git")?.view);
    let mut written: Vec<Version> = new_objects(&base, &run)?.into_iter().map(|(_, object)| object).collect();
    let mut folders = vec![(base, run)];
    while let Some((base, run)) = folders.pop() {
        for name in
            run.names_beside(&base)?.iter().filter(|name| run.path != ".git" || *name != "objects" && *name != "logs")
        {
            let entry = run.entry(name)?;
            written.extend(entry.version.filter(|version| version.kind == Kind::File));
            folders.push((base.entry(name)?.view, entry.view));
        }
    }
    Ok(written)
}

pub fn has_new_submodule_objects(base: &View, run: &View) -> Result<bool> {
    let mut folders = vec![(base.entry(b"modules")?.view, run.entry(b"modules")?.view)];
    while let Some((base, run)) = folders.pop() {
        if base.entry(b"HEAD")?.version.is_some() {
            if !new_objects(&base, &run)?.is_empty() {
                return Ok(true);
            }
        } else {
            for name in base.names()? {
                folders.push((base.entry(&name)?.view, run.entry(&name)?.view));
            }
        }
    }
    Ok(false)
}
