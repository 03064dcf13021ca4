//! An episode beside what was normal: how much time was lost, by which requests, and in which stage.

use std::collections::BTreeMap;

use enum_map::EnumMap;
use nvmelag_common::bucket;
use nvmelag_core::model::{Histogram, Latency, Nanos, Op, Stage};
use nvmelag_core::order::OrderBy;

use crate::baseline::Sample;
use crate::detect::{DegradedSeries, Episode};
use crate::finding::Change;
use crate::measure::{DeviceWindow, Metric, Series, is_stall};
use crate::params::attribute::{
    LESS_DONE, NEAR_LONGEST, REPRESENTATIVE, SEEN_WAITING, SLOWED, STALLED_SHARE, STOOD_STILL, TAIL,
    UNFINISHED, UNSTAGED,
};

/// What a degraded series lost.
pub struct Loss {
    pub series: Series,
    pub degraded: DegradedSeries,
    pub seconds: f64,
    /// How many of its requests were slower than they would have been.
    pub slow_requests: f64,
    /// Its rate against the normal one.
    pub throughput: f64,
    /// Clearly more was asked of it, and more was done.
    pub has_more_demand: bool,
}

impl Loss {
    fn of(window: &DeviceWindow, series: Series, degraded: DegradedSeries) -> Option<Self> {
        let sample = Sample::of(window, series)?;
        let count = sample.count as f64;
        let normal = &degraded.normal;
        let tail_limit = normal.p99.times(TAIL);
        let mut slow_requests = sample.times.count_above(tail_limit) as f64;
        let mut seconds = time_beyond(sample.times, tail_limit);
        if degraded.is_shifted {
            // Normally half are above the median. Each slowed request adds half a one to those.
            slow_requests = slow_requests.max(2.0 * sample.times.count_above(normal.p50) as f64 - count);
            seconds = seconds.max(sample.times.sum_seconds() - count * normal.mean_ns() / 1e9);
        }
        Some(Self {
            series,
            degraded,
            seconds,
            slow_requests,
            throughput: (sample.load.rate - normal.load.rate).exp(),
            has_more_demand: sample.load.against(&normal.load, sample.count).is_more_demand(),
        })
    }
}

/// The seconds by which times exceeded `limit`.
pub fn time_beyond(times: &Histogram, limit: Nanos) -> f64 {
    let excess =
        |(index, count): (usize, u64)| (Nanos(bucket::middle(index)) - limit).seconds() * count as f64;
    times.buckets().map(excess).sum()
}

/// What the rules reason from.
pub struct AgainstBaseline<'a> {
    pub episode: &'a Episode,
    pub window: &'a DeviceWindow,
    /// The greatest first.
    pub losses: Vec<Loss>,
    metrics: BTreeMap<Metric, f64>,
}

impl<'a> AgainstBaseline<'a> {
    pub fn new(episode: &'a Episode) -> Self {
        let window = &episode.window;
        let losses =
            episode.degraded.iter().filter_map(|(&series, &degraded)| Loss::of(window, series, degraded));
        let mut losses: Vec<Loss> = losses.collect();
        losses.order_by(|a, b| b.seconds.total_cmp(&a.seconds));
        Self { episode, window, losses, metrics: window.metrics() }
    }

    /// `None` if it is unknown during the episode.
    pub fn metric(&self, metric: Metric) -> Option<Change<f64>> {
        let value = self.metrics.get(&metric).copied().or(metric.is_amount().then_some(0.0))?;
        Some(Change { value, normal: self.episode.usual.get(metric) })
    }

    /// With no normal, all of a metric counts as its increase.
    pub fn increase(&self, metric: Metric) -> f64 {
        self.metric(metric).map_or(0.0, |change| (change.value - change.normal.unwrap_or(0.0)).max(0.0))
    }

    /// Whether the worst of it is a request that never ended, of which the histograms know nothing.
    pub fn is_unfinished(&self) -> bool {
        let longest = self.window.longest();
        let is_waiting = self.window.oldest.is_some() && is_stall(longest);
        is_waiting && longest > self.window.slowest().times(UNFINISHED)
    }

    /// Whether a request took a second, and not just in a deep queue that kept moving.
    pub fn has_stall(&self) -> bool {
        self.episode.has_faults && is_stall(self.window.longest())
    }

