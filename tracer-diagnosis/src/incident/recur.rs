//! Trouble that comes back is still one incident.

use std::collections::HashMap;
use std::mem::discriminant;

use jiff::Timestamp;
use nvmelag_core::model::{Cause, Nanos};

use crate::detect::Storm;
use crate::finding::{Evidence, HostFinding, Recurrence, Relation, Symptom};
use crate::measure::User;
use crate::params::incident::{EVEN, LEAST_BEATS, SOON};

/// The usual time between starts, if it is steady.
fn period(starts: &[Timestamp]) -> Option<Nanos> {
    let mut gaps: Vec<Nanos> = starts.windows(2).map(|pair| Nanos::between(pair[0], pair[1])).collect();
    gaps.sort();
    let is_steady =
        starts.len() >= LEAST_BEATS && gaps[gaps.len() - 1] <= gaps[0].times(1.0 + EVEN) + Nanos::SECOND;
    is_steady.then(|| gaps[gaps.len() / 2])
}

/// The worst of them stands for all, over their whole time. They are in order, and at least one.
pub fn fold(times: Vec<HostFinding>) -> Option<HostFinding> {
    let starts: Vec<Timestamp> = times.iter().map(|each| each.start).collect();
    let mut all = merge(times)?;
    if starts.len() > 1 {
        all.evidence
            .insert(0, Evidence::Recurrence(Recurrence { count: starts.len(), period: period(&starts) }));
    }
    Some(all)
}

/// The same for troubles that are no recurrence of one another.
pub fn merge(times: Vec<HostFinding>) -> Option<HostFinding> {
    let start = times.iter().map(|each| each.start).min()?;
    let end = times.iter().map(|each| each.end).max()?;
    let ongoing = times.iter().any(|each| each.ongoing);
    let is_idle = times.iter().max_by_key(|each| (each.is_seen_now(), each.end))?.is_idle;
    let lost_time = times.iter().map(|each| each.lost_time).sum();
    let severity = times.iter().map(|each| each.severity).max()?;
    if times.len() == 1 {
        return times.into_iter().next();
    }
    let mut worst = times.iter().max_by(|a, b| a.lost_time.total_cmp(&b.lost_time))?.clone();
    // A stall is told by the longest request, which need not be of the time that lost the most.
    let stall = |each: &HostFinding| match each.symptom {
        Symptom::Stall { longest, .. } => Some(longest),
        _ => None,
    };
    if stall(&worst).is_some() {
        worst.symptom = times.iter().max_by_key(|each| stall(each))?.symptom.clone();
    }
    Some(HostFinding { start, end, ongoing, is_idle, severity, lost_time, ..worst })
}

/// Joins a device's episodes of one cause and symptom that follow closely or at a steady pace.
/// Storms are left alone, since each has its own start and end, and so is what a host has joined already.
pub fn join(mut all: Vec<HostFinding>, storms: &[Storm]) -> Vec<HostFinding> {
    all.sort_by_key(|each| each.start);
    let mut joined = Vec::new();
    let mut alike: HashMap<_, Vec<HostFinding>> = HashMap::new();
    for each in all {
        if each.cause() == Cause::PfcStorm || each.is_reported() {
            joined.push(each);
            continue;
        }
        // Who stayed quick says where the fault is, and two faults in different places are two.
        let place = [Relation::SameConnection, Relation::OtherPath]
            .map(|relation| each.healthy_peers.has(relation) && each.cause() == Cause::FabricOrTarget);
        let side = each.side.map(|(cause, _)| cause as usize);
        let blamed = each
            .symptom
            .limited()
            .or_else(|| each.evidence.iter().find_map(Evidence::surging_user))
            .and_then(User::id);
        let device = (each.host, each.device.name.clone(), each.device.nsid);
        let target = each.endpoint().map(|endpoint| endpoint.host);
        let storm =
            storms.iter().position(|storm| Some(storm.host) == target && storm.span.overlaps(each.span()));
        let cause = (each.cause() as usize, each.follows_admin_command());
        let key = (device, cause, discriminant(&each.symptom), place, side, blamed, storm);
        alike.entry(key).or_default().push(each);
    }
    for times in alike.into_values() {
        let starts: Vec<Timestamp> = times.iter().map(|each| each.start).collect();
        if period(&starts).is_some() {
            joined.extend(fold(times));
            continue;
        }
        let runs = times.chunk_by(|earlier, later| Nanos::between(earlier.end, later.start) <= SOON);
        joined.extend(runs.filter_map(|run| fold(run.to_vec())));
    }
    // The order of a hash map must not show in the result.
    joined.sort_by_cached_key(|each| {
        (
            each.start,
            each.host,
            each.device.name.clone(),
            each.device.nsid,
            each.cause(),
            each.symptom.limited().cloned(),
        )
    });
    joined
}
