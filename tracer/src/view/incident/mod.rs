//! Incidents in words. Diagnosis gives data, and all of its English is made here.

mod advice;
mod evidence;
pub mod names;
mod summary;

use nvmelag_core::analysis::Analysis;
use nvmelag_core::analysis::diagnose::{Affected, Culprit, Evidence, Incident, Symptom, User};
use nvmelag_core::analysis::report::{
    AffectedReport, CulpritKind, CulpritReport, EvidenceReport, Finding, IncidentReport, Report, Verdict,
};
use nvmelag_core::model::Device;

pub use self::summary::of_device as device_summary;

/// The same for every account of an incident that starts at the same time with the same first device.
fn id(incident: &Incident) -> String {
    let earliest = incident.affected.iter().min_by_key(|each| (each.start, &each.device.name));
    let subject =
        earliest.map(|each| &each.device.name).or(incident.culprit.as_ref().map(|culprit| &culprit.name));
    let symptom = earliest.map(|each| &each.symptom);
    let limited = symptom.and_then(Symptom::limited).and_then(User::id);
    let served = earliest.filter(|each| each.is_target).and_then(|each| each.device.nsid);
    let kind = match (symptom, limited, served) {
        (_, Some(cgroup), _) => format!("limit-{cgroup}"),
        (Some(Symptom::AlwaysWaits { .. }), ..) => "wait".into(),
        (Some(symptom), ..) if symptom.is_standing() => format!("always-{}", incident.cause),
        (.., Some(nsid)) => format!("incident-{nsid}"),
        _ => "incident".into(),
    };
    format!("{kind}-{}-{}", subject.map_or("host", String::as_str), incident.start.as_millisecond())
}

fn culprit(culprit: &Culprit, incident: &Incident, host: &str) -> CulpritReport {
    let is_measured_here = |each: &Affected| {
        each.is_target || each.evidence.iter().any(|evidence| matches!(evidence, Evidence::TargetTime(_)))
    };
    let is_here = match culprit.kind {
        CulpritKind::Target => incident.affected.iter().any(is_measured_here),
        // One with a name is an initiator.
        CulpritKind::Host => culprit.name.is_empty(),
        _ => true,
    };
    let name = if culprit.name.is_empty() { host } else { &culprit.name };
    CulpritReport { kind: culprit.kind, name: name.to_owned(), host: is_here.then(|| host.to_owned()) }
}

/// What speaks for the cause comes first, then who was not hurt, and then the figures.
fn evidence_of(incident: &Incident) -> Vec<EvidenceReport> {
    let Some(worst) = incident.affected.first() else {
        return incident
            .evidence
            .iter()
            .filter_map(|each| evidence::report(each, &Device::default()))
            .collect();
    };
    // A storm's lanes are listed for the whole incident.
    let has_lanes = incident.evidence.iter().any(|each| matches!(each, Evidence::Pause { .. }));
    let own = worst.evidence.iter().filter(|each| !(has_lanes && matches!(each, Evidence::Pause { .. })));
    let mut all: Vec<&Evidence> = own.chain(&incident.evidence).collect();
    all.sort_by_key(|each| {
        matches!(
            each,
            Evidence::Stage { .. }
                | Evidence::Latency(_)
                | Evidence::Rate(..)
                | Evidence::Longest(_)
                | Evidence::StagesSampled(_)
        )
    });
    all.into_iter().filter_map(|each| evidence::report(each, &worst.device)).collect()
}

/// `host` is the one that saw it.
pub fn describe(incident: &Incident, host: &str) -> IncidentReport {
    let affected = incident
        .affected
        .iter()
        .map(|each| AffectedReport { host: host.to_owned(), device: each.device.name.clone() });
    IncidentReport {
        id: id(incident),
        start: incident.start,
        end: incident.end,
        ongoing: incident.ongoing,
        idle: incident.is_idle(),
        cause: incident.cause,
        confidence: incident.confidence,
        summary: summary::of_incident(incident),
        advice: advice::of(incident),
        culprit: incident.culprit.as_ref().map(|each| culprit(each, incident, host)),
        affected: affected.collect(),
        causes: incident.causes.clone(),
        evidence: evidence_of(incident),
    }
}

/// `told` is the incident as [`describe`] gave it.
pub fn finding(incident: &Incident, told: &IncidentReport, affected: &Affected, host: &str) -> Finding {
    let lines = affected.evidence.iter().filter_map(|each| evidence::report(each, &affected.device));
    Finding {
        cause: incident.cause,
        device: affected.device.name.clone(),
        host: host.to_owned(),
        incident: told.id.clone(),
        start: affected.start,
        end: affected.end,
        summary: summary::of_device(incident, affected),
        evidence: lines.map(|line| line.text).collect(),
        advice: told.advice.clone(),
    }
}

/// The incidents of an analysis, and a finding for each chosen disk that they affected.
pub fn verdict(analysis: &Analysis) -> Verdict {
    let host = &analysis.builder().setup().host;
    let conclusion = analysis.conclusion();
    let mut verdict = Verdict { not_judged: conclusion.not_judged, ..Verdict::default() };
    for incident in &conclusion.incidents {
        let told = describe(incident, host);
        let chosen = incident.affected.iter().filter(|each| analysis.selection().contains(&each.device));
        verdict.findings.extend(chosen.map(|each| finding(incident, &told, each, host)));
        verdict.incidents.push(told);
    }
    verdict
}

/// The figures of an analysis together with its verdict.
pub fn report(analysis: &Analysis) -> Report {
    analysis.builder().report(verdict(analysis))
}
