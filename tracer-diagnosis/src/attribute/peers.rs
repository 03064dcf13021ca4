//! Compares a device with its peers. That finds one that has always been slow and so has no better past.
//!
//! Normals are compared, not intervals. They hold only calm time, so no blip can hide or fake a difference.

use std::collections::BTreeMap;

use enum_map::EnumMap;
use jiff::Timestamp;
use nvmelag_core::model::{Confidence, Device, Nanos, Severity, Stage, Transport};
use nvmelag_core::order::{IntoOrdered, OrderBy};

use super::episode::{beyond_the_driver, cause_in};
use crate::baseline::Reference;
use crate::detect::{Tracker, is_of_idle_drive, leeway};
use crate::finding::{Change, Evidence, HealthyPeers, HostFinding, PeerGroup, Shares, Symptom};
use crate::measure::Series;
use crate::params::attribute::{
    LEAST_DIFFERENCE, LEAST_NAMESPACES, LEAST_PEER_REQUESTS, MAX_PEERS, NOTABLE_STAGE, STANDARD_ERRORS,
    STAYS_SLOWER,
};
use crate::topology::Delay;

/// A device with its main normal of each series.
struct Member<'a> {
    tracker: &'a Tracker,
    normals: BTreeMap<Series, Reference>,
}

/// The groups that a device belongs to, each with what its members have in common.
fn groups(device: &Device) -> Vec<(PeerGroup, String)> {
    let mut groups = Vec::new();
    if device.transport.is_fabric() {
        groups.push((PeerGroup::PathsOfNamespace, format!("{} {}", device.head(), device.transport)));
        groups.extend(device.controller.clone().map(|name| (PeerGroup::NamespacesOfController, name)));
    } else if device.transport == Transport::Pcie {
        groups.extend(device.model.clone().map(|model| (PeerGroup::DrivesOfModel, model)));
    }
    groups
}

/// How one series of a device stands against the middle one of its like peers.
struct Comparison<'a> {
    series: Series,
    own: &'a Reference,
    middle: &'a Reference,
    peers: Vec<&'a Member<'a>>,
}

/// The logarithm of how much slower `own` is than the load and chance can explain, if the load is alike.
fn excess(series: Series, group: PeerGroup, own: &Reference, peer: &Reference) -> Option<f64> {
    let change = own.load.against(&peer.load, own.requests.min(peer.requests));
    let variance = |normal: &Reference| normal.sigma.powi(2) / normal.intervals as f64;
    let doubt = STANDARD_ERRORS * (variance(own) + variance(peer)).sqrt();
    // Two programs that keep different depths on saturated drives get the same rate at different latencies.
    // One program's requests gather on the slowest of its paths.
    let is_own_choice = group != PeerGroup::PathsOfNamespace && own.keeps_depth && peer.keeps_depth;
    let deeper = if is_own_choice { own.load.depth - peer.load.depth } else { 0.0 };
    change
        .is_like()
        .then(|| own.typical - peer.typical - change.allowance().max(deeper) - leeway(series.op) - doubt)
}

fn compare<'a>(
    member: &'a Member,
    series: Series,
    group: PeerGroup,
    all: &'a [&'a Member<'a>],
) -> Option<Comparison<'a>> {
    let own = &member.normals[&series];
    let others =
        all.iter().filter(|other| other.tracker.device.name != member.tracker.device.name).take(MAX_PEERS);
    let mut like: Vec<(f64, &Reference, &Member)> = Vec::new();
    for &other in others {
        if let Some(normal) = other.normals.get(&series) {
            // An idle drive may be asleep, while a busy one never is.
            if group != PeerGroup::DrivesOfModel || !is_of_idle_drive(own) || is_of_idle_drive(normal) {
                like.extend(excess(series, group, own, normal).map(|excess| (excess, normal, other)));
            }
        }
    }
    like.order_by(|a, b| a.0.total_cmp(&b.0));
    // Of two middle ones, the quicker: when half of the paths share a slow link, they are still slow.
    let &(middle_excess, middle, _) = like.get(like.len() / 2)?;
    let spread = like[like.len() - 1].0 - like[0].0;
    let is_standard = group != PeerGroup::NamespacesOfController
        || like.len() >= LEAST_NAMESPACES && spread < LEAST_DIFFERENCE;
    let quicker = like.iter().filter(|(excess, ..)| *excess >= LEAST_DIFFERENCE);
    let peers = quicker.map(|&(.., other)| other).collect();
    (is_standard && middle_excess >= LEAST_DIFFERENCE).then_some(Comparison { series, own, middle, peers })
}

