//! File operations that several parts share.

use std::{
    collections::HashSet,
    fs::{self, DirBuilder, File, Permissions},
    io,
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::{DirBuilderExt, PermissionsExt},
    },
    path::Path,
};

use bstr::BString;
use rustix::{
    fs::{AtFlags, CWD, FileType, Mode, OFlags, RawDir, ResolveFlags, Stat, Timespec, Timestamps},
    io::Errno,
};

use crate::{Result, error::At, path::as_os};

pub const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
/// Opening must not wait, should a FIFO have taken the file's place.
pub const READ: OFlags = OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub fn open_folder(path: &Path) -> Result<OwnedFd> {
    rustix::fs::open(path, FOLDER, Mode::empty()).at("open", path)
}

/// Opens a path below `root` with no link anywhere in it.
pub fn open_beneath(root: impl AsFd, path: &[u8], flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let confined = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    rustix::fs::openat2(root, as_os(path), flags | OFlags::CLOEXEC, Mode::empty(), confined)
}

pub fn create_file(folder: impl AsFd, name: &[u8]) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?.into())
}

pub fn create_private_folder(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).at("create", path)
}

/// Holds an exclusive lock on a folder until the result is dropped.
pub fn lock(folder: &Path) -> Result<File> {
    let file = File::open(folder).at("open", folder)?;
    file.lock().at("lock", folder)?;
    Ok(file)
}

pub struct Listed {
    pub name: BString,
    pub kind: FileType,
    pub inode: u64,
}

/// Reads a freshly opened folder.
pub fn list(folder: impl AsFd) -> io::Result<Vec<Listed>> {
    let mut buffer = [MaybeUninit::uninit(); 16 << 10];
    let mut entries = RawDir::new(&folder, &mut buffer);
    let mut listing = Vec::new();
    while let Some(entry) = entries.next().transpose()? {
        let name = entry.file_name().to_bytes();
        if name == b"." || name == b".." {
            continue;
        }
        let kind = match entry.file_type() {
            FileType::Unknown => stat(&folder, name).map_or(FileType::Unknown, |found| kind_of(&found)),
            known => known,
        };
        listing.push(Listed { name: name.into(), kind, inode: entry.ino() });
    }
    Ok(listing)
}

pub fn stat(folder: impl AsFd, path: &[u8]) -> rustix::io::Result<Stat> {
    rustix::fs::statat(folder, as_os(path), AtFlags::SYMLINK_NOFOLLOW)
}

pub fn kind_of(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub fn modified(stat: &Stat) -> Timespec {
    Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec as _ }
}

pub fn set_mode_and_time(file: impl AsFd, mode: u32, modified: Timespec) -> io::Result<()> {
    rustix::fs::fchmod(&file, Mode::from_raw_mode(mode & 0o777))?;
    Ok(rustix::fs::futimens(&file, &Timestamps { last_access: modified, last_modification: modified })?)
}

/// Marks `name` as deleted in a layer. Returns whether an overlay will understand the mark; a [`View`] always does.
///
/// [`View`]: crate::view::View
pub fn write_whiteout(folder: impl AsFd, name: &[u8]) -> io::Result<bool> {
    if rustix::fs::mknodat(&folder, name, FileType::CharacterDevice, Mode::empty(), 0).is_ok() {
        return Ok(true);
    }
    rustix::fs::mknodat(&folder, name, FileType::Socket, Mode::empty(), 0)?;
    Ok(false)
}

