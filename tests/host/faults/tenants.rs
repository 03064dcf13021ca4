//! Which tenant or initiator suffered, and which caused it.

use nvmelag_tests::incidents::figure;
use nvmelag_tests::{Value, items, json, number};

use super::{label, report};

/// The most important incident with this cause.
#[track_caller]
fn incident<'a>(report: &'a Value, cause: &str) -> &'a Value {
    let all = items(&report["incidents"]);
    let found = all.iter().find(|incident| incident["cause"] == cause);
    found.unwrap_or_else(|| panic!("no {cause} in {all:#?}"))
}

fn culprit(incident: &Value) -> Value {
    json!([incident["culprit"]["kind"], incident["culprit"]["name"]])
}

/// The subjects of one kind of evidence, in alphabetical order.
fn subjects<'a>(incident: &'a Value, kind: &str) -> Vec<&'a str> {
    let of_kind = items(&incident["evidence"]).iter().filter(|each| each["kind"] == kind);
    let mut subjects: Vec<&str> = of_kind.map(|each| each["subject"].as_str().unwrap()).collect();
    subjects.sort_unstable();
    subjects
}

#[test]
fn a_checkpoint_in_one_cgroup_is_the_cause_of_a_readers_spike_in_another() {
    let report = report("checkpoint_of_a_tenant");
    let spike = incident(&report, "interference");
    assert_eq!(culprit(spike), json!(["tenant", "/t/writer"]));
    assert_eq!(subjects(spike, "tenant_latency_ns"), ["/t/reader"]);
    // fio's mean is of the calm time too, so that of the trouble lies between it and fio's slowest request.
    let (mean_ns, fio) = (figure(spike, "tenant_latency_ns"), &label("checkpoint_of_a_tenant")["witness"]);
    assert!((number(&fio["mean_ns"])..number(&fio["max_ns"])).contains(&mean_ns), "{mean_ns}: {fio:#}");
    let summary = spike["summary"].as_str().unwrap();
    assert!(summary.contains("/t/writer") && summary.contains("/t/reader"), "{summary}");
}

#[test]
fn a_slow_drive_blames_neither_of_two_tenants_though_one_is_far_the_busier() {
    let report = report("slow_drive_under_two_tenants");
    let spike = incident(&report, "local_device");
    assert_eq!(
        culprit(spike),
        json!(["device", label("slow_drive_under_two_tenants")["faults"][0]["devices"][0]])
    );
    assert_eq!(subjects(spike, "tenant_latency_ns"), ["/t/reader", "/t/writer"]);
    let incidents = items(&report["incidents"]);
    assert!(incidents.iter().all(|each| each["culprit"]["kind"] != "tenant"), "{incidents:#?}");
}

#[test]
fn a_limit_and_a_wait_for_tags_are_named_without_a_calm_past_and_a_tenant_under_its_limit_is_not() {
    let report = report("limit_and_wait_for_tags");
    let held = incident(&report, "throttled");
    assert_eq!(culprit(held), json!(["tenant", "/t/limited"]));
    assert!(held["summary"].as_str().unwrap().contains("riops=10"));
    let (told, seen) =
        (figure(held, "limit_iops"), number(&label("limit_and_wait_for_tags")["witness"]["iops"]));
    assert!((told / seen - 1.0).abs() < 0.3, "{told} a second, against fio's {seen}");
    let incidents = items(&report["incidents"]);
    assert!(incidents.iter().all(|each| each["culprit"]["name"] != "/t/modest"), "{incidents:#?}");

    let waits = incidents.iter().find(|each| subjects(each, "wait_mean_ns") == ["narrow"]);
    assert_eq!(waits.unwrap_or(&Value::Null)["cause"], "host_queueing", "{incidents:#?}");
}

#[test]
fn a_target_names_the_initiator_that_floods_the_disk_under_another_subsystem() {
    let report = report("greedy_initiator");
    let spike = incident(&report, "interference");
    assert_eq!(culprit(spike), json!(["host", "nqn.2026-01.org.example:greedy"]));
    let findings = items(&report["findings"]);
    assert!(
        findings.iter().any(|each| each["device"] == "quiet" && each["incident"] == spike["id"]),
        "{findings:#?}"
    );
}
