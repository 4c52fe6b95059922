//! The real binary with programs that a plain checkout lacks: Claude Code from npm, strace, tmux and Python.
//!
//! `STELL_TEST_CLIENTS` names the folder that npm installed the clients in. `.ci/outside` sets all of that up, and runs
//! this suite in a network namespace of its own.
#![expect(clippy::unwrap_used, reason = "helpers fail their test, as its own body would")]

mod claude;
mod faults;
mod terminal;

use stell_testkit::World;

fn world() -> World {
    World::new(env!("CARGO_BIN_EXE_stell"))
}
