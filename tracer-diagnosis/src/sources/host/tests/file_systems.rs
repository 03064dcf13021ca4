//! Freezes, journals and dirty pages, on synthetic intervals.

use std::ops::Range;

use nvmelag_core::model::{CallLayer, Cause, Freeze, Interval, Nanos, Severity, Transport};
use nvmelag_core::testing::{interval, path, requests, slow_call};

use crate::incident::Incident;
use crate::sources::host::Diagnosis;

/// Of 60 s of a disk that takes 100 µs unless `slow`. `change` adds to each second.
fn incidents(slow: Range<u64>, change: impl Fn(u64, &mut Interval)) -> Vec<Incident> {
    let mut diagnosis = Diagnosis::default();
    for second in 0..60 {
        let micros = if slow.contains(&second) { 20_000 } else { 100 };
        let mut interval =
            interval(second, &path("disk", Transport::Pcie), requests(&[(400, [3, 1, micros, 2])]));
        interval.activity.calls.freezes = Some(Vec::new());
        change(second, &mut interval);
        diagnosis.observe(&interval);
    }
    diagnosis.incidents()
}

fn verdicts(incidents: &[Incident]) -> Vec<(Cause, Severity, bool)> {
    incidents.iter().map(|each| (each.cause(), each.severity(), each.ongoing)).collect()
}

fn frozen(seconds: Range<u64>, threads: u32) -> Vec<Incident> {
    incidents(0..0, |second, interval| {
        let file_system = slow_call(0, "disk", CallLayer::Frozen, Nanos::ZERO).file_system;
        let freeze = Freeze { file_system, threads, cgroups: [].into() };
        interval.activity.calls.freezes = Some(Vec::from_iter(seconds.contains(&second).then_some(freeze)));
    })
}

fn waited(layer: CallLayer, millis: u64, slow: Range<u64>) -> Vec<Incident> {
    incidents(slow, |second, interval| {
        if (40..50).contains(&second) {
            interval.activity.calls.slowest =
                vec![slow_call(second + 1, "disk", layer, Nanos::millis(millis))];
        }
    })
}

#[test]
fn a_freeze_that_holds_a_thread_for_seconds_is_a_stall_and_names_its_file_system() {
    let found = frozen(20..30, 1);
    assert_eq!(verdicts(&found), [(Cause::Filesystem, Severity::Critical, false)]);
    assert_eq!(found[0].culprit.as_ref().unwrap().name, "/srv/disk");
    assert_eq!(verdicts(&frozen(0..60, 1)), [(Cause::Filesystem, Severity::Critical, true)]);
}

#[test]
fn a_snapshots_brief_freeze_pages_nobody_and_nor_does_one_that_nobody_waits_for() {
    assert_eq!(verdicts(&frozen(20..21, 8)), []);
    assert_eq!(verdicts(&frozen(20..22, 8)), [(Cause::Filesystem, Severity::Info, false)]);
    assert_eq!(verdicts(&frozen(0..60, 0)), []);
}

#[test]
fn the_journal_and_dirty_pages_are_at_most_info_however_long_they_take() {
    for layer in [CallLayer::Journal, CallLayer::DirtyThrottle] {
        assert_eq!(verdicts(&waited(layer, 5000, 0..0)), [(Cause::Filesystem, Severity::Info, false)]);
        assert_eq!(verdicts(&waited(layer, 20, 0..0)), []);
    }
    assert_eq!(verdicts(&waited(CallLayer::Other, 900, 0..0)), []);
}

#[test]
fn dirty_pages_that_wait_for_a_slow_disk_are_that_disks_incident() {
    let causes: Vec<Cause> =
        waited(CallLayer::DirtyThrottle, 200, 40..50).iter().map(Incident::cause).collect();
    assert_eq!(causes, [Cause::LocalDevice]);
}
