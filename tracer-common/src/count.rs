//! Counts of rare things, kept in a hash map that healthy I/O never touches.

/// Entries in the map.
pub const CAPACITY: usize = 8192;

/// What is counted. The subject is a disk unless stated.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    Error,
    /// The NVMe driver sent a failed command again.
    Retry,
    /// The driver handed a request back for any other reason.
    Requeue,
    Failover,
    /// A request ended, but one of its events was not seen or there was no room to time it.
    Unmeasured,
    /// The kernel kept no start time for a request, and no probe took one.
    NoStartTime,
    /// The code is an NVMe status.
    NvmeStatus,
    /// The subject is a target controller, and the code its queue.
    TargetError,
    /// The subject is a target controller.
    TargetUnmeasured,
    /// No subject. The code is an `rdma_cm_event_type`, or [`LOCAL_DISCONNECT`].
    Connection,
    /// The kernel's start time was far too early. The code is a [`crate::row::Kind`].
    StaleStart,
    /// No subject. The code is the number in an NVMe controller's name.
    AdminCommand,
    /// No subject: a slow request was not passed on.
    SlowDropped,
    /// No subject: a set of the in-flight table was full.
    TableFull,
    /// No subject: no histogram row was free.
    RowsFull,
}

/// The [`Count::Connection`] code for a disconnect that this host began.
pub const LOCAL_DISCONNECT: u16 = u16::MAX;

impl Count {
    const ALL: [Self; 15] = [
        Self::Error,
        Self::Retry,
        Self::Requeue,
        Self::Failover,
        Self::Unmeasured,
        Self::NoStartTime,
        Self::NvmeStatus,
        Self::TargetError,
        Self::TargetUnmeasured,
        Self::Connection,
        Self::StaleStart,
        Self::AdminCommand,
        Self::SlowDropped,
        Self::TableFull,
        Self::RowsFull,
    ];

    #[inline]
    pub const fn key(self, subject: u32, code: u16) -> u64 {
        (self as u64) << 48 | (code as u64) << 32 | subject as u64
    }

    /// The count, subject and code of a key.
    pub fn from_key(key: u64) -> Option<(Self, u32, u16)> {
        Some((*Self::ALL.get((key >> 48) as usize)?, key as u32, (key >> 32) as u16))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_gives_back_its_parts() {
        for count in Count::ALL {
            assert_eq!(Count::from_key(count.key(u32::MAX, 0x371)), Some((count, u32::MAX, 0x371)));
        }
        assert_eq!(Count::ALL.last(), Some(&Count::RowsFull));
    }
}
