//! What a query gives, and stretches of time.

use std::sync::Arc;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use jiff::tz::Offset;
use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

use crate::model::Nanos;
use crate::recording::When;

/// One series of an answer. An instant query gives it one point.
#[derive(Clone, Debug, Default)]
pub struct Series {
    /// Names and values, in the order of the names. Series share the texts that they have in common.
    pub labels: Vec<(Arc<str>, Arc<str>)>,
    pub points: Vec<(Timestamp, f64)>,
}

impl Series {
    /// Empty if it has no such label, as in PromQL.
    pub fn label(&self, name: &str) -> &str {
        self.labels.iter().find(|(each, _)| **each == *name).map_or("", |(_, value)| value)
    }

    /// `None` if it has no such label.
    pub fn known(&self, name: &str) -> Option<&str> {
        Some(self.label(name)).filter(|value| !value.is_empty())
    }

    /// A label's value as one of our own names. One that a later release has added is `None`.
    pub fn named<'a, T: Deserialize<'a>>(&'a self, label: &str) -> Option<T> {
        T::deserialize(StrDeserializer::<Error>::new(self.label(label))).ok()
    }

    pub fn last_value(&self) -> Option<f64> {
        self.points.last().map(|&(_, value)| value)
    }

    /// The runs of consecutive points of a range query. Each point stands for the `step` before it.
    pub fn runs(&self, step: Nanos) -> Vec<Span> {
        let mut runs: Vec<Span> = Vec::new();
        for &(end, _) in &self.points {
            let span = Span { start: step.before(end), end };
            match runs.last_mut() {
                Some(run) if run.overlaps(span) => run.end = end,
                _ => runs.push(span),
            }
        }
        runs
    }
}

/// The host in a label such as `instance`, or gnmic's `source`.
pub fn without_port(address: &str) -> &str {
    let host = address.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    host.map_or(address, |(host, _)| host.trim_matches(['[', ']']))
}

/// From one time to another, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: Timestamp,
    pub end: Timestamp,
}

/// Hosts' clocks differ by up to this, and so does the time that each takes to be sure.
const SLACK: Nanos = Nanos::secs(10);
/// Sufferers of one cause begin to feel it within this of one another, unless it creeps up on them.
const SAME_ONSET: Nanos = Nanos::secs(60);

const DAY: Nanos = Nanos::secs(24 * 60 * 60);
/// Past this, a step is longer than most incidents are apart, and the queries are too heavy.
const LONGEST_WINDOW_DAYS: u64 = 7;

/// In whole seconds, as Prometheus is asked. A time of day is its last occurrence.
fn resolve(when: When, now: Timestamp) -> Result<Timestamp> {
    let time = match when {
        When::At(time) => time,
        When::Ago(length) => length.before(now),
        When::TimeOfDay(time) => {
            let today = Offset::UTC.to_timestamp(Offset::UTC.to_datetime(now).date().to_datetime(time))?;
            if today > now { DAY.before(today) } else { today }
        }
    };
    Ok(Timestamp::from_second(time.min(now).as_second())?)
}

impl Span {
    /// What `--since` and `--until` say.
    pub fn window(since: When, until: Option<When>, now: Timestamp) -> Result<Self> {
        let end = resolve(until.unwrap_or(When::At(now)), now)?;
        // A duration beside a time counts back from that time.
        let from = if matches!((since, until), (When::Ago(_), Some(When::Ago(_)))) { now } else { end };
        let window = Self { start: resolve(since, from)?, end };
        ensure!(window.start < window.end, "--since must be before --until, and in the past");
        ensure!(
            window.length() <= Nanos(DAY.0 * LONGEST_WINDOW_DAYS),
            "the window is longer than the limit of {LONGEST_WINDOW_DAYS} days"
        );
        Ok(window)
    }

    pub fn length(self) -> Nanos {
        Nanos::between(self.start, self.end)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start <= other.end && other.start <= self.end
    }

    /// Whether they overlap, as far as two hosts can tell.
    pub fn meets(self, other: Self) -> bool {
        self.widened(SLACK).overlaps(other)
    }

    pub fn widened(self, by: Nanos) -> Self {
        Self { start: by.before(self.start), end: by.after(self.end) }
    }

    pub fn union(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// Whether `cause` could have brought this about. What has been wrong all day is not a storm's doing.
    pub fn follows_from(self, cause: Self) -> bool {
        self.meets(cause) && SAME_ONSET.after(self.start) >= cause.start
    }

    /// Whether the two could have one cause: they began together, or share most of their time.
    pub fn goes_with(self, other: Self) -> bool {
        let shared = Nanos::between(self.start.max(other.start), self.end.min(other.end));
        let began_together = self.follows_from(other) && other.follows_from(self);
        began_together || self.meets(other) && shared >= self.length().max(other.length()).times(0.5)
    }
}
