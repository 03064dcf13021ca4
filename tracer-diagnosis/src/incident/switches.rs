//! What the switches' own counters add. They are scraped too seldom to time anything, so they back up what
//! the hosts saw, and point to the source of a storm that no host reports.

use std::collections::{BTreeMap, BTreeSet};

use nvmelag_core::analysis::report::CulpritKind;
use nvmelag_core::model::{Cause, Confidence, Neighbour};
use nvmelag_core::order::{IntoOrdered, OrderBy};
use nvmelag_core::settings::SwitchCounter;

use super::across_hosts::may_be_same;
use super::model::Incident;
use crate::attribute::location;
use crate::detect::SwitchCounters;
use crate::finding::{Culprit, Evidence};
use crate::params::detect::COUNTER_DELAY;
use crate::params::incident::STANDS_OUT;
use crate::topology::{HostCoverage, HostId, Topology};

/// What one switch port counted in a storm.
#[derive(Default)]
struct PausedPort {
    trips: Option<f64>,
    frames: Option<f64>,
}

/// Looks for a switch port that was paused by something other than a switch or a working nvmelag.
fn blame_silent_source(incident: &mut Incident, topology: &Topology, switches: &SwitchCounters) {
    let mut plugged_in = BTreeMap::new();
    for (index, host) in topology.hosts.iter().enumerate() {
        for (interface, Neighbour { switch, port }) in &host.neighbours {
            plugged_in.insert((switch, port), (HostId(index), interface));
        }
    }
    let priority = incident.storms.first().and_then(|storm| storm.lane.priority);
    let mut ports: BTreeMap<(&String, &String), PausedPort> = BTreeMap::new();
    for counter in [SwitchCounter::Watchdog, SwitchCounter::PauseReceived] {
        for (lane, counted) in switches.lanes(counter) {
            let key = (&lane.switch, &lane.port);
            let would_have_told = plugged_in
                .get(&key)
                .is_some_and(|&(host, _)| topology.host(host).coverage == Some(HostCoverage::Whole));
            let rise = counted.during(incident.span().widened(COUNTER_DELAY));
            if rise > 0.0
                && may_be_same(lane.priority, priority)
                && !would_have_told
                && !switches.uplinks.matches(&lane.port)
            {
                let paused = ports.entry(key).or_default();
                let count =
                    if counter == SwitchCounter::Watchdog { &mut paused.trips } else { &mut paused.frames };
                *count.get_or_insert(0.0) += rise;
            }
        }
    }
    let mut suspects: Vec<_> = ports.into_iter().collect();
    let frames = |paused: &PausedPort| paused.frames.unwrap_or_default();
    suspects.order_by(|(_, a), (_, b)| {
        b.trips.is_some().cmp(&a.trips.is_some()).then(frames(b).total_cmp(&frames(a)))
    });
    let Some(((switch, port), worst)) = suspects.first() else { return };
    let is_rival = |other: &PausedPort| {
        other.trips.is_some() == worst.trips.is_some()
            && (other.trips.is_some() || frames(other) * STANDS_OUT > frames(worst))
    };
    let rivals = &suspects[..suspects.iter().take_while(|(_, other)| is_rival(other)).count()];
    let most = if rivals.len() == 1 { Confidence::Likely } else { Confidence::Possible };
    incident.causes[0].confidence = incident.confidence().min(most);
    incident.culprit = Some(match plugged_in.get(&(switch, port)) {
        Some(&(host, interface)) => Culprit::new(CulpritKind::Port, interface, Some(host)),
        None => Culprit::new(CulpritKind::Port, format!("{switch} {port}"), None),
    });
    incident.evidence.extend(rivals.iter().map(|&((switch, port), PausedPort { trips, frames })| {
        Evidence::PausedSwitchPort {
            port: Neighbour { switch: switch.clone(), port: port.clone() },
            frames,
            watchdog_trips: trips,
            host: plugged_in.get(&(switch, port)).map(|&(host, _)| host),
        }
    }));
}

/// Adds what the switches on each incident's paths counted at its time.
pub fn add_evidence(incidents: &mut [Incident], topology: &Topology, switches: &SwitchCounters) {
    for incident in incidents.iter_mut().filter(|incident| location(incident.cause()).may_be_the_wire()) {
        if incident.cause() == Cause::PfcStorm && incident.culprit.is_none() {
            let down = topology.hosts.iter().filter(|host| host.coverage == Some(HostCoverage::Down)).count();
            incident.evidence.push(Evidence::NoStormSource { hosts_down: down });
            blame_silent_source(incident, topology, switches);
        }
        if !switches.findings.is_empty() {
            let on_paths =
                incident.affected.iter().flat_map(|each| topology.switches_of(each.host, &each.device));
            let on_paths: BTreeSet<&str> = on_paths.into_set();
            let span = incident.span().widened(COUNTER_DELAY);
            let related = switches.findings.iter().filter(|each| {
                on_paths.contains(&*each.switch) && each.when.iter().any(|step| step.overlaps(span))
            });
            incident.evidence.extend(related.cloned().map(Evidence::Switch));
        }
        if let Some(culprit) = incident.culprit.as_ref().filter(|culprit| culprit.kind == CulpritKind::Switch)
        {
            let queues =
                switches.lanes(SwitchCounter::Watermark).filter(|(lane, _)| lane.switch == culprit.name);
            incident.evidence.extend(queues.max_by(|a, b| a.1.total.total_cmp(&b.1.total)).map(
                |(lane, counted)| Evidence::Watermark {
                    port: Neighbour { switch: lane.switch.clone(), port: lane.port.clone() },
                    bytes: counted.total,
                },
            ));
        }
    }
}
