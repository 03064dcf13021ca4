//! The cause of the time that no hypothesis explains. It is proven only if that very layer was timed.

use nvmelag_core::model::{Cause, Confidence, Stage, Transport};

use super::case::Case;
use super::episode::{beyond_the_driver, cause_in};
use crate::finding::{Change, Evidence};
use crate::measure::{Metric, Series, WaitFor};
use crate::params::attribute::{COMMON_TO_ALL, MOSTLY_STAGED, NOTABLE_STAGE, SLOWED};

/// A stage of this host is timed directly.
fn confidence_in_host(case: &Case, stage: Stage) -> Confidence {
    let against = &case.against;
    if stage == Stage::Submit {
        let is_open_wait = case
            .wait
            .is_some_and(|wait| wait.reason == WaitFor::Either && wait.seconds >= case.lost[stage] / 2.0);
        if is_open_wait {
            return Confidence::Possible;
        }
        // A slower device also makes requests queue before it.
        let has_slowed = |Change { value, normal }| normal.is_some_and(|normal| value >= SLOWED * normal);
        let device = against.stage_mean(Stage::Device).map(Change::in_seconds);
        if case.shares()[Stage::Device] >= NOTABLE_STAGE && device.is_some_and(has_slowed) {
            return Confidence::Likely;
        }
    }
    if against.is_stalled() || against.staged_share() >= MOSTLY_STAGED {
        Confidence::Proven
    } else {
        Confidence::Likely
    }
}

/// Whether a fabric path's device stage includes a wait for this host's CPU that nothing has timed: that of
/// the nvme-tcp worker, or of the poll for RDMA completions.
fn includes_untimed_wait(case: &Case) -> bool {
    let window = case.against.window;
    match window.device.transport {
        _ if window.is_target => false,
        Transport::Tcp => true,
        Transport::Rdma => case.against.metric(Metric::Wakeup).is_none(),
        _ => false,
    }
}

/// `left` is the device stage's share of the lost time that no hypothesis explains.
pub fn evidence(case: &Case, left: f64) -> Option<Evidence> {
    (left >= NOTABLE_STAGE && includes_untimed_wait(case)).then_some(Evidence::HostNotTimed)
}

/// `left` is the stage's share of the lost time that no hypothesis explains.
pub fn of(case: &Case, stage: Stage, left: f64) -> (Cause, Confidence) {
    let window = case.against.window;
    let (cause, confidence) = match cause_in(stage) {
        Some(cause) => (cause, confidence_in_host(case, stage)),
        // Commands of unknown kind may be writes, whose service time includes the wire.
        None if window.is_target && window.series.keys().eq([&Series::TARGET]) => {
            (Cause::Target, Confidence::Likely)
        }
        None if window.is_target => (Cause::Target, Confidence::Proven),
        // A worker that waits for a CPU gets one now and then. A slow wire lets no request through quickly.
        None if case.at_target.is_some() => {
            let is_open = includes_untimed_wait(case) && case.against.share_common_to_all() < COMMON_TO_ALL;
            (Cause::Fabric, if is_open { Confidence::Possible } else { Confidence::Likely })
        }
        None if case.has_stages() => beyond_the_driver(&window.device),
        None => (Cause::Unknown, Confidence::Possible),
    };
    // What a hypothesis leaves of a stage was worked out, and not measured.
    let is_whole = left >= (1.0 - NOTABLE_STAGE) * case.shares()[stage];
    (cause, if is_whole { confidence } else { confidence.min(Confidence::Likely) })
}
