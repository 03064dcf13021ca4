//! The daemon's state as text. What is wrong comes first, then what is not being watched, then figures.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

use super::names::{DiskName, Names, first_few};
use super::overview::Involvement;
use super::page::{Page, or_dash};
use super::table::Table;
use super::verdict::{self, IncidentText};
use super::{overview, pfc, words};
use nvmelag_core::analysis::report::IncidentReport;
use nvmelag_core::model::{Detail, Event, EventKind, Nanos, PauseState, Sampled};
use nvmelag_core::status::{Status, Unwatched};
use nvmelag_core::text::{self, counted, grouped};

// How much of each list is shown. `--json` has all.
const INCIDENTS: usize = 10;
const EVENTS: usize = 20;
const CONTROLLERS: usize = 32;
const PORTS_NAMED: usize = 8;

/// `now` only decides which times need a date.
pub fn render(status: &Status, now: Timestamp) -> String {
    let names = Names::of_status(status);
    let mut incidents = status.incidents.clone();
    incidents.sort_by_key(|incident| !incident.ongoing);
    let unwatched = status.unwatched();

    let mut page = Page::default();
    page.paragraph("", headline(status, &incidents, &unwatched));
    page.paragraph("", title(status));
    for each in &unwatched {
        page.paragraph("  ! ", unwatched_line(each));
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
    under_way(&mut page, status, &names);
    let problems = status.sources.iter();
    let problems = problems.filter_map(|(source, problem)| Some(format!("{source}: {}", problem.as_ref()?)));
    page.list("Not working", problems);
    let ongoing = &incidents[..incidents.partition_point(|incident| incident.ongoing)];
    targets(&mut page, status, ongoing);
    devices(&mut page, status, ongoing);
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
    format!("nvmelag {} on {}, up {up}. The flight recorder holds {kept}.", status.nvmelag, status.host)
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
        (lanes(PauseState::Congested), "congested priority"),
    ];
    let mut troubles = Vec::new();
    if !ongoing.is_empty() {
        troubles.push(verdict::tally(ongoing));
    } else if let spikes @ 1.. = active(EventKind::LatencySpike) {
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
        format!("{}.", troubles.join(". "))
    } else if !status.active.is_empty() {
        format!("{} under way.", counted(status.active.len() as u64, "event"))
    } else if unwatched.is_empty() {
        "No incident, storm, stall or quarantine is under way.".into()
    } else {
        "No all-clear: no trouble is seen, but not everything is watched.".into()
    };
    if ended.is_empty() { now } else { format!("{now} Earlier: {}.", verdict::tally(ended)) }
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
            "A disk or interface in the configuration is not watched: see selectors below.".into()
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

fn under_way(page: &mut Page, status: &Status, names: &Names) {
    page.list("Redundancy lost", status.active.iter().filter_map(|event| redundancy_line(event, names)));
    let held = status.quarantines.iter().map(|held| {
        format!("{}, priority {}, until {}", held.interface, held.priority, text::clock_time(held.until))
    });
    page.list("Quarantined", held);
    let mut others = status.active.clone();
    others.retain(|event| event.kind() != EventKind::RedundancyLost);
    others.sort_by_key(|event| event.time);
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
            or_dash(device.p99_ns),
            waits[index].clone(),
            age_cell(device.oldest_inflight_ns),
        ]);
        row
    });
    let header =
        ["device", "path", "mount", "state", "incident", "IOPS", "p99", "wait p99", "oldest in flight"];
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
    targets.sort_by_cached_key(|target| {
        let slowest = target.p99_ns.unwrap_or_default().max(target.oldest_inflight_ns.unwrap_or_default());
        (incident_of(&involvements, &target.nqn).0, Reverse(slowest))
    });
    let rows = targets.iter().take(CONTROLLERS).map(|target| {
        vec![
            target.nqn.clone(),
            or_dash(target.host_address),
            incident_of(&involvements, &target.nqn).1,
            target.controller.to_string(),
            grouped(target.iops.round() as u64),
            or_dash(target.p99_ns),
            age_cell(target.oldest_inflight_ns),
            target.hostnqn.clone().unwrap_or_default(),
        ]
    });
    let header = ["target", "initiator", "incident", "cntlid", "IOPS", "p99", "oldest"];
    page.heading("Served as a target in the last second");
    page.show(
        &Table::new(3, header, rows).with_trailer("host NQN").without_empty_columns().fit(page.width(), &[]),
    );
    if let more @ 1.. = targets.len().saturating_sub(CONTROLLERS) {
        page.paragraph("  ", format!("and {}, which --json lists", counted(more as u64, "more controller")));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::view::testing::{HOST, incident};
    use nvmelag_core::model::Cause;

    /// A daemon that watches everything and sees nothing wrong, after `change`.
    fn status(change: impl FnOnce(&mut Value)) -> Status {
        let disk = |disk: u32| {
            json!({
                "name": format!("nvme{disk}c{disk}n1"), "namespace": format!("nvme{disk}n1"),
                "mounts": [format!("/data{disk}")], "usable": true, "iops": 10.0, "oldest_inflight_ns": 0,
            })
        };
        let mut status = json!({
            "version": 1, "nvmelag": "0.1.0", "host": HOST, "uptime_seconds": 60.0, "recorded_seconds": 60.0,
            "sources": {"block": null, "nic": null},
            "devices": [disk(0), disk(1)],
            "pfc": [{"interface": "eth0", "priority": 3, "direction": "tx", "state": "ok"}],
            "targets": [], "ports": [], "active": [], "quarantines": [], "recordings": [],
        });
        change(&mut status);
        serde_json::from_value(status).unwrap()
    }

    fn text(status: &Status) -> String {
        render(status, Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn there_is_an_all_clear_only_when_everything_is_watched() {
        assert!(text(&status(|_| {})).starts_with("No incident, storm, stall or quarantine is under way.\n"));
        let totals_only = json!([{"name": "sda", "usable": true, "iops": 1.0}]);
        for (key, value, reason) in [
            ("/sources", json!({"nic": null}), "tracing is off"),
            ("/sources/block", json!("it hangs"), "tracing is not working"),
            ("/devices", totals_only, "only totals"),
            (
                "/sources",
                json!({"block": null, "nic": null, "request_counts": "few"}),
                "Not all I/O is watched",
            ),
            ("/devices", json!([]), "no disk is traced"),
            (
                "/sources",
                json!({"block": null, "nic": null, "target": "no BTF"}),
                "as a target is not watched",
            ),
            (
                "/targets",
                json!([{"nqn": "t", "controller": 1, "iops": 1.0}]),
                "Stuck commands are not watched",
            ),
            ("/sources", json!({"block": null}), "the watchdog is off"),
            ("/sources/nic", json!("it hangs"), "the watchdog is not working"),
            ("/sources", json!({"block": null, "nic": null, "ports": "eth1"}), "cannot be read"),
            ("/sources", json!({"block": null, "nic": null, "selectors": "sdx"}), "in the configuration"),
            ("/pfc", json!([]), "no watched port has pause counters"),
            ("/pfc/0/state", json!("unknown"), "not watched on eth0"),
        ] {
            let text = text(&status(|status| *status.pointer_mut(key).unwrap() = value));
            assert!(
                text.starts_with("No all-clear") && text.lines().nth(2).unwrap().contains(reason),
                "{text}"
            );
        }
    }

    #[test]
    fn a_host_that_only_exports_files_is_watched_and_lists_its_initiators() {
        let text = text(&status(|status| {
            status["devices"] = json!([]);
            status["targets"] = json!([{
                "nqn": "nqn.t", "controller": 1, "hostnqn": "nqn.h", "host_address": "10.0.0.1", "iops": 5.0,
                "oldest_inflight_ns": 0,
            }]);
        }));
        assert!(text.starts_with("No incident, storm") && text.contains("nqn.t   10.0.0.1"), "{text}");
    }

    #[test]
    fn an_ongoing_incident_comes_first_and_alarms_only_the_strict() {
        let ended = IncidentReport { ongoing: false, ..incident(Cause::Fabric, &[0]) };
        let mut status = status(|_| {});
        status.incidents.push(ended);
        assert!(!status.is_strictly_alarming());
        status.incidents.push(incident(Cause::Target, &[1]));
        assert!(status.is_strictly_alarming() && !status.is_alarming());
        let text = text(&status);
        assert!(
            text.starts_with("1 incident, ongoing: target. Earlier: 1 incident, ended: fabric.\n"),
            "{text}"
        );
        assert!(text.contains("Affected: nvme1n1 on /data1 (path nvme1c1n1)"), "{text}");
        assert!(text.find("  nvme1n1  ").unwrap() < text.find("  nvme0n1  ").unwrap(), "{text}");
    }

    #[test]
    fn lost_redundancy_stays_visible_and_alarms_only_the_strict() {
        let lost = json!([{
            "time": "1970-01-01T00:00:05Z", "event": "redundancy_lost", "severity": "warning", "message": "",
            "device": "nvme1n1", "live_paths": 1, "expected_paths": 2,
        }]);
        let status = status(|status| status["active"] = lost);
        assert!(status.is_strictly_alarming() && !status.is_alarming());
        let text = text(&status);
        assert!(text.starts_with("Redundancy lost on 1 namespace.\n"), "{text}");
        assert!(text.contains("nvme1n1 on /data1 has 1 of 2 paths, since 00:00:05 UTC"), "{text}");
    }
}
