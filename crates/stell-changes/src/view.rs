//! Reads a stack of layers as an overlay would show it, with no mount and without following any link.
//!
//! Two views that share layers can differ only in the others, which is what makes review cost as much as the change.

use std::{
    collections::BTreeSet,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
    sync::Arc,
};

use bstr::{BString, ByteSlice};
use rustix::{
    fs::{AtFlags, FileType, Mode},
    io::Errno,
};

use crate::{
    Kind, Result, Version,
    error::At,
    files::{self, FOLDER},
    path,
    version::Content,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Written by stell and never changed.
    Fixed,
    /// Written by an overlay, which marks a replaced folder with an extended attribute.
    Upper,
    /// A run's real copy.
    Copy,
    /// The user's own tree.
    Project,
}

#[derive(Debug)]
pub struct Layer {
    pub root: OwnedFd,
    pub role: Role,
}

impl Layer {
    pub fn open(folder: &Path, role: Role) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { root: files::open_folder(folder)?, role }))
    }
}

/// A folder, and the layers that have a part in it, top first.
#[derive(Clone, Default)]
pub struct View {
    pub path: BString,
    layers: Vec<Arc<Layer>>,
}

#[derive(Default)]
pub struct Entry {
    pub version: Option<Version>,
    /// What is inside; empty unless this is a folder.
    pub view: View,
}

impl View {
    pub fn new(layers: Vec<Arc<Layer>>) -> Self {
        Self { path: BString::default(), layers }
    }

    pub fn entry(&self, name: &[u8]) -> Result<Entry> {
        let path = path::join(&self.path, name);
        let (mut version, mut layers) = (None, Vec::new());
        for layer in &self.layers {
            let found = match files::stat(&layer.root, &path) {
                Err(Errno::NOENT) => continue,
                other => other.at_entry("inspect", &path)?,
            };
            let kind = match files::kind_of(&found) {
                FileType::Directory => Kind::Folder,
                FileType::RegularFile => Kind::File,
                FileType::Symlink => Kind::Link,
                // A whiteout. Sockets and FIFOs are no part of a project either.
                _ => break,
            };
            let is_folder = kind == Kind::Folder;
            let is_runs = matches!(layer.role, Role::Upper | Role::Copy);
            // What comes over can be read by its owner, or it could not be reviewed or undone.
            let readable = if is_folder { 0o500 } else { 0o400 };
            version.get_or_insert_with(|| Version {
                kind,
                mode: found.st_mode & 0o777 | if is_runs { readable } else { 0 },
                size: if is_folder { 0 } else { found.st_size as u64 },
                modified: files::modified(&found),
                content: Content::Entry { layer: layer.clone(), path: path.clone() },
            });
            if !is_folder {
                break;
            }
            layers.push(layer.clone());
            if is_runs {
                let folder = files::open_unlocked(layer.root.as_fd(), &path).at_entry("open", &path)?;
                if layer.role == Role::Upper && is_opaque(folder.as_fd()) {
                    break;
                }
            }
        }
        Ok(Entry { version, view: Self { path, layers } })
    }

    /// Follows a whole path. Below a file or a link there is nothing.
    pub fn find(&self, path: &[u8]) -> Result<Entry> {
        let mut names = path.split_str("/");
        let first = self.entry(names.next().unwrap_or_default())?;
        names.try_fold(first, |entry, name| entry.view.entry(name))
    }

    /// The content of a regular file. Anything else, and a file larger than `most`, counts as missing.
    pub fn read(&self, path: &[u8], most: u64) -> Result<Option<Vec<u8>>> {
        let file = self.find(path)?.version.filter(|version| version.kind == Kind::File && version.size <= most);
        file.map(|file| file.read(most)).transpose().at_entry("read", &path::join(&self.path, path))
    }

    /// Whether a layer has anything at `path`, a whiteout included.
    pub fn mentions(&self, path: &[u8]) -> bool {
        self.layers.iter().any(|layer| files::stat(&layer.root, path).is_ok())
    }

    /// Every name here, deleted ones too.
    pub fn names(&self) -> Result<BTreeSet<BString>> {
        self.names_beside(&Self::default())
    }

    /// The names at which this folder and `other` may differ.
    pub fn names_beside(&self, other: &Self) -> Result<BTreeSet<BString>> {
        let mut names = BTreeSet::new();
        for (view, layer) in self.layers_not_in(other).chain(other.layers_not_in(self)) {
            let listing =
                files::open_beneath(&layer.root, &view.path, FOLDER).map_err(Into::into).and_then(files::list);
            names.extend(listing.at_entry("list", &view.path)?.into_iter().map(|entry| entry.name));
        }
        Ok(names)
    }

    pub fn may_differ_from(&self, other: &Self) -> bool {
        self.layers_not_in(other).chain(other.layers_not_in(self)).next().is_some()
    }

    fn layers_not_in<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'a Self, &'a Arc<Layer>)> {
        self.layers
            .iter()
            .filter(|layer| !other.layers.iter().any(|shared| Arc::ptr_eq(layer, shared)))
            .map(move |layer| (self, layer))
    }

    /// Writes into `target` the layer that turns `below` into this view. Returns whether an overlay can read it.
    pub fn write_layer(&self, below: &Self, target: BorrowedFd, how: Transfer) -> Result<bool> {
        let mut mountable = true;
        for name in self.names_beside(below)? {
            let (wanted, existing) = (self.entry(&name)?, below.entry(&name)?);
            let path = &wanted.view.path;
            match &wanted.version {
                None if existing.version.is_some() => {
                    mountable &= files::write_whiteout(target, &name).at_entry("mark as deleted", path)?
                }
                None => {}
                Some(version) if version.is_folder() => {
                    let folder = create_folder(target, &name).at_entry("create", path)?;
                    mountable &= wanted.view.write_layer(&existing.view, folder.as_fd(), how)?;
                    files::set_mode_and_time(folder, version.mode, version.modified).at_entry("create", path)?;
                }
                Some(version) => transfer(version, target, &name, how).at_entry("copy", path)?,
            }
        }
        Ok(mountable)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Transfer {
    /// For a target that nothing will write.
    Link,
    Copy,
}

pub fn create_folder(parent: BorrowedFd, name: &[u8]) -> io::Result<OwnedFd> {
    rustix::fs::mkdirat(parent, name, Mode::RWXU)?;
    Ok(files::open_beneath(parent, name, FOLDER)?)
}

/// Puts a file or a link into a folder.
pub fn transfer(version: &Version, folder: BorrowedFd, name: &[u8], how: Transfer) -> io::Result<()> {
    if let (Transfer::Link, Content::Entry { layer, path }) = (how, &version.content)
        && rustix::fs::linkat(&layer.root, path.as_slice(), folder, name, AtFlags::empty()).is_ok()
    {
        return Ok(());
    }
    if version.kind == Kind::Link {
        return Ok(rustix::fs::symlinkat(version.read(u64::MAX)?, folder, name)?);
    }
    let mut file = files::create_file(folder, name)?;
    version.copy_to(&mut file)?;
    files::set_mode_and_time(file, version.mode, version.modified)
}

fn is_opaque(folder: BorrowedFd) -> bool {
    let mut value = [0];
    rustix::fs::fgetxattr(folder, "user.overlay.opaque", &mut value).is_ok() && value == *b"y"
}
