//! Finds the oldest requests in flight by walking the hardware queues' tags, which costs no request anything.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::mem::offset_of;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering;

use nvmelag_common::row::Kind;
use nvmelag_common::tags::{Findings, Sighting};
use nvmelag_core::model::{DiskId, Moment, Nanos, Queue, Waiting};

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

/// Since when each queue has held the same request without a start time, which its timeout tells from others.
type Unstamped = BTreeMap<(DiskId, Queue), (u64, Moment)>;

/// What a walk over all disks has found.
#[derive(Default)]
pub struct Walk {
    pub oldest: Oldest,
    /// Some queue could not be walked.
    pub is_incomplete: bool,
    unstamped: Unstamped,
}

impl Walk {
    /// A request without a start time is as old as its first sighting.
    fn add(&mut self, sighting: Sighting, now: Moment, earlier: &Unstamped) {
        let key = (DiskId(sighting.disk), Queue(sighting.queue));
        let mut start = Moment(sighting.stamp);
        if sighting.has(Sighting::UNSTAMPED) {
            let same = earlier.get(&key).filter(|(timeout, _)| *timeout == sighting.stamp);
            start = same.map_or(now, |&(_, since)| since);
            let kept = self.unstamped.entry(key).or_insert((sighting.stamp, start));
            *kept = (sighting.stamp, start).min(*kept);
        }
        let is_known = sighting.has(Sighting::ACKNOWLEDGED | Sighting::UNACKNOWLEDGED);
        let waiting = Waiting {
            age: now - start,
            queue: Some(key.1),
            issued: sighting.has(Sighting::ISSUED),
            op: Some(harvest::op(Kind::from_bits(sighting.kind))),
            acknowledged: is_known.then_some(sighting.has(Sighting::ACKNOWLEDGED)),
        };
        let kept = self.oldest.entry(key).or_insert(waiting);
        *kept = waiting.max(*kept);
    }
}

/// A request that is just being set up can show an earlier life's start time for a moment. So what seems old and
/// is not with the driver must be borne out by a second look.
fn confirmed(first: Vec<Sighting>, now: Moment, again: impl FnOnce() -> Vec<Sighting>) -> Vec<Sighting> {
    let is_sure =
        |sighting: &Sighting| sighting.has(Sighting::ISSUED) || now - Moment(sighting.stamp) < TRUSTED_AGE;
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
    unstamped: Unstamped,
}

impl Tags {
    pub fn new(findings: Shared) -> Self {
        Self { findings, disks: BTreeMap::new(), unstamped: Unstamped::new() }
    }

    /// `traced` has the disks' names.
    pub fn walk(&mut self, now: Moment, traced: &[(DiskId, &str)], hooks: &Hooks) -> Walk {
        let mut walker = Walker { findings: &self.findings, hooks, now, walked: BTreeSet::new() };
        let mut known = std::mem::take(&mut self.disks);
        let mut walk = Walk::default();
        for &(disk, name) in traced {
            let earlier = known.remove(&disk).unwrap_or_default();
            let queues =
                walker.walk_disk(disk, name, &earlier, |sighting| walk.add(sighting, now, &self.unstamped));
            walk.is_incomplete |= queues.iter().any(Option::is_none);
            self.disks.insert(disk, queues);
        }
        self.unstamped = std::mem::take(&mut walk.unstamped);
        walk
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Moment = Moment(200_000_000_000);
    const QUEUE: (DiskId, Queue) = (DiskId(7), Queue(0));

    fn aged(millis: u64, flags: u8) -> Sighting {
        Sighting { stamp: NOW.0 - Nanos::millis(millis).0, disk: 7, queue: 0, kind: 0, flags }
    }

    #[test]
    fn an_old_request_that_the_driver_does_not_have_counts_only_if_it_is_seen_twice() {
        let (stale, queued, issued) = (aged(90_000, 0), aged(2000, 0), aged(3000, Sighting::ISSUED));
        assert_eq!(confirmed(vec![stale], NOW, || vec![aged(1, 0)]), [aged(1, 0)]);
        assert_eq!(confirmed(vec![queued], NOW, || vec![stale, queued]), [queued]);
        assert_eq!(confirmed(vec![issued, aged(1, 0)], NOW, || unreachable!()), [issued, aged(1, 0)]);
    }

    #[test]
    fn a_request_without_a_start_time_ages_from_its_first_sighting() {
        let mut earlier = Unstamped::new();
        let mut ages = Vec::new();
        for (second, timeout) in [(0, 500), (1, 500), (3, 500), (4, 900), (5, 900)] {
            let mut walk = Walk::default();
            let sighting = Sighting { stamp: timeout, ..aged(0, Sighting::ISSUED | Sighting::UNSTAMPED) };
            walk.add(sighting, NOW + Nanos::secs(second), &earlier);
            ages.push(walk.oldest[&QUEUE].age);
            earlier = walk.unstamped;
        }
        assert_eq!(ages, [0, 1, 3, 0, 1].map(Nanos::secs));
    }
}
