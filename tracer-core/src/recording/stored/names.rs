//! Names from a list that later releases may lengthen, as values and as the keys of a table.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{Error, StrDeserializer};
use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::{Shape, UnknownFields};
use crate::model::{AnaState, DcbxOwner, Op, Tally, Transport};

/// The value that a name stands for, if this release knows it.
pub fn lookup<T: DeserializeOwned>(name: &str) -> Option<T> {
    T::deserialize(StrDeserializer::<Error>::new(name)).ok()
}

/// One of `T`'s names, or another.
#[derive(PartialEq, Serialize)]
#[serde(untagged)]
pub enum Name<T> {
    Known(T),
    Unknown(String),
}

impl<T> Name<T> {
    /// `None` for an unknown name, which is noted as one of that `kind`.
    pub fn known(self, kind: &str, unknown_fields: &mut UnknownFields) -> Option<T> {
        match self {
            Self::Known(value) => Some(value),
            Self::Unknown(name) => {
                unknown_fields.add(kind, &name);
                None
            }
        }
    }
}

/// The key under which a report lists the unknown names of a type.
pub trait Named {
    const KEY: &str;
}

macro_rules! named {
    ($($type:ty: $key:literal),*) => { $(impl Named for $type { const KEY: &str = $key; })* };
}

named!(AnaState: "ana_state", DcbxOwner: "dcbx_owner", Op: "ops", Transport: "transport");

impl<T: Named> Shape for Option<Name<T>> {
    type Model = Option<T>;

    fn store(model: Option<T>) -> Self {
        model.map(Name::Known)
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> Option<T> {
        self?.known(T::KEY, unknown_fields)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Name<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct NameVisitor<T>(PhantomData<T>);

        impl<T: DeserializeOwned> Visitor<'_> for NameVisitor<T> {
            type Value = Name<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a name")
            }

            fn visit_str<E>(self, name: &str) -> Result<Name<T>, E> {
                Ok(lookup(name).map_or_else(|| Name::Unknown(name.to_owned()), Name::Known))
            }
        }

        deserializer.deserialize_str(NameVisitor(PhantomData))
    }
}

/// Values by name. Under an unknown name may be anything, and it is ignored like an unknown key.
#[derive(PartialEq, Serialize)]
pub struct Table<K, V>(pub BTreeMap<K, V>);

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<'de, K: DeserializeOwned + Ord, V: Deserialize<'de>> Deserialize<'de> for Table<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        known_keys(deserializer).map(Self)
    }
}

impl<K: Ord, S: Shape> Shape for Table<K, S> {
    type Model = BTreeMap<K, S::Model>;

    fn store(model: Self::Model) -> Self {
        Self(Shape::store(model))
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> Self::Model {
        self.0.load(unknown_fields)
    }
}

/// A table's entries, with those under unknown names apart. Their values are read as `U`.
pub struct Entries<K, V, U>(pub BTreeMap<K, V>, pub Vec<(String, U)>);

impl<'de, K, V, U> Visitor<'de> for Entries<K, V, U>
where
    K: DeserializeOwned + Ord,
    V: Deserialize<'de>,
    U: Deserialize<'de>,
{
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(name) = entries.next_key()? {
            match name {
                Name::Known(key) => _ = self.0.insert(key, entries.next_value()?),
                Name::Unknown(name) => self.1.push((name, entries.next_value()?)),
            }
        }
        Ok(self)
    }
}

/// For serde's `deserialize_with`: reads a map without the entries whose names are unknown.
pub fn known_keys<'de, K, V, D>(deserializer: D) -> Result<BTreeMap<K, V>, D::Error>
where
    K: DeserializeOwned + Ord,
    V: Deserialize<'de>,
    D: Deserializer<'de>,
{
    Ok(deserializer.deserialize_map(Entries::<K, V, IgnoredAny>(BTreeMap::new(), Vec::new()))?.0)
}

/// Counts by name.
pub type Counts<K> = Table<K, u64>;

impl<K: Ord> Counts<K> {
    /// Adds the counts that were stored under a `more_` key.
    pub fn join(mut self, more: Self) -> Tally<K> {
        self.0.extend(more.0);
        self.0
    }
}
