//! One affected path, looked at from its other end.

use std::collections::BTreeSet;
use std::sync::Arc;

use nvmelag_core::model::{Backing, Cause, Confidence, Device, Nanos, Nsid, Transport};
use nvmelag_core::order::IntoOrdered;

use super::hosts::Recordings;
use super::pairing::{ControllerMatch, NearEnd, Pairing};
use super::split::{BackingDisks, EndComparison, TroubledTime};
use super::track::{EpochSpan, median};
use super::traffic::{TrafficHistory, total};
use super::worker;
use crate::finding::{
    Change, HostFinding, JoinedBy, Measure, Side, Split, Symptom, TargetEndpoint, TargetSignal, Unjoined,
};
use crate::params::recordings::{
    COMMON_TO_ALL, DELAY_PER_PAUSED, LEAST_PAUSE, LEAST_RETRANSMITS, RISE, SAME_TROUBLE, SECONDS_PER_LOSS,
    USUAL_SECONDS,
};
use crate::topology::ServingHost;

fn may_be_backing(backing: Option<&Backing>, affected: &HostFinding) -> bool {
    !affected.is_target && backing.is_none_or(|backing| backing.disks.contains(&affected.device.namespace))
}

pub fn span_of(affected: &HostFinding) -> EpochSpan {
    EpochSpan::of(affected.start, affected.end)
}

fn backing(end: &ControllerMatch, device: &Device) -> Option<Arc<Backing>> {
    let nsid = Nsid(device.nsid?);
    end.controllers.iter().find_map(|served| served.backings.get(&nsid)).cloned()
}

fn disks(
    hosts: &Recordings,
    end: &ControllerMatch,
    backing: Option<&Backing>,
    span: EpochSpan,
) -> BackingDisks {
    let run = &hosts.runs[end.host];
    let is_slow = run.observed.findings.iter().filter(|each| each.cause() != Cause::PfcStorm).any(|each| {
        let both = span_of(each).overlap(span);
        may_be_backing(backing, each) && both >= SAME_TROUBLE * span.length().max(span_of(each).length())
    });
    let is_bare = |backing: &Backing| {
        let name = backing.path.strip_prefix("/dev/");
        run.traffic.disks.values().any(|disk| name == Some(&disk.namespace))
    };
    match backing {
        _ if is_slow => BackingDisks::Slow,
        Some(backing) if is_bare(backing) => BackingDisks::Quick,
        _ => BackingDisks::Unknown,
    }
}

/// What the path's requests went through, for judging whether a counter is large enough.
struct PathDelay {
    span: EpochSpan,
    requests: f64,
    /// The mean number in flight, and at least one.
    depth: f64,
    lost: f64,
    /// Even the quickest requests were delayed.
    is_common_to_all: bool,
}

impl PathDelay {
    fn of(trouble: &TroubledTime, lost: f64) -> Self {
        let span = trouble.span;
        let during = trouble.tracks.iter().flat_map(|track| track.during(span));
        let quartile = median(during.map(|(_, traffic)| traffic.quartile)).unwrap_or(0.0);
        let calm = trouble.tracks.iter().flat_map(|track| trouble.calm(track));
        let normal = median(calm.map(|traffic| traffic.quartile)).unwrap_or(0.0);
        let load = total(&trouble.tracks, span);
        Self {
            span,
            requests: load.count,
            depth: (load.seconds / span.length().max(1.0)).max(1.0),
            lost,
            is_common_to_all: (quartile - normal) * load.count >= COMMON_TO_ALL * lost,
        }
    }

    /// A counter during the trouble, against as long a time around it.
    fn change(&self, traffic: &TrafficHistory, slack: f64, sum: impl Fn(EpochSpan) -> f64) -> Change<f64> {
        let during = self.span.padded(slack).within(traffic.extent());
        let around = during.padded(USUAL_SECONDS).within(traffic.extent());
        let calm = around.length() - during.length();
        let value = sum(during);
        Change { value, normal: (calm >= 1.0).then(|| (sum(around) - value) / calm * self.span.length()) }
    }
}

