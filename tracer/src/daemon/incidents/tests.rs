use nvmelag_core::model::{
    Cause, Cgroup, Counter, EventKind, Nanos, Objective, Op, Reason, Severity, TenantActivity, Transport,
    Usage,
};
use nvmelag_core::testing::{interval, path, requests};

use super::*;

/// The events of a synthetic disk whose requests take this many microseconds in each second.
fn events(
    incidents: &mut Incidents,
    micros: impl Iterator<Item = u64>,
    objective: Option<Nanos>,
) -> Vec<Event> {
    incidents
        .follow(&Setup { objectives: Vec::from_iter(objective.map(Objective::p99)), ..Setup::default() });
    let disk = path("disk", Transport::Pcie);
    let each = (0..)
        .zip(micros)
        .map(|(second, micros)| interval(second, &disk, requests(&[(400, [3, 1, micros, 2])])));
    each.flat_map(|interval| incidents.observe(&interval)).collect()
}

#[test]
fn a_spike_starts_once_with_its_cause_and_ends_under_its_id() {
    let micros = (0..30).map(|second| if (10..20).contains(&second) { 2000 } else { 100 });
    let [start, end] = &events(&mut Incidents::new(Baselines::default()), micros, None)[..] else {
        panic!("not one pair")
    };
    assert_eq!(start.detail, Detail::LatencySpike { device: "disk".into(), cause: Some(Cause::LocalDevice) });
    assert_eq!((end.kind(), &end.id), (EventKind::LatencySpikeEnded, &start.id));
    assert_eq!(end.message, "disk is back to normal after 10.0 s.");
}

#[test]
fn a_disk_that_is_slow_from_the_start_needs_an_objective_or_an_earlier_baseline() {
    let count = |baselines, objective| {
        events(&mut Incidents::new(baselines), std::iter::repeat_n(2000, 10), objective).len()
    };
    assert_eq!(count(Baselines::default(), None), 0);
    assert_eq!(count(Baselines::default(), Some(Nanos::millis(5))), 0);
    assert_eq!(count(Baselines::default(), Some(Nanos::millis(1))), 1);
    let mut earlier = Incidents::new(Baselines::default());
    events(&mut earlier, std::iter::repeat_n(100, 10), None);
    assert_eq!(count(earlier.baselines(), None), 1);
}

#[test]
fn a_tenant_at_its_limit_sends_no_event_and_is_listed_only_at_first() {
    let disk = path("disk", Transport::Pcie);
    let mut incidents = Incidents::new(Baselines::default());
    let mut listed = Vec::new();
    for second in 0..15 * 60 + 5 {
        let latency = requests(&[(12, [3, 1, 100, 2])]);
        let usage = Usage { bytes: latency.bytes, total: latency.total.clone(), ..Usage::default() };
        let held = TenantActivity {
            ops: [(Op::Read, usage)].into(),
            held_by_limit: Some(12),
            ..TenantActivity::default()
        };
        let mut interval = interval(second, &disk, latency);
        for activity in interval.activity.devices.values_mut() {
            activity.tenants.0.insert(Cgroup::new("/jobs/a"), held.clone());
        }
        assert_eq!(incidents.observe(&interval), []);
        listed.push(incidents.reports());
    }
    let first = &listed[10][0];
    assert_eq!(
        (first.cause, first.ongoing, &*first.culprit.as_ref().unwrap().name),
        (Cause::Throttled, true, "/jobs/a")
    );
    assert_eq!(listed.last(), Some(&Vec::new()));
}

#[test]
fn a_slow_disk_that_falls_idle_keeps_its_spike_and_is_told_again_when_load_returns() {
    let disk = path("disk", Transport::Pcie);
    let mut incidents = Incidents::new(Baselines::default());
    let mut told = Vec::new();
    for second in 0..710 {
        let latency = match second {
            0..10 => requests(&[(400, [3, 1, 100, 2])]),
            10..20 | 700.. => requests(&[(400, [3, 1, 2000, 2])]),
            _ => requests(&[]),
        };
        let events = incidents.observe(&interval(second, &disk, latency));
        told.extend(events.into_iter().map(|event| (second, event)));
        if [300, 650].contains(&second) {
            let report = &incidents.reports()[0];
            assert_eq!((report.ongoing, report.idle), (second == 300, true));
            assert!(report.summary.ends_with("whether it has recovered."), "{}", report.summary);
        }
    }
    let [(10..20, start), (619, end), (700.., again)] = &told[..] else { panic!("{told:#?}") };
    assert_eq!((end.detail.reason(), end.severity, &end.id), (Some(Reason::Idle), start.severity, &start.id));
    assert!(end.message.starts_with("It is not known whether disk is healthy"), "{}", end.message);
    assert_eq!(again.kind(), EventKind::LatencySpike);
}

