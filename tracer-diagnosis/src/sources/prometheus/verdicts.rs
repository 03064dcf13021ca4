//! The incidents that the hosts export, as findings on Prometheus's clock.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use nvmelag_core::analysis::report::CulpritKind;
use nvmelag_core::model::{Cause, Confidence, Device, Severity};
use nvmelag_core::order::IntoOrdered;

use super::cluster::Cluster;
use super::series::TimeSeries;
use crate::finding::{CauseShare, Culprit, HostFinding, Symptom};
use crate::params::prometheus::{LEAST_CLOCK_ERROR, WITHDRAWN_WITHIN};
use crate::time::TimeSpan;
use crate::topology::HostId;

/// One host's series about its incidents.
#[derive(Default)]
pub struct ExportedVerdicts<'a> {
    pub starts: Vec<&'a TimeSeries>,
    pub ends: Vec<&'a TimeSeries>,
    /// Each value is the time of the last scrape that had the incident as ongoing.
    pub ongoing: Vec<&'a TimeSeries>,
    pub last_scrape: Option<f64>,
    /// In seconds, if it was measured.
    pub clock_ahead: Option<f64>,
}

fn timestamp(seconds: f64) -> Option<Timestamp> {
    Timestamp::from_millisecond((seconds * 1000.0) as i64).ok()
}

/// The incidents that one series has told of in turn, each with the last time at which it did.
fn spans_of(starts: &TimeSeries, ends: &TimeSeries) -> Vec<(TimeSpan, Timestamp)> {
    let ends: BTreeMap<Timestamp, f64> = ends.points.iter().copied().into_map();
    let span_at =
        |seen, start| Some(TimeSpan { start: timestamp(start)?, end: timestamp(*ends.get(&seen)?)? });
    let mut spans: Vec<(TimeSpan, Timestamp)> = Vec::new();
    for &(seen, start) in &starts.points {
        let Some(span) = span_at(seen, start) else { continue };
        match spans.last_mut() {
            Some(last) if last.0.overlaps(span) => *last = (last.0.union(span), seen),
            _ => spans.push((span, seen)),
        }
    }
    spans
}

fn culprit(cluster: &Cluster, host: HostId, device: &Device, series: &TimeSeries) -> Option<Culprit> {
    let (kind, name) = (series.named("culprit_kind")?, series.label("culprit"));
    let topology = &cluster.topology;
    let is_served = cluster.hosts[host.0].exports.iter().any(|export| export.nqn == name);
    Some(match kind {
        CulpritKind::Host if name == topology.host(host).name => Culprit::new(kind, "", Some(host)),
        CulpritKind::Host => Culprit::initiator(topology, name),
        CulpritKind::Target if !is_served => {
            Culprit::new(kind, name, topology.target_of(host, device).map(|target| target.host))
        }
        _ => Culprit::new(kind, name, Some(host)),
    })
}

/// A finding with no times yet. Its device has no name if it is of a storm that affected no disk.
fn finding(cluster: &Cluster, host: HostId, series: &TimeSeries) -> HostFinding {
    let name = series.label("device");
    let is_target = cluster.hosts[host.0].exports.iter().any(|export| export.nqn == name);
    let device = match cluster.topology.path(host, name) {
        Some(path) => path.device.clone(),
        None => Arc::new(Device { nqn: is_target.then(|| name.into()), ..Device::named(name) }),
    };
    let cause = series.named("cause").unwrap_or(Cause::Unknown);
    let causes = vec![CauseShare::whole(cause, series.named("confidence").unwrap_or(Confidence::Possible))];
    let reported_culprit = culprit(cluster, host, &device, series);
    HostFinding {
        host,
        is_target,
        // An incident with no such label, or with a severity that is unknown here, may matter.
        severity: series.named("severity").unwrap_or(Severity::Warning),
        reported_culprit,
        ..HostFinding::new(device, Default::default(), Symptom::Reported, causes)
    }
}

impl ExportedVerdicts<'_> {
    /// The seconds to take off its times. An incident cannot end after the scrape that tells of it.
    fn clock_ahead(&self) -> f64 {
        let ends = self.ends.iter().flat_map(|series| &series.points);
        let at_least = ends.map(|&(seen, end)| end - seen.as_second() as f64).fold(0.0, f64::max);
        Some(self.clock_ahead.unwrap_or(at_least))
            .filter(|ahead| ahead.abs() >= LEAST_CLOCK_ERROR.seconds())
            .unwrap_or(0.0)
    }

    /// Prometheus may repeat a series for five minutes after it has gone, so only the last scrape counts.
    fn is_ongoing(&self, starts: &TimeSeries) -> bool {
        let own = self.ongoing.iter().find(|series| series.labels == starts.labels);
        own.and_then(|series| series.last_value())
            .is_some_and(|seen| self.last_scrape.is_none_or(|last| seen >= last))
    }

    /// Those that touch `window`. A host judges an incident anew as evidence comes in, and only its last
    /// verdict counts.
    pub fn findings(&self, cluster: &Cluster, host: HostId, window: TimeSpan) -> Vec<HostFinding> {
        let ends = self.ends.iter().map(|&series| (&series.labels, series)).into_map();
        let ahead = self.clock_ahead();
        // Each with the last time at which the host exported it.
        let mut by_device: BTreeMap<&str, Vec<(HostFinding, Timestamp)>> = BTreeMap::new();
        for starts in &self.starts {
            let Some(ends) = ends.get(&starts.labels) else { continue };
            let (untimed, spans) = (finding(cluster, host, starts), spans_of(starts, ends));
            for (number, &(span, seen)) in spans.iter().enumerate() {
                let TimeSpan { start, end } = span.later_by(-ahead);
                let ongoing = number + 1 == spans.len() && self.is_ongoing(starts);
                // How many requests waited is unknown, but one did all the time.
                let finding = HostFinding {
                    start,
                    end,
                    ongoing,
                    lost_time: span.length().seconds(),
                    ..untimed.clone()
                };
                by_device.entry(starts.label("device")).or_default().push((finding, seen));
            }
        }
        let mut findings = Vec::new();
        for versions in by_device.values() {
            for (finding, seen) in versions {
                let replaces = |(other, other_seen): &(HostFinding, Timestamp)| {
                    (other_seen, other.end) > (seen, finding.end) && other.span().overlaps(finding.span())
                };
                let is_withdrawn = !finding.ongoing
                    && *seen < WITHDRAWN_WITHIN.after(finding.end)
                    && versions.iter().any(replaces);
                if !is_withdrawn && (finding.ongoing || finding.span().overlaps(window)) {
                    findings.push(finding.clone());
                }
            }
        }
        findings
    }
}
