//! Makes incidents of episodes that overlap in time and share something, so that each is told once.

mod link;
mod locate;
pub mod recur;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use self::link::SLACK;
use self::locate::Sufferers;
use super::evidence::{Change, Evidence, Symptom};
use super::incident::{Affected, Culprit, Incident};
use super::rules::Shares;
use super::storms::Storm;
use crate::analysis::report::{CauseShare, CulpritKind};
use crate::model::{Cause, Confidence, Direction, Nanos};

/// A newcomer to a group is compared with no more than this many of its members, first and last.
const MEMBERS_ASKED: usize = 32;
/// How many kinds of witness an incident lists.
const WITNESSES_SHOWN: usize = 2;
/// The share that the other of the fabric and the target keeps when the choice is only possible.
const DOUBT: f64 = 0.4;

/// Groups things of which `are_one` holds, directly or through others. They come in the order of their starts.
fn group<T>(
    all: Vec<T>,
    span: fn(&T) -> (Timestamp, Timestamp),
    are_one: impl Fn(&T, &T) -> bool,
) -> Vec<Vec<T>> {
    let mut closed = Vec::new();
    // Each with the latest end of its members.
    let mut open: Vec<(Timestamp, Vec<T>)> = Vec::new();
    for each in all {
        let (start, mut end) = span(&each);
        closed.extend(open.extract_if(.., |(end, _)| SLACK.after(*end) < start).map(|(_, members)| members));
        let is_linked = |members: &[T]| {
            let asked = members
                .iter()
                .take(MEMBERS_ASKED)
                .chain(members.iter().skip(MEMBERS_ASKED).rev().take(MEMBERS_ASKED));
            asked.into_iter().any(|member| are_one(member, &each))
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

fn group_episodes(mut all: Vec<Affected>, are_one: fn(&Affected, &Affected) -> bool) -> Vec<Vec<Affected>> {
    all.sort_by_key(|each| each.start);
    group(all, |each| (each.start, each.end), are_one)
}

/// Each device once, worst first. The namespaces of a subsystem that this host serves share its name.
fn by_device(mut members: Vec<Affected>) -> Vec<Affected> {
    members.sort_by_key(|each| each.start);
    let mut devices: BTreeMap<String, BTreeMap<_, Vec<Affected>>> = BTreeMap::new();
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
    let mut affected: Vec<Affected> = parts.filter_map(recur::span).collect();
    affected.sort_by(|a, b| b.lost_time.total_cmp(&a.lost_time));
    affected
}

/// Among the causes of several devices, the one that explains the others comes first.
fn leading_cause(affected: &[Affected]) -> Option<CauseShare> {
    let explains_others = [
        Cause::PfcStorm,
        Cause::PathFailover,
        Cause::Interference,
        Cause::LostInterrupt,
        Cause::Target,
        Cause::PfcCongestion,
        Cause::FabricLoss,
    ];
    explains_others
        .into_iter()
        .find_map(|cause| affected.iter().map(|each| each.causes[0]).find(|first| first.cause == cause))
}

/// The causes of all, each device's weighted by the time that it lost. `instead` rewrites some.
fn causes(affected: &[Affected], instead: impl Fn(Cause) -> Option<(Cause, Confidence)>) -> Vec<CauseShare> {
    let weight = |each: &Affected| each.lost_time.max(1e-9);
    let all: f64 = affected.iter().map(weight).sum();
    let leading = leading_cause(affected);
    let mut shares = Shares::default();
    for each in affected {
        for (place, own) in each.causes.iter().enumerate() {
            let share = own.share * weight(each) / all;
            if let Some(leading) = leading.filter(|_| place == 0) {
                shares.add(leading.cause, share, leading.confidence);
            } else if let Some((cause, confidence)) = instead(own.cause) {
                let doubt = if confidence == Confidence::Possible { DOUBT } else { 0.0 };
                shares.add(cause, share * (1.0 - doubt), confidence);
                shares.add(own.cause, share * doubt, Confidence::Possible);
            } else {
                shares.add(own.cause, share, own.confidence);
            }
        }
    }
    shares.ranked()
}

fn incident(mut affected: Vec<Affected>, causes: Vec<CauseShare>) -> Option<Incident> {
    let CauseShare { cause, confidence, .. } = *causes.first()?;
    // Those that only felt the consequences do not say where the fault is, and are named last.
    let is_direct = |each: &Affected| {
        let is_cause = each.cause() == cause || cause != Cause::PathFailover && cause != Cause::Target;
        is_cause && !each.device.is_dm_multipath()
    };
    let has_direct = affected.iter().any(|each| each.cause() == cause);
    affected.sort_by_key(|each| (each.device.is_dm_multipath(), has_direct && !is_direct(each)));
    let is_like_first = |each: &Affected| {
        each.cause() == affected[0].cause()
            && each.device.is_dm_multipath() == affected[0].device.is_dm_multipath()
    };
    let direct = affected.iter().take_while(|each| is_like_first(each) || is_direct(each)).count();
    let witnesses = affected.first()?.witnesses.evidence().take(WITNESSES_SHOWN);
    Some(Incident {
        start: affected.iter().map(|each| each.start).min()?,
        end: affected.iter().map(|each| each.end).max()?,
        // One that fell idle while the worst recovered does not keep the incident open.
        ongoing: affected[0].ongoing || affected.iter().any(Affected::is_seen_now),
        cause,
        confidence,
        causes,
        quarantined: false,
        culprit: Sufferers(&affected[..direct]).culprit(cause),
        evidence: witnesses.filter(|_| !affected[0].symptom.is_standing()).collect(),
        affected,
    })
}

fn of_group(members: Vec<Affected>) -> Option<Incident> {
    let affected = by_device(members);
    let side = Sufferers(&affected).fabric_or_target();
    let causes = causes(&affected, |cause| side.filter(|_| cause == Cause::FabricOrTarget));
    incident(affected, causes)
}

/// Takes out the episodes that were of the whole host, and makes incidents of those.
fn take_host_wide(all: &mut Vec<Affected>) -> Vec<Incident> {
    let candidates = all.extract_if(.., |each| link::may_be_the_host(each, each)).collect();
    let mut incidents = Vec::new();
    for members in group_episodes(candidates, link::may_be_the_host) {
        let Some(confidence) = Sufferers(&members).are_everything() else {
            all.extend(members);
            continue;
        };
        let affected = by_device(members);
        let is_unexplained = |cause| matches!(cause, Cause::LocalDevice | Cause::FabricOrTarget);
        let causes =
            causes(&affected, |cause| is_unexplained(cause).then_some((Cause::HostCompletion, confidence)));
        incidents.extend(incident(affected, causes));
    }
    incidents
}

fn of_storms(mut storms: Vec<Storm>, members: Vec<Affected>) -> Option<Incident> {
    // A source is to blame before any victim.
    storms
        .sort_by_key(|storm| (storm.lane.direction != Direction::Tx, std::cmp::Reverse(storm.pause.paused)));
    let affected = by_device(members);
    let proven = CauseShare { cause: Cause::PfcStorm, share: 1.0, confidence: Confidence::Proven };
    let causes = if affected.is_empty() { vec![proven] } else { causes(&affected, |_| None) };
    let evidence = storms.iter().map(|storm| Evidence::Pause {
        port: storm.port.clone(),
        lane: storm.lane,
        pause: storm.pause,
        share: storm.pause.paused.map(|paused| Change {
            value: paused.share_of(Nanos::between(storm.start, storm.end)).min(1.0),
            normal: None,
        }),
    });
    let initiators: BTreeSet<_> = storms.iter().flat_map(|storm| &storm.initiators).cloned().collect();
    let initiators = (!initiators.is_empty()).then(|| Evidence::Initiators(initiators.into_iter().collect()));
    Some(Incident {
        start: storms.iter().map(|storm| storm.start).chain(affected.iter().map(|each| each.start)).min()?,
        end: storms.iter().map(|storm| storm.end).chain(affected.iter().map(|each| each.end)).max()?,
        ongoing: storms.iter().any(|storm| storm.ongoing) || affected.iter().any(|each| each.ongoing),
        cause: causes[0].cause,
        confidence: causes[0].confidence,
        causes,
        quarantined: storms.iter().any(|storm| storm.quarantined),
        culprit: Some(Culprit { kind: CulpritKind::Port, name: storms.first()?.port.clone() }),
        evidence: evidence.chain(initiators).collect(),
        affected,
    })
}

/// Takes out the episodes that a storm caused. Lanes that storm at the same time are one storm.
fn take_storms(all: &mut Vec<Affected>, mut storms: Vec<Storm>) -> Vec<Incident> {
    storms.sort_by_key(|storm| storm.start);
    let begin_together =
        |a: &Storm, b: &Storm| b.start <= a.end && Nanos::between(a.start, b.start) <= SLACK.times(5.0);
    let mut incidents = Vec::new();
    for storms in group(storms, |storm| (storm.start, storm.end), begin_together) {
        let is_hit = |each: &mut Affected| {
            let hits = |storm: &Storm| {
                each.device.ports.contains(&storm.port)
                    && each.start <= SLACK.after(storm.end)
                    && storm.start <= each.end
            };
            each.cause() == Cause::PfcStorm && storms.iter().any(hits)
        };
        let members = all.extract_if(.., is_hit).collect();
        incidents.extend(of_storms(storms, members));
    }
    incidents
}

/// A storm that hurts threatens the whole fabric, and a lost path all redundancy. After those, by time
/// lost, with limits and full queues last: they may last for ever, and must not push a spike out of sight.
fn rank(incidents: &mut [Incident]) {
    let class = |incident: &Incident| match (incident.cause, incident.affected.first()) {
        (Cause::PfcStorm, Some(_)) => 5,
        (Cause::PathFailover, _) => 4,
        (_, Some(worst)) if worst.symptom.limited().is_some() => 1,
        (_, Some(worst)) if worst.symptom.is_ceiling() => 0,
        (_, Some(_)) => 3,
        (_, None) => 2,
    };
    incidents.sort_by(|a, b| {
        class(b).cmp(&class(a)).then(b.lost_time().total_cmp(&a.lost_time())).then(b.start.cmp(&a.start))
    });
}

/// Most important first.
pub fn incidents(episodes: Vec<Affected>, storms: Vec<Storm>) -> Vec<Incident> {
    let mut rest = recur::join(episodes);
    let mut incidents = take_storms(&mut rest, storms);
    incidents.extend(take_host_wide(&mut rest));
    incidents.extend(group_episodes(rest, link::are_one).into_iter().filter_map(of_group));
    rank(&mut incidents);
    incidents
}
