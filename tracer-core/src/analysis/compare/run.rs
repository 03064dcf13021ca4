//! One side of a comparison.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::Side;
use super::targets::{self, Subsystem};
use crate::analysis::controllers::Controllers;
use crate::model::{Activity, Device, DeviceActivity, IoCount, Merge, Nanos, Pause};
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
    /// Release 0.1.0 recorded its targets, and so without their namespaces.
    pub(super) has_old_targets: bool,
    /// Its stages are of only some of its requests.
    pub(super) is_sampled: bool,
}

/// What one disk did in one recording.
#[derive(Serialize)]
pub struct Figures {
    pub device: Device,
    pub count: u64,
    pub iops: f64,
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
            has_old_targets: false,
            is_sampled: false,
        }
    }

    /// Adds what it served as a target.
    pub fn serving(self, controllers: &Controllers) -> Self {
        let counts = controllers.iter().map(|(_, target)| target.total().count() as f64);
        let commands = counts.sum();
        let has_namespaces = controllers.iter().any(|(_, target)| !target.namespaces.is_empty());
        let has_old_targets = commands > 0.0 && !has_namespaces;
        Self { subsystems: targets::subsystems(controllers), commands, has_old_targets, ..self }
    }

    pub(super) fn figures(&self, disk: &DeviceActivity) -> Figures {
        let ports = disk.device.ports.iter().filter_map(|port| self.totals.pause.get(port));
        let lanes = ports.flat_map(|lanes| lanes.values());
        let count = disk.total().count();
        Figures {
            device: (*disk.device).clone(),
            count,
            iops: count as f64 / self.length.max(Nanos(1)).seconds(),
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
