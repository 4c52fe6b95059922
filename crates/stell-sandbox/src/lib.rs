//! Turns a [`Plan`] into a confined process, with namespaces, an overlay, Landlock and seccomp.
//!
//! Three processes take part. The host forks the sandbox's init at once, so that the slow creation of namespaces
//! overlaps with the host's own preparation. Init builds the file view from the plan and forks the command, which
//! installs the seccomp filter, checks that every layer holds, and only then runs the program.
//!
//! This is the only crate with `unsafe`, and all of it is in `sys`.

mod cgroup;
mod channel;
mod doorway;
mod failure;
mod inside;
mod plan;
mod sandbox;
mod supervise;
#[expect(unsafe_code, reason = "the system calls that rustix does not wrap")]
mod sys;
mod terminal;

pub use doorway::Doorway;
pub use failure::{Failure, Layer};
pub use plan::{Identity, Limits, Mount, Plan, PrivateCopy, Step};
pub use sandbox::{Listeners, Prepared, Sandbox};
pub use supervise::{Cause, Interrupt, Killer, Outcome, Running};
pub use terminal::is_interactive;
