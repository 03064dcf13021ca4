//! Bad input gets one clear line and exit status 2.

use nvmelag_tests::{Daemon, Loop, ROOT, Scratch, json, run, sh};

use crate::ALONE;

#[test]
fn each_mistake_is_named() {
    let (disk, folder, daemon) = (Loop::new(""), Scratch::default(), Daemon::start(ALONE));
    let typo = folder.write("typo.toml", "\u{feff}[watchdog]\r\ndetct = '1s'\r\n");
    let own = folder
        .write("own.toml", format!("state_dir = '{folder}/state'\nruntime_dir = '{folder}/run'\n{ALONE}"));
    let hook = folder.write("hook.toml", "[[hook]]\ncommand = ['/no/such --hook']");
    for (arguments, cause) in [
        ("trace -d nvme99n1".into(), disk.name.clone()),
        (format!("trace -o {}", disk.path), "is a block device".into()),
        ("pfc -i no-such".into(), "the known ones are".into()),
        (
            format!("daemon --config {typo}"),
            format!("{typo}:2: unknown key `detct`: the nearest valid key is `detect`"),
        ),
        (format!("daemon --check-config --config {hook}"), "hook:0: cannot run /no/such --hook".into()),
        (format!("check --config {folder}/missing"), "cannot read the configuration".into()),
        (format!("daemon --config {own} --listen {}", daemon.listen), "Address already in use".into()),
        (format!("daemon --config {}/config.toml", daemon.folder), "only one daemon may run".into()),
        (format!("status --config {own}"), "no daemon listens".into()),
        (format!("report {typo}"), "not an nvmelag recording".into()),
        (format!("check --against {typo}"), "not the output of `nvmelag check --json`".into()),
        (format!("pfc --before {}", disk.path), "larger than 16 MiB".into()),
        ("top".into(), "needs a terminal".into()),
    ] {
        let output = run(format!("nvmelag {arguments}"));
        assert_eq!((output.stderr.lines().count(), &*output.stdout), (1, ""), "{output:#?}");
        output.refuses(&cause);
    }
}

#[test]
fn a_kernel_without_btf_is_named_and_check_says_so_too() {
    let hidden = |command| {
        run(format!("unshare --mount sh -c 'mount -t tmpfs none /sys/kernel/btf && exec nvmelag {command}'"))
    };
    hidden("trace").refuses("CONFIG_DEBUG_INFO_BTF");
    assert!(hidden("check").stdout.contains("warning tracing-btf host"));
}

#[test]
fn two_saved_readings_show_a_storm_and_one_shows_totals() {
    let folder = Scratch::default();
    let reading = |name, frames, micros, packets| {
        folder.write(name, format!("$ ethtool -S ens1 | grep prio3\n  rx_prio3_packets: {packets}\n  tx_prio3_pause: {frames}\n  tx_prio3_pause_duration: {micros}\n"))
    };
    let before = reading("before", 10, 608, 5);
    let since =
        |after: String| run(format!("nvmelag pfc --json --before {before} --after {after} --interval 2s"));
    let row = json!({"interface": "ens1", "priority": 3, "direction": "tx", "pause_frames": 10, "paused_seconds": 0.000_608, "paused_ratio": null, "packets": 5});
    assert_eq!(run(format!("nvmelag pfc --json --before {before}")).exits(0).json()["pfc"], json!([row]));
    assert_eq!(
        since(reading("storm", 15_000, 1_990_608, 5)).exits(1).json()["pfc"][0]["paused_ratio"],
        0.995
    );
    assert_eq!(
        since(reading("moving", 15_000, 1_990_608, 60_000)).exits(0).json()["pfc"][0]["state"],
        "congested"
    );
    assert_eq!(since(reading("trickle", 15_000, 1_990_608, 45)).exits(1).json()["pfc"][0]["state"], "storm");
    since(reading("reset", 0, 0, 0)).refuses("no priority could be judged");
}

#[test]
fn pasted_counters_that_could_hide_a_storm_never_exit_0() {
    let folder = Scratch::default();
    let compare = |before: &str, after: &str| {
        let before = folder.write("before", format!("rx_prio3_pause: 0 {before}"));
        let after = folder.write("after", format!("rx_prio3_pause: 0 {after}"));
        run(format!("nvmelag pfc --before {before} --after {after} --interval 2s"))
    };
    compare("tx_prio3_pause: 7", "tx_prio3_pause: 7").exits(0);
    compare("tx_prio3_pause: 7", "").refuses("no pause counter of priority 3 (tx) is in both readings");
    compare("tx_prio3_pause: 9000", "tx_prio3_pause: 7").refuses("--before is the later reading");
    compare("tx_pause_ctrl_phy: 0", "tx_pause_ctrl_phy: 15000").refuses("tx_pause_ctrl_phy rose by 15,000");
    let stalled = compare("tx_pause_storm_error_events: 4", "tx_pause_storm_error_events: 5").exits(1);
    assert!(stalled.stdout.contains("The NIC has counted 1 storm"), "{}", stalled.stdout);
}

#[test]
fn lost_lossless_traffic_exits_1_and_discards_of_an_unknown_priority_exit_2() {
    let folder = Scratch::default();
    let risen = |counters: &str, flags: &str| {
        let [before, after] = [("before", "0"), ("after", "50000")].map(|(name, count)| {
            folder.write(name, format!("tx_prio3_pause: 7\n{}", counters.replace('N', count)))
        });
        run(format!("nvmelag pfc --before {before} --after {after} --interval 10s {flags}"))
    };
    let lossless = "rx_prio3_discards: N\nrx_prio3_buf_discard: N\nrx_discards_phy: N\nrx_crc_errors_phy: 0";
    let shown = risen(lossless, "").exits(1).stdout;
    assert!(shown.contains("50,000 discards on lossless priority 3") && !shown.contains(" ok "), "{shown}");
    let found = risen(lossless, "--json").exits(1).json();
    assert_eq!(
        found["losses"][0]["discards"][0],
        json!({"priority": 3, "lossless": true, "packets": 50_000})
    );
    assert!(risen("rx_crc_errors_phy: N", "").exits(1).stdout.contains("50,000 CRC errors"));
    assert!(risen("rx_prio0_discards: N", "").exits(0).stdout.contains("on lossy priority 0"));
    risen("rx_discards_phy: N", "").refuses("no counter tells on which priority");
    risen("eth0.txt: rx_prio3_packets: N\neth1.txt: tx_prio4_pause: N", "").refuses("both eth0.txt and");
}

#[test]
fn saved_text_guesses_no_driver_and_marks_port_wide_packets() {
    let folder = Scratch::default();
    let totals =
        |text: &str| run(format!("nvmelag pfc --before {}", folder.write("saved", text))).exits(0).stdout;
    assert!(totals("rx_pause_frames: 5").contains("Totals of pause counters"));
    assert!(totals("tx_priority_2_xoff.nic: 5 rx_unicast.nic: 70").contains("70 (port-wide)"));
}

#[test]
fn the_shipped_unit_is_valid() {
    let folder = Scratch::default();
    let unit = format!(
        "sed \"s|/usr/bin/nvmelag|$(command -v nvmelag)|\" {ROOT}/deploy/systemd/nvmelag.service > {folder}/nvmelag.service"
    );
    assert_eq!(sh(format!("{unit}; systemd-analyze verify --man=no {folder}/nvmelag.service 2>&1")), "");
}
