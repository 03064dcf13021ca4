//! One side of a comparison.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;

use super::Side;
use super::targets::{self, Subsystem};
use super::times::{RequestTimes, WaitCoverage};
use crate::analysis::controllers::Controllers;
use crate::model::{Activity, Device, DeviceActivity, IoCount, Merge, Nanos, Op, Pause};
use crate::recording::Coverage;

/// A disk with too few requests to judge is passed over only if it has less than this share of all.
const NEGLIGIBLE: f64 = 0.01;

/// The totals of one recording.
pub struct Run<'a> {
    pub(super) totals: &'a Activity,
    pub(super) coverage: &'a Coverage,
    pub(super) length: Nanos,
    /// Of all disks together.
    requests: f64,
    /// What it served as a target, by NQN.
    pub(super) subsystems: BTreeMap<String, Subsystem>,
    /// Of all those together.
    commands: f64,
    /// The subsystems whose commands `--op` cannot pick from, since they were recorded without namespaces.
    pub(super) without_ops: BTreeSet<String>,
    /// Its waits are of only some of its requests.
    pub(super) is_wait_sampled: bool,
    /// Its stages are of only some of its requests.
    pub(super) is_sampled: bool,
}

/// What one disk did in one recording.
#[derive(Serialize)]
pub struct Figures {
    pub device: Device,
    pub count: u64,
    pub iops: f64,
    pub mean_ns: Option<Nanos>,
    pub wait_mean_ns: Option<Nanos>,
    /// `None` where no request can have a wait.
    pub wait_coverage: Option<WaitCoverage>,
    /// The bios that `io.max` held, where they are counted.
    pub held_by_limit: Option<u64>,
    pub errors: u64,
    pub failovers: u64,
    pub oldest_inflight_ns: Option<Nanos>,
    /// The share of the time for which the worst priority of its ports was paused.
    pub paused_ratio: Option<f64>,
}

impl<'a> Run<'a> {
    pub fn new(totals: &'a Activity, length: Nanos, coverage: &'a Coverage) -> Self {
        let requests = totals.devices.values().map(|disk| disk.total().count() as f64).sum();
        Self {
            totals,
            coverage,
            length,
            requests,
            subsystems: BTreeMap::new(),
            commands: 0.0,
            without_ops: BTreeSet::new(),
            is_wait_sampled: false,
            is_sampled: false,
        }
    }

    /// Adds what it served as a target.
    pub fn serving(self, controllers: &Controllers) -> Self {
        let counts = controllers.iter().map(|(_, target)| target.total().count() as f64);
        let commands = counts.sum();
        Self { subsystems: targets::subsystems(controllers), commands, ..self }
    }

    pub(super) fn times(&self, disk: &DeviceActivity, only: Option<Op>) -> RequestTimes {
        RequestTimes::of(disk, only, self.is_wait_sampled)
    }

    pub(super) fn figures(&self, disk: &DeviceActivity) -> Figures {
        let ports = disk.device.ports.iter().filter_map(|port| self.totals.pause.get(port));
        let lanes = ports.flat_map(|lanes| lanes.values());
        let times = self.times(disk, None);
        let count = times.total.count();
        let held = disk.tenants.0.values().filter_map(|tenant| tenant.held_by_limit);
        Figures {
            device: (*disk.device).clone(),
            count,
            iops: count as f64 / self.length.max(Nanos(1)).seconds(),
            mean_ns: times.total.mean(),
            wait_mean_ns: times.wait.mean(),
            wait_coverage: times.wait_coverage,
            held_by_limit: held.reduce(u64::saturating_add),
            errors: disk.count(IoCount::Errors),
            failovers: disk.count(IoCount::Failovers),
            oldest_inflight_ns: disk.oldest.map(|waiting| waiting.age),
            paused_ratio: lanes.filter_map(Pause::ratio).reduce(f64::max),
        }
    }

    pub(super) fn side(&'a self, disk: &'a DeviceActivity) -> Side<'a> {
        Side { run: self, disk, is_negligible: disk.total().count() as f64 <= self.requests * NEGLIGIBLE }
    }

    /// The same for a subsystem, which is measured against the disks or the targets, whichever did more.
    pub(super) fn served_side(&'a self, disk: &'a DeviceActivity) -> Side<'a> {
        let all = self.requests.max(self.commands);
        Side { run: self, disk, is_negligible: disk.total().count() as f64 <= all * NEGLIGIBLE }
    }

    /// All that `name` selects, together: a namespace is the sum of its paths.
    pub(super) fn named(&self, name: &str) -> Result<DeviceActivity> {
        let disks = self.totals.devices.values();
        Device::require(name, name, disks.clone().map(|disk| &*disk.device))?;
        let mut sum = DeviceActivity::default();
        for disk in disks.filter(|disk| disk.device.is_called(name)) {
            sum.merge_from(disk);
        }
        sum.device = Device { name: name.to_owned(), ..(*sum.device).clone() }.into();
        Ok(sum)
    }
}
