//! All that was observed over a stretch of time.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

use super::{
    Context, DeviceActivity, DiskId, Event, Histogram, Lane, Merge, Nanos, Pause, Pressures, SlowRequest,
    Tally, Target, VolumeActivity, Volumes,
};
use crate::order::IntoOrdered;

/// Where a completion queue is polled: initiators use `Softirq`, and targets `Workqueue`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PollContext {
    Softirq,
    Workqueue,
    UnboundWorkqueue,
    Direct,
}

/// How the completion queues of one vector were served, in one context. Where there are many wake-ups, all of
/// it is scaled up from a sample.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Polling {
    /// From the NIC's interrupt to the first look at the queue: host delay, not wire time.
    pub wakeup: Histogram,
    /// The same delays, once for each completion that waited. One late poll holds many. Empty in older recordings.
    pub completion_wait: Histogram,
    pub polls: u64,
    pub completions: u64,
}

impl Merge for Polling {
    fn merge_from(&mut self, later: &Self) {
        self.wakeup.merge_from(&later.wakeup);
        self.completion_wait.merge_from(&later.completion_wait);
        self.polls.merge_from(&later.polls);
        self.completions.merge_from(&later.completions);
    }
}

/// A completion vector of an RDMA device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Vector(pub u16);

/// Ways in which the tracer itself missed something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Blindness {
    InflightTableFull,
    HistogramsFull,
    CountersFull,
    SlowRequestsDropped,
    /// The kernel skipped a probe that was already running on that CPU.
    RecursionMisses,
}

/// All that can be added up from one interval to the next.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Activity {
    pub devices: BTreeMap<DiskId, DeviceActivity>,
    /// Those on the traced disks. `None` if volumes were not looked at.
    pub volumes: Option<Volumes>,
    pub pressure: Pressures,
    /// By [`Activity::target_key`].
    pub targets: BTreeMap<String, Target>,
    pub rdma: BTreeMap<String, BTreeMap<Vector, BTreeMap<PollContext, Polling>>>,
    /// By interface.
    pub pause: BTreeMap<String, BTreeMap<Lane, Pause>>,
    pub context: Context,
    pub calls: super::Calls,
    /// A missing count is zero.
    pub blindness: Tally<Blindness>,
}

impl Activity {
    pub fn each_volume(&self) -> impl Iterator<Item = &VolumeActivity> {
        self.volumes.iter().flat_map(Volumes::values)
    }

    /// Leaves out the volumes that lie on none of its disks.
    pub fn narrow_volumes(&mut self) {
        if let Some(volumes) = self.volumes.as_mut().filter(|volumes| !volumes.is_empty()) {
            let disks: BTreeSet<&String> =
                self.devices.values().map(|disk| &disk.device.namespace).into_set();
            volumes.retain(|_, volume| volume.description.disks.iter().any(|name| disks.contains(name)));
        }
    }

    /// The kernel gives a controller's number to the next initiator, so the key names the initiator too.
    fn target_key(target: &Target) -> String {
        let mut words = vec![target.nqn.clone(), format!("{:05}", target.controller)];
        words.extend(target.initiator.hostnqn.clone());
        words.extend(target.initiator.host_address.map(|address| address.to_string()));
        words.join(" ")
    }

    /// A controller whose initiator is unknown.
    pub fn target_mut(&mut self, nqn: &str, controller: u16) -> &mut Target {
        let new = Target { nqn: nqn.to_owned(), controller, ..Target::default() };
        self.targets.entry(Self::target_key(&new)).or_insert(new)
    }

    /// Adds to what the same controller has served to the same initiator.
    pub fn add_target(&mut self, target: Target) {
        self.targets
            .entry(Self::target_key(&target))
            .and_modify(|sum| sum.merge_from(&target))
            .or_insert(target);
    }
}

impl Merge for Activity {
    fn merge_from(&mut self, later: &Self) {
        self.devices.merge_from(&later.devices);
        self.volumes.merge_from(&later.volumes);
        self.pressure.merge_from(&later.pressure);
        self.targets.merge_from(&later.targets);
        self.rdma.merge_from(&later.rdma);
        self.pause.merge_from(&later.pause);
        self.context.merge_from(&later.context);
        self.calls.merge_from(&later.calls);
        self.blindness.merge_from(&later.blindness);
    }
}

/// One step of a run, of about a second.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interval {
    pub start: Timestamp,
    /// By the monotonic clock.
    pub length: Nanos,
    pub activity: Activity,
    pub slowest: Vec<SlowRequest>,
    pub events: Vec<Event>,
    /// It is a minute or an hour of a daemon's history, with too little in it for diagnosis.
    pub is_coarse: bool,
}

impl Interval {
    pub fn end(&self) -> Timestamp {
        self.length.after(self.start)
    }
}
