//! The daemon's state as text. What is wrong comes first, then what is not being watched, then figures.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

use super::names::{DiskName, Names, first_few};
use super::overview::Involvement;
use super::page::{Page, or_dash};
use super::subsystems::{controller_cell, lone_mean};
use super::table::Table;
use super::verdict::{self, IncidentText};
use super::{layers, overview, pfc, severity, words};
use nvmelag_core::analysis::report::{DegradationReport, IncidentReport};
use nvmelag_core::model::{
    Detail, Event, EventKind, Nanos, ObjectiveState, ObjectiveStatus, PauseState, Sampled, Severity,
};
use nvmelag_core::order::OrderBy;
use nvmelag_core::status::{Accepted, SilenceStatus, Status, Unwatched};
use nvmelag_core::text::{self, counted, grouped};

// How much of each list is shown. `--json` has all.
const INCIDENTS: usize = 10;
const EVENTS: usize = 20;
const CONTROLLERS: usize = 32;
const ROWS: usize = 16;
const PORTS_NAMED: usize = 8;
const DEVICES_NAMED: usize = 4;

/// `now` only decides which times need a date.
pub fn render(status: &Status, now: Timestamp) -> String {
    let names = Names::of_status(status);
    let mut incidents = status.incidents.clone();
    incidents.order_by_key(|incident| !incident.ongoing);
    let unwatched = status.unwatched();

    let mut page = Page::default();
    page.paragraph("", headline(status, &incidents, &unwatched));
    page.paragraph("", title(status));
    for each in &unwatched {
        page.paragraph("  ! ", unwatched_line(each));
    }
    if let Some(line) = layers::unwell_line(&status.volumes, "is") {
        page.paragraph("  ! ", line);
    }
    let shortages = layers::shortage_lines(&status.applications);
    for line in shortages.into_iter().chain(layers::not_measured_line(&status.not_measured)) {
        page.paragraph("  ", line);
    }
    for incident in IncidentText::all(&incidents, &names, now).iter().take(INCIDENTS) {
        page.incident(incident);
        if incident.incident.ongoing {
            page.summary(incident);
        }
    }
    if let Some(rest) = verdict::left_out(&incidents, INCIDENTS) {
        page.heading(format!("{rest} --json lists them."));
    }
    under_way(&mut page, status, &incidents[..incidents.len().min(INCIDENTS)], &names);
    page.list("Silenced", status.silences.iter().map(silence_line));
    let accepted = |each: &Accepted| format!("{}, since {:.0}", each.device, each.since);
    page.list("Latency accepted as normal", status.accepted.iter().map(accepted));
    let by_objective = status.objectives.chunk_by(|a, b| a.objective == b.objective);
    page.list("Objectives", by_objective.map(objective_line));
    let problems = status.sources.iter();
    let problems = problems.filter_map(|(source, problem)| Some(format!("{source}: {}", problem.as_ref()?)));
    page.list("Not working", problems);
    page.list("Not traced", status.untraced_drives.iter().map(ToString::to_string));
    let ongoing = &incidents[..incidents.partition_point(|incident| incident.ongoing)];
    targets(&mut page, status, ongoing);
    devices(&mut page, status, ongoing);
    for (title, found) in [
        (layers::VOLUMES_TITLE, layers::volume_table(&status.volumes, ROWS)),
        (layers::APPLICATIONS_TITLE, layers::application_table(&status.applications, ROWS)),
    ] {
        let Some((table, count)) = found else { continue };
        page.heading(title);
        page.show(&table.fit(page.width(), &["kind"]));
        if count > ROWS {
            page.paragraph("  ", format!("and {} more, which --json lists", count - ROWS));
        }
    }
    if !status.pfc.is_empty() {
        page.heading("Pause: the state now, and counts since the start");
        pfc::table(&mut page, status.pfc.iter());
    }
    pfc::ports(&mut page, &status.ports);
    if let Some(note) = Sampled::note(status.sampled.iter().copied()) {
        page.list("Notes", [note]);
    }
    let saved =
        status.recordings.iter().map(|saved| format!("{} ({})", saved.path, text::bytes(saved.bytes)));
    page.list("Saved recordings", saved);
    page.finish()
}

