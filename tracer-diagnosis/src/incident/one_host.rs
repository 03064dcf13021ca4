//! Groups one host's findings that overlap in time and share something, so that each incident is told once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use nvmelag_core::analysis::report::CulpritKind;
use nvmelag_core::model::{Cause, Confidence, Direction, Nanos};
use nvmelag_core::order::{IntoOrdered, OrderBy};

use super::culprit::AffectedDevices;
use super::model::Incident;
use super::{link, recur};
use crate::attribute::{Location, location, properties};
use crate::detect::Storm;
use crate::finding::{CauseShare, Culprit, Evidence, HostFinding, Shares, SideVerdict, Symptom};
use crate::localize::Suspects;
use crate::params::incident::{LEAST_DRIVES, MEMBERS_ASKED, PEERS_SHOWN, SLACK, STORM_SPREAD};
use crate::time::TimeSpan;
use crate::topology::Topology;

/// Groups the things for which `are_one` holds, directly or through others.
fn group<T>(mut all: Vec<T>, span: fn(&T) -> TimeSpan, are_one: impl Fn(&T, &T) -> bool) -> Vec<Vec<T>> {
    all.order_by_key(|each| span(each).start);
    let mut closed = Vec::new();
    // Each with the latest end of its members.
    let mut open = Vec::<(_, Vec<T>)>::new();
    for each in all {
        let TimeSpan { start, mut end } = span(&each);
        closed.extend(open.extract_if(.., |(end, _)| SLACK.after(*end) < start).map(|(_, members)| members));
        let is_linked = |members: &[T]| {
            let last = members.iter().skip(MEMBERS_ASKED).rev().take(MEMBERS_ASKED);
            members.iter().take(MEMBERS_ASKED).chain(last).any(|member| are_one(member, &each))
        };
        let mut joined = Vec::new();
        for (other_end, mut members) in open.extract_if(.., |(_, members)| is_linked(members)) {
            end = end.max(other_end);
            if members.len() > joined.len() {
                std::mem::swap(&mut members, &mut joined);
            }
            joined.append(&mut members);
        }
        joined.push(each);
        open.push((end, joined));
    }
    closed.extend(open.into_iter().map(|(_, members)| members));
    closed
}

/// Each device once, worst first. The namespaces of a subsystem that the host serves share its name.
fn by_device(mut members: Vec<HostFinding>) -> Vec<HostFinding> {
    members.order_by_key(|each| each.start);
    let mut devices: BTreeMap<String, BTreeMap<_, Vec<HostFinding>>> = BTreeMap::new();
    for each in members {
        let limit = match each.symptom {
            Symptom::AtLimit { limit, .. } => limit,
            _ => None,
        };
        devices
            .entry(each.device.name.clone())
            .or_default()
            .entry((each.device.nsid, limit))
            .or_default()
            .push(each);
    }
    let parts = devices.into_values().map(|parts| parts.into_values().filter_map(recur::fold).collect());
    let mut affected: Vec<HostFinding> = parts.filter_map(recur::merge).collect();
    affected.order_by(|a, b| b.lost_time.total_cmp(&a.lost_time));
    affected
}

/// The causes of all, each device's weighted by the time that it lost. `side` settles the fabric or the target.
fn causes(affected: &[HostFinding], side: Option<SideVerdict>) -> Vec<CauseShare> {
    let weight = |each: &HostFinding| each.lost_time.max(1e-9);
    let all: f64 = affected.iter().map(weight).sum();
    let precedence = |first: &CauseShare| properties(first.cause).precedence;
    let leading = affected
        .iter()
        .rev()
        .map(|each| each.causes[0])
        .max_by_key(precedence)
        .filter(|first| precedence(first) > 0);
    let mut shares = Shares::default();
    for each in affected {
        for (place, own) in each.causes.iter().enumerate() {
            let share = own.share * weight(each) / all;
            match leading.filter(|_| place == 0) {
                Some(leading) => shares.add(leading.cause, share, leading.confidence),
                None => shares.add_or_replace(
                    CauseShare { share, ..*own },
                    side.filter(|_| own.cause == Cause::FabricOrTarget),
                ),
            }
        }
    }
    shares.ranked()
}

