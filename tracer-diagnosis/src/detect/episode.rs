//! A stretch in which one device was in trouble.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nvmelag_core::model::{Histogram, Merge, Nanos, ObjectiveMiss};

use super::admin::AdminCommand;
use super::detector::Reading;
use super::faults::Faults;
use super::harm::{MeanSlowdown, Slowdown};
use crate::baseline::{Reference, UsualMetrics};
use crate::measure::{DeviceWindow, Flow, Metric, Series, is_stall};
use crate::params::detect::{
    AFTER_ADMIN_COMMAND, AROUND_A_STALL, BEFORE_A_SPELL, BETWEEN_SPELLS, CALM_TO_END, LONGEST_GAP,
    MOSTLY_SATURATED, ONSET_INTERVALS, RAISED, SPELL,
};
use crate::time::Onsets;

/// One interval of a device, with what was wrong in it. That may be nothing.
#[derive(Clone)]
pub struct TroubledInterval {
    pub window: DeviceWindow,
    /// The series that looked slow.
    pub raised: Vec<(Series, Reference, Reading)>,
    pub faults: Faults,
    pub slowdown: Slowdown,
    /// The slowdown up to here deserves a warning.
    pub is_harmful: bool,
    pub saturated: Option<Series>,
}

impl TroubledInterval {
    /// Whether it had a stall, a lost path or errors.
    pub fn has_fault(&self) -> bool {
        self.faults.is_stopped || self.faults.has_errors
    }

    /// The series that were in alarm, or that stood still.
    pub fn degraded(&self) -> impl Iterator<Item = &(Series, Reference, Reading)> {
        self.raised
            .iter()
            .filter(|(.., reading)| reading.degraded_for.is_some() || self.faults.needs_no_alarm())
    }
}

/// A series that was slower than its normal.
#[derive(Clone, Copy, Debug)]
pub struct DegradedSeries {
    pub normal: Reference,
    /// In how many intervals its test was in alarm.
    pub intervals: u32,
    /// In how many of those the device had far more writes than at that normal.
    pub with_more_writes: u32,
    /// Most of its requests were slower, and not only a tail.
    pub is_shifted: bool,
    /// Its tenants slowed more than its totals show.
    pub is_tenant_slowdown: bool,
}

/// In how many of an episode's intervals something was there.
#[derive(Clone, Copy, Debug, Default)]
pub struct Presence {
    pub intervals: u32,
    pub is_from_onset: bool,
}

/// The troubled intervals of a device, beside what was normal before them.
#[derive(Clone)]
pub struct Episode {
    pub window: DeviceWindow,
    /// A stalled request began before the interval that noticed it.
    pub start: Timestamp,
    pub degraded: BTreeMap<Series, DegradedSeries>,
    pub usual: UsualMetrics,
    /// The worst.
    pub missed_objective: Option<ObjectiveMiss>,
    /// The one with which it began.
    pub admin_command: Option<AdminCommand>,
    pub slowdown: MeanSlowdown,
    /// It was large and lasting enough for a warning.
    pub is_harmful: bool,
    /// It had a stall, a lost path or errors.
    pub has_faults: bool,
    /// It began as a step up from a milder episode.
    pub is_step: bool,
    /// The starts of its spells, between which the device was calm. One that resumes after a step has not begun anew.
    pub spells: Onsets,
    spell_end: Option<Timestamp>,
    since_spell: MeanSlowdown,
    in_spells: MeanSlowdown,
    /// In how many intervals each series was saturated.
    saturated: BTreeMap<Series, u32>,
    raised: BTreeMap<Metric, Presence>,
    surged: BTreeMap<Flow, Presence>,
    /// The time of each interval's quickest request.
    quickest: Histogram,
    /// Calm intervals since the last troubled one.
    pub calm: u32,
}

impl Episode {
    /// With no interval yet.
    pub fn new(first: &DeviceWindow, usual: UsualMetrics) -> Self {
        Self {
            window: DeviceWindow {
                start: first.start,
                is_target: first.is_target,
                ..DeviceWindow::default()
            },
            start: first.start,
            degraded: BTreeMap::new(),
            usual,
            missed_objective: None,
            admin_command: None,
            slowdown: MeanSlowdown::default(),
            is_harmful: false,
            has_faults: false,
            is_step: false,
            spells: Onsets::once(),
            spell_end: None,
            since_spell: MeanSlowdown::default(),
            in_spells: MeanSlowdown::default(),
            saturated: BTreeMap::new(),
            raised: BTreeMap::new(),
            surged: BTreeMap::new(),
            quickest: Histogram::default(),
            calm: 0,
        }
    }

    /// The episode that begins where this one is cut.
    pub fn followed_by(&self, first: &DeviceWindow, is_step: bool) -> Self {
        let spells = if is_step { Onsets::once() } else { Onsets::default() };
        Self { is_step, spells, ..Self::new(first, self.usual.clone()) }
    }

