//! The time line of diagnosis, which no step of the wall clock disturbs.
//!
//! It begins at the first interval's start and goes on by the intervals' lengths, which are monotonic.
//! Every time inside diagnosis is on it. An incident gets its wall-clock times only when it is given out.

use jiff::{SignedDuration, Timestamp};

use super::incident::Incident;
use crate::model::Interval;

/// The two clocks are read a moment apart, so a smaller jump is no step.
const TOLERANCE: SignedDuration = SignedDuration::from_millis(500);
/// The oldest steps are forgotten beyond this.
const MAX_STEPS: usize = 1000;

/// An interval's start and end on the time line.
#[derive(Clone, Copy)]
pub struct Period {
    pub start: Timestamp,
    pub end: Timestamp,
}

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
    pub fn place(&mut self, interval: &Interval) -> Period {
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
        Period { start, end }
    }

    fn lead_at(&self, time: Timestamp) -> SignedDuration {
        self.steps.iter().rfind(|(from, _)| *from <= time).map_or(SignedDuration::ZERO, |&(_, lead)| lead)
    }

    /// Gives an incident the times of the wall clock as that was set at `time`. Its length stays.
    pub fn date(&self, incident: &mut Incident, time: Timestamp) {
        let lead = self.lead_at(time);
        incident.change_times(|time| moved(time, lead));
    }
}
