//! Disks on which nobody may be paged: real applications on a virtual disk, and spells in an emulated guest.

use nvmelag_tests::{Value, number};

use super::{causes, incidents};

#[track_caller]
fn quiet(recording: &str) -> Vec<Value> {
    let found = incidents(recording, "");
    for each in &found {
        assert_eq!(each["severity"], "info", "{each:#}");
        assert!(each["cause"] != "local_device" || each["confidence"] == "possible", "{each:#}");
    }
    found
}

#[test]
fn a_build_machine_gets_no_warning_and_its_disk_no_blame() {
    let found = quiet("build-machine");
    let occurrences: f64 = found.iter().map(|each| number(&each["occurrences"])).sum();
    assert!(found.len() <= 4 && occurrences >= 16.0, "{found:#?}");
}

#[test]
fn rising_threads_of_rocksdb_are_saturation_with_its_rate() {
    let found = quiet("rocksdb");
    assert_eq!(causes(&found), ["saturated"]);
    assert!(found[0]["headline"].as_str().unwrap().contains("requests a second"), "{:#}", found[0]);
}

/// `tests/lab/record-applications` made both. pgbench goes to 256 clients, and db_bench to 512 threads.
#[test]
fn databases_under_ever_more_clients_get_no_warning() {
    assert_eq!(causes(&quiet("db_bench")), ["saturated"]);
    assert!(!causes(&quiet("pgbench")).contains(&"local_device"));
}

#[test]
fn spells_eight_seconds_apart_are_one_incident_with_their_count_and_period() {
    for (recording, count) in [("spells", 6), ("spells-in-noise", 4)] {
        let [pattern] = &quiet(recording)[..] else { panic!("{recording} is not one incident") };
        assert_eq!(pattern["occurrences"], count, "{pattern:#}");
        assert!((number(&pattern["period_seconds"]) - 8.2).abs() < 0.3, "{pattern:#}");
    }
}