/// The fabric or the target, by the paths' own timing and by which other paths were healthy.
fn side(topology: &Topology, affected: &[HostFinding]) -> Option<SideVerdict> {
    use Confidence::{Likely, Possible};
    let sides = || affected.iter().filter_map(|each| each.side);
    let surest = sides().max_by_key(|&(_, confidence)| confidence);
    let by_timing = surest.filter(|surest| sides().all(|side| side.0 == surest.0 || side.1 < surest.1));
    let findings: Vec<&HostFinding> = affected.iter().collect();
    let can_compare = !affected.iter().any(|each| each.is_target || each.is_reported());
    let by_peers = Suspects::on_one_host(topology, &findings).side().filter(|_| can_compare);
    match (by_timing, by_peers) {
        (Some((timed, _)), Some((compared, _))) if timed == compared => Some((timed, Likely)),
        (Some((timed, Likely)), Some((_, Likely))) => Some((timed, Possible)),
        (Some((_, Possible)), compared @ Some((_, Likely))) => compared,
        (timed, compared) => timed.or(compared),
    }
}

fn of_group(topology: &Topology, members: Vec<HostFinding>) -> Option<Incident> {
    let mut affected = by_device(members);
    let causes = causes(&affected, side(topology, &affected));
    let cause = causes[0].cause;
    // Devices that only had the consequences do not say where the fault is, and are named last.
    let is_direct = |each: &HostFinding| {
        let is_cause =
            each.cause() == cause || location(cause) != Location::Connection && cause != Cause::Target;
        is_cause && !each.device.is_dm_multipath()
    };
    let has_direct = affected.iter().any(|each| each.cause() == cause);
    affected.order_by_key(|each| {
        (each.device.is_dm_multipath(), each.symptom.is_ceiling(), has_direct && !is_direct(each))
    });
    let worst = affected.first()?;
    let is_like_worst = |each: &HostFinding| {
        each.cause() == worst.cause() && each.device.is_dm_multipath() == worst.device.is_dm_multipath()
    };
    let findings: Vec<&HostFinding> =
        affected.iter().take_while(|each| is_like_worst(each) || is_direct(each)).collect();
    let suspects = Suspects::on_one_host(topology, &findings);
    let culprit = if worst.is_reported() {
        // A victim of a storm reports its own port, so only the ports' counters can name a source.
        worst.reported_culprit.clone().filter(|_| cause != Cause::PfcStorm)
    } else {
        AffectedDevices { topology, findings: &findings, suspects: &suspects }.culprit(cause)
    };
    // A device may have been quick for most of the time, and affected for the rest.
    let is_affected = |peer: &Evidence| matches!(peer, Evidence::HealthyPeers { example, .. } if affected.iter().any(|each| each.device.name == example.name));
    let peers =
        worst.healthy_peers.evidence().filter(|peer| !worst.symptom.is_standing() && !is_affected(peer));
    let evidence = peers.take(PEERS_SHOWN).collect();
    Some(Incident { culprit, evidence, ..Incident::new(causes, affected, Vec::new())? })
}

/// Drives of several controllers, or local and remote ones, do not slow together by chance.
fn is_whole_host(members: &[HostFinding]) -> Option<Confidence> {
    let local = members.iter().filter(|each| !each.device.transport.is_fabric());
    let drives: BTreeSet<&String> =
        local.map(|each| each.device.controller.as_ref().unwrap_or(&each.device.name)).into_set();
    match drives.len() {
        1.. if members.iter().any(HostFinding::is_path) => Some(Confidence::Likely),
        LEAST_DRIVES.. => Some(Confidence::Possible),
        _ => None,
    }
}

