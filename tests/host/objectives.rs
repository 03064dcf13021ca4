//! An objective from the configuration to its incident, and that incident's id in every output.

use nvmelag_tests::{Daemon, Fio, Loop, Value, items, json, run, sh, wait_for, wait_until};

/// No disk answers in a nanosecond, and every disk in an hour.
const OBJECTIVES: &str = "[[objective]]\ndevices = ['LINK']\nop = 'read'\nlatency = '1ns'\n\
                          [[objective]]\nlatency = '1h'\npercentile = 50\n";

fn with_id<'a>(listing: &'a Value, id: &Value) -> &'a Value {
    let found = items(&listing["incidents"]).iter().find(|incident| incident["id"] == *id);
    found.unwrap_or_else(|| panic!("no incident {id}: {:#}", listing["incidents"]))
}

#[test]
fn a_missed_objective_has_one_id_in_events_status_and_a_snapshot_that_lacks_its_start() {
    let disk = Loop::new("");
    let link = format!("{}/link", disk.folder);
    let config = format!("{}recorder.keep = '2s'\n", disk.config());
    let mut daemon = Daemon::start(&config);
    daemon.reload(&format!("{config}{}", OBJECTIVES.replace("LINK", &link)));
    daemon.process.wait_for_log(&format!("objective.devices: \"{link}\" matches no disk"));
    sh(format!("ln -s {} {link}", disk.path));
    let _load = Fio::start(&disk.path, &disk.name, "--rate_iops=200");

    let name = format!("read p99 <= 1ns for 2s on {link}");
    daemon.wait_for_metric(&format!("nvmelag_objective_missed{{objective=\"{name}\""), |value| value == 1.0);
    let spike = wait_for("a warning", || {
        Some(daemon.next("latency_spike")).filter(|spike| spike["severity"] != "info")
    });
    let id = &spike["id"];
    let status = daemon.ask("status --json").json();
    let states: Vec<&Value> = items(&status["objectives"]).iter().map(|row| &row["state"]).collect();
    assert_eq!(states[1], "met");
    let start = with_id(&status, id)["start"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();

    let file = format!("{}/snapshot.nvmelag", disk.folder);
    wait_until("the recorder to lose the start", || {
        daemon.ask(&format!("snapshot -o {file}")).exits(0);
        let report = run(format!("nvmelag report --json {file}")).json();
        report["start"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() > start
    });
    let report =
        run(format!("nvmelag report --json {file} --incident {}", id.as_str().unwrap())).exits(0).json();
    let incident = with_id(&report, id);
    assert!(
        incident["severity"] != "info" && incident["start"] == with_id(&status, id)["start"],
        "{incident:#}"
    );
    assert!(items(&report["findings"]).iter().all(|finding| finding["incident"] == *id));
    let unknown = run(format!("nvmelag report {file} --incident 00000000"));
    assert!(unknown.exits(2).stderr.contains(id.as_str().unwrap()));
}

#[test]
fn a_trace_is_judged_by_its_objectives_again_when_it_is_replayed_without_the_configuration() {
    let disk = Loop::new("");
    let (link, file) = (format!("{}/link", disk.folder), format!("{}/trace.nvmelag", disk.folder));
    sh(format!("ln -s {} {link}", disk.path));
    let objective = format!("[[objective]]\ndevices = ['{link}']\nlatency = '1ns'\nfor = '0s'");
    let config = disk.folder.write("config.toml", format!("watchdog.enabled = false\n{objective}"));
    let reads = format!("dd if={} of=/dev/null bs=4k count=2000 iflag=direct status=none", disk.path);
    let live =
        run(format!("nvmelag --config {config} trace -d {} --json -o {file} -- {reads}", disk.path)).json();
    let replayed = run(format!("nvmelag report --json {file}")).json();
    let incident = &live["incidents"][0];
    assert_eq!(with_id(&replayed, &incident["id"]), incident);
    assert_eq!(incident["period_seconds"], json!(null));
    assert!(items(&incident["evidence"]).iter().any(|each| each["kind"] == "objective_ns"), "{incident:#}");
}

#[test]
fn a_trace_of_one_disk_gives_no_warning_for_the_objective_of_another() {
    let (disk, other) = (Loop::new(""), Loop::new(""));
    let objective = format!("[[objective]]\ndevices = ['{}']\nlatency = '1ms'", other.name);
    let config = disk.folder.write("config.toml", format!("watchdog.enabled = false\n{objective}"));
    let output = run(format!("nvmelag --config {config} trace -d {} --duration 100ms", disk.path)).exits(0);
    assert!(!output.stderr.contains("objective"), "{}", output.stderr);
}
