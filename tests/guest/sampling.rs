//! `--detail auto`: what it finds while only the completion is traced, and once trouble has brought the rest.

use std::collections::BTreeSet;

use nvmelag_tests::{
    Background, Daemon, Fio, Scratch, Tracer, Value, device, disk_stat, fio, items, json, metric, number,
    run, sh, wait_until,
};

use crate::fault_matrix::{Outcome, Pace, fabric, for_each_recipe, harmless, local, tenants};
use crate::tenants::{Cgroups, fio_in};
use crate::{Lab, path_on};

const ATTACHED: &str = "nvmelag_trace_stages_attached";

/// Returns once its first sample is over.
fn resting_daemon(more: &str) -> Daemon {
    let program = "setpriv --bounding-set=-all,+bpf,+perfmon nvmelag";
    let config = format!("watchdog.enabled = false\ntrace.detail = 'auto'\n{more}");
    let daemon = Daemon::start_in(Scratch::default(), program, &config);
    wait_until("the first sample to end", || !daemon.process.has_stage_probes());
    daemon
}

#[test]
fn the_first_request_of_a_disk_is_found_stuck_with_no_probe_to_see_it_begin() {
    let lab = Lab::with(
        "gated_disks 3 8; echo none > /sys/block/loop0/queue/scheduler
         echo mq-deadline > /sys/block/loop1/queue/scheduler
         wire 1; soft_roce host1 target1; target r $(null_disk a 0)
         connect rdma 1 r --keep-alive-tmo=600 -i 2",
    );
    let [plain, scheduled, flushed, remote] = [0, 1, 2, 3].map(|index| lab.disks[index].as_str());
    let path = path_on(1);
    sh(format!("echo 600000 > /sys/block/{path}/queue/io_timeout"));
    // Written pages give the loop device's flush something to wait for.
    let _dirty = std::fs::File::open("/dev/dm-0").unwrap();
    let mut daemon = resting_daemon("");
    sh("dd if=/dev/zero of=/dev/dm-0 bs=4k count=1 status=none; close_gate; hold host1");
    let reads = Fio::fill(&[plain, scheduled, remote], 1);
    let mut sync = Background::start(format!("sync {flushed}"));

    let stalls = [plain, scheduled, flushed, &path].map(|disk| daemon.next_of("io_stalled", disk));
    let [on_plain, on_scheduled, on_flushed, on_path] = &stalls;
    assert!(on_flushed["message"].to_string().contains("a flush request"), "{on_flushed}");
    assert_eq!(on_path["acknowledged"], false, "{on_path}");
    daemon.wait_for_metric(ATTACHED, |is_attached| is_attached == 1.0);
    sh("open_gate; release host1");
    sync.wait();
    let longest = number(&reads.wait()["read"]["lat_ns"]["max"]);
    for stalled in [on_plain, on_scheduled, on_path] {
        assert!((1e9..=longest).contains(&number(&stalled["age_ns"])), "fio waited {longest}: {stalled}");
    }

    for stalled in &stalls {
        daemon.end_of("io_resumed", stalled);
        assert_eq!(
            daemon.count_where("io_stalled", |event| event["device"] == stalled["device"]),
            1,
            "{stalled}"
        );
    }
    let report = daemon.ask("report --json").exits(0).json();
    for disk in [plain, scheduled, &path] {
        let traced = device(&report, disk);
        assert!(traced["count"] == 1 && traced["unmeasured"] == 0, "{traced:#}");
    }
    // These requests have no stages, but the search saw that the driver had them.
    let says_so = |finding: &Value| {
        finding["device"] == "loop0" && finding["summary"].to_string().contains("in the device stage")
    };
    assert!(items(&report["findings"]).iter().any(says_so), "{:#}", report["findings"]);
}

