//! From the findings of any source to ranked incidents.
//!
//! 1. `recur` makes one finding of a device's trouble that comes back.
//! 2. `one_host` groups each host's findings, by the rules in `link`. `culprit` names what is to blame.
//! 3. `across_hosts` regroups what several hosts have in common, and `combine` gives each group one verdict.
//! 4. `switches` adds what the switches counted.

mod across_hosts;
mod combine;
mod culprit;
mod id;
mod link;
mod model;
mod one_host;
mod recur;
mod switches;

use std::collections::BTreeMap;

use nvmelag_core::model::Cause;
use nvmelag_core::order::OrderBy;

use crate::attribute::apply_far_end;
use crate::detect::{Storm, SwitchCounters};
use crate::finding::HostFinding;
use crate::topology::{HostId, Topology};

pub(crate) use self::id::hand_on_ids;
pub use self::model::Incident;
pub(crate) use self::recur::forget;
pub use crate::attribute::Location;

/// The more severe come first, and of one severity what is new before what recurs. Within those, a storm
/// that hurts threatens the whole fabric, and a lost path all redundancy. The rest go by the time lost, with
/// limits and full queues last: they may last for ever, and must not push a spike out of sight.
pub fn sort_by_importance<T>(all: &mut [T], incident: impl Fn(&T) -> &Incident) {
    let class = |incident: &Incident| match (incident.cause(), incident.affected.first()) {
        (Cause::PfcStorm, worst) if worst.is_some() || incident.parts.len() > 1 => 5,
        (Cause::PathFailover | Cause::ControllerReset, _) => 4,
        (_, Some(worst)) if worst.symptom.limited().is_some() => 1,
        (_, Some(worst)) if worst.symptom.is_ceiling() => 0,
        (_, Some(_)) => 3,
        (_, None) => 2,
    };
    let rank = |incident: &Incident| (incident.severity(), incident.recurrence().is_none(), class(incident));
    all.order_by(|a, b| {
        let (a, b) = (incident(a), incident(b));
        rank(b).cmp(&rank(a)).then(b.lost_time().total_cmp(&a.lost_time())).then(b.start.cmp(&a.start))
    });
}

/// The one way from what a source has observed to incidents, the most important first. All times are on one clock.
pub fn diagnose(
    topology: &Topology,
    mut findings: Vec<HostFinding>,
    storms: Vec<Storm>,
    switches: &SwitchCounters,
) -> Vec<Incident> {
    findings.iter_mut().for_each(apply_far_end);
    let mut hosts: BTreeMap<HostId, (Vec<HostFinding>, Vec<Storm>)> = BTreeMap::new();
    for finding in recur::join(findings, &storms) {
        hosts.entry(finding.host).or_default().0.push(finding);
    }
    for storm in storms {
        hosts.entry(storm.host).or_default().1.push(storm);
    }
    let own =
        hosts.into_values().flat_map(|(findings, storms)| one_host::incidents(topology, findings, storms));
    let mut incidents: Vec<Incident> = own.collect();
    if topology.hosts.len() > 1 {
        incidents = across_hosts::regroup(topology, incidents);
    }
    switches::add_evidence(&mut incidents, topology, switches);
    sort_by_importance(&mut incidents, |incident| incident);
    incidents
}
