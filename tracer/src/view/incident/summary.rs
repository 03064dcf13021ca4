//! An incident in a sentence or two: what happened, where the time went, and what happened meanwhile.

mod harm;

use nvmelag_diagnosis::finding::{BackingLayer, Evidence, HostFinding, Recurrence, Relation, Symptom};
use nvmelag_diagnosis::incident::Incident;

use nvmelag_core::model::{Cause, Confidence, Direction, Lane, Nanos, Op, Transport};
use nvmelag_core::order::{IntoOrdered, OrderBy};
use nvmelag_core::text::{self, counted, percent};

use super::{Wording, hardware, names, volume};

/// A headline has the fact that names the cause only if it stays within this many characters: two lines.
const HEADLINE_LENGTH: usize = 180;

/// `for 5.00 s`, or `for 5.00 s so far`.
fn duration(length: Nanos, ongoing: bool) -> String {
    format!("for {}{}", text::length(length), if ongoing { " so far" } else { "" })
}

/// What happened to `name`, as the start of a sentence. A headline stands beside its times, and so has none.
fn happening(affected: &HostFinding, name: &str, has_times: bool) -> String {
    let [start, end] = [affected.start, affected.end].map(text::clock_time);
    let at = if has_times { format!(" at {start}") } else { String::new() };
    let apart = |period: Option<Nanos>| {
        period.map(|period| format!(", about {} apart", text::length(period))).unwrap_or_default()
    };
    let when = match (affected.recurrence(), has_times) {
        (Some(Recurrence { count, period }), true) => {
            format!(" on {count} occasions from {start} to {end}{}", apart(period))
        }
        (Some(Recurrence { count, period }), false) => format!(" on {count} occasions{}", apart(period)),
        (None, true) => format!("{at}, {}", duration(affected.length(), affected.is_seen_now())),
        (None, false) => String::new(),
    };
    let comma = if when.is_empty() { "" } else { "," };
    let slowest = harm::slowest(affected, None);
    match &affected.symptom {
        Symptom::Reported => format!("I/O on {name} was in trouble{when}"),
        Symptom::Outage => format!("I/O on {name} stopped{when}: the namespace had no usable path"),
        Symptom::PathDown { state, failovers, is_gone } => {
            let how = state
                .as_ref()
                .map_or("stopped taking I/O".into(), |state| format!("went down (controller {state})"));
            let gone = if *is_gone { "; the kernel has removed the path" } else { "" };
            let moved = if *failovers > 0 {
                format!(", and {} failed over", counted(*failovers, "request"))
            } else {
                String::new()
            };
            format!("{name} {how}{when}{slowest}{moved}{gone}")
        }
        Symptom::Errors { errors: 0, retries } => {
            format!("{name} needed {}{when}{slowest}", counted(*retries, "retry"))
        }
        Symptom::Errors { errors, .. } => {
            format!("{} failed on {name}{when}{slowest}", counted(*errors, "request"))
        }
        Symptom::Stall { longest, op, is_unfinished } => {
            let what = match op {
                Some(op @ (Op::Flush | Op::Discard)) => format!("a {op}"),
                _ => "a request".into(),
            };
            let verb = if *is_unfinished { "waited" } else { "took" };
            let is_one_stall =
                affected.recurrence().is_none() && affected.length() <= *longest + Nanos::secs(2);
            let failures = harm::failures(affected);
            if is_one_stall {
                format!("I/O on {name} stalled{at}: {what} {verb} {longest}{failures}")
            } else {
                format!("I/O on {name} stalled{when}: {what} {verb} up to {longest}{failures}")
            }
        }
        Symptom::Slower(rise) => harm::slower(affected, *rise, name, &when),
        Symptom::SlowRequests { longest } => format!("A few requests on {name} took up to {longest}{when}"),
        Symptom::MissedObjective(miss) => format!("{}{comma}{when}", super::objective::missed(miss, name)),
        Symptom::QueueFull => format!("A queue of {name} was full{when}"),
        Symptom::Waited { op, mean, longest, reason } => {
            let normal = mean.normal.map(|normal| format!(" (normally {normal})")).unwrap_or_default();
            format!(
                "The wait of {} on {name} {} rose to {} on average{normal} and {longest} at most{comma}{when}",
                names::requests(*op),
                names::wait_for(*reason, *op),
                mean.value
            )
        }
        Symptom::AlwaysWaits { op, wait, reason } => format!(
            "On {name}, {} waited {wait} on average {}, before they became requests{comma}{when}",
            names::requests(*op),
            names::wait_for(*reason, *op)
        ),
        Symptom::AtLimit { owner, limit } => {
            let figure = limit.map(|limit| {
                format!(" of {} ({})", names::rate(limit, limit.per_second as f64), names::setting(limit))
            });
            format!(
                "On {name}, {} was held at its io.max{}{when}",
                names::party(owner),
                figure.unwrap_or_default()
            )
        }
        Symptom::Volume(fact) => volume::happening(fact, name, &when),
        Symptom::FileSystem { file_system, wait, longest } => {
            super::file_system::happening(file_system, *wait, *longest, &when)
        }
        Symptom::CutOff => format!("No command reached {name}{when}"),
        Symptom::SlowerThanPeers { series, typical, peers, group } => format!(
            "{name} is always {:.1} times slower than {}: {} typically take {typical}, against {peers}",
            typical.share_of(*peers),
            names::peers(*group),
            names::requests(series.op)
        ),
        Symptom::SlowQueue { queue, typical, others } => format!(
            "Queue {} of {name} is always slower than its other queues: requests typically take {typical}, against {others}",
            queue.0
        ),
        Symptom::SlowAfterIdle { series, typical, awake } => format!(
            "On {name}, {} take {typical} after an idle time, against {awake} while the drive is busy",
            names::requests(series.op)
        ),
    }
}

