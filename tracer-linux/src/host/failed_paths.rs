//! The paths that dm-multipath has failed, by itself or for multipathd.
//!
//! sysfs does not show them, and dm's status needs `CAP_SYS_ADMIN`. Anyone may listen to its uevents.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::io::Errno;
use rustix::net::netlink::{self, SocketAddrNetlink};
use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType};

use super::disks::Disk;
use super::sysfs;
use nvmelag_core::model::{DiskId, Unusable};

/// The group to which the kernel sends its uevents.
const KERNEL_GROUP: u32 = 1;
/// A uevent is at most 2 KiB, after a line with its path.
const MESSAGE_BYTES: usize = 8192;

/// What a uevent says of a dm device. A path is given as `major:minor`.
#[derive(Debug, PartialEq)]
enum Change<'a> {
    Failed(&'a str),
    Reinstated(&'a str),
    /// It was resumed, perhaps with a new table, in which every path starts as active.
    Reset,
}

/// With the dm device's name.
fn parse(message: &str) -> Option<(&str, Change<'_>)> {
    let value = |key: &str| message.split('\0').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
    let name = value("DEVNAME").filter(|name| name.starts_with("dm-"))?;
    let change = match value("DM_ACTION") {
        Some("PATH_FAILED") => Change::Failed(value("DM_PATH")?),
        Some("PATH_REINSTATED") => Change::Reinstated(value("DM_PATH")?),
        // `udevadm trigger` changes nothing.
        None if value("SYNTH_UUID").is_none() => Change::Reset,
        _ => return None,
    };
    Some((name, change))
}

fn disk_numbered(number: &str) -> Option<DiskId> {
    let sequence: u64 = sysfs::parse(Path::new("/sys/dev/block").join(number).join("diskseq"))?;
    Some(DiskId(sequence as u32))
}

fn listen() -> Result<OwnedFd, Errno> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket =
        net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, Some(netlink::KOBJECT_UEVENT))?;
    net::bind(&socket, &SocketAddrNetlink::new(0, KERNEL_GROUP))?;
    Ok(socket)
}

/// Follows the failures from its start on. It never waits.
pub struct FailedPaths {
    socket: Option<OwnedFd>,
    /// With the dm device that has failed each.
    failed: BTreeMap<DiskId, String>,
}

impl FailedPaths {
    pub fn follow() -> Self {
        let socket = listen().inspect_err(|error| log::debug!("cannot listen to uevents: {error}")).ok();
        Self { socket, failed: BTreeMap::new() }
    }

    fn receive(&mut self) {
        let Some(socket) = &self.socket else { return };
        let mut buffer = [0; MESSAGE_BYTES];
        let mut has_lost_some = false;
        loop {
            let length = match net::recv(socket, &mut buffer, RecvFlags::empty()) {
                Ok((length, _)) => length,
                Err(Errno::NOBUFS) => {
                    has_lost_some = true;
                    continue;
                }
                Err(_) => break,
            };
            match parse(&String::from_utf8_lossy(&buffer[..length])) {
                Some((dm, Change::Failed(path))) => {
                    self.failed.extend(disk_numbered(path).map(|id| (id, dm.into())));
                }
                Some((_, Change::Reinstated(path))) => {
                    _ = disk_numbered(path).map(|id| self.failed.remove(&id));
                }
                Some((dm, Change::Reset)) => self.failed.retain(|_, holder| holder != dm),
                None => {}
            }
        }
        // A path whose return was missed would be reported as lost for ever.
        if has_lost_some {
            self.failed.clear();
        }
    }

    /// Makes the failed paths among `disks` unusable.
    pub fn mark(&mut self, disks: &mut BTreeMap<DiskId, Disk>) {
        self.receive();
        for (id, dm) in &self.failed {
            if let Some(disk) = disks.get_mut(id).filter(|disk| disk.device.member_of.as_ref() == Some(dm)) {
                disk.unusable.get_or_insert_with(|| Unusable::Failed("failed by dm-multipath".into()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_changes_of_dm_devices_count() {
        let failed =
            "change@/devices/virtual/block/dm-3\0DM_ACTION=PATH_FAILED\0DM_PATH=8:32\0DEVNAME=dm-3\0";
        assert_eq!(parse(failed), Some(("dm-3", Change::Failed("8:32"))));
        assert_eq!(parse("ACTION=change\0DM_COOKIE=1\0DEVNAME=dm-3\0"), Some(("dm-3", Change::Reset)));
        assert_eq!(parse("ACTION=change\0SYNTH_UUID=0\0DEVNAME=dm-3\0"), None);
        assert_eq!(parse("ACTION=change\0DEVNAME=sda\0"), None);
    }
}
