//! What a walk over a hardware queue's tags finds.

use bytemuck::{Pod, Zeroable};

/// More than the deepest queue that the kernel allows.
pub const SIGHTINGS: usize = 1 << 14;

/// A request in flight.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Sighting {
    pub address: u64,
    /// The kernel's start time. If [`Sighting::UNSTAMPED`], a number that tells it from the next request at its address.
    pub stamp: u64,
    /// The jiffies since the driver last started its timeout, or 0 if that is unknown.
    pub jiffies_with_driver: u64,
    pub disk: u32,
    pub queue: u16,
    /// A [`crate::row::Kind`].
    pub kind: u8,
    pub flags: u8,
}

impl Sighting {
    /// The driver has it.
    pub const ISSUED: u8 = 1;
    /// The kernel kept no start time.
    pub const UNSTAMPED: u8 = 2;
    /// If the disk is on RDMA, the far NIC has acknowledged the command.
    pub const ACKNOWLEDGED: u8 = 4;
    /// If the disk is on RDMA, it has not.
    pub const UNACKNOWLEDGED: u8 = 8;

    #[inline]
    pub const fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

/// The result of the last run.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Findings {
    /// The address of the queue that was looked for, or of the tags that were walked.
    pub address: u64,
    pub count: u64,
    /// Those that have no slot. Disks may share their tags, so these can be of several disks.
    pub sightings: [Sighting; SIGHTINGS],
}
