//! The host's side of a running command: signals, the terminal and the clock.

use std::{
    ffi::OsString,
    os::fd::{AsFd, OwnedFd},
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
    process::{PidfdFlags, Signal, getpid, kill_current_process_group, kill_process, pidfd_open, pidfd_send_signal},
    termios::SpecialCodeIndex,
};

use crate::{
    Failure, Layer, Listeners, Sandbox,
    channel::{Order, Report},
    failure::During,
    sys::{self, Signals},
    terminal::Relay,
};

/// How long a command has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(3);
const KILLED: i32 = 128 + libc::SIGKILL;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Exited,
    TimedOut,
    /// stell was told to end, or lost its terminal.
    Stopped,
    OutOfMemory,
}

#[derive(Debug)]
pub struct Outcome {
    /// If the plan asked for them, the paths that the run looked for in vain.
    pub missed: Vec<OsString>,
    pub cause: Cause,
    pub status: i32,
    pub interrupt: Option<Interrupt>,
}

/// The user's Ctrl-C ended the command.
#[derive(Clone, Copy, Debug)]
pub struct Interrupt {
    /// The key went to the run's terminal, so nothing on the host has heard of it.
    was_typed: bool,
}

impl Interrupt {
    /// Dies of SIGINT as the command did: a shell goes on with its loop or script after a mere status of 130.
    pub fn pass_on(self) {
        let _ =
            if self.was_typed { kill_current_process_group(Signal::INT) } else { kill_process(getpid(), Signal::INT) };
    }
}

/// Ends everything in a run, from any thread.
pub struct Killer(OwnedFd);

impl Killer {
    pub fn kill(&self) {
        // It fails only if the run is over already.
        let _ = pidfd_send_signal(&self.0, Signal::KILL);
    }
}

pub struct Running {
    sandbox: Sandbox,
    signals: Signals,
    relay: Option<Relay>,
    cause: Cause,
    deadline: Option<Instant>,
    was_interrupted: bool,
}

impl Running {
    pub(crate) fn start(mut sandbox: Sandbox, timeout: Option<Duration>) -> Result<Self, Failure> {
        let caught = [Signal::INT, Signal::QUIT, Signal::TERM, Signal::HUP, Signal::TSTP, Signal::WINCH, Signal::CONT];
        // Under nohup, or in the background of a script, some are ignored and must stay so.
        let caught: Vec<Signal> = caught.into_iter().filter(|&signal| !sys::is_ignored(signal)).collect();
        let signals = Signals::catch(&caught).during(Layer::Command, "catch signals")?;
        let relay = sandbox.terminal.take().map(|master| Relay::new(master, sandbox.interactive));
        let relay = relay.transpose().during(Layer::Terminal, "take over the terminal")?;
        let running = Self {
            sandbox,
            signals,
            relay,
            cause: Cause::Exited,
            deadline: timeout.map(|timeout| Instant::now() + timeout),
            was_interrupted: false,
        };
        running.order(&Order::Start(timeout.map(|timeout| timeout + GRACE)));
        Ok(running)
    }

    pub fn killer(&self) -> Result<Killer, Failure> {
        pidfd_open(self.sandbox.init, PidfdFlags::empty()).map(Killer).during(Layer::Limits, "watch the run")
    }

