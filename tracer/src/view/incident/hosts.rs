//! What other hosts, and the switches, add to an incident.

use std::collections::BTreeMap;

use nvmelag_core::analysis::report::{CulpritKind, EvidenceReport};
use nvmelag_core::model::{Cause, Confidence, Direction, Nanos, Priority};
use nvmelag_core::text::{self, counted, join, percent};
use nvmelag_diagnosis::finding::{
    Caveat, Change, Culprit, Evidence, HostFinding, JoinedBy, Measure, Side, Split, SwitchFault,
    SwitchFinding, TargetSignal, Unjoined,
};
use nvmelag_diagnosis::incident::Incident;
use nvmelag_diagnosis::topology::{HostCoverage, HostId};

use super::{Wording, names};
use crate::view::names::{Names, first_few};

/// So many paths have their comparison with the target among the evidence, and so many verdicts of hosts.
const COMPARISONS_SHOWN: usize = 4;
const VERDICTS_SHOWN: usize = 5;
const PORTS_NAMED: usize = 5;

pub fn coverage_text(coverage: HostCoverage) -> &'static str {
    match coverage {
        HostCoverage::Down => "down or not scraped",
        HostCoverage::MissingMetrics => "missing nvmelag_host_info, and perhaps the metrics of incidents",
        HostCoverage::NotTracing => "not tracing",
        HostCoverage::Gaps => "not scraped for all of this time",
        HostCoverage::Whole => "watched",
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
    let (priority, ports) = (on_priority(finding.priority), first_few(&finding.ports, PORTS_NAMED));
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

/// Why a path could not be compared with its target.
pub fn unjoined(wording: Wording, why: Unjoined) -> String {
    let name = |recording| wording.name(HostId(recording));
    match why {
        Unjoined::NoTarget => "no recording is of its target".into(),
        Unjoined::NotRecorded(host) => format!("the recording of its target {} lacks that time", name(host)),
        Unjoined::OtherCommands(host) => {
            format!(
                "{} exports that NQN, but its counts are not this path's, so the path may go to another target",
                name(host)
            )
        }
        Unjoined::Ambiguous => "the join is ambiguous: several controllers fit it, and they disagree".into(),
        Unjoined::OnlyMeans(host) => format!(
            "few commands were slow, and the SPDK of {} gave only means: see spdk.histograms",
            name(host)
        ),
        Unjoined::PendingUnknown(host) => {
            format!(
                "a command was unanswered, and the recording of {} does not say whether it had arrived",
                name(host)
            )
        }
        Unjoined::Clocks(host) => {
            format!(
                "what its target {} recorded for that time does not match, so the two hosts' clocks may differ",
                name(host)
            )
        }
    }
}

fn normally<T>(change: Change<T>, show: impl Fn(T) -> String) -> String {
    let normal = change.normal.map(|normal| format!(" (normally {})", show(normal))).unwrap_or_default();
    format!("{}{normal}", show(change.value))
}

fn time(change: Change<Nanos>) -> String {
    normally(change, |time| time.to_string())
}

/// What the target recorded, and what follows from it. `elsewhere` is where the rest of the time went.
fn split_sentence(target: &str, split: &Split, elsewhere: &str) -> String {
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
    let conclusion = match (split.caveat, split.side) {
        (Some(Caveat::Saturated), _) => " and was never idle, so the rest was spent waiting for it".into(),
        (Some(Caveat::Spdk(limit)), _) => format!(", while {}", super::spdk::state(limit)),
        (Some(Caveat::Fetching), Side::Wire) => {
            ", but that includes fetching the writes' data over the wire, and no disk there was slow".into()
        }
        (Some(Caveat::Fetching), Side::Target) => {
            ", but that includes fetching the writes' data, so the wire is not ruled out".into()
        }
        _ if split.share > 0.0 && split.share < 1.0 => {
            format!(", so {} of the time was lost there and the rest {elsewhere}", percent(split.share))
        }
        (None, Side::Target) => ", so the time was lost there".into(),
        (None, Side::Wire) => format!(", so the time was lost {elsewhere}"),
    };
    format!("{seen}{conclusion}.")
}

fn signal_clause(target: &str, signal: &TargetSignal) -> String {
    match signal {
        TargetSignal::WorkerWait { cpu, mean } => super::worker::waited_on(target, *cpu, *mean),
        TargetSignal::Retransmits(count) => format!(
            "host {target} had {}",
            normally(*count, |count| counted(count.round() as u64, "retransmit"))
        ),
        TargetSignal::Pause { port, lane, share } => {
            format!(
                "{port} of host {target} sent pause on {} for {} of the time",
                lane.priority_phrase(),
                normally(*share, percent)
            )
        }
    }
}

fn line(kind: &str, subject: &str, value: impl Into<Option<f64>>, text: String) -> EvidenceReport {
    EvidenceReport { kind: kind.into(), subject: subject.into(), value: value.into(), normal: None, text }
}

fn changed(kind: &str, subject: &str, figure: Change<f64>, text: String) -> EvidenceReport {
    EvidenceReport { normal: figure.normal, ..line(kind, subject, figure.value, text) }
}

impl Wording<'_> {
    /// `port eth0 of host store1`.
    pub(super) fn culprit_text(self, culprit: &Culprit) -> String {
        Names::of_no_host().culprit(&self.culprit(culprit))
    }

    /// What the target of the worst path measured, or where the storm came from.
    pub(super) fn far_end_sentences(self, incident: &Incident) -> Vec<String> {
        if incident.cause() == Cause::PfcStorm {
            let elsewhere = incident.storms.first().filter(|storm| storm.host != incident.host());
            let sentence = elsewhere.map(|storm| {
                let (port, host, priority) =
                    (&storm.port, self.name(storm.host), storm.lane.priority_phrase());
                match storm.lane.direction {
                    Direction::Tx => {
                        format!("The source was {port} of host {host}, which sent pause on {priority}.")
                    }
                    Direction::Rx => {
                        format!("Meanwhile {port} of host {host} was held by a pause storm on {priority}.")
                    }
                }
            });
            return Vec::from_iter(sentence);
        }
        let Some((path, endpoint)) =
            incident.measurement().filter(|_| incident.location().is_beyond_the_driver())
        else {
            return Vec::new();
        };
        let target = self.name(endpoint.host);
        let signal =
            endpoint.signal.iter().map(|signal| format!("Meanwhile {}.", signal_clause(target, signal)));
        let is_open = incident
            .causes
            .iter()
            .any(|each| (each.cause, each.confidence) == (Cause::Fabric, Confidence::Possible));
        let elsewhere = if is_open {
            format!("on the wire, or on host {} while its transport waited for a CPU", self.name(path.host))
        } else {
            "between the hosts".into()
        };
        if let Some(waited @ TargetSignal::WorkerWait { .. }) = &endpoint.signal {
            return vec![format!(
                "Meanwhile {}, which its service time leaves out.",
                signal_clause(target, waited)
            )];
        }
        [split_sentence(target, &endpoint.split, &elsewhere)].into_iter().chain(signal).collect()
    }

    /// A path's time beside its target's, or why that is not known.
    pub(super) fn comparison(self, finding: &HostFinding) -> Vec<EvidenceReport> {
        let (path, initiator) = (&finding.device.name, self.name(finding.host));
        let endpoint = match &finding.far_end {
            None => return Vec::new(),
            Some(Err(why)) => return vec![line("not_joined", path, None, unjoined(self, *why))],
            Some(Ok(endpoint)) => endpoint,
        };
        let (split, target, nqn) =
            (&endpoint.split, self.name(endpoint.host), finding.device.nqn.as_deref().unwrap_or_default());
        let (kind, what) = match split.measure {
            Measure::Mean => ("target_mean_ns", "mean"),
            Measure::Tail => ("target_tail_ns", "each second's longest"),
            Measure::Longest => ("target_longest_ns", "longest"),
        };
        let figure = Change {
            value: split.service.value.0 as f64,
            normal: split.service.normal.map(|normal| normal.0 as f64),
        };
        let text = format!(
            "{what} service time at {target}: {}, against a device stage of {} on {path} of {initiator}",
            time(split.service),
            time(split.device)
        );
        let mut lines = vec![changed(kind, nqn, figure, text)];
        lines.extend(endpoint.signal.iter().map(|signal| match signal {
            TargetSignal::Retransmits(count) => {
                changed("retransmits", target, *count, signal_clause(target, signal))
            }
            TargetSignal::WorkerWait { mean, .. } => {
                line("worker_wait_ns", target, mean.value.0 as f64, signal_clause(target, signal))
            }
            TargetSignal::Pause { port, share, .. } => {
                changed("paused_ratio", port, *share, signal_clause(target, signal))
            }
        }));
        if endpoint.joined_by == JoinedBy::Counts {
            let text = format!(
                "the keys of {path} of {initiator} fit several controllers of {nqn}, so it was joined to {target} by its counts"
            );
            lines.push(line("ambiguous_join", path, None, text));
        }
        lines
    }

    /// The hosts' own verdicts, where they differ from the joint one. So no culprit that a host knew is lost.
    fn host_verdicts(self, incident: &Incident) -> Vec<EvidenceReport> {
        let mut verdicts: BTreeMap<_, Vec<String>> = BTreeMap::new();
        for (rank, part) in incident.parts.iter().enumerate() {
            if (part.cause(), part.confidence(), &part.culprit)
                == (incident.cause(), incident.confidence(), &incident.culprit)
            {
                continue;
            }
            // Each of many hosts may blame its own path or port.
            let is_own_end = |culprit: &&Culprit| {
                matches!(culprit.kind, CulpritKind::Path | CulpritKind::Port) && rank >= VERDICTS_SHOWN
            };
            let culprit = part
                .culprit
                .as_ref()
                .filter(|culprit| !is_own_end(culprit))
                .map(|culprit| self.culprit_text(culprit));
            let hosts = verdicts
                .entry((culprit.is_none(), part.has_paths(), part.cause(), part.confidence(), culprit))
                .or_default();
            hosts.push(self.name(part.host()).to_owned());
        }
        let lines =
            verdicts.into_iter().take(VERDICTS_SHOWN).map(|((.., cause, confidence, culprit), mut hosts)| {
                hosts.dedup();
                let (subject, count) = (hosts[0].clone(), hosts.len() as f64);
                let culprit = culprit.map(|culprit| format!(", and blamed {culprit}")).unwrap_or_default();
                line(
                    "host_verdicts",
                    &subject,
                    count,
                    format!("{} found {cause} ({confidence}){culprit}", names::list(hosts)),
                )
            });
        lines.collect()
    }

    /// The evidence that sets one host against another.
    pub(super) fn comparisons(self, incident: &Incident) -> Vec<EvidenceReport> {
        let parts = incident.by_host().iter().filter(|part| part.location().is_beyond_the_driver());
        let compared =
            parts.filter_map(|part| part.measurement().map(|(finding, _)| finding).or(part.affected.first()));
        let mut lines: Vec<_> = compared
            .filter(|each| each.far_end.is_some())
            .take(COMPARISONS_SHOWN)
            .flat_map(|each| self.comparison(each))
            .collect();
        let counted_only = incident.storms.iter().filter(|storm| storm.pause.is_none());
        let (sources, victims): (Vec<_>, Vec<_>) =
            counted_only.partition(|storm| storm.lane.direction == Direction::Tx);
        for storm in sources {
            let (host, neighbour) = (self.name(storm.host), self.0[storm.host.0].neighbours.get(&storm.port));
            let place =
                neighbour.map(|each| format!(" into {}", names::switch_port(each))).unwrap_or_default();
            lines.push(line(
                "storm_source",
                host,
                None,
                format!(
                    "{} of {host} sent a pause storm{}{place}",
                    storm.port,
                    on_priority(storm.lane.priority)
                ),
            ));
        }
        if !victims.is_empty() {
            lines.push(line(
                "victim_ports",
                "",
                victims.len() as f64,
                format!("the storm held {} paused", counted(victims.len() as u64, "port")),
            ));
        }
        lines.extend(self.host_verdicts(incident));
        lines
    }

    /// The evidence that is about no one device.
    pub(super) fn shared_evidence(self, evidence: &Evidence) -> Option<EvidenceReport> {
        let paths = |count: usize| counted(count as u64, "path");
        Some(match *evidence {
            Evidence::SharedBy { affected, unaffected } => {
                let text = format!(
                    "of the {} that share it and were busy, {} slowed or failed",
                    paths(affected + unaffected),
                    text::grouped(affected as u64)
                );
                line("paths_hurt", "", affected as f64, text)
            }
            Evidence::UnaffectedElsewhere(0) => {
                line("paths_fine", "", 0.0, "no other path was known to be healthy, to compare with".into())
            }
            Evidence::UnaffectedElsewhere(count) => {
                line("paths_fine", "", count as f64, format!("busy and healthy elsewhere: {}", paths(count)))
            }
            Evidence::UnaffectedOnSameSubsystems(count) => line(
                "paths_fine",
                "",
                count as f64,
                format!("other hosts used the same subsystems, and were healthy on {}", paths(count)),
            ),
            Evidence::AlsoShared(ref other) => line(
                "also_shared",
                &other.name,
                None,
                format!("the same paths, and few other busy ones, share the {}", self.culprit_text(other)),
            ),
            Evidence::TargetQuiet(host) => line(
                "target_quiet",
                self.name(host),
                None,
                format!("the target {} found nothing wrong with its own service", self.name(host)),
            ),
            Evidence::NoStormSource { hosts_down } => {
                let down = format!(", and {} could not be asked", counted(hosts_down as u64, "host"));
                line(
                    "hosts_down",
                    "",
                    hosts_down as f64,
                    format!(
                        "no host reports that it sent the storm{}",
                        if hosts_down > 0 { &down } else { "" }
                    ),
                )
            }
            Evidence::PausedSwitchPort { ref port, frames, watchdog_trips, host } => {
                let received = frames.map(|frames| format!("received {}", whole(frames, "pause frame")));
                let tripped =
                    watchdog_trips.map(|trips| format!("tripped its watchdog {}", whole(trips, "time")));
                let behind = match host.and_then(|host| Some((self.name(host), self.0[host.0].coverage?))) {
                    Some((host, coverage)) => {
                        format!("it leads to {host}, which is {}", coverage_text(coverage))
                    }
                    None => "no host with nvmelag is plugged in there".into(),
                };
                let subject = format!("{} {}", port.switch, port.port);
                line(
                    "switch_pause_frames",
                    &subject,
                    frames,
                    format!("{subject} {}; {behind}", join(received.into_iter().chain(tripped), " and ")),
                )
            }
            Evidence::Switch(ref finding) => {
                line("switch_count", &finding.switch, finding.count, switch_text(finding))
            }
            Evidence::Watermark { ref port, bytes } => {
                let text = format!(
                    "the fullest queue of {} was at {}, with {}",
                    port.switch,
                    port.port,
                    text::bytes(bytes as u64)
                );
                line("switch_watermark_bytes", &port.switch, bytes, text)
            }
            _ => return None,
        })
    }
}
