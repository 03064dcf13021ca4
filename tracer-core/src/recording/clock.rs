//! One steady time line for a recording whose host's clock may have been set.
//!
//! An interval's start is by the wall clock and its length by the monotonic one, so each should begin
//! where the last ended. If it begins earlier, the clock stepped back, and all later times are moved
//! forward by as much. If it begins later, either intervals are missing or the clock stepped forward.
//! A file cannot tell which, so that is a gap, and the times stay as they are.

use jiff::Timestamp;

use crate::model::Nanos;

/// The two clocks are read a moment apart, and a missing interval is about twice this long.
pub(super) const TOLERANCE: Nanos = Nanos::millis(500);

/// How an interval follows the one before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Seam {
    Smooth,
    /// Nothing was recorded from this time on.
    Gap(Timestamp),
    /// The clock stepped back by this much.
    StepBack(Nanos),
}

/// Where an interval lies on the steady time line.
#[derive(Clone, Copy)]
pub struct Placed {
    pub start: Timestamp,
    /// How far its recorded times lie before the steady ones.
    pub shift: Nanos,
    pub seam: Seam,
}

/// Places the intervals of a recording, in their order.
#[derive(Default)]
pub struct SteadyClock {
    /// The steady start and end of the last interval.
    last: Option<(Timestamp, Timestamp)>,
    shift: Nanos,
}

impl SteadyClock {
    pub fn place(&mut self, recorded_start: Timestamp, length: Nanos) -> Placed {
        let mut start = self.shift.after(recorded_start);
        let mut seam = Seam::Smooth;
        if let Some((last_start, last_end)) = self.last {
            let behind = Nanos::between(start, last_end);
            if length == Nanos::ZERO {
                // It only carries the queues that were held back until the last one ended.
                start = last_end;
            } else if behind > TOLERANCE {
                self.shift = self.shift + behind;
                start = last_end;
                seam = Seam::StepBack(behind);
            } else if Nanos::between(last_end, start) > TOLERANCE {
                seam = Seam::Gap(last_end);
            } else {
                start = start.max(last_start);
            }
        }
        if length > Nanos::ZERO {
            self.last = Some((start, length.after(start)));
        }
        Placed { start, shift: self.shift, seam }
    }
}
