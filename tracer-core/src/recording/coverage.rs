//! What a recording lacks, and what in it could not be understood. Every output tells of this.

use jiff::Timestamp;
use serde::Serialize;

use super::{Coarsener, UnknownEvent};
use crate::model::Nanos;
use crate::order::OrderBy;
use crate::text::{self, clock_time, counted, join};

/// The most gaps, steps and unknown events that are kept, of each. The rest are counted.
const MAX_LISTED: usize = 100;
/// The most of each that get a note of their own.
const MAX_NOTED: usize = 5;

/// A time for which there are no intervals. A clock that stepped forward looks the same.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Gap {
    pub start: Timestamp,
    pub end: Timestamp,
}

/// A time for which there is only a daemon's history.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct CoarseSpan {
    pub start: Timestamp,
    pub end: Timestamp,
    /// The length of its longest interval.
    pub step_seconds: f64,
}

/// The host's clock stepped back. The times on one side of it are moved, so that they run on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct ClockStep {
    pub time: Timestamp,
    pub back_seconds: f64,
}

/// How far a report can be taken for the whole story, in the shape of its JSON.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Coverage {
    /// Nothing is missing from the window: the file does not stop within it, and it has no gap.
    pub complete: bool,
    /// The file has no end record, or cannot be read up to it.
    pub cut_short: bool,
    /// Where such a file stops.
    pub cut_at: Option<Timestamp>,
    /// Those that touch the window.
    pub gaps: Vec<Gap>,
    pub gap_count: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub coarse: Vec<CoarseSpan>,
    pub clock_steps: Vec<ClockStep>,
    /// The keys and names that this release does not know.
    #[serde(rename = "passed_over")]
    pub unknown_names: Vec<String>,
    #[serde(skip)]
    pub(super) has_more_unknown_names: bool,
    /// How far the earliest times were moved back. If zero, the times after a step were moved instead.
    #[serde(skip)]
    pub(super) rewind: Nanos,
    /// Why the part after `cut_at` cannot be read, if there is one.
    #[serde(skip)]
    pub(super) damage: Option<String>,
    /// Those in the window. A report lists them among its events.
    #[serde(skip)]
    pub unknown_events: Vec<UnknownEvent>,
    #[serde(skip)]
    unknown_event_count: u64,
    #[serde(skip)]
    step_count: u64,
}

/// That of a live trace, or of a recording with nothing amiss.
impl Default for Coverage {
    fn default() -> Self {
        Self {
            complete: true,
            cut_short: false,
            cut_at: None,
            gaps: Vec::new(),
            gap_count: 0,
            coarse: Vec::new(),
            clock_steps: Vec::new(),
            unknown_names: Vec::new(),
            has_more_unknown_names: false,
            rewind: Nanos::ZERO,
            damage: None,
            unknown_events: Vec::new(),
            unknown_event_count: 0,
            step_count: 0,
        }
    }
}

impl Coverage {
    pub(super) fn add_gap(&mut self, gap: Gap) {
        self.complete = false;
        self.gap_count += 1;
        if self.gaps.len() < MAX_LISTED {
            self.gaps.push(gap);
        }
    }

    /// Once the list is full, the last span grows over all that follows.
    pub(super) fn add_coarse(&mut self, start: Timestamp, length: Nanos) {
        let (end, step_seconds, is_full) =
            (length.after(start), length.seconds().round(), self.coarse.len() >= MAX_LISTED);
        match self.coarse.last_mut() {
            Some(last) if is_full || start <= Nanos::SECOND.after(last.end) => {
                *last = CoarseSpan { end, step_seconds: step_seconds.max(last.step_seconds), ..*last };
            }
            _ => self.coarse.push(CoarseSpan { start, end, step_seconds }),
        }
    }

    /// Says which times have only a daemon's history.
    pub fn coarse_note(&self) -> Option<String> {
        let (first, last) = self.coarse.first().zip(self.coarse.last())?;
        let has_hours = self.coarse.iter().any(|span| span.step_seconds > 2.0 * Coarsener::MINUTE.seconds());
        let time = match self.coarse.len() {
            1 => format!("from {:.0} to {:.0}", first.start, last.end),
            count => format!("in {count} stretches between {:.0} and {:.0}", first.start, last.end),
        };
        Some(format!(
            "{time} the figures come from history, by the {}: they have no stages, queues, sizes or calls, and only \
             the busiest tenants",
            if has_hours { "hour" } else { "minute" }
        ))
    }

    pub(super) fn add_step(&mut self, step: ClockStep) {
        self.step_count += 1;
        if self.clock_steps.len() < MAX_LISTED {
            self.clock_steps.push(step);
        }
    }

    /// Once the list is full, an event only takes the place of a less severe one.
    pub(super) fn add_unknown_event(&mut self, event: UnknownEvent) {
        self.unknown_event_count += 1;
        if self.unknown_events.len() == MAX_LISTED {
            let Some(lesser) = self.unknown_events.iter().rposition(|kept| kept.severity < event.severity)
            else {
                return;
            };
            self.unknown_events.remove(lesser);
        }
        self.unknown_events.push(event);
    }

    /// What is missing, in sentences.
    pub fn losses(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(end) = self.cut_at {
            notes.push(match &self.damage {
                Some(damage) => format!("the recording cannot be read past {end:.0}: {damage}"),
                None => format!(
                    "the recording is cut short, or still being written: it is incomplete, and ends at {end:.0}"
                ),
            });
        }
        for Gap { start, end } in self.gaps.iter().take(MAX_NOTED) {
            notes.push(format!(
                "the recording has a gap of {}, from {start:.0} to {end:.0}: nvmelag was not running, figures were lost, or the host's clock stepped forward",
                text::length(Nanos::between(*start, *end))
            ));
        }
        if self.gap_count > MAX_NOTED as u64 {
            notes.push(format!("the recording has {} in all", counted(self.gap_count, "gap")));
        }
        notes
    }

    /// All of it in sentences, the losses first.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = self.losses();
        notes.extend(self.coarse_note());
        let shown = if self.rewind > Nanos::ZERO {
            "all times are shown by the clock as it is now"
        } else {
            "later times are shown as if it had not"
        };
        for ClockStep { time, back_seconds } in self.clock_steps.iter().take(MAX_NOTED) {
            notes.push(format!("the host's clock stepped back by {back_seconds:.1} s at {time:.0}: {shown}"));
        }
        if self.step_count > MAX_NOTED as u64 {
            notes.push(format!("the host's clock stepped back {} in all", counted(self.step_count, "time")));
        }
        if !self.unknown_names.is_empty() {
            notes.push(format!(
                "the recording holds names unknown to this release, which were passed over: {}{}",
                join(&self.unknown_names, ", "),
                if self.has_more_unknown_names { " and more" } else { "" }
            ));
        }
        let mut events: Vec<&UnknownEvent> = self.unknown_events.iter().collect();
        events.order_by_key(|event| std::cmp::Reverse(event.severity));
        for event in events.into_iter().take(MAX_NOTED) {
            notes.push(format!(
                "an event that this release cannot judge, at {} ({}, {}): {}",
                clock_time(event.time),
                event.kind,
                event.severity,
                event.message
            ));
        }
        if self.unknown_event_count > MAX_NOTED as u64 {
            notes.push(format!(
                "this release cannot judge {} in all",
                counted(self.unknown_event_count, "event")
            ));
        }
        notes
    }
}
