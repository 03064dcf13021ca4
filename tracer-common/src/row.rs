//! Histogram rows, handed out on first use and found through a directory.
//!
//! The kernel only adds to a row and user space only swaps its words with zero, so no update is
//! lost and user space keeps no copy. A column's sum is added last and is never zero, which makes it
//! the sign that the column is worth reading.

use bytemuck::{Pod, Zeroable};

use crate::bucket;

/// Histograms in a row. What each holds depends on the row's [`Kind`].
pub const COLUMNS: usize = 8;
/// Rows in one kernel array. User space adds arrays as queues appear.
pub const CHUNK_ROWS: usize = 128;
/// The most arrays there can be.
pub const MAX_CHUNKS: usize = 96;
/// The most rows there can be.
pub const MAX_ROWS: usize = CHUNK_ROWS * MAX_CHUNKS;
/// Bits of a row's number.
const ROW_BITS: u32 = 15;
/// Sets in the directory.
pub const DIRECTORY_SETS: usize = 16384;
/// Room for a name: an NQN has up to 223 bytes.
pub const LABEL_BYTES: usize = 240;

/// One cache line of the directory. Zero is an empty entry.
pub type DirectorySet = [u64; 8];

/// What a row measures.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// This and the next four: successful requests of one disk and queue. Columns 0 to 3 are the
    /// stages, and the rest is the total by [`size_class`].
    Read,
    Write,
    Flush,
    Discard,
    Other,
    /// Requests of one disk that ended in an error or a failover, in column 0.
    Failed,
    /// Commands that the NVMe target served: one column for each of eight queues of a controller.
    Target,
    /// One completion vector of an RDMA device, in one poll context. See [`polling`].
    Rdma,
    /// What a target's controller served from one namespace.
    Served,
    /// Round trips of the wire: one column for each of eight queues of a disk.
    Wire,
}

impl Kind {
    pub const fn from_bits(bits: u8) -> Self {
        use Kind::{Discard, Failed, Flush, Other, Rdma, Read, Served, Target, Wire, Write};
        let all = [Read, Write, Flush, Discard, Other, Failed, Target, Rdma, Served, Wire];
        if (bits as usize) < all.len() { all[bits as usize] } else { Other }
    }

    /// What an NVMe I/O command does.
    #[inline]
    pub const fn of_nvme_opcode(opcode: u8) -> Self {
        match opcode {
            0x00 => Self::Flush,
            0x01 => Self::Write,
            0x02 => Self::Read,
            0x09 => Self::Discard,
            _ => Self::Other,
        }
    }

    /// Whether the subject of such a row is a disk.
    pub const fn is_of_disk(self) -> bool {
        !matches!(self, Self::Target | Self::Served | Self::Rdma)
    }
}

/// The first column of totals in a row of requests.
pub const TOTAL_COLUMN: usize = 4;

/// Which of four columns takes the total of a request: up to 4 KiB, 32 KiB, 128 KiB, or more.
#[inline]
pub const fn size_class(bytes: u32) -> usize {
    match bytes {
        0..=0x1000 => 0,
        0x1001..=0x8000 => 1,
        0x8001..=0x2_0000 => 2,
        _ => 3,
    }
}

/// A row of [`Kind::Rdma`].
pub mod polling {
    /// The low bits of its subject are the poll context, and the others the device's index.
    pub const CONTEXT_BITS: u32 = 2;
    /// The column of wake-up delays, with one value for each wake-up.
    pub const WAKEUPS: usize = 0;
    /// The column of the same delays, with one value for each completion that waited.
    pub const COMPLETION_WAITS: usize = 1;
    /// The columns whose sums count the polls and their completions. They have no buckets.
    pub const POLLS: usize = 2;
    pub const COMPLETIONS: usize = 3;
}

/// Names a row in 49 bits. Never zero, since no disk has sequence number 0.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Key(pub u64);

impl Key {
    /// `subject` is a disk, a target controller or an RDMA device, according to `kind`.
    #[inline]
    pub const fn new(kind: u8, subject: u32, queue: u16) -> Self {
        Self((kind as u64 & 15) << 45 | (queue as u64 & 0x1fff) << 32 | subject as u64)
    }

    pub const fn kind(self) -> Kind {
        Kind::from_bits((self.0 >> 45) as u8)
    }

    pub const fn queue(self) -> u16 {
        (self.0 >> 32) as u16 & 0x1fff
    }

    pub const fn subject(self) -> u32 {
        self.0 as u32
    }

    /// The directory set that may hold this key.
    #[inline]
    pub const fn set(self) -> u32 {
        crate::spread(self.0) >> (32 - DIRECTORY_SETS.ilog2())
    }

    /// The directory entry that leads from this key to `row`.
    #[inline]
    pub const fn entry(self, row: u32) -> u64 {
        self.0 << ROW_BITS | row as u64 & ((1 << ROW_BITS) - 1)
    }

    /// The key and the row of a directory entry.
    #[inline]
    pub const fn of_entry(entry: u64) -> (Self, u32) {
        (Self(entry >> ROW_BITS), entry as u32 & ((1 << ROW_BITS) - 1))
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Row {
    pub sums: [u64; COLUMNS],
    pub bytes: u64,
    /// Zero while the row is free.
    pub key: Key,
    /// The controller id of a target row.
    pub detail: u64,
    pub padding: [u64; 7],
    /// The subject's name, ended by a zero byte. It outlives a subject that comes and goes
    /// between two looks at sysfs.
    pub label: [u8; LABEL_BYTES],
    pub columns: [[u32; bucket::COUNT]; COLUMNS],
}

const _: () = assert!(size_of::<Row>().is_multiple_of(64) && MAX_ROWS <= 1 << ROW_BITS);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_gives_back_its_parts() {
        let key = Key::new(Kind::Wire as u8, u32::MAX, 8191);
        assert_eq!((key.kind(), key.subject(), key.queue()), (Kind::Wire, u32::MAX, 8191));
        assert_eq!(Key::of_entry(key.entry(7)), (key, 7));
    }

    #[test]
    fn the_directory_holds_every_row_of_a_large_host() {
        let mut load = vec![0; DIRECTORY_SETS];
        for (disk, queue) in (9..33).flat_map(|disk| (0..128).map(move |queue| (disk, queue))) {
            for kind in 0..4 {
                load[Key::new(kind, disk, queue).set() as usize] += 1;
            }
        }
        assert!(load.into_iter().max() <= Some(8));
    }

    #[test]
    fn size_classes_include_their_top_edge() {
        let sizes = [0, 4096, 4097, 32768, 32769, 131_072, 131_073, u32::MAX];
        assert_eq!(sizes.map(size_class), [0, 0, 1, 1, 2, 2, 3, 3]);
    }
}
