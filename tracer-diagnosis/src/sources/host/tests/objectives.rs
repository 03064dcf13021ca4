//! Synthetic runs against objectives. Most disks here are slow from the start, so no baseline can help.

use nvmelag_core::model::{Objective, ObjectiveState, PercentileRank, Severity};
use nvmelag_core::testing::tenant;

use super::*;

fn objective(percentile: f64, seconds: u64) -> Objective {
    let percentile = PercentileRank::try_from(percentile).unwrap();
    Objective { percentile, duration: Nanos::secs(seconds), ..Objective::p99(Nanos::millis(1)) }
}

/// So many requests of 100 µs, and so many of 5 ms.
fn mix(quick: usize, slow: usize) -> Latency {
    requests(&[(quick, NORMAL), (slow, [3, 1, 5000, 2])])
}

/// The state at the end, and the incidents that name an objective.
fn judge(objective: Objective, intervals: impl Iterator<Item = Interval>) -> (ObjectiveState, Vec<Incident>) {
    let mut diagnosis = Diagnosis::default();
    diagnosis.objectives.set(&[objective]);
    intervals.for_each(|interval| _ = diagnosis.observe(&interval));
    let mut incidents = diagnosis.incidents();
    incidents.retain(|each| matches!(each.affected[0].symptom, Symptom::MissedObjective(_)));
    assert!(incidents.iter().all(|each| each.severity() == Severity::Warning), "{incidents:#?}");
    (diagnosis.objectives.statuses()[0].state, incidents)
}

#[test]
fn an_objective_is_about_its_own_percentile_operation_and_devices() {
    let state = |objective| judge(objective, local(10, |_| mix(1990, 10))).0;
    assert_eq!(state(objective(99.9, 2)), ObjectiveState::Missed);
    assert_eq!(state(objective(99.0, 2)), ObjectiveState::Met);
    assert_eq!(state(Objective { op: Some(Op::Write), ..objective(99.9, 2) }), ObjectiveState::Unknown);
    let on = |word: &str| Objective { devices: Selection::new(vec![word.into()]), ..objective(99.9, 2) };
    assert_eq!([state(on("di*")), state(on("other"))], [ObjectiveState::Missed, ObjectiveState::Unknown]);
}

#[test]
fn one_spell_shorter_than_for_is_no_miss_but_a_pattern_of_them_is() {
    let with = |seconds, is_slow: fn(u64) -> bool| {
        let latency = |second| if is_slow(second) { mix(0, 500) } else { mix(500, 0) };
        let (state, incidents) = judge(objective(99.0, 30), local(seconds, latency));
        (state, !incidents.is_empty())
    };
    assert_eq!(with(29, |_| true), (ObjectiveState::Pending, false));
    assert_eq!(with(30, |_| true), (ObjectiveState::Missed, true));
    assert_eq!(with(90, |second| second < 25), (ObjectiveState::Met, false));
    assert_eq!(with(200, |second| second % 20 < 3), (ObjectiveState::Missed, true));
}

#[test]
fn too_few_requests_are_no_miss_and_no_all_clear() {
    for latency in [mix(1, 0), mix(0, 1)] {
        let run = || local(15, |_| latency.clone());
        let (state, incidents) = judge(objective(99.9, 2), run());
        assert_eq!((state, incidents.len()), (ObjectiveState::Unknown, 0));
    }
    let setup = Setup { objectives: vec![objective(99.9, 2)], ..Setup::default() };
    assert_eq!(analyse(setup, local(2, |_| mix(1, 0))).conclusion().not_judged, ["disk"]);
    let state = |seconds| judge(objective(99.9, 2), local(seconds, |_| mix(50, 0))).0;
    assert_eq!([state(19), state(20)], [ObjectiveState::Unknown, ObjectiveState::Met]);
    let idle_after_a_miss = local(60, |second| mix(0, if second < 10 { 100 } else { 0 }));
    assert_eq!(judge(objective(99.0, 2), idle_after_a_miss).0, ObjectiveState::Unknown);
}

#[test]
fn slow_requests_at_half_the_allowed_rate_never_miss_however_few_come_in_a_second() {
    let slow_one_in_200 = local(3000, |second| if second % 20 < 1 { mix(9, 1) } else { mix(10, 0) });
    assert!(judge(objective(99.0, 2), slow_one_in_200).1.is_empty());
}

#[test]
fn one_tenant_misses_its_objective_on_a_disk_that_meets_it() {
    let run = || {
        local(10, |_| mix(9000, 50)).map(|mut interval| {
            let tenants = [tenant("/jobs/batch", 9000, 100), tenant("/jobs/inference/0", 50, 5000)];
            disk(&mut interval).tenants.0.extend(tenants);
            interval
        })
    };
    let of = |word: &str| Objective { tenants: Selection::new(vec![word.into()]), ..objective(99.0, 2) };
    assert_eq!(judge(objective(99.0, 2), run()).0, ObjectiveState::Met);
    assert_eq!(judge(of("*batch*"), run()).0, ObjectiveState::Met);
    for word in ["*inference*", "/jobs/inference", "/jobs"] {
        let (_, incidents) = judge(of(word), run());
        let Symptom::MissedObjective(miss) = &incidents[0].affected[0].symptom else { unreachable!() };
        assert_eq!(
            (miss.tenant.as_deref(), miss.value > Nanos::millis(4)),
            (Some("/jobs/inference/0"), true)
        );
        assert_eq!(incidents[0].cause(), Cause::LocalDevice);
    }
}

#[test]
fn a_reload_keeps_the_state_of_the_objectives_that_stay() {
    let mut diagnosis = Diagnosis::default();
    for (second, interval) in local(10, |_| mix(0, 100)).enumerate() {
        diagnosis.objectives.set(&[objective(99.0, 8), objective(50.0, 8)][..=second / 5]);
        diagnosis.observe(&interval);
    }
    let states: Vec<_> = diagnosis.objectives.statuses().iter().map(|each| each.state).collect();
    assert_eq!(states, [ObjectiveState::Missed, ObjectiveState::Pending]);
}

#[test]
fn the_stages_are_wanted_from_three_seconds_before_a_miss() {
    let mut diagnosis = Diagnosis::default();
    diagnosis.objectives.set(&[objective(99.0, 10)]);
    let observe = |interval| {
        diagnosis.observe(&interval);
        (diagnosis.is_troubled(false), diagnosis.objectives.statuses()[0].state)
    };
    let seconds: Vec<_> = local(10, |_| mix(0, 100)).map(observe).collect();
    assert_eq!(seconds[..6], [(false, ObjectiveState::Pending); 6]);
    assert_eq!(seconds[6..9], [(true, ObjectiveState::Pending); 3]);
    assert_eq!(seconds[9], (true, ObjectiveState::Missed));
}
