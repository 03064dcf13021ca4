//! Spans of time, and whether two of them could have one cause.

use std::collections::VecDeque;

use jiff::Timestamp;
use nvmelag_core::model::Nanos;

use crate::params::time::{ADJACENT, EVEN, EVEN_SHARE, LEAST_OVERLAP, MAX_SPANS, OF_LONGER, OF_SHORTER};

/// From one time to another, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimeSpan {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl TimeSpan {
    pub fn length(self) -> Nanos {
        Nanos::between(self.start, self.end)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start <= other.end && other.start <= self.end
    }

    /// The time that both cover.
    pub fn overlap(self, other: Self) -> Nanos {
        Nanos::between(self.start.max(other.start), self.end.min(other.end))
    }

    /// How far an incident must reach into this window to be shown. A very short window can still show one.
    pub fn least_overlap(self) -> Nanos {
        LEAST_OVERLAP.min(self.length().times(0.5))
    }

    pub fn widened(self, by: Nanos) -> Self {
        Self { start: by.before(self.start), end: by.after(self.end) }
    }

    pub fn union(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// The same span on a clock that is this many seconds ahead.
    pub fn later_by(self, seconds: f64) -> Self {
        self.map(|time| later_by(time, seconds))
    }

    pub fn map(self, change: impl Fn(Timestamp) -> Timestamp) -> Self {
        Self { start: change(self.start), end: change(self.end) }
    }

    fn overlap_within(self, other: Self, slack: Nanos) -> Nanos {
        Nanos::between(self.start.max(other.start), slack.after(self.end.min(other.end)))
    }

    /// Whether they share most of the shorter one. Their times may be off by `slack`.
    pub fn mostly_overlaps(self, other: Self, slack: Nanos) -> bool {
        let overlap = self.overlap_within(other, slack);
        overlap > Nanos::ZERO && overlap >= self.length().min(other.length()).times(OF_SHORTER)
    }

    /// Whether they also share enough of the longer one to be the same trouble.
    pub fn coincides_with(self, other: Self, slack: Nanos) -> bool {
        self.mostly_overlaps(other, slack)
            && self.overlap_within(other, slack) >= self.length().max(other.length()).times(OF_LONGER)
    }
}

/// `seconds` may be negative.
pub fn later_by(time: Timestamp, seconds: f64) -> Timestamp {
    let length = Nanos::SECOND.times(seconds.abs());
    if seconds >= 0.0 { length.after(time) } else { length.before(time) }
}

/// The latest spans in which something was true, oldest first.
#[derive(Clone, Debug, Default)]
pub struct RecentSpans(VecDeque<TimeSpan>);

impl RecentSpans {
    pub fn add(&mut self, start: Timestamp, end: Timestamp) {
        match self.0.back_mut() {
            Some(last) if Nanos::between(last.end, start) <= ADJACENT => last.end = end,
            _ => self.0.push_back(TimeSpan { start, end }),
        }
        if self.0.len() > MAX_SPANS {
            self.0.pop_front();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = TimeSpan> {
        self.0.iter().copied()
    }

    /// The share of `span` that they cover, as far back as they are remembered.
    pub fn coverage(&self, mut span: TimeSpan) -> f64 {
        if let Some(oldest) = self.0.front().filter(|_| self.0.len() == MAX_SPANS) {
            span.start = span.start.max(oldest.start);
        }
        self.iter().fold(Nanos::ZERO, |sum, each| sum + each.overlap(span)).share_of(span.length())
    }

    pub fn change(&mut self, change: impl Fn(TimeSpan) -> TimeSpan) {
        self.0.iter_mut().for_each(|span| *span = change(*span));
    }
}

/// Each time that a trouble began, counted from its first start. Only the latest times are kept.
#[derive(Clone, Debug, Default)]
pub struct Onsets {
    count: usize,
    latest: Vec<Nanos>,
}

impl Onsets {
    pub fn once() -> Self {
        Self { count: 1, latest: vec![Nanos::ZERO] }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Moves the first, if there is one.
    pub fn begin_at(&mut self, onset: Nanos) {
        self.latest.iter_mut().take(1).for_each(|first| *first = onset);
    }

    /// Adds those of a trouble that started this much later.
    pub fn append(&mut self, later: &Self, offset: Nanos) {
        self.count += later.count;
        self.latest.extend(later.latest.iter().map(|&onset| onset + offset));
        self.latest.drain(..self.latest.len().saturating_sub(MAX_SPANS));
    }

    /// The usual time from one start to the next, if most are that far apart.
    pub fn period(&self) -> Option<Nanos> {
        let mut gaps: Vec<Nanos> = self.latest.windows(2).map(|pair| pair[1] - pair[0]).collect();
        gaps.sort();
        let usual = *gaps.get(gaps.len() / 2).filter(|_| gaps.len() > 1)?;
        let is_usual = |gap: &&Nanos| {
            (**gap).max(usual) - (**gap).min(usual) <= usual.times(EVEN).max(Nanos::SECOND + ADJACENT)
        };
        (gaps.iter().filter(is_usual).count() as f64 >= EVEN_SHARE * gaps.len() as f64).then_some(usual)
    }

    /// How long the last time lasted. `length` is from the first start to the last end.
    pub fn last_length(&self, length: Nanos) -> Nanos {
        length - self.latest.last().copied().unwrap_or_default()
    }
}
