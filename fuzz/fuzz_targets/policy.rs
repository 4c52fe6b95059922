//! Names, amounts and policy files. What parses must print as something that parses the same.
#![no_main]

use std::{fmt::Debug, str::FromStr};

use stell_policy::{Endpoint, Host, HostRule, Period, PolicyFile, Size, Target, Tokens};

fn round_trip<T: FromStr + ToString + PartialEq + Debug>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse::<T>().ok(), Some(value));
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    round_trip::<Host>(text);
    round_trip::<HostRule>(text);
    round_trip::<Target>(text);
    round_trip::<Endpoint>(text);
    round_trip::<Tokens>(text);
    let _ = (text.parse::<Size>(), text.parse::<Period>(), PolicyFile::parse(text, "policy.toml".as_ref()));
});
