//! Builds the run's root from the plan's steps.
//!
//! A continued run brings its HOME, where the agent may have left links. So every mount point is reached one name at a
//! time, through descriptors, and no link is ever followed.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Write},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Component, Path, PathBuf},
    rc::Rc,
};

use rustix::{
    fs::{self, AtFlags, CWD, FileType, Mode, OFlags},
    io::Errno,
    mount::{
        self, FsMountFlags, FsOpenFlags, MountAttrFlags as Attributes, MountPropagationFlags, MoveMountFlags,
        OpenTreeFlags, UnmountFlags,
    },
    process,
};

use super::landlock::CANARY;
use crate::{Failure, Identity, Layer, Mount, Step, failure::During, sys};

const HARMLESS: Attributes = Attributes::MOUNT_ATTR_NOSUID.union(Attributes::MOUNT_ATTR_NODEV);
const READ_ONLY: Attributes = HARMLESS.union(Attributes::MOUNT_ATTR_RDONLY);
/// A device on a read-only mount can be written, but its owner cannot change its mode.
const DEVICE: Attributes = Attributes::MOUNT_ATTR_NOSUID.union(Attributes::MOUNT_ATTR_RDONLY);
const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

const CLOSED_FOLDER: &str = "run/stell/closed-folder";
const CLOSED_FILE: &str = "run/stell/closed-file";

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

/// An option with an empty value is a flag.
fn new_filesystem(kind: &str, options: &[(&str, &str)], attributes: Attributes) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for &(key, value) in options {
        if value.is_empty() {
            mount::fsconfig_set_flag(&context, key)
        } else {
            mount::fsconfig_set_string(&context, key, value)
        }?;
    }
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

fn clone_tree(folder: BorrowedFd, path: &Path, attributes: Attributes) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let tree = mount::open_tree(folder, path, flags)?;
    sys::restrict_mount(tree.as_fd(), attributes, true)?;
    Ok(tree)
}

pub fn writable(folder: &Path) -> io::Result<OwnedFd> {
    clone_tree(CWD, folder, HARMLESS)
}

pub fn device(path: &Path) -> io::Result<OwnedFd> {
    clone_tree(CWD, path, DEVICE)
}

pub fn overlay(layers: &[OsString], upper: &OsStr, work: &OsStr) -> io::Result<OwnedFd> {
    // Descriptors keep the options short, and free of the `:` and `,` that a path may hold.
    let open = |folder: &OsStr| fs::open(folder, FOLDER, Mode::empty());
    let name = |folder: &OwnedFd| format!("/proc/self/fd/{}", folder.as_raw_fd());
    let layers = layers.iter().map(|layer| open(layer)).collect::<Result<Vec<_>, _>>()?;
    let (upper, work) = (open(upper)?, open(work)?);
    let lower = layers.iter().map(name).collect::<Vec<_>>().join(":");
    let options = [
        ("lowerdir", &*lower),
        ("upperdir", &name(&upper)),
        ("workdir", &name(&work)),
        ("userxattr", ""),
        ("index", "off"),
        // Otherwise unmounting syncs the whole disk.
        ("volatile", ""),
    ];
    let mount = new_filesystem("overlay", &options, HARMLESS)?;
    // Without extended attributes the kernel mounts all the same, and then cannot replace a folder.
    match fs::getxattr(name(&upper), "user.overlay.opaque", &mut [0; 1]) {
        Err(Errno::NOTSUP) => Err(io::Error::other("stell's state is on a file system without extended attributes")),
        _ => Ok(mount),
    }
}

pub struct Root {
    top: Rc<OwnedFd>,
    /// What [`Mount::Project`] mounts.
    pub project: Option<OwnedFd>,
    identity: Identity,
    covers: usize,
    /// The folder last opened. Steps come in order, so the next is usually in it too.
    recent: Option<(PathBuf, Rc<OwnedFd>)>,
}

