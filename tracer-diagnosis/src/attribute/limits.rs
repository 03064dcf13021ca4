//! Tenants that a cgroup's `io.max` holds back.
//!
//! That wait comes before every stamp, and the device is as quick as ever. So the sign of it is a rate that
//! stays at the limit. Where a probe counts the bios that were held, that proves it, and also clears a tenant
//! that paces itself just below its limit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use nvmelag_core::model::{
    Cause, Cgroup, Confidence, Device, Interval, IoLimit, Merge, Nanos, Op, TenantActivity,
};
use nvmelag_core::order::IntoOrdered;

use super::affected_users;
use crate::finding::{Change, Evidence, HostFinding, Limit, LimitUnit, Shares, Symptom};
use crate::measure::{Party, Use, User, Users};
use crate::params::attribute::{
    AT_LIMIT, AT_LIMIT_IF_HELD, BEYOND_LIMIT, LEAST_INTERVALS, LEAST_REQUESTS, LONG_ENOUGH, MOST_FOLLOWED,
    MOSTLY_HELD, OVER_AFTER,
};
use crate::time::TimeSpan;

/// One limit of one cgroup on one namespace, or on a volume above several. It has no figure if only the probe knows of it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    device: String,
    set_on: Cgroup,
    limit: Option<Limit>,
}

/// What all the tenants under a limit did against it.
#[derive(Clone, Default)]
struct Spent {
    length: Nanos,
    requests: u64,
    bytes: u64,
    held: Option<u64>,
    /// Some tenant has another limit too, which may be the one that held its bios.
    has_other_limits: bool,
    /// By name.
    paths: BTreeMap<String, Arc<Device>>,
    users: Users,
}

impl Merge for Spent {
    fn merge_from(&mut self, later: &Self) {
        self.length.merge_from(&later.length);
        self.requests.merge_from(&later.requests);
        self.bytes.merge_from(&later.bytes);
        self.held.merge_from(&later.held);
        self.has_other_limits |= later.has_other_limits;
        self.paths.extend(later.paths.clone());
        self.users.merge_from(&later.users);
    }
}

impl Spent {
    fn add(&mut self, device: &Arc<Device>, cgroup: &Cgroup, tenant: &TenantActivity, limit: Option<Limit>) {
        // To the kernel, whatever is no read is a write.
        let counts = |op: Op| limit.is_none_or(|limit| (limit.op == Op::Read) == (op == Op::Read));
        for (&op, usage) in tenant.ops.iter().filter(|(op, _)| counts(**op)) {
            let used =
                Use { tenant: tenant.tenant.clone(), ..Use::new(usage.bytes, &usage.total, &usage.wait) };
            self.requests.merge_from(&used.count);
            // A discard counts as one sector.
            self.bytes.merge_from(if op == Op::Discard { &0 } else { &used.bytes });
            self.users.add((User::Tenant(cgroup.clone()), op), &used);
            self.paths.insert(device.name.clone(), device.clone());
        }
        self.held.merge_from(&tenant.held_by_limit);
    }

    /// Bios merge into requests, so there were at least as many as were held.
    fn amount(&self, limit: Limit) -> f64 {
        match limit.unit {
            LimitUnit::Bytes => self.bytes as f64,
            LimitUnit::Requests if self.has_other_limits => self.requests as f64,
            LimitUnit::Requests => self.requests.max(self.held.unwrap_or(0)) as f64,
        }
    }

    /// Whether it is all that the limit allows in `length`, give or take `slack` requests.
    fn is_at(&self, limit: Option<Limit>, length: Nanos, slack: f64) -> bool {
        if self.requests == 0 {
            return false;
        }
        let Some(limit) = limit else {
            return self.held.unwrap_or(0) as f64 >= MOSTLY_HELD * self.requests as f64;
        };
        let allowed = limit.per_second as f64 * length.seconds();
        let amount = self.amount(limit);
        let slack = slack * amount / self.requests as f64;
        let disks: BTreeSet<&str> = self.paths.values().map(|path| path.head()).into_set();
        match self.held {
            Some(0) => false,
            Some(_) => amount + slack >= AT_LIMIT_IF_HELD * allowed,
            // Mirrors and parity write more than was asked of the volume.
            None if limit.op == Op::Write && disks.len() > 1 => false,
            None => amount + slack >= AT_LIMIT * allowed && amount - slack <= BEYOND_LIMIT * allowed,
        }
    }
}

fn limits_of(limit: &IoLimit) -> impl Iterator<Item = Limit> {
    let all = [
        (Op::Read, LimitUnit::Requests, limit.read_iops),
        (Op::Write, LimitUnit::Requests, limit.write_iops),
        (Op::Read, LimitUnit::Bytes, limit.read_bytes_per_second),
        (Op::Write, LimitUnit::Bytes, limit.write_bytes_per_second),
    ];
    all.into_iter().filter_map(|(op, unit, most)| Some(Limit { op, unit, per_second: most? }))
}

