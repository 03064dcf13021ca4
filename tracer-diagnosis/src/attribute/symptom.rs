//! What a device's users noticed, and the facts that belong to any account of it.

use nvmelag_core::model::{Cause, IoCount, Nanos};

use super::added_wait::AddedWait;
use super::against_baseline::{AgainstBaseline, Loss};
use crate::detect::errors;
use crate::finding::{Change, Evidence, Percentile, Rise, Symptom};
use crate::measure::{DeviceWindow, Metric};
use crate::params::attribute::{
    CLEARLY_MORE, LEAST_ALIKE, LEAST_BEYOND, LEAST_RISE, NEARLY_ALL, NOTABLE_SOFTIRQ, SLIGHT,
};

fn rise(window: &DeviceWindow, loss: &Loss) -> Option<Rise> {
    let times = &window.series[&loss.series];
    let normal = &loss.degraded.normal;
    if times.has_only_means() {
        let normal = Nanos(normal.mean_ns() as u64);
        let rise = Rise { series: loss.series, percentile: Percentile::Mean, value: times.mean()?, normal };
        return (rise.value >= normal.times(LEAST_RISE)).then_some(rise);
    }
    let percentiles = [
        (Percentile::P50, 0.5, normal.p50),
        (Percentile::P99, 0.99, normal.p99),
        (Percentile::P999, 0.999, normal.p999),
    ];
    let mut best: Option<Rise> = None;
    for (percentile, quantile, normal) in percentiles {
        let rise = Rise { series: loss.series, percentile, value: times.quantile(quantile)?, normal };
        // Of few requests, a high percentile is the slowest. It still counts if others were about as slow.
        let is_supported = times.count() as f64 * (1.0 - quantile) >= LEAST_BEYOND
            || times.slowest(LEAST_ALIKE).is_some_and(|alike| alike.times(CLEARLY_MORE) >= rise.value);
        let ratio = |rise: &Rise| rise.value.share_of(rise.normal);
        if best.is_none_or(|best| is_supported && ratio(&rise) >= CLEARLY_MORE * ratio(&best)) {
            best = Some(rise);
        }
    }
    best.filter(|rise| rise.value >= rise.normal.times(LEAST_RISE))
}

/// The loss that stands for the episode. When more was asked of one series and another slowed with it, that
/// is the other, unless its harm is slight beside the worst.
fn victim<'a>(against: &'a AgainstBaseline) -> Option<&'a Loss> {
    let risen: Vec<(&Loss, Rise)> =
        against.losses.iter().filter_map(|loss| Some((loss, rise(against.window, loss)?))).collect();
    let worst = risen.iter().map(|(_, rise)| rise.value).max().unwrap_or_default();
    let is_notable = |(loss, rise): &&(&Loss, Rise)| {
        rise.value >= worst.times(SLIGHT) || loss.seconds >= SLIGHT * against.lost_time()
    };
    let mut notable = risen.iter().filter(is_notable).map(|&(loss, _)| loss);
    let victim = notable.clone().find(|loss| !loss.has_more_demand);
    victim.or(notable.next()).or(against.losses.first())
}

/// A stall only if the longest request was one.
fn of_longest(against: &AgainstBaseline) -> Symptom {
    let window = against.window;
    let (longest, is_unfinished) = (window.longest(), against.is_unfinished());
    if !against.has_stall() {
        return Symptom::SlowRequests { longest };
    }
    let slowest = window.series.iter().max_by_key(|(_, times)| times.slowest(1)).map(|(series, _)| series.op);
    let op = if is_unfinished { window.oldest.and_then(|waiting| waiting.op) } else { slowest };
    Symptom::Stall { longest, op, is_unfinished }
}

/// The worst thing that happened. `cause` is the likeliest.
pub fn of(against: &AgainstBaseline, cause: Cause, wait: Option<AddedWait>) -> Symptom {
    let window = against.window;
    if window.is_pathless {
        return Symptom::Outage;
    }
    if window.has_lost_its_path() {
        return Symptom::PathDown {
            state: window.controller_down.clone(),
            failovers: window.count(IoCount::Failovers),
            is_gone: false,
        };
    }
    if against.is_stalled() {
        return of_longest(against);
    }
    let (errors, retries) = (errors(window), window.count(IoCount::Retries));
    if errors > 0 || cause == Cause::IoErrors {
        return Symptom::Errors { errors, retries };
    }
    if against.is_cut_off() {
        return Symptom::CutOff;
    }
    if let Some(miss) = &against.episode.missed_objective {
        return Symptom::MissedObjective(miss.clone());
    }
    if let Some(wait) = wait.filter(|wait| wait.seconds > against.lost_time()) {
        return wait.symptom();
    }
    let rise = victim(against).and_then(|loss| rise(window, loss));
    rise.map(Symptom::Slower).or(wait.map(AddedWait::symptom)).unwrap_or_else(|| of_longest(against))
}

/// The latency and rate of what was degraded.
pub fn measurements(against: &AgainstBaseline) -> Vec<Evidence> {
    let window = against.window;
    let rises = against.losses.iter().filter_map(|loss| rise(window, loss));
    let mut evidence: Vec<Evidence> = rises.take(3).map(Evidence::Latency).collect();
    if let Some(loss) = victim(against) {
        let normal = loss.degraded.normal.load.rate.exp();
        evidence.push(Evidence::Rate(
            loss.series,
            Change { value: normal * loss.throughput, normal: Some(normal) },
        ));
    }
    if against.is_slow() && window.longest() > Nanos::ZERO && window.spdk.is_none() {
        evidence.push(Evidence::Longest(window.longest()));
    }
    let share = against.staged_share();
    if share > 0.0 && share < NEARLY_ALL {
        evidence.push(Evidence::StagesSampled(share));
    }
    evidence
}

/// What else stood out on the device, whether or not a rule made use of it.
pub fn circumstances(against: &AgainstBaseline) -> Vec<Evidence> {
    let window = against.window;
    let mut evidence = Vec::new();
    if let Some(capacity) = window.device.queue_capacity.filter(|_| window.full_intervals > 0) {
        evidence.push(Evidence::QueueDepth { depth: window.peak_queue_depth, capacity });
    }
    let is_throttled = window.is_throttled_by_heat();
    if is_throttled || window.temperature_celsius.is_some() {
        evidence.push(Evidence::Heat { celsius: window.temperature_celsius, is_throttled });
    }
    if against.increase(Metric::Softirq) >= NOTABLE_SOFTIRQ {
        evidence.extend(against.metric(Metric::Softirq).map(Evidence::Softirq));
    }
    evidence
}
