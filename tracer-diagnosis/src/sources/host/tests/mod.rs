//! Synthetic runs at the speeds of real hardware, each for one decision. The seeded benchmark in
//! `tests/diagnosis` covers the breadth.

mod admin;
mod claims;
mod clock;
mod file_systems;
mod ids;
mod learning;
mod objectives;
mod power;
mod recovery;
mod replacement;
mod resets;
mod sharing;
mod volumes;
mod workers;

use jiff::Timestamp;

use super::*;
use crate::baseline::Baselines;
use crate::finding::{Culprit, Evidence, Symptom};
use crate::incident::Incident;
use crate::topology::HostId;
use nvmelag_core::analysis::report::CulpritKind;
use nvmelag_core::model::{
    Cause, Confidence, Counter, Device, DeviceActivity, DiskId, Interval, IoCount, Latency, Nanos, Op, Pause,
    PauseState, Queue, Reason, Selection, Setup, Transport, Unusable, Waiting,
};
use nvmelag_core::testing::{interval, path, requests};

const NORMAL: [u64; 4] = [3, 1, 100, 2];
const BAD_SECONDS: std::ops::Range<u64> = 10..15;

fn normal() -> Latency {
    requests(&[(2000, NORMAL)])
}

fn slow_in(stage: usize) -> Latency {
    let mut stages = NORMAL;
    stages[stage] += 2000;
    requests(&[(100, stages)])
}

fn disk(interval: &mut Interval) -> &mut DeviceActivity {
    interval.activity.devices.get_mut(&DiskId(1)).unwrap()
}

fn analyse(setup: Setup, intervals: impl Iterator<Item = Interval>) -> Analysis {
    let mut analysis = Analysis::new(setup, Selection::default());
    for interval in intervals {
        analysis.observe(&interval, true);
    }
    analysis
}

fn incidents(intervals: impl Iterator<Item = Interval>) -> Vec<Incident> {
    analyse(Setup::default(), intervals).incidents()
}

fn local(seconds: u64, latency: impl Fn(u64) -> Latency) -> impl Iterator<Item = Interval> {
    (0..seconds).map(move |second| interval(second, &path("disk", Transport::Pcie), latency(second)))
}

/// Twenty seconds, of which five have `bad` requests. `also` is told which those are.
fn run(transport: Transport, bad: &Latency, also: impl Fn(&mut Interval, bool)) -> Vec<Incident> {
    incidents((0..20).map(|second| {
        let is_bad = BAD_SECONDS.contains(&second);
        let mut interval =
            interval(second, &path("disk", transport), if is_bad { bad.clone() } else { normal() });
        also(&mut interval, is_bad);
        interval
    }))
}

fn causes(incidents: &[Incident]) -> Vec<Cause> {
    incidents.iter().map(Incident::cause).collect()
}

fn pause(interval: &mut Interval, port: &str, lane: &str, state: PauseState, millis: u64) {
    let paused = Some(Nanos::millis(millis));
    let pause = Pause {
        state: Some(state),
        frames: Some(millis * 7),
        paused,
        observed: Nanos::SECOND,
        ..Pause::default()
    };
    interval.activity.pause.insert(port.into(), [(lane.parse().unwrap(), pause)].into());
}

fn retransmits(interval: &mut Interval, count: u64) {
    let controller = interval.activity.context.controllers.entry("nvme1".into()).or_default();
    controller.counters.insert(Counter::TcpRetransmits, count);
}

#[test]
fn the_stage_that_grew_names_the_cause() {
    let found = [0, 1, 2, 3].map(|stage| causes(&run(Transport::Pcie, &slow_in(stage), |_, _| {}))[0]);
    assert_eq!(found, [Cause::HostQueueing, Cause::HostDriver, Cause::LocalDevice, Cause::HostCompletion]);
}

