//! `report` of several files and hosts, on real recordings of both ends that the first release made. The
//! verdicts are model-labelled. A script stands in for ssh.

use nvmelag_tests::{Output, ROOT, Scratch, Value, items, number, run, sh, wait_until};

/// A folder with the two recordings, unpacked, as `initiator` and `target`.
fn recordings() -> Scratch {
    let folder = Scratch::default();
    for end in ["initiator", "target"] {
        sh(format!("zcat -f {ROOT}/tests/host/incidents/{end}.nvmelag >{folder}/{end}"));
    }
    folder
}

fn report(folder: &Scratch, arguments: &str) -> Output {
    run(format!("cd {folder}; nvmelag report {arguments}"))
}

fn json(folder: &Scratch, arguments: &str) -> Value {
    report(folder, &format!("--json {arguments}")).exits(0).json()
}

/// `cause confidence culprit's-host`, in the order of their starts.
fn verdicts(report: &Value) -> Vec<String> {
    let mut incidents = items(&report["incidents"]).to_vec();
    incidents.sort_by_key(|incident| incident["start"].to_string());
    let verdict =
        |each: &Value| format!("{} {} {}", each["cause"], each["confidence"], each["culprit"]["host"]);
    incidents.iter().map(|each| verdict(each).replace('"', "")).collect()
}

fn expected(folder: &Scratch) -> Vec<String> {
    let initiator = json(folder, "initiator")["host"].as_str().unwrap().to_owned();
    let target = "target proven stor-03".to_owned();
    vec![
        format!("fabric likely {initiator}"),
        target.clone(),
        // The guest's own machine slowed its other paths meanwhile.
        format!("fabric possible {initiator}"),
        target,
        format!("path_failover proven {initiator}"),
    ]
}

#[track_caller]
fn assert_noted(report: &Value, words: &str) {
    assert!(report["notes"].to_string().contains(words), "{words}: {:#}", report["notes"]);
}

/// Writes the target's recording as a clock that is this far ahead would have made it.
fn move_target(folder: &Scratch, seconds: i64) {
    let moved = folder
        .read("target")
        .lines()
        .map(|line| {
            let mut record: Value = serde_json::from_str(line).unwrap();
            if let Some(start) = record.pointer_mut("/interval/start") {
                let time: jiff::Timestamp = start.as_str().unwrap().parse().unwrap();
                *start = (time + jiff::SignedDuration::from_secs(seconds)).to_string().into();
            }
            record.to_string() + "\n"
        })
        .collect::<String>();
    folder.write("moved", moved);
}

#[test]
fn both_ends_name_all_incidents_and_each_keeps_its_own_report() {
    let folder = recordings();
    let joint = json(&folder, "initiator - <target");
    assert_eq!(verdicts(&joint), expected(&folder));
    assert_eq!(verdicts(&json(&folder, "target initiator")), expected(&folder));
    let own = ["initiator", "target"].map(|end| json(&folder, end));
    assert_eq!(items(&joint["hosts"]), own);
    for (key, value) in own[0].as_object().unwrap() {
        assert!(["incidents", "findings", "notes"].contains(&key.as_str()) || joint[key] == *value, "{key}");
    }
    for finding in items(&joint["findings"]) {
        let mut incidents = items(&joint["incidents"]).iter();
        assert!(incidents.any(|each| each["id"] == finding["incident"] && each["cause"] == finding["cause"]));
    }
    assert!(report(&folder, "initiator target").exits(0).stdout.starts_with("5 incidents, 1 ongoing: "));
}

