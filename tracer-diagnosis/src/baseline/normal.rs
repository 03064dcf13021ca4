//! What one series did in one interval, and what it normally does at one load.

use std::f64::consts::LN_2;

use enum_map::EnumMap;
use nvmelag_core::model::{Histogram, Nanos, Op, Stage};
use serde::{Deserialize, Serialize};

use super::average::Average;
use super::distribution::Distribution;
use super::load::Load;
use crate::measure::{DeviceWindow, Series, log_typical};
use crate::params::baseline::{
    DEVIATION_TO_SIGMA, KEPT_DEPTH, LEAST_FOR_CURVE, LEAST_FOR_LONG_TAIL, LEAST_FOR_P99, LEAST_INTERVALS,
    LEAST_REQUESTS, STEADIER, SURELY_KEPT_DEPTH,
};

/// One series over one window.
pub struct Sample<'a> {
    pub times: &'a Histogram,
    pub count: u64,
    pub load: Load,
    /// The logarithm of the writes a second of the other series, and one more.
    pub other_writes: f64,
    /// The logarithm of its typical latency.
    pub typical: f64,
    /// The mean of each stage in nanoseconds. Only operations have stages, so they are the operation's.
    pub stages: EnumMap<Stage, Option<f64>>,
    /// The operation's mean wait in nanoseconds.
    pub wait: Option<f64>,
}

impl<'a> Sample<'a> {
    pub fn of(window: &'a DeviceWindow, series: Series) -> Option<Self> {
        let times = window.series.get(&series)?;
        let count = times.count();
        let others: f64 =
            window.series.keys().filter(|&&each| each != series).map(|&each| window.work(each)).sum();
        let load = Load {
            rate: (count as f64 / window.seconds()).ln(),
            depth: (times.sum_seconds().max(1e-9) / window.seconds()).ln(),
            size: window.mean_size(series).ln(),
            others: others.ln_1p(),
        };
        let writes = window.series.iter().filter(|(each, _)| each.op == Op::Write && **each != series);
        let other_writes =
            (writes.map(|(_, times)| times.count() as f64).sum::<f64>() / window.seconds()).ln_1p();
        let of_op = window.ops.get(&series.op);
        let stages = EnumMap::from_fn(|stage| Some(of_op?.stages[stage].mean()?.0 as f64));
        let wait = window.waits.get(&series.op).and_then(Histogram::mean).map(|mean| mean.0 as f64);
        Some(Self { times, count, load, other_writes, typical: log_typical(times), stages, wait })
    }
}

/// What is normal for a series, as plain figures.
#[derive(Clone, Copy, Debug)]
pub struct Reference {
    pub load: Load,
    pub other_writes: Option<f64>,
    /// The logarithm of the typical latency.
    pub typical: f64,
    /// How much that varies from one interval to the next, as a standard deviation.
    pub sigma: f64,
    /// The same of the logarithm of the rate.
    pub rate_sigma: f64,
    /// Its depth varies less than its rate: the program waits for each request before it makes the next.
    pub keeps_depth: bool,
    pub p50: Nanos,
    pub p99: Nanos,
    pub p999: Nanos,
    /// Means in nanoseconds.
    pub stages: EnumMap<Stage, Option<f64>>,
    pub wait: Option<f64>,
    /// What it rests on.
    pub intervals: u64,
    pub requests: u64,
}

impl Reference {
    pub fn mean_ns(&self) -> f64 {
        // Little's law.
        (self.load.depth - self.load.rate).exp() * 1e9
    }

    /// Divides its mean among the stages as `other` does.
    pub fn borrow_stages(&mut self, other: &Self) {
        let scale = self.mean_ns() / other.mean_ns();
        self.stages = other.stages.map(|_, mean| mean.map(|mean| mean * scale));
    }
}

/// The calm intervals of a series at about one load. Averages are of natural logarithms.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Normal {
    intervals: u64,
    requests: u64,
    rate: Average,
    depth: Average,
    size: Average,
    others: Average,
    #[serde(skip_serializing_if = "Average::is_empty")]
    other_writes: Average,
    typical: Average,
    p99: Average,
    /// In the order of [`Stage`].
    stages: [Average; 4],
    #[serde(skip_serializing_if = "Average::is_empty")]
    wait: Average,
    /// The short memory.
    recent_typical: Average,
    deviation: Average,
    #[serde(skip_serializing_if = "Average::is_empty")]
    rate_deviation: Average,
    /// The rate and the depth of the last interval, and how far each moves from one interval to the next. A
    /// program that adds threads has then moved its depth only once.
    #[serde(skip_serializing_if = "Option::is_none")]
    last_load: Option<[f64; 2]>,
    #[serde(skip_serializing_if = "Average::is_empty")]
    rate_step: Average,
    #[serde(skip_serializing_if = "Average::is_empty")]
    depth_step: Average,
    times: Distribution,
}

