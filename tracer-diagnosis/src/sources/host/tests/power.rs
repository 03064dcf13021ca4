//! Synthetic runs of a drive that takes time to wake, and of slow drives that look like one.

use super::*;
use nvmelag_core::model::Severity;

const WAKE_UP: [u64; 4] = [3, 1, 5700, 2];

fn busy(micros: u64) -> Latency {
    requests(&[(50, [3, 1, micros, 2])])
}

fn one(stages: [u64; 4]) -> Latency {
    requests(&[(1, stages)])
}

#[test]
fn reads_that_are_slow_only_after_an_idle_time_are_a_power_state_whichever_comes_first() {
    for idle in [0..60, 60..120] {
        let found =
            incidents(local(120, |second| if idle.contains(&second) { one(WAKE_UP) } else { busy(90) }));
        assert_eq!(causes(&found), [Cause::PowerState], "{idle:?}");
        assert_eq!((found[0].severity(), found[0].ongoing), (Severity::Info, idle.end == 120));
    }
}

#[test]
fn the_first_read_of_each_burst_wakes_the_drive() {
    let found = incidents(local(120, |second| match second {
        ..30 => busy(90),
        _ if second % 3 == 0 => requests(&[(1, WAKE_UP), (19, [3, 1, 90, 2])]),
        _ => Latency::default(),
    }));
    assert_eq!(causes(&found), [Cause::PowerState]);
}

#[test]
fn a_drive_that_has_always_slept_is_still_found_when_it_is_slow_while_busy() {
    let found = incidents(local(160, |second| match second {
        ..100 => one(WAKE_UP),
        120..140 => busy(400),
        _ => busy(90),
    }));
    let mut found = causes(&found);
    found.sort();
    assert_eq!(found, [Cause::LocalDevice, Cause::PowerState]);
}

#[test]
fn few_slow_requests_are_no_power_state_if_anything_else_fits() {
    let after = |before: fn(u64) -> Latency, slow: Latency| {
        causes(&incidents(local(120, |second| if second < 60 { before(second) } else { slow.clone() })))
    };
    let was_quick_when_idle = |second| if second < 30 { busy(90) } else { one([3, 1, 90, 2]) };
    assert_eq!(after(was_quick_when_idle, one(WAKE_UP)), [Cause::LocalDevice]);
    let was_slow_when_busy = |second| busy(if second < 55 { 90 } else { 5700 });
    assert_eq!(after(was_slow_when_busy, one(WAKE_UP)), [Cause::LocalDevice]);
    let are_few_because_slow = requests(&[(10, [3, 1, 95_000, 2])]);
    assert_eq!(after(|_| busy(90), are_few_because_slow), [Cause::LocalDevice]);
    assert_eq!(after(|_| busy(90), one([3, 1, 400_000, 2])), [Cause::LocalDevice]);
    assert_eq!(after(|_| busy(90), one([3, 1, 90, 5700])), [Cause::HostCompletion]);
}

#[test]
fn an_idle_drive_is_not_compared_with_busy_ones_of_its_model() {
    let drive = |number: u32| Device {
        model: Some("one model".into()),
        controller: Some(format!("nvme{number}")),
        ..path(&format!("nvme{number}n1"), Transport::Pcie)
    };
    let found = incidents((0..150).map(|second| {
        let mut all = interval(second, &drive(1), one(WAKE_UP));
        for number in 2..4 {
            let activity = disk(&mut interval(second, &drive(number), busy(90))).clone();
            all.activity.devices.insert(DiskId(number), activity);
        }
        all
    }));
    assert_eq!(causes(&found), []);
}
