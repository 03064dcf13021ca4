//! Who asks for the I/O: the tenants of a disk, and the initiators of a namespace that this host serves.
//!
//! Only sums are kept, and only of the busiest, so that hundreds of tenants cost little.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use nvmelag_core::model::{Cgroup, Histogram, Initiator, Merge, Nanos, Op, Tenant, Tenants};

use super::series::work;
use crate::params::measure::MOST_KEPT;

/// A tenant or an initiator.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum User {
    Tenant(Cgroup),
    /// Cloned hosts share an NQN, so the address is part of it.
    Initiator {
        hostnqn: Option<String>,
        address: Option<IpAddr>,
    },
}

impl From<&Initiator> for User {
    fn from(initiator: &Initiator) -> Self {
        Self::Initiator { hostnqn: initiator.hostnqn.clone(), address: initiator.host_address }
    }
}

impl User {
    /// Its cgroup's path, or its host NQN, or else its address. `None` if it stands for all the rest.
    pub fn id(&self) -> Option<String> {
        match self {
            Self::Tenant(cgroup) => (!cgroup.is_other()).then(|| cgroup.to_string()),
            Self::Initiator { hostnqn, address } => {
                hostnqn.clone().or(address.map(|address| address.to_string()))
            }
        }
    }

    /// What both are part of: a cgroup other than the root, or one host with two addresses.
    pub fn shared_with(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            _ if self == other => Some(self.clone()),
            (Self::Tenant(a), Self::Tenant(b)) => {
                let parts = a.as_str().split('/').zip(b.as_str().split('/'));
                let shared: Vec<&str> = parts.take_while(|(a, b)| a == b).map(|(part, _)| part).collect();
                (shared.len() > 1).then(|| Self::Tenant(Cgroup::new(&shared.join("/"))))
            }
            (Self::Initiator { hostnqn: a @ Some(_), .. }, Self::Initiator { hostnqn: b, .. }) if a == b => {
                Some(Self::Initiator { hostnqn: a.clone(), address: None })
            }
            _ => None,
        }
    }
}

/// A user with what people call it.
#[derive(Clone, Debug, PartialEq)]
pub struct Party {
    pub user: User,
    pub tenant: Option<Arc<Tenant>>,
}

/// What one user did of one operation.
#[derive(Clone, Debug, Default)]
pub struct Use {
    pub tenant: Option<Arc<Tenant>>,
    pub count: u64,
    pub bytes: u64,
    /// With the waits, as is `slowest`.
    pub seconds: f64,
    pub wait_seconds: f64,
    pub slowest: Nanos,
    /// Some of it was on the subject itself, and not only on the disks that the subject shares.
    pub is_own: bool,
}

impl Use {
    pub fn new(bytes: u64, total: &Histogram, wait: &Histogram) -> Self {
        Self {
            tenant: None,
            count: total.count(),
            bytes,
            seconds: total.sum_seconds() + wait.sum_seconds(),
            wait_seconds: wait.sum_seconds(),
            slowest: total.slowest(1).max(wait.slowest(1)).unwrap_or_default(),
            is_own: true,
        }
    }

    pub fn work(&self, op: Op) -> f64 {
        work(op, self.count, self.bytes as f64)
    }

    pub fn mean(&self) -> Nanos {
        Nanos::SECOND.times(self.seconds / self.count.max(1) as f64)
    }

    pub fn mean_size(&self) -> f64 {
        self.bytes as f64 / self.count.max(1) as f64
    }

    pub fn party(&self, user: &User) -> Party {
        Party { user: user.clone(), tenant: self.tenant.clone() }
    }
}

impl Merge for Use {
    fn merge_from(&mut self, later: &Self) {
        self.tenant = later.tenant.clone().or(self.tenant.take());
        self.count.merge_from(&later.count);
        self.bytes.merge_from(&later.bytes);
        self.seconds += later.seconds;
        self.wait_seconds += later.wait_seconds;
        self.slowest = self.slowest.max(later.slowest);
        self.is_own |= later.is_own;
    }
}

/// A user and an operation.
pub type Flow = (User, Op);

/// The users of one window.
#[derive(Clone, Debug, Default)]
pub struct Users(pub BTreeMap<Flow, Use>);

/// The places of the `count` greatest. Of equals the first win, so that the same ones are kept each time.
fn greatest(values: impl Iterator<Item = f64>, count: usize) -> impl Iterator<Item = usize> {
    let mut values: Vec<(usize, f64)> = values.enumerate().collect();
    values.select_nth_unstable_by(count, |a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    values.into_iter().take(count).map(|(place, _)| place)
}

impl Users {
    pub fn of_tenants(tenants: &Tenants) -> Self {
        let flows = tenants.0.iter().flat_map(|(cgroup, activity)| {
            activity.ops.iter().map(|(&op, usage)| {
                let used = Use::new(usage.bytes, &usage.total, &usage.wait);
                ((User::Tenant(cgroup.clone()), op), Use { tenant: activity.tenant.clone(), ..used })
            })
        });
        let mut users = Self(flows.filter(|(_, used)| used.count > 0).collect());
        users.trim();
        users
    }

    pub fn add(&mut self, flow: Flow, used: &Use) {
        self.0.entry(flow).or_default().merge_from(used);
    }

    /// Keeps what one interval needs.
    pub fn trim(&mut self) {
        self.keep_busiest(MOST_KEPT);
    }

    fn keep_busiest(&mut self, count: usize) {
        if self.0.len() <= 2 * count {
            return;
        }
        let by_work = greatest(self.0.iter().map(|((_, op), used)| used.work(*op)), count);
        let by_time = greatest(self.0.values().map(|used| used.seconds), count);
        let kept: BTreeSet<usize> = by_work.chain(by_time).collect();
        let all = std::mem::take(&mut self.0).into_iter().enumerate();
        self.0 = all.filter(|(place, _)| kept.contains(place)).map(|(_, each)| each).collect();
    }

    pub fn seconds(&self) -> f64 {
        self.0.values().map(|used| used.seconds).sum()
    }

    pub fn work(&self) -> f64 {
        self.0.iter().map(|((_, op), used)| used.work(*op)).sum()
    }
}

impl Merge for Users {
    fn merge_from(&mut self, later: &Self) {
        self.0.merge_from(&later.0);
        self.keep_busiest(4 * MOST_KEPT);
    }
}
