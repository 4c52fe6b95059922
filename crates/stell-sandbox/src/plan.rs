//! Everything that a sandbox will be, as data. `--dry-run` prints it, and init carries it out.

use std::{ffi::OsString, fmt, path::PathBuf};

use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    /// The file view, parents before children.
    pub steps: Vec<Step>,
    pub copy: PrivateCopy,
    /// TCP ports whose listeners go to the gate, beside DNS.
    pub ports: Vec<u16>,
    pub limits: Limits,
    pub hostname: String,
    /// Whether the run takes over the terminal, keys and all.
    pub interactive: bool,
    /// Slows every open down, so it is for finding out what a command needs.
    pub notes_missing_paths: bool,
    #[serde(with = "path_as_bytes")]
    pub working_folder: PathBuf,
    pub environment: Vec<(OsString, OsString)>,
    pub command: Vec<OsString>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    #[serde(with = "path_as_bytes")]
    pub at: PathBuf,
    pub mount: Mount,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Mount {
    /// The host's file or folder at the same path.
    ReadOnly,
    /// A folder of stell's that outlives the run.
    Writable(#[serde(with = "path_as_bytes")] PathBuf),
    /// Shows `lowers`, top first, under what the run writes there, which stays in the [`Self::Writable`] folder around
    /// it. Where an overlay cannot serve, there is only that. `work` must not exist yet.
    Layered {
        lowers: Vec<OsString>,
        upper: OsString,
        work: OsString,
    },
    /// Memory that ends with the run, of at most this many bytes.
    Scratch(Option<u64>),
    /// The plan's private copy.
    Project,
    Link(#[serde(with = "path_as_bytes")] PathBuf),
    /// A new file, in a folder that is not the host's.
    File(Vec<u8>),
    /// The same, and executable.
    Script(Vec<u8>),
    /// Other content for a file of the host's.
    Cover(Vec<u8>),
    /// Makes a file or folder of the host's unreadable.
    Mask,
    Devices,
    Processes,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum PrivateCopy {
    /// `layers` has the top one first. `work` is the overlay's own scratch folder.
    Overlay {
        layers: Vec<OsString>,
        upper: OsString,
        work: OsString,
    },
    Real(OsString),
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Limits {
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    pub processes: Option<u64>,
    pub file_size: Option<u64>,
    pub open_files: Option<u64>,
}

/// Who the run is, seen from inside.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    /// The kernel still treats such a run as the owner of root's files, whatever its uid inside.
    pub started_by_root: bool,
}

impl Identity {
    pub fn current() -> Self {
        let not_root = |id| if id == 0 { 1000 } else { id };
        Self {
            uid: not_root(geteuid().as_raw()),
            gid: not_root(getegid().as_raw()),
            started_by_root: geteuid().is_root(),
        }
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::ReadOnly => "read-only",
            Self::Writable(_) => "private",
            Self::Scratch(_) => "scratch",
            Self::Project => "private copy",
            Self::Link(_) => "link",
            Self::File(_) | Self::Script(_) => "generated",
            Self::Layered { .. } => "private layer",
            Self::Cover(_) => "replaced",
            Self::Mask => "masked",
            Self::Devices => "own devices",
            Self::Processes => "own processes",
        })
    }
}

/// Serde refuses a `PathBuf` that is not UTF-8.
mod path_as_bytes {
    use std::path::Path;

    use super::*;

    pub fn serialize<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(serializer)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(deserializer).map(Into::into)
    }
}
