//! What a run may do. Files and flags become one [`Policy`]; the policy turns a request into a [`Permit`] or a
//! [`Refusal`]. Nothing here opens a socket or starts a process.
#![forbid(unsafe_code)]

mod address;
mod amount;
mod file;
mod host;
mod layers;
mod network;
mod refusal;
pub mod service;
mod variable;

pub use address::is_public;
pub use amount::{Period, Size, Tokens};
pub use file::{Credential, FileError, Mode, PolicyFile, read_policy_text, schema};
pub use host::{Endpoint, Host, HostRule, Target};
pub use layers::{Layer, Policy, Setting};
pub use network::{Network, Passage, Permit, Request};
pub use refusal::Refusal;
pub use service::{Api, SERVICES, Service};
pub use variable::{HeaderName, VariableName};

/// Why a name or an amount was not understood.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

/// Lets a type with `FromStr` and `Display` stand as a string in policy files, JSON and the schema.
macro_rules! written_as_text {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                String::json_schema(generator)
            }
        }
    };
}
use written_as_text;
