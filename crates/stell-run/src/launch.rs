//! Takes a request to a running command, and the command's end to the ledger.

use std::{
    ffi::OsString, fs, io, net::SocketAddr, os::unix::fs::DirBuilderExt, path::PathBuf, sync::Arc, time::Duration,
};

use stell_changes::{
    Changes, Desk, Progress, Project, Source, Store, Workspace, create_private_folder, disk_use, remove_tree,
};
use stell_ledger::{Ending, NewRun, Status};
use stell_sandbox::{Cause, Interrupt, Mount, Outcome, Plan, Prepared, PrivateCopy, Sandbox};

use crate::{
    Boundary, Error, Places, PolicySources, Result, RunName, Runs, Wanted,
    error::Doing,
    gate::RecordedGate,
    kept::Kept,
    learn,
    lock::RunLock,
    names, publish,
    runs::{boot_id, status_of},
    view,
    watchdog::Watchdog,
};

const TIMED_OUT: i32 = 124;
const NOT_STARTED: i32 = 125;

pub struct Request {
    pub command: Vec<OsString>,
    pub sources: PolicySources,
    pub name: Option<RunName>,
    /// `Some(None)` continues the project's latest run.
    pub continues: Option<Option<String>>,
    pub timeout: Option<Duration>,
    pub publish: Vec<u16>,
    pub learn: bool,
}

/// A run that is confined and recorded, and whose command has yet to start.
pub struct Launch {
    pub id: String,
    pub boundary: Boundary,
    /// Each published port, and where the host reaches it.
    pub published: Vec<(u16, SocketAddr)>,
    runs: Runs,
    workspace: Workspace,
    sandbox: Sandbox,
    timeout: Option<Duration>,
    lock: RunLock,
}

pub struct Ended {
    pub id: String,
    pub runs: Runs,
    pub ending: Ending,
    pub exit_code: i32,
    /// `None` if the run wrote nothing.
    pub changes: Option<Changes>,
    /// Since when the ledger has events from the gate, if it has any.
    pub used_gate_since: Option<i64>,
    /// What went wrong after the command had run, and so must not replace its status.
    pub troubles: Vec<Error>,
    pub interrupt: Option<Interrupt>,
    /// With `learn`, the files that it looked for and did not get.
    pub missed: Vec<String>,
}

/// The plan, with no snapshot taken and nothing recorded.
pub fn dry_run(places: &Places, request: Request) -> Result<(Boundary, Plan)> {
    let project = places.project();
    let policy = places.policy(&project, &request.sources)?;
    let mut boundary = Boundary::new(places, project, policy, request.command)?;
    view::visibility(places, &boundary.project, &boundary.policy)?;
    let plan = boundary.plan(places, "dry-run", None, PrivateCopy::Real(OsString::new()))?;
    Ok((boundary, plan))
}

