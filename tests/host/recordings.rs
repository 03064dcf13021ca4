//! Recordings that end badly, and the commands that read them.

use nvmelag_tests::{Fio, Loop, ROOT, Scratch, Signal, Tracer, device, fio, items, number, run, sh};

use crate::as_nobody;

#[test]
fn after_a_kill_the_whole_intervals_open_without_root_and_with_a_warning() {
    let (disk, folder) = (Loop::new(""), Scratch::default());
    let _load = Fio::start(&disk.path, &disk.name, "--rate_iops=2000");
    let mut tracer = Tracer::start(&format!("-d {}", disk.name));
    tracer.wait_for_intervals(2);
    tracer.process.stop(Signal::KILL);
    sh(format!("chown 65534 {}", tracer.recording()));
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

/// Made in the lab.
fn stored() -> String {
    format!("{ROOT}/tracer-core/formats/recording-v1.nvmelag")
}

#[test]
fn every_output_tells_of_a_cut_or_a_gap_and_compare_gives_no_verdict() {
    let folder = Scratch::default();
    let whole = stored();
    sh(format!("head --bytes=20000 {whole} > {folder}/cut; zcat {whole} | sed 4d | gzip > {folder}/gapped"));
    for (file, words) in [("cut", "is cut short"), ("gapped", "has a gap of")] {
        let file = format!("{folder}/{file}");
        for format in ["", "--json", "--html -", "--hlog -"] {
            assert!(sh(format!("nvmelag report {file} {format}")).contains(words), "{file} {format}");
        }
        let report = run(format!("nvmelag report --json {file}")).exits(0).json();
        assert_eq!(report["coverage"]["complete"], false);
        for pair in [format!("{whole} {file}"), format!("{file} {whole}")] {
            let output = run(format!("nvmelag compare {pair}")).exits(2);
            assert!(output.stdout.contains(words) && output.stderr.contains(&file), "{output:#?}");
            assert_eq!(run(format!("nvmelag compare --json {pair}")).exits(2).json()["result"], "incomplete");
        }
    }
}

#[test]
fn a_pipe_gives_what_the_file_gives_packed_or_not() {
    let file = stored();
    for window in ["", "--since 4s", "--since '2026-12-25 10:12:37 UTC' --until 10:12:40"] {
        let expected = sh(format!("nvmelag report --json {file} {window}"));
        for source in ["cat", "zcat", "gzip --stdout"] {
            assert_eq!(
                sh(format!("{source} {file} | nvmelag report --json - {window}")),
                expected,
                "{source}"
            );
        }
    }
    run(format!("nvmelag compare {file} - < {file}")).exits(0);
    run("nvmelag report - < /dev/null").refuses("stdin: it is empty");
}

#[test]
fn an_event_of_a_later_release_is_listed_by_its_message() {
    let later =
        r#"{"time":"2026-12-25T10:12:37Z","event":"fan_stopped","severity":"critical","message":"No air."}"#;
    let report = |format| {
        let add_event = format!(r#"sed '3s/"events":\[]/"events":[{later}]/'"#);
        run(format!("zcat {} | {add_event} | nvmelag report - {format}", stored())).exits(0)
    };
    assert!(items(&report("--json").json()["events"]).contains(&later.parse().unwrap()));
    assert!(report("").stdout.contains("No air."));
}
