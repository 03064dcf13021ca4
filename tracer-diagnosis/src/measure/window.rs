//! One device together with what happened on its own ports, controller and target.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use nvmelag_core::model::{
    Counter, Cpu, Degradation, Device, Histogram, IoCount, Lane, Latency, Merge, Nanos, NvmeStatus,
    ObjectiveMiss, Op, Pause, PauseState, RdmaJob, SizeClass, Spdk, Tally, Waiting, WorkerWait,
};
use serde::{Deserialize, Serialize};

use super::backing::Behind;
use super::series::{Series, work};
use super::users::Users;

const KIB: f64 = 1024.0;

/// A lane of the port that has this place in the device's list of ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PortLane {
    pub port: usize,
    pub lane: Lane,
}

/// Something around a device that may explain its latency, if it changed together with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    /// A share of the time.
    Paused(PortLane),
    /// 1 while the watchdog calls that pause a storm.
    Storm(PortLane),
    /// Per second, as are the next six.
    PauseFrames(PortLane),
    Packets(PortLane),
    Loss,
    /// Sends that a far NIC refused for lack of a buffer.
    Refusals,
    /// ECN marks and the notifications that they cause.
    Marks,
    Work(Series),
    /// Of the other namespaces of its controller.
    NeighbourWork,
    /// A mean in nanoseconds, as are the next four.
    TargetTime,
    BackingTime,
    RoundTrip,
    Wakeup,
    WorkerWait,
    /// A share of the time, as are the next two.
    Steal,
    Softirq,
    QueueFull,
}

impl Metric {
    /// Whether its absence from a window means that there was none of it. A mean is unknown instead.
    pub fn is_amount(self) -> bool {
        !matches!(
            self,
            Self::TargetTime
                | Self::BackingTime
                | Self::RoundTrip
                | Self::Wakeup
                | Self::WorkerWait
                | Self::Steal
                | Self::Softirq
        )
    }
}

/// The number and the sum of some times.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    pub count: u64,
    pub seconds: f64,
}

impl Times {
    pub fn add(&mut self, times: &Histogram) {
        self.merge_from(&Self { count: times.count(), seconds: times.sum_seconds() });
    }

    pub fn mean_ns(self) -> Option<f64> {
        (self.count > 0).then(|| self.seconds * 1e9 / self.count as f64)
    }
}

impl Merge for Times {
    fn merge_from(&mut self, later: &Self) {
        self.count.merge_from(&later.count);
        self.seconds += later.seconds;
    }
}

/// What the objectives make of one interval of a device.
#[derive(Clone, Default)]
pub struct ObjectiveReading {
    /// The worst of those that it is part of.
    pub miss: Option<ObjectiveMiss>,
    /// One has been missed, and not been seen to be met since.
    pub is_unmet: bool,
    /// One is about to be missed.
    pub is_nearly_missed: bool,
    pub is_judged: bool,
}

/// One interval, or several that need not be adjacent.
#[derive(Clone, Default)]
pub struct DeviceWindow {
    pub device: Arc<Device>,
    /// It is a namespace that this host serves, which `device` names by its NQN.
    pub is_target: bool,
    pub start: Timestamp,
    pub end: Timestamp,
    pub length: Nanos,
    pub intervals: u32,
    pub ops: BTreeMap<Op, Latency>,
    pub series: BTreeMap<Series, Histogram>,
    pub waits: BTreeMap<Op, Histogram>,
    pub round_trips: Histogram,
    pub users: Users,
    /// If this host serves the namespace.
    pub behind: Option<Behind>,
    /// If SPDK serves it.
    pub spdk: Option<Spdk>,
    /// SPDK's histogram of all operations. Its `series` have only means.
    pub all_ops: Histogram,
    /// Those that may be on its own lanes.
    pub jobs: BTreeSet<RdmaJob>,
    pub failed: Histogram,
    pub counts: Tally<IoCount>,
    pub statuses: Tally<NvmeStatus>,
    pub oldest: Option<Waiting>,
    /// The controller's state, if it was not live.
    pub controller_down: Option<String>,
    /// No path of its namespace could take I/O, and this one has before.
    pub is_pathless: bool,
    pub peak_queue_depth: f64,
    /// As `peak_queue_depth`, with the other namespaces of its controller.
    pub tags_in_use: f64,
    /// The device has been busy before, but finished nothing in the interval before this one.
    pub follows_silence: bool,
    /// The mean depth just before its first interval.
    pub depth_before: f64,
    pub full_intervals: u32,
    /// The lanes that its packets may use.
    pub pause: BTreeMap<PortLane, Pause>,
    pub counters: Tally<Counter>,
    pub temperature_celsius: Option<i16>,
    /// The last of each kind.
    pub degraded: BTreeMap<&'static str, Degradation>,
    /// Service times of the same subsystem, if this host is its target too.
    pub target: Times,
    pub wakeup: Times,
    /// Of all the host's connections, if this is a path over TCP.
    pub workers: BTreeMap<Cpu, WorkerWait>,
    pub neighbour_work: f64,
    /// The other namespace of its controller that did the most.
    pub busiest_neighbour: Option<Arc<Device>>,
    pub objectives: ObjectiveReading,
}

