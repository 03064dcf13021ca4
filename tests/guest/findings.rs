//! Verdicts on live faults that are too large for the emulator's noise to change. `tests/host/faults` has the rest.

use nvmelag_tests::incidents::assert_named_first;
use nvmelag_tests::{Daemon, Fio, Signal, json, sh};

use crate::Lab;
use crate::fault_matrix::{Pace, fabric};

#[test]
fn a_storm_with_the_wire_stalled() {
    let outcome = fabric::storm(Pace::QUICK);
    assert_named_first(&outcome.report, &outcome.faults[0]);
    let summary = outcome.report["findings"][0]["summary"].as_str().unwrap();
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
    assert_eq!(daemon.next("latency_spike")["device"], disk.trim_start_matches("/dev/"));
    daemon.process.signal(Signal::TERM);

    // This daemon never sees the disk quick.
    let mut daemon = daemon.restart(CONFIG);
    let spike = daemon.next("latency_spike");
    assert_eq!(spike["cause"], "local_device");
    daemon.wait_for_metric("nvmelag_incident_ongoing{device=\"nvme0n", |value| value == 1.0);
    let status = daemon.ask("status --json --strict").exits(1).json();
    assert_eq!(
        [&status["incidents"][0]["cause"], &status["incidents"][0]["ongoing"]],
        [&json!("local_device"), &json!(true)]
    );
    assert_eq!(daemon.ask("report --json").exits(0).json()["incidents"][0]["cause"], "local_device");

    sh("qemu block_set_io_throttle n1 0 0 0 0 0 0");
    let end = daemon.next("latency_spike_ended");
    assert_eq!([&end["id"], &end["reason"]], [&spike["id"], &json!("recovered")]);
}
