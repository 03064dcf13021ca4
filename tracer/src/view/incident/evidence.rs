//! Each piece of evidence as a line of text, and as a figure for scripts. `docs/reference/formats.md` lists the kinds.

mod order;

use nvmelag_core::analysis::report::EvidenceReport;
use nvmelag_core::order::IntoOrdered;
use std::collections::BTreeSet;

use nvmelag_core::model::{Device, Lane, Nanos, Pause, RdmaJob};
use nvmelag_core::text::{self, counted, grouped, percent};
use nvmelag_diagnosis::finding::{
    BackingLayer, Change, Evidence, LimitUnit, Party, Recurrence, Relation, Storm, User,
};

pub use self::order::rank;
use super::{hardware, names, worker};

/// A line with the figure that it is about.
struct Line {
    kind: &'static str,
    value: Option<f64>,
    normal: Option<f64>,
    text: String,
}

fn line(kind: &'static str, value: impl Into<Option<f64>>, text: String) -> Line {
    Line { kind, value: value.into(), normal: None, text }
}

/// `lead: value (normally normal)`.
fn changed(kind: &'static str, lead: &str, change: Change<f64>, show: impl Fn(f64) -> String) -> Line {
    let normal = change.normal.map(|normal| format!(" (normally {})", show(normal))).unwrap_or_default();
    Line {
        kind,
        value: Some(change.value),
        normal: change.normal,
        text: format!("{lead}: {}{normal}", show(change.value)),
    }
}

fn timed(kind: &'static str, lead: &str, change: Change<Nanos>) -> Line {
    let change = Change { value: change.value.0 as f64, normal: change.normal.map(|normal| normal.0 as f64) };
    changed(kind, lead, change, |ns| Nanos(ns as u64).to_string())
}

fn whole(amount: f64) -> String {
    grouped(amount.round() as u64)
}

fn pause_line(port: &str, lane: Lane, pause: &Pause, share: Option<Change<f64>>) -> Line {
    let paused = share.map(|share| {
        let normal =
            share.normal.map(|normal| format!(" (normally {})", percent(normal))).unwrap_or_default();
        format!("paused for {} of the time{normal}", percent(share.value))
    });
    let frames = pause.frames.map(|frames| counted(frames, "pause frame"));
    let packets = pause.packets.map(|packets| counted(packets, "packet"));
    let amounts = text::join([paused, frames, packets].into_iter().flatten(), ", ");
    let text = format!("{port}, {}, as {}: {amounts}", lane.priority_phrase(), lane.direction.role());
    match share {
        Some(share) => Line { kind: "paused_ratio", value: Some(share.value), normal: share.normal, text },
        None => line("pause_frames", pause.frames.map(|frames| frames as f64), text),
    }
}

fn healthy_peers_line(relation: Relation, count: usize, example: &Device) -> Line {
    let what = match relation {
        Relation::SameConnection => "other namespaces over the same link",
        Relation::OtherPath => "other paths to the same namespace",
        Relation::SamePort => "other targets through the same port",
        Relation::OtherPort => "paths through other ports",
        Relation::LocalDisk => "other local disks",
    };
    let more = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
    line("unhurt", count as f64, format!("{what} stayed quick: {}{more}", example.name))
}

