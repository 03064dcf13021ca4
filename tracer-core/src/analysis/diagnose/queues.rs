//! A hardware queue that is always slower than the other queues of its device, or that is full.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use enum_map::EnumMap;
use jiff::Timestamp;
use nvmelag_common::bucket;

use super::baseline::Load;
use super::detect::Tracker;
use super::evidence::{Change, Evidence, Symptom};
use super::incident::Affected;
use super::peers::{LEAST_DIFFERENCE, LEAST_REQUESTS, by_stage};
use super::rules::{Shares, beyond_the_driver};
use super::series::LOG_OF_BUCKET;
use crate::model::{Cause, Confidence, Latency, Nanos, Queue, QueueActivity, Stage};

/// Logarithms are summed as whole thousandths, so that the result is the same whether the queues come
/// each second, as they do live, or in the batches of a recording.
const LOG_SCALE: f64 = 1000.0;
static SCALED_LOG_OF_BUCKET: LazyLock<[u64; bucket::COUNT]> =
    LazyLock::new(|| LOG_OF_BUCKET.map(|log| (log * LOG_SCALE).round() as u64));
/// The sums are halved this often, so that a daemon's are of the last hours.
const HALF_LIFE: Nanos = Nanos::secs(3600);
/// Queues are compared after this long.
const LEAST_LENGTH: Nanos = Nanos::secs(2);
/// The doubt about the typical latency of one request, as a logarithm. It shrinks with their number.
const DOUBT_OF_ONE: f64 = 2.0;
/// A queue whose latency is within this (a logarithm) of that of a slower series may just carry that series.
const LIKE_A_SERIES: f64 = 0.2;
/// A queue that is full for this long is worth telling.
const LEAST_FULL: Nanos = Nanos::millis(2900);

/// The sums of one queue. Times are whole nanoseconds.
#[derive(Clone, Copy, Default)]
struct Sums {
    count: f64,
    bytes: f64,
    logs: f64,
    total: f64,
    /// How many of the requests are in `stages`.
    staged: f64,
    stages: EnumMap<Stage, f64>,
}

impl Sums {
    fn add(&mut self, latency: &Latency) {
        let (logs, mut count, mut sum) = (&*SCALED_LOG_OF_BUCKET, 0_u128, 0_u128);
        for (index, more) in latency.total.buckets() {
            count += u128::from(more);
            sum += u128::from(logs[index]) * u128::from(more);
        }
        self.count += count as f64;
        self.logs += sum as f64;
        self.bytes += latency.bytes as f64;
        self.total += (latency.total.sum_seconds() * 1e9).round();
        self.staged += latency.staged() as f64;
        for (stage, times) in &latency.stages {
            self.stages[stage] += (times.sum_seconds() * 1e9).round();
        }
    }

    fn halve(&mut self) {
        let plain = [&mut self.count, &mut self.bytes, &mut self.logs, &mut self.total, &mut self.staged];
        for sum in plain.into_iter().chain(self.stages.values_mut()) {
            *sum /= 2.0;
        }
    }

    fn typical(&self) -> f64 {
        self.logs / self.count / LOG_SCALE
    }

    fn stage_means(&self) -> EnumMap<Stage, Option<f64>> {
        EnumMap::from_fn(|stage| {
            (self.stages[stage] > 0.0).then(|| self.stages[stage] / self.staged.max(1.0))
        })
    }

    /// All queues are watched for the same time, so sums serve as rates.
    fn load(&self) -> Load {
        Load {
            rate: self.count.ln(),
            depth: self.total.max(1.0).ln(),
            size: (self.bytes / self.count).max(4096.0).ln(),
            others: 0.0,
        }
    }
}

/// What each queue of one device has done.
#[derive(Clone, Default)]
pub struct QueueTotals {
    queues: BTreeMap<Queue, Sums>,
    length: Nanos,
    /// How much of it the device spent in an episode.
    troubled: Nanos,
}

