//! What reports say, word for word. The files in `snapshots/` show each change of wording or of a verdict.
//! `INSTA_UPDATE=always` rewrites them.

use insta::assert_snapshot;
use nvmelag_tests::synthetic_fleet::{self, PAIRS_END};
use nvmelag_tests::{ROOT, Value, run};

/// The text, and the incidents of the JSON. Its figures are checked elsewhere.
fn assert_unchanged(name: &str, command: &str) {
    let json: Value = run(format!("{command} --json")).json();
    assert_snapshot!(format!("{name}.json"), serde_json::to_string_pretty(&json["incidents"]).unwrap(), "");
    assert_snapshot!(format!("{name}.text"), run(command).stdout, "");
}

fn report(files: &str) -> String {
    format!("cd {ROOT}/tests/host; nvmelag report {files}")
}

#[test]
fn one_host() {
    assert_unchanged("initiator", &report("incidents/initiator.nvmelag"));
    assert_unchanged("tenant", &report("faults/recordings/checkpoint_of_a_tenant.nvmelag"));
}

#[test]
fn two_hosts() {
    let stem = "faults/recordings/five_faults_over_rdma";
    assert_unchanged("two_hosts", &report(&format!("{stem}.nvmelag {stem}.target.nvmelag")));
}

#[test]
fn a_fleet() {
    let prometheus = synthetic_fleet::pairs();
    let chosen = r#"--match 'cluster=~"loss|flood|young"'"#;
    assert_unchanged(
        "fleet",
        &format!("nvmelag fleet --prometheus {} --since 10m {PAIRS_END} {chosen}", prometheus.url()),
    );
}
