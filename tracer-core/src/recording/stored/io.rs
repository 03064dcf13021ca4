//! What one disk did, as it is stored.

use std::collections::BTreeMap;
use std::fmt;

use enum_map::EnumMap;
use jiff::Timestamp;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::device::{Device, Unusable};
use super::histogram::Histogram;
use super::names::{Counts, Name, Table};
use super::tenant::Tenants;
use super::{Shape, UnknownFields};
use crate::model::{
    self, Cgroup, DiskId, IoCount, Merge, Nanos, NvmeStatus, Op, Outcome, Queue, SizeClass, Stage,
};

/// A value for each stage. A stage that was not seen is left out.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, bound(serialize = "T: Default + PartialEq + Serialize"))]
struct Stages<T> {
    #[serde(skip_serializing_if = "super::is_default")]
    submit: T,
    #[serde(skip_serializing_if = "super::is_default")]
    driver: T,
    #[serde(skip_serializing_if = "super::is_default")]
    device: T,
    #[serde(skip_serializing_if = "super::is_default")]
    completion: T,
}

impl<T> Stages<T> {
    fn of<M>(stages: EnumMap<Stage, M>, store: impl Fn(M) -> T) -> Self {
        let [submit, driver, device, completion] = stages.into_array().map(store);
        Self { submit, driver, device, completion }
    }

    fn into_model<M>(self, load: impl FnMut(T) -> M) -> EnumMap<Stage, M> {
        EnumMap::from_array([self.submit, self.driver, self.device, self.completion].map(load))
    }
}

/// See [`model::Latency`].
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Latency {
    bytes: u64,
    total: Histogram,
    #[serde(default)]
    stages: Stages<Histogram>,
}

impl Shape for Latency {
    type Model = model::Latency;

    fn store(model::Latency { bytes, total, stages }: model::Latency) -> Self {
        Self { bytes, total: Histogram::store(total), stages: Stages::of(stages, Histogram::store) }
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> model::Latency {
        model::Latency {
            bytes: self.bytes,
            total: self.total.load(unknown_fields),
            stages: self.stages.into_model(|stage| stage.load(unknown_fields)),
        }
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
        struct OpsVisitor;

        impl<'de> Visitor<'de> for OpsVisitor {
            type Value = Ops;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a map of operations")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Ops, A::Error> {
                let mut ops = Ops::default();
                while let Some(name) = entries.next_key()? {
                    match name {
                        Name::Known(op) => {
                            ops.known.insert(op, entries.next_value()?);
                        }
                        Name::Unknown(name) => {
                            let latency = serde_json::from_value(entries.next_value()?).ok();
                            ops.unknown.push((name, latency));
                        }
                    }
                }
                Ok(ops)
            }
        }

        deserializer.deserialize_map(OpsVisitor)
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

/// See [`model::QueueActivity`].
#[derive(PartialEq, Serialize, Deserialize)]
pub struct QueueActivity {
    latency: Latency,
    #[serde(skip_serializing_if = "Option::is_none")]
    oldest: Option<Nanos>,
}

impl Shape for QueueActivity {
    type Model = model::QueueActivity;

    fn store(model::QueueActivity { latency, oldest }: model::QueueActivity) -> Self {
        Self { latency: Latency::store(latency), oldest }
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> model::QueueActivity {
        model::QueueActivity { latency: self.latency.load(unknown_fields), oldest: self.oldest }
    }
}

/// See [`model::Waiting`].
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    age: Nanos,
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<Queue>,
    issued: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    op: Option<Name<Op>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    acknowledged: Option<bool>,
}

impl Shape for Waiting {
    type Model = model::Waiting;

    fn store(model::Waiting { age, queue, issued, op, acknowledged }: model::Waiting) -> Self {
        Self { age, queue, issued, op: op.map(Name::Known), acknowledged }
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> model::Waiting {
        let op = self.op.and_then(|name| name.known("ops", unknown_fields));
        model::Waiting {
            age: self.age,
            queue: self.queue,
            issued: self.issued,
            op,
            acknowledged: self.acknowledged,
        }
    }
}

sparse! {
    /// See [`model::DeviceActivity`].
    pub struct DeviceActivity {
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

impl Shape for DeviceActivity {
    type Model = model::DeviceActivity;

    fn store(activity: model::DeviceActivity) -> Self {
        let model::DeviceActivity {
            device,
            ops,
            sizes,
            sizes_by_op,
            queues,
            waits,
            wire_round_trip,
            tenants,
            failed,
            counts,
            statuses,
            oldest,
            peak_queue_depth,
            unusable,
        } = activity;
        Self {
            device: Shape::store(device),
            ops: Shape::store(ops),
            sizes: Shape::store(sizes),
            sizes_by_op: Shape::store(sizes_by_op),
            queues: Shape::store(queues),
            waits: Shape::store(waits),
            wire_round_trip: Shape::store(wire_round_trip),
            tenants: Shape::store(tenants),
            failed: Shape::store(failed),
            counts: Table(counts),
            statuses: Table(statuses),
            oldest: Shape::store(oldest),
            peak_queue_depth,
            unusable: Shape::store(unusable),
        }
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> model::DeviceActivity {
        model::DeviceActivity {
            device: self.device.load(unknown_fields),
            ops: self.ops.load(unknown_fields),
            sizes: self.sizes.load(unknown_fields),
            sizes_by_op: self.sizes_by_op.load(unknown_fields),
            queues: self.queues.load(unknown_fields),
            waits: self.waits.load(unknown_fields),
            wire_round_trip: self.wire_round_trip.load(unknown_fields),
            tenants: self.tenants.load(unknown_fields),
            failed: self.failed.load(unknown_fields),
            counts: self.counts.0,
            statuses: self.statuses.0,
            oldest: self.oldest.load(unknown_fields),
            peak_queue_depth: self.peak_queue_depth,
            unusable: self.unusable.load(unknown_fields),
        }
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
            stages_ns: Stages::of(stages_ns, |time| time),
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
            stages_ns: self.stages_ns.into_model(|time| time),
            wait_ns: self.wait_ns,
            wire_round_trip_ns: self.wire_round_trip_ns,
            cgroup: self.cgroup,
            submit_cpu: self.submit_cpu,
            complete_cpu: self.complete_cpu,
        })
    }
}
