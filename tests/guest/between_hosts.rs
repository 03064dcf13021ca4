//! A hung target and a storm between two guests, measured at both ends, with fio as the witness.
//!
//! Both hold a read for seconds, so their verdicts do not depend on the emulator's noise. The fault matrix
//! records slow disks, slow wires and loss between the same guests.

pub mod faults;
mod fleet;

use nvmelag_tests::incidents::{During, assert_target_timed_the_hang, named_among_others};
use nvmelag_tests::{Daemon, Host, ROOT, Scratch, Tracer, Value, device, items, number, run, wait_for};

use self::faults::{Hosts, NQN, Transport, Witness, WrongClock};

fn report(arguments: &str) -> Value {
    run(format!("nvmelag report --json {arguments}")).exits(0).json()
}

/// Gives the times of the hang and of the storm, and what fio saw.
fn hang_and_storm(hosts: &Hosts) -> ([During; 2], Witness) {
    let reader = hosts.read();
    reader.calm();
    ([reader.hung_target(), reader.storming_target()], reader.stop())
}

fn assert_told_from_both_ends(joint: &Value, hosts: &Hosts, [hang, storm]: [During; 2], witness: &Witness) {
    assert_eq!([&joint["paths"][0]["target_host"], &joint["paths"][0]["joined_by"]], ["target", "keys"]);
    assert_eq!(number(&device(joint, &hosts.disk)["ops"]["read"]["count"]), witness.count());
    assert_eq!(number(&joint["hosts"][1]["targets"][0]["count"]), witness.count());

    let hung = named_among_others(joint, hang, &hosts.path, "target");
    let stormed = named_among_others(joint, storm, &hosts.path, "pfc_storm");
    assert_eq!([&hung["culprit"]["host"], &hung["culprit"]["name"]], ["target", NQN]);
    assert_eq!([&stormed["culprit"]["host"], &stormed["culprit"]["name"]], ["target", "pfc0"]);
    assert_target_timed_the_hang(hung, witness.longest(hang));
}

#[test]
fn over_rdma_two_traces_count_what_fio_did_and_name_a_hang_and_a_storm() {
    let hosts = Hosts::over(Transport::Rdma);
    let mut tracers = [Host::Local, hosts.target].map(|host| Tracer::start_on(host, ""));
    let (faults, witness) = hang_and_storm(&hosts);
    let alone = tracers.each_mut().map(Tracer::stop);

    let joint = report(&tracers.each_ref().map(Tracer::recording).join(" "));
    assert_eq!(items(&joint["hosts"]), alone);
    assert_told_from_both_ends(&joint, &hosts, faults, &witness);
}

#[test]
fn over_tcp_two_daemons_do_the_same_when_asked_though_their_clocks_differ() {
    let hosts = Hosts::over(Transport::Tcp);
    let clock = WrongClock::on(hosts.target);
    let daemons = [Host::Local, hosts.target].map(|host| Daemon::start_on(host, ""));
    let [own, other] = daemons.each_ref().map(|daemon| format!("--config {}/config.toml", daemon.folder));
    let folder = Scratch::default();
    let script = format!(
        r#". {ROOT}/tests/lab/fixtures.sh
        if [[ $1 == here ]]; then "${{@:2}}" {own}; else on "$1" "${{@:2}}" {other}; fi"#
    );
    let command = format!("remote.command = ['bash', '{}', '{{host}}']", folder.write("remote", script));
    let config = format!("--config {}", folder.write("config.toml", command));

    let (faults, witness) = hang_and_storm(&hosts);
    let reads = format!("nvmelag_io_duration_seconds_count{{device=\"{}\",op=\"read\"}}", hosts.path);
    daemons[0].wait_for_metric(&reads, |count| count >= witness.count());
    let joint = wait_for("the target's last interval", || {
        let joint = report(&format!("{config} --host here target absent"));
        (number(&joint["hosts"][1]["targets"][0]["count"]) >= witness.count()).then_some(joint)
    });

    let (ahead, [least, most]) = (number(&joint["sources"][1]["clock_ahead_seconds"]), clock.ahead());
    // The ends count in intervals of a second, which begin at different moments.
    assert!((least - 1.5..=most + 1.5).contains(&ahead), "{ahead} s, and by `date` {least} to {most}");
    assert_told_from_both_ends(&joint, &hosts, faults, &witness);
    assert!(joint["notes"].to_string().contains("there is no host named absent"), "{}", joint["notes"]);
}