#[test]
fn a_slow_time_with_few_requests_is_no_stall() {
    let (calm, slow) = ([3, 1, 10_000, 2], [3, 1, 200_000, 2]);
    let found = incidents(local(40, |second| match second {
        20 | 24 => requests(&[(25, calm), (3, slow)]),
        21..24 => requests(&[(5, slow)]),
        _ => requests(&[(60, calm)]),
    }));
    assert!(matches!(found[0].affected[0].symptom, Symptom::Slower(_)), "{found:#?}");
}

#[test]
fn requests_that_are_few_because_they_are_slow_count_in_full_but_not_for_one_second_alone() {
    let slow_for = |seconds: u64| {
        incidents(local(40, |second| {
            if (20..20 + seconds).contains(&second) {
                requests(&[(2, [3, 1, 450_000, 2])])
            } else {
                requests(&[(4, [3, 1, 40_000, 2])])
            }
        }))
    };
    assert_eq!([slow_for(1).len(), slow_for(4).len()], [0, 1]);
}

#[test]
fn stalls_that_recur_are_told_by_the_longest_request_of_all() {
    let found = incidents(local(40, |second| match second {
        15 => requests(&[(2000, NORMAL), (50, [3, 1, 1_200_000, 2])]),
        30 => requests(&[(2000, NORMAL), (1, [3, 1, 3_000_000, 2])]),
        _ => normal(),
    }));
    let [Incident { affected, .. }] = &found[..] else { panic!("{found:#?}") };
    assert!(
        matches!(affected[0].symptom, Symptom::Stall { longest, .. } if longest > Nanos::millis(2900)),
        "{found:#?}"
    );
}

#[test]
fn two_stages_that_grow_alike_are_both_named_with_their_shares() {
    let found = run(Transport::Pcie, &requests(&[(100, [1003, 1, 1100, 2])]), |_, _| {});
    let mut both: Vec<_> =
        found[0].causes.iter().map(|each| (each.cause, (each.share * 10.0).round() as u8)).collect();
    both.sort();
    assert_eq!(both, [(Cause::LocalDevice, 5), (Cause::HostQueueing, 5)]);
}

#[test]
fn pause_counts_only_on_the_own_port_if_it_is_new_and_large_enough() {
    let with = |port, usual, during| {
        causes(&run(Transport::Rdma, &slow_in(2), |interval, is_bad| {
            pause(interval, port, "3-rx", PauseState::Congested, if is_bad { during } else { usual });
        }))
    };
    assert_eq!(with("eth0", 0, 600), [Cause::PfcCongestion]);
    for (port, usual, during) in [("eth1", 0, 600), ("eth0", 300, 300), ("eth0", 0, 5)] {
        assert_eq!(with(port, usual, during), [Cause::FabricOrTarget], "{port} {usual} {during}");
    }
}

#[test]
fn five_percent_of_pause_explains_a_tail_of_three_percent() {
    let tail = requests(&[(1940, NORMAL), (60, [3, 1, 5000, 2])]);
    let found = run(Transport::Rdma, &tail, |interval, is_bad| {
        pause(interval, "eth0", "3-rx", PauseState::Ok, 50 * u64::from(is_bad));
    });
    assert_eq!(causes(&found), [Cause::PfcCongestion]);
}

#[test]
fn a_storm_on_another_priority_is_not_blamed_for_a_spike_beside_it() {
    let with = |lane| {
        run(Transport::Rdma, &slow_in(2), |interval, is_bad| {
            disk(interval).device =
                Device { priority: "3".parse().ok(), ..path("disk", Transport::Rdma) }.into();
            if is_bad {
                pause(interval, "eth0", lane, PauseState::Storm, 950);
            }
        })
    };
    assert_eq!(causes(&with("3-rx")), [Cause::PfcStorm]);
    let beside = with("5-rx");
    assert_eq!(causes(&beside), [Cause::PfcStorm, Cause::FabricOrTarget]);
    assert!(beside[0].affected.is_empty());
}

