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
    /// SPDK's histogram, which has all operations together. Its `ops` have only means.
    pub all_ops: Histogram,
}

impl ServedNamespace {
    /// Of all its operations.
    pub fn total(&self) -> Histogram {
        let by_op = Histogram::merged(self.ops.values().map(|latency| &latency.total));
        if by_op.has_only_means() && !self.all_ops.is_empty() { self.all_ops.clone() } else { by_op }
    }
}

impl Merge for ServedNamespace {
    fn merge_from(&mut self, later: &Self) {
        self.backing = later.backing.clone().or(self.backing.take());
        self.ops.merge_from(&later.ops);
        self.all_ops.merge_from(&later.all_ops);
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

/// The software of a target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Implementation {
    #[default]
    Kernel,
    Spdk,
}

/// What SPDK tells besides its commands. Its service time is a bdev's, and leaves out a wait for a reactor or a buffer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spdk {
    /// The time for which its busiest reactor had work, of `reactor_time`.
    pub reactor_busy: Nanos,
    pub reactor_time: Nanos,
    /// Of all its subsystems. `None` where SPDK does not count them.
    pub buffer_waits: Option<u64>,
    /// It does not run: it answers no call, and is stopped or leaves its connections unread.
    pub is_stopped: bool,
    pub counts_errors: bool,
    /// All who are connected to the subsystem, if that is known.
    pub initiators: Option<Vec<Arc<Initiator>>>,
}

impl Spdk {
    pub fn reactor_load(&self) -> Option<f64> {
        (self.reactor_time > Nanos::ZERO).then(|| self.reactor_busy.share_of(self.reactor_time))
    }
}

impl Merge for Spdk {
    fn merge_from(&mut self, later: &Self) {
        self.reactor_busy.merge_from(&later.reactor_busy);
        self.reactor_time.merge_from(&later.reactor_time);
        self.buffer_waits.merge_from(&later.buffer_waits);
        self.is_stopped |= later.is_stopped;
        self.counts_errors |= later.counts_errors;
        self.initiators = later.initiators.clone().or(self.initiators.take());
    }
}

/// One controller of this host's NVMe target. SPDK counts all of a subsystem's together, and they have the number 0.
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
    /// `None` for the kernel's target.
    pub spdk: Option<Spdk>,
}

impl Target {
    pub fn implementation(&self) -> Implementation {
        if self.spdk.is_some() { Implementation::Spdk } else { Implementation::Kernel }
    }

    /// The commands that succeeded. SPDK's histograms also hold flushes and failures, so its counters are used.
    pub fn count(&self) -> u64 {
        let by_op =
            self.namespaces.values().flat_map(|served| served.ops.values()).map(|latency| &latency.total);
        let times: Vec<&Histogram> =
            if self.spdk.is_some() { by_op.collect() } else { self.queues.values().collect() };
        times.into_iter().map(Histogram::count).fold(0, u64::saturating_add)
    }

    /// Its own, or each of those whose commands SPDK counts together.
    pub fn initiators(&self) -> &[Arc<Initiator>] {
        let all = self.spdk.as_ref().and_then(|spdk| spdk.initiators.as_deref());
        all.unwrap_or(std::slice::from_ref(&self.initiator))
    }

    /// `None` if they are not counted.
    pub fn known_errors(&self) -> Option<u64> {
        self.spdk.as_ref().is_none_or(|spdk| spdk.counts_errors).then(|| self.error_count())
    }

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
        self.spdk.merge_from(&later.spdk);
    }
}
