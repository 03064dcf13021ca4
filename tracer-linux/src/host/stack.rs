//! How dm and md devices lie on disks and on one another. All of it comes from sysfs, and waits for no disk.

use std::collections::BTreeSet;
use std::path::Path;

use super::{disks, sysfs};
use nvmelag_core::model::Volume;
use nvmelag_core::order::IntoOrdered;

/// Only the nearest of a disk's volumes are looked for. A volume group may have thousands.
const MOST_VOLUMES: usize = 64;

/// The name of the disk at a folder of sysfs, or of its disk if it is a partition.
pub fn disk_at(folder: &Path) -> Option<String> {
    let mut folder = folder.canonicalize().ok()?;
    if folder.join("partition").exists() {
        folder.pop();
    }
    Some(folder.file_name()?.to_string_lossy().into_owned())
}

/// All that `step` leads to from `start`, nearest first, with `start` itself. It stops at `most`.
fn reach(start: &str, most: usize, step: impl Fn(&str) -> Vec<String>) -> Vec<String> {
    let mut found = vec![start.to_owned()];
    let mut seen = BTreeSet::from([start.to_owned()]);
    let mut done = 0;
    while let Some(name) = found.get(done).filter(|_| found.len() < most) {
        let next = step(name);
        found.extend(next.into_iter().filter(|name| seen.insert(name.clone())));
        done += 1;
    }
    found.truncate(most);
    found
}

/// The disks directly under a volume.
pub(super) fn members(name: &str) -> Vec<String> {
    let folder = disks::folder(name).join("slaves");
    sysfs::list(&folder).iter().filter_map(|member| disk_at(&folder.join(member))).collect()
}

/// The volumes directly on a disk or on its partitions.
fn holders(name: &str) -> Vec<String> {
    let folder = disks::folder(name);
    let partitions = sysfs::list(&folder).into_iter().filter(|entry| entry.starts_with(name));
    let mut holders = sysfs::list(folder.join("holders"));
    holders.extend(partitions.flat_map(|partition| sysfs::list(folder.join(partition).join("holders"))));
    holders
}

/// A device and all under it, at every level. Under NVMe multipath, that ends at the namespace.
pub fn downwards(name: &str) -> Vec<String> {
    reach(name, usize::MAX, members)
}

/// Those of `devices` that lie on no other, in order.
pub fn lowest(devices: impl IntoIterator<Item = String>) -> Vec<String> {
    let is_lowest = |name: &String| disks::folder(name).exists() && members(name).is_empty();
    devices.into_iter().filter(is_lowest).into_set().into_iter().collect()
}

/// The volumes on a device, nearest first, with itself if it is one.
pub(super) fn volumes_on(name: &str) -> Vec<Volume> {
    reach(name, MOST_VOLUMES + 1, holders).iter().filter_map(|name| volume(name)).collect()
}

/// Nothing but udev's link tells an array's name.
fn array_label(name: &str) -> Option<String> {
    let folder = Path::new("/dev/md");
    sysfs::list(folder).into_iter().find(|link| sysfs::link_name(folder.join(link)).as_deref() == Some(name))
}

/// `None` unless it is a dm or md device.
pub(crate) fn volume(name: &str) -> Option<Volume> {
    let label = if name.starts_with("dm-") {
        sysfs::text(disks::folder(name).join("dm/name"))
    } else if name.starts_with("md") {
        array_label(name)
    } else {
        return None;
    };
    Some(Volume { name: name.to_owned(), label })
}

/// The kernel's name for what users call `mapper/vg-lv` or `vg/lv`. It needs no `/dev`, which a sandbox hides.
pub(super) fn volume_called(word: &str) -> Option<String> {
    let mut volumes = sysfs::list("/sys/block").into_iter().filter_map(|name| volume(&name));
    Some(volumes.find(|volume| volume.names().iter().any(|name| name == word))?.name)
}

/// The dm-multipath device that has a whole disk as a path. It holds its paths alone.
pub(super) fn multipath_above(name: &str) -> Option<String> {
    let [holder] = <[String; 1]>::try_from(sysfs::list(disks::folder(name).join("holders"))).ok()?;
    let folder = disks::folder(&holder);
    // No other dm device has a request queue. One that works on bios is known by what multipathd calls it.
    let is_multipath = folder.join("mq").exists()
        || sysfs::text(folder.join("dm/uuid")).is_some_and(|uuid| uuid.starts_with("mpath-"));
    is_multipath.then_some(holder)
}
