//! What a daemon remembers across a restart: its figures, its incidents, and what an operator has told it.

use nvmelag_tests::{
    Daemon, Fio, Loop, Receiver, Signal, Value, device, disk_stat, fio, items, metric, number, sh, wait_for,
    wait_until,
};

/// No disk answers in a nanosecond.
const MISSED: &str = "trace.p99_objective = '1ns'\n";

/// Those that were timed, and those that the kernel gave no chance to.
fn reads_in(report: &Value, disk: &Loop) -> f64 {
    let disk = device(report, &disk.name);
    number(&disk["ops"]["read"]["total"]["count"]) + disk["unmeasured"].as_f64().unwrap_or(0.0)
}

#[test]
fn figures_and_incidents_outlast_a_restart_and_a_damaged_file_costs_only_itself() {
    let disk = Loop::new("");
    let config = format!("{}{MISSED}", disk.config());
    let mut daemon = Daemon::start(&config);
    let (before, load) = (disk_stat(&disk.name)[0], Fio::start(&disk.path, &disk.name, "--rate_iops=200"));
    let id = daemon.next("latency_spike")["id"].as_str().unwrap().to_owned();
    load.stop();
    let reads = || (disk_stat(&disk.name)[0] - before) as f64;
    wait_until("the last reads", || reads_in(&daemon.ask("report --json").json(), &disk) == reads());
    daemon.process.stop(Signal::TERM).exits(0);
    let alone = daemon.ask("incidents").exits(0).stdout;
    assert!(alone.contains(&id) && alone.contains("no daemon is running"), "{alone}");

    sh(format!(
        "cd {}/state/history; echo '{{' > incidents/0bad.json; f=$(echo minutes/*); echo bad > ${{f%.*}}9.nvmelag",
        daemon.folder
    ));
    let daemon = daemon.restart(&disk.config());
    fio(&disk.path, "--number_ios=100");
    let report = wait_for("the reads of both runs", || {
        let report = daemon.ask("report --json --since 1h").json();
        (reads_in(&report, &disk) == reads()).then_some(report)
    });
    let is_listed =
        |listing: &Value| items(&listing["incidents"]).iter().filter(|each| each["id"] == *id).count() == 1;
    let list = daemon.ask("incidents --json").exits(0).json();
    assert!(
        is_listed(&report) && is_listed(&list) && is_listed(&daemon.ask("status --json").json()),
        "{report:#}"
    );
    assert!(list["notes"].to_string().contains("0bad.json"), "{list:#}");
    assert!(!items(&report["coverage"]["gaps"]).is_empty(), "{:#}", report["coverage"]);
    assert!(daemon.ask(&format!("report --incident {id}")).exits(0).stdout.contains(&id));
    let file = format!("{}/both.nvmelag", disk.folder);
    daemon.ask(&format!("snapshot --since 1h -o {file}")).exits(0);
    assert_eq!(reads_in(&daemon.ask(&format!("report --json {file}")).json(), &disk), reads());
}

#[test]
fn a_history_that_cannot_be_written_costs_only_itself() {
    let (disk, folder) = (Loop::new(""), nvmelag_tests::Scratch::default());
    sh(format!("mkdir -m 700 {folder}/state; touch {folder}/state/history"));
    let mut daemon = Daemon::start_in(folder, "nvmelag", &format!("{}{MISSED}", disk.config()));
    let _load = Fio::start(&disk.path, &disk.name, "--rate_iops=200");
    let id = daemon.next("latency_spike")["id"].as_str().unwrap().to_owned();
    daemon.wait_for_metric("nvmelag_source_up{source=\"history\"}", |is_up| is_up == 0.0);
    assert!(daemon.ask("incidents").exits(0).stdout.contains(&id));
    assert!(reads_in(&daemon.ask("report --json --since 1h").json(), &disk) > 0.0);
}

#[test]
fn a_silence_and_an_accepted_speed_outlast_a_restart_and_trouble_that_outlasts_its_silence_is_told() {
    let (disk, receiver) = (Loop::new(""), Receiver::start(&[]));
    let webhook = format!("[[webhook]]\nurl = 'http://{}'\nevents = ['latency_spike']", receiver.address);
    let config = format!("{}{MISSED}{webhook}", disk.config());
    let mut daemon = Daemon::start(&config);
    daemon.ask("silence nvme99n9 --for 1h").refuses("selects no disk");
    daemon.ask(&format!("silence {} --for 1h --reason '<b>new firmware'", disk.path)).exits(0);
    let _load = Fio::start(&disk.path, &disk.name, "--rate_iops=200");
    assert_eq!(daemon.next("latency_spike")["silenced"], true);
    daemon.ask(&format!("accept {}", disk.name)).exits(0);
    daemon.process.stop(Signal::TERM).exits(0);

    let mut daemon = daemon.restart(&config);
    daemon.next("latency_spike");
    let (status, metrics) = (daemon.ask("status").stdout, daemon.metrics());
    assert!(status.contains("<b>new firmware") && status.contains("ccepted"), "{status}");
    for name in ["silenced_until", "accepted"] {
        let series = format!("nvmelag_device_{name}_timestamp_seconds{{device=\"{}\"}}", disk.name);
        assert!(metric(&metrics, &series).is_some(), "{series}");
    }
    assert_eq!(receiver.requests().len(), 0);
    daemon.ask(&format!("unsilence {}", disk.path)).exits(0);
    assert_eq!(wait_for("the event", || receiver.requests().pop()).1["event"], "latency_spike");
}
