//! The blk-mq disks that exist now.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::mounts::Mounts;
use super::{fibre_channel, net, pcie, rdma, stack, sysfs};
use crate::clock;
use nvmelag_core::model::{AnaState, Controller, Device, DiskId, Moment, Nanos, Transport, Unusable};
use nvmelag_core::order::IntoOrdered;
use nvmelag_core::settings::TraceConfig;

/// Routes, mounts, schedulers and queue sizes can change under a disk, but seldom do.
const DESCRIPTION_LASTS: Nanos = Nanos::secs(10);

/// A disk as it was at the last look.
#[derive(Clone)]
pub struct Disk {
    pub device: Arc<Device>,
    /// An unused loop device, for example.
    pub is_empty: bool,
    pub unusable: Option<Unusable>,
    /// Whether the end of a command's send means that the target's NIC has acknowledged it.
    pub has_acknowledgements: bool,
    described: Moment,
}

impl Disk {
    pub fn is_traced(&self, config: &TraceConfig) -> bool {
        !self.is_empty && config.selects(&self.device)
    }
}

/// A disk's folder in sysfs.
pub fn folder(name: &str) -> PathBuf {
    Path::new("/sys/block").join(name)
}

/// Whether a disk is still there, and has a hardware queue of this number.
pub fn has_queue(id: DiskId, name: &str, number: usize) -> bool {
    let folder = folder(name);
    folder.join(format!("mq/{number}")).exists()
        && sysfs::parse::<u64>(folder.join("diskseq")).is_some_and(|sequence| DiskId(sequence as u32) == id)
}

/// Whether the kernel has been told to keep no statistics of a disk, and so no start times.
pub fn has_iostats_off(name: &str) -> bool {
    sysfs::parse(folder(name).join("queue/iostats")) == Some(0)
}

/// Whether some namespace is under NVMe multipath.
pub fn has_hidden_path() -> bool {
    sysfs::list("/sys/block").iter().any(|name| namespace_of(name) != *name)
}

/// `nvme1n3` for the hidden path `nvme1c2n3`. Nothing but the name links the two.
fn namespace_of(name: &str) -> String {
    let parts = name.strip_prefix("nvme").and_then(|rest| {
        let (subsystem, rest) = rest.split_once('c')?;
        Some((subsystem, rest.split_once('n')?.1))
    });
    parts.map_or_else(|| name.to_owned(), |(subsystem, namespace)| format!("nvme{subsystem}n{namespace}"))
}

fn cntlid(name: &str) -> Option<u16> {
    nvme_text(name, "device/cntlid")?.parse().ok()
}

fn describe(name: &str, mounts: &BTreeMap<String, Vec<String>>, paths: &mut net::Paths) -> Device {
    let disk = folder(name);
    let mut device = Device {
        model: sysfs::text(disk.join("device/model")),
        scheduler: sysfs::choice(disk.join("queue/scheduler")),
        hardware_queues: Some(sysfs::list(disk.join("mq")).len() as u32),
        queue_capacity: sysfs::parse(disk.join("queue/nr_requests")),
        io_timeout_ns: sysfs::parse::<u32>(disk.join("queue/io_timeout"))
            .map(|millis| Nanos::millis(millis.into())),
        ..Device::named(name)
    };
    if let Some(transport) = nvme_text(name, "device/transport") {
        device.namespace = namespace_of(name);
        device.controller = sysfs::link_name(disk.join("device"));
        device.transport = transport.parse().unwrap_or(Transport::Other);
        device.address = sysfs::text(disk.join("device/address"));
        device.nqn = sysfs::text(disk.join("device/subsysnqn"));
        device.nsid = sysfs::parse(disk.join("nsid"));
        device.cntlid = cntlid(name);
        device.hostnqn = sysfs::text(disk.join("device/hostnqn"));
        device.keep_alive_ns =
            sysfs::parse(disk.join("device/kato")).filter(|&kato| kato > 0).map(Nanos::secs);
        device.firmware = sysfs::text(disk.join("device/firmware_rev"));
        device.power_saving =
            (device.transport == Transport::Pcie).then(|| pcie::power_saving(&disk.join("device")));
        paths.place(&mut device);
        if device.transport == Transport::Rdma && device.source_ip().is_none() {
            device.rdma_source = paths.rdma_source(&device);
        }
    }
    device.fc_host = fibre_channel::host_of(Path::new(fibre_channel::CLASS), &device, &disk);
    device.mounts = mounts.get(&device.namespace).cloned().unwrap_or_default();
    device.volumes = stack::volumes_on(&device.namespace);
    device
}