/// Where the time went.
fn stages(affected: &HostFinding) -> String {
    let mut shares = Vec::new();
    for evidence in &affected.evidence {
        if let Evidence::Stage { stage, share, .. } = evidence {
            shares.push((*share, stage.label(affected.device.transport)));
        }
        if let Evidence::Wait { share, .. } = evidence
            && !matches!(affected.symptom, Symptom::Waited { .. } | Symptom::AlwaysWaits { .. })
        {
            shares.push((*share, "wait".into()));
        }
    }
    shares.order_by(|a, b| b.0.total_cmp(&a.0));
    match &shares[..] {
        [] => String::new(),
        [(share, stage)] => format!("; {} of it is in the {stage} stage", percent(*share)),
        [(share, stage), (second_share, second), ..] => {
            format!(
                "; {} of it is in the {stage} stage and {} in {second}",
                percent(*share),
                percent(*second_share)
            )
        }
    }
}

/// `pfc0 was paused on priority 3 for 3.11 s`.
fn pause_clause(port: &str, lane: Lane, paused: Option<Nanos>) -> String {
    let how = if lane.direction == Direction::Tx { "was sending pause" } else { "was paused" };
    let amount = paused.map(|paused| format!(" for {paused}")).unwrap_or_default();
    format!("{port} {how} on {}{amount}", lane.priority_phrase())
}

