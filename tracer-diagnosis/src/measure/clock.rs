//! The time line of diagnosis, which no step of the wall clock disturbs.
//!
//! It begins at the first interval's start and goes on by the intervals' lengths, which are monotonic.
//! Every time inside diagnosis is on it. An incident gets its wall-clock times only when it is given out.

use jiff::{SignedDuration, Timestamp};
use nvmelag_core::model::Interval;

use crate::params::measure::{MAX_STEPS, TOLERANCE};
use crate::time::TimeSpan;

/// Places intervals, in their order, on the time line.
#[derive(Clone, Default)]
pub struct MonotonicClock {
    last_end: Option<Timestamp>,
    /// From each of these times on, the wall clock was ahead of the time line by this much.
    steps: Vec<(Timestamp, SignedDuration)>,
}

fn moved(time: Timestamp, by: SignedDuration) -> Timestamp {
    time.checked_add(by).unwrap_or(if by.is_negative() { Timestamp::MIN } else { Timestamp::MAX })
}

impl MonotonicClock {
    pub fn place(&mut self, interval: &Interval) -> TimeSpan {
        let mut start = moved(interval.start, -self.lead_at(Timestamp::MAX));
        if let Some(last_end) = self.last_end
            && start.duration_since(last_end).abs() > TOLERANCE
        {
            start = last_end;
            self.steps.push((start, interval.start.duration_since(start)));
            self.steps.drain(..self.steps.len().saturating_sub(MAX_STEPS));
        }
        let end = interval.length.after(start);
        self.last_end = Some(end);
        TimeSpan { start, end }
    }

    fn lead_at(&self, time: Timestamp) -> SignedDuration {
        self.steps.iter().rfind(|(from, _)| *from <= time).map_or(SignedDuration::ZERO, |&(_, lead)| lead)
    }

    /// Converts times to those of the wall clock as that was set at `time`. Lengths stay the same.
    pub fn to_wall_clock(&self, time: Timestamp) -> impl Fn(Timestamp) -> Timestamp + use<> {
        let lead = self.lead_at(time);
        move |time| moved(time, lead)
    }
}
