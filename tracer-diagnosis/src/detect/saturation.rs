//! Tells a busy device from a slow one. Latency is depth over rate, so it rises in both. A saturated device
//! has more requests in flight and delivers as much as it ever did; a slow one delivers less.
//!
//! A program that asks at a fixed rate also gets as much from a slow device, with more in flight. So there must
//! be a sign that more was asked for, or that no more can be had.

use std::collections::{BTreeMap, VecDeque};
use std::f64::consts::LN_2;

use super::judged::JudgedSeries;
use crate::baseline::{Baseline, Sample};
use crate::measure::{DeviceWindow, Series};
use crate::params::detect::{
    AS_MUCH, CAP_INTERVALS, CAP_STEADINESS, DEEP, LEAST_DEEPER, LEAST_DEPTH, LEAST_GAIN, LOST_PER_DEPTH,
    LOST_SIGMAS, MOST_OF_DEPTH, NEAR_CAPACITY, SHIFT_SIGMAS,
};
use nvmelag_core::order::IntoOrdered;

/// A series that has more requests in flight because more was asked of it.
#[derive(Clone, Copy, Debug)]
pub struct Saturated {
    pub series: Series,
    /// The logarithm of how many times more.
    pub deeper: f64,
}

impl Saturated {
    /// A new load excuses a rise in latency. But a deep queue that brings no more is worth telling of.
    pub fn withdraw_allowance(self, judged: &mut [JudgedSeries]) {
        for each in judged
            .iter_mut()
            .filter(|each| each.series == self.series && each.sample.load.depth.exp() >= DEEP)
        {
            let larger = (each.sample.load.size - each.normal.load.size).max(0.0);
            each.typical.allowance = each.typical.allowance.min(LN_2 + larger);
        }
    }
}

/// Follows one device.
#[derive(Clone, Default)]
pub struct SaturationTest {
    /// The logarithm of each series' rate in the last intervals. The newest is last.
    rates: VecDeque<BTreeMap<Series, f64>>,
}

fn added_depth(each: &JudgedSeries) -> f64 {
    (each.sample.load.depth.exp() - each.normal.load.depth.exp()).max(0.0)
}

impl SaturationTest {
    /// Its rate over the last two intervals. After a pause, a program at a fixed rate catches up, which is no gain.
    fn sustained_rate(&self, series: Series, now: f64) -> f64 {
        let before = self.rates.iter().rev().nth(1).and_then(|rates| rates.get(&series));
        now.min(f64::midpoint(now.exp(), before.map_or(0.0, |rate| rate.exp())).ln())
    }

    /// Whether a rate that used to vary has become constant, as it does at a cap.
    fn is_capped(&self, busiest: &JudgedSeries) -> bool {
        let rates = || self.rates.iter().filter_map(|rates| rates.get(&busiest.series).copied());
        let (least, most) = (rates().fold(f64::MAX, f64::min), rates().fold(f64::MIN, f64::max));
        rates().count() == CAP_INTERVALS
            && most - least < CAP_STEADINESS * busiest.normal.rate_sigma
            && least >= busiest.normal.load.rate
    }

    /// `so_far` is the series that has been saturated for most of the present episode.
    pub fn observe(
        &mut self,
        judged: &[JudgedSeries],
        baseline: &Baseline,
        so_far: Option<Series>,
    ) -> Option<Saturated> {
        if self.rates.len() == CAP_INTERVALS {
            self.rates.pop_front();
        }
        self.rates.push_back(judged.iter().map(|each| (each.series, each.sample.load.rate)).into_map());
        let busiest = judged.iter().max_by(|a, b| added_depth(a).total_cmp(&added_depth(b)))?;
        let JudgedSeries { series, sample, normal, .. } = busiest;

        // Larger requests at the same rate are more work.
        let larger = (sample.load.work_per_request() / normal.load.work_per_request()).ln().max(0.0);
        let (deeper, gain) =
            (sample.load.depth - normal.load.depth, sample.load.rate + larger - normal.load.rate);
        let is_deeper = deeper >= LEAST_DEEPER
            && sample.load.depth.exp() >= LEAST_DEPTH
            && added_depth(busiest) >= MOST_OF_DEPTH * judged.iter().map(added_depth).sum::<f64>();
        let chance = LOST_SIGMAS * normal.rate_sigma;
        if !is_deeper || -gain > (LOST_PER_DEPTH * deeper).min(NEAR_CAPACITY) + chance {
            return None;
        }
        let capacity = baseline.capacity(*series, sample);
        let best = capacity.at_depth.unwrap_or(normal.load.rate - larger);
        let has_gained = self.sustained_rate(*series, sample.load.rate) - best
            >= LEAST_GAIN.max(SHIFT_SIGMAS * normal.rate_sigma);
        let is_at_its_most = capacity.most.is_some_and(|most| sample.load.rate >= most - AS_MUCH);
        let is_busy = has_gained
            || is_at_its_most
            || normal.keeps_depth
            || so_far == Some(*series)
            || self.is_capped(busiest);
        (is_busy && sample.load.rate >= best - NEAR_CAPACITY - chance)
            .then_some(Saturated { series: *series, deeper })
    }
}

/// The share of its learned maximum that a device delivered, by the series that kept it busiest.
pub fn utilization(window: &DeviceWindow, baseline: &Baseline) -> Option<f64> {
    let busiest = window.series.iter().max_by(|a, b| a.1.sum_seconds().total_cmp(&b.1.sum_seconds()));
    let Some((&series, _)) = busiest else { return baseline.has_been_saturated().then_some(0.0) };
    let sample = Sample::of(window, series)?;
    Some((sample.load.rate - baseline.capacity(series, &sample).most?).exp().min(1.0))
}