    pub fn add_troubled(&mut self, interval: &TroubledInterval) {
        let window = &interval.window;
        self.count_spells(interval);
        self.add(window);
        for &(series, normal, reading) in interval.degraded() {
            let new = DegradedSeries {
                normal,
                intervals: 0,
                with_more_writes: 0,
                is_shifted: false,
                is_tenant_slowdown: false,
            };
            let degraded = self.degraded.entry(series).or_insert(new);
            degraded.intervals += 1;
            degraded.with_more_writes += u32::from(reading.has_more_writes);
            degraded.is_shifted |= reading.is_shifted;
            degraded.is_tenant_slowdown |= reading.is_tenant_slowdown;
        }
        if let Some(series) = interval.saturated {
            *self.saturated.entry(series).or_default() += 1;
        }
        self.slowdown.add(interval.slowdown);
        self.is_harmful |= interval.is_harmful;
        self.has_faults |= interval.has_fault();
    }

    /// A spell stands out from the time before it. A device that is slow throughout is worse at times by chance.
    fn count_spells(&mut self, interval: &TroubledInterval) {
        let (window, level) = (&interval.window, interval.slowdown.level);
        let pause = self.spell_end.map(|end| Nanos::between(end, window.start));
        let in_pause = self.since_spell.factor().map_or(0.0, |factor| factor.ln().max(0.0));
        if level < SPELL + in_pause && !interval.has_fault() {
            if pause.is_some() {
                self.since_spell.add(interval.slowdown);
            }
            return;
        }
        let onset = Nanos::between(self.start, window.start);
        if pause.is_some_and(|pause| pause >= window.length.times(BETWEEN_SPELLS)) {
            self.spells.append(&Onsets::once(), onset);
        } else if pause.is_none() && onset <= BEFORE_A_SPELL && !interval.has_fault() {
            self.spells.begin_at(onset);
        }
        (self.spell_end, self.since_spell) = (Some(window.end), MeanSlowdown::default());
        self.in_spells.add(interval.slowdown);
    }

    /// How many times slower all requests were. The time between its spells would make it seem milder than one alone.
    pub fn slowdown_of_occurrence(&self) -> Option<f64> {
        if self.spells.count() > 1 { self.in_spells } else { self.slowdown }.factor_of_all()
    }

    /// The series that kept the device saturated, if it was so for most of the episode.
    pub fn saturated_series(&self) -> Option<Series> {
        let intervals = self.saturated.values().sum();
        let is_mostly = self.coverage(Presence { intervals, is_from_onset: false }) >= MOSTLY_SATURATED;
        let busiest = self.saturated.iter().max_by_key(|(_, intervals)| **intervals);
        busiest.filter(|_| is_mostly).map(|(&series, _)| series)
    }

    fn add(&mut self, window: &DeviceWindow) {
        let is_onset = self.window.intervals < ONSET_INTERVALS;
        let note = |presence: &mut Presence| {
            presence.intervals += 1;
            presence.is_from_onset |= is_onset;
        };
        for (metric, value) in window.metrics() {
            if value > RAISED * self.usual.get(metric).unwrap_or(0.0) {
                note(self.raised.entry(metric).or_default());
            }
        }
        for (flow, ..) in
            self.usual.users.surge(&window.users, window.seconds()).into_iter().flat_map(|surge| surge.flows)
        {
            note(self.surged.entry(flow.clone()).or_default());
        }
        let frozen =
            window.waits.keys().filter(|_| window.follows_silence).map(|&op| window.longest_wait(op));
        let longest = frozen.fold(window.longest(), Nanos::max);
        if is_onset && is_stall(longest) {
            self.start = self.start.min(longest.before(window.end));
        }
        if let Some(quickest) = window.quickest() {
            self.quickest.merge_from(&Histogram::from_iter([quickest]));
        }
        self.missed_objective =
            ObjectiveMiss::worse(self.missed_objective.take(), window.objectives.miss.clone());
        self.window.merge_from(window);
        self.surged.retain(|flow, _| self.window.users.0.contains_key(flow));
        self.calm = 0;
    }

    pub fn length(&self) -> Nanos {
        Nanos::between(self.start, self.window.end)
    }

    pub fn may_be_due_to_admin_command(&self) -> bool {
        self.admin_command.is_some() && self.length() <= AFTER_ADMIN_COMMAND
    }

    /// Trouble among few requests, or at the edge of what can be seen, comes with gaps.
    pub fn is_over(&self) -> bool {
        let spread = Nanos::between(self.window.start, self.window.end).share_of(self.window.length);
        let gap = (f64::from(CALM_TO_END) * spread).round() as u32;
        self.calm >= gap.clamp(CALM_TO_END, LONGEST_GAP)
    }

    /// What even the quickest request took, in a typical interval.
    pub fn floor(&self) -> Nanos {
        self.quickest.quantile(0.5).unwrap_or_default()
    }

    pub fn raised(&self, metric: Metric) -> Presence {
        self.raised.get(&metric).copied().unwrap_or_default()
    }

    pub fn surged(&self, flow: &Flow) -> Presence {
        self.surged.get(flow).copied().unwrap_or_default()
    }

    /// Whether it is one stall and little else.
    pub fn is_one_standstill(&self) -> bool {
        let longest = self.window.longest();
        let has_silence =
            self.quickest.count() < u64::from(self.window.intervals) || self.window.intervals < CALM_TO_END;
        is_stall(longest) && has_silence && self.length() <= longest + AROUND_A_STALL
    }

    /// The share of its intervals in which something was there.
    pub fn coverage(&self, presence: Presence) -> f64 {
        f64::from(presence.intervals) / f64::from(self.window.intervals.max(1))
    }
}