#[test]
fn a_window_and_a_selection_apply_to_all_hosts_on_one_clock() {
    let folder = recordings();
    move_target(&folder, -9);
    let joint = json(&folder, "initiator moved");
    assert_eq!(verdicts(&joint), expected(&folder));
    assert!(
        (number(&joint["sources"][1]["clock_ahead_seconds"]) + 9.0).abs() <= 0.6,
        "{:#}",
        joint["sources"]
    );
    assert_noted(&joint, "s behind");

    let window = json(&folder, "initiator moved --since 17:05:05 --until 17:05:10");
    assert_eq!(verdicts(&window), ["target proven stor-03"]);
    assert!(
        window["hosts"][1]["start"].as_str().unwrap().contains("T17:04:5"),
        "{}",
        window["hosts"][1]["start"]
    );
    let of_path = [0, 2].map(|index| expected(&folder)[index].clone());
    assert_eq!(verdicts(&json(&folder, "initiator moved -d nvme1c2n1")), of_path);
    report(&folder, "initiator moved -d nosuch").refuses("unknown device nosuch");
    report(&folder, "initiator moved --since 12:00:00 --until 12:01:00").refuses("after that window");
}

#[test]
fn files_that_do_not_fit_together_get_a_note_and_no_wrong_verdict() {
    let folder = recordings();
    let alone = verdicts(&json(&folder, "initiator"));
    move_target(&folder, 3600);
    let apart = json(&folder, "initiator moved");
    assert_noted(&apart, "do not overlap");
    assert_eq!(verdicts(&apart)[..alone.len()], alone);

    let twice = json(&folder, "initiator initiator");
    assert_noted(&twice, "same host");
    assert_eq!(verdicts(&twice), alone);

    folder.write("junk", "not a recording");
    sh(format!(
        "cd {folder}; {{ head -20 target; echo '{{\"interval\": 7}}'; tail -n +21 target; }} >damaged"
    ));
    let damaged = json(&folder, "junk initiator damaged");
    assert_noted(&damaged, "Left out junk: it is not an nvmelag recording");
    assert_noted(&damaged, "Only the first part of damaged was used: it is damaged");
    assert_eq!(damaged["hosts"][1]["coverage"]["complete"], false);
    assert_eq!(verdicts(&damaged), alone);
    let calm = report(&folder, "initiator junk --until 17:03:40").exits(0).stdout;
    assert!(calm.starts_with("No incident was found, but this is no all-clear."), "{calm}");

    report(&folder, "initiator missing").refuses("cannot open missing");
    report(&folder, "junk junk").refuses("not an nvmelag recording");
    report(&folder, "- - <target").refuses("only once");
    report(&folder, "initiator target --hlog log").refuses("one recording");
    report(&folder, "initiator target --html target").refuses("would overwrite");
}

#[test]
fn a_host_name_stays_text_in_the_page() {
    let folder = recordings();
    folder.write("odd", folder.read("target").replace("stor-03", r"<script>\u001b[2J"));
    let page = report(&folder, "initiator odd --html -").exits(0).stdout;
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains('\x1b'));
    assert!(page.contains("Requests over the fabric") && page.contains("Commands served as a target"));
    assert!(!report(&folder, "initiator odd --all").exits(0).stdout.contains('\x1b'));
}

#[test]
fn hosts_are_asked_together_and_one_that_fails_costs_only_its_own_part() {
    let folder = recordings();
    // Each of the two ends answers only once the other has been asked.
    folder.write(
        "ssh",
        r#"printf '%s|' "$@" >"asked-$$"
        case $1 in
            initiator | target) : >"$1.asked"; until [[ -e initiator.asked && -e target.asked ]]; do sleep 0.1; done; cat "$1" ;;
            silent) sleep 1000 & echo $! >sleeper; wait ;;
            endless) exec cat /dev/zero ;;
            *) echo "no route to $1" >&2; exit 255 ;;
        esac"#,
    );
    folder.write("config", "remote.command = ['bash', 'ssh', '{host}']");
    let joint = json(
        &folder,
        "--config config --host initiator target 'a b; touch made' --host endless --timeout 2m",
    );
    assert_eq!(verdicts(&joint), expected(&folder));
    assert_noted(&joint, "no route to a b; touch made");
    assert_noted(&joint, "host endless: its answer is larger than");
    assert!(sh(format!("cat {folder}/asked-*")).contains("a b; touch made|nvmelag|snapshot|-o|-|"));
    assert_eq!(verdicts(&json(&folder, "--config config initiator --host target")), expected(&folder));

    // With no terminal, what the command started is ended too.
    let late = run(format!(
        "cd {folder}; setsid -w nvmelag report --config config initiator --host silent --timeout 3s"
    ));
    assert!(late.exits(0).stdout.contains("host silent: it did not answer within 3.00 s"));
    let sleeper = format!("grep -qs '^State:.S' /proc/{}/status", folder.read("sleeper").trim());
    wait_until("the end of the command", || run(&sleeper).code != Some(0));

    report(&folder, "--config config --host nowhere").refuses("no route to nowhere");
    report(&folder, "--config config --host=-oBatchMode").refuses("not a host name");
    folder.write("script", "remote.command = ['sh', '-c', 'cat {host}']");
    report(&folder, "--config script --host 'a; touch made'").refuses("cannot go into");
    folder.write("nameless", "remote.command = ['true']");
    report(&folder, "--config nameless --host a").refuses("{host}");
    run(format!("test -e {folder}/made")).exits(1);
}

