//! Verdicts on synthetic volumes above a synthetic disk.

use nvmelag_core::analysis::report::CulpritKind;
use nvmelag_core::model::{Cause, Interval, Reason, Severity, Transport, VolumeState};
use nvmelag_core::testing::{add_volume, interval, path, requests};

use crate::incident::Incident;
use crate::sources::host::{Diagnosis, Monitor, SpikeChange};

/// A second in which the disk did so many reads, each in so many microseconds.
fn disk(second: u64, (count, micros): (u64, u64)) -> Interval {
    interval(second, &path("disk", Transport::Pcie), requests(&[(count as usize, [1, 1, micros, 1])]))
}

fn incidents(seconds: u64, each: impl FnMut(u64) -> Interval) -> Vec<Incident> {
    let mut diagnosis = Diagnosis::default();
    (0..seconds).map(each).for_each(|interval| _ = diagnosis.observe(&interval));
    diagnosis.incidents()
}

/// A volume on a quick disk, whose reads are `usual` but for `lasting` seconds of `slow`.
fn layer(kind: &str, usual: (u64, u64), slow: (u64, u64), lasting: u64) -> Vec<(Cause, Severity)> {
    let found = incidents(lasting + 70, |second| {
        let reads = if (60..60 + lasting).contains(&second) { slow } else { usual };
        let mut interval = disk(second, (reads.0, 100));
        add_volume(&mut interval, "dm-0", kind, "nvme1n1", reads);
        interval
    });
    found.iter().map(|each| (each.cause(), each.severity())).collect()
}

#[test]
fn a_slow_layer_is_a_warning_only_when_it_is_large_and_lasting() {
    assert_eq!(layer("crypt", (500, 200), (450, 2000), 120), [(Cause::Volume, Severity::Warning)]);
    assert_eq!(layer("delay", (500, 200), (2, 400_000), 40), [(Cause::Volume, Severity::Warning)]);
    assert_eq!(layer("crypt", (500, 200), (450, 2000), 10), [(Cause::Volume, Severity::Info)]);
    assert_eq!(layer("crypt", (500, 200), (450, 700), 600), [(Cause::Volume, Severity::Info)]);
    assert_eq!(layer("crypt", (500, 200), (450, 400), 600), []);
}

#[test]
fn a_deep_queue_is_saturation_and_a_linear_volume_is_never_blamed() {
    assert_eq!(layer("crypt", (5000, 200), (6000, 20_000), 200), [(Cause::Saturated, Severity::Info)]);
    assert_eq!(layer("crypt", (6000, 40_000), (6000, 40_000), 200), []);
    assert_eq!(layer("linear", (500, 200), (2, 400_000), 200), []);
}

#[test]
fn a_layer_that_is_slow_from_the_start_is_blamed_and_not_the_one_above_it() {
    let found = incidents(10, |second| {
        let mut interval = disk(second, (2, 100));
        add_volume(&mut interval, "dm-0", "delay", "nvme1n1", (2, 400_000));
        add_volume(&mut interval, "dm-1", "crypt", "dm-0", (2, 404_000));
        interval
    });
    let [incident] = &found[..] else { panic!("{found:#?}") };
    let culprit = incident.culprit.as_ref().unwrap();
    assert_eq!((culprit.kind, &*culprit.name, incident.affected.len()), (CulpritKind::Volume, "dm-0", 1));
}

#[test]
fn a_volume_on_a_slow_disk_is_no_incident_of_its_own() {
    let found = incidents(260, |second| {
        let micros = if second < 60 { 100 } else { 20_000 };
        let mut interval = disk(second, (200, micros));
        add_volume(&mut interval, "md0", "raid5", "nvme1n1", (100, 2 * micros + 50));
        interval
    });
    assert_eq!(found.iter().map(Incident::cause).collect::<Vec<_>>(), [Cause::LocalDevice]);
}

#[test]
fn means_that_move_tenfold_from_second_to_second_raise_no_warning_in_a_day() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut level = 0.0;
    let found = incidents(86_400, |second| {
        // A standard deviation of 1.2 and a correlation of 0.8, as the logarithm of a cloud disk's writes has.
        level = 0.8 * level + 0.72 * ((0..12).map(|_| random.f64()).sum::<f64>() - 6.0);
        let mut interval = disk(second, (0, 0));
        add_volume(&mut interval, "dm-0", "crypt", "nvme1n1", (100, (500.0 * f64::exp(level)) as u64));
        interval
    });
    assert!(!found.is_empty() && found.iter().all(|each| each.severity() == Severity::Info));
}

#[test]
fn an_array_that_loses_a_member_is_announced_and_one_that_never_had_it_is_not() {
    for (first_degraded, expected) in [(10, vec![None, Some(Reason::Recovered)]), (0, vec![])] {
        let mut monitor = Monitor::default();
        let changes = (0..40).flat_map(|second| {
            let mut interval = disk(second, (100, 100));
            let array = add_volume(&mut interval, "md0", "raid1", "nvme1n1", (100, 120));
            array.states.extend((first_degraded..30).contains(&second).then_some(VolumeState::Degraded));
            monitor.observe(&interval)
        });
        let reason =
            |change| if let SpikeChange::Ended { reason, .. } = change { Some(reason) } else { None };
        assert_eq!(changes.map(reason).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_disk_that_slows_as_a_check_begins_is_the_arrays_doing_and_one_that_slows_later_is_not() {
    for (slow_from, cause) in [(60, Cause::Volume), (160, Cause::LocalDevice)] {
        let found = incidents(200, |second| {
            let mut interval = disk(second, (200, if second < slow_from { 100 } else { 3000 }));
            let array = add_volume(&mut interval, "md0", "raid1", "nvme1n1", (0, 0));
            array.states.extend((second >= 60).then_some(VolumeState::Checking));
            interval
        });
        assert_eq!((found.len(), found[0].cause()), (1, cause));
        assert_eq!(found[0].affected[0].blamed_volume(), Some("md0"));
    }
}
