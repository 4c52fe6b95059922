//! Changes to the user's refs, HEAD and index, in a form that can be journalled, repeated and reversed.

use std::{path::Path, time::Duration};

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use crate::{
    Error, Project, Result, Workspace,
    git::{
        self, Git, Head, Id, Refs,
        index::{Index, IndexChange},
    },
    history::{self, RefChange},
    path,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
struct RefEdit {
    name: BString,
    old: Option<Id>,
    new: Option<Id>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GitEdits {
    refs: Vec<RefEdit>,
    pub head: Option<(Head, Head)>,
    pub index: Vec<IndexChange>,
    /// The branch that the index and the moves were worked out for.
    pub expected_head: Option<Head>,
    pub sha256: bool,
}

pub fn checked_out<'a>(git: &Git, branches: &[&'a BString]) -> Result<Option<&'a BString>> {
    let worktrees = if branches.is_empty() { Vec::new() } else { git.run(&[&"worktree", &"list", &"--porcelain"])? };
    Ok(branches.iter().copied().find(|name| worktrees.lines().any(|line| line.strip_prefix(b"branch ") == Some(name))))
}

/// Packs the checked objects that the edits need into the user's repository. Until a ref names them they are inert.
pub fn import(git: &Git, workspace: &Workspace, common: &Path, edits: &GitEdits, host: &Refs) -> Result<()> {
    let refs = edits
        .refs
        .iter()
        .filter_map(|edit| Some(RefChange { name: edit.name.clone(), old: None, new: edit.new.clone()? }));
    let claims = history::Claims { refs: refs.collect(), new_head: None, staged: edits.index.clone() };
    if claims.objects().next().is_some() {
        let revisions = git::as_lines(claims.objects().chain(host.exclusions()));
        let git = git.clone().borrowing_from(&history::object_folders(workspace));
        git.feed(&[&"pack-objects", &"--revs", &"-q", &"--non-empty", &common.join("objects/pack/pack")], &revisions)?;
    }
    Ok(())
}

impl GitEdits {
    pub fn set(&mut self, host: &Refs, name: &BString, new: Option<&Id>) {
        let old = host.get(name).cloned();
        if old.as_ref() != new {
            self.refs.push(RefEdit { name: name.clone(), old, new: new.cloned() });
        }
    }

    pub fn staged(&self) -> usize {
        self.index.len()
    }

    pub fn is_empty(&self) -> bool {
        self.refs.is_empty() && self.head.is_none() && self.index.is_empty()
    }

    pub fn reversed(&self) -> Self {
        Self {
            refs: self
                .refs
                .iter()
                .map(|edit| RefEdit { name: edit.name.clone(), old: edit.new.clone(), new: edit.old.clone() })
                .collect(),
            head: self.head.clone().map(|(old, new)| (new, old)),
            index: self
                .index
                .iter()
                .map(|change| IndexChange {
                    path: change.path.clone(),
                    old: change.new.clone(),
                    new: change.old.clone(),
                })
                .collect(),
            expected_head: self.head.as_ref().map(|(_, new)| new).or(self.expected_head.as_ref()).cloned(),
            sha256: self.sha256,
        }
    }

    /// Fails if the user has since built on what these edits would take away.
    pub fn check(&self, root: &Path) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let git = Git::in_project(root);
        let host = Refs::ask(&git)?;
        if let Some(edit) =
            self.refs.iter().find(|edit| ![edit.old.as_ref(), edit.new.as_ref()].contains(&host.get(&edit.name)))
        {
            return Err(Error::conflict(&edit.name, "it has moved since"));
        }
        let is_switched = self.head.as_ref().is_some_and(|(_, new)| *new == host.head);
        let is_expected =
            |head: &Head| *head == host.head || matches!((head, &host.head), (Head::Detached(_), Head::Detached(_)));
        if !is_switched && !self.expected_head.as_ref().is_none_or(is_expected) {
            return Err(Error::conflict(b"HEAD", "you have switched branches since; switch back first"));
        }
        let is_elsewhere =
            |name: &&BString| name.starts_with(b"refs/heads/") && host.head != Head::Branch((*name).clone());
        let moving: Vec<&BString> =
            self.refs.iter().filter(|edit| edit.old.is_some()).map(|edit| &edit.name).filter(is_elsewhere).collect();
        checked_out(&git, &moving)?
            .map_or(Ok(()), |name| Err(Error::conflict(name, "it is checked out in another worktree")))
    }

    /// Changes whatever is still as it was, so it can be repeated. A git that outlived a killed stell may hold a lock.
    pub fn apply(&self, root: &Path) -> Result<()> {
        for _ in 0..20 {
            match self.apply_once(root) {
                Err(Error::Git { message, .. }) if message.contains("lock") => {
                    std::thread::sleep(Duration::from_millis(100))
                }
                other => return other,
            }
        }
        self.apply_once(root)
    }

    fn apply_once(&self, root: &Path) -> Result<()> {
        let Some(folders) = Project::at(root).git.filter(|_| !self.is_empty()) else { return Ok(()) };
        let git = Git::in_project(root);
        let zero = "0".repeat(if self.sha256 { 64 } else { 40 });
        if !self.index.is_empty() {
            let index = Index::of_host(&folders.own, self.sha256)?;
            let mut due: Vec<&IndexChange> =
                self.index.iter().filter(|change| index.get(&change.path) == change.old).collect();
            due.sort_by_key(|change| change.new.is_some());
            let entry = |change: &&IndexChange| {
                let (mode, id) = change.new.as_ref().map_or((0, &zero), |staged| (staged.mode, &staged.id));
                [format!("{mode:o} {id}\t").as_bytes(), &change.path, b"\0"].concat()
            };
            if !due.is_empty() {
                git.feed(&[&"update-index", &"-z", &"--index-info"], &due.iter().flat_map(entry).collect::<Vec<_>>())?;
            }
        }
        if self.refs.is_empty() && self.head.is_none() {
            return Ok(());
        }
        let host = Refs::ask(&git)?;
        let update = |edit: &RefEdit| {
            let ids = format!(" {} {}", edit.new.as_ref().unwrap_or(&zero), edit.old.as_ref().unwrap_or(&zero));
            [if edit.name == "HEAD" { &b"option no-deref\n"[..] } else { b"" }, b"update ", &edit.name, ids.as_bytes()]
                .concat()
        };
        let updates =
            git::as_lines(self.refs.iter().filter(|edit| host.get(&edit.name) == edit.old.as_ref()).map(update));
        if !updates.is_empty() {
            git.feed(&[&"update-ref", &"-m", &"stell", &"--stdin"], &updates)?;
        }
        match self.head.as_ref().filter(|(old, _)| *old == host.head) {
            Some((_, Head::Branch(name))) => {
                git.run(&[&"symbolic-ref", &"-m", &"stell", &"HEAD", &path::as_os(name)]).map(drop)
            }
            Some((_, Head::Detached(id))) => {
                git.run(&[&"update-ref", &"-m", &"stell", &"--no-deref", &"HEAD", id]).map(drop)
            }
            None => Ok(()),
        }
    }
}
