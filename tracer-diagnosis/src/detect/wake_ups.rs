//! Requests that are slow only because they woke an idle drive.
//!
//! They are taken out before an interval is judged or learned. So they start no episode, and they do not
//! become a normal that would hide a drive that is slow when it is busy.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use nvmelag_common::bucket;
use nvmelag_core::model::{Histogram, Nanos, Op, Stage, Transport};
use nvmelag_core::order::OrderBy;

use crate::baseline::{Baseline, Reference};
use crate::measure::{DeviceWindow, Series, log_typical, work};
use crate::params::detect::{
    AWAKE_DRIFT, BEYOND_BUSY, IDLE_KEPT, LEAST_IDLE, LEAST_WAKE_UP, LEAST_WAKE_UPS, LONGEST_IDLE,
    LONGEST_WAKE_UP, MOST_IDLE_DEPTH, MOST_WAKE, TAIL_MEMORY, WAKE_UP_TIMES,
};
use crate::time::TimeSpan;

/// Whether a drive with this many requests a second, and this many in flight, has time to fall asleep.
fn is_idle(rate: f64, depth: f64) -> bool {
    rate * LEAST_IDLE.seconds() <= 1.0 && depth <= MOST_IDLE_DEPTH
}

/// The same for the load at which a normal was learned.
pub fn is_of_idle_drive(normal: &Reference) -> bool {
    is_idle(normal.load.rate.exp(), normal.load.depth.exp())
}

/// How quick a series is while it keeps the drive awake. Typical latencies are logarithms.
#[derive(Clone, Copy)]
struct Awake {
    quickest: f64,
    latest: f64,
    /// The share of its requests that are as slow as a wake-up all the same.
    tail: f64,
}

impl Awake {
    fn new(typical: f64, tail: f64) -> Self {
        Self { quickest: typical, latest: typical, tail }
    }

    /// A quicker request woke nothing.
    fn least_wake_up(self) -> Nanos {
        Nanos((WAKE_UP_TIMES * self.quickest.exp()) as u64).max(LEAST_WAKE_UP)
    }

    /// A drive that was slow when it was last busy may still be.
    fn limit(self) -> Nanos {
        Nanos((BEYOND_BUSY * self.latest.exp()) as u64).max(self.least_wake_up())
    }

    fn learn(&mut self, times: &Histogram) {
        self.latest = log_typical(times);
        self.quickest = self.latest.min(self.quickest + AWAKE_DRIFT);
        let tail = times.count_above(self.least_wake_up()) as f64 / times.count() as f64;
        self.tail += (tail - self.tail) / TAIL_MEMORY;
    }
}

/// An interval whose requests followed an idle time.
#[derive(Clone, Copy)]
struct AfterIdle {
    span: TimeSpan,
    idle: Nanos,
    slowest: Nanos,
}

#[derive(Clone, Default)]
struct History {
    awake: Option<Awake>,
    /// The latest of each length of idle time, in doublings. A drive sleeps more deeply the longer it is idle.
    after_idle: BTreeMap<u32, VecDeque<AfterIdle>>,
}

fn doublings(idle: Nanos) -> u32 {
    (idle.min(LONGEST_IDLE).0 / LEAST_IDLE.0).max(1).ilog2()
}

impl History {
    fn remember(&mut self, newest: AfterIdle) {
        let alike = self.after_idle.entry(doublings(newest.idle)).or_default();
        if alike.len() == IDLE_KEPT {
            // The first one dates the finding.
            alike.remove(1);
        }
        alike.push_back(newest);
    }

    /// Whether the drive has been quick after this much idle time or more. If it is slow now, it has changed.
    fn stays_awake(&self, idle: Nanos, least_wake_up: Nanos) -> bool {
        let earlier = || self.after_idle.range(doublings(idle)..).flat_map(|(_, alike)| alike);
        let quick = earlier().filter(|each| each.slowest < least_wake_up).count();
        quick >= LEAST_WAKE_UPS && quick as f64 >= MOST_WAKE * earlier().count() as f64
    }

    /// Takes an interval that followed an idle time. Gives the latency from which its requests were wake-ups.
    fn observe(&mut self, newest: AfterIdle, times: &Histogram, is_burst: bool) -> Option<Nanos> {
        let Some(awake) = self.awake else {
            if !is_burst {
                self.remember(newest);
            }
            return None;
        };
        if newest.slowest < awake.least_wake_up() {
            self.remember(newest);
            return None;
        }
        // Only the first few of a burst wait for the drive, and the tail of a busy drive must not explain them.
        let slow = times.count_above(awake.limit()) as f64;
        let are_first = is_idle(slow, 0.0) && slow >= WAKE_UP_TIMES * awake.tail * times.count() as f64;
        if slow == 0.0 || is_burst && !are_first || self.stays_awake(newest.idle, awake.least_wake_up()) {
            return None;
        }
        self.remember(newest);
        Some(awake.limit())
    }

    fn sleep(&self, series: Series) -> Option<Sleep> {
        let awake = self.awake?;
        let mut wake_ups: Vec<&AfterIdle> = Vec::new();
        for alike in self.after_idle.values() {
            let slow = || alike.iter().filter(|each| each.slowest >= awake.least_wake_up());
            if slow().count() as f64 >= MOST_WAKE * alike.len() as f64 {
                wake_ups.extend(slow());
            }
        }
        let span = wake_ups.iter().map(|each| each.span).reduce(TimeSpan::union)?;
        wake_ups.order_by_key(|each| each.slowest);
        let (count, middle) = (wake_ups.len(), wake_ups[wake_ups.len() / 2]);
        (count >= LEAST_WAKE_UPS).then_some(Sleep {
            series,
            span,
            count,
            idle: middle.idle,
            typical: middle.slowest,
            awake: Nanos(awake.quickest.exp() as u64),
            is_awake: false,
        })
    }
}

