//! Synthetic runs of one reader with one request at a time, in which what is learned must not hide a fault.

use super::*;

const QUICK: [u64; 4] = [3, 1, 12_000, 2];
const TIMED_OUT: [u64; 4] = [3, 1, 450_000, 2];

fn calm() -> Latency {
    requests(&[(80, QUICK)])
}

#[test]
fn a_tail_is_found_just_after_a_lighter_load_has_got_a_normal_of_its_own() {
    let found = incidents(local(40, |second| match second {
        20..24 => requests(&[(10, QUICK)]),
        24..32 => requests(&[(8, QUICK), (2, TIMED_OUT)]),
        _ => calm(),
    }));
    assert_eq!(causes(&found), [Cause::LocalDevice]);
}

#[test]
fn a_second_that_a_request_in_flight_held_up_is_not_learned_as_a_lighter_load() {
    let baselines = |seconds: u64, age: Nanos| {
        let mut diagnosis = Diagnosis::default();
        let latency = |second| if second < 20 { calm() } else { requests(&[(14, QUICK)]) };
        for (second, mut interval) in (0..).zip(local(seconds, latency)) {
            disk(&mut interval).oldest = (second == 20).then_some(Waiting {
                age,
                queue: None,
                issued: true,
                op: None,
                ..Waiting::default()
            });
            diagnosis.observe(&interval);
        }
        diagnosis.baselines()
    };
    let before = baselines(20, Nanos::default());
    assert_eq!(baselines(21, Nanos::millis(800)), before);
    assert_ne!(baselines(21, Nanos::millis(10)), before);
}

#[test]
fn a_stall_does_not_make_a_later_tail_look_common() {
    let found = incidents(local(100, |second| match second {
        20 => requests(&[(18, QUICK), (1, [3, 1, 3_000_000, 2])]),
        80..82 => requests(&[(30, QUICK), (4, [3, 1, 150_000, 2])]),
        _ => calm(),
    }));
    assert_eq!(found.len(), 2, "{found:#?}");
}
