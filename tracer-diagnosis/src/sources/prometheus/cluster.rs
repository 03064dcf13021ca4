//! One cluster, as Prometheus saw it over a window.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use nvmelag_core::model::Op;
use nvmelag_core::settings::SwitchCounter;

use crate::detect::{Storm, SwitchCounters, SwitchFinding};
use crate::finding::HostFinding;
use crate::incident::{Incident, diagnose};
use crate::topology::{Path, Topology};

/// Something in the data that limits what can be concluded.
#[derive(Clone, Debug, PartialEq)]
pub enum DataWarning {
    /// Several hosts share an `instance`, so they are probably of clusters that no label tells apart.
    SharedInstance(String),
    /// This user may not read the configuration, which may say how to ask about switches.
    UnreadableConfiguration,
    /// A template matched no series at all.
    NoSwitchSeries(SwitchCounter),
    /// These switches sent pause, and none of their ECN counters moved.
    NoMarks { cluster: Option<String>, switches: Vec<String> },
    /// These neighbours are not among the switches' series, by name or by port.
    UnmatchedSwitches { cluster: Option<String>, switches: Vec<String> },
}

/// A subsystem on one of its host's ports.
#[derive(Clone, Debug)]
pub struct ExportedPort {
    pub nqn: String,
    pub address: Option<IpAddr>,
    pub interface: Option<String>,
}

/// What Prometheus has of a daemon, besides its place in the topology.
#[derive(Clone, Debug, Default)]
pub struct ScrapedHost {
    pub instance: String,
    /// By interface and setting.
    pub settings: BTreeMap<String, BTreeMap<String, String>>,
    /// The subsystems that it serves.
    pub exports: Vec<ExportedPort>,
    /// The kinds of event that it has raised. They say that something was wrong even where no incident does.
    pub alarms: BTreeSet<String>,
    /// It is being scraped, and it traces I/O or watches its ports.
    pub is_judged: bool,
}

/// One operation of one disk.
#[derive(Clone, Debug, Default)]
pub struct DiskLoad {
    /// The mean latency in seconds, for each step in which it was busy.
    pub latencies: Vec<f64>,
    pub requests_per_second: f64,
    pub bytes_per_second: f64,
}

/// Hosts with one value of the cluster label.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    /// `None` for the hosts that have no cluster label.
    pub name: Option<String>,
    pub topology: Topology,
    /// One for each host of the topology.
    pub hosts: Vec<ScrapedHost>,
    /// One for each path of the topology.
    pub(super) loads: Vec<BTreeMap<Op, DiskLoad>>,
    pub(super) findings: Vec<HostFinding>,
    pub(super) storms: Vec<Storm>,
    pub(super) switches: SwitchCounters,
}

impl Cluster {
    /// Most important first.
    pub fn incidents(&self) -> Vec<Incident> {
        diagnose(&self.topology, self.findings.clone(), self.storms.clone(), &self.switches)
    }

    /// The disk or path that had the highest mean latency in any step, and that in seconds.
    pub fn slowest_path(&self) -> Option<(&Path, f64)> {
        let peak = |loads: &BTreeMap<Op, DiskLoad>| {
            loads.values().flat_map(|load| &load.latencies).copied().reduce(f64::max)
        };
        let peaks = self.topology.paths().iter().zip(&self.loads);
        peaks.filter_map(|(path, loads)| Some((path, peak(loads)?))).max_by(|a, b| a.1.total_cmp(&b.1))
    }

    pub fn switch_findings(&self) -> &[SwitchFinding] {
        &self.switches.findings
    }
}