/// The evidence of what went wrong, as opposed to how slow it was.
fn fault_line(evidence: &Evidence) -> Option<Line> {
    Some(match evidence {
        Evidence::Errors { errors, retries, requests, statuses } => {
            let statuses =
                statuses.iter().map(|(status, &count)| format!(", status {status} × {}", grouped(count)));
            let text = format!(
                "{} and {} among {}{}",
                counted(*errors, "error"),
                counted(*retries, "retry"),
                counted(*requests, "request"),
                text::join(statuses, "")
            );
            line("errors", *errors as f64, text)
        }
        Evidence::ControllerState(state) => {
            line("controller_state", None, format!("the controller's state was {state}"))
        }
        Evidence::Frozen(freeze) => {
            line("frozen_threads", f64::from(freeze.threads), super::file_system::frozen(freeze))
        }
        Evidence::NoUsablePath => line("no_path", None, "the namespace had no usable path".to_owned()),
        Evidence::Failovers(count) => {
            line("failovers", *count as f64, format!("{} failed over", counted(*count, "request")))
        }
        Evidence::Reconnects(count) => {
            line("reconnects", *count as f64, format!("the controller came back {}", counted(*count, "time")))
        }
        Evidence::PolledCompletions(count) => line(
            "lost_interrupts",
            *count as f64,
            format!("the driver found {} only by polling at a timeout", counted(*count, "completion")),
        ),
        Evidence::EndedAtTimeout(timeout) => line(
            "timeout_ns",
            timeout.0 as f64,
            format!("the slowest request succeeded just as its timeout of {timeout} ran out"),
        ),
        Evidence::AdminCommand { is_own } => line(
            if *is_own { "health_read" } else { "admin_command" },
            None,
            format!("{} as it began, and some drives are slow after that", names::admin_command(*is_own)),
        ),
        Evidence::Heat { celsius, is_throttled } => {
            let degrees = celsius.map(|degrees| format!("was at {degrees} °C"));
            let throttled = is_throttled.then(|| "throttled itself because of heat".to_owned());
            line(
                "temperature_celsius",
                celsius.map(f64::from),
                format!("the drive {}", text::join(degrees.into_iter().chain(throttled), " and ")),
            )
        }
        Evidence::Contrary { cause, unaffected } => {
            let text = format!("{} stayed quick, though {cause} should have slowed it too", unaffected.name);
            line("contrary", None, text)
        }
        Evidence::AfterIdle { series, idle, latency } => {
            let lead = format!("{} after about {} of idle time", names::series(*series), text::length(*idle));
            timed("after_idle_ns", &lead, *latency)
        }
        Evidence::Recurrence(Recurrence { count, period: Some(period) }) => {
            let period = text::length(*period);
            let text = format!("it came {count} times, about {period} apart; the figures are of the worst");
            line("recurrences", *count as f64, text)
        }
        Evidence::Recurrence(Recurrence { count, period: None }) => {
            line("recurrences", *count as f64, format!("it came {count} times; the figures are of the worst"))
        }
        _ => return None,
    })
}

/// The evidence of whether the wire, the target or its disks took the time.
fn side_line(evidence: &Evidence) -> Option<Line> {
    Some(match evidence {
        Evidence::RoundTrip { mean, share } => {
            let line = timed("wire_round_trip_ns", "mean round trip to the target's NIC", *mean);
            Line {
                text: format!(
                    "{}, which is {} of the time lost beyond the driver",
                    line.text,
                    percent(*share)
                ),
                ..line
            }
        }
        Evidence::Acknowledged(true) => {
            line("acknowledged", 1.0, "the target's NIC had acknowledged the oldest stuck command".into())
        }
        Evidence::Acknowledged(false) => {
            line("acknowledged", 0.0, "the target's NIC did not acknowledge a stuck command".into())
        }
        Evidence::LaterAcknowledged => {
            let text = "it also acknowledged a command that was sent later, so the wire still worked";
            line("later_acknowledged", 1.0, text.into())
        }
        Evidence::KeptAlive(timeout) => {
            let text = format!(
                "the connection outlasted its keep-alive timeout of {timeout}, so the wire still worked"
            );
            line("keep_alive_ns", timeout.0 as f64, text)
        }
        Evidence::NothingSentSince => {
            let text = "no command was sent after that, so the wire may as well have stopped as the target";
            line("nothing_sent_since", 1.0, text.into())
        }
        Evidence::Refused(count) => {
            let text = format!("a far NIC refused {} for lack of a receive buffer", counted(*count, "send"));
            line("receiver_not_ready", *count as f64, text)
        }
        Evidence::WithinModeration => {
            let text = "the round trip rose by no more than this host's NIC may delay its interrupts";
            line("within_moderation", 1.0, text.into())
        }
        Evidence::Unacknowledged(time) => {
            let lead = "time for which the target's TCP left data unacknowledged";
            timed("unacknowledged_ns", lead, Change { value: *time, normal: None })
        }
        Evidence::WindowLimited(time) => {
            let lead = "time for which the target kept its receive window shut";
            timed("window_limited_ns", lead, Change { value: *time, normal: None })
        }
        Evidence::Jobs(jobs) => jobs_line(jobs),
        Evidence::Backing { backing, mean: Some(mean), .. } => {
            let lead =
                format!("the namespace is on {}; mean latency of {}", backing.path, names::disks(backing));
            timed("backing_mean_ns", &lead, *mean)
        }
        Evidence::Backing { backing, layer, mean: None } => {
            let state = match layer {
                BackingLayer::Disk(disk) => format!("a request was stuck on {} too", disk.name),
                BackingLayer::AboveDisks | BackingLayer::NotDisks => "no request was stuck on a disk".into(),
                BackingLayer::Unknown => "no disk under it is traced".into(),
                BackingLayer::Bdev => "SPDK timed its commands there".into(),
                BackingLayer::Spdk(limit) => super::spdk::state(*limit),
            };
            line("backing_mean_ns", None, format!("the namespace is on {}, and {state}", backing.path))
        }
        _ => return None,
    })
}

