//! The Prometheus metrics: running totals, the families made from them, and their encodings.

mod buckets;
mod daemon;
mod encode;
mod family;
mod hardware;
mod host;
mod incidents;
mod io;
mod layers;
mod limits;
mod pause;
mod probes;
mod protobuf;
mod targets;
mod tenants;
#[cfg(test)]
mod tests;
mod totals;

pub use daemon::DaemonFacts;
pub use encode::{Format, encode};
pub use family::Family;
pub use probes::ProbeFacts;
pub use totals::Totals;

use std::collections::BTreeMap;

use jiff::Timestamp;

use self::family::Families;
use crate::config::MetricsConfig;
use nvmelag_core::analysis::report::IncidentReport;
use nvmelag_core::guard::watchdog::PortSnapshot;
use nvmelag_core::model::{Event, Moment, ObjectiveStatus};
use nvmelag_core::status::Holding;

/// What the probes and the host's counters give. Every family is listed, with or without samples.
pub fn of_totals(totals: &Totals) -> Vec<Family> {
    let mut families = Families::default();
    io::add(&mut families, totals);
    probes::add(&mut families, totals.probes.as_ref());
    tenants::add(&mut families, totals);
    layers::add(&mut families, totals);
    targets::add(&mut families, totals);
    host::add(&mut families, totals);
    families.0
}

pub fn of_pause(ports: &[PortSnapshot], holding: &[Holding], now: Moment) -> Vec<Family> {
    let mut families = Families::default();
    pause::add(&mut families, ports, holding, now);
    families.0
}

pub fn of_incidents(
    incidents: &[IncidentReport],
    active: &[Event],
    config: &MetricsConfig,
    now: Timestamp,
) -> Vec<Family> {
    let mut families = Families::default();
    incidents::add(&mut families, incidents, active, config, now);
    families.0
}

pub fn of_limits(objectives: &[ObjectiveStatus], utilization: &BTreeMap<String, f64>) -> Vec<Family> {
    let mut families = Families::default();
    limits::add(&mut families, objectives, utilization);
    families.0
}

pub fn of_daemon(facts: &DaemonFacts) -> Vec<Family> {
    let mut families = Families::default();
    daemon::add(&mut families, facts);
    families.0
}
