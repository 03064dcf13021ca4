//! Finds the oldest requests in flight, and clears away those whose completion went unseen.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

use nvmelag_common::modules::Command;
use nvmelag_common::row::Kind;
use nvmelag_common::slot::{Block, Life, SETS, Slot, WAYS};

use super::harvest;
use super::shared::{self, Shared};
use nvmelag_core::model::{DiskId, Moment, Nanos, Queue, Tally, Waiting};

/// A younger request is taken on trust: asking the kernel costs a system call.
const TRUSTED_AGE: Nanos = Nanos::millis(10);
/// The issue tracepoint fires just before the kernel marks the request as in flight.
const SETTLED_AFTER_ISSUE: Nanos = Nanos::millis(100);

/// The half of its word that [`Slot::unanswered`] takes. The probes are little-endian.
const UNANSWERED: u64 = u32::MAX as u64;
const _: () = assert!(offset_of!(Slot, unanswered).is_multiple_of(8));

const SLOTS_PER_CPU: usize = 2048;
const FEWEST_SLOTS: usize = 1 << 16;
const MOST_SLOTS: usize = 1 << 20;

/// The size of the table, which grows with the number of CPUs.
pub fn blocks_for(cpus: usize) -> u32 {
    let slots = (cpus * SLOTS_PER_CPU).next_power_of_two().clamp(FEWEST_SLOTS, MOST_SLOTS);
    (slots / (WAYS * SETS)) as u32
}

/// The oldest request of each queue that has any.
pub type Oldest = BTreeMap<(DiskId, Queue), Waiting>;

/// What the kernel is asked: is this still a request of this disk, and if `issued`, with the driver?
#[derive(Clone, Copy)]
pub struct LivenessQuery {
    pub address: u64,
    pub disk: DiskId,
    pub issued: bool,
}

/// User space's view of the probes' table of requests in flight.
pub struct InFlight {
    slots: Shared,
    /// Requests that ended unseen, since this was last taken.
    pub missed: Tally<DiskId>,
    /// The kernel is then asked about each request that has waited long, to learn which have been acknowledged.
    pub has_rdma_paths: bool,
}

/// A slot in the middle of a life.
struct Busy<'a> {
    address: u64,
    slot: Slot,
    words: &'a [AtomicU64],
}

impl<'a> Busy<'a> {
    /// Those of one set. An unused way costs no look at its slot or at later ways, and most are unused.
    fn in_set(block: &'a [AtomicU64], set: usize) -> impl Iterator<Item = Self> {
        let owners = block[set * WAYS..][..WAYS].iter().map(|owner| (owner, owner.load(Ordering::Acquire)));
        owners.take_while(|&(_, address)| address != 0).enumerate().filter_map(
            move |(way, (owner, address))| {
                let words = &block[(offset_of!(Block, slots) + (way * SETS + set) * size_of::<Slot>()) / 8..];
                let is_busy = words[offset_of!(Slot, first) / 8].load(Ordering::Acquire) > Slot::CLAIMED;
                let slot = is_busy.then(|| shared::snapshot::<Slot>(words))?;
                let is_whole = slot.first > Slot::CLAIMED && owner.load(Ordering::Acquire) == address;
                is_whole.then_some(Self { address, slot, words })
            },
        )
    }

    fn all(slots: &'a Shared) -> impl Iterator<Item = Self> {
        slots.values::<Block>().flat_map(|block| (0..SETS).flat_map(move |set| Self::in_set(block, set)))
    }

    /// Gives the slot back, unless its life has ended meanwhile. Says how many lives ended unseen:
    /// this one and, if it was never issued, perhaps the one before.
    fn release(&self) -> u64 {
        let first = &self.words[offset_of!(Slot, first) / 8];
        let unanswered = &self.words[offset_of!(Slot, unanswered) / 8];
        let released =
            first.compare_exchange(self.slot.first, Slot::IDLE, Ordering::AcqRel, Ordering::Acquire);
        if released.is_err() {
            return 0;
        }
        let was_unanswered = unanswered.fetch_and(!UNANSWERED, Ordering::AcqRel) & UNANSWERED != 0;
        if was_unanswered && self.slot.issue == 0 { 2 } else { 1 }
    }
}

impl InFlight {
    pub fn new(slots: Shared) -> Self {
        Self { slots, missed: Tally::new(), has_rdma_paths: false }
    }

    /// Gives back the slots that the stage probes have left behind. Nothing was missed: they were detached.
    pub fn sweep(&self) {
        for busy in Busy::all(&self.slots).filter(|busy| !Command::is_in(&busy.slot)) {
            busy.release();
        }
    }

