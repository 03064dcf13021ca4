//! What is plainly worse, or cannot be judged, and yet leaves a disk's percentiles as they were.

use super::times::RequestTimes;
use super::{Figures, Gate, Objection, Percentile, Side, Verdict};
use crate::model::{IoCount, Nanos, STALL};
use crate::text;

/// A figure that the user did not ask about must rise by this share, as well as by the user's limits.
const PLAIN_RISE: f64 = 0.5;
/// It also needs this many requests in each recording.
const LEAST_REQUESTS: u64 = 100;
/// A gate with no percentile this high has been told to ignore the tail, which moves the mean.
const TAIL: Percentile = Percentile(99.0);
/// The percentiles do not stand for a disk on which more than this share of the requests was not timed.
const MOST_UNTIMED: f64 = 0.1;
/// `io.max` is in the way once it holds this many bios for each request.
const LEAST_HELD: f64 = 0.01;

impl Side<'_> {
    /// The longest that a request took or waited, whether it ended or not.
    fn longest(self) -> Nanos {
        let times = self.times(None);
        let in_flight = self.disk.oldest.map(|waiting| waiting.age);
        in_flight.max(times.total.slowest(1)).max(times.wait.slowest(1)).unwrap_or_default()
    }

    /// The objection to a disk whose requests were largely not timed.
    pub(super) fn untimed(self, recording: &str) -> Option<Objection> {
        let untimed = self.disk.count(IoCount::Untimed).saturating_add(self.disk.count(IoCount::Unmeasured));
        let share = untimed as f64 / (untimed as f64 + self.disk.total().count() as f64);
        let reason =
            format!("{} of its requests in the {recording} recording were not timed", text::percent(share));
        (untimed >= LEAST_REQUESTS && share > MOST_UNTIMED)
            .then_some(Objection(Verdict::Inconclusive, reason))
    }

    /// The faults of a disk that has no earlier run.
    pub(super) fn own_faults(self) -> Vec<String> {
        let (errors, longest) = (self.disk.count(IoCount::Errors), self.longest());
        let failed = (errors > 0).then(|| format!("it had {}", text::counted(errors, "error")));
        failed
            .into_iter()
            .chain((longest >= STALL).then(|| format!("a request stalled for {longest}")))
            .collect()
    }
}

impl Gate {
    fn has_plainly_risen(&self, old: Nanos, new: Nanos) -> bool {
        self.has_risen(old, new) && new > old.times(1.0 + PLAIN_RISE)
    }

    /// The verdict on the means, where either recording has no percentiles.
    pub(super) fn by_means(&self, before: Side, after: Side) -> Option<Objection> {
        let (old, new) = (before.disk.total(), after.disk.total());
        if !old.has_only_means() && !new.has_only_means() || old.count().min(new.count()) < LEAST_REQUESTS {
            return None;
        }
        let (old, new) = (old.mean()?, new.mean()?);
        let verdict = if self.has_risen(old, new) { Verdict::Regression } else { Verdict::Pass };
        Some(Objection(
            verdict,
            format!("the mean went from {old} to {new}; percentiles are unknown without SPDK's histograms"),
        ))
    }

    /// What the histograms of successes cannot show.
    pub(super) fn faults(
        &self,
        (before, old): (Side, &Figures),
        (after, new): (Side, &Figures),
    ) -> Vec<String> {
        let rate = |count: u64, side: &Figures| count as f64 / (side.count as f64 + count as f64).max(1.0);
        let held =
            old.held_by_limit.zip(new.held_by_limit).filter(|&(_, held)| rate(held, new) >= LEAST_HELD);
        let (old_held, new_held) = held.unwrap_or_default();
        let mut faults = Vec::new();
        for (what, before, after) in [
            ("errors", old.errors, new.errors),
            ("failovers", old.failovers, new.failovers),
            ("the bios that io.max held", old_held, new_held),
        ] {
            if after > before && rate(after, new) > rate(before, old) * (1.0 + self.max_regression.0) {
                faults.push(format!("{what} went from {before} to {after}"));
            }
        }
        let (old_longest, longest) = (before.longest(), after.longest());
        let is_new_stall = old_longest < STALL && new.oldest_inflight_ns.is_some_and(|age| age >= STALL);
        if is_new_stall || longest >= STALL && self.has_plainly_risen(old_longest, longest) {
            faults.push(format!("a request stalled for {longest}"));
        }
        if before.disk.unusable.is_none() && after.disk.unusable.is_some() {
            faults.push("multipath could not use this path in the second recording".into());
        }
        faults
    }

    /// A few very slow requests, beyond the highest percentile, show only in a mean. Each operation has its
    /// own, since another mix of operations moves the mean of all.
    pub(super) fn mean_rises(&self, before: Side, after: Side) -> Vec<String> {
        let has_tail = self.percentiles.iter().any(|percentile| percentile.0 >= TAIL.0);
        let mut rises = Vec::new();
        for &op in after.disk.ops.keys() {
            let (old, new) = (before.times(Some(op)), after.times(Some(op)));
            let is_tail_judged = has_tail && old.total_at(TAIL).and(new.total_at(TAIL)).is_some();
            // Without the tail, only a rise that the wait accounts for counts.
            let most = if is_tail_judged { None } else { old.total.mean() };
            rises.extend(self.rise_of(&format!("the {op} mean"), &old, &new, |times| {
                let total = times.total.mean()?;
                Some((most.map_or(total, |most| most.min(total)), times.wait.mean()))
            }));
        }
        rises
    }

    /// A rare or quick operation can get much slower within the percentiles of all operations.
    pub(super) fn rises_by_op(&self, before: Side, after: Side) -> Vec<String> {
        let mut rises = Vec::new();
        for &op in after.disk.ops.keys() {
            let (old, new) = (before.times(Some(op)), after.times(Some(op)));
            for &percentile in &self.percentiles {
                rises.extend(self.rise_of(&format!("{op} p{}", percentile.0), &old, &new, |times| {
                    Some((times.total_at(percentile)?, times.wait_at(percentile)))
                }));
            }
        }
        rises
    }

    /// `figure` gives a total and a wait. The wait is added where both recordings have all of it.
    fn rise_of(
        &self,
        name: &str,
        old: &RequestTimes,
        new: &RequestTimes,
        figure: impl Fn(&RequestTimes) -> Option<(Nanos, Option<Nanos>)>,
    ) -> Option<String> {
        let has_waits = old.has_every_wait() && new.has_every_wait();
        let time = |times: &RequestTimes| {
            let (total, wait) = figure(times).filter(|_| times.total.count() >= LEAST_REQUESTS)?;
            Some(total + wait.filter(|_| has_waits).unwrap_or_default())
        };
        let (before, after) = (time(old)?, time(new)?);
        let with_wait = if has_waits { ", with the wait," } else { "" };
        self.has_plainly_risen(before, after)
            .then(|| format!("{name}{with_wait} rose from {before} to {after}"))
    }
}
