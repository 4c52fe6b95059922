//! Writes edits to the project. Doing it twice, or after a kill half-way, ends the same as doing it once.
//!
//! Every path is opened from the project's top with links refused, so nothing outside can be reached.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

use rustix::{
    fs::{AtFlags, Gid, Mode, OFlags, Uid},
    io::Errno,
    process::geteuid,
};

use super::merge::{Edit, is_folder};
use crate::{
    Error, Kind, Result, Version,
    error::At,
    files::{self, FOLDER, READ},
    path,
    view::{Layer, Role, View},
};

/// What to do at a path that is neither as it was nor as it should become.
#[derive(Clone, Copy, PartialEq)]
pub enum OnSurprise {
    Stop,
    LeaveIt,
}

pub struct Tree<'a> {
    root: &'a Path,
    top: OwnedFd,
    pub view: View,
}

impl<'a> Tree<'a> {
    pub fn open(root: &'a Path) -> Result<Self> {
        Ok(Self { root, top: files::open_folder(root)?, view: View::new(vec![Layer::open(root, Role::Project)?]) })
    }

    /// `draft` names the file that is filled before it takes another's place.
    pub fn apply(&self, edits: &[Edit], draft: &str, on_surprise: OnSurprise) -> Result<()> {
        let surprise = |edit: &Edit| match on_surprise {
            OnSurprise::Stop => Err(Error::conflict(&edit.path, "it changed while stell was writing")),
            OnSurprise::LeaveIt => Ok(()),
        };
        let is = |current: &Option<Version>, state: &Option<Version>, edit: &Edit| {
            Ok::<_, Error>(
                is_folder(current) && is_folder(state)
                    || Version::same(current.as_ref(), state.as_ref()).at_entry("read", &edit.path)?,
            )
        };
        let must_clear =
            |edit: &Edit| edit.old.is_some() && (edit.new.is_none() || is_folder(&edit.old) != is_folder(&edit.new));

        for edit in edits {
            if let Ok((folder, _)) = self.parent(edit) {
                let _ = rustix::fs::unlinkat(folder, draft, AtFlags::empty());
            }
            if let Some(locked) =
                self.view.find(&edit.path)?.version.filter(|found| found.is_folder() && found.mode & 0o700 != 0o700)
            {
                self.set_folder_mode(edit, locked.mode | 0o700).at_entry("unlock", &edit.path)?;
            }
        }
        for edit in edits.iter().rev().filter(|edit| must_clear(edit)) {
            match self.view.find(&edit.path)?.version {
                current if current.is_none() || is(&current, &edit.new, edit)? => {}
                current if is(&current, &edit.old, edit)? => self.remove(edit).at_entry("delete", &edit.path)?,
                _ => surprise(edit)?,
            }
        }
        let mut written = Vec::new();
        for (edit, new) in edits.iter().filter_map(|edit| Some((edit, edit.new.as_ref()?))) {
            let current = self.view.find(&edit.path)?.version;
            if is(&current, &edit.new, edit)? {
                continue;
            }
            if is(&current, &edit.old, edit)? || current.is_none() && must_clear(edit) {
                self.write(edit, new, draft).at_entry("write", &edit.path)?;
                written.extend((new.kind == Kind::File).then_some(&edit.path));
            } else {
                surprise(edit)?;
            }
        }
        let sync = |path: &&bstr::BString| {
            files::open_beneath(&self.top, path, READ).map_or(Ok(()), |file| Ok(rustix::fs::fdatasync(file)?))
        };
        files::sync_each(self.root, &written, sync).at("sync", self.root)?;
        for edit in edits.iter().rev() {
            if let Some(new) = edit.new.as_ref().filter(|new| new.is_folder())
                && is_folder(&self.view.find(&edit.path)?.version)
            {
                self.set_folder_mode(edit, new.mode).at_entry("set the mode of", &edit.path)?;
            }
        }
        Ok(())
    }

    fn parent<'e>(&self, edit: &'e Edit) -> io::Result<(OwnedFd, &'e [u8])> {
        let (folder, name) = path::split(&edit.path);
        Ok((files::open_beneath(&self.top, folder, OFlags::PATH | OFlags::DIRECTORY)?, name))
    }

    fn remove(&self, edit: &Edit) -> io::Result<()> {
        let (folder, name) = self.parent(edit)?;
        match rustix::fs::unlinkat(
            folder,
            name,
            if is_folder(&edit.old) { AtFlags::REMOVEDIR } else { AtFlags::empty() },
        ) {
            Err(Errno::NOTEMPTY) if edit.new.is_none() => Ok(()),
            other => Ok(other?),
        }
    }

    fn write(&self, edit: &Edit, new: &Version, draft: &str) -> io::Result<()> {
        let (folder, name) = self.parent(edit)?;
        // A replaced file keeps its owner and group. What root adds belongs to whoever owns the folder.
        let inherited = || geteuid().is_root().then(|| rustix::fs::fstat(&folder).ok()).flatten();
        let owner = files::stat(&folder, name).ok().or_else(inherited);
        let hand_over = |name: &[u8]| {
            for (uid, gid) in owner.iter().flat_map(|owner| [(None, Some(owner.st_gid)), (Some(owner.st_uid), None)]) {
                // An ordinary user can give a file only to a group of their own.
                let _ = rustix::fs::chownat(
                    &folder,
                    name,
                    uid.map(Uid::from_raw),
                    gid.map(Gid::from_raw),
                    AtFlags::SYMLINK_NOFOLLOW,
                );
            }
        };
        match new.kind {
            Kind::Folder => {
                rustix::fs::mkdirat(&folder, name, Mode::RWXU)?;
                hand_over(name);
                return Ok(());
            }
            Kind::Link => rustix::fs::symlinkat(new.read(u64::MAX)?, &folder, draft)?,
            Kind::File => {
                let mut file = files::create_file(folder.as_fd(), draft.as_bytes())?;
                new.copy_to(&mut file)?;
                rustix::fs::fchmod(file, Mode::from_raw_mode(new.mode))?;
            }
        }
        hand_over(draft.as_bytes());
        Ok(rustix::fs::renameat(&folder, draft, &folder, name)?)
    }

    /// Keeps the set-group-id bit that a shared folder hands down.
    fn set_folder_mode(&self, edit: &Edit, mode: u32) -> io::Result<()> {
        let folder = files::open_beneath(&self.top, &edit.path, FOLDER)?;
        let current = rustix::fs::fstat(&folder)?.st_mode;
        if current & 0o777 == mode {
            Ok(())
        } else {
            Ok(rustix::fs::fchmod(&folder, Mode::from_raw_mode(current & 0o7000 | mode))?)
        }
    }
}
