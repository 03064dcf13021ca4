//! Shares out each disk's requests among its tenants, from the cells.

use std::collections::BTreeMap;

use nvmelag_common::cell::Key;
use nvmelag_common::row::Kind;
use nvmelag_core::model::{Cgroup, DeviceActivity, DiskId, Histogram, Merge, Op, TenantActivity};

use super::cells::{self, Holding, Piece};
use super::pending::{self, PendingTenantCounts, Unclaimed};
use crate::probe::harvest;
use crate::probe::shared::Shared;

/// The waits of a drain, which are read before the disks' rows so that they never outnumber the requests.
pub struct Waits(Vec<Piece>);

/// The cells, and what they have given ahead of their disks.
pub struct Accounts {
    pub cells: Shared,
    pending: PendingTenantCounts,
}

fn op(key: Key) -> Op {
    harvest::op(Kind::from_bits(key.kind as u8))
}

/// Whether `next` belongs to the same histogram as `one`, and does not come before it there.
fn continues(one: &Piece, next: &Piece) -> bool {
    let owner = |key: Key| (key.disk, key.cgroup, key.kind, key.flags);
    owner(one.key) == owner(next.key) && one.key.group <= next.key.group
}

impl Accounts {
    pub fn new(cells: Shared) -> Self {
        Self { cells, pending: PendingTenantCounts::default() }
    }

    pub fn drain_waits(&self) -> Waits {
        let mut pieces: Vec<Piece> = cells::drain(&self.cells, Holding::Waits).collect();
        pieces.sort_by_cached_key(|piece| piece.order(0));
        Waits(pieces)
    }

    /// Call this after the rows. Fills in the tenants and waits of the disks that these gave. `cgroup_of` takes a
    /// cgroup's number, or 0 for what belongs to none, and gives nothing if tenants cannot be seen.
    pub fn drain_into(
        &mut self,
        devices: &mut BTreeMap<DiskId, DeviceActivity>,
        Waits(waits): Waits,
        mut cgroup_of: impl FnMut(u32) -> Option<Cgroup>,
    ) {
        let mut unclaimed = BTreeMap::new();
        for (&disk, activity) in &*devices {
            unclaimed.extend(activity.ops.iter().map(|(&op, latency)| ((disk, op), Unclaimed::of(latency))));
        }
        // A wait can come one drain after its request, when its disk has done nothing more.
        for piece in &waits {
            devices.entry(DiskId(piece.key.disk)).or_default();
        }
        let mut give = |pieces: &[Piece]| {
            for pieces in pieces.chunk_by(continues) {
                if let Some(activity) = devices.get_mut(&DiskId(pieces[0].key.disk)) {
                    add_pieces(activity, cgroup_of(pieces[0].key.cgroup), pieces);
                }
            }
        };
        give(&waits);
        for group in self.pending.open(cells::drain(&self.cells, Holding::Totals)) {
            let key = group[0].piece.key;
            if let Some(unclaimed) = unclaimed.get_mut(&(DiskId(key.disk), op(key))) {
                give(&pending::settle(group, unclaimed));
            }
        }
        self.pending.close();
        for ((disk, op), unclaimed) in unclaimed {
            if let (Some(other), Some(rest), Some(activity)) =
                (cgroup_of(0), unclaimed.rest(), devices.get_mut(&disk))
            {
                activity.tenants.0.entry(other).or_default().ops.entry(op).or_default().merge_from(&rest);
            }
        }
    }
}

/// Each of `pieces` [`continues`] the one before.
fn add_pieces(activity: &mut DeviceActivity, cgroup: Option<Cgroup>, pieces: &[Piece]) {
    let (key, times) = (pieces[0].key, cells::histogram(pieces));
    let has = |flag| key.flags & flag != 0;
    let wait = if has(Key::WAIT) {
        times.clone()
    } else {
        Histogram::new(0, &[if has(Key::PROMPT) { times.count() } else { 0 }], 0)
    };
    if !wait.is_empty() {
        activity.waits.entry(op(key)).or_default().merge_from(&wait);
    }
    let Some(cgroup) = cgroup else { return };
    let tenant: &mut TenantActivity = activity.tenants.0.entry(cgroup).or_default();
    tenant.by_submitter |= has(Key::BY_SUBMITTER);
    let usage = tenant.ops.entry(op(key)).or_default();
    usage.wait.merge_from(&wait);
    if !has(Key::WAIT) {
        usage.bytes += pieces.iter().map(|piece| piece.bytes).sum::<u64>();
        usage.total.merge_from(&times);
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use nvmelag_common::cell::Set;

    use super::*;

    #[test]
    fn a_wait_that_is_drained_after_its_disks_last_request_still_counts() {
        let key = Key { disk: 9, group: 20, flags: Key::WAIT, ..Key::zeroed() };
        let wait = Piece { key, counts: [1, 0, 0, 0, 0, 0, 0, 0], sum: 700, bytes: 0 };
        let mut devices = BTreeMap::new();
        Accounts::new(Shared::anonymous(size_of::<Set>())).drain_into(
            &mut devices,
            Waits(vec![wait]),
            |_| None,
        );
        assert_eq!(devices[&DiskId(9)].wait().count(), 1);
    }
}