#[test]
fn five_retransmits_cannot_explain_138_slow_requests() {
    let delayed = requests(&[(28, [3, 1, 36_000, 2])]);
    let with = |each_second| {
        causes(&run(Transport::Tcp, &delayed, |interval, is_bad| {
            retransmits(interval, each_second * u64::from(is_bad));
        }))
    };
    assert_eq!(with(1), [Cause::FabricOrTarget]);
    // Probes that fire early on the longer round trip are many, but every request is as slow as the next.
    assert_eq!(with(12), [Cause::FabricOrTarget]);
    assert_eq!(with(40), [Cause::FabricLoss]);
}

#[test]
fn a_few_retransmits_explain_the_few_requests_that_lost_nearly_all_the_time() {
    // A guest's CPU that sleeps through the timeouts is also a little slower for all the other requests.
    let timed_out = requests(&[(24, [3, 1, 900, 2]), (4, [3, 1, 210_000, 2])]);
    let found = run(Transport::Tcp, &timed_out, |interval, is_bad| {
        retransmits(interval, 2 * u64::from(is_bad));
    });
    assert_eq!(causes(&found), [Cause::FabricLoss]);
}

#[test]
fn a_target_on_this_host_separates_wire_from_target() {
    let with = |micros| {
        let found = run(Transport::Tcp, &slow_in(2), |interval, is_bad| {
            let nqn = disk(interval).device.nqn.clone().unwrap();
            let times = std::iter::repeat_n(Nanos::micros(if is_bad { micros } else { 50 }), 100).collect();
            interval.activity.target_mut(&nqn, 1).queues.insert(Queue(0), times);
        });
        (found[0].cause(), found[0].confidence())
    };
    assert_eq!(
        [with(2050), with(60)],
        [(Cause::Target, Confidence::Proven), (Cause::Fabric, Confidence::Likely)]
    );
}

/// Two namespaces with a path on each of two ports. `is_slow` is given a path's namespace, port and second.
fn two_by_two(seconds: u64, is_slow: impl Fn(u32, u32, u64) -> bool) -> Vec<Incident> {
    incidents((0..seconds).map(|second| {
        let mut all = interval(second, &path("unused", Transport::Tcp), Latency::default());
        all.activity.devices.clear();
        for (namespace, port) in [(1, 0), (1, 1), (2, 0), (2, 1)] {
            let device = Device {
                namespace: format!("ns{namespace}"),
                controller: Some(format!("nvme{namespace}{port}")),
                nqn: Some(format!("nqn{namespace}")),
                address: Some(format!("traddr=10.0.{port}.2")),
                ports: vec![format!("eth{port}")],
                ..path(&format!("ns{namespace}p{port}"), Transport::Tcp)
            };
            let latency = if is_slow(namespace, port, second) { slow_in(2) } else { normal() };
            all.activity
                .devices
                .insert(DiskId(namespace * 10 + port), disk(&mut interval(second, &device, latency)).clone());
        }
        all
    }))
}

#[test]
fn who_was_not_hurt_tells_a_link_from_a_target_even_when_one_follows_the_other() {
    let found = two_by_two(40, |namespace, port, second| match second {
        10..20 => port == 1,
        25..30 => namespace == 2,
        _ => false,
    });
    let told: Vec<_> = found
        .iter()
        .map(|incident| (incident.cause(), incident.culprit.clone().unwrap(), incident.affected.len()))
        .collect();
    let culprit =
        |kind, name: &str| Culprit::new(kind, name, (kind == CulpritKind::Port).then_some(HostId(0)));
    assert_eq!(
        told,
        [
            (Cause::Fabric, culprit(CulpritKind::Port, "eth1"), 2),
            (Cause::Target, culprit(CulpritKind::Target, "nqn2"), 2)
        ]
    );
}

#[test]
fn paths_that_are_always_slow_on_one_port_are_one_incident() {
    let found = two_by_two(10, |_, port, _| port == 0);
    assert_eq!((causes(&found), found[0].affected.len()), (vec![Cause::Fabric], 2));
}

