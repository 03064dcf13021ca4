//! Judges the operator's objectives, which need no baseline.
//!
//! A stretch begins with an interval that is over the limit, and goes on through calm ones that are shorter than
//! the objective's `for`. The objective is missed once the stretch has lasted that long, and its percentile is
//! surely over the limit. So a pattern of short spells misses it, and one short spell does not.

use std::collections::BTreeMap;
use std::sync::Arc;

use nvmelag_core::model::{
    AWAIT_RECOVERY, Activity, Cgroup, Histogram, Merge, Nanos, Objective, ObjectiveMiss, ObjectiveState,
    ObjectiveStatus,
};

use crate::measure::{DeviceWindow, Subject};
use crate::params::objective::{
    EXTRA_SLOW, LEAD, LEAST_REQUESTS, LENGTH_TOLERANCE, LONGEST_CALM, SIGMAS, UNKNOWN_AFTER_IDLE,
};

fn is_exceeded(objective: &Objective, times: &Histogram) -> bool {
    times.count_above(objective.latency) as f64 > times.count() as f64 * objective.percentile.tail() + 1e-6
}

/// Whether there are so many requests that one of them may be slow.
fn is_enough(objective: &Objective, times: &Histogram) -> bool {
    times.count() >= LEAST_REQUESTS.max((1.0 / objective.percentile.tail()).round() as u64)
}

/// Fewer requests can show a miss than can show that the objective is met, if many of them are slow.
fn is_surely_exceeded(objective: &Objective, times: &Histogram) -> bool {
    let allowed = times.count() as f64 * objective.percentile.tail();
    times.count() >= LEAST_REQUESTS
        && times.count_above(objective.latency) as f64 > allowed + SIGMAS * allowed.sqrt() + EXTRA_SLOW
}

/// Some requests, and the length of the intervals in which they came.
#[derive(Clone, Default)]
struct Requests {
    times: Histogram,
    length: Nanos,
}

impl Requests {
    fn add(&mut self, times: &Histogram, length: Nanos) {
        self.times.merge_from(times);
        self.length = self.length + length;
    }
}

/// One objective on one device, or for one tenant on it.
#[derive(Clone, Default)]
struct Progress {
    tenant: Option<String>,
    stretch: Option<Requests>,
    is_missed: bool,
    /// Since the last interval that was over the limit, or since the objective was last seen to be met.
    calm: Requests,
    /// The time since then, idle intervals included.
    undecided_for: Nanos,
    /// The percentile when it was last seen to be met.
    met_with: Option<Nanos>,
    idle_for: Nanos,
}

impl Progress {
    /// Says whether this interval is part of a miss.
    fn observe(&mut self, objective: &Objective, times: &Histogram, length: Nanos) -> bool {
        self.undecided_for = self.undecided_for + length;
        if self.undecided_for > AWAIT_RECOVERY {
            *self = Self { tenant: self.tenant.take(), idle_for: self.idle_for, ..Self::default() };
        }
        if times.count() == 0 {
            self.idle_for = self.idle_for + length;
            return false;
        }
        self.idle_for = Nanos::ZERO;
        if is_exceeded(objective, times) {
            (self.calm, self.undecided_for) = Default::default();
            let stretch = self.stretch.get_or_insert_default();
            stretch.add(times, length);
            self.is_missed |= stretch.length + LENGTH_TOLERANCE >= objective.duration
                && is_surely_exceeded(objective, &stretch.times);
            return self.is_missed;
        }
        self.calm.add(times, length);
        let is_met = match &mut self.stretch {
            None => is_enough(objective, &self.calm.times),
            Some(stretch) => {
                stretch.add(times, length);
                let needed = (objective.duration - Nanos::SECOND).min(LONGEST_CALM);
                self.calm.length + LENGTH_TOLERANCE >= needed && is_enough(objective, &self.calm.times)
                    || !is_exceeded(objective, &stretch.times)
            }
        };
        if is_met {
            let met_with = objective.percentile.of(&self.calm.times);
            *self = Self { tenant: self.tenant.take(), met_with, ..Self::default() };
        }
        false
    }

    fn is_nearly_missed(&self, objective: &Objective) -> bool {
        let is_near = |stretch: &Requests| {
            stretch.length + LEAD >= objective.duration && is_surely_exceeded(objective, &stretch.times)
        };
        !self.is_missed && self.idle_for < LEAD && self.stretch.as_ref().is_some_and(is_near)
    }

    fn state(&self, objective: &Objective) -> (ObjectiveState, Option<Nanos>) {
        let (state, value) = match &self.stretch {
            None => (ObjectiveState::Met, self.met_with),
            Some(Requests { times, .. }) => {
                let is_known =
                    self.is_missed || is_enough(objective, times) || is_surely_exceeded(objective, times);
                let state = if self.is_missed { ObjectiveState::Missed } else { ObjectiveState::Pending };
                (state, objective.percentile.of(times).filter(|_| is_known))
            }
        };
        match value {
            Some(_) if self.idle_for < UNKNOWN_AFTER_IDLE => (state, value),
            _ => (ObjectiveState::Unknown, None),
        }
    }
}

/// One objective on one device.
#[derive(Clone, Default)]
struct OnDevice {
    name: String,
    /// `None` is the device as a whole.
    by_tenant: BTreeMap<Option<Cgroup>, Progress>,
    missed_for: Nanos,
}

