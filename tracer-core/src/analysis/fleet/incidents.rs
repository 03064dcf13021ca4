//! Joins the hosts' own verdicts into incidents. What was measured comes first: storms, and then targets
//! that know that they were slow. Then come the paths that share something, and each host's own last.

use std::collections::BTreeMap;

use super::cluster::{Cluster, Complaint, HostId, Server, Verdict};
use super::incident::{Evidence, Incident};
use super::series::Span;
use super::storms;
use super::suspects::Witnesses;
use crate::analysis::report::CulpritKind;
use crate::model::{Cause, Confidence, Nanos};

/// The same culprit again within this is the same incident.
const RECURS_WITHIN: Nanos = Nanos::secs(300);

/// Whether a host has placed the trouble on the wire.
pub(super) fn is_of_wire(cause: Cause) -> bool {
    matches!(cause, Cause::PfcStorm | Cause::PfcCongestion | Cause::FabricLoss | Cause::Fabric)
}

/// The complaints that no incident has explained yet.
pub(super) struct Unexplained<'a> {
    cluster: &'a Cluster,
    pub complaints: Vec<&'a Complaint>,
}

impl<'a> Unexplained<'a> {
    pub fn take(&mut self, mut fits: impl FnMut(&Complaint) -> bool) -> Vec<&'a Complaint> {
        self.complaints.extract_if(.., |complaint| fits(complaint)).collect()
    }

    /// Takes only from those whose cause may lie beyond their own host.
    pub fn take_remote(&mut self, mut fits: impl FnMut(&Complaint) -> bool) -> Vec<&'a Complaint> {
        let cluster = self.cluster;
        self.take(|complaint| may_be_remote(cluster, complaint) && fits(complaint))
    }
}

pub(super) fn may_be_remote(cluster: &Cluster, complaint: &Complaint) -> bool {
    use Cause::{FabricOrTarget, IoErrors, PathFailover, Target, Unknown};
    let cause = complaint.verdict.cause;
    let is_remote =
        is_of_wire(cause) || matches!(cause, Target | FabricOrTarget | PathFailover | IoErrors | Unknown);
    is_remote && cluster.far_end(complaint).is_some()
}

/// The causes that these complaints name, the commonest first.
pub(super) fn votes(complaints: &[&Complaint]) -> Vec<(Cause, usize)> {
    let mut counts: BTreeMap<Cause, usize> = BTreeMap::new();
    for complaint in complaints {
        *counts.entry(complaint.verdict.cause).or_default() += 1;
    }
    let mut votes: Vec<_> = counts.into_iter().collect();
    votes.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    votes
}

fn by_verdict<'a>(complaints: &[&'a Complaint]) -> BTreeMap<&'a Verdict, Vec<&'a Complaint>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &complaint in complaints {
        groups.entry(&complaint.verdict).or_default().push(complaint);
    }
    groups
}

/// A host's incident, as that host told it.
fn as_told(cluster: &Cluster, verdict: &Verdict, complaints: &[&Complaint]) -> Incident {
    let mut incident = Incident::new(verdict.span, verdict.cause, verdict.confidence);
    for complaint in complaints {
        incident.add(cluster, complaint);
    }
    let Some((kind, name)) = &verdict.culprit else { return incident };
    let mut host = Some(verdict.host);
    if *kind == CulpritKind::Target && !cluster.host(verdict.host).serves(name) {
        host = complaints.iter().find_map(|complaint| match cluster.far_end(complaint)?.server {
            Server::Host(server) => Some(server),
            Server::Appliance(_) => None,
        });
    }
    incident.blame(cluster, *kind, name, host);
    incident
}

fn is_path_to(cluster: &Cluster, complaint: &Complaint, server: HostId, nqns: &[&str]) -> bool {
    cluster
        .far_end(complaint)
        .is_some_and(|far| far.server == Server::Host(server) && nqns.contains(&far.nqn.as_str()))
}

/// Each incident of a target's own, with the initiators that felt it.
fn of_targets(cluster: &Cluster, open: &mut Unexplained) -> Vec<Incident> {
    let mut incidents = Vec::new();
    for (verdict, own) in by_verdict(&open.complaints.clone()) {
        let host = cluster.host(verdict.host);
        let nqns: Vec<&str> =
            own.iter().map(|each| each.device.as_str()).filter(|name| host.serves(name)).collect();
        if nqns.is_empty() {
            continue;
        }
        let initiators = open.take_remote(|complaint| {
            is_path_to(cluster, complaint, verdict.host, &nqns)
                && complaint.verdict.span.follows_from(verdict.span)
        });
        if initiators.is_empty() {
            continue;
        }
        let own = open.take(|complaint| complaint.verdict == *verdict);
        let mut incident = as_told(cluster, verdict, &own);
        if !is_of_wire(verdict.cause) {
            (incident.cause, incident.confidence) = (Cause::Target, Confidence::Proven);
            let name = if let [only] = nqns[..] { only } else { &host.name };
            incident.blame(cluster, CulpritKind::Target, name, Some(verdict.host));
        }
        for complaint in &initiators {
            incident.add(cluster, complaint);
        }
        let culprit = verdict.culprit.as_ref().map(|(_, name)| name.clone()).filter(|name| !name.is_empty());
        incident.evidence.push(Evidence::TargetAgrees {
            host: host.name.clone(),
            cause: verdict.cause,
            culprit,
        });
        incident.evidence.push(Evidence::HostsSay(votes(&initiators)));
        incidents.push(incident);
    }
    incidents
}

