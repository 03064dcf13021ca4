//! A fleet's incidents in words.

use jiff::Timestamp;
use nvmelag_core::analysis::fleet::{Cluster, Coverage, Evidence, Incident, SwitchFault, SwitchFinding};
use nvmelag_core::analysis::report::{
    AffectedReport, CauseShare, CulpritKind, CulpritReport, EvidenceReport, IncidentReport,
};
use nvmelag_core::model::{Cause, Confidence, Nanos, Priority};
use nvmelag_core::text::{self, counted, join, shell_word};

use super::{FleetIncident, NAMED};
use crate::view::names::first_few;
use crate::view::verdict::IncidentText;

/// The command asks the culprit's host and the first sufferers: this many in all.
const HOSTS_ASKED: usize = 4;
/// The command shows this much before and after the incident.
const MARGIN: Nanos = Nanos::secs(60);

pub fn coverage_text(coverage: Coverage) -> &'static str {
    match coverage {
        Coverage::Down => "down or not scraped",
        Coverage::MissingMetrics => "missing nvmelag_host_info, and perhaps the metrics of incidents",
        Coverage::NotTracing => "not tracing",
        Coverage::Gaps => "not scraped for all of this time",
        Coverage::Whole => "watched",
    }
}

fn on_priority(priority: Option<Priority>) -> String {
    priority.map(|priority| format!(" on priority {priority}")).unwrap_or_default()
}

fn whole(count: f64, noun: &str) -> String {
    counted(count.round().max(1.0) as u64, noun)
}

pub fn switch_text(finding: &SwitchFinding) -> String {
    let SwitchFinding { switch, count, .. } = finding;
    let (priority, ports) = (on_priority(finding.priority), first_few(&finding.ports, NAMED));
    match finding.fault {
        SwitchFault::Watchdog => {
            format!("The PFC watchdog of {switch} tripped {}{priority}, at {ports}.", whole(*count, "time"))
        }
        SwitchFault::LosslessDrops => {
            format!(
                "{switch} dropped {}{priority}, which should be lossless, at {ports}.",
                whole(*count, "packet")
            )
        }
        SwitchFault::PauseBeforeMarking => {
            format!(
                "{switch} sent {}{priority} to {ports} while it marked no packet.",
                whole(*count, "pause frame")
            )
        }
    }
}

pub fn switch_advice(fault: SwitchFault) -> &'static str {
    match fault {
        SwitchFault::Watchdog => "Whatever is plugged in there held the port paused.",
        SwitchFault::LosslessDrops => {
            "Check that the switch has PFC on this priority, and headroom for its cables."
        }
        SwitchFault::PauseBeforeMarking => {
            "Lower K-min, so that marking comes first, and keep Xoff as it is."
        }
    }
}

fn culprit_text(CulpritReport { kind, name, host }: &CulpritReport) -> String {
    match host {
        Some(host) if name.is_empty() => format!("a {kind} of {host}"),
        Some(host) if host != name => format!("{kind} {name} of {host}"),
        _ => format!("{kind} {name}"),
    }
}

fn no_source_text(hosts_down: usize) -> String {
    let unheard = match hosts_down {
        0 => String::new(),
        down => format!(" Down, and so unheard: {}.", counted(down as u64, "host")),
    };
    format!("No host says that it sent the storm.{unheard}")
}

