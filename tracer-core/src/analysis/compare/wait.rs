//! Judges the wait. Its rise counts against the total and the wait together, since a wait is usually near
//! zero, and any noise would multiply it.

use super::times::{RequestTimes, WaitCoverage};
use super::{Change, Figures, Gate, Objection, Part, Percentile, Side, Verdict};
use crate::model::Nanos;
use crate::text;

/// Requests wait for a tag once a queue's mean depth is near this share of its capacity.
const FULL: f64 = 0.75;

impl Gate {
    /// Time that only moved from the total into the wait, as it may with fewer tags, is no regression.
    pub(super) fn wait_change(
        &self,
        percentile: Percentile,
        old: &RequestTimes,
        new: &RequestTimes,
    ) -> Change {
        let (before_ns, after_ns) = (old.wait_at(percentile), new.wait_at(percentile));
        let result = match (old.total_at(percentile), new.total_at(percentile), after_ns) {
            (_, _, None) => Verdict::NotJudged,
            (Some(old_total), Some(new_total), Some(new_wait)) => {
                // An earlier wait that is unknown may have been zero, so only a short one is surely no worse.
                let old_wait = before_ns.unwrap_or(Nanos::ZERO);
                let earlier = old_total + old_wait;
                let is_the_cause =
                    self.has_risen(earlier, old_total + new_wait) || !self.has_risen(old_total, new_total);
                let is_worse = new_wait > old_wait
                    && new_wait - old_wait >= self.min_delta_ns
                    && self.has_risen(earlier, new_total + new_wait)
                    && is_the_cause;
                match (old.has_every_wait() && new.has_every_wait(), is_worse) {
                    (true, true) => Verdict::Regression,
                    (true, false) => Verdict::Pass,
                    (false, true) => Verdict::Inconclusive,
                    (false, false) => Verdict::NotJudged,
                }
            }
            _ => Verdict::TooFewSamples,
        };
        Change { stage: Some(Part::Wait), percentile, before_ns, after_ns, result }
    }

    /// A loss of IOPS that an unknown wait could explain. With no sign of a wait, the load may just be lighter.
    pub(super) fn unknown_wait(&self, old: &Figures, new: &Figures, after: Side) -> Option<Objection> {
        let lack = lack_of_waits(old, new)?;
        let drop = 1.0 - new.iops / old.iops;
        let capacity = after.disk.device.queue_capacity;
        let is_full = capacity.is_some_and(|tags| after.disk.peak_queue_depth >= FULL * f64::from(tags));
        let has_lost_sight =
            old.wait_coverage == Some(WaitCoverage::All) && new.wait_coverage == Some(WaitCoverage::Absent);
        let reason = format!("IOPS fell by {}, which a wait could explain, but {lack}", text::percent(drop));
        (drop > self.max_regression.0 && (is_full || has_lost_sight))
            .then_some(Objection(Verdict::Inconclusive, reason))
    }
}

/// Why the waits of a disk cannot be compared, if they cannot.
pub(super) fn lack_of_waits(old: &Figures, new: &Figures) -> Option<&'static str> {
    use WaitCoverage::{Absent, All, Sampled};
    Some(match (old.wait_coverage?, new.wait_coverage?) {
        (All, All) => return None,
        (Absent, Absent) => "neither recording has the wait",
        (Absent, _) => "the first recording lacks the wait",
        (_, Absent) => "the second recording lacks the wait",
        (Sampled, Sampled) => "both recordings have only a sample of the wait",
        (Sampled, All) => "the first recording has only a sample of the wait",
        (All, Sampled) => "the second recording has only a sample of the wait",
    })
}

/// `None` if this percentile of the wait is not known to be worse, nor looks it.
pub(super) fn objection(change: &Change, old: &Figures, new: &Figures) -> Option<Objection> {
    let (percentile, after) = (change.percentile.0, change.after_ns?);
    let reason = match change.result {
        Verdict::Regression => format!("the wait's p{percentile} rose from {} to {after}", change.before_ns?),
        Verdict::Inconclusive => {
            let lack = lack_of_waits(old, new).unwrap_or("the first recording lacks the wait");
            format!("the wait's p{percentile} is {after}, which may be a regression, but {lack}")
        }
        _ => return None,
    };
    Some(Objection(change.result, reason))
}
