//! Rules about delays of this host that are counted in the device stage.

use nvmelag_common::bucket;
use nvmelag_core::model::{Cause, Confidence, Counter, Nanos, Op, STALL, Transport};

use super::against_baseline::AgainstBaseline;
use super::case::Case;
use super::contrary::Reach;
use super::hypothesis::{ALL_STAGES, Basis, Hypothesis};
use crate::finding::Evidence;
use crate::measure::{Metric, is_stall};
use crate::params::attribute::{BUCKET_ERROR, DEFAULT_TIMEOUT, GUESS, LEAST_TIMEOUT, STOLEN, TIMER_SLACK};

/// A request that succeeds at the very moment of its timeout was found by the driver's poll. A drive
/// that was really that slow would have had it aborted.
pub fn lost_interrupt(case: &Case) -> Option<Hypothesis> {
    let (against, window) = (&case.against, case.against.window);
    let found = |explains, confidence, evidence| {
        Some(
            Hypothesis::new(Cause::LostInterrupt, Basis::Failure, explains, confidence, vec![evidence])
                .in_stages(ALL_STAGES),
        )
    };
    let polled = window.counter(Counter::LostInterrupts);
    let timeout = window.device.io_timeout_ns.unwrap_or(DEFAULT_TIMEOUT);
    // The count is the controller's. It is not of this namespace unless a request here waited that long.
    if polled > 0 && window.longest() >= timeout.min(STALL).times(0.5) {
        return found(1.0, Confidence::Proven, Evidence::PolledCompletions(polled));
    }
    let at_timeout = timeout.times(1.0 - BUCKET_ERROR)..=(timeout + TIMER_SLACK).times(1.0 + BUCKET_ERROR);
    if window.device.transport != Transport::Pcie || !window.failed.is_empty() {
        return None;
    }
    if at_timeout.contains(&window.slowest()) {
        return found(1.0, Confidence::Likely, Evidence::EndedAtTimeout(timeout));
    }
    let guess = repeated_wait(against).filter(|_| window.device.io_timeout_ns.is_none())?;
    found(GUESS, Confidence::Possible, Evidence::EndedAtTimeout(guess))
}

/// Where the timeout was not recorded: one read or write after another that took the same whole seconds.
fn repeated_wait(against: &AgainstBaseline) -> Option<Nanos> {
    let transfers =
        against.window.series.iter().filter(|(series, _)| matches!(series.op, Op::Read | Op::Write));
    let times =
        transfers.flat_map(|(_, times)| times.buckets()).map(|(index, _)| Nanos(bucket::middle(index)));
    let shortest = times.filter(|&time| is_stall(time)).min()?;
    let longest = against.window.slowest();
    let is_alike = longest <= (shortest + TIMER_SLACK).times(1.0 + BUCKET_ERROR);
    let is_repeated = against.episode.length() >= shortest + longest - Nanos::SECOND;
    (shortest >= LEAST_TIMEOUT && is_alike && is_repeated)
        .then(|| Nanos::secs(shortest.times(1.0 + BUCKET_ERROR).seconds() as u64))
}

/// RDMA completions that waited for their poll. `lost` is the device stage's, in seconds.
fn wakeup(against: &AgainstBaseline, lost: f64) -> Option<Hypothesis> {
    let change = against.metric(Metric::Wakeup)?;
    let explains = against.increase(Metric::Wakeup) / 1e9 * against.window.requests() as f64 / lost.max(1e-9);
    let has_doubled = change.normal.is_none_or(|normal| change.value >= 2.0 * normal);
    has_doubled.then(|| {
        Hypothesis::inferred(
            Cause::HostCompletion,
            Basis::Counter,
            explains,
            vec![Evidence::Wakeup(change.in_nanos())],
        )
    })
}

fn steal(against: &AgainstBaseline) -> Option<Hypothesis> {
    let change = against.metric(Metric::Steal).filter(|_| against.increase(Metric::Steal) >= STOLEN)?;
    Some(
        Hypothesis::inferred(Cause::HostCompletion, Basis::Counter, 1.0, vec![Evidence::Steal(change)])
            .reaching(Reach::Host),
    )
}

pub fn late_completion(case: &Case) -> Option<Hypothesis> {
    let against = &case.against;
    steal(against).or_else(|| wakeup(against, case.lost_in_device()).filter(|_| !against.window.is_target))
}
