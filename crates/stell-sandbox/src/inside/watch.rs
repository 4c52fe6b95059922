//! The system calls at which the command pauses for init.

use std::{
    collections::BTreeSet,
    ffi::{CStr, OsStr, OsString},
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use super::{filter::OPENS, renames};
use crate::sys;

const MOST_MISSING: usize = 20_000;

pub struct Watch {
    listener: OwnedFd,
    /// The paths that the run tried to open and that are not there.
    pub missing: BTreeSet<OsString>,
}

impl Watch {
    pub fn new(listener: OwnedFd) -> Self {
        Self { listener, missing: BTreeSet::new() }
    }

    pub fn serve_one(&mut self) {
        // Each of these fails if the caller has been killed or its arguments are bad; the kernel deals with both.
        if let Ok(call) = sys::next_paused_call(self.listener.as_fd()) {
            let _ = if OPENS.contains(&call.data.nr.into()) {
                self.note_if_missing(&call)
            } else {
                renames::prepare(&call)
            };
            let _ = sys::resume_call(self.listener.as_fd(), call.id);
        }
    }

    fn note_if_missing(&mut self, call: &libc::seccomp_notif) -> io::Result<()> {
        let [first, second, ..] = call.data.args;
        let argument = if libc::c_long::from(call.data.nr) == libc::SYS_execve {
            (libc::AT_FDCWD as u64, first)
        } else {
            (first, second)
        };
        let (start, path) = path_argument(call.pid, argument)?;
        if self.missing.len() < MOST_MISSING && !start.join(&path).exists() {
            self.missing.insert(if path.is_absolute() { path } else { start.read_link()?.join(path) }.into());
        }
        Ok(())
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

/// The folder that a caller's path starts from, as a link in /proc, and the path.
pub fn path_argument(pid: u32, (folder, address): (u64, u64)) -> io::Result<(PathBuf, PathBuf)> {
    let mut buffer = [0; libc::PATH_MAX as usize];
    let read = sys::read_memory(pid, address, &mut buffer)?;
    let path = CStr::from_bytes_until_nul(&buffer[..read]).map_err(io::Error::other)?;
    let start = match folder as i32 {
        libc::AT_FDCWD => format!("/proc/{pid}/cwd"),
        descriptor => format!("/proc/{pid}/fd/{descriptor}"),
    };
    // Collecting drops a final slash, which would make a link to a folder look like one.
    Ok((start.into(), Path::new(OsStr::from_bytes(path.to_bytes())).components().collect()))
}
