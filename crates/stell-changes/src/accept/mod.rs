//! Accept and undo, each as one transaction on the project.
//!
//! 1. The edits are worked out and their journal is written. The project has not been touched.
//! 2. A marker names the journal. From here on, whoever finds the marker finishes the work or takes it back.
//! 3. The edits are made, the run's steps are updated, and the caller records the outcome.
//! 4. The marker goes.

mod apply;
mod baseline;
mod branches;
mod git_edits;
mod journal;
mod merge;
mod select;
mod signing;

use std::{
    ffi::OsString,
    fs::{self, File},
    path::{Path, PathBuf},
};

pub use branches::Parked;
use bstr::BString;
pub use select::Selection;
use serde::{Deserialize, Serialize};

use self::{apply::Tree, journal::Journal, merge::Edit};
use crate::{
    Change, Changes, Error, Result, Workspace,
    error::At,
    files, project,
    stored::{self, Survives},
};

const STAGING: &str = "staging";

/// The right to change one project, held until it is dropped.
pub struct Desk {
    marker: PathBuf,
    _lock: File,
}

#[derive(Serialize, Deserialize)]
struct Marker {
    workspace: OsString,
    step: u32,
    is_undo: bool,
}

/// A transaction whose edits are made. Record it, then call [`Finished::close`].
#[must_use]
pub struct Finished {
    pub workspace: PathBuf,
    pub step: u32,
    pub is_undo: bool,
    marker: PathBuf,
}

#[derive(Default)]
pub struct Accepted {
    pub applied: Vec<BString>,
    /// Sensitive paths that still wait.
    pub held_back: Vec<BString>,
    pub commits: usize,
    pub signed: usize,
    pub staged: usize,
    pub moved: Vec<BString>,
    pub switched_to: Option<BString>,
    pub parked: Option<Parked>,
}

impl Desk {
    /// `desks` is a folder of stell's, shared by all projects.
    pub fn open(desks: &Path, project: &Path) -> Result<Self> {
        files::create_private_folder(desks)?;
        Self::at(desks.join(project::key_of(project)))
    }

    /// The desks at which a transaction is under way or was cut short. Each waits for its turn.
    pub fn unfinished(desks: &Path) -> impl Iterator<Item = Result<Self>> {
        markers(desks).map(Self::at)
    }

    pub fn any_unfinished(desks: &Path) -> bool {
        markers(desks).next().is_some()
    }

    fn at(marker: PathBuf) -> Result<Self> {
        use std::os::unix::fs::OpenOptionsExt;
        let path = marker.with_extension("lock");
        let lock = File::options().append(true).create(true).mode(0o600).open(&path).at("open", &path)?;
        lock.lock().at("lock", &path)?;
        Ok(Self { marker, _lock: lock })
    }

    /// Finishes a transaction that was cut short. If that is no longer possible, takes it back and says why.
    pub fn recover(&self) -> Result<Option<Finished>> {
        stored::load(&self.marker)?.map(|marker| self.finish(marker)).transpose()
    }

    /// Returns no transaction if there was nothing to take.
    pub fn accept(
        &self,
        run: &str,
        workspace: &Workspace,
        changes: &Changes,
        selection: &Selection,
    ) -> Result<(Accepted, Option<Finished>)> {
        let chosen = selection.choose(changes)?;
        let root = workspace.snapshot.root();
        if !root.is_dir() {
            let root = root.display();
            return Err(Error::Refused(format!(
                "{root} is no longer there; move the project back, or link that path to it"
            )));
        }
        if let Some(change) = chosen.changes.iter().find(|change| has_lost_its_base(change, workspace)) {
            return Err(Error::conflict(&change.path, "you have changed this ignored file too"));
        }
        let wanted = chosen.changes.iter().map(|change| Edit {
            path: change.path.clone(),
            old: change.before.clone(),
            new: change.after.clone(),
        });
        let edits = merge::onto(&Tree::open(root)?.view, &wanted.collect::<Vec<_>>())?;
        let mut git = branches::plan(run, workspace, changes, &chosen)?;

        let applied = chosen.changes.iter().filter(|change| change.is_listed());
        let accepted = Accepted {
            applied: applied.map(|change| change.path.clone()).collect(),
            held_back: chosen.held_back(),
            commits: if git.moved.is_empty() { 0 } else { changes.history.commits.len() },
            signed: git.signed,
            staged: git.edits.staged(),
            moved: std::mem::take(&mut git.moved),
            switched_to: changes.history.new_branch().filter(|_| git.switched).map(Into::into),
            parked: git.parked.take(),
        };
        let settles_history = git.settles_refs && git.settles_index;
        if chosen.changes.is_empty() && git.edits.is_empty() && !settles_history {
            return Ok((accepted, None));
        }
        let staging = fresh_staging(workspace)?;
        baseline::write(&staging.join("layer"), changes, &chosen.changes, &git)?;
        Journal::write(&staging, &edits, git.edits)?;
        Ok((accepted, Some(self.commit(workspace, workspace.last_step().unwrap_or(0) + 1, false)?)))
    }