/// Divides a difference between two sets of stage means among the causes, with the evidence for it.
/// `in_device` adds the device stage's share, or all of it if stages are unknown.
pub fn by_stage(
    own: &EnumMap<Stage, Option<f64>>,
    others: &EnumMap<Stage, Option<f64>>,
    in_device: impl Fn(&mut Shares, f64),
) -> (Shares, Vec<Evidence>) {
    let more = EnumMap::from_fn(|stage: Stage| {
        own[stage].zip(others[stage]).map_or(0.0, |(own, other)| (own - other).max(0.0))
    });
    let all: f64 = more.values().sum();
    let mut shares = Shares::default();
    let mut evidence = Vec::new();
    if all <= 0.0 {
        return (shares, evidence);
    }
    for (stage, more) in more {
        let share = more / all;
        match cause_in(stage) {
            Some(cause) => shares.add(cause, share, Confidence::Proven),
            None => in_device(&mut shares, share),
        }
        if share >= NOTABLE_STAGE {
            let time = |mean: f64| Nanos(mean as u64);
            let mean = own[stage].map(|value| Change { value: time(value), normal: others[stage].map(time) });
            evidence.push(Evidence::Stage { stage, mean, share });
        }
    }
    (shares, evidence)
}

fn describe(
    member: &Member,
    group: PeerGroup,
    comparison: &Comparison,
    now: Timestamp,
) -> Option<HostFinding> {
    let Comparison { series, own, middle, .. } = *comparison;
    let device = &member.tracker.device;
    let (start, end) = member.tracker.busy?;
    let (cause, confidence) = beyond_the_driver(device);
    let (shares, mut evidence) =
        by_stage(&own.stages, &middle.stages, |shares, share| shares.add(cause, share, confidence));
    let typical = Nanos(own.typical.exp() as u64);
    let peers = Nanos(middle.typical.exp() as u64);
    evidence.insert(0, Evidence::Peers { group, count: comparison.peers.len(), typical: peers });
    let rate = Change { value: own.load.rate.exp(), normal: Some(middle.load.rate.exp()) };
    evidence.push(Evidence::Rate(series, rate));

    Some(HostFinding {
        ongoing: member.tracker.was_busy_lately(now),
        is_idle: !member.tracker.is_busy_at(now),
        severity: if own.intervals.min(middle.intervals) >= STAYS_SLOWER {
            Severity::Warning
        } else {
            Severity::Info
        },
        evidence,
        lost_time: (typical - peers).seconds() * rate.value * Nanos::between(start, end).seconds(),
        delay: Delay { per_request: typical - peers, is_tail: false },
        healthy_peers: HealthyPeers::of(device, comparison.peers.iter().map(|peer| &peer.tracker.device)),
        ..HostFinding::new(
            device.clone(),
            (start, end),
            Symptom::SlowerThanPeers { series, typical, peers, group },
            shares.ranked(),
        )
    })
}

/// Each device that is slower than like peers under similar load.
pub fn slower_than_peers<'a>(
    trackers: impl Iterator<Item = &'a Tracker>,
    now: Timestamp,
) -> Vec<HostFinding> {
    let members: Vec<Member> = trackers
        .filter(|tracker| tracker.baseline.accepted.is_none())
        .map(|tracker| {
            let normals = tracker
                .baseline
                .main_references()
                .filter(|(_, normal)| normal.requests >= LEAST_PEER_REQUESTS);
            Member { tracker, normals: normals.into_map() }
        })
        .filter(|member| !member.normals.is_empty())
        .collect();
    let mut by_group: BTreeMap<(PeerGroup, String), Vec<&Member>> = BTreeMap::new();
    for member in &members {
        for group in groups(&member.tracker.device) {
            by_group.entry(group).or_default().push(member);
        }
    }

    let mut slow: BTreeMap<&str, HostFinding> = BTreeMap::new();
    for (&(group, _), all) in &by_group {
        for member in all {
            let comparisons = member.normals.keys().filter_map(|&series| compare(member, series, group, all));
            let described = comparisons.filter_map(|comparison| describe(member, group, &comparison, now));
            if let Some(worst) = described.max_by(|a, b| a.lost_time.total_cmp(&b.lost_time)) {
                slow.entry(&member.tracker.device.name).or_insert(worst);
            }
        }
    }
    slow.into_values().collect()
}
