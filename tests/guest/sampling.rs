//! `--detail auto`: what it finds while only the completion is traced, and once trouble has brought the rest.

use nvmelag_tests::{
    Daemon, Fio, Scratch, Tracer, Value, device, fio, items, metric, number, run, sh, wait_until,
};

use crate::fault_matrix::{Outcome, Pace, fabric, harmless, local};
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

/// The `io_stalled` of each of these disks, which may come in any order.
fn stalls_of<const N: usize>(daemon: &mut Daemon, disks: [&str; N]) -> [Value; N] {
    let events = disks.map(|_| daemon.next("io_stalled"));
    disks.map(|disk| {
        let found = events.iter().find(|event| event["device"] == disk.trim_start_matches("/dev/"));
        found.unwrap_or_else(|| panic!("no stall of {disk} in {events:#?}")).clone()
    })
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
    let mut sync = nvmelag_tests::Background::start(format!("sync {flushed}"));

    let [on_plain, on_scheduled, on_flushed, on_path] =
        stalls_of(&mut daemon, [plain, scheduled, flushed, &path]);
    assert!(on_flushed["message"].to_string().contains("a flush request"), "{on_flushed}");
    assert_eq!(on_path["acknowledged"], false, "{on_path}");
    daemon.wait_for_metric(ATTACHED, |is_attached| is_attached == 1.0);
    sh("open_gate; release host1");
    sync.wait();
    let longest = number(&reads.wait()["read"]["lat_ns"]["max"]);
    for stalled in [on_plain, on_scheduled, on_path] {
        assert!((1e9..=longest).contains(&number(&stalled["age_ns"])), "fio waited {longest}: {stalled}");
    }

    wait_until("the stalls to end", || daemon.count("io_resumed") == 4);
    let report = daemon.ask("report --json").exits(0).json();
    for disk in [plain, scheduled, &path] {
        let traced = device(&report, disk);
        assert!(traced["count"] == 1 && traced["unmeasured"] == 0, "{traced:#}");
    }
    // These requests have no stages, but the search saw that the driver had them.
    let finding = items(&report["findings"]).iter().find(|finding| finding["device"] == "loop0");
    let summary = finding.unwrap_or(&Value::Null)["summary"].to_string();
    assert!(summary.contains("in the device stage"), "{:#}", report["findings"]);
    assert_eq!(daemon.count("io_stalled"), 4);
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
    assert_eq!(
        [&traced["count"], &traced["wait"]["count"], &traced["cgroups"][0]["count"]],
        [5; 3],
        "{traced:#}"
    );
    assert!(number(&device(&full, disk)["retries"]) > 0.0);
    for key in ["errors", "retries", "requeues", "statuses", "unmeasured"] {
        assert_eq!(device(&auto, disk)[key], device(&full, disk)[key], "{key}");
    }
}

/// `auto` and `full` trace the same run. Its first finding has the same cause and disk in both, and each stall is
/// told by both, within the second that their intervals may be apart.
fn assert_agree(recipe: fn(Pace) -> Outcome) {
    let outcome = recipe(Pace::BRIEF_BESIDE_AUTO);
    let (full, auto) = (&outcome.report, outcome.auto_report.as_ref().unwrap());
    let verdict = |report: &Value| ["cause", "device"].map(|key| report["findings"][0][key].clone());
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

agree_on![
    fabric::storm,
    fabric::congestion,
    fabric::wire_delay,
    fabric::wire_delay_over_rdma,
    fabric::wire_delay_beside_a_storm,
    fabric::shared_link_delay,
    fabric::packet_loss,
    fabric::packet_loss_over_rdma,
    fabric::slow_target_disk,
    fabric::hung_target,
    fabric::slow_discards,
    fabric::io_errors,
    fabric::dropped_path,
    fabric::deleted_path,
    fabric::outage,
    fabric::always_slow_path,
    local::slow_local_nvme,
    local::saturated_queue,
    local::lost_interrupt,
    local::checkpoint,
    harmless::healthy_tcp,
];