/// The one of two kinds that is for this sort of user.
fn kind_for(party: Option<&Party>, of_tenant: &'static str, of_initiator: &'static str) -> &'static str {
    match party.map(|party| &party.user) {
        Some(User::Tenant(_)) => of_tenant,
        Some(User::Initiator { .. }) => of_initiator,
        None => "other_iops",
    }
}

/// The evidence of who was affected, who caused it, and what they waited for.
fn users_line(evidence: &Evidence) -> Option<Line> {
    Some(match evidence {
        Evidence::Initiators(users) => {
            let all = names::list(users.iter().map(names::user).collect());
            line("initiators", users.len() as f64, format!("initiators behind the port: {all}"))
        }
        Evidence::Wait { op, mean, reason, .. } => {
            let lead = format!("mean wait of {} {}", names::requests(*op), names::wait_for(*reason, *op));
            timed("wait_mean_ns", &lead, *mean)
        }
        Evidence::Limit { owner, limit, rate } => Line {
            kind: if limit.unit == LimitUnit::Bytes { "limit_bytes_per_second" } else { "limit_iops" },
            value: Some(rate.value),
            normal: rate.normal,
            text: format!(
                "{} did {}, and its io.max has {}",
                names::party(owner),
                names::rate(*limit, rate.value),
                names::setting(*limit)
            ),
        },
        Evidence::HeldByLimit(count) => {
            line("held_by_limit", *count as f64, format!("io.max held back {}", counted(*count, "bio")))
        }
        Evidence::AffectedUser { party, op, mean } => {
            let lead = format!("mean latency of the {} of {}", names::requests(*op), names::party(party));
            timed(kind_for(Some(party), "tenant_latency_ns", "initiator_latency_ns"), &lead, *mean)
        }
        Evidence::Surge { party, op, rate, bytes_per_second } => {
            let text = format!(
                "{} began to do far more with it: {} {} a second, {}/s",
                party.as_ref().map_or("several others".into(), names::party),
                whole(*rate),
                names::requests(*op),
                text::bytes(*bytes_per_second as u64)
            );
            line(kind_for(party.as_ref(), "tenant_iops", "initiator_iops"), *rate, text)
        }
        _ => return None,
    })
}

