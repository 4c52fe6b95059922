//! JSON that only one reading is possible of. Of two equal keys, the gate might judge one and the server obey the other.

use std::{cell::Cell, fmt};

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

/// Only what inspection looks at: long texts are cut, and numbers and booleans are not told apart.
#[derive(Debug)]
pub enum Json {
    Null,
    Scalar,
    Text(String),
    List(Vec<Json>),
    Object(Vec<(String, Json)>),
}

const LONGEST_TEXT: usize = 64;

/// A value costs far more memory than its text.
const MOST_VALUES: usize = 500_000;

impl Json {
    pub fn parse(bytes: &[u8]) -> serde_json::Result<Self> {
        let mut text = serde_json::Deserializer::from_slice(bytes);
        let value = Reader(&Cell::new(MOST_VALUES)).deserialize(&mut text)?;
        text.end().map(|()| value)
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.members().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    /// Members that are null or an empty list count as absent.
    pub fn members(&self) -> impl Iterator<Item = (&str, &Self)> {
        let members = if let Self::Object(members) = self { members.as_slice() } else { &[] };
        let is_absent =
            |value: &Self| matches!(value, Self::Null) || matches!(value, Self::List(items) if items.is_empty());
        members.iter().filter(move |(_, value)| !is_absent(value)).map(|(name, value)| (name.as_str(), value))
    }

    /// Some servers take a single value for a list of one.
    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { std::slice::from_ref(self) }
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

/// Counts the values down as it reads them.
#[derive(Clone, Copy)]
struct Reader<'a>(&'a Cell<usize>);

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Json;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Json, D::Error> {
        let too_many = || D::Error::custom(format!("it has more than {MOST_VALUES} values"));
        self.0.set(self.0.get().checked_sub(1).ok_or_else(too_many)?);
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident: $kind:ty),*) => {$(
        fn $method<E>(self, _: $kind) -> Result<Json, E> {
            Ok(Json::Scalar)
        }
    )*};
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Json;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);

    fn visit_unit<E>(self) -> Result<Json, E> {
        Ok(Json::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Json, E> {
        Ok(Json::Text(text.chars().take(LONGEST_TEXT).collect()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Json, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Json::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Json, A::Error> {
        let mut members: Vec<(String, Json)> = Vec::new();
        while let Some(key) = access.next_key()? {
            members.push((key, access.next_value_seed(self)?));
        }
        members.sort_by(|a, b| a.0.cmp(&b.0));
        match members.array_windows().any(|[a, b]| a.0 == b.0) {
            true => Err(A::Error::custom("a key appears twice")),
            false => Ok(Json::Object(members)),
        }
    }
}
