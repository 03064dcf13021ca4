//! The daemon's present state, in the shape of `status --json`.

use std::collections::BTreeSet;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::analysis::report::{
    ApplicationReport, DegradationReport, IncidentReport, PortReport, PriorityReport, VolumeReport,
};
use crate::guard::silence::Silence;
use crate::model::{
    Event, EventKind, Implementation, Nanos, ObjectiveStatus, PauseState, Priority, Sampled, Source, Sources,
    TraceDetail,
};

/// A quarantine that is in force.
#[derive(Clone, Serialize, Deserialize)]
pub struct Holding {
    pub interface: String,
    pub priority: Priority,
    pub since: Timestamp,
    pub until: Timestamp,
}

/// A file that the daemon's flight recorder has written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedRecording {
    pub path: String,
    pub bytes: u64,
}

/// One disk, over the last second.
#[derive(Serialize, Deserialize)]
pub struct DeviceStatus {
    pub name: String,
    /// The name in `/dev`.
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub mounts: Vec<String>,
    /// The dm-multipath device of which it is a path.
    pub member_of: Option<String>,
    pub usable: bool,
    pub iops: Option<f64>,
    pub p99_ns: Option<Nanos>,
    pub wait_p99_ns: Option<Nanos>,
    pub oldest_inflight_ns: Option<Nanos>,
    /// The share of its learned maximum that it delivered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub utilization: Option<f64>,
}

/// One controller of this host's NVMe target, over the last second.
#[derive(Serialize, Deserialize)]
pub struct TargetStatus {
    pub nqn: String,
    pub controller: u16,
    pub hostnqn: Option<String>,
    pub host_address: Option<IpAddr>,
    #[serde(default)]
    pub implementation: Implementation,
    pub iops: f64,
    pub mean_ns: Option<Nanos>,
    pub p99_ns: Option<Nanos>,
    /// `None` if unanswered commands are not looked for.
    pub oldest_inflight_ns: Option<Nanos>,
}

/// An NVMe drive that is bound to a driver for user space, so that the kernel sees none of its I/O.
#[derive(Serialize, Deserialize)]
pub struct UntracedDrive {
    /// On the PCI bus.
    pub address: String,
    pub driver: String,
}

impl std::fmt::Display for UntracedDrive {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "the NVMe drive at {}, which is bound to {}", self.address, self.driver)
    }
}

/// A silence that is in force, with what it covers now.
#[derive(Clone, Serialize, Deserialize)]
pub struct SilenceStatus {
    #[serde(flatten)]
    pub silence: Silence,
    pub devices: Vec<String>,
    pub interfaces: Vec<String>,
}

/// A disk whose latency an operator has accepted as its normal.
#[derive(Clone, Serialize, Deserialize)]
pub struct Accepted {
    pub device: String,
    pub since: Timestamp,
}

/// All that `status` shows.
#[derive(Serialize, Deserialize)]
pub struct Status {
    pub version: u32,
    pub nvmelag: String,
    pub host: String,
    pub uptime_seconds: f64,
    pub recorded_seconds: f64,
    /// Each source's problem, or null.
    pub sources: Sources,
    /// `None` while nothing is traced.
    pub detail: Option<TraceDetail>,
    /// The figures that are taken only for a part of the time.
    #[serde(default)]
    pub sampled: BTreeSet<Sampled>,
    pub devices: Vec<DeviceStatus>,
    #[serde(default)]
    pub untraced_drives: Vec<UntracedDrive>,
    #[serde(default)]
    pub volumes: Vec<VolumeReport>,
    /// Over the last 10 to 20 seconds.
    #[serde(default)]
    pub applications: Vec<ApplicationReport>,
    /// The layers of which the daemon's silence says nothing.
    #[serde(default)]
    pub not_measured: Vec<String>,
    /// Those that have had a command in the last ten minutes.
    #[serde(default)]
    pub targets: Vec<TargetStatus>,
    pub pfc: Vec<PriorityReport>,
    pub ports: Vec<PortReport>,
    /// The events that have started and not ended.
    pub active: Vec<Event>,
    /// Those that are ongoing or have lately ended, most important first.
    #[serde(default)]
    pub incidents: Vec<IncidentReport>,
    #[serde(default)]
    pub objectives: Vec<ObjectiveStatus>,
    #[serde(default)]
    pub degraded: Vec<DegradationReport>,
    pub quarantines: Vec<Holding>,
    #[serde(default)]
    pub silences: Vec<SilenceStatus>,
    #[serde(default)]
    pub accepted: Vec<Accepted>,
    /// The oldest time that the history has.
    pub history_since: Option<Timestamp>,
    pub recordings: Vec<SavedRecording>,
}

