//! Pause on each port and priority, in the shape of its JSON. These names are a promise to users' scripts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::guard::watchdog::PortSnapshot;
use crate::guard::watchdog::losses::Losses;
use crate::model::{Direction, Lane, Nanos, Neighbour, Pause, PauseState, PortUser, Priority};

/// One priority of one port, in one direction.
#[derive(Clone, Serialize, Deserialize)]
pub struct PriorityReport {
    pub interface: Option<String>,
    pub priority: Option<Priority>,
    pub direction: Direction,
    /// Left out where one reading gives only totals.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<PauseState>,
    pub pause_frames: Option<u64>,
    pub paused_seconds: Option<f64>,
    pub paused_ratio: Option<f64>,
    pub packets: Option<u64>,
    /// The packets are those of the whole port, since the driver does not count them by priority.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub packets_port_wide: bool,
    /// Its PFC has been turned off by nvmelag.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub quarantined: bool,
    /// It is lossless, and yet discarded packets. Only `pfc` marks this.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub discarding: bool,
}

impl PriorityReport {
    pub fn new(interface: Option<&str>, lane: Lane, pause: &Pause) -> Self {
        Self {
            interface: interface.map(String::from),
            priority: lane.priority,
            direction: lane.direction,
            state: pause.state.or(Some(PauseState::Unknown)),
            pause_frames: pause.frames,
            paused_seconds: pause.paused.map(Nanos::seconds),
            paused_ratio: pause.ratio(),
            packets: pause.packets,
            packets_port_wide: false,
            quarantined: false,
            discarding: false,
        }
    }

    pub fn of_ports(ports: &BTreeMap<String, BTreeMap<Lane, Pause>>) -> Vec<Self> {
        let mut rows = Vec::new();
        for (name, lanes) in ports {
            rows.extend(lanes.iter().map(|(&lane, pause)| Self::new(Some(name), lane, pause)));
        }
        rows
    }

    /// Each lane's present state, with its totals since watching began.
    pub fn of_snapshot(ports: &[PortSnapshot]) -> Vec<Self> {
        let mut rows = Vec::new();
        for port in ports {
            rows.extend(port.lanes.iter().map(|lane| Self {
                state: Some(lane.state),
                packets_port_wide: port.has_port_wide_packets && lane.lane.priority.is_some(),
                ..Self::new(Some(&port.interface), lane.lane, &lane.totals)
            }));
        }
        rows
    }

    /// Whether there was any pause at all.
    pub fn has_paused(&self) -> bool {
        self.pause_frames.is_some_and(|frames| frames > 0)
            || self.paused_seconds.is_some_and(|seconds| seconds > 0.0)
    }
}

/// How well a port can be watched.
#[derive(Default, Serialize, Deserialize)]
pub struct PortReport {
    pub interface: String,
    pub dialect: Option<String>,
    /// The longest from a storm's onset to its alert. Null if its counters cannot prove a storm.
    pub detection_bound_seconds: Option<f64>,
    /// The NIC's own protection; 0 is off.
    pub stall_timeout_seconds: Option<f64>,
    /// The storms that the NIC has counted itself while it was watched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nic_storms: Option<u64>,
    /// Traffic is counted only for the whole port, so another priority's can hide a storm.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub packets_port_wide: bool,
    pub problem: Option<String>,
    /// The switch port that it is cabled to, if LLDP has told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub neighbour: Option<Neighbour>,
    /// What it has lost since the daemon started, if it counts that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub losses: Option<Losses>,
    /// The processes that have RDMA connections on it. Only `pfc` looks for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub users: Option<Vec<PortUser>>,
}

impl From<&PortSnapshot> for PortReport {
    fn from(port: &PortSnapshot) -> Self {
        Self {
            interface: port.interface.clone(),
            dialect: port.dialect.map(String::from),
            detection_bound_seconds: port.detection_bound().map(Nanos::seconds),
            stall_timeout_seconds: port.stall_timeout.map(Nanos::seconds),
            nic_storms: port.nic_storms,
            packets_port_wide: port.has_port_wide_packets,
            problem: port.problem.clone(),
            neighbour: None,
            users: None,
            losses: port.losses.is_counted().then(|| port.losses.clone()),
        }
    }
}
