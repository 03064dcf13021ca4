//! From a file system's device number to its mount point and all that it lies on. It never touches the file system.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use nvmelag_core::model::{DiskId, FileSystem};
use nvmelag_core::settings::TraceConfig;

use super::disks::{self, Disk};
use super::mounts::Mounts;
use super::{stack, sysfs};

/// A `dev_t` as the kernel holds it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceNumber(pub u32);

impl fmt::Display for DeviceNumber {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const MINOR_BITS: u32 = 20;
        write!(f, "{}:{}", self.0 >> MINOR_BITS, self.0 % (1 << MINOR_BITS))
    }
}

/// A file system, and where its I/O goes.
pub struct Stack {
    pub file_system: FileSystem,
    /// The dm or md device that it is on, unless that has requests of its own.
    pub volume: Option<DiskId>,
    pub disks: Vec<DiskId>,
    /// Whether the kernel stamps the requests of all those disks.
    pub has_start_times: bool,
    pub is_traced: bool,
}

fn is_volume(name: &str) -> bool {
    (name.starts_with("dm-") || name.starts_with("md")) && !disks::folder(name).join("mq").exists()
}

pub fn has_volumes() -> bool {
    sysfs::list("/sys/block").iter().any(|name| is_volume(name))
}

/// Reads each file system's description once, so keep it only for a moment.
pub struct FileSystems<'a> {
    disks: &'a BTreeMap<DiskId, Disk>,
    config: &'a TraceConfig,
    mounts: Option<Mounts>,
    known: BTreeMap<DeviceNumber, Stack>,
}

impl<'a> FileSystems<'a> {
    pub fn new(disks: &'a BTreeMap<DiskId, Disk>, config: &'a TraceConfig) -> Self {
        Self { disks, config, mounts: None, known: BTreeMap::new() }
    }

    pub fn on(&mut self, number: DeviceNumber) -> &Stack {
        self.known.entry(number).or_insert_with(|| {
            let number = number.to_string();
            let mount = self.mounts.get_or_insert_with(Mounts::read).of_device(&number);
            let folder = Path::new("/sys/dev/block").join(&number);
            let top = stack::disk_at(&folder);
            let mut below: Vec<String> = match &top {
                Some(top) => stack::downwards(top),
                None => mount.iter().flat_map(|mount| mount.disks()).collect(),
            };
            let disks: Vec<_> =
                self.disks.iter().filter(|(_, disk)| below.contains(&disk.device.namespace)).collect();
            let paths = disks.iter().map(|(_, disk)| &disk.device).filter(|device| device.is_multipath());
            below.extend(paths.map(|device| device.name.clone()));
            let volume = top.filter(|top| is_volume(top));
            let sequence_number =
                volume.and_then(|name| sysfs::parse::<u64>(disks::folder(&name).join("diskseq")));
            Stack {
                file_system: FileSystem {
                    device: sysfs::link_name(&folder).unwrap_or(number),
                    mount: mount.map(|mount| mount.point.clone()),
                    below,
                },
                volume: sequence_number.map(|number| DiskId(number as u32)),
                has_start_times: !disks.iter().any(|(_, disk)| disks::has_iostats_off(&disk.device.name)),
                is_traced: disks.iter().any(|(_, disk)| disk.is_traced(self.config))
                    || disks.is_empty() && self.config.devices.is_everything(),
                disks: disks.into_iter().map(|(&id, _)| id).collect(),
            }
        })
    }
}