fn title(status: &Status) -> String {
    let rough = |seconds: f64| humantime::format_duration(Duration::from_secs(seconds as u64));
    let up = rough(status.uptime_seconds);
    let kept = rough(status.recorded_seconds);
    let history =
        status.history_since.map(|since| format!(" The history begins at {since:.0}.")).unwrap_or_default();
    format!(
        "nvmelag {} on {}, up {up}. The flight recorder holds {kept}.{history}",
        status.nvmelag, status.host
    )
}

/// What a silence covers, and for how long.
pub fn silence_line(SilenceStatus { silence, devices, interfaces }: &SilenceStatus) -> String {
    let covered = match [&devices[..], interfaces].concat() {
        names if names.is_empty() => " (nothing now)".into(),
        names if names == [silence.selector.clone()] => String::new(),
        names => format!(" ({})", first_few(&names, PORTS_NAMED)),
    };
    let reason = silence.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    format!("{}{covered}, until {:.0}{reason}", silence.selector, silence.until)
}

/// What is wrong now, a phrase for each kind of thing.
fn troubles(status: &Status, ongoing: &[IncidentReport]) -> Vec<String> {
    let active = |kind| status.active.iter().filter(|event| event.kind() == kind).count();
    let lanes = |state| status.pfc.iter().filter(|row| row.state == Some(state)).count();
    let counts = [
        (lanes(PauseState::Storm).max(active(EventKind::StormStarted)), "pause storm"),
        (lanes(PauseState::Suspect), "suspected storm"),
        (active(EventKind::IoStalled), "stall"),
        (status.quarantines.len(), "quarantine"),
        (active(EventKind::PathLost), "lost path"),
        (status.degraded.len(), "degraded device"),
        (lanes(PauseState::Congested), "congested priority"),
    ];
    let mut troubles = Vec::new();
    let spikes = status.active.iter().filter(|event| event.kind() == EventKind::LatencySpike);
    if severity::needs_action(ongoing) {
        troubles.push(verdict::tally(ongoing));
    } else if let spikes @ 1.. = spikes.filter(|event| event.severity > Severity::Info).count() {
        troubles.push(counted(spikes as u64, "latency spike"));
    }
    for (count, noun) in counts {
        if count > 0 {
            troubles.push(counted(count as u64, noun));
        }
    }
    if let namespaces @ 1.. = active(EventKind::RedundancyLost) {
        troubles.push(format!("Redundancy lost on {}", counted(namespaces as u64, "namespace")));
    }
    troubles
}

/// `incidents` has the ongoing ones first.
fn headline(status: &Status, incidents: &[IncidentReport], unwatched: &[Unwatched]) -> String {
    let (ongoing, ended) = incidents.split_at(incidents.partition_point(|incident| incident.ongoing));
    let troubles = troubles(status, ongoing);
    let now = if !troubles.is_empty() {
        let minor = Some(ongoing).filter(|all| !all.is_empty() && !severity::needs_action(all));
        let minor = minor.map(|all| format!(" Also, as info: {}.", verdict::tally(all))).unwrap_or_default();
        format!("{}.{minor}", troubles.join(". "))
    } else if !ongoing.is_empty() && status.active.iter().all(|event| event.severity == Severity::Info) {
        severity::headline(ongoing, unwatched.is_empty()).1
    } else if !status.active.is_empty() {
        format!("{} under way.", counted(status.active.len() as u64, "event"))
    } else if unwatched.is_empty() {
        "No incident, storm, stall or quarantine is under way.".into()
    } else {
        "No all-clear: no trouble is seen, but not everything is watched.".into()
    };
    let minor = if severity::needs_action(ended) { "" } else { ", only info" };
    if ended.is_empty() { now } else { format!("{now} Earlier{minor}: {}.", verdict::tally(ended)) }
}

