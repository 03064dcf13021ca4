//! Rules about what was asked of the device: other I/O that got in the way, or too much of the same.

use nvmelag_core::model::{Cause, Confidence, Op, SizeClass};

use super::against_baseline::{AgainstBaseline, Loss};
use super::case::Case;
use super::hypothesis::{Basis, Hypothesis};
use crate::finding::Evidence;
use crate::measure::{Metric, Series, work};
use crate::params::attribute::{AS_MUCH, HEAVY_SHARE, HEAVY_WORK, LOAD_THROUGHOUT, MORE_DONE, SURGE};

/// How well the arrival of some work matches the episode, from 0 to 1.
fn arrival(against: &AgainstBaseline, metric: Metric, victim: &Loss) -> f64 {
    let Some(change) = against.metric(metric) else { return 0.0 };
    let Some(usual) = change.normal else { return 0.0 };
    let normal = &victim.degraded.normal.load;
    let own = work(victim.series.op, 1, normal.size.exp()) * normal.rate.exp();
    let is_heavy =
        change.value - usual >= (HEAVY_SHARE * own).min(HEAVY_WORK) || keeps_device_busy(against, metric);
    if change.value < SURGE * usual || !is_heavy {
        return 0.0;
    }
    (against.episode.coverage(against.episode.raised(metric)) / LOAD_THROUGHOUT).min(1.0)
}

/// A few discards or flushes move nothing, but may have one in flight half of the time.
fn keeps_device_busy(against: &AgainstBaseline, metric: Metric) -> bool {
    let Metric::Work(series) = metric else { return false };
    let depth = against.window.series[&series].sum_seconds() / against.window.seconds();
    matches!(series.op, Op::Discard | Op::Flush) && depth >= 0.5
}

/// A series that is as slow for its own load as the affected one shares a fault with it.
fn may_interfere(against: &AgainstBaseline, series: Series, victim: Series) -> bool {
    let is_degraded_too = against
        .losses
        .iter()
        .any(|loss| loss.series == series && !loss.has_more_demand && loss.throughput < SURGE);
    let is_larger_read = victim.op == Op::Read && series.size > victim.size.max(SizeClass::UpTo32K);
    let is_heavier = series.op != Op::Read || is_larger_read;
    series != victim && is_heavier && !is_degraded_too
}

pub fn other_io(against: &AgainstBaseline) -> Option<Hypothesis> {
    let window = against.window;
    let victim = against.losses.iter().find(|loss| !loss.has_more_demand)?;
    let mut best = 0.0_f64;
    let mut evidence = Vec::new();
    let mut others: Vec<Series> = window
        .series
        .keys()
        .copied()
        .filter(|&series| may_interfere(against, series, victim.series))
        .collect();
    others.sort_by(|&a, &b| window.work(b).total_cmp(&window.work(a)));
    for series in others {
        let share = arrival(against, Metric::Work(series), victim);
        if share > 0.0 {
            let rate = window.series[&series].count() as f64 / window.seconds();
            evidence.push(Evidence::Newcomer {
                series,
                rate,
                bytes_per_second: rate * window.mean_size(series),
            });
            best = best.max(share);
        }
    }
    if let Some(neighbour) = &window.busiest_neighbour {
        let share = arrival(against, Metric::NeighbourWork, victim);
        if share > 0.0 {
            evidence.push(Evidence::BusyNeighbour(neighbour.clone()));
            best = best.max(share);
        }
    }
    (best > 0.0).then(|| Hypothesis::inferred(Cause::Interference, Basis::OtherIo, best, evidence))
}

/// The share of all requests in flight that belong to series of which clearly more was done than usual.
fn surging_depth_share(against: &AgainstBaseline) -> f64 {
    let mut surging = 0.0;
    let mut all = 0.0;
    for (&series, times) in &against.window.series {
        let work = against.metric(Metric::Work(series));
        if work.is_some_and(|work| work.normal.is_some_and(|usual| work.value >= MORE_DONE * usual)) {
            surging += times.sum_seconds();
        }
        all += times.sum_seconds();
    }
    surging / all
}

/// More requests at once, with more done: a slower device alone would get less done.
pub fn overload(case: &Case) -> Option<Hypothesis> {
    let against = &case.against;
    let worst = against.losses.first().filter(|_| !against.is_stalled())?;
    if worst.has_more_demand || surging_depth_share(against) >= 0.5 {
        return Some(Hypothesis::inferred(Cause::HostQueueing, Basis::Load, 1.0, Vec::new()));
    }
    // A device that was at its limit already does no more when the queue fills. But a fixed rate of
    // requests to a slower device would look the same.
    let has_filled = against.episode.coverage(against.episode.raised(Metric::QueueFull)) >= LOAD_THROUGHOUT;
    (has_filled && worst.throughput >= AS_MUCH).then(|| {
        Hypothesis::inferred(Cause::HostQueueing, Basis::Load, 1.0, Vec::new()).at_most(Confidence::Possible)
    })
}