    /// Whether a few requests that stood still are the main thing that happened.
    pub fn is_stalled(&self) -> bool {
        let lost: f64 = self.losses.iter().map(|loss| loss.seconds).sum();
        let stalled: f64 = self.window.series.values().map(|times| time_beyond(times, STOOD_STILL)).sum();
        self.has_stall() && (self.is_unfinished() || stalled >= lost * STALLED_SHARE)
    }

    /// Whether it is a target that got no commands in a storm.
    pub fn is_cut_off(&self) -> bool {
        let window = self.window;
        window.is_target && window.is_in_storm() && self.losses.is_empty() && !is_stall(window.longest())
    }

    /// Whether anything was slow, as opposed to failing.
    pub fn is_slow(&self) -> bool {
        !self.losses.is_empty()
            || self.episode.missed_objective.is_some()
            || is_stall(self.window.longest())
            || self.window.is_in_storm()
    }

    /// Between all requests, in seconds.
    pub fn lost_time(&self) -> f64 {
        let slow: f64 = self.losses.iter().map(|loss| loss.seconds).sum();
        let longest = if self.is_slow() { self.window.longest().seconds() } else { 0.0 };
        (slow + self.window.failed.sum_seconds()).max(longest)
    }

    /// At least one.
    pub fn slow_requests(&self) -> f64 {
        if self.losses.is_empty() {
            let limit = self.limit_without_normal();
            return self
                .window
                .series
                .values()
                .map(|times| times.count_above(limit) as f64)
                .sum::<f64>()
                .max(1.0);
        }
        self.losses.iter().map(|loss| loss.slow_requests).sum::<f64>().max(1.0)
    }

    /// The share of what the slow requests lost that fell on the slowest `count` of them.
    pub fn share_of_slowest(&self, count: f64) -> f64 {
        let mut delays: Vec<(Nanos, u64)> = Vec::new();
        for loss in &self.losses {
            let buckets = self.window.series[&loss.series].buckets();
            delays.extend(
                buckets.map(|(index, n)| (Nanos(bucket::middle(index)) - loss.degraded.normal.p50, n)),
            );
        }
        delays.sort_unstable_by(|a, b| b.cmp(a));
        let lost_by = |mut wanted: f64| {
            let mut seconds = 0.0;
            for &(delay, requests) in &delays {
                let taken = wanted.min(requests as f64);
                seconds += taken * delay.seconds();
                wanted -= taken;
            }
            seconds
        };
        let slow = self.slow_requests();
        if count >= slow || lost_by(slow) == 0.0 { count / slow } else { lost_by(count) / lost_by(slow) }
    }

    /// The share of a slow request's delay that even the quickest requests had.
    pub fn share_common_to_all(&self) -> f64 {
        let Some(loss) = self.losses.first() else { return 0.0 };
        (self.episode.floor() - loss.degraded.normal.p50).share_of(self.delay().max(Nanos(1))).min(1.0)
    }

    /// The share of the degraded series' requests that were slow. A stall stops them all.
    pub fn slow_share(&self) -> f64 {
        let of_degraded =
            self.losses.iter().map(|loss| self.window.series[&loss.series].count() as f64).sum();
        let all: f64 = if self.losses.is_empty() { self.window.requests() as f64 } else { of_degraded };
        if self.is_stalled() { 1.0 } else { (self.slow_requests() / all.max(1.0)).min(1.0) }
    }

    /// The share of the requests whose stages were timed.
    pub fn staged_share(&self) -> f64 {
        let staged: f64 = self.window.ops.values().map(|latency| latency.staged() as f64).sum();
        staged / self.window.requests().max(1) as f64
    }

    /// What a slow request lost, on average.
    pub fn delay(&self) -> Nanos {
        Nanos::SECOND.times(self.lost_time() / self.slow_requests())
    }

    fn limit_without_normal(&self) -> Nanos {
        let near_longest = self.window.longest().times(NEAR_LONGEST);
        match &self.episode.missed_objective {
            Some(miss) if !is_stall(self.window.longest()) => miss.objective.latency.times(0.5),
            _ => near_longest,
        }
    }

    /// The greatest loss of an operation.
    pub fn loss_of(&self, op: Op) -> Option<&Loss> {
        self.losses.iter().find(|loss| loss.series.op == op)
    }

