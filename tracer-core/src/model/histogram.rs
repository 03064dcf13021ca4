//! Latency histograms in the probes' buckets, and their summaries.

use std::ops::Range;

use nvmelag_common::{bucket, lists};
use serde::Serialize;

use super::{Merge, Nanos};

/// How many times fell in each bucket. Only the range of buckets in use is kept.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Histogram {
    /// Exact, in nanoseconds. A deep queue would fill 64 bits in weeks.
    sum: u128,
    first: u32,
    counts: Vec<u64>,
    /// See [`Self::of_mean`].
    has_only_means: bool,
}

/// The figures that reports give of a histogram. One that has only means has no percentiles.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub count: u64,
    pub mean_ns: Nanos,
    pub p50_ns: Option<Nanos>,
    pub p95_ns: Option<Nanos>,
    pub p99_ns: Option<Nanos>,
    pub p999_ns: Option<Nanos>,
    pub max_ns: Option<Nanos>,
}

impl Histogram {
    /// From the counts of consecutive buckets, starting at `first`.
    pub fn new(first: usize, counts: &[u64], sum: u128) -> Self {
        let Some(used) = lists::used(counts) else { return Self { sum, ..Self::default() } };
        Self { sum, first: (first + used.start) as u32, counts: counts[used].to_vec(), has_only_means: false }
    }

    /// The same as [`Self::new`], without a copy.
    pub fn from_parts(first: usize, mut counts: Vec<u64>, sum: u128) -> Self {
        let Some(used) = lists::used(&counts) else { return Self { sum, ..Self::default() } };
        counts.truncate(used.end);
        counts.drain(..used.start);
        Self { sum, first: (first + used.start) as u32, counts, has_only_means: false }
    }

    /// For a source that gives only a count and a sum. All are put in the bucket of their mean, so that diagnosis can
    /// follow that mean. Neither this nor anything that it is merged into has percentiles.
    pub fn of_mean(count: u64, sum: u128) -> Self {
        let Some(mean) = sum.checked_div(count.into()) else { return Self::default() };
        Self::new(bucket::index(mean.try_into().unwrap_or(u64::MAX)), &[count], sum).with_only_means(true)
    }

    pub fn with_only_means(self, has_only_means: bool) -> Self {
        Self { has_only_means, ..self }
    }

    pub fn has_only_means(&self) -> bool {
        self.has_only_means
    }

    fn first(&self) -> usize {
        self.first as usize
    }

    /// Makes room for these buckets too.
    fn widen(&mut self, other: Range<usize>) {
        if self.counts.is_empty() {
            self.first = other.start as u32;
        }
        let (first, end) = (self.first().min(other.start), self.span().end.max(other.end));
        if end - first > self.counts.len() {
            self.counts.reserve_exact(end - first - self.counts.len());
            self.counts.resize(end - first, 0);
            self.counts.rotate_right(self.first as usize - first);
            self.first = first as u32;
        }
    }

    /// What [`Self::from_parts`] takes.
    pub fn into_parts(self) -> (usize, Vec<u64>, u128) {
        (self.first(), self.counts, self.sum)
    }

    /// The numbers of the buckets from the fastest in use to the slowest.
    pub fn span(&self) -> Range<usize> {
        self.first()..self.first() + self.counts.len()
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty() && self.sum == 0
    }

    /// How many values it holds.
    pub fn count(&self) -> u64 {
        lists::sum(&self.counts)
    }

    pub fn sum_seconds(&self) -> f64 {
        self.sum as f64 / 1e9
    }

    pub fn mean(&self) -> Option<Nanos> {
        let mean = self.sum.checked_div(self.count().into())?;
        Some(Nanos(mean.try_into().unwrap_or(u64::MAX)))
    }

    /// The number and count of each bucket that is not empty, fastest first.
    pub fn buckets(&self) -> impl DoubleEndedIterator<Item = (usize, u64)> + '_ {
        let numbered = self.counts.iter().enumerate().map(|(offset, &count)| (self.first() + offset, count));
        numbered.filter(|&(_, count)| count != 0)
    }

    /// How many values lie in buckets above the one that holds `limit`.
    pub fn count_above(&self, limit: Nanos) -> u64 {
        let skipped = (bucket::index(limit.0) + 1).saturating_sub(self.first());
        self.counts.iter().skip(skipped).fold(0, |sum, &count| sum.saturating_add(count))
    }

    /// The bucket of the `rank`th slowest value, counting from 1.
    pub fn bucket_of_slowest(&self, rank: u64) -> Option<usize> {
        let mut seen = 0_u64;
        for (index, count) in self.buckets().rev() {
            seen = seen.saturating_add(count);
            if seen >= rank {
                return Some(index);
            }
        }
        None
    }

    /// The `rank`th slowest value, counting from 1, as the middle of its bucket. Of means, it is the least that
    /// this value can have been.
    pub fn slowest(&self, rank: u64) -> Option<Nanos> {
        self.bucket_of_slowest(rank).map(|index| Nanos(bucket::middle(index)))
    }

    /// The value that this share of all are at or below, as HdrHistogram reckons it.
    pub fn quantile(&self, quantile: f64) -> Option<Nanos> {
        let count = self.count();
        let at_or_below = ((quantile * count as f64).ceil() as u64).clamp(1, count.max(1));
        self.slowest(count.saturating_sub(at_or_below).saturating_add(1)).filter(|_| !self.has_only_means)
    }

    /// The same counts in an HdrHistogram, whose buckets are the probes' own.
    pub fn to_hdr(&self) -> hdrhistogram::Histogram<u64> {
        let highest = bucket::low(bucket::COUNT) - 1;
        let mut hdr = hdrhistogram::Histogram::new_with_bounds(bucket::UNIT, highest, 1)
            .expect("the bounds are valid constants");
        // The limit keeps the crate's running totals from overflowing on a forged recording.
        let limit = u64::MAX / bucket::COUNT as u64;
        for (index, count) in self.buckets() {
            hdr.saturating_record_n(bucket::middle(index), count.min(limit));
        }
        hdr
    }

    /// Nothing if nothing was observed. Percentiles are the middles of their buckets.
    pub fn summary(&self) -> Option<Summary> {
        let mean_ns = self.mean()?;
        Some(Summary {
            count: self.count(),
            mean_ns,
            p50_ns: self.quantile(0.5),
            p95_ns: self.quantile(0.95),
            p99_ns: self.quantile(0.99),
            p999_ns: self.quantile(0.999),
            max_ns: self.quantile(1.0).map(|slowest| slowest.max(mean_ns)),
        })
    }
}

