//! The rule about a tenant or an initiator that got in the way of the others.
//!
//! To be named, it must have begun to do much more just as the trouble began, have done enough to matter,
//! and have slowed somebody else who asked for no more than before.

use std::collections::BTreeMap;

use nvmelag_core::model::{Cause, Op, Stage};
use nvmelag_core::order::OrderBy;

use super::affected_users::AffectedUser;
use super::against_baseline::AgainstBaseline;
use super::case::Case;
use super::hypothesis::{Basis, Hypothesis};
use super::{affected_users, workload};
use crate::baseline::Surge;
use crate::finding::Evidence;
use crate::measure::{Party, User};
use crate::params::attribute::{
    AS_MUCH, FLOODS, HEAVY_SHARE, HEAVY_WORK, LARGE_NEIGHBOUR_BYTES, LARGER, LOAD_THROUGHOUT, MOST_OF_IT,
};

/// The fewest users that brought most of the added work, the heaviest first.
fn heaviest<'a>(surge: &Surge<'a>) -> Vec<&'a User> {
    let mut by_user: BTreeMap<&User, f64> = BTreeMap::new();
    for &(flow, _, added) in &surge.flows {
        *by_user.entry(&flow.0).or_default() += added;
    }
    let mut wanted = MOST_OF_IT * by_user.values().sum::<f64>();
    let mut users: Vec<(&User, f64)> = by_user.into_iter().collect();
    users.order_by(|a, b| b.1.total_cmp(&a.1));
    let mut heaviest = Vec::new();
    for (user, added) in users {
        if wanted <= 0.0 {
            break;
        }
        heaviest.push(user);
        wanted -= added;
    }
    heaviest
}

/// The one user, or the job or host that they all belong to and that no victim does.
fn culprit(heaviest: &[&User], surge: &Surge, victims: &[AffectedUser]) -> Option<Party> {
    let (&first, rest) = heaviest.split_first()?;
    let user = rest.iter().try_fold(first.clone(), |shared, other| shared.shared_with(other))?;
    let is_within = |other: &User| user.shared_with(other).as_ref() == Some(&user);
    if user.id().is_none() || !rest.is_empty() && victims.iter().any(|(flow, ..)| is_within(&flow.0)) {
        return None;
    }
    let own = surge.flows.iter().find(|(flow, ..)| flow.0 == user);
    Some(Party { tenant: own.and_then(|(_, used, _)| used.tenant.clone()), user })
}

/// Writes and large requests can slow a device as a whole. Like requests only take their turn, so a device
/// that they flood gets as much done as before, and one that gets less done has slowed.
fn is_enough(against: &AgainstBaseline, surge: &Surge, victims: &[AffectedUser]) -> bool {
    let usual = &against.episode.usual.users;
    let (&(_, op), used, _) = surge.flows[0];
    let is_heavier = victims.iter().any(|((_, own_op), own, _)| {
        op != Op::Read && op != *own_op
            || used.mean_size() > LARGE_NEIGHBOUR_BYTES.max(LARGER * own.mean_size())
    });
    let floods = surge.depth_share >= FLOODS;
    if is_heavier {
        let own: f64 = victims.iter().map(|(flow, ..)| usual.work_of(flow)).sum();
        return floods || surge.net_work >= (HEAVY_SHARE * own).min(HEAVY_WORK);
    }
    floods && against.window.users.work() / against.window.seconds() >= AS_MUCH * usual.work()
}

fn surging_user(against: &AgainstBaseline) -> Option<Hypothesis> {
    let (episode, window) = (against.episode, against.window);
    let surge = episode.usual.users.surge(&window.users, window.seconds())?;
    let heaviest = heaviest(&surge);
    let mut victims = affected_users::of(against);
    victims.retain(|(flow, _, usual)| usual.is_some() && !surge.has(flow) && !heaviest.contains(&&flow.0));
    let (flow, ..) = surge.flows[0];
    let presence = episode.surged(flow);
    let is_timely = presence.is_from_onset && episode.coverage(presence) >= LOAD_THROUGHOUT;
    if victims.is_empty() || !is_timely || !is_enough(against, &surge, &victims) {
        return None;
    }
    let op = flow.1;
    let theirs = || surge.flows.iter().filter(|(flow, ..)| flow.1 == op && heaviest.contains(&&flow.0));
    let evidence = Evidence::Surge {
        party: culprit(&heaviest, &surge, &victims),
        op,
        rate: theirs().map(|(_, used, _)| used.count as f64).sum::<f64>() / window.seconds(),
        bytes_per_second: theirs().map(|(_, used, _)| used.bytes as f64).sum::<f64>() / window.seconds(),
    };
    Some(Hypothesis::inferred(Cause::Interference, Basis::OtherIo, 1.0, vec![evidence]))
}

/// The affected users, without the one that caused it: a flood is slow too.
pub fn affected_users_but(against: &AgainstBaseline, culprit: Option<&User>) -> Vec<Evidence> {
    let mut all = affected_users::of(against);
    if let Some(culprit) = culprit {
        // A victim may be below the culprit in the tree of cgroups, but then it has a usual latency.
        all.retain(|(flow, _, usual)| {
            flow.0 != *culprit && (usual.is_some() || culprit.shared_with(&flow.0).as_ref() != Some(culprit))
        });
    }
    affected_users::evidence(all)
}

/// Behind a scheduler or without a tag, the victims wait in the submit stage.
pub fn interference(case: &Case) -> Option<Hypothesis> {
    let found = surging_user(&case.against).or_else(|| workload::other_io(&case.against))?;
    Some(found.in_stages(&[Stage::Submit, Stage::Device]))
}
