use super::*;
use crate::config::Config;
use nvmelag_core::model::Detail;

fn firing() -> (Alerts, Event) {
    let start = nvmelag_core::testing::storm("eth0", "3-tx");
    let mut alerts = Alerts::default();
    assert!(alerts.apply(&Notice::new(start.clone(), &Config::default())));
    (alerts, start)
}

fn end(start: &Event, reason: Reason) -> Notice {
    Notice::new(
        start.end(Now::at_millis(700_000).time, Nanos::ZERO, reason, "over".into()).unwrap(),
        &Config::default(),
    )
}

#[test]
fn an_alert_is_renewed_while_it_fires_and_its_end_is_kept_until_delivered() {
    let (mut alerts, start) = firing();
    alerts.delivered(Moment(0));
    assert_eq!(alerts.batch(Now::at_millis(600_000), Nanos::ZERO)[0].ends_at, Now::at_millis(720_000).time);
    assert!(alerts.apply(&end(&start, Reason::CountersGone)));
    let resolved = alerts.batch(Now::at_millis(900_000), Nanos::ZERO)[0].clone();
    assert_eq!(
        (resolved.ends_at, &*resolved.annotations["reason"]),
        (Now::at_millis(700_000).time, "counters_gone")
    );
    assert_eq!((&*resolved.labels["role"], &*resolved.labels["severity"]), ("source", "critical"));
    alerts.delivered(Moment(0));
    assert!(alerts.batch(Now::at_millis(900_000), Nanos::ZERO).is_empty());
}

#[test]
fn an_end_resolves_its_alert_whichever_way_the_clock_has_stepped() {
    let day = |days: u64| Nanos::secs(days * 86_400).after(Timestamp::UNIX_EPOCH);
    for time in [day(0), day(2)] {
        let start = Event { time: day(1), ..nvmelag_core::testing::storm("eth0", "3-tx") };
        let end = start.end(day(1), Nanos::ZERO, Reason::Recovered, "over".into()).unwrap();
        let mut alerts = Alerts::default();
        for event in [start, end] {
            alerts.apply(&Notice::new(event, &Config::default()));
        }
        let after = |seconds| Now { moment: Moment::default() + Nanos::secs(seconds), time };
        let [alert] = alerts.batch(after(1), Nanos::ZERO)[..] else { panic!("the end was dropped") };
        assert!(alert.starts_at <= alert.ends_at && alert.ends_at <= time, "{alert:?}");
        assert!(alerts.batch(after(400), Nanos::ZERO).is_empty());
    }
}

#[test]
fn the_end_of_a_spike_resolves_its_alerts_of_every_severity_and_no_other_disks() {
    use nvmelag_core::model::Severity::{Critical, Warning};
    let spike = |device: &str, severity| {
        let detail = Detail::LatencySpike { device: device.into(), cause: None };
        Event {
            severity,
            id: Some("0a1b2c3d".into()),
            ..Event::new(Now::default().time, detail, String::new())
        }
    };
    let mut alerts = Alerts::default();
    for event in [spike("sda", Warning), spike("sdb", Warning), spike("sdb", Critical)] {
        alerts.apply(&Notice::new(event, &Config::default()));
    }
    alerts.apply(&end(&spike("sdb", Critical), Reason::Recovered));
    let states: Vec<_> =
        alerts.0.values().map(|each| (&*each.labels["device"], each.is_resolved())).collect();
    assert_eq!(states, [("sda", false), ("sdb", true), ("sdb", true)]);
}

#[test]
fn shutting_down_does_not_resolve_a_storm() {
    let (mut alerts, start) = firing();
    assert!(!alerts.apply(&end(&start, Reason::Shutdown)));
}

fn start(alerts: &mut Alerts, detail: Detail) -> Event {
    let start = Event::new(Now::default().time, detail, String::new()).identified("eth0");
    assert!(alerts.apply(&Notice::new(start.clone(), &Config::default())));
    start
}

fn quarantine(alerts: &mut Alerts, storm: &Event) -> Event {
    let place = storm.detail.place().unwrap().clone();
    start(alerts, Detail::QuarantineApplied { place, duration_seconds: 60.0 })
}

