//! The daemon's diagnosis: its incidents under lasting ids, their latency spikes, and what `status` lists.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use nvmelag_core::analysis::report::{DaemonVerdict, Verdict};
use nvmelag_core::model::{Interval, Nanos};
use nvmelag_core::order::IntoOrdered;

use super::diagnosis::Diagnosis;
use super::spikes::{IncidentList, LatestIncident, SpikeChange, Spikes};
use crate::baseline::Baselines;
use crate::finding::HostFinding;
use crate::incident::{Incident, hand_on_ids};
use crate::params::host::{MAX_INCIDENTS, REMEMBERED, ROUTINE_AFTER};
use crate::params::measure::TOLERANCE;
use crate::topology::Host;

/// All incidents that the daemon remembers, as of one interval. It is cheap to clone.
#[derive(Clone, Default)]
pub struct RememberedIncidents {
    /// Most important first.
    incidents: Arc<Vec<Incident>>,
    ids: Arc<BTreeSet<String>>,
    /// The end of that interval, by the clock that dates them.
    at: Timestamp,
    /// How long the daemon had observed by then.
    observed: Nanos,
    is_clock_stepped: bool,
}

impl RememberedIncidents {
    fn latest_of(&self, device: &str) -> Option<(&Incident, &HostFinding)> {
        let all = self
            .incidents
            .iter()
            .flat_map(|incident| incident.affected.iter().map(move |each| (incident, each)));
        let episodes = all.filter(|(_, each)| {
            each.device.name == device && !each.symptom.is_standing() && !each.symptom.is_ceiling()
        });
        episodes.max_by_key(|(_, each)| each.end)
    }

    /// What a recording carries. `word` puts incidents into words. `None` before the first interval.
    pub fn verdict(&self, word: impl FnOnce(&[Incident]) -> Verdict) -> Option<DaemonVerdict> {
        (self.observed > Nanos::ZERO).then(|| DaemonVerdict {
            since: self.observed.min(REMEMBERED).before(self.at),
            until: self.at,
            is_clock_stepped: self.is_clock_stepped,
            verdict: word(&self.incidents),
        })
    }
}

impl IncidentList for RememberedIncidents {
    fn latest(&self, device: &str) -> Option<LatestIncident<'_>> {
        let (incident, finding) = self.latest_of(device)?;
        Some(LatestIncident {
            id: incident.given_id.as_deref()?,
            severity: incident.severity(),
            since_last_seen: Nanos::between(finding.end, self.at),
        })
    }

    fn has(&self, id: &str) -> bool {
        self.ids.contains(id)
    }
}

/// Diagnoses each interval as it comes.
#[derive(Default)]
pub struct Monitor {
    pub diagnosis: Diagnosis,
    /// This host's name, which goes into new ids.
    pub host: String,
    latest: RememberedIncidents,
    spikes: Spikes,
}

impl Monitor {
    pub fn new(baselines: Baselines) -> Self {
        Self { diagnosis: Diagnosis::new(baselines), ..Self::default() }
    }

    pub fn observe(&mut self, interval: &Interval) -> Vec<SpikeChange> {
        let ends = self.diagnosis.observe(interval);
        self.diagnosis.forget(REMEMBERED);
        let before = &self.latest;
        let step = Some(interval.start.duration_since(before.at))
            .filter(|step| before.observed > Nanos::ZERO && step.abs() > TOLERANCE);
        let mut incidents = self.diagnosis.incidents_by_present_clock();
        let hosts = [Host::named(&self.host)];
        hand_on_ids(&before.incidents, &mut incidents, &hosts, step.unwrap_or(SignedDuration::ZERO));
        self.latest = RememberedIncidents {
            ids: Arc::new(incidents.iter().map(|incident| incident.id(&hosts)).into_set()),
            incidents: Arc::new(incidents),
            at: interval.end(),
            observed: before.observed + interval.length,
            is_clock_stepped: before.is_clock_stepped || step.is_some(),
        };
        let mut spiking = BTreeMap::<&str, Nanos>::new();
        for (device, age) in self.diagnosis.spiking() {
            let oldest = spiking.entry(device).or_default();
            *oldest = age.max(*oldest);
        }
        self.spikes.observe(interval.length, ends, &spiking, &self.latest)
    }

    /// The incident in which a device was last slow or failing, with what it went through.
    pub fn latest_of(&self, device: &str) -> Option<(&Incident, &HostFinding)> {
        self.latest.latest_of(device)
    }

    /// Ends the spikes that are under way.
    pub fn stop(&mut self) -> Vec<SpikeChange> {
        self.spikes.stop(&self.latest)
    }

    pub fn remembered(&self) -> RememberedIncidents {
        self.latest.clone()
    }

    /// The incidents for `status` and the metrics. Ongoing ones come first.
    pub fn listed(&self) -> impl Iterator<Item = &Incident> {
        let is_routine =
            |incident: &Incident| incident.is_by_design() && incident.span().length() >= ROUTINE_AFTER;
        let those = move |ongoing| {
            self.latest.incidents.iter().filter(move |each| each.ongoing == ongoing && !is_routine(each))
        };
        those(true).chain(those(false)).take(MAX_INCIDENTS)
    }
}
