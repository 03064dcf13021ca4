//! Incidents in words, for one host, several hosts and a fleet. Diagnosis gives data, and all of the English
//! of an incident and of a latency spike is made here.

mod advice;
mod evidence;
mod file_system;
mod hardware;
mod hosts;
pub mod names;
mod objective;
mod spdk;
mod spike;
mod summary;
mod volume;
mod worker;

use nvmelag_core::analysis::report::{
    AffectedReport, CauseReport, CulpritKind, CulpritPart, CulpritReport, DaemonVerdict, EvidenceReport,
    Finding, IncidentReport, Report, Verdict,
};
use nvmelag_core::model::{Device, Direction, Nanos, Selection};
use nvmelag_core::order::{IntoOrdered, OrderBy};
use nvmelag_diagnosis::finding::{Culprit, Evidence};
use nvmelag_diagnosis::incident::Incident;
use nvmelag_diagnosis::sources::host::{Analysis, Conclusion};
use nvmelag_diagnosis::topology::{Host, HostId};

pub use self::hosts::{coverage_text, switch_advice, switch_text, unjoined};
pub use self::spike::ended as spike_ended;
pub use self::summary::of_device as device_summary;

/// Puts incidents into words. It knows the hosts by their numbers in the topology.
#[derive(Clone, Copy)]
pub struct Wording<'a>(pub &'a [Host]);

impl<'a> Wording<'a> {
    fn name(self, host: HostId) -> &'a str {
        &self.0[host.0].name
    }

    /// Whether a reader has to be told which host is meant.
    fn names_hosts(self) -> bool {
        self.0.len() > 1 || self.0.iter().any(|host| host.coverage.is_some())
    }

    fn culprit(self, culprit: &Culprit) -> CulpritReport {
        let host = culprit.host.map(|host| self.name(host).to_owned());
        let is_itself = culprit.kind == CulpritKind::Host && culprit.name.is_empty();
        CulpritReport {
            kind: culprit.kind,
            name: host.clone().filter(|_| is_itself).unwrap_or(culprit.name.clone()),
            host,
            part: culprit.part.clone().map(|(kind, name)| CulpritPart { kind, name }),
        }
    }

    /// One host's evidence. What changed comes first.
    fn own_evidence(self, own: &Incident) -> Vec<EvidenceReport> {
        let worst = own.affected.first();
        // A storm's lanes are listed for the whole incident.
        let of_worst = worst.into_iter().flat_map(|worst| &worst.evidence);
        let of_worst =
            of_worst.filter(|each| own.storms.is_empty() || !matches!(each, Evidence::Pause { .. }));
        let mut all: Vec<&Evidence> = of_worst.chain(&own.evidence).collect();
        all.order_by_key(|each| evidence::rank(each));
        let device = worst.map_or_else(|| Device::default().into(), |worst| worst.device.clone());
        let lines = all
            .into_iter()
            .filter_map(|each| evidence::report(each, &device).or_else(|| self.shared_evidence(each)));
        let jobs: std::collections::BTreeSet<_> =
            own.storms.iter().flat_map(|storm| storm.jobs.clone()).into_set();
        let jobs = (!jobs.is_empty()).then(|| evidence::report(&Evidence::Jobs(jobs), &device)).flatten();
        own.storms.iter().filter_map(evidence::of_storm).chain(jobs).chain(lines).collect()
    }

    /// What took several hosts comes first. Then come the accounts of the hosts that know the most.
    fn evidence(self, incident: &Incident) -> Vec<EvidenceReport> {
        if !self.names_hosts() {
            return self.own_evidence(incident);
        }
        let mut lines = self.comparisons(incident);
        if !incident.parts.is_empty() {
            lines.extend(incident.evidence.iter().filter_map(|each| self.shared_evidence(each)));
        }
        let parts = incident.by_host();
        let at_target = parts.iter().position(|part| !part.has_paths());
        let worst = parts.iter().position(|part| part.host() == incident.host());
        for (_, part) in
            parts.iter().enumerate().filter(|(index, _)| [Some(0), at_target, worst].contains(&Some(*index)))
        {
            let host = self.name(part.host());
            lines.extend(
                self.own_evidence(part)
                    .into_iter()
                    .map(|each| EvidenceReport { text: format!("{host}: {}", each.text), ..each }),
            );
        }
        lines
    }

    fn affected(self, incident: &Incident) -> Vec<AffectedReport> {
        let devices = incident.affected.iter().map(|each| (each.host, &each.device.name));
        // Prometheus may know no more of a victim than its port.
        let hosts = incident.hosts();
        let victims = incident
            .storms
            .iter()
            .filter(|storm| storm.lane.direction == Direction::Rx && storm.pause.is_none());
        let ports =
            victims.filter(|storm| !hosts.contains(&storm.host)).map(|storm| (storm.host, &storm.port));
        let mut all: Vec<_> = devices
            .chain(ports)
            .map(|(host, device)| AffectedReport { host: self.name(host).into(), device: device.clone() })
            .collect();
        all.dedup();
        all
    }

    pub fn describe(self, incident: &Incident) -> IncidentReport {
        let is_reported = incident.is_reported();
        let causes = incident.causes.iter().map(|each| CauseReport {
            cause: each.cause,
            share: (!is_reported).then_some(each.share),
            confidence: each.confidence,
        });
        let recurrence = incident.recurrence();
        IncidentReport {
            id: incident.id(self.0),
            severity: incident.severity(),
            occurrences: recurrence.map_or(1, |recurrence| recurrence.count),
            period_seconds: recurrence.and_then(|recurrence| recurrence.period).map(Nanos::seconds),
            start: incident.start,
            end: incident.end,
            ongoing: incident.ongoing,
            idle: incident.is_idle(),
            cause: incident.cause(),
            confidence: incident.confidence(),
            headline: self.headline(incident),
            summary: self.summary(incident),
            advice: advice::of(self, incident),
            culprit: incident.culprit.as_ref().map(|each| self.culprit(each)),
            affected: self.affected(incident),
            causes: causes.collect(),
            evidence: self.evidence(incident),
        }
    }

    /// The incidents, and a finding for each chosen disk that they affected.
    pub fn verdict(self, incidents: &[Incident], selection: &Selection) -> Verdict {
        let mut verdict = Verdict::default();
        for incident in incidents {
            let told = self.describe(incident);
            for affected in incident.affected.iter().filter(|each| selection.contains(&each.device)) {
                let own =
                    incident.by_host().iter().find(|part| part.host() == affected.host).unwrap_or(incident);
                let lines =
                    affected.evidence.iter().filter_map(|each| evidence::report(each, &affected.device));
                verdict.findings.push(Finding {
                    cause: incident.cause(),
                    device: affected.device.name.clone(),
                    host: self.name(affected.host).to_owned(),
                    incident: told.id.clone(),
                    start: affected.start,
                    end: affected.end,
                    summary: summary::of_device(own, affected),
                    evidence: self
                        .comparison(affected)
                        .into_iter()
                        .chain(lines)
                        .map(|line| line.text)
                        .collect(),
                    advice: told.advice.clone(),
                });
            }
            verdict.incidents.push(told);
        }
        verdict
    }
}

