//! Makes the disks of a real interval slower by a known factor.

use nvmelag_common::bucket;
use nvmelag_core::model::{DeviceActivity, Histogram, Interval, Latency, Merge, Nanos, Stage};

use crate::random::Random;

/// With this many requests in flight on average, an application spends most of its time waiting for the disk.
const WAITS_FOR_DISK: f64 = 0.5;

#[derive(Clone, Copy)]
pub struct Slowdown {
    pub factor: f64,
    /// The share of its requests that the application still makes.
    kept: f64,
}

impl Slowdown {
    /// An application that waits for its disk keeps its depth and gets less done. Any other keeps its rate.
    pub fn of(factor: f64, intervals: &[Interval]) -> Self {
        let devices = intervals.iter().flat_map(|interval| interval.activity.devices.values());
        let in_flight: f64 = devices.map(|activity| activity.total().sum_seconds()).sum();
        let seconds: f64 = intervals.iter().map(|interval| interval.length.seconds()).sum();
        Self { factor, kept: if in_flight >= WAITS_FOR_DISK * seconds { 1.0 / factor } else { 1.0 } }
    }

    fn scaled(self, times: &Histogram, factor: f64, random: &mut Random) -> Histogram {
        let mut counts = [0; bucket::COUNT];
        let (mut sum, mut owed) = (0, random.uniform(0.0, 1.0));
        for (index, count) in times.buckets() {
            owed += count as f64 * self.kept;
            let time = Nanos(bucket::middle(index)).times(factor).0;
            counts[bucket::index(time)] += owed as u64;
            sum += u128::from(owed as u64) * u128::from(time);
            owed = owed.fract();
        }
        Histogram::new(0, &counts, sum)
    }

    /// Gives `latency` these totals. All that they gained is in the device stage.
    fn replace(self, latency: &mut Latency, total: Histogram, random: &mut Random) {
        latency.bytes =
            (latency.bytes as f64 * total.count() as f64 / latency.total.count().max(1) as f64) as u64;
        for (stage, times) in latency.stages.iter_mut().filter(|(_, times)| !times.is_empty()) {
            *times = if stage == Stage::Device { total.clone() } else { self.scaled(times, 1.0, random) };
        }
        latency.total = total;
    }

    fn slow_disk(self, activity: &mut DeviceActivity, random: &mut Random) {
        let by_op = activity.sizes_by_op.values_mut().flat_map(|sizes| sizes.values_mut());
        for times in by_op.chain(activity.sizes.values_mut()) {
            *times = self.scaled(times, self.factor, random);
        }
        for (op, latency) in &mut activity.ops {
            let mut total = Histogram::default();
            match activity.sizes_by_op.get(op) {
                Some(sizes) => sizes.values().for_each(|times| total.merge_from(times)),
                None => total = self.scaled(&latency.total, self.factor, random),
            }
            self.replace(latency, total, random);
        }
        for usage in activity.tenants.0.values_mut().flat_map(|tenant| tenant.ops.values_mut()) {
            usage.total = self.scaled(&usage.total, self.factor, random);
            usage.bytes = (usage.bytes as f64 * self.kept) as u64;
        }
        activity.peak_queue_depth *= self.factor * self.kept;
        activity.queues.clear();
    }

    pub fn apply(self, interval: &Interval, random: &mut Random) -> Interval {
        let mut slowed = interval.clone();
        slowed.activity.devices.values_mut().for_each(|activity| self.slow_disk(activity, random));
        slowed
    }
}
