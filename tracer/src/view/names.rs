//! Disks in their users' names. The kernel times a path such as `nvme1c2n1`, which is not in `/dev`;
//! people know its namespace and where that is mounted.

use std::collections::HashMap;
use std::net::IpAddr;

use super::table::cut_middle;
use nvmelag_core::analysis::report::{
    AffectedReport, CulpritKind, CulpritReport, DeviceReport, Report, TenantReport,
};
use nvmelag_core::model::{Cgroup, Device};
use nvmelag_core::status::{DeviceStatus, Status};
use nvmelag_core::text::{self, grouped};

/// In a sentence, a mount point is cut to this. Those of containers run to hundreds of characters.
const MOUNT_WIDTH: usize = 40;
/// A namespace with more paths than this has them counted, not named.
const PATHS_NAMED: usize = 3;

/// A cgroup's path is cut to this. A pod's is shorter, and the kernel allows 4,096 bytes.
const CGROUP_WIDTH: usize = 240;

pub fn cgroup_path(cgroup: &Cgroup) -> String {
    cut_middle(cgroup.as_str(), CGROUP_WIDTH)
}

/// `nqn.a at 10.0.0.1`, as far as that is known.
pub fn initiator(hostnqn: Option<&str>, address: Option<IpAddr>) -> Option<String> {
    match (hostnqn, address) {
        (Some(hostnqn), Some(address)) => Some(format!("{hostnqn} at {address}")),
        (Some(hostnqn), None) => Some(hostnqn.to_owned()),
        (None, address) => address.map(|address| address.to_string()),
    }
}

/// What one disk is called.
#[derive(Clone, Copy)]
pub struct DiskName<'a> {
    pub namespace: &'a str,
    /// Only under multipath.
    pub path: Option<&'a str>,
    pub mounts: &'a [String],
}

impl<'a> From<&'a Device> for DiskName<'a> {
    fn from(device: &'a Device) -> Self {
        Self::new(&device.name, &device.namespace, &device.mounts)
    }
}

impl<'a> From<&'a DeviceStatus> for DiskName<'a> {
    fn from(device: &'a DeviceStatus) -> Self {
        Self::new(&device.name, &device.namespace, &device.mounts)
    }
}

impl<'a> DiskName<'a> {
    fn new(name: &'a str, namespace: &'a str, mounts: &'a [String]) -> Self {
        if namespace.is_empty() || namespace == name {
            Self { namespace: name, path: None, mounts }
        } else {
            Self { namespace, path: Some(name), mounts }
        }
    }

    /// The shortest mount point, which is the likeliest to be no bind mount, and how many others there are.
    fn mount(self) -> Option<String> {
        let shortest = cut_middle(self.mounts.iter().min_by_key(|mount| mount.len())?, MOUNT_WIDTH);
        Some(match self.mounts.len() - 1 {
            0 => shortest,
            others => format!("{shortest} +{others}"),
        })
    }

    /// `nvme1n1 on /data`.
    pub fn volume(self) -> String {
        match self.mount() {
            Some(mount) => format!("{} on {mount}", self.namespace),
            None => self.namespace.to_owned(),
        }
    }

    /// `nvme1n1 on /data (path nvme1c2n1)`.
    pub fn full(self) -> String {
        with_paths(self.volume(), self.path.as_slice())
    }

    /// `nvme1n1 (path nvme1c2n1)`.
    pub fn short(self) -> String {
        with_paths(self.namespace.to_owned(), self.path.as_slice())
    }

    /// `path nvme1c2n1 of nvme1n1 on /data`, where it matters that only this path is meant.
    pub fn path_first(self) -> String {
        match self.path {
            Some(path) => format!("path {path} of {}", self.volume()),
            None => self.volume(),
        }
    }

    /// For the columns `device`, `path` and `mount`.
    pub fn cells(self) -> Vec<String> {
        let path = self.path.unwrap_or_default();
        vec![self.namespace.to_owned(), path.to_owned(), self.mount().unwrap_or_default()]
    }
}

fn with_paths(volume: String, paths: &[&str]) -> String {
    match paths {
        [] => volume,
        [path] => format!("{volume} (path {path})"),
        _ if paths.len() <= PATHS_NAMED => format!("{volume} (paths {})", paths.join(", ")),
        _ => format!("{volume} ({} paths)", paths.len()),
    }
}

/// `a, b and 3 more`.
pub fn first_few(items: &[String], limit: usize) -> String {
    let shown = text::join(items.iter().take(limit), ", ");
    match items.len().saturating_sub(limit) {
        0 => shown,
        more => format!("{shown} and {} more", grouped(more as u64)),
    }
}