/// A host that cannot tell the wire from the target learns it from the others that use the same targets.
fn place_near_host(
    incident: &mut Incident,
    cluster: &Cluster,
    complaints: &[&Complaint],
    witnesses: &Witnesses,
) {
    let fine: Vec<usize> =
        complaints.iter().map(|each| witnesses.others_on_same_subsystem(each, incident.span)).collect();
    if fine.contains(&0) {
        return;
    }
    incident.evidence.push(Evidence::OthersFine(fine.iter().sum()));
    if !matches!(incident.cause, Cause::FabricOrTarget | Cause::Unknown) {
        return;
    }
    let far_ends: Vec<_> = complaints.iter().filter_map(|complaint| cluster.far_end(complaint)).collect();
    let is_on_several = far_ends.iter().any(|far| far.server != far_ends[0].server);
    let is_quiet =
        |server: &Server| matches!(server, Server::Host(id) if cluster.host(*id).coverage.is_witness());
    incident.cause = Cause::Fabric;
    if is_on_several || far_ends.iter().all(|far| is_quiet(&far.server)) {
        incident.confidence = Confidence::Likely;
    } else {
        // Its namespace may be the only slow one of the subsystem.
        (incident.confidence, incident.runner_up) = (Confidence::Possible, Some(Cause::Target));
    }
    let host = complaints[0].verdict.host;
    let ports: Vec<&String> =
        complaints.iter().filter_map(|each| each.disk).flat_map(|disk| &cluster.disk(disk).ports).collect();
    match ports.first() {
        Some(first) if ports.iter().all(|port| port == first) => {
            incident.blame(cluster, CulpritKind::Port, first, Some(host));
        }
        _ => incident.blame(cluster, CulpritKind::Host, &cluster.host(host).name, Some(host)),
    }
}

fn of_single_hosts(cluster: &Cluster, open: &Unexplained, witnesses: &Witnesses) -> Vec<Incident> {
    let told = by_verdict(&open.complaints).into_iter().map(|(verdict, complaints)| {
        let mut incident = as_told(cluster, verdict, &complaints);
        if complaints.iter().all(|complaint| may_be_remote(cluster, complaint)) {
            place_near_host(&mut incident, cluster, &complaints, witnesses);
        }
        incident.evidence.push(Evidence::HostsSay(votes(&complaints)));
        incident
    });
    told.collect()
}

/// Makes one incident of those that have the same cause and culprit, and follow closely on one another.
fn fold_recurrences(mut incidents: Vec<Incident>) -> Vec<Incident> {
    incidents.sort_by_key(|incident| incident.span);
    let mut folded: Vec<(Incident, usize)> = Vec::new();
    let mut latest: BTreeMap<_, usize> = BTreeMap::new();
    for incident in incidents {
        let Some(culprit) = &incident.culprit else {
            folded.push((incident, 1));
            continue;
        };
        let key = (incident.cause, culprit.kind, culprit.name.clone(), incident.culprit_host);
        let is_recent = |span: Span| span.widened(RECURS_WITHIN).overlaps(incident.span);
        if let Some(&place) = latest.get(&key).filter(|&&place| is_recent(folded[place].0.span)) {
            let (first, times) = &mut folded[place];
            *times += usize::from(!first.span.meets(incident.span));
            first.span = first.span.union(incident.span);
            first.ongoing |= incident.ongoing;
            first.affected.extend(incident.affected);
            first.switches.extend(incident.switches);
        } else {
            latest.insert(key, folded.len());
            folded.push((incident, 1));
        }
    }
    for (incident, times) in &mut folded {
        if *times > 1 {
            incident.evidence.push(Evidence::Recurred(*times));
        }
    }
    folded.into_iter().map(|(incident, _)| incident).collect()
}

pub fn of(cluster: &Cluster) -> Vec<Incident> {
    let mut open = Unexplained { cluster, complaints: cluster.complaints.iter().collect() };
    let witnesses = Witnesses::of(cluster);
    let mut incidents = storms::incidents(cluster, &mut open);
    incidents.extend(of_targets(cluster, &mut open));
    incidents.extend(witnesses.shared_causes(&mut open));
    incidents.extend(of_single_hosts(cluster, &open, &witnesses));
    fold_recurrences(incidents)
}
