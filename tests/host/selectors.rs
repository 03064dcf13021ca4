//! The configuration's words for disks and interfaces, and those that select nothing.

use nvmelag_tests::{Daemon, Loop, Scratch, Value, items, json, run, sh, wait_until};

use crate::ALONE;

const IS_UP: &str = "nvmelag_source_up{source=\"selectors\"}";

fn names(listing: &Value) -> Vec<String> {
    items(&listing["devices"]).iter().map(|disk| disk["name"].as_str().unwrap().to_owned()).collect()
}

fn wait_for_disks(daemon: &Daemon, disks: &[&str]) {
    wait_until(&format!("{disks:?}"), || names(&daemon.ask("status --json").json()) == disks);
}

#[test]
fn a_word_that_matches_nothing_is_a_problem_until_it_does_and_a_link_is_followed_anew() {
    let (first, second) = (Loop::new(""), Loop::new(""));
    let link = format!("{}/link", second.folder);
    let devices = format!("{ALONE}trace.devices = ['{}', '{link}']\n", first.path);
    let daemon = Daemon::start(&devices);
    let problem = format!("trace.devices: \"{link}\" matches no disk");
    daemon.process.wait_for_log(&problem);
    daemon.wait_for_metric(IS_UP, |is_up| is_up == 0.0);
    assert_eq!(daemon.ask("status --json").json()["sources"]["selectors"], json!(problem));
    wait_for_disks(&daemon, &[&first.name]);

    sh(format!("ln -s {} {link}", second.path));
    daemon.wait_for_metric(IS_UP, |is_up| is_up == 1.0);
    wait_for_disks(&daemon, &[&first.name, &second.name]);

    daemon.reload(&format!("{devices}trace.exclude = ['{link}']"));
    wait_for_disks(&daemon, &[&first.name]);
    daemon.process.wait_for_log("matches only disks that trace.exclude leaves out");
}

#[test]
fn a_misspelt_interface_is_a_problem_until_a_reload_mends_it() {
    let daemon = Daemon::start(&format!(
        "{ALONE}watchdog.interfaces = ['no-port0']\n[[expect]]\ninterfaces = ['lo', 'no-port1']"
    ));
    daemon.wait_for_metric(IS_UP, |is_up| is_up == 0.0);
    let problem = "expect.interfaces: \"no-port1\" matches no interface; watchdog.interfaces: \"no-port0\" matches no interface";
    assert_eq!(daemon.ask("status --json").json()["sources"]["selectors"], problem);
    daemon.reload(ALONE);
    daemon.wait_for_metric(IS_UP, |is_up| is_up == 1.0);
}

#[test]
fn trace_follows_a_link_that_only_udev_knows_and_tells_of_a_word_that_matches_nothing() {
    let (disk, folder) = (Loop::new(""), Scratch::default());
    let config = folder.write(
        "config.toml",
        "trace.devices = ['/dev/disk/by-id/mock', 'no-disk']\nwatchdog.enabled = false",
    );
    let mock_udev = format!(
        "mount -t tmpfs none /run; mkdir -p /run/udev/data
         echo S:disk/by-id/mock > /run/udev/data/b$(cat /sys/block/{}/dev)",
        disk.name
    );
    let output = run(format!(
        "unshare --mount sh -ec '{mock_udev}; exec nvmelag --config {config} trace --json --duration 100ms'"
    ));
    let problem = "trace.devices: \"no-disk\" matches no disk";
    assert!(
        output.stderr.contains("tracing 1 device") && output.stderr.contains(problem),
        "{}",
        output.stderr
    );
    assert!(items(&output.json()["notes"]).contains(&json!(problem)), "{}", output.stdout);
}
