//! Whether a device has recovered. An episode closes when nothing slow is seen any more, which also happens
//! when the application gives up. Only quick requests, of a kind that was slow, show that the device is well.

use std::collections::BTreeSet;

use nvmelag_core::model::{AWAIT_RECOVERY, Nanos, Op, Reason};
use nvmelag_core::order::IntoOrdered;

use super::episode::Episode;
use super::faults::errors;
use crate::baseline::Sample;
use crate::measure::{DeviceWindow, Series, is_stall};
use crate::params::detect::{
    AWAIT_AFTER_BURST, LEAST_INTERVALS, LEAST_REQUESTS, MOST_REQUESTS, SLOW_ONES_MISSED, TAIL,
};

/// The requests that would show the end of one episode.
#[derive(Clone)]
struct Awaited {
    /// Any of these will do. If there is none, all series do.
    series: BTreeSet<Series>,
    needed: u64,
    seen: u64,
    /// Since the first of those that were seen.
    intervals: u32,
    time_left: Nanos,
}

/// The series that were slow for most of the trouble, and not only for a moment of it.
fn mainly_slow(episode: &Episode, is_candidate: impl Fn(Series) -> bool) -> BTreeSet<Series> {
    let degraded = || episode.degraded.iter().filter(|(series, _)| is_candidate(**series));
    if let Some(most) = degraded().map(|(_, degraded)| degraded.intervals).max() {
        return degraded()
            .filter(|(_, degraded)| 2 * degraded.intervals >= most)
            .map(|(&series, _)| series)
            .into_set();
    }
    let slow = episode.window.series.iter().filter(|(series, times)| {
        let misses = episode.missed_objective.as_ref().is_some_and(|miss| miss.objective.covers(series.op));
        let is_slow = times.slowest(1).is_some_and(is_stall) || misses;
        is_slow && is_candidate(**series)
    });
    slow.map(|(&series, _)| series).into_set()
}

fn is_burst(episode: &Episode, series: Series) -> bool {
    let known = episode.degraded.get(&series).zip(Sample::of(&episode.window, series));
    series.op == Op::Discard
        || known.is_some_and(|(degraded, own)| {
            own.load.against(&degraded.normal.load, own.count).is_more_demand()
        })
}

/// If one request in a hundred was slow, ten quick ones prove nothing.
fn requests_needed(episode: &Episode, series: Series) -> u64 {
    let (Some(degraded), Some(times)) = (episode.degraded.get(&series), episode.window.series.get(&series))
    else {
        return LEAST_REQUESTS;
    };
    let slow = times.count_above(degraded.normal.p99.times(TAIL));
    if degraded.is_shifted || slow == 0 {
        return LEAST_REQUESTS;
    }
    ((SLOW_ONES_MISSED * times.count() as f64 / slow as f64) as u64).clamp(LEAST_REQUESTS, MOST_REQUESTS)
}

impl Awaited {
    /// `None` if the end was seen without requests: a path came back, a storm stopped, or stuck requests succeeded.
    fn after(episode: &Episode) -> Option<Self> {
        let window = &episode.window;
        let has_errors = errors(window) > 0;
        if window.has_lost_its_path() || window.is_in_storm() || episode.is_one_standstill() && !has_errors {
            return None;
        }
        let mut series = mainly_slow(episode, |series| !is_burst(episode, series));
        let mut time_left = AWAIT_RECOVERY;
        if series.is_empty() && !has_errors {
            series = mainly_slow(episode, |_| true);
            time_left = AWAIT_AFTER_BURST;
        }
        let needed =
            series.iter().map(|&each| requests_needed(episode, each)).min().unwrap_or(LEAST_REQUESTS);
        Some(Self { series, needed, seen: 0, intervals: 0, time_left })
    }

    fn observe(&mut self, window: &DeviceWindow, is_raised: impl Fn(Series) -> bool) -> Option<Reason> {
        let (mut quick, mut has_slow) = (0_u64, false);
        for (&series, times) in &window.series {
            if self.series.is_empty() || self.series.contains(&series) {
                has_slow |= window.objectives.is_unmet || is_raised(series);
                quick = quick.saturating_add(times.count());
            }
        }
        if self.seen < self.needed {
            self.seen = if has_slow { 0 } else { self.seen.saturating_add(quick) };
        }
        self.intervals = if self.seen > 0 { self.intervals + 1 } else { 0 };
        self.time_left = self.time_left - window.length;
        if self.seen >= self.needed {
            return (self.intervals >= LEAST_INTERVALS).then_some(Reason::Recovered);
        }
        (self.time_left == Nanos::ZERO).then_some(Reason::Idle)
    }
}

/// What one device has yet to show.
#[derive(Clone, Default)]
pub struct Recovery {
    latest: Option<Awaited>,
    /// Of an earlier episode. That the reads are quick again says nothing of writes that were slow before.
    earlier: Option<Awaited>,
    /// The last wait ran out.
    is_idle: bool,
}

impl Recovery {
    /// Takes a troubled interval, which may be the first of an episode.
    pub fn interrupt(&mut self, is_new_episode: bool) {
        let latest = self.latest.take().filter(|_| is_new_episode);
        self.earlier =
            self.earlier.take().or(latest).map(|awaited| Awaited { seen: 0, intervals: 0, ..awaited });
        self.is_idle = false;
    }

    /// Call this at the first calm interval after a troubled one.
    pub fn begin(&mut self, episode: &Episode) {
        self.latest = Awaited::after(episode);
    }

    /// Takes a calm interval.
    pub fn observe(&mut self, window: &DeviceWindow, is_raised: impl Fn(Series) -> bool) {
        for slot in [&mut self.earlier, &mut self.latest] {
            if let Some(reason) = slot.as_mut().and_then(|awaited| awaited.observe(window, &is_raised)) {
                self.is_idle = reason == Reason::Idle;
                *slot = None;
            }
        }
    }

    /// `None` while requests are awaited.
    pub fn outcome(&self) -> Option<Reason> {
        let reason = if self.is_idle { Reason::Idle } else { Reason::Recovered };
        (self.latest.is_none() && self.earlier.is_none()).then_some(reason)
    }

    pub fn awaits(&self, series: Series) -> bool {
        self.latest.iter().chain(&self.earlier).any(|awaited| awaited.series.contains(&series))
    }
}
