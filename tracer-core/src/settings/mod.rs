//! The tables of the configuration that decisions depend on. The program reads the file.

mod expect;
mod globs;
mod history;
mod quarantine;
mod recorder;
mod spdk;
mod switches;
mod trace;
mod watchdog;

use serde::{Deserialize, Deserializer};

pub use self::expect::{Expect, Switch, expected_paths};
pub use self::globs::Globs;
pub use self::history::HistoryConfig;
pub use self::quarantine::{QuarantineConfig, QuarantineMode};
pub use self::recorder::RecorderConfig;
pub use self::spdk::SpdkConfig;
pub use self::switches::{SwitchCounter, SwitchesConfig};
pub use self::trace::TraceConfig;
pub use self::watchdog::WatchdogConfig;
use crate::model::Nanos;

/// Reads a duration as people write it, such as `"400ms"`.
pub fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Nanos, D::Error> {
    let quoted = |_| serde::de::Error::custom("expected a duration in quotes, such as \"400ms\" or \"10s\"");
    String::deserialize(deserializer).map_err(quoted)?.parse().map_err(serde::de::Error::custom)
}

fn some_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Nanos>, D::Error> {
    duration(deserializer).map(Some)
}
