//! A disk's tenants, in the shape of their JSON. These names are a promise to users' scripts.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use strum::IntoEnumIterator;

use crate::model::{Cgroup, DeviceActivity, IoLimit, Op, Summary, TenantActivity, TenantKind, Usage};
use crate::order::{IntoOrdered, OrderBy};

/// The count, bytes and times of a tenant's successful requests.
#[derive(Serialize)]
pub struct UsageReport {
    pub count: u64,
    pub bytes: u64,
    pub total: Option<Summary>,
    pub wait: Option<Summary>,
}

impl From<&Usage> for UsageReport {
    fn from(usage: &Usage) -> Self {
        let Usage { bytes, total, wait, .. } = usage;
        Self { count: total.count(), bytes: *bytes, total: total.summary(), wait: wait.summary() }
    }
}

/// One tenant of one disk.
#[derive(Serialize)]
pub struct TenantReport {
    pub cgroup: Cgroup,
    pub name: String,
    pub kind: TenantKind,
    #[serde(flatten)]
    pub usage: UsageReport,
    pub ops: BTreeMap<Op, UsageReport>,
    /// Some requests were charged to the task that submitted them, since the `io` controller is off.
    pub by_submitter: bool,
    pub limits: Vec<IoLimit>,
    pub held_by_limit: Option<u64>,
}

impl TenantReport {
    fn new(cgroup: &Cgroup, activity: &TenantActivity) -> Self {
        let of_op = |op| activity.ops.get(&op).unwrap_or(&Usage::default()).into();
        Self {
            cgroup: cgroup.clone(),
            name: activity.name(cgroup).to_owned(),
            kind: activity.kind(),
            usage: (&activity.usage()).into(),
            ops: Op::iter().map(|op| (op, of_op(op))).into_map(),
            by_submitter: activity.by_submitter,
            limits: activity.limits.clone(),
            held_by_limit: activity.held_by_limit,
        }
    }

    /// Those with the most requests first, and `other` last. `None` if nobody knows whose the requests were.
    pub(super) fn of_disk(disk: &DeviceActivity) -> Option<Vec<Self>> {
        let mut tenants: Vec<Self> =
            disk.tenants.0.iter().map(|(cgroup, activity)| Self::new(cgroup, activity)).collect();
        tenants.order_by_key(|tenant| (tenant.cgroup.is_other(), Reverse(tenant.usage.count)));
        (!tenants.is_empty() || disk.total().count() == 0).then_some(tenants)
    }
}