/// What was spent against each limit.
fn spending(interval: &Interval) -> BTreeMap<Key, Spent> {
    let all = || interval.activity.devices.values();
    let traced: BTreeSet<&str> = all().map(|activity| &*activity.device.name).into_set();
    let mut spending = BTreeMap::new();
    // A dm-multipath device has the requests of its paths.
    for activity in
        all().filter(|each| each.device.member_of.as_deref().is_none_or(|head| !traced.contains(head)))
    {
        let device = &activity.device;
        for (cgroup, tenant) in activity.tenants.0.iter().filter(|(cgroup, _)| !cgroup.is_other()) {
            let key = |volume: Option<&str>, set_on: &Cgroup, limit| Key {
                device: volume.unwrap_or(&device.namespace).to_owned(),
                set_on: set_on.clone(),
                limit,
            };
            let mut keys = Vec::new();
            for set in &tenant.limits {
                keys.extend(limits_of(set).map(|limit| key(set.volume.as_deref(), &set.set_on, Some(limit))));
            }
            if keys.is_empty() && tenant.held_by_limit.is_some_and(|held| held > 0) {
                keys.push(key(None, cgroup, None));
            }
            let has_other_limits = keys.len() > 1;
            for key in keys {
                let limit = key.limit;
                let spent = spending
                    .entry(key)
                    .or_insert_with(|| Spent { length: interval.length, ..Spent::default() });
                spent.add(device, cgroup, tenant, limit);
                spent.has_other_limits |= has_other_limits;
            }
        }
    }
    spending
}

/// A stretch in which a limit was reached.
#[derive(Clone)]
struct Hold {
    start: Timestamp,
    end: Timestamp,
    intervals: u32,
    spent: Spent,
    is_certain: bool,
}

impl Hold {
    fn add(&mut self, spent: &Spent, limit: Option<Limit>, now: Timestamp) {
        self.spent.merge_from(spent);
        self.end = now;
        self.intervals += 1;
        let is_long = self.intervals >= LONG_ENOUGH
            || self.intervals >= LEAST_INTERVALS && self.spent.requests >= LEAST_REQUESTS;
        // The intervals in which it fell short count against it.
        self.is_certain |= is_long && self.spent.is_at(limit, Nanos::between(self.start, self.end), 0.0);
    }

    /// One for each path.
    fn describe(&self, key: &Key, ongoing: bool) -> Vec<HostFinding> {
        if !self.is_certain {
            return Vec::new();
        }
        let user = User::Tenant(key.set_on.clone());
        let own = self.spent.users.0.iter().find(|((tenant, _), _)| *tenant == user);
        let owner = Party { tenant: own.and_then(|(_, used)| used.tenant.clone()), user };
        let mut evidence = Vec::new();
        if let Some(limit) = key.limit {
            let value = self.spent.amount(limit) / self.spent.length.seconds();
            let rate = Change { value, normal: Some(limit.per_second as f64) };
            evidence.push(Evidence::Limit { owner: owner.clone(), limit, rate });
        }
        evidence.extend(self.spent.held.map(Evidence::HeldByLimit));
        evidence.extend(affected_users::evidence(
            self.spent.users.0.iter().map(|(flow, used)| (flow, used, None)).collect(),
        ));
        let mut shares = Shares::default();
        shares.add(
            Cause::Throttled,
            1.0,
            if self.spent.held.is_some() { Confidence::Proven } else { Confidence::Likely },
        );
        let causes = shares.ranked();
        let symptom = Symptom::AtLimit { owner, limit: key.limit };
        let each = self.spent.paths.values().map(|device| HostFinding {
            ongoing,
            evidence: evidence.clone(),
            // How many waited is unknown, but one did all the time.
            lost_time: self.spent.length.seconds(),
            ..HostFinding::new(device.clone(), (self.start, self.end), symptom.clone(), causes.clone())
        });
        each.collect()
    }
}

/// The limits that are being reached.
#[derive(Clone, Default)]
pub struct Limits(BTreeMap<Key, Hold>);

impl Limits {
    /// Gives the holds that are over.
    pub fn observe(&mut self, interval: &Interval, period: TimeSpan) -> Vec<HostFinding> {
        let TimeSpan { start, end: now } = period;
        for (key, spent) in spending(interval) {
            let has_room = self.0.len() < MOST_FOLLOWED || self.0.contains_key(&key);
            // An interval holds whole requests, so one more or fewer makes no difference.
            if has_room && spent.is_at(key.limit, spent.length, 1.0) {
                let limit = key.limit;
                let new = Hold { start, end: now, intervals: 0, spent: Spent::default(), is_certain: false };
                self.0.entry(key).or_insert(new).add(&spent, limit, now);
            }
        }
        // One that has not been proved by now starts again, so that a slow start does not hide what follows.
        let over = self.0.extract_if(.., |_, hold| {
            Nanos::between(hold.end, now) > OVER_AFTER
                || !hold.is_certain && hold.intervals >= 2 * LONG_ENOUGH
        });
        over.flat_map(|(key, hold)| hold.describe(&key, false)).collect()
    }

    pub fn ongoing(&self) -> impl Iterator<Item = HostFinding> {
        self.0.iter().flat_map(|(key, hold)| hold.describe(key, true))
    }
}
