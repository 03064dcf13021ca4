//! What a report claims and advises. Recordings whose names begin with `made-` are synthetic.

use nvmelag_tests::{ROOT, Value, items, run};

use super::incidents;

fn only(recording: &str) -> Value {
    let mut found = incidents(recording, "");
    assert_eq!(found.len(), 1, "{found:#?}");
    found.remove(0)
}

fn text<'a>(incident: &'a Value, key: &str) -> &'a str {
    incident[key].as_str().unwrap()
}

#[test]
fn a_span_of_several_layers_lists_them_and_says_what_separates_them() {
    let incident = only("starved-worker");
    assert_eq!([&incident["cause"], &incident["confidence"]], ["fabric_or_target", "possible"]);
    assert!(text(&incident, "summary").contains("nvme-tcp worker, the wire and the target"), "{incident:#}");
    let advice = text(&incident, "advice");
    assert!(advice.contains("--host TARGET") && advice.contains("busy CPU"), "{advice}");
}

#[test]
fn pause_that_other_targets_do_not_feel_is_only_a_runner_up() {
    let incident = only("made-paused-but-others-fine");
    assert_eq!([&incident["cause"], &incident["confidence"]], ["target", "possible"]);
    assert!(items(&incident["causes"]).iter().any(|each| each["cause"] == "pfc_congestion"));
    assert!(items(&incident["evidence"]).iter().any(|each| each["kind"] == "contrary"));
}

#[test]
fn reads_a_second_apart_wake_a_sleeping_drive() {
    let incident = only("made-sleeping-drive");
    assert_eq!(incident["cause"], "power_state");
    assert!(text(&incident, "headline").contains("after an idle time"), "{incident:#}");
}

#[test]
fn an_only_path_that_flaps_is_left_connected_and_has_its_period_in_the_headline() {
    let incident = only("reconnect-loop");
    assert!(text(&incident, "headline").contains("on 3 occasions, about 10.2 s apart"), "{incident:#}");
    let all = incident.to_string();
    assert!(!all.contains("disconnect") && !all.contains("garbage"), "{incident:#}");
}

#[test]
fn neither_all_slurm_jobs_nor_a_target_are_given_a_limit() {
    for recording in ["slurm.gpu1", "slurm.store1"] {
        let incident = only(recording);
        assert_eq!(incident["cause"], "interference");
        assert!(!text(&incident, "advice").contains("io.max"), "{incident:#}");
    }
}

#[test]
fn evidence_begins_with_what_changed_and_ends_with_what_did_not() {
    let incident = only("slurm.store1");
    let kinds: Vec<&Value> = items(&incident["evidence"]).iter().map(|each| &each["kind"]).collect();
    assert_eq!([kinds[0], kinds[kinds.len() - 1]], ["longest_ns", "temperature_celsius"]);
}

#[test]
fn a_port_that_cannot_keep_up_gets_the_command_that_shows_its_pcie_link() {
    let incident = only("made-narrow-slot");
    assert!(
        text(&incident, "advice").contains("`head /sys/class/net/ens1f0/device/*_link_*`"),
        "{incident:#}"
    );
}

#[test]
fn a_headline_has_the_slowest_request_if_that_is_far_beyond_its_percentile() {
    let report =
        run(format!("nvmelag report --json {ROOT}/tests/host/faults/recordings/packet_loss.nvmelag"));
    let incident = &report.exits(0).json()["incidents"][0];
    assert!(text(incident, "headline").contains("up to 856 ms"), "{incident:#}");
}
