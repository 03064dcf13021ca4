//! One cluster, as Prometheus saw it over a window.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::Serialize;

use super::series::Span;
use super::switches::Switches;
use crate::analysis::report::CulpritKind;
use crate::model::{Cause, Confidence, Direction, Neighbour, Op, Priority};

/// A place in [`Cluster::hosts`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostId(pub usize);

/// A place in [`Cluster::disks`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DiskIndex(pub usize);

/// How much is known of a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Coverage {
    /// It is not being scraped at the window's end.
    Down,
    /// Prometheus lacks metrics that every daemon exports, so it may lack this one's incidents too.
    MissingMetrics,
    /// Its probes were off, or failed.
    NotTracing,
    /// It was not scraped all the time.
    Gaps,
    Whole,
}

impl Coverage {
    /// Whether its silence, at a time when it was seen at work, means health.
    pub fn is_witness(self) -> bool {
        matches!(self, Self::Gaps | Self::Whole)
    }
}

/// One daemon.
#[derive(Clone, Debug)]
pub struct Host {
    /// What it calls itself, or else its `instance` without the port.
    pub name: String,
    pub instance: String,
    pub coverage: Coverage,
    /// By interface.
    pub neighbours: BTreeMap<String, Neighbour>,
    /// By interface and setting.
    pub settings: BTreeMap<String, BTreeMap<String, String>>,
    /// The subsystems that it serves.
    pub exports: Vec<Export>,
    /// The kinds of event that it has raised. They say that something was wrong even where no incident does.
    pub alarms: BTreeSet<String>,
}

impl Host {
    pub fn serves(&self, nqn: &str) -> bool {
        self.exports.iter().any(|export| export.nqn == nqn)
    }
}

/// A subsystem on one of its host's ports.
#[derive(Clone, Debug)]
pub struct Export {
    pub nqn: String,
    pub address: Option<IpAddr>,
    pub interface: Option<String>,
}

/// The machine at the far end of a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Server {
    Host(HostId),
    /// One that runs no nvmelag, by the lowest of its addresses.
    Appliance(String),
}

/// Where a fabric path leads.
#[derive(Clone, Debug)]
pub struct FarEnd {
    pub nqn: String,
    pub address: String,
    pub server: Server,
    /// The server's own ports that have `address`.
    pub ports: Vec<String>,
}

/// One operation of one disk.
#[derive(Clone, Debug, Default)]
pub struct Load {
    /// The mean latency in seconds, for each step in which it was busy.
    pub latencies: Vec<(Span, f64)>,
    pub requests_per_second: f64,
    pub bytes_per_second: f64,
}

/// A local drive, or one path to a target.
#[derive(Clone, Debug)]
pub struct Disk {
    pub host: HostId,
    pub name: String,
    pub model: Option<String>,
    /// The ports by which it leaves its host.
    pub ports: Vec<String>,
    pub far_end: Option<FarEnd>,
    pub loads: BTreeMap<Op, Load>,
}

impl Disk {
    pub fn was_busy(&self, span: Span) -> bool {
        self.loads.values().flat_map(|load| &load.latencies).any(|(step, _)| step.overlaps(span))
    }
}

/// A host's own verdict.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Verdict {
    pub host: HostId,
    pub span: Span,
    pub cause: Cause,
    pub confidence: Confidence,
    /// The name is empty for a tenant of a host that does not export its tenants.
    pub culprit: Option<(CulpritKind, String)>,
}

/// One device's part in an incident of its host.
#[derive(Clone, Debug)]
pub struct Complaint {
    pub verdict: Verdict,
    pub ongoing: bool,
    /// A disk, or the NQN of a subsystem that the host serves. Empty for a storm that hurt neither.
    pub device: String,
    pub disk: Option<DiskIndex>,
}

/// A storm on one port. Its times are only as fine as the steps of the query.
#[derive(Clone, Debug)]
pub struct PortStorm {
    pub host: HostId,
    pub interface: String,
    /// `None` is the whole port, or unknown.
    pub priority: Option<Priority>,
    pub direction: Direction,
    pub span: Span,
    pub ongoing: bool,
}

/// Hosts that may share switches and targets. Names and addresses mean nothing outside it.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    /// `None` for the hosts that have no cluster label.
    pub name: Option<String>,
    pub hosts: Vec<Host>,
    pub disks: Vec<Disk>,
    pub complaints: Vec<Complaint>,
    pub storms: Vec<PortStorm>,
    pub switches: Switches,
}

impl Cluster {
    pub fn host(&self, id: HostId) -> &Host {
        &self.hosts[id.0]
    }

    pub fn disk(&self, index: DiskIndex) -> &Disk {
        &self.disks[index.0]
    }

    pub fn neighbour(&self, host: HostId, interface: &str) -> Option<&Neighbour> {
        self.host(host).neighbours.get(interface)
    }

    pub fn server_name<'a>(&'a self, server: &'a Server) -> &'a str {
        match server {
            Server::Host(id) => &self.host(*id).name,
            Server::Appliance(address) => address,
        }
    }

    /// The far end of the path that a complaint is about.
    pub fn far_end(&self, complaint: &Complaint) -> Option<&FarEnd> {
        self.disk(complaint.disk?).far_end.as_ref()
    }

    /// Each host and interface at either end of a path.
    pub fn ports_of<'a>(&'a self, disk: &'a Disk) -> Vec<(HostId, &'a str)> {
        let mut ports: Vec<_> = disk.ports.iter().map(|port| (disk.host, port.as_str())).collect();
        if let Some(FarEnd { server: Server::Host(server), ports: far_ports, .. }) = &disk.far_end {
            ports.extend(far_ports.iter().map(|port| (*server, port.as_str())));
        }
        ports
    }

    /// The switches at either end of a path. Those in between are not known.
    pub fn switches_of<'a>(&'a self, disk: &'a Disk) -> BTreeSet<&'a str> {
        let ports = self.ports_of(disk).into_iter();
        ports.filter_map(|(host, port)| Some(self.neighbour(host, port)?.switch.as_str())).collect()
    }
}
