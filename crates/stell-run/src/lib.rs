//! One run's life: from the policy to a plan, through the sandbox and the gate, to review and clean-up.
#![forbid(unsafe_code)]

mod access;
mod boundary;
mod client;
pub mod doctor;
mod environment;
mod error;
mod gate;
mod gc;
mod grants;
mod init;
mod kept;
mod launch;
pub mod learn;
mod lock;
mod names;
mod places;
mod policy;
mod publish;
mod registries;
mod review;
mod runs;
mod view;
mod watchdog;

pub use boundary::Boundary;
pub use error::{Error, Result};
pub use gc::{Collected, UNDO_PERIOD};
pub use grants::{Grant, Scope};
pub use init::Initialised;
pub use launch::{Ended, Launch, Request, dry_run};
pub use names::RunName;
pub use places::Places;
pub use policy::{PolicySources, Trust};
pub use review::{Taken, Undone};
pub use runs::{Runs, Wanted};
// For the fuzz targets.
#[doc(hidden)]
pub use view::filtered as filtered_settings;
