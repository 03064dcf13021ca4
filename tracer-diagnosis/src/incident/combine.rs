//! One verdict from what several hosts concluded about one fault.
//!
//! The verdict is that of the host that knows the most, with that host's confidence. Only a measurement can
//! make it surer: the target's service time, which is in the findings already, or paths that were not
//! affected. A culprit is replaced only by what the hosts have in common, and stays in its host's part.

use nvmelag_core::analysis::report::CulpritKind;
use nvmelag_core::model::{Cause, Confidence};
use nvmelag_core::order::OrderBy;

use super::across_hosts::{is_target_cleared, saturation, sure_side};
use super::culprit::AffectedDevices;
use super::model::Incident;
use crate::attribute::{Location, location, properties};
use crate::finding::{CauseShare, Culprit, Evidence, HostFinding, Shares, Side, SideVerdict};
use crate::localize::{Localizer, Suspects};
use crate::topology::{Component, HostId};

/// What a part's cause means to the initiators. To them, a target's own drives and CPUs are the target.
fn cause_for_initiators(part: &Incident) -> Cause {
    let is_inside = matches!(location(part.cause()), Location::Host | Location::Drive)
        || part.cause() == Cause::Throttled;
    if is_inside && !part.has_paths() { Cause::Target } else { part.cause() }
}

/// How exactly a part names who got in the way. `initiator` is the host that the target blames, if it blames one.
///
/// I/O can be limited only where it is sent. So an initiator that saw it arrive comes before a target that
/// names no sender. What a target serves is in its root cgroup, which therefore names none.
fn interference_rank(part: &Incident, initiator: Option<&Culprit>) -> u8 {
    let is_sender = part.has_paths() && initiator.is_none_or(|each| each.host == Some(part.host()));
    match part.culprit.as_ref().map(|culprit| (culprit.kind, &*culprit.name)) {
        Some((CulpritKind::Tenant, _)) if is_sender => 5,
        Some((CulpritKind::Host, _)) => 4,
        Some((CulpritKind::Tenant, name)) if name != "/" => 3,
        _ if part.has_paths() => 2,
        _ => 1,
    }
}

/// How sure the target of an incident is that it was only busy. A fault that any host found weighs more.
fn saturation_at_target(parts: &[Incident]) -> Option<Confidence> {
    let (initiators, targets): (Vec<_>, Vec<_>) = parts.iter().partition(|part| part.has_paths());
    let has_fault = |part: &Incident| {
        sure_side(part) == Some(Side::Wire) || matches!(part.cause(), Cause::Interference | Cause::IoErrors)
    };
    targets.into_iter().map(saturation).min()?.filter(|_| !initiators.into_iter().any(has_fault))
}

/// Puts first the part that explains the others best.
fn sort_by_authority(parts: &mut [Incident]) {
    let blaming = parts.iter().filter(|part| part.cause() == Cause::Interference);
    let initiator =
        blaming.filter_map(|part| part.culprit.clone()).find(|culprit| culprit.kind == CulpritKind::Host);
    let is_measured = parts.iter().any(|part| part.measurement().is_some());
    let is_saturated = saturation_at_target(parts).is_some();
    let authority = |part: &Incident| {
        let cause = cause_for_initiators(part);
        (
            (
                part.storm_source().is_some(),
                cause == Cause::PfcStorm,
                matches!(cause, Cause::PathFailover | Cause::ControllerReset),
            ),
            if cause == Cause::Interference { interference_rank(part, initiator.as_ref()) } else { 0 },
            // A target knows where its errors came from, and whether it was only busy.
            (cause == Cause::IoErrors || is_saturated) && !part.has_paths(),
            part.measurement().is_some_and(|(_, endpoint)| endpoint.split.confidence > Confidence::Possible),
            // A comparison of both ends has the target's service time in it, and knows what that includes.
            !is_measured || part.has_paths() || part.cause() != Cause::Target,
            part.confidence() > Confidence::Possible,
            // Loss or pause that one host counted says more than that the wire was slow.
            properties(cause).precedence,
            !matches!(location(cause), Location::WireOrTarget | Location::Unknown),
            (part.confidence(), part.culprit.is_some()),
        )
    };
    parts.order_by(|a, b| authority(b).cmp(&authority(a)).then(b.lost_time().total_cmp(&a.lost_time())));
}

fn merge(localizer: &Localizer, mut parts: Vec<Incident>) -> Option<Incident> {
    sort_by_authority(&mut parts);
    let lead = &parts[0];
    let mut causes = lead.causes.clone();
    if lead.cause() == Cause::PfcStorm {
        let stormed = parts.iter().filter(|part| part.cause() == Cause::PfcStorm);
        causes = vec![CauseShare::whole(Cause::PfcStorm, stormed.map(Incident::confidence).max()?)];
    } else if let Some(confidence) = saturation_at_target(&parts) {
        causes = vec![CauseShare::whole(Cause::Saturated, confidence)];
    } else if cause_for_initiators(lead) != lead.cause() {
        causes = vec![CauseShare::whole(Cause::Target, lead.confidence())];
    }
    let mut by_harm: Vec<&Incident> = parts.iter().collect();
    by_harm.order_by(|a, b| b.has_paths().cmp(&a.has_paths()).then(b.lost_time().total_cmp(&a.lost_time())));
    let mut affected: Vec<HostFinding> = by_harm.iter().flat_map(|part| part.affected.clone()).collect();
    // An initiator took the wait for a fault, since it cannot see the others' load. One that only reported
    // its severity may have had other reasons for it.
    if causes[0].cause == Cause::Saturated && causes[0].confidence > Confidence::Possible {
        for each in affected.iter_mut().filter(|each| each.cause() != Cause::Saturated && !each.is_reported())
        {
            each.severity = each.symptom.severity();
        }
    }
    let storms = parts.iter().flat_map(|part| part.storms.clone()).collect();
    // A recording that ends in the trouble says that it is ongoing, though a longer one saw it end.
    let saw_its_end = |part: &Incident, other: &Incident| {
        !other.ongoing && other.end > localizer.topology.slack(part.host(), other.host()).after(part.end)
    };
    let ongoing =
        parts.iter().any(|part| part.ongoing && !parts.iter().any(|other| saw_its_end(part, other)));
    let culprit = lead.culprit.clone();
    Some(Incident { ongoing, culprit, parts, ..Incident::new(causes, affected, storms)? })
}

