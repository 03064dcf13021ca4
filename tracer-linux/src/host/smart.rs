//! Asks a local NVMe drive for its health, in the fullest way that this process may.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use super::log_service::LogService;
use super::{controllers, sysfs};
use nvmelag_core::guard::drive_health::{Health, HealthRead, LogPage, Page};

const NVME_IOCTL_ADMIN_CMD: libc::Ioctl = 0xc048_4e41;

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

const _: () = assert!(size_of::<Command>() == 72);

/// Sends one admin command, and holds the controller open for no longer than that.
pub fn read_page(controller: &str, page: LogPage) -> io::Result<Page> {
    const GET_LOG_PAGE: u8 = 0x02;
    /// Leaves a pending health event for whoever waits for it.
    const RETAIN_EVENT: u32 = 1 << 15;
    let file = File::open(Path::new("/dev").join(controller))?;
    let mut log = [0; 512];
    let mut command = Command {
        opcode: GET_LOG_PAGE,
        nsid: u32::MAX,
        data: log.as_mut_ptr() as u64,
        data_length: 512,
        dwords: [127 << 16 | RETAIN_EVENT | page as u32, 0, 0, 0, 0, 0],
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

/// Whether an error of [`read_page`] is for want of `CAP_SYS_ADMIN` or of `/dev`, so that no command was sent.
pub fn is_refusal(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound)
}

/// The kernel reads the SMART log for each file, so only one is read. `None` if there is no sensor.
fn read_hwmon(read: &HealthRead) -> Option<Health> {
    let folder = Path::new(controllers::CLASS).join(&read.controller);
    let sensor = folder.join(sysfs::list(&folder).into_iter().find(|name| name.starts_with("hwmon"))?);
    let mut health = Health::default();
    if read.prefers_alarm {
        health.heat_alarm = sysfs::parse::<u8>(sensor.join("temp1_alarm")).map(|alarm| alarm != 0);
    } else {
        let millidegrees = sysfs::parse::<i32>(sensor.join("temp1_input"));
        health.celsius = millidegrees.map(|milli| (milli + 500).div_euclid(1000) as i16);
    }
    Some(health)
}

/// Makes some reads that are due together.
#[derive(Default)]
pub struct HealthReader {
    service: Option<LogService>,
}

impl HealthReader {
    /// An error if the drive could not be asked, and `None` if it did not give the page.
    fn page(&mut self, controller: &str, page: LogPage) -> io::Result<Option<Page>> {
        match read_page(controller, page) {
            Err(error) if is_refusal(&error) => {
                self.service = self.service.take().or_else(LogService::connect);
                self.service.as_mut().ok_or(error)?.read_page(controller, page)
            }
            answer => Ok(answer.ok()),
        }
    }

    /// `None` if no command could be sent.
    pub fn read(&mut self, read: &HealthRead) -> Option<Health> {
        match self.page(&read.controller, LogPage::Smart) {
            Ok(Some(smart)) => Some(Health::from_pages(&smart, read.with_ocp, |page| {
                self.page(&read.controller, page).ok()?
            })),
            Ok(None) => Some(Health::default()),
            Err(_) => read_hwmon(read),
        }
    }
}
