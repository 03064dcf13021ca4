//! A joint incident in words: its worst host's own account, and then what the other hosts add.

use super::{advice, notes};
use crate::view::incident::{self, names};
use nvmelag_core::analysis::diagnose::Change;
use nvmelag_core::analysis::joint::{
    Crossing, Culpable, Hosts, JoinedBy, JointIncident, Measure, Part, Reservation, Side, Sign, Split,
};
use nvmelag_core::analysis::report::{
    AffectedReport, CulpritReport, EvidenceReport, Finding, IncidentReport,
};
use nvmelag_core::model::{Cause, Direction, Nanos, Selection};
use nvmelag_core::text::{counted, join, percent};

/// So many other initiators have their measurement among the evidence.
const MEASUREMENTS_SHOWN: usize = 3;

fn normally<T>(change: Change<T>, show: impl Fn(T) -> String) -> String {
    let normal = change.normal.map(|normal| format!(" (normally {})", show(normal))).unwrap_or_default();
    format!("{}{normal}", show(change.value))
}

fn time(change: Change<Nanos>) -> String {
    normally(change, |time| time.to_string())
}

/// What the target recorded, and what follows from it.
fn far_end(target: &str, split: &Split) -> String {
    let service = time(split.service);
    let seen = match (split.measure, split.side) {
        (Measure::Mean, _) => format!("Host {target} served them in {service} on average"),
        (Measure::Tail, _) => format!("Host {target} served the slowest in {service}"),
        (Measure::Longest, Side::Target) => format!("Host {target} held a command for {service}"),
        (Measure::Longest, Side::Wire) if split.service.value == Nanos::ZERO => {
            format!("No command reached host {target} meanwhile")
        }
        (Measure::Longest, Side::Wire) => format!("Host {target} held no command for longer than {service}"),
    };
    let conclusion = match (split.reservation, split.side) {
        (Some(Reservation::Saturated), _) => {
            " and was never idle, so the rest was spent waiting for it".into()
        }
        (Some(Reservation::Fetching), Side::Wire) => {
            ", but that includes fetching the writes' data over the wire, and no disk there was slow".into()
        }
        (Some(Reservation::Fetching), Side::Target) => {
            ", but that includes fetching the writes' data, so the wire is not ruled out".into()
        }
        _ if split.share > 0.0 && split.share < 1.0 => {
            format!(", so {} of the time was lost there and the rest between the hosts", percent(split.share))
        }
        (None, Side::Target) => ", so the time was lost there".into(),
        (None, Side::Wire) => ", so the time was lost between the hosts".into(),
    };
    format!("{seen}{conclusion}.")
}

fn sign_sentence(target: &str, sign: &Sign) -> String {
    match sign {
        Sign::Retransmits(count) => {
            format!(
                "host {target} had {}",
                normally(*count, |count| counted(count.round() as u64, "retransmit"))
            )
        }
        Sign::Pause { port, lane, share } => {
            let share = normally(*share, percent);
            format!(
                "{port} of host {target} sent pause on {} for {share} of the time",
                lane.priority_phrase()
            )
        }
    }
}

/// Where the storm that `origin` tells of was, for an account that began on another host.
fn storm_sentence(hosts: &Hosts, origin: &Part) -> Option<String> {
    let (port, lane) = origin.storms().next()?;
    let (host, priority) = (hosts.label(origin.host), lane.priority_phrase());
    Some(if lane.direction == Direction::Tx {
        format!("The source was {port} of host {host}, which sent pause on {priority} throughout.")
    } else {
        format!("Meanwhile {port} of host {host} was held by a pause storm on {priority}.")
    })
}

fn summary(hosts: &Hosts, joint: &JointIncident, told: &[IncidentReport]) -> String {
    let worst =
        joint.parts.iter().position(|part| !part.incident.affected.is_empty()).unwrap_or(joint.origin);
    let part = &joint.parts[worst];
    let mut sentences = vec![format!("On {}: {}", hosts.label(part.host), told[worst].summary)];
    let mut tellers = vec![worst];
    if joint.cause() == Cause::PfcStorm {
        sentences.extend(storm_sentence(hosts, &joint.parts[joint.origin]).filter(|_| joint.origin != worst));
    } else if let Some((crossing, split)) = part.measurement().filter(|_| part.is_measured) {
        let target = hosts.label(crossing.host);
        sentences.push(far_end(target, split));
        sentences
            .extend(crossing.sign.iter().map(|sign| format!("Meanwhile {}.", sign_sentence(target, sign))));
    }
    // Only the target knows what it was waiting for.
    let at_target = joint.parts.iter().position(|part| !part.is_initiator());
    let is_its_fault = matches!(joint.cause(), Cause::Target | Cause::Interference | Cause::IoErrors);
    if let Some(index) = at_target.filter(|&index| is_its_fault && index != worst) {
        sentences.push(format!("On {}: {}", hosts.label(joint.parts[index].host), told[index].summary));
        tellers.push(index);
    }
    let mut others: Vec<String> = Vec::new();
    for (index, other) in joint.parts.iter().enumerate() {
        let label = hosts.label(other.host).to_owned();
        let is_told = tellers.iter().any(|&teller| hosts.label(joint.parts[teller].host) == label);
        let is_victim = other.is_initiator() || joint.cause() == Cause::PfcStorm && index != joint.origin;
        if is_victim && !is_told && !others.contains(&label) && !other.is_storm_source() {
            others.push(label);
        }
    }
    if !others.is_empty() {
        let noun = if others.len() == 1 { "host" } else { "hosts" };
        sentences.push(format!("It also reached {noun} {}.", names::list(others)));
    }
    join(sentences, " ")
}

