//! `fleet`, from a real Prometheus that scrapes the daemons of both guests.

use nvmelag_tests::incidents::{During, incidents_at};
use nvmelag_tests::{Daemon, Host, Prometheus, Scratch, Value, items, run, wait_for};

use super::faults::{Hosts, NQN, Transport};

/// The incident of a fault, once it has ended and has this host among those that suffered.
fn ended(fleet: &Value, during: During, path: &str) -> Option<Value> {
    let suffered = |incident: &Value| items(&incident["affected"]).iter().any(|each| each["device"] == path);
    let mut found = incidents_at(fleet, during, 0.0).into_iter();
    found.find(|incident| incident["ongoing"] == false && suffered(incident)).cloned()
}

#[test]
fn a_slow_target_and_a_storming_one_are_named_from_prometheus() {
    let hosts = Hosts::over(Transport::Tcp);
    let daemons = [Host::Local, hosts.target]
        .map(|host| Daemon::start_on(host, &format!("listen = '{}:0'", host.sh("join_management"))));
    let addresses = daemons.each_ref().map(|daemon| &daemon.listen);
    let config = format!(
        "scrape_configs: [{{job_name: nvmelag, scrape_interval: 3s, static_configs: [{{targets: {addresses:?}}}]}}]"
    );
    let prometheus = Prometheus::serving(Scratch::default(), &config, "");
    prometheus.value("count(nvmelag_host_info) == 2");

    let reader = hosts.read();
    reader.calm();
    reader.calm();
    let (slow_disk, storm) = (reader.slow_disk(), reader.storming_target());
    let [slow_disk, storm] = wait_for("the end of both incidents", || {
        let fleet = run(format!("nvmelag fleet --prometheus {} --since 10m --json", prometheus.url())).json();
        Some([ended(&fleet, slow_disk, &hosts.path)?, ended(&fleet, storm, &hosts.path)?])
    });

    let verdict = |incident: &Value| {
        [&incident["cause"], &incident["culprit"]["host"], &incident["culprit"]["name"]].map(Value::clone)
    };
    assert_eq!(verdict(&slow_disk), ["target", "target", NQN]);
    assert_eq!(verdict(&storm), ["pfc_storm", "target", "pfc0"]);
    assert!(storm["command"].as_str().unwrap().starts_with("nvmelag report --host target "), "{storm:#}");
}
