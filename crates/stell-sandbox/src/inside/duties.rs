//! What init does while the command runs: it reaps orphans, passes on signals, and answers paused calls and the host.

use std::{os::fd::AsFd, time::Instant};

use rustix::{
    event::{PollFd, PollFlags, poll},
    process::{self, Pid, Signal, WaitOptions},
};

use super::{hear, network, tell, watch::Watch};
use crate::{
    Failure, Layer,
    channel::{Channel, Order, Report},
    failure::During,
    sys::{self, Signals},
    terminal::user_terminal,
};

const KILLED: Report = Report::Signalled(libc::SIGKILL);

pub struct Duties<'a> {
    pub host: &'a Channel,
    pub command: Pid,
    pub children: Signals,
    pub socket_orders: Option<Channel>,
    pub watch: Option<Watch>,
    pub deadline: Option<Instant>,
}

impl Duties<'_> {
    /// Returns how the command ended.
    pub fn serve(&mut self) -> Result<Report, Failure> {
        let mut has_callers = true;
        loop {
            let watch = self.watch.as_ref().filter(|_| has_callers).map(AsFd::as_fd);
            let sources = [
                watch,
                Some(self.children.as_fd()),
                self.socket_orders.as_ref().map(AsFd::as_fd),
                Some(self.host.as_fd()),
            ];
            let mut watched = sources.map(|source| match source {
                Some(source) => PollFd::from_borrowed_fd(source, PollFlags::IN),
                None => PollFd::new(&self.children, PollFlags::empty()),
            });
            let left =
                self.deadline.and_then(|deadline| deadline.saturating_duration_since(Instant::now()).try_into().ok());
            rustix::io::retry_on_intr(|| poll(&mut watched, left.as_ref()))
                .during(Layer::Command, "wait for the command")?;
            let [call, child, socket_order, order] = watched.map(|source| source.revents());

            has_callers &= call != PollFlags::HUP;
            if let Some(watch) = self.watch.as_mut().filter(|_| call == PollFlags::IN) {
                watch.serve_one();
            }
            if !child.is_empty()
                && let Some(ending) = self.reap()?
            {
                return Ok(ending);
            }
            if !socket_order.is_empty() {
                self.socket_orders.take_if(|orders| network::make_socket(orders).is_none());
            }
            if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return Ok(KILLED);
            }
            if !order.is_empty() {
                let Order::Signal(number) = hear(self.host)? else { return Ok(KILLED) };
                Signal::from_named_raw(number).into_iter().for_each(|signal| self.pass_on(signal));
            }
        }
    }

    fn reap(&self) -> Result<Option<Report>, Failure> {
        self.children.next();
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            match (status.exit_status(), status.terminating_signal()) {
                _ if pid != self.command => {}
                (Some(status), _) => return Ok(Some(Report::Exited(status))),
                (_, Some(signal)) => return Ok(Some(Report::Signalled(signal))),
                _ if user_terminal().is_some() => {
                    // stell is about to stop, and nothing may go on while it cannot watch.
                    sys::signal_all_others(Signal::STOP);
                    tell(self.host, &Report::Suspended)?;
                }
                _ => {}
            }
        }
        Ok(None)
    }

    fn pass_on(&self, signal: Signal) {
        match signal {
            Signal::STOP | Signal::CONT => sys::signal_all_others(signal),
            // The command may have left the group that it was given.
            _ => {
                _ = process::kill_process_group(self.command, signal)
                    .or_else(|_| process::kill_process(self.command, signal))
            }
        }
    }
}
