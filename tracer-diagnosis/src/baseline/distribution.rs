//! The latencies of about the last ten calm minutes, pooled, so that a tail is known at any rate.

use nvmelag_common::bucket;
use nvmelag_core::model::{Histogram, Nanos};
use serde::{Deserialize, Serialize};

use crate::params::baseline::{KEPT, NEGLIGIBLE};

/// Histogram buckets in a band: a quarter of a power of two.
const BAND: usize = 4;
const BANDS: usize = bucket::COUNT / BAND;

/// A weight for each band. Stored as the bands that have one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<(usize, f32)>", into = "Vec<(usize, f32)>")]
pub struct Distribution([f32; BANDS]);

impl Default for Distribution {
    fn default() -> Self {
        Self([0.0; BANDS])
    }
}

impl From<Vec<(usize, f32)>> for Distribution {
    fn from(bands: Vec<(usize, f32)>) -> Self {
        let mut distribution = Self::default();
        for (band, weight) in bands {
            distribution.0[band.min(BANDS - 1)] = weight.max(0.0);
        }
        distribution
    }
}

impl From<Distribution> for Vec<(usize, f32)> {
    fn from(distribution: Distribution) -> Self {
        distribution.0.into_iter().enumerate().filter(|&(_, weight)| weight > 0.0).collect()
    }
}

impl Distribution {
    pub fn add(&mut self, times: &Histogram) {
        for weight in &mut self.0 {
            *weight = if *weight < NEGLIGIBLE { 0.0 } else { *weight * KEPT };
        }
        for (index, count) in times.buckets() {
            self.0[index / BAND] += count as f32;
        }
    }

    /// How many requests it stands for.
    pub fn weight(&self) -> f64 {
        self.0.iter().sum::<f32>().into()
    }

    /// The time that this share of the requests exceeded.
    pub fn exceeded_by(&self, share: f64) -> Nanos {
        let mut left = (share * self.weight()) as f32;
        for (band, &weight) in self.0.iter().enumerate().rev() {
            if weight > left {
                let low = Nanos(bucket::low(band * BAND));
                let high = Nanos(bucket::low((band + 1) * BAND));
                return high - (high - low).times((left / weight).into());
            }
            left -= weight;
        }
        Nanos::ZERO
    }
}
