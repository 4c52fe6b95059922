//! Keeps the host's own files from being the run's standard streams.
//!
//! A descriptor lets its file's owner change the file's mode, and Landlock does not govern that: `> log` could become
//! a set-uid program, and root's run could lock /dev/null. So such a stream is opened anew through a read-only mount.
//! A regular file cannot be written that way, and gets a pipe.

use std::{
    fs::{self, File},
    io::{self, Seek, SeekFrom},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    thread::{self, JoinHandle},
};

use rustix::{
    fs::{Mode, OFlags, fcntl_getfl, fcntl_setfl},
    stdio,
    termios::isatty,
};

use super::mounts;

#[derive(Default)]
pub struct Streams {
    /// Each pipe's reading end, and the file that it feeds.
    piped: Vec<(io::PipeReader, File)>,
    pumps: Vec<JoinHandle<io::Result<u64>>>,
    /// The caller's standard input and the run's, whose position is handed back at the end.
    input: Option<(File, File)>,
}

fn through_proc(descriptor: BorrowedFd) -> String {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd())
}

impl Streams {
    /// Which streams' files are the user's. Inside a user namespace, others' can look so too.
    pub fn owned() -> [bool; 3] {
        let user = rustix::process::geteuid().as_raw();
        [stdio::stdin(), stdio::stdout(), stdio::stderr()]
            .map(|stream| rustix::fs::fstat(stream).is_ok_and(|file| file.st_uid == user))
    }

    /// Call this while the host's files are still in reach.
    pub fn shield(owned: [bool; 3]) -> io::Result<Self> {
        let mut streams = Self::default();
        let mut last: Option<((u64, u64, OFlags), OwnedFd)> = None;
        let replacers: [fn(OwnedFd) -> _; 3] = [stdio::dup2_stdin, stdio::dup2_stdout, stdio::dup2_stderr];
        for (stream, replace) in [stdio::stdin(), stdio::stdout(), stdio::stderr()].into_iter().zip(replacers) {
            let original = File::from(stream.try_clone_to_owned()?);
            let (found, flags) = (original.metadata()?, fcntl_getfl(stream)?);
            if !owned[stream.as_raw_fd() as usize] || found.nlink() == 0 || found.is_dir() || isatty(stream) {
                continue;
            }
            let identity = (found.dev(), found.ino(), flags & OFlags::ACCMODE);
            // After `2>&1` both need one pipe, or their lines would change places.
            let substitute = match last.take().filter(|(known, _)| *known == identity) {
                Some((_, same)) => same,
                None if found.is_file() && identity.2 != OFlags::RDONLY && stream.as_raw_fd() != 0 => {
                    let (reader, writer) = io::pipe()?;
                    streams.piped.push((reader, original));
                    writer.into()
                }
                None => {
                    let path = fs::read_link(through_proc(stream))?;
                    // Pipes and sockets have no path, and so no mode that matters.
                    if path.is_relative() {
                        continue;
                    }
                    let access =
                        if found.is_file() { OFlags::RDONLY } else { identity.2 } | OFlags::NONBLOCK | OFlags::CLOEXEC;
                    let mut again = File::from(rustix::fs::open(
                        through_proc(mounts::device(&path)?.as_fd()),
                        access,
                        Mode::empty(),
                    )?);
                    fcntl_setfl(&again, flags)?;
                    if found.is_file() {
                        again.seek(SeekFrom::Start((&original).stream_position()?))?;
                        streams.input = Some((original, again.try_clone()?));
                    }
                    again.into()
                }
            };
            last = Some((identity, substitute.try_clone()?));
            replace(substitute)?;
        }
        Ok(streams)
    }

    /// Call this after the last fork.
    pub fn pump(&mut self) -> io::Result<()> {
        for (mut reader, mut file) in self.piped.drain(..) {
            self.pumps.push(thread::Builder::new().spawn(move || io::copy(&mut reader, &mut file))?);
        }
        Ok(())
    }

    /// Call this once nothing holds the standard streams any more.
    pub fn finish(self) {
        // A write that failed has already shown inside, as a broken pipe.
        self.pumps.into_iter().for_each(|pump| drop(pump.join()));
        if let Some((mut callers, mut runs)) = self.input {
            let _ = runs.stream_position().and_then(|position| callers.seek(SeekFrom::Start(position)));
        }
    }
}
