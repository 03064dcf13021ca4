//! RDMA from user space, made with perftest over soft-RoCE.

use nvmelag_tests::{Background, Daemon, Host, Scratch, Value, items, run, sh, wait_for, wait_until};

use crate::{Lab, Undo, pfc_is_on};

/// The client runs in a cgroup that is named as a Slurm job's is.
const JOB: &str = "/sys/fs/cgroup/system.slice/slurmstepd.scope/job_42";
const PERFTEST: &str = "nice ib_write_bw --rdma_cm --size=64 --CPU-freq --tx-depth=1 --duration=1000";

#[test]
fn a_job_on_storage_s_priority_is_named_by_pfc_by_check_and_in_a_storm() {
    let prepare = "join_segment; soft_roce pfc0; modprobe -a rdma_ucm ib_uverbs";
    let _lab = Lab::with(&format!(
        "add_hosts peer; {prepare}; on peer '{prepare}; target r $(null_disk a 0); export_target rdma r'
         dcb app replace dev pfc0 dscp-prio 26:3; pfc_knob pfc0 traffic_prio 3; mkdir -p {JOB} /sys/kernel/config/rdma_cm/rxe_pfc0
         echo 106 >/sys/kernel/config/rdma_cm/rxe_pfc0/ports/1/default_roce_tos
         connect_to peer rdma r --keep-alive-tmo=600 -i 1"
    ));
    let _cgroups = Undo(format!("wait_for rmdir {JOB}; rmdir $(dirname {JOB}) /sys/fs/cgroup/system.slice"));
    let mut daemon = Daemon::start("trace.detail = 'totals'");
    let peer = Host::named("peer");
    let _server = Background::start_on(peer, PERFTEST);
    peer.sh("listens() { rdma resource show cm_id | grep -q ib_write_bw; }; wait_for listens");
    let client =
        Background::start(format!("sh -c 'echo $$ >{JOB}/cgroup.procs; exec {PERFTEST} {}'", peer.address()));

    let user = wait_for("the job's priority", || {
        let users = run("nvmelag pfc -i pfc0 --json").json()["ports"][0]["users"].clone();
        items(&users).first().filter(|user| user["priority"] == 3).cloned()
    });
    let witness = sh("rdma resource show qp link rxe_pfc0").matches(&format!("pid {} ", client.id())).count();
    assert!(user["pid"] == client.id() && user["queue_pairs"] == witness, "{user}");
    assert!(user["comm"] == "ib_write_bw" && user["name"] == "job 42", "{user}");
    let audit = run("nvmelag check -i pfc0 --json --skip tracing-stages").json();
    let shared = items(&audit["checks"]).iter().find(|check| check["id"] == "shared-priority").unwrap();
    assert!(
        shared["result"] == "warning" && shared["message"].to_string().contains("priority 3 with job 42"),
        "{shared}"
    );

    client.signal(nvmelag_tests::Signal::STOP);
    sh("pfc_knob pfc0 traffic_prio 8; storm pfc0 rx");
    daemon.next("storm_started");
    let incidents = wait_for("the job in the incident", || {
        Some(daemon.ask("report --json").json()["incidents"].to_string()).filter(|all| all.contains("job 42"))
    });
    assert!(
        incidents.contains("on the paused priority: job 42") && !incidents.contains("ib_write"),
        "{incidents}"
    );
}

/// The programs only have SPDK's name, and no RPC socket.
#[test]
fn a_quarantine_spares_the_port_of_a_user_space_target_and_its_drive_stays_in_status() {
    let _lab = Lab::with(
        "pfc_nics; wire 1 pfc0 pfc1; soft_roce pfc0; modprobe -a rdma_ucm ib_uverbs uio_pci_generic",
    );
    let folder = Scratch::default();
    let mut daemon = Daemon::start("trace.enabled = false\nquarantine = { mode = 'on', priorities = [3] }");
    for (program, arguments, tool) in [
        ("socat", "TCP-LISTEN:4421,bind=10.0.1.1 PIPE", "ss -tlnp"),
        ("ib_write_bw", "--rdma_cm -d rxe_pfc0", "rdma resource show cm_id"),
    ] {
        sh(format!("cp -f $(command -v {program}) {folder}/reactor_0"));
        let _target = Background::start(format!("{folder}/reactor_0 {arguments}"));
        wait_until("the listener", || sh(tool).contains("reactor_0"));
        sh("storm pfc0 tx");
        let skipped = daemon.next("quarantine_skipped");
        assert!(skipped["message"].to_string().contains("user-space target") && pfc_is_on(), "{skipped}");
        sh("calm pfc0 tx");
        daemon.next("storm_ended");
    }
    sh("storm pfc0 tx");
    daemon.next("quarantine_applied");

    let _drive =
        Undo("qemu device_del taken; wait_for test ! -e /sys/bus/pci/drivers/uio_pci_generic/0000:01:00.0");
    sh("qemu device_add nvme,id=taken,serial=taken,bus=spare; cd /sys/bus/pci; wait_for test -e drivers/nvme/0000:01:00.0
        echo uio_pci_generic >devices/0000:01:00.0/driver_override; for file in drivers/nvme/unbind drivers_probe; do echo 0000:01:00.0 >$file; done");
    let drives: Value = daemon.ask("status --json").json()["untraced_drives"].clone();
    assert_eq!(drives, nvmelag_tests::json!([{"address": "0000:01:00.0", "driver": "uio_pci_generic"}]));
}
