//! The kernel's buckets as Prometheus's classic and native ones.

use std::collections::BTreeMap;

use nvmelag_common::bucket;
use nvmelag_core::model::Histogram;

/// Classic buckets end at these powers of two of nanoseconds, from 4 µs to 34 s. Each is an edge
/// of the kernel's buckets, so the counts are exact.
const CLASSIC: [u32; 14] = [12, 14, 16, 17, 18, 19, 20, 21, 22, 24, 26, 28, 30, 35];
/// Eight native buckets to a power of two.
pub const SCHEMA: i32 = 3;

/// Each edge in seconds, with the count between it and the one before.
pub fn classic_buckets(histogram: &Histogram) -> Vec<(f64, u64)> {
    if histogram.has_only_means() {
        // With no other bucket, `histogram_quantile` gives no number.
        return vec![(f64::INFINITY, histogram.count())];
    }
    let edges = CLASSIC.iter().map(|&power| (1_u64 << power) as f64 / 1e9).chain([f64::INFINITY]);
    let mut buckets: Vec<(f64, u64)> = edges.map(|edge| (edge, 0)).collect();
    for (index, count) in histogram.buckets() {
        let edge = CLASSIC.partition_point(|&power| 1 << power < bucket::low(index + 1));
        buckets[edge].1 += count;
    }
    buckets
}

/// Each of the kernel's buckets goes whole into the native bucket that holds its middle.
pub fn native_buckets(histogram: &Histogram) -> BTreeMap<i32, u64> {
    let mut buckets = BTreeMap::new();
    for (index, count) in histogram.buckets() {
        let seconds = bucket::middle(index) as f64 / 1e9;
        *buckets.entry((seconds.log2() * f64::from(1 << SCHEMA)).ceil() as i32).or_default() += count;
    }
    buckets
}
