//! Synthetic runs in which a disk is slow from second 10 to 20, and then does little or nothing.

use super::*;

const SLOW: [u64; 4] = [3, 1, 2100, 2];

/// When and why the trouble ends. `ops` gives the reads and the writes of each second.
fn ends(objective: Option<Nanos>, ops: impl Fn(u64) -> [Latency; 2]) -> Vec<(u64, Reason)> {
    let mut diagnosis = Diagnosis::default();
    diagnosis.objectives.set(objective.map(nvmelag_core::model::Objective::p99).as_slice());
    let mut ends = Vec::new();
    for second in 0..700 {
        let [reads, writes] = ops(second);
        let mut interval = interval(second, &path("disk", Transport::Pcie), reads);
        disk(&mut interval).ops.insert(Op::Write, writes);
        ends.extend(diagnosis.observe(&interval).into_iter().map(|end| (second, end.reason)));
    }
    ends
}

fn of(count: usize, stages: [u64; 4]) -> Latency {
    requests(&[(count, stages)])
}

/// With only reads, of which `after` gives those from second 20 on.
fn ends_after(after: impl Fn(u64) -> Latency) -> Vec<(u64, Reason)> {
    ends(None, |second| match second {
        0..10 => [of(200, NORMAL), Latency::default()],
        10..20 => [of(100, SLOW), Latency::default()],
        _ => [after(second), Latency::default()],
    })
}

#[test]
fn only_enough_quick_requests_are_a_recovery() {
    assert_eq!(ends_after(|_| of(200, NORMAL)), [(22, Reason::Recovered)]);
    assert_eq!(
        ends_after(|second| of(if second < 100 { 0 } else { 200 }, NORMAL)),
        [(102, Reason::Recovered)]
    );
    assert_eq!(ends_after(|_| Latency::default()), [(619, Reason::Idle)]);
    assert_eq!(ends_after(|second| of((second % 100 == 0).into(), NORMAL)), [(619, Reason::Idle)]);
}

#[test]
fn one_quick_second_after_a_rest_is_no_recovery() {
    let ends = ends_after(|second| match second {
        100 => of(200, NORMAL),
        101.. => of(100, SLOW),
        _ => Latency::default(),
    });
    assert_eq!(ends, []);
}

#[test]
fn a_trickle_of_slow_requests_is_no_recovery_and_is_not_learned() {
    let ends = ends_after(|second| of((second % 8 == 0).into(), SLOW));
    assert!(ends.iter().all(|&(_, reason)| reason == Reason::Idle), "{ends:?}");
}

#[test]
fn quick_reads_say_nothing_of_slow_writes_even_after_a_spike_of_their_own() {
    for reads_are_slow in [0..0, 100..105] {
        let ends = ends(None, |second| {
            let writes = match second {
                0..10 => of(200, NORMAL),
                10..20 => of(100, SLOW),
                _ => Latency::default(),
            };
            [if reads_are_slow.contains(&second) { of(100, SLOW) } else { of(200, NORMAL) }, writes]
        });
        assert!(matches!(ends[..], [(600.., Reason::Idle)]), "{ends:?}");
    }
}

#[test]
fn a_missed_objective_is_not_met_by_too_few_requests_to_judge() {
    let with = |count, after| {
        ends(Some(Nanos::millis(1)), |second| {
            [if second < 20 { of(100, SLOW) } else { of(count, after) }, of(0, SLOW)]
        })
    };
    assert_eq!(with(5, SLOW), []);
    assert_eq!([with(0, NORMAL), with(5, NORMAL)], [[(619, Reason::Idle)], [(41, Reason::Recovered)]]);
}

#[test]
fn a_burst_that_was_slow_by_its_own_load_is_not_waited_for() {
    let ends = ends(None, |second| match second {
        0..10 => [of(2000, NORMAL), Latency::default()],
        10..20 => [of(6000, [3, 1, 4000, 2]), Latency::default()],
        _ => Default::default(),
    });
    assert_eq!(ends, [(29, Reason::Idle)]);
}

#[test]
fn a_report_dates_an_idle_incident_by_its_last_slow_request() {
    let found = incidents(local(40, |second| match second {
        0..10 => normal(),
        10..20 => slow_in(2),
        _ => Latency::default(),
    }));
    let [incident] = &found[..] else { panic!("{found:#?}") };
    assert_eq!((incident.ongoing, incident.is_idle(), incident.end.as_second()), (true, true, 20));
}