/// What the target of an incident blames inside itself.
fn part_of_target(incident: &Incident) -> Option<(CulpritKind, String)> {
    let own = incident.parts.iter().filter(|part| !part.has_paths()).filter_map(|part| part.culprit.as_ref());
    let mut inside = own.filter(|culprit| !matches!(culprit.kind, CulpritKind::Target | CulpritKind::Host));
    inside.next().map(|culprit| (culprit.kind, culprit.name.clone()))
}

/// With the target cleared, this tells the wire from the initiator's own CPUs: several initiators were slow
/// together, or the one had paths that did not share the fault. What other hosts found healthy does not.
fn wire_or_initiator(localizer: &Localizer, findings: &[&HostFinding], hosts: usize) -> Option<SideVerdict> {
    let wire = (Cause::Fabric, Confidence::Likely);
    (hosts > 1 || Suspects::on_one_host(localizer.topology, findings).side() == Some(wire)).then_some(wire)
}

/// Compares the incident's paths with those of all hosts, and gives its causes, culprit and evidence.
fn localize(localizer: &Localizer, incident: &Incident) -> (Vec<CauseShare>, Option<Culprit>, Vec<Evidence>) {
    let findings: Vec<&HostFinding> = incident.affected.iter().filter(|each| each.is_path()).collect();
    let suspects = localizer.suspects(&findings);
    let devices = AffectedDevices { topology: localizer.topology, findings: &findings, suspects: &suspects };
    let is_at_target =
        |host: HostId| incident.parts.iter().any(|part| !part.has_paths() && part.host() == host);
    let has_target_part = incident.parts.iter().any(|part| !part.has_paths());

    let (own, mut causes, mut evidence) = (incident.cause(), incident.causes.clone(), Vec::new());
    let is_open = |cause| matches!(location(cause), Location::WireOrTarget | Location::Unknown);
    let is_guess =
        matches!(own, Cause::Fabric | Cause::Target) && incident.confidence() == Confidence::Possible;
    let side = if is_target_cleared(incident) {
        wire_or_initiator(localizer, &findings, suspects.host_count()).filter(|_| is_guess)
    } else {
        suspects.side_across_hosts().filter(|&(_, confidence)| {
            !has_target_part && (is_open(own) || is_guess && confidence > Confidence::Possible)
        })
    };
    if let Some(side) = side {
        causes = Shares::replaced(&causes, |cause| cause == own || is_open(cause), side);
        evidence.extend(suspects.watched_target().map(Evidence::TargetQuiet));
    }
    let cause = causes[0].cause;
    let is_shared = suspects.host_count() > 1;
    if !is_shared && side.is_none() && !has_target_part {
        return (causes, incident.culprit.clone(), evidence);
    }

    let known = incident.culprit.clone().filter(|_| cause == own);
    let best = suspects.best(|_| true);
    // The port that a target's own figures name is where the pause or the loss was counted.
    let is_counted = known
        .as_ref()
        .and_then(|known| known.host)
        .is_some_and(|host| is_at_target(host) || !incident.hosts().contains(&host));
    let culprit = match location(cause) {
        Location::Target => {
            devices.target().map(|target| Culprit { part: part_of_target(incident), ..target }).or(known)
        }
        Location::Wire if is_shared && !is_counted || known.is_none() && cause == Cause::Fabric => {
            devices.part_of_wire().or(known)
        }
        Location::Connection | Location::Device if is_shared && !is_counted => {
            best.first().map(|&each| devices.component(each)).or(known)
        }
        _ => known,
    };
    if is_shared && let Some(&first) = best.first() {
        let counts = suspects.counts(first);
        evidence.push(Evidence::SharedBy { affected: counts.affected, unaffected: counts.unaffected() });
        evidence.push(Evidence::UnaffectedElsewhere(suspects.unaffected.saturating_sub(counts.unaffected())));
        let wider = best.iter().filter(|each| matches!(each, Component::Switch(_) | Component::Rail(_)));
        let wider = wider.map(|&each| devices.component(each)).find(|each| Some(each) != culprit.as_ref());
        evidence.extend(wider.filter(|_| side.is_some()).map(Evidence::AlsoShared));
    } else if side.is_some() {
        let others = suspects.unaffected_on_same_subsystems();
        evidence.extend((others > 0).then_some(Evidence::UnaffectedOnSameSubsystems(others)));
    }
    (causes, culprit, evidence)
}

/// `parts` are the hosts' own incidents, or parts of them. There is at least one.
pub fn combine(localizer: &Localizer, mut parts: Vec<Incident>) -> Option<Incident> {
    let mut incident = if parts.len() == 1 { parts.pop()? } else { merge(localizer, parts)? };
    if incident.has_paths() && incident.cause() != Cause::PfcStorm {
        let (causes, culprit, evidence) = localize(localizer, &incident);
        if incident.parts.is_empty() && !evidence.is_empty() {
            incident.parts.push(incident.clone());
            incident.evidence.clear();
        }
        incident.evidence.extend(evidence);
        (incident.causes, incident.culprit) = (causes, culprit);
    }
    Some(incident)
}
