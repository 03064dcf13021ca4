//! From what `--since` and `--until` say to times on a recording's steady time line.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use jiff::tz::Offset;
use jiff::{Timestamp, civil};
use serde::{Deserialize, Serialize};

use super::clock::{Seam, SteadyClock};
use crate::model::Nanos;

const DAY: Nanos = Nanos::secs(24 * 60 * 60);
/// Reports print whole seconds, so a time may lie up to this far before what it names.
pub(super) const ROUNDING: Nanos = Nanos::SECOND;

/// One end of a window.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum When {
    At(Timestamp),
    /// In UTC, on whichever day the recording has it.
    TimeOfDay(civil::Time),
    /// This much recorded time before the end of the recording.
    Ago(Nanos),
}

impl When {
    /// By the wall clock, where there is no recording to go by. A time of day is the last one that has come.
    pub fn seen_from(self, now: Timestamp) -> Timestamp {
        match self {
            Self::At(time) => time,
            Self::TimeOfDay(time) => next_occurrence(time, (DAY - ROUNDING).before(now)),
            Self::Ago(length) => length.before(now),
        }
    }

    /// The same for the end of a window that begins at `since`.
    pub fn following(self, since: Timestamp, now: Timestamp) -> Timestamp {
        match self {
            Self::TimeOfDay(time) => next_occurrence(time, since),
            _ => self.seen_from(now),
        }
    }

    /// The same moment by a clock that is this far ahead.
    pub(super) fn later_by(self, lead: Nanos) -> Self {
        match self {
            Self::At(time) => Self::At(lead.after(time)),
            Self::TimeOfDay(time) => Self::TimeOfDay(time.wrapping_add(Duration::from(lead))),
            Self::Ago(_) => self,
        }
    }
}

/// As [`When::from_str`] reads it.
impl std::fmt::Display for When {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::At(time) => write!(f, "{time}"),
            Self::TimeOfDay(time) => write!(f, "{time}"),
            Self::Ago(length) => write!(f, "{}ms", length.0 / Nanos::millis(1).0),
        }
    }
}

impl FromStr for When {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        if let Ok(time) = text.parse() {
            return Ok(Self::At(time));
        }
        if let Ok(length) = text.parse() {
            return Ok(Self::Ago(length));
        }
        in_utc(text).ok_or(
            "expected a duration such as 10m, or a time such as 14:02:00, \"2026-01-31 14:02:00 UTC\" \
             or 2026-01-31T15:02:00+01:00",
        )
    }
}

/// A time as reports print it, with or without its date and its `UTC`.
fn in_utc(text: &str) -> Option<When> {
    let text = text.to_ascii_uppercase();
    let bare = text.strip_suffix("UTC").or(text.strip_suffix('Z')).unwrap_or(&text);
    let bare = bare.trim_end();
    let (date, time) = match bare.split_once([' ', 'T']) {
        Some((date, time)) => (Some(date), time.trim_start()),
        None => (None, bare),
    };
    // The parser would take `10` for an hour, and would ignore another zone's offset.
    let (hour, _) = time.split_once(':')?;
    if !time.bytes().all(|byte| byte.is_ascii_digit() || b":.,".contains(&byte)) {
        return None;
    }
    let padding = if hour.len() == 1 { "0" } else { "" };
    let time: civil::Time = format!("{padding}{time}").parse().ok()?;
    match date {
        Some(date) => on_date(date.parse().ok()?, time).map(When::At),
        None => Some(When::TimeOfDay(time)),
    }
}

fn on_date(date: civil::Date, time: civil::Time) -> Option<Timestamp> {
    Offset::UTC.to_timestamp(date.to_datetime(time)).ok()
}

/// The first moment from `earliest` on that has this time of day.
fn next_occurrence(time: civil::Time, earliest: Timestamp) -> Timestamp {
    let same_day = on_date(Offset::UTC.to_datetime(earliest).date(), time).unwrap_or(Timestamp::MAX);
    if same_day >= earliest { same_day } else { DAY.after(same_day) }
}

#[derive(Clone, Copy, PartialEq)]
enum Edge {
    Since,
    Until,
}

/// Intervals that follow one another with no gap and no step of the clock. Its times are steady.
struct Stretch {
    start: Timestamp,
    end: Timestamp,
    /// How far the host's clock was behind.
    shift: Nanos,
}

impl Stretch {
    fn holds(&self, time: Timestamp) -> bool {
        ROUNDING.before(self.start) <= time && time <= self.end
    }
}

/// When a recording's intervals were, without what happened in them.
#[derive(Default)]
pub struct Outline {
    clock: SteadyClock,
    stretches: Vec<Stretch>,
}

impl Outline {
    /// Takes the recorded times of the next interval.
    pub fn add(&mut self, start: Timestamp, length: Nanos) {
        if length == Nanos::ZERO {
            return;
        }
        let placed = self.clock.place(start, length);
        let end = length.after(placed.start);
        match self.stretches.last_mut() {
            Some(last) if placed.seam == Seam::Smooth => last.end = end,
            _ => self.stretches.push(Stretch { start: placed.start, end, shift: placed.shift }),
        }
    }

