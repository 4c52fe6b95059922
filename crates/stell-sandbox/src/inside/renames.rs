//! Lets a run rename a folder that comes from the snapshot.
//!
//! An unprivileged overlay answers EXDEV to that, which breaks `git mv`. So each rename pauses while init rebuilds such
//! a folder in the upper layer, and then goes on as if nothing had happened. This is a convenience, not a boundary:
//! init has no more rights than the run, and the kernel judges the call itself.

use std::{
    ffi::{CStr, CString, OsStr},
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{self, AtFlags, Dir, Mode, OFlags, RenameFlags, Timespec, Timestamps},
    io::Errno,
};

use super::filter::SYS_RENAMEAT;
use crate::sys;

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
const INTERIM_NAME: &CStr = c".stell-renaming";

pub struct Renames {
    project_device: u64,
}

impl Renames {
    pub fn new(project: BorrowedFd) -> io::Result<Self> {
        Ok(Self { project_device: fs::fstat(project)?.st_dev })
    }

    pub fn serve_one(&self, listener: BorrowedFd) {
        // Each of these fails if the caller has been killed or its arguments are bad; the kernel deals with both.
        if let Ok(call) = sys::next_paused_call(listener) {
            let _ = self.prepare(&call);
            let _ = sys::resume_call(listener, call.id);
        }
    }

    fn prepare(&self, call: &libc::seccomp_notif) -> io::Result<()> {
        let [first, second, third, fourth, flags, _] = call.data.args;
        let (from, to, exchanges) = match call.data.nr.into() {
            libc::SYS_renameat2 => ((first, second), (third, fourth), flags as u32 & libc::RENAME_EXCHANGE != 0),
            SYS_RENAMEAT => ((first, second), (third, fourth), false),
            _ => ((libc::AT_FDCWD as u64, first), (libc::AT_FDCWD as u64, second), false),
        };
        let from = path_in_caller(call.pid, from)?;
        if !exchanges && !from.symlink_metadata()?.is_dir() {
            return Ok(());
        }
        let to = path_in_caller(call.pid, to)?;
        // Rebuilding strands whoever works in the folder, so it is not done for a rename that will fail anyway.
        let is_in_the_way = to
            .symlink_metadata()
            .is_ok_and(|found| !found.is_dir() || to.read_dir().is_ok_and(|mut entries| entries.next().is_some()));
        if is_in_the_way && !exchanges {
            return Ok(());
        }
        let (from, to) = (self.entry_in_project(&from)?, self.entry_in_project(&to)?);
        for (parent, name) in [Some(from), exchanges.then_some(to)].into_iter().flatten() {
            relocate(parent.as_fd(), &name, parent.as_fd(), INTERIM_NAME)?;
            fs::renameat(&parent, INTERIM_NAME, &parent, &name)?;
        }
        Ok(())
    }

    fn entry_in_project(&self, path: &Path) -> io::Result<(OwnedFd, CString)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let parent = fs::open(parent, FOLDER, Mode::empty())?;
        if fs::fstat(&parent)?.st_dev != self.project_device {
            return Err(Errno::XDEV.into());
        }
        Ok((parent, CString::new(name.as_bytes())?))
    }
}

fn path_in_caller(pid: u32, (folder, address): (u64, u64)) -> io::Result<PathBuf> {
    let mut buffer = [0; libc::PATH_MAX as usize];
    let read = sys::read_memory(pid, address, &mut buffer)?;
    let path = CStr::from_bytes_until_nul(&buffer[..read]).map_err(io::Error::other)?;
    let start = match folder as i32 {
        libc::AT_FDCWD => format!("/proc/{pid}/cwd"),
        descriptor => format!("/proc/{pid}/fd/{descriptor}"),
    };
    // Collecting drops a final slash, which would make a link to a folder look like one.
    Ok(Path::new(&start).join(OsStr::from_bytes(path.to_bytes())).components().collect())
}

/// Renames, entry by entry where the overlay refuses. On failure, what was moved goes back.
fn relocate(from: BorrowedFd, name: &CStr, to: BorrowedFd, new_name: &CStr) -> io::Result<()> {
    match fs::renameat_with(from, name, to, new_name, RenameFlags::NOREPLACE) {
        // A read-only folder cannot change its parent either.
        Err(Errno::XDEV | Errno::ACCESS) => {}
        other => return Ok(other?),
    }
    let source = fs::openat(from, name, FOLDER | OFlags::NOFOLLOW, Mode::empty())?;
    let original = fs::fstat(&source)?;
    let mode = Mode::from_raw_mode(original.st_mode);
    let mut names =
        Dir::read_from(&source)?.map(|entry| Ok(entry?.file_name().to_owned())).collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| ![c".", c".."].contains(&name.as_c_str()));
    fs::mkdirat(to, new_name, Mode::RWXU)?;
    let target = fs::openat(to, new_name, FOLDER | OFlags::NOFOLLOW, Mode::empty())?;
    let moved = || {
        fs::fchmod(&source, mode | Mode::RWXU)?;
        names.iter().try_for_each(|name| relocate(source.as_fd(), name, target.as_fd(), name))?;
        Ok(fs::unlinkat(from, name, AtFlags::REMOVEDIR)?)
    };
    if let Err(error) = moved() {
        for name in &names {
            let _ = fs::renameat(&target, name, &source, name);
        }
        let _ = (fs::unlinkat(to, new_name, AtFlags::REMOVEDIR), fs::fchmod(&source, mode));
        return Err(error);
    }
    let modified = Timespec { tv_sec: original.st_mtime, tv_nsec: original.st_mtime_nsec as _ };
    let _ = (
        fs::fchmod(&target, mode),
        fs::futimens(&target, &Timestamps { last_access: modified, last_modification: modified }),
    );
    Ok(())
}
