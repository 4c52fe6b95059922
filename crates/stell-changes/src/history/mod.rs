//! The commits, branches and staged state that a run has made.

mod quarantine;
mod unseen;

use std::collections::BTreeSet;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

pub(crate) use self::quarantine::{object_folders, written_files};
pub use self::unseen::Unseen;
use crate::{
    Error, Result, Workspace,
    compare::Indexes,
    files,
    git::{
        self, Git, Head, Id, Refs,
        index::{Index, IndexChange, Staged},
    },
    stored::{self, Survives},
    workspace::Views,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit {
    pub id: String,
    pub author: BString,
    pub subject: BString,
    pub paths: Vec<BString>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RefChange {
    pub name: BString,
    pub old: Option<Id>,
    pub new: Id,
}

impl RefChange {
    pub fn short_name(&self) -> &[u8] {
        self.name.strip_prefix(b"refs/heads/").or(self.name.strip_prefix(b"refs/")).unwrap_or(&self.name)
    }
}

/// What the run's files claim, before git has looked at any object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Claims {
    pub refs: Vec<RefChange>,
    pub new_head: Option<Head>,
    pub staged: Vec<IndexChange>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    pub(crate) claims: Claims,
    /// Newest first.
    pub commits: Vec<Commit>,
    /// Branches that lose commits, and how many.
    pub rewritten: Vec<(BString, usize)>,
    /// Every path that a commit, or the move of a branch, changes.
    pub(crate) touched: BTreeSet<BString>,
    /// For each ref, what it holds at the touched paths where that is new.
    pub(crate) tips: Vec<(BString, BString, Option<Staged>)>,
    pub(crate) has_submodule_commits: bool,
    /// New commits that the run fetched or pushed.
    pub(crate) on_remotes: BTreeSet<Id>,
    /// A branch now has nothing in common with what it was.
    pub(crate) replaces_history: bool,
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.claims == Claims::default()
    }

    pub fn refs(&self) -> &[RefChange] {
        &self.claims.refs
    }

    /// The branch that the run has switched to.
    pub fn new_branch(&self) -> Option<&[u8]> {
        match &self.claims.new_head {
            Some(Head::Branch(name)) => name.strip_prefix(b"refs/heads/"),
            _ => None,
        }
    }

    /// Every path that is committed or staged.
    pub fn paths(&self) -> impl Iterator<Item = &BString> {
        self.touched.iter().chain(self.only_staged())
    }

    /// Paths that are staged and that no commit touches.
    pub fn only_staged(&self) -> impl Iterator<Item = &BString> {
        self.claims.staged.iter().map(|change| &change.path).filter(|path| !self.touched.contains(*path))
    }

    pub(crate) fn of(workspace: &Workspace, views: &Views, indexes: &Indexes, notes: &mut Vec<String>) -> Result<Self> {
        let (base, run) = (views.baseline.entry(b".git")?.view, views.run.entry(b".git")?.view);
        if !run.may_differ_from(&base) {
            return Ok(Self::default());
        }
        let (Some(old), Some(new)) = (Refs::read(&base)?, Refs::read(&run)?) else { return Ok(Self::default()) };
        let has_submodule_commits = quarantine::has_new_submodule_objects(&base, &run)?;
        if has_submodule_commits {
            notes.push("commits made inside a submodule do not come over; its changed files do".into());
        }
        let mut claims = claimed_refs(&old, &new);
        let (old_index, new_index) = (base.entry(b"index")?.version, run.entry(b"index")?.version);
        let is_rewritten = |new: &crate::Version| old_index.as_ref().is_none_or(|old| !old.is_same_entry(new));
        if new_index.as_ref().is_some_and(is_rewritten) {
            match indexes.both() {
                [old, Some(new)] => {
                    claims.staged = old.as_ref().unwrap_or(&Index::empty(workspace.snapshot.sha256)).changes_in(new)
                }
                _ => notes.push("the run's git index is split or damaged, so what it staged does not come over".into()),
            }
        }
        if claims == Claims::default() {
            return Ok(Self::default());
        }

        let _turn = files::lock(&workspace.folder)?;
        let cache = workspace.folder.join("history");
        if let Some(known) = stored::load::<Self>(&cache).ok().flatten().filter(|known| known.claims == claims) {
            return Ok(known);
        }
        let _ = std::fs::remove_file(&cache);
        match quarantine::check(workspace, views, &claims, &old).and_then(|on_remotes| {
            Ok(Self { on_remotes, ..Self::describe(&quarantine::checked(workspace), claims, &old)? })
        }) {
            Ok(history) => {
                let history = Self { has_submodule_commits, ..history };
                stored::save(&cache, &history, Survives::Kill).map(|()| history)
            }
            Err(error @ Error::Git { .. }) => {
                notes.push(format!("the run's commits failed git's checks and do not come over: {error}"));
                Ok(Self::default())
            }
            Err(error) => Err(error),
        }
    }

    fn describe(git: &Git, claims: Claims, old: &Refs) -> Result<Self> {
        let mut history = Self::default();
        if !claims.refs.is_empty() {
            // Fails for a branch that is no commit.
            let tips = claims.refs.iter().map(|change| {
                format!("{}{}", change.new, if change.name.starts_with(b"refs/tags/") { "" } else { "^0" })
            });
            let revisions = git::as_lines(tips.chain(old.exclusions()));
            let format = "--format=%x00%H%x00%an%x00%s.";
            let log = git.feed(
                &[
                    &"log",
                    &"--stdin",
                    &"-z",
                    &"--name-only",
                    &"--no-renames",
                    &"-c",
                    &"--root",
                    &"--topo-order",
                    &format,
                ],
                &revisions,
            )?;
            history.commits = parse_log(&log);
        }
        history.touched = history.commits.iter().flat_map(|commit| commit.paths.iter().cloned()).collect();
        for change in claims.refs.iter().filter(|change| !change.name.starts_with(b"refs/stash")) {
            let is_branch_that_moves = change.old.is_some() && !change.name.starts_with(b"refs/tags/");
            let nothing = || {
                git.run(&[&"hash-object", &"-t", &"tree", &"--stdin"]).map(|id| id.trim().to_str_lossy().into_owned())
            };
            let old = &change.old.as_ref().or(old.head_commit()).cloned().map_or_else(nothing, Ok)?;
            // A tag may name something that has no tree.
            let differences = git.run(&[&"diff-tree", &"-r", &"-z", &"--no-renames", old, &change.new]);
            for (path, entry) in unseen::parse_raw_diff(&if is_branch_that_moves {
                differences?
            } else {
                differences.unwrap_or_default()
            }) {
                if is_branch_that_moves || history.touched.contains(&path) {
                    history.touched.insert(path.clone());
                    history.tips.push((change.short_name().into(), path, entry));
                }
            }
            if !is_branch_that_moves {
                continue;
            }
            let lost = git.run(&[&"rev-list", old, &format!("^{}", change.new)])?.lines().count();
            if lost > 0 {
                history.rewritten.push((change.short_name().into(), lost));
                // Amending a repository's only commit also leaves nothing in common.
                history.replaces_history |= lost > 1 && git.run(&[&"merge-base", old, &change.new]).is_err();
            }
        }
        history.claims = claims;
        Ok(history)
    }
}

