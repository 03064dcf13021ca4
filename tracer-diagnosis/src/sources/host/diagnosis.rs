//! Follows one host interval by interval, and keeps its findings. Memory does not grow with the length of a run.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nvmelag_core::model::{Device, Interval, Nanos, Neighbour, Reason, Severity};
use nvmelag_core::order::{IntoOrdered, OrderBy};

use crate::attribute::{
    FileSystemWaits, Limits, LostPaths, StandingWaits, Volumes, assess, drop_waits_above_trouble, full_queue,
    slow_after_idle, slow_queue, slower_than_peers,
};
use crate::baseline::{Baselines, Identity};
use crate::detect::{Episode, Objectives, Storm, Storms, SwitchCounters, Tracker, look_ahead};
use crate::finding::{HostFinding, Rise, Symptom};
use crate::incident::{Incident, diagnose, forget};
use crate::measure::{DeviceWindow, Exports, MonotonicClock, Subject, windows};
use crate::params::host::{MAX_EPISODES, SMALL_DELAY, SMALL_LENGTH, SMALL_RISE, WITHIN_EPISODE};
use crate::time::TimeSpan;
use crate::topology::{DeviceHealth, Host, Path, Topology};

/// The end of a device's trouble: of its episode, and of the wait for requests that show it to be well.
#[derive(Clone, Debug, PartialEq)]
pub struct EpisodeEnd {
    pub device: String,
    pub reason: Reason,
}

/// Requests that wait while something else is wrong belong to that incident.
fn drop_waits_in_episodes(all: &mut Vec<HostFinding>) {
    let mut waits: Vec<HostFinding> =
        all.extract_if(.., |each| matches!(each.symptom, Symptom::AlwaysWaits { .. })).collect();
    waits.retain(|wait| {
        let mut episodes = all.iter().filter(|other| !other.symptom.is_ceiling());
        !episodes.any(|episode| wait.overlap(episode) >= wait.length().times(WITHIN_EPISODE))
    });
    all.extend(waits);
}

fn is_too_small(each: &HostFinding) -> bool {
    let Symptom::Slower(Rise { value, normal, .. }) = each.symptom else { return false };
    let is_small = value < normal.times(SMALL_RISE) && value - normal < SMALL_DELAY;
    is_small && each.length() < SMALL_LENGTH && each.severity == Severity::Info
}

/// One host's findings before they are grouped.
#[derive(Clone)]
pub(crate) struct HostObservations {
    pub findings: Vec<HostFinding>,
    pub storms: Vec<Storm>,
    /// By the device's name.
    pub health: BTreeMap<String, DeviceHealth>,
}

/// Follows a host, interval by interval.
#[derive(Clone, Default)]
pub struct Diagnosis {
    pub objectives: Objectives,
    /// The switch port of each interface.
    pub neighbours: BTreeMap<String, Neighbour>,
    trackers: BTreeMap<Subject, Tracker>,
    /// Of the devices that are not present.
    waiting: Baselines,
    ended: Vec<HostFinding>,
    /// The last episode of each device that has not yet been seen to recover from it.
    unconfirmed: BTreeMap<Subject, HostFinding>,
    lost_paths: LostPaths,
    storms: Storms,
    exports: Exports,
    waits: StandingWaits,
    limits: Limits,
    volumes: Volumes,
    /// As of the last interval in which pressure was read.
    has_io_pressure: bool,
    file_systems: FileSystemWaits,
    /// The names of the disks that have gone after being measured against something.
    judged_and_gone: BTreeSet<String>,
    clock: MonotonicClock,
    /// The end of the last interval, on the clock's time line.
    now: Timestamp,
}

impl Diagnosis {
    /// Goes on from what an earlier run learned.
    pub fn new(baselines: Baselines) -> Self {
        Self { waiting: baselines, ..Self::default() }
    }

