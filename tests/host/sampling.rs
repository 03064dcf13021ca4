//! `--detail auto`: whole totals while the stage probes come and go.

use nvmelag_tests::{
    Daemon, Fio, Loop, Tracer, Value, device, disk_stat, fio, items, json, metric, number, run, sh, trace,
    wait_for_reads, wait_until,
};

/// Some kernels keep about one event in ten thousand from all BPF programs.
const LOST_BY_THE_KERNEL: f64 = 0.0005;

fn wait_for_stages(tracer: &Tracer, are_attached: bool) {
    wait_until("the stage probes to come or go", || tracer.process.has_stage_probes() == are_attached);
}

/// Turns a disk's statistics off until dropped. A loop device keeps the setting for its next user.
struct NoStatistics(String);

impl NoStatistics {
    fn on(disk: &Loop) -> Self {
        let file = format!("/sys/block/{}/queue/iostats", disk.name);
        sh(format!("echo 0 > {file}"));
        Self(file)
    }
}

impl Drop for NoStatistics {
    fn drop(&mut self) {
        run(format!("echo 1 > {}", self.0));
    }
}

fn has_note(report: &Value, text: &str) -> bool {
    items(&report["notes"]).iter().any(|note| note.as_str().unwrap().contains(text))
}

#[test]
fn every_request_is_counted_and_timed_while_the_stage_probes_come_and_go() {
    let (disk, newcomer) = (Loop::new(""), Loop::new(""));
    let mut tracer = Tracer::start(&format!("--detail auto -d {} -d {}", disk.name, newcomer.name));
    let load = Fio::start(&disk.path, &disk.name, "--ioengine=io_uring --iodepth=16 --rate_iops=5000");
    wait_for_stages(&tracer, false);
    wait_for_reads(&disk.name, 2000);
    // A disk that becomes busy is sampled at once.
    let other = Fio::on_each(&[&newcomer.path], "--rate_iops=200");
    wait_for_stages(&tracer, true);
    wait_for_stages(&tracer, false);
    other.stop();
    let witness = &load.stop()["read"];
    let report = tracer.stop();

    let traced = device(&report, &disk.name);
    let (count, all) = (number(&traced["count"]), number(&witness["total_ios"]));
    // fio does not count what was in flight when it was stopped.
    assert!(count <= all + 16.0 && count >= all * (1.0 - LOST_BY_THE_KERNEL), "{count} of {all}");
    assert!(number(&traced["unmeasured"]) <= all * LOST_BY_THE_KERNEL, "{traced:#}");
    assert!(number(&traced["total"]["mean_ns"]) <= number(&witness["lat_ns"]["mean"]), "{traced:#}");
    let staged = number(&traced["stages"]["device"]["count"]);
    assert!(staged > 0.0 && staged < count, "{staged} of {count}");
    assert!(number(&traced["oldest_inflight_ns"]) <= number(&witness["lat_ns"]["max"]), "{traced:#}");
    assert!(report["detail"] == "auto" && items(&report["sampled"]).contains(&json!("stages")));
    assert!(has_note(&report, "are sampled"), "{}", report["notes"]);

    let recording = tracer.recording();
    assert!(sh(format!("nvmelag report {recording}")).contains("device, sampled"));
    assert!(sh(format!("nvmelag report {recording} --hlog /dev/stdout")).contains("are sampled"));
    assert!(run(format!("nvmelag compare {recording} {recording}")).stdout.contains("stages are sampled"));
}

#[test]
fn flushes_are_timed_between_samples() {
    let disk = Loop::new("");
    let mut tracer = Tracer::start(&format!("--detail auto -d {}", disk.name));
    wait_for_stages(&tracer, false);
    let before = disk_stat(&disk.name)[15];
    fio(&disk.path, "--rw=write --ioengine=psync --fsync=1 --number_ios=4");
    let flushes = disk_stat(&disk.name)[15] - before;
    let report = tracer.stop();
    assert!(flushes > 0 && device(&report, &disk.name)["ops"]["flush"]["count"] == flushes, "{report:#}");
}

#[test]
fn without_the_kernels_start_times_it_is_full_and_says_so() {
    let disk = Loop::new("");
    let _off = NoStatistics::on(&disk);
    let (report, _) =
        trace(&format!("--detail auto -d {}", disk.name), || fio(&disk.path, "--number_ios=100"));
    assert_eq!([&report["detail"], &report["sampled"]], [&json!("full"), &json!([])]);
    assert!(has_note(&report, &format!("no start time on {}", disk.name)), "{}", report["notes"]);
    assert_eq!(device(&report, &disk.name)["stages"]["device"]["count"], 100);
}

#[test]
fn a_daemon_whose_disk_loses_its_start_times_goes_back_to_its_own() {
    let disk = Loop::new("");
    let daemon = Daemon::start(&format!("trace.detail = 'auto'\n{}", disk.config()));
    daemon.wait_for_metric("nvmelag_trace_stages_attached", |is_attached| is_attached == 0.0);
    assert_eq!(metric(&daemon.metrics(), "nvmelag_trace_sampled_info{figure=\"stages\"}"), Some(1.0));
    assert_eq!(daemon.ask("status --json").json()["detail"], "auto");
    assert!(daemon.ask("status").stdout.contains("are sampled"));

    let _off = NoStatistics::on(&disk);
    fio(&disk.path, "--number_ios=1");
    daemon.wait_for_metric("nvmelag_io_untimed_total", |count| count == 1.0);
    daemon.wait_for_metric("nvmelag_trace_stages_attached", |is_attached| is_attached == 1.0);
    daemon.process.wait_for_log("tracing every request in full");
    fio(&disk.path, "--number_ios=100");
    let reads = format!("nvmelag_io_duration_seconds_count{{device=\"{}\",op=\"read\"}}", disk.name);
    daemon.wait_for_metric(&reads, |count| count == 100.0);
    assert!(has_note(&daemon.ask("report --json").json(), "1 request on loop"));
}

#[test]
fn totals_is_totals_only_and_the_two_options_exclude_each_other() {
    let report = run("nvmelag trace --json --detail totals --duration 100ms").exits(0).json();
    assert!(report["detail"] == "totals" && has_note(&report, "only completions were traced"));
    run("nvmelag trace --detail auto --totals-only").exits(2);
    assert!(run("nvmelag trace --detail some").exits(2).stderr.contains("full, auto, totals"));
}
