//! Counts and stages, against fio and the kernel's own statistics.

use nvmelag_tests::{
    Background, Daemon, Fio, Signal, Tracer, Value, device, disk_stat, fio, items, json, number, run, sh,
    trace, wait_for_reads, wait_until,
};

use crate::sampling::ClosedGate;
use crate::{Lab, path_on};

const MS: f64 = 1e6;

/// Whether this kernel is one on which nvmelag uses no fentry. Of those that the tests boot, that is Linux 6.1.
pub fn avoids_fentry() -> bool {
    sh("uname -r").starts_with("6.1.")
}

fn mean(summary: &Value) -> f64 {
    number(&summary["mean_ns"])
}

#[track_caller]
fn assert_all_measured(device: &Value, count: u64) {
    assert_eq!([&device["count"], &device["errors"], &device["unmeasured"]], [count, 0, 0], "{device:#}");
}

/// fio's time for a request contains the kernel's, however slow the machine is. Their clocks may differ a little.
#[track_caller]
fn assert_within_fio(device: &Value, witness: &Value) {
    let seen_by_fio = number(&witness["read"]["lat_ns"]["mean"]);
    assert!(mean(&device["total"]) <= 1.01 * seen_by_fio, "fio saw {seen_by_fio} ns: {device:#}");
}

#[test]
fn on_every_transport_stages_add_up_and_injected_latency_is_device_time() {
    let lab = Lab::with(
        "echo $GUEST_SLOW_DISK
         wire 1; target t $(null_disk a 0); connect tcp 1 t; delay host1 20ms
         wire 2; soft_roce host2 target2; target r $(null_disk b 20000000); connect rdma 2 r",
    );
    let (report, witnesses) = trace("", || {
        lab.disks.iter().map(|disk| fio(disk, "--size=512m --number_ios=60")).collect::<Vec<_>>()
    });
    let (notes, avoids_fentry) = (report["notes"].to_string(), avoids_fentry());
    assert!(!notes.contains("cannot attach") && notes.contains("fentry") == avoids_fentry, "{notes}");
    for ((disk, witness), transport) in lab.disks.iter().zip(witnesses).zip(["pcie", "tcp", "rdma"]) {
        let traced = device(&report, disk);
        assert_all_measured(traced, witness["read"]["total_ios"].as_u64().unwrap());
        assert_eq!(
            (&traced["transport"], &traced["ops"]["read"]["bytes"]),
            (&json!(transport), &witness["read"]["io_bytes"])
        );
        let mut stages = ["submit", "driver", "device"].map(|stage| mean(&traced["stages"][stage])).to_vec();
        let completion = &traced["stages"]["completion"];
        assert_eq!(completion.is_null(), avoids_fentry && transport != "pcie", "{traced:#}");
        stages.extend(completion["mean_ns"].as_f64());
        assert!((stages.iter().sum::<f64>() / mean(&traced["total"]) - 1.0).abs() < 0.01, "{traced:#}");
        assert!(stages[2] >= 20.0 * MS, "{stages:?}");
        assert_within_fio(traced, &witness);
        assert_eq!(items(&traced["queues"]).iter().map(|queue| number(&queue["count"])).sum::<f64>(), 60.0);
    }
    let path = device(&report, &lab.disks[2]);
    assert_eq!(path["name"], path_on(2));
    assert_eq!(
        [&path["nqn"], &path["nsid"], &path["interface"], &path["ports"]],
        [&json!("r"), &json!(1), &json!("host2"), &json!(["host2"])]
    );
    assert!(path["address"].as_str().unwrap().contains("traddr=10.0.2.2"));
    let context = &report["context"];
    assert_eq!(context["controllers"][path["controller"].as_str().unwrap()]["state"], "live");
    assert_eq!(
        context["rdma_ports"]["rxe_host2/1"]["counters"].get("cnp_sent"),
        None,
        "soft-RoCE has no such counter"
    );
}

