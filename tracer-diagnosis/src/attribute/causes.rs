//! All that diagnosis knows about each cause. The compiler asks for a new cause's entry here.

use nvmelag_core::model::Cause;

use super::case::Case;
use super::hypothesis::Hypothesis;
use super::{fabric, faults, host, neighbours, reset, saturation, target, wait, worker};

/// Where a cause is, which decides what findings are grouped and what is blamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Location {
    /// The host's own software or CPUs.
    Host,
    Drive,
    /// A limit that was set, or somebody else's I/O.
    Workload,
    Wire,
    Target,
    /// Beyond the driver of a fabric path, and nothing says on which side.
    WireOrTarget,
    /// A controller went down, for a reason at either end or between them.
    Connection,
    /// The device failed requests, be it a drive or a target.
    Device,
    Unknown,
}

impl Location {
    pub fn may_be_the_wire(self) -> bool {
        matches!(self, Self::Wire | Self::WireOrTarget)
    }

    /// Whether it is about time that a fabric path lost beyond the driver.
    pub fn is_beyond_the_driver(self) -> bool {
        matches!(self, Self::Wire | Self::Target | Self::WireOrTarget | Self::Unknown)
    }
}

pub struct CauseProperties {
    pub location: Location,
    /// Among the causes of one incident's devices, the highest explains the others. Zero explains none.
    pub precedence: u8,
    /// Looks for it in an episode. A cause that is only what is left of a stage has no rule.
    pub(super) rule: Option<fn(&Case) -> Option<Hypothesis>>,
}

pub fn properties(cause: Cause) -> CauseProperties {
    let (location, precedence, rule): (_, _, Option<fn(&Case) -> _>) = match cause {
        Cause::PfcStorm => (Location::Wire, 7, Some(fabric::storm)),
        Cause::PathFailover => (Location::Connection, 6, Some(faults::lost_path)),
        Cause::ControllerReset => (Location::Connection, 6, Some(reset::after_timeout)),
        Cause::Interference => (Location::Workload, 5, Some(neighbours::interference)),
        Cause::LostInterrupt => (Location::Drive, 4, Some(host::lost_interrupt)),
        Cause::Target => (Location::Target, 3, Some(target::on_this_host)),
        Cause::PfcCongestion => (Location::Wire, 2, Some(fabric::congestion)),
        Cause::FabricLoss => (Location::Wire, 1, Some(fabric::packet_loss)),
        Cause::Fabric => (Location::Wire, 0, None),
        Cause::FabricOrTarget => (Location::WireOrTarget, 0, Some(target::fetching)),
        Cause::LocalDevice => (Location::Drive, 0, Some(faults::controller_reset)),
        Cause::HostQueueing | Cause::HostDriver | Cause::Filesystem => (Location::Host, 0, None),
        Cause::HostCompletion => (Location::Host, 0, Some(host::late_completion)),
        Cause::HostCpu => (Location::Host, 0, Some(worker::waited_for_cpu)),
        Cause::IoErrors => (Location::Device, 0, Some(faults::failures)),
        Cause::Throttled => (Location::Workload, 0, Some(wait::throttling)),
        Cause::Saturated => (Location::Workload, 0, Some(saturation::saturated)),
        Cause::PowerState | Cause::Volume => (Location::Drive, 0, None),
        Cause::Unknown => (Location::Unknown, 0, None),
    };
    CauseProperties { location, precedence, rule }
}

pub fn location(cause: Cause) -> Location {
    properties(cause).location
}