#[test]
fn a_writer_that_arrives_with_the_tail_is_interference() {
    let found =
        run(Transport::Pcie, &requests(&[(500, NORMAL), (50, [3, 1, 9000, 2])]), |interval, is_bad| {
            if is_bad {
                disk(interval)
                    .ops
                    .insert(Op::Write, Latency { bytes: 1000 << 20, ..requests(&[(1000, [3, 1, 8000, 2])]) });
            }
        });
    assert_eq!(causes(&found), [Cause::Interference]);
}

#[test]
fn more_load_past_the_knee_is_saturation_and_larger_requests_are_nothing() {
    assert_eq!(
        causes(&run(Transport::Pcie, &requests(&[(6000, [3, 1, 4000, 2])]), |_, _| {})),
        [Cause::Saturated]
    );
    assert!(run(Transport::Pcie, &Latency { bytes: 100 << 20, ..slow_in(2) }, |_, _| {}).is_empty());
}

#[test]
fn a_step_is_found_when_it_slows_one_stream_and_so_changes_the_mix() {
    let found = incidents((0..60).map(|second| {
        let factor = if second < 30 { 1 } else { 3 };
        let stages = [3, 1, 100 * factor, 2];
        let mut interval =
            interval(second, &path("disk", Transport::Pcie), requests(&[(900 / factor as usize, stages)]));
        disk(&mut interval).ops.insert(Op::Write, requests(&[(900, stages)]));
        interval
    }));
    assert_eq!((causes(&found), found[0].ongoing), (vec![Cause::LocalDevice], true));
}

#[test]
fn a_stall_needs_no_baseline_and_no_completion() {
    let found = incidents((0..3).map(|second| {
        let mut interval = interval(second, &path("disk", Transport::Tcp), Latency::default());
        disk(&mut interval).oldest = Some(Waiting {
            age: Nanos::secs(second + 1),
            queue: None,
            issued: true,
            op: None,
            ..Waiting::default()
        });
        interval
    }));
    assert_eq!(
        found[0].affected[0].symptom,
        Symptom::Stall { longest: Nanos::secs(3), op: None, is_unfinished: true }
    );
}

#[test]
fn an_outage_is_as_long_as_its_stall_and_its_time_without_a_path() {
    let found = incidents((0..30).map(|second| {
        let latency = if (10..24).contains(&second) { Latency::default() } else { normal() };
        let mut interval = interval(second, &path("disk", Transport::Tcp), latency);
        match second {
            10..15 => {
                disk(&mut interval).oldest = Some(Waiting {
                    age: Nanos::secs(second - 9),
                    queue: None,
                    issued: true,
                    op: None,
                    ..Waiting::default()
                });
            }
            15..24 => disk(&mut interval).unusable = Some(Unusable::Controller("connecting".into())),
            _ => {}
        }
        interval
    }));
    let [outage] = &found[..] else { panic!("{found:#?}") };
    assert_eq!(
        (&outage.affected[0].symptom, outage.affected[0].length()),
        (&Symptom::Outage, Nanos::secs(14))
    );
}

#[test]
fn errors_need_no_slowness_but_a_tools_unsupported_command_is_none() {
    let with = |status: &str| {
        causes(&run(Transport::Pcie, &normal(), |interval, is_bad| {
            disk(interval).counts.insert(IoCount::Errors, is_bad.into());
            disk(interval).statuses.insert(status.parse().unwrap(), is_bad.into());
        }))
    };
    assert_eq!([with("unrecovered_read_error"), with("invalid_opcode")], [vec![Cause::IoErrors], vec![]]);
}

#[test]
fn a_success_at_the_timeout_is_a_lost_interrupt_and_an_earlier_one_is_the_drive() {
    let with = |seconds: u64| {
        let once =
            |second| requests(&[(2000, NORMAL), (usize::from(second == 40), [3, 1, seconds * 1_000_000, 2])]);
        causes(&incidents(local(50, once)))
    };
    assert_eq!([with(30), with(20)], [[Cause::LostInterrupt], [Cause::LocalDevice]]);
}