impl Root {
    pub fn new(identity: Identity) -> io::Result<Self> {
        mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        let top = new_filesystem("tmpfs", &[("mode", "755")], HARMLESS)?;
        // Paths from `/` start below a mount on top of it, so the host's files stay in reach until the pivot.
        mount::move_mount(&top, "", CWD, "/", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        let mut root = Self { top: top.into(), project: None, identity, covers: 0, recent: None };
        let (folder, name) = root.parent_of(CANARY.as_ref())?;
        fs::mkfifoat(&folder, name, Mode::RUSR | Mode::WUSR)?;
        fs::mkdirat(&root.top, CLOSED_FOLDER, Mode::empty())?;
        fs::mknodat(&root.top, CLOSED_FILE, FileType::RegularFile, Mode::empty(), 0)?;
        Ok(root)
    }

    pub fn apply_all<'a>(&mut self, steps: impl IntoIterator<Item = &'a Step>) -> Result<(), Failure> {
        steps.into_iter().try_for_each(|Step { at, mount }| {
            self.apply(at, mount).during(Layer::Mounts, format_args!("mount {} ({mount})", at.display()))
        })
    }

    fn apply(&mut self, at: &Path, mount: &Mount) -> io::Result<()> {
        match mount {
            Mount::ReadOnly => self.mount(clone_tree(CWD, at, READ_ONLY), at),
            Mount::Writable(folder) => self.mount(writable(folder), at),
            Mount::Scratch(size) => {
                let size = size.map_or("50%".to_owned(), |bytes| bytes.to_string());
                self.mount(new_filesystem("tmpfs", &[("mode", "1777"), ("size", &size)], HARMLESS), at)
            }
            Mount::Project => {
                let project = self.project.take().ok_or(Errno::BUSY.into());
                self.mount(project, at)
            }
            Mount::Link(target) => self.link(at, target),
            Mount::File(content) => self.write(at, content, 0o644),
            Mount::Script(content) => self.write(at, content, 0o755),
            Mount::Layered { lowers, upper, work } => {
                // This also clears the way to `upper` of links, since the two are one folder.
                let (parent, name) = self.parent_of(at)?;
                ensure_folder(parent.as_fd(), name)?;
                fs::mkdir(work, Mode::RWXU)?;
                overlay(lowers, upper, work).map_or(Ok(()), |layers| self.mount(Ok(layers), at))
            }
            Mount::Cover(content) => self.cover(at, content),
            Mount::Mask => self.mask(at),
            Mount::Devices => self.devices(at),
            Mount::Processes => self.processes(at),
        }
    }

