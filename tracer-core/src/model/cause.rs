//! Why I/O was slow or failed, and how sure that is.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

/// What an incident is blamed on.
///
/// These names are a promise to users' scripts. `docs/reference/causes.md` says what each means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    PfcStorm,
    PfcCongestion,
    FabricLoss,
    Fabric,
    Target,
    FabricOrTarget,
    LocalDevice,
    HostQueueing,
    HostDriver,
    HostCompletion,
    HostCpu,
    PathFailover,
    IoErrors,
    Interference,
    Throttled,
    LostInterrupt,
    Saturated,
    PowerState,
    ControllerReset,
    Volume,
    Filesystem,
    Unknown,
}

/// How sure a cause is, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Confidence {
    /// It fits, and so would something else.
    Possible,
    /// Inferred, from timing or from which other disks were affected.
    Likely,
    /// Measured directly.
    Proven,
}
