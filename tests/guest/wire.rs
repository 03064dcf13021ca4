//! The wire's round trip on RDMA, from the initiator alone.

use nvmelag_tests::{
    Background, Daemon, Fio, Scratch, Value, device, fio, items, metric, number, sh, trace, wait_until,
};

use crate::{Lab, path_on};

const MS: f64 = 1e6;

fn mean(summary: &Value) -> f64 {
    number(&summary["mean_ns"])
}

/// Each of a path's requests has a round trip, unless the kernel skipped its probe. The initiator's poll can
/// interrupt the probe at the target's, since both are on this kernel.
pub fn assert_round_trips(report: &Value, path: &Value, requests: f64) {
    let skipped = report["blind_spots"]["recursion_misses"].as_f64().unwrap_or(0.0);
    let unstamped = requests - number(&path["wire_round_trip"]["count"]);
    assert!((0.0..=skipped).contains(&unstamped), "{skipped} skipped: {path:#}");
}

#[test]
fn a_slow_disk_and_a_slow_wire_each_land_on_their_side_of_the_acknowledgement() {
    let lab = Lab::with(
        "wire 1; wire 2; soft_roce host{1,2} target{1,2}
         target slow $(null_disk a 60000000); connect rdma 1 slow --keep-alive-tmo=600 -i 2
         target far $(null_disk b 0); connect rdma 2 far --keep-alive-tmo=600 -i 2; delay host2 60ms
         target plain $(null_disk c 0); wire 3; connect tcp 3 plain --keep-alive-tmo=600 -i 1",
    );
    let (report, witnesses) =
        trace("", || lab.disks.iter().map(|disk| fio(disk, "--number_ios=20")).collect::<Vec<_>>());
    let [slow_disk, slow_wire, over_tcp] = [0, 1, 2].map(|index| device(&report, &lab.disks[index]));
    for (path, witness) in [slow_disk, slow_wire].into_iter().zip(&witnesses) {
        assert_round_trips(&report, path, number(&witness["read"]["total_ios"]));
        assert!(mean(&path["wire_round_trip"]) <= number(&witness["read"]["lat_ns"]["mean"]), "{path:#}");
    }
    let after_the_wire = mean(&slow_disk["stages"]["device"]) - mean(&slow_disk["wire_round_trip"]);
    assert!(after_the_wire >= 40.0 * MS, "{slow_disk:#}");
    assert!(mean(&slow_wire["wire_round_trip"]) >= 60.0 * MS, "{slow_wire:#}");
    assert!(over_tcp["wire_round_trip"].is_null(), "{over_tcp:#}");
    for request in items(&report["slowest"]).iter().filter(|request| request["device"] == slow_wire["name"]) {
        // Those whose probe the kernel skipped have been counted above.
        let Some(round_trip) = request["wire_round_trip_ns"].as_f64() else {
            assert!(number(&report["blind_spots"]["recursion_misses"]) > 0.0, "{request}");
            continue;
        };
        assert!(
            round_trip >= 60.0 * MS && round_trip <= number(&request["stages_ns"]["device"]),
            "{request}"
        );
    }
}

#[test]
fn a_stuck_request_is_acknowledged_by_a_hung_target_and_not_by_a_dead_wire_or_a_flush() {
    const IS_UP: &str = "nvmelag_source_up{source=\"wire\"}";
    let lab = Lab::with(
        "modprobe dm-zero; dmsetup --noudevsync create gate --table '0 2097152 zero'
         wire 1; soft_roce host1 target1; target r /dev/dm-0; connect rdma 1 r --keep-alive-tmo=600 -i 1",
    );
    let path = path_on(1);
    sh(format!("echo 600000 > /sys/block/{path}/queue/io_timeout"));
    let mut daemon = Daemon::start_in(
        Scratch::default(),
        "setpriv --bounding-set=-all,+bpf,+perfmon nvmelag",
        &format!("trace = {{ devices = ['{path}'], stall = '2s' }}"),
    );
    daemon.wait_for_metric(IS_UP, |is_up| is_up == 1.0);

    sh("close_gate");
    let load = Fio::fill(&lab.disks, 1);
    let stalled = daemon.next("io_stalled");
    sh("open_gate");
    assert!(
        stalled["acknowledged"] == true && stalled["message"].to_string().contains("has acknowledged"),
        "{stalled}"
    );
    load.wait();
    daemon.next("io_resumed");

    sh("hold host1");
    let _load = Fio::fill(&lab.disks, 1);
    let stalled = daemon.next("io_stalled");
    assert!(
        stalled["acknowledged"] == false && stalled["message"].to_string().contains("has not"),
        "{stalled}"
    );
    // A reset flushes the send, and can end only once the wire is back.
    let mut reset = Background::start(format!("echo 1 >/sys/block/{path}/device/reset_controller"));
    let flushed = nvmelag_tests::wait_for("the flushed request", || {
        let report = daemon.ask("report --json").json();
        items(&report["slowest"]).iter().find(|request| request["outcome"] != "success").cloned()
    });
    assert!(flushed["wire_round_trip_ns"].is_null(), "{flushed}");

    sh("release host1");
    reset.wait();
    sh("disconnect_all");
    wait_until("the probe to go with the last controller", || metric(&daemon.metrics(), IS_UP).is_none());
    sh("unload nvme_rdma");
}

/// With several requests in flight, the oldest may have been acknowledged before the cut.
#[test]
fn a_wire_that_is_cut_under_load_in_either_direction_is_never_taken_for_the_target() {
    for end in ["host1", "target1"] {
        let lab = Lab::with(
            "wire 1; soft_roce host1 target1; target r $(null_disk a 30000000); connect rdma 1 r --keep-alive-tmo=600 -i 1",
        );
        let path = path_on(1);
        // The usual I/O timeout stays, since the cut may lose a request for good and fio would wait for it.
        let mut daemon = Daemon::start(&format!("trace = {{ devices = ['{path}'], detail = 'full' }}"));
        daemon.wait_for_metric("nvmelag_source_up{source=\"wire\"}", |is_up| is_up == 1.0);
        let _load = Fio::start(&lab.disks[0], &path, "--iodepth=4");
        sh(format!("loss {end} 100%"));
        daemon.next("io_stalled");
        let incident = nvmelag_tests::wait_for("the incident", || {
            items(&daemon.ask("status --json").json()["incidents"])
                .iter()
                .find(|each| each["severity"] == "critical")
                .cloned()
        });
        sh(format!("loss {end} 0"));
        println!("{end}: {incident:#}");
        assert_ne!(incident["cause"], "target", "{end}: {incident:#}");
    }
}
