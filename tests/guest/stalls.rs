//! Stuck I/O, while it is stuck.

use nvmelag_tests::{
    Daemon, Fio, Tracer, Value, device, disk_stat, fio, number, sh, wait_for_reads, wait_until,
};

use crate::{Lab, path_on};

#[test]
fn a_stalled_wire_is_reported_before_it_ends_and_its_request_is_the_slowest() {
    let lab = Lab::with("wire 1; target t $(null_disk a 0); connect tcp 1 t --keep-alive-tmo=600");
    let path = path_on(1);
    // On a busy machine the wire stays held for longer than the 30 s after which the kernel resets it.
    sh(format!("echo 600000 > /sys/block/{path}/queue/io_timeout"));
    let mut daemon = Daemon::start("trace.stall = '2s'");
    let mut tracer = Tracer::start("--slow 900ms");
    let load = Fio::start(&lab.disks[0], &path, "");
    wait_for_reads(&path, 200);
    tracer.wait_for_intervals(3);
    assert_eq!(daemon.count("io_stalled"), 0);

    sh("hold host1");
    let stalled = daemon.next("io_stalled");
    assert!(stalled["device"] == path && number(&stalled["age_ns"]) >= 2e9, "{stalled}");
    daemon.wait_for_metric(
        &format!("nvmelag_queue_oldest_inflight_seconds{{device=\"{path}\",queue=\"{}\"}}", stalled["queue"]),
        |age| age >= 3.0,
    );
    daemon.ask("status").exits(1);
    // One that starts now has never seen the request.
    let late = Tracer::start("");
    late.process.wait_for_log(&format!("I/O on {path} is stalled"));
    sh("release host1");

    let resumed = daemon.next("io_resumed");
    assert!(resumed["id"] == stalled["id"] && resumed["reason"] == "recovered", "{resumed}");
    // A request to the target's disk may have been slow before it.
    let is_told = |line: &str| line.contains("read 4 KiB success") && line.contains("device (wire+target)");
    wait_until("the slow request's line", || tracer.process.stderr().lines().any(is_told));
    load.stop();
    let report = tracer.stop();
    let slowest = &report["slowest"][0];
    assert!(slowest["device"] == path && number(&slowest["stages_ns"]["device"]) >= 3e9, "{slowest}");
    assert!(
        slowest["queue"] == stalled["queue"]
            && slowest["submit_cpu"] == slowest["queue"]
            && number(&slowest["complete_cpu"]) < 4.0
    );
    assert!(
        number(&report["slowest"][1]["total_ns"]) < 2e9
            && number(&device(&report, &path)["oldest_inflight_ns"]) >= 2e9
    );

    // On a busy machine, a spike before the stall has a recording of its own.
    let mut saved = daemon.next("recording_saved");
    while !saved["message"].to_string().contains("io_stalled") {
        saved = daemon.next("recording_saved");
    }
    assert!(daemon.ask(&format!("report {}", saved["path"])).exits(0).stdout.contains("is stalled"));
    assert!(daemon.ask("status --json").exits(0).json()["recordings"].to_string().contains("io_stalled"));
}

#[test]
fn a_namespace_with_no_path_is_stalled_though_it_holds_no_request() {
    let lab = Lab::with("wire 1; target t $(null_disk a 0); connect tcp 1 t --reconnect-delay=1");
    let path = path_on(1);
    let mut daemon = Daemon::start("");
    sh("drop_path 1 t");
    assert_eq!(daemon.next("path_lost")["device"], path);
    let load = Fio::on_each(&lab.disks, "");
    let stalled = daemon.next_of("io_stalled", &lab.disks[0]);
    assert_eq!(disk_stat(&path)[8], 0);
    daemon.wait_for_metric("nvmelag_controller_state{controller=\"nvme1\",state=\"connecting\"}", |is_in| {
        is_in == 1.0
    });
    sh("ln -s $NVMET/subsystems/t $NVMET/ports/1/subsystems/");
    assert_eq!(daemon.end_of("io_resumed", &stalled)["reason"], "recovered");
    daemon.wait_for_metric("nvmelag_controller_reconnects_total{controller=\"nvme1\"}", |count| count == 1.0);
    wait_for_reads(&path, 10);
    load.stop();
}

