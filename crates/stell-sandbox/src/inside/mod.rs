//! The sandbox's init: it builds the sandbox, starts the command, and takes everything with it when it ends.

mod command;
mod duties;
mod filter;
mod landlock;
mod mounts;
mod network;
mod renames;
mod streams;
mod watch;

use std::{
    fs::{self, File},
    io,
    os::fd::{AsFd, OwnedFd},
    time::Instant,
};

use rustix::{
    io::Errno,
    process::{self, DumpableBehavior, Signal, WaitOptions},
    pty::{self, OpenptFlags},
    stdio,
    termios::{self, LocalModes, OptionalActions, OutputModes},
    thread::{self, CapabilitySet, CapabilitySets, UnshareFlags},
};

use self::{duties::Duties, mounts::Root, streams::Streams, watch::Watch};
pub(crate) use self::{landlock::landlock_version, network::listen_everywhere};
use crate::{
    Failure, Identity, Layer, Plan, PrivateCopy, Step,
    channel::{Channel, Order, Report},
    failure::During,
    sys::{self, Signals},
    terminal::user_terminal,
};

/// The host's ids, read before the fork: inside a new namespace they are unknown until they are mapped.
pub(crate) struct Mapping {
    identity: Identity,
    host_uid: u32,
    host_gid: u32,
    owned_streams: [bool; 3],
}

impl Mapping {
    pub fn of(identity: Identity) -> Self {
        Self {
            identity,
            host_uid: process::geteuid().as_raw(),
            host_gid: process::getegid().as_raw(),
            owned_streams: Streams::owned(),
        }
    }
}

pub(crate) fn init(host: &Channel, mapping: &Mapping) -> i32 {
    let mut streams = Streams::default();
    let report = run(host, mapping, &mut streams).unwrap_or_else(Report::Failed);
    sys::signal_all_others(Signal::KILL);
    while !matches!(process::wait(WaitOptions::empty()), Err(Errno::CHILD)) {}
    // Whoever reads the run's output must not wait for the kernel to take the namespaces apart.
    sys::close_standard_streams();
    streams.finish();
    i32::from(host.send(&report, &[]).is_err())
}

fn run(host: &Channel, mapping: &Mapping, streams: &mut Streams) -> Result<Report, Failure> {
    enter_namespaces(host, mapping)?;
    let dns = network::raise()?;
    let can_listen = filter::listener_is_free();
    tell(host, &Report::Entered)?;

    let mut root = Root::new(mapping.identity).during(Layer::Namespaces, "mount a new root")?;
    *streams =
        Streams::shield(mapping.owned_streams).during(Layer::Mounts, "shield the files behind the standard streams")?;
    let early: Vec<Step> = hear(host)?;
    root.apply_all(&early)?;

    let mut plan: Plan = hear(host)?;
    let listeners = network::listen(&plan.ports)?;
    rustix::system::sethostname(plan.hostname.as_bytes()).during(Layer::Namespaces, "set the host name")?;
    sys::unshare(UnshareFlags::NEWCGROUP).during(Layer::Namespaces, "create a cgroup namespace")?;
    let project = attach_copy(host, &mut plan.copy, can_listen)?;
    root.project = Some(project);
    root.apply_all(plan.steps.iter().filter(|step| !early.contains(step)))?;
    root.enter().during(Layer::Mounts, "enter the new root")?;
    let terminal = own_terminal(plan.interactive).during(Layer::Terminal, "open a terminal for the run")?;
    drop_privileges().during(Layer::Privileges, "drop capabilities")?;
    landlock::restrict(&plan)?;

    let has_terminal = terminal.is_some();
    let (socket_orders, far_end) = Channel::pair().during(Layer::Network, "hand over the listeners")?;
    let handed_over: Vec<OwnedFd> =
        terminal.into_iter().chain([far_end.0.into()]).chain(dns).chain(listeners).collect();
    host.send(&Report::Prepared { has_terminal }, &handed_over.iter().map(AsFd::as_fd).collect::<Vec<_>>())
        .during(Layer::Network, "hand over the listeners")?;
    drop(handed_over);
    let Order::Start(time_left) = hear(host)? else { return Err(out_of_turn()) };

    sys::restore_default_action(Signal::CHILD);
    let children = Signals::catch(&[Signal::CHILD]).during(Layer::Command, "watch the command")?;
    let (command, listener, last_words) = command::start(&plan, can_listen)?;
    streams.pump().during(Layer::Command, "pass on the output")?;
    let deadline = time_left.map(|time| Instant::now() + time);
    let mut duties = Duties {
        host,
        command,
        children,
        socket_orders: Some(socket_orders),
        watch: listener.map(Watch::new),
        deadline,
    };
    let ending = duties.serve()?;
    // A successful exec has closed the other end.
    last_words.0.set_nonblocking(true).during(Layer::Command, "hear from the command")?;
    if let Ok(Some((Report::Failed(failure), _))) = last_words.receive() {
        return Err(failure);
    }
    if let Some(watch) = duties.watch.filter(|watch| !watch.missing.is_empty()) {
        tell(host, &Report::Missed(watch.missing.into_iter().collect()))?;
    }
    Ok(ending)
}