    /// Lets the first intervals of a run serve as one another's past, in case it began in trouble. They
    /// must then be observed as usual.
    pub fn look_ahead(&mut self, intervals: &[Interval]) {
        let mut exports = Exports::default();
        let windows: Vec<_> = intervals
            .iter()
            .filter(|interval| interval.length > Nanos::ZERO && !interval.is_coarse)
            .map(|interval| windows(interval, &mut exports))
            .collect();
        let mut by_subject: BTreeMap<&Subject, Vec<&DeviceWindow>> = BTreeMap::new();
        for (subject, window) in windows.iter().flatten() {
            by_subject.entry(subject).or_default().push(window);
        }
        for (subject, windows) in by_subject {
            let identity = Identity::of(subject, &windows[0].device);
            let mut baseline = self.waiting.take(subject, &windows[0].device);
            if baseline.is_empty() {
                look_ahead(&mut baseline, &windows);
            }
            self.waiting.insert(identity, baseline);
        }
    }

    /// Takes the next interval, and gives the episodes that it has ended.
    pub fn observe(&mut self, interval: &Interval) -> Vec<EpisodeEnd> {
        let mut ends = Vec::new();
        // The daemon has judged the seconds of a minute of history. One of no length only carries queues.
        if interval.is_coarse {
            self.now = self.clock.place(interval).end;
        } else if interval.length > Nanos::ZERO {
            let period = self.clock.place(interval);
            self.now = period.end;
            let mut windows = windows(interval, &mut self.exports);
            for window in windows.values_mut() {
                (window.start, window.end) = (period.start, period.end);
            }
            self.objectives.judge(&mut windows, &interval.activity);
            self.storms.observe(interval, period, &self.exports);
            self.ended.extend(self.waits.observe(&windows, self.now));
            self.ended.extend(self.limits.observe(interval, period));
            self.ended.extend(self.lost_paths.observe(interval, self.now));
            ends = self.track(windows, interval);
            for finding in self.file_systems.observe(interval, period) {
                let end = || EpisodeEnd { device: finding.device.name.clone(), reason: Reason::Recovered };
                ends.extend((finding.severity > Severity::Info).then(end));
                self.ended.push(finding);
            }
            let of_volumes = self.volumes.observe(interval, period, &mut self.ended);
            ends.extend(of_volumes.into_iter().map(|(device, reason)| EpisodeEnd { device, reason }));
            if !interval.activity.pressure.0.is_empty() {
                self.has_io_pressure = interval.activity.pressure.has_io_pressure();
            }
            self.forget_the_least();
        }
        for (&id, activity) in &interval.activity.devices {
            if let Some(tracker) = self.trackers.get_mut(&Subject::Disk(id)) {
                tracker.queues.add(&activity.queues);
            }
        }
        ends
    }

    fn track(&mut self, windows: BTreeMap<Subject, DeviceWindow>, interval: &Interval) -> Vec<EpisodeEnd> {
        let mut ends = self.retire(&windows, interval);
        let mut changes = Vec::new();
        for (subject, window) in windows {
            let tracker = self.trackers.entry(subject.clone()).or_insert_with_key(|subject| {
                let identity = Identity::of(subject, &window.device);
                let baseline = self.waiting.take(subject, &window.device);
                Tracker::new(&window, identity, baseline)
            });
            let (closed, reason) = tracker.observe(window);
            if closed.is_some() || reason.is_some() {
                changes.push((subject, closed, reason));
            }
        }
        if self.trackers.values().any(|tracker| tracker.device.hardware_id.is_some()) {
            self.waiting.forget_unidentified();
        }
        // Only now has every healthy peer seen this interval.
        for (subject, closed, reason) in changes {
            if let Some(episode) = closed {
                let affected = self.assess(&episode, false);
                self.ended.extend(self.unconfirmed.insert(subject.clone(), affected));
            }
            if let Some(reason) = reason
                && let Some(affected) = self.unconfirmed.remove(&subject)
            {
                ends.push(EpisodeEnd { device: affected.device.name.clone(), reason });
                self.ended.push(HostFinding { is_idle: reason == Reason::Idle, ..affected });
            }
        }
        ends
    }

