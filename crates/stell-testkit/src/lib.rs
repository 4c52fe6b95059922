//! What tests and benchmarks put around the real binary: a scratch user, an HTTPS origin and a scripted model.
#![forbid(unsafe_code)]
#![expect(clippy::unwrap_used, reason = "a fixture that fails should fail its test")]

mod model;
mod origin;
mod routes;
mod world;

pub use origin::{Origin, Seen};
pub use world::{Live, Ran, World};
