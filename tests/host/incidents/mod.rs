//! Verdicts on recordings of real faults in a noisy emulated guest, made by the first release and cut down.
//! The verdicts are model-labelled.

mod claims;
mod healthy;

use nvmelag_tests::{ROOT, Value, items, run, sh};

fn command(recording: &str, options: &str) -> String {
    format!("nvmelag report {ROOT}/tests/host/incidents/{recording}.nvmelag {options}")
}

/// The incidents in the order of their starts.
fn incidents(recording: &str, options: &str) -> Vec<Value> {
    let report = run(command(recording, &format!("--json {options}"))).exits(0).json();
    let mut incidents = items(&report["incidents"]).to_vec();
    incidents.sort_by_key(|incident| incident["start"].to_string());
    incidents
}

fn causes(incidents: &[Value]) -> Vec<&str> {
    incidents.iter().map(|incident| incident["cause"].as_str().unwrap()).collect()
}

/// While one target was slow, the guest's own machine slowed all other paths threefold for 20 s.
#[test]
fn a_slow_link_a_slow_target_a_hang_and_a_lost_path_are_four_incidents_beside_the_noise() {
    let mut found = incidents("initiator", "");
    let noise = found.remove(2);
    assert_eq!([&noise["severity"], &noise["confidence"]], ["info", "possible"]);
    assert_eq!(causes(&found), ["fabric", "target", "target", "path_failover"]);
    assert_eq!(found[0]["culprit"]["name"], "host2");
    assert_eq!(items(&found[0]["affected"]).len(), 3);
    assert_eq!(found[1]["culprit"]["name"], "nqn.2026-01.io.example:kv");
    assert_eq!(found[3]["ongoing"], true);
}

#[test]
fn choosing_a_disk_shows_its_incidents_as_they_are_without_choosing() {
    assert_eq!(
        incidents("initiator", "-d nvme1c2n1"),
        [0, 2].map(|index| incidents("initiator", "")[index].clone())
    );
}

#[test]
fn the_target_of_those_minutes_names_its_own_slow_subsystem_twice() {
    let found = incidents("target", "");
    assert_eq!(causes(&found), ["target", "target"]);
    assert!(found.iter().all(|incident| incident["affected"][0]["device"] == "nqn.2026-01.io.example:kv"));
}

#[test]
fn congestion_after_four_storms_has_the_same_verdict_in_any_window() {
    let all = incidents("storms", "");
    assert_eq!(causes(&all), ["pfc_storm", "pfc_storm", "pfc_storm", "pfc_storm", "pfc_congestion"]);
    for window in ["--since 17:31:00", "--since 17:31:08 --until 17:31:10"] {
        assert_eq!(incidents("storms", window), all[4..], "{window}");
    }
}

#[test]
fn a_checkpoint_is_named_on_the_first_screen() {
    assert_eq!(causes(&incidents("checkpoint", "")), ["interference"]);
    let text = sh(command("checkpoint", ""));
    let screen = text.lines().take(24).flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ");
    assert!(
        screen.contains("interference") && screen.contains("as writes of over 128 KiB arrived"),
        "{text}"
    );
}
