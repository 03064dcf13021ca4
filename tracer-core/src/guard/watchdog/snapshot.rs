//! What the watchdog knows at one moment, as plain values for reports and metrics.

use super::losses::Losses;
use crate::guard::assumptions::traffic::PortPackets;
use crate::model::{Lane, Moment, Nanos, Pause, PauseState};

/// One priority of one port, in one direction.
#[derive(Clone, Debug)]
pub struct LaneSnapshot {
    pub lane: Lane,
    pub state: PauseState,
    /// Since watching began. Resets of the NIC's counters do not show in it.
    pub totals: Pause,
    pub storms: u64,
}

/// One port that has, or has had, pause counters.
#[derive(Clone, Debug)]
pub struct PortSnapshot {
    pub interface: String,
    pub lanes: Vec<LaneSnapshot>,
    pub dialect: Option<&'static str>,
    /// Why the port cannot be judged now, or why its counters are in doubt.
    pub problem: Option<String>,
    /// How long its reads take to show a lane's state.
    pub bound: Nanos,
    /// Otherwise a storm shows as `suspect` at most.
    pub can_prove_storms: bool,
    /// Its priorities are judged by the packets of the whole port.
    pub has_port_wide_packets: bool,
    /// Of all priorities, as the NIC counts them.
    pub packets: Option<PortPackets>,
    pub last_read: Moment,
    /// The time spent in reads so far.
    pub read_time: Nanos,
    pub stall_timeout: Option<Nanos>,
    /// The storms that the NIC has counted since watching began, if it counts them.
    pub nic_storms: Option<u64>,
    /// Since watching began.
    pub losses: Losses,
}

impl PortSnapshot {
    /// The longest from a storm's onset to its alert, where the counters can keep such a promise.
    pub fn detection_bound(&self) -> Option<Nanos> {
        self.can_prove_storms.then_some(self.bound)
    }
}