impl Merge for Histogram {
    fn merge_from(&mut self, later: &Self) {
        self.sum = self.sum.saturating_add(later.sum);
        if later.counts.is_empty() {
            return;
        }
        self.has_only_means |= later.has_only_means;
        self.widen(later.span());
        lists::add(&mut self.counts[(later.first - self.first) as usize..], &later.counts);
    }
}

impl FromIterator<Nanos> for Histogram {
    fn from_iter<I: IntoIterator<Item = Nanos>>(values: I) -> Self {
        let mut counts = [0; bucket::COUNT];
        let mut sum = 0;
        for Nanos(ns) in values {
            counts[bucket::index(ns)] += 1;
            sum += u128::from(ns);
        }
        Self::new(0, &counts, sum)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// From 100 ns to 60 s, evenly on a logarithmic scale.
    fn latencies() -> impl Strategy<Value = Vec<Nanos>> {
        prop::collection::vec((2.0..10.778_f64).prop_map(|power| Nanos(10_f64.powf(power) as u64)), 1..300)
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn percentiles_are_within_4_percent_and_the_mean_is_exact(mut values in latencies()) {
            values.sort();
            let histogram: Histogram = values.iter().copied().collect();
            let summary = histogram.summary().unwrap();
            let percentiles = [(0.5, summary.p50_ns), (0.95, summary.p95_ns), (0.99, summary.p99_ns), (0.999, summary.p999_ns)];
            for (quantile, reported) in percentiles {
                let reported = reported.unwrap();
                let truth = values[(quantile * values.len() as f64).ceil() as usize - 1];
                prop_assert!((reported.share_of(truth) - 1.0).abs() < 0.04);
                let hdr = histogram.to_hdr();
                prop_assert_eq!(hdr.median_equivalent(hdr.value_at_quantile(quantile)), reported.0);
            }
            prop_assert!((summary.max_ns.unwrap().share_of(values[values.len() - 1]) - 1.0).abs() < 0.04);
            prop_assert_eq!(summary.mean_ns.0, values.iter().map(|value| value.0).sum::<u64>() / summary.count);
        }

        #[test]
        fn merging_equals_recording_together(early in latencies(), late in latencies()) {
            let mut merged = Histogram::default();
            merged.merge_from(&early.iter().copied().collect());
            merged.merge_from(&late.iter().copied().collect());
            prop_assert_eq!(merged, early.into_iter().chain(late).collect());
        }
    }

    #[test]
    fn each_bucket_has_the_middle_that_hdr_histogram_gives_it() {
        for index in 0..bucket::COUNT {
            let hdr = Histogram::new(index, &[1], 0).to_hdr();
            assert_eq!(hdr.median_equivalent(hdr.value_at_quantile(1.0)), bucket::middle(index), "{index}");
        }
    }

    #[test]
    fn merged_counts_stop_at_the_highest() {
        let mut merged = Histogram::new(5, &[1, u64::MAX - 1, 1 << 63], 0);
        merged.merge_from(&Histogram::new(4, &[7, 1, 2, 3], 0));
        assert_eq!(merged, Histogram::from_parts(3, vec![0, 7, 2, u64::MAX, (1 << 63) + 3, 0], 0));
    }

    #[test]
    fn no_percentile_is_made_up_from_a_mean() {
        let measured: Histogram = [Nanos(1000)].into_iter().collect();
        let summary = Histogram::merged([measured, Histogram::of_mean(3, 7000)]).summary().unwrap();
        assert_eq!(
            (summary.count, summary.mean_ns, summary.p50_ns, summary.max_ns),
            (4, Nanos(2000), None, None)
        );
    }

    #[test]
    fn nothing_observed_has_no_summary() {
        assert_eq!(Histogram::default().summary(), None);
        assert_eq!(Histogram::default().quantile(0.5), None);
    }
}
