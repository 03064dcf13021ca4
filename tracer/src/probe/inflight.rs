//! Finds the oldest requests in flight, and clears away those whose completion went unseen.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

use nvmelag_common::slot::{Owner, Slot};

use super::shared::{self, Shared};
use crate::model::{DiskId, Moment, Nanos, Queue, Tally, Waiting};

/// A younger request is taken on trust: asking the kernel costs a system call.
const TRUSTED_AGE: Nanos = Nanos::millis(10);
/// The issue tracepoint fires just before the kernel marks the request as in flight.
const SETTLED_AFTER_ISSUE: Nanos = Nanos::millis(100);
/// Target commands and completion queues cannot be asked about, and some never end.
const OTHERS_EXPIRE: Nanos = Nanos::secs(137);

/// The oldest request of each queue that has any.
pub type Oldest = BTreeMap<(DiskId, Queue), Waiting>;

/// What the kernel is asked: is this still a request of this disk, and if `issued`, with the driver?
#[derive(Clone, Copy)]
pub struct Question {
    pub address: u64,
    pub disk: DiskId,
    pub issued: bool,
}

pub struct InFlight {
    slots: Shared,
    /// Requests that ended unseen, since this was last taken.
    pub missed: Tally<DiskId>,
}

/// Gives a slot back, unless its life has ended or another has begun since `seen`.
fn release(words: &[AtomicU64], seen: &Slot) -> bool {
    let swap = |offset: usize, old, new| {
        words[offset / 8].compare_exchange(old, new, Ordering::AcqRel, Ordering::Acquire).is_ok()
    };
    swap(offset_of!(Slot, first), seen.first, 0)
        && swap(offset_of!(Slot, owner), seen.owner.0, seen.owner.idle().0)
}

impl InFlight {
    pub fn new(slots: Shared) -> Self {
        Self { slots, missed: Tally::new() }
    }

    /// Asks about the oldest request of each queue or, if `thorough`, about every request.
    pub fn scan(
        &mut self,
        now: Moment,
        thorough: bool,
        mut is_alive: impl FnMut(Question) -> bool,
    ) -> Oldest {
        let busy =
            self.slots.values::<Slot>().filter(|words| Owner(words[0].load(Ordering::Acquire)).is_busy());
        let mut slots: Vec<(Slot, &[AtomicU64])> =
            busy.map(|words| (shared::snapshot(words), words)).collect();
        slots.retain(|(slot, _)| slot.owner.is_busy() && slot.first != 0);
        slots.sort_unstable_by_key(|(slot, _)| slot.first);
        let mut oldest = Oldest::new();
        for (slot, words) in slots {
            let (age, disk, queue) = (now - Moment(slot.first), DiskId(slot.disk), Queue(slot.queue));
            if slot.disk == 0 {
                let _ = age > OTHERS_EXPIRE && release(words, &slot);
                continue;
            }
            if !thorough && oldest.contains_key(&(disk, queue)) {
                continue;
            }
            let issued = slot.issue != 0 && now - Moment(slot.issue) > SETTLED_AFTER_ISSUE;
            let is_trusted = age < TRUSTED_AGE && !thorough;
            if is_trusted || is_alive(Question { address: slot.owner.address(), disk, issued }) {
                oldest.entry((disk, queue)).or_insert(Waiting {
                    age,
                    queue: Some(queue),
                    issued: slot.issue != 0,
                });
            } else if release(words, &slot) {
                *self.missed.entry(disk).or_default() += 1;
            }
        }
        oldest
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    const NOW: Moment = Moment(200_000_000_000);

    /// Requests of one queue, each at an address and of an age in milliseconds.
    fn table(disk: u32, requests: &[(u64, u64)]) -> InFlight {
        let slots = Shared::anonymous(4096);
        for (words, &(address, age)) in slots.values::<Slot>().zip(requests) {
            let first = NOW.0 - Nanos::millis(age).0;
            let slot = Slot { owner: Owner(0).next(address), first, issue: first, disk, ..Slot::zeroed() };
            let source: [u64; 8] = bytemuck::cast(slot);
            words.iter().zip(source).for_each(|(word, value)| word.store(value, Ordering::Relaxed));
        }
        InFlight::new(slots)
    }

    #[test]
    fn a_missed_completion_is_counted_once_and_is_not_a_stall() {
        let mut table = table(7, &[(0x100, 9000), (0x200, 30), (0x300, 20)]);
        for _ in 0..2 {
            let oldest = table.scan(NOW, false, |question| question.address != 0x100);
            assert_eq!(oldest[&(DiskId(7), Queue(0))].age, Nanos::millis(30));
            assert_eq!(table.missed, Tally::from([(DiskId(7), 1)]));
        }
    }

    #[test]
    fn a_request_that_completes_while_the_kernel_is_asked_is_not_missed() {
        let mut table = table(7, &[(0x100, 9000)]);
        let first: *const AtomicU64 = &raw const table.slots.words()[1];
        let oldest = table.scan(NOW, false, |_| {
            // SAFETY: the mapping outlives the scan.
            unsafe { &*first }.store(0, Ordering::Release);
            false
        });
        assert!(oldest.is_empty() && table.missed.is_empty());
    }

    #[test]
    fn the_last_sweep_asks_about_young_requests_too() {
        let mut table = table(7, &[(0x100, 2), (0x200, 1)]);
        assert_eq!(table.scan(NOW, false, |_| false).len(), 1);
        assert!(table.scan(NOW, true, |_| false).is_empty());
        assert_eq!(table.missed[&DiskId(7)], 2);
    }

    #[test]
    fn target_commands_that_never_end_expire_without_a_stall() {
        let mut table = table(0, &[(0x100, 150_000), (0x200, 5000)]);
        assert!(table.scan(NOW, true, |_| true).is_empty());
        let busy: Vec<bool> =
            table.slots.values::<Slot>().map(|w| shared::snapshot::<Slot>(w).owner.is_busy()).collect();
        assert_eq!(busy[..2], [false, true]);
    }
}
