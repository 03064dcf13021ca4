//! The rule about a device that delivers all that it can, and how sure the blame on a drive can be.

use nvmelag_core::model::{Cause, Confidence, Op, Severity};

use super::against_baseline::{AgainstBaseline, Loss};
use super::case::Case;
use super::hypothesis::{Basis, Hypothesis};
use crate::finding::{Change, Evidence, Symptom};
use crate::measure::{Metric, Series};
use crate::params::attribute::{
    AS_MUCH, BEYOND_HEALTHY, BEYOND_HEALTHY_WHILE_WRITTEN, BeyondHealthy, FEW_WRITES, LOAD_THROUGHOUT,
    MORE_DONE,
};

fn delivered(against: &AgainstBaseline, series: Series) -> Evidence {
    let window = against.window;
    let of_op = window.series.iter().filter(|(each, _)| each.op == series.op);
    let normal = against.episode.degraded.get(&series).map(|degraded| degraded.normal.load.depth.exp());
    Evidence::Saturation {
        requests_per_second: of_op.map(|(_, times)| times.count() as f64).sum::<f64>() / window.seconds(),
        bytes_per_second: window.ops.get(&series.op).map_or(0.0, |op| op.bytes as f64) / window.seconds(),
        depth: Change { value: window.series[&series].sum_seconds() / window.seconds(), normal },
    }
}

/// The share of all requests in flight that belong to series of which clearly more was done than usual.
fn surging_depth_share(against: &AgainstBaseline) -> f64 {
    let is_surging = |series: Series| {
        let work = against.metric(Metric::Work(series));
        work.is_some_and(|work| work.normal.is_some_and(|usual| work.value >= MORE_DONE * usual))
    };
    let surging = against.window.series.iter().filter(|(series, _)| is_surging(**series));
    surging.map(|(_, times)| times.sum_seconds()).sum::<f64>()
        / against.window.seconds()
        / against.window.depth()
}

/// Whether a program that keeps its depth has raised it, by more than its rate fell.
fn has_more_threads(against: &AgainstBaseline, worst: &Loss) -> bool {
    let depth = against.window.series[&worst.series].sum_seconds() / against.window.seconds();
    let normal = &worst.degraded.normal;
    let deeper = depth / normal.load.depth.exp();
    normal.keeps_depth && deeper >= MORE_DONE && deeper * worst.throughput.powi(2) >= 1.0
}

/// More requests at once, with as much done or more: a slower device would get less done.
pub fn saturated(case: &Case) -> Option<Hypothesis> {
    let against = &case.against;
    let episode = against.episode;
    let found = |series, confidence| {
        Hypothesis::new(Cause::Saturated, Basis::Load, 1.0, confidence, vec![delivered(against, series)])
    };
    if let Some(series) = episode.saturated_series() {
        return Some(found(series, Confidence::Likely));
    }
    let worst = against.losses.first().filter(|_| !against.is_stalled())?;
    // A device that was at its limit already does no more when the queue fills. But a fixed rate of
    // requests to a slower device would look the same.
    let has_filled = episode.coverage(episode.raised(Metric::QueueFull)) >= LOAD_THROUGHOUT;
    let may_be = worst.has_more_demand
        || surging_depth_share(against) >= 0.5
        || has_filled && worst.throughput >= AS_MUCH
        || has_more_threads(against, worst);
    may_be.then(|| found(worst.series, Confidence::Possible))
}

/// A healthy drive is at times several times slower while it is written to, and far slower for a moment. So it
/// is the likely cause only of more than that, against a baseline of more than a few seconds.
pub fn confidence_in_drive(against: &AgainstBaseline) -> Confidence {
    let (episode, window) = (against.episode, against.window);
    let Some((worst, factor)) = against.losses.first().zip(episode.slowdown.factor()) else {
        return Confidence::Likely;
    };
    let written = window.series.iter().filter(|(series, _)| series.op != Op::Read);
    let written: f64 = written.map(|(_, times)| times.sum_seconds()).sum::<f64>() / window.seconds();
    let limits =
        if written < FEW_WRITES * window.depth() { BEYOND_HEALTHY } else { BEYOND_HEALTHY_WHILE_WRITTEN };
    let is_beyond = |limit: &BeyondHealthy| {
        factor >= limit.factor
            && episode.slowdown.seconds >= limit.seconds
            && worst.degraded.normal.intervals >= limit.baseline
    };
    let is_sure = limits.iter().any(is_beyond)
        || episode.is_harmful
        || against.has_stall()
        || window.is_throttled_by_heat();
    if is_sure { Confidence::Likely } else { Confidence::Possible }
}

/// The severity of a symptom, or more if the episode as a whole did harm.
pub fn severity(against: &AgainstBaseline, symptom: &Symptom, cause: Cause) -> Severity {
    let episode = against.episode;
    let is_by_design =
        cause == Cause::Throttled || cause == Cause::Saturated && episode.saturated_series().is_some();
    let deserves_warning = episode.is_harmful && !is_by_design || episode.missed_objective.is_some();
    let of_episode = if against.has_stall() {
        Severity::Critical
    } else if deserves_warning {
        Severity::Warning
    } else {
        Severity::Info
    };
    symptom.severity().max(of_episode)
}
