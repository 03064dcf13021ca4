//! Recordings that end badly, and the commands that read them.

use nvmelag_tests::{Fio, Loop, Scratch, Signal, Tracer, device, fio, number, run, sh};

use crate::as_nobody;

#[test]
fn after_a_kill_the_whole_intervals_open_without_root_and_with_a_warning() {
    let (disk, folder) = (Loop::new(""), Scratch::default());
    let _load = Fio::start(&disk.path, &disk.name, "--rate_iops=2000");
    let mut tracer = Tracer::start(&format!("-d {}", disk.name));
    tracer.wait_for_intervals(2);
    tracer.process.stop(Signal::KILL);
    let output = run(format!("{} report --json {}", as_nobody(&folder, ""), tracer.recording())).exits(0);
    assert!(
        output.stderr.contains("is cut short") && number(&output.json()["duration_seconds"]) >= 2.0,
        "{output:#?}"
    );
    assert!(number(&device(&output.json(), &disk.name)["count"]) > 0.0);
    assert!(
        sh(format!("nvmelag report {} --hlog -", tracer.recording()))
            .contains(&format!("\nTag={}.device,0.000,", disk.name))
    );
    run(format!("nvmelag report {0} --html {0}", tracer.recording()))
        .refuses("would overwrite the recording");
}

#[test]
fn a_full_disk_ends_the_recording_but_not_the_trace() {
    let (disk, folder) = (Loop::new(""), Scratch::default());
    let _load = Fio::start(&disk.path, &disk.name, "");
    let script = format!(
        "mount -t tmpfs -o size=4k full {folder}; nvmelag trace -d {} --duration 5s -o {folder}/r; echo status $?; nvmelag report {folder}/r",
        disk.name
    );
    let output = run(format!("unshare --mount sh -c '{script}'")).exits(0);
    assert!(
        output.stdout.contains("status 2") && output.stdout.matches("total (read)").count() == 2,
        "{output:#?}"
    );
    assert!(
        output.stderr.contains("No space left on device") && output.stderr.contains("is cut short"),
        "{output:#?}"
    );
}

#[test]
fn compare_passes_the_same_fails_the_slower_and_refuses_to_guess() {
    let disk = Loop::new("");
    let record = |load: &str| {
        let mut tracer = Tracer::start(&format!("-d {}", disk.name));
        fio(&disk.path, load);
        tracer.stop();
        tracer
    };
    let [small, large, few] =
        ["--number_ios=3000", "--bs=1m --iodepth=16 --loops=30", "--number_ios=5"].map(record);
    let compare = |after: &Tracer, more| {
        run(format!("nvmelag compare {} {} {more}", small.recording(), after.recording()))
    };
    assert_eq!(compare(&small, "--json").exits(0).json()["result"], "pass");
    assert!(compare(&large, "--percentile 50").exits(1).stdout.contains("p50 rose from"));
    compare(&few, "").refuses("too few samples");
    compare(&small, "--map nope=nope").refuses("unknown device nope");
}