    /// Opens the folder that holds `path`, making what is missing and removing what is in the way.
    fn parent_of<'a>(&mut self, path: &'a Path) -> io::Result<(Rc<OwnedFd>, &'a OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let known =
            self.recent.as_ref().and_then(|(recent, folder)| Some((parent.strip_prefix(recent).ok()?, folder.clone())));
        let (rest, mut folder) = known.unwrap_or((parent, self.top.clone()));
        for component in rest.components() {
            folder = match component {
                Component::RootDir => folder,
                Component::Normal(name) => ensure_folder(folder.as_fd(), name)?.into(),
                _ => return Err(Errno::INVAL.into()),
            };
        }
        self.recent = Some((parent.to_owned(), folder.clone()));
        Ok((folder, name))
    }

    fn mount(&mut self, tree: io::Result<OwnedFd>, at: &Path) -> io::Result<()> {
        let (tree, (parent, name)) = (tree?, self.parent_of(at)?);
        if FileType::from_raw_mode(fs::fstat(&tree)?.st_mode).is_dir() {
            ensure_folder(parent.as_fd(), name)?;
        } else {
            match fs::mknodat(&parent, name, FileType::RegularFile, Mode::RUSR, 0) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(mount::move_mount(&tree, "", &parent, name, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
    }

    /// Like [`Self::parent_of`], and removes an earlier file or link at `path`.
    fn vacate<'a>(&mut self, path: &'a Path) -> io::Result<(Rc<OwnedFd>, &'a OsStr)> {
        let (parent, name) = self.parent_of(path)?;
        match fs::unlinkat(&parent, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok((parent, name)),
            Err(error) => Err(error.into()),
        }
    }

    fn link(&mut self, at: &Path, target: &Path) -> io::Result<()> {
        let (parent, name) = self.vacate(at)?;
        Ok(fs::symlinkat(target, parent, name)?)
    }

    fn write(&mut self, at: &Path, content: &[u8], mode: u32) -> io::Result<()> {
        match self.vacate(at) {
            // A continued run may have put a folder there, and can keep it.
            Err(error) if error.kind() == io::ErrorKind::IsADirectory => Ok(()),
            vacated => vacated.and_then(|(parent, name)| write_new(&parent, name, content, mode)),
        }
    }

    fn cover(&mut self, at: &Path, content: &[u8]) -> io::Result<()> {
        self.covers += 1;
        let source = format!("run/stell/{}", self.covers);
        write_new(&self.top, source.as_ref(), content, 0o644)?;
        self.mount(clone_tree(self.top.as_fd(), source.as_ref(), READ_ONLY), at)
    }

    fn mask(&mut self, at: &Path) -> io::Result<()> {
        let (parent, name) = self.parent_of(at)?;
        let source = match fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => return Ok(()),
            found if FileType::from_raw_mode(found?.st_mode).is_dir() => CLOSED_FOLDER,
            _ => CLOSED_FILE,
        };
        let mask = clone_tree(self.top.as_fd(), source.as_ref(), READ_ONLY)?;
        Ok(mount::move_mount(mask, "", &parent, name, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
    }

    fn processes(&mut self, at: &Path) -> io::Result<()> {
        let attributes = HARMLESS | Attributes::MOUNT_ATTR_NOEXEC;
        if !self.identity.started_by_root {
            return self.mount(new_filesystem("proc", &[], attributes), at);
        }
        // Root's run owns the kernel's own entries, and a write to core_pattern would run a program on the host.
        let proc = new_filesystem("proc", &[], attributes | READ_ONLY)?;
        let listing = fs::openat(&proc, ".", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        self.mount(Ok(proc), at)?;
        for entry in fs::Dir::read_from(&listing)? {
            let entry = entry?;
            if fs::statat(&listing, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW)?.st_mode & 0o004 == 0 {
                self.mask(&at.join(OsStr::from_bytes(entry.file_name().to_bytes())))?;
            }
        }
        Ok(())
    }

    fn devices(&mut self, at: &Path) -> io::Result<()> {
        for name in DEVICES {
            self.mount(device(&Path::new("/dev").join(name)), &at.join(name))?;
        }
        for (name, target) in DEVICE_LINKS {
            self.link(&at.join(name), target.as_ref())?;
        }
        let options = [("ptmxmode", "666"), ("mode", "620"), ("max", "512")];
        self.mount(new_filesystem("devpts", &options, Attributes::MOUNT_ATTR_NOSUID), &at.join("pts"))
    }

    pub fn enter(self) -> io::Result<()> {
        sys::restrict_mount(self.top.as_fd(), READ_ONLY, false)?;
        process::fchdir(&self.top)?;
        // The old root ends up on top of the new one, and is then taken off.
        process::pivot_root(".", ".")?;
        mount::unmount(".", UnmountFlags::DETACH)?;
        Ok(process::chdir("/")?)
    }
}

fn write_new(folder: &OwnedFd, name: &OsStr, content: &[u8], mode: u32) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    File::from(fs::openat(folder, name, flags, Mode::from_raw_mode(mode))?).write_all(content)
}

fn ensure_folder(parent: BorrowedFd, name: &OsStr) -> io::Result<OwnedFd> {
    match fs::openat(parent, name, FOLDER, Mode::empty()) {
        Err(Errno::NOENT) => {}
        Err(Errno::NOTDIR | Errno::LOOP) => fs::unlinkat(parent, name, AtFlags::empty())?,
        other => return Ok(other?),
    }
    fs::mkdirat(parent, name, Mode::from_raw_mode(0o755))?;
    Ok(fs::openat(parent, name, FOLDER, Mode::empty())?)
}
