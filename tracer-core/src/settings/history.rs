//! How much history the daemon keeps.

use bytesize::ByteSize;
use serde::Deserialize;

use super::duration;
use crate::model::Nanos;

/// The `[history]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HistoryConfig {
    #[serde(deserialize_with = "duration")]
    pub keep: Nanos,
    pub max_disk: ByteSize,
}

impl Default for HistoryConfig {
    fn default() -> Self {
        Self { keep: Nanos::secs(30 * 24 * 3600), max_disk: ByteSize::gib(1) }
    }
}

impl HistoryConfig {
    pub fn is_on(&self) -> bool {
        self.keep > Nanos::ZERO && self.max_disk.0 > 0
    }
}