fn report_of(arguments: &str) -> Output {
    run(format!("cd {ROOT}/tests/host/incidents; nvmelag report {arguments}")).exits(0)
}

/// The incidents of recordings in `incidents/`, as `cause: culprit`, in the order of their starts.
fn blamed(files: &str) -> Vec<String> {
    let mut incidents = items(&report_of(&format!("--json {files}")).json()["incidents"]).to_vec();
    incidents.sort_by_key(|incident| incident["start"].to_string());
    let told = |each: &Value| {
        let culprit = &each["culprit"];
        format!("{}: {} {} of {}", each["cause"], culprit["kind"], culprit["name"], culprit["host"])
    };
    incidents.iter().map(|each| told(each).replace('"', "")).collect()
}

/// In emulated guests: a slow volume, then writes from gpu2 at a depth of 48, and then a storm from gpu2.
#[test]
fn an_initiator_that_floods_its_target_is_named_and_the_wire_is_not_blamed() {
    assert_eq!(
        blamed("three-hosts.gpu1.nvmelag three-hosts.gpu2.nvmelag three-hosts.store1.nvmelag"),
        [
            "target: target nqn.2026-01.org.example:dataset of store1",
            "interference: host gpu2 of gpu2",
            "pfc_storm: port pfc0 of gpu2"
        ]
    );
    assert!(blamed("three-hosts.gpu2.nvmelag").iter().all(|told| !told.starts_with("fabric:")));
}

#[test]
fn a_tenant_stays_the_culprit_when_the_targets_recording_is_added() {
    let expected = ["interference: tenant /system.slice/slurmstepd.scope of gpu1"];
    assert_eq!(blamed("slurm.gpu1.nvmelag"), expected);
    assert_eq!(blamed("slurm.gpu1.nvmelag slurm.store1.nvmelag"), expected);
    assert_eq!(blamed("slurm.store1.nvmelag slurm.gpu1.nvmelag"), expected);
}

#[test]
fn a_joint_report_calls_a_tenant_what_its_host_does_and_advises_a_step_there() {
    let advice = |files| report_of(files).json()["incidents"][0]["advice"].as_str().unwrap().to_owned();
    assert!(advice("--json slurm.*").starts_with("On host gpu1: "));
    let culprit =
        |files| report_of(files).stdout.lines().find(|line| line.contains("Culprit:")).unwrap().to_owned();
    assert_eq!(culprit("slurm.*"), culprit("slurm.gpu1.nvmelag") + " of host gpu1");
}

/// In emulated guests, a poller took the CPU of the initiator's nvme-tcp worker. The wire and the target were healthy.
#[test]
fn time_that_the_target_did_not_take_may_be_the_initiators_own() {
    let report = report_of("--json busy-cpu.*").json();
    assert_eq!(verdicts(&report), ["fabric possible app"]);
    let incident = &report["incidents"][0];
    assert!(incident["summary"].to_string().contains("on the wire, or on host app while"), "{incident:#}");
}
