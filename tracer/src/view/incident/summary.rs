//! An incident in a sentence or two: what happened, where the time went, and what happened meanwhile.

use nvmelag_core::analysis::diagnose::{Affected, Evidence, Incident, Layer, Relation, Symptom};
use nvmelag_core::model::{Cause, Direction, Nanos, Op};
use nvmelag_core::text::{self, counted, percent};

use super::names;

/// `for 5.00 s`, or `for 5.00 s so far`.
fn duration(length: Nanos, ongoing: bool) -> String {
    let whole_seconds = std::time::Duration::from_secs(length.seconds().round() as u64);
    let length = if length < Nanos::secs(120) {
        length.to_string()
    } else {
        humantime::format_duration(whole_seconds).to_string()
    };
    format!("for {length}{}", if ongoing { " so far" } else { "" })
}

fn recurrence(affected: &Affected) -> Option<usize> {
    affected.evidence.iter().find_map(|evidence| match evidence {
        Evidence::Recurrence { count, .. } => Some(*count),
        _ => None,
    })
}

/// What happened, as the start of a sentence.
fn happening(affected: &Affected) -> String {
    let name = names::subject(affected);
    let at = text::clock_time(affected.start);
    let lasted = duration(affected.length(), affected.is_seen_now());
    let when = match recurrence(affected) {
        Some(count) => format!("{count} times from {at} to {}", text::clock_time(affected.end)),
        None => format!("at {at}, {lasted}"),
    };
    match &affected.symptom {
        Symptom::Outage => format!("I/O on {name} stopped {when}: the namespace had no usable path"),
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
            format!("{name} {how} {when}{moved}{gone}")
        }
        Symptom::Errors { errors: 0, retries } => {
            format!("{name} needed {} {when}", counted(*retries, "retry"))
        }
        Symptom::Errors { errors, .. } => format!("{} failed on {name} {when}", counted(*errors, "request")),
        Symptom::Stall { longest, op, is_unfinished } => {
            let what = match op {
                Some(op @ (Op::Flush | Op::Discard)) => format!("a {op}"),
                _ => "a request".into(),
            };
            let verb = if *is_unfinished { "waited" } else { "took" };
            let is_one_stall =
                recurrence(affected).is_none() && affected.length() <= *longest + Nanos::secs(2);
            if is_one_stall {
                format!("I/O on {name} stalled at {at}: {what} {verb} {longest}")
            } else {
                format!("I/O on {name} stalled {when}: {what} {verb} up to {longest}")
            }
        }
        Symptom::Slower(rise) => {
            let requests = names::requests(rise.series.op);
            format!(
                "{} of {requests} on {name} rose from {} to {} {when}",
                rise.percentile, rise.normal, rise.value
            )
        }
        Symptom::MissedObjective { p99, objective } => {
            format!("p99 on {name} was {p99}, over its objective of {objective}, {when}")
        }
        Symptom::QueueFull => format!("A queue of {name} was full {when}"),
        Symptom::Waited { op, mean, longest, reason } => {
            let normal = mean.normal.map(|normal| format!(" (normally {normal})")).unwrap_or_default();
            format!(
                "The wait of {} on {name} {} rose to {} on average{normal} and {longest} at most, {when}",
                names::requests(*op),
                names::wait_for(*reason, *op),
                mean.value
            )
        }
        Symptom::AlwaysWaits { op, wait, reason } => format!(
            "On {name}, {} waited {wait} on average {}, before they became requests, {when}",
            names::requests(*op),
            names::wait_for(*reason, *op)
        ),
        Symptom::AtLimit { owner, limit } => {
            let figure = limit.map(|limit| {
                format!(" of {} ({})", names::rate(limit, limit.per_second as f64), names::setting(limit))
            });
            format!(
                "On {name}, {} was held at its io.max{} {when}",
                names::party(owner),
                figure.unwrap_or_default()
            )
        }
        Symptom::CutOff => format!("No command reached {name} {when}"),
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
    }
}

