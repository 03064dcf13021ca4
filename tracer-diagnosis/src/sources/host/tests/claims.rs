//! Synthetic runs in which a verdict could claim more than was measured.

use super::*;
use nvmelag_core::model::{Merge, QueueActivity, Severity};

fn verdict(found: &[Incident]) -> (Cause, Confidence) {
    (found[0].cause(), found[0].confidence())
}

/// Adds a disk that stays quick.
fn add_quick(all: &mut Interval, device: &Device) {
    all.activity.devices.insert(DiskId(2), disk(&mut interval(0, device, normal())).clone());
}

fn to_another_target(transport: Transport, port: &str) -> Device {
    Device {
        namespace: "nvme2n1".into(),
        controller: Some("nvme2".into()),
        nqn: Some("nqn.2026-01.org.example:two".into()),
        ports: vec![port.into()],
        ..path("other", transport)
    }
}

#[test]
fn a_path_that_stays_quick_lowers_pause_only_if_the_pause_would_have_held_it() {
    let beside = |other: Device| {
        run(Transport::Rdma, &slow_in(2), |interval, is_bad| {
            pause(interval, "eth0", "3-rx", PauseState::Congested, 600 * u64::from(is_bad));
            add_quick(interval, &other);
        })
    };
    let found = beside(to_another_target(Transport::Rdma, "eth0"));
    assert_ne!(found[0].cause(), Cause::PfcCongestion);
    let pause = found[0].causes.iter().find(|each| each.cause == Cause::PfcCongestion);
    assert_eq!(pause.map(|each| each.confidence), Some(Confidence::Possible));

    let on_another_priority =
        Device { priority: "5".parse().ok(), ..to_another_target(Transport::Rdma, "eth0") };
    for other in [
        on_another_priority,
        to_another_target(Transport::Rdma, "eth1"),
        to_another_target(Transport::Tcp, "eth0"),
    ] {
        assert_eq!(verdict(&beside(other)), (Cause::PfcCongestion, Confidence::Likely));
    }
}

#[test]
fn a_storm_that_another_path_does_not_feel_is_not_proven() {
    let stalled = requests(&[(1, [3, 1, 1_500_000, 2])]);
    let with = |has_other| {
        verdict(&run(Transport::Rdma, &stalled, |interval, is_bad| {
            if is_bad {
                pause(interval, "eth0", "3-rx", PauseState::Storm, 950);
            }
            if has_other {
                add_quick(interval, &to_another_target(Transport::Rdma, "eth0"));
            }
        }))
    };
    assert_eq!(
        [with(false), with(true)],
        [Confidence::Proven, Confidence::Likely].map(|each| (Cause::PfcStorm, each))
    );
}

#[test]
fn other_io_is_only_a_runner_up_on_a_drive_that_throttles_itself() {
    let found =
        run(Transport::Pcie, &requests(&[(500, NORMAL), (50, [3, 1, 9000, 2])]), |interval, is_bad| {
            if is_bad {
                let writes = Latency { bytes: 1000 << 20, ..requests(&[(1000, [3, 1, 8000, 2])]) };
                disk(interval).ops.insert(Op::Write, writes);
                let controller = interval.activity.context.controllers.entry("nvme1".into()).or_default();
                controller.counters.insert(Counter::ThrottleSeconds, 1);
            }
        });
    let all: Vec<Cause> = found[0].causes.iter().map(|each| each.cause).collect();
    assert_eq!(all[..2], [Cause::LocalDevice, Cause::Interference]);
}

#[test]
fn what_a_quick_target_leaves_of_a_tcp_path_may_be_this_host() {
    let starved = requests(&[(20, NORMAL), (3, [3, 1, 300_000, 2])]);
    let found = run(Transport::Tcp, &starved, |interval, _| {
        let nqn = disk(interval).device.nqn.clone().unwrap();
        let times = std::iter::repeat_n(Nanos::micros(50), 23).collect();
        interval.activity.target_mut(&nqn, 1).queues.insert(Queue(0), times);
    });
    assert_eq!(verdict(&found), (Cause::Fabric, Confidence::Possible));
    assert!(found[0].affected[0].evidence.contains(&Evidence::HostNotTimed));
}

#[test]
fn stalls_with_nothing_unacknowledged_on_tcp_may_be_this_host_too() {
    let stalls = requests(&[(20, NORMAL), (1, [3, 1, 1_100_000, 2])]);
    let found = run(Transport::Tcp, &stalls, |interval, _| {
        let controller = interval.activity.context.controllers.entry("nvme1".into()).or_default();
        controller.counters.insert(Counter::TcpUnacknowledgedMillis, 0);
    });
    assert_eq!(verdict(&found), (Cause::Target, Confidence::Possible));
    assert!(found[0].affected[0].evidence.contains(&Evidence::HostNotTimed));
}

