//! The table of requests in flight: deep queues, more than fit, and completions that go unseen.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use nvmelag_common::slot::Block;
use nvmelag_common::slow::SLOWEST;
use nvmelag_tests::{
    Background, Daemon, Fio, Signal, Tracer, Value, device, fio, items, json, metric, number, sh, trace,
    wait_until,
};

use crate::Lab;

/// The table's size on a host with up to 32 CPUs.
const SLOTS: u64 = 65_536;
const BYTES: usize = 128 * size_of::<Block>();

/// Waits until the driver of each disk has this many reads. Asking walks over all of them.
fn wait_for_issued(disks: &[String], each: u64) {
    for disk in disks {
        let path = disk.replace("/dev", "/sys/block") + "/inflight";
        let reads = || fs::read_to_string(&path).unwrap().split_whitespace().next().unwrap().parse();
        wait_until(&format!("{each} in flight on {disk}"), || reads() == Ok(each));
    }
}

/// Has `depth` reads in flight on each of these gated disks at one time, and gives fio's account of them.
fn fill_and_drain(disks: &[String], depth: u64) -> Value {
    sh("close_gate");
    let load = Fio::fill(disks, depth);
    wait_for_issued(disks, depth);
    sh("open_gate");
    load.wait()["read"].take()
}

fn sum(report: &Value, disks: &[String], key: &str) -> f64 {
    disks.iter().map(|disk| number(&device(report, disk)[key])).sum()
}

#[test]
fn with_4096_in_flight_every_request_is_counted_on_five_fresh_device_sets() {
    let lab = Lab::with("gated_disks 20 1024");
    let sets = lab.disks.chunks(4);
    let (report, witnesses) =
        trace("", || sets.clone().map(|set| fill_and_drain(set, 1024)).collect::<Vec<_>>());
    for (set, witness) in sets.zip(witnesses) {
        assert_eq!(witness["total_ios"], 4096);
        assert_eq!(sum(&report, set, "count"), 4096.0, "{set:?}");
        assert_eq!(sum(&report, set, "unmeasured"), 0.0, "{set:?}");
    }
}

#[test]
fn what_does_not_fit_is_counted_as_unmeasured_and_the_table_works_again_afterwards() {
    let lab = Lab::with("echo 200000 > /proc/sys/fs/aio-max-nr; null_disk later 0; gated_disks 7 10000");
    let (later, gated) = lab.disks.split_first().unwrap();
    let daemon = Daemon::start(crate::FULL);
    let mapped_bpf_bytes = daemon.held().mapped_bpf_bytes;
    let witness = fill_and_drain(gated, 10_000);
    fio(later, "--iodepth=32 --size=4000k");
    daemon.wait_for_metric("nvmelag_io_duration_seconds_count{device=\"later\",op=\"read\"}", |count| {
        count == 1000.0
    });

    let report = daemon.ask("report --json").exits(0).json();
    let [count, unmeasured] = ["count", "unmeasured"].map(|key| sum(&report, gated, key));
    assert_eq!(count + unmeasured, number(&witness["total_ios"]));
    assert!(unmeasured >= (70_000 - SLOTS) as f64 && count > 50_000.0, "{count} and {unmeasured}");
    assert!(number(&report["slowest"][0]["total_ns"]) <= number(&witness["lat_ns"]["max"]));
    let overflows = metric(&daemon.metrics(), "nvmelag_trace_overflows_total{kind=\"inflight_table_full\"}");
    assert!(overflows.unwrap() >= unmeasured, "{overflows:?}");
    // Neither the maps nor what is kept of single requests may grow with the number in flight.
    assert_eq!(daemon.held().mapped_bpf_bytes, mapped_bpf_bytes);
    assert!(items(&report["slowest"]).len() <= SLOWEST + lab.disks.len(), "{:#}", report["slowest"]);
}

/// The table in a tracer's memory, and where it begins.
fn table_of(tracer: &Background) -> (File, u64) {
    let maps = fs::read_to_string(format!("/proc/{}/maps", tracer.id())).unwrap();
    let start = maps.lines().filter(|line| line.contains("bpf-map")).find_map(|line| {
        let mut edges = line.split(['-', ' ']).map(|hex| u64::from_str_radix(hex, 16).unwrap());
        let (start, end) = (edges.next()?, edges.next()?);
        (end - start == BYTES as u64).then_some(start)
    });
    let memory = File::options().read(true).write(true).open(format!("/proc/{}/mem", tracer.id()));
    (memory.unwrap(), start.unwrap())
}

/// No kernel misses an event on demand. So the table is put back as it was before a completion.
#[test]
fn a_missed_completion_is_counted_and_gives_neither_a_stall_nor_a_false_latency() {
    let lab = Lab::with("gated_disks 1 1");
    let mut tracer = Tracer::start("");
    tracer.process.signal(Signal::STOP);
    sh("close_gate");
    let mut first =
        Background::start(format!("dd if={} of=/dev/null iflag=direct bs=4k count=1", lab.disks[0]));
    wait_for_issued(&lab.disks, 1);
    let ((memory, start), mut unanswered) = (table_of(&tracer.process), vec![0; BYTES]);
    memory.read_exact_at(&mut unanswered, start).unwrap();
    sh("open_gate");
    first.wait().exits(0);

    // With one tag, the next request finds the slot of the last.
    memory.write_all_at(&unanswered, start).unwrap();
    let witness = fio(&lab.disks[0], "--bs=8k --number_ios=1");
    // This time none follows, and the slot is left to grow old.
    memory.write_all_at(&unanswered, start).unwrap();
    tracer.process.signal(Signal::CONT);
    tracer.wait_for_intervals(3);

    let report = tracer.stop();
    let traced = device(&report, &lab.disks[0]);
    assert_eq!(
        [&traced["count"], &traced["unmeasured"], &traced["oldest_inflight_ns"]],
        [2, 2, 0],
        "{traced:#}"
    );
    assert_eq!(report["events"], json!([]));
    assert!(!tracer.process.stderr().contains("debug:"), "the probe's line about it is only for -v");
    let second = items(&report["slowest"]).iter().find(|request| request["bytes"] == 8192).unwrap();
    assert!(number(&second["total_ns"]) <= number(&witness["read"]["lat_ns"]["max"]), "{second}");
}