/// A file that only an NVMe disk has, or that means something else on others.
fn nvme_text(name: &str, file: &str) -> Option<String> {
    if name.starts_with("nvme") { sysfs::text(folder(name).join(file)) } else { None }
}

fn why_unusable(name: &str, ana_state: Option<&str>) -> Option<Unusable> {
    match nvme_text(name, "device/state") {
        Some(state) if state != Controller::LIVE => Some(Unusable::Controller(state)),
        _ => ana_state.filter(|state| !state.ends_with("optimized")).map(|state| Unusable::Ana(state.into())),
    }
}

/// The states in which SCSI sends a disk nothing because it cannot be reached.
fn why_scsi_has_failed(name: &str) -> Option<Unusable> {
    let state = sysfs::text(folder(name).join("device/state"))?;
    (state.ends_with("offline") || state.ends_with("blocked"))
        .then(|| Unusable::Failed(format!("SCSI device {state}")))
}

/// Keeps what a new description cannot know.
fn renew(mut device: Device, earlier: &Device) -> Device {
    device.priority = earlier.priority;
    device.hardware_id.clone_from(&earlier.hardware_id);
    // A link that is down takes its routes along, just when the path's port matters most.
    if device.interface.is_none() {
        device.interface.clone_from(&earlier.interface);
        device.ports.clone_from(&earlier.ports);
        device.rdma_source = earlier.rdma_source;
    }
    device
}

/// Whether a description that is not old has been overtaken by a reconnect.
fn has_reconnected(known: &Disk) -> bool {
    if known.device.hostnqn.is_none() {
        return false;
    }
    let was_down = matches!(known.unusable, Some(Unusable::Controller(_)));
    // A reconnect may begin and end between two looks.
    cntlid(&known.device.name).is_some_and(|cntlid| was_down || Some(cntlid) != known.device.cntlid)
}

/// Ties dm-multipath devices to their paths. It is done at each look and for all at once, since a device
/// that seems to have only some of its paths has lost its redundancy.
fn link_multipath(disks: &mut BTreeMap<DiskId, Disk>, has_dm: bool) {
    let mut members: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for disk in disks.values_mut() {
        let head = if has_dm { stack::multipath_above(&disk.device.namespace) } else { None };
        if let Some(head) = &head {
            members.entry(head.clone()).or_default().push(disk.device.name.clone());
            disk.unusable = disk.unusable.take().or_else(|| why_scsi_has_failed(&disk.device.name));
        }
        if head != disk.device.member_of {
            Arc::make_mut(&mut disk.device).member_of = head;
        }
    }
    for disk in disks.values_mut() {
        let members = members.remove(&disk.device.name).unwrap_or_default();
        if members != disk.device.members {
            Arc::make_mut(&mut disk.device).members = members;
        }
    }
}

/// Marks the paths that take I/O only for want of an optimized one.
fn mark_detours(disks: &mut BTreeMap<DiskId, Disk>) {
    let serves_as = |disk: &Disk, state| disk.unusable.is_none() && disk.device.ana_state == Some(state);
    let optimized = disks.values().filter(|disk| serves_as(disk, AnaState::Optimized));
    let well_served: BTreeSet<String> = optimized.map(|disk| disk.device.head().to_owned()).into_set();
    for disk in disks.values_mut() {
        let lacks = serves_as(disk, AnaState::NonOptimized) && !well_served.contains(disk.device.head());
        if lacks != disk.device.lacks_optimized_path {
            Arc::make_mut(&mut disk.device).lacks_optimized_path = lacks;
        }
    }
}

/// Every disk, newly described.
pub fn all() -> BTreeMap<DiskId, Disk> {
    scan(&BTreeMap::new(), clock::moment())
}

