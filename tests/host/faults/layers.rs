//! Verdicts on the layers above the disks, and on a commit that is followed down to another host.

use nvmelag_tests::incidents::{assert_named_first, figure};
use nvmelag_tests::{Value, items, json, number, sh};

use super::{file, label, report, report_of};

#[track_caller]
fn only(report: &Value) -> &Value {
    let [incident] = items(&report["incidents"]) else { panic!("{:#}", report["incidents"]) };
    incident
}

#[test]
fn a_full_pool_a_slow_layer_and_an_arrays_check_are_put_down_to_their_volume() {
    for (recipe, severity, words) in [
        ("full_thin_pool", "critical", "out of data space"),
        ("slow_volume", "info", "volume slow (dm-0) added"),
        ("array_check", "info", "running a check"),
    ] {
        let report = report(recipe);
        let (incident, culprit) = (only(&report), &label(recipe)["faults"][0]["culprits"][0]);
        assert_eq!([&incident["cause"], &incident["severity"]], ["volume", severity]);
        assert_eq!(
            ["kind", "name"].map(|key| &incident["culprit"][key]),
            [&culprit["kind"], &culprit["name"]]
        );
        assert!(incident["headline"].as_str().unwrap().contains(words), "{incident:#}");
    }
}

#[test]
fn a_slow_volume_that_a_host_serves_to_itself_is_one_incident() {
    let report = report("slow_target_disk_with_volumes");
    let incident = only(&report);
    assert_named_first(&report, &label("slow_target_disk_with_volumes")["faults"][0]);
    assert!(incident["summary"].as_str().unwrap().contains("volume dl (dm-0) added"), "{incident:#}");
}

/// The volume's state is synthetic.
#[test]
fn a_mild_slowdown_of_a_target_does_not_hide_that_its_volume_is_degraded() {
    let recording = file("slow_target_disk_with_volumes.nvmelag");
    let report = report_of(&format!("<(zcat {recording} | sed '16,19s/\"active\"/\"degraded\"/')"));
    let told: Vec<_> =
        items(&report["incidents"]).iter().map(|each| [&each["cause"], &each["severity"]]).collect();
    assert_eq!(told, [["volume", "warning"], ["target", "info"]]);
}

#[test]
fn a_job_at_its_cpu_limit_waited_for_cpu_and_the_all_clear_lists_what_was_not_measured() {
    let recipe = "harmless_job_at_its_cpu_limit";
    let report = report(recipe);
    assert_eq!(
        [&report["incidents"], &report["not_measured"]],
        [&json!([]), &json!(["system calls", "file systems"])]
    );
    let text = sh(format!("nvmelag report {}", file(&format!("{recipe}.nvmelag"))));
    assert!(text.contains("Tenant /t/job waited for CPU, and not for storage"), "{text}");
    assert!(text.contains("Not measured: system calls; file systems."), "{text}");
}

#[test]
fn a_slow_commit_of_postgresql_is_traced_to_the_disk_of_its_target() {
    let stem = file("postgres_on_a_slow_target");
    let joint = report_of(&format!("{stem}.nvmelag {stem}.target.nvmelag"));
    let incident = only(&joint);
    assert_eq!([&incident["cause"], &incident["confidence"]], ["target", "proven"]);
    assert_eq!([&incident["culprit"]["host"], &incident["culprit"]["part"]["name"]], ["target", "loop1"]);

    let call = &joint["slow_calls"][0];
    assert_eq!(
        [&call["comm"], &call["call"], &call["incident"]],
        [&json!("postgres"), &json!("fsync"), &incident["id"]]
    );
    assert!(call["file"].as_str().unwrap().starts_with("/srv/wal/pg_wal/"), "{call:#}");
    let total = number(&call["total_ns"]);
    assert!(number(&call["layers_ns"]["block"]) >= 0.9 * total, "{call:#}");
    assert!(total <= number(&label("postgres_on_a_slow_target")["witness"]["longest_ns"]));
    assert_eq!(figure(incident, "slow_call_ns"), total);
}