fn evidence_report(evidence: &Evidence) -> EvidenceReport {
    let count = |count: &usize| Some(*count as f64);
    let paths = |count: &usize| counted(*count as u64, "path");
    let (kind, subject, value, text) = match evidence {
        Evidence::StormSource { host, interface, priority, neighbour } => {
            let place = neighbour
                .as_ref()
                .map(|each| format!(" into {} {}", each.switch, each.port))
                .unwrap_or_default();
            let text = format!("{interface} of {host} sent a pause storm{}{place}.", on_priority(*priority));
            ("storm_source", host.clone(), None, text)
        }
        Evidence::StormVictims(ports) => {
            let text = format!("It held {} paused.", counted(*ports as u64, "port"));
            ("victim_ports", String::new(), count(ports), text)
        }
        Evidence::NoSource { down } => ("hosts_down", String::new(), count(down), no_source_text(*down)),
        Evidence::PausedSwitchPort { port, frames, watchdog_trips, host } => {
            let frames_text = frames.map(|frames| format!("received {}", whole(frames, "pause frame")));
            let trips_text =
                watchdog_trips.map(|trips| format!("tripped its watchdog {}", whole(trips, "time")));
            let behind = match host {
                Some((host, coverage)) => {
                    format!("It leads to {host}, which is {}", coverage_text(*coverage))
                }
                None => "No host with nvmelag is plugged in there".into(),
            };
            let subject = format!("{} {}", port.switch, port.port);
            let text =
                format!("{subject} {}. {behind}.", join(frames_text.into_iter().chain(trips_text), " and "));
            ("switch_pause_frames", subject, *frames, text)
        }
        Evidence::TargetAgrees { host, cause, culprit } => {
            let culprit = culprit.as_ref().map(|name| format!(", at {name}")).unwrap_or_default();
            let text = format!("The target {host} had an incident of its own then: {cause}{culprit}.");
            ("target_incident", host.clone(), None, text)
        }
        Evidence::TargetQuiet { host } => (
            "target_quiet",
            host.clone(),
            None,
            format!("The target {host} found nothing wrong with its own service."),
        ),
        Evidence::Shared { hurt, fine } => {
            let text = format!(
                "Of the {} that share it and were busy, {} suffered.",
                paths(&(hurt + fine)),
                text::grouped(*hurt as u64)
            );
            ("paths_hurt", String::new(), count(hurt), text)
        }
        Evidence::FineElsewhere(0) => {
            ("paths_fine", String::new(), Some(0.0), "No other path was busy to compare with.".into())
        }
        Evidence::FineElsewhere(fine) => {
            ("paths_fine", String::new(), count(fine), format!("Busy and fine elsewhere: {}.", paths(fine)))
        }
        Evidence::AlsoShared { kind, name } => (
            "also_shared",
            name.clone(),
            None,
            format!("The same paths, and no other busy one, share the {kind} {name}."),
        ),
        Evidence::OthersFine(fine) => {
            let text = format!("Other hosts used the same subsystems, and were fine on {}.", paths(fine));
            ("paths_fine", String::new(), count(fine), text)
        }
        Evidence::HostsSay(votes) => {
            let votes = votes
                .iter()
                .map(|(cause, devices)| format!("{cause} for {}", counted(*devices as u64, "device")));
            ("host_verdicts", String::new(), None, format!("The hosts' own verdicts: {}.", join(votes, ", ")))
        }
        Evidence::Recurred(times) => {
            ("times", String::new(), count(times), format!("It has happened {times} times."))
        }
        Evidence::Switch(finding) => {
            ("switch_count", finding.switch.clone(), Some(finding.count), switch_text(finding))
        }
        Evidence::Watermark { port, bytes } => {
            let text = format!(
                "The fullest queue of {} was at {}, with {}.",
                port.switch,
                port.port,
                text::bytes(*bytes as u64)
            );
            ("switch_watermark_bytes", port.switch.clone(), Some(*bytes), text)
        }
    };
    EvidenceReport { kind: kind.into(), subject, value, normal: None, text }
}

fn summary(incident: &Incident, cluster: &Cluster) -> String {
    let hosts = incident.hosts();
    let place = match hosts.first() {
        Some(&only) if hosts.len() == 1 => cluster.host(only).name.clone(),
        _ => counted(hosts.len() as u64, "host"),
    };
    let culprit = incident.culprit.as_ref().map(culprit_text);
    let has = |fits: fn(&Evidence) -> bool| incident.evidence.iter().any(fits);
    match (incident.cause, culprit) {
        (Cause::PfcStorm, Some(culprit)) if hosts.is_empty() => {
            format!("A pause storm came from {culprit}, and no victim is known.")
        }
        (Cause::PfcStorm, Some(culprit)) => {
            format!("A pause storm from {culprit} stopped traffic on {place}.")
        }
        (Cause::PfcStorm, None) => {
            format!("A pause storm from an unknown source stopped traffic on {place}.")
        }
        (_, Some(culprit)) if has(|each| matches!(each, Evidence::TargetAgrees { .. })) => {
            format!("I/O suffered on {place}, and the target's own figures point to {culprit}.")
        }
        (_, Some(culprit)) if has(|each| matches!(each, Evidence::Shared { .. })) => {
            format!(
                "I/O suffered on {place}. What those paths share, and the healthy ones do not, is {culprit}."
            )
        }
        (_, Some(culprit)) => format!("I/O suffered on {place} alone. The trouble lies with {culprit}."),
        (_, None) => format!("I/O suffered on {place} alone, and nothing shows what is to blame."),
    }
}

