//! Finds the oldest of the requests that no probe saw begin. It walks the hardware queues' tags, which costs no
//! request anything.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::mem::offset_of;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering;

use nvmelag_common::row::Kind;
use nvmelag_common::tags::{Findings, Sighting};
use nvmelag_core::guard::stall::KernelAge;
use nvmelag_core::model::{DiskId, Moment, Nanos, Queue, Waiting};
use rustix::time::{ClockId, clock_getres};

use super::harvest;
use super::hooks::Hooks;
use super::inflight::Oldest;
use super::shared::{self, Shared};
use crate::host::disks;

/// The programs that this runs.
pub const PROGRAMS: [&str; 2] = [FIND, WALK];
const FIND: &str = "lag_find_queue";
const WALK: &str = "lag_walk_queue";

/// A request that the driver does not have is believed at first sight if it is younger than this.
const TRUSTED_AGE: Nanos = Nanos::millis(10);

/// The addresses of one disk's queues, by their numbers. Those that have not been found are looked for at each walk.
type Queues = Vec<Option<u64>>;

/// Since when each request is proven to have waited, by its address and its stamp.
type ProvenStarts = BTreeMap<(u64, u64), Moment>;

/// What the ages of requests are judged by.
#[derive(Clone, Copy)]
struct AgeRules {
    now: Moment,
    stall_limit: Nanos,
    jiffy: Nanos,
    /// The kernel's start times may be stale.
    caches_clock: bool,
}

/// What a walk over all disks has found.
#[derive(Default)]
pub struct Walk {
    pub oldest: Oldest,
    /// Some queue could not be walked.
    pub is_incomplete: bool,
    proven: ProvenStarts,
}

impl Walk {
    /// How long a request has surely waited: since the driver got it, or since it was first seen. A retry or a
    /// timeout starts the deadline again, so the earliest is kept.
    fn proven_age(&mut self, sighting: &Sighting, rules: AgeRules, earlier: &ProvenStarts) -> Nanos {
        // The first jiffy may have been nearly over.
        let with_driver = rules.jiffy.0.saturating_mul(sighting.jiffies_with_driver.saturating_sub(1));
        let (key, issued) =
            ((sighting.address, sighting.stamp), Moment(rules.now.0.saturating_sub(with_driver)));
        let since = earlier.get(&key).map_or(issued, |&since| since.min(issued));
        self.proven.insert(key, since);
        rules.now - since
    }

    fn add(&mut self, sighting: Sighting, rules: AgeRules, earlier: &ProvenStarts) {
        let by_stamp = rules.now - Moment(sighting.stamp);
        let kernel_age = if sighting.has(Sighting::UNSTAMPED) {
            KernelAge::Unknown
        } else if rules.caches_clock && by_stamp >= TRUSTED_AGE {
            KernelAge::AtMost(by_stamp)
        } else {
            KernelAge::Exact(by_stamp)
        };
        let proven = match kernel_age {
            KernelAge::Exact(age) => age,
            _ => self.proven_age(&sighting, rules, earlier),
        };
        let key = (DiskId(sighting.disk), Queue(sighting.queue));
        let is_known = sighting.has(Sighting::ACKNOWLEDGED | Sighting::UNACKNOWLEDGED);
        let waiting = Waiting {
            age: kernel_age.confirmed(proven, rules.stall_limit),
            queue: Some(key.1),
            issued: sighting.has(Sighting::ISSUED),
            op: Some(harvest::op(Kind::from_bits(sighting.kind))),
            ..Waiting::default()
        }
        .with_acknowledgement(is_known.then_some(sighting.has(Sighting::ACKNOWLEDGED)));
        self.oldest.entry(key).and_modify(|kept| *kept = kept.beside(waiting)).or_insert(waiting);
    }
}

