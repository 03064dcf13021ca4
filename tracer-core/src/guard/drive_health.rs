//! When to read a local drive's health, and what a reading says about the present.
//!
//! Each read is an admin command, and some drives are slow for seconds after one. So a drive is read for an
//! incident, and otherwise only by the daemon, once an hour.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Activity, Context, Counter, DeviceActivity, Moment, Nanos, STALL, Transport};

const ROUTINE_PERIOD: Nanos = Nanos::secs(3600);
/// The least time between the reads for two incidents, so that reads and incidents cannot form a loop.
const BETWEEN_INCIDENTS: Nanos = Nanos::secs(600);
/// An incident this soon after a read may be due to that read. It gets its own only if it lasts longer.
const AFTER_A_READ: Nanos = Nanos::secs(30);
/// A drive that has throttled at some unknown time is read again after this long, to see if it does so now.
const SECOND_READ_AFTER: Nanos = Nanos::secs(10);
/// Throttling that is found between two reads this close together is happening now.
const RECENT_COUNTS: Nanos = Nanos::secs(30);
/// How long a temperature counts as the present one. A scrape each minute sees it at least once.
const RECENT_TEMPERATURE: Nanos = Nanos::secs(90);

/// How often, and for how long, a drive has throttled for heat.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Throttling {
    pub events: u64,
    pub seconds: u64,
}

/// What one admin command has told of a drive's heat.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Health {
    pub celsius: Option<i16>,
    /// Over the drive's life.
    pub throttling: Option<Throttling>,
}

/// How far the reads for a drive's present incident have got.
#[derive(Clone, Copy, Default, PartialEq)]
enum IncidentReads {
    #[default]
    None,
    First,
    SecondWanted,
    Done,
}

#[derive(Default)]
struct Drive {
    /// Its name, while it is traced.
    controller: Option<String>,
    /// It is live, and is not holding all its requests. An admin command that timed out would reset it.
    answers: bool,
    last_read: Option<Moment>,
    last_incident_read: Option<Moment>,
    incident_reads: IncidentReads,
    temperature: Option<(Moment, i16)>,
    throttling: Option<(Moment, Throttling)>,
}

impl Drive {
    /// Whether to read it now. If so, the read counts as made.
    fn begin_read(&mut self, now: Moment, is_in_incident: bool, is_hourly: bool) -> bool {
        if !is_in_incident {
            self.incident_reads = IncidentReads::None;
        }
        let has_waited = |since: Option<Moment>, time| since.is_none_or(|since| now - since >= time);
        if !self.answers {
            return false;
        }
        match self.incident_reads {
            IncidentReads::None
                if is_in_incident
                    && has_waited(self.last_read, AFTER_A_READ)
                    && has_waited(self.last_incident_read, BETWEEN_INCIDENTS) =>
            {
                self.incident_reads = IncidentReads::First;
                self.last_incident_read = Some(now);
            }
            IncidentReads::SecondWanted if has_waited(self.last_read, SECOND_READ_AFTER) => {
                self.incident_reads = IncidentReads::Done;
            }
            _ if is_hourly && has_waited(self.last_read, ROUTINE_PERIOD) => {}
            _ => return false,
        }
        self.last_read = Some(now);
        true
    }

    /// Gives the increases that a reading shows.
    fn note(&mut self, health: Health) -> Vec<(Counter, u64)> {
        let mut counts = vec![(Counter::HealthReads, 1)];
        let Some(read) = self.last_read else { return counts };
        self.temperature = health.celsius.map(|celsius| (read, celsius));
        let Some(total) = health.throttling else { return counts };
        let earlier = self.throttling.replace((read, total));
        if self.incident_reads == IncidentReads::First {
            let has_throttled = total != earlier.map(|(_, earlier)| earlier).unwrap_or_default();
            self.incident_reads =
                if has_throttled { IncidentReads::SecondWanted } else { IncidentReads::Done };
        }
        let (since, before) = earlier.unwrap_or((read, total));
        let (events, seconds) = if read - since <= RECENT_COUNTS {
            (Counter::ThrottleEvents, Counter::ThrottleSeconds)
        } else {
            (Counter::EarlierThrottleEvents, Counter::EarlierThrottleSeconds)
        };
        counts.push((events, total.events.saturating_sub(before.events)));
        counts.push((seconds, total.seconds.saturating_sub(before.seconds)));
        counts
    }
}

fn is_holding_all_requests(disk: &DeviceActivity) -> bool {
    disk.oldest.is_some_and(|waiting| waiting.age >= STALL) && disk.total().is_empty()
}

/// Follows the local drives that are traced.
#[derive(Default)]
pub struct DriveHealth {
    /// Whether drives without an incident are read too.
    pub is_hourly: bool,
    /// By PCI address and NQN. A drive that goes and comes back may get another name, but no extra read.
    drives: BTreeMap<(Option<String>, Option<String>), Drive>,
}

impl DriveHealth {
    /// Takes an interval that has just closed.
    pub fn observe(&mut self, now: Moment, activity: &Activity) {
        for drive in self.drives.values_mut() {
            (drive.controller, drive.answers) = (None, true);
        }
        for disk in activity.devices.values().filter(|disk| disk.device.transport == Transport::Pcie) {
            let device = &disk.device;
            let drive = self.drives.entry((device.address.clone(), device.nqn.clone()));
            let drive = drive.or_insert_with(|| Drive { answers: true, ..Drive::default() });
            drive.controller.clone_from(&device.controller);
            drive.answers &= disk.unusable.is_none() && !is_holding_all_requests(disk);
        }
        self.drives.retain(|_, drive| {
            drive.controller.is_some() || drive.last_read.is_some_and(|read| now - read < ROUTINE_PERIOD)
        });
    }

    /// Whether any local drive is traced.
    pub fn has_drives(&self) -> bool {
        self.drives.values().any(|drive| drive.controller.is_some())
    }

    /// The controllers to read now, given those that are in an incident.
    pub fn begin_reads(&mut self, now: Moment, in_incident: &BTreeSet<String>) -> Vec<String> {
        let is_hourly = self.is_hourly;
        let due = |drive: &mut Drive| {
            let name = drive.controller.clone()?;
            drive.begin_read(now, in_incident.contains(&name), is_hourly).then_some(name)
        };
        self.drives.values_mut().filter_map(due).collect()
    }

    /// Adds to an interval's controllers what `readings` show, and the temperatures that are still recent.
    pub fn report(&mut self, now: Moment, readings: &BTreeMap<String, Health>, context: &mut Context) {
        for drive in self.drives.values_mut() {
            let Some(name) = &drive.controller else { continue };
            let Some(controller) = context.controllers.get_mut(name) else { continue };
            if let Some(&health) = readings.get(name) {
                controller.counters.extend(drive.note(health));
            }
            let recent = drive.temperature.filter(|&(read, _)| now - read <= RECENT_TEMPERATURE);
            controller.temperature_celsius = recent.map(|(_, celsius)| celsius);
        }
    }
}

#[cfg(test)]
mod tests;
