//! The lock that a run's stell holds for as long as it lives. The kernel drops it however the process ends, and says
//! who holds it, so neither a stale file nor a reused process id can mislead.
//!
//! Closing any descriptor of the file drops this kind of lock: never ask about a run whose lock this process holds.

use std::{fs::File, io, os::unix::fs::OpenOptionsExt, path::Path};

use rustix::{
    fs::{FlockOperation, fcntl_lock},
    io::Errno,
    process::{Flock, FlockType, Pid, fcntl_getlk},
};

use crate::{Result, error::Doing};

const FILE: &str = "lock";

pub struct RunLock {
    _file: File,
}

impl RunLock {
    /// Returns `None` if another process has it.
    pub fn try_take(folder: &Path) -> Result<Option<Self>> {
        let file = File::options().append(true).create(true).mode(0o600).open(folder.join(FILE)).at("lock", folder)?;
        match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => Ok(Some(Self { _file: file })),
            Err(Errno::AGAIN | Errno::ACCESS) => Ok(None),
            Err(error) => Err(error).at("lock", folder),
        }
    }

    /// `Some(None)` is a holder in another PID namespace.
    pub fn holder(folder: &Path) -> Result<Option<Option<Pid>>> {
        match File::open(folder.join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => {
                let held = fcntl_getlk(file.at("inspect", folder)?, &Flock::from(FlockType::WriteLock))
                    .at("inspect", folder)?;
                Ok(held.map(|lock| lock.pid))
            }
        }
    }
}
