//! What one disk did.

use std::collections::BTreeMap;
use std::sync::Arc;

use enum_map::{Enum, EnumMap};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

use super::{
    Cgroup, Device, DiskId, Histogram, Merge, Nanos, NvmeStatus, Tally, Tenants, Transport, Unusable,
};

/// What a request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Op {
    Read,
    Write,
    Flush,
    Discard,
    Other,
}

/// A part of a request's life. Together they make up its total.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Enum, EnumIter, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Stage {
    Submit,
    Driver,
    Device,
    Completion,
}

impl Stage {
    fn is_remote(self, transport: Transport) -> bool {
        self == Self::Device && transport.is_fabric()
    }

    /// The name for people, who should not take a fabric's device stage for the drive alone.
    pub fn label(self, transport: Transport) -> String {
        if self.is_remote(transport) { "device (wire+target)".into() } else { self.to_string() }
    }

    /// The same for a narrow column.
    pub fn short_label(self, transport: Transport) -> String {
        if self.is_remote(transport) { "wire+target".into() } else { self.to_string() }
    }
}

/// The size of a request. Each class includes its upper bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, Serialize, Deserialize)]
pub enum SizeClass {
    #[serde(rename = "0-4K")]
    #[strum(to_string = "0-4K")]
    UpTo4K,
    #[serde(rename = "4K-32K")]
    #[strum(to_string = "4K-32K")]
    UpTo32K,
    #[serde(rename = "32K-128K")]
    #[strum(to_string = "32K-128K")]
    UpTo128K,
    #[serde(rename = "128K+")]
    #[strum(to_string = "128K+")]
    Larger,
}

/// A hardware queue, numbered from 0. NVMe's own queue id is one more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Queue(pub u16);

/// Successful requests. A stage that was not seen is empty, and the stages may hold only a sample.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Latency {
    pub bytes: u64,
    pub total: Histogram,
    pub stages: EnumMap<Stage, Histogram>,
}

impl Latency {
    /// How many of the requests had their stages timed. Each that did has a device stage.
    pub fn staged(&self) -> u64 {
        self.stages[Stage::Device].count()
    }

    /// The seconds that are in the total and in no stage.
    pub fn unstaged_seconds(&self) -> f64 {
        (self.total.sum_seconds() - self.stages.values().map(Histogram::sum_seconds).sum::<f64>()).max(0.0)
    }
}

impl Merge for Latency {
    fn merge_from(&mut self, later: &Self) {
        self.bytes.merge_from(&later.bytes);
        self.total.merge_from(&later.total);
        for (stage, histogram) in &mut self.stages {
            histogram.merge_from(&later.stages[stage]);
        }
    }
}

/// What one hardware queue did.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueActivity {
    pub latency: Latency,
    /// The greatest age of a request seen in flight.
    pub oldest: Option<Nanos>,
}

impl Merge for QueueActivity {
    fn merge_from(&mut self, later: &Self) {
        self.latency.merge_from(&later.latency);
        self.oldest = self.oldest.into_iter().chain(later.oldest).max();
    }
}

/// What can happen to a request besides a timed success.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum IoCount {
    Errors,
    Retries,
    Requeues,
    Failovers,
    Unmeasured,
    /// The kernel kept no start time, and no probe took one.
    Untimed,
}

/// A request that takes this long is an incident, whatever is normal.
pub const STALL: Nanos = Nanos::SECOND;

/// No working wire leaves a command without its acknowledgement for this long.
pub const UNACKNOWLEDGED: Nanos = Nanos::millis(250);

/// How fast a queue moves. With hundreds of requests in it, each takes a second on a healthy disk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QueueFlow {
    /// The requests that end in a second.
    pub rate: f64,
    /// The requests in flight.
    pub depth: f64,
}

impl QueueFlow {
    /// A disk that ends fewer requests in a second is not taken to work.
    const LEAST_RATE: f64 = 32.0;
    /// A request may wait this many times as long as the queue takes to pass once.
    const SPREAD: f64 = 3.0;

    /// Whether a request that took `time` only waited for its turn. Such a request is no stall.
    pub fn explains(self, time: Nanos) -> bool {
        self.rate >= Self::LEAST_RATE && time.seconds() <= Self::SPREAD * self.depth / self.rate
    }
}

/// A request in flight. Ordered by age.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Waiting {
    pub age: Nanos,
    /// Unknown for a request from before tracing began, whose `age` is only a lower bound.
    pub queue: Option<Queue>,
    /// Whether the driver has it.
    pub issued: bool,
    /// What it does, if that is known.
    pub op: Option<Op>,
    /// Whether the far NIC has acknowledged its command. Known only on RDMA, as are the next two.
    pub acknowledged: Option<bool>,
    /// Of all that were in flight with it: the age of the oldest command that had no acknowledgement. A wire is far
    /// quicker than a drive, so when it is cut, the oldest command has nearly always got through.
    pub oldest_unacknowledged: Option<Nanos>,
    /// The same of the newest command that had one. The wire worked until that was sent.
    pub newest_acknowledged: Option<Nanos>,
}

