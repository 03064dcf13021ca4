//! What one disk did, as it is stored.

use std::collections::BTreeMap;

use enum_map::EnumMap;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};

use super::device::{Device, Unusable};
use super::histogram::Histogram;
use super::names::{Counts, Entries, Name, Table};
use super::tenant::Tenants;
use super::{Shape, UnknownFields};
use crate::model::{
    self, Cgroup, DiskId, IoCount, Merge, Nanos, NvmeStatus, Op, Outcome, Queue, SizeClass, Stage,
};

/// A value for each stage. A stage that was not seen is left out.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, bound(serialize = "T: Default + PartialEq + Serialize"))]
pub struct Stages<T> {
    #[serde(skip_serializing_if = "super::is_default")]
    submit: T,
    #[serde(skip_serializing_if = "super::is_default")]
    driver: T,
    #[serde(skip_serializing_if = "super::is_default")]
    device: T,
    #[serde(skip_serializing_if = "super::is_default")]
    completion: T,
}

impl<S: Shape> Shape for Stages<S> {
    type Model = EnumMap<Stage, S::Model>;

    fn store(stages: Self::Model) -> Self {
        let [submit, driver, device, completion] = stages.into_array().map(S::store);
        Self { submit, driver, device, completion }
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> Self::Model {
        let stages = [self.submit, self.driver, self.device, self.completion];
        EnumMap::from_array(stages.map(|stage| stage.load(unknown_fields)))
    }
}

shape! {
    pub struct Latency for model::Latency {
        bytes: u64,
        total: Histogram,
        #[serde(default)]
        stages: Stages<Histogram>,
    }
}

/// Latency by operation. The requests of an unknown operation count as `other`, where this release's
/// own probes would have put them, so that a disk's totals stay whole.
#[derive(Default, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Ops {
    known: BTreeMap<Op, Latency>,
    /// With their latency, if that has the usual shape.
    #[serde(skip)]
    unknown: Vec<(String, Option<Latency>)>,
}

impl<'de> Deserialize<'de> for Ops {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Entries(known, unknown) = deserializer.deserialize_map(Entries(BTreeMap::new(), Vec::new()))?;
        let unknown = unknown.into_iter().map(|(name, value)| (name, serde_json::from_value(value).ok()));
        Ok(Self { known, unknown: unknown.collect() })
    }
}

impl Shape for Ops {
    type Model = BTreeMap<Op, model::Latency>;

    fn store(model: Self::Model) -> Self {
        Self { known: Shape::store(model), unknown: Vec::new() }
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> Self::Model {
        let mut ops = self.known.load(unknown_fields);
        for (name, latency) in self.unknown {
            unknown_fields.add("ops", &name);
            if let Some(latency) = latency {
                ops.entry(Op::Other).or_default().merge_from(&latency.load(unknown_fields));
            }
        }
        ops
    }
}

shape! {
    pub struct QueueActivity for model::QueueActivity {
        latency: Latency,
        #[serde(skip_serializing_if = "Option::is_none")]
        oldest: Option<Nanos>,
    }
}

shape! {
    pub struct Waiting for model::Waiting {
        age: Nanos,
        #[serde(skip_serializing_if = "Option::is_none")]
        queue: Option<Queue>,
        issued: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        op: Option<Name<Op>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        acknowledged: Option<bool>,
        #[serde(skip_serializing_if = "Option::is_none")]
        oldest_unacknowledged: Option<Nanos>,
        #[serde(skip_serializing_if = "Option::is_none")]
        newest_acknowledged: Option<Nanos>,
    }
}

sparse! {
    pub struct DeviceActivity for model::DeviceActivity {
        device: Device,
        ops: Ops,
        sizes: Table<SizeClass, Histogram>,
        sizes_by_op: Table<Op, Table<SizeClass, Histogram>>,
        queues: BTreeMap<Queue, QueueActivity>,
        waits: Table<Op, Histogram>,
        wire_round_trip: Histogram,
        tenants: Tenants,
        failed: Histogram,
        counts: Counts<IoCount>,
        statuses: Counts<NvmeStatus>,
        oldest: Option<Waiting>,
        peak_queue_depth: f64,
        unusable: Option<Unusable>,
    }
}

/// See [`model::SlowRequest`].
#[derive(Serialize, Deserialize)]
pub struct SlowRequest {
    time: Timestamp,
    device: String,
    disk: DiskId,
    queue: Queue,
    op: Name<Op>,
    bytes: u32,
    outcome: Name<Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Name<NvmeStatus>>,
    total_ns: Nanos,
    #[serde(default)]
    stages_ns: Stages<Option<Nanos>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    wait_ns: Option<Nanos>,
    #[serde(skip_serializing_if = "Option::is_none")]
    wire_round_trip_ns: Option<Nanos>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cgroup: Option<Cgroup>,
    submit_cpu: u32,
    complete_cpu: u32,
}

impl SlowRequest {
    pub fn store(request: model::SlowRequest) -> Self {
        let model::SlowRequest {
            time,
            device,
            disk,
            queue,
            op,
            bytes,
            outcome,
            status,
            total_ns,
            stages_ns,
            wait_ns,
            wire_round_trip_ns,
            cgroup,
            submit_cpu,
            complete_cpu,
        } = request;
        Self {
            time,
            device,
            disk,
            queue,
            op: Name::Known(op),
            bytes,
            outcome: Name::Known(outcome),
            status: status.map(Name::Known),
            total_ns,
            stages_ns: Shape::store(stages_ns),
            wait_ns,
            wire_round_trip_ns,
            cgroup,
            submit_cpu,
            complete_cpu,
        }
    }

    /// `None` if its outcome is unknown: it can be called neither a success nor a failure.
    pub fn load(self, unknown_fields: &mut UnknownFields) -> Option<model::SlowRequest> {
        Some(model::SlowRequest {
            time: self.time,
            device: self.device,
            disk: self.disk,
            queue: self.queue,
            op: self.op.known("ops", unknown_fields).unwrap_or(Op::Other),
            bytes: self.bytes,
            status: self.status.and_then(|name| name.known("statuses", unknown_fields)),
            outcome: self.outcome.known("outcome", unknown_fields)?,
            total_ns: self.total_ns,
            stages_ns: self.stages_ns.load(unknown_fields),
            wait_ns: self.wait_ns,
            wire_round_trip_ns: self.wire_round_trip_ns,
            cgroup: self.cgroup,
            submit_cpu: self.submit_cpu,
            complete_cpu: self.complete_cpu,
        })
    }
}
