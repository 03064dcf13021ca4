//! The daemon's diagnosis: which latency spikes begin and end, and which incidents `status` lists.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nvmelag_core::model::{Interval, Nanos, Reason};

use super::diagnosis::Diagnosis;
use crate::baseline::Baselines;
use crate::finding::HostFinding;
use crate::incident::Incident;
use crate::params::host::{MAX_INCIDENTS, REMEMBERED, ROUTINE_AFTER};

/// What the daemon has to announce about a device.
pub enum SpikeChange {
    /// [`Monitor::latest_of`] has its incident.
    Began(String),
    Ended {
        device: String,
        reason: Reason,
        lasted: Nanos,
        /// The time from the last slow request to now.
        since_last_seen: Nanos,
    },
}

/// Diagnoses each interval as it comes.
#[derive(Default)]
pub struct Monitor {
    pub diagnosis: Diagnosis,
    /// As of the last interval.
    latest: Vec<Incident>,
    /// The end of that interval, by the clock that dates them.
    latest_at: Timestamp,
    /// The spikes that have begun, each with the time from the start of its trouble to `latest_at`.
    spikes: BTreeMap<String, Nanos>,
}

impl Monitor {
    pub fn new(baselines: Baselines) -> Self {
        Self { diagnosis: Diagnosis::new(baselines, None), ..Self::default() }
    }

    pub fn observe(&mut self, interval: &Interval) -> Vec<SpikeChange> {
        let mut ended = self.diagnosis.observe(interval);
        self.diagnosis.forget(REMEMBERED);
        self.latest = self.diagnosis.incidents_by_present_clock();
        self.latest_at = interval.end();
        self.spikes.values_mut().for_each(|age| *age = *age + interval.length);

        // The namespaces of a subsystem that this host serves share its name, and so its spike.
        ended.retain(|end| {
            !self.diagnosis.spiking().any(|(name, age)| name == end.device && age > interval.length)
        });
        let mut changes: Vec<_> =
            ended.into_iter().filter_map(|end| self.end(end.device, end.reason)).collect();
        let new = self
            .diagnosis
            .spiking()
            .filter(|(device, _)| !self.spikes.contains_key(*device) && self.latest_of(device).is_some());
        let new: BTreeMap<String, Nanos> = new.map(|(device, age)| (device.to_owned(), age)).collect();
        changes.extend(new.keys().cloned().map(SpikeChange::Began));
        self.spikes.extend(new);
        changes
    }

    /// The incident in which a device was last slow or failing, with what it went through.
    pub fn latest_of(&self, device: &str) -> Option<(&Incident, &HostFinding)> {
        let all = self
            .latest
            .iter()
            .flat_map(|incident| incident.affected.iter().map(move |each| (incident, each)));
        let episodes = all.filter(|(_, each)| {
            each.device.name == device && !each.symptom.is_standing() && !each.symptom.is_ceiling()
        });
        episodes.max_by_key(|(_, each)| each.end)
    }

    fn end(&mut self, device: String, reason: Reason) -> Option<SpikeChange> {
        let age = self.spikes.remove(&device)?;
        let since_last_seen =
            self.latest_of(&device).map_or(Nanos::ZERO, |(_, each)| Nanos::between(each.end, self.latest_at));
        Some(SpikeChange::Ended { device, reason, lasted: age - since_last_seen, since_last_seen })
    }

    /// Ends the spikes that are under way.
    pub fn stop(&mut self) -> Vec<SpikeChange> {
        let devices: Vec<String> = self.spikes.keys().cloned().collect();
        devices.into_iter().filter_map(|device| self.end(device, Reason::Shutdown)).collect()
    }

    /// The incidents for `status` and the metrics. Ongoing ones come first.
    pub fn listed(&self) -> impl Iterator<Item = &Incident> {
        let is_routine =
            |incident: &Incident| incident.is_by_design() && incident.span().length() >= ROUTINE_AFTER;
        let those = move |ongoing| {
            self.latest.iter().filter(move |each| each.ongoing == ongoing && !is_routine(each))
        };
        those(true).chain(those(false)).take(MAX_INCIDENTS)
    }
}
