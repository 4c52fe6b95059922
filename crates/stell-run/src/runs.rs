//! The ledger's runs as they really stand: finding the one that the user means, and noticing those whose stell died.

use std::{fs, time::Duration};

use rustix::process::{Signal, kill_process};
use serde_json::json;
use stell_changes::{Changes, Workspace, create_private_folder};
use stell_ledger::{Ending, Ledger, Run, Status};
use stell_policy::Refusal;

use crate::{Error, Places, Result, Trust, error::Doing, launch::conclude, lock::RunLock};

/// Longer than the grace that a command gets after SIGTERM.
const TIME_TO_STOP: Duration = Duration::from_secs(10);

pub struct Runs {
    pub places: Places,
    pub ledger: Ledger,
    /// What became of accepts and undos that had been cut short.
    pub recovered: Vec<String>,
}

/// Which run is meant when none is named.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Latest,
    /// The latest, unless another that is still open overlapped with it.
    ToDecideOn,
    TheRunningOne,
}

pub(crate) fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

pub(crate) fn status_of(workspace: &Workspace, changes: &Changes) -> Status {
    match (changes.needs_review(), workspace.last_step()) {
        (true, _) => Status::Pending,
        (false, Some(_)) => Status::Accepted,
        (false, None) => Status::Clean,
    }
}

fn choose_among(runs: &[Run], problem: &str) -> Error {
    let describe = |run: &Run| {
        format!(
            "\n  {}  {}  {}",
            run.id,
            run.status.as_str(),
            run.command.join(" ").chars().take(60).collect::<String>().escape_debug()
        )
    };
    Error::Refused(format!("{problem}; name one:{}", runs.iter().take(10).map(describe).collect::<String>()))
}

impl Runs {
    /// Every verb starts here, so whatever a kill left half-done is dealt with first.
    pub fn open(places: Places) -> Result<Self> {
        let ledger = places.ledger();
        if !ledger.exists() {
            create_private_folder(&places.state)?;
        }
        let mut runs = Self { ledger: Ledger::open(&ledger)?, places, recovered: Vec::new() };
        runs.recover();
        Ok(runs)
    }

    /// Newest first.
    pub fn list(&mut self, of_every_project: bool) -> Result<Vec<Run>> {
        let project = (!of_every_project).then(|| self.places.project().root);
        self.ledger.runs(project.as_deref())?.into_iter().map(|run| self.settled(run)).collect()
    }

    /// This project's runs that are running or wait for review.
    pub fn open_runs(&mut self) -> Result<Vec<Run>> {
        let runs = self.ledger.open_runs(&self.places.project().root)?.into_iter().map(|run| self.settled(run));
        Ok(runs
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .filter(|run| matches!(run.status, Status::Running | Status::Pending))
            .collect())
    }

    pub fn find(&mut self, named: Option<&str>, wanted: Wanted) -> Result<Run> {
        if let Some(name) = named {
            return self.named(name).and_then(|run| self.settled(run));
        }
        let root = self.places.project().root;
        if wanted == Wanted::TheRunningOne {
            let mut running = self.open_runs()?;
            running.retain(|run| run.status == Status::Running);
            return match running.len() {
                0 | 1 => {
                    running.pop().ok_or_else(|| Error::NotFound(format!("nothing is running in {}", root.display())))
                }
                _ => Err(choose_among(&running, "several runs are running")),
            };
        }
        let none =
            || Error::NotFound(format!("{} has no runs yet; start one with `stell run -- COMMAND`", root.display()));
        let latest = self.ledger.latest_run(&root)?.ok_or_else(none)?;
        let latest = self.settled(latest)?;
        if wanted == Wanted::ToDecideOn {
            let mut rivals = self.open_runs()?;
            rivals.retain(|run| run.id != latest.id && run.ended_at.is_none_or(|end| end >= latest.started_at));
            if !rivals.is_empty() {
                return Err(choose_among(&[vec![latest], rivals].concat(), "these runs overlapped"));
            }
        }
        Ok(latest)
    }

    /// An id; or a name, the newest in this project first; or the start of just one of those.
    fn named(&self, name: &str) -> Result<Run> {
        let (runs, root) = (self.ledger.runs_starting_with(name)?, self.places.project().root);
        let has_name = |run: &&Run| run.name.as_deref() == Some(name);
        let namesakes: Vec<Run> = runs.iter().filter(has_name).filter(|run| run.project == root).cloned().collect();
        let open: Vec<Run> =
            namesakes.iter().filter(|run| matches!(run.status, Status::Running | Status::Pending)).cloned().collect();
        let elsewhere: Vec<Run> = runs.iter().filter(has_name).cloned().collect();
        let by_id = Vec::from_iter(runs.iter().find(|run| run.id == name).cloned());
        let candidates = [by_id, open, namesakes.into_iter().take(1).collect(), elsewhere, runs]
            .into_iter()
            .find(|runs| !runs.is_empty());
        match candidates.filter(|_| !name.is_empty()).as_deref() {
            Some([run]) => Ok(run.clone()),
            Some(runs) => Err(choose_among(runs, &format!("`{name}` fits several runs"))),
            None => Err(Error::NotFound(format!("there is no run `{name}`; `stell runs` lists them"))),
        }
    }