/// The longest wait that fio saw for `op`, in seconds.
fn longest(job: &Value, op: &str) -> f64 {
    number(&job[op]["lat_ns"]["max"]) / 1e9
}

/// Runs an outage whose request is parked where the probes cannot see it, with fio as the witness.
fn assert_one_stall(daemon: &mut Daemon, disk: &str, fault: impl FnOnce(&mut Daemon), repair: &str) {
    let load = Fio::start(disk, &path_on(1), "--rate_iops=50");
    let before = daemon.count("io_resumed");
    fault(daemon);
    let stalled = daemon.next("io_stalled");
    // A controller is down from the start of its reset, and gives its requests up later.
    wait_until("the request to be parked", || disk_stat(&path_on(1))[8] == 0);
    // Longer than the calm that would end a stall.
    let tracer = Tracer::start("");
    tracer.wait_for_intervals(4);
    assert_eq!((disk_stat(&path_on(1))[8], daemon.count("io_resumed")), (0, before));
    sh(repair);
    let resumed = daemon.next("io_resumed");
    assert!(resumed["id"] == stalled["id"] && resumed["reason"] == "recovered", "{resumed}");
    assert_eq!(daemon.count("io_stalled"), before + 1);
    let witnessed = longest(&load.stop(), "read");
    // States are read once a second, at either end.
    let error = (number(&resumed["duration_seconds"]) - witnessed).abs();
    assert!(error < 2.0 + witnessed / 10.0, "fio waited {witnessed} s: {resumed}");
}

#[test]
fn an_outage_that_parks_its_request_is_one_stall_of_the_length_that_fio_saw() {
    const ANA: &str = "$NVMET/ports/1/ana_groups/1/ana_state";
    let lab = Lab::with("wire 1; target t $(null_disk a 0); connect tcp 1 t -k 6 -c 1");
    let mut daemon = Daemon::start("trace.stall = '2s'");
    let close_ana = |_: &mut Daemon| drop(sh(format!("echo inaccessible > {ANA}")));
    assert_one_stall(&mut daemon, &lab.disks[0], close_ana, &format!("echo optimized > {ANA}"));
    let outlast_keep_alive = |daemon: &mut Daemon| {
        sh("loss host1 100%");
        daemon.next("path_lost");
    };
    assert_one_stall(&mut daemon, &lab.disks[0], outlast_keep_alive, "loss host1 0");
}

#[test]
fn a_run_of_slow_discards_is_one_stall_that_names_them() {
    let lab = Lab::with(
        "a=$(null_disk a 0 memory_backed=1 discard=1); modprobe dm-delay
         dmsetup --noudevsync create slow --table \"0 2097152 delay $a 0 0 $a 0 1500\"
         wire 1; target t /dev/dm-0; connect tcp 1 t --keep-alive-tmo=600",
    );
    let mut daemon = Daemon::start(&format!("trace.devices = ['{}']", path_on(1)));
    let job = fio(&lab.disks[0], "--rw=randtrim --ioengine=psync --number_ios=4 --thinktime=1s");
    assert!(longest(&job, "trim") >= 1.4, "{job}");
    let stalled = daemon.next("io_stalled");
    assert!(stalled["message"].as_str().unwrap().contains("a discard request"), "{stalled}");
    let resumed = daemon.next("io_resumed");
    assert!(number(&resumed["duration_seconds"]) >= 6.0, "{resumed}");
    assert_eq!(daemon.count("io_stalled"), 1);
}

#[test]
fn a_deep_queue_that_moves_is_no_stall_though_each_request_takes_seconds() {
    // One request at a time, 5 ms each: the last of 480 waits for 2.4 s.
    let lab = Lab::with("null_disk slow 5000000 submit_queues=1 hw_queue_depth=1; echo mq-deadline >/sys/block/slow/queue/scheduler
        echo 512 >/sys/block/slow/queue/nr_requests; echo 2 >/sys/block/slow/queue/nomerges");
    // If the guest stands still during a run, the queue has really stalled.
    nvmelag_tests::wait_until("a run without a stall", || {
        let daemon = Daemon::start("trace.devices = ['slow']");
        let witness = fio(&lab.disks[0], "--rw=read --iodepth=480 --number_ios=1500");
        assert!(number(&witness["read"]["clat_ns"]["max"]) > 2e9, "{witness}");
        daemon.count("io_stalled") == 0
    });
}