    /// The mean of a stage, for the operation that lost most.
    pub fn stage_mean(&self, stage: Stage) -> Option<Change<Nanos>> {
        let loss = self.losses.first()?;
        let value = self.window.ops.get(&loss.series.op)?.stages[stage].mean()?;
        Some(Change { value, normal: loss.degraded.normal.stages[stage].map(|mean| Nanos(mean as u64)) })
    }

    /// The seconds that an operation lost in one stage or, with `None`, in its total.
    fn lost_in(&self, op: Op, times: &Histogram, stage: Option<Stage>) -> f64 {
        match self.loss_of(op) {
            Some(Loss { degraded, seconds, .. }) if degraded.is_shifted => {
                let Some(stage) = stage else { return *seconds };
                let normal = degraded.normal.stages[stage].unwrap_or(0.0) / 1e9;
                (times.sum_seconds() - times.count() as f64 * normal).max(0.0)
            }
            // The mean of a stage wanders by more than a thin tail adds to it.
            Some(Loss { degraded, .. }) => time_beyond(times, degraded.normal.p99),
            None if self.losses.is_empty() => time_beyond(times, self.limit_without_normal()),
            None => 0.0,
        }
    }

    /// Where the oldest request was while it was in flight, if it was one of the slow ones.
    fn stage_of_oldest(&self) -> Option<Stage> {
        let least = self.window.longest().times(SEEN_WAITING);
        let waiting = self.window.oldest.filter(|waiting| waiting.age >= least)?;
        Some(if waiting.issued { Stage::Device } else { Stage::Submit })
    }

    /// Where stages are sampled, the requests that began before the probes came have none. In a stall those are
    /// all that matter, and what came after says nothing about them.
    fn lost_by_stage_of(&self, op: Op, latency: &Latency) -> EnumMap<Stage, f64> {
        let mut lost = EnumMap::from_fn(|stage| self.lost_in(op, &latency.stages[stage], Some(stage)));
        let (in_stages, in_total): (f64, f64) = (lost.values().sum(), self.lost_in(op, &latency.total, None));
        let missing = (in_total - in_stages).min(latency.unstaged_seconds());
        let coverage = latency.staged() as f64 / latency.total.count().max(1) as f64;
        if self.window.is_target || coverage >= 1.0 || missing <= UNSTAGED * in_total {
            return lost;
        }
        let speaks_for_all = in_stages > 0.0 && in_stages >= REPRESENTATIVE * coverage * in_total;
        match self.stage_of_oldest() {
            Some(stage) if self.is_stalled() || !speaks_for_all => lost[stage] += missing,
            _ if speaks_for_all => lost = lost.map(|_, seconds| seconds * (1.0 + missing / in_stages)),
            _ => lost.clear(),
        }
        lost
    }

    /// The seconds lost in each stage. All are zero if stages were not traced.
    pub fn lost_by_stage(&self) -> EnumMap<Stage, f64> {
        let mut lost = EnumMap::<Stage, f64>::default();
        if let Some(waiting) = self.window.oldest.filter(|_| self.is_unfinished()) {
            let stage = if waiting.issued { Stage::Device } else { Stage::Submit };
            lost[stage] = waiting.age.seconds();
        }
        for (&op, latency) in &self.window.ops {
            for (stage, seconds) in self.lost_by_stage_of(op, latency) {
                lost[stage] += seconds;
            }
        }
        let knock_on = self.knock_on_queueing().min(lost[Stage::Submit]);
        lost[Stage::Submit] -= knock_on;
        lost[Stage::Device] += knock_on;
        lost
    }

    /// The seconds that requests waited in the scheduler only because the device ahead of them had slowed.
    fn knock_on_queueing(&self) -> f64 {
        let Some(loss) = self.losses.first() else { return 0.0 };
        let Some(Change { value, normal: Some(normal) }) = self.stage_mean(Stage::Device) else { return 0.0 };
        let slowdown = value.share_of(normal);
        let is_backed_up = self.episode.coverage(self.episode.raised(Metric::QueueFull)) > 0.5;
        if is_backed_up && slowdown >= SLOWED && loss.throughput <= LESS_DONE {
            return f64::INFINITY;
        }
        let usual_wait = loss.degraded.normal.stages[Stage::Submit].unwrap_or(0.0) / 1e9;
        let count = self.window.series[&loss.series].count() as f64;
        usual_wait * (slowdown - 1.0).max(0.0) * count
    }
}