fn line(kind: &str, subject: &str, figure: Option<Change<f64>>, text: String) -> EvidenceReport {
    let (value, normal) = (figure.map(|figure| figure.value), figure.and_then(|figure| figure.normal));
    EvidenceReport { kind: kind.into(), subject: subject.into(), value, normal, text }
}

fn comparison(hosts: &Hosts, part: &Part, crossing: &Crossing, split: &Split) -> Vec<EvidenceReport> {
    let (initiator, target) = (hosts.label(part.host), hosts.label(crossing.host));
    let (path, nqn) = (&crossing.path.name, crossing.path.nqn.as_deref().unwrap_or_default());
    let (kind, what) = match split.measure {
        Measure::Mean => ("target_mean_ns", "mean"),
        Measure::Tail => ("target_tail_ns", "each second's longest"),
        Measure::Longest => ("target_longest_ns", "longest"),
    };
    let Change { value, normal } = split.service;
    let figure = Change { value: value.0 as f64, normal: normal.map(|normal| normal.0 as f64) };
    let text = format!(
        "{what} service time at {target}: {}, against a device stage of {} on {path} of {initiator}",
        time(split.service),
        time(split.device)
    );
    let mut lines = vec![line(kind, nqn, Some(figure), text)];
    lines.extend(crossing.sign.iter().map(|sign| match sign {
        Sign::Retransmits(count) => line("retransmits", target, Some(*count), sign_sentence(target, sign)),
        Sign::Pause { port, share, .. } => {
            line("paused_ratio", port, Some(*share), sign_sentence(target, sign))
        }
    }));
    if crossing.joined_by == JoinedBy::Counts {
        let text = format!(
            "the keys of {path} of {initiator} fit several controllers of {nqn}, so it was joined to {target} by its counts"
        );
        lines.push(line("ambiguous_join", path, None, text));
    }
    lines
}

/// What took both ends comes first. Then each host's own, from the worst initiator and from the rest.
fn evidence(hosts: &Hosts, joint: &JointIncident, told: &[IncidentReport]) -> Vec<EvidenceReport> {
    let mut lines = Vec::new();
    for part in joint.parts.iter().take(MEASUREMENTS_SHOWN + 1) {
        match (part.measurement(), part.unjoined, part.incident.affected.first()) {
            (Some((crossing, split)), ..) if part.is_measured => {
                lines.extend(comparison(hosts, part, crossing, split));
            }
            (_, Some(why), Some(worst)) => {
                lines.push(line("not_joined", &worst.device.name, None, notes::unjoined(hosts, why)));
            }
            _ => {}
        }
    }
    let at_target = joint.parts.iter().position(|part| !part.is_initiator());
    let mut tellers = vec![joint.origin];
    for index in at_target.into_iter().chain([0]) {
        if !tellers.contains(&index) {
            tellers.push(index);
        }
    }
    for index in tellers {
        let host = hosts.label(joint.parts[index].host);
        let own = told[index].evidence.iter();
        lines.extend(
            own.map(|each| EvidenceReport { text: format!("{host}: {}", each.text), ..each.clone() }),
        );
    }
    lines
}

fn culprit(hosts: &Hosts, joint: &JointIncident, origin: &IncidentReport) -> Option<CulpritReport> {
    match &joint.culprit {
        Culpable::AsAtOrigin => origin.culprit.clone(),
        Culpable::Found(blame) | Culpable::SharedLink(blame) => Some(CulpritReport {
            kind: blame.kind,
            name: blame.name.clone(),
            host: Some(hosts.label(blame.host).to_owned()),
        }),
        Culpable::Unknown => None,
    }
}

pub fn describe(hosts: &Hosts, joint: &JointIncident) -> IncidentReport {
    let told: Vec<IncidentReport> =
        joint.parts.iter().map(|part| incident::describe(&part.incident, hosts.label(part.host))).collect();
    let affected: Vec<AffectedReport> = told.iter().flat_map(|each| each.affected.iter().cloned()).collect();
    IncidentReport {
        id: format!("{}-{}", hosts.label(joint.parts[0].host), told[0].id),
        start: joint.start,
        end: joint.end,
        ongoing: joint.ongoing,
        idle: told[0].idle,
        cause: joint.cause(),
        confidence: joint.confidence(),
        summary: summary(hosts, joint, &told),
        advice: advice::of(hosts, joint, &told),
        culprit: culprit(hosts, joint, &told[joint.origin]),
        affected,
        causes: joint.causes.clone(),
        evidence: evidence(hosts, joint, &told),
    }
}

/// One for each chosen disk or subsystem of each host. `told` is the incident as [`describe`] gave it.
pub fn findings(
    hosts: &Hosts,
    joint: &JointIncident,
    told: &IncidentReport,
    devices: &Selection,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for part in &joint.parts {
        for affected in part.incident.affected.iter().filter(|each| devices.contains(&each.device)) {
            let mut finding = incident::finding(&part.incident, told, affected, hosts.label(part.host));
            finding.cause = told.cause;
            let crossing = part.crossings.iter().find(|crossing| crossing.path == affected.device);
            if let Some(crossing) = crossing.filter(|_| part.is_measured)
                && let Ok(split) = &crossing.split
            {
                let lines = comparison(hosts, part, crossing, split).into_iter().map(|line| line.text);
                finding.evidence.splice(0..0, lines);
            }
            findings.push(finding);
        }
    }
    findings
}