    /// The window from `since` to `until`. Without one of them, it is open on that side.
    pub fn window(&self, since: Option<When>, until: Option<When>) -> Result<Window> {
        let mut window = Window::ALL;
        if self.stretches.is_empty() {
            return Ok(window);
        }
        if let Some(since) = since {
            window.since = self.resolve(since, Edge::Since)?;
        }
        if let Some(until) = until {
            window.until = self.resolve(until, Edge::Until)?;
        }
        ensure!(window.since < window.until, "--since must be earlier than --until");
        Ok(window)
    }

    /// How far the host's clock stepped back in all.
    pub fn steps_back(&self) -> Nanos {
        self.stretches.last().map_or(Nanos::ZERO, |stretch| stretch.shift)
    }

    /// From the first time to the last, if there is an interval.
    pub fn span(&self) -> Option<(Timestamp, Timestamp)> {
        (!self.stretches.is_empty()).then(|| (self.first(), self.last()))
    }

    fn first(&self) -> Timestamp {
        self.stretches.first().map_or(Timestamp::MIN, |stretch| stretch.start)
    }

    fn last(&self) -> Timestamp {
        self.stretches.last().map_or(Timestamp::MAX, |stretch| stretch.end)
    }

    fn resolve(&self, when: When, edge: Edge) -> Result<Timestamp> {
        Ok(match when {
            When::At(time) => self.steady(time, edge),
            When::TimeOfDay(time) => self.steady(self.date(time)?, edge),
            When::Ago(length) => self.count_back(length),
        })
    }

    /// Gaps do not count, so that `--since 10s` has ten seconds even if the clock stepped forward.
    fn count_back(&self, mut length: Nanos) -> Timestamp {
        for stretch in self.stretches.iter().rev() {
            let recorded = Nanos::between(stretch.start, stretch.end);
            if length <= recorded {
                return length.before(stretch.end);
            }
            length = length - recorded;
        }
        length.before(self.first())
    }

    /// A time within the steady time line means what it does in reports. An earlier one may be what
    /// the host's clock said after it stepped back, as in that host's logs.
    fn steady(&self, time: Timestamp, edge: Edge) -> Timestamp {
        if time >= ROUNDING.before(self.first()) {
            return time;
        }
        if let Some(stretch) = self.stretches.iter().find(|stretch| stretch.holds(stretch.shift.after(time)))
        {
            return stretch.shift.after(time).max(stretch.start);
        }
        let has_passed = |stretch: &&Stretch| stretch.shift.after(time) > stretch.end;
        match self.stretches.iter().rfind(has_passed) {
            Some(stretch) if edge == Edge::Until => stretch.end,
            _ => time,
        }
    }

    /// Finds the day that a time of day means.
    fn date(&self, time: civil::Time) -> Result<Timestamp> {
        let found = next_occurrence(time, ROUNDING.before(self.first()));
        let again = DAY.after(found);
        if again <= self.last() {
            bail!(
                "it runs from {:.0} to {:.0}, so {time} could be on several days: add the date, as in {found:.0}",
                self.first(),
                self.last()
            );
        }
        if found <= self.last() {
            return Ok(found);
        }
        for stretch in &self.stretches {
            let by_host = next_occurrence(time, (stretch.shift + ROUNDING).before(stretch.start));
            if stretch.holds(stretch.shift.after(by_host)) {
                return Ok(by_host);
            }
        }
        // The recording does not have it, so it is the nearer of the one before and the one after.
        let before = DAY.before(found);
        let is_before_nearer = Nanos::between(before, self.first()) <= Nanos::between(self.last(), found);
        Ok(if is_before_nearer { before } else { found })
    }
}

/// A part of the steady time line.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub since: Timestamp,
    pub until: Timestamp,
}

impl Window {
    pub const ALL: Self = Self { since: Timestamp::MIN, until: Timestamp::MAX };

    /// The window from `since` to `until` of several recordings, each given by its first and last time on
    /// one clock. They count as one recording, which ends when the last of them does.
    pub fn across(
        mut spans: Vec<(Timestamp, Timestamp)>,
        since: Option<When>,
        until: Option<When>,
    ) -> Result<Self> {
        spans.sort_unstable();
        let mut outline = Outline::default();
        let mut reached = Timestamp::MIN;
        for (start, end) in spans {
            let start = start.max(reached);
            outline.add(start, Nanos::between(start, end));
            reached = reached.max(end);
        }
        outline.window(since, until)
    }

    /// The same window by a clock that is this far behind.
    pub fn earlier_by(self, lag: Nanos) -> Self {
        Self { since: lag.before(self.since), until: lag.before(self.until) }
    }

    /// Whether the time from `start` on for `length` reaches into it.
    pub fn touches(self, start: Timestamp, length: Nanos) -> bool {
        /// The two clocks are read a moment apart, so an end can lie just past the next start.
        const SURE_SHARE: f64 = 0.999;
        length.times(SURE_SHARE).after(start) > self.since && start < self.until
    }
}
