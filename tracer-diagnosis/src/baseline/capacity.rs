//! What a series delivers at each depth, and the most that it can deliver. Its normals are the points of that curve.

use super::normal::{Normal, Sample};
use crate::params::baseline::{DEEPER, KNEE_GAIN, KNEE_LATENCY, LEAST_FOR_CURVE, NEAR_TOP};

/// Rates are natural logarithms of requests a second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capacity {
    /// The most that it has delivered with no more requests in flight than now.
    pub at_depth: Option<f64>,
    /// The most that it can deliver. That is known once more requests in flight have brought little more.
    pub most: Option<f64>,
}

impl Capacity {
    /// For requests and a mix like those of `sample`. `saturated` has what it delivered while it was saturated.
    pub(super) fn of(normals: &[Normal], saturated: Option<&Normal>, sample: &Sample) -> Self {
        let is_like =
            |normal: &&Normal| sample.load.against(&normal.load(), sample.count).is_like_but_for_demand();
        let known = normals.iter().filter(|normal| normal.intervals() >= LEAST_FOR_CURVE);
        let points: Vec<_> = known.filter(is_like).map(Normal::load).collect();
        let shallower = points.iter().filter(|point| point.depth <= sample.load.depth);
        let top = points.iter().map(|point| point.rate).reduce(f64::max);
        let near_top = points.iter().filter(|point| point.depth >= 0.0 && Some(point.rate + NEAR_TOP) >= top);
        let has_knee = near_top.into_iter().any(|deep| {
            points.iter().any(|shallow| {
                let (deeper, gain) = (deep.depth - shallow.depth, deep.rate - shallow.rate);
                deeper >= DEEPER && (0.0..=(KNEE_GAIN * deeper).max(deeper - KNEE_LATENCY)).contains(&gain)
            })
        });
        let saturated = saturated.filter(|normal| normal.is_established()).filter(is_like);
        Self {
            at_depth: shallower.map(|point| point.rate).reduce(f64::max),
            most: saturated.map(|normal| normal.load().rate).or(top.filter(|_| has_knee)),
        }
    }
}
