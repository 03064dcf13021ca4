//! Diagnoses each interval as it comes, and tells of the latency spikes that begin and end.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nvmelag_core::analysis::diagnose::{Affected, Baselines, Diagnosis, Incident};
use nvmelag_core::analysis::report::IncidentReport;
use nvmelag_core::model::{Detail, Event, Interval, Nanos, Neighbour, Reason};

use crate::view;

/// `status` lists an incident for this long after its end.
const REMEMBERED: Nanos = Nanos::secs(3600);
/// Throttling that has gone on for this long is how the host is set up. It would keep `status --strict`
/// failing for ever, so from then on only reports tell of it.
const ROUTINE_AFTER: Nanos = Nanos::secs(900);
/// It lists no more than these. Ongoing ones come first.
const MAX_LISTED: usize = 100;

/// A device's spike that has been announced.
struct Spike {
    start: Event,
    /// From when the trouble began, which is earlier than when it was certain, to the end of the last interval.
    age: Nanos,
}

/// The daemon's diagnosis.
pub struct Incidents {
    /// The switch port of each interface, as last read.
    pub neighbours: BTreeMap<String, Neighbour>,
    diagnosis: Diagnosis,
    /// As of the last interval.
    latest: Vec<Incident>,
    /// The end of that interval, by the clock that dates them.
    latest_at: Timestamp,
    spikes: BTreeMap<String, Spike>,
}

impl Incidents {
    pub fn new(baselines: Baselines) -> Self {
        Self {
            neighbours: BTreeMap::new(),
            diagnosis: Diagnosis::new(baselines, None),
            latest: Vec::new(),
            latest_at: Timestamp::default(),
            spikes: BTreeMap::new(),
        }
    }

    /// Gives the events to announce.
    pub fn observe(&mut self, interval: &Interval, objective: Option<Nanos>) -> Vec<Event> {
        self.diagnosis.objective = objective;
        self.diagnosis.neighbours.clone_from(&self.neighbours);
        let mut ended = self.diagnosis.observe(interval);
        self.diagnosis.forget(REMEMBERED);
        self.latest = self.diagnosis.incidents_by_present_clock();
        let now = interval.end();
        self.latest_at = now;
        for spike in self.spikes.values_mut() {
            spike.age = spike.age + interval.length;
        }

        // The namespaces of a subsystem that this host serves share its name, and so its spike.
        let goes_on = |device: &str| {
            self.diagnosis.spiking().any(|(name, age)| name == device && age > interval.length)
        };
        ended.retain(|end| !goes_on(&end.device));
        let mut events: Vec<Event> =
            ended.iter().filter_map(|end| self.end(&end.device, end.reason, now)).collect();
        let unannounced = self.diagnosis.spiking().filter(|(device, _)| !self.spikes.contains_key(*device));
        let begun: BTreeMap<_, _> = unannounced
            .filter_map(|(device, age)| Some((device.to_owned(), self.begin(device, age, now)?)))
            .collect();
        for (device, spike) in begun {
            events.push(spike.start.clone());
            self.spikes.insert(device, spike);
        }
        events
    }

    /// See [`Diagnosis::is_troubled`].
    pub fn is_troubled(&self, wait_needs_probes: bool) -> bool {
        self.diagnosis.is_troubled(wait_needs_probes)
    }

    /// See [`Diagnosis::controllers_in_incident`].
    pub fn controllers_in_incident(&self) -> std::collections::BTreeSet<String> {
        self.diagnosis.controllers_in_incident()
    }

    /// The incident in which a device suffered last, with what it went through.
    fn account_of(&self, device: &str) -> Option<(&Incident, &Affected)> {
        let all = self
            .latest
            .iter()
            .flat_map(|incident| incident.affected.iter().map(move |each| (incident, each)));
        let episodes = all.filter(|(_, each)| {
            each.device.name == device && !each.symptom.is_standing() && !each.symptom.is_ceiling()
        });
        episodes.max_by_key(|(_, each)| each.end)
    }

    fn begin(&self, device: &str, age: Nanos, now: Timestamp) -> Option<Spike> {
        let (incident, affected) = self.account_of(device)?;
        let detail = Detail::LatencySpike { device: device.to_owned(), cause: Some(incident.cause) };
        let message = view::incident::device_summary(incident, affected);
        Some(Spike { start: Event::new(now, detail, message).identified(device), age })
    }

    fn end(&mut self, device: &str, reason: Reason, now: Timestamp) -> Option<Event> {
        let spike = self.spikes.remove(device)?;
        let account = self.account_of(device);
        let since_last_seen =
            account.map_or(Nanos::ZERO, |(_, each)| Nanos::between(each.end, self.latest_at));
        let lasted = spike.age - since_last_seen;
        let message = match reason {
            Reason::Recovered => format!("{device} is back to normal after {lasted}."),
            Reason::NewNormal => format!(
                "{device} has not recovered, but after a day its latency is taken for the new normal."
            ),
            Reason::Idle => format!(
                "It is not known whether {device} is well: its requests were slow or failed for {lasted}, and too \
                 few like them have come in the {} since.",
                view::words::length(since_last_seen)
            ),
            Reason::Shutdown => format!("{device} had not recovered after {lasted}, when nvmelag stopped."),
            _ => format!("{device} has gone after {lasted}, without recovering."),
        };
        let mut event = spike.start.end(now, lasted, reason, message)?;
        if let Detail::LatencySpikeEnded { cause, .. } = &mut event.detail
            && let Some((incident, _)) = account
        {
            *cause = Some(incident.cause);
        }
        Some(event)
    }