/// The one fact that names the cause, as a clause.
fn clause(cause: Cause, evidence: &Evidence) -> Option<String> {
    Some(match (cause, evidence) {
        (Cause::PfcStorm | Cause::PfcCongestion, Evidence::Pause { port, lane, pause, .. }) => {
            format!("while {}", pause_clause(port, *lane, pause.paused))
        }
        (Cause::Volume | Cause::Target | Cause::Saturated, Evidence::Volume(fact)) => volume::clause(fact),
        (Cause::FabricLoss, Evidence::Loss { events, .. }) => {
            format!(
                "while its path had {} or sequence errors",
                counted(events.value.round() as u64, "retransmit")
            )
        }
        (Cause::Target, Evidence::Backing { backing, layer, .. }) => match layer {
            BackingLayer::Disk(disk) => format!("and the time went to its backing disk {}", disk.name),
            BackingLayer::AboveDisks => {
                format!(
                    "and the time went to {} or the target itself, above disks that stayed quick",
                    backing.path
                )
            }
            BackingLayer::NotDisks => format!("while its backing disk {} stayed quick", backing.path),
            BackingLayer::Unknown => format!("on {}", backing.path),
            BackingLayer::Bdev => format!("and the time went to its bdev {}", backing.path),
            BackingLayer::Spdk(limit) => format!("while {}", super::spdk::state(*limit)),
        },
        (Cause::Target, Evidence::Refused(_)) => "while the target had no receive buffers".into(),
        (Cause::Target, Evidence::RoundTrip { .. } | Evidence::Unacknowledged(_)) => {
            "while the target acknowledged commands in time".into()
        }
        (Cause::Target, Evidence::Acknowledged(true)) => {
            "after the target's NIC had acknowledged its command".into()
        }
        (Cause::Target, Evidence::WindowLimited(_)) => {
            "while the target did not read from its connection".into()
        }
        (Cause::Fabric, Evidence::RoundTrip { mean, share }) if *share > 0.0 => {
            format!("while the round trip to the target's NIC took {} on average", mean.value)
        }
        (Cause::Fabric, Evidence::Acknowledged(false) | Evidence::Unacknowledged(_)) => {
            "while commands went unacknowledged".into()
        }
        (Cause::Fabric | Cause::FabricOrTarget, Evidence::FetchesData) => {
            "which includes fetching their data from the initiator".into()
        }
        (Cause::Interference, Evidence::Surge { party, op, rate, bytes_per_second }) => format!(
            "as {} began {} {} a second ({}/s)",
            party.as_ref().map_or("others".into(), names::party),
            text::grouped(rate.round() as u64),
            names::requests(*op),
            text::bytes(*bytes_per_second as u64)
        ),
        (Cause::Target, Evidence::TargetTime(_)) => {
            "and the target on this host took that much longer too".into()
        }
        (Cause::Fabric, Evidence::TargetTime(_)) => {
            "while the target on this host was as quick as before".into()
        }
        (Cause::Target, Evidence::HealthyPeers { relation: Relation::SameConnection, example, .. }) => {
            format!("while {} stayed quick over the same link", example.namespace)
        }
        (Cause::Target, Evidence::HealthyPeers { relation: Relation::SamePort, .. }) => {
            "while other targets through the same port stayed quick".into()
        }
        (Cause::Fabric, Evidence::HealthyPeers { relation: Relation::OtherPath, example, .. }) => {
            format!("while its other path {} stayed quick", example.name)
        }
        (Cause::Interference, Evidence::Newcomer { series, .. }) => {
            format!("as {} arrived", names::series(*series))
        }
        (Cause::Interference, Evidence::BusyNeighbour(device)) => {
            format!("as {} became busy on the same controller", names::device(device))
        }
        (Cause::LostInterrupt, Evidence::PolledCompletions(_) | Evidence::EndedAtTimeout(_)) => {
            "until the driver's timeout found that the drive had answered".into()
        }
        (Cause::LocalDevice | Cause::Unknown, Evidence::AdminCommand { is_own }) => {
            format!("and it began just after {}", names::admin_command(*is_own))
        }
        (Cause::Saturated, Evidence::Saturation { requests_per_second, bytes_per_second, .. }) => format!(
            "while it delivered {} a second ({}/s)",
            counted(requests_per_second.round() as u64, "request"),
            text::bytes(*bytes_per_second as u64)
        ),
        (Cause::HostCpu, Evidence::WorkerWait { cpu, share, .. }) => {
            format!("while {}", super::worker::waited(*cpu, *share))
        }
        (Cause::HostCompletion, Evidence::Steal(steal)) => {
            format!("while the hypervisor took {} of the CPU", percent(steal.value))
        }
        _ => return hardware::clause(cause, evidence),
    })
}

