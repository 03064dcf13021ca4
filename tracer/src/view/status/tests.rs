use serde_json::{Value, json};

use super::*;
use crate::view::testing::{HOST, incident, objective};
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
        ("/sources", json!({"block": null, "nic": null, "request_counts": "few"}), "Not all I/O is watched"),
        ("/devices", json!([]), "no disk is traced"),
        ("/sources", json!({"block": null, "nic": null, "target": "no BTF"}), "as a target is not watched"),
        ("/targets", json!([{"nqn": "t", "controller": 1, "iops": 1.0}]), "Stuck commands are not watched"),
        ("/sources", json!({"block": null}), "the watchdog is off"),
        ("/sources/nic", json!("it hangs"), "the watchdog is not working"),
        ("/sources", json!({"block": null, "nic": null, "ports": "eth1"}), "cannot be read"),
        ("/sources", json!({"block": null, "nic": null, "selectors": "sdx"}), "in the configuration"),
        ("/pfc", json!([]), "no watched port has pause counters"),
        ("/pfc/0/state", json!("unknown"), "not watched on eth0"),
    ] {
        let text = text(&status(|status| *status.pointer_mut(key).unwrap() = value));
        assert!(text.starts_with("No all-clear") && text.lines().nth(2).unwrap().contains(reason), "{text}");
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
fn a_spike_is_told_once_if_its_incident_is_shown() {
    let (mut status, ongoing) = (status(|_| {}), incident(Cause::Target, &[1]));
    let detail = Detail::LatencySpike { device: "nvme1c1n1".into(), cause: None };
    status.active.push(Event::new(Timestamp::UNIX_EPOCH, detail, "It has been slow for 1 s so far.".into()));
    assert!(text(&status).contains("for 1 s so far"));
    status.incidents.push(ongoing);
    assert!(!text(&status).contains("for 1 s so far"));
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
    assert!(text.starts_with("1 incident, ongoing: target. Earlier: 1 incident, ended: fabric.\n"), "{text}");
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

#[test]
fn an_info_incident_needs_no_action_but_still_fails_the_strict() {
    let mut status = status(|_| {});
    status.incidents.push(IncidentReport { severity: Severity::Info, ..incident(Cause::Saturated, &[0]) });
    let text = text(&status);
    assert!(text.starts_with("Nothing needs action. Only info: 1 incident, ongoing: saturated.\n"), "{text}");
    assert!(text.contains("[info, id saturated-[0]]") && status.is_strictly_alarming(), "{text}");
}

#[test]
fn each_objective_has_a_line_and_a_known_maximum_a_column() {
    assert!(!text(&status(|_| {})).contains("of max"));
    let mut status = status(|status| status["devices"][1]["utilization"] = json!(0.75));
    status.objectives =
        vec![objective("sdb", ObjectiveState::Unknown), objective("sda", ObjectiveState::Missed)];
    let text = text(&status);
    assert!(
        text.contains("p99 <= 1ms for 2s: MISSED on sda (5.00 ms); too few requests to judge on sdb\n"),
        "{text}"
    );
    assert!(text.contains("of max") && text.contains("75%"), "{text}");
    let json = serde_json::to_value(&status.devices).unwrap();
    assert_eq!([json[0].get("utilization"), json[1].get("utilization")], [None, Some(&json!(0.75))]);
}