impl QueueTotals {
    pub fn add(&mut self, queues: &BTreeMap<Queue, QueueActivity>) {
        for (&queue, activity) in queues {
            self.queues.entry(queue).or_default().add(&activity.latency);
        }
    }

    pub fn pass(&mut self, length: Nanos, is_troubled: bool) {
        self.length = self.length + length;
        if is_troubled {
            self.troubled = self.troubled + length;
        }
        if self.length >= HALF_LIFE.times(2.0) {
            self.length = self.length.times(0.5);
            self.troubled = self.troubled.times(0.5);
            for sums in self.queues.values_mut() {
                sums.halve();
            }
        }
    }
}

/// The slowest queue, if its load does not explain it.
pub fn slow_queue(tracker: &Tracker, now: Timestamp) -> Option<Affected> {
    let totals = &tracker.queues;
    // An episode's own requests are in the sums, and it may have hit some queues more than others.
    if totals.length < LEAST_LENGTH || totals.troubled.share_of(totals.length) > 0.25 {
        return None;
    }
    let busy = totals.queues.iter().filter(|(_, sums)| sums.count >= LEAST_REQUESTS as f64);
    let mut busy: Vec<(&Queue, &Sums)> = busy.collect();
    busy.sort_by(|a, b| a.1.typical().total_cmp(&b.1.typical()));
    let (&queue, slowest) = busy.pop()?;
    let &(_, middle) = busy.get(busy.len() / 2)?;

    let fewest = slowest.count.min(middle.count);
    let change = slowest.load().against(&middle.load(), fewest as u64);
    let excess = slowest.typical() - middle.typical() - change.allowance() - DOUBT_OF_ONE / fewest.sqrt();
    let is_another_series = tracker.baseline.main_references().any(|(_, normal)| {
        normal.load.others_share() > 0.05
            && (normal.typical - slowest.typical()).abs() < LIKE_A_SERIES
            && slowest.count <= 1.5 * normal.requests as f64
    });
    if excess < LEAST_DIFFERENCE || is_another_series {
        return None;
    }

    // The queues share a port and a device, so in the device stage only load or interrupts set one apart.
    let (shares, evidence) = by_stage(&slowest.stage_means(), &middle.stage_means(), |shares, share| {
        if change.is_more_demand() {
            shares.add(Cause::HostQueueing, share, Confidence::Likely);
        } else {
            shares.add(beyond_the_driver(&tracker.device).0, share, Confidence::Possible);
        }
    });
    let typical = Nanos(slowest.typical().exp() as u64);
    let others = Nanos(middle.typical().exp() as u64);
    let per_second = |sums: &Sums| sums.count / totals.length.seconds();
    let rate =
        Evidence::QueueRate(queue, Change { value: per_second(slowest), normal: Some(per_second(middle)) });
    let symptom = Symptom::SlowQueue { queue, typical, others };
    Some(Affected {
        ongoing: tracker.was_busy_lately(now),
        is_idle: !tracker.is_busy_at(now),
        evidence: evidence.into_iter().chain([rate]).collect(),
        lost_time: (typical - others).seconds() * slowest.count,
        ..Affected::new(tracker.device.clone(), tracker.busy?, symptom, shares.ranked())
    })
}

/// From the first to the last time that a queue was full. It is told where the wait for a tag is unknown.
pub fn full_queue(tracker: &Tracker, now: Timestamp) -> Option<Affected> {
    let mut spans = tracker.full.iter().filter(|&(start, end)| Nanos::between(start, end) >= LEAST_FULL);
    let first = spans.next()?;
    let (_, end) = spans.last().unwrap_or(first);
    let capacity = tracker.device.queue_capacity?;
    let mut shares = Shares::default();
    shares.add(Cause::HostQueueing, 1.0, Confidence::Proven);
    Some(Affected {
        ongoing: Nanos::between(end, now) < LEAST_FULL,
        evidence: vec![Evidence::QueueDepth { depth: tracker.deepest_queue, capacity }],
        ..Affected::new(tracker.device.clone(), (first.0, end), Symptom::QueueFull, shares.ranked())
    })
}
