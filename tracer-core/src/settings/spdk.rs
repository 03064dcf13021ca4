//! How SPDK targets are read.

use std::path::PathBuf;

use serde::Deserialize;

/// The `[spdk]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SpdkConfig {
    /// Those that are asked, whoever owns them. `None` finds those of root.
    pub sockets: Option<Vec<PathBuf>>,
    /// Whether nvmelag may turn SPDK's histograms on.
    pub histograms: bool,
}