/// A request that is just being set up can show an earlier life's start time for a moment. So what seems old and
/// is not with the driver must be borne out by a second look.
fn confirmed(first: Vec<Sighting>, now: Moment, again: impl FnOnce() -> Vec<Sighting>) -> Vec<Sighting> {
    let is_sure = |sighting: &Sighting| {
        sighting.has(Sighting::ISSUED | Sighting::UNSTAMPED) || now - Moment(sighting.stamp) < TRUSTED_AGE
    };
    if first.iter().all(is_sure) {
        return first;
    }
    let stamped = first.iter().filter(|sighting| !sighting.has(Sighting::UNSTAMPED));
    let earliest = stamped.map(|sighting| sighting.stamp).min().unwrap_or(u64::MAX);
    let mut second = again();
    second.retain(|sighting| is_sure(sighting) || sighting.stamp >= earliest);
    second
}

/// The kernel's side of a walk.
struct Walker<'a> {
    findings: &'a Shared,
    hooks: &'a Hooks,
    now: Moment,
    /// The addresses of the tags that it has been through.
    walked: BTreeSet<u64>,
}

impl Walker<'_> {
    fn word(&self, offset: usize) -> u64 {
        self.findings.words()[offset / 8].load(Ordering::Acquire)
    }

    /// The address that a program has found, if it succeeded.
    fn run(&self, program: &str, subject: u64, disk: DiskId, number: usize) -> Option<u64> {
        let has_found = self.hooks.run(program, &[subject, disk.0.into(), number as u64]) == Some(1);
        has_found.then(|| self.word(offset_of!(Findings, address)))
    }

    fn find(&self, disk: DiskId, name: &str, number: usize) -> Option<u64> {
        let folder = File::open(disks::folder(name).join("mq").join(number.to_string())).ok()?;
        self.run(FIND, folder.as_raw_fd() as u64, disk, number)
    }

    /// The address of the queue's tags, and the requests that hold them.
    fn walk(&self, disk: DiskId, number: usize, queue: u64) -> Option<(u64, Vec<Sighting>)> {
        let tags = self.run(WALK, queue, disk, number)?;
        let words = &self.findings.words()[offset_of!(Findings, sightings) / 8..];
        let count = self.word(offset_of!(Findings, count)) as usize;
        Some((
            tags,
            words.chunks_exact(size_of::<Sighting>() / 8).take(count).map(shared::snapshot).collect(),
        ))
    }

    /// Goes on for as long as there are queues, since their number can change at any time.
    fn walk_disk(
        &mut self,
        disk: DiskId,
        name: &str,
        earlier: &Queues,
        mut see: impl FnMut(Sighting),
    ) -> Queues {
        let mut queues = Queues::with_capacity(earlier.len());
        loop {
            let number = queues.len();
            let look = |queue| Some((queue, self.walk(disk, number, queue)?));
            let known = earlier.get(number).copied().flatten();
            let seen = known.and_then(look).or_else(|| look(self.find(disk, name, number)?));
            let Some((queue, (tags, sightings))) = seen else {
                if !disks::has_queue(disk, name, number) {
                    return queues;
                }
                queues.push(None);
                continue;
            };
            queues.push(Some(queue));
            // The namespaces of a controller share the tags of all their queues, unless they have a scheduler.
            // A queue that no CPU uses has none.
            if tags != 0 && !self.walked.insert(tags) {
                return queues;
            }
            let again = || self.walk(disk, number, queue).map(|(_, sightings)| sightings).unwrap_or_default();
            confirmed(sightings, self.now, again).into_iter().for_each(&mut see);
        }
    }
}

/// Knows where each disk's queues are.
pub struct Tags {
    findings: Shared,
    disks: BTreeMap<DiskId, Queues>,
    proven: ProvenStarts,
    caches_clock: bool,
}

/// The coarse clock moves once a jiffy.
fn jiffy() -> Nanos {
    Nanos(clock_getres(ClockId::MonotonicCoarse).tv_nsec as u64)
}

impl Tags {
    pub fn new(findings: Shared, caches_clock: bool) -> Self {
        Self { findings, disks: BTreeMap::new(), proven: ProvenStarts::new(), caches_clock }
    }

