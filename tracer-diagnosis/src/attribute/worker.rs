//! The rule about an nvme-tcp worker that waited for a CPU.
//!
//! The scheduler counts the worker's wait, and not the requests that waited with it. So the wait is multiplied
//! by the requests that one worker can have held up, and that is set against the time that was lost.

use nvmelag_core::model::{Cause, Confidence, Histogram, Nanos, WorkerWait};

use super::against_baseline::AgainstBaseline;
use super::case::Case;
use super::hypothesis::{Basis, Hypothesis};
use crate::finding::{Change, Evidence};
use crate::measure::Metric;
use crate::params::attribute::{ENOUGH, LEAST_WORKER_SHARE, WORKER_WAIT_RISE};

/// The seconds that a CPU's workers waited beyond the usual, as far as this device's requests can have shared
/// them: no wait of theirs was longer than the longest request.
fn added(against: &AgainstBaseline, wait: WorkerWait, usual: Nanos) -> f64 {
    if wait.mean() < usual.times(WORKER_WAIT_RISE) {
        return 0.0;
    }
    let window = against.window;
    wait.beyond(usual).min(window.longest().times(wait.runs.max(1) as f64)).seconds()
}

/// The mean number of requests in flight, on the device and on its busiest queue.
fn depths(against: &AgainstBaseline) -> (f64, f64) {
    let window = against.window;
    let seconds: f64 = window.series.values().map(Histogram::sum_seconds).sum();
    // A stall is counted in the interval in which it ends.
    let depth = (seconds / window.seconds().max(window.longest().seconds())).max(1.0);
    (depth, window.peak_queue_depth.clamp(1.0, depth))
}

/// How many requests one wait holds up if they keep arriving during it, where most requests meet no wait.
fn arrivals(against: &AgainstBaseline) -> f64 {
    let window = against.window;
    if against.losses.iter().any(|loss| loss.degraded.is_shifted) {
        return 0.0;
    }
    let arrived = window.requests() as f64 / window.seconds() * against.delay().seconds();
    arrived.min(against.slow_requests() / f64::from(window.intervals.max(1)))
}

pub fn waited_for_cpu(case: &Case) -> Option<Hypothesis> {
    let (against, window) = (&case.against, case.against.window);
    let normal = against.metric(Metric::WorkerWait)?.in_nanos().normal;
    let each = window
        .workers
        .iter()
        .map(|(&cpu, &wait)| (added(against, wait, normal.unwrap_or_default()), cpu, wait));
    let all: f64 = each.clone().map(|(seconds, ..)| seconds).sum();
    let (worst, cpu, wait) = each.max_by(|a, b| a.0.total_cmp(&b.0))?;

    let (depth, queue_depth) = depths(against);
    let lost = case.lost_in_device().max(1e-9);
    let steady = (worst * depth).min(all * queue_depth) / lost;
    // What a target on this host measured as its own is no wait of a worker.
    let most = case.at_target.as_ref().map_or(1.0, |(share, _)| 1.0 - share);
    let explains = steady.max(worst * arrivals(against) / lost).min(most);
    if explains < LEAST_WORKER_SHARE || !against.is_slow() {
        return None;
    }
    let evidence = Evidence::WorkerWait {
        cpu,
        share: wait.wait_ns.share_of(window.length).min(1.0),
        mean: Change { value: wait.mean(), normal },
    };
    let hypothesis = Hypothesis::inferred(Cause::HostCpu, Basis::WorkerWait, explains, vec![evidence]);
    Some(if steady >= ENOUGH { hypothesis } else { hypothesis.at_most(Confidence::Possible) })
}
