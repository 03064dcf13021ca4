//! Hours of a synthetic drive, second by second.

use super::*;
use crate::model::{Controller, Latency, Waiting};
use crate::testing::{interval, path};

/// What happened to the drive in a run.
#[derive(Default)]
struct Run {
    /// The seconds at which it was read.
    reads: Vec<u64>,
    /// Those of them at which it was asked for its OCP logs.
    ocp_reads: Vec<u64>,
    /// Its controller in each second's interval.
    seen: Vec<Controller>,
}

/// The state of the drive in one second.
#[derive(Default)]
struct State {
    is_in_incident: bool,
    is_hung: bool,
    throttled_seconds: u64,
    /// `None` for a drive without OCP logs.
    xor_recoveries: Option<u64>,
    /// Set if only hwmon can be read.
    hwmon_alarm: Option<bool>,
}

fn incident(is_in_incident: bool) -> State {
    State { is_in_incident, ..State::default() }
}

impl Run {
    /// `state` is given the second, and the reads so far.
    fn of(is_hourly: bool, seconds: u64, state: impl Fn(u64, &[u64]) -> State) -> Self {
        let mut health = DriveHealth { is_hourly, ..DriveHealth::default() };
        let (mut run, mut readings) = (Self::default(), BTreeMap::new());
        let idle = interval(0, &path("disk", Transport::Pcie), Latency::default()).activity;
        let stuck = Waiting::aged(STALL);
        for second in 0..seconds {
            let (now, state) = (Moment(0) + Nanos::secs(second), state(second, &run.reads));
            let mut activity = idle.clone();
            activity.devices.values_mut().for_each(|disk| disk.oldest = state.is_hung.then_some(stuck));
            activity.context.controllers.insert("nvme1".into(), Controller::default());
            health.observe(now, &activity);
            health.report(now, &std::mem::take(&mut readings), &mut activity.context);
            run.seen.extend(activity.context.controllers.into_values());
            let in_incident = state.is_in_incident.then(|| "nvme1".to_owned()).into_iter().collect();
            for read in health.begin_reads(now, &in_incident) {
                let throttling = Some(Throttling { events: 0, seconds: state.throttled_seconds });
                let ocp = state.xor_recoveries.map(|total| (Counter::XorRecoveries, total));
                let ocp = read.with_ocp.then(|| ocp.into_iter().collect());
                run.ocp_reads.extend(read.with_ocp.then_some(second));
                let health = match state.hwmon_alarm {
                    None => Health { celsius: Some(70), heat_alarm: Some(false), throttling, ocp },
                    heat_alarm if read.prefers_alarm => Health { heat_alarm, ..Health::default() },
                    Some(_) => Health { celsius: Some(70), ..Health::default() },
                };
                readings.insert(read.controller, health);
                run.reads.push(second);
            }
        }
        run
    }

    fn total(&self, counter: Counter) -> u64 {
        self.seen.iter().filter_map(|controller| controller.counters.get(&counter)).sum()
    }
}

#[test]
fn a_healthy_drive_is_read_only_by_the_daemon_and_only_hourly() {
    assert!(Run::of(false, 7300, |_, _| State::default()).reads.is_empty());
    let run = Run::of(true, 7300, |_, _| State::default());
    assert_eq!((&run.reads[..], run.total(Counter::HealthReads)), (&[0, 3600, 7200][..], 3));
}

#[test]
fn an_incident_gets_one_read_and_a_flapping_drive_one_in_ten_minutes() {
    assert_eq!(Run::of(false, 2000, |second, _| incident(second >= 100)).reads, [100]);
    assert_eq!(Run::of(false, 1300, |second, _| incident(second % 10 == 5)).reads, [5, 605, 1205]);
}

#[test]
fn a_drive_that_is_slow_after_each_read_is_not_read_for_that() {
    let is_slow =
        |second: u64, reads: &[u64]| reads.last().is_some_and(|read| (2..20).contains(&(second - read)));
    assert_eq!(Run::of(true, 7300, |second, reads| incident(is_slow(second, reads))).reads, [0, 3600, 7200]);
}

#[test]
fn a_drive_that_answers_no_request_is_read_once_it_does() {
    let state = |second, _: &[u64]| State { is_hung: second < 40, ..incident(true) };
    assert_eq!(Run::of(true, 100, state).reads, [40]);
}

#[test]
fn throttling_counts_for_an_incident_only_if_it_happened_during_it() {
    let throttling_during = |hot: std::ops::Range<u64>| {
        let run = Run::of(true, 3000, |second, _| State {
            throttled_seconds: 500 + second.clamp(hot.start, hot.end) - hot.start,
            ..incident(second >= 2000)
        });
        (run.total(Counter::ThrottleSeconds), run.total(Counter::EarlierThrottleSeconds), run.reads)
    };
    assert_eq!(throttling_during(0..0), (0, 0, vec![0, 2000]));
    assert_eq!(throttling_during(100..160), (0, 60, vec![0, 2000, 2010]));
    assert_eq!(throttling_during(1998..3000), (10, 2, vec![0, 2000, 2010]));
}

#[test]
fn heat_is_found_without_an_earlier_reading() {
    let run = Run::of(false, 100, |second, _| State { throttled_seconds: second, ..incident(second >= 20) });
    assert_eq!((run.total(Counter::ThrottleSeconds), run.reads), (10, vec![20, 30]));
}

#[test]
fn an_old_temperature_is_absent() {
    let run = Run::of(true, 200, |_, _| State::default());
    assert_eq!([1, 90, 91].map(|second| run.seen[second].temperature_celsius), [Some(70), Some(70), None]);
}

#[test]
fn hwmon_is_asked_for_the_alarm_in_an_incident_and_again_only_if_that_is_on() {
    let with = |is_on| {
        let run =
            Run::of(true, 300, |second, _| State { hwmon_alarm: Some(is_on), ..incident(second >= 100) });
        let heat =
            [1, 120, 299].map(|second| (run.seen[second].temperature_celsius, run.seen[second].heat_alarm));
        (run.reads, heat)
    };
    assert_eq!(with(false), (vec![0, 100], [(Some(70), None), (None, Some(false)), (None, None)]));
    assert_eq!(with(true), (vec![0, 100, 110], [(Some(70), None), (Some(70), Some(true)), (None, None)]));
}

#[test]
fn ocp_logs_count_only_within_an_incident_and_a_drive_without_them_is_asked_once() {
    let with = |has_logs: bool| {
        let run = Run::of(true, 1200, |second, _| State {
            xor_recoveries: has_logs.then_some(second),
            ..incident((100..200).contains(&(second % 1000)))
        });
        (run.total(Counter::XorRecoveries), run.ocp_reads)
    };
    assert_eq!([with(true), with(false)], [(20, vec![100, 110, 1100, 1110]), (0, vec![100])]);
}