/// `rows` are those of one objective, of which there is at least one.
fn objective_line(rows: &[ObjectiveStatus]) -> String {
    let states = [
        (ObjectiveState::Missed, "MISSED on"),
        (ObjectiveState::Pending, "over the limit, but not yet missed, on"),
        (ObjectiveState::Met, "met on"),
        (ObjectiveState::Unknown, "too few requests to judge on"),
    ];
    let name = |row: &ObjectiveStatus| {
        let tenant = row.tenant.as_ref().map(|name| format!(" for {name}")).unwrap_or_default();
        let value = row.value_ns.map(|value| format!(" ({value}{tenant})")).unwrap_or_default();
        Some(format!("{}{value}", row.device.as_ref()?))
    };
    let parts = states.into_iter().filter_map(|(state, lead)| {
        let names: Vec<String> = rows.iter().filter(|row| row.state == state).filter_map(name).collect();
        (!names.is_empty()).then(|| format!("{lead} {}", first_few(&names, DEVICES_NAMED)))
    });
    let parts = Some(text::join(parts, "; ")).filter(|parts| !parts.is_empty());
    format!(
        "{}: {}",
        rows[0].objective,
        parts.unwrap_or("not judged, since it applies to nothing now".into())
    )
}

fn unwatched_line(unwatched: &Unwatched) -> String {
    match unwatched {
        Unwatched::TracingOff => {
            "I/O is not watched: tracing is off (trace.enabled), or has not started.".into()
        }
        Unwatched::TracingFailed => "I/O is not watched: tracing is not working.".into(),
        Unwatched::TotalsOnly => {
            "Stalls are not watched: only totals are traced (trace.detail or trace.totals_only).".into()
        }
        Unwatched::NoDisk => "I/O is not watched: no disk is traced.".into(),
        Unwatched::RequestsMissed => {
            "Not all I/O is watched: the probes and the kernel disagree on the requests.".into()
        }
        Unwatched::TargetFailed => {
            "What this host serves as a target is not watched: its probes are not working.".into()
        }
        Unwatched::SpdkFailed => "What SPDK serves is not watched: see spdk below.".into(),
        Unwatched::TargetStalls => "Stuck commands are not watched at this host's target.".into(),
        Unwatched::WatchdogOff => {
            "Pause storms are not watched: the watchdog is off (watchdog.enabled).".into()
        }
        Unwatched::WatchdogFailed => "Pause storms are not watched: the watchdog is not working.".into(),
        Unwatched::NoPort => "Pause storms are not watched: no watched port has pause counters.".into(),
        Unwatched::UnreadablePort => {
            "Pause storms are not watched on a port whose counters cannot be read.".into()
        }
        Unwatched::Selector => {
            "A disk, tenant or interface in the configuration is not watched: see selectors below.".into()
        }
        Unwatched::Ports(ports) => {
            format!(
                "Pause storms are not watched on {}: the state is unknown.",
                first_few(ports, PORTS_NAMED)
            )
        }
    }
}

fn redundancy_line(event: &Event, names: &Names) -> Option<String> {
    let Detail::RedundancyLost { device, live_paths, expected_paths, .. } = &event.detail else {
        return None;
    };
    let volume = names.disk(device).volume();
    let since = text::clock_time(event.time);
    Some(format!("{volume} has {live_paths} of {}, since {since}", counted((*expected_paths).into(), "path")))
}

fn under_way(page: &mut Page, status: &Status, shown: &[IncidentReport], names: &Names) {
    page.list("Redundancy lost", status.active.iter().filter_map(|event| redundancy_line(event, names)));
    page.list("Degraded", status.degraded.iter().map(DegradationReport::line));
    let held = status.quarantines.iter().map(|held| {
        format!("{}, priority {}, until {}", held.interface, held.priority, text::clock_time(held.until))
    });
    page.list("Quarantined", held);
    let mut others = status.active.clone();
    // A spike's message is as old as the spike. Its incident says the same, and is up to date.
    let is_told = |event: &Event| {
        let mut affected = shown.iter().filter(|each| each.ongoing).flat_map(|each| &each.affected);
        event.kind() == EventKind::LatencySpike
            && affected.any(|each| event.detail.device() == Some(&each.device))
    };
    others.retain(|event| event.kind() != EventKind::RedundancyLost && !is_told(event));
    others.order_by_key(|event| event.time);
    page.list("Under way", words::event_lines(&others, names, EVENTS));
}