/// The clause that names the cause, with its comma. Empty if there is none.
fn why(incident: &Incident, affected: &HostFinding) -> String {
    // The incident's healthy peers are those of its worst device.
    let is_worst = incident.affected.first().is_some_and(|worst| worst.device == affected.device);
    let shared = incident.evidence.iter().filter(|_| is_worst);
    let why = affected.evidence.iter().chain(shared).find_map(|evidence| clause(incident.cause(), evidence));
    why.map(|clause| format!(", {clause}")).unwrap_or_default()
}

/// The incident of one host, as one of its devices went through it.
pub fn of_device(incident: &Incident, affected: &HostFinding) -> String {
    let idle = if affected.is_idle {
        " Too few such requests followed to tell whether it has recovered."
    } else {
        ""
    };
    let happening = happening(affected, &names::subject(affected), true);
    let (why, scope) = (why(incident, affected), scope(incident, affected));
    format!("{happening}{}{why}.{scope}{}{idle}", stages(affected), affected_users(affected))
}

/// Whether the time that is put down to the wire or the target may have been a wait for this host's CPU.
pub(super) fn may_be_this_host(incident: &Incident, affected: &HostFinding) -> bool {
    let is_open = match incident.cause() {
        Cause::Fabric | Cause::FabricOrTarget => true,
        Cause::Target => {
            incident.confidence() == Confidence::Possible && affected.device.transport == Transport::Tcp
        }
        _ => false,
    };
    is_open && incident.hosts().len() == 1 && affected.evidence.contains(&Evidence::HostNotTimed)
}

/// A sentence about what the cause does not say.
fn scope(incident: &Incident, affected: &HostFinding) -> String {
    match incident.cause() {
        _ if may_be_this_host(incident, affected) => {
            format!(
                " The device stage covers this host's {}, the wire and the target.",
                names::host_layer(affected.device.transport)
            )
        }
        Cause::Saturated if incident.confidence() == Confidence::Possible => {
            " That may be all that it can deliver.".into()
        }
        Cause::Saturated => " That is all that it can deliver. Nothing shows a fault.".into(),
        _ => String::new(),
    }
}

/// A sentence about the affected tenants or initiators, unless the one at its limit is the only one.
fn affected_users(affected: &HostFinding) -> String {
    let mut named = Vec::new();
    let mut has_more = false;
    for evidence in &affected.evidence {
        match evidence {
            Evidence::AffectedUser { party, .. } if Some(&party.user) != affected.symptom.limited() => {
                named.push(names::party(party));
            }
            Evidence::MoreAffectedUsers => has_more = true,
            _ => {}
        }
    }
    if named.is_empty() {
        String::new()
    } else if has_more {
        format!(" It slowed {}, and others.", named.join(", "))
    } else {
        format!(" It slowed {}.", names::list(named))
    }
}

fn storm_clause(incident: &Incident) -> String {
    let clause = incident
        .storms
        .first()
        .map(|storm| pause_clause(&storm.port, storm.lane, storm.pause.and_then(|pause| pause.paused)));
    clause.unwrap_or_default()
}

/// A sentence about the initiators that this host serves through a storming port.
fn initiators(incident: &Incident) -> Option<String> {
    incident.evidence.iter().find_map(|evidence| match evidence {
        Evidence::Initiators(users) => Some(format!(
            " This host serves {} through that port: {}.",
            counted(users.len() as u64, "initiator"),
            names::list(users.iter().map(names::user).collect())
        )),
        _ => None,
    })
}

