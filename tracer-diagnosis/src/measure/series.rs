//! Series of like requests. Judging them together would let a shift from writes to reads blame the
//! drive, and a large writer excuse a reader's tail.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use nvmelag_common::bucket;
use nvmelag_common::row::size_class;
use nvmelag_core::model::{Device, DeviceActivity, Histogram, Latency, Nanos, Op, STALL, SizeClass};
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use crate::params::measure::{FULL, STALL_BUCKET_ERROR, WORK_PER_DISCARD, WORK_PER_REQUEST};

/// Requests of one operation and size class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Series {
    pub op: Op,
    pub size: SizeClass,
}

impl Series {
    /// All of a target's commands, where their operations and sizes were not recorded.
    pub const TARGET: Self = Self { op: Op::Other, size: SizeClass::UpTo4K };
}

/// The natural logarithm of each bucket's middle, in nanoseconds.
pub static LOG_OF_BUCKET: LazyLock<[f64; bucket::COUNT]> =
    LazyLock::new(|| std::array::from_fn(|index| (bucket::middle(index) as f64).ln()));

/// The logarithm of the geometric mean, which diagnosis calls the typical latency. Like a median, it is
/// hardly moved by an outlier. Unlike one, it does not jump between the two humps of cache hits and misses.
pub fn log_typical(times: &Histogram) -> f64 {
    let logs = &*LOG_OF_BUCKET;
    let sum: f64 = times.buckets().map(|(index, count)| logs[index] * count as f64).sum();
    sum / times.count().max(1) as f64
}

/// The total times of each series that had a request in one interval.
pub fn split(activity: &DeviceActivity) -> BTreeMap<Series, Histogram> {
    let mut all = BTreeMap::new();
    if activity.sizes_by_op.is_empty() {
        all = infer(activity);
    }
    for (&op, sizes) in &activity.sizes_by_op {
        all.extend(sizes.iter().map(|(&size, times)| (Series { op, size }, times.clone())));
    }
    all.retain(|_, times| times.count() > 0);
    all
}

pub fn class_of_mean_size(latency: &Latency) -> SizeClass {
    class_of_mean(latency.bytes, latency.total.count())
}

/// The class of the mean size of `count` requests.
pub fn class_of_mean(bytes: u64, count: u64) -> SizeClass {
    let mean = bytes.div_ceil(count.max(1));
    let class = size_class(mean.try_into().unwrap_or(u32::MAX));
    SizeClass::iter().nth(class).unwrap_or(SizeClass::Larger)
}

/// Works the series out from the totals by operation and the totals by size.
///
/// An operation that fits, bucket by bucket, into the class of its mean size is taken to be all of that
/// class. The other operations share what is left of each bucket, which is exact if there is only one.
fn infer(activity: &DeviceActivity) -> BTreeMap<Series, Histogram> {
    let mut all = BTreeMap::new();
    let ops = activity.ops.iter().filter(|(_, latency)| latency.total.count() > 0);
    if activity.sizes.len() < 2 {
        for (&op, latency) in ops {
            let size = activity.sizes.keys().next().copied().unwrap_or_else(|| class_of_mean_size(latency));
            all.insert(Series { op, size }, latency.total.clone());
        }
        return all;
    }

    let mut left: BTreeMap<SizeClass, Vec<u64>> = BTreeMap::new();
    for (&size, times) in &activity.sizes {
        let counts = left.entry(size).or_insert_with(|| vec![0; bucket::COUNT]);
        for (index, count) in times.buckets() {
            counts[index] = count;
        }
    }
    let mut mixed = Vec::new();
    for (&op, latency) in ops {
        let size = class_of_mean_size(latency);
        let fits = |counts: &&mut Vec<u64>| latency.total.buckets().all(|(index, n)| n <= counts[index]);
        let Some(counts) = left.get_mut(&size).filter(fits) else {
            mixed.push((op, &latency.total));
            continue;
        };
        for (index, count) in latency.total.buckets() {
            counts[index] -= count;
        }
        all.insert(Series { op, size }, latency.total.clone());
    }
    for (op, times) in mixed {
        for &size in left.keys() {
            all.insert(Series { op, size }, part_in_class(times, size, &left));
        }
    }
    all
}

/// Of each bucket of `times`, the share that `size` has of that bucket in `classes`.
fn part_in_class(times: &Histogram, size: SizeClass, classes: &BTreeMap<SizeClass, Vec<u64>>) -> Histogram {
    let mut counts = [0; bucket::COUNT];
    let mut sum = 0;
    for (index, count) in times.buckets() {
        let in_all: f64 = classes.values().map(|counts| counts[index] as f64).sum();
        counts[index] = (count as f64 * classes[&size][index] as f64 / in_all.max(1.0)).round() as u64;
        sum += u128::from(counts[index]) * u128::from(bucket::middle(index));
    }
    Histogram::new(0, &counts, sum)
}

/// What requests ask of a device, in bytes.
pub fn work(op: Op, count: u64, bytes: f64) -> f64 {
    match op {
        Op::Discard => count as f64 * WORK_PER_DISCARD,
        _ => count as f64 * WORK_PER_REQUEST + bytes,
    }
}

/// Whether a request of this length, as a histogram gives it, took long enough to be a stall.
pub fn is_stall(time: Nanos) -> bool {
    time >= STALL.times(STALL_BUCKET_ERROR)
}

/// Whether a queue that held `depth` requests on average left no room for more.
pub fn is_full(device: &Device, depth: f64) -> bool {
    device.queue_capacity.is_some_and(|capacity| capacity > 1 && depth >= FULL * f64::from(capacity))
}

#[cfg(test)]
mod tests {
    use super::*;
    use nvmelag_core::model::{Merge, Nanos};

    #[test]
    fn series_are_recovered_from_separate_totals_by_operation_and_by_size() {
        let groups = [
            (Op::Read, SizeClass::UpTo4K, 4096, 900, 100),
            (Op::Read, SizeClass::Larger, 1 << 20, 10, 2000),
            (Op::Write, SizeClass::UpTo32K, 16384, 300, 100),
            (Op::Flush, SizeClass::UpTo4K, 0, 7, 2000),
        ];
        let mut activity = DeviceActivity::default();
        for (op, size, bytes, count, micros) in groups {
            let total: Histogram = std::iter::repeat_n(Nanos::micros(micros), count).collect();
            activity.sizes.entry(size).or_default().merge_from(&total);
            let latency = Latency { bytes: bytes * count as u64, total, ..Latency::default() };
            activity.ops.entry(op).or_default().merge_from(&latency);
        }
        let found = split(&activity);
        assert_eq!(found.len(), groups.len());
        for (op, size, _, count, _) in groups {
            assert_eq!(found[&Series { op, size }].count(), count as u64, "{op} {size}");
        }
    }
}