    /// Returns once no process of the run is left. An error means that the command never ran.
    ///
    /// `on_traffic` gets the listeners when the first packet arrives: most short commands never use the network.
    pub fn wait(mut self, on_traffic: impl FnOnce(Listeners)) -> Result<Outcome, Failure> {
        let mut on_traffic = Some(on_traffic);
        let (mut interrupt, mut missed) = (None, Vec::new());
        let status = loop {
            let (has_report, has_traffic) = self.sleep()?;
            if has_traffic && let Some((serve, listeners)) = on_traffic.take().zip(self.sandbox.listeners.take()) {
                serve(listeners);
            }
            if let Some(relay) = &mut self.relay {
                relay.pump();
            }
            while let Some(signal) = self.signals.next() {
                self.on_signal(signal);
            }
            if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                self.wind_down(Cause::TimedOut, Signal::TERM);
            }
            if has_report {
                match self.sandbox.channel.receive().during(Layer::Command, "hear from the sandbox")? {
                    Some((Report::Exited(status), _)) => break status,
                    Some((Report::Signalled(signal), _)) => {
                        let was_typed =
                            self.relay.as_ref().is_some_and(|relay| relay.has_sent(SpecialCodeIndex::VINTR));
                        interrupt = (signal == libc::SIGINT && (was_typed || self.was_interrupted))
                            .then_some(Interrupt { was_typed });
                        break 128 + signal;
                    }
                    Some((Report::Failed(failure), _)) => return Err(failure),
                    Some((Report::Missed(paths), _)) => missed = paths,
                    Some((Report::Suspended, _)) => self.suspend(),
                    Some(_) => {}
                    None => {
                        // Init is reaped only after every other process in its namespace.
                        let _ =
                            rustix::process::waitpid(Some(self.sandbox.init), rustix::process::WaitOptions::empty());
                        break KILLED;
                    }
                }
            }
        };
        if let Some(relay) = &mut self.relay {
            relay.drain();
        }
        let starved = status == KILLED && self.cause == Cause::Exited && self.sandbox.cgroups.ran_out_of_memory();
        Ok(Outcome { cause: if starved { Cause::OutOfMemory } else { self.cause }, status, interrupt, missed })
    }

    /// Returns whether init has something to say, and whether a listener has traffic.
    fn sleep(&self) -> Result<(bool, bool), Failure> {
        let mut watched = Vec::from(
            [self.sandbox.channel.as_fd(), self.signals.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)),
        );
        watched.extend(self.relay.iter().flat_map(Relay::interests));
        let first_listener = watched.len();
        let listeners = self.sandbox.listeners.iter().flat_map(Listeners::descriptors);
        watched.extend(listeners.map(|listener| PollFd::from_borrowed_fd(listener, PollFlags::IN)));
        let is_ready = |source: &PollFd| !source.revents().is_empty();
        let left =
            self.deadline.and_then(|deadline| deadline.saturating_duration_since(Instant::now()).try_into().ok());
        match poll(&mut watched, left.as_ref()) {
            Ok(_) | Err(Errno::INTR) => Ok((is_ready(&watched[0]), watched[first_listener..].iter().any(is_ready))),
            Err(error) => Err(error).during(Layer::Command, "wait for the run"),
        }
    }

    fn on_signal(&mut self, signal: Signal) {
        match signal {
            Signal::TERM | Signal::HUP if self.cause == Cause::Exited => self.wind_down(Cause::Stopped, signal),
            Signal::TERM | Signal::HUP => {}
            Signal::WINCH | Signal::CONT => self.relay.iter_mut().for_each(Relay::follow_terminal),
            Signal::TSTP if self.relay.is_none() => {
                self.order(&Order::Signal(libc::SIGSTOP));
                self.suspend();
            }
            _ => {
                self.was_interrupted |= signal == Signal::INT;
                self.order(&Order::Signal(signal.as_raw()));
            }
        }
    }

    /// Asks the first time, and kills the second.
    fn wind_down(&mut self, cause: Cause, signal: Signal) {
        if self.cause == Cause::Exited {
            self.cause = cause;
            self.deadline = Some(Instant::now() + GRACE);
            self.order(&Order::Signal(signal.as_raw()));
        } else {
            self.deadline = None;
            self.order(&Order::End);
        }
    }

    /// Stops stell with the command, so that the shell gets its prompt back, and wakes the command after `fg`.
    fn suspend(&mut self) {
        let was_typed = self.relay.as_ref().is_some_and(|relay| relay.has_sent(SpecialCodeIndex::VSUSP));
        if let Some(relay) = &mut self.relay {
            relay.drain();
            relay.leave_raw_mode();
        }
        // A script that started stell must stop too, as it would have if the key had reached it.
        let _ = if was_typed { kill_current_process_group(Signal::TSTP) } else { kill_process(getpid(), Signal::TSTP) };
        // SIGTSTP, unlike SIGSTOP, does nothing where no shell could continue the process.
        self.signals.let_through(Signal::TSTP);
        self.relay.iter_mut().for_each(Relay::follow_terminal);
        self.order(&Order::Signal(libc::SIGCONT));
    }

    fn order(&self, order: &Order) {
        // If init is gone, the next read says so.
        let _ = self.sandbox.channel.send(order, &[]);
    }
}
