//! The real binary with programs that a plain checkout lacks: the real clients, toolchains, strace and tmux.
//!
//! `.ci/outside` installs them, and runs this suite in a network namespace of its own.
#![expect(clippy::unwrap_used, reason = "helpers fail their test, as its own body would")]

mod claude;
mod clients;
mod faults;
mod logins;
mod network;
mod repositories;
mod terminal;
mod toolchains;

use std::path::PathBuf;

use stell_testkit::World;

/// Where the clients, and the programs that Debian lacks, are installed.
fn installed(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("STELL_TEST_PROGRAMS").expect("run this suite with .ci/outside")).join(path)
}

fn world() -> World {
    World::new(env!("CARGO_BIN_EXE_stell"))
}
