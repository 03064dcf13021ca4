//! What is known of each path: its redundancy, priority, connections and interrupts, and how `-d` finds it.

use nvmelag_tests::{Daemon, Fio, Scratch, Tracer, Value, fio, items, json, number, run, sh, wait_until};

use crate::{Lab, Undo, path_on};

/// The records that a trace has written so far. The last may be cut short.
fn records(tracer: &Tracer) -> Vec<Value> {
    let lines = run(format!("zcat {}", tracer.recording())).stdout;
    lines.lines().filter_map(|line| line.parse().ok()).collect()
}

/// Every value under `key`, at any depth.
fn all_under<'a>(value: &'a Value, key: &str) -> Vec<&'a Value> {
    match value {
        Value::Object(fields) => fields
            .get(key)
            .into_iter()
            .chain(fields.values().flat_map(|inner| all_under(inner, key)))
            .collect(),
        Value::Array(values) => values.iter().flat_map(|inner| all_under(inner, key)).collect(),
        _ => Vec::new(),
    }
}

/// The sum of one of a controller's counters over a trace so far.
fn counted(tracer: &Tracer, controller: &str, counter: &str) -> u64 {
    let records = Value::Array(records(tracer));
    let controllers = all_under(&records, "controllers");
    controllers.iter().filter_map(|all| all[controller]["counters"][counter].as_u64()).sum()
}

fn controller_of(nqn: &str) -> String {
    sh(format!("basename $(dirname $(grep -lx {nqn} /sys/class/nvme/*/subsysnqn))"))
}

/// The names of the disks that `-d` selects for a command.
fn selected(command: &str, selector: &str) -> String {
    let report = run(format!("nvmelag {command} --json -d '{selector}'")).exits(0).json();
    let mut names: Vec<&str> =
        items(&report["devices"]).iter().map(|device| device["name"].as_str().unwrap()).collect();
    names.sort_unstable();
    names.join(" ")
}

#[test]
fn a_path_that_the_kernel_has_deleted_stays_missed_until_it_is_back_or_accepted() {
    const RECONNECT: &str = "ln -s $NVMET/subsystems/t $NVMET/ports/1/subsystems/
        nvme connect -t tcp -w 10.0.1.1 -a 10.0.1.2 -s 4420 -n t -k 600";
    let lab = Lab::with(
        "wire 1; wire 2; target t $(null_disk a 0); connect tcp 1 t -k 600 -c 1 -l 2; connect tcp 2 t -k 600 -l -1",
    );
    let namespace = lab.disks[0].trim_start_matches("/dev/");
    let mut daemon = Daemon::start("");
    let check = |daemon: &Daemon, id: &str| -> Vec<Value> {
        let audit = daemon.ask("check --json --skip tracing-stages").json();
        let is_wanted =
            |check: &&Value| check["id"] == id && !check["subject"].as_str().unwrap().starts_with("nvme0");
        items(&audit["checks"]).iter().filter(is_wanted).map(|check| check["result"].clone()).collect()
    };
    assert_eq!(check(&daemon, "ctrl-loss-tmo"), ["warning", "ok"]);

    sh("drop_path 1 t");
    let lost = daemon.next("redundancy_lost");
    assert_eq!(json!([lost["device"], lost["live_paths"], lost["expected_paths"]]), json!([namespace, 1, 2]));
    wait_until("the controller to be deleted", || daemon.count("path_restored") == 1);
    wait_until("its path to go", || path_on(1).is_empty());
    daemon.process.signal(nvmelag_tests::Signal::TERM);
    let mut daemon = daemon.restart("");
    let lost = daemon.next("redundancy_lost");
    assert_eq!(check(&daemon, "dead-paths"), ["warning"]);
    let status = daemon.ask("status --json").json();
    assert!(items(&status["active"]).iter().any(|event| event["id"] == lost["id"]), "{status:#}");

    sh(RECONNECT);
    let restored = daemon.next("redundancy_restored");
    assert!(restored["id"] == lost["id"] && restored["reason"] == "recovered", "{restored}");

    daemon.reload("[[expect]]\npaths = 2");
    sh(format!("echo 1 > /sys/block/{}/device/delete_controller", path_on(2)));
    daemon.next("redundancy_lost");
    assert_eq!(check(&daemon, "dead-paths"), ["failure"]);
    daemon.reload("[[expect]]\npaths = 1");
    assert_eq!(daemon.next("redundancy_restored")["reason"], "operator");
    assert_eq!(daemon.count("redundancy_lost"), 2);
}

#[test]
fn controllers_that_share_both_addresses_get_only_their_own_retransmits() {
    let lab = Lab::with(
        "wire 1; for n in busy idle; do target $n $(null_disk $n 0); connect tcp 1 $n --keep-alive-tmo=3000; done",
    );
    let busy = controller_of("busy");
    let tracer = Tracer::start("");
    let load = Fio::on_each(&lab.disks[..1], "--bs=64k");
    sh("loss host1 5%");
    wait_until("retransmits", || counted(&tracer, &busy, "tcp_retransmits") >= 5);
    assert_eq!(counted(&tracer, &controller_of("idle"), "tcp_retransmits"), 0);
    sh("loss host1 0");
    load.stop();
}

