//! Metrics of the daemon itself, and of its audit.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use nvmelag_core::status::{Accepted, SilenceStatus};
use strum::IntoEnumIterator;

use super::family::{Families, labels};
use crate::alert::DeliveryStats;
use nvmelag_core::audit::{self, Audit, Verdict};
use nvmelag_core::model::{EventKind, Nanos, Neighbour, Sources, Tally};

/// What the daemon knows of itself at the time of a scrape.
#[derive(Default)]
pub struct DaemonFacts {
    pub host: String,
    /// By interface.
    pub neighbours: BTreeMap<String, Neighbour>,
    pub sources: Sources,
    pub reload_failed: bool,
    pub events: Tally<EventKind>,
    /// The disks and subsystems that are stalled, or were just now.
    pub stalled: Vec<String>,
    pub lines_dropped: u64,
    pub receivers: Vec<Arc<DeliveryStats>>,
    pub recorder_span: Nanos,
    pub recorder_bytes: u64,
    pub silences: Vec<SilenceStatus>,
    pub accepted: Vec<Accepted>,
    pub history_since: Option<Timestamp>,
    pub audit: Option<Arc<Audit>>,
}

/// What an operator has told the daemon, and how far back it can be asked.
fn add_silences_and_history(out: &mut Families, facts: &DaemonFacts) {
    let seconds = |time: Timestamp| time.as_second() as f64;
    let (mut devices, mut ports) = (BTreeMap::new(), BTreeMap::new());
    for SilenceStatus { silence, devices: names, interfaces } in &facts.silences {
        for (latest, name) in [(&mut devices, names), (&mut ports, interfaces)] {
            for name in name {
                let until = latest.entry(name).or_insert(silence.until);
                *until = silence.until.max(*until);
            }
        }
    }
    out.gauge(
        "device_silenced_until_timestamp_seconds",
        "When the silence of a disk, namespace, volume or subsystem ends",
        devices.into_iter().map(|(name, until)| (labels!(device = name), seconds(until))),
    );
    out.gauge(
        "port_silenced_until_timestamp_seconds",
        "When the silence of a port ends",
        ports.into_iter().map(|(name, until)| (labels!(interface = name), seconds(until))),
    );
    out.gauge(
        "device_accepted_timestamp_seconds",
        "When a disk's latency was last accepted as its normal",
        facts.accepted.iter().map(|each| (labels!(device = each.device), seconds(each.since))),
    );
    let since = facts.history_since.map(|since| (labels!(), seconds(since)));
    out.gauge("history_start_timestamp_seconds", "The oldest time that the history has", since);
}

pub fn add(out: &mut Families, facts: &DaemonFacts) {
    add_silences_and_history(out, facts);
    out.gauge("build_info", "The version of nvmelag", [(labels!(version = env!("CARGO_PKG_VERSION")), 1)]);
    out.gauge(
        "host_info",
        "The name that this host has in its events",
        [(labels!(host_name = facts.host), 1)],
    );
    let neighbours = facts.neighbours.iter().map(|(interface, neighbour)| {
        (labels!(interface = interface, switch = neighbour.switch, switch_port = neighbour.port), 1)
    });
    out.gauge("port_neighbour_info", "The switch port that each port is cabled to, by LLDP", neighbours);
    let sources = facts.sources.iter().map(|(name, problem)| (labels!(source = name), problem.is_none()));
    out.gauge("source_up", "0 while a part of nvmelag cannot work; `nvmelag status` says why", sources);
    out.gauge(
        "config_reload_success",
        "0 if the last reload failed and the old configuration stays",
        [(labels!(), !facts.reload_failed)],
    );
    let events =
        EventKind::iter().map(|kind| (labels!(event = kind), facts.events.get(&kind).copied().unwrap_or(0)));
    out.counter("events", "Events emitted, without tests", events);
    let stalled = facts.stalled.iter().map(|name| (labels!(device = name), 1));
    out.gauge("device_stalled", "1 while a disk or subsystem is stalled, and for two minutes after", stalled);
    out.counter(
        "stdout_dropped",
        "Events that were not printed because stdout was blocked or closed",
        [(labels!(), facts.lines_dropped)],
    );
    let deliveries = facts.receivers.iter().flat_map(|stats| {
        stats.counts().map(|(outcome, n)| (labels!(receiver = stats.name, outcome = outcome), n))
    });
    out.counter("deliveries", "Deliveries to hooks, webhooks and Alertmanager", deliveries);
    out.gauge(
        "recorder_span_seconds",
        "How far back the flight recorder reaches",
        [(labels!(), facts.recorder_span.seconds())],
    );
    out.gauge(
        "recorder_memory_bytes",
        "The memory that it takes",
        [(labels!(), facts.recorder_bytes as f64)],
    );

    let mut results = Vec::new();
    if let Some(audit) = &facts.audit {
        for check in &audit.checks {
            for verdict in Verdict::iter() {
                let labels = labels!(check = check.id, subject = check.subject, result = verdict);
                results.push((labels, verdict == check.result));
            }
        }
    }
    out.gauge("check_result", "1 for the result of each check of `nvmelag check`", results);
    let mut settings = Vec::new();
    if let Some(audit) = &facts.audit {
        for (name, port) in &audit.host.ports {
            for (setting, value) in audit::fleet_settings(port) {
                settings.push((labels!(interface = name, setting = setting, value = value), 1));
            }
        }
    }
    out.gauge("nic_setting_info", "Settings that should be the same across a fleet", settings);
}