impl Launch {
    pub fn prepare(mut sandbox: Sandbox, places: Places, request: Request, progress: &dyn Progress) -> Result<Self> {
        // Where nothing needs the ledger yet, it is opened while the sandbox mounts.
        let is_needed_now = request.continues.is_some() || Desk::any_unfinished(&places.desks());
        let mut runs = is_needed_now.then(|| Runs::open(places.clone())).transpose()?;
        let earlier = match (&mut runs, &request.continues) {
            (Some(runs), Some(named)) => {
                let run = runs.find(named.as_deref(), Wanted::Latest)?;
                Some((runs.lock_for_change(&run)?, runs.workspace(&run)?, run))
            }
            _ => None,
        };
        let project = earlier.as_ref().map_or_else(|| places.project(), |(.., run)| Project::at(&run.project));
        let policy = places.policy(&project, &request.sources)?;
        sandbox.begin(&view::base(&policy));
        let mut boundary = Boundary::new(&places, project, policy, request.command)?;
        let boot = boot_id();
        let (id, lock, workspace, status_before) = match earlier {
            Some((lock, workspace, run)) => (run.id, lock, workspace, Some(run.status)),
            None => {
                let (id, lock) = claim_id(&places)?;
                let workspace = new_workspace(&places, &id, &mut boundary, &request.sources, &boot, progress);
                (id.clone(), lock, workspace.inspect_err(|_| abandon(&places, &id))?, None)
            }
        };
        let abandon_if_new = |_: &Error| {
            if status_before.is_none() {
                abandon(&places, &id);
            }
        };

        let start = || {
            let copy = private_copy(&workspace, &mut boundary)?;
            let plan = Plan {
                notes_missing_paths: request.learn,
                ..boundary.plan(&places, &id, Some(&workspace.snapshot), copy)?
            };
            let published = publish::listen(&request.publish, &plan.ports)?;
            if plan.steps.iter().any(|step| matches!(step.mount, Mount::Layered { .. })) {
                let work = places.run(&id).join(view::LAYERS_WORK);
                remove_tree(&work).and_then(|()| create_private_folder(&work))?;
            }
            sandbox.prepare(plan)?;
            let mut runs = runs.map_or_else(|| Runs::open(places.clone()), Ok)?;
            boundary.notes.append(&mut runs.recovered);
            let name = request.name.as_ref().map(|name| name.0.as_str());
            let run =
                NewRun { id: &id, name, project: &boundary.project.root, command: &boundary.command(), boot: &boot };
            runs.ledger.start_run(&run, boundary.to_json())?;
            Ok((runs, published))
        };
        let (mut runs, listeners) = start().inspect_err(abandon_if_new)?;
        if let Err(error) = wait_until_confined(&mut sandbox, &workspace, &mut boundary).inspect_err(abandon_if_new) {
            runs.ledger.end_run(&id, status_before.unwrap_or(Status::Clean), Ending::NotStarted, Some(NOT_STARTED))?;
            return Err(error);
        }
        let published =
            listeners.iter().filter_map(|(listener, port)| Some((*port, listener.local_addr().ok()?))).collect();
        sandbox.publish(listeners);
        Ok(Self { id, boundary, published, runs, workspace, sandbox, timeout: request.timeout, lock })
    }

    /// Runs the command to its end.
    pub fn run(self) -> Result<Ended> {
        let Self { id, boundary, mut runs, workspace, sandbox, timeout, lock: _lock, .. } = self;
        let command = boundary.command();
        let Boundary { project, policy, access, authority, .. } = boundary;
        // A real copy starts out as large as the project, which is not the run's doing.
        let allowance =
            |limit: u64| limit + if workspace.is_real_copy() { disk_use(&workspace.written_folder(), true) } else { 0 };
        let disk_limit = policy.values.limits.disk.map(|limit| allowance(limit.0));
        let started_at = stell_ledger::now();

        let running = sandbox.start(timeout)?;
        let killer = Arc::new(running.killer()?);
        let written = || [workspace.written_folder(), runs.places.run(&id).join("home")];
        let watchdog = disk_limit.map(|limit| Watchdog::start(written(), limit, killer.clone())).transpose()?;
        // If this fails, the next run tries again.
        let _ = runs.ledger.tidy();
        let mut gate = None;
        let outcome = running.wait(|listeners| {
            let started =
                RecordedGate::start(access, authority, listeners, runs.places.ledger(), id.clone(), killer.clone());
            gate = Some(started.inspect_err(|_| killer.kill()));
        });

        let over_disk = watchdog.is_some_and(Watchdog::finish);
        let used_gate_since = gate.is_some().then_some(started_at);
        let mut troubles = Vec::from_iter(gate.and_then(|gate| gate.and_then(RecordedGate::stop).err()));
        let (ending, exit_code) = match &outcome {
            Err(_) => (Ending::NotStarted, NOT_STARTED),
            Ok(outcome) => match outcome.cause {
                _ if over_disk => (Ending::OverDisk, outcome.status.max(1)),
                Cause::Exited => (Ending::Exited, outcome.status),
                Cause::TimedOut => (Ending::TimedOut, TIMED_OUT),
                Cause::Stopped => (Ending::Stopped, outcome.status),
                Cause::OutOfMemory => (Ending::OverMemory, outcome.status),
            },
        };
        let changes = conclude(&mut runs, &id, &command, &workspace, ending, Some(exit_code), &mut troubles);
        let Outcome { interrupt, missed, .. } = outcome?;
        let missed = learn::files_to_read(&runs.places, &project, &missed);
        Ok(Ended { id, runs, ending, exit_code, changes, used_gate_since, troubles, interrupt, missed })
    }
}