/// What shows that a drive sleeps.
#[derive(Clone, Copy)]
pub struct Sleep {
    pub series: Series,
    /// From the first wake-up to the last.
    pub span: TimeSpan,
    /// The recent intervals that had one.
    pub count: usize,
    /// The idle time before a typical one, and what that took.
    pub idle: Nanos,
    pub typical: Nanos,
    /// What a request takes on the busy drive.
    pub awake: Nanos,
    /// Its last requests kept it awake.
    pub is_awake: bool,
}

/// Follows one local NVMe drive.
#[derive(Clone, Default)]
pub struct WakeUps {
    series: BTreeMap<Series, History>,
    /// The end of the last interval in which its controller had requests.
    last_busy: Option<Timestamp>,
    sleep: Option<Sleep>,
}

fn quicker_than(times: &Histogram, limit: Nanos) -> Histogram {
    let (mut counts, mut sum) = ([0; bucket::COUNT], 0);
    for (index, count) in times.buckets().filter(|&(index, _)| bucket::low(index) <= limit.0) {
        counts[index] = count;
        sum += u128::from(count) * u128::from(bucket::middle(index));
    }
    Histogram::new(0, &counts, sum)
}

/// Whether the slowest request of an operation spent its time in the drive, as far as that is known.
fn may_be_the_drive(window: &DeviceWindow, op: Op, slowest: Nanos) -> bool {
    let stages = window.ops.get(&op).into_iter().flat_map(|latency| &latency.stages);
    let mut of_host = stages.filter(|&(stage, _)| stage != Stage::Device);
    of_host.all(|(_, times)| times.slowest(1).is_none_or(|time| time < slowest.times(0.5)))
}

impl WakeUps {
    pub fn sleep(&self) -> Option<Sleep> {
        self.sleep
    }

    /// Takes the wake-ups out of an interval's series. A baseline that was learned from them starts anew.
    pub fn set_aside(&mut self, window: &mut DeviceWindow, baseline: &mut Baseline) {
        // A request of another namespace keeps the drive awake too.
        let requests = window.requests() as f64 + window.neighbour_work / work(Op::Read, 1, 4096.0);
        if window.device.transport != Transport::Pcie || window.is_target || requests == 0.0 {
            return;
        }
        let silence =
            Nanos::between(self.last_busy.replace(window.end).unwrap_or(window.start), window.start);
        let depth = window.series.values().map(Histogram::sum_seconds).sum::<f64>() / window.seconds();
        let is_sparse = is_idle(requests / window.seconds(), depth);
        let is_burst = !is_sparse && silence >= window.length.times(0.5);
        let has_news = if is_sparse || is_burst {
            let idle =
                if is_burst { silence } else { (silence + window.length).times(1.0 / requests.max(1.0)) };
            self.after_idle(window, baseline, idle, is_burst);
            true
        } else {
            self.while_busy(window)
        };
        if has_news {
            self.conclude(baseline);
        }
        if let Some(sleep) = &mut self.sleep {
            sleep.is_awake = !is_sparse && !is_burst;
        }
    }

    /// Whether a series was busy for the first time.
    fn while_busy(&mut self, window: &DeviceWindow) -> bool {
        let mut is_first = false;
        let busy =
            window.series.iter().filter(|(_, times)| !is_idle(times.count() as f64 / window.seconds(), 0.0));
        for (&series, times) in busy {
            let awake = &mut self.series.entry(series).or_default().awake;
            is_first |= awake.is_none();
            awake.get_or_insert_with(|| Awake::new(log_typical(times), 0.0)).learn(times);
        }
        is_first
    }

    fn after_idle(&mut self, window: &mut DeviceWindow, baseline: &Baseline, idle: Nanos, is_burst: bool) {
        if window.longest() > LONGEST_WAKE_UP {
            return;
        }
        // An earlier run may have seen the drive busy. Its tail is unknown, so no burst counts.
        for (series, normal) in baseline.main_references() {
            if !is_idle(normal.load.rate.exp(), 0.0) {
                self.series.entry(series).or_default().awake.get_or_insert(Awake::new(normal.typical, 1.0));
            }
        }
        let span = TimeSpan { start: window.start, end: window.end };
        let mut all = std::mem::take(&mut window.series);
        for (&series, times) in &mut all {
            let slowest = times.slowest(1).unwrap_or_default();
            if matches!(series.op, Op::Read | Op::Write) && may_be_the_drive(window, series.op, slowest) {
                let history = self.series.entry(series).or_default();
                if let Some(limit) = history.observe(AfterIdle { span, idle, slowest }, times, is_burst) {
                    *times = quicker_than(times, limit);
                }
            }
        }
        all.retain(|_, times| !times.is_empty());
        window.series = all;
    }

    fn conclude(&mut self, baseline: &mut Baseline) {
        let each = self.series.iter().filter_map(|(&series, history)| history.sleep(series));
        let mut found = each.max_by_key(|sleep| sleep.count);
        match (&mut found, self.sleep) {
            (Some(found), Some(known)) => found.span = found.span.union(known.span),
            (Some(found), None) => {
                let is_asleep =
                    |normal: &Reference| normal.typical.exp() >= WAKE_UP_TIMES * found.awake.0 as f64;
                if baseline
                    .main_references()
                    .any(|(series, normal)| series == found.series && is_asleep(&normal))
                {
                    *baseline = Baseline::default();
                }
            }
            (None, _) => {}
        }
        self.sleep = found;
    }
}
