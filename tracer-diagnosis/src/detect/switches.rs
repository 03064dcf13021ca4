//! Finds faults in the switches' own counters.

use std::collections::{BTreeMap, BTreeSet};

use nvmelag_core::model::{Priority, PriorityMask};
use nvmelag_core::order::{IntoOrdered, OrderBy};
use nvmelag_core::settings::{Globs, SwitchCounter};

use crate::params::detect::{COUNTER_DELAY, FEWEST_PAUSE_FRAMES};
use crate::time::TimeSpan;

/// One priority of one switch port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SwitchLane {
    pub switch: String,
    pub priority: Option<Priority>,
    pub port: String,
}

/// One counter of one lane.
#[derive(Clone, Debug, Default)]
pub struct CounterHistory {
    /// Over the whole window.
    pub total: f64,
    /// The steps in which it rose, and by how much.
    pub rises: Vec<(TimeSpan, f64)>,
}

impl CounterHistory {
    pub fn during(&self, span: TimeSpan) -> f64 {
        self.rises.iter().filter(|(step, _)| step.overlaps(span)).map(|(_, rise)| rise).sum()
    }
}

/// What is wrong at a switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SwitchFault {
    /// Its PFC watchdog found a port that stayed paused.
    Watchdog,
    LosslessDrops,
    PauseBeforeMarking,
}

/// What a switch's own counters show on one priority.
#[derive(Clone, Debug, PartialEq)]
pub struct SwitchFinding {
    pub fault: SwitchFault,
    pub switch: String,
    pub priority: Option<Priority>,
    /// The worst first.
    pub ports: Vec<String>,
    /// Trips, packets or frames.
    pub count: f64,
    /// The steps in which it happened.
    pub when: Vec<TimeSpan>,
}

/// The counters of a cluster's switches. One that is missing is unknown.
#[derive(Clone, Debug, Default)]
pub struct SwitchCounters {
    pub counters: BTreeMap<SwitchCounter, BTreeMap<SwitchLane, CounterHistory>>,
    /// The ports that lead to other switches.
    pub uplinks: Globs,
    /// See [`Self::find_faults`].
    pub findings: Vec<SwitchFinding>,
}

impl SwitchCounters {
    pub fn lanes(&self, counter: SwitchCounter) -> impl Iterator<Item = (&SwitchLane, &CounterHistory)> {
        self.counters.get(&counter).into_iter().flatten()
    }

    /// A finding for each switch and priority at which `counter` rose in a step that `counts`.
    fn rises(
        &self,
        counter: SwitchCounter,
        fault: SwitchFault,
        counts: impl Fn(&SwitchLane, TimeSpan) -> bool,
    ) -> Vec<SwitchFinding> {
        let lanes: Vec<_> = self.lanes(counter).collect();
        let mut findings = Vec::new();
        for group in lanes.chunk_by(|(a, _), (b, _)| (&a.switch, a.priority) == (&b.switch, b.priority)) {
            let (mut ports, mut when) = (Vec::new(), BTreeSet::new());
            for (lane, counted) in group {
                let rises: Vec<_> = counted.rises.iter().filter(|(step, _)| counts(lane, *step)).collect();
                when.extend(rises.iter().map(|(step, _)| *step));
                if !rises.is_empty() {
                    ports.push((rises.iter().map(|(_, rise)| rise).sum::<f64>(), &lane.port));
                }
            }
            ports.order_by(|a, b| b.0.total_cmp(&a.0));
            if !ports.is_empty() {
                findings.push(SwitchFinding {
                    fault,
                    switch: group[0].0.switch.clone(),
                    priority: group[0].0.priority,
                    count: ports.iter().map(|(count, _)| count).sum(),
                    ports: ports.into_iter().map(|(_, port)| port.clone()).collect(),
                    when: when.into_iter().collect(),
                });
            }
        }
        findings
    }

    /// Some switches give zero for a counter that is not turned on, so those of a switch that never marked are unknown.
    /// Gives the switches among them that sent pause.
    pub fn forget_unmoved_marks(&mut self) -> Vec<String> {
        let totals = |counter| {
            let mut totals: BTreeMap<String, f64> = BTreeMap::new();
            for (lane, counted) in self.lanes(counter) {
                let risen: f64 = counted.rises.iter().map(|(_, rise)| rise).sum();
                *totals.entry(lane.switch.clone()).or_default() += counted.total.max(risen);
            }
            totals
        };
        let (marks, mut paused) = (totals(SwitchCounter::EcnMarks), totals(SwitchCounter::PauseSent));
        let is_unmoved = |switch: &String| marks.get(switch).is_some_and(|&marks| marks <= 0.0);
        self.counters
            .entry(SwitchCounter::EcnMarks)
            .and_modify(|lanes| lanes.retain(|lane, _| !is_unmoved(&lane.switch)));
        paused.retain(|switch, frames| is_unmoved(switch) && *frames >= FEWEST_PAUSE_FRAMES);
        paused.into_keys().collect()
    }

    /// A switch marks where packets leave and pauses where they enter, so all its ports are taken together.
    /// In a storm nothing leaves, and so nothing is marked.
    fn pause_before_marking(&self, storms: impl Iterator<Item = TimeSpan>) -> Vec<SwitchFinding> {
        let mut marked: BTreeMap<(&str, Option<Priority>), BTreeSet<TimeSpan>> = BTreeMap::new();
        for (lane, counted) in self.lanes(SwitchCounter::EcnMarks) {
            marked
                .entry((&lane.switch, lane.priority))
                .or_default()
                .extend(counted.rises.iter().map(|(step, _)| *step));
        }
        let storms: BTreeSet<TimeSpan> = storms.map(|span| span.widened(COUNTER_DELAY)).into_set();
        let is_unmarked = |lane: &SwitchLane, step: TimeSpan| {
            let marks = marked
                .get(&(lane.switch.as_str(), lane.priority))
                .or_else(|| marked.get(&(lane.switch.as_str(), None)));
            marks.is_some_and(|marks| !marks.contains(&step))
                && !storms.iter().any(|storm| storm.overlaps(step))
        };
        let mut findings = self.rises(SwitchCounter::PauseSent, SwitchFault::PauseBeforeMarking, is_unmarked);
        findings.retain(|finding| finding.count >= FEWEST_PAUSE_FRAMES);
        findings
    }

    /// Fills `findings`. `lossless` are the priorities that have PFC, and `storms` those that hosts saw.
    pub fn find_faults(&mut self, lossless: PriorityMask, storms: impl Iterator<Item = TimeSpan>) {
        let is_lossless =
            |lane: &SwitchLane, _| lane.priority.is_some_and(|priority| lossless.contains(priority));
        let trips = self.rises(SwitchCounter::Watchdog, SwitchFault::Watchdog, |_, _| true);
        let drops = self.rises(SwitchCounter::Drops, SwitchFault::LosslessDrops, is_lossless);
        let unmarked =
            self.pause_before_marking(storms.chain(trips.iter().flat_map(|trip| trip.when.clone())));
        self.findings = [trips, drops, unmarked].concat();
    }
}
