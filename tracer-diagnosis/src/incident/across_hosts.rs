//! Regroups the hosts' own incidents where several hosts had one fault.
//!
//! What was measured comes first: storms, and then targets that know that they were slow. Paths that only
//! share a component come last. Whatever is left stays as its host concluded.

use std::collections::BTreeMap;

use nvmelag_core::model::{Cause, Confidence, Nanos, Priority};
use nvmelag_core::order::OrderBy;

use super::combine::combine;
use super::model::Incident;
use crate::attribute::{Location, location};
use crate::detect::Storm;
use crate::finding::{BackingLayer, HostFinding, Side, Symptom};
use crate::localize::Localizer;
use crate::params::incident::{AFTERMATH, IN_STEP, SAME_ONSET};
use crate::topology::{Component, Topology};

/// Whether the time was lost beyond the driver, and the target measured that it did not take it.
pub fn is_target_cleared(incident: &Incident) -> bool {
    let split = incident.measurement().map(|(_, endpoint)| &endpoint.split);
    location(incident.cause()) == Location::Wire
        && split.is_some_and(|split| split.side == Side::Wire && split.confidence > Confidence::Possible)
}

/// The side that a verdict is sure of.
pub fn sure_side(incident: &Incident) -> Option<Side> {
    match location(incident.cause()) {
        _ if is_target_cleared(incident) => Some(Side::Wire),
        _ if incident.confidence() == Confidence::Possible => None,
        Location::Wire | Location::Connection => Some(Side::Wire),
        Location::WireOrTarget | Location::Unknown => None,
        Location::Target | Location::Host | Location::Drive | Location::Workload | Location::Device => {
            Some(Side::Target)
        }
    }
}

/// How sure a target is that it was only busy: it found itself saturated, or the disk that it waited for.
pub fn saturation(part: &Incident) -> Option<Confidence> {
    if part.cause() == Cause::Saturated {
        return Some(part.confidence());
    }
    let Some((_, BackingLayer::Disk(disk))) = part.affected.iter().find_map(HostFinding::backing) else {
        return None;
    };
    let own = part.affected.iter().find(|each| each.device.name == disk.name)?.causes[0];
    (part.cause() == Cause::Target && own.cause == Cause::Saturated).then_some(own.confidence)
}

/// `None` is the whole port, or unknown, and so may be any.
pub fn may_be_same(a: Option<Priority>, b: Option<Priority>) -> bool {
    a.zip(b).is_none_or(|(a, b)| a == b)
}

/// An affected path, with the incident that its own host put it in.
struct AffectedPath<'a> {
    /// The index of `own`, and of `finding` in that.
    place: (usize, usize),
    own: &'a Incident,
    finding: &'a HostFinding,
}