/// The least, the usual and the greatest size of a class. Below a page, size makes no difference to a device.
fn sizes_of(class: SizeClass) -> (f64, f64, f64) {
    match class {
        SizeClass::UpTo4K => (4.0 * KIB, 4.0 * KIB, 4.0 * KIB),
        SizeClass::UpTo32K => (8.0 * KIB, 16.0 * KIB, 32.0 * KIB),
        SizeClass::UpTo128K => (48.0 * KIB, 96.0 * KIB, 128.0 * KIB),
        SizeClass::Larger => (160.0 * KIB, 512.0 * KIB, f64::MAX),
    }
}

impl DeviceWindow {
    pub fn seconds(&self) -> f64 {
        self.length.seconds().max(1e-3)
    }

    pub fn counter(&self, counter: Counter) -> u64 {
        self.counters.get(&counter).copied().unwrap_or(0)
    }

    pub fn count(&self, what: IoCount) -> u64 {
        self.counts.get(&what).copied().unwrap_or(0)
    }

    /// The requests that succeeded.
    pub fn requests(&self) -> u64 {
        self.series.values().map(Histogram::count).fold(0, u64::saturating_add)
    }

    /// Their mean number in flight.
    pub fn depth(&self) -> f64 {
        self.series.values().map(Histogram::sum_seconds).sum::<f64>() / self.seconds()
    }

    /// Signs of lost packets on this path.
    pub fn loss(&self) -> u64 {
        let signs = [Counter::TcpRetransmits, Counter::SequenceErrors, Counter::Retransmits];
        signs.into_iter().map(|counter| self.counter(counter)).fold(0, u64::saturating_add)
    }

    fn marks(&self) -> u64 {
        let signs = [Counter::EcnMarked, Counter::CnpSent, Counter::CnpReceived];
        signs.into_iter().map(|counter| self.counter(counter)).fold(0, u64::saturating_add)
    }

    /// The longest wait of an operation, before a request's start.
    pub fn longest_wait(&self, op: Op) -> Nanos {
        self.waits.get(&op).and_then(|waits| waits.slowest(1)).unwrap_or_default()
    }

    /// Only operations have their bytes counted. So each class of an operation is taken to be as far
    /// from its usual size as the operation's bytes are from what those sizes would add up to.
    pub fn mean_size(&self, series: Series) -> f64 {
        let (least, usual, most) = sizes_of(series.size);
        let classes = self.series.iter().filter(|(each, _)| each.op == series.op);
        let usual_bytes: f64 =
            classes.map(|(each, times)| times.count() as f64 * sizes_of(each.size).1).sum();
        let bytes = self.ops.get(&series.op).map_or(0, |op| op.bytes);
        (usual * bytes as f64 / usual_bytes.max(1.0)).clamp(least, most)
    }

    /// At the usual size of its class, so that an error in [`Self::mean_size`] cannot pass for a surge.
    pub fn work(&self, series: Series) -> f64 {
        let count = self.series.get(&series).map_or(0, Histogram::count);
        work(series.op, count, count as f64 * sizes_of(series.size).1)
    }

    /// The share of the window for which a lane was paused, if its driver counts that.
    pub fn paused_share(&self, pause: &Pause) -> Option<f64> {
        Some(pause.paused?.share_of(self.length.max(pause.observed)).min(1.0))
    }

    pub fn is_in_storm(&self) -> bool {
        self.pause.values().any(|pause| pause.state == Some(PauseState::Storm))
    }

    pub fn is_throttled_by_heat(&self) -> bool {
        self.counter(Counter::ThrottleEvents) > 0 || self.counter(Counter::ThrottleSeconds) > 0
    }

    pub fn has_lost_its_path(&self) -> bool {
        self.count(IoCount::Failovers) > 0
            || self.controller_down.is_some()
            || self.is_pathless
            || self.counter(Counter::Reconnects) > 0
    }

    /// The quickest request that succeeded.
    pub fn quickest(&self) -> Option<Nanos> {
        let first_buckets = self.series.values().filter_map(|times| times.buckets().next());
        first_buckets.map(|(index, _)| Nanos(nvmelag_common::bucket::middle(index))).min()
    }

