//! What this host served as a target, in the shape of its JSON. These names are a promise to users' scripts.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use strum::IntoEnumIterator;

use super::shape::Point;
use super::timeline::Slice;
use crate::analysis::controllers::{self, TargetId};
use crate::model::{
    Histogram, Implementation, Initiator, Latency, Merge, Nanos, Nsid, Op, PendingCommand, Queue,
    ServedNamespace, Spdk, Summary, Target,
};
use crate::order::IntoOrdered;

/// The commands that this host answered as a target.
#[derive(Serialize)]
pub struct Served {
    pub count: u64,
    /// `None` if they are not counted.
    pub errors: Option<u64>,
    pub total: Option<Summary>,
}

impl Served {
    fn new(times: &Histogram, errors: Option<u64>) -> Self {
        Self { count: times.count(), errors, total: times.summary() }
    }
}

/// One controller of this host's NVMe target, while one initiator had it.
#[derive(Serialize)]
pub struct TargetReport {
    pub nqn: String,
    pub controller: u16,
    #[serde(flatten)]
    pub initiator: Arc<Initiator>,
    pub implementation: Implementation,
    /// This and the next two are SPDK's: see [`Spdk`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initiators: Option<Vec<Arc<Initiator>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reactor_busy_ratio: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub buffer_waits: Option<u64>,
    #[serde(flatten)]
    pub served: Served,
    pub unmeasured: u64,
    pub iops: f64,
    /// `None` if the namespaces are unknown.
    pub bytes_per_second: Option<f64>,
    pub mean_depth: f64,
    /// `None` if unanswered commands were not looked for.
    pub oldest_inflight_ns: Option<Nanos>,
    /// `None` in the oldest recordings.
    pub namespaces: Option<Vec<NamespaceReport>>,
    pub queues: Vec<TargetQueue>,
    pub timeline: Vec<Point>,
    #[serde(skip)]
    pub id: TargetId,
    #[serde(skip)]
    pub oldest: Option<PendingCommand>,
    #[serde(skip)]
    pub histogram: Histogram,
}

/// One queue of a target's controller.
#[derive(Serialize)]
pub struct TargetQueue {
    pub queue: Queue,
    #[serde(flatten)]
    pub served: Served,
}

/// The count, bytes and service times of some successful commands.
#[derive(Serialize)]
pub struct CommandsReport {
    pub count: u64,
    pub bytes: u64,
    pub total: Option<Summary>,
}

impl From<&Latency> for CommandsReport {
    fn from(latency: &Latency) -> Self {
        Self { count: latency.total.count(), bytes: latency.bytes, total: latency.total.summary() }
    }
}

/// What one controller served from one namespace.
#[derive(Serialize)]
pub struct NamespaceReport {
    pub nsid: Nsid,
    /// The block device or file, as it was configured.
    pub backing_device: Option<String>,
    /// The disks at the bottom of it, each by its `namespace`.
    pub backing_disks: Vec<String>,
    #[serde(flatten)]
    pub commands: CommandsReport,
    pub ops: BTreeMap<Op, CommandsReport>,
    #[serde(skip)]
    pub histogram: Histogram,
}

impl NamespaceReport {
    fn new(nsid: Nsid, namespace: &ServedNamespace) -> Self {
        let mut all = Latency::default();
        for latency in namespace.ops.values() {
            all.merge_from(latency);
        }
        let (backing, histogram) = (namespace.backing.as_deref(), namespace.total());
        let of_op = |op| namespace.ops.get(&op).unwrap_or(&Latency::default()).into();
        Self {
            nsid,
            backing_device: backing.map(|backing| backing.path.clone()),
            backing_disks: backing.map(|backing| backing.disks.clone()).unwrap_or_default(),
            commands: CommandsReport { total: histogram.summary(), ..(&all).into() },
            ops: Op::iter().map(|op| (op, of_op(op))).into_map(),
            histogram,
        }
    }
}

impl TargetReport {
    /// `seconds` is the length of the run.
    pub(super) fn new(id: TargetId, target: &Target, seconds: f64, slices: &[Slice]) -> Self {
        let queues = target.queues.keys().chain(target.errors.keys()).into_set();
        // SPDK does not tell its queues apart.
        let queues = queues.into_iter().filter(|_| target.spdk.is_none()).map(|queue| TargetQueue {
            queue: *queue,
            served: Served::new(
                target.queues.get(queue).unwrap_or(&Histogram::default()),
                target.known_errors().map(|_| target.errors.get(queue).copied().unwrap_or(0)),
            ),
        });
        let total = target.total();
        let namespaces: Vec<_> =
            target.namespaces.iter().map(|(&nsid, each)| NamespaceReport::new(nsid, each)).collect();
        let bytes: f64 = namespaces.iter().fold(0.0, |sum, each| sum + each.commands.bytes as f64);
        let knows_namespaces = !namespaces.is_empty() || total.count() == 0;
        let points =
            slices.iter().filter_map(|slice| Some(Point::new(slice.start, &slice.served.get(&id)?.total)));
        Self {
            nqn: target.nqn.clone(),
            controller: target.controller,
            initiator: target.initiator.clone(),
            implementation: target.implementation(),
            initiators: target.spdk.as_ref().and_then(|spdk| spdk.initiators.clone()),
            reactor_busy_ratio: target.spdk.as_ref().and_then(Spdk::reactor_load),
            buffer_waits: target.spdk.as_ref().and_then(|spdk| spdk.buffer_waits),
            served: Served { count: target.count(), ..Served::new(&total, target.known_errors()) },
            unmeasured: target.unmeasured,
            iops: target.count() as f64 / seconds,
            bytes_per_second: knows_namespaces.then_some(bytes / seconds),
            mean_depth: total.sum_seconds() / seconds,
            oldest_inflight_ns: controllers::oldest_age(target),
            namespaces: knows_namespaces.then_some(namespaces),
            queues: queues.collect(),
            timeline: points.collect(),
            id,
            oldest: target.oldest,
            histogram: total,
        }
    }

    /// Empty if they are unknown.
    pub fn namespaces(&self) -> &[NamespaceReport] {
        self.namespaces.as_deref().unwrap_or_default()
    }

    pub fn is_idle(&self) -> bool {
        let Served { count, errors, .. } = self.served;
        count == 0 && errors.unwrap_or(0) == 0 && self.unmeasured == 0 && self.oldest.is_none()
    }
}