#[test]
fn a_step_of_the_clock_changes_neither_a_spike_nor_its_length() {
    const DAY: u64 = 24 * 3600;
    let disk = path("disk", Transport::Pcie);
    for (before, after) in [(0, 2 * DAY), (2 * DAY, 0)] {
        let mut incidents = Incidents::new(Baselines::default());
        let mut told = Vec::new();
        for second in 0..30 {
            let micros = if (10..20).contains(&second) { 2000 } else { 100 };
            let clock = second + if second < 17 { before } else { after };
            told.extend(incidents.observe(&interval(clock, &disk, requests(&[(400, [3, 1, micros, 2])]))));
        }
        let [_, end] = &told[..] else { panic!("{told:#?}") };
        assert_eq!(end.message, "disk is back to normal after 10.0 s.");
        let report = &incidents.reports()[0];
        assert_eq!([report.start, report.end].map(|time| time.as_second() as u64), [after + 10, after + 20]);
    }
}

#[test]
fn a_spike_after_nvmelags_own_health_read_says_so_and_how_to_stop_the_reads() {
    let disk = path("disk", Transport::Pcie);
    let mut incidents = Incidents::new(Baselines::default());
    let mut told = Vec::new();
    for second in 0..15 {
        let mut interval =
            interval(second, &disk, requests(&[(400, [3, 1, if second < 10 { 100 } else { 2000 }, 2])]));
        let controller = interval.activity.context.controllers.entry("nvme1".into()).or_default();
        controller.counters.insert(Counter::HealthReads, (second == 10).into());
        told.extend(incidents.observe(&interval));
    }
    assert!(told[0].message.contains("just after nvmelag read the drive's health"), "{told:#?}");
    let report = &incidents.reports()[0];
    assert_eq!(report.evidence[0].kind, "health_read");
    assert!(report.advice.contains("trace.drive_health = false"), "{}", report.advice);
}

#[test]
fn a_shutdown_is_no_recovery() {
    let mut incidents = Incidents::new(Baselines::default());
    events(&mut incidents, (0..20).map(|second| if second < 10 { 100 } else { 2000 }), None);
    assert!(incidents.reports()[0].ongoing);
    assert_eq!(incidents.stop(Timestamp::MAX)[0].detail.reason(), Some(Reason::Shutdown));
}

/// Synthetic: quick for five minutes, and then twenty times slower in the seconds that `is_slow` picks.
fn after_calm(seconds: u64, is_slow: fn(u64) -> bool) -> impl Iterator<Item = u64> {
    std::iter::repeat_n(100, 300)
        .chain((0..seconds).map(move |second| if is_slow(second) { 2000 } else { 100 }))
}

fn kinds(events: &[Event]) -> Vec<(EventKind, Severity)> {
    events.iter().map(|event| (event.kind(), event.severity)).collect()
}

const START: EventKind = EventKind::LatencySpike;
const END: EventKind = EventKind::LatencySpikeEnded;

#[test]
fn a_spike_has_the_id_of_its_incident_and_comes_again_when_that_becomes_a_warning() {
    let mut incidents = Incidents::new(Baselines::default());
    let told = events(&mut incidents, after_calm(200, |second| second < 150), None);
    assert_eq!(kinds(&told), [(START, Severity::Info), (START, Severity::Warning), (END, Severity::Info)]);
    let [report] = &incidents.reports()[..] else { panic!("not one incident") };
    assert_eq!((report.id.len(), report.severity, report.occurrences), (8, Severity::Warning, 1));
    assert!(told.iter().all(|event| event.id.as_ref() == Some(&report.id)), "{told:#?}");
}

#[test]
fn a_pattern_is_announced_once_and_keeps_its_id() {
    let mut incidents = Incidents::new(Baselines::default());
    let told = events(&mut incidents, after_calm(300, |second| second % 25 < 3), None);
    assert_eq!(kinds(&told), [(START, Severity::Info), (END, Severity::Info)]);
    let report = &incidents.reports()[0];
    assert_eq!((Some(&report.id), report.period_seconds), (told[0].id.as_ref(), Some(25.0)));
    assert!(report.occurrences > 2);
}

#[test]
fn a_pattern_that_misses_an_objective_stays_open_as_a_warning_until_it_stops() {
    let mut incidents = Incidents::new(Baselines::default());
    let micros = after_calm(600, |second| second < 400 && second % 25 < 3);
    let mut told = events(&mut incidents, micros, Some(Nanos::millis(1)));
    assert!(told.iter().all(|event| event.id == told[0].id), "{told:#?}");
    told.retain(|event| event.is_end() || event.severity > Severity::Info);
    assert_eq!(kinds(&told), [(START, Severity::Warning), (END, Severity::Info)].repeat(2));
    assert!(told[3].time.as_second() > 680);
    assert!(told[0].message.contains("its objective (p99 <= 1ms for 2s)"), "{}", told[0].message);
}

#[test]
fn a_new_fault_after_a_pattern_is_announced_and_ranks_first() {
    let mut incidents = Incidents::new(Baselines::default());
    let told = events(
        &mut incidents,
        after_calm(600, |second| second < 200 && second % 25 < 3 || second > 450),
        None,
    );
    let (last, reports) = (told.last().unwrap(), incidents.reports());
    assert_eq!(
        (last.kind(), last.severity, last.id.as_ref()),
        (START, Severity::Warning, Some(&reports[0].id))
    );
    assert_ne!(last.id, told[0].id);
}
