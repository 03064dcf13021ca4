//! A NIC is changed only when it should be, and is always put back. `dcb` is the witness.

mod stalled_disk;

use nvmelag_tests::{Daemon, Scratch, Signal, metric, run, sh, wait_until};

use crate::watchdog::NICS;
use crate::{Lab, NO_TRACE, knob};

const ORIGINAL: &str = "3:on 5:on";
const QUARANTINED: &str = "5:on";

fn lab() -> Lab {
    Lab::with(&format!("{NICS}; dcb pfc set dev pfc0 prio-pfc 5:on delay 7; pfc_knob pfc0 pfc_sets 0"))
}

fn config(quarantine: &str) -> String {
    format!("{NO_TRACE}watchdog.restore = '500ms'\n[quarantine]\npriorities = [3]\n{quarantine}")
}

fn mask() -> String {
    mask_of("pfc0")
}

fn mask_of(port: &str) -> String {
    sh(format!("dcb pfc show dev {port} prio-pfc"))
        .split(' ')
        .filter(|word| word.ends_with(":on"))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn a_storm_costs_one_bit_which_can_be_extended_until_the_daemon_stops() {
    let _lab = lab();
    let mut daemon = Daemon::start(&config("mode = 'on'\nhold = '1h'"));
    sh("storm pfc0 tx");
    daemon.next("quarantine_applied");
    assert_eq!(mask(), QUARANTINED);
    assert_eq!(daemon.next("storm_ended")["reason"], "quarantined");
    let until = || daemon.ask("status --json").exits(1).json()["quarantines"][0]["until"].to_string();
    let before = until();
    assert!(daemon.ask("quarantine pfc0 3 --yes --for 2h").exits(0).stdout.contains("stays quarantined"));
    assert!(until() > before);
    assert_eq!(knob("pfc_sets"), 1, "an extension does not touch the NIC");
    daemon.process.signal(Signal::TERM);
    assert_eq!(daemon.next("quarantine_released")["reason"], "shutdown");
    assert_eq!(mask(), ORIGINAL);
    assert!(sh("dcb pfc show dev pfc0").contains("delay 7"));
}

#[test]
fn a_kill_at_any_step_leaves_the_original_mask_after_a_restart() {
    let (_lab, config) = (lab(), format!("{NO_TRACE}watchdog = {{ enabled = false, exclude = ['*'] }}"));
    let (mut daemon, mut masks_at_death) = (Daemon::start(&config), Vec::new());
    // The driver kills the caller at its nth PFC call, until a whole quarantine needs fewer.
    for step in 1.. {
        sh(format!("pfc_knob pfc0 kill_at {step}"));
        daemon.ask("quarantine pfc0 3 --yes --for 1ms");
        wait_until("a kill or the release", || {
            daemon.process.status().is_some() || daemon.events().iter().any(|e| e["reason"] == "hold_expired")
        });
        if knob("kill_at") > 0 {
            break;
        }
        daemon.process.wait();
        masks_at_death.push(mask());
        daemon = daemon.restart(&config);
        wait_until("the record to be empty", || {
            !daemon.folder.read("run/quarantine.json").contains("\"id\"")
        });
        assert_eq!(mask(), ORIGINAL, "after a kill at step {step}");
    }
    assert_eq!(knob("reads "), 0, "the counters of an excluded port are never read");
    masks_at_death.dedup();
    assert_eq!(masks_at_death, [ORIGINAL, QUARANTINED, ORIGINAL]);
}

#[test]
fn by_hand_it_asks_and_release_restores_only_its_own_bit_even_with_no_daemon() {
    let _lab = lab();
    let mut daemon = Daemon::start(NO_TRACE);
    assert!(daemon.ask("quarantine pfc0 3 --dry-run").exits(0).stdout.contains("dry run"));
    daemon.ask("quarantine pfc0 3").refuses("nothing was changed");
    daemon.ask("quarantine pfc0 4 --yes").refuses("PFC is already off");
    assert_eq!(knob("pfc_sets"), 0);
    assert!(
        daemon
            .ask("quarantine pfc0 3 --for 1h <<< y")
            .exits(0)
            .stderr
            .contains("interrupts all traffic on pfc0")
    );
    assert_eq!(
        metric(&daemon.metrics(), "nvmelag_pfc_quarantined{interface=\"pfc0\",priority=\"3\"}"),
        Some(1.0)
    );
    daemon.ask("status").exits(1);
    daemon.ask("release pfc0 3").exits(0);
    assert_eq!(
        (mask(), &daemon.next("quarantine_released")["reason"]),
        (ORIGINAL.into(), &"operator".into())
    );

    daemon.ask("quarantine pfc0 3 --yes --for 1h").exits(0);
    daemon.process.stop(Signal::KILL);
    sh("dcb pfc set dev pfc0 prio-pfc 5:off 6:on; ip link set pfc0 down; ip link set pfc0 name renamed");
    sh(format!("echo 'not_a_key = 1' >> {}/config.toml", daemon.folder));
    daemon.ask("release").exits(0);
    sh("ip link set renamed name pfc0");
    assert_eq!(mask(), "3:on 6:on");
    assert_eq!(daemon.ask("release").exits(0).stdout, "Nothing is quarantined.");
}

#[test]
fn each_reason_to_skip_is_told_and_leaves_the_nic_alone() {
    let _lab = Lab::with("pfc_nics; wire 1 pfc0 pfc1; target t $(null_disk a 0); connect tcp 1 t");
    let mut daemon = Daemon::start(&config(""));
    let on = "mode = 'on'\nspare_last_path = false";
    for (reason, settings, before, direction, after) in [
        ("victim", on, "", "rx", ""),
        ("last_path", "mode = 'on'", "", "tx", ""),
        ("firmware_owns_dcbx", on, "dcb dcbx set dev pfc0 ieee", "tx", "dcb dcbx set dev pfc0 host ieee"),
    ] {
        daemon.reload(&config(settings));
        sh(format!("{before}\nstorm pfc0 {direction}"));
        assert_eq!(daemon.next("quarantine_skipped")["reason"], reason);
        sh(format!("calm pfc0 {direction}"));
        daemon.next("storm_ended");
        sh(after);
    }
    assert_eq!(knob("pfc_sets"), 0);
}

#[test]
fn only_reading_back_decides_and_a_failed_restore_is_tried_again() {
    let _lab = lab();
    let mut daemon = Daemon::start(NO_TRACE);
    for (knobs, cause) in [
        ("set_ignored 1 set_errno 22", "Invalid argument"),
        ("set_errno 0", "accepted the change but did not make it"),
    ] {
        sh(format!("pfc_knob pfc0 {knobs}"));
        daemon.ask("quarantine pfc0 3 --yes").refuses(cause);
        daemon.next("quarantine_failed");
        wait_until("nothing to be held", || daemon.ask("status").code == Some(0));
    }
    // As mlx5 can, the driver makes the change and then reports an error.
    sh("pfc_knob pfc0 set_ignored 0 set_errno 5");
    daemon.ask("quarantine pfc0 3 --yes --for 1h").exits(0);
    sh("pfc_knob pfc0 set_ignored 1");
    daemon.ask("release").refuses("dcb pfc set dev pfc0 prio-pfc 3:on");
    sh("pfc_knob pfc0 set_ignored 0");
    assert_eq!(
        (&daemon.next("quarantine_released")["reason"], mask()),
        (&"operator".into(), ORIGINAL.into())
    );
}

#[test]
fn an_agent_that_turns_pfc_back_on_is_not_fought() {
    let _lab = lab();
    let mut daemon = Daemon::start(&config("mode = 'on'\nhold = '1h'"));
    sh("storm pfc0 tx");
    daemon.next("quarantine_applied");
    sh("dcb pfc set dev pfc0 prio-pfc 3:on");
    assert_eq!(daemon.next("quarantine_released")["reason"], "changed_by_others");
    assert_eq!(
        (&daemon.next("quarantine_skipped")["reason"], knob("pfc_sets")),
        (&"changed_by_others".into(), 2)
    );
}

#[test]
fn watching_needs_no_privilege_and_changing_a_nic_needs_cap_net_admin() {
    let _lab = lab();
    sh("storm pfc0 tx; cp $(command -v nvmelag) /run/nvmelag-for-all");
    let nobody = |caps: &str| {
        format!(
            "setpriv --reuid=65534 --regid=65534 --clear-groups --inh-caps={caps} --ambient-caps={caps} /run/nvmelag-for-all"
        )
    };
    run(format!("{} pfc --duration 2s", nobody("-all"))).exits(1);
    let mut daemon = Daemon::start_in(
        Scratch::default(),
        &nobody("-all"),
        "quarantine = { mode = 'on', priorities = [3] }",
    );
    assert!(daemon.next("quarantine_failed")["message"].as_str().unwrap().contains("CAP_NET_ADMIN"));
    assert_eq!(metric(&daemon.metrics(), "nvmelag_source_up{source=\"block\"}"), Some(0.0));
    Daemon::start_in(Scratch::default(), &nobody("-all,+net_admin"), &config("mode = 'on'"))
        .next("quarantine_applied");
    // A module's BTF and tracepoints need no more than the block layer's.
    let traced = run(format!("{} trace --json --duration 1ms", nobody("-all,+bpf,+perfmon"))).exits(0).json();
    assert_eq!(nvmelag_tests::items(&traced["notes"]).len(), usize::from(crate::tracing::avoids_fentry()));
}

#[test]
fn a_daemon_that_was_stopped_knows_who_released_its_quarantine() {
    let _lab = lab();
    let mut daemon = Daemon::start(NO_TRACE);
    daemon.ask("quarantine pfc0 3 --yes --for 1h").exits(0);
    daemon.process.signal(Signal::STOP);
    daemon.ask("release").exits(0);
    assert_eq!(mask(), ORIGINAL);
    daemon.process.signal(Signal::CONT);
    assert_eq!(daemon.next("quarantine_released")["reason"], "operator");
}

#[test]
fn a_hold_waits_for_a_reload_of_its_driver_but_ends_when_the_nic_is_replaced() {
    let _lab = lab();
    let mut daemon = Daemon::start(&config("mode = 'on'\nhold = '1h'"));
    let address = sh("cat /sys/class/net/pfc0/address");
    daemon.ask("quarantine pfc0 3 --yes --for 1h").exits(0);
    sh("rmmod fakepfc");
    daemon.ask("release").refuses("the NIC is not there");
    // A real NIC comes back with its address and its mask. The test NIC is given them unseen.
    daemon.process.signal(Signal::STOP);
    sh(format!("{NICS}; ip link set pfc0 address {address}; dcb pfc set dev pfc0 prio-pfc 3:off 5:on"));
    daemon.process.signal(Signal::CONT);
    assert_eq!(daemon.next("quarantine_released")["reason"], "operator");
    assert_eq!(mask(), ORIGINAL);

    daemon.ask("quarantine pfc0 3 --yes --for 1h").exits(0);
    sh(format!("rmmod fakepfc; {NICS}; storm pfc0 tx"));
    assert_eq!(daemon.next("quarantine_released")["reason"], "stale_record");
    wait_until("the new NIC's quarantine", || daemon.count("quarantine_applied") == 3);
    assert_eq!((mask(), knob("pfc_sets")), (String::new(), 1));
}

#[test]
fn a_storm_on_all_eight_priorities_is_one_change_of_the_port() {
    let _lab = Lab::with(&format!("{NICS}; dcb pfc set dev pfc0 prio-pfc all:on; pfc_knob pfc0 pfc_sets 0"));
    let quarantine = "quarantine = { mode = 'on', priorities = [0, 1, 2, 3, 4, 5, 6, 7], hold = '1h' }";
    let daemon = Daemon::start(&format!("{NO_TRACE}{quarantine}"));
    let rates = |frames: u32, micros: u32| {
        let rate =
            |priority| format!("tx_prio{priority}_pause {frames} tx_prio{priority}_pause_duration {micros}");
        sh(format!("pfc_rate pfc0 {}", (0..8).map(rate).collect::<Vec<_>>().join(" ")));
    };
    rates(7450, 1_000_000);
    wait_until("eight quarantines", || daemon.count("quarantine_applied") == 8);
    assert_eq!((mask(), knob("pfc_sets")), (String::new(), 1));
    rates(0, 0);
    daemon.ask("release").exits(0);
    assert_eq!((mask().matches(":on").count(), knob("pfc_sets")), (8, 2));
}

#[test]
fn of_a_multipath_pair_that_storms_together_one_port_is_spared() {
    // The two test NICs are wired to each other, so each path leaves by one and reaches the target by the other.
    let _lab = Lab::with(
        "pfc_nics; wire 1 pfc0 pfc1; target t $(null_disk a 0); connect tcp 1 t; listen tcp 2 10.0.1.1 t
         nvme connect -t tcp -w 10.0.1.2 -a 10.0.1.1 -s 4420 -n t >&2
         two_paths() { [[ $(echo /sys/block/nvme*c*n1) == *\\ * ]]; }; wait_for two_paths",
    );
    let mut daemon = Daemon::start(&config("mode = 'on'\nhold = '1h'"));
    sh("storm pfc0 tx; storm pfc1 tx");
    let applied = daemon.next("quarantine_applied");
    let skipped = daemon.next("quarantine_skipped");
    assert_eq!(skipped["reason"], "last_path");
    let message = skipped["message"].as_str().unwrap();
    assert!(message.contains("last live path of nvme") && message.contains("in quarantine"), "{message}");
    assert_eq!(mask_of(applied["interface"].as_str().unwrap()), "");
    assert_eq!(mask_of(skipped["interface"].as_str().unwrap()), "3:on");
}

#[test]
fn a_target_keeps_its_last_path_even_through_a_bond_with_a_dead_member() {
    let _lab = Lab::with(
        "pfc_nics; modprobe bonding max_bonds=0; ip link add bond1 type bond mode active-backup miimon 100
         ip link set pfc0 master bond1; ip link set pfc1 master bond1; ip link set bond1 up
         ip addr add 10.0.7.2/24 dev bond1; target t $(null_disk a 0); listen tcp 7 10.0.7.2 t",
    );
    let mut daemon = Daemon::start(&config("mode = 'on'"));
    wait_until("both members to be live", || daemon.ask("quarantine pfc0 3 --dry-run").code == Some(0));
    sh("ip link set pfc1 down; storm pfc0 tx");
    let skipped = daemon.next("quarantine_skipped");
    assert!(skipped["message"].as_str().unwrap().contains("last live path of the served subsystem t"));
    daemon.ask("quarantine pfc0 3 --yes").refuses("--even-last-path");
    assert_eq!(knob("pfc_sets"), 0);
    daemon.ask("quarantine pfc0 3 --yes --even-last-path").exits(0);
}

#[test]
fn a_port_that_has_just_lost_its_link_is_no_other_path() {
    let _lab = Lab::with(
        "pfc_nics; wire 1 pfc0 pfc1; target t $(null_disk a 0); listen tcp 1 10.0.1.1 t; listen tcp 2 10.0.1.2 t",
    );
    let daemon = Daemon::start(&config("mode = 'on'"));
    let dry_run = || daemon.ask("quarantine pfc0 3 --dry-run");
    dry_run().exits(0);
    // The kernel updates `operstate` at most once a second, so after this flap it stays `up` for a while.
    sh("state_is() { [[ $(</sys/class/net/pfc1/operstate) == $1 ]]; }
        pfc_knob pfc1 carrier 0; wait_for state_is down; pfc_knob pfc1 carrier 1; wait_for state_is up
        pfc_knob pfc1 carrier 0");
    dry_run().refuses("last live path of the served subsystem t");
}
