//! Decides whether a run's commits move the user's branches or are parked, and carries that out.

use std::{path::Path, time::Duration};

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::select::Chosen;
use crate::{
    Changes, Error, Project, Result, Workspace,
    git::{
        self, Git, Head, Id, Refs,
        index::{FOLDER_MODE, Index, IndexChange},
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
    head: Option<(Head, Head)>,
    index: Vec<IndexChange>,
    sha256: bool,
}

/// Commits that came over under refs of stell's.
#[derive(Debug)]
pub struct Parked {
    pub refs: Vec<BString>,
    pub reason: String,
}

#[derive(Default)]
pub struct GitPlan {
    pub edits: GitEdits,
    pub moved: Vec<BString>,
    pub switched: bool,
    pub parked: Option<Parked>,
    /// The run's refs, and its index, need no further review.
    pub settles_refs: bool,
    pub settles_index: bool,
}

pub fn plan(run: &str, workspace: &Workspace, changes: &Changes, chosen: &Chosen) -> Result<GitPlan> {
    let (history, claims) = (&changes.history, &changes.history.claims);
    let Some(base) = Refs::read(&changes.views.baseline.entry(b".git")?.view)?.filter(|_| !history.is_empty()) else {
        return Ok(GitPlan::default());
    };
    let project = Project::at(workspace.snapshot.root());
    let Some(folders) = &project.git else {
        return Err(Error::Refused(format!(
            "the run has commits, but {} is no longer a git repository",
            project.root.display()
        )));
    };
    let git = Git::in_project(&project.root);
    let host = Refs::ask(&git)?;

    let (movable, always_parked): (Vec<&RefChange>, Vec<&RefChange>) =
        claims.refs.iter().partition(|change| may_move(change, &base, &host));
    let has_moves = !movable.is_empty() || claims.new_head.is_some();
    let staged_paths = claims.staged.iter().map(|change| &change.path).filter(|_| claims.new_head.is_some());
    let left_out = history.touched.iter().chain(staged_paths).find(|path| chosen.leaves_out(path));
    let obstacle = match obstacle(&git, changes, &movable, &base, &host)? {
        None if always_parked.iter().any(|change| change.name == "HEAD") => {
            Some("the run ended on a detached HEAD".to_owned())
        }
        other => other,
    };
    let waits = obstacle.is_none() && has_moves && left_out.is_some();
    let reason =
        obstacle.or(left_out.filter(|_| waits).map(|path| format!("a commit touches {path}, which is left out")));

    let mut plan = GitPlan { settles_refs: !waits, settles_index: !waits, ..GitPlan::default() };
    plan.edits.sha256 = workspace.snapshot.sha256;
    let to_park = if reason.is_some() { claims.refs.iter().collect() } else { always_parked };
    let parking_name =
        |change: &RefChange| BString::from([b"refs/stell/", run.as_bytes(), b"/", change.short_name()].concat());
    let mut parked = Vec::new();
    for change in to_park {
        plan.edits.set(&host, &parking_name(change), Some(&change.new));
        parked.push(parking_name(change));
    }
    if reason.is_none() {
        for change in movable {
            plan.edits.set(&host, &change.name, Some(&change.new));
            plan.edits.set(&host, &parking_name(change), None);
            plan.moved.push(change.short_name().into());
        }
        plan.edits.head =
            claims.new_head.clone().filter(|head| *head != host.head).map(|head| (host.head.clone(), head));
        plan.switched = plan.edits.head.is_some();
        if !claims.staged.is_empty() {
            let index = Index::of_host(&folders.own, plan.edits.sha256)?;
            let (waiting, taken): (Vec<_>, Vec<_>) =
                claims.staged.iter().partition(|change| chosen.leaves_out(&change.path));
            // What the user has staged since stays staged.
            plan.edits.index =
                taken.into_iter().filter(|change| index.get(&change.path) == change.old).cloned().collect();
            plan.settles_index = waiting.is_empty();
        }
    }
    if reason.is_some() || !parked.is_empty() {
        plan.parked = Some(Parked {
            refs: parked,
            reason: reason
                .unwrap_or_else(|| "a stash, a moved tag or a name that git could confuse is never applied".into()),
        });
    }
    import(&git, workspace, &folders.common, &plan.edits, &host)?;
    Ok(plan)
}

fn may_move(change: &RefChange, base: &Refs, host: &Refs) -> bool {
    let name = change.name.as_slice();
    let Some(short) = name.strip_prefix(b"refs/heads/").or(name.strip_prefix(b"refs/tags/")) else {
        return name == b"HEAD" && matches!(base.head, Head::Detached(_));
    };
    if change.old.is_some() {
        return name.starts_with(b"refs/heads/");
    }
    // A new tag `main` or branch `origin/main` would take over that name in the user's commands.
    let shadows = |other: &[u8]| {
        ["refs/heads/", "refs/remotes/"].iter().any(|space| other.strip_prefix(space.as_bytes()) == Some(short))
    };
    let clashes = |other: &[u8]| {
        other != name && (path::is_within(other, name) || path::is_within(name, other) || shadows(other))
    };
    !short.starts_with(b"refs/") && short != b"HEAD" && !host.all.keys().any(|other| clashes(other))
}

/// Why no branch can move, whatever is selected.
fn obstacle(git: &Git, changes: &Changes, movable: &[&RefChange], base: &Refs, host: &Refs) -> Result<Option<String>> {
    let claims = &changes.history.claims;
    if host.head != base.head || host.head_commit() != base.head_commit() {
        return Ok(Some("your branch has moved since the run began".into()));
    }
    if let Some(change) =
        movable.iter().find(|change| ![change.old.as_ref(), Some(&change.new)].contains(&host.get(&change.name)))
    {
        return Ok(Some(format!("your {} has moved since the run began", change.short_name().as_bstr())));
    }
    if changes.history.replaces_history {
        return Ok(Some("the run replaced a branch with unrelated history".into()));
    }
    if claims
        .staged
        .iter()
        .flat_map(|change| [&change.old, &change.new])
        .flatten()
        .any(|staged| staged.mode == FOLDER_MODE)
    {
        return Ok(Some("the run changed a part of a sparse index".into()));
    }
    let mut branches: Vec<&BString> =
        movable.iter().filter(|change| change.old.is_some()).map(|change| &change.name).collect();
    if let Some(Head::Branch(name)) = &claims.new_head {
        if !movable.iter().any(|change| change.name == *name)
            && (host.get(name) != base.get(name) || claims.refs.iter().any(|change| change.name == *name))
        {
            return Ok(Some(format!("the run switched to {name}, which differs here")));
        }
        branches.push(name);
    }
    branches.retain(|name| host.head != Head::Branch((*name).clone()));
    if !branches.is_empty() {
        let worktrees = git.run(&[&"worktree", &"list", &"--porcelain"])?;
        if let Some(name) =
            branches.iter().find(|name| worktrees.lines().any(|line| line.strip_prefix(b"branch ") == Some(name)))
        {
            return Ok(Some(format!("{name} is checked out in another worktree")));
        }
    }
    Ok(None)
}

/// Packs the checked objects that the edits need into the user's repository. Until a ref names them they are inert.
fn import(git: &Git, workspace: &Workspace, common: &Path, edits: &GitEdits, host: &Refs) -> Result<()> {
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
    fn set(&mut self, host: &Refs, name: &BString, new: Option<&Id>) {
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
            sha256: self.sha256,
        }
    }

    /// Fails if the user has since built on what these edits would take away.
    pub fn check(&self, root: &Path) -> Result<()> {
        if self.refs.is_empty() && self.head.is_none() {
            return Ok(());
        }
        let host = Refs::ask(&Git::in_project(root))?;
        if let Some(edit) =
            self.refs.iter().find(|edit| ![edit.old.as_ref(), edit.new.as_ref()].contains(&host.get(&edit.name)))
        {
            return Err(Error::conflict(&edit.name, "it has moved since"));
        }
        match &self.head {
            Some((old, new)) if ![old, new].contains(&&host.head) => {
                Err(Error::conflict(b"HEAD", "you have switched branches since"))
            }
            _ => Ok(()),
        }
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