fn private_copy(workspace: &Workspace, boundary: &mut Boundary) -> Result<PrivateCopy> {
    Ok(match workspace.source()? {
        Ok(Source::Overlay { layers, upper, work }) => PrivateCopy::Overlay {
            layers: layers.into_iter().map(Into::into).collect(),
            upper: upper.into(),
            work: work.into(),
        },
        Ok(Source::Real(folder)) => PrivateCopy::Real(folder.into()),
        Err(reason) => PrivateCopy::Real(real_copy(workspace, reason, boundary)?.into()),
    })
}

fn wait_until_confined(sandbox: &mut Sandbox, workspace: &Workspace, boundary: &mut Boundary) -> Result<()> {
    while let Prepared::NeedsCopy(reason) = sandbox.prepared()? {
        sandbox.use_copy(&real_copy(workspace, &reason, boundary)?)?;
    }
    Ok(())
}

/// For a new run in which nothing has run. What this leaves, `gc` takes.
fn abandon(places: &Places, id: &str) {
    let _ = places.retire(id).and_then(|()| Ok(remove_tree(&places.run(id))?));
}

/// Makes a run's work safe on disk, and then records its end. A run that cannot be read counts as waiting for review.
pub(crate) fn conclude(
    runs: &mut Runs,
    id: &str,
    command: &[String],
    workspace: &Workspace,
    ending: Ending,
    exit_code: Option<i32>,
    troubles: &mut Vec<Error>,
) -> Option<Changes> {
    let read = || Changes::of(workspace).and_then(|changes| changes.sync().map(|()| changes));
    let (changes, status) = match (!workspace.is_untouched()).then(read).transpose() {
        Ok(None) => (None, Status::Clean),
        Ok(Some(changes)) => {
            let status = status_of(workspace, &changes);
            (Some(changes), status)
        }
        Err(error) => {
            troubles.push(error.into());
            (None, Status::Pending)
        }
    };
    let kept = Kept::of(&runs.places, workspace.snapshot.root());
    troubles.extend(kept.keep_history(command, &runs.places.run(id).join("home")).err());
    troubles.extend(runs.ledger.end_run(id, status, ending, exit_code).err().map(Into::into));
    changes
}

fn new_workspace(
    places: &Places,
    id: &str,
    boundary: &mut Boundary,
    sources: &PolicySources,
    boot: &str,
    progress: &dyn Progress,
) -> Result<Workspace> {
    let project = &boundary.project;
    let visibility = view::visibility(places, project, &boundary.policy)?;
    let store = Store::open(&places.stores(), project)?;
    let mut taken = store.take(project, &visibility, boot, progress)?;
    // A policy file that lives in the project decides what later runs may do.
    for file in [&places.user_policy].into_iter().chain(&sources.file) {
        let spellings = [Some(places.current.join(file)), file.canonicalize().ok()];
        taken.snapshot.sensitive.extend(spellings.iter().flatten().filter_map(|path| project.relative(path)));
    }
    if let [first, others @ ..] = &taken.unreadable[..] {
        let others = if others.is_empty() { String::new() } else { format!(" or {} more", others.len()) };
        boundary.notes.push(format!("you cannot read {first}{others}, so the run's copy lacks that"));
    }
    let folder = places.run(id);
    create_private_folder(&folder.join("home"))?;
    if let Some(client) = boundary.client() {
        Kept::of(places, &boundary.project.root).restore_history(client, &folder.join("home"))?;
    }
    Ok(Workspace::create(&folder, taken.snapshot)?)
}

fn real_copy(workspace: &Workspace, reason: &str, boundary: &mut Boundary) -> Result<PathBuf> {
    boundary.notes.push(format!("this run has a real copy of the project, which is slower to make: {reason}"));
    Ok(workspace.make_real_copy()?)
}

/// Makes a new run's folder. Creating it is what reserves the id.
fn claim_id(places: &Places) -> Result<(String, RunLock)> {
    for attempt in 0u32.. {
        let id = if attempt < 8 { names::new_id() } else { format!("{}{}", names::new_id(), fastrand::u32(..)) };
        let folder = places.run(&id);
        match fs::DirBuilder::new().mode(0o700).create(&folder) {
            Ok(()) if places.is_retired(&id) => fs::remove_dir(&folder).at("remove", &folder)?,
            Ok(()) => {
                if let Some(lock) = RunLock::try_take(&folder)? {
                    return Ok((id, lock));
                }
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => create_private_folder(&places.runs())?,
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error).at("create", &folder),
        }
    }
    Err(Error::Refused("no run id is free".into()))
}
