//! What each hardware queue of a device has done, so that the queues can be compared.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use enum_map::EnumMap;
use nvmelag_common::bucket;
use nvmelag_core::model::{Latency, Nanos, Queue, QueueActivity, Stage};

use crate::baseline::Load;
use crate::measure::{DeviceWindow, LOG_OF_BUCKET, log_typical};
use crate::params::detect::{HALF_LIFE, LEVEL_STEP};

/// Logarithms are summed as whole thousandths, so that the result is the same whether the queues come
/// each second, as they do live, or in the batches of a recording.
const LOG_SCALE: f64 = 1000.0;

static SCALED_LOG_OF_BUCKET: LazyLock<[u64; bucket::COUNT]> =
    LazyLock::new(|| LOG_OF_BUCKET.map(|log| (log * LOG_SCALE).round() as u64));

/// Histogram buckets in a band: a quarter of a power of two.
const BAND: usize = 4;

/// The sums of one queue. Times are whole nanoseconds.
#[derive(Clone, Default)]
pub struct QueueSums {
    pub count: f64,
    /// The requests by latency, in bands of [`BAND`] buckets, from the band `first_band` on.
    bands: Vec<f32>,
    first_band: usize,
    bytes: f64,
    logs: f64,
    total: f64,
    /// How many of the requests are in `stages`.
    staged: f64,
    stages: EnumMap<Stage, f64>,
}

impl QueueSums {
    fn add(&mut self, latency: &Latency) {
        let (logs, mut count, mut sum) = (&*SCALED_LOG_OF_BUCKET, 0_u128, 0_u128);
        for (index, more) in latency.total.buckets() {
            count += u128::from(more);
            sum += u128::from(logs[index]) * u128::from(more);
            *self.band(index / BAND) += more as f32;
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

    fn band(&mut self, band: usize) -> &mut f32 {
        if self.bands.is_empty() {
            self.first_band = band;
        }
        self.bands.splice(0..0, std::iter::repeat_n(0.0, self.first_band.saturating_sub(band)));
        self.first_band = self.first_band.min(band);
        let index = band - self.first_band;
        self.bands.resize(self.bands.len().max(index + 1), 0.0);
        &mut self.bands[index]
    }

    /// The logarithm of the latency below which the quickest `share` of its requests were.
    pub fn quickest(&self, share: f64) -> f64 {
        let mut left = share * self.count;
        for (band, &count) in (self.first_band..).zip(&self.bands) {
            if f64::from(count) > left {
                let [low, high] = [band, band + 1].map(|band| (bucket::low(band * BAND).max(1) as f64).ln());
                return low + (high - low) * left / f64::from(count);
            }
            left -= f64::from(count);
        }
        self.typical()
    }

    fn halve(&mut self) {
        self.bands.iter_mut().for_each(|count| *count /= 2.0);
        let plain = [&mut self.count, &mut self.bytes, &mut self.logs, &mut self.total, &mut self.staged];
        for sum in plain.into_iter().chain(self.stages.values_mut()) {
            *sum /= 2.0;
        }
    }

    pub fn typical(&self) -> f64 {
        self.logs / self.count / LOG_SCALE
    }

    pub fn stage_means(&self) -> EnumMap<Stage, Option<f64>> {
        EnumMap::from_fn(|stage| {
            (self.stages[stage] > 0.0).then(|| self.stages[stage] / self.staged.max(1.0))
        })
    }

    /// All queues are watched for the same time, so sums serve as rates.
    pub fn load(&self) -> Load {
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
    pub queues: BTreeMap<Queue, QueueSums>,
    /// The device's requests, by the typical latency of their series in their interval, in steps of [`LEVEL_STEP`].
    levels: BTreeMap<i32, f64>,
    pub length: Nanos,
    /// How much of it the device spent in an episode.
    pub troubled: Nanos,
}

impl QueueTotals {
    pub fn add(&mut self, queues: &BTreeMap<Queue, QueueActivity>) {
        for (&queue, activity) in queues {
            self.queues.entry(queue).or_default().add(&activity.latency);
        }
    }

    /// The logarithm of the highest typical latency that `requests` of the device's requests could have, if
    /// they were chosen only by their series and their interval. Queues are not recorded by either.
    pub fn slowest_by_kind_and_time(&self, requests: f64) -> Option<f64> {
        let (mut sum, mut count) = (0.0, 0.0);
        for (&level, &at_level) in self.levels.iter().rev() {
            let taken = at_level.min(requests - count);
            (sum, count) = (sum + f64::from(level) * taken, count + taken);
        }
        (count > 0.0).then(|| LEVEL_STEP * sum / count)
    }

    pub fn pass(&mut self, window: &DeviceWindow, is_troubled: bool) {
        for times in window.series.values() {
            let level = (log_typical(times) / LEVEL_STEP).round() as i32;
            *self.levels.entry(level).or_default() += times.count() as f64;
        }
        let length = window.length;
        self.length = self.length + length;
        if is_troubled {
            self.troubled = self.troubled + length;
        }
        if self.length >= HALF_LIFE.times(2.0) {
            self.length = self.length.times(0.5);
            self.troubled = self.troubled.times(0.5);
            self.levels.values_mut().for_each(|requests| *requests /= 2.0);
            for sums in self.queues.values_mut() {
                sums.halve();
            }
        }
    }
}
