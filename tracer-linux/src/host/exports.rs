//! What this host exports as an NVMe target.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use nvmelag_core::model::{Backing, Device, Initiator, Nsid};
use nvmelag_core::order::IntoOrdered;
use rustix::fs::{major, minor};

use super::mounts::{Mount, Mounts};
use super::net::Paths;
use super::{stack, sysfs};

const SUBSYSTEMS: &str = "/sys/kernel/config/nvmet/subsystems";

/// A device's major and minor number.
pub type DeviceNumber = (u32, u32);

/// What lies under a namespace's block device or file. `device` is that block device, or the one of the
/// file's file system. It looks at neither `path` nor `/dev`, which may be stalled or hidden.
pub fn backing(path: String, device: Option<DeviceNumber>) -> Backing {
    let disk = device
        .and_then(|(major, minor)| stack::disk_at(Path::new(&format!("/sys/dev/block/{major}:{minor}"))));
    let disks = if let Some(disk) = disk {
        stack::lowest(stack::downwards(&disk))
    } else {
        // A btrfs has a made-up number. Any other that has one lies on no disk, whatever a sandbox has mounted there.
        let mounts = Mounts::read();
        let mount =
            mounts.holding(Path::new(&path)).filter(|mount| device.is_none() || mount.file_system == "btrfs");
        stack::lowest(mount.map(Mount::disks).unwrap_or_default())
    };
    Backing { path, disks }
}

/// The namespaces of each subsystem as they are configured, by its NQN. Empty without the kernel's target.
pub fn backings() -> BTreeMap<String, BTreeMap<Nsid, Arc<Backing>>> {
    let namespaces_of = |nqn: String| {
        let folder = Path::new(SUBSYSTEMS).join(&nqn).join("namespaces");
        let namespace = |name: String| {
            let path = sysfs::text(folder.join(&name).join("device_path"))?;
            let node = path.starts_with("/dev/").then(|| fs::metadata(&path).ok()).flatten();
            let device = node.map(|node| (major(node.rdev()), minor(node.rdev())));
            Some((Nsid(name.parse().ok()?), Arc::new(backing(path, device))))
        };
        (nqn, sysfs::list(&folder).into_iter().filter_map(namespace).into_map())
    };
    sysfs::list(SUBSYSTEMS).into_iter().map(namespaces_of).into_map()
}

/// Sets `interface` and `ports`. `scope` is the interface of a link-local address, by its index.
pub fn place(initiator: &mut Initiator, scope: Option<u32>) {
    let (Some(transport), Some(own), Some(far)) =
        (initiator.transport, initiator.address, initiator.host_address)
    else {
        return;
    };
    // Responses leave as the commands of a path to the initiator would.
    let mut address = format!("traddr={far},host_traddr={}", own.ip());
    if let Some(index) = scope {
        let _ = write!(address, ",host_iface={index}");
    }
    let mut way_back = Device { transport, address: Some(address), ..Device::default() };
    Paths::default().place(&mut way_back);
    (initiator.interface, initiator.ports) = (way_back.interface, way_back.ports);
}