/// Something of which the daemon's silence says nothing.
#[derive(Debug, PartialEq)]
pub enum Unwatched {
    TracingOff,
    /// It could not attach, has failed since, or hangs.
    TracingFailed,
    /// No stall can be seen.
    TotalsOnly,
    NoDisk,
    /// The probes count other numbers of requests than the kernel does.
    RequestsMissed,
    /// This host has an NVMe target, whose probes could not attach.
    TargetFailed,
    /// SPDK runs here, and cannot be asked.
    SpdkFailed,
    /// The target's commands are timed only once they are answered.
    TargetStalls,
    WatchdogOff,
    WatchdogFailed,
    /// None of the watched ports has pause counters.
    NoPort,
    /// These ports' counters cannot be read or believed.
    Ports(Vec<String>),
    /// A port has never given its counters, so it may have pause counters.
    UnreadablePort,
    /// A word of the configuration selects nothing.
    Selector,
}

impl Status {
    /// Whether `status` exits 1.
    pub fn is_alarming(&self) -> bool {
        let is_storm =
            |row: &PriorityReport| matches!(row.state, Some(PauseState::Suspect | PauseState::Storm));
        self.pfc.iter().any(is_storm) || self.is_active(EventKind::IoStalled) || !self.quarantines.is_empty()
    }

    /// Whether `status --strict` exits 1.
    pub fn is_strictly_alarming(&self) -> bool {
        self.is_alarming()
            || self.incidents.iter().any(|incident| incident.ongoing)
            || self.is_active(EventKind::RedundancyLost)
    }

    fn is_active(&self, kind: EventKind) -> bool {
        self.active.iter().any(|event| event.kind() == kind)
    }

    /// Only if this is empty does the absence of trouble mean that all is well.
    pub fn unwatched(&self) -> Vec<Unwatched> {
        let selector = self.is_failing(Source::Selectors).then_some(Unwatched::Selector);
        [self.unwatched_io(), self.unwatched_target(), self.unwatched_pause(), selector]
            .into_iter()
            .flatten()
            .collect()
    }

    fn is_failing(&self, source: Source) -> bool {
        matches!(self.sources.get(&source), Some(Some(_)))
    }

    fn unwatched_io(&self) -> Option<Unwatched> {
        let sees_requests_in_flight = self.devices.iter().any(|device| device.oldest_inflight_ns.is_some());
        let traces_a_disk = self.devices.iter().any(|device| device.iops.is_some());
        match self.sources.get(&Source::Block) {
            None => Some(Unwatched::TracingOff),
            Some(Some(_problem)) => Some(Unwatched::TracingFailed),
            Some(None) if self.is_failing(Source::RequestCounts) => Some(Unwatched::RequestsMissed),
            // A target may serve files, or volumes with no disk to trace.
            Some(None) if !traces_a_disk && !self.targets.is_empty() => None,
            Some(None) if !traces_a_disk => Some(Unwatched::NoDisk),
            Some(None) if !sees_requests_in_flight => Some(Unwatched::TotalsOnly),
            Some(None) => None,
        }
    }

    fn unwatched_target(&self) -> Option<Unwatched> {
        if let Some(Some(_problem)) = self.sources.get(&Source::Target) {
            return Some(Unwatched::TargetFailed);
        }
        if self.is_failing(Source::Spdk) {
            return Some(Unwatched::SpdkFailed);
        }
        self.targets
            .iter()
            .any(|target| target.oldest_inflight_ns.is_none())
            .then_some(Unwatched::TargetStalls)
    }

    fn unwatched_pause(&self) -> Option<Unwatched> {
        match self.sources.get(&Source::Nic) {
            None => return Some(Unwatched::WatchdogOff),
            Some(Some(_problem)) => return Some(Unwatched::WatchdogFailed),
            Some(None) => {}
        }
        let unreadable = self.is_failing(Source::Ports).then_some(Unwatched::UnreadablePort);
        if self.pfc.is_empty() {
            return unreadable.or(Some(Unwatched::NoPort));
        }
        let mut ports = BTreeSet::new();
        for port in self.ports.iter().filter(|port| port.problem.is_some()) {
            ports.insert(port.interface.clone());
        }
        for row in self.pfc.iter().filter(|row| row.state == Some(PauseState::Unknown)) {
            ports.extend(row.interface.clone());
        }
        (!ports.is_empty()).then(|| Unwatched::Ports(ports.into_iter().collect())).or(unreadable)
    }
}
