//! Trouble that comes back is still one incident.

use std::collections::HashMap;
use std::mem::discriminant;

use jiff::Timestamp;

use crate::analysis::diagnose::evidence::{Evidence, Relation, Symptom};
use crate::analysis::diagnose::incident::Affected;
use crate::analysis::diagnose::users::User;
use crate::model::{Cause, Nanos};

/// What comes back within this time never really left.
const SOON: Nanos = Nanos::secs(30);
/// Three or more whose starts are evenly spaced, within this share and a second, have a rhythm.
const EVEN: f64 = 0.2;
const LEAST_BEATS: usize = 3;
/// Of the episodes that are told as one, this many are also kept apart.
const MOST_KEPT: usize = 64;

/// The usual time between starts, if it is steady.
fn period(starts: &[Timestamp]) -> Option<Nanos> {
    let mut gaps: Vec<Nanos> = starts.windows(2).map(|pair| Nanos::between(pair[0], pair[1])).collect();
    gaps.sort();
    let is_steady =
        starts.len() >= LEAST_BEATS && gaps[gaps.len() - 1] <= gaps[0].times(1.0 + EVEN) + Nanos::SECOND;
    is_steady.then(|| gaps[gaps.len() / 2])
}

/// The worst of them stands for all, over their whole time. They are in order, and at least one.
pub fn fold(times: Vec<Affected>) -> Option<Affected> {
    let starts: Vec<Timestamp> = times.iter().map(|each| each.start).collect();
    let mut all = span(times)?;
    if starts.len() > 1 {
        all.evidence.insert(0, Evidence::Recurrence { count: starts.len(), period: period(&starts) });
    }
    Some(all)
}

/// The same for troubles that are no recurrence of one another.
pub fn span(times: Vec<Affected>) -> Option<Affected> {
    let start = times.iter().map(|each| each.start).min()?;
    let end = times.iter().map(|each| each.end).max()?;
    let ongoing = times.iter().any(|each| each.ongoing);
    let is_idle = times.iter().max_by_key(|each| (each.is_seen_now(), each.end))?.is_idle;
    let lost_time = times.iter().map(|each| each.lost_time).sum();
    if times.len() == 1 {
        return times.into_iter().next();
    }
    let mut worst = times.iter().max_by(|a, b| a.lost_time.total_cmp(&b.lost_time))?.clone();
    // A stall is told by the longest request, which need not be of the time that lost the most.
    let stall = |each: &Affected| match each.symptom {
        Symptom::Stall { longest, .. } => Some(longest),
        _ => None,
    };
    if stall(&worst).is_some() {
        worst.symptom = times.iter().max_by_key(|each| stall(each))?.symptom.clone();
    }
    let singly = |each: Affected| if each.episodes.is_empty() { vec![each] } else { each.episodes };
    let mut episodes: Vec<Affected> = times.into_iter().flat_map(singly).collect();
    episodes.sort_by(|a, b| b.lost_time.total_cmp(&a.lost_time));
    episodes.truncate(MOST_KEPT);
    episodes.sort_by_key(|each| each.start);
    Some(Affected { start, end, ongoing, is_idle, lost_time, episodes, ..worst })
}

/// Joins a device's episodes of one cause and symptom that follow closely or at a steady pace.
/// Storms are left alone: each has its own start and end on its port.
pub fn join(mut all: Vec<Affected>) -> Vec<Affected> {
    all.sort_by_key(|each| each.start);
    let mut joined = Vec::new();
    let mut alike: HashMap<_, Vec<Affected>> = HashMap::new();
    for each in all {
        if each.cause() == Cause::PfcStorm {
            joined.push(each);
            continue;
        }
        // Who stayed quick says where the fault is, and two faults in different places are two.
        let place = [Relation::SameConnection, Relation::OtherPath]
            .map(|relation| each.witnesses.has(relation) && each.cause() == Cause::FabricOrTarget);
        let side = each.side.map(|(cause, _)| cause as usize);
        let blamed = each
            .symptom
            .limited()
            .or_else(|| each.evidence.iter().find_map(Evidence::greedy))
            .and_then(User::id);
        let device = (each.device.name.clone(), each.device.nsid);
        let cause = (each.cause() as usize, each.follows_admin_command());
        let key = (device, cause, discriminant(&each.symptom), place, side, blamed);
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
            each.device.name.clone(),
            each.device.nsid,
            each.cause(),
            each.symptom.limited().cloned(),
        )
    });
    joined
}