    /// `traced` has the disks' names.
    pub fn walk(
        &mut self,
        now: Moment,
        stall_limit: Nanos,
        traced: &[(DiskId, &str)],
        hooks: &Hooks,
    ) -> Walk {
        let rules = AgeRules { now, stall_limit, jiffy: jiffy(), caches_clock: self.caches_clock };
        let mut walker = Walker { findings: &self.findings, hooks, now, walked: BTreeSet::new() };
        let mut known = std::mem::take(&mut self.disks);
        let mut walk = Walk::default();
        for &(disk, name) in traced {
            let earlier = known.remove(&disk).unwrap_or_default();
            let queues =
                walker.walk_disk(disk, name, &earlier, |sighting| walk.add(sighting, rules, &self.proven));
            walk.is_incomplete |= queues.iter().any(Option::is_none);
            self.disks.insert(disk, queues);
        }
        self.proven = std::mem::take(&mut walk.proven);
        walk
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Moment = Moment(200_000_000_000);
    const QUEUE: (DiskId, Queue) = (DiskId(7), Queue(0));

    fn aged(millis: u64, flags: u8) -> Sighting {
        Sighting {
            address: 0x100,
            stamp: NOW.0 - Nanos::millis(millis).0,
            jiffies_with_driver: 0,
            disk: 7,
            queue: 0,
            kind: 0,
            flags,
        }
    }

    #[test]
    fn an_old_request_that_the_driver_does_not_have_counts_only_if_it_is_seen_twice() {
        let (stale, queued, issued) = (aged(90_000, 0), aged(2000, 0), aged(3000, Sighting::ISSUED));
        assert_eq!(confirmed(vec![stale], NOW, || vec![aged(1, 0)]), [aged(1, 0)]);
        assert_eq!(confirmed(vec![queued], NOW, || vec![stale, queued]), [queued]);
        assert_eq!(confirmed(vec![issued, aged(1, 0)], NOW, || unreachable!()), [issued, aged(1, 0)]);
    }

    /// The queue's oldest age in milliseconds, at walks that are a second apart. A jiffy is a millisecond.
    fn ages(caches_clock: bool, walks: &[&[Sighting]]) -> Vec<u64> {
        let mut earlier = ProvenStarts::new();
        let age = |(second, sightings): (u64, &&[Sighting])| {
            let now = NOW + Nanos::secs(second);
            let rules = AgeRules { now, stall_limit: Nanos::SECOND, jiffy: Nanos::millis(1), caches_clock };
            let mut walk = Walk::default();
            sightings.iter().for_each(|&sighting| walk.add(sighting, rules, &earlier));
            earlier = walk.proven;
            walk.oldest[&QUEUE].age.0 / 1_000_000
        };
        (0..).zip(walks).map(age).collect()
    }

    /// By the kernel's stamp it began `millis` before the first walk.
    fn issued(address: u64, millis: u64, jiffies_with_driver: u64) -> Sighting {
        Sighting { address, jiffies_with_driver, ..aged(millis, Sighting::ISSUED) }
    }

    #[test]
    fn a_request_without_a_start_time_ages_from_its_deadline_or_its_first_sighting() {
        let unstamped = |stamp, jiffies_with_driver| Sighting {
            stamp,
            jiffies_with_driver,
            ..aged(0, Sighting::UNSTAMPED)
        };
        let (queued, next) = ([unstamped(500, 0)], [unstamped(900, 0)]);
        assert_eq!(ages(false, &[&queued, &queued, &queued, &next, &next]), [0, 1000, 2000, 0, 1000]);
        assert_eq!(ages(false, &[&[unstamped(500, 7001)]]), [7000]);
    }

    #[test]
    fn quick_requests_that_share_a_stale_start_time_are_no_stall() {
        let walks: [&[Sighting]; 3] =
            [&[issued(1, 3000, 3)], &[issued(2, 3000, 5), aged(3000, 0)], &[issued(3, 3000, 2)]];
        assert_eq!(ages(true, &walks), [2, 4, 1]);
        assert_eq!(ages(false, &walks), [3000, 4000, 5000]);
    }

    #[test]
    fn a_stuck_request_is_found_beside_a_stale_one_and_keeps_its_age_when_its_deadline_starts_again() {
        let first = [issued(1, 60_000, 3), issued(2, 29_500, 29_500)];
        assert_eq!(ages(true, &[&first, &[issued(2, 29_500, 500)]]), [29_500, 30_500]);
    }
}
