//! SPDK's histogram of a bdev, in nvmelag's buckets.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nvmelag_common::bucket;
use serde::Deserialize;

use crate::model::Histogram;

/// `bdev_get_histogram`.
#[derive(Deserialize)]
pub struct BdevHistogram {
    /// Counts of 64 bits, in base64.
    histogram: String,
    /// A range of ticks has two to this power of buckets.
    #[serde(alias = "bucket_shift")]
    granularity: u8,
    #[serde(default)]
    min_range: u8,
    tsc_rate: u64,
}

/// The requests since the histogram was turned on, with the sum of their nanoseconds.
#[derive(Clone)]
pub struct Buckets {
    counts: Vec<u64>,
    sum: u128,
}

impl BdevHistogram {
    /// The middle of a bucket. In the first two ranges each has one tick, and then they double with each range.
    fn ticks(&self, place: usize) -> f64 {
        let per_range = 1_usize << self.granularity;
        let (range, index) = (usize::from(self.min_range) + place / per_range, (place % per_range) as f64);
        if range == 0 { index } else { (per_range as f64 + index + 0.5) * ((range - 1) as f64).exp2() }
    }

    /// `None` if it makes no sense.
    pub fn buckets(&self) -> Option<Buckets> {
        let bytes = BASE64_STANDARD
            .decode(&self.histogram)
            .ok()
            .filter(|_| self.granularity < 32 && self.tsc_rate > 0)?;
        let mut buckets = Buckets { counts: vec![0; bucket::COUNT], sum: 0 };
        let counts = bytes.as_chunks().0.iter().map(|count| u64::from_ne_bytes(*count));
        for (place, count) in counts.enumerate().filter(|&(_, count)| count > 0) {
            let ns = (self.ticks(place) * 1e9 / self.tsc_rate as f64) as u64;
            let own = &mut buckets.counts[bucket::index(ns)];
            *own = own.checked_add(count)?;
            buckets.sum = buckets.sum.checked_add(u128::from(ns) * u128::from(count))?;
        }
        Some(buckets)
    }
}

impl Buckets {
    pub fn is_empty(&self) -> bool {
        self.counts.iter().all(|&count| count == 0)
    }

    /// `None` if it has been cleared meanwhile.
    pub fn since(&self, earlier: &Self) -> Option<Histogram> {
        let counts = self.counts.iter().zip(&earlier.counts).map(|(now, then)| now.checked_sub(*then));
        Some(Histogram::from_parts(0, counts.collect::<Option<_>>()?, self.sum.checked_sub(earlier.sum)?))
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::*;

    /// A synthetic answer with so many requests of 2^21 ticks, which is 1.05 ms here. Older releases begin at range 0.
    pub fn answer(count: u64, min_range: Option<usize>) -> Buckets {
        let mut counts = vec![0; 24 * 128];
        counts[(15 - min_range.unwrap_or(0)) * 128] = count;
        let histogram =
            BASE64_STANDARD.encode(counts.into_iter().flat_map(u64::to_ne_bytes).collect::<Vec<_>>());
        let answer = match min_range {
            Some(range) => {
                json!({"histogram": histogram, "granularity": 7, "min_range": range, "tsc_rate": 2_000_000_000})
            }
            None => json!({"histogram": histogram, "bucket_shift": 7, "tsc_rate": 2_000_000_000}),
        };
        serde_json::from_value::<BdevHistogram>(answer).unwrap().buckets().unwrap()
    }

    #[test]
    fn both_layouts_give_the_same_times_and_a_cleared_histogram_gives_none() {
        for layout in [None, Some(5)] {
            let times = answer(30, layout).since(&answer(10, layout)).unwrap();
            assert_eq!((times.count(), times.mean().unwrap().0 / 10_000), (20, 105));
            assert_eq!(answer(10, layout).since(&answer(30, layout)), None);
        }
    }
}
