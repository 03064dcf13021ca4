//! Why something ended, or was not done.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

use crate::model::Nanos;

/// How long trouble stays open without the requests that would show its end. It then ends as [`Reason::Idle`].
pub const AWAIT_RECOVERY: Nanos = Nanos::secs(600);

/// Why something ended or was not done. Only `Recovered` means healthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumIter, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    Recovered,
    LinkDown,
    CountersGone,
    DeviceGone,
    Shutdown,
    Escalated,
    /// A storm gave way to congestion.
    Eased,
    /// The storm can no longer be seen because nvmelag has turned its PFC off.
    Quarantined,
    /// A spike has lasted so long that it is taken for normal.
    NewNormal,
    /// The last requests were slow or failed, and too few have come since to tell whether the disk is well.
    Idle,
    /// An operator has silenced it. Only Alertmanager and PagerDuty are told so, to end their alerts.
    Silenced,
    // Why a quarantine was released.
    HoldExpired,
    Operator,
    Restart,
    StaleRecord,
    ChangedByOthers,
    // Why one was skipped; also `ChangedByOthers`.
    DryRun,
    Victim,
    PriorityNotAllowed,
    PfcOff,
    FirmwareOwnsDcbx,
    LastPath,
    RateLimit,
    RecordUnwritable,
    /// The port's counters have been seen not to mean what they should.
    CountersInDoubt,
}