/// The verdict on one host. A daemon's recording gives the daemon's own incidents, as far back as it knew any.
pub fn verdict(analysis: &Analysis, conclusion: &Conclusion) -> Verdict {
    let hosts = [Host::named(&analysis.builder().setup().host)];
    let mut verdict = Wording(&hosts).verdict(&conclusion.incidents, analysis.selection());
    verdict.not_judged.clone_from(&conclusion.not_judged);
    let Some(DaemonVerdict { since, verdict: mut own, .. }) = analysis.daemon_verdict() else {
        return verdict;
    };
    analysis.narrow(&mut own);
    // The daemon has judged the seconds that a history no longer has.
    if analysis.builder().setup().is_joined {
        verdict.not_judged.clear();
    }
    verdict.retain(|incident| incident.end < since);
    verdict.not_judged.retain(|name| own.findings.iter().all(|finding| finding.device != *name));
    verdict.incidents.splice(0..0, own.incidents);
    verdict.findings.splice(0..0, own.findings);
    verdict.sort_by_severity();
    verdict
}

/// The figures of an analysis together with its verdict.
pub fn report(analysis: &Analysis) -> Report {
    let conclusion = analysis.conclusion();
    let mut report =
        analysis.builder().report(verdict(analysis, &conclusion)).with_utilization(&conclusion.utilization);
    let mut incidents = std::mem::take(&mut report.verdict.incidents);
    super::calls::add_to_incidents(
        &mut incidents,
        &report.slow_calls,
        None,
        &super::names::Names::of_report(&report),
    );
    report.verdict.incidents = incidents;
    report
}
