//! Decides whether a run's commits move the user's branches or are parked.

use bstr::{BString, ByteSlice};

use super::{
    git_edits::{GitEdits, checked_out, import},
    select::Chosen,
    signing::Signatures,
};
use crate::{
    Changes, Error, Project, Result, Workspace,
    git::{
        Git, Head, Refs,
        index::{FOLDER_MODE, Index, IndexChange, SUBMODULE_MODE},
    },
    history::RefChange,
    path,
    project::GitFolders,
};

/// The user's repository, as it is now.
struct Repository<'a> {
    git: Git,
    folders: &'a GitFolders,
    refs: Refs,
    index: Index,
}

const UNFINISHED: [&str; 6] =
    ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-apply", "rebase-merge", "sequencer"];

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
    pub signed: usize,
    pub parked: Option<Parked>,
    /// The run's refs, and its index, need no further review.
    pub settles_refs: bool,
    pub settles_index: bool,
}

pub fn plan(run: &str, workspace: &Workspace, changes: &Changes, chosen: &Chosen) -> Result<GitPlan> {
    let (history, claims) = (&changes.history, &changes.history.claims);
    let Some(mut base) = Refs::read(&changes.views.baseline.entry(b".git")?.view)?.filter(|_| !history.is_empty())
    else {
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
    let sha256 = workspace.snapshot.sha256;
    let index = if claims.staged.is_empty() { Index::empty(sha256) } else { Index::of_host(&folders.own, sha256)? };
    let user = Repository { refs: Refs::ask(&git)?, git, folders, index };
    let Repository { git, refs: host, index, .. } = &user;

    let mut signatures = Signatures::of(workspace)?;
    base.rename(|id| signatures.on_host(id));
    let as_on_host =
        |change: &RefChange| RefChange { old: change.old.as_ref().map(|id| signatures.on_host(id)), ..change.clone() };
    let refs: Vec<RefChange> = claims.refs.iter().map(as_on_host).collect();
    let (movable, always_parked): (Vec<&RefChange>, Vec<&RefChange>) =
        refs.iter().partition(|change| may_move(change, &base, host));
    let has_moves = !movable.is_empty() || claims.new_head.is_some();
    let staged_paths = claims.staged.iter().map(|change| &change.path).filter(|_| claims.new_head.is_some());
    let left_out = history.touched.iter().chain(staged_paths).find(|path| chosen.leaves_out(path));
    let obstacle = match obstacle(&user, changes, &movable, &base)? {
        None if always_parked.iter().any(|change| change.name == "HEAD") => {
            Some("the run ended on a detached HEAD".to_owned())
        }
        other => other,
    };
    let waits = obstacle.is_none() && has_moves && left_out.is_some();
    let reason =
        obstacle.or(left_out.filter(|_| waits).map(|path| format!("a commit touches {path}, which is left out")));

    let mut plan = GitPlan { settles_refs: !waits, settles_index: !waits, ..GitPlan::default() };
    plan.edits.sha256 = sha256;
    let to_park = if reason.is_some() { claims.refs.iter().collect() } else { always_parked };
    let parking_name =
        |change: &RefChange| BString::from([b"refs/stell/", run.as_bytes(), b"/", change.short_name()].concat());
    let mut parked = Vec::new();
    for change in to_park {
        plan.edits.set(host, &parking_name(change), Some(&change.new));
        parked.push(parking_name(change));
    }
    if reason.is_none() {
        plan.signed = if movable.is_empty() { 0 } else { signatures.sign(git, workspace, history)? };
        for change in movable {
            plan.edits.set(host, &change.name, Some(&signatures.on_host(&change.new)));
            plan.edits.set(host, &parking_name(change), None);
            plan.moved.push(change.short_name().into());
        }
        plan.edits.head =
            claims.new_head.clone().filter(|head| *head != host.head).map(|head| (host.head.clone(), head));
        plan.switched = plan.edits.head.is_some();
        plan.edits.expected_head = Some(host.head.clone());
        if !claims.staged.is_empty() {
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
    import(git, workspace, &folders.common, &plan.edits, host)?;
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
fn obstacle(user: &Repository, changes: &Changes, movable: &[&RefChange], base: &Refs) -> Result<Option<String>> {
    let (Repository { git, folders, refs: host, index }, claims) = (user, &changes.history.claims);
    if host.head != base.head || host.head_commit() != base.head_commit() {
        return Ok(Some(match host.head == base.head {
            true => "your branch has moved since the run began".into(),
            false => {
                format!("the run began on {}, and you have moved to {}, where its files now go", base.head, host.head)
            }
        }));
    }
    if let Some(change) =
        movable.iter().find(|change| ![change.old.as_ref(), Some(&change.new)].contains(&host.get(&change.name)))
    {
        return Ok(Some(format!("your {} has moved since the run began", change.short_name().as_bstr())));
    }
    if UNFINISHED.iter().any(|name| folders.own.join(name).exists()) {
        return Ok(Some(
            "you are in the middle of a merge, rebase or cherry-pick; finish it with the files as they now are".into(),
        ));
    }
    let in_run = changes.views.run.entry(b".git")?.view;
    if UNFINISHED.iter().any(|name| in_run.entry(name.as_bytes()).is_ok_and(|entry| entry.version.is_some())) {
        return Ok(Some(
            "the run stopped in the middle of a merge, rebase or cherry-pick, which cannot come over".into(),
        ));
    }
    let is_staged_anew = |change: &&IndexChange| ![&change.old, &change.new].contains(&&index.get(&change.path));
    // Left as it is, such an entry would revert the run's commit in the user's next one.
    if let Some(change) =
        claims.staged.iter().filter(|change| changes.history.touched.contains(&change.path)).find(is_staged_anew)
    {
        return Ok(Some(format!("you have staged another version of {}", change.path)));
    }
    let entries = || claims.staged.iter().flat_map(|change| [&change.old, &change.new]).flatten();
    if changes.history.has_submodule_commits && entries().any(|staged| staged.mode == SUBMODULE_MODE) {
        return Ok(Some("they point at a commit that was made inside a submodule".into()));
    }
    if changes.history.replaces_history {
        return Ok(Some("the run replaced a branch with unrelated history".into()));
    }
    if entries().any(|staged| staged.mode == FOLDER_MODE) {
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
    Ok(checked_out(git, &branches)?.map(|name| format!("{name} is checked out in another worktree")))
}