#[test]
fn queueing_is_proven_only_if_it_was_timed_and_the_device_did_not_slow_too() {
    let with = |bad: Latency| verdict(&run(Transport::Pcie, &bad, |_, _| {}));
    assert_eq!(with(slow_in(0)), (Cause::HostQueueing, Confidence::Proven));

    let likely = (Cause::HostQueueing, Confidence::Likely);
    assert_eq!(with(requests(&[(100, [3000, 1, 1500, 2])])), likely);
    assert_eq!(with(Latency { stages: requests(&[(8, [2003, 1, 100, 2])]).stages, ..slow_in(0) }), likely);
}

#[test]
fn a_lost_interrupt_of_another_namespace_does_not_explain_a_slow_one() {
    let found = run(Transport::Pcie, &slow_in(2), |interval, is_bad| {
        let controller = interval.activity.context.controllers.entry("nvme1".into()).or_default();
        controller.counters.insert(Counter::LostInterrupts, is_bad.into());
    });
    assert_eq!(causes(&found), [Cause::LocalDevice]);
}

#[test]
fn a_request_of_under_a_second_is_no_stall() {
    // The driver's count starts an episode, in which no percentile has risen.
    let found = incidents(
        local(90, |second| match second {
            40 => requests(&[(2000, NORMAL), (1, [3, 1, 300_000, 2])]),
            _ => normal(),
        })
        .map(|mut interval| {
            if disk(&mut interval).ops[&Op::Read].total.count() > 2000 {
                let controller = interval.activity.context.controllers.entry("nvme1".into()).or_default();
                controller.counters.insert(Counter::LostInterrupts, 1);
            }
            interval
        }),
    );
    assert!(matches!(found[0].affected[0].symptom, Symptom::SlowRequests { .. }), "{found:#?}");
    assert_eq!(found[0].severity(), Severity::Info);
}

#[test]
fn a_failed_request_is_not_hidden_by_a_slowdown_beside_it() {
    let found = run(Transport::Pcie, &slow_in(2), |interval, is_bad| {
        disk(interval).counts.insert(IoCount::Errors, is_bad.into());
    });
    assert_eq!(found[0].affected[0].symptom, Symptom::Errors { errors: 5, retries: 0 });
}

#[test]
fn the_series_that_was_harmed_most_is_the_symptom() {
    let found = run(Transport::Pcie, &requests(&[(400, [3, 1, 600, 2])]), |interval, is_bad| {
        let writes = if is_bad { (400, [3, 1, 600_000, 2]) } else { (100, NORMAL) };
        disk(interval).ops.insert(Op::Write, requests(&[writes]));
    });
    let symptom = &found[0].affected[0].symptom;
    assert!(matches!(symptom, Symptom::Slower(rise) if rise.series.op == Op::Write), "{symptom:?}");
}

#[test]
fn no_normal_is_below_all_that_was_measured() {
    let found = incidents(local(380, |second| match second {
        ..170 => requests(&[(400, [0, 0, 100, 0])]),
        170..370 => requests(&[(290, [0, 0, 138, 0])]),
        _ => requests(&[(20, [0, 0, 2000, 0])]),
    }));
    let symptom = &found[0].affected[0].symptom;
    assert!(matches!(symptom, Symptom::Slower(rise) if rise.normal >= Nanos::micros(95)), "{symptom:?}");
}

/// Each second, `work` gives the queue, the operation, the count and the microseconds of some requests.
fn on_queues(work: impl Fn(u64) -> Vec<(u16, Op, usize, u64)>) -> Vec<Incident> {
    incidents((0..60).map(|second| {
        let mut all = interval(second, &path("disk", Transport::Pcie), Latency::default());
        for (queue, op, count, micros) in work(second) {
            let latency = requests(&[(count, [3, 1, micros, 2])]);
            disk(&mut all).ops.entry(op).or_default().merge_from(&latency);
            disk(&mut all)
                .queues
                .entry(Queue(queue))
                .or_default()
                .merge_from(&QueueActivity { latency, oldest: None });
        }
        all
    }))
}

#[test]
fn a_queue_is_slow_only_against_like_requests_at_like_times() {
    let reads = |queue, micros| (queue, Op::Read, 100, micros);
    let slow = on_queues(|_| vec![reads(0, 100), reads(1, 100), reads(2, 200)]);
    assert!(matches!(slow[0].affected[0].symptom, Symptom::SlowQueue { queue: Queue(2), .. }));

    let with_a_journal =
        on_queues(|_| vec![reads(0, 100), reads(1, 100), (2, Op::Write, 50, 300), (2, Op::Flush, 50, 1200)]);
    assert_eq!(causes(&with_a_journal), []);

    // The device is a little slower under a load that one CPU sends.
    let at_another_time = on_queues(|second| match second {
        ..50 => vec![reads(0, 100), reads(1, 100)],
        _ => vec![(2, Op::Read, 500, 220)],
    });
    assert_eq!(causes(&at_another_time), []);
}
