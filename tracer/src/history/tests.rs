//! Synthetic runs of a daemon, written to a real folder and read back.

use std::io::Cursor;
use std::ops::Range;

use bytesize::ByteSize;
use nvmelag_core::analysis::report::Report;
use nvmelag_core::model::{DiskId, Interval, Nanos, Setup, Transport};
use nvmelag_core::recording::{Coarsener, Cut, FlightRecorder, When};
use nvmelag_core::settings::{HistoryConfig, RecorderConfig};
use nvmelag_core::testing::{interval, path, requests};

use super::*;

const KEEP: Nanos = Nanos::secs(1800);
const MINUTE: u64 = 60;
const HOUR: u64 = 3600;

/// From the start of an hour.
fn time(second: u64) -> Timestamp {
    Timestamp::from_second(1_799_971_200 + second.cast_signed()).unwrap()
}

/// Ten requests a second. The kernel has given the disk this number.
fn observed(second: u64, seconds: u64, number: u32) -> Interval {
    let mut observed =
        interval(0, &path("disk", Transport::Pcie), requests(&[(10 * seconds as usize, [3, 1, 100, 2])]));
    let disk = observed.activity.devices.pop_first().unwrap().1;
    observed.activity.devices.insert(DiskId(number), disk);
    Interval { start: time(second), length: Nanos::secs(seconds), ..observed }
}

/// A run that crashes at its end, and is observed in steps of so many seconds.
fn run(history: &History, seconds: Range<u64>, step: u64, config: &HistoryConfig) -> Recent {
    let (mut writer, mut minutes) = (Writer::new(history.clone()), Coarsener::new(Coarsener::MINUTE));
    let mut recorder = FlightRecorder::default();
    for second in seconds.clone().step_by(step as usize) {
        let interval = observed(second, step, seconds.start as u32 + 1);
        if let Some(minute) = minutes.add(&interval) {
            writer.add_minute(minute, &Setup::default(), config).unwrap();
        }
        recorder.push(interval, &RecorderConfig::default());
    }
    Recent { pieces: recorder.pieces(), ..Recent::default() }
}

fn report(history: &History, recent: &Recent, window: Range<u64>) -> Report {
    let (since, until) = (Some(When::At(time(window.start))), Some(When::At(time(window.end))));
    let mut bytes = Vec::new();
    let past = history.past(Question { since, until }, recent, KEEP, time(window.end)).unwrap();
    past.write_to(&mut bytes).unwrap();
    assert_eq!(past.bytes(), bytes.len() as u64);
    crate::commands::report::sum_up(Cursor::new(bytes), Cut { since, until, ..Cut::default() }).unwrap()
}

/// The requests of each disk.
fn counts(report: &Report) -> Vec<u64> {
    report.devices.iter().map(|disk| disk.histograms.total.count()).collect()
}

#[test]
fn a_report_across_a_crash_and_a_reboot_has_each_request_once_and_says_what_it_lacks() {
    let folder = tempfile::tempdir().unwrap();
    let (history, config) = (History::in_state_dir(folder.path()), HistoryConfig::default());
    run(&history, 0..200, 1, &config);
    let recent = run(&history, 250..400, 1, &config);
    let report = report(&history, &recent, 0..400);
    assert_eq!(counts(&report), [10 * (180 + 150)], "the crash cost the 20 s of its last minute");
    let gaps: Vec<_> = report.coverage.gaps.iter().map(|gap| gap.start..gap.end).collect();
    assert_eq!(gaps, [time(180)..time(250)]);
    let coarse: Vec<_> = report.coverage.coarse.iter().map(|span| span.start..span.end).collect();
    assert_eq!(coarse, [time(0)..time(180)]);
}

#[test]
fn a_long_window_is_given_by_the_hour_and_its_edges_by_the_minute() {
    let folder = tempfile::tempdir().unwrap();
    let history = History::in_state_dir(folder.path());
    run(&history, 0..27 * HOUR, 20 * MINUTE, &HistoryConfig::default());
    let report = report(&history, &Recent::default(), 40 * MINUTE..25 * HOUR + 20 * MINUTE);
    assert_eq!(counts(&report), [10 * (24 * HOUR + 40 * MINUTE)]);
    assert!(report.coverage.complete && report.notes[0].contains("by the hour"), "{:?}", report.notes);
}

#[test]
fn damage_costs_only_the_rest_of_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let history = History::in_state_dir(folder.path());
    run(&history, 0..3 * HOUR + MINUTE, MINUTE, &HistoryConfig::default());
    fs::remove_dir_all(history.folder(HOURS)).unwrap();
    let files = history.recordings(MINUTES);
    fs::write(&files[0].1, "not a recording").unwrap();
    let bytes = fs::read(&files[1].1).unwrap();
    fs::write(&files[1].1, &bytes[..bytes.len() / 2]).unwrap();
    let report = report(&history, &Recent::default(), 0..3 * HOUR);
    assert!((10 * 85 * MINUTE..10 * 95 * MINUTE).contains(&counts(&report)[0]), "{:?}", counts(&report));
    assert_eq!(report.coverage.gap_count, 2);
}

#[test]
fn the_oldest_minutes_go_first_and_the_limit_is_never_passed() {
    let folder = tempfile::tempdir().unwrap();
    let history = History::in_state_dir(folder.path());
    let config = HistoryConfig { max_disk: ByteSize::kib(64), ..HistoryConfig::default() };
    run(&history, 0..4 * HOUR + MINUTE, MINUTE, &config);
    let files = [history.recordings(MINUTES), history.recordings(HOURS)];
    let bytes: u64 = files.iter().flatten().map(|(_, path)| fs::metadata(path).unwrap().len()).sum();
    assert!(bytes <= config.max_disk.0 && files[0][0].0 > time(0), "{bytes}");
    assert_eq!(counts(&report(&history, &Recent::default(), 0..4 * HOUR)), [10 * 4 * HOUR]);
}

#[test]
fn what_is_older_than_keep_is_deleted() {
    let folder = tempfile::tempdir().unwrap();
    let history = History::in_state_dir(folder.path());
    run(
        &history,
        0..6 * HOUR,
        20 * MINUTE,
        &HistoryConfig { keep: Nanos::secs(2 * HOUR), ..HistoryConfig::default() },
    );
    assert_eq!(history.since(), Some(time(2 * HOUR)));
}
