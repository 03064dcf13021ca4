//! The condition of arrays and thin pools.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::time::Duration;

use crate::host::volumes::array_states;
use crate::host::{disks, stack, sysfs};
use crate::timed_task::TimedTask;
use nvmelag_core::audit::description::VolumeCondition;
use nvmelag_core::model::{Volume, VolumeState};
use nvmelag_core::text;

/// A pool's status waits for its lock, which a commit to a stalled disk can hold.
const STATUS_TIMEOUT: Duration = Duration::from_secs(3);
const DM_TABLE_STATUS: libc::Ioctl = libc::_IOWR::<[u8; 312]>(0xfd, 12);
/// Without this, asking for a pool's status commits its metadata.
const DM_NOFLUSH_FLAG: u32 = 1 << 11;

/// `struct dm_ioctl`, followed by the first `struct dm_target_spec` of the answer and its text.
#[repr(C, align(8))]
struct StatusRequest {
    version: [u32; 3],
    data_size: u32,
    data_start: u32,
    target_count: u32,
    open_count: u32,
    flags: u32,
    unused: [u32; 4],
    name: [u8; 128],
    uuid: [u8; 136],
    extent: [u64; 3],
    target_type: [u8; 16],
    status: [u8; 1024],
}

/// The type and the status of a dm device's first target. It needs `CAP_SYS_ADMIN`.
fn dm_status(label: &str) -> Option<(String, String)> {
    let control = File::open("/dev/mapper/control").ok()?;
    // SAFETY: the struct holds only numbers.
    let mut request: StatusRequest = unsafe { std::mem::zeroed() };
    (request.version[0], request.flags) = (4, DM_NOFLUSH_FLAG);
    request.data_size = size_of::<StatusRequest>() as u32;
    request.name.get_mut(..label.len())?.copy_from_slice(label.as_bytes());
    // SAFETY: the kernel reads and writes at most `data_size` bytes of `request`.
    let result = unsafe { libc::ioctl(control.as_raw_fd(), DM_TABLE_STATUS, &raw mut request) };
    (result == 0).then(|| (text::from_c(&request.target_type), text::from_c(&request.status)))
}

/// `None` unless it is a thin pool or an array. The formats are in the kernel's `admin-guide/device-mapper`.
fn parse_status(kind: &str, status: &str) -> Option<VolumeCondition> {
    let ratio = |blocks: &str| {
        let (used, all) = blocks.split_once('/')?;
        Some(used.parse::<f64>().ok()? / all.parse::<f64>().ok().filter(|&all| all > 0.0)?)
    };
    let of = |state| VolumeCondition { state: Some(state), ..VolumeCondition::default() };
    Some(match (kind, &status.split(' ').collect::<Vec<_>>()[..]) {
        ("thin-pool", [_, metadata, data, _, mode, ..]) => VolumeCondition {
            data_used_ratio: ratio(data),
            metadata_used_ratio: ratio(metadata),
            ..of(match *mode {
                "out_of_data_space" => VolumeState::OutOfDataSpace,
                "ro" => VolumeState::ReadOnly,
                _ => VolumeState::Active,
            })
        },
        ("thin-pool", ["Fail" | "Error"]) => of(VolumeState::Failed),
        ("raid", [_, _, health, _, action, ..]) => of(match *action {
            "recover" => VolumeState::Rebuilding,
            _ if health.contains(['D', '-']) => VolumeState::Degraded,
            "check" | "repair" => VolumeState::Checking,
            "resync" => VolumeState::Resyncing,
            "reshape" => VolumeState::Reshaping,
            _ => VolumeState::Active,
        }),
        _ => return None,
    })
}

/// Each array and thin pool whose state can be read, and each volume that is suspended.
pub fn conditions() -> Vec<VolumeCondition> {
    static TASK: std::sync::LazyLock<TimedTask> = std::sync::LazyLock::new(TimedTask::default);
    let condition = |Volume { name, label }| {
        let of = |state| VolumeCondition { state, ..VolumeCondition::default() };
        let found = if name.starts_with("md") {
            of(array_states(&name).last().copied())
        } else if sysfs::parse(disks::folder(&name).join("dm/suspended")) == Some(1) {
            of(Some(VolumeState::Suspended))
        } else {
            // A pool has its data and its metadata, and an array has its members.
            let label =
                label.clone().filter(|_| sysfs::list(disks::folder(&name).join("slaves")).len() > 1)?;
            let (kind, status) = TASK.run(STATUS_TIMEOUT, move || dm_status(&label))??;
            parse_status(&kind, &status)?
        };
        Some(VolumeCondition { name, label, ..found })
    };
    sysfs::list("/sys/block").iter().filter_map(|name| stack::volume(name)).filter_map(condition).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_gives_a_pools_space_and_an_arrays_missing_member() {
        let pool = "0 512/2048 8/8 - out_of_data_space discard_passdown queue_if_no_space - 512 ";
        let pool = parse_status("thin-pool", pool).unwrap();
        assert_eq!(
            (pool.state, pool.data_used_ratio, pool.metadata_used_ratio),
            (Some(VolumeState::OutOfDataSpace), Some(1.0), Some(0.25))
        );
        let array = parse_status("raid", "raid1 2 AD 2048/2048 idle 0 0 -").unwrap();
        assert_eq!(array.state, Some(VolumeState::Degraded));
        assert_eq!(parse_status("striped", "2 8:0 8:16 1 AA"), None);
        assert_eq!(std::mem::offset_of!(StatusRequest, extent), 312);
    }
}
