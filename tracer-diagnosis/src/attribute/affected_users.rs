//! The tenants or initiators whose requests were slow.

use nvmelag_core::model::Nanos;
use nvmelag_core::order::OrderBy;

use super::against_baseline::AgainstBaseline;
use crate::finding::{Change, Evidence};
use crate::measure::{Flow, Use, User, is_stall};
use crate::params::attribute::{MOST_NAMED, SLOWER, TAIL};

/// A flow with its usual mean latency, if that is known.
pub type AffectedUser<'a> = (&'a Flow, &'a Use, Option<Nanos>);

fn has_suffered(against: &AgainstBaseline, (flow, used, usual): AffectedUser) -> bool {
    let Some(loss) = against.loss_of(flow.1) else {
        let is_over_objective = against
            .episode
            .missed_objective
            .as_ref()
            .is_some_and(|miss| used.slowest > miss.objective.latency);
        return is_stall(used.slowest) || is_over_objective;
    };
    let normal = &loss.degraded.normal;
    let is_slower = used.mean().0 as f64 >= SLOWER * usual.map_or(normal.mean_ns(), |usual| usual.0 as f64);
    let is_in_tail = !loss.degraded.is_shifted
        && !loss.degraded.is_tenant_slowdown
        && used.slowest >= normal.p99.times(TAIL).max(against.delay());
    is_slower || is_in_tail || is_stall(used.slowest)
}

pub fn of<'a>(against: &AgainstBaseline<'a>) -> Vec<AffectedUser<'a>> {
    let own = against.window.users.0.iter().filter(|(_, used)| used.is_own);
    let all = own.map(|(flow, used)| (flow, used, against.episode.usual.users.mean(flow, used)));
    all.filter(|&each| has_suffered(against, each)).collect()
}

/// Each user once, those that lost the most time first. The root cgroup alone says nothing.
pub fn evidence(mut affected_users: Vec<AffectedUser>) -> Vec<Evidence> {
    let lost = |(_, used, usual): &AffectedUser| {
        used.seconds - usual.unwrap_or_default().seconds() * used.count as f64
    };
    affected_users.retain(|(flow, ..)| flow.0.id().is_some());
    if affected_users
        .iter()
        .all(|(flow, ..)| matches!(&flow.0, User::Tenant(cgroup) if cgroup.as_str() == "/"))
    {
        return Vec::new();
    }
    affected_users.order_by(|a, b| a.0.0.cmp(&b.0.0).then(lost(b).total_cmp(&lost(a))));
    affected_users.dedup_by(|a, b| a.0.0 == b.0.0);
    affected_users.order_by(|a, b| lost(b).total_cmp(&lost(a)));
    let named =
        affected_users.iter().take(MOST_NAMED).map(|&((user, op), used, normal)| Evidence::AffectedUser {
            party: used.party(user),
            op: *op,
            mean: Change { value: used.mean(), normal },
        });
    named.chain((affected_users.len() > MOST_NAMED).then_some(Evidence::MoreAffectedUsers)).collect()
}
