//! What an initiator knows of its connections to a target.

use nvmelag_tests::{Fio, Tracer, Value, device, run, sh, wait_until};

use crate::{Lab, path_on};

const UNACKNOWLEDGED: &str = "tcp_unacknowledged_millis";
const WINDOW_LIMITED: &str = "tcp_window_limited_millis";

/// The intervals that a trace has written so far.
fn intervals(tracer: &Tracer) -> Vec<Value> {
    let lines = run(format!("zcat {}", tracer.recording())).stdout;
    let records = lines.lines().filter_map(|line| line.parse::<Value>().ok());
    records.filter_map(|record| record.get("interval").cloned()).collect()
}

/// Waits for two intervals in a row in which one counter has most of a second, and the other is zero.
#[track_caller]
fn wait_for_waits(tracer: &Tracer, controller: &str, counted: &str, other: &str) {
    let before = intervals(tracer).len();
    let fits = |interval: &Value| {
        let counters = &interval["activity"]["context"]["controllers"][controller]["counters"];
        counters[counted].as_u64() >= Some(700) && counters[other] == 0
    };
    wait_until(counted, || intervals(tracer)[before..].windows(2).any(|pair| pair.iter().all(fits)));
}

#[test]
fn a_hung_target_acknowledges_its_commands_and_a_held_wire_does_not() {
    let lab = Lab::with(
        "wire 1; target t $(gated_disks 1 2); connect tcp 1 t -k 600 -i 1; echo 600000 | tee /sys/block/nvme*c*n1/queue/io_timeout >&2",
    );
    let path = path_on(1);
    let controller = sh(format!("basename $(readlink /sys/block/{path}/device)"));
    let mut tracer = Tracer::start(&format!("-d {path}"));
    let reader = Fio::start(&lab.disks[0], &path, "");

    sh("close_gate");
    wait_until("a stuck request that was acknowledged", || {
        let Some(last) = intervals(&tracer).pop() else { return false };
        let disk = last["activity"]["devices"].as_object().unwrap().values().next().unwrap();
        let counters = &last["activity"]["context"]["controllers"][&controller]["counters"];
        disk["oldest"]["age"].as_u64() >= Some(1_500_000_000)
            && [UNACKNOWLEDGED, WINDOW_LIMITED].iter().all(|&counter| counters[counter] == 0)
    });

    // The target waits for a tag of its disk, and stops reading.
    let writer = Fio::on_each(&lab.disks, "--rw=randwrite --bs=16k --iodepth=120");
    wait_for_waits(&tracer, &controller, WINDOW_LIMITED, UNACKNOWLEDGED);
    sh("open_gate");
    writer.stop();

    sh("hold host1");
    wait_for_waits(&tracer, &controller, UNACKNOWLEDGED, WINDOW_LIMITED);
    sh("release host1");
    reader.stop();
    tracer.stop();
}

#[test]
fn a_path_has_the_keys_by_which_its_target_knows_it_also_after_a_reconnect() {
    let lab = Lab::with(
        "wire 1; target t $(null_disk a 0)
         connect tcp 1 t -k 600 -c 1 -q nqn.2026-01.org.example:me",
    );
    let path = path_on(1);
    let cntlid = || sh(format!("cat /sys/block/{path}/device/cntlid")).parse::<u16>().unwrap();
    let first = cntlid();
    let mut tracer = Tracer::start(&format!("-d {}", lab.disks[0]));
    tracer.wait_for_intervals(1);
    sh(format!(
        "echo 77 > $NVMET/subsystems/t/attr_cntlid_min; echo 1 > /sys/block/{path}/device/reset_controller"
    ));
    wait_until("the reconnect", || cntlid() == 77);
    tracer.wait_for_intervals(2);
    let report = tracer.stop();
    assert_eq!(device(&report, &path)["hostnqn"], "nqn.2026-01.org.example:me");
    let recorded = |interval: &Value| {
        interval["activity"]["devices"].as_object().unwrap().values().next().unwrap()["device"]["cntlid"]
            .clone()
    };
    let all = intervals(&tracer);
    assert_eq!([&all[0], &all[all.len() - 1]].map(recorded), [first, 77]);
}
