//! `check`: a description of the host, and pure rules over it.

pub mod congestion;
pub mod description;
mod fix;
mod fleet;
mod rules;
mod script;

pub use description::Host;
pub use fix::{Caution, Step};
pub use fleet::{SavedHost, differences, fleet_settings, parse_saved};
pub use rules::{Intent, judge, judge_for};
pub use script::{BootSteps, Fix, Script, Task, boot_steps, fix_script};
use serde::Serialize;
use strum::{Display, EnumIter, EnumString};

/// Names a rule. These names are a promise to users' scripts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumIter, EnumString, Serialize)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum CheckId {
    PfcPriority,
    RoceTos,
    DscpMap,
    Trust,
    GlobalPause,
    EtsBandwidth,
    ReceiveBuffer,
    DcbxOwner,
    PeerPfc,
    RoceVersion,
    Mtu,
    StallTimeout,
    Dcqcn,
    EcnLate,
    EcnEarly,
    EcnWithoutCnp,
    LosslessDiscards,
    SharedPriority,
    SwitchThresholds,
    SwitchHeadroom,
    ExpectedInterface,
    IrqNuma,
    IrqSpread,
    IrqQueueCpus,
    PcieLink,
    PcieErrors,
    PowerSaving,
    FcErrors,
    QueueCount,
    QueueDepth,
    Scheduler,
    CpuGovernor,
    MultipathPolicy,
    DeadPaths,
    OptimizedPath,
    CtrlLossTmo,
    VolumeState,
    ThinPoolSpace,
    TracingBtf,
    TracingCapabilities,
    TracingLockdown,
    TracingStages,
    IoController,
    Fleet,
}

/// A check's result, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Ok,
    Unknown,
    Warning,
    Failure,
}

/// What one rule says of one port, controller, disk or the host.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub id: CheckId,
    pub subject: String,
    pub result: Verdict,
    /// The value found and, if it is not ok, why that matters.
    pub message: String,
    /// A shell command, and nothing else.
    pub fix: Option<String>,
    /// The same with Mellanox's own tool, on its NICs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vendor_fix: Option<String>,
    /// What the fix interrupts, and whether it lasts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caution: Option<String>,
    /// What to do where no command is known to be safe, and why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by_hand: Option<String>,
    /// The commands of `fix`, one by one.
    #[serde(skip)]
    pub steps: Vec<Step>,
}

/// A host and its checks, as `check --json` prints them.
#[derive(Serialize)]
pub struct Audit {
    pub version: u32,
    pub host: Host,
    pub checks: Vec<Check>,
}
