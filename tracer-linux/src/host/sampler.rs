//! Reads counters and settings on threads of their own, because any read may wait for a sick device's firmware.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::counters::Network;
use super::marking::Markings;
use super::pressure::{PressureReader, PressureRequest};
use crate::timed_task::TimedWorker;
use nvmelag_core::model::{Activity, Context, Device, Marking, Nanos, Pressures};
use nvmelag_core::order::IntoOrdered;
use nvmelag_core::settings::Globs;

/// What to read.
#[derive(Clone, Default)]
pub struct Wanted {
    /// The disks that are traced.
    pub devices: Vec<Arc<Device>>,
    /// With those that are not, whose connections must not be taken for a traced disk's.
    pub all_devices: Vec<Arc<Device>>,
    pub excluded_interfaces: Globs,
    /// The age of the oldest request on a traced TCP path. `None` unless the probes can tell.
    pub oldest_on_tcp: Option<Nanos>,
}

/// The readers of the host. None of its methods waits for a device.
pub struct Sampler {
    counters: TimedWorker<Wanted, Context>,
    markings: TimedWorker<Wanted, Option<BTreeMap<String, Marking>>>,
    pressure: TimedWorker<PressureRequest, Pressures>,
}

impl Sampler {
    pub fn start() -> Self {
        let mut network = Network::default();
        let mut markings = Markings::default();
        let mut pressure = PressureReader::default();
        Self {
            counters: TimedWorker::start("counters", move |wanted| network.read(wanted)),
            markings: TimedWorker::start("priorities", move |wanted| markings.read(wanted)),
            pressure: TimedWorker::start("pressure", move |request| pressure.read(request)),
        }
    }

    /// Sets every reader that is free to work.
    pub fn ask(&mut self, wanted: &Wanted) {
        self.counters.ask(wanted);
        self.markings.ask(wanted);
    }

    /// The increases that have been read since the last call.
    pub fn collect(&mut self) -> Context {
        self.counters.answer().unwrap_or_default()
    }

    /// Each fabric controller's marking, if they have been read again since the last call.
    pub fn markings(&mut self) -> Option<BTreeMap<String, Marking>> {
        self.markings.answer()?
    }

    /// What tenants have waited for since their last reading. `root` is where the host's cgroups are mounted.
    pub fn pressure(&mut self, root: &Path, activity: &Activity) -> Pressures {
        let tenants = activity.devices.values().flat_map(|disk| disk.tenants.0.keys());
        let busy = tenants.filter(|cgroup| !cgroup.is_other()).cloned().into_set();
        self.pressure.ask(&PressureRequest { root: root.into(), busy });
        self.pressure.answer().unwrap_or_default()
    }

    /// Whether a read of counters has been waiting for longer than `limit`.
    pub fn is_stuck(&self, limit: Duration) -> bool {
        self.counters.is_stuck(limit)
    }
}