    /// Lets go of the devices that are no longer present.
    fn retire(&mut self, present: &BTreeMap<Subject, DeviceWindow>, interval: &Interval) -> Vec<EpisodeEnd> {
        let gone: Vec<_> =
            self.trackers.extract_if(.., |subject, _| !present.contains_key(subject)).collect();
        let mut ends = Vec::new();
        for (subject, tracker) in gone {
            let unconfirmed = self.unconfirmed.remove(&subject);
            if tracker.episode.is_some() || unconfirmed.is_some() {
                ends.push(EpisodeEnd { device: tracker.device.name.clone(), reason: Reason::DeviceGone });
            }
            let is_idle = tracker.episode.is_none();
            self.ended.extend(unconfirmed.map(|affected| HostFinding { is_idle, ..affected }));
            if let Some(episode) = &tracker.episode {
                let affected = self.assess(episode, false);
                self.ended.extend(self.lost_paths.keep(affected, interval));
            }
            if tracker.is_judged && self.judged_and_gone.len() < MAX_EPISODES {
                self.judged_and_gone.extend(tracker.names().map(str::to_owned));
            }
            self.waiting.set_aside(tracker.identity, tracker.baseline);
        }
        ends
    }

    fn assess(&self, episode: &Episode, ongoing: bool) -> HostFinding {
        assess(episode, ongoing, self.trackers.values())
    }

    fn forget_the_least(&mut self) {
        if self.ended.len() > MAX_EPISODES {
            self.ended.order_by(|a, b| b.lost_time.total_cmp(&a.lost_time));
            self.ended.truncate(MAX_EPISODES * 4 / 5);
        }
    }

    /// From the next interval on, the present latency of the chosen devices is their normal. Gives their names.
    pub fn accept(&mut self, is_chosen: impl Fn(&Device) -> bool, time: Timestamp) -> BTreeSet<String> {
        let chosen = self.trackers.values_mut().filter(|tracker| is_chosen(&tracker.device));
        let accept = |tracker: &mut Tracker| {
            tracker.accept(time);
            tracker.device.name.clone()
        };
        chosen.map(accept).into_set()
    }

    /// By name: when each device's latency was last accepted.
    pub fn accepted(&self) -> BTreeMap<&str, Timestamp> {
        self.trackers
            .values()
            .filter_map(|each| Some((&*each.device.name, each.baseline.accepted?)))
            .into_map()
    }

    /// Forgets the incidents that ended longer ago than this. Baselines stay.
    pub fn forget(&mut self, older_than: Nanos) {
        forget(&mut self.ended, older_than.before(self.now));
        self.storms.forget(older_than, self.now);
    }

    /// The devices whose trouble is of slow or failing requests, and not only a stall, a storm or a lost
    /// path, each with how long ago it began.
    pub fn spiking(&self) -> impl Iterator<Item = (&str, Nanos)> {
        let age = |since| Nanos::between(since, self.now);
        let disks = self.trackers.values().filter_map(|each| Some((&*each.device.name, each.spike_since?)));
        disks
            .chain(self.volumes.warnings())
            .chain(self.file_systems.stalls())
            .map(move |(name, since)| (name, age(since)))
    }

    /// Whether some tenant spends much of its time waiting for I/O just now.
    pub fn has_io_pressure(&self) -> bool {
        self.has_io_pressure
    }

    /// Whether a disk's stages are worth timing just now. A wait that is always there is no such trouble,
    /// unless it would seem to end without the stage probes.
    pub fn is_troubled(&self, wait_needs_probes: bool) -> bool {
        self.trackers.values().any(|tracker| !tracker.is_target && tracker.is_troubled())
            || wait_needs_probes && !self.waits.is_empty()
    }

    /// The controllers, such as `nvme0`, that have a disk in an episode. One that an admin command may have
    /// caused does not count: reading the drive's health for it could cause the next.
    pub fn controllers_in_incident(&self) -> BTreeSet<String> {
        let counts = |episode: &Episode| !episode.may_be_due_to_admin_command();
        let affected = self.trackers.values().filter(|tracker| tracker.episode.as_ref().is_some_and(counts));
        affected.filter_map(|tracker| tracker.device.controller.clone()).into_set()
    }

    /// The disks and subsystems that have been measured against their past or an objective.
    pub fn judged(&self) -> BTreeSet<&str> {
        let present = self.trackers.values().filter(|tracker| tracker.is_judged);
        present.flat_map(Tracker::names).chain(self.judged_and_gone.iter().map(String::as_str)).into_set()
    }

    /// By name: the share of its learned maximum that each disk delivered in the last interval, from 0 to 1.
    /// A disk whose maximum is unknown is left out.
    pub fn utilization(&self) -> BTreeMap<&str, f64> {
        self.trackers.values().filter_map(|each| Some((&*each.device.name, each.utilization?))).into_map()
    }