#[test]
fn between_samples_nvme_errors_are_counted_as_in_full_and_the_probes_tell_their_cost() {
    let lab = Lab::with("echo $GUEST_SLOW_DISK");
    let disk = &lab.disks[0];
    let daemon = resting_daemon("");
    assert_eq!(metric(&daemon.metrics(), "nvmelag_probe_runs_total"), None);
    sh("echo 1 > /proc/sys/kernel/bpf_stats_enabled");
    fio(disk, "--number_ios=5");
    sh("echo 0 > /proc/sys/kernel/bpf_stats_enabled");
    daemon.wait_for_metric("nvmelag_probe_runs_total{program=\"lag_sampled\"}", |runs| runs >= 5.0);
    daemon.wait_for_metric("nvmelag_probe_run_seconds_total{program=\"lag_sampled\"}", |time| time > 0.0);

    let mut full = Tracer::start("");
    run(format!("dd if={disk} of=/dev/null iflag=direct bs=512 skip=2000000 count=1")).exits(1);
    let full = full.stop();
    let name = disk.trim_start_matches("/dev/");
    daemon.wait_for_metric(&format!("nvmelag_io_errors_total{{device=\"{name}\"}}"), |count| count == 1.0);
    let auto = daemon.ask("report --json").exits(0).json();
    let traced = device(&auto, disk);
    assert_eq!([&traced["count"], &traced["cgroups"][0]["count"]], [5; 2], "{traced:#}");
    assert!(traced["wait"]["count"] == 5 || items(&auto["sampled"]).contains(&json!("wait")), "{traced:#}");
    assert!(number(&device(&full, disk)["retries"]) > 0.0);
    for key in ["errors", "retries", "requeues", "statuses", "unmeasured"] {
        assert_eq!(device(&auto, disk)[key], device(&full, disk)[key], "{key}");
    }
}

#[test]
fn passthrough_reads_are_timed_from_the_second_on_even_if_the_kernel_keeps_no_start_time() {
    let lab = Lab::with("echo $GUEST_DISK");
    let name = lab.disks[0].trim_start_matches("/dev/");
    let daemon = resting_daemon("");
    let counts = || {
        let page = daemon.metrics();
        let timed = format!("nvmelag_io_duration_seconds_count{{device=\"{name}\",op=\"read\"}}");
        let untimed = format!("nvmelag_io_untimed_total{{device=\"{name}\"}}");
        [timed, untimed].map(|series| metric(&page, &series).unwrap_or(0.0))
    };
    for reads in [1.0, 2.0] {
        sh(format!("nvme read /dev/{name} --data-size=512 >/dev/null"));
        wait_until("the read to be counted", || counts().iter().sum::<f64>() == reads);
        // An interval can be published before the poll that brings the probes.
        wait_until("a way to time the next", || {
            counts()[1] == 0.0 || metric(&daemon.metrics(), ATTACHED) == Some(1.0)
        });
    }
    assert!(counts()[1] <= 1.0, "{:?}", counts());
}

/// An emulated CPU takes milliseconds to submit a batch, so a cached clock goes stale even on a kernel that drops it
/// after each batch.
#[test]
fn start_times_from_a_stale_clock_keep_the_stage_probes_attached() {
    let lab = Lab::with("null_disk quick 0 irqmode=0");
    let batches = "--rw=randwrite --bs=64k --iodepth=32 --iodepth_batch=32 --iodepth_batch_complete_min=32";
    let _load = Fio::on_each(&lab.disks, batches);
    wait_until("writes", || disk_stat("quick")[4] > 0);
    let mut tracer = Tracer::start("--detail auto -d quick");
    if sh("uname -r").starts_with("6.1.") {
        // It caches no clock.
        return wait_until("the first sample to end", || !tracer.process.has_stage_probes());
    }
    tracer.process.wait_for_log("start times were last stale");
    tracer.wait_for_intervals(3);
    assert!(tracer.process.has_stage_probes());
    assert!(number(&device(&tracer.stop(), "quick")["stages"]["device"]["count"]) > 64.0);
}