impl Waiting {
    /// One of which only the age is known.
    pub fn aged(age: Nanos) -> Self {
        Self { age, issued: true, ..Self::default() }
    }

    pub fn with_acknowledgement(self, acknowledged: Option<bool>) -> Self {
        let age_if = |wanted| (acknowledged == Some(wanted)).then_some(self.age);
        Self { acknowledged, oldest_unacknowledged: age_if(false), newest_acknowledged: age_if(true), ..self }
    }

    /// The older of two that are in flight at one time, with the acknowledgements of both.
    pub fn beside(self, other: Self) -> Self {
        Self {
            oldest_unacknowledged: self.oldest_unacknowledged.max(other.oldest_unacknowledged),
            newest_acknowledged: self.newest_acknowledged.into_iter().chain(other.newest_acknowledged).min(),
            ..self.max(other)
        }
    }
}

/// What one disk did over some time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceActivity {
    pub device: Arc<Device>,
    pub ops: BTreeMap<Op, Latency>,
    /// Totals by request size.
    pub sizes: BTreeMap<SizeClass, Histogram>,
    /// Totals by operation and size, of one interval. Empty when there was only one operation or only
    /// one size, since `ops` and `sizes` then say the same, and in recordings from before it existed.
    pub sizes_by_op: BTreeMap<Op, BTreeMap<SizeClass, Histogram>>,
    pub queues: BTreeMap<Queue, QueueActivity>,
    /// From a bio's submission to its request's start: before the total, and no part of it. Requests that
    /// did not wait are in it too. Empty where the wait cannot be seen.
    pub waits: BTreeMap<Op, Histogram>,
    /// On RDMA, from issue until the far NIC acknowledged the command: a part of the device stage. It may
    /// hold only a sample of the requests.
    pub wire_round_trip: Histogram,
    pub tenants: Tenants,
    /// Totals of the requests that ended in an error or a failover.
    pub failed: Histogram,
    /// A missing count is zero.
    pub counts: Tally<IoCount>,
    pub statuses: Tally<NvmeStatus>,
    pub oldest: Option<Waiting>,
    /// The highest mean depth that any one queue had over an interval.
    pub peak_queue_depth: f64,
    /// Why multipath could not use this path, if at some time it could not.
    pub unusable: Option<Unusable>,
}

impl DeviceActivity {
    /// A disk that has done nothing yet.
    pub fn of(device: Arc<Device>) -> Self {
        Self { device, ..Self::default() }
    }

    /// All operations together.
    pub fn latency(&self) -> Latency {
        Latency::merged(self.ops.values())
    }

    /// The totals of all operations together.
    pub fn total(&self) -> Histogram {
        Histogram::merged(self.ops.values().map(|latency| &latency.total))
    }

    /// The waits of all operations together.
    pub fn wait(&self) -> Histogram {
        Histogram::merged(self.waits.values())
    }

    pub fn count(&self, what: IoCount) -> u64 {
        self.counts.get(&what).copied().unwrap_or(0)
    }

    /// As [`Merge::merge_from`], for those who need no queues: they are most of the work.
    pub fn merge_without_queues(&mut self, later: &Self) {
        self.device.clone_from(&later.device);
        self.ops.merge_from(&later.ops);
        self.sizes.merge_from(&later.sizes);
        self.waits.merge_from(&later.waits);
        self.wire_round_trip.merge_from(&later.wire_round_trip);
        self.tenants.merge_from(&later.tenants);
        self.failed.merge_from(&later.failed);
        self.counts.merge_from(&later.counts);
        self.statuses.merge_from(&later.statuses);
        self.oldest = self.oldest.into_iter().chain(later.oldest).max();
        self.peak_queue_depth = self.peak_queue_depth.max(later.peak_queue_depth);
        self.unusable = later.unusable.clone().or(self.unusable.take());
    }
}

impl Merge for DeviceActivity {
    fn merge_from(&mut self, later: &Self) {
        self.merge_without_queues(later);
        self.queues.merge_from(&later.queues);
    }
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Success,
    Error,
    Failover,
}

/// One request among the slowest.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SlowRequest {
    /// When it ended.
    pub time: Timestamp,
    pub device: String,
    pub disk: DiskId,
    pub queue: Queue,
    pub op: Op,
    pub bytes: u32,
    pub outcome: Outcome,
    pub status: Option<NvmeStatus>,
    pub total_ns: Nanos,
    pub stages_ns: EnumMap<Stage, Option<Nanos>>,
    pub wait_ns: Option<Nanos>,
    pub wire_round_trip_ns: Option<Nanos>,
    pub cgroup: Option<Cgroup>,
    pub submit_cpu: u32,
    pub complete_cpu: u32,
}
