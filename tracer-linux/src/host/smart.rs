//! A local NVMe drive's temperature and thermal throttling.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use super::sysfs;
use nvmelag_core::guard::drive_health::{Health, Throttling};

const NVME_IOCTL_ADMIN_CMD: libc::Ioctl = 0xc048_4e41;

// Where the SMART log counts throttling: a word for the light kind, and then one for the heavy.
const THROTTLE_EVENTS_AT: usize = 216;
const THROTTLE_SECONDS_AT: usize = 224;

/// `struct nvme_passthru_cmd`.
#[repr(C)]
#[derive(Default)]
struct Command {
    opcode: u8,
    flags: [u8; 3],
    nsid: u32,
    unused: [u64; 2],
    data: u64,
    metadata_length: u32,
    data_length: u32,
    dwords: [u32; 6],
    timeout_ms: u32,
    result: u32,
}

fn parse(log: &[u8; 512]) -> Health {
    let word = |offset: usize| u64::from(u32::from_le_bytes(std::array::from_fn(|byte| log[offset + byte])));
    let both_kinds = |offset: usize| word(offset) + word(offset + 4);
    let kelvin = i16::from_le_bytes([log[1], log[2]]);
    Health {
        celsius: (kelvin > 0).then(|| kelvin - 273),
        throttling: Some(Throttling {
            events: both_kinds(THROTTLE_EVENTS_AT),
            seconds: both_kinds(THROTTLE_SECONDS_AT),
        }),
    }
}

/// Reads the SMART log, and holds the controller open for no longer than that.
pub fn read_log(controller: &str) -> io::Result<[u8; 512]> {
    const GET_LOG_PAGE: u8 = 0x02;
    const SMART: u32 = 0x02;
    /// Leaves a pending health event for whoever waits for it.
    const RETAIN_EVENT: u32 = 1 << 15;
    let file = File::open(Path::new("/dev").join(controller))?;
    let mut log = [0; 512];
    let mut command = Command {
        opcode: GET_LOG_PAGE,
        nsid: u32::MAX,
        data: log.as_mut_ptr() as u64,
        data_length: 512,
        dwords: [127 << 16 | RETAIN_EVENT | SMART, 0, 0, 0, 0, 0],
        ..Command::default()
    };
    // SAFETY: `command` has the layout that this ioctl expects, and points to 512 writable bytes.
    let status = unsafe { libc::ioctl(file.as_raw_fd(), NVME_IOCTL_ADMIN_CMD, &raw mut command) };
    match status {
        0 => Ok(log),
        ..0 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::other(format!("the drive answered with status {status:#x}"))),
    }
}

/// The kernel sends the same admin command for each read of the sensor. `None` if there is no sensor.
fn read_hwmon(controller: &str) -> Option<Health> {
    let folder = Path::new("/sys/class/nvme").join(controller);
    let sensor = sysfs::list(&folder).into_iter().find(|name| name.starts_with("hwmon"))?;
    let millidegrees: Option<i32> = sysfs::parse(folder.join(sensor).join("temp1_input"));
    Some(Health {
        celsius: millidegrees.map(|milli| (milli + 500).div_euclid(1000) as i16),
        throttling: None,
    })
}

/// Sends one admin command, or gives `None` if it cannot. The log needs `CAP_SYS_ADMIN` and `/dev`.
/// Without those, hwmon still gives the temperature.
pub fn read(controller: &str) -> Option<Health> {
    match read_log(controller) {
        Ok(log) => Some(parse(&log)),
        Err(error) if matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound) => {
            read_hwmon(controller)
        }
        Err(_) => Some(Health::default()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_throttling_levels_count() {
        let mut log = [0; 512];
        log[1..3].copy_from_slice(&351_u16.to_le_bytes());
        (log[216], log[220], log[224], log[229]) = (2, 1, 30, 1);
        let throttling = Some(Throttling { events: 3, seconds: 286 });
        assert_eq!(parse(&log), Health { celsius: Some(78), throttling });
        assert_eq!(size_of::<Command>(), 72);
    }
}
