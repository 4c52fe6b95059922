//! Relays between the user's terminal and the run's own.
//!
//! The run never holds the user's terminal, so it cannot type into it, reconfigure it or signal the shell through it.

use std::{
    io,
    os::fd::{BorrowedFd, OwnedFd},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{OFlags, fcntl_setfl},
    io::{Errno, read, write},
    process::getpgrp,
    stdio::{stderr, stdin, stdout},
    termios::{
        OptionalActions, SpecialCodeIndex, Termios, isatty, tcgetattr, tcgetpgrp, tcgetwinsize, tcsetattr, tcsetwinsize,
    },
};

/// Whether a run should get every key. With either stream redirected, another program may be using the terminal.
pub fn is_interactive() -> bool {
    isatty(stdin()) && isatty(stdout())
}

/// The first standard stream that is a terminal, output first.
pub(crate) fn user_terminal() -> Option<BorrowedFd<'static>> {
    [stdout(), stderr(), stdin()].into_iter().find(|&stream| isatty(stream))
}

pub(crate) struct Relay {
    master: OwnedFd,
    interactive: bool,
    /// Whether stdin is a terminal that this process may read now.
    reads_keys: bool,
    unsent_keys: Vec<u8>,
    /// The control characters among the keys last read, a bit for each.
    control_keys: u32,
    settings_to_restore: Option<Termios>,
    run_hung_up: bool,
}

impl Relay {
    pub fn new(master: OwnedFd, interactive: bool) -> io::Result<Self> {
        fcntl_setfl(&master, OFlags::NONBLOCK)?;
        let mut relay = Self {
            master,
            interactive,
            reads_keys: false,
            unsent_keys: Vec::new(),
            control_keys: 0,
            settings_to_restore: None,
            run_hung_up: false,
        };
        relay.follow_terminal();
        Ok(relay)
    }

    /// Takes on the terminal's size, and its keys if stell is in the foreground.
    pub fn follow_terminal(&mut self) {
        if let Some(size) = user_terminal().and_then(|terminal| tcgetwinsize(terminal).ok()) {
            let _ = tcsetwinsize(&self.master, size);
        }
        self.reads_keys = isatty(stdin()) && !tcgetpgrp(stdin()).is_ok_and(|group| group != getpgrp());
        if self.interactive
            && self.reads_keys
            && let Ok(mut settings) = tcgetattr(stdin())
        {
            self.settings_to_restore.get_or_insert_with(|| settings.clone());
            settings.make_raw();
            let _ = tcsetattr(stdin(), OptionalActions::Drain, &settings);
        }
    }

    /// Whether the user has just typed a special key that raw mode kept from the host's own processes.
    pub fn has_sent(&self, key: SpecialCodeIndex) -> bool {
        let bit =
            self.settings_to_restore.as_ref().and_then(|settings| 1u32.checked_shl(settings.special_codes[key].into()));
        bit.is_some_and(|bit| self.control_keys & bit != 0)
    }

    pub fn leave_raw_mode(&mut self) {
        // Flushing drops the terminal's answers to the run's queries, which the shell would take for typing.
        if let Some(settings) = self.settings_to_restore.take() {
            let _ = tcsetattr(stdin(), OptionalActions::Flush, &settings);
        }
    }

    pub fn interests(&self) -> Vec<PollFd<'_>> {
        match (self.run_hung_up, self.unsent_keys.is_empty()) {
            (true, _) => Vec::new(),
            (false, false) => vec![PollFd::new(&self.master, PollFlags::IN | PollFlags::OUT)],
            (false, true) => {
                let keys = self.reads_keys.then(|| PollFd::from_borrowed_fd(stdin(), PollFlags::IN));
                keys.into_iter().chain([PollFd::new(&self.master, PollFlags::IN)]).collect()
            }
        }
    }

    /// Moves what is ready in each direction.
    pub fn pump(&mut self) {
        let mut keyboard = [PollFd::from_borrowed_fd(stdin(), PollFlags::IN)];
        if self.reads_keys && self.unsent_keys.is_empty() && poll(&mut keyboard, Some(&Timespec::default())) == Ok(1) {
            let mut keys = [0; 4096];
            match read(stdin(), &mut keys) {
                Ok(0) => {
                    self.unsent_keys
                        .extend(tcgetattr(&self.master).map(|run| run.special_codes[SpecialCodeIndex::VEOF]));
                    self.reads_keys = !keyboard[0].revents().contains(PollFlags::HUP);
                }
                Ok(count) => {
                    self.control_keys = keys[..count]
                        .iter()
                        .filter_map(|&key| 1u32.checked_shl(key.into()))
                        .fold(0, |all, key| all | key);
                    self.unsent_keys.extend(&keys[..count]);
                }
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(_) => self.reads_keys = false,
            }
        }
        if !self.unsent_keys.is_empty()
            && let Ok(count) = write(&self.master, &self.unsent_keys)
        {
            self.unsent_keys.drain(..count);
        }
        self.show_output();
    }

    /// Shows what the run has written, up to a bound: a process that it left behind may still be writing.
    pub fn drain(&mut self) {
        for _ in 0..256 {
            if !self.show_output() {
                break;
            }
        }
    }

    fn show_output(&mut self) -> bool {
        let mut buffer = [0; 16 << 10];
        let mut output = match read(&self.master, &mut buffer) {
            Ok(count @ 1..) => &buffer[..count],
            other => {
                self.run_hung_up = !matches!(other, Err(Errno::AGAIN | Errno::INTR));
                return false;
            }
        };
        while let Some(terminal) = user_terminal().filter(|_| !output.is_empty()) {
            match write(terminal, output) {
                Ok(count) => output = &output[count..],
                Err(Errno::AGAIN | Errno::INTR) => drop(poll(&mut [PollFd::new(&terminal, PollFlags::OUT)], None)),
                Err(_) => break,
            }
        }
        true
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.leave_raw_mode();
    }
}
