//! When to read a local drive's health, and what a reading says about the present.
//!
//! Each read is an admin command, and some drives are slow for seconds after one. So a drive is read for an
//! incident, and otherwise only by the daemon, once an hour.

mod pages;

use std::collections::{BTreeMap, BTreeSet};

pub use self::pages::{LogPage, Page};
use crate::model::{Activity, Context, Counter, DeviceActivity, Moment, Nanos, STALL, Tally, Transport};

const ROUTINE_PERIOD: Nanos = Nanos::secs(3600);
/// The least time between the reads for two incidents, so that reads and incidents cannot form a loop.
const BETWEEN_INCIDENTS: Nanos = Nanos::secs(600);
/// An incident this soon after a read may be due to that read. It gets its own only if it lasts longer.
const AFTER_A_READ: Nanos = Nanos::secs(30);
/// A drive that has throttled at some unknown time, or has OCP logs, is read again after this long, to see what
/// it does now.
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

/// One read of a drive that is due.
#[derive(Clone, Debug, PartialEq)]
pub struct HealthRead {
    pub controller: String,
    pub with_ocp: bool,
    /// hwmon sends a command for the temperature, and another for the alarm. This says which one to send.
    pub prefers_alarm: bool,
}

/// What one read has told of a drive.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    pub celsius: Option<i16>,
    pub heat_alarm: Option<bool>,
    /// Over the drive's life.
    pub throttling: Option<Throttling>,
    /// The totals of its OCP logs. `None` if it was not asked, and empty if it has none.
    pub ocp: Option<Tally<Counter>>,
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
    heat_alarm: Option<(Moment, bool)>,
    throttling: Option<(Moment, Throttling)>,
    /// A drive may note a request for a log that it lacks as an error, so it is asked only once. One that
    /// has APST is made for desktops, and is not asked at all.
    lacks_ocp: bool,
    ocp: Option<(Moment, Tally<Counter>)>,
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
    fn note(&mut self, health: &Health) -> Vec<(Counter, u64)> {
        let mut counts = vec![(Counter::HealthReads, 1)];
        let Some(read) = self.last_read else { return counts };
        self.temperature = health.celsius.map(|celsius| (read, celsius)).or(self.temperature);
        self.heat_alarm = health.heat_alarm.map(|is_on| (read, is_on)).or(self.heat_alarm);
        if self.incident_reads == IncidentReads::First {
            let earlier = self.throttling.map(|(_, earlier)| earlier).unwrap_or_default();
            let has_more_to_tell = health.throttling.is_some_and(|total| total != earlier)
                || health.heat_alarm == Some(true) && health.celsius.is_none()
                || health.ocp.as_ref().is_some_and(|totals| !totals.is_empty());
            self.incident_reads =
                if has_more_to_tell { IncidentReads::SecondWanted } else { IncidentReads::Done };
        }
        if let Some(totals) = &health.ocp {
            self.lacks_ocp = totals.is_empty();
            let earlier = self.ocp.replace((read, totals.clone()));
            let recent = earlier.into_iter().filter(|&(since, _)| read - since <= RECENT_COUNTS);
            let increase = |(counter, before)| Some((counter, totals.get(&counter)?.checked_sub(before)?));
            counts.extend(recent.flat_map(|(_, before)| before).filter_map(increase));
        }
        let Some(total) = health.throttling else { return counts };
        let (since, before) = self.throttling.replace((read, total)).unwrap_or((read, total));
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
            drive.lacks_ocp |= device.power_saving.is_some_and(|power| power.has_apst);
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

    /// The reads to make now, given the controllers that are in an incident.
    pub fn begin_reads(&mut self, now: Moment, in_incident: &BTreeSet<String>) -> Vec<HealthRead> {
        let is_hourly = self.is_hourly;
        let due = |drive: &mut Drive| {
            let controller = drive.controller.clone()?;
            let is_in_incident = in_incident.contains(&controller);
            drive.begin_read(now, is_in_incident, is_hourly).then(|| HealthRead {
                controller,
                with_ocp: is_in_incident && !drive.lacks_ocp,
                prefers_alarm: drive.incident_reads == IncidentReads::First,
            })
        };
        self.drives.values_mut().filter_map(due).collect()
    }

    /// Adds to an interval's controllers what `readings` show, and the heat that is still recent.
    pub fn report(&mut self, now: Moment, readings: &BTreeMap<String, Health>, context: &mut Context) {
        for drive in self.drives.values_mut() {
            let Some(name) = &drive.controller else { continue };
            let Some(controller) = context.controllers.get_mut(name) else { continue };
            if let Some(health) = readings.get(name) {
                controller.counters.extend(drive.note(health));
            }
            let is_recent = |read| now - read <= RECENT_TEMPERATURE;
            controller.temperature_celsius =
                drive.temperature.and_then(|(read, celsius)| is_recent(read).then_some(celsius));
            controller.heat_alarm =
                drive.heat_alarm.and_then(|(read, is_on)| is_recent(read).then_some(is_on));
        }
    }
}

#[cfg(test)]
mod tests;