#[test]
fn the_target_sees_its_disk_and_the_initiator_sees_the_wire_too() {
    let lab = Lab::with(
        "wire 1; soft_roce host1 target1; target r $(null_disk b 5000000); connect rdma 1 r; delay host1 10ms",
    );
    let (report, witness) = trace("", || {
        let witness = fio(&lab.disks[0], "--number_ios=200");
        run(format!("nvme read {} --start-block=9000000 --data-size=512", lab.disks[0])).exits(1);
        sh("nvme disconnect -n r");
        witness
    });
    let (target, initiator) = (&report["targets"][0], device(&report, &lab.disks[0]));
    assert_eq!(
        [&target["nqn"], &target["count"], &target["errors"]],
        [&json!("r"), &json!(200), &json!(1)],
        "{target:#}"
    );
    let served = mean(&target["total"]);
    assert!(served >= 5.0 * MS, "{target:#}");
    assert!(mean(&initiator["total"]) - served >= 10.0 * MS, "{served} ns of {initiator:#}");
    assert_within_fio(initiator, &witness);
    for (name, context) in [("rxe_host1", "softirq"), ("rxe_target1", "workqueue")] {
        let own = || {
            items(&report["rdma"])
                .iter()
                .filter(|vector| vector["device"] == name)
                .map(|vector| &vector["contexts"][context])
        };
        assert!(
            own().filter_map(|each| each["wakeup"]["count"].as_u64()).sum::<u64>() >= 150,
            "{:#}",
            report["rdma"]
        );
        assert!(
            own().filter_map(|each| each["completions"].as_u64()).sum::<u64>() >= 400,
            "{:#}",
            report["rdma"]
        );
    }
    assert!(number(&report["context"]["connection_events"]["local_disconnect"]) > 0.0);
}

