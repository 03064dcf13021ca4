//! Synthetic timelines of one namespace, looked at four times a second.

use super::*;
use crate::model::{DeviceEnd, Queue};

/// What a path does at one moment.
#[derive(Clone, Copy)]
enum Path {
    Idle,
    /// A request has been in flight since this millisecond.
    Waits(Op, u64),
    Down,
    Inaccessible,
}
use Path::{Down, Idle, Inaccessible, Waits};

fn look(stalls: &mut Stalls, millis: u64, limit: Nanos, paths: &[Path]) -> Vec<Event> {
    let down = Unusable::Controller("connecting".into());
    let inaccessible = Unusable::Ana("inaccessible".into());
    let devices = ["p0", "p1"].map(|name| Device { namespace: "ns".into(), ..Device::named(name) });
    let mut states = Vec::new();
    for (device, path) in devices.iter().zip(paths) {
        let mut state = PathState { device, unusable: None, waiting: None, is_traced: true };
        match *path {
            Idle => {}
            Waits(op, since) => {
                let age = Nanos::millis(millis - since);
                state.waiting = Some(Waiting {
                    age,
                    queue: Some(Queue(2)),
                    issued: true,
                    op: Some(op),
                    ..Waiting::default()
                });
            }
            Down => state.unusable = Some(&down),
            Inaccessible => state.unusable = Some(&inaccessible),
        }
        states.push(state);
    }
    stalls.observe(Now::at_millis(millis), limit, &states)
}

/// The events of a minute.
fn run(limit_seconds: u64, paths_at: impl Fn(u64) -> Vec<Path>) -> Vec<Event> {
    let mut stalls = Stalls::default();
    let limit = Nanos::secs(limit_seconds);
    (0..60_000).step_by(250).flat_map(|millis| look(&mut stalls, millis, limit, &paths_at(millis))).collect()
}

/// The stalls and their ends, without the events of paths.
fn stalls(events: &[Event]) -> Vec<String> {
    let describe = |event: &Event| match &event.detail {
        Detail::IoStalled { device, .. } => Some(format!("{device} stalled")),
        Detail::IoResumed(DeviceEnd { ending, .. }) => {
            Some(format!("{} after {}", ending.reason, ending.duration_seconds))
        }
        _ => None,
    };
    events.iter().filter_map(describe).collect()
}

#[test]
fn a_request_just_under_the_limit_is_no_stall() {
    assert_eq!(run(1, |millis| vec![Waits(Op::Read, millis.saturating_sub(999))]), []);
}

#[test]
fn an_outage_that_outlasts_the_keep_alive_is_one_stall_of_its_whole_length() {
    for parked in [Down, Inaccessible] {
        let events = run(1, |millis| match millis {
            1000..6500 => vec![Waits(Op::Read, 1000)],
            // The state is read a second after the abort.
            7500..15_000 => vec![parked],
            _ => vec![Idle],
        });
        assert_eq!(stalls(&events), ["p0 stalled", "recovered after 14"]);
        let end = events.last().unwrap();
        assert_eq!((&end.id, end.time), (&events[0].id, Now::at_millis(15_000).time));
    }
}

#[test]
fn a_request_that_stalls_again_on_the_next_path_is_the_same_stall() {
    for limit in [1, 10] {
        let events = run(limit, |millis| match millis {
            0..12_000 => vec![Waits(Op::Read, 0), Idle],
            12_000..20_000 => vec![Down, Waits(Op::Read, 12_000)],
            20_000..30_000 => vec![Down, Down],
            _ => vec![Down, Idle],
        });
        assert_eq!(stalls(&events), ["p0 stalled", "recovered after 30"]);
    }
}

#[test]
fn a_wait_and_a_parking_that_are_each_under_the_limit_add_up() {
    let events = run(10, |millis| match millis {
        0..6000 => vec![Waits(Op::Write, 0)],
        7000..13_000 => vec![Down],
        _ => vec![Idle],
    });
    assert_eq!(stalls(&events), ["ns stalled", "recovered after 13"]);
}

#[test]
fn a_short_handover_is_not_lengthened_by_the_healthy_requests_before_it() {
    let events = run(1, |millis| match millis {
        0..=4000 => vec![Waits(Op::Read, millis)],
        5000..6000 => vec![Inaccessible],
        _ => vec![Idle],
    });
    assert_eq!(events, []);
}

#[test]
fn a_failover_that_works_ends_the_stall_while_the_path_stays_down() {
    let events = run(1, |millis| match millis {
        0..5000 => vec![Waits(Op::Read, 0), Idle],
        _ => vec![Down, Waits(Op::Read, millis - 2)],
    });
    assert_eq!(stalls(&events), ["p0 stalled", "recovered after 5"]);
    assert_eq!(events[1].message, "Path p0 is down: controller connecting.");
    assert_eq!(events.len(), 3);
}

