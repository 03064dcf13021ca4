//! A stored file of each kind from the second release, which like the first called itself 0.1.0.
//!
//! Its daemon wrote them in the lab, through a slow drive, a storm with a quarantine, and a lost path.

use nvmelag_tests::{Daemon, Scratch, Value, items, json, sh};

use crate::check::check_with_a_port;
use crate::pin::assert_holds;
use crate::{ALONE, DATA, data, data_json, nvmelag};

/// A daemon whose `state_dir` has one of the files, in the folder where it belongs.
fn daemon_with(file: &str, folder_name: &str) -> Daemon {
    let folder = Scratch::default();
    std::fs::create_dir_all(format!("{folder}/state/{folder_name}")).unwrap();
    folder.write(&format!("state/{folder_name}/{file}"), data(&format!("second-release/{file}")));
    Daemon::start_in(folder, "nvmelag", ALONE)
}

/// It has counters, events and a reason under keys that begin with `more_`.
#[test]
fn a_recording_gives_all_its_figures_and_events() {
    let found = nvmelag(&format!("report --json {DATA}/second-release/recording.nvmelag")).exits(0).json();
    let pin = data_json("second-release/recording.report.json");
    assert_holds("report", &found, &pin);
    assert_eq!(found["events"], pin["events"]);
    assert_eq!(found["coverage"]["passed_over"], json!([]));
}

#[test]
fn a_daemon_goes_on_from_the_baselines() {
    let daemon = daemon_with("baselines.json", "baselines");
    let snapshot = format!("{}/snapshot", daemon.folder);
    daemon.ask(&format!("snapshot -o {snapshot}")).exits(0);
    let header: Value = serde_json::from_str(&sh(format!("zcat {snapshot} | sed -n 1p"))).unwrap();
    let found = items(&header["setup"]["baselines"]);
    for stored in items(&data_json("second-release/baselines.json")) {
        let same =
            found.iter().find(|each| each[0] == stored[0]).unwrap_or_else(|| panic!("no {}", stored[0]));
        assert_eq!(same[1], stored[1]);
    }
}

#[test]
fn a_daemon_honours_the_quarantine_record() {
    let pin = json!({"id": "quarantine_applied-pfc0-3-1798892460119", "reason": "stale_record", "interface": "pfc0"});
    assert_holds(
        "quarantine_released",
        &daemon_with("quarantine.json", "").next("quarantine_released"),
        &pin,
    );
}

#[test]
fn a_saved_check_is_compared_and_nothing_in_it_is_passed_over() {
    let found =
        check_with_a_port("", &format!("-i port0 --against {DATA}/second-release/check.json")).exits(0);
    let differences = json!([
        {"id": "fleet", "subject": "port0 mtu", "result": "warning"},
        {"id": "fleet", "subject": "port0 driver", "result": "warning"},
        {"id": "fleet", "subject": "port0 pfc", "result": "unknown"},
    ]);
    assert_holds("check", &found.json(), &json!({"checks": differences}));
    assert!(!found.stdout.contains("passed over"), "{}", found.stdout);
}
