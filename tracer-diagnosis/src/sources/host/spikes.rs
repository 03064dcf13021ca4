//! Which latency spikes the daemon announces.
//!
//! A spike is one disk's part in an incident, and has that incident's id and severity. It is announced again if
//! the severity rises. If it recurs as `info`, nothing more is said. If it recurs as a warning, it is announced
//! once more, and then stays open until the pattern has stopped.

use std::collections::BTreeMap;

use nvmelag_core::model::{Nanos, Reason, Severity};

use super::diagnosis::EpisodeEnd;
use crate::params::host::{CAUSE_SETTLES, GAPS_HELD_OPEN, HELD_OPEN};

/// What the daemon has to announce about a device.
#[derive(Debug, PartialEq)]
pub enum SpikeChange {
    /// Also when its severity has risen. [`super::Monitor::latest_of`] has its incident.
    Began(String),
    Ended {
        device: String,
        reason: Reason,
        lasted: Nanos,
        /// The time from the last slow request to now.
        since_last_seen: Nanos,
    },
}

/// The incident in which a device was last slow or failing.
pub(super) struct LatestIncident<'a> {
    pub id: &'a str,
    pub severity: Severity,
    pub since_last_seen: Nanos,
}

/// What the spikes need to know of the incidents.
pub(super) trait IncidentList {
    fn latest(&self, device: &str) -> Option<LatestIncident<'_>>;
    fn has(&self, id: &str) -> bool;
}

struct Spike {
    id: String,
    severity: Severity,
    age: Nanos,
    /// How long it stays open after a recovery.
    hold: Nanos,
    /// While it is held open: why it will end, and how soon.
    ending: Option<(Reason, Nanos)>,
}

#[derive(Default)]
pub(super) struct Spikes {
    /// By device.
    open: BTreeMap<String, Spike>,
    /// By device: the age of each that has not been announced.
    unannounced: BTreeMap<String, Nanos>,
    /// By device and id: the severity of each that has ended, and how long ago that was.
    ended: BTreeMap<String, BTreeMap<String, (Severity, Nanos)>>,
    changes: Vec<SpikeChange>,
}

impl Spikes {
    /// `spiking` has the age of each device's trouble.
    pub fn observe(
        &mut self,
        length: Nanos,
        ends: Vec<EpisodeEnd>,
        spiking: &BTreeMap<&str, Nanos>,
        incidents: &impl IncidentList,
    ) -> Vec<SpikeChange> {
        self.pass(length, incidents);
        // The namespaces of a subsystem that this host serves share its name, and so its spike.
        let is_over = |end: &EpisodeEnd| spiking.get(&*end.device).is_none_or(|&age| age <= length);
        for EpisodeEnd { device, reason } in ends.into_iter().filter(is_over) {
            if let Some(age) = self.unannounced.remove(&device) {
                self.begin(&device, age, true, incidents);
            }
            match self.open.get_mut(&device) {
                Some(spike)
                    if spike.hold > Nanos::ZERO && matches!(reason, Reason::Recovered | Reason::Idle) =>
                {
                    spike.ending.get_or_insert((reason, spike.hold));
                }
                _ => self.end(&device, reason, incidents),
            }
        }
        for (&device, &age) in spiking {
            self.follow(device, incidents);
            if !self.open.contains_key(device) && !self.begin(device, age, age >= CAUSE_SETTLES, incidents) {
                self.unannounced.insert(device.to_owned(), age);
            }
        }
        let due = self.open.iter().filter_map(|(device, spike)| match spike.ending {
            Some((reason, Nanos::ZERO)) => Some((device.clone(), reason)),
            _ => None,
        });
        for (device, reason) in due.collect::<Vec<_>>() {
            self.end(&device, reason, incidents);
        }
        std::mem::take(&mut self.changes)
    }

    /// Ends those that are open.
    pub fn stop(&mut self, incidents: &impl IncidentList) -> Vec<SpikeChange> {
        for device in self.open.keys().cloned().collect::<Vec<_>>() {
            self.end(&device, Reason::Shutdown, incidents);
        }
        std::mem::take(&mut self.changes)
    }

    fn pass(&mut self, length: Nanos, incidents: &impl IncidentList) {
        for spike in self.open.values_mut() {
            spike.age = spike.age + length;
            spike.ending = spike.ending.map(|(reason, left)| (reason, left - length));
        }
        self.unannounced.values_mut().for_each(|age| *age = *age + length);
        self.ended.retain(|_, by_id| {
            by_id.retain(|id, _| incidents.has(id));
            by_id.values_mut().for_each(|(_, ago)| *ago = *ago + length);
            !by_id.is_empty()
        });
    }

    /// Says whether it is announced.
    fn begin(&mut self, device: &str, age: Nanos, is_settled: bool, incidents: &impl IncidentList) -> bool {
        let Some(LatestIncident { id, severity, .. }) = incidents.latest(device) else { return false };
        let earlier = self.ended.get(device);
        let same = earlier.and_then(|by_id| by_id.get(id));
        if severity == Severity::Info && (same.is_some() || earlier.is_some() && !is_settled) {
            return false;
        }
        let hold = match same {
            Some(&(told, gap)) if told > Severity::Info => {
                gap.times(GAPS_HELD_OPEN).clamp(HELD_OPEN.0, HELD_OPEN.1)
            }
            _ => Nanos::ZERO,
        };
        self.unannounced.remove(device);
        self.open.insert(device.to_owned(), Spike { id: id.to_owned(), severity, age, hold, ending: None });
        self.changes.push(SpikeChange::Began(device.to_owned()));
        true
    }

    /// Keeps the open spike of a device that is in trouble in step with its incident.
    fn follow(&mut self, device: &str, incidents: &impl IncidentList) {
        let Some((spike, latest)) = self.open.get_mut(device).zip(incidents.latest(device)) else { return };
        let has_risen = latest.severity > spike.severity;
        let is_same = latest.id == spike.id;
        if is_same || !has_risen && !incidents.has(&spike.id) {
            spike.ending = None;
            if has_risen {
                spike.severity = latest.severity;
                self.changes.push(SpikeChange::Began(device.to_owned()));
            }
        } else if latest.severity >= spike.severity.max(Severity::Warning) {
            let reason = spike.ending.map_or(Reason::Escalated, |(reason, _)| reason);
            self.end(device, reason, incidents);
        }
    }

    fn end(&mut self, device: &str, reason: Reason, incidents: &impl IncidentList) {
        let Some(Spike { id, severity, age, .. }) = self.open.remove(device) else { return };
        let latest = incidents.latest(device);
        let since_last_seen = latest.as_ref().map_or(Nanos::ZERO, |latest| latest.since_last_seen);
        // If its incident has become part of an older one, it is that one which has been announced.
        let id = latest.filter(|_| !incidents.has(&id)).map_or(id, |latest| latest.id.to_owned());
        self.ended.entry(device.to_owned()).or_default().insert(id, (severity, Nanos::ZERO));
        let (device, lasted) = (device.to_owned(), age - since_last_seen);
        self.changes.push(SpikeChange::Ended { device, reason, lasted, since_last_seen });
    }
}