impl Normal {
    pub fn intervals(&self) -> u64 {
        self.intervals
    }

    pub fn is_established(&self) -> bool {
        self.intervals >= LEAST_INTERVALS && self.requests >= LEAST_REQUESTS
    }

    pub fn has_p99(&self) -> bool {
        self.is_established() && self.requests >= LEAST_FOR_P99
    }

    pub fn has_stages(&self) -> bool {
        !self.stages[Stage::Device as usize].is_empty()
    }

    pub fn load(&self) -> Load {
        Load {
            rate: self.rate.value(),
            depth: self.depth.value(),
            size: self.size.value(),
            others: self.others.value(),
        }
    }

    pub fn learn(&mut self, sample: &Sample) {
        self.intervals = self.intervals.saturating_add(1);
        self.requests = self.requests.saturating_add(sample.count);
        if let Some(rate) = self.rate.get() {
            self.rate_deviation.add((sample.load.rate - rate).abs());
        }
        if let Some([rate, depth]) = self.last_load.replace([sample.load.rate, sample.load.depth]) {
            self.rate_step.add((sample.load.rate - rate).abs());
            self.depth_step.add((sample.load.depth - depth).abs());
        }
        self.rate.add_slowly(sample.load.rate);
        self.depth.add_slowly(sample.load.depth);
        self.size.add_slowly(sample.load.size);
        self.others.add_slowly(sample.load.others);
        self.other_writes.add_slowly(sample.other_writes);
        self.typical.add_slowly(sample.typical);
        for (average, mean) in self.stages.iter_mut().zip(sample.stages.values()) {
            if let Some(mean) = mean {
                average.add_slowly(mean.max(1.0).ln());
            }
        }
        if let Some(wait) = sample.wait {
            self.wait.add_slowly(wait.max(1.0).ln());
        }
        if let Some(recent) = self.recent_typical.get() {
            self.deviation.add((sample.typical - recent).abs());
        }
        self.recent_typical.add(sample.typical);
        self.times.add(sample.times);
        if self.times.weight() >= LEAST_FOR_LONG_TAIL {
            self.p99.add_slowly((self.times.exceeded_by(0.01).0.max(1) as f64).ln());
        }
    }

    fn keeps_depth(&self) -> bool {
        let Some((of_depth, of_rate)) = self.depth_step.get().zip(self.rate_step.get()) else {
            return false;
        };
        let depth = self.depth.value().exp();
        self.intervals >= LEAST_FOR_CURVE
            && (depth >= KEPT_DEPTH && of_depth < STEADIER * of_rate
                || depth >= SURELY_KEPT_DEPTH && of_depth <= of_rate)
    }

    /// Each memory rules as long as the other is within a factor of two of it, or above it.
    pub fn reference(&self) -> Reference {
        let typical = self.typical.value().min(self.recent_typical.value() + LN_2);
        let recent_p99 = self.times.exceeded_by(0.01);
        let long_p99 = self.p99.get().map_or(recent_p99, |log| Nanos((log + LN_2).exp() as u64));
        // What has crept into the pooled times is taken out of their median. It may not have reached the median
        // yet, so that is lowered no further than to the typical latency.
        let crept = (typical - self.recent_typical.value()).min(0.0);
        let median = self.times.exceeded_by(0.5);
        Reference {
            load: self.load(),
            other_writes: self.other_writes.get(),
            typical,
            sigma: self.deviation.value() * DEVIATION_TO_SIGMA,
            rate_sigma: self.rate_deviation.value() * DEVIATION_TO_SIGMA,
            keeps_depth: self.keeps_depth(),
            p50: median.times(crept.exp()).max(median.min(Nanos(typical.exp() as u64))),
            p99: recent_p99.min(long_p99),
            p999: self.times.exceeded_by(0.001),
            stages: EnumMap::from_array(self.stages.map(|average| average.get().map(f64::exp))),
            wait: self.wait.get().map(f64::exp),
            intervals: self.intervals,
            requests: self.requests,
        }
    }
}