/// How much a counter gained, if it rose enough to mean something.
fn gain(change: Change<f64>) -> Option<f64> {
    change.normal.filter(|normal| change.value >= RISE * normal).map(|normal| change.value - normal)
}

fn signal(
    path: &Device,
    target: &ServingHost,
    traffic: &TrafficHistory,
    delay: &PathDelay,
    slack: f64,
) -> Option<TargetSignal> {
    let seconds = delay.span.length().max(1.0);
    for ((port, lane), track) in &traffic.pause_sent {
        let is_other_priority = lane.priority.zip(path.priority).is_some_and(|(its, own)| its != own);
        let paused = delay.change(traffic, slack, |span| track.sum(span).seconds());
        let explains = |added: f64| {
            added >= LEAST_PAUSE * seconds && DELAY_PER_PAUSED * added * delay.depth >= delay.lost
        };
        if target.may_use(port) && !is_other_priority && gain(paused).is_some_and(explains) {
            let share = |paused: f64| (paused / seconds).min(1.0);
            let share = Change { value: share(paused.value), normal: paused.normal.map(share) };
            return Some(TargetSignal::Pause { port: port.clone(), lane: *lane, share });
        }
    }
    let waited = worker::signal(&traffic.workers, delay.span.padded(slack), delay.lost / delay.depth);
    if waited.is_some() && path.transport == Transport::Tcp {
        return waited;
    }
    let is_rdma = path.transport == Transport::Rdma;
    let track = if is_rdma { &traffic.rdma_retransmits } else { &traffic.tcp_retransmits };
    let retransmits = delay.change(traffic, slack, |span| track.sum(span) as f64);
    // A sudden delay makes a few timers fire too, and those cannot have met every request.
    let explains = |added: f64| {
        let hit = added * delay.depth;
        added >= LEAST_RETRANSMITS
            && hit * SECONDS_PER_LOSS >= delay.lost
            && (!delay.is_common_to_all || hit >= delay.requests)
    };
    gain(retransmits).is_some_and(explains).then_some(TargetSignal::Retransmits(retransmits))
}

/// A host's findings on the subsystem of `path` that have a start and an end.
fn episodes<'a>(
    hosts: &'a Recordings,
    host: usize,
    path: &'a Device,
) -> impl Iterator<Item = &'a HostFinding> {
    let all = hosts.runs[host].observed.findings.iter();
    all.filter(|each| {
        each.device.nqn == path.nqn && !each.symptom.is_standing() && !each.symptom.is_ceiling()
    })
}

fn trouble<'a>(
    hosts: &Recordings,
    near: &NearEnd<'a>,
    affected: &HostFinding,
    far: usize,
) -> TroubledTime<'a> {
    let spans = episodes(hosts, near.host, near.device)
        .chain(episodes(hosts, far, near.device))
        .chain([affected])
        .map(span_of);
    let slack = hosts.slack(near.host, far);
    TroubledTime {
        span: span_of(affected),
        is_stall: matches!(
            affected.symptom,
            Symptom::Stall { .. } | Symptom::PathDown { .. } | Symptom::Outage
        ),
        tracks: near.tracks(),
        disturbed: spans.map(|span| span.padded(slack)).collect(),
    }
}

fn serving(hosts: &Recordings, end: &ControllerMatch, device: &Device) -> ServingHost {
    let ports: BTreeSet<_> =
        end.controllers.iter().flat_map(|served| &served.initiator.ports).cloned().into_set();
    let disks = backing(end, device).map(|backing| backing.disks.clone()).unwrap_or_default();
    ServingHost { host: hosts.id(end.host), ports: ports.into_iter().collect(), disks }
}

/// The host that served a path of `host` during `span`.
pub fn serving_host(
    hosts: &Recordings,
    host: usize,
    device: &Device,
    span: EpochSpan,
) -> Option<ServingHost> {
    let pairing = NearEnd::of(hosts, host, device).pair(hosts, span).ok()?;
    Some(serving(hosts, pairing.ends.first()?, device))
}

