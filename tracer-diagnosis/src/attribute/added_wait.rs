//! The rule about a wait that rose, before the requests' start.

use nvmelag_core::model::{Nanos, Op};

use super::against_baseline::AgainstBaseline;
use crate::finding::{Change, Evidence, Symptom};
use crate::measure::{WaitFor, wait_for};
use crate::params::attribute::{FAR_MORE, SLOWED};
use crate::params::measure::LEAST_WAIT;

/// The wait that an episode added.
#[derive(Clone, Copy)]
pub struct AddedWait {
    pub op: Op,
    /// Between all requests.
    pub seconds: f64,
    pub reason: WaitFor,
    mean: Change<Nanos>,
    longest: Nanos,
}

impl AddedWait {
    /// `None` if requests waited only because the device ahead of them had slowed.
    pub fn of(against: &AgainstBaseline) -> Option<Self> {
        let window = against.window;
        let each = against.losses.iter().filter(|loss| loss.degraded.is_tenant_slowdown).filter_map(|loss| {
            let op = loss.series.op;
            let waits = window.waits.get(&op)?;
            let (value, normal) = (waits.mean()?, Nanos(loss.degraded.normal.wait? as u64));
            let longest = window.longest_wait(op);
            let seconds = (value - normal).seconds() * waits.count() as f64;
            let mean = Change { value, normal: Some(normal) };
            (longest >= LEAST_WAIT).then(|| Self { op, seconds, reason: wait_for(window, op), mean, longest })
        });
        let wait = each.max_by(|a, b| a.seconds.total_cmp(&b.seconds))?;
        let has_slowed = against.losses.iter().any(|loss| {
            let mean = window.series[&loss.series].mean().unwrap_or_default();
            mean.0 as f64 >= SLOWED * loss.degraded.normal.mean_ns()
        });
        let follows =
            has_slowed && (wait.reason == WaitFor::Tag || wait.seconds < FAR_MORE * against.lost_time());
        (wait.seconds > 0.0 && !follows && !against.is_stalled()).then_some(wait)
    }

    /// `share` is of all the lost time.
    pub fn evidence(self, share: f64) -> Evidence {
        Evidence::Wait { op: self.op, mean: self.mean, reason: self.reason, share }
    }

    pub fn symptom(self) -> Symptom {
        Symptom::Waited { op: self.op, mean: self.mean, longest: self.longest, reason: self.reason }
    }
}
