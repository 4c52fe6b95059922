//! One run's folder: its snapshot, what it wrote, and what has been accepted of it.
//!
//! | Entry | Holds |
//! |---|---|
//! | `snapshot` | the [`Snapshot`] that it started from |
//! | `upper`, `work` | the overlay's folders |
//! | `copy` | instead of those, a real copy |
//! | `history`, `checked.git` | its commits, once they are checked |
//! | `steps/N` | each accept: its journal, and a layer that moves the baseline |

use std::{
    fs::{self, Permissions},
    os::{
        fd::AsFd,
        unix::fs::{DirBuilderExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    Result, Snapshot,
    error::At,
    files,
    stored::{self, Survives},
    view::{Layer, Role, Transfer, View},
};

const SNAPSHOT: &str = "snapshot";
const UPPER: &str = "upper";
const COPY: &str = "copy";

#[derive(Clone)]
pub struct Workspace {
    pub(crate) folder: PathBuf,
    pub snapshot: Snapshot,
}

/// What to mount as the private copy.
pub enum Source {
    Overlay { layers: Vec<PathBuf>, upper: PathBuf, work: PathBuf },
    Real(PathBuf),
}

pub(crate) struct Views {
    pub snapshot: View,
    /// The snapshot with everything that has been accepted.
    pub baseline: View,
    /// Only what has been accepted.
    pub accepted: Vec<View>,
    pub run: View,
}

impl Workspace {
    /// Call this while the snapshot's store is still locked, or its layers could be pruned.
    pub fn create(folder: &Path, snapshot: Snapshot) -> Result<Self> {
        stored::save(&folder.join(SNAPSHOT), &snapshot, Survives::Kill)?;
        let upper = folder.join(UPPER);
        fs::create_dir(&upper)
            .and_then(|()| fs::set_permissions(&upper, Permissions::from_mode(snapshot.mode | 0o700)))
            .at("create", upper)?;
        Ok(Self { folder: folder.to_owned(), snapshot })
    }

    /// Returns `None` if the folder holds no run.
    pub fn open(folder: &Path) -> Result<Option<Self>> {
        Ok(stored::load(&folder.join(SNAPSHOT))?.map(|snapshot| Self { folder: folder.to_owned(), snapshot }))
    }

    pub fn is_real_copy(&self) -> bool {
        self.folder.join(COPY).exists()
    }

    /// Readies the copy for mounting. An error inside the result says why an overlay cannot serve.
    pub fn source(&self) -> Result<std::result::Result<Source, &'static str>> {
        if self.is_real_copy() {
            return Ok(Ok(Source::Real(self.folder.join(COPY))));
        }
        if self.snapshot.unmountable {
            return Ok(Err("the snapshot's file system cannot hold an overlay's layers"));
        }
        // A volatile mount leaves a marker there that forbids the next one.
        let work = self.folder.join("work");
        if fs::DirBuilder::new().mode(0o700).create(&work).is_err() {
            files::remove_tree(&work)?;
            files::create_private_folder(&work)?;
        }
        Ok(Ok(Source::Overlay {
            layers: self.snapshot.layer_folders().collect(),
            upper: self.folder.join(UPPER),
            work,
        }))
    }

    /// Turns the overlay, with whatever the run has done so far, into a real copy.
    pub fn make_real_copy(&self) -> Result<PathBuf> {
        let (draft, copy) = (self.folder.join("copy.draft"), self.folder.join(COPY));
        files::remove_tree(&draft)?;
        files::create_private_folder(&draft)?;
        self.views()?.run.write_layer(&View::default(), files::open_folder(&draft)?.as_fd(), Transfer::Copy)?;
        fs::set_permissions(&draft, Permissions::from_mode(self.snapshot.mode | 0o700))
            .and_then(|()| fs::rename(&draft, &copy))
            .at("create", &copy)?;
        Ok(copy)
    }

    /// The folder that grows when the run writes to the project.
    pub fn written_folder(&self) -> PathBuf {
        self.folder.join(if self.is_real_copy() { COPY } else { UPPER })
    }

    /// Whether the run has written nothing at all, which takes no more than one listing to tell.
    pub fn is_untouched(&self) -> bool {
        !self.is_real_copy()
            && self.last_step().is_none()
            && fs::read_dir(self.folder.join(UPPER)).is_ok_and(|mut entries| entries.next().is_none())
    }

    pub(crate) fn step_folder(&self, step: u32) -> PathBuf {
        self.folder.join("steps").join(step.to_string())
    }

    pub fn last_step(&self) -> Option<u32> {
        (1..).take_while(|&step| self.step_folder(step).exists()).last()
    }

    pub(crate) fn views(&self) -> Result<Views> {
        let fixed = |folder: PathBuf| Layer::open(&folder, Role::Fixed);
        let snapshot: Vec<Arc<Layer>> = self.snapshot.layer_folders().map(fixed).collect::<Result<_>>()?;
        let steps = (1..=self.last_step().unwrap_or(0)).rev();
        let accepted: Vec<Arc<Layer>> =
            steps.map(|step| fixed(self.step_folder(step).join("layer"))).collect::<Result<_>>()?;
        let written = self.written_folder();
        // The run may have locked its own top folder.
        if fs::metadata(&written).is_ok_and(|found| found.permissions().mode() & 0o500 != 0o500) {
            fs::set_permissions(&written, Permissions::from_mode(0o700)).at("open", &written)?;
        }
        let run = match self.is_real_copy() {
            true => vec![Layer::open(&written, Role::Copy)?],
            false => [vec![Layer::open(&written, Role::Upper)?], snapshot.clone()].concat(),
        };
        Ok(Views {
            baseline: View::new([accepted.clone(), snapshot.clone()].concat()),
            accepted: accepted.into_iter().map(|layer| View::new(vec![layer])).collect(),
            snapshot: View::new(snapshot),
            run: View::new(run),
        })
    }
}
