//! Reads the health of local drives, on a thread of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::smart::HealthReader;
use crate::clock;
use crate::timed_task::TimedWorker;
use nvmelag_core::guard::drive_health::{DriveHealth, Health, HealthRead};
use nvmelag_core::model::Activity;
use nvmelag_core::order::IntoOrdered;

/// Makes the reads that [`DriveHealth`] asks for. None of its methods waits for a drive.
pub struct Drives {
    health: DriveHealth,
    reader: TimedWorker<Vec<HealthRead>, BTreeMap<String, Health>>,
}

impl Drives {
    pub fn start() -> Self {
        let read = |reads: &Vec<HealthRead>| {
            let mut reader = HealthReader::default();
            reads.iter().filter_map(|read| Some((read.controller.clone(), reader.read(read)?))).into_map()
        };
        Self { health: DriveHealth::default(), reader: TimedWorker::start("drive-health", read) }
    }

    /// From now on, drives without an incident are read too.
    pub fn read_hourly(&mut self) {
        self.health.is_hourly = true;
    }

    /// Starts the reads that are due. `in_incident` names controllers, and is called only if it matters.
    pub fn read_due(&mut self, in_incident: impl FnOnce() -> BTreeSet<String>) {
        if self.health.has_drives() && self.reader.is_free() {
            let due = self.health.begin_reads(clock::moment(), &in_incident());
            if !due.is_empty() {
                self.reader.ask(&due);
            }
        }
    }

    /// Adds what is known of the drives' health to an interval that has its disks and controllers.
    pub fn describe(&mut self, activity: &mut Activity) {
        let readings = self.reader.answer().unwrap_or_default();
        let now = clock::moment();
        self.health.observe(now, activity);
        self.health.report(now, &readings, &mut activity.context);
    }

    /// Whether a read has been waiting for longer than `limit`.
    pub fn is_stuck(&self, limit: Duration) -> bool {
        self.reader.is_stuck(limit)
    }
}
