//! Lets a run rename a folder that comes from the snapshot.
//!
//! An unprivileged overlay answers EXDEV to that, which breaks `git mv`. So each rename pauses while init rebuilds such
//! a folder in the upper layer, and then goes on as if nothing had happened. This is a convenience, not a boundary:
//! init has no more rights than the run, and the kernel judges the call itself.

use std::{
    ffi::{CStr, CString},
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use rustix::{
    fs::{self, AtFlags, Dir, Mode, OFlags, RenameFlags, Timespec, Timestamps},
    io::Errno,
};

use super::{filter::SYS_RENAMEAT, watch::path_argument};

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
const INTERIM_NAME: &CStr = c".stell-renaming";

pub fn prepare(call: &libc::seccomp_notif) -> io::Result<()> {
    let [first, second, third, fourth, flags, _] = call.data.args;
    let (from, to, exchanges) = match call.data.nr.into() {
        libc::SYS_renameat2 => ((first, second), (third, fourth), flags as u32 & libc::RENAME_EXCHANGE != 0),
        SYS_RENAMEAT => ((first, second), (third, fourth), false),
        _ => ((libc::AT_FDCWD as u64, first), (libc::AT_FDCWD as u64, second), false),
    };
    let in_caller = |argument| path_argument(call.pid, argument).map(|(start, path)| start.join(path));
    let from = in_caller(from)?;
    if !exchanges && !from.symlink_metadata()?.is_dir() {
        return Ok(());
    }
    let to = in_caller(to)?;
    // Rebuilding strands whoever works in the folder, so it is not done for a rename that will fail anyway.
    let is_full = || to.read_dir().is_ok_and(|mut entries| entries.next().is_some());
    let is_in_the_way = !exchanges && to.symlink_metadata().is_ok_and(|found| !found.is_dir() || is_full());
    let (from, to) = (entry_in_overlay(&from)?, entry_in_overlay(&to)?);
    if is_in_the_way || fs::fstat(&from.0)?.st_dev != fs::fstat(&to.0)?.st_dev {
        return Ok(());
    }
    for (parent, name) in [Some(from), exchanges.then_some(to)].into_iter().flatten() {
        relocate(parent.as_fd(), &name, parent.as_fd(), INTERIM_NAME)?;
        fs::renameat(&parent, INTERIM_NAME, &parent, &name)?;
    }
    Ok(())
}

fn entry_in_overlay(path: &Path) -> io::Result<(OwnedFd, CString)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let parent = fs::open(parent, FOLDER, Mode::empty())?;
    if fs::fstatfs(&parent)?.f_type != libc::OVERLAYFS_SUPER_MAGIC {
        return Err(Errno::XDEV.into());
    }
    Ok((parent, CString::new(name.as_bytes())?))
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
