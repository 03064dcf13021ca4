//! The rule about a wait that throttling caused. What is left of a wait goes to a full queue.

use nvmelag_core::model::{Cause, Confidence, Stage};

use super::case::Case;
use super::hypothesis::{Basis, Hypothesis};
use crate::measure::WaitFor;
use crate::params::finding::DOUBT;

/// The share of a wait that is put down to throttling and not to a full queue, and how sure that is.
pub fn throttled_share(reason: WaitFor) -> (f64, Confidence) {
    match reason {
        WaitFor::Tag => (0.0, Confidence::Proven),
        WaitFor::Throttle => (1.0, Confidence::Likely),
        WaitFor::Either => (1.0 - DOUBT, Confidence::Possible),
    }
}

pub fn throttling(case: &Case) -> Option<Hypothesis> {
    let wait = case.wait?;
    let (throttled, confidence) = throttled_share(wait.reason);
    let explains = throttled * wait.seconds / case.lost[Stage::Submit];
    Some(
        Hypothesis::new(Cause::Throttled, Basis::MeasuredPart, explains, confidence, Vec::new())
            .in_stages(&[Stage::Submit]),
    )
}
