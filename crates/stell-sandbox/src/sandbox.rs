//! The host's handle on a sandbox, from the fork to the start of the command.

use std::{
    net::{TcpListener, UdpSocket},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
    time::Duration,
};

use rustix::{
    process::Pid,
    thread::{sched_getaffinity, sched_getcpu, sched_setaffinity},
};

use crate::{
    Doorway, Failure, Identity, Layer, Plan, Running, Step,
    cgroup::Cgroups,
    channel::{Channel, MOST_DESCRIPTORS, Order, Report},
    failure::During,
    inside, sys,
};

/// Dropping it ends the sandbox, as does the death of this process.
pub struct Sandbox {
    pub(crate) init: Pid,
    pub(crate) channel: Channel,
    pub(crate) cgroups: Cgroups,
    pub(crate) terminal: Option<OwnedFd>,
    pub(crate) listeners: Option<Listeners>,
    pub(crate) interactive: bool,
}

/// Sockets bound inside the sandbox, for the gate to serve from outside.
pub struct Listeners {
    pub dns_udp: UdpSocket,
    pub dns_tcp: TcpListener,
    pub ports: Vec<TcpListener>,
    pub doorway: Doorway,
    /// On the host's loopback, each with the run's port that it stands for.
    pub published: Vec<(TcpListener, u16)>,
}

impl Listeners {
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.ports
            .iter()
            .chain(self.published.iter().map(|(listener, _)| listener))
            .chain([&self.dns_tcp])
            .map(AsFd::as_fd)
            .chain([self.dns_udp.as_fd()])
    }
}

pub enum Prepared {
    Ready,
    /// An overlay cannot serve, for this reason. Answer with [`Sandbox::use_copy`].
    NeedsCopy(String),
}

impl Sandbox {
    /// Call this before starting a thread or reading a credential.
    pub fn spawn() -> Result<Self, Failure> {
        let step = "create a user namespace";
        let (channel, far_end) = Channel::pair().during(Layer::Namespaces, step)?;
        let mapping = inside::Mapping::of(Identity::current());
        let init = sys::fork(libc::CLONE_NEWUSER | libc::CLONE_NEWPID, || inside::init(&far_end, &mapping))
            .during(Layer::Namespaces, step)?;
        move_to_another_processor(init);
        Ok(Self { init, channel, cgroups: Cgroups::default(), terminal: None, listeners: None, interactive: false })
    }

    /// Asks the kernel for each layer, and describes those that a run would have.
    pub fn probe(self) -> Result<Vec<String>, Failure> {
        self.next_report()?;
        let Identity { uid, .. } = Identity::current();
        Ok(vec![
            "namespaces: user, mount, PID, network, IPC, UTS and cgroup".into(),
            format!("no privileges: uid {uid}, no capabilities, none to be gained"),
            format!("Landlock version {}: writes only where the plan says so", inside::landlock_version()?),
            "seccomp: no mounts, user namespaces, keyrings, BPF, io_uring, vsock or typing into a terminal".into(),
        ])
    }

    /// Hands over the steps that are known early, so that they are mounted while the rest is worked out.
    pub fn begin(&self, steps: &[Step]) {
        // If init is gone, its last report says why.
        let _ = self.channel.send(&steps, &[]);
    }

    /// Hands over the whole plan, after [`Self::begin`], and returns at once.
    pub fn prepare(&mut self, mut plan: Plan) -> Result<(), Failure> {
        if plan.ports.len() + 4 > MOST_DESCRIPTORS {
            return Err(Failure::new(Layer::Network, "listen on every granted port", "there are more than 249"));
        }
        self.interactive = plan.interactive;
        self.cgroups = Cgroups::enforce(self.init, &mut plan.limits)?;
        let _ = self.channel.send(&plan, &[]);
        Ok(())
    }

    pub fn prepared(&mut self) -> Result<Prepared, Failure> {
        loop {
            match self.next_report()? {
                (Report::NeedsCopy(reason), _) => return Ok(Prepared::NeedsCopy(reason)),
                (Report::Prepared { has_terminal }, descriptors) => {
                    let mut descriptors = descriptors.into_iter();
                    self.terminal = if has_terminal { descriptors.next() } else { None };
                    let [Some(doorway), Some(udp), Some(tcp)] = [(); 3].map(|()| descriptors.next()) else {
                        return Err(Failure::new(Layer::Network, "take over the listeners", "they did not arrive"));
                    };
                    let ports = descriptors.map(Into::into).collect();
                    self.listeners = Some(Listeners {
                        dns_udp: udp.into(),
                        dns_tcp: tcp.into(),
                        ports,
                        doorway: Doorway(Channel(doorway.into()).into()),
                        published: Vec::new(),
                    });
                    return Ok(Prepared::Ready);
                }
                _ => {}
            }
        }
    }

    /// Call this once the sandbox is ready.
    pub fn publish(&mut self, published: Vec<(TcpListener, u16)>) {
        if let Some(listeners) = &mut self.listeners {
            listeners.published = published;
        }
    }

    pub fn use_copy(&self, folder: &Path) -> Result<(), Failure> {
        self.channel.send(&Order::UseCopy(folder.into()), &[]).during(Layer::Mounts, "hand over the copy")
    }

    /// Starts the command. Threads started before this call would take the signals that are meant for it.
    pub fn start(self, timeout: Option<Duration>) -> Result<Running, Failure> {
        Running::start(self, timeout)
    }

    fn next_report(&self) -> Result<(Report, Vec<OwnedFd>), Failure> {
        match self.channel.receive().during(Layer::Namespaces, "hear from the sandbox")? {
            Some((Report::Failed(failure), _)) => Err(failure),
            Some(report) => Ok(report),
            None => Err(Failure::new(Layer::Command, "set up the sandbox", "its first process was killed")),
        }
    }
}

/// The scheduler often queues a new child behind its parent, and then nothing overlaps. The child stays free to move.
fn move_to_another_processor(child: Pid) {
    let Ok(allowed) = sched_getaffinity(None) else { return };
    let mut others = allowed;
    others.unset(sched_getcpu());
    if sched_setaffinity(Some(child), &others).is_ok() {
        let _ = sched_setaffinity(Some(child), &allowed);
    }
}
