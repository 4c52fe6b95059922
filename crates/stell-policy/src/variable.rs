//! Names of environment variables and HTTP headers.

use std::{fmt, str::FromStr};

use crate::{Invalid, written_as_text};

macro_rules! checked_name {
    ($name:ident, $punctuation:literal, $what:literal) => {
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                if !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphanumeric() || $punctuation.contains(&b)) {
                    return Ok(Self(text.to_owned()));
                }
                // What follows `=` or `:` may be a secret.
                let name = text.split(['=', ':']).next().unwrap_or_default();
                Err(Invalid(format!("write the name of {} alone, with no value (found `{name}`)", $what)))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str(&self.0)
            }
        }

        written_as_text!($name);
    };
}

checked_name!(VariableName, b"_", "a variable");
checked_name!(HeaderName, b"_-", "a header");