    /// Takes back the run's last accept, merging around what the user has changed since. Returns the paths restored.
    pub fn undo(&self, workspace: &Workspace) -> Result<(Vec<BString>, Finished)> {
        let step =
            workspace.last_step().ok_or_else(|| Error::Refused("nothing of this run has been accepted".into()))?;
        let (done, root) = (Journal::read(&workspace.step_folder(step))?, workspace.snapshot.root());
        let wanted: Vec<Edit> = done.files.iter().map(Edit::reversed).collect();
        let (edits, git) = (merge::onto(&Tree::open(root)?.view, &wanted)?, done.git.reversed());
        git.check(root)?;
        Journal::write(&fresh_staging(workspace)?, &edits, git)?;
        let is_only_folder =
            |edit: &Edit| [&edit.old, &edit.new].iter().all(|version| version.is_none() || merge::is_folder(version));
        Ok((
            edits.into_iter().filter(|edit| !is_only_folder(edit)).map(|edit| edit.path).collect(),
            self.commit(workspace, step, true)?,
        ))
    }

    fn commit(&self, workspace: &Workspace, step: u32, is_undo: bool) -> Result<Finished> {
        let marker = Marker { workspace: workspace.folder.clone().into(), step, is_undo };
        stored::save(&self.marker, &marker, Survives::PowerCut)?;
        self.finish(marker)
    }

    fn finish(&self, Marker { workspace, step, is_undo }: Marker) -> Result<Finished> {
        let finished = Finished { workspace: workspace.into(), step, is_undo, marker: self.marker.clone() };
        let Some(workspace) =
            Workspace::open(&finished.workspace)?.filter(|workspace| workspace.snapshot.root().exists())
        else {
            finished.close()?;
            return Err(Error::Refused("the project or the run is gone".into()));
        };
        let (root, staging, step_folder) =
            (workspace.snapshot.root(), workspace.folder.join(STAGING), workspace.step_folder(step));
        // Moving the step's folder is the last act, so the edits are all made once it has moved.
        if step_folder.exists() == is_undo && Journal::exists_in(&staging) {
            let journal = Journal::read(&staging)?;
            if let Err(error) = journal.play(root) {
                journal.rewind(root)?;
                finished.close()?;
                return Err(error);
            }
            files::create_private_folder(&workspace.folder.join("steps"))?;
            match is_undo {
                true => fs::rename(&step_folder, staging.join("undone")),
                false => fs::rename(&staging, &step_folder),
            }
            .at("record", &step_folder)?;
        }
        Ok(finished)
    }
}

impl Workspace {
    /// Whether an accept or undo has been prepared and not closed.
    pub fn is_in_transaction(&self) -> bool {
        Journal::exists_in(&self.folder.join(STAGING))
    }
}

impl Finished {
    pub fn close(self) -> Result<()> {
        fs::remove_file(&self.marker).at("remove", &self.marker)?;
        files::remove_tree(&self.workspace.join(STAGING))
    }
}

fn markers(desks: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(desks).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.extension().is_none())
}

fn fresh_staging(workspace: &Workspace) -> Result<PathBuf> {
    let staging = workspace.folder.join(STAGING);
    files::remove_tree(&staging)?;
    files::create_private_folder(&staging)?;
    Ok(staging)
}

/// The snapshot only links to most ignored files, so an edit in place on the host changes the base as well.
fn has_lost_its_base(change: &Change, workspace: &Workspace) -> bool {
    let is_newer = |base: &crate::Version| {
        !base.is_folder() && (base.modified.tv_sec, base.modified.tv_nsec) > workspace.snapshot.taken_at
    };
    let is_linked = |base: &crate::Version| matches!(&base.content, crate::version::Content::Entry { layer, path } if files::stat(&layer.root, path).is_ok_and(|found| found.st_nlink > 1));
    change.ignored && change.before.as_ref().is_some_and(|base| is_newer(base) && is_linked(base))
}
