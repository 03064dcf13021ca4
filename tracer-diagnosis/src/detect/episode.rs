//! A stretch in which one device was in trouble.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nvmelag_core::model::{Histogram, Merge, Nanos};

use super::admin::AdminCommand;
use crate::baseline::{Reference, UsualMetrics};
use crate::measure::{DeviceWindow, Flow, Metric, Series, is_stall};
use crate::params::detect::{
    AFTER_ADMIN_COMMAND, AROUND_A_STALL, CALM_TO_END, LONGEST_GAP, ONSET_INTERVALS, RAISED,
};

/// A series that was slower than its normal.
#[derive(Clone, Copy, Debug)]
pub struct DegradedSeries {
    pub normal: Reference,
    /// In how many intervals its test was in alarm.
    pub intervals: u32,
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
    /// The objective for p99, if it was missed.
    pub missed_objective: Option<Nanos>,
    /// The one with which it began.
    pub admin_command: Option<AdminCommand>,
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
            raised: BTreeMap::new(),
            surged: BTreeMap::new(),
            quickest: Histogram::default(),
            calm: 0,
        }
    }

    pub fn add(&mut self, window: &DeviceWindow) {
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