/// The number of the first ongoing incident of a disk or subsystem, for sorting, and its label.
fn incident_of(involvements: &HashMap<&str, Vec<Involvement>>, name: &str) -> (usize, String) {
    let own = involvements.get(name).map_or(&[][..], Vec::as_slice);
    (
        own.first().map_or(usize::MAX, |first| first.incident),
        overview::incident_label(own).unwrap_or_default(),
    )
}

fn age_cell(age: Option<Nanos>) -> String {
    or_dash(age.filter(|&age| age > Nanos::ZERO))
}

/// Worst first.
fn devices(page: &mut Page, status: &Status, ongoing: &[IncidentReport]) {
    if status.devices.is_empty() {
        return;
    }
    let involvements = overview::involvements(&status.host, ongoing);
    let ranked = status.devices.iter().map(|device| {
        let times = [device.p99_ns, device.wait_p99_ns, device.oldest_inflight_ns];
        let slowest = times.into_iter().flatten().max().unwrap_or_default();
        let rank = (incident_of(&involvements, &device.name).0, device.usable, Reverse(slowest));
        (&*device.name, device.member_of.as_deref(), rank)
    });
    let waits = words::wait_cells(status.devices.iter().map(|device| device.wait_p99_ns));
    let rows = overview::arrange(&ranked.collect::<Vec<_>>()).into_iter().map(|(index, place)| {
        let device = &status.devices[index];
        let mut row = place.cells(DiskName::from(device));
        row.extend([
            if device.usable { "usable" } else { "down" }.into(),
            incident_of(&involvements, &device.name).1,
            or_dash(device.iops.map(|iops| grouped(iops.round() as u64))),
            device.utilization.map(text::percent).unwrap_or_default(),
            or_dash(device.p99_ns),
            waits[index].clone(),
            age_cell(device.oldest_inflight_ns),
        ]);
        row
    });
    let header = [
        "device",
        "path",
        "mount",
        "state",
        "incident",
        "IOPS",
        "of max",
        "p99",
        "wait p99",
        "oldest in flight",
    ];
    page.heading("The last second");
    page.show(&Table::new(5, header, rows).without_empty_columns().fit(page.width(), &[]));
}

/// A line for each controller, worst first.
fn targets(page: &mut Page, status: &Status, ongoing: &[IncidentReport]) {
    if status.targets.is_empty() {
        return;
    }
    let involvements = overview::involvements(&status.host, ongoing);
    let mut targets: Vec<_> = status.targets.iter().collect();
    targets.order_by_key(|target| {
        let slowest = target.p99_ns.unwrap_or_default().max(target.oldest_inflight_ns.unwrap_or_default());
        (incident_of(&involvements, &target.nqn).0, Reverse(slowest))
    });
    let rows = targets.iter().take(CONTROLLERS).map(|target| {
        vec![
            target.nqn.clone(),
            or_dash(target.host_address),
            incident_of(&involvements, &target.nqn).1,
            controller_cell(target.implementation, target.controller),
            grouped(target.iops.round() as u64),
            lone_mean(target.mean_ns, target.p99_ns),
            or_dash(target.p99_ns),
            age_cell(target.oldest_inflight_ns),
            target.hostnqn.clone().unwrap_or_default(),
        ]
    });
    let header = ["target", "initiator", "incident", "cntlid", "IOPS", "mean", "p99", "oldest"];
    page.heading("Served as a target in the last second");
    page.show(
        &Table::new(3, header, rows).with_trailer("host NQN").without_empty_columns().fit(page.width(), &[]),
    );
    if let more @ 1.. = targets.len().saturating_sub(CONTROLLERS) {
        page.paragraph("  ", format!("and {}, which --json lists", counted(more as u64, "more controller")));
    }
}

#[cfg(test)]
mod tests;