fn line_of(evidence: &Evidence, device: &Device) -> Option<Line> {
    if let Some((kind, value, text)) = hardware::line(evidence, device) {
        return Some(line(kind, value, text));
    }
    Some(match evidence {
        Evidence::Latency(rise) => {
            let lead = format!("{} of {}", rise.percentile, names::series(rise.series));
            timed("latency_ns", &lead, Change { value: rise.value, normal: Some(rise.normal) })
        }
        Evidence::Longest(longest) => {
            timed("longest_ns", "the slowest request", Change { value: *longest, normal: None })
        }
        Evidence::StagesSampled(share) => line(
            "stages_sampled_ratio",
            *share,
            format!(
                "stages are sampled: they were timed for {} of these requests",
                nvmelag_core::text::percent(*share)
            ),
        ),
        Evidence::Rate(series, rate) => {
            changed("iops", &format!("{} a second", names::requests(series.op)), *rate, whole)
        }
        Evidence::QueueRate(queue, rate) => {
            changed("iops", &format!("requests a second on queue {}", queue.0), *rate, whole)
        }
        Evidence::Stage { stage, mean: Some(mean), .. } => {
            timed("stage_mean_ns", &format!("mean of the {} stage", stage.label(device.transport)), *mean)
        }
        Evidence::QueueDepth { depth, capacity } => line(
            "queue_depth",
            *depth,
            format!("the busiest queue held {depth:.1} requests on average, of {capacity} at most"),
        ),
        Evidence::Pause { port, lane, pause, share } => pause_line(port, *lane, pause, *share),
        Evidence::SwitchPort { port, neighbour } => {
            line("switch_port", None, format!("{port} is connected to {}", names::switch_port(neighbour)))
        }
        Evidence::Loss { events, slow_requests } => {
            let lead =
                format!("retransmits and sequence errors beside {}", counted(*slow_requests, "slow request"));
            changed("retransmits", &lead, *events, whole)
        }
        Evidence::TargetTime(mean) => timed("target_mean_ns", "mean service time at the target", *mean),
        Evidence::Wakeup(mean) => timed("wakeup_mean_ns", "mean RDMA wake-up delay", *mean),
        Evidence::WorkerWait { cpu, share, mean } => timed(
            "worker_wait_ns",
            &format!("{}; mean wait before a run", worker::waited(*cpu, *share)),
            *mean,
        ),
        Evidence::Steal(share) => changed("cpu_steal_ratio", "CPU steal time", *share, percent),
        Evidence::Softirq(share) => changed("cpu_softirq_ratio", "CPU softirq time", *share, percent),
        Evidence::Newcomer { series, rate, bytes_per_second } => {
            let text = format!(
                "{} arrived with it: {} a second, {}/s",
                names::series(*series),
                whole(*rate),
                text::bytes(*bytes_per_second as u64)
            );
            line("other_iops", *rate, text)
        }
        Evidence::MissedObjective(miss) => Line {
            normal: Some(miss.objective.latency.0 as f64),
            ..line("objective_ns", miss.value.0 as f64, super::objective::missed(miss, &device.name))
        },
        Evidence::Saturation { requests_per_second, bytes_per_second, depth } => {
            let normal = depth.normal.map(|normal| format!(" (normally {normal:.1})")).unwrap_or_default();
            let text = format!(
                "it delivered {} requests a second, {}/s, with {:.1} in flight{normal}",
                whole(*requests_per_second),
                text::bytes(*bytes_per_second as u64),
                depth.value
            );
            line("saturated_iops", *requests_per_second, text)
        }
        Evidence::BusyNeighbour(other) => line(
            "busy_neighbour",
            None,
            format!("{} became busy on the same controller", names::device(other)),
        ),
        Evidence::Peers { group, count, typical } => line(
            "peer_latency_ns",
            typical.0 as f64,
            format!("under similar load, {count} of {} typically took {typical}", names::peers(*group)),
        ),
        Evidence::HealthyPeers { relation, count, example } => healthy_peers_line(*relation, *count, example),
        other => return fault_line(other).or_else(|| side_line(other)).or_else(|| users_line(other)),
    })
}

fn jobs_line(jobs: &BTreeSet<RdmaJob>) -> Line {
    const NAMED: usize = 8;
    let named = |is_known: bool, lead: &str| {
        let names: BTreeSet<String> = jobs
            .iter()
            .filter(|job| job.priority.is_some() == is_known)
            .map(|job| job.name.clone())
            .into_set();
        (!names.is_empty())
            .then(|| format!("{lead}: {}", crate::view::names::first_few(&Vec::from_iter(names), NAMED)))
    };
    let parts = [
        named(true, "jobs with RDMA connections on the paused priority"),
        named(false, "jobs on the port whose priority is unknown"),
    ];
    line("jobs", jobs.len() as f64, nvmelag_core::text::join(parts.into_iter().flatten(), "; "))
}

/// `None` for a storm that was only counted.
pub fn of_storm(storm: &Storm) -> Option<EvidenceReport> {
    let pause = storm.pause?;
    let share = pause
        .paused
        .map(|paused| Change { value: paused.share_of(storm.span.length()).min(1.0), normal: None });
    let Line { kind, value, normal, text } = pause_line(&storm.port, storm.lane, &pause, share);
    Some(EvidenceReport { kind: kind.into(), subject: storm.port.clone(), value, normal, text })
}

/// `None` for what the summary or the advice already says in full. `device` is what it is about.
pub fn report(evidence: &Evidence, device: &Device) -> Option<EvidenceReport> {
    if let Evidence::Volume(fact) = evidence {
        return Some(super::volume::evidence(fact));
    }
    let Line { kind, value, normal, text } = line_of(evidence, device)?;
    let subject = match evidence {
        Evidence::Pause { port, .. } | Evidence::SwitchPort { port, .. } => port,
        Evidence::BusyNeighbour(other)
        | Evidence::HealthyPeers { example: other, .. }
        | Evidence::Contrary { unaffected: other, .. } => &other.name,
        _ => &device.name,
    };
    let user = match evidence {
        Evidence::AffectedUser { party, .. } | Evidence::Limit { owner: party, .. } => party.user.id(),
        _ => evidence.surging_user().and_then(User::id),
    };
    Some(EvidenceReport { kind: kind.into(), subject: user.unwrap_or(subject.clone()), value, normal, text })
}