fn enter_namespaces(host: &Channel, mapping: &Mapping) -> Result<(), Failure> {
    let layer = Layer::Namespaces;
    process::set_parent_process_death_signal(Some(Signal::KILL)).during(layer, "tie the sandbox to stell")?;
    sys::wipe_arguments_and_environment();
    sys::close_all_but(host.as_fd()).during(layer, "close inherited descriptors")?;
    process::setsid().during(layer, "leave the user's session")?;
    let Mapping { identity, host_uid, host_gid, .. } = mapping;
    fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{} {host_uid} 1", identity.uid)))
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{} {host_gid} 1", identity.gid)))
        .during(layer, "map the user into the namespace")?;
    // Keeps the run from tracing init or opening its descriptors. The maps above could not be written after it.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).during(layer, "protect init")?;
    sys::unshare(UnshareFlags::NEWNS | UnshareFlags::NEWNET | UnshareFlags::NEWIPC | UnshareFlags::NEWUTS)
        .during(layer, "create the mount and network namespaces")
}

/// Mounts the private copy, asking the host for a real one if an overlay cannot serve.
fn attach_copy(host: &Channel, copy: &mut PrivateCopy, can_listen: bool) -> Result<OwnedFd, Failure> {
    loop {
        let reason = match copy {
            PrivateCopy::Real(folder) => {
                return mounts::writable(folder.as_ref()).during(Layer::Mounts, "mount the private copy");
            }
            PrivateCopy::Overlay { .. } if !can_listen => "another program holds the seccomp listener".to_owned(),
            PrivateCopy::Overlay { layers, upper, work } => match mounts::overlay(layers, upper, work) {
                Ok(mount) => return Ok(mount),
                Err(error) => format!("an overlay cannot be mounted here: {error}"),
            },
        };
        tell(host, &Report::NeedsCopy(reason))?;
        let Order::UseCopy(folder) = hear(host)? else { return Err(out_of_turn()) };
        *copy = PrivateCopy::Real(folder);
    }
}

/// Puts a new terminal in place of each standard stream that is the user's, and returns its master side.
fn own_terminal(interactive: bool) -> io::Result<Option<OwnedFd>> {
    let Some(users) = user_terminal() else { return Ok(None) };
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = OwnedFd::from(File::options().read(true).write(true).open("/dev/ptmx")?);
    pty::unlockpt(&master)?;
    let own = pty::ioctl_tiocgptpeer(&master, flags)?;
    let mut settings = termios::tcgetattr(users)?;
    if !interactive {
        // The user's terminal stays as it is, and does these itself.
        settings.local_modes -= LocalModes::ECHO;
        settings.output_modes -= OutputModes::OPOST;
    }
    termios::tcsetattr(&own, OptionalActions::Now, &settings)?;
    // Keys come only through standard input. Without it, opening /dev/tty should fail, not wait for ever.
    if termios::isatty(stdio::stdin()) {
        process::ioctl_tiocsctty(&own)?;
        stdio::dup2_stdin(&own)?;
    }
    if termios::isatty(stdio::stdout()) {
        stdio::dup2_stdout(&own)?;
    }
    if termios::isatty(stdio::stderr()) {
        stdio::dup2_stderr(&own)?;
    }
    Ok(Some(master))
}

fn drop_privileges() -> io::Result<()> {
    for bit in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
            Err(Errno::INVAL) if bit > 0 => break,
            other => other?,
        }
    }
    let none = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    Ok(thread::set_no_new_privs(true)?)
}

fn tell(host: &Channel, report: &Report) -> Result<(), Failure> {
    host.send(report, &[]).during(Layer::Command, "reach stell")
}

fn hear<T: serde::de::DeserializeOwned>(host: &Channel) -> Result<T, Failure> {
    host.receive().during(Layer::Command, "hear from stell")?.map(|(message, _)| message).ok_or_else(out_of_turn)
}

fn out_of_turn() -> Failure {
    Failure::new(Layer::Command, "go on", "stell has left")
}
