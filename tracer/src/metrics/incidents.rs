//! Metrics of what is wrong just now, and why.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nvmelag_core::analysis::report::{CulpritKind, IncidentReport};
use nvmelag_core::model::{Detail, Event, Nanos};
use nvmelag_core::order::{IntoOrdered, OrderBy};

use super::family::{Families, Labels, labels};
use crate::config::MetricsConfig;

/// An incident's times stay for this long after its end, so that no scrape misses a short one.
const ENDED_LINGERS: Nanos = Nanos::secs(600);

/// One set for each disk that it affects. A tenant is named only if `metrics.cgroups` asks for tenants.
fn labels_of(incident: &IncidentReport, config: &MetricsConfig) -> Vec<Labels> {
    let culprit = incident.culprit.as_ref();
    let kind = culprit.map(|culprit| culprit.kind.to_string()).unwrap_or_default();
    let named = culprit.filter(|culprit| culprit.kind != CulpritKind::Tenant || config.cgroups > 0);
    let name = named.map_or("", |culprit| &culprit.name);
    let mut devices: Vec<&str> = incident.affected.iter().map(|each| &*each.device).collect();
    if devices.is_empty() {
        devices.push("");
    }
    let of_device = |device: &str| {
        labels!(
            device = device,
            cause = incident.cause,
            confidence = incident.confidence,
            culprit_kind = kind,
            culprit = name,
            severity = incident.severity
        )
    };
    devices.into_iter().map(of_device).collect()
}

fn add_times(out: &mut Families, incidents: &[IncidentReport], config: &MetricsConfig, now: Timestamp) {
    let is_recent = |each: &&IncidentReport| each.ongoing || Nanos::between(each.end, now) < ENDED_LINGERS;
    let mut recent: Vec<&IncidentReport> = incidents.iter().filter(is_recent).collect();
    recent.order_by_key(|incident| (incident.ongoing, incident.end));
    // Of two with the same labels, the later is given.
    let mut latest = BTreeMap::new();
    for incident in recent {
        latest.extend(labels_of(incident, config).into_iter().map(|labels| (labels, incident)));
    }
    let each = |time: fn(&IncidentReport) -> Timestamp| {
        let seconds = move |incident| time(incident).as_millisecond() as f64 / 1000.0;
        latest.iter().map(move |(labels, &incident)| (labels.clone(), seconds(incident)))
    };
    out.gauge(
        "incident_start_timestamp_seconds",
        "When an incident began that is ongoing or ended in the last 10 minutes",
        each(|incident| incident.start),
    );
    out.gauge(
        "incident_end_timestamp_seconds",
        "When it ended, or was last seen",
        each(|incident| incident.end),
    );
}

/// `active` are the events that have started and not ended.
pub fn add(
    out: &mut Families,
    incidents: &[IncidentReport],
    active: &[Event],
    config: &MetricsConfig,
    now: Timestamp,
) {
    // Two incidents may have the same labels, and a series must be given once.
    let ongoing: BTreeSet<Labels> = incidents
        .iter()
        .filter(|incident| incident.ongoing)
        .flat_map(|incident| labels_of(incident, config))
        .into_set();
    out.gauge(
        "incident_ongoing",
        "1 for each disk in an ongoing incident, with its cause",
        ongoing.into_iter().map(|labels| (labels, 1)),
    );
    add_times(out, incidents, config, now);
    let seconds = now.as_millisecond() as f64 / 1000.0;
    out.gauge("time_seconds", "This host's clock, by which its incidents are dated", [(labels!(), seconds)]);

    let lost = active.iter().filter_map(|event| match &event.detail {
        Detail::RedundancyLost { device, .. } => Some((labels!(namespace_device = device), 1)),
        _ => None,
    });
    out.gauge("redundancy_lost", "1 while a namespace has fewer paths than it had or should have", lost);
}
