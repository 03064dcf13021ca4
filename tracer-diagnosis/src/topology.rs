//! Hosts, their paths, and the components that each path goes through. One host is a topology of one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use nvmelag_core::model::{Device, Nanos, Neighbour};
use nvmelag_core::order::IntoOrdered;
use serde::Serialize;

use crate::params::topology::{CLOCK_RESOLUTION, LEAST_COVERAGE};
use crate::time::{RecentSpans, TimeSpan};

/// An index into [`Topology::hosts`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HostId(pub usize);

/// How well Prometheus saw a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HostCoverage {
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

/// How far a host's times may be from those of other hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ClockBound {
    /// Hosts whose clocks were lined up with one another have the same number.
    pub group: usize,
    /// The most that it differs from the true time.
    pub error: Nanos,
    /// The same if nobody keeps the clock after all. Nothing within this of a trouble counts as healthy.
    pub worst_error: Nanos,
}

impl ClockBound {
    /// How far apart the two hosts may date one moment.
    pub fn slack(self, other: Self) -> Nanos {
        if self.group == other.group { CLOCK_RESOLUTION } else { CLOCK_RESOLUTION + self.error + other.error }
    }

    /// The same at the worst.
    pub fn worst_slack(self, other: Self) -> Nanos {
        Self { error: self.worst_error, ..self }.slack(Self { error: other.worst_error, ..other })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Host {
    pub name: String,
    /// The switch port of each interface.
    pub neighbours: BTreeMap<String, Neighbour>,
    /// The names by which targets know it.
    pub hostnqns: BTreeSet<String>,
    pub clock: ClockBound,
    /// `None` unless the source is Prometheus.
    pub coverage: Option<HostCoverage>,
}

impl Host {
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Whether Prometheus would have had its incidents, if it had had any.
    pub fn is_watched(&self) -> bool {
        matches!(self.coverage, Some(HostCoverage::Gaps | HostCoverage::Whole))
    }
}

/// What the slow requests of a finding lost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delay {
    pub per_request: Nanos,
    /// Only a minority of the requests was slow.
    pub is_tail: bool,
}

/// When a device was measured to be busy and as quick as ever.
#[derive(Clone, Debug)]
pub struct DeviceHealth {
    pub spans: RecentSpans,
    /// The least delay of most requests that would have shown on it.
    pub visible_shift: Nanos,
    /// The same for a delay of a few requests.
    pub visible_tail: Nanos,
}

impl DeviceHealth {
    /// A disk that takes 5 ms says nothing about a link that has added 200 µs.
    pub fn rules_out(&self, delay: Delay, span: TimeSpan) -> bool {
        let visible = if delay.is_tail { self.visible_tail } else { self.visible_shift };
        delay.per_request >= visible && self.spans.coverage(span) >= LEAST_COVERAGE
    }
}

/// The end of a fabric path at a host of the topology.
#[derive(Clone, Debug, Default)]
pub struct ServingHost {
    pub host: HostId,
    /// Its ports that the path uses. Empty if they are unknown, as are the disks.
    pub ports: Vec<String>,
    /// The disks under the path's namespace.
    pub disks: Vec<String>,
}

impl ServingHost {
    pub fn may_use(&self, port: &str) -> bool {
        self.ports.is_empty() || self.ports.iter().any(|own| own == port)
    }
}

/// A local drive, or one path to a target.
#[derive(Clone, Debug, Default)]
pub struct Path {
    pub host: HostId,
    pub device: Arc<Device>,
    /// `None` for a local drive, and for a target that no source has data of.
    pub target: Option<ServingHost>,
    /// When it did I/O while its host would have reported an incident. That is weaker than `health`.
    pub busy: Vec<TimeSpan>,
    pub health: Option<DeviceHealth>,
}

/// The machine at the far end of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Server<'a> {
    Host(HostId),
    /// One that no source has data of, by the lowest of its addresses.
    Appliance(&'a str),
}

/// Something that paths go through. Of two that explain the same paths, the earlier is the narrower claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component<'a> {
    /// A namespace, by its subsystem's NQN and its number.
    Volume(Server<'a>, &'a str, u32),
    Subsystem(Server<'a>, &'a str),
    /// A disk of a target.
    Drive(HostId, &'a str),
    Server(Server<'a>),
    /// The way from one port of a host to one address of a target.
    Route(HostId, Option<&'a str>, &'a str),
    Port(HostId, &'a str),
    /// One address of a target, and so one of its links.
    TargetPort(&'a str),
    Switch(&'a str),
    /// The ports of one name on all hosts.
    Rail(&'a str),
    /// All of an initiator's ports.
    Host(HostId),
}

impl Component<'_> {
    /// Whether time that is lost in it counts as the target's, and not as the fabric's.
    pub fn is_of_target(self) -> bool {
        match self {
            Self::Volume(..) | Self::Subsystem(..) | Self::Drive(..) | Self::Server(_) => true,
            Self::Route(..)
            | Self::Port(..)
            | Self::TargetPort(_)
            | Self::Switch(_)
            | Self::Rail(_)
            | Self::Host(_) => false,
        }
    }
}

/// The address of the target's port.
pub fn target_address(device: &Device) -> Option<&str> {
    device.address_part("traddr")
}

/// The port by which a path leaves its host. Under a bond, nothing says which, so that is the bond.
fn own_port(device: &Device) -> Option<&str> {
    match &device.ports[..] {
        [port] => Some(port),
        _ => device.interface.as_deref(),
    }
}

/// Hosts that may share switches and targets. Names and addresses mean nothing outside it.
#[derive(Clone, Debug, Default)]
pub struct Topology {
    pub hosts: Vec<Host>,
    paths: Vec<Path>,
    /// The indices of each host's paths, by their names.
    indices: BTreeMap<HostId, BTreeMap<String, usize>>,
    /// By NQN: the lowest address of each subsystem that an appliance serves.
    appliances: BTreeMap<String, String>,
}

impl Topology {
    pub fn new(hosts: Vec<Host>, paths: Vec<Path>) -> Self {
        let mut topology = Self { hosts, ..Self::default() };
        for (index, Path { host, device, target, .. }) in paths.iter().enumerate() {
            topology.indices.entry(*host).or_default().insert(device.name.clone(), index);
            if let (None, Some(nqn), Some(address)) = (target, &device.nqn, target_address(device)) {
                let lowest = topology.appliances.entry(nqn.clone()).or_insert_with(|| address.into());
                if address < lowest.as_str() {
                    *lowest = address.into();
                }
            }
        }
        Self { paths, ..topology }
    }

    pub fn host(&self, id: HostId) -> &Host {
        &self.hosts[id.0]
    }

    pub fn paths(&self) -> &[Path] {
        &self.paths
    }

    pub fn path(&self, host: HostId, name: &str) -> Option<&Path> {
        Some(&self.paths[*self.indices.get(&host)?.get(name)?])
    }

    /// The index of a device in [`Self::paths`]. A name that another subsystem has taken over has none.
    pub fn index_of(&self, host: HostId, device: &Device) -> Option<usize> {
        let index = *self.indices.get(&host)?.get(&device.name)?;
        (self.paths[index].device.nqn == device.nqn).then_some(index)
    }

    pub fn target_of(&self, host: HostId, device: &Device) -> Option<&ServingHost> {
        self.paths[self.index_of(host, device)?].target.as_ref()
    }

    pub fn neighbour(&self, host: HostId, interface: &str) -> Option<&Neighbour> {
        self.host(host).neighbours.get(interface)
    }

    pub fn slack(&self, a: HostId, b: HostId) -> Nanos {
        self.host(a).clock.slack(self.host(b).clock)
    }

    /// The host that has this host NQN, unless clones share it.
    pub fn host_with_nqn(&self, hostnqn: &str) -> Option<HostId> {
        let mut owners = (0..self.hosts.len()).filter(|&index| self.hosts[index].hostnqns.contains(hostnqn));
        owners.next().filter(|_| owners.next().is_none()).map(HostId)
    }

    /// `None` for a local drive.
    pub fn server_of<'a>(&'a self, host: HostId, device: &'a Device) -> Option<Server<'a>> {
        if let Some(target) = self.target_of(host, device) {
            return Some(Server::Host(target.host));
        }
        let nqn = device.nqn.as_deref().filter(|_| device.transport.is_fabric())?;
        let lowest = self.appliances.get(nqn).map(String::as_str);
        Some(Server::Appliance(lowest.or(target_address(device)).unwrap_or(nqn)))
    }

    /// Each host and port at either end of a path.
    pub fn ports_of<'a>(
        &'a self,
        host: HostId,
        device: &'a Device,
    ) -> impl Iterator<Item = (HostId, &'a str)> {
        let far = self.target_of(host, device).into_iter();
        let far = far.flat_map(|target| target.ports.iter().map(|port| (target.host, port.as_str())));
        device.ports.iter().map(move |port| (host, port.as_str())).chain(far)
    }

    /// The switches at either end of a path. Those in between are not known.
    pub fn switches_of<'a>(&'a self, host: HostId, device: &'a Device) -> BTreeSet<&'a str> {
        self.ports_of(host, device)
            .filter_map(|(host, port)| Some(&*self.neighbour(host, port)?.switch))
            .into_set()
    }

    /// All that a fabric path goes through, in the order of [`Component`]. A local drive shares nothing.
    pub fn components<'a>(&'a self, host: HostId, device: &'a Device) -> Vec<Component<'a>> {
        let mut all = Vec::new();
        if !device.transport.is_fabric() {
            return all;
        }
        if let Some((server, nqn)) = self.server_of(host, device).zip(device.nqn.as_deref()) {
            all.extend(device.nsid.map(|nsid| Component::Volume(server, nqn, nsid)));
            all.push(Component::Subsystem(server, nqn));
            if let Some(target) = self.target_of(host, device) {
                all.extend(target.disks.iter().map(|disk| Component::Drive(target.host, disk)));
            }
            all.push(Component::Server(server));
        }
        let (port, address) = (own_port(device), target_address(device));
        all.push(Component::Route(
            host,
            port,
            address.or(device.controller.as_deref()).unwrap_or(&device.name),
        ));
        all.extend(port.map(|port| Component::Port(host, port)));
        all.extend(address.map(Component::TargetPort));
        all.extend(self.switches_of(host, device).into_iter().map(Component::Switch));
        all.extend(port.map(Component::Rail));
        all.push(Component::Host(host));
        all
    }
}
