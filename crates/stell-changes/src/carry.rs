//! Copies files between a run's HOME and what stell keeps for later runs. Neither side's links are followed.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
    path::Path,
};

use rustix::{fs::AtFlags, io::Errno};

use crate::{
    Kind, Result, Version,
    error::At,
    files::{self, FOLDER},
    path,
    view::{self, Layer, Role, Transfer, View},
};

const DEEPEST: usize = 64;
const DRAFT: &[u8] = b".stell-carrying";

#[derive(Clone, Copy)]
pub enum Cargo<'a> {
    /// Copies of the regular files whose names end so, unless the other side has a newer one.
    FilesEndingIn(&'a str),
    /// Every file and link, by hard link. The source must not be written afterwards.
    Everything,
}

/// Carries what is at or below `path` in the folder `from` to the same place in `to`, adding to what is there.
pub fn carry(from: &Path, to: &Path, path: &str, cargo: Cargo) -> Result<()> {
    if from.join(path).symlink_metadata().is_err() {
        return Ok(());
    }
    files::create_private_folder(to)?;
    let _turn = files::lock(to)?;
    let (source, mut target) = (View::new(vec![Layer::open(from, Role::Copy)?]), files::open_folder(to)?);
    for folder in path::ancestors(path.as_bytes()) {
        target = ensure_folder(target.as_fd(), path::split(folder).1).at("create", to)?;
    }
    carry_entry(source.find(path.as_bytes())?, target.as_fd(), cargo, DEEPEST)
}

fn carry_entry(entry: view::Entry, target: BorrowedFd, cargo: Cargo, depth: usize) -> Result<()> {
    let (path, name) = (&entry.view.path, path::split(&entry.view.path).1);
    let is_stale =
        |file: &Version| files::stat(target, name).is_ok_and(|there| files::modified(&there) >= file.modified);
    match (&entry.version, cargo) {
        (Some(folder), _) if folder.is_folder() && depth > 0 => {
            let target = ensure_folder(target, name).at_entry("create", path)?;
            entry
                .view
                .names()?
                .iter()
                .try_for_each(|name| carry_entry(entry.view.entry(name)?, target.as_fd(), cargo, depth - 1))
        }
        (Some(file), Cargo::FilesEndingIn(ending))
            if file.kind == Kind::File && name.ends_with(ending.as_bytes()) && !is_stale(file) =>
        {
            put(file, target, name, Transfer::Copy).at_entry("keep", path)
        }
        (Some(file), Cargo::Everything) if !file.is_folder() => {
            put(file, target, name, Transfer::Link).at_entry("keep", path)
        }
        _ => Ok(()),
    }
}

/// In one step, since a live run may be reading the target.
fn put(file: &Version, target: BorrowedFd, name: &[u8], how: Transfer) -> io::Result<()> {
    let _ = rustix::fs::unlinkat(target, DRAFT, AtFlags::empty());
    view::transfer(file, target, DRAFT, how)?;
    match rustix::fs::renameat(target, DRAFT, target, name) {
        Err(Errno::ISDIR) => Ok(rustix::fs::unlinkat(target, DRAFT, AtFlags::empty())?),
        other => Ok(other?),
    }
}

fn ensure_folder(parent: BorrowedFd, name: &[u8]) -> io::Result<std::os::fd::OwnedFd> {
    files::open_beneath(parent, name, FOLDER).or_else(|_| {
        let _ = rustix::fs::unlinkat(parent, name, AtFlags::empty());
        view::create_folder(parent, name)
    })
}

/// Removes the folder at `path` below `root`, unless a link lies on the way.
pub fn remove_below(root: &Path, path: &str) -> Result<()> {
    match files::open_beneath(
        files::open_folder(root)?,
        path.as_bytes(),
        rustix::fs::OFlags::PATH | rustix::fs::OFlags::DIRECTORY,
    ) {
        Ok(_) => files::remove_tree(&root.join(path)),
        Err(_) => Ok(()),
    }
}
