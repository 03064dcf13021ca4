//! Whose I/O it was.

mod bound;
mod name;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::Display;

pub use self::name::PodNames;
use super::{Histogram, Merge, Op};

/// A cgroup's path below the root of the host's hierarchy, such as `/jobs/a`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Cgroup(Arc<str>);

impl Cgroup {
    /// No path can be this, since each begins with a slash.
    const OTHER: &str = "other";

    pub fn new(path: &str) -> Self {
        Self(path.into())
    }

    /// Stands for the tenants that did not fit, and for requests that have none, such as flushes.
    pub fn other() -> Self {
        Self::new(Self::OTHER)
    }

    pub fn is_other(&self) -> bool {
        self.as_str() == Self::OTHER
    }

    /// It holds the kernel's own threads, and any process that no manager has moved.
    pub fn is_root(&self) -> bool {
        self.as_str() == "/"
    }

    /// Whether it is the one below which Slurm keeps all its jobs.
    pub fn is_slurms(&self) -> bool {
        self.0.ends_with("slurmstepd.scope")
    }

    /// Whether it has no processes of its own, so that its I/O is of some of the jobs or units below it.
    pub fn is_group(&self) -> bool {
        self.is_slurms() || self.0.ends_with(".slice") && !self.0.contains("-pod")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Cgroup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// What made a cgroup.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TenantKind {
    Pod,
    Container,
    Slurm,
    Unit,
    #[default]
    Other,
}

/// What people call a cgroup. Its owner chose the name, so it is text and nothing else.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Tenant {
    pub name: String,
    pub kind: TenantKind,
}

/// What an `io.max` allows on one disk. `None` is no limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IoLimit {
    /// The tenant's own cgroup, or one above it.
    pub set_on: Cgroup,
    /// The dm or md device above this disk that it is set for. It then limits the tenant's I/O on that volume
    /// as a whole, of which this disk may see a part, or copies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume: Option<String>,
    pub read_iops: Option<u64>,
    pub write_iops: Option<u64>,
    pub read_bytes_per_second: Option<u64>,
    pub write_bytes_per_second: Option<u64>,
}

/// One tenant's successful requests of one operation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    pub bytes: u64,
    pub total: Histogram,
    /// As [`super::DeviceActivity::waits`].
    pub wait: Histogram,
}

impl Merge for Usage {
    fn merge_from(&mut self, later: &Self) {
        self.bytes.merge_from(&later.bytes);
        self.total.merge_from(&later.total);
        self.wait.merge_from(&later.wait);
    }
}

/// What one tenant did on one disk.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TenantActivity {
    /// `None` if nothing better than its path is known.
    pub tenant: Option<Arc<Tenant>>,
    pub ops: BTreeMap<Op, Usage>,
    /// Some requests were charged to the task that submitted them, since the `io` controller is off here.
    pub by_submitter: bool,
    /// The limits on this disk, nearest first. Under multipath they are the namespace's.
    pub limits: Vec<IoLimit>,
    /// How many bios `io.max` held back. `None` if no probe could see that.
    pub held_by_limit: Option<u64>,
}

impl TenantActivity {
    /// All operations together.
    pub fn usage(&self) -> Usage {
        let mut all = Usage::default();
        for usage in self.ops.values() {
            all.merge_from(usage);
        }
        all
    }

    /// The name for people, given its cgroup.
    pub fn name<'a>(&'a self, cgroup: &'a Cgroup) -> &'a str {
        self.tenant.as_ref().map_or(cgroup.as_str(), |tenant| &tenant.name)
    }

    pub fn kind(&self) -> TenantKind {
        self.tenant.as_ref().map_or(TenantKind::Other, |tenant| tenant.kind)
    }
}

impl Merge for TenantActivity {
    fn merge_from(&mut self, later: &Self) {
        self.tenant = later.tenant.clone().or(self.tenant.take());
        self.ops.merge_from(&later.ops);
        self.by_submitter |= later.by_submitter;
        if !later.limits.is_empty() {
            self.limits.clone_from(&later.limits);
        }
        self.held_by_limit.merge_from(&later.held_by_limit);
    }
}

/// The tenants of one disk. They add up to the disk, unless they are unknown, and then there are none.
/// Merging keeps them to [`Self::MOST`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tenants(pub BTreeMap<Cgroup, TenantActivity>);
