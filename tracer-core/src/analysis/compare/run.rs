//! One side of a comparison.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::targets::{self, Subsystem};
use super::times::{RequestTimes, WaitCoverage};
use super::{Side, Sums};
use crate::model::{Device, DeviceActivity, IoCount, Merge, Nanos, Op, Pause, Sampled};

/// A disk with too few requests to judge is left unjudged only if it has less than this share of all.
const NEGLIGIBLE: f64 = 0.01;

/// One recording, ready to be compared.
pub struct Run<'a> {
    pub(super) sums: &'a Sums,
    /// Of all disks together.
    requests: f64,
    /// What it served as a target, by NQN.
    pub(super) subsystems: BTreeMap<String, Subsystem>,
    /// Of all those together.
    commands: f64,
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

impl Sums {
    pub fn run(&self) -> Run<'_> {
        Run {
            sums: self,
            requests: self.totals.devices.values().map(|disk| disk.total().count() as f64).sum(),
            subsystems: targets::subsystems(&self.controllers),
            commands: self.controllers.iter().map(|(_, target)| target.total().count() as f64).sum(),
        }
    }
}

impl<'a> Run<'a> {
    pub(super) fn times(&self, disk: &DeviceActivity, only: Option<Op>) -> RequestTimes {
        RequestTimes::of(disk, only, self.sums.sampled.contains(&Sampled::Wait))
    }

    pub(super) fn per_second(&self, amount: f64) -> f64 {
        amount / self.sums.length.max(Nanos(1)).seconds()
    }

    pub(super) fn figures(&self, disk: &DeviceActivity) -> Figures {
        let ports = disk.device.ports.iter().filter_map(|port| self.sums.totals.pause.get(port));
        let lanes = ports.flat_map(|lanes| lanes.values());
        let times = self.times(disk, None);
        let count = times.total.count();
        let held = disk.tenants.0.values().filter_map(|tenant| tenant.held_by_limit);
        Figures {
            device: (*disk.device).clone(),
            count,
            iops: self.per_second(count as f64),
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
        let disks = self.sums.totals.devices.values();
        Device::require(name, name, disks.clone().map(|disk| &*disk.device))?;
        let mut sum = DeviceActivity::merged(disks.filter(|disk| disk.device.is_called(name)));
        sum.device = Device { name: name.to_owned(), ..(*sum.device).clone() }.into();
        Ok(sum)
    }
}
