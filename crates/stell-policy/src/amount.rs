//! Sizes, counts and durations as people write them.

use std::{borrow::Cow, fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Invalid;

/// A number of bytes: `4GiB`, `500MB`, `2g`. A bare letter is a power of 1,024, as in Docker and systemd.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

/// A number of tokens: `5M`, `200k`, `50_000`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tokens(pub u64);

/// A length of time: `90` (seconds), `8h`, `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period(pub Duration);

/// Splits `1.5h30m` into `1.5`, `h` and `30m`.
fn next_quantity(text: &str) -> Option<(f64, String, &str)> {
    let (number, rest) = text.split_at(text.find(|c: char| !matches!(c, '0'..='9' | '.' | '_')).unwrap_or(text.len()));
    let rest = rest.trim_start();
    let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len()));
    Some((number.replace('_', "").parse().ok()?, unit.to_ascii_lowercase(), rest.trim_start()))
}

fn whole_amount(text: &str, scale: fn(&str) -> Option<f64>) -> Option<u64> {
    let (number, unit, rest) = next_quantity(text.trim())?;
    let amount = number * scale(&unit)?;
    (rest.is_empty() && (1.0..9e18).contains(&amount)).then_some(amount as u64)
}

impl FromStr for Size {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let scale = |unit: &str| {
            if matches!(unit, "" | "b") {
                return Some(1.0);
            }
            let (prefix, suffix) = unit.split_at(1);
            let base: f64 = match suffix {
                "" | "i" | "ib" => 1024.0,
                "b" => 1000.0,
                _ => return None,
            };
            Some(base.powi("kmgt".find(prefix)? as i32 + 1))
        };
        whole_amount(text, scale).map(Self).ok_or_else(|| Invalid(format!("`{text}` is not a size such as 4GiB")))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
        match units.into_iter().find(|(shift, _)| self.0 >> shift > 0) {
            Some((shift, unit)) => {
                let scaled = self.0 as f64 / (1u64 << shift) as f64;
                write!(formatter, "{}{unit}", (scaled * 10.0).round() / 10.0)
            }
            None => write!(formatter, "{}B", self.0),
        }
    }
}

impl FromStr for Tokens {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let scale = |unit: &str| match unit {
            "" => Some(1.0),
            "k" => Some(1e3),
            "m" => Some(1e6),
            "b" | "g" => Some(1e9),
            _ => None,
        };
        whole_amount(text, scale).map(Self).ok_or_else(|| Invalid(format!("`{text}` is not a count such as 5M")))
    }
}

impl fmt::Display for Tokens {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl FromStr for Period {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = || Invalid(format!("`{text}` is not a duration such as 90, 15m or 8h"));
        let mut rest = text.trim();
        let mut seconds = 0.0;
        while !rest.is_empty() {
            let (number, unit, tail) = next_quantity(rest).ok_or_else(invalid)?;
            let scale = match unit.as_str() {
                // A bare number after another part, as in `1h30`, could mean seconds or minutes.
                "" if seconds == 0.0 && tail.is_empty() => 1.0,
                "ms" => 0.001,
                "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
                "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
                "h" | "hr" | "hour" | "hours" => 3600.0,
                "d" | "day" | "days" => 86_400.0,
                "w" | "week" | "weeks" => 604_800.0,
                _ => return Err(invalid()),
            };
            seconds += number * scale;
            rest = tail;
        }
        (seconds > 0.0 && seconds < 1e10).then(|| Self(Duration::from_secs_f64(seconds))).ok_or_else(invalid)
    }
}

struct NumberOrText;

impl de::Visitor<'_> for NumberOrText {
    type Value = String;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a whole number, or an amount in quotes")
    }

    fn visit_i64<E>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_str<E>(self, text: &str) -> Result<String, E> {
        Ok(text.to_owned())
    }
}

macro_rules! written_as_amount {
    ($($name:ident),*) => {$(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let text = self.to_string();
                let exact = text.parse() == Ok(*self) && text.parse::<u64>().is_err();
                if exact { serializer.serialize_str(&text) } else { serializer.serialize_u64(self.0) }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(NumberOrText)?.parse().map_err(de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": ["integer", "string"] })
            }
        }
    )*};
}
written_as_amount!(Size, Tokens);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_read_as_people_write_them() {
        for (text, bytes) in [("4GiB", 4 << 30), ("4 g", 4 << 30), ("1.5kb", 1500), ("1_000", 1000), ("2Mi", 2 << 20)] {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
        }
        assert_eq!("5M".parse(), Ok(Tokens(5_000_000)));
        for (text, millis) in [("90", 90_000), ("8h", 28_800_000), ("1h 30min", 5_400_000), ("0.5s", 500)] {
            assert_eq!(text.parse(), Ok(Period(Duration::from_millis(millis))), "{text}");
        }
    }

    #[test]
    fn unclear_amounts_are_refused() {
        for text in ["", "0", "-1", "GiB", "4 lots", "4G4", "1e99", "99999999999T", "1..2"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
        for text in ["", "0", "1h30", "soon", "5y", "1 2"] {
            assert!(text.parse::<Period>().is_err(), "{text}");
        }
    }
}
