//! `check`: its keys and exit codes, and the saved file of another host.

use nvmelag_tests::{Output, Scratch, Value, items, json, run};

use crate::pin::assert_holds;
use crate::{DATA, data, data_json, nvmelag, write_config};

/// This machine's own NVMe paths must not decide the exit code.
const CHECK: &str = "check --json --skip dead-paths";

fn results<'a>(audit: &'a Value, id: &str) -> Vec<&'a Value> {
    items(&audit["checks"]).iter().filter(|check| check["id"] == id).map(|check| &check["result"]).collect()
}

#[test]
fn a_host_without_a_failure_exits_0_and_is_described() {
    let found = nvmelag(CHECK).exits(0).json();
    let tracing = json!({
        "has_btf": true, "missing_capabilities": [], "lockdown": "<text?>",
        "sources": {"block": null, "counters": "<text?>"},
    });
    let host = json!({
        "name": "<text>", "kernel": "<text>", "cpus": "<list>", "cpu_governors": "<list?>",
        "ports": "<object>", "drives": "<object>", "paths": "<list>", "tracing": tracing,
    });
    let check = json!({"id": "<text>", "subject": "<text>", "result": "<text>", "message": "<text>", "fix": "<text?>"});
    assert_holds("check", &found, &json!({"version": 1, "host": host, "checks": ["<each>", check]}));
    assert_eq!(results(&found, "tracing-btf"), ["ok"]);
}

/// Runs `check` in namespaces of its own, where one end of a veth pair stands in for a port.
pub fn check_with_a_port(config: &str, flags: &str) -> Output {
    let folder = Scratch::default();
    let config = write_config(&folder, config);
    let port = "ip link add port0 mtu 4000 type veth peer name peer0; mount -t sysfs none /sys";
    let check = format!("nvmelag --config {config} {CHECK} --skip tracing-stages {flags}");
    run(format!("unshare --net --mount sh -ec '{port}; exec {check}'"))
}

#[test]
fn a_failure_exits_1_and_a_warning_does_not() {
    let expect = "[[expect]]\ninterfaces = ['port0']\nmtu = 9000";
    let found = check_with_a_port(expect, "-i port0").exits(1).json();
    let failure =
        json!({"id": "mtu", "subject": "port0", "result": "failure", "fix": "<text>", "caution": "<text>"});
    assert_holds("check", &found, &json!({"checks": [failure]}));
    assert_holds("check.host.ports.port0", &found["host"]["ports"]["port0"], &data_json("check-port.json"));
    assert!(results(&found, "tracing-stages").is_empty(), "--skip left its check in");
    let without_the_port = check_with_a_port(expect, "").exits(0).json();
    assert_eq!(results(&without_the_port, "expected-interface"), ["warning"]);
}

#[test]
fn a_saved_check_opens_and_its_settings_are_compared() {
    let found = check_with_a_port("", &format!("-i port0 --against {DATA}/check-v1.json")).exits(0).json();
    let differences = json!([
        {"id": "fleet", "subject": "port0 mtu", "result": "warning"},
        {"id": "fleet", "subject": "port0 driver", "result": "warning"},
        {"id": "fleet", "subject": "port0 pfc", "result": "unknown"},
        {"id": "fleet", "subject": "port0 dscp_map", "result": "unknown"},
        {"id": "fleet", "subject": "port0 stall_timeout", "result": "unknown"},
        {"id": "fleet", "subject": "pfc1", "result": "unknown"},
    ]);
    assert_holds("check", &found, &json!({"checks": differences}));
}

#[test]
fn what_cannot_be_checked_exits_2() {
    let folder = Scratch::default();
    let cut_short = folder.write("saved.json", &data("check-v1.json")[..500]);
    nvmelag(&format!("check --against {cut_short}")).refuses("saved.json");
    nvmelag("check -i no-such-port").refuses("no-such-port");
}
