//! Makes the tenants add up to their disk in every interval. No I/O.
//!
//! Requests go on ending while the maps are read. A probe adds to the tenant before the disk, and the disks are
//! read first, so the tenants can only be ahead. What they are ahead by is kept for the next interval, whose
//! disks will have it. What a disk has beyond its tenants belongs to none.

use nvmelag_common::bucket;
use nvmelag_common::cell::BUCKETS;
use nvmelag_core::model::{Histogram, Latency, Usage};

use super::cells::Piece;

/// A piece that its disk has not shown after this many drains is dropped. The next drain nearly always shows it.
const MOST_DRAINS: u8 = 3;

/// What a disk did of one operation, and has not been given to a tenant yet.
pub struct Unclaimed {
    counts: [u64; bucket::COUNT],
    sum: u64,
    bytes: u64,
}

impl Unclaimed {
    pub fn of(latency: &Latency) -> Self {
        let (first, in_use, sum) = latency.total.clone().into_parts();
        let mut counts = [0; bucket::COUNT];
        counts[first..][..in_use.len()].copy_from_slice(&in_use);
        Self { counts, sum: sum as u64, bytes: latency.bytes }
    }

    /// Nothing if all was claimed.
    pub fn rest(&self) -> Option<Usage> {
        let total = Histogram::new(0, &self.counts, self.sum.into());
        (!total.is_empty() || self.bytes != 0).then(|| Usage { bytes: self.bytes, total, ..Usage::default() })
    }

    /// Moves `sum` and `bytes` from what is `owed` to what is `given`, as far as the disk has them.
    fn give_amounts(&mut self, owed: &mut Piece, given: &mut Piece, sum: u64, bytes: u64) {
        given.sum += shift(&mut self.sum, &mut owed.sum, sum);
        given.bytes += shift(&mut self.bytes, &mut owed.bytes, bytes);
    }

    /// Takes from `owed` the requests that the disk has, with their share of the time and the bytes.
    fn give_requests(&mut self, owed: &mut Piece) -> Piece {
        let all = owed.count();
        let mut given = Piece { key: owed.key, counts: [0; BUCKETS], sum: 0, bytes: 0 };
        let left = self.counts.iter_mut().skip(owed.first_bucket());
        for ((left, owed), given) in left.zip(&mut owed.counts).zip(&mut given.counts) {
            *given = u64::from(*owed).min(*left) as u32;
            *owed -= *given;
            *left -= u64::from(*given);
        }
        let share = |amount: u64| {
            let share = (u128::from(amount) * u128::from(given.count())).checked_div(all.into());
            share.map_or(amount, |share| share as u64)
        };
        let (sum, bytes) =
            if given.count() == all { (owed.sum, owed.bytes) } else { (share(owed.sum), share(owed.bytes)) };
        self.give_amounts(owed, &mut given, sum, bytes);
        given
    }
}

/// Takes as much as both have, up to `most`, from each.
fn shift(left: &mut u64, owed: &mut u64, most: u64) -> u64 {
    let amount = most.min(*left).min(*owed);
    *left -= amount;
    *owed -= amount;
    amount
}

/// A piece that has not been given out wholly.
pub struct Owed {
    pub piece: Piece,
    drains: u8,
}

/// What the tenants have done and their disks have yet to show.
#[derive(Default)]
pub struct PendingTenantCounts(Vec<Owed>);

impl PendingTenantCounts {
    /// Adds a drain's pieces, and gives all that are owed, grouped by disk and operation, the oldest first.
    /// Those of one age are in [`Piece::order`].
    pub fn open(&mut self, pieces: impl IntoIterator<Item = Piece>) -> impl Iterator<Item = &mut [Owed]> {
        pieces.into_iter().for_each(|piece| self.0.push(Owed { piece, drains: 0 }));
        let group = |owed: &Owed| (owed.piece.key.disk, owed.piece.key.kind);
        self.0.sort_by_cached_key(|owed| owed.piece.order(MOST_DRAINS - owed.drains));
        self.0.chunk_by_mut(move |one, next| group(one) == group(next))
    }

