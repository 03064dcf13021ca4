//! Cells: small pieces of histograms, for what has too many subjects to get rows.
//!
//! A tenant's latencies on a disk fall in a few dozen buckets, so a row of 16 KiB would be nearly empty. A
//! cell is one cache line with eight neighbouring buckets. It exists only while requests fall in it, in a
//! table of fixed size that is apart from the rows. As with rows, the kernel only adds and user space swaps
//! with zero.

use bytemuck::{Pod, Zeroable};

/// Buckets in a cell.
pub const BUCKETS: usize = 8;
/// Cells that one key may use.
pub const WAYS: usize = 8;
/// Hardware queues that share a cell once it is hot.
pub const QUEUES_PER_SHARD: u16 = 8;
/// A cell is hot once a bucket has this many requests since the last drain.
pub const HOT_COUNT: u32 = 256;

/// Bits of an entry of a [`Set`]. The rest is a hash of the cell's key, and zero is a free cell.
pub mod entry {
    /// The cell holds waits.
    pub const WAIT: u64 = 1;
    /// Queues beyond the first shard use cells of their own, so that CPUs do not fight over this one.
    pub const HOT: u64 = 2;
    /// No probe finds the cell any more. One may still be writing, so it is drained once more.
    pub const RETIRED: u64 = 4;
    pub(super) const USED: u64 = 8;
}

/// Whose requests a cell holds, and which of their buckets.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Key {
    /// The number of the cgroup's folder, or 0 for none.
    pub cgroup: u32,
    pub disk: u32,
    /// The first bucket's number, over [`BUCKETS`].
    pub group: u16,
    pub shard: u16,
    /// A [`crate::row::Kind`].
    pub kind: u16,
    pub flags: u16,
}

impl Key {
    /// The cell holds waits, not totals.
    pub const WAIT: u16 = entry::WAIT as u16;
    /// The requests are known not to have waited.
    pub const PROMPT: u16 = 2;
    /// The cgroup is the submitter's, not the bio's.
    pub const BY_SUBMITTER: u16 = 4;

    /// The group of the cell that holds a histogram's bucket, and that bucket's place there.
    #[inline]
    pub const fn place(index: usize) -> (u16, usize) {
        ((index / BUCKETS) as u16, index % BUCKETS)
    }

    #[inline]
    pub const fn words(self) -> [u64; 2] {
        [
            self.cgroup as u64 | (self.disk as u64) << 32,
            self.group as u64
                | (self.shard as u64) << 16
                | (self.kind as u64) << 32
                | (self.flags as u64) << 48,
        ]
    }

    /// The words of a key that has no shard, with one.
    #[inline]
    pub const fn with_shard([whose, which]: [u64; 2], shard: u16) -> [u64; 2] {
        [whose, which | (shard as u64) << 16]
    }

    /// The entry that stands for this key. Its top bits choose the set.
    #[inline]
    pub const fn entry(self) -> u64 {
        Self::entry_of(self.words())
    }

    /// The same from its words.
    #[inline]
    pub const fn entry_of([whose, which]: [u64; 2]) -> u64 {
        const fn mix(word: u64) -> u64 {
            (word ^ word >> 32).wrapping_mul(crate::GOLDEN_RATIO)
        }
        mix(mix(mix(whose) ^ which)) & !0xf | entry::USED | which >> 48 & Self::WAIT as u64
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Cell {
    /// [`Key::words`], written before anything is added.
    pub key: [u64; 2],
    pub sum: u64,
    pub bytes: u64,
    pub counts: [u32; BUCKETS],
}

/// The entries are in a cache line of their own, which is seldom written.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Set {
    pub entries: [u64; WAYS],
    pub cells: [Cell; WAYS],
}

const _: () = assert!(size_of::<Cell>() == 64 && size_of::<Set>().is_multiple_of(64));

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_key_is_its_words() {
        let key = Key { cgroup: 1, disk: 2, group: 3, shard: 4, kind: 5, flags: 6 };
        assert_eq!(bytemuck::cast::<_, Key>(key.words()), key);
        assert_eq!(Key::with_shard(Key { shard: 0, ..key }.words(), 4), key.words());
        assert_eq!([key, Key { flags: Key::WAIT, ..key }].map(|key| key.entry() & entry::WAIT), [0, 1]);
    }

    #[test]
    fn five_hundred_tenants_on_24_disks_have_entries_of_their_own_and_nearly_all_fit() {
        let mut entries = BTreeSet::new();
        for (cgroup, disk) in (0..500).flat_map(|tenant| (9..33).map(move |disk| (4000 + 61 * tenant, disk)))
        {
            for group in 22..28 {
                assert!(entries.insert(Key { cgroup, disk, group, ..Key::zeroed() }.entry()));
            }
        }
        let mut load = vec![0_usize; 1 << 15];
        for entry in &entries {
            load[(entry >> 49) as usize] += 1;
        }
        let left_out: usize = load.iter().map(|cells| cells.saturating_sub(WAYS)).sum();
        assert!(left_out * 1000 < entries.len(), "{left_out}");
    }
}
