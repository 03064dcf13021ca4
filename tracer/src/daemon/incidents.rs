//! Turns the daemon's diagnosis into events and reports.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nvmelag_core::analysis::report::IncidentReport;
use nvmelag_core::model::{Detail, Event, Interval, Setup};
use nvmelag_diagnosis::Baselines;
use nvmelag_diagnosis::sources::host::{Monitor, SpikeChange};
use nvmelag_diagnosis::topology::Host;

use crate::view::incident::{self, Wording};

pub struct Incidents {
    pub monitor: Monitor,
    /// By device: the start of each spike that is under way.
    starts: BTreeMap<String, Event>,
}

impl Incidents {
    pub fn new(baselines: Baselines) -> Self {
        Self { monitor: Monitor::new(baselines), starts: BTreeMap::new() }
    }

    /// Takes up the host's name, objectives and cables as they are now.
    pub fn follow(&mut self, setup: &Setup) {
        self.monitor.host.clone_from(&setup.host);
        self.monitor.diagnosis.objectives.set(&setup.objectives);
        self.monitor.diagnosis.neighbours.clone_from(&setup.neighbours);
    }

    fn hosts(&self) -> [Host; 1] {
        [Host::named(&self.monitor.host)]
    }

    fn event(&mut self, change: SpikeChange, now: Timestamp) -> Option<Event> {
        match change {
            SpikeChange::Began(device) => {
                let (incident, affected) = self.monitor.latest_of(&device)?;
                let detail = Detail::LatencySpike { device: device.clone(), cause: Some(incident.cause()) };
                let id = Some(incident.id(&self.hosts()));
                let start = Event {
                    severity: incident.severity(),
                    incident: id.clone(),
                    id,
                    ..Event::new(now, detail, incident::device_summary(incident, affected))
                };
                self.starts.insert(device, start.clone());
                Some(start)
            }
            SpikeChange::Ended { device, reason, lasted, since_last_seen } => {
                let message = incident::spike_ended(&device, reason, lasted, since_last_seen);
                let mut end = self.starts.remove(&device)?.end(now, lasted, reason, message)?;
                if let Detail::LatencySpikeEnded { cause, .. } = &mut end.detail
                    && let Some((incident, _)) = self.monitor.latest_of(&device)
                {
                    *cause = Some(incident.cause());
                    end.incident = Some(incident.id(&self.hosts()));
                }
                Some(end)
            }
        }
    }

    /// Gives the events to announce.
    pub fn observe(&mut self, interval: &Interval) -> Vec<Event> {
        let changes = self.monitor.observe(interval);
        changes.into_iter().filter_map(|change| self.event(change, interval.end())).collect()
    }

    /// Ends the spikes that are under way.
    pub fn stop(&mut self, now: Timestamp) -> Vec<Event> {
        self.monitor.stop().into_iter().filter_map(|change| self.event(change, now)).collect()
    }

    pub fn reports(&self) -> Vec<IncidentReport> {
        let hosts = self.hosts();
        self.monitor.listed().map(|incident| Wording(&hosts).describe(incident)).collect()
    }

    pub fn baselines(&self) -> Baselines {
        self.monitor.diagnosis.baselines()
    }
}

#[cfg(test)]
mod tests;
