//! Stretches of time, and what happened in each. Clocks are compared by subtraction throughout, so times
//! are seconds since 1970 here, which a float holds to a microsecond.

use jiff::Timestamp;
use nvmelag_core::model::Merge;
use nvmelag_core::recording::Window;

use crate::params::recordings::JITTER;

/// A stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct EpochSpan {
    pub start: f64,
    pub end: f64,
}

impl EpochSpan {
    pub fn of(start: Timestamp, end: Timestamp) -> Self {
        Self { start: start.as_duration().as_secs_f64(), end: end.as_duration().as_secs_f64() }
    }

    pub fn length(self) -> f64 {
        (self.end - self.start).max(0.0)
    }

    pub fn middle(self) -> f64 {
        f64::midpoint(self.start, self.end)
    }

    pub fn holds(self, time: f64) -> bool {
        self.start <= time && time <= self.end
    }

    /// Longer by this much at each end.
    pub fn padded(self, seconds: f64) -> Self {
        Self { start: self.start - seconds, end: self.end + seconds }
    }

    pub fn later_by(self, seconds: f64) -> Self {
        Self { start: self.start + seconds, end: self.end + seconds }
    }

    /// The part that lies in `other` too. It may have no length.
    pub fn within(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.min(other.end) }
    }

    pub fn overlap(self, other: Self) -> f64 {
        self.within(other).length()
    }
}

impl From<Window> for EpochSpan {
    fn from(window: Window) -> Self {
        Self::of(window.since, window.until)
    }
}

/// Amounts over time, in order. Where there is no sample, nothing happened or nothing was recorded.
#[derive(Clone, Debug)]
pub struct Track<T>(Vec<(EpochSpan, T)>);

impl<T> Default for Track<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Merge + Default> Track<T> {
    /// Adds to the last sample if that stays within `grain` seconds. Gives how many samples that made.
    pub fn push(&mut self, span: EpochSpan, amount: T, grain: f64) -> usize {
        if let Some((last, sum)) = self.0.last_mut()
            && span.end - last.start <= grain
        {
            last.end = span.end;
            sum.merge_from(&amount);
            return 0;
        }
        self.0.push((span, amount));
        1
    }

    pub fn samples(&self) -> &[(EpochSpan, T)] {
        &self.0
    }

    /// The samples that reach into `span` by more than the jitter of their ends.
    pub fn during(&self, span: EpochSpan) -> &[(EpochSpan, T)] {
        let first = self.0.partition_point(|(each, _)| each.end <= span.start + JITTER);
        let past = self.0.partition_point(|(each, _)| each.start < span.end - JITTER);
        &self.0[first..past.max(first)]
    }

    /// The sum of [`Self::during`].
    pub fn sum(&self, span: EpochSpan) -> T {
        T::merged(self.during(span).iter().map(|(_, amount)| amount))
    }

    /// Adds a figure of each sample to `cells`, which divide `span` evenly, as if it had come evenly.
    pub fn spread(&self, span: EpochSpan, cells: &mut [f64], figure: impl Fn(&T) -> f64) {
        let width = span.length() / cells.len() as f64;
        for (sample, amount) in self.during(span) {
            let rate = figure(amount) / sample.length().max(f64::EPSILON);
            let first = ((sample.start - span.start) / width) as usize;
            for (index, cell) in cells.iter_mut().enumerate().skip(first) {
                let start = span.start + index as f64 * width;
                if start >= sample.end {
                    break;
                }
                *cell += rate * sample.overlap(EpochSpan { start, end: start + width });
            }
        }
    }
}

/// What is done to all of a host's tracks at once, whatever they hold.
pub trait Retime {
    fn move_by(&mut self, seconds: f64);

    /// Joins neighbouring samples, and gives how many are left.
    fn coarsen(&mut self, grain: f64) -> usize;
}

impl<T: Merge + Default> Retime for Track<T> {
    fn move_by(&mut self, seconds: f64) {
        for (span, _) in &mut self.0 {
            *span = span.later_by(seconds);
        }
    }

    fn coarsen(&mut self, grain: f64) -> usize {
        for (span, amount) in std::mem::take(&mut self.0) {
            self.push(span, amount, grain);
        }
        self.0.len()
    }
}

/// The middle value, if there is any.
pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}