    /// A run that is on record as running but has no stell was killed, or cut off by a reboot.
    pub(crate) fn settled(&mut self, run: Run) -> Result<Run> {
        let folder = self.places.run(&run.id);
        if run.status != Status::Running || RunLock::holder(&folder)?.is_some() {
            return Ok(run);
        }
        create_private_folder(&folder)?;
        let Some(_lock) = RunLock::try_take(&folder)? else { return Ok(run) };
        if self.reloaded(&run)?.status == Status::Running {
            let ending = if run.boot == boot_id() { Ending::Killed } else { Ending::Rebooted };
            match Workspace::open(&folder) {
                // Whoever looks at the run next meets the same trouble, and reports it.
                Ok(Some(workspace)) => {
                    drop(conclude(self, &run.id, &run.command, &workspace, ending, None, &mut Vec::new()))
                }
                Ok(None) => self.ledger.end_run(&run.id, Status::Clean, ending, None)?,
                Err(_) => self.ledger.end_run(&run.id, Status::Pending, ending, None)?,
            }
        }
        self.reloaded(&run)
    }

    pub(crate) fn reloaded(&self, run: &Run) -> Result<Run> {
        Ok(self.ledger.run(&run.id)?.unwrap_or_else(|| run.clone()))
    }

    pub(crate) fn workspace(&self, run: &Run) -> Result<Workspace> {
        Workspace::open(&self.places.run(&run.id))?.ok_or_else(|| files_are_gone(run))
    }

    /// What is left to review. A run whose files are gone has nothing left.
    pub fn changes(&self, run: &Run) -> Result<Option<Changes>> {
        Ok(Workspace::open(&self.places.run(&run.id))?.map(|workspace| Changes::of(&workspace)).transpose()?)
    }

    /// Keeps everyone else from continuing, deciding on or removing the run.
    pub(crate) fn lock(&self, run: &Run) -> Result<RunLock> {
        let folder = self.places.run(&run.id);
        if !folder.exists() {
            return Err(files_are_gone(run));
        }
        let busy = || match run.status {
            Status::Running => format!("{0} is still running; wait for it, or end it with `stell stop {0}`", run.id),
            _ => format!("another stell is working on {}; try again in a moment", run.id),
        };
        RunLock::try_take(&folder)?.ok_or_else(|| Error::Refused(busy()))
    }

    /// Like [`Self::lock`], for what a rejected run is closed to.
    pub(crate) fn lock_for_change(&self, run: &Run) -> Result<RunLock> {
        let lock = self.lock(run)?;
        match self.reloaded(run)?.status {
            Status::Rejected => {
                Err(Error::Refused(format!("{0} was rejected; `stell undo {0}` brings it back", run.id)))
            }
            _ => Ok(lock),
        }
    }

    /// Each refusal since a time and how often it was given, without those that a client does not mind.
    pub fn refusals(&self, id: &str, since: i64) -> Result<Vec<(Refusal, u64)>> {
        let notable =
            self.ledger.tally(id, "refused", since)?.into_iter().filter(|(event, _)| event["routine"] != true);
        Ok(notable.filter_map(|(event, count)| Some((serde_json::from_value(event).ok()?, count))).collect())
    }

    /// Returns once the run has ended. Its changes are kept.
    pub fn stop(&mut self, run: &Run) -> Result<Run> {
        let folder = self.places.run(&run.id);
        let stell = match RunLock::holder(&folder)?.filter(|_| run.status == Status::Running) {
            Some(Some(stell)) => stell,
            Some(None) => {
                return Err(Error::Refused(format!("{} was started in another container; stop it there", run.id)));
            }
            None => return Err(Error::Refused(format!("{} is not running", run.id))),
        };
        // SIGCONT, in case it was suspended.
        kill_process(stell, Signal::TERM).and_then(|()| kill_process(stell, Signal::CONT)).doing("signal the run")?;
        let began = std::time::Instant::now();
        while RunLock::holder(&folder)? == Some(Some(stell)) {
            if began.elapsed() > TIME_TO_STOP {
                // If it has ended since, there is nothing left to kill.
                let _ = kill_process(stell, Signal::KILL);
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        self.reloaded(run).and_then(|run| self.settled(run))
    }

    pub fn trust(&mut self) -> Result<Trust> {
        let trust = self.places.trust(&self.places.project())?;
        let widens: Vec<String> =
            trust.widens.iter().map(|setting| format!("{} = {}", setting.key, setting.value)).collect();
        self.ledger.record(None, [("trust", json!({ "file": trust.file.to_string_lossy(), "widens": widens }))])?;
        Ok(trust)
    }

    /// Returns whether the project's file had been trusted.
    pub fn distrust(&mut self) -> Result<bool> {
        let project = self.places.project();
        let was_trusted = self.places.distrust(&project)?;
        self.ledger
            .record(None, was_trusted.then(|| ("distrust", json!({ "project": project.root.to_string_lossy() }))))?;
        Ok(was_trusted)
    }
}

fn files_are_gone(run: &Run) -> Error {
    Error::NotFound(format!("the files of {} have been cleaned up", run.id))
}