/// Visits everything below a folder that a run has written, however deep or locked it is. Entries that vanish are
/// passed over. `leave` is called for a folder after its content.
fn walk(
    top: &Path,
    mut visit: impl FnMut(BorrowedFd, &Listed) -> io::Result<()>,
    mut leave: impl FnMut(BorrowedFd, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut folder = rustix::fs::openat(CWD, top, FOLDER | OFlags::NOFOLLOW, Mode::empty())?;
    let mut unvisited = list(&folder)?;
    let mut above = Vec::new();
    loop {
        if let Some(entry) = unvisited.pop() {
            visit(folder.as_fd(), &entry)?;
            if let Some(Ok(inner)) = entry.kind.is_dir().then(|| open_unlocked(folder.as_fd(), &entry.name)) {
                let siblings = std::mem::replace(&mut unvisited, list(&inner).unwrap_or_default());
                above.push((entry.name, siblings, rustix::fs::fstat(&folder)?.st_ino));
                folder = inner;
            }
        } else if let Some((name, siblings, inode)) = above.pop() {
            // Going back through `..` needs one descriptor at any depth.
            folder = rustix::fs::openat(&folder, "..", FOLDER, Mode::empty())?;
            if rustix::fs::fstat(&folder)?.st_ino != inode {
                return Err(io::Error::other("a folder moved meanwhile"));
            }
            unvisited = siblings;
            leave(folder.as_fd(), &name)?;
        } else {
            return Ok(());
        }
    }
}

/// Opens a folder of stell's own, giving its owner the right to look inside.
pub fn open_unlocked(root: BorrowedFd, path: &[u8]) -> io::Result<OwnedFd> {
    let handle = open_beneath(root, path, OFlags::PATH | OFlags::DIRECTORY)?;
    let mode = rustix::fs::fstat(&handle)?.st_mode;
    if mode & 0o500 != 0o500 {
        set_mode_through(&handle, mode | 0o500)?;
    }
    Ok(rustix::fs::openat(&handle, ".", FOLDER, Mode::empty())?)
}

/// `fchmod` for a descriptor that was opened with `O_PATH`.
pub fn set_mode_through(handle: &OwnedFd, mode: u32) -> io::Result<()> {
    use std::os::fd::AsRawFd;
    fs::set_permissions(format!("/proc/self/fd/{}", handle.as_raw_fd()), Permissions::from_mode(mode & 0o7777))
}

/// Removes a folder of stell's own, if it is there.
pub fn remove_tree(top: &Path) -> Result<()> {
    let unlink = |folder: BorrowedFd, name: &[u8], flags| match rustix::fs::unlinkat(folder, name, flags) {
        Err(Errno::ACCESS) => {
            rustix::fs::fchmod(folder, Mode::RWXU).and_then(|()| rustix::fs::unlinkat(folder, name, flags))
        }
        other => other,
    };
    match fs::set_permissions(top, Permissions::from_mode(0o700)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        unlocked => unlocked
            .and_then(|()| {
                walk(
                    top,
                    |folder, entry| {
                        Ok(if entry.kind.is_dir() { Ok(()) } else { unlink(folder, &entry.name, AtFlags::empty()) }?)
                    },
                    |folder, name| Ok(unlink(folder, name, AtFlags::REMOVEDIR)?),
                )
            })
            .and_then(|()| fs::remove_dir(top))
            .at("remove", top),
    }
}

/// The bytes that a folder of stell's own takes on disk. With `shared`, files that have other names count too.
pub fn disk_use(top: &Path, shared: bool) -> u64 {
    let (mut bytes, mut seen) = (0, HashSet::new());
    let count = |folder: BorrowedFd, entry: &Listed| {
        if let Ok(found) = stat(folder, &entry.name)
            && (found.st_nlink == 1 || entry.kind.is_dir() || shared && seen.insert(found.st_ino))
        {
            bytes += found.st_blocks as u64 * 512;
        }
        Ok(())
    };
    // A live run may move things about; the next measurement sees them.
    let _ = walk(top, count, |_, _| Ok(()));
    bytes
}

/// Syncs a few files one by one, and many through the file system that `folder` is on.
pub fn sync_each<T>(folder: &Path, files: &[T], sync: impl Fn(&T) -> io::Result<()>) -> io::Result<()> {
    if files.len() > 200 { Ok(rustix::fs::syncfs(File::open(folder)?)?) } else { files.iter().try_for_each(sync) }
}
