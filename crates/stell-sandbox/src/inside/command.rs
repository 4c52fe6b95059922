//! The last steps before the program runs: its own limits, the seccomp filter, and a check of every layer.

use std::{
    fs,
    io::{self, ErrorKind},
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::Command,
};

use rustix::{
    process::{self, Pid, Resource, Rlimit, Signal},
    stdio::stdin,
    termios::{isatty, tcsetpgrp},
    thread::{self, CpuSet},
};

use super::filter::{self, Options};
use crate::{
    Failure, Layer, Limits, Plan,
    channel::{Channel, Report},
    failure::During,
    sys,
};

/// Returns the command's process, with its seccomp listener if `can_listen`. Should the program turn out not to start,
/// the channel says why.
pub fn start(plan: &Plan, can_listen: bool) -> Result<(Pid, Option<OwnedFd>, Channel), Failure> {
    let step = "start the command";
    let (channel, far_end) = Channel::pair().during(Layer::Command, step)?;
    let child = || {
        let failure = confine(plan, can_listen, &far_end).err().unwrap_or_else(|| execute(plan));
        i32::from(far_end.send(&Report::Failed(failure), &[]).is_err())
    };
    let pid = sys::fork(0, child).during(Layer::Command, step)?;
    drop(far_end);
    match channel.receive().during(Layer::Command, step)? {
        Some((Report::Failed(failure), _)) => Err(failure),
        report => Ok((pid, report.and_then(|(_, mut descriptors)| descriptors.pop()), channel)),
    }
}

fn confine(plan: &Plan, can_listen: bool, init: &Channel) -> Result<(), Failure> {
    process::setpgid(None, None).during(Layer::Command, "start a process group")?;
    if isatty(stdin()) {
        sys::block_only(&[Signal::TTOU]);
        tcsetpgrp(stdin(), process::getpid()).during(Layer::Terminal, "move to the foreground")?;
    }
    sys::block_only(&[]);
    let folder = &plan.working_folder;
    process::chdir(folder).during(Layer::Command, format_args!("enter {} in the private copy", folder.display()))?;
    if let Some(cpus) = plan.limits.cpus {
        pin(cpus as usize).during(Layer::Limits, "pin the run to its processors")?;
    }
    verify_before_filter()?;
    let options = Options {
        watch_renames: can_listen,
        watch_opens: can_listen && plan.notes_missing_paths,
        freeze_affinity: plan.limits.cpus.is_some(),
    };
    let listener =
        sys::install_filter(&filter::program(options), can_listen).during(Layer::Seccomp, "install the filter")?;
    confirm(Layer::Seccomp, "the filter refuses what it should", sys::keyring_is_refused())?;
    init.send(&Report::Confined, listener.as_ref().map(AsFd::as_fd).as_slice())
        .during(Layer::Seccomp, "pass on the listener")?;
    set_limits(&plan.limits)
}

/// Stands in for a CPU cgroup. Starting from the current processor spreads parallel runs.
fn pin(count: usize) -> io::Result<()> {
    let (allowed, current) = (thread::sched_getaffinity(None)?, thread::sched_getcpu());
    let mut chosen = CpuSet::new();
    let in_turn = (current..CpuSet::MAX_CPU).chain(0..current);
    in_turn.filter(|&cpu| allowed.is_set(cpu)).take(count).for_each(|cpu| chosen.set(cpu));
    Ok(thread::sched_setaffinity(None, &chosen)?)
}

fn set_limits(limits: &Limits) -> Result<(), Failure> {
    let wanted = [
        ("file_size", Resource::Fsize, limits.file_size),
        ("open_files", Resource::Nofile, limits.open_files),
        // Init counts too.
        ("processes", Resource::Nproc, limits.processes.map(|count| count + 1)),
        // A limit of 1 also stops the host's core handler from being run on the run's memory.
        ("core dumps", Resource::Core, Some(1)),
    ];
    for (name, resource, amount) in wanted {
        let Some(amount) = amount else { continue };
        let amount = Some(process::getrlimit(resource).maximum.map_or(amount, |inherited| inherited.min(amount)));
        process::setrlimit(resource, Rlimit { current: amount, maximum: amount })
            .during(Layer::Limits, format_args!("limit {name}"))?;
    }
    Ok(())
}

fn confirm(layer: Layer, claim: &str, holds: bool) -> Result<(), Failure> {
    if holds { Ok(()) } else { Err(Failure::new(layer, format!("confirm that {claim}"), "the check failed")) }
}

/// Asks the kernel instead of trusting that the steps worked: an outer filter can make any of them a silent no-op.
fn verify_before_filter() -> Result<(), Failure> {
    let is_apart = !process::getuid().is_root() && process::getppid() == Some(Pid::INIT);
    confirm(Layer::Namespaces, "the run is not root and has its own processes", is_apart)?;
    confirm(
        Layer::Privileges,
        "the run has no capabilities",
        thread::capabilities(None).is_ok_and(|sets| sets.permitted.is_empty()),
    )?;
    confirm(Layer::Privileges, "the run cannot gain privileges", thread::no_new_privs() == Ok(true))?;
    let canary = fs::File::options().read(true).write(true).open(super::landlock::CANARY);
    confirm(
        Layer::Landlock,
        "Landlock refuses what it should",
        canary.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied),
    )
}

fn execute(plan: &Plan) -> Failure {
    let Some((program, arguments)) = plan.command.split_first() else {
        return Failure::new(Layer::Command, "run", "no command was given");
    };
    let error = Command::new(program).args(arguments).env_clear().envs(plan.environment.iter().cloned()).exec();
    let hint = match error.kind() {
        ErrorKind::NotFound => {
            "; if it, or the interpreter that it names, is outside the folders that a run sees, add its folder with --read"
        }
        _ => "",
    };
    Failure::new(Layer::Command, format!("run `{}`", program.display()), format!("{error}{hint}"))
}