    /// Ends the spikes that are under way.
    pub fn stop(&mut self, now: Timestamp) -> Vec<Event> {
        let devices: Vec<String> = self.spikes.keys().cloned().collect();
        devices.iter().filter_map(|device| self.end(device, Reason::Shutdown, now)).collect()
    }

    pub fn reports(&self, host: &str) -> Vec<IncidentReport> {
        let is_routine = |incident: &Incident| {
            incident.is_by_design() && Nanos::between(incident.start, incident.end) >= ROUTINE_AFTER
        };
        let (ongoing, ended): (Vec<&Incident>, Vec<&Incident>) = self
            .latest
            .iter()
            .filter(|incident| !is_routine(incident))
            .partition(|incident| incident.ongoing);
        let listed = ongoing.into_iter().chain(ended).take(MAX_LISTED);
        listed.map(|incident| view::incident::describe(incident, host)).collect()
    }

    pub fn baselines(&self) -> Baselines {
        self.diagnosis.baselines()
    }
}

#[cfg(test)]
mod tests {
    use nvmelag_core::model::{
        Cause, Cgroup, Counter, EventKind, Op, Severity, TenantActivity, Transport, Usage,
    };
    use nvmelag_core::testing::{interval, path, requests};

    use super::*;

    /// The events of a synthetic disk whose requests take this many microseconds in each second.
    fn events(
        incidents: &mut Incidents,
        micros: impl Iterator<Item = u64>,
        objective: Option<Nanos>,
    ) -> Vec<Event> {
        let disk = path("disk", Transport::Pcie);
        let each = (0..)
            .zip(micros)
            .map(|(second, micros)| interval(second, &disk, requests(&[(400, [3, 1, micros, 2])])));
        each.flat_map(|interval| incidents.observe(&interval, objective)).collect()
    }

    #[test]
    fn a_spike_starts_once_with_its_cause_and_ends_under_its_id() {
        let micros = (0..30).map(|second| if (10..20).contains(&second) { 2000 } else { 100 });
        let [start, end] = &events(&mut Incidents::new(Baselines::default()), micros, None)[..] else {
            panic!("not one pair")
        };
        assert_eq!(
            start.detail,
            Detail::LatencySpike { device: "disk".into(), cause: Some(Cause::LocalDevice) }
        );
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
        for second in 0..ROUTINE_AFTER.seconds() as u64 + 5 {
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
            assert_eq!(incidents.observe(&interval, None), []);
            listed.push(incidents.reports("host"));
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
            let events = incidents.observe(&interval(second, &disk, latency), None);
            told.extend(events.into_iter().map(|event| (second, event)));
            if [300, 650].contains(&second) {
                let report = &incidents.reports("host")[0];
                assert_eq!((report.ongoing, report.idle), (second == 300, true));
                assert!(report.summary.ends_with("whether it has recovered."), "{}", report.summary);
            }
        }
        let [(10..20, start), (619, end), (700.., again)] = &told[..] else { panic!("{told:#?}") };
        assert_eq!(
            (end.detail.reason(), end.severity, &end.id),
            (Some(Reason::Idle), Severity::Warning, &start.id)
        );
        assert!(end.message.starts_with("It is not known whether disk is well"), "{}", end.message);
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
                told.extend(
                    incidents.observe(&interval(clock, &disk, requests(&[(400, [3, 1, micros, 2])])), None),
                );
            }
            let [_, end] = &told[..] else { panic!("{told:#?}") };
            assert_eq!(end.message, "disk is back to normal after 10.0 s.");
            let report = &incidents.reports("host")[0];
            assert_eq!(
                [report.start, report.end].map(|time| time.as_second() as u64),
                [after + 10, after + 20]
            );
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
            told.extend(incidents.observe(&interval, None));
        }
        assert!(told[0].message.contains("just after nvmelag read the drive's health"), "{told:#?}");
        let report = &incidents.reports("host")[0];
        assert_eq!(report.evidence[0].kind, "health_read");
        assert!(report.advice.contains("trace.drive_health = false"), "{}", report.advice);
    }

    #[test]
    fn a_shutdown_is_no_recovery() {
        let mut incidents = Incidents::new(Baselines::default());
        events(&mut incidents, (0..20).map(|second| if second < 10 { 100 } else { 2000 }), None);
        assert!(incidents.reports("host")[0].ongoing);
        assert_eq!(incidents.stop(Timestamp::MAX)[0].detail.reason(), Some(Reason::Shutdown));
    }
}
