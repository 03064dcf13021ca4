//! Verdicts on live faults that are too large for the emulator's noise to change. `tests/host/faults` has the rest.

use nvmelag_tests::incidents::{During, affects, named_among_others};
use nvmelag_tests::{Daemon, Fio, Signal, Value, items, sh};

use crate::Lab;
use crate::fault_matrix::{Pace, fabric};

#[test]
fn a_storm_with_the_wire_stalled() {
    let outcome = fabric::storm(Pace::QUICK);
    let (report, path) = (&outcome.report, &outcome.disk);
    let incident = named_among_others(report, During::of(&outcome.faults[0]), path, "pfc_storm");
    let is_its = |finding: &&Value| finding["incident"] == incident["id"] && finding["device"] == *path;
    let finding = items(&report["findings"]).iter().find(is_its).unwrap_or(&Value::Null);
    assert_eq!(finding["cause"], "pfc_storm", "{:#}", report["findings"]);
    assert!(!items(&finding["evidence"]).is_empty() && finding["advice"].is_string(), "{finding:#}");
    let summary = finding["summary"].as_str().unwrap();
    assert!(summary.contains("pfc0") && summary.contains("priority 3"), "{summary}");
}

#[test]
fn an_incident_outlasts_the_flight_recorder_and_a_restart_and_then_ends() {
    const CONFIG: &str = "recorder.keep = '3s'\n";
    let lab = Lab::with("qemu block_set_io_throttle n1 0 0 0 100 0 0; echo $GUEST_DISK");
    let disk = &lab.disks[0];
    let _load = Fio::start(disk, disk, "");
    let mut daemon = Daemon::start(CONFIG);
    let reads = "nvmelag_io_duration_seconds_count";
    let reads = format!("{reads}{{device=\"{}\",op=\"read\"}}", disk.trim_start_matches("/dev/"));
    daemon.wait_for_metric(&reads, |count| count >= 800.0);
    sh("qemu block_set_io_throttle n1 0 0 0 5 0 0");
    daemon.next_of("latency_spike", disk);
    daemon.process.signal(Signal::TERM);

    // This daemon never sees the disk quick.
    let mut daemon = daemon.restart(CONFIG);
    let spike = daemon.next_of("latency_spike", disk);
    assert_eq!(spike["cause"], "local_device");
    daemon.wait_for_metric("nvmelag_incident_ongoing{device=\"nvme0n", |value| value == 1.0);
    let is_it =
        |each: &Value| each["cause"] == "local_device" && each["ongoing"] == true && affects(each, disk);
    for answer in [daemon.ask("status --json --strict").exits(1), daemon.ask("report --json").exits(0)] {
        let incidents = &answer.json()["incidents"];
        assert!(items(incidents).iter().any(is_it), "{incidents:#}");
    }

    sh("qemu block_set_io_throttle n1 0 0 0 0 0 0");
    assert_eq!(daemon.end_of("latency_spike_ended", &spike)["reason"], "recovered");
}
