//! What other users of the host can read and block, and what a bundle gives away.

use nvmelag_tests::synthetic_fleet::{self, HEALTHY_HOUR};
use nvmelag_tests::{Background, Daemon, Loop, ROOT, Scratch, Signal, items, run, sh, wait_until};

use crate::{ALONE, as_nobody};

const NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

#[test]
fn every_output_file_is_private_and_a_hyphen_is_stdout() {
    let (disk, folder, prometheus) = (Loop::new(""), Scratch::default(), synthetic_fleet::pairs());
    let daemon = Daemon::start(ALONE);
    wait_until("an interval", || daemon.ask("report --json").code == Some(0));
    let recordings = format!("{ROOT}/tests/host/incidents");
    for (command, opening) in [
        (format!("--config {}/config.toml snapshot -o", daemon.folder), "nvmelag_recording"),
        (format!("trace -d {} --duration 10ms -o", disk.name), "nvmelag_recording"),
        (format!("report {recordings}/checkpoint.nvmelag --html"), "<html"),
        (format!("report {recordings}/checkpoint.nvmelag --hlog"), "#["),
        (format!("report {recordings}/checkpoint.nvmelag {recordings}/storms.nvmelag --html"), "<html"),
        (format!("fleet --prometheus {} {HEALTHY_HOUR} --html", prometheus.url()), "<html"),
    ] {
        let script = format!(
            "cd {folder}; umask 0; rm -f out; echo old > out; nvmelag {command} out > /dev/null
             nvmelag {command} - | zcat -f > printed; stat -c %a out; ls"
        );
        assert_eq!(sh(script), "600\nout\nprinted", "{command}");
        let printed = folder.read("printed");
        assert!(
            printed.contains(opening) && (opening == "<html" || !printed.contains("No incident")),
            "{command}"
        );
    }
    let to_others = format!(
        "cd {folder}; mkfifo -m 666 pipe; mknod -m 666 null c 1 3; cat pipe > /dev/null &
         for out in pipe null; do nvmelag report {recordings}/checkpoint.nvmelag --hlog $out; done
         stat -c %A pipe null"
    );
    assert_eq!(sh(to_others), "prw-rw-rw-\ncrw-rw-rw-");
}

#[test]
fn another_users_locks_stop_neither_the_daemon_nor_a_release() {
    let folder = Scratch::default();
    sh(format!("cd {folder}; mkdir -m 755 state run; install -m 644 /dev/null run/lock; touch run/foreign"));
    let holder = Background::start(format!(
        "{NOBODY} flock {folder}/state flock {folder}/run flock {folder}/run/lock sh -c 'echo held >&2; exec sleep 1h'"
    ));
    holder.wait_for_log("held");
    let mut daemon = Daemon::start_in(folder, "nvmelag", ALONE);
    let modes = format!("cd {}; stat -c %a state state/lock run run/lock | xargs", daemon.folder);
    // A folder that has other uses keeps its mode.
    wait_until("private folders", || sh(&modes) == "700 600 755 600");
    assert!(daemon.ask("status --json").json()["sources"]["state"].is_null());
    daemon.ask("daemon").refuses("only one daemon may run");
    daemon.process.stop(Signal::TERM).exits(0);
    assert_eq!(daemon.ask("release").exits(0).stdout, "Nothing is quarantined.");
}

#[test]
fn a_user_who_may_not_read_the_default_configuration_is_told_and_still_answered() {
    let (folder, prometheus) = (Scratch::default(), synthetic_fleet::pairs());
    let program = as_nobody(&folder, "");
    let reading =
        folder.write("reading", "rx_prio3_packets: 5\ntx_prio3_pause: 10\ntx_prio3_pause_duration: 608\n");
    sh(format!("install -m 644 {ROOT}/tests/host/incidents/checkpoint.nvmelag {folder}/recording"));
    let ask = |arguments: &str| {
        let private = "mount -t tmpfs none /etc; install -D -m 600 /dev/null /etc/nvmelag/config.toml";
        run(format!("cd {folder}; unshare --mount sh -ec '{private}; exec {program} {arguments}'"))
    };
    let warned = |arguments: &str| {
        let output = ask(arguments);
        assert!(
            output.stderr.contains("the default settings are used") && output.code != Some(2),
            "{output:#?}"
        );
        output.json()
    };
    assert_eq!(warned(&format!("pfc --json --before {reading}"))["pfc"][0]["pause_frames"], 10);
    let audit = warned("check --json");
    let unknown = items(&audit["checks"]).iter().find(|check| check["subject"] == "configuration");
    assert_eq!(unknown.unwrap()["result"], "unknown");
    let fleet = warned(&format!("fleet --json --prometheus {} {HEALTHY_HOUR}", prometheus.url()));
    assert!(fleet["complete"] == false && fleet["notes"].to_string().contains("no switch was asked"));
    for independent in ["report recording", "compare recording recording"] {
        assert_eq!(ask(independent).exits(0).stderr, "");
    }
    ask("check --fix-script").refuses("run this as root");
    for command in ["check", "pfc", "bundle -o b.tar.gz"] {
        ask(&format!("--config /etc/nvmelag/config.toml {command}")).refuses("cannot read the configuration");
    }
}

#[test]
fn passwords_that_are_words_of_a_bundle_change_only_the_names_that_contain_them() {
    let webhook = |password| {
        format!("[[webhook]]\nurl = 'http://me:{password}@127.0.0.1:9/'\nevents = ['quarantine_failed']\n")
    };
    let passwords = ["interval", "nvmelag", "version", "unknown", "kernel", "000000", "hunter2"];
    let daemon = Daemon::start(&format!("host = 'db-interval'\n{ALONE}{}", passwords.map(webhook).concat()));
    wait_until("an interval", || daemon.ask("report --json").code == Some(0));
    daemon.ask(&format!("bundle --duration 10ms --timeout 3m -o {}/b.tar.gz", daemon.folder)).exits(0);
    let inside =
        |command: &str| run(format!("cd {}; tar -xzf b.tar.gz; cd nvmelag-bundle; {command}", daemon.folder));
    assert_eq!(inside("nvmelag report recording.nvmelag --json").exits(0).json()["host"], "[removed]#1");
    assert!(
        inside("cat status.json").json()["version"] == 1 && inside("test -s report.html").code == Some(0)
    );
    assert_ne!(inside("nvmelag check --against check.json").code, Some(2));
    // The event `ready` has a URL.
    let marks = "find . -type f | xargs zcat -f | sed 's/serves .removed.//' | grep -aoE 'db-interval|\\[removed\\].{0,2}' | sort -u";
    assert_eq!(inside(marks).stdout, "[removed]#1");
}
