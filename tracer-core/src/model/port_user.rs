//! The processes that have RDMA connections on a port.
//!
//! The kernel does not tell a queue pair's traffic class. So a priority is known only where the NIC forces one, or
//! where the connections were made with rdma_cm and the port's traffic bears out its default.

use serde::{Deserialize, Serialize};

use super::{Cgroup, Lane, Priority};

/// One process on one port. These names are a promise to users' scripts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PortUser {
    pub pid: u32,
    pub comm: Option<String>,
    pub cgroup: Option<Cgroup>,
    /// Its job's.
    pub name: Option<String>,
    pub priority: Option<Priority>,
    /// That of rdma_cm's default ToS, which it has unless it has chosen another.
    pub default_priority: Option<Priority>,
    pub queue_pairs: u32,
    /// It is SPDK.
    pub is_storage: bool,
}

impl PortUser {
    /// Without the name of the process, since this goes into incidents and notifications.
    pub fn job(&self) -> String {
        let cgroup = self.cgroup.as_ref().filter(|cgroup| cgroup.as_str() != "/").map(Cgroup::to_string);
        self.name.clone().or(cgroup).unwrap_or_else(|| format!("process {}", self.pid))
    }
}

/// A job that had RDMA connections on a port while it was paused.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RdmaJob {
    pub port: String,
    pub name: String,
    pub priority: Option<Priority>,
}

impl RdmaJob {
    /// Whether pause on this lane of a port stops it, or may.
    pub fn may_be_on(&self, port: &str, lane: Lane) -> bool {
        self.port == port && self.priority.zip(lane.priority).is_none_or(|(own, paused)| own == paused)
    }
}