impl AffectedPath<'_> {
    /// Whether `theirs` is its target's own account of the same trouble.
    fn is_seen_by_target(&self, topology: &Topology, theirs: &Incident) -> bool {
        let (finding, own) = (self.finding, self.own.cause());
        let endpoint = finding.endpoint();
        let target = endpoint
            .map(|endpoint| endpoint.host)
            .or_else(|| Some(topology.target_of(finding.host, &finding.device)?.host));
        if target != Some(theirs.host()) || finding.host == theirs.host() {
            return false;
        }
        let slack = topology.slack(finding.host, theirs.host());
        let meanwhile =
            || theirs.affected.iter().filter(|each| each.span().mostly_overlaps(finding.span(), slack));
        let has_subsystem = meanwhile().any(|each| each.is_target && each.device.nqn == finding.device.nqn);
        let has_disk = meanwhile().filter(|each| !each.is_target).any(|disk| {
            match endpoint.and_then(|each| each.backing.as_ref()) {
                Some(backing) => backing.disks.contains(&disk.device.namespace),
                None => !disk.is_path() && disk.span().coincides_with(finding.span(), slack),
            }
        });
        match (location(own), theirs.cause(), endpoint.map(|endpoint| &endpoint.split)) {
            (Location::Device, Cause::IoErrors, _) => has_subsystem,
            // The initiator that floods a target is often past its own knee.
            (_, Cause::Interference, _)
                if matches!(own, Cause::Interference | Cause::HostQueueing | Cause::Saturated) =>
            {
                has_subsystem || has_disk
            }
            _ if own == Cause::Saturated && saturation(theirs).is_some() => has_subsystem || has_disk,
            (Location::Host | Location::Drive | Location::Device, ..) | (_, Cause::IoErrors, _) => false,
            (Location::Workload, ..) if own != Cause::Interference => false,
            (_, _, Some(split)) if split.share > 0.0 && location(own) != Location::Connection => {
                has_subsystem || has_disk
            }
            // A wire that fails also holds up the data of the target's writes.
            (_, cause, Some(split)) => {
                has_subsystem && !has_disk && (split.has_fetches || location(cause).may_be_the_wire())
            }
            // Two hosts that are sure of different sides have seen two faults. And what has been wrong all
            // day is not the doing of a target that has just become slow.
            (_, _, None) => {
                let agree =
                    sure_side(self.own).zip(sure_side(theirs)).is_none_or(|(ours, theirs)| ours == theirs);
                has_subsystem && agree && SAME_ONSET.after(finding.start) >= theirs.start
            }
        }
    }

    /// Whether the storm was on the port by which its target serves it. Pause need not spread to its own port.
    fn is_behind(&self, topology: &Topology, storm: &Storm) -> bool {
        let (finding, own) = (self.finding, self.own.cause());
        let Some(target) =
            topology.target_of(finding.host, &finding.device).filter(|target| target.host == storm.host)
        else {
            return false;
        };
        let slack = topology.slack(finding.host, storm.host);
        let widened = storm.span.widened(slack);
        let is_down = location(own) == Location::Connection;
        let begins_in_it = (widened.start..=widened.end).contains(&finding.start);
        let ends_with_it = is_down || finding.end <= AFTERMATH.after(widened.end);
        // A switch may give unmarked packets another priority than the one that they left with.
        let is_near = |a, b| Nanos::between(a, b).max(Nanos::between(b, a)) <= slack + IN_STEP;
        let stalls_in_step = matches!(finding.symptom, Symptom::Stall { .. })
            && is_near(finding.start, storm.span.start)
            && is_near(finding.end, storm.span.end);
        let priority = finding.device.priority;
        let is_its_priority = may_be_same(storm.lane.priority, priority)
            || stalls_in_step && priority.is_some_and(|own| own.index() == 0);
        (is_down || location(own).is_beyond_the_driver() && sure_side(self.own) != Some(Side::Target))
            && target.may_use(&storm.port)
            && is_its_priority
            && begins_in_it
            && ends_with_it
    }

    /// The kinds of fault of a component that could have caused it.
    fn explained_by(&self, component: Component) -> Vec<Location> {
        // A server stands for its links too.
        let is_link = !component.is_of_target() || matches!(component, Component::Server(_));
        let side = sure_side(self.own);
        match location(self.own.cause()) {
            own @ (Location::Connection | Location::Device) => vec![own],
            own if own.is_beyond_the_driver() => {
                let wire = (is_link && side != Some(Side::Target)).then_some(Location::Wire);
                let target =
                    (component.is_of_target() && side != Some(Side::Wire)).then_some(Location::Target);
                wire.into_iter().chain(target).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// The storm that each storm belongs with: the source that fits a victim best, or else another victim. Two
/// sources are two faults, so a victim never ties them together.
fn group_storms(topology: &Topology, incidents: &[Incident], groups: &mut [usize]) {
    let mut storms: Vec<usize> =
        (0..incidents.len()).filter(|&index| incidents[index].cause() == Cause::PfcStorm).collect();
    storms.order_by_key(|&index| incidents[index].start);
    let switch = |incident: &Incident| {
        let first = incident.storms.first()?;
        Some(&topology.neighbour(first.host, &first.port)?.switch)
    };
    let mut first_victims: Vec<usize> = Vec::new();
    let (sources, victims): (Vec<usize>, Vec<usize>) =
        storms.iter().partition(|&&index| incidents[index].storm_source().is_some());
    for index in victims {
        let victim = &incidents[index];
        let slack = |other: &Incident| topology.slack(victim.host(), other.host());
        let could_reach = |other: &Incident| {
            let priorities =
                |each: &Incident| -> Vec<_> { each.storms.iter().map(|storm| storm.lane.priority).collect() };
            other.host() != victim.host()
                && other.span().mostly_overlaps(victim.span(), slack(other))
                && (victim.storms.is_empty()
                    || other.storms.is_empty()
                    || priorities(victim)
                        .iter()
                        .any(|&a| priorities(other).iter().any(|&b| may_be_same(a, b))))
        };
        let fit = |source: &Incident| {
            let leads_to = |from: &Incident, to: &Incident| {
                let targets =
                    from.affected.iter().filter_map(|each| topology.target_of(each.host, &each.device));
                targets.into_iter().any(|target| target.host == to.host())
            };
            let shares_switch = switch(victim).is_some() && switch(victim) == switch(source);
            let overlap = source.span().overlap(victim.span());
            (
                overlap > Nanos::ZERO,
                leads_to(victim, source) || leads_to(source, victim),
                shares_switch,
                overlap,
            )
        };
        let began_first = |source: &Incident| {
            source.start <= (slack(source) + IN_STEP).after(victim.start)
                || victim.storms.iter().any(|storm| !storm.is_timed)
        };
        let reaching = sources
            .iter()
            .filter(|&&source| could_reach(&incidents[source]) && began_first(&incidents[source]));
        let source = reaching.max_by_key(|&&source| fit(&incidents[source]));
        let is_fellow =
            |other: &Incident| could_reach(other) && other.span().coincides_with(victim.span(), slack(other));
        match source.or_else(|| first_victims.iter().rev().find(|&&other| is_fellow(&incidents[other]))) {
            Some(&group) => groups[index] = group,
            None => first_victims.push(index),
        }
    }
}

/// An incident with only some of its findings. It keeps the verdict that its host reached from all of them.
fn part_of(own: &Incident, affected: Vec<HostFinding>) -> Option<Incident> {
    let part = Incident::new(own.causes.clone(), affected, own.storms.clone())?;
    Some(Incident { culprit: own.culprit.clone(), evidence: own.evidence.clone(), ..part })
}

pub fn regroup(topology: &Topology, incidents: Vec<Incident>) -> Vec<Incident> {
    let localizer = Localizer::new(topology, incidents.iter().flat_map(|incident| &incident.affected));
    // A group is known by the index of an incident in it, or by a number beyond those.
    let mut groups: Vec<usize> = (0..incidents.len()).collect();
    group_storms(topology, &incidents, &mut groups);

    let is_limit =
        |incident: &Incident| incident.affected.first().is_some_and(|worst| worst.symptom.is_ceiling());
    let (storms, others): (Vec<usize>, Vec<usize>) = (0..incidents.len())
        .filter(|&index| !is_limit(&incidents[index]))
        .partition(|&index| incidents[index].cause() == Cause::PfcStorm);
    let (initiators, targets): (Vec<usize>, Vec<usize>) = others.iter().partition(|&&index| {
        incidents[index].has_paths() && !incidents[index].affected.iter().any(|each| each.is_target)
    });
    let mut moved: BTreeMap<(usize, usize), usize> = BTreeMap::new();
    let mut rest = Vec::new();
    for index in initiators {
        let own = &incidents[index];
        for (number, finding) in own.affected.iter().enumerate().filter(|(_, each)| each.is_path()) {
            let path = AffectedPath { place: (index, number), own, finding };
            let overlap = |other: &&usize| incidents[**other].span().overlap(finding.span());
            let seen: Vec<usize> = targets
                .iter()
                .copied()
                .filter(|&target| path.is_seen_by_target(topology, &incidents[target]))
                .collect();
            let is_behind = |other: &&usize| {
                incidents[**other].storms.iter().any(|storm| path.is_behind(topology, storm))
            };
            // The allowance for clocks must not hand a storm what came just before or after it.
            match seen.iter().chain(storms.iter().filter(is_behind)).max_by_key(overlap) {
                Some(&best) => {
                    moved.insert(path.place, best);
                    // What the initiator took for one fault that came back, its target may have seen as several.
                    if seen.contains(&best) {
                        let group = groups[best];
                        seen.iter().for_each(|&other| groups[other] = group);
                    }
                }
                None => rest.push(path),
            }
        }
    }
    moved.values_mut().for_each(|incident| *incident = groups[*incident]);

    let findings: Vec<&HostFinding> = rest.iter().map(|path| path.finding).collect();
    let shared = localizer.group(&findings, |index, component| rest[index].explained_by(component));
    for (members, group) in shared.iter().zip(incidents.len()..) {
        moved.extend(members.iter().map(|&member| (rest[member].place, group)));
    }

    let mut parts: BTreeMap<usize, Vec<Incident>> = BTreeMap::new();
    for (index, mut own) in incidents.into_iter().enumerate() {
        let mut by_group: BTreeMap<usize, Vec<HostFinding>> = BTreeMap::new();
        for (number, finding) in std::mem::take(&mut own.affected).into_iter().enumerate() {
            // A dm-multipath device goes with the worst of its paths.
            let place = (index, if finding.is_path() { number } else { 0 });
            by_group.entry(moved.get(&place).copied().unwrap_or(groups[index])).or_default().push(finding);
        }
        if by_group.is_empty() {
            by_group.insert(groups[index], Vec::new());
        }
        for (group, affected) in by_group {
            parts.entry(group).or_default().extend(part_of(&own, affected));
        }
    }
    parts.into_values().filter_map(|parts| combine(&localizer, parts)).collect()
}
