//! An incident's id. It follows from where and when the incident began. The daemon sees an incident grow, join
//! others and lose its oldest occurrences, so it hands each id on from one interval to the next.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use nvmelag_core::order::IntoOrdered;
use nvmelag_core::text::{short_id, take_id};

use super::model::Incident;
use crate::finding::{HostFinding, Symptom, User};
use crate::params::incident::SLACK;
use crate::topology::{Host, HostId};

/// The device, and what tells apart the troubles that it can have at one time.
fn subject(finding: &HostFinding) -> String {
    let kind = match &finding.symptom {
        Symptom::AtLimit { owner, .. } => format!("limit {}", User::id(&owner.user).unwrap_or_default()),
        Symptom::AlwaysWaits { .. } => "wait".into(),
        Symptom::QueueFull => "full".into(),
        Symptom::SlowerThanPeers { .. } => "peers".into(),
        Symptom::SlowQueue { .. } => "queue".into(),
        _ => {
            finding.device.nsid.filter(|_| finding.is_target).map(|nsid| nsid.to_string()).unwrap_or_default()
        }
    };
    format!("{} {kind}", finding.device.name)
}

impl Incident {
    fn subjects(&self) -> impl Iterator<Item = String> {
        self.affected.iter().map(subject).chain(self.storms.iter().map(|storm| storm.port.clone()))
    }

    /// Where and when it began.
    fn origin(&self) -> (HostId, String, Timestamp) {
        let of_storms = self.storms.iter().map(|storm| (storm.span.start, storm.host, &storm.port)).min();
        let earliest = self.affected.iter().min_by_key(|each| (each.start, each.host, &each.device.name));
        match (of_storms, earliest) {
            (Some((_, host, port)), _) => (host, port.clone(), self.start),
            (None, earliest) => (
                earliest.map_or(self.host(), |each| each.host),
                earliest.map(subject).unwrap_or_default(),
                self.start,
            ),
        }
    }

    /// `hosts` are those of the topology.
    pub fn id(&self, hosts: &[Host]) -> String {
        self.given_id.clone().unwrap_or_else(|| {
            let (host, subject, start) = self.origin();
            short_id(&format!("{} {subject} {}", hosts[host.0].name, start.as_millisecond()))
        })
    }
}

/// Gives each of one host's incidents the id that it had an interval ago, or else a new one. The clock has been
/// set forward by `step` since.
pub fn hand_on_ids(before: &[Incident], now: &mut [Incident], hosts: &[Host], step: SignedDuration) {
    let mut by_origin: BTreeMap<_, &Incident> = before.iter().map(|each| (each.origin(), each)).into_map();
    for incident in now.iter_mut() {
        incident.given_id = by_origin.remove(&incident.origin()).and_then(|same| same.given_id.clone());
    }
    let mut pairs = Vec::new();
    for old in by_origin.into_values() {
        let span = old.span().later_by(step.as_secs_f64());
        let subjects: BTreeSet<String> = old.subjects().into_set();
        for (place, new) in now.iter().enumerate().filter(|(_, new)| new.given_id.is_none()) {
            if span.widened(SLACK).overlaps(new.span()) && new.subjects().any(|each| subjects.contains(&each))
            {
                pairs.push((span.start.duration_since(new.start).abs(), place, &old.given_id));
            }
        }
    }
    pairs.sort();
    let mut taken: BTreeSet<String> = now.iter().filter_map(|each| each.given_id.clone()).into_set();
    for (_, place, id) in pairs {
        if now[place].given_id.is_none() && id.as_ref().is_some_and(|id| taken.insert(id.clone())) {
            now[place].given_id.clone_from(id);
        }
    }
    for incident in now.iter_mut().filter(|each| each.given_id.is_none()) {
        incident.given_id = Some(take_id(incident.id(hosts), &mut taken));
    }
}
