//! Whose calls are timed, and which.

use anyhow::{Result, ensure};
use bytemuck::Zeroable;
use nvmelag_common::calls::{CGROUPS, Scope, kind};

use crate::host::jobs::CgroupFolder;

/// Whose calls are timed. All that is given must hold.
#[derive(Clone, Default)]
pub struct Callers {
    pub process: Option<u32>,
    /// With all below them.
    pub cgroups: Vec<CgroupFolder>,
    /// Only the processes that nvmelag starts, and theirs.
    pub are_descendants: bool,
}

const SYSTEM_CALLS: [(u32, &[libc::c_long]); 5] = [
    (kind::READ, &[libc::SYS_read, libc::SYS_pread64, libc::SYS_readv, libc::SYS_preadv, libc::SYS_preadv2]),
    (
        kind::WRITE,
        &[libc::SYS_write, libc::SYS_pwrite64, libc::SYS_writev, libc::SYS_pwritev, libc::SYS_pwritev2],
    ),
    (kind::FSYNC, &[libc::SYS_fsync, libc::SYS_fdatasync]),
    (kind::IO_URING, &[libc::SYS_io_uring_enter]),
    (kind::AIO, &[libc::SYS_io_submit]),
];

impl Callers {
    /// `tracer` is nvmelag's number in the host's PID namespace.
    pub(super) fn scope(&self, tracer: u32) -> Result<Scope> {
        ensure!(
            self.process.is_none() || tracer == std::process::id(),
            "-p needs the host's PID namespace, and nvmelag is in another: use --cgroup"
        );
        ensure!(
            self.cgroups.len() <= CGROUPS,
            "at most {CGROUPS} cgroups can be followed: give one above them"
        );
        let mut scope = Scope {
            tracer,
            process: self.process.unwrap_or(0),
            ancestor: if self.are_descendants { tracer } else { 0 },
            cgroup_count: self.cgroups.len() as u32,
            ..Scope::zeroed()
        };
        for (place, folder) in scope.cgroups.iter_mut().zip(&self.cgroups) {
            *place = [folder.depth, folder.id];
        }
        for (kind, numbers) in SYSTEM_CALLS {
            numbers.iter().for_each(|&number| scope.kinds[number as usize] = kind as u8);
        }
        Ok(scope)
    }
}