#[test]
fn a_completion_that_is_found_only_at_the_timeout_is_a_lost_interrupt() {
    let lab = Lab::with("echo $GUEST_DISK");
    let disk = &lab.disks[0];
    let timeout = format!("/sys/block/{}/queue/io_timeout", disk.trim_start_matches("/dev/"));
    // Writes the high byte of the MSI-X capability's control word, in which 0x40 masks every vector.
    let msix = |byte: &str| {
        format!(
            "c=/sys/class/nvme/nvme0/device/config; at() {{ od -An -tu1 -j$1 -N1 $c; }}
             p=$(($(at 52))); while (($(at $p) != 17)); do p=$(($(at $((p + 1))))); done
             printf '{byte}' | dd of=$c bs=1 seek=$((p + 3)) conv=notrunc status=none"
        )
    };
    let _undo = Undo(format!("{}; echo 30000 > {timeout}", msix("\\x80")));
    sh(format!("echo 3000 > {timeout}"));
    let tracer = Tracer::start("");
    sh(msix("\\xc0"));
    let job = fio(disk, "--number_ios=1");
    sh(msix("\\x80"));
    assert!(number(&job["read"]["lat_ns"]["max"]) >= 2.9e9, "{job}");
    tracer.wait_for_intervals(2);
    assert_eq!(counted(&tracer, "nvme0", "lost_interrupts"), 1);
    let records = Value::Array(records(&tracer));
    assert!(all_under(&records, "io_timeout_ns").contains(&&json!(3_000_000_000_u64)));
    assert!(all_under(&records, "oldest").iter().any(|waiting| waiting["op"] == "read"));
}

#[test]
fn a_paths_priority_is_given_only_where_it_can_be_known() {
    let _lab = Lab::with(
        "pfc_nics; wire 1 pfc0 pfc1; soft_roce pfc0 pfc1; modprobe rdma_cm; dcb app replace dev pfc0 dscp-prio 26:3 40:5
         mkdir /sys/kernel/config/rdma_cm/rxe_pfc0; echo 106 > /sys/kernel/config/rdma_cm/rxe_pfc0/ports/1/default_roce_tos
         target a $(null_disk a 0); connect tcp 1 a -k 600 --tos 160
         target b $(null_disk b 0); listen rdma 2 10.0.1.2 b; modprobe nvme-rdma
         nvme connect -t rdma -w 10.0.1.1 -a 10.0.1.2 -s 4420 -n b -k 600 -i 1; wait_for disk_of b",
    );
    let tracer = Tracer::start("--totals-only -d pfc0");
    let wait_for_priorities = |expected: Value| {
        wait_until("the priorities", || {
            tracer.wait_for_intervals(1);
            let report = run(format!("nvmelag report --json {}", tracer.recording())).exits(0).json();
            let of = |nqn| items(&report["devices"]).iter().find(|device| device["nqn"] == nqn).unwrap();
            json!([of("a")["priority"], of("b")["priority"]]) == expected
        });
    };
    wait_for_priorities(json!([5, 3]));
    // Now `nvme connect --tos` could have put the RDMA path on another lossless priority.
    sh("dcb pfc set dev pfc0 prio-pfc 5:on");
    wait_for_priorities(json!([5, null]));
}

#[test]
fn a_disk_is_selected_by_nqn_address_interface_mount_point_or_glob() {
    let folder = Scratch::default();
    let lab = Lab::with(&format!(
        "wire 1; wire 2; target nqn.test:a $(null_disk a 0 memory_backed=1); a=$(connect tcp 1 nqn.test:a -k 600)
         dmsetup --noudevsync create volume --table \"0 16384 linear $a 0\"; mkfs.ext4 -q /dev/dm-0
         mkdir '{folder}/my db'; mount /dev/dm-0 '{folder}/my db'; ln -s 'my db/lost+found' {folder}/link; echo $a"
    ));
    let _undo = Undo(format!(
        "dmsetup --noudevsync resume volume; umount '{folder}/my db'; dmsetup --noudevsync remove volume"
    ));
    let first = path_on(1);
    let mut tracer = Tracer::start("--totals-only -d 'nqn.test:*'");
    sh("connect tcp 2 nqn.test:a -k 600");
    wait_until("the second path", || !path_on(2).is_empty());
    let second = path_on(2);
    tracer.wait_for_intervals(3);
    tracer.stop();

    let reported = |selector: &str| selected(&format!("report {}", tracer.recording()), selector);
    let both = format!("{first} {second}");
    assert_eq!(reported(&format!("{folder}/my db/")), both);
    assert_eq!(reported(&lab.disks[0]), both);
    assert_eq!(reported("10.0.2.2:4420"), second);
    assert_eq!(reported("host1"), first);

    let traced = |selector: &str| selected("trace --totals-only --duration 100ms", selector);
    assert_eq!(traced(&format!("{folder}/link")), both);
    sh("dmsetup --noudevsync suspend --nolockfs volume");
    assert_eq!(traced(&format!("{folder}/my db")), both);
    run("nvmelag trace -d /proc/sys").refuses("lies on no disk");
    run(format!("nvmelag trace -d {folder}/no-such")).refuses("NQNs nqn.");
}
