//! Slowness that users feel, and that the totals of a series hide: a longer wait before the requests' start,
//! or a steady user that is crowded out by another, whose load would excuse the series as a whole.
//!
//! Each figure here is the logarithm of how many times longer requests took.

use std::collections::BTreeMap;

use nvmelag_core::model::Op;

use crate::baseline::{Reference, Sample, UsualUsers};
use crate::measure::{DeviceWindow, DiskTimes, Series, WaitFor, class_of_mean, is_stall, wait_for};
use crate::params::detect::{BACKED_UP_BONUS, CROWDS, FROZEN, FULL_RATE};
use crate::params::measure::LEAST_WAIT;

/// How much the worst-off of a series' steady users has slowed.
#[derive(Clone, Copy, Default)]
pub struct CrowdedOut {
    pub of_any: f64,
    /// Of those that make enough requests to be harmed by it.
    pub of_busy: f64,
}

/// For each series, how much the worst-off of its steady users has slowed while others surge.
pub fn crowded_out(window: &DeviceWindow, usual: &UsualUsers) -> BTreeMap<Series, CrowdedOut> {
    let mut shifts = BTreeMap::new();
    let surge = usual.surge(&window.users, window.seconds());
    let Some(surge) = surge.filter(|surge| surge.depth_share >= CROWDS) else { return shifts };
    let disk = window.behind.as_ref().and_then(|behind| behind.disk.as_ref());
    let bonus = if disk.is_some_and(DiskTimes::is_backed_up) { BACKED_UP_BONUS } else { 0.0 };
    let heaviest = &surge.flows[0].0.0;
    for (flow, used) in
        window.users.0.iter().filter(|(flow, used)| used.is_own && flow.0 != *heaviest && !surge.has(flow))
    {
        let Some(normal) = usual.mean(flow, used) else { continue };
        let series = Series { op: flow.1, size: class_of_mean(used.bytes, used.count) };
        let worst: &mut CrowdedOut = shifts.entry(series).or_default();
        let shift = used.mean().share_of(normal).ln();
        worst.of_any = worst.of_any.max(shift + bonus);
        if used.count as f64 * used.mean().seconds().max(1.0 / FULL_RATE) >= window.seconds() / 2.0 {
            worst.of_busy = worst.of_busy.max(shift);
        }
    }
    shifts
}

/// What the wait has added to a series' normal latency. It is infinite after a freeze.
pub fn longer_wait(
    window: &DeviceWindow,
    series: Series,
    sample: &Sample,
    normal: &Reference,
) -> Option<f64> {
    let (wait, usual) = sample.wait.zip(normal.wait)?;
    let longest = window.longest_wait(series.op);
    if is_stall(longest)
        && longest.0 as f64 >= FROZEN * usual
        && wait_for(window, series.op) == WaitFor::Throttle
    {
        return Some(f64::INFINITY);
    }
    // Waits are known by operation, and those of write-back must not be laid on the direct writes beside it.
    let is_own =
        series.op == Op::Read || window.series.keys().all(|&other| other == series || other.op != series.op);
    let latency = normal.typical.exp();
    (is_own && wait - usual >= LEAST_WAIT.0 as f64).then(|| ((latency + wait) / (latency + usual)).ln())
}