/// Deleted refs are no claims: a run cannot delete the user's branches.
fn claimed_refs(old: &Refs, new: &Refs) -> Claims {
    let is_kept = |name: &[u8]| {
        name.starts_with(b"refs/heads/") || name.starts_with(b"refs/tags/") || name.starts_with(b"refs/stash")
    };
    let head = BString::from("HEAD");
    let detached = new.get(&head).filter(|&id| Some(id) != old.head_commit()).map(|id| (&head, id));
    let changed = new
        .all
        .iter()
        .filter(|(name, _)| is_kept(name))
        .chain(detached)
        .filter(|(name, id)| old.get(name) != Some(id))
        .filter(|(name, id)| !name.starts_with(b"refs/stash") || !old.all.values().any(|known| known == *id));
    let is_branch = matches!(&new.head, Head::Branch(name) if name.starts_with(b"refs/heads/"));
    Claims {
        refs: changed
            .map(|(name, id)| RefChange { name: name.clone(), old: old.get(name).cloned(), new: id.clone() })
            .collect(),
        new_head: (is_branch && new.head != old.head).then(|| new.head.clone()),
        staged: Vec::new(),
    }
}

/// Each commit is an empty field, its id, author and subject, and then its paths. None of those can hold a zero byte.
pub fn parse_log(log: &[u8]) -> Vec<Commit> {
    let mut fields = log.split_str("\0").peekable();
    let mut commits = Vec::new();
    while let Some(field) = fields.next() {
        if field.is_empty() {
            continue;
        }
        let (author, subject) = (fields.next().unwrap_or_default(), fields.next().unwrap_or_default());
        let mut commit = Commit {
            id: field.to_str_lossy().into(),
            author: author.into(),
            subject: subject.strip_suffix(b".").unwrap_or(subject).into(),
            paths: Vec::new(),
        };
        let mut is_first = true;
        while let Some(path) = fields.next_if(|path| !path.is_empty()) {
            commit.paths.push(
                if std::mem::take(&mut is_first) { path.strip_prefix(b"\n").unwrap_or(path) } else { path }.into(),
            );
        }
        commits.push(commit);
    }
    commits
}