/// The incident of one host.
fn of_host(incident: &Incident) -> String {
    let Some((worst, others)) = incident.affected.split_first() else {
        let pause = storm_clause(incident);
        let lasted = duration(Nanos::between(incident.start, incident.end), incident.ongoing);
        return format!(
            "A pause storm began at {} and lasted {lasted}: {pause}.{}",
            text::clock_time(incident.start),
            initiators(incident).unwrap_or(" It affected no disk that was traced.".into())
        );
    };
    let first = of_device(incident, worst) + &initiators(incident).unwrap_or_default();
    if others.is_empty() {
        return first;
    }
    let others = others.iter().map(|each| each.device.name.clone()).collect();
    format!("{first} It also hit {}.", names::list(others))
}

/// The part that the incident's worst device is in.
fn part_of(incident: &Incident) -> &Incident {
    incident.by_host().iter().find(|part| part.host() == incident.host()).unwrap_or(incident)
}

impl Wording<'_> {
    /// `gpu1`, or `24 hosts`.
    fn place(self, incident: &Incident) -> Option<String> {
        let victims = incident.storms.iter().filter(|storm| storm.lane.direction == Direction::Rx);
        let mut hosts = incident.hosts();
        hosts.extend(victims.map(|storm| storm.host));
        let first = *hosts.first()?;
        Some(if hosts.len() == 1 { self.name(first).to_owned() } else { counted(hosts.len() as u64, "host") })
    }

    /// What happened, with no times and no advice.
    pub(super) fn headline(self, incident: &Incident) -> String {
        let place = self.place(incident);
        let Some(worst) = incident.affected.first().filter(|worst| !worst.is_reported()) else {
            return match place {
                _ if !self.names_hosts() => {
                    format!("A pause storm affected no disk that was traced: {}.", storm_clause(incident))
                }
                None => "A pause storm had no known victim.".into(),
                Some(place) if incident.cause() == Cause::PfcStorm => {
                    format!("A pause storm stopped traffic on {place}.")
                }
                Some(place) => format!(
                    "I/O was in trouble on {} of {place}.",
                    counted(incident.affected.len() as u64, "device")
                ),
            };
        };
        let host = if self.names_hosts() { format!(" of {}", self.name(worst.host)) } else { String::new() };
        let mut headline = happening(worst, &(names::subject(worst) + &host), false);
        let why = why(part_of(incident), worst);
        if headline.chars().count() + why.chars().count() <= HEADLINE_LENGTH {
            headline += &why;
        }
        headline + "."
    }

    /// The account of the worst host, and then what the other hosts add.
    pub(super) fn summary(self, incident: &Incident) -> String {
        if !self.names_hosts() {
            return of_host(incident);
        }
        if self.0[incident.host().0].coverage.is_some() {
            let blamed = incident
                .culprit
                .as_ref()
                .map(|culprit| format!("The trouble lies with {}.", self.culprit_text(culprit)));
            return format!(
                "{} {}",
                self.headline(incident),
                blamed.unwrap_or("Nothing shows what is to blame.".into())
            );
        }
        let worst = part_of(incident);
        // Only the target knows what it was waiting for.
        let is_its_fault = matches!(incident.cause(), Cause::Target | Cause::Interference | Cause::IoErrors);
        let at_target = incident
            .parts
            .iter()
            .find(|part| is_its_fault && !part.has_paths() && part.host() != worst.host());
        let account = |part: &Incident| format!("On {}: {}", self.name(part.host()), of_host(part));
        let mut sentences = vec![account(worst)];
        sentences.extend(self.far_end_sentences(incident));
        sentences.extend(at_target.map(account));
        let victims = incident
            .parts
            .iter()
            .filter(|part| part.storm_source().is_none() && (part.has_paths() || !part.storms.is_empty()));
        let others = victims.map(Incident::host).filter(|&host| host != worst.host()).into_set();
        if !others.is_empty() {
            let noun = if others.len() == 1 { "host" } else { "hosts" };
            sentences.push(format!(
                "It also reached {noun} {}.",
                names::list(others.into_iter().map(|host| self.name(host).into()).collect())
            ));
        }
        text::join(sentences, " ")
    }
}
