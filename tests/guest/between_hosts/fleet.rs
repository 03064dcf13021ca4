//! `fleet`, from a real Prometheus that scrapes the daemons of both guests.

use nvmelag_tests::incidents::{During, affects, incidents_at, named_among_others};
use nvmelag_tests::{Daemon, Host, Prometheus, Scratch, Value, run, wait_for};

use super::faults::{Hosts, NQN, Transport};

/// Whether the path has incidents at the time of a fault, and they have all ended.
fn has_ended(fleet: &Value, during: During, path: &str) -> bool {
    let mut found = incidents_at(fleet, during, 0.0);
    found.retain(|incident| affects(incident, path));
    !found.is_empty() && found.iter().all(|incident| incident["ongoing"] == false)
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
    let fleet = wait_for("the end of both incidents", || {
        let fleet = run(format!("nvmelag fleet --prometheus {} --since 10m --json", prometheus.url())).json();
        [slow_disk, storm].iter().all(|&fault| has_ended(&fleet, fault, &hosts.path)).then_some(fleet)
    });

    let slow_disk = named_among_others(&fleet, slow_disk, &hosts.path, "target");
    let storm = named_among_others(&fleet, storm, &hosts.path, "pfc_storm");
    assert_eq!([&slow_disk["culprit"]["host"], &slow_disk["culprit"]["name"]], ["target", NQN]);
    assert_eq!([&storm["culprit"]["host"], &storm["culprit"]["name"]], ["target", "pfc0"]);
    assert!(storm["command"].as_str().unwrap().starts_with("nvmelag report --host target "), "{storm:#}");
}