/// A read that waits at the gate. fio cannot be ended meanwhile, so a test that fails must open the gate first.
#[derive(Default)]
pub struct ClosedGate(pub Option<Fio>);

impl ClosedGate {
    pub fn with_a_read_of(disk: &str) -> Self {
        sh("close_gate");
        Self(Some(Fio::fill(&[disk], 1)))
    }

    /// Gives fio's report.
    pub fn open(&mut self) -> Value {
        sh("open_gate");
        self.0.take().unwrap().wait()
    }
}

impl Drop for ClosedGate {
    fn drop(&mut self) {
        run("open_gate");
    }
}

#[test]
fn after_a_reset_or_a_new_scheduler_a_stall_is_found_on_the_one_namespace_that_has_it() {
    let lab = Lab::with(
        "gated_disks 1 8 >/dev/null; wire 1; target t $(null_disk a 0); cd $NVMET/subsystems/t/namespaces; mkdir 2
         echo -n /dev/dm-0 > 2/device_path; echo 1 > 2/enable; connect tcp 1 t --keep-alive-tmo=600; disk_of t 2",
    );
    let (healthy, gated) = (&lab.disks[0], &lab.disks[1]);
    let path = sh("cd /sys/block; dirname $(grep -lx 2 nvme*c*n*/nsid)");
    // A guest that stands still for a second must not make a stall of the healthy namespace.
    let mut daemon = resting_daemon("trace.devices = ['nvme*']\ntrace.stall = '2s'");
    for (round, change) in
        ["echo 1 > device/reset_controller", "echo mq-deadline > queue/scheduler"].iter().enumerate()
    {
        sh(format!("cd /sys/block/{path}; {change}; echo 600000 > queue/io_timeout"));
        fio(gated, "--number_ios=1");
        // A reset that takes long is a stall too, and must be over.
        wait_until("the probes to go", || !daemon.process.has_stage_probes());
        let _neighbour = Fio::on_each(&[healthy], "--rate_iops=20");
        let mut gate = ClosedGate::with_a_read_of(gated);
        // The target is on this host, and has a stall of its own.
        let stalled = loop {
            let event = daemon.next("io_stalled");
            if event["device"] != "t" && !event["queue"].is_null() {
                break event;
            }
        };
        let longest = number(&gate.open()["read"]["lat_ns"]["max"]);
        assert!(
            stalled["device"] == path && number(&stalled["age_ns"]) <= longest,
            "round {round}: {stalled}"
        );
        wait_until("the stall to end", || daemon.count("io_resumed") == daemon.count("io_stalled"));
    }
}

/// What must not depend on the detail.
fn accounts(disk: &Value) -> Value {
    let of_each = |list: &Value, key: &str| -> Vec<Value> {
        let entries = items(list).iter().filter(|each| each["count"] != 0);
        entries.map(|each| json!([each[key], each["count"], each["bytes"]])).collect()
    };
    let ops = ["read", "write", "flush", "discard", "other"]
        .map(|op| [&disk["ops"][op]["count"], &disk["ops"][op]["bytes"]]);
    json!({
        "ops": ops, "queues": of_each(&disk["queues"], "queue"), "cgroups": of_each(&disk["cgroups"], "cgroup"),
        "rest": (["errors", "failovers", "retries", "requeues", "unmeasured"].map(|key| &disk[key])),
        "failed": disk["failed"]["count"],
    })
}

