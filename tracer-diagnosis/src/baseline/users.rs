//! What each tenant or initiator usually does, and so who has begun to do more.
//!
//! A slower device gets less done for everybody, or as much. So a user that gets several times more done
//! than ever before has changed by itself, while one that is merely the busiest has not.

use std::collections::BTreeMap;

use nvmelag_core::model::Nanos;
use nvmelag_core::order::{IntoOrdered, OrderBy};

use super::average::Average;
use crate::measure::{Flow, Use, Users};
use crate::params::baseline::{
    LARGER, LEAST_USER_INTERVALS, LEAST_USER_REQUESTS, MORE_DONE, MOST_REMEMBERED, PEAK_KEPT, SURGE,
};

/// An amount a second, over the calm intervals.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Level {
    average: Average,
    latest: f64,
    /// The most that it has been for two calm intervals in a row.
    peak: f64,
}

impl Level {
    fn add(&mut self, value: f64) {
        self.average.add(value);
        self.peak = (self.peak * PEAK_KEPT).max(value.min(self.latest));
        self.latest = value;
    }

    /// What is known to do no harm.
    fn harmless(&self) -> f64 {
        self.average.value().max(self.peak)
    }
}

/// One user's calm intervals, of one operation.
#[derive(Clone, Debug, Default, PartialEq)]
struct UsualUse {
    work: Level,
    depth: Level,
    /// Logarithms, over the intervals in which it had requests.
    mean: Average,
    size: Average,
    intervals: u64,
    requests: u64,
}

/// The users that have begun to do more.
pub struct Surge<'a> {
    /// Each with the work a second that it has added, the most first.
    pub flows: Vec<(&'a Flow, &'a Use, f64)>,
    /// The work a second that they have added, less that of those who have left: jobs come and go.
    pub net_work: f64,
    /// Their share of the requests in flight.
    pub depth_share: f64,
}

impl Surge<'_> {
    pub fn has(&self, flow: &Flow) -> bool {
        self.flows.iter().any(|(surging, ..)| *surging == flow)
    }
}

/// It is not stored, since cgroups do not outlast their jobs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UsualUsers {
    intervals: u64,
    flows: BTreeMap<Flow, UsualUse>,
}

impl UsualUsers {
    /// Takes a calm interval of this many seconds.
    pub fn learn(&mut self, users: &Users, seconds: f64) {
        if users.0.is_empty() {
            return;
        }
        let never = Level { average: Average::of_zeroes(self.intervals), ..Level::default() };
        for flow in users.0.keys() {
            if !self.flows.contains_key(flow) {
                self.flows
                    .insert(flow.clone(), UsualUse { work: never, depth: never, ..UsualUse::default() });
            }
        }
        for (flow, usual) in &mut self.flows {
            let used = users.0.get(flow);
            usual.work.add(used.map_or(0.0, |used| used.work(flow.1) / seconds));
            usual.depth.add(used.map_or(0.0, |used| used.seconds / seconds));
            if let Some(used) = used {
                usual.mean.add((used.mean().0 as f64).ln_1p());
                usual.size.add(used.mean_size().ln_1p());
                usual.intervals += 1;
                usual.requests = usual.requests.saturating_add(used.count);
            }
        }
        self.intervals += 1;
        if self.flows.len() > MOST_REMEMBERED {
            let mut all: Vec<_> = std::mem::take(&mut self.flows).into_iter().collect();
            all.order_by(|a, b| b.1.work.harmless().total_cmp(&a.1.work.harmless()));
            self.flows = all.into_iter().take(MOST_REMEMBERED * 3 / 4).into_map();
        }
    }

    /// The work a second of one flow.
    pub fn work_of(&self, flow: &Flow) -> f64 {
        self.flows.get(flow).map_or(0.0, |usual| usual.work.average.value())
    }

    /// The work a second of all.
    pub fn work(&self) -> f64 {
        self.flows.values().map(|usual| usual.work.average.value()).sum()
    }

    /// The usual mean latency of requests like these.
    pub fn mean(&self, flow: &Flow, used: &Use) -> Option<Nanos> {
        let usual = self.flows.get(flow)?;
        let is_known = usual.intervals >= LEAST_USER_INTERVALS && usual.requests >= LEAST_USER_REQUESTS;
        let is_alike = used.mean_size() <= LARGER * usual.size.value().exp();
        (is_known && is_alike).then(|| Nanos(usual.mean.value().exp() as u64))
    }

    fn has_surged(&self, flow: &Flow, used: &Use, seconds: f64) -> bool {
        let Some(usual) = self.flows.get(flow) else { return true };
        let work = used.work(flow.1) / seconds;
        work >= SURGE * usual.work.harmless()
            || work >= MORE_DONE * usual.work.harmless()
                && used.seconds / seconds >= SURGE * usual.depth.harmless()
    }

    /// `None` if nobody has surged, or if there is no past to tell that by.
    pub fn surge<'a>(&self, users: &'a Users, seconds: f64) -> Option<Surge<'a>> {
        if self.intervals < LEAST_USER_INTERVALS {
            return None;
        }
        let surging = users.0.iter().filter(|(flow, used)| self.has_surged(flow, used, seconds));
        let mut flows: Vec<_> = surging
            .map(|(flow, used)| (flow, used, used.work(flow.1) / seconds - self.work_of(flow)))
            .collect();
        flows.order_by(|a, b| b.2.total_cmp(&a.2));
        let op = flows.first()?.0.1;
        // A tenant that gets a row of its own leaves the row of all the rest.
        let left = self.flows.keys().filter(|flow| flow.1 == op).map(|flow| match users.0.get(flow) {
            None => self.work_of(flow),
            Some(used) if flow.0.id().is_none() => (self.work_of(flow) - used.work(op) / seconds).max(0.0),
            Some(_) => 0.0,
        });
        let added: f64 = flows.iter().map(|(.., added)| added).sum();
        let net_work = added - left.sum::<f64>();
        let depth_share =
            flows.iter().map(|(_, used, _)| used.seconds).sum::<f64>() / users.seconds().max(1e-9);
        (net_work >= added / 2.0).then_some(Surge { flows, net_work, depth_share })
    }
}
