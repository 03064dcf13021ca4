//! The table of requests in flight: deep queues, more than fit, and completions that go unseen.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use nvmelag_common::slot::Block;
use nvmelag_tests::{
    Background, Daemon, Fio, Signal, Tracer, Value, device, disk_stat, fio, items, json, metric, number, sh,
    trace, wait_until,
};

use crate::Lab;

/// The table's size on a host with up to 32 CPUs.
const SLOTS: u64 = 65_536;
const BYTES: usize = 128 * size_of::<Block>();

/// The requests that these disks' drivers have.
fn issued(disks: &[String]) -> u64 {
    let of = |disk: &String| fs::read_to_string(disk.replace("/dev", "/sys/block") + "/inflight").unwrap();
    disks.iter().map(|disk| of(disk).split_whitespace().map(|n| n.parse::<u64>().unwrap()).sum::<u64>()).sum()
}

fn sum(report: &Value, disks: &[String], key: &str) -> f64 {
    disks.iter().map(|disk| number(&device(report, disk)[key])).sum()
}

#[test]
fn with_4096_in_flight_every_request_is_counted_on_five_fresh_device_sets() {
    let lab = Lab::with("for d in {a..e}{1..4}; do null_disk $d 3000000000 hw_queue_depth=256; done");
    let load = |set: &[String]| {
        let reads = || set.iter().map(|disk| disk_stat(disk)[0] as f64).sum::<f64>();
        // Each job stays on one CPU, and so fills one queue of one disk.
        let each_queue = "--numjobs=4 --cpus_allowed=0-3 --cpus_allowed_policy=split --iodepth=256";
        let before = reads();
        let fio = Fio::on_each(set, &format!("{each_queue} --iodepth_batch_submit=64 --norandommap"));
        wait_until("4,096 in flight", || issued(set) == 4096);
        fio.stop();
        reads() - before
    };
    let (report, reads) = trace("", || lab.disks.chunks(4).map(load).collect::<Vec<_>>());
    for (set, all) in lab.disks.chunks(4).zip(reads) {
        let [count, unmeasured] = ["count", "unmeasured"].map(|key| sum(&report, set, key));
        assert!(
            count + unmeasured == all && unmeasured / all < 0.0001,
            "{set:?}: {count} and {unmeasured} of {all}"
        );
    }
}

#[test]
fn what_does_not_fit_is_counted_as_unmeasured_and_the_table_works_again_afterwards() {
    let lab = Lab::with("echo 200000 > /proc/sys/fs/aio-max-nr; null_disk later 0; gated_disks 7 10000");
    let (later, gated) = lab.disks.split_first().unwrap();
    let daemon = Daemon::start("");
    let (_, memory) = daemon.footprint();
    sh("close_gate");
    let load = Fio::on_each(gated, "--bs=512 --iodepth=10000 --iodepth_batch_submit=500 --norandommap");
    wait_until("70,000 in flight", || issued(gated) == 70_000);
    sh("open_gate");
    let witness = &load.stop()["read"];
    fio(later, "--iodepth=32 --size=4000k");
    daemon.wait_for_metric("nvmelag_io_duration_seconds_count{device=\"later\",op=\"read\"}", |count| {
        count == 1000.0
    });

    let report = daemon.ask("report --json").exits(0).json();
    let [count, unmeasured] = ["count", "unmeasured"].map(|key| sum(&report, gated, key));
    assert_eq!(count + unmeasured, number(&witness["total_ios"]));
    assert!(unmeasured >= (70_000 - SLOTS) as f64 && count > 50_000.0, "{count} and {unmeasured}");
    assert!(number(&report["slowest"][0]["total_ns"]) <= number(&witness["lat_ns"]["max"]));
    assert!(
        metric(&daemon.metrics(), "nvmelag_trace_overflows_total{kind=\"inflight_table_full\"}")
            >= Some(unmeasured)
    );
    assert!(daemon.footprint().1 < memory + 6000, "from {memory} to {} KiB", daemon.footprint().1);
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
    wait_until("the read", || issued(&lab.disks) == 1);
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
    let second = items(&report["slowest"]).iter().find(|request| request["bytes"] == 8192).unwrap();
    assert!(number(&second["total_ns"]) <= number(&witness["read"]["lat_ns"]["max"]), "{second}");
}