#[test]
fn between_samples_it_accounts_for_every_kind_of_request_as_full_does() {
    let lab = Lab::with(
        "echo $GUEST_DISK; null_disk merged 1000000 hw_queue_depth=2; null_disk throttled 0 mbps=2
         null_disk polled 0 poll_queues=1; echo mq-deadline > /sys/block/merged/queue/scheduler
         null_disk bad 0 badblocks=+0-99 >&2; null_disk spare 0 >&2; modprobe -a dm-multipath dm-round-robin
         dmsetup --noudevsync create failing --table \
             '0 2097152 multipath 0 0 2 1 round-robin 0 1 1 /dev/bad 1 round-robin 0 1 1 /dev/spare 1'
         wire 1; wire 2; target t $(null_disk a 0); connect tcp 1 t --keep-alive-tmo=600 >&2; connect tcp 2 t",
    );
    let [nvme, merged, throttled, polled, remote] = [0, 1, 2, 3, 4].map(|index| lab.disks[index].as_str());
    let (first, _cgroups) = (path_on(1), Cgroups::new("a"));
    let (mut auto, mut full) = (Tracer::start("--detail auto"), Tracer::start(""));
    let rest = || wait_until("the probes to go", || !auto.process.has_stage_probes());
    rest();
    sh(format!("blkdiscard -f --length=1M {nvme}"));
    fio_in("a", &format!("--filename={nvme} --rw=write --ioengine=psync --fsync=1 --size=16k"));
    for (disk, options) in [
        (merged, "--rw=randwrite --iodepth=64 --iodepth_batch=16 --size=256k --loops=4"),
        (throttled, "--bs=16k --iodepth=8 --iodepth_batch=8 --number_ios=50"),
        (polled, "--ioengine=io_uring --hipri --iodepth=8 --size=400k"),
        ("/dev/dm-0", "--number_ios=8 --rw=read"),
    ] {
        rest();
        fio(disk, options);
    }
    rest();
    sh("hold host1");
    let read = Fio::fill(&[remote], 2);
    wait_until("the requests to be on the held path", || disk_stat(&first)[8] == 2);
    let mut reset = Background::start(format!("tee /sys/block/{first}/device/reset_controller <<< 1"));
    read.wait();
    sh("release host1");
    reset.wait();

    let (auto, full) = (auto.stop(), full.stop());
    assert_eq!([&device(&full, &first)["failovers"], &device(&full, "bad")["failovers"]], [2, 1]);
    for disk in items(&full["devices"]) {
        let name = disk["name"].as_str().unwrap();
        assert_eq!(accounts(device(&auto, name)), accounts(disk), "{name}: {:#}", auto["notes"]);
    }
}

/// `auto` and `full` trace the same run. Its first incident has the same cause and disks in both, and each stall is
/// told by both, within the second that their intervals may be apart.
fn assert_agree(recipe: fn(Pace) -> Outcome) {
    let outcome = recipe(Pace::BRIEF_BESIDE_AUTO);
    let (full, auto) = (&outcome.report, outcome.auto_report.as_ref().unwrap());
    // Disks that suffer alike come in any order.
    let verdict = |report: &Value| {
        let first = &report["incidents"][0];
        let affected = first["affected"].as_array().into_iter().flatten();
        (first["cause"].clone(), affected.map(|each| each["device"].to_string()).collect::<BTreeSet<_>>())
    };
    println!("full: {:?}; auto: {:?}", verdict(full), verdict(auto));
    assert_eq!(verdict(auto), verdict(full), "auto: {:#}\nfull: {:#}", auto["findings"], full["findings"]);
    let first_stall = |report: &Value| {
        let stalled = items(&report["events"]).iter().find(|event| event["event"] == "io_stalled")?;
        Some(number(&stalled["age_ns"]))
    };
    if let Some(in_full) = first_stall(full) {
        let in_auto = first_stall(auto).expect("auto reported no stall");
        println!("stall told at an age of {in_full} ns in full and {in_auto} ns in auto");
        assert!(in_auto <= in_full + 1e9);
    }
}

macro_rules! agree_on {
    ($($module:ident :: $kind:ident),* $(,)?) => {
        mod agrees_with_full {$(
            #[test]
            #[ignore = "the whole fault matrix takes a quarter of an hour"]
            fn $kind() {
                super::assert_agree(super::$module::$kind);
            }
        )*}
    };
}

for_each_recipe!(agree_on);
