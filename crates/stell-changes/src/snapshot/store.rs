//! Where a project's layers are kept, and how they are kept few.

use std::{
    collections::HashSet,
    fs::{self, File, Permissions},
    os::{
        fd::AsFd,
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::Access,
    process::{getegid, geteuid},
};

use super::manifest::Manifest;
use crate::{
    Project, Result, Snapshot,
    error::At,
    files, project,
    view::{Layer, Role, Transfer, View},
};

/// Each layer slows the lookup of names that are missing.
const MOST_LAYERS: usize = 8;
pub(super) const MANIFEST: &str = "manifest";

/// One project's snapshots, locked for as long as this value lives.
pub struct Store {
    pub(super) folder: PathBuf,
    _lock: File,
}

impl Store {
    /// Opens the project's store in `stores`. If that is on another file system, it holds a link to one that is not.
    pub fn open(stores: &Path, project: &Project) -> Result<Self> {
        let entry = stores.join(project.key());
        if !entry.exists() {
            files::create_private_folder(stores)?;
            let _turn = files::lock(stores)?;
            match beside_project(stores, project, &entry) {
                _ if entry.exists() => {}
                Some(folder) => {
                    let _ = fs::remove_file(&entry);
                    std::os::unix::fs::symlink(folder, &entry).at("create", &entry)?;
                }
                None => {
                    let _ = fs::remove_file(&entry);
                    files::create_private_folder(&entry)?;
                }
            }
        }
        Self::at(&entry)
    }

    pub fn at(entry: &Path) -> Result<Self> {
        let folder = fs::read_link(entry).unwrap_or_else(|_| entry.to_owned());
        let lock = files::lock(&folder)?;
        // In a shared place such as /tmp, someone else may have made it anew.
        if !lock.metadata().is_ok_and(|found| found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0) {
            return Err(crate::Error::Refused(format!(
                "{} is not private to you; remove {}",
                folder.display(),
                entry.display()
            )));
        }
        Ok(Self { folder, _lock: lock })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// When the newest snapshot was taken.
    pub fn last_used(&self) -> Option<std::time::SystemTime> {
        fs::metadata(self.folder.join(MANIFEST)).and_then(|manifest| manifest.modified()).ok()
    }

    pub(super) fn view(&self, layers: &[String]) -> Result<View> {
        Ok(View::new(self.layers(layers)?))
    }

    fn layers(&self, names: &[String]) -> Result<Vec<std::sync::Arc<Layer>>> {
        names.iter().map(|name| Layer::open(&self.folder.join(name), Role::Fixed)).collect()
    }

    /// Folds the upper layers into one, by hard links. Runs that use the old ones keep them.
    pub(super) fn fold(&self, manifest: &mut Manifest) -> Result<()> {
        if manifest.layers.len() <= MOST_LAYERS {
            return Ok(());
        }
        let layers = self.layers(&manifest.layers)?;
        let upper_use: u64 =
            manifest.layers.iter().rev().skip(1).map(|name| files::disk_use(&self.folder.join(name), true)).sum();
        // Once the changes are large, the bottom layer is mostly files that nobody sees any more.
        let kept = if upper_use < 256 << 20 { 1 } else { 0 };
        let name = new_layer_name();
        let folder = self.folder.join(&name);
        files::create_private_folder(&folder)?;
        let below = View::new(layers[layers.len() - kept..].to_vec());
        manifest.unmountable =
            !View::new(layers).write_layer(&below, files::open_folder(&folder)?.as_fd(), Transfer::Link)?;
        manifest.layers.splice(..manifest.layers.len() - kept, [name]);
        Ok(())
    }

    /// Removes the layers that none of `in_use` needs, and returns the bytes freed. With `keep_newest`, the next run
    /// still starts warm.
    pub fn prune(&self, in_use: &[Snapshot], keep_newest: bool) -> Result<u64> {
        let mut kept: HashSet<String> = in_use.iter().flat_map(|snapshot| snapshot.layers.clone()).collect();
        let manifest_path = self.folder.join(MANIFEST);
        match crate::stored::load::<Manifest>(&manifest_path) {
            Ok(Some(manifest)) if keep_newest => kept.extend(manifest.layers),
            _ => drop(fs::remove_file(manifest_path)),
        }
        let mut freed = 0;
        for entry in fs::read_dir(&self.folder).at("list", &self.folder)?.flatten() {
            if entry.path().is_dir() && !entry.file_name().to_str().is_some_and(|name| kept.contains(name)) {
                freed += files::disk_use(&entry.path(), false);
                files::remove_tree(&entry.path())?;
            }
        }
        Ok(freed)
    }
}

pub(super) fn new_layer_name() -> String {
    format!("{:x}-{:x}", super::now(), std::process::id())
}

/// Hard links and reflinks work only within a file system, so the store goes to the outermost folder of the project's
/// that the user may write. It is never inside the project.
fn beside_project(stores: &Path, project: &Project, entry: &Path) -> Option<PathBuf> {
    let device = |path: &Path| path.metadata().ok().map(|found| found.dev());
    let wanted = device(&project.root).filter(|&wanted| Some(wanted) != device(stores))?;
    let above: Vec<&Path> =
        project.root.ancestors().skip(1).take_while(|folder| device(folder) == Some(wanted)).collect();
    let outermost = above.into_iter().rev().find(|folder| rustix::fs::access(*folder, Access::WRITE_OK).is_ok())?;
    let shared = outermost.join(format!(".stell-{}", geteuid().as_raw()));
    files::create_private_folder(&shared).ok()?;
    shared.symlink_metadata().ok().filter(|found| found.is_dir() && found.uid() == geteuid().as_raw())?;
    // Under a set-group-id folder, copies would get a group that the run cannot map.
    std::os::unix::fs::chown(&shared, None, Some(getegid().as_raw())).ok()?;
    fs::set_permissions(&shared, Permissions::from_mode(0o700)).ok()?;
    let folder = shared.join(project::key_of(entry));
    files::create_private_folder(&folder).ok()?;
    Some(folder)
}
