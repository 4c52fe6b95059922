//! The way from a project to a private copy and back.
//!
//! A [`Store`] keeps a project's snapshots as stacked, immutable layers. A [`Workspace`] is one run's layer on top.
//! [`Changes`] is the difference, and a [`Desk`] is the only code that writes to the project.
#![forbid(unsafe_code)]

mod accept;
mod carry;
mod compare;
mod error;
mod files;
mod git;
mod history;
mod ignore;
mod path;
mod project;
mod sensitive;
mod snapshot;
mod stored;
pub mod text;
mod version;
mod view;
mod workspace;

pub use accept::{Accepted, Desk, Finished, Parked, Selection};
pub use carry::{Cargo, carry, remove_below};
pub use compare::{Change, ChangeKind, Changes};
pub use error::{Conflict, Error, Result};
pub use files::{create_private_folder, disk_use, lock as lock_folder, remove_tree};
pub use git::config::{without_credentials, without_credentials_except};
pub use history::{Commit, History, RefChange, Unseen};
pub use project::{Project, program_folders};
pub use snapshot::{Progress, Snapshot, Store, Taken, Visibility, is_secret};
pub use version::{Kind, Version};
pub use workspace::{Source, Workspace};
// For the fuzz targets.
#[doc(hidden)]
pub use {git::parse_packed_refs, history::parse_log};
