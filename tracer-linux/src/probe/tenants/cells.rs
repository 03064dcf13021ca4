//! Drains the table of cells, and frees those that have gone idle.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

use nvmelag_common::cell::{BUCKETS, Cell, Key, Set, WAYS, entry};
use nvmelag_core::model::Histogram;

use crate::probe::shared::{self, Shared};

const CELLS_PER_CPU: usize = 2048;
const FEWEST_CELLS: usize = 1 << 15;
const MOST_CELLS: usize = 1 << 18;

/// The size of the table, which grows with the number of CPUs.
pub fn sets_for(cpus: usize) -> u32 {
    ((cpus * CELLS_PER_CPU).next_power_of_two().clamp(FEWEST_CELLS, MOST_CELLS) / WAYS) as u32
}

/// What a cell gathered since the last drain.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Piece {
    pub key: Key,
    pub counts: [u32; BUCKETS],
    pub sum: u64,
    pub bytes: u64,
}

impl Piece {
    pub fn count(&self) -> u64 {
        self.counts.iter().copied().map(u64::from).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.count() == 0 && self.sum == 0 && self.bytes == 0
    }

    /// Sorts by disk, operation, `rank`, and then so that the pieces of a histogram follow each other. It is one
    /// number because a large host sorts 50,000 of them each second.
    pub fn order(&self, rank: u8) -> u128 {
        let Key { disk, kind, cgroup, flags, group, .. } = self.key;
        let place = u64::from(disk) << 32 | u64::from(kind) << 8 | u64::from(rank);
        let within = u64::from(cgroup) << 32 | u64::from(flags) << 16 | u64::from(group);
        u128::from(place) << 64 | u128::from(within)
    }

    pub fn first_bucket(&self) -> usize {
        usize::from(self.key.group) * BUCKETS
    }

    /// The key is read last, since a probe writes it first.
    fn take_from(cell: &[AtomicU64]) -> Self {
        let take = |offset: usize| shared::take(&cell[offset / 8]);
        let pairs: [u64; BUCKETS / 2] = std::array::from_fn(|pair| take(offset_of!(Cell, counts) + 8 * pair));
        let counts = bytemuck::cast(pairs);
        let (sum, bytes) = (take(offset_of!(Cell, sum)), take(offset_of!(Cell, bytes)));
        Self { key: shared::snapshot(cell), counts, sum, bytes }
    }
}

/// Of pieces that are in the order of their buckets.
pub fn histogram(pieces: &[Piece]) -> Histogram {
    let Some((first, last)) = pieces.first().zip(pieces.last()) else { return Histogram::default() };
    let mut counts = vec![0; last.first_bucket() + BUCKETS - first.first_bucket()];
    for piece in pieces {
        let place = &mut counts[piece.first_bucket() - first.first_bucket()..];
        place.iter_mut().zip(piece.counts).for_each(|(count, more)| *count += u64::from(more));
    }
    Histogram::from_parts(
        first.first_bucket(),
        counts,
        pieces.iter().map(|piece| u128::from(piece.sum)).sum(),
    )
}

/// Which cells to drain.
#[derive(Clone, Copy, PartialEq)]
pub enum Holding {
    Totals,
    Waits,
}

/// A cell that has gathered nothing is retired, and is free after one more drain.
fn drain_cell(place: &AtomicU64, cell: &[AtomicU64], holding: Holding) -> Option<Piece> {
    let state = place.load(Ordering::Acquire);
    if state == 0 || (state & entry::WAIT != 0) != (holding == Holding::Waits) {
        return None;
    }
    let piece = Piece::take_from(cell);
    if state & entry::RETIRED != 0 {
        place.store(0, Ordering::Release);
    } else if piece.is_empty() {
        place.fetch_or(entry::RETIRED, Ordering::AcqRel);
    } else if state & entry::HOT != 0 {
        place.fetch_and(!entry::HOT, Ordering::AcqRel);
    }
    (!piece.is_empty()).then_some(piece)
}

/// Each cell is drained as its piece is taken.
pub fn drain(table: &Shared, holding: Holding) -> impl Iterator<Item = Piece> {
    let cells = table.values::<Set>().flat_map(|set| {
        let (entries, cells) = set.split_at(WAYS);
        entries.iter().zip(cells.chunks_exact(size_of::<Cell>() / 8))
    });
    cells.filter_map(move |(place, cell)| drain_cell(place, cell, holding))
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    #[test]
    fn a_cell_is_drained_once_and_is_free_one_drain_after_it_was_retired() {
        let table = Shared::anonymous(size_of::<Set>());
        let key = Key { cgroup: 5, disk: 9, group: 20, ..Key::zeroed() };
        let cell = Cell { key: key.words(), sum: 700, bytes: 4096, counts: [0, 0, 0, 2, 0, 0, 0, 0] };
        let write = || shared::put(&table.words()[WAYS..], &cell);
        let piece = Piece { key, counts: cell.counts, sum: 700, bytes: 4096 };
        let drained = |holding| drain(&table, holding).collect::<Vec<_>>();
        let state = || table.words()[0].load(Ordering::Relaxed);
        table.words()[0].store(key.entry() | entry::HOT, Ordering::Relaxed);
        write();
        assert_eq!(drained(Holding::Waits), []);
        assert_eq!((drained(Holding::Totals), state()), (vec![piece], key.entry()));
        assert_eq!((drained(Holding::Totals), state()), (vec![], key.entry() | entry::RETIRED));
        write();
        assert_eq!((drained(Holding::Totals), state()), (vec![piece], 0));
    }
}
