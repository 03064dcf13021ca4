//! The disks behind a namespace that this host serves, so that their time can be set against the target's.

use std::collections::BTreeMap;
use std::sync::Arc;

use nvmelag_core::model::{Activity, Backing, Device, Histogram, Merge, Nanos};

use super::series::{is_full, is_stall};
use crate::params::measure::BACKED_UP;

/// What a backing disk did.
#[derive(Clone)]
pub struct DiskTimes {
    pub device: Arc<Device>,
    pub total: Histogram,
    wait_seconds: f64,
    is_full: bool,
    /// The age of its oldest request in flight.
    pub oldest: Nanos,
    /// The mean, or the age of a stalled request, in its worst interval.
    slowness: Nanos,
}

impl DiskTimes {
    /// Whether requests queue for it.
    pub fn is_backed_up(&self) -> bool {
        self.is_full || self.wait_seconds > BACKED_UP * self.total.sum_seconds()
    }

    /// With the waits.
    pub fn mean_ns(&self) -> Option<f64> {
        let count = self.total.count();
        (count > 0).then(|| (self.total.sum_seconds() + self.wait_seconds) * 1e9 / count as f64)
    }
}

impl Merge for DiskTimes {
    fn merge_from(&mut self, later: &Self) {
        if later.slowness > self.slowness {
            self.device.clone_from(&later.device);
            self.slowness = later.slowness;
        }
        self.total.merge_from(&later.total);
        self.wait_seconds += later.wait_seconds;
        self.is_full |= later.is_full;
        self.oldest = self.oldest.max(later.oldest);
    }
}

/// What is behind one namespace.
#[derive(Clone)]
pub struct Behind {
    pub backing: Arc<Backing>,
    /// The slowest disk of each interval, since a stripe is as slow as that. `None` if none is traced.
    pub disk: Option<DiskTimes>,
}

impl Merge for Behind {
    fn merge_from(&mut self, later: &Self) {
        self.backing.clone_from(&later.backing);
        self.disk.merge_from(&later.disk);
    }
}

/// The disks of one interval, worked out only if this host is a target.
pub struct Disks<'a> {
    all: &'a Activity,
    /// The slowest path of each namespace.
    known: Option<BTreeMap<&'a str, DiskTimes>>,
}

fn times_by_namespace(all: &Activity) -> BTreeMap<&str, DiskTimes> {
    let mut slowest: BTreeMap<&str, DiskTimes> = BTreeMap::new();
    for activity in all.devices.values() {
        let total = activity.total();
        let oldest = activity.oldest.map(|waiting| waiting.age).unwrap_or_default();
        let slowness = if is_stall(oldest) { oldest } else { total.mean().unwrap_or_default() };
        let wait_seconds = activity.waits.values().map(Histogram::sum_seconds).sum();
        let namespace = &*activity.device.namespace;
        if slowest.get(namespace).is_none_or(|known| known.slowness < slowness) {
            let device = activity.device.clone();
            let is_full = is_full(&device, activity.peak_queue_depth);
            slowest.insert(namespace, DiskTimes { device, total, wait_seconds, is_full, oldest, slowness });
        }
    }
    slowest
}

impl<'a> Disks<'a> {
    pub fn of(all: &'a Activity) -> Self {
        Self { all, known: None }
    }

    pub fn behind(&mut self, backing: &Arc<Backing>) -> Behind {
        let known = self.known.get_or_insert_with(|| times_by_namespace(self.all));
        let disks = backing.disks.iter().filter_map(|name| known.get(name.as_str()));
        Behind { backing: backing.clone(), disk: disks.max_by_key(|disk| disk.slowness).cloned() }
    }
}