    /// Asks about each request that is the oldest of its queue so far or, if `thorough`, about all.
    /// It keeps no list of them, so a stall with a full table costs no memory. `keeps` decides on
    /// the slots that hold no block request.
    pub fn scan(
        &mut self,
        now: Moment,
        thorough: bool,
        mut ask: impl FnMut(LivenessQuery) -> Life,
        mut keeps: impl FnMut(u64, &Slot) -> bool,
    ) -> Oldest {
        let mut oldest = Oldest::new();
        for busy in Busy::all(&self.slots) {
            let slot = busy.slot;
            let age = now - Moment(slot.first);
            if slot.disk == 0 {
                if !keeps(busy.address, &slot) {
                    busy.release();
                }
                continue;
            }
            let disk = DiskId(slot.disk);
            let queue = Queue(slot.queue);
            let is_oldest = oldest.get(&(disk, queue)).is_none_or(|so_far| age > so_far.age);
            let issued = slot.issue != 0 && now - Moment(slot.issue) > SETTLED_AFTER_ISSUE;
            if !(thorough || is_oldest || issued && self.has_rdma_paths) {
                continue;
            }
            let is_trusted = age < TRUSTED_AGE && !thorough;
            let life = if is_trusted {
                Life::Alive
            } else {
                ask(LivenessQuery { address: busy.address, disk, issued })
            };
            if life == Life::Ended {
                let missed = busy.release();
                if missed > 0 {
                    *self.missed.entry(disk).or_default() += missed;
                }
                continue;
            }
            let op = Some(harvest::op(Kind::from_bits(slot.kind)));
            let waiting =
                Waiting { age, queue: Some(queue), issued: slot.issue != 0, op, ..Waiting::default() }
                    .with_acknowledgement(life.is_acknowledged());
            oldest.entry((disk, queue)).and_modify(|kept| *kept = kept.beside(waiting)).or_insert(waiting);
        }
        oldest
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    const NOW: Moment = Moment(200_000_000_000);

    fn all_but(ended: u64) -> impl Fn(LivenessQuery) -> Life {
        move |question| if question.address == ended { Life::Ended } else { Life::Alive }
    }

    /// Requests of one queue, each at an address and of an age in milliseconds.
    fn table(disk: u32, requests: &[(u64, u64)]) -> InFlight {
        let slots = Shared::anonymous(size_of::<Block>());
        let mut block = Block::zeroed();
        for (way, &(address, age)) in requests.iter().enumerate() {
            let first = NOW.0 - Nanos::millis(age).0;
            block.addresses[0][way] = address;
            block.slots[way][0] = Slot { first, issue: first, disk, unanswered: disk, ..Slot::zeroed() };
        }
        shared::put(slots.words(), &block);
        InFlight::new(slots)
    }

    #[test]
    fn a_missed_completion_is_counted_once_and_is_not_a_stall() {
        let mut table = table(7, &[(0x100, 9000), (0x200, 30), (0x300, 20)]);
        for _ in 0..2 {
            let oldest = table.scan(NOW, false, all_but(0x100), |_, _| true);
            assert_eq!(oldest[&(DiskId(7), Queue(0))].age, Nanos::millis(30));
            assert_eq!(table.missed, Tally::from([(DiskId(7), 1)]));
        }
    }

    #[test]
    fn the_oldest_is_found_wherever_it_lies_in_the_table() {
        for thorough in [false, true] {
            let mut table = table(7, &[(0x100, 20), (0x200, 9000), (0x300, 700), (0x400, 30)]);
            let oldest = table.scan(NOW, thorough, all_but(0x200), |_, _| true);
            assert_eq!(oldest[&(DiskId(7), Queue(0))].age, Nanos::millis(700));
        }
    }

    #[test]
    fn a_request_that_completes_while_the_kernel_is_asked_is_not_missed() {
        let mut table = table(7, &[(0x100, 9000)]);
        let first: *const AtomicU64 = &raw const table.slots.words()[offset_of!(Block, slots) / 8];
        let oldest = table.scan(
            NOW,
            false,
            |_| {
                // SAFETY: the mapping outlives the scan.
                unsafe { &*first }.store(0, Ordering::Release);
                Life::Ended
            },
            |_, _| true,
        );
        assert!(oldest.is_empty() && table.missed.is_empty());
    }

    #[test]
    fn a_wire_that_was_cut_after_the_oldest_command_shows_in_a_later_one() {
        let mut table = table(7, &[(0x100, 2000), (0x200, 1990), (0x300, 1995), (0x400, 1980)]);
        table.has_rdma_paths = true;
        let life = |question: LivenessQuery| match question.address {
            0x100 | 0x300 => Life::Acknowledged,
            _ => Life::Unacknowledged,
        };
        let oldest = table.scan(NOW, false, life, |_, _| true)[&(DiskId(7), Queue(0))];
        assert_eq!((oldest.age, oldest.acknowledged), (Nanos::secs(2), Some(true)));
        assert_eq!(oldest.oldest_unacknowledged, Some(Nanos::millis(1990)));
        assert_eq!(oldest.newest_acknowledged, Some(Nanos::millis(1995)));
    }

    #[test]
    fn the_last_sweep_asks_about_young_requests_too() {
        let mut table = table(7, &[(0x100, 2), (0x200, 1)]);
        assert_eq!(table.scan(NOW, false, |_| Life::Ended, |_, _| true).len(), 1);
        assert!(table.scan(NOW, true, |_| Life::Ended, |_, _| true).is_empty());
        assert_eq!(table.missed[&DiskId(7)], 2);
    }

    #[test]
    fn what_is_no_block_request_is_no_stall_and_goes_when_its_reader_says() {
        let mut table = table(0, &[(0x100, 150_000), (0x200, 5000)]);
        assert!(table.scan(NOW, true, |_| Life::Alive, |address, _| address != 0x100).is_empty());
        assert_eq!(
            Busy::in_set(table.slots.words(), 0).map(|busy| busy.address).collect::<Vec<_>>(),
            [0x200]
        );
    }
}