impl OnDevice {
    /// The times that the objective is about in this interval.
    fn requests(
        &mut self,
        objective: &Objective,
        subject: &Subject,
        window: &DeviceWindow,
        activity: &Activity,
    ) -> BTreeMap<Option<Cgroup>, Histogram> {
        let mut all = BTreeMap::<_, Histogram>::new();
        if objective.tenants.is_everything() {
            self.by_tenant.entry(None).or_default();
            for (_, times) in window.series.iter().filter(|(series, _)| objective.covers(series.op)) {
                all.entry(None).or_default().merge_from(times);
            }
            if !window.all_ops.is_empty() && window.series.keys().all(|series| objective.covers(series.op)) {
                all.insert(None, window.all_ops.clone());
            }
            all.retain(|_, times| !times.has_only_means());
        } else if let Subject::Disk(id) = subject
            && let Some(disk) = activity.devices.get(id).filter(|_| !window.series.is_empty())
        {
            let words = objective.tenants.selectors();
            let tenants = disk.tenants.0.iter();
            for (cgroup, own) in
                tenants.filter(|each| words.iter().any(|word| word.names_tenant(each.0, each.1)))
            {
                for (_, usage) in own.ops.iter().filter(|(op, _)| objective.covers(**op)) {
                    self.by_tenant.entry(Some(cgroup.clone())).or_default().tenant =
                        Some(own.name(cgroup).into());
                    all.entry(Some(cgroup.clone())).or_default().merge_from(&usage.total);
                }
            }
        }
        all
    }

    fn judge(
        &mut self,
        objective: &Arc<Objective>,
        subject: &Subject,
        window: &mut DeviceWindow,
        activity: &Activity,
    ) {
        self.name.clone_from(&window.device.name);
        let (requests, none) = (self.requests(objective, subject, window, activity), Histogram::default());
        let mut is_missed = false;
        for (tenant, progress) in &mut self.by_tenant {
            let is_part_of_miss =
                progress.observe(objective, requests.get(tenant).unwrap_or(&none), window.length);
            let (state, value) = progress.state(objective);
            let miss = value.filter(|_| is_part_of_miss).map(|value| ObjectiveMiss {
                objective: objective.clone(),
                tenant: progress.tenant.clone(),
                value,
            });
            is_missed |= is_part_of_miss;
            let reading = &mut window.objectives;
            reading.miss = ObjectiveMiss::worse(reading.miss.take(), miss);
            reading.is_unmet |= progress.is_missed;
            reading.is_nearly_missed |= progress.is_nearly_missed(objective);
            reading.is_judged |= state != ObjectiveState::Unknown;
        }
        if is_missed {
            self.missed_for = self.missed_for + window.length;
        }
        self.by_tenant.retain(|tenant, progress| tenant.is_none() || progress.idle_for <= AWAIT_RECOVERY);
    }
}

/// All objectives of a host.
#[derive(Clone, Default)]
pub struct Objectives(Vec<(Arc<Objective>, BTreeMap<Subject, OnDevice>)>);

impl Objectives {
    /// Those that stay the same keep their state.
    pub fn set(&mut self, objectives: &[Objective]) {
        let mut old = std::mem::take(&mut self.0);
        for objective in objectives {
            if self.0.iter().all(|(other, _)| **other != *objective) {
                let same = old.iter_mut().find(|(other, _)| **other == *objective);
                let devices = same.map(|(_, devices)| std::mem::take(devices)).unwrap_or_default();
                self.0.push((Arc::new(objective.clone()), devices));
            }
        }
    }

    /// Writes into each window what the objectives make of it.
    pub fn judge(&mut self, windows: &mut BTreeMap<Subject, DeviceWindow>, activity: &Activity) {
        for (objective, devices) in &mut self.0 {
            if !activity.targets.is_empty() {
                Arc::make_mut(objective).devices.learn(activity);
            }
            let mut before = std::mem::take(devices);
            for (subject, window) in windows.iter_mut() {
                // A target's controller is known only in the intervals in which it has commands.
                let own = before.remove(subject);
                if window.is_target && own.is_some() || objective.devices.contains(&window.device) {
                    let mut own = own.unwrap_or_default();
                    own.judge(objective, subject, window, activity);
                    devices.insert(subject.clone(), own);
                }
            }
        }
    }

    /// A row for each objective and device, or one without a device.
    pub fn statuses(&self) -> Vec<ObjectiveStatus> {
        let mut all = Vec::new();
        for (objective, devices) in &self.0 {
            let blank = ObjectiveStatus {
                objective: objective.to_string(),
                device: None,
                tenant: None,
                state: ObjectiveState::Unknown,
                value_ns: None,
                missed_seconds: 0.0,
            };
            // The namespaces of a subsystem that this host serves share its name.
            let mut rows = BTreeMap::<&str, ObjectiveStatus>::new();
            for own in devices.values().filter(|own| !own.by_tenant.is_empty()) {
                let new = || ObjectiveStatus { device: Some(own.name.clone()), ..blank.clone() };
                let row = rows.entry(&own.name).or_insert_with(new);
                row.missed_seconds += own.missed_for.seconds();
                for progress in own.by_tenant.values() {
                    let (state, value) = progress.state(objective);
                    if (state, value) > (row.state, row.value_ns) {
                        (row.state, row.value_ns, row.tenant) = (state, value, progress.tenant.clone());
                    }
                }
            }
            all.extend(rows.is_empty().then_some(blank));
            all.extend(rows.into_values());
        }
        all
    }
}