/// Where the time went.
fn stages(affected: &Affected) -> String {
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
    shares.sort_by(|a, b| b.0.total_cmp(&a.0));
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
fn pause_clause(evidence: &Evidence) -> Option<String> {
    let Evidence::Pause { port, lane, pause, .. } = evidence else { return None };
    let how = if lane.direction == Direction::Tx { "was sending pause" } else { "was paused" };
    let amount = pause.paused.map(|paused| format!(" for {paused}")).unwrap_or_default();
    Some(format!("{port} {how} on {}{amount}", lane.priority_phrase()))
}

/// The one fact that names the cause, as a clause.
fn clause(cause: Cause, evidence: &Evidence) -> Option<String> {
    Some(match (cause, evidence) {
        (Cause::PfcStorm | Cause::PfcCongestion, _) => format!("while {}", pause_clause(evidence)?),
        (Cause::FabricLoss, Evidence::Loss { events, .. }) => {
            format!(
                "while its path had {} or sequence errors",
                counted(events.value.round() as u64, "retransmit")
            )
        }
        (Cause::Target, Evidence::Backing { backing, layer, .. }) => match layer {
            Layer::Disk(disk) => format!("and the time went to its backing disk {}", disk.name),
            Layer::AboveDisks => {
                format!("and the time went to {}, above disks that stayed quick", backing.path)
            }
            Layer::NotDisks => format!("while its backing disk {} stayed quick", backing.path),
            Layer::Unknown => format!("on {}", backing.path),
        },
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
        (Cause::Target, Evidence::Unhurt { relation: Relation::SameConnection, example, .. }) => {
            format!("while {} stayed quick over the same link", example.namespace)
        }
        (Cause::Target, Evidence::Unhurt { relation: Relation::SamePort, .. }) => {
            "while other targets through the same port stayed quick".into()
        }
        (Cause::Fabric, Evidence::Unhurt { relation: Relation::OtherPath, example, .. }) => {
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
        (Cause::HostCompletion, Evidence::Steal(steal)) => {
            format!("while the hypervisor took {} of the CPU", percent(steal.value))
        }
        _ => return None,
    })
}

/// The incident as one device felt it.
pub fn of_device(incident: &Incident, affected: &Affected) -> String {
    // The incident's witnesses are those of its worst device.
    let is_worst = incident.affected.first().is_some_and(|worst| worst.device == affected.device);
    let shared = incident.evidence.iter().filter(|_| is_worst);
    let why = affected.evidence.iter().chain(shared).find_map(|evidence| clause(incident.cause, evidence));
    let why = why.map(|clause| format!(", {clause}")).unwrap_or_default();
    let idle = if affected.is_idle {
        " Too few such requests followed to tell whether it has recovered."
    } else {
        ""
    };
    format!("{}{}{why}.{}{idle}", happening(affected), stages(affected), sufferers(affected))
}

/// A sentence about the tenants or initiators that suffered, unless the one at its limit is the only one.
fn sufferers(affected: &Affected) -> String {
    let mut named = Vec::new();
    let mut has_more = false;
    for evidence in &affected.evidence {
        match evidence {
            Evidence::Sufferer { party, .. } if Some(&party.user) != affected.symptom.limited() => {
                named.push(names::party(party));
            }
            Evidence::MoreSufferers => has_more = true,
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

pub fn of_incident(incident: &Incident) -> String {
    let Some((worst, others)) = incident.affected.split_first() else {
        let pause = incident.evidence.iter().find_map(pause_clause).unwrap_or_default();
        let lasted = duration(Nanos::between(incident.start, incident.end), incident.ongoing);
        return format!(
            "A pause storm began at {} and lasted {lasted}: {pause}.{}",
            text::clock_time(incident.start),
            initiators(incident).unwrap_or(" It hurt no disk that was traced.".into())
        );
    };
    let first = of_device(incident, worst) + &initiators(incident).unwrap_or_default();
    if others.is_empty() {
        return first;
    }
    let others = others.iter().map(|each| each.device.name.clone()).collect();
    format!("{first} It also hit {}.", names::list(others))
}
