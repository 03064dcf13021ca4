//! What a snapshot says of its host's clock: it ends just before the moment at which it was asked for.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use nvmelag_core::recording::Window;

use super::track::EpochSpan;
use crate::params::recordings::SNAPSHOT_AGE;

/// The least and the most seconds by which a host's clock is ahead of the clock of the host that asked it.
#[derive(Clone, Copy, Debug)]
pub struct ClockReading {
    least: f64,
    most: f64,
}

impl ClockReading {
    /// `end` is by the clock of the snapshot's host. `fetched` is from the request to the answer.
    pub fn of_snapshot(end: Timestamp, fetched: Window) -> Self {
        let (end, fetched) = (end.as_duration().as_secs_f64(), EpochSpan::from(fetched));
        Self { least: end - fetched.end, most: end + SNAPSHOT_AGE - fetched.start }
    }

    /// The seconds by which this clock may be ahead of `other`.
    pub(super) fn ahead_of(self, other: Self) -> RangeInclusive<f64> {
        self.least - other.most..=self.most - other.least
    }
}