    /// The slowest request that succeeded.
    pub fn slowest(&self) -> Nanos {
        self.series.values().filter_map(|times| times.slowest(1)).max().unwrap_or_default()
    }

    /// The longest that any request took or has waited.
    pub fn longest(&self) -> Nanos {
        let failed = self.failed.slowest(1).unwrap_or_default();
        let waiting = self.oldest.map(|waiting| waiting.age).unwrap_or_default();
        self.slowest().max(failed).max(waiting)
    }

    /// Those that are known and, if they are amounts, not zero.
    pub fn metrics(&self) -> BTreeMap<Metric, f64> {
        let mut metrics = BTreeMap::new();
        let mut add = |metric: Metric, value: Option<f64>| {
            if let Some(value) = value.filter(|&value| value > 0.0 || !metric.is_amount()) {
                metrics.insert(metric, value);
            }
        };
        let per_second = |amount: f64| amount / self.seconds();
        for (&place, pause) in &self.pause {
            add(Metric::Paused(place), self.paused_share(pause));
            add(
                Metric::Storm(place),
                (pause.state == Some(PauseState::Storm) && pause.happened()).then_some(1.0),
            );
            add(Metric::PauseFrames(place), pause.frames.map(|frames| per_second(frames as f64)));
            add(Metric::Packets(place), pause.packets.map(|packets| per_second(packets as f64)));
        }
        for &series in self.series.keys() {
            add(Metric::Work(series), Some(per_second(self.work(series))));
        }
        add(Metric::Loss, Some(per_second(self.loss() as f64)));
        add(Metric::Refusals, Some(per_second(self.counter(Counter::ReceiverNotReady) as f64)));
        add(Metric::Marks, Some(per_second(self.marks() as f64)));
        add(Metric::BackingTime, self.behind.as_ref().and_then(|behind| behind.disk.as_ref()?.mean_ns()));
        add(Metric::RoundTrip, self.round_trips.mean().map(|mean| mean.0 as f64));
        add(Metric::NeighbourWork, Some(per_second(self.neighbour_work)));
        add(Metric::TargetTime, self.target.mean_ns());
        add(Metric::Wakeup, self.wakeup.mean_ns());
        let mut workers = WorkerWait::default();
        self.workers.values().for_each(|wait| workers.merge_from(wait));
        add(Metric::WorkerWait, (!self.workers.is_empty()).then(|| workers.mean().0 as f64));
        add(Metric::Steal, Counter::StealMillis.cpu_share(&self.counters));
        add(Metric::Softirq, Counter::SoftirqMillis.cpu_share(&self.counters));
        add(Metric::QueueFull, Some(f64::from(self.full_intervals) / f64::from(self.intervals.max(1))));
        metrics
    }
}

impl Merge for DeviceWindow {
    fn merge_from(&mut self, later: &Self) {
        self.device.clone_from(&later.device);
        self.end = later.end;
        self.length.merge_from(&later.length);
        if self.intervals == 0 {
            self.depth_before = later.depth_before;
        }
        self.intervals += later.intervals;
        self.ops.merge_from(&later.ops);
        self.series.merge_from(&later.series);
        self.waits.merge_from(&later.waits);
        self.round_trips.merge_from(&later.round_trips);
        self.users.merge_from(&later.users);
        self.behind.merge_from(&later.behind);
        self.spdk.merge_from(&later.spdk);
        self.all_ops.merge_from(&later.all_ops);
        self.jobs.extend(later.jobs.iter().cloned());
        self.failed.merge_from(&later.failed);
        self.counts.merge_from(&later.counts);
        self.statuses.merge_from(&later.statuses);
        self.oldest = self.oldest.max(later.oldest);
        if later.controller_down.is_some() {
            self.controller_down.clone_from(&later.controller_down);
        }
        self.is_pathless |= later.is_pathless;
        self.peak_queue_depth = self.peak_queue_depth.max(later.peak_queue_depth);
        self.tags_in_use = self.tags_in_use.max(later.tags_in_use);
        self.follows_silence |= later.follows_silence;
        self.full_intervals += later.full_intervals;
        self.pause.merge_from(&later.pause);
        self.counters.merge_from(&later.counters);
        self.temperature_celsius = self.temperature_celsius.max(later.temperature_celsius);
        self.degraded.extend(later.degraded.clone());
        self.target.merge_from(&later.target);
        self.wakeup.merge_from(&later.wakeup);
        self.workers.merge_from(&later.workers);
        if later.neighbour_work * f64::from(self.intervals) >= self.neighbour_work {
            self.busiest_neighbour.clone_from(&later.busiest_neighbour);
        }
        self.neighbour_work += later.neighbour_work;
    }
}
