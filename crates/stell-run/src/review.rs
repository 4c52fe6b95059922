//! A person's decisions on a run: accept, reject, and undo of either.

use bstr::BString;
use serde_json::{Value, json};
use stell_changes::{Accepted, Changes, Desk, Finished, Selection, Workspace};
use stell_ledger::{Run, Status};

use crate::{Error, Result, Runs, Wanted, kept::Kept, runs::status_of};

/// The ledger keeps the count, and this many names.
const MOST_RECORDED_PATHS: usize = 200;

pub struct Taken {
    pub accepted: Accepted,
    /// What is still to review.
    pub left: Option<Changes>,
    pub kept_caches: bool,
}

pub struct Undone {
    pub run: Run,
    /// `None` if it was a reject.
    pub restored: Option<Vec<BString>>,
}

impl Runs {
    pub(crate) fn recover(&mut self) {
        for desk in Desk::unfinished(&self.places.desks()) {
            if let Err(error) = desk.map_err(Error::from).and_then(|desk| self.recover_at(&desk)) {
                self.recovered.push(format!("an interrupted accept or undo could not be finished: {error}"));
            }
        }
    }

    fn recover_at(&mut self, desk: &Desk) -> Result<()> {
        if let Some(finished) = desk.recover()? {
            let verb = if finished.is_undo { "undo" } else { "accept" };
            self.recovered.push(format!("finished the interrupted {verb} of {}", run_of(&finished)));
            self.record(finished, json!({ "recovered": true }))?;
        }
        Ok(())
    }

    fn desk(&mut self, run: &Run) -> Result<Desk> {
        let desk = Desk::open(&self.places.desks(), &run.project)?;
        self.recover_at(&desk).map(|()| desk)
    }

    /// Returns what is left to review.
    fn record(&mut self, finished: Finished, details: Value) -> Result<Option<Changes>> {
        let workspace = Workspace::open(&finished.workspace)?;
        // The edits are made, so they are recorded even if what is left cannot be read.
        let left = workspace.as_ref().and_then(|workspace| Changes::of(workspace).ok());
        let status = workspace
            .as_ref()
            .zip(left.as_ref())
            .map_or(Status::Pending, |(workspace, left)| status_of(workspace, left));
        match finished.is_undo {
            true => self.ledger.record_undo(&run_of(&finished), Some(finished.step), status)?,
            false => self.ledger.record_decision(&run_of(&finished), Some(finished.step), status, details)?,
        }
        finished.close()?;
        Ok(left)
    }

    pub fn accept(&mut self, run: &Run, selection: &Selection) -> Result<Taken> {
        let _lock = self.lock_for_change(run)?;
        let (desk, workspace) = (self.desk(run)?, self.workspace(run)?);
        let changes = Changes::of(&workspace)?;
        let (accepted, finished) = desk.accept(&run.id, &workspace, &changes, selection)?;
        // Whoever leaves a part has not vouched for the run.
        let keep_caches = |places: &crate::Places, accepted, left: Option<Changes>| {
            let is_whole = left.as_ref().is_some_and(|left| !left.needs_review());
            let kept_caches = is_whole && Kept::of(places, &run.project).keep_caches(&places.run(&run.id))?;
            Ok(Taken { accepted, left, kept_caches })
        };
        let Some(finished) = finished else { return keep_caches(&self.places, accepted, Some(changes)) };
        let names =
            |paths: &[BString]| paths.iter().take(MOST_RECORDED_PATHS).map(ToString::to_string).collect::<Vec<_>>();
        let details = json!({
            "files": accepted.applied.len(),
            "paths": names(&accepted.applied),
            "moved": names(&accepted.moved),
            "parked": accepted.parked.as_ref().map(|parked| names(&parked.refs)),
        });
        let left = self.record(finished, details)?;
        keep_caches(&self.places, accepted, left)
    }

    pub fn reject(&mut self, run: &Run) -> Result<()> {
        let _lock = self.lock_for_change(run)?;
        if self.reloaded(run)?.status == Status::Accepted {
            return Err(Error::Refused(format!("{0} has been accepted; `stell undo {0}` takes that back", run.id)));
        }
        Kept::of(&self.places, &run.project).drop_caches_of(&self.places.run(&run.id))?;
        Ok(self.ledger.record_decision(&run.id, None, Status::Rejected, json!({}))?)
    }

    /// Takes back the last accept or reject of a run, or of this project.
    pub fn undo(&mut self, named: Option<&str>) -> Result<Undone> {
        let nothing = || Error::NotFound("there is no accept or reject to undo".into());
        let id = match named {
            Some(name) => name.to_owned(),
            None => self.ledger.last_decision_in(&self.places.project().root)?.ok_or_else(nothing)?.run,
        };
        let run = self.find(Some(&id), Wanted::Latest)?;
        let _lock = self.lock(&run)?;
        let (desk, workspace) = (self.desk(&run)?, self.workspace(&run)?);
        let restored = match self.ledger.last_decision_on(&run.id)?.ok_or_else(nothing)?.step {
            Some(_) => {
                let (restored, finished) = desk.undo(&workspace)?;
                self.record(finished, Value::Null)?;
                Kept::of(&self.places, &run.project).drop_caches_of(&self.places.run(&run.id))?;
                Some(restored)
            }
            None => {
                self.ledger.record_undo(&run.id, None, status_of(&workspace, &Changes::of(&workspace)?))?;
                None
            }
        };
        Ok(Undone { run: self.reloaded(&run)?, restored })
    }
}

fn run_of(finished: &Finished) -> String {
    finished.workspace.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
