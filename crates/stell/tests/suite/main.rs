//! The real binary, driven as a user would, with real git, bash and curl.
#![expect(clippy::unwrap_used, reason = "helpers fail their test, as its own body would")]

mod accept;
mod changes;
mod commits;
mod credentials;
mod gate;
mod grants;
mod isolation;
mod lifecycle;
mod limits;
mod model_service;
mod policy;
mod sensitive;
mod setup;
mod snapshot;

use stell_testkit::World;

const STELL: &str = env!("CARGO_BIN_EXE_stell");

fn world() -> World {
    World::new(STELL)
}