/// Takes out the findings that were of the whole host, in groups.
fn take_host_wide(all: &mut Vec<HostFinding>) -> Vec<Vec<HostFinding>> {
    let candidates = all.extract_if(.., |each| link::may_be_the_host(each, each)).collect();
    let mut groups = Vec::new();
    for mut members in group(candidates, HostFinding::span, link::may_be_the_host) {
        let Some(confidence) = is_whole_host(&members) else {
            all.extend(members);
            continue;
        };
        for each in &mut members {
            let is_unexplained = |cause| matches!(cause, Cause::LocalDevice | Cause::FabricOrTarget);
            each.causes = Shares::replaced(&each.causes, is_unexplained, (Cause::HostCompletion, confidence));
        }
        groups.push(members);
    }
    groups
}

fn of_storms(mut storms: Vec<Storm>, members: Vec<HostFinding>) -> Option<Incident> {
    storms.order_by_key(|storm| {
        (storm.lane.direction != Direction::Tx, Reverse(storm.pause.and_then(|pause| pause.paused)))
    });
    let affected = by_device(members);
    let causes = if affected.is_empty() {
        vec![CauseShare::whole(Cause::PfcStorm, Confidence::Proven)]
    } else {
        causes(&affected, None)
    };
    // A host's own report names the port at which a storm arrived. In a fleet that would be read as its source.
    let first = storms.first().filter(|first| first.lane.direction == Direction::Tx || first.pause.is_some());
    let culprit = first.map(|first| Culprit::new(CulpritKind::Port, &first.port, Some(first.host)));
    let initiators = storms.iter().flat_map(|storm| &storm.initiators).cloned().into_set();
    let evidence = Vec::from_iter(
        (!initiators.is_empty()).then(|| Evidence::Initiators(initiators.into_iter().collect())),
    );
    Some(Incident { culprit, evidence, ..Incident::new(causes, affected, storms)? })
}

/// Takes out the findings that a storm caused. Lanes that storm at the same time are one storm.
fn take_storms(all: &mut Vec<HostFinding>, storms: Vec<Storm>) -> Vec<Incident> {
    let begin_together = |a: &Storm, b: &Storm| {
        b.span.start <= a.span.end && Nanos::between(a.span.start, b.span.start) <= STORM_SPREAD
    };
    let mut incidents = Vec::new();
    for storms in group(storms, |storm| storm.span, begin_together) {
        let is_hit = |each: &mut HostFinding| {
            let hits = |storm: &Storm| {
                (each.device.ports.contains(&storm.port)
                    || each.is_reported() && each.device.ports.is_empty())
                    && each.start <= SLACK.after(storm.span.end)
                    && storm.span.start <= each.end
            };
            each.cause() == Cause::PfcStorm && storms.iter().any(hits)
        };
        let members = all.extract_if(.., is_hit).collect();
        incidents.extend(of_storms(storms, members));
    }
    incidents
}

/// Adds where an incident's ports are plugged in, if the wire may be to blame.
fn name_switch_ports(topology: &Topology, incident: &mut Incident) {
    if matches!(location(incident.cause()), Location::Wire | Location::WireOrTarget | Location::Connection) {
        let known = incident.ports().into_iter().filter_map(|port| {
            Some(Evidence::SwitchPort {
                port: port.to_owned(),
                neighbour: topology.neighbour(incident.host(), port)?.clone(),
            })
        });
        let known: Vec<Evidence> = known.collect();
        incident.evidence.extend(known);
    }
}

pub fn incidents(topology: &Topology, mut findings: Vec<HostFinding>, storms: Vec<Storm>) -> Vec<Incident> {
    let mut incidents = take_storms(&mut findings, storms);
    let mut groups = take_host_wide(&mut findings);
    groups.extend(group(findings, HostFinding::span, link::are_one));
    incidents.extend(groups.into_iter().filter_map(|members| of_group(topology, members)));
    incidents.iter_mut().for_each(|incident| name_switch_ports(topology, incident));
    incidents
}