#[test]
fn only_the_delayed_path_is_slow_and_a_failover_is_no_success() {
    let lab = Lab::with(
        "wire 1; wire 2; target t $(null_disk a 0); connect tcp 1 t; connect tcp 2 t --keep-alive-tmo=600
         echo round-robin | tee /sys/class/nvme-subsystem/*/iopolicy >/dev/null; delay host2 100ms",
    );
    let [fast, slow] = [1, 2].map(path_on);
    let (report, witness) = trace(&format!("-d {}", lab.disks[0]), || {
        let load = Fio::start(&lab.disks[0], &fast, "--iodepth=4");
        wait_for_reads(&slow, 60);
        sh("hold host2");
        wait_until("all requests to be on the held path", || disk_stat(&slow)[8] == 4);
        let mut reset = Background::start(format!("tee /sys/block/{slow}/device/reset_controller <<< 1"));
        wait_for_reads(&fast, 100);
        sh("release host2");
        reset.wait();
        load.stop()
    });
    let [fast, slow] = [&fast, &slow].map(|name| device(&report, name));
    assert!(
        number(&slow["total"]["p50_ns"]) > 97.0 * MS && number(&fast["total"]["p50_ns"]) < 50.0 * MS,
        "{report:#}"
    );
    assert!(number(&slow["failovers"]) >= 4.0 && slow["failed"]["count"] == slow["failovers"], "{slow:#}");
    assert_eq!(number(&fast["count"]) + number(&slow["count"]), number(&witness["read"]["total_ios"]));
    assert_eq!((items(&report["devices"]).len(), &slow["errors"]), (2, &json!(0)));
}

#[test]
fn merges_requeues_and_polling_leave_one_sample_for_each_request() {
    let lab = Lab::with(
        "null_disk merged 1000000 hw_queue_depth=2; echo mq-deadline > /sys/block/merged/queue/scheduler
         echo 128 > /sys/block/merged/queue/nr_requests; null_disk throttled 0 mbps=2; null_disk polled 0 poll_queues=1",
    );
    let scanned = disk_stat("throttled")[0];
    let (report, ()) = trace("", || {
        fio(&lab.disks[0], "--rw=randwrite --iodepth=64 --iodepth_batch=16 --size=256k --loops=10");
        fio(&lab.disks[1], "--bs=16k --iodepth=8 --iodepth_batch=8 --number_ios=100");
        fio(&lab.disks[2], "--ioengine=io_uring --hipri --iodepth=8 --size=2000k");
    });
    let [merged, throttled, polled] = ["merged", "throttled", "polled"].map(|name| device(&report, name));
    assert!(disk_stat("merged")[5] > 0, "nothing was merged");
    assert_all_measured(merged, disk_stat("merged")[4]);
    assert_eq!(merged["ops"]["write"]["bytes"], 10 * 256 * 1024);
    assert_all_measured(throttled, disk_stat("throttled")[0] - scanned);
    assert!(number(&throttled["requeues"]) > 0.0 && throttled["retries"] == 0, "{throttled:#}");
    assert_eq!(throttled["sizes"]["4K-32K"]["count"], throttled["count"]);
    assert_all_measured(polled, 500);
    assert_eq!(polled["queues"][0]["queue"], 4, "the poll queue follows the four others");
}

#[test]
fn flushes_discards_passthrough_and_retries_get_their_own_names() {
    let lab = Lab::with("echo $GUEST_DISK $GUEST_SLOW_DISK");
    let (disk, bad) = (&lab.disks[0], &lab.disks[1]);
    let before = disk_stat(disk);
    let (report, ()) = trace("-d nvme0", || {
        fio(disk, "--rw=write --ioengine=psync --fsync=1 --size=80k");
        sh(format!(
            "blkdiscard -f --length=1M {disk}; blkdiscard -fz --length=4096 {disk}; nvme read {disk} --data-size=512 >/dev/null"
        ));
        run(format!("dd if={bad} of=/dev/null iflag=direct bs=512 skip=2000000 count=1")).exits(1);
    });
    let (traced, flushes) = (device(&report, disk), disk_stat(disk)[15] - before[15]);
    let counts = ["write", "flush", "discard", "other"].map(|op| &traced["ops"][op]["count"]);
    assert!(flushes >= 19);
    assert_eq!(
        (counts, &traced["unmeasured"]),
        ([&json!(20), &json!(flushes), &json!(1), &json!(1)], &json!(0))
    );
    // The kernel's statistics leave out the passthrough read, but have any by blkdiscard.
    assert!(
        (0.0..=1.0)
            .contains(&(number(&traced["ops"]["read"]["count"]) - (disk_stat(disk)[0] - before[0]) as f64))
    );
    assert!(number(&traced["ops"]["read"]["bytes"]) % 4096.0 == 512.0, "{:#}", traced["ops"]);
    let failed = device(&report, bad);
    assert_eq!(
        [&failed["count"], &failed["errors"], &failed["retries"], &failed["failed"]["count"]],
        [0, 1, 5, 1],
        "{failed:#}"
    );
    assert_eq!(failed["statuses"], json!({"unrecovered_read_error": 6}));
}

#[test]
fn a_request_counts_once_under_a_stacked_device_and_once_on_each_side_of_a_local_target() {
    let lab = Lab::with(
        "modprobe dm-mod; dmsetup --noudevsync create top --table \"0 2097152 linear $GUEST_DISK 0\"
         echo $GUEST_DISK; wire 1; target t /dev/dm-0; connect tcp 1 t",
    );
    let (report, _) =
        trace("", || [fio("/dev/dm-0", "--number_ios=70"), fio(&lab.disks[1], "--number_ios=30")]);
    assert_all_measured(device(&report, &lab.disks[0]), 100);
    assert_all_measured(device(&report, &lab.disks[1]), 30);
    assert_eq!(report["targets"][0]["count"], 30);
    assert_eq!(items(&report["devices"]).iter().map(|each| number(&each["count"])).sum::<f64>(), 130.0);
}

#[test]
fn totals_only_counts_the_same_and_says_what_it_cannot_know() {
    let lab =
        Lab::with("null_disk timed 5000000; null_disk untimed 0; echo 0 > /sys/block/untimed/queue/iostats");
    let (report, ()) =
        trace("--totals-only", || lab.disks.iter().for_each(|disk| drop(fio(disk, "--number_ios=50"))));
    let timed = device(&report, "timed");
    assert!(timed["count"] == 50 && number(&timed["total"]["p50_ns"]) > 4.8 * MS, "{timed:#}");
    assert!(
        [&timed["stages"]["device"], &timed["unmeasured"], &timed["oldest_inflight_ns"]]
            .iter()
            .all(|value| value.is_null())
    );
    assert!(
        report["notes"].to_string().contains("50 requests on untimed could not be timed"),
        "{:#}",
        report["notes"]
    );
}

#[test]
fn dm_multipath_counts_a_failover_only_when_a_path_fails_and_on_that_path() {
    let lab = Lab::with(
        "echo $GUEST_DISK; null_disk bad 0 badblocks=+0-99; null_disk spare 0; modprobe -a dm-multipath dm-round-robin
         group() { echo \"round-robin 0 1 1 $1 1\"; }
         dmsetup --noudevsync create healthy --table \"0 2097152 multipath 0 0 1 1 $(group $GUEST_DISK)\"
         dmsetup --noudevsync create failing --table \"0 2097152 multipath 0 0 2 1 $(group /dev/bad) $(group /dev/spare)\"",
    );
    let mut totals_only = Tracer::start("--totals-only");
    let (report, ()) = trace("", || {
        fio("/dev/dm-0", "--number_ios=60 --iodepth=4 --rw=randrw --bs=64k");
        fio("/dev/dm-1", "--number_ios=40 --rw=read");
    });
    for report in [&report, &totals_only.stop()] {
        let counts = |disk| ["count", "failovers", "errors"].map(|key| number(&device(report, disk)[key]));
        let about = format!("{} with {}", report["detail"], report["blind_spots"]);
        assert_eq!([counts("dm-0"), counts(&lab.disks[0])], [[60.0, 0.0, 0.0]; 2], "{about}");
        assert_eq!([counts("dm-1"), counts("spare")], [[40.0, 0.0, 0.0]; 2], "{about}");
        assert_eq!(counts("bad"), [0.0, 1.0, 0.0], "{about}");
        // The drive is a file of this machine, so it can be slow or stall. It cannot fail.
        let is_failure =
            |finding: &&Value| finding["cause"] == "path_failover" || finding["cause"] == "io_errors";
        for finding in items(&report["findings"]).iter().filter(is_failure) {
            assert!(
                !finding.to_string().contains("dm-0")
                    && finding["device"] != device(report, &lab.disks[0])["name"],
                "{finding}"
            );
        }
    }
    assert_all_measured(device(&report, "dm-0"), 60);
    assert!(device(&report, "spare")["wait"].is_null(), "a clone's wait was the multipath device's");
}

#[test]
fn a_container_that_cannot_exit_holds_up_no_command() {
    const CONTAINER: &str = "unshare --pid --fork --kill-child";
    let lab = Lab::with("gated_disks 1 8; close_gate");
    let container = Background::start(format!(
        "{CONTAINER} sh -c 'dd if={} of=/dev/null iflag=direct count=1; true'",
        lab.disks[0]
    ));
    wait_until("the read", || disk_stat(&lab.disks[0])[8] == 1);
    let first = sh(format!("echo $(< /proc/{0}/task/{0}/children)", container.id()));
    sh(format!("kill -KILL {first}"));
    wait_until("it to wait for its child", || sh(format!("cat /proc/{first}/stack")).contains("zap_pid_ns"));

    let mut commands = ["check --json", "trace --detail auto --duration 1ms"]
        .map(|command| Background::start(format!("{CONTAINER} nvmelag {command}")));
    // Dropped first, since a command that hangs in the kernel cannot be killed.
    let _gate = ClosedGate::default();
    wait_until("the commands to end", || commands.iter_mut().all(|command| command.status().is_some()));
    let [audit, traced] = commands.each_mut().map(Background::wait);
    traced.exits(0);
    let audit = audit.json();
    let stages = items(&audit["checks"]).iter().find(|check| check["id"] == "tracing-stages").unwrap();
    assert_eq!(stages["result"], "ok", "{stages}");
    assert_eq!(stages.to_string().contains("all four stages"), !avoids_fentry(), "{stages}");
}

#[test]
fn a_request_from_before_tracing_is_found_stuck_while_its_disk_completes_others() {
    let lab = Lab::with(
        "gated_disks 1 8 >/dev/null
         dmsetup --noudevsync create half --table $'0 1048576 zero\n1048576 1048576 linear /dev/dm-0 0'
         for _ in 1 2; do losetup --find --show --direct-io=on /dev/dm-1; done
         echo none | tee /sys/block/loop[12]/queue/scheduler >/dev/null; echo 0 > /sys/block/loop2/queue/iostats",
    );
    let mut daemon = Daemon::start("trace.devices = ['loop0']");
    let quick = Fio::on_each(&lab.disks, "--size=500m --rate_iops=20");
    wait_for_reads("loop1", 1);
    sh("close_gate");
    let stuck = Fio::on_each(&lab.disks, "--offset=600m --time_based=0 --runtime=0 --number_ios=1");
    let mut gate = ClosedGate(Some(stuck));
    wait_until("both reads", || disk_stat("dm-1")[8] == 2);
    wait_for_reads("loop1", 30);
    let began = std::time::Instant::now();

    daemon.reload("trace.devices = ['loop1']");
    let mut tracer = Tracer::start("");
    let least = began.elapsed().as_nanos() as f64;
    for disk in ["loop1", "loop2"] {
        tracer.process.wait_for_log(&format!("I/O on {disk} is stalled: a read request on queue 0"));
    }
    assert_eq!(daemon.next("io_stalled")["device"], "loop1");
    let report = tracer.process.stop(Signal::INT).json();
    let longest = number(&gate.open()["read"]["lat_ns"]["max"]);
    quick.stop();
    // Without a start time the age is from the deadline, which starts again every 30 s.
    for (disk, least) in lab.disks.iter().zip([least, 1e9]) {
        let age = number(&device(&report, disk)["oldest_inflight_ns"]);
        assert!((least..=1.05 * longest).contains(&age), "{disk}: {age} ns, and fio waited {longest}");
    }
}

#[test]
fn admin_commands_are_counted_for_a_local_drive_at_each_detail_that_knows_its_driver() {
    let lab = Lab::with("wire 1; target t $(null_disk a 0); connect tcp 1 t");
    let mut tracers = ["full", "auto", "totals"].map(|detail| Tracer::start(&format!("--detail {detail}")));
    wait_until("the first sample to end", || !tracers[1].process.has_stage_probes());
    // Each reading of the temperature is one Get Log Page. Each tracer makes a few commands of its own.
    sh(format!(
        "for _ in {{1..100}}; do read -r < /sys/class/nvme/nvme0/hwmon*/temp1_input; done
         nvme id-ctrl {} >/dev/null; dd if=$GUEST_DISK of=/dev/null iflag=direct count=100",
        lab.disks[0]
    ));
    let counts = tracers.each_mut().map(|tracer| {
        let controllers = tracer.stop()["context"]["controllers"].take();
        assert!(controllers["nvme1"]["counters"]["admin_commands"].is_null(), "{controllers:#}");
        controllers["nvme0"]["counters"]["admin_commands"].as_u64()
    });
    assert!(matches!(counts, [Some(100..130), Some(100..130), None]), "{counts:?}");
}