#[test]
fn trouble_at_the_very_start_is_judged_by_what_follows() {
    let found = incidents(local(12, |second| if second < 7 { slow_in(2) } else { normal() }));
    assert_eq!((found.len(), found[0].start), (1, Timestamp::UNIX_EPOCH));
}

#[test]
fn spikes_at_a_steady_pace_are_one_incident() {
    let found = incidents(local(170, |second| {
        requests(&[(500, NORMAL), (if second % 40 == 35 { 30 } else { 0 }, [3, 1, 20_000, 2])])
    }));
    let [incident] = &found[..] else { panic!("{found:#?}") };
    assert_eq!(
        incident.affected[0].evidence[0],
        Evidence::Recurrence(crate::finding::Recurrence { count: 4, period: Some(Nanos::secs(40)) })
    );
}

#[test]
fn a_queue_that_is_full_all_along_is_found() {
    assert_eq!(
        causes(&incidents(local(5, |_| requests(&[(1250, [3, 1, 100_000, 2])])))),
        [Cause::HostQueueing]
    );
}

#[test]
fn a_window_chooses_what_is_shown_and_not_the_verdict() {
    let shown_from = |first| {
        let mut analysis = Analysis::new(Setup::default(), Selection::default());
        for (second, interval) in
            (0..).zip(local(200, |second| if (10..150).contains(&second) { slow_in(2) } else { normal() }))
        {
            analysis.observe(&interval, second >= first);
        }
        analysis.incidents().iter().map(|incident| (incident.cause(), incident.start)).collect::<Vec<_>>()
    };
    assert_eq!(shown_from(0).len(), 1);
    assert_eq!(shown_from(140), shown_from(0));
    assert_eq!(shown_from(150), []);
}

#[test]
fn a_run_too_short_for_a_baseline_is_not_judged() {
    let not_judged =
        |seconds| analyse(Setup::default(), local(seconds, |_| normal())).conclusion().not_judged;
    assert_eq!([not_judged(2), not_judged(6)], [vec!["disk".to_owned()], vec![]]);
}

#[test]
fn stored_baselines_judge_a_run_that_is_slow_throughout() {
    let baselines: Baselines =
        serde_json::from_str(include_str!("../../../../formats/baselines-v1.json")).unwrap();
    let setup = Setup { baselines: (&baselines).into(), ..Setup::default() };
    assert_eq!(causes(&analyse(setup, local(5, |_| slow_in(2))).incidents()), [Cause::LocalDevice]);
    assert!(incidents(local(5, |_| slow_in(2))).is_empty());
}

#[test]
fn baselines_come_back_from_json_as_they_were() {
    let mut diagnosis = Diagnosis::default();
    for interval in local(10, |_| normal()) {
        diagnosis.observe(&interval);
    }
    let json = serde_json::to_string(&diagnosis.baselines()).unwrap();
    assert!(!diagnosis.baselines().is_empty());
    assert_eq!(serde_json::from_str::<Baselines>(&json).unwrap(), diagnosis.baselines());
}

#[test]
fn a_lasting_change_is_an_incident_for_a_day_and_then_the_new_normal() {
    let mut diagnosis = Diagnosis::default();
    let mut ends = Vec::new();
    // Intervals of an hour keep the test short.
    for (hour, mut interval) in
        (0..).zip(local(40, |hour| if hour < 10 { normal() } else { requests(&[(2000, [3, 1, 9000, 2])]) }))
    {
        interval.start = Nanos::secs(3600 * hour).after(Timestamp::UNIX_EPOCH);
        interval.length = Nanos::secs(3600);
        ends.extend(diagnosis.observe(&interval).into_iter().map(|end| (hour, end.reason)));
    }
    assert_eq!(ends, [(33, Reason::NewNormal)]);
}
