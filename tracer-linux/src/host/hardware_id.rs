//! Tells a drive from the one that it has replaced, and knows it again under another name.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use sha2::{Digest, Sha256};

use super::disks::{self, Disk};
use super::sysfs;
use crate::timed_task::TimedTask;
use nvmelag_core::model::{Device, DeviceActivity, DiskId, HardwareId, Transport};

/// How long one look waits for all its disks together, and the least that it waits for each.
const TIMEOUT: Duration = Duration::from_secs(2);
const LEAST_TIMEOUT: Duration = Duration::from_millis(20);

/// Where a disk's folder has its identifier, best first: for SCSI and SATA, MMC, dm, nbd and virtio.
const ID_FILES: [&str; 6] = ["device/wwid", "device/vpd_pg80", "device/cid", "dm/uuid", "backend", "serial"];

fn digest(parts: &[&str]) -> HardwareId {
    let digest = Sha256::digest(parts.join("\0"));
    HardwareId(format!("{digest:x}")[..16].to_owned())
}

/// A loop device's file. A file that is made anew under the same name is another, where that can be seen.
fn backing_file(folder: &Path) -> Option<String> {
    let path = sysfs::text(folder.join("loop/backing_file"))?;
    let offset = sysfs::text(folder.join("loop/offset"))?;
    let found = statx(CWD, &path, AtFlags::STATX_DONT_SYNC, StatxFlags::INO | StatxFlags::BTIME).ok();
    let inode = found.map(|file| (file.stx_ino, file.stx_btime.tv_sec, file.stx_btime.tv_nsec));
    let (number, seconds, nanos) = inode.unwrap_or_default();
    Some(format!("{path} {offset} {number} {seconds} {nanos}"))
}

/// What the disk at a folder of sysfs calls itself. A virtio disk is sent a request for it, so this can wait.
fn read(folder: &Path, transport: Transport) -> Option<String> {
    let text = |file: &str| sysfs::text(folder.join(file));
    if transport == Transport::Pcie {
        // The NQN will not do: drives of one make have been known to share it.
        let [serial, wwid, nsid] = ["device/serial", "wwid", "nsid"].map(text);
        return Some(format!("{} {} {}", serial?, wwid.unwrap_or_default(), nsid.unwrap_or_default()));
    }
    ID_FILES.into_iter().find_map(text).or_else(|| backing_file(folder))
}

/// A disk that tells nothing in time gets an id that holds until the next boot.
fn identify(id: DiskId, device: &Device, timeout: Duration) -> HardwareId {
    let (folder, transport) = (disks::folder(&device.name), device.transport);
    let answer = TimedTask::start(move || {
        let own = read(&folder, transport);
        // The name may have gone to another disk.
        let is_same = sysfs::parse::<u64>(folder.join("diskseq")).is_none_or(|seq| DiskId(seq as u32) == id);
        own.filter(|_| is_same)
    });
    match answer.recv_timeout(timeout) {
        Ok(Some(own)) => digest(&[device.model.as_deref().unwrap_or_default(), &own]),
        _ => digest(&[&super::boot_id().unwrap_or_default(), &id.0.to_string()]),
    }
}

/// Gives each disk of an interval its id, if it has none yet and is no fabric path. `known` keeps them.
///
/// The paths of one LUN share a WWID, and cheap drives may share a serial number. Those also go by their place.
pub fn assign(traced: &mut BTreeMap<DiskId, DeviceActivity>, known: &mut BTreeMap<DiskId, Disk>) {
    let lacks_id = |device: &Device| {
        device.hardware_id.is_none() && (device.nqn.is_none() || device.transport == Transport::Pcie)
    };
    let began = Instant::now();
    let mut found: BTreeMap<HardwareId, Vec<DiskId>> = BTreeMap::new();
    for (&id, disk) in traced.iter().filter(|(_, disk)| lacks_id(&disk.device)) {
        let timeout = TIMEOUT.saturating_sub(began.elapsed()).max(LEAST_TIMEOUT);
        found.entry(identify(id, &disk.device, timeout)).or_default().push(id);
    }
    for (own, holders) in found {
        let is_shared =
            holders.len() > 1 || known.values().any(|disk| disk.device.hardware_id.as_ref() == Some(&own));
        for id in holders {
            let Some(disk) = traced.get_mut(&id) else { continue };
            let place = disk.device.address.as_ref().unwrap_or(&disk.device.name);
            let own = Some(if is_shared { digest(&[&own.0, place]) } else { own.clone() });
            if let Some(known) = known.get_mut(&id) {
                Arc::make_mut(&mut known.device).hardware_id.clone_from(&own);
            }
            Arc::make_mut(&mut disk.device).hardware_id = own;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// What a mock of a disk's folder in sysfs gives.
    fn read_from(transport: Transport, files: &[(&str, &str)]) -> Option<String> {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        read(folder.path(), transport)
    }

    #[test]
    fn each_kind_of_disk_has_its_own_identifier_and_an_empty_one_is_none() {
        for file in ["device/wwid", "device/vpd_pg80", "dm/uuid", "serial"] {
            assert_eq!(read_from(Transport::Other, &[(file, "one\n")]).as_deref(), Some("one"));
            assert_eq!(read_from(Transport::Other, &[(file, "\n")]), None);
        }
        let nvme = |serial, nsid| read_from(Transport::Pcie, &[("device/serial", serial), ("nsid", nsid)]);
        assert!(nvme("a", "1") != nvme("b", "1") && nvme("a", "1") != nvme("a", "2"));
    }
}
