//! Stores a map as a list of pairs, and passes over those that another release wrote and this one cannot read.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use nvmelag_core::order::IntoOrdered;

pub fn serialize<S: Serializer, K: Serialize, V: Serialize>(
    map: &BTreeMap<K, V>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(map)
}

pub fn deserialize<'de, D, K, V>(deserializer: D) -> Result<BTreeMap<K, V>, D::Error>
where
    D: Deserializer<'de>,
    K: DeserializeOwned + Ord,
    V: DeserializeOwned,
{
    let Value::Array(pairs) = Value::deserialize(deserializer)? else { return Ok(BTreeMap::new()) };
    Ok(pairs.into_iter().filter_map(|pair| serde_json::from_value::<(K, V)>(pair).ok()).into_map())
}
