//! What this host served as an NVMe target.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Histogram, Latency, Merge, Nanos, Op, Queue, Tally, Transport, Waiting};

/// Who is connected to a controller, and how. What could not be read is absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Initiator {
    pub hostnqn: Option<String>,
    pub host_address: Option<IpAddr>,
    pub transport: Option<Transport>,
    /// This host's end of the connection.
    pub address: Option<SocketAddr>,
    /// The interface by which the responses leave.
    pub interface: Option<String>,
    /// The physical ports under `interface`.
    pub ports: Vec<String>,
}

/// A namespace's number within its subsystem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Nsid(pub u32);

/// What holds a namespace's data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Backing {
    /// The block device or file, as it was configured.
    pub path: String,
    /// The disks at the bottom of it, each by its [`super::Device::namespace`].
    pub disks: Vec<String>,
}

/// What one controller served from one namespace.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServedNamespace {
    pub backing: Option<Arc<Backing>>,
    /// Service times of the commands that succeeded. They have no stages.
    pub ops: BTreeMap<Op, Latency>,
}

impl Merge for ServedNamespace {
    fn merge_from(&mut self, later: &Self) {
        self.backing = later.backing.clone().or(self.backing.take());
        self.ops.merge_from(&later.ops);
    }
}

/// A command that has not been answered yet. Ordered by age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PendingCommand {
    pub age: Nanos,
    pub queue: Queue,
    pub nsid: Option<Nsid>,
    pub op: Option<Op>,
}

impl From<PendingCommand> for Waiting {
    fn from(PendingCommand { age, queue, op, .. }: PendingCommand) -> Self {
        Self { queue: Some(queue), op, ..Self::aged(age) }
    }
}

/// One controller of this host's NVMe target.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Target {
    pub nqn: String,
    /// Its `cntlid`. The kernel gives the same one out again once its initiator has left.
    pub controller: u16,
    pub initiator: Arc<Initiator>,
    /// Service times of the commands that succeeded.
    pub queues: BTreeMap<Queue, Histogram>,
    /// The same commands by namespace. Empty in the oldest recordings, and on a very large
    /// target it may lack some namespaces.
    pub namespaces: BTreeMap<Nsid, ServedNamespace>,
    pub errors: Tally<Queue>,
    pub unmeasured: u64,
    /// Of the commands that wait for this host. A write whose data has yet to come is none of them.
    pub oldest: Option<PendingCommand>,
    /// Whether unanswered commands were looked for. If not, `oldest` says nothing.
    pub knows_pending: bool,
}

impl Target {
    pub fn total(&self) -> Histogram {
        Histogram::merged(self.queues.values())
    }

    pub fn error_count(&self) -> u64 {
        self.errors.values().fold(0, |sum, &count| sum.saturating_add(count))
    }
}

impl Merge for Target {
    fn merge_from(&mut self, later: &Self) {
        self.initiator.clone_from(&later.initiator);
        self.queues.merge_from(&later.queues);
        self.namespaces.merge_from(&later.namespaces);
        self.errors.merge_from(&later.errors);
        self.unmeasured.merge_from(&later.unmeasured);
        self.oldest = self.oldest.max(later.oldest);
        self.knows_pending |= later.knows_pending;
    }
}
