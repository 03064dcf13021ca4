//! The rule about other I/O that got in the way.

use nvmelag_core::model::{Cause, Op, SizeClass};
use nvmelag_core::order::OrderBy;

use super::against_baseline::{AgainstBaseline, Loss};
use super::hypothesis::{Basis, Hypothesis};
use crate::detect::DegradedSeries;
use crate::finding::Evidence;
use crate::measure::{Metric, Series, work};
use crate::params::attribute::{HEAVY_SHARE, HEAVY_WORK, LOAD_THROUGHOUT, MORE_WRITES_THROUGHOUT, SURGE};

/// How well the arrival of some work matches the episode, from 0 to 1.
fn arrival(against: &AgainstBaseline, metric: Metric, victim: &Loss) -> f64 {
    let Some(change) = against.metric(metric) else { return 0.0 };
    if has_grown_slowly(against, metric, victim) {
        return 1.0;
    }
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

/// Writes that grow over minutes are usual by the time that they slow the reads. But the reads' normal is from before.
fn has_grown_slowly(against: &AgainstBaseline, metric: Metric, victim: &Loss) -> bool {
    let Metric::Work(series) = metric else { return false };
    let DegradedSeries { intervals, with_more_writes, .. } = victim.degraded;
    (series.op, victim.series.op) == (Op::Write, Op::Read)
        && f64::from(with_more_writes) >= MORE_WRITES_THROUGHOUT * f64::from(intervals)
        && keeps_device_busy(against, metric)
        && !against.episode.degraded.contains_key(&series)
}

/// A few discards, flushes or synchronous writes move little, but may have one in flight half of the time.
fn keeps_device_busy(against: &AgainstBaseline, metric: Metric) -> bool {
    let Metric::Work(series) = metric else { return false };
    let depth = against.window.series[&series].sum_seconds() / against.window.seconds();
    matches!(series.op, Op::Discard | Op::Flush | Op::Write) && depth >= 0.5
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
    others.order_by(|&a, &b| window.work(b).total_cmp(&window.work(a)));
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
