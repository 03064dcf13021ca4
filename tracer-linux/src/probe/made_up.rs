//! The probes' maps in ordinary memory, read as the kernel's are. For benchmarks.

use std::mem::offset_of;
use std::sync::atomic::Ordering;

use bytemuck::Zeroable;
use nvmelag_common::slot::{Block, Life, SETS, Slot, WAYS};
use nvmelag_common::{bucket, cell};

use super::harvest::Harvest;
use super::inflight::{self, InFlight, Oldest};
use super::rows::Table;
use super::shared::{self, Shared};
use super::tenants::accounts::Accounts;
use super::tenants::cells;
use nvmelag_core::model::{Activity, Cgroup, Moment};

const NOW: Moment = Moment(1_000_000_000);

/// Histogram rows, cells and a table of requests in flight, with no kernel behind them.
pub struct Maps {
    pub rows: Table,
    inflight: InFlight,
    accounts: Accounts,
}

/// The table at its slowest to scan: every slot has been used. Each queue has two requests in flight.
fn used_table(disks: u32, queues: u16) -> InFlight {
    let blocks = inflight::blocks_for(queues.into()) as usize;
    let mut waiting = (1..=disks).flat_map(|disk| (0..2 * queues).map(move |n| (disk, n / 2)));
    let shared = Shared::anonymous(blocks * size_of::<Block>());
    for words in shared.values::<Block>() {
        let mut block = Block { addresses: [[1; WAYS]; SETS], ..Block::zeroed() };
        for (slot, (disk, queue)) in block.slots[0].iter_mut().zip(&mut waiting) {
            *slot = Slot { first: NOW.0 - 100_000, disk, queue, ..Slot::zeroed() };
        }
        shared::put(words, &block);
    }
    InFlight::new(shared)
}

impl Maps {
    /// Of a host with a CPU for each queue of a disk.
    pub fn new(disks: u32, queues: u16) -> Self {
        Self {
            rows: Table::with_rows(2 * disks as usize * usize::from(queues)),
            inflight: used_table(disks, queues),
            accounts: Accounts::new(Shared::anonymous(
                cells::sets_for(queues.into()) as usize * size_of::<cell::Set>(),
            )),
        }
    }

    /// Does what a probe does with a tenant's request. `key` lacks its group.
    pub fn charge(&self, key: cell::Key, ns: u64) {
        let (group, bucket) = cell::Key::place(bucket::index(ns));
        let key = cell::Key { group, ..key };
        let sets = self.accounts.cells.words().len() * 8 / size_of::<cell::Set>();
        let set =
            self.accounts.cells.values::<cell::Set>().nth((key.entry() >> (64 - sets.ilog2())) as usize);
        let (entries, cells) = set.unwrap().split_at(cell::WAYS);
        let way_with = |wanted| entries.iter().position(|entry| entry.load(Ordering::Relaxed) == wanted);
        let Some(way) = way_with(key.entry()).or_else(|| way_with(0)) else { return };
        entries[way].store(key.entry(), Ordering::Relaxed);
        let words = &cells[way * size_of::<cell::Cell>() / 8..];
        shared::put(words, &key);
        words[offset_of!(cell::Cell, sum) / 8].fetch_add(ns, Ordering::Relaxed);
        words[offset_of!(cell::Cell, counts) / 8 + bucket / 2]
            .fetch_add(1 << (bucket % 2 * 32), Ordering::Relaxed);
    }

    pub fn oldest(&mut self) -> Oldest {
        self.inflight.scan(NOW, false, |_| Life::Alive, |_, _| true)
    }

    /// The cgroup of number `n` is `cgroups[n]`. With none, tenants cannot be seen.
    pub fn drain(&mut self, cgroups: &[Cgroup]) -> Activity {
        let mut harvest = Harvest::default();
        let waits = self.accounts.drain_waits();
        self.rows.drain(|row| {
            harvest.add_row(row);
            true
        });
        harvest.add_up_totals();
        self.accounts
            .drain_into(&mut harvest.activity.devices, waits, |id| cgroups.get(id as usize).cloned());
        harvest.activity
    }
}