#[test]
fn a_run_of_slow_discards_is_one_stall_that_names_them() {
    for period in [1250, 2250, 8000] {
        let events = run(1, |millis| match millis % period {
            age @ 0..1200 if millis < 4 * period => vec![Waits(Op::Discard, millis - age)],
            _ => vec![Idle],
        });
        let seconds = (3 * period + 1250) as f64 / 1000.0;
        assert_eq!(stalls(&events), ["p0 stalled".into(), format!("recovered after {seconds}")]);
        assert!(events[0].message.contains("a discard request on queue 2"), "{}", events[0].message);
    }
}

#[test]
fn stalls_that_lie_well_apart_are_told_apart() {
    let events = run(1, |millis| match millis {
        0..2000 => vec![Waits(Op::Read, 0)],
        8000..11_000 => vec![Waits(Op::Read, 8000)],
        _ => vec![Idle],
    });
    assert_eq!(stalls(&events), ["p0 stalled", "recovered after 2", "p0 stalled", "recovered after 3"]);
}

#[test]
fn a_disk_that_fails_its_requests_and_vanishes_has_not_recovered() {
    let events = run(1, |millis| match millis {
        0..4000 => vec![Waits(Op::Read, 0)],
        4000..5000 => vec![Idle],
        _ => vec![],
    });
    assert_eq!(stalls(&events), ["p0 stalled", "device_gone after 5"]);
}

#[test]
fn a_namespace_stalls_only_when_its_last_path_goes() {
    let events = run(1, |millis| match millis {
        0..5000 => vec![Idle, Inaccessible],
        5000..9000 => vec![Down, Inaccessible],
        _ => vec![Down, Idle],
    });
    assert_eq!(stalls(&events), ["ns stalled", "recovered after 4"]);
}

#[test]
fn stopping_ends_a_stall_as_it_was_last_seen() {
    for (last, reason) in [(Idle, Reason::Recovered), (Waits(Op::Read, 0), Reason::Shutdown)] {
        let mut stalls = Stalls::default();
        look(&mut stalls, 2000, Nanos::SECOND, &[Waits(Op::Read, 0)]);
        look(&mut stalls, 2250, Nanos::SECOND, &[last]);
        let [end] = &stalls.stop(Now::at_millis(2300))[..] else { panic!("expected one end") };
        assert_eq!(end.detail.reason(), Some(reason));
    }
}

#[test]
fn a_stall_says_whether_the_far_nic_has_acknowledged_its_request() {
    let message = |acknowledged| {
        let waiting = Waiting {
            age: Nanos::SECOND,
            queue: Some(Queue(0)),
            issued: true,
            op: None,
            acknowledged,
            ..Waiting::default()
        };
        wording::stalled(&Device::named("p0"), waiting)
    };
    assert!(message(Some(true)).contains("has acknowledged it"));
    assert!(message(Some(false)).contains("has not acknowledged it"));
    assert!(!message(None).contains("acknowledged"));
}

#[test]
fn a_stall_whose_requests_failed_or_stayed_slow_has_recovered_only_once_one_is_quick() {
    use crate::model::IoCount;
    use crate::testing::{interval, requests};
    // Requests wait until second 9. Those that end in `late` succeed, and otherwise the last one fails.
    let end = |late: &[u64], quick: Option<u64>| {
        let device = Device { namespace: "ns".into(), ..Device::named("p0") };
        let mut all = Stalls::default();
        (0..700).find_map(|second| {
            let path = if second < 9 { Waits(Op::Read, 0) } else { Idle };
            let events = look(&mut all, second * 1000, Nanos::SECOND, &[path]);
            let ended = [(late.contains(&second), 3_000_000), (quick == Some(second), 100)];
            let ended = requests(&ended.map(|(has_one, micros)| (has_one.into(), [0, 0, micros, 0])));
            let mut interval = interval(second, &device, ended);
            for path in interval.activity.devices.values_mut() {
                path.counts.insert(IoCount::Errors, (late.is_empty() && second == 9).into());
            }
            all.note_interval(&interval, Nanos::SECOND);
            Some((second, events.first()?.detail.reason()?))
        })
    };
    assert_eq!(end(&[9], None), Some((12, Reason::Recovered)));
    for late in [&[][..], &[3, 6, 9]] {
        assert_eq!(end(late, None), Some((609, Reason::Idle)));
        assert_eq!(end(late, Some(50)), Some((51, Reason::Recovered)));
    }
}