fn advice(incident: &Incident) -> String {
    let culprit = incident.culprit.as_ref();
    let is_host_known = incident.culprit_host.is_some();
    let own = match (incident.cause, culprit.map(|culprit| culprit.kind)) {
        (Cause::PfcStorm, Some(_)) if is_host_known => {
            "Drain the source, or shut its switch port. Changing the victims will not help."
        }
        (Cause::PfcStorm, Some(_)) => {
            "Find what is plugged into that switch port, and shut the port if the storm goes on."
        }
        (Cause::PfcStorm, None) => {
            "Look at the hosts that are down, and follow the pause counters from the victims' switches. With `[switches]`, `fleet` does that."
        }
        (_, Some(CulpritKind::Switch)) => "Look at that switch's uplinks, errors and buffers.",
        (_, Some(CulpritKind::Rail)) => {
            "Look at what joins that rail's switches: its spines and their links."
        }
        (
            Cause::Fabric | Cause::FabricLoss,
            Some(CulpritKind::Target | CulpritKind::Port | CulpritKind::Host),
        ) => "Look at its cables, its NICs and their switch ports.",
        (_, Some(CulpritKind::Target)) if !is_host_known => {
            "Look at that target's own disks and load. It runs no nvmelag."
        }
        (_, Some(CulpritKind::Tenant)) if culprit.is_some_and(|tenant| tenant.name.is_empty()) => {
            "The host's own report names the tenant, and says what to do."
        }
        _ => "The hosts' own reports say what to do.",
    };
    let mut sentences = vec![own];
    for evidence in &incident.evidence {
        if let Evidence::Switch(finding) = evidence
            && finding.fault != SwitchFault::Watchdog
            && !sentences.contains(&switch_advice(finding.fault))
        {
            sentences.push(switch_advice(finding.fault));
        }
    }
    sentences.join(" ")
}

fn command(incident: &Incident, cluster: &Cluster) -> String {
    let answers = |host: &_| cluster.host(*host).coverage != Coverage::Down;
    let sufferers = incident.hosts().into_iter().filter(|host| Some(*host) != incident.culprit_host);
    let mut hosts: Vec<_> = incident.culprit_host.into_iter().chain(sufferers).collect();
    if hosts.iter().any(answers) {
        hosts.retain(answers);
    }
    let mut words = vec!["nvmelag report".to_owned()];
    words.extend(
        hosts
            .iter()
            .take(HOSTS_ASKED)
            .map(|&host| format!("--host {}", shell_word(&cluster.host(host).name))),
    );
    let time = |time: Timestamp| time.strftime("%Y-%m-%dT%H:%M:%SZ");
    words.push(format!("--since {}", time(MARGIN.before(incident.span.start))));
    if !incident.ongoing {
        words.push(format!("--until {}", time(MARGIN.after(incident.span.end))));
    }
    words.join(" ")
}

pub fn describe(incident: &Incident, cluster: &Cluster) -> FleetIncident {
    let affected = incident.affected.iter().map(|(host, device)| AffectedReport {
        host: cluster.host(*host).name.clone(),
        device: device.clone(),
    });
    let affected: Vec<_> = affected.collect();
    let share = if incident.runner_up.is_some() { 0.5 } else { 1.0 };
    let mut causes = vec![CauseShare { cause: incident.cause, share, confidence: incident.confidence }];
    causes.extend(incident.runner_up.map(|cause| CauseShare {
        cause,
        share,
        confidence: Confidence::Possible,
    }));
    let host = incident
        .culprit
        .as_ref()
        .and_then(|culprit| culprit.host.as_ref())
        .or(affected.first().map(|first| &first.host));
    let subject = [cluster.name.as_ref(), host, incident.culprit.as_ref().map(|culprit| &culprit.name)];
    let report = IncidentReport {
        id: format!(
            "fleet-{}-{}",
            join(subject.into_iter().flatten().filter(|part| !part.is_empty()), "-"),
            incident.span.start.as_millisecond()
        ),
        start: incident.span.start,
        end: incident.span.end,
        ongoing: incident.ongoing,
        idle: false,
        cause: incident.cause,
        confidence: incident.confidence,
        summary: summary(incident, cluster),
        advice: advice(incident),
        culprit: incident.culprit.clone(),
        affected,
        causes,
        evidence: incident.evidence.iter().map(evidence_report).collect(),
    };
    FleetIncident { report, cluster: cluster.name.clone(), command: command(incident, cluster) }
}

impl FleetIncident {
    /// The parts that a host's incident has too, with one entry for each host that suffered.
    pub(super) fn text(&self, number: usize, today: Timestamp) -> IncidentText<'_> {
        let of_host = |same: &[AffectedReport]| {
            let devices: Vec<String> = same.iter().map(|each| each.device.clone()).collect();
            format!("{} ({})", same[0].host, first_few(&devices, 2))
        };
        let cluster = self.cluster.as_ref().map(|name| format!("in cluster {name}"));
        let place: Vec<String> = self.report.culprit.iter().map(culprit_text).chain(cluster).collect();
        IncidentText {
            number,
            incident: &self.report,
            when: crate::view::verdict::when(&self.report, today),
            culprit: (!place.is_empty()).then(|| place.join(", ")),
            affected: self.report.affected.chunk_by(|a, b| a.host == b.host).map(of_host).collect(),
        }
    }
}
