//! The report, in the shape of its JSON. These names are a promise to users' scripts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use enum_map::EnumMap;
use jiff::Timestamp;
use serde::Serialize;

use super::pause::PriorityReport;
use super::target::TargetReport;
use super::tenant::TenantReport;
use super::timeline::Slice;
use super::{ApplicationReport, Verdict, VolumeReport};
use crate::model::{
    Blindness, Context, Device, DiskId, Event, Histogram, Latency, Nanos, Neighbour, NvmeStatus, Op,
    PollContext, Polling, Queue, Sampled, SizeClass, SlowRequest, Stage, Summary, Tally, TraceDetail, Vector,
};

/// All that `trace` and `report` say, as text, HTML or JSON.
#[derive(Serialize)]
pub struct Report {
    pub version: u32,
    pub host: String,
    pub kernel: String,
    pub start: Timestamp,
    pub duration_seconds: f64,
    pub detail: TraceDetail,
    /// The keys whose figures were taken only for a part of the time.
    pub sampled: BTreeSet<Sampled>,
    /// The kernel's bound on how far this host's clock is off.
    pub clock_error_ns: Option<Nanos>,
    /// Whether anything is missing. `notes` says the same in words.
    pub coverage: crate::recording::Coverage,
    pub devices: Vec<DeviceReport>,
    pub volumes: Vec<VolumeReport>,
    pub applications: Vec<ApplicationReport>,
    pub targets: Vec<TargetReport>,
    pub rdma: Vec<VectorReport>,
    pub pfc: Vec<PriorityReport>,
    /// The ports whose neighbour is known.
    pub ports: Vec<CabledPort>,
    pub slowest: Vec<SlowRequest>,
    /// `None` if no calls were timed.
    pub calls: Option<super::CallsReport>,
    pub slow_calls: Vec<super::SlowCallReport>,
    #[serde(flatten)]
    pub verdict: Verdict,
    pub degraded: Vec<super::DegradationReport>,
    /// The layers that the verdict does not cover.
    pub not_measured: Vec<String>,
    pub context: Context,
    /// In the order in which they happened. Past a limit, only the important ones.
    #[serde(skip)]
    pub events: Vec<Event>,
    /// `events`, and those of a recording that this release cannot judge.
    #[serde(rename = "events")]
    pub listed_events: Vec<super::ListedEvent>,
    pub blind_spots: Tally<Blindness>,
    pub notes: Vec<String>,
    #[serde(skip)]
    pub slices: Vec<Slice>,
}

/// A port, and where its cable leads.
#[derive(Serialize)]
pub struct CabledPort {
    pub interface: String,
    pub neighbour: Neighbour,
}

/// The count, bytes and times of some successful requests, in total and by stage.
#[derive(Serialize)]
pub struct LatencyReport {
    pub count: u64,
    pub bytes: u64,
    pub total: Option<Summary>,
    pub stages: EnumMap<Stage, Option<Summary>>,
}

impl From<&Latency> for LatencyReport {
    fn from(latency: &Latency) -> Self {
        let stages = EnumMap::from_fn(|stage| latency.stages[stage].summary());
        Self { count: latency.total.count(), bytes: latency.bytes, total: latency.total.summary(), stages }
    }
}

/// A disk's requests of one operation.
#[derive(Serialize)]
pub struct OpReport {
    #[serde(flatten)]
    pub latency: LatencyReport,
    pub wait: Option<Summary>,
}

/// What only the full set of probes can know is `None` under `--totals-only`.
#[derive(Serialize)]
pub struct DeviceReport {
    #[serde(flatten)]
    pub device: Arc<Device>,
    #[serde(flatten)]
    pub latency: LatencyReport,
    /// From a bio's submission to its request's start: beside the total, not in it.
    pub wait: Option<Summary>,
    /// A part of the device stage.
    pub wire_round_trip: Option<Summary>,
    pub errors: u64,
    pub retries: Option<u64>,
    pub requeues: Option<u64>,
    pub failovers: u64,
    pub failed: Option<Summary>,
    pub unmeasured: Option<u64>,
    pub oldest_inflight_ns: Option<Nanos>,
    /// Whether the far NIC had acknowledged that request's command. Known only on RDMA.
    pub oldest_inflight_acknowledged: Option<bool>,
    pub iops: f64,
    pub bytes_per_second: f64,
    /// Of all queues together.
    pub mean_depth: f64,
    /// The mean share of its learned maximum that it delivered. Diagnosis adds it, if it knows that maximum.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub utilization: Option<f64>,
    pub statuses: Tally<NvmeStatus>,
    pub ops: BTreeMap<Op, OpReport>,
    pub sizes: BTreeMap<SizeClass, Option<Summary>>,
    pub queues: Vec<QueueReport>,
    /// They add up to the disk. `None` if nobody knows whose its requests were.
    pub cgroups: Option<Vec<TenantReport>>,
    pub timeline: Vec<Point>,
    #[serde(skip)]
    pub id: DiskId,
    #[serde(skip)]
    pub histograms: Latency,
    /// As [`Report::sampled`].
    #[serde(skip)]
    pub sampled: BTreeSet<Sampled>,
}

impl DeviceReport {
    /// Empty if they are unknown.
    pub fn tenants(&self) -> &[TenantReport] {
        self.cgroups.as_deref().unwrap_or_default()
    }

    pub fn is_idle(&self) -> bool {
        let happened = self.latency.count + self.errors + self.failovers + self.unmeasured.unwrap_or(0);
        happened == 0 && self.oldest_inflight_ns.is_none_or(|age| age == Nanos::ZERO)
    }
}

/// One hardware queue of a disk.
#[derive(Serialize)]
pub struct QueueReport {
    pub queue: Queue,
    #[serde(flatten)]
    pub latency: LatencyReport,
    pub mean_depth: f64,
    pub oldest_inflight_ns: Option<Nanos>,
}

/// One slice of a disk's or a target's timeline.
#[derive(Serialize)]
pub struct Point {
    pub time: Timestamp,
    pub count: u64,
    pub p50_ns: Option<Nanos>,
    pub p99_ns: Option<Nanos>,
    pub max_ns: Option<Nanos>,
}

impl Point {
    pub fn new(time: Timestamp, total: &Histogram) -> Self {
        let [p50_ns, p99_ns, max_ns] = [0.5, 0.99, 1.0].map(|quantile| total.quantile(quantile));
        Self { time, count: total.count(), p50_ns, p99_ns, max_ns }
    }
}

/// How RDMA completion queues were woken and polled.
#[derive(Serialize)]
pub struct PollingReport {
    pub wakeup: Option<Summary>,
    pub completions: u64,
    pub polls: u64,
}

impl From<&Polling> for PollingReport {
    fn from(polling: &Polling) -> Self {
        Self { wakeup: polling.wakeup.summary(), completions: polling.completions, polls: polling.polls }
    }
}

/// One completion vector of an RDMA device, in all and by context.
#[derive(Serialize)]
pub struct VectorReport {
    pub device: String,
    pub vector: Vector,
    #[serde(flatten)]
    pub all: PollingReport,
    pub contexts: BTreeMap<PollContext, PollingReport>,
}