    /// All that has been learned, to go on from later.
    pub fn baselines(&self) -> Baselines {
        let mut baselines = self.waiting.clone();
        for tracker in self.trackers.values() {
            baselines.insert(tracker.identity.clone(), tracker.baseline.clone());
        }
        baselines
    }

    /// Most important first. Each is dated by the wall clock as it was set when the incident began.
    pub fn incidents(&self) -> Vec<Incident> {
        self.incidents_where(|_| true)
    }

    /// `is_wanted` sees their times on the time line of a [`MonotonicClock`].
    pub(super) fn incidents_where(&self, is_wanted: impl Fn(&Incident) -> bool) -> Vec<Incident> {
        let mut incidents = self.undated_incidents();
        incidents.retain(is_wanted);
        for incident in &mut incidents {
            incident.change_times(self.clock.to_wall_clock(incident.start));
        }
        incidents
    }

    /// As [`Self::incidents`], but all by the wall clock as it is set now.
    pub fn incidents_by_present_clock(&self) -> Vec<Incident> {
        let mut incidents = self.undated_incidents();
        for incident in &mut incidents {
            incident.change_times(self.clock.to_wall_clock(self.now));
        }
        incidents
    }

    fn undated_incidents(&self) -> Vec<Incident> {
        let findings = self.undated_findings();
        let present = self.trackers.values().filter(|tracker| !tracker.is_target && !findings.is_empty());
        let devices = findings
            .iter()
            .filter(|each| !each.is_target)
            .map(|each| &each.device)
            .chain(present.map(|tracker| &tracker.device));
        let paths = devices
            .filter(|device| device.transport.is_fabric())
            .map(|device| Path { device: device.clone(), ..Path::default() });
        let host = Host { neighbours: self.neighbours.clone(), ..Host::default() };
        let topology = Topology::new(vec![host], paths.collect());
        diagnose(&topology, findings, self.storms.iter().cloned().collect(), &SwitchCounters::default())
    }

    /// What this host adds to a diagnosis of several.
    pub(crate) fn observations(&self) -> HostObservations {
        let dated = |span: TimeSpan| span.map(self.clock.to_wall_clock(span.start));
        let mut findings = self.undated_findings();
        findings.iter_mut().for_each(|each| each.change_times(self.clock.to_wall_clock(each.start)));
        let health = self.trackers.values().filter_map(|tracker| {
            let mut health = tracker.health()?;
            health.spans.change(dated);
            Some((tracker.device.name.clone(), health))
        });
        let storms = self.storms.iter().map(|storm| Storm { span: dated(storm.span), ..storm.clone() });
        HostObservations { findings, storms: storms.collect(), health: health.into_map() }
    }

    fn undated_findings(&self) -> Vec<HostFinding> {
        let mut all = self.ended.clone();
        for (subject, affected) in &self.unconfirmed {
            let is_idle = self.trackers.get(subject).is_some_and(|tracker| tracker.episode.is_none());
            all.push(HostFinding { ongoing: is_idle, is_idle, ..affected.clone() });
        }
        all.extend(self.lost_paths.iter().cloned());
        for tracker in self.trackers.values() {
            all.extend(tracker.episode.as_ref().map(|episode| self.assess(episode, true)));
        }
        all.retain(|each| !is_too_small(each));
        all.extend(self.waits.ongoing());
        drop_waits_in_episodes(&mut all);
        // A queue that is full while something else is wrong belongs to that incident.
        let mut full: Vec<HostFinding> =
            self.trackers.values().filter_map(|tracker| full_queue(tracker, self.now)).collect();
        full.retain(|full| {
            let mut others = all.iter().filter(|other| other.symptom.limited().is_none());
            !others.any(|other| full.overlap(other) > Nanos::ZERO)
        });
        all.extend(full);
        all.extend(self.limits.ongoing());
        all.extend(slower_than_peers(self.trackers.values(), self.now));
        all.extend(self.trackers.values().filter_map(|tracker| slow_queue(tracker, self.now)));
        all.extend(self.trackers.values().filter_map(|tracker| slow_after_idle(tracker, self.now)));
        all.iter_mut().for_each(crate::attribute::add_settings);
        self.volumes.complete(&mut all);
        all.extend(self.file_systems.ongoing());
        drop_waits_above_trouble(&mut all);
        all
    }
}