/// Whether Alertmanager is told at this second that the storm goes on.
fn is_paging(alerts: &mut Alerts, second: u64) -> bool {
    let now = Now::at_millis(second * 1000);
    alerts.follow_storms(now);
    let batch = alerts.batch(now, Nanos::ZERO);
    let storm = batch.iter().find(|alert| alert.labels["alertname"] == "NvmelagPfcStorm");
    storm.unwrap().ends_at > now.time
}

#[test]
fn a_page_outlasts_its_quarantine_by_a_trial_however_the_storm_was_seen_to_end() {
    for reason in [Reason::Quarantined, Reason::LinkDown, Reason::CountersGone, Reason::Recovered] {
        let (mut alerts, storm) = firing();
        let quarantine = quarantine(&mut alerts, &storm);
        alerts.apply(&end(&storm, reason));
        assert!(is_paging(&mut alerts, 701) && is_paging(&mut alerts, 4000), "{reason}");
        alerts.apply(&end(&quarantine, Reason::HoldExpired));
        assert!(is_paging(&mut alerts, 4001) && is_paging(&mut alerts, 4010));
        assert!(!is_paging(&mut alerts, 4011));
    }
}

#[test]
fn a_storm_that_is_back_after_its_quarantine_keeps_the_same_page() {
    let (mut alerts, storm) = firing();
    alerts.apply(&end(&storm, Reason::Quarantined));
    assert!(is_paging(&mut alerts, 700));
    let quarantine = quarantine(&mut alerts, &storm);
    assert!(is_paging(&mut alerts, 760));
    alerts.apply(&end(&quarantine, Reason::HoldExpired));
    assert!(is_paging(&mut alerts, 761));
    let again = Event { time: Now::at_millis(762_000).time, ..storm.clone() }.identified("again");
    alerts.apply(&Notice::new(again, &Config::default()));
    assert!(is_paging(&mut alerts, 900));
    assert!(alerts.0.values().all(|alert| alert.starts_at == storm.time));
}

#[test]
fn a_storm_that_eases_pages_until_the_congestion_is_over() {
    let (mut alerts, storm) = firing();
    alerts.apply(&end(&storm, Reason::Eased));
    let Detail::StormStarted(pause) = storm.detail else { unreachable!() };
    let congestion = start(&mut alerts, Detail::CongestionStarted(pause));
    assert!(is_paging(&mut alerts, 701) && is_paging(&mut alerts, 800));
    alerts.apply(&end(&congestion, Reason::Recovered));
    assert!(is_paging(&mut alerts, 801) && !is_paging(&mut alerts, 811));
}

#[test]
fn an_alert_that_is_resolved_early_ends_only_once_alertmanager_has_had_it_for_long_enough() {
    let ends_after = |lasted_millis| {
        let start = Event { time: Now::at_millis(0).time, ..nvmelag_core::testing::storm("eth0", "3-tx") };
        let (now, config) = (Now::at_millis(lasted_millis), crate::config::Config::default());
        let end =
            start.end(now.time, Nanos::millis(lasted_millis), Reason::Recovered, String::new()).unwrap();
        let mut alerts = Alerts::default();
        alerts.apply(&Notice::new(start, &config));
        alerts.delivered(Now::at_millis(0).moment);
        alerts.apply(&Notice::new(end, &config));
        // The end that each delivery gives, until there is nothing more to send.
        let deliver = |now: Now| {
            let end = alerts.batch(now, Nanos::secs(45)).first()?.ends_at;
            alerts.delivered(now.moment);
            Some(Nanos::between(Now::at_millis(0).time, end))
        };
        (0..5).map(|n| Now::at_millis(lasted_millis + 30_000 * n)).map_while(deliver).collect::<Vec<_>>()
    };
    // At 3 s and 33 s the end is still to come, so only the delivery at 63 s resolves the alert.
    assert_eq!(ends_after(3000), [Nanos::secs(45); 3]);
    assert_eq!(ends_after(60_000), [Nanos::secs(60)]);
}