    /// Forgets what has been given out.
    pub fn close(&mut self) {
        self.0.retain(|owed| !owed.piece.is_empty() && owed.drains < MOST_DRAINS);
        self.0.iter_mut().for_each(|owed| owed.drains += 1);
        self.0.shrink_to_fit();
    }
}

/// Gives out what the disk has of one group.
pub fn settle(group: &mut [Owed], unclaimed: &mut Unclaimed) -> Vec<Piece> {
    let mut given: Vec<Piece> =
        group.iter_mut().map(|owed| unclaimed.give_requests(&mut owed.piece)).collect();
    // A share is a guess where requests differ in size. What it missed must not go to nobody.
    for (owed, given) in group.iter_mut().zip(&mut given) {
        unclaimed.give_amounts(&mut owed.piece, given, u64::MAX, u64::MAX);
    }
    given.retain(|piece| !piece.is_empty());
    given
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use bytemuck::Zeroable;
    use nvmelag_common::cell::Key;
    use nvmelag_core::model::{Merge, Nanos};
    use proptest::prelude::*;

    use super::*;

    /// Its tenant, or 0 if it got no cell; its nanoseconds; its bytes.
    type Request = (u32, u64, u64);

    fn pieces(requests: &[Request]) -> Vec<Piece> {
        let mut cells = BTreeMap::new();
        for &(cgroup, ns, bytes) in requests.iter().filter(|request| request.0 != 0) {
            let (group, bucket) = Key::place(bucket::index(ns));
            let key = Key { cgroup, group, ..Key::zeroed() };
            let piece =
                cells.entry((cgroup, group)).or_insert(Piece { key, counts: [0; BUCKETS], sum: 0, bytes: 0 });
            piece.counts[bucket] += 1;
            piece.sum += ns;
            piece.bytes += bytes;
        }
        cells.into_values().collect()
    }

    fn usage<'a>(requests: impl Iterator<Item = &'a Request> + Clone) -> Usage {
        let total = requests.clone().map(|request| Nanos(request.1)).collect();
        Usage { bytes: requests.map(|request| request.2).sum(), total, ..Usage::default() }
    }

    proptest! {
        #![proptest_config(nvmelag_core::testing::seeded())]

        #[test]
        fn each_interval_adds_up_and_each_tenant_ends_exact(
            requests in prop::collection::vec((0..4_u32, 1000..1600_u64, 0..1_000_000_u64), 200),
            ahead in prop::array::uniform4(0..40_usize),
        ) {
            let mut pending = PendingTenantCounts::default();
            let mut tenants = BTreeMap::<u32, Usage>::new();
            let mut read = 0;
            for (interval, ahead) in requests.chunks(40).zip(ahead.into_iter().chain([0])).enumerate() {
                let (ended, ahead) = ahead;
                let disk = usage(ended.iter());
                let mut unclaimed = Unclaimed::of(&Latency { bytes: disk.bytes, total: disk.total.clone(), ..Latency::default() });
                let until = 40 * (interval + 1) + ahead;
                let mut given = Vec::new();
                for group in pending.open(pieces(&requests[read..until])) {
                    for piece in settle(group, &mut unclaimed) {
                        given.push((piece.key.cgroup, Usage { bytes: piece.bytes, total: crate::probe::tenants::cells::histogram(&[piece]), ..Usage::default() }));
                    }
                }
                pending.close();
                read = until;
                let mut all = Usage::default();
                for (cgroup, usage) in given.into_iter().chain(unclaimed.rest().map(|rest| (0, rest))) {
                    all.merge_from(&usage);
                    tenants.entry(cgroup).or_default().merge_from(&usage);
                }
                prop_assert_eq!(all, disk);
            }
            for (cgroup, given) in tenants {
                prop_assert_eq!(given, usage(requests.iter().filter(|request| request.0 == cgroup)));
            }
            prop_assert!(pending.0.is_empty());
        }
    }

    #[test]
    fn what_a_disk_never_shows_is_dropped() {
        let mut pending = PendingTenantCounts::default();
        let mut groups = Vec::new();
        for drain in 0..6 {
            groups
                .push(pending.open(if drain == 0 { pieces(&[(1, 1000, 512)]) } else { Vec::new() }).count());
            pending.close();
        }
        assert_eq!(groups, [1, 1, 1, 1, 0, 0]);
    }
}
