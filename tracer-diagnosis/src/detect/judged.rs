//! Sets each series of an interval beside its normal.

use std::f64::consts::LN_2;

use nvmelag_core::model::Op;

use super::detector::{ExpectedLatency, leeway};
use super::tenant_slowdown;
use crate::baseline::{Baseline, LoadChange, Reference, Sample};
use crate::measure::{DeviceWindow, Series};
use crate::params::baseline::LEAST_FOR_P99;
use crate::params::detect::{LEAST_TENANT_SLOWDOWN, MINOR_DEPTH, MINOR_SHARE};

/// One series in one interval, with what is expected of it.
pub struct JudgedSeries<'a> {
    pub series: Series,
    pub sample: Sample<'a>,
    pub normal: Reference,
    /// How its load differs from that of `normal`.
    pub change: LoadChange,
    pub typical: ExpectedLatency,
    pub tail: ExpectedLatency,
    /// The logarithm of the rise in its tenants' latency that their load does not explain.
    pub tenant_slowdown: f64,
    /// The same for the tenants that make enough requests to be harmed by it.
    pub busy_tenant_slowdown: f64,
}

/// A write that a cache takes is twenty times quicker than a durable one, and nothing recorded tells them apart.
/// So a few writes beside other I/O are judged only once they hold a part of the device's time.
fn is_minor(series: Series, sample: &Sample, device_depth: f64) -> bool {
    let depth = sample.load.depth.exp();
    series.op != Op::Read && depth < MINOR_DEPTH && depth < MINOR_SHARE * device_depth
}

/// Those series that have a normal.
pub fn judged<'a>(window: &'a DeviceWindow, baseline: &Baseline) -> Vec<JudgedSeries<'a>> {
    let crowded_out = tenant_slowdown::crowded_out(window, &baseline.users);
    let device_depth = window.depth();
    let each = window.series.keys().filter_map(|&series| {
        let sample = Sample::of(window, series)?;
        let (normal, change) = baseline.reference(series, &sample)?;
        // A target's sizes are only each initiator's mean.
        let leeway = if window.is_target { LN_2 } else { leeway(series.op) };
        let expected = |(normal, change): (Reference, LoadChange)| ExpectedLatency {
            normal,
            allowance: change.allowance() + leeway,
        };
        let typical = expected((normal, change));
        let tail = if normal.requests >= LEAST_FOR_P99 {
            typical
        } else {
            baseline.tail_reference(series, &sample).map_or(typical, expected)
        };
        let waited = tenant_slowdown::longer_wait(window, series, &sample, &normal)
            .map_or(0.0, |shift| shift - typical.allowance);
        let crowded = crowded_out.get(&series).copied().unwrap_or_default();
        let tenant_slowdown = waited.max(crowded.of_any);
        // Write-back waits by design, and nobody waits for it.
        let busy_tenant_slowdown =
            if series.op == Op::Read { waited.max(crowded.of_busy) } else { crowded.of_busy };
        let is_judged = tenant_slowdown > LEAST_TENANT_SLOWDOWN || !is_minor(series, &sample, device_depth);
        is_judged.then_some(JudgedSeries {
            series,
            sample,
            normal,
            change,
            typical,
            tail,
            tenant_slowdown,
            busy_tenant_slowdown,
        })
    });
    each.collect()
}