/// One host's disks, by the names that incidents and events use.
pub struct Names<'a> {
    host: &'a str,
    disks: HashMap<&'a str, DiskName<'a>>,
    /// By cgroup.
    tenants: HashMap<&'a str, &'a TenantReport>,
}

impl<'a> Names<'a> {
    pub fn of_report(report: &'a Report) -> Self {
        let tenants = report.devices.iter().flat_map(DeviceReport::tenants);
        Self {
            tenants: tenants.map(|tenant| (tenant.cgroup.as_str(), tenant)).collect(),
            ..Self::new(&report.host, report.devices.iter().map(|each| DiskName::from(&*each.device)))
        }
    }

    pub fn of_status(status: &'a Status) -> Self {
        Self::new(&status.host, status.devices.iter().map(DiskName::from))
    }

    /// Every culprit and affected device is then named with its host.
    pub fn of_no_host() -> Self {
        Self::new("", std::iter::empty())
    }

    /// The same, with the names of these hosts' tenants.
    pub fn of_hosts(reports: impl Iterator<Item = &'a Report>) -> Self {
        Self {
            tenants: reports.flat_map(|report| Self::of_report(report).tenants).collect(),
            ..Self::of_no_host()
        }
    }

    fn new(host: &'a str, all: impl Iterator<Item = DiskName<'a>>) -> Self {
        let mut disks = HashMap::new();
        for disk in all {
            disks.insert(disk.namespace, DiskName { path: None, ..disk });
            if let Some(path) = disk.path {
                disks.insert(path, disk);
            }
        }
        Self { host, disks, tenants: HashMap::new() }
    }

    /// A name that is not known stands for itself.
    pub fn disk(&self, name: &'a str) -> DiskName<'a> {
        self.disks.get(name).copied().unwrap_or(DiskName::new(name, name, &[]))
    }

    /// What people call a cgroup, or else its path.
    pub fn tenant(&self, cgroup: &str) -> String {
        cut_middle(self.tenants.get(cgroup).map_or(cgroup, |tenant| &tenant.name), CGROUP_WIDTH)
    }

    /// One entry for each namespace, with its paths together, in the order of `names`.
    pub fn volumes(&self, names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
        let mut volumes: Vec<(DiskName, Vec<&str>)> = Vec::new();
        let mut positions = HashMap::new();
        for name in names {
            let disk = self.disk(name);
            let position = *positions.entry(disk.namespace).or_insert(volumes.len());
            if position == volumes.len() {
                volumes.push((disk, Vec::new()));
            }
            volumes[position].1.extend(disk.path);
        }
        volumes.into_iter().map(|(disk, paths)| with_paths(disk.volume(), &paths)).collect()
    }

    /// This host's by namespace, and then one entry for each other host.
    pub fn affected(&self, affected: &'a [AffectedReport]) -> Vec<String> {
        let own = affected.iter().filter(|each| each.host == self.host);
        let others = affected.chunk_by(|a, b| a.host == b.host).filter(|same| same[0].host != self.host);
        let mut all = self.volumes(own.map(|each| each.device.as_str()));
        all.extend(others.map(|same| {
            let devices: Vec<String> = same.iter().map(|each| each.device.clone()).collect();
            format!("{} ({})", same[0].host, first_few(&devices, PATHS_NAMED))
        }));
        all
    }

    /// `path nvme1c2n1 of nvme1n1 on /data`, `port eth0`.
    pub fn culprit(&self, culprit: &'a CulpritReport) -> String {
        let CulpritReport { kind, name, host, part } = culprit;
        if let Some(host) = host
            && host != self.host
            && *kind != CulpritKind::Host
        {
            let whole = match name {
                _ if name.is_empty() => format!("a {kind} of host {host}"),
                _ if name == host => format!("{kind} {name}"),
                _ if *kind == CulpritKind::Tenant => format!("{kind} {} of host {host}", self.tenant(name)),
                _ => format!("{kind} {name} of host {host}"),
            };
            return part
                .iter()
                .fold(whole, |whole, part| format!("{whole}, at its {} {}", part.kind, part.name));
        }
        if *kind == CulpritKind::Tenant {
            return format!("{kind} {}", self.tenant(name));
        }
        if !matches!(kind, CulpritKind::Device | CulpritKind::Path) {
            return format!("{kind} {name}");
        }
        let disk = self.disk(name);
        if disk.path.is_some() { disk.path_first() } else { format!("{kind} {}", disk.volume()) }
    }
}
