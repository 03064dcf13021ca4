//! Disks, modules and NICs come and go under a running daemon.

use nvmelag_tests::{Background, Daemon, fio, metric, sh, wait_for_reads, wait_until};

use crate::{Lab, NO_TRACE, path_on};

#[test]
fn modules_are_attached_when_they_have_devices_and_let_go_when_they_have_none() {
    const UNLOAD: &str = "unload nvme_tcp nvmet ib_core";
    drop(Lab::with(UNLOAD));
    let daemon = Daemon::start(crate::FULL);
    assert_eq!(metric(&daemon.metrics(), "nvmelag_source_up{source=\"target\"}"), None);
    let lab = Lab::with(
        "wire 1; soft_roce host1 target1; target $'a\"b\\e[2J\\xff' $(null_disk a 0); connect rdma 1 $'a\"b\\e[2J\\xff'",
    );
    for source in ["target", "rdma", "rdma_cm"] {
        daemon.wait_for_metric(&format!("nvmelag_source_up{{source=\"{source}\"}}"), |is_up| is_up == 1.0);
    }
    let before = metric(&daemon.metrics(), "nvmelag_target_duration_seconds_count").unwrap_or(0.0);
    fio(&lab.disks[0], "--number_ios=50");
    daemon
        .wait_for_metric("nvmelag_target_duration_seconds_count{nqn=\"a\\\"b\u{1b}[2J\u{fffd}\"", |count| {
            count >= before + 50.0
        });
    daemon
        .wait_for_metric("nvmelag_rdma_wakeup_seconds_count{rdma_device=\"rxe_host1\"", |count| count > 0.0);
    assert!(
        daemon.metrics().contains(&format!(
            "nvmelag_device_port_info{{device=\"{}\",interface=\"host1\"}} 1",
            path_on(1)
        ))
    );
    let text = daemon.ask("report --since 10m").exits(0).stdout;
    assert!(text.contains("a\"b\\u{1b}[2J") && !text.contains('\u{1b}'), "{text}");
    assert!(daemon.ask("report --html -").exits(0).stdout.contains("a&quot;b\\u{1b}[2J"));
    sh(format!("promtool check metrics < {}", daemon.folder.write("metrics", daemon.metrics())));
    drop(lab);
    sh(UNLOAD);
}

fn churn(cycles: u32) {
    let _lab =
        Lab::with("wire 1; target t $(null_disk a 0); connect tcp 1 t; nvme disconnect -n t >/dev/null");
    let daemon = Daemon::start("recorder.keep = '5s'");
    let has_path = || daemon.metrics().contains("nvmelag_path_info{");
    let cycle = || {
        let disk =
            sh("nvme connect -t tcp -w 10.0.1.1 -a 10.0.1.2 -s 4420 -n t >/dev/null; wait_for disk_of t");
        let _load = Background::start(format!("dd if={disk} of=/dev/null iflag=direct bs=4k"));
        wait_for_reads(&path_on(1), 50);
        wait_until("the path to be seen", has_path);
        sh("nvme disconnect -n t");
    };
    // The first cycle attaches the target's probes, which then stay.
    cycle();
    daemon.wait_for_metric("nvmelag_source_up{source=\"target\"}", |is_up| is_up == 1.0);
    let warm = daemon.held();
    for _ in 1..cycles {
        cycle();
    }
    wait_until("the path to be forgotten", || !has_path());
    wait_until(&format!("the daemon to hold no more than {warm:?}"), || daemon.held().is_within(warm));
    assert_eq!(
        metric(&daemon.metrics(), "nvmelag_trace_overflows_total{kind=\"histograms_full\"}"),
        Some(0.0)
    );
    assert!(daemon.http("GET /healthz").starts_with("HTTP/1.1 200"));
}

#[test]
fn connects_and_disconnects_under_load_leave_the_daemon_flat() {
    churn(10);
}

#[test]
#[ignore = "a soak: cargo xtask test soak"]
fn a_hundred_connects_and_disconnects_leave_the_daemon_flat() {
    churn(100);
}

#[test]
fn a_nic_may_be_added_renamed_removed_and_added_again() {
    let (_lab, mut daemon) = (Lab::with(""), Daemon::start(NO_TRACE));
    sh("pfc_nics; ip link set pfc0 up; storm pfc0 tx");
    assert_eq!(daemon.next("storm_started")["interface"], "pfc0");
    sh("ip link set pfc0 down; ip link set pfc0 name renamed up");
    assert_ne!(daemon.next("storm_ended")["reason"], "recovered");
    assert_eq!(daemon.next("storm_started")["interface"], "renamed");
    sh("rmmod fakepfc");
    assert_ne!(daemon.next("storm_ended")["reason"], "recovered");
    wait_until("its series to go", || !daemon.metrics().contains("interface=\"renamed\""));
    sh("pfc_nics; ip link set pfc0 up; storm pfc0 rx");
    assert_eq!(daemon.next("storm_started")["role"], "victim");
}