/// Looks at every disk. Descriptions are taken from `known` while they are fresh.
pub fn scan(known: &BTreeMap<DiskId, Disk>, now: Moment) -> BTreeMap<DiskId, Disk> {
    let mounts = LazyCell::new(|| Mounts::read().by_disk());
    let mut paths = net::Paths::default();
    let mut disks = BTreeMap::new();
    let names = sysfs::list("/sys/block");
    let has_dm = names.iter().any(|name| name.starts_with("dm-"));
    for name in names {
        let folder = folder(&name);
        if !folder.join("mq").exists() {
            continue;
        }
        // Before Linux 5.15 nothing is traced, and the folder's inode tells one disk from the next as well.
        let inode = || folder.metadata().ok().map(|found| found.ino());
        let Some(sequence) = sysfs::parse::<u64>(folder.join("diskseq")).or_else(inode) else { continue };
        let id = DiskId(sequence as u32);
        let ana_state = nvme_text(&name, "ana_state");
        let unusable = why_unusable(&name, ana_state.as_deref());
        // A controller that is down has no connection to tell its source address.
        let is_down = matches!(unusable, Some(Unusable::Controller(_)));
        let (mut device, described) = match known.get(&id) {
            Some(known)
                if is_down || (now - known.described < DESCRIPTION_LASTS && !has_reconnected(known)) =>
            {
                (known.device.clone(), known.described)
            }
            Some(known) => (Arc::new(renew(describe(&name, &mounts, &mut paths), &known.device)), now),
            None => (Arc::new(describe(&name, &mounts, &mut paths)), now),
        };
        let ana_state = ana_state.and_then(|state| state.parse().ok());
        if ana_state != device.ana_state {
            Arc::make_mut(&mut device).ana_state = ana_state;
        }
        let is_empty = sysfs::parse::<u64>(folder.join("size")) == Some(0);
        let has_acknowledgements = match known.get(&id) {
            Some(known) if known.described == described => known.has_acknowledgements,
            _ => device.transport == Transport::Rdma && !rdma::may_be_iwarp(device.interface.as_deref()),
        };
        disks.insert(id, Disk { device, is_empty, unusable, has_acknowledgements, described });
    }
    link_multipath(&mut disks, has_dm);
    mark_detours(&mut disks);
    disks
}

/// The kernel's own statistics of a disk, since it appeared.
#[derive(Debug, PartialEq)]
pub struct Statistics {
    pub in_flight: u64,
    /// Reads, writes, discards and flushes.
    pub ended: u64,
    /// The times of those requests together.
    pub spent: Nanos,
    pub reads: u64,
    pub flushes: u64,
    /// Read and written.
    pub bytes: u64,
}

impl Statistics {
    pub fn of(name: &str) -> Option<Self> {
        Self::parse(&sysfs::text(folder(name).join("stat"))?)
    }

    fn parse(stat: &str) -> Option<Self> {
        let fields: Vec<u64> = stat.split_whitespace().map_while(|field| field.parse().ok()).collect();
        let sum = |places: &[usize]| places.iter().filter_map(|&place| fields.get(place)).sum::<u64>();
        Some(Self {
            in_flight: *fields.get(8)?,
            ended: sum(&[0, 4, 11, 15]),
            spent: Nanos::millis(sum(&[3, 7, 14, 16])),
            reads: sum(&[0]),
            flushes: sum(&[15]),
            bytes: sum(&[2, 6]) * 512,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statistics_are_found_by_position() {
        let stat = "  1 9 8 9   20 9 16 9   3 9 9   400 9 64 9   5000 9";
        assert_eq!(
            Statistics::parse(stat),
            Some(Statistics {
                in_flight: 3,
                ended: 5421,
                spent: Nanos::millis(36),
                reads: 1,
                flushes: 5000,
                bytes: 12_288
            })
        );
        assert_eq!(Statistics::parse("1 2 3"), None);
    }

    #[test]
    fn a_hidden_path_belongs_to_the_namespace_without_its_controller_part() {
        assert_eq!(["nvme12c30n4", "nvme0n1", "sdc"].map(namespace_of), ["nvme12n4", "nvme0n1", "sdc"]);
    }
}
