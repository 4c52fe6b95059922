//! Clean-up. It never touches a run that is live or has changes to review.

use std::{fs, path::Path, time::Duration};

use stell_changes::{Changes, Snapshot, Store, Workspace, disk_use, remove_tree};
use stell_ledger::{Run, Status};

use crate::{Result, Runs, error::Doing, lock::RunLock};

/// How long an accept or reject can be undone, unless the user asks `gc` for less.
pub const UNDO_PERIOD: Duration = Duration::from_secs(7 * 86_400);
/// A folder that the ledger does not know may be a run that is just starting.
const TIME_TO_START: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Collected {
    pub removed: Vec<String>,
    pub freed: u64,
    /// Running, or waiting for review.
    pub open: usize,
    /// Kept for undo, or for their ignored files.
    pub recent: usize,
}

fn entries(folder: &Path) -> Vec<fs::DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten().collect()
}

impl Runs {
    pub fn gc(&mut self, undo_period: Duration) -> Result<Collected> {
        let mut collected = Collected::default();
        let trash = self.places.state.join("trash");
        for entry in entries(&self.places.runs()) {
            let (id, folder) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
            let run = self.ledger.run(&id)?.map(|run| self.settled(run)).transpose()?;
            let is_young = entry
                .metadata()
                .and_then(|found| found.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age < TIME_TO_START));
            let lock = if run.is_none() && is_young { None } else { RunLock::try_take(&folder).unwrap_or(None) };
            match lock.as_ref().map_or(Ok(Fate::Open), |_| self.fate_of(run.as_ref(), &folder, undo_period))? {
                Fate::Open => collected.open += 1,
                Fate::Recent => collected.recent += 1,
                Fate::Removed => {
                    run.iter().try_for_each(|run| self.ledger.record_removal(&run.id))?;
                    self.places.retire(&id)?;
                    // Moved first, so that a kill cannot leave half a run that looks whole.
                    remove_tree(&trash)?;
                    fs::rename(&folder, &trash).at("remove", &folder)?;
                    collected.freed += disk_use(&trash, false);
                    collected.removed.push(id);
                }
            }
        }
        remove_tree(&trash)?;
        for entry in entries(&self.places.stores()).iter().filter(|entry| entry.path().exists()) {
            let store = Store::at(&entry.path())?;
            // Read under the store's lock, which a starting run holds until its snapshot is on record.
            let workspaces = entries(&self.places.runs())
                .iter()
                .map(|run| Workspace::open(&run.path()))
                .collect::<stell_changes::Result<Vec<_>>>()?;
            let in_use: Vec<Snapshot> = workspaces
                .into_iter()
                .flatten()
                .map(|run| run.snapshot)
                .filter(|snapshot| snapshot.store() == store.folder())
                .collect();
            let is_active = store.last_used().and_then(|time| time.elapsed().ok()).is_some_and(|age| age < undo_period);
            collected.freed += store.prune(&in_use, is_active || !in_use.is_empty())?;
        }
        if undo_period.is_zero() && collected.open == 0 {
            for caches in entries(&self.places.kept()).iter().map(|project| project.path().join("caches")) {
                collected.freed += disk_use(&caches, false);
                remove_tree(&caches)?;
            }
        }
        Ok(collected)
    }

    fn fate_of(&self, run: Option<&Run>, folder: &Path, undo_period: Duration) -> Result<Fate> {
        let Ok(workspace) = Workspace::open(folder) else { return Ok(Fate::Open) };
        let is_empty = |workspace: &Workspace| {
            workspace.is_untouched()
                || Changes::of(workspace)
                    .is_ok_and(|changes| !changes.needs_review() && changes.ignored().next().is_none())
        };
        let Some(run) = run.map(|run| self.reloaded(run)).transpose()? else {
            return Ok(if workspace.as_ref().is_none_or(Workspace::is_untouched) { Fate::Removed } else { Fate::Open });
        };
        let last_touched = self
            .ledger
            .last_decision_on(&run.id)?
            .map(|decision| decision.at)
            .max(run.ended_at)
            .unwrap_or(run.started_at);
        Ok(match run.status {
            Status::Running | Status::Pending => Fate::Open,
            _ if workspace.as_ref().is_some_and(Workspace::is_in_transaction) => Fate::Open,
            Status::Clean if workspace.as_ref().is_none_or(is_empty) => Fate::Removed,
            // Nobody has decided on its ignored output, so only `--all` takes it.
            Status::Clean if !undo_period.is_zero() => Fate::Recent,
            _ if stell_ledger::now() - last_touched < undo_period.as_millis() as i64 => Fate::Recent,
            _ => Fate::Removed,
        })
    }
}

enum Fate {
    Open,
    Recent,
    Removed,
}