/// A target that was quick clears itself only if the two ends compared the same seconds. They did not if
/// it served commands that the path never sent. And if the clocks could not be lined up, trouble of the
/// target's own at another time may be this very trouble.
fn are_clocks_in_doubt(hosts: &Recordings, near: &NearEnd, end: &ControllerMatch) -> bool {
    let slack = hosts.slack(near.host, end.host);
    let is_unmatched = |theirs: &HostFinding| {
        episodes(hosts, near.host, near.device)
            .all(|ours| span_of(ours).padded(slack).overlap(span_of(theirs)) <= 0.0)
    };
    let is_lined_up = hosts.clocks[near.host].group == hosts.clocks[end.host].group;
    !end.has_fallen_too || !is_lined_up && episodes(hosts, end.host, near.device).any(is_unmatched)
}

fn split_at(
    hosts: &Recordings,
    near: &NearEnd,
    end: &ControllerMatch,
    affected: &HostFinding,
) -> Result<Split, Unjoined> {
    let trouble = trouble(hosts, near, affected, end.host);
    let span = hosts.runs[end.host].traffic.recorded(trouble.span).ok_or(Unjoined::NotRecorded(end.host))?;
    let slack = hosts.slack(near.host, end.host);
    let disks = disks(hosts, end, backing(end, near.device).as_deref(), span);
    let mut split = EndComparison { trouble: &trouble, end, span, slack, disks }.split()?;
    if split.side == Side::Wire {
        // A target whose recording ends before the command does may yet have held it.
        let is_cut_off = trouble.is_stall && span.length() < trouble.span.length() - slack;
        let is_seen =
            split.device.value >= Nanos::SECOND && end.controllers.iter().all(|each| each.knows_pending);
        if is_cut_off && !is_seen {
            return Err(Unjoined::NotRecorded(end.host));
        }
        if are_clocks_in_doubt(hosts, near, end) {
            return Err(Unjoined::Clocks(end.host));
        }
        let (ours, theirs) = (hosts.clocks[near.host], hosts.clocks[end.host]);
        if ours.group != theirs.group && ours.error.zip(theirs.error).is_none() {
            split.confidence = split.confidence.min(Confidence::Likely);
        }
    }
    Ok(split)
}

/// Compares an affected path of `host` with its target.
pub fn measure(hosts: &Recordings, host: usize, affected: &HostFinding) -> Result<TargetEndpoint, Unjoined> {
    let near = NearEnd::of(hosts, host, &affected.device);
    let Pairing { ends, joined_by } = near.pair(hosts, span_of(affected))?;
    let splits: Vec<_> = ends.iter().map(|end| split_at(hosts, &near, end, affected)).collect();
    // Round-robin paths have equal counts, but only one of their controllers has the stuck command.
    let has_stuck_command = |split: &Split| (split.side, split.measure) == (Side::Target, Measure::Longest);
    let holder = splits.iter().position(|split| split.as_ref().is_ok_and(has_stuck_command));
    let chosen = holder.unwrap_or(0);
    let best = ends.get(chosen).ok_or(Unjoined::NoTarget)?;
    let mut split = splits[chosen].clone()?;
    if holder.is_none() && splits.iter().flatten().any(|other| other.side != split.side) {
        return Err(Unjoined::Ambiguous);
    }
    if joined_by == JoinedBy::Counts {
        split.confidence = split.confidence.min(Confidence::Likely);
    }
    if split.side == Side::Target && ends.iter().any(|end| !hosts.are_one_machine(end.host, best.host)) {
        split.confidence = Confidence::Possible;
    }
    let target = serving(hosts, best, near.device);
    let signal = (split.side == Side::Wire).then(|| {
        let delay = PathDelay::of(&trouble(hosts, &near, affected, best.host), affected.lost_time);
        signal(near.device, &target, &hosts.runs[best.host].traffic, &delay, hosts.slack(host, best.host))
    });
    let backing = backing(best, near.device);
    Ok(TargetEndpoint {
        host: target.host,
        joined_by,
        ports: target.ports,
        backing,
        split,
        signal: signal.flatten(),
    })
}
