//! A folder of the layer being written. It comes into being, with its parents, only when something goes into it.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::OnceLock,
};

use rustix::{
    fs::{AtFlags, Mode, Stat},
    io::Errno,
};

use crate::files::{self, FOLDER};

/// Below this size, reading and writing takes fewer system calls than asking the kernel to copy or reflink.
const SMALL_FILE: usize = 32 << 10;

pub struct Writer<'a> {
    parent: Parent<'a>,
    name: &'a [u8],
    folder: OnceLock<Result<OwnedFd, Errno>>,
}

enum Parent<'a> {
    Existing(BorrowedFd<'a>),
    Lazy(&'a Writer<'a>),
}

impl<'a> Writer<'a> {
    pub fn new(parent: BorrowedFd<'a>, name: &'a [u8]) -> Self {
        Self { parent: Parent::Existing(parent), name, folder: OnceLock::new() }
    }

    pub fn below(&'a self, name: &'a [u8]) -> Self {
        Self { parent: Parent::Lazy(self), name, folder: OnceLock::new() }
    }

    pub fn exists(&self) -> bool {
        self.folder.get().is_some()
    }

    pub fn folder(&self) -> Result<BorrowedFd<'_>, Errno> {
        let create = || {
            let parent = match self.parent {
                Parent::Existing(parent) => parent,
                Parent::Lazy(parent) => parent.folder()?,
            };
            rustix::fs::mkdirat(parent, self.name, Mode::RWXU)?;
            rustix::fs::openat(parent, self.name, FOLDER, Mode::empty())
        };
        self.folder.get_or_init(create).as_ref().map(AsFd::as_fd).map_err(|error| *error)
    }

    pub fn copy(&self, name: &[u8], mut source: File, stat: &Stat) -> io::Result<()> {
        let mut target = files::create_file(self.folder()?, name)?;
        let mut buffer = [0; SMALL_FILE];
        let is_small = (stat.st_size as usize) < SMALL_FILE;
        let read = if is_small { source.read(&mut buffer)? } else { 0 };
        target.write_all(&buffer[..read])?;
        if read != stat.st_size as usize {
            io::copy(&mut source, &mut target)?;
        }
        files::set_mode_and_time(target, stat.st_mode, files::modified(stat))
    }

    pub fn write(&self, name: &[u8], content: &[u8], like: &Stat) -> io::Result<()> {
        let mut target = files::create_file(self.folder()?, name)?;
        target.write_all(content)?;
        files::set_mode_and_time(target, 0o644, files::modified(like))
    }

    pub fn link(&self, host_folder: BorrowedFd, name: &[u8]) -> Result<(), Errno> {
        rustix::fs::linkat(host_folder, name, self.folder()?, name, AtFlags::empty())
    }

    /// The topmost layer that has a folder gives it its mode and time.
    pub fn finish(&self, like: &Stat) -> io::Result<()> {
        if self.exists() {
            files::set_mode_and_time(self.folder()?, like.st_mode | 0o500, files::modified(like))
        } else {
            Ok(())
        }
    }
}
