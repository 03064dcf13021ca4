//! Which events a receiver gets.

use std::collections::BTreeMap;

use nvmelag_core::model::{Event, EventKind, Moment, Nanos, Role, Severity};

/// What became of a start whose end is still to come.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Passed,
    HeldBack,
    TooMinor,
}

/// Empty lists let everything through.
#[derive(Default)]
pub struct Filter {
    events: Vec<EventKind>,
    roles: Vec<Role>,
    cooldown: Nanos,
    min_severity: Option<Severity>,
    /// An `info` spike must not start the cooldown of a warning, so each severity has its own.
    last: BTreeMap<(EventKind, Severity), Moment>,
    /// By [`Event::pair_key`].
    starts: BTreeMap<String, Fate>,
}

impl Filter {
    pub fn new(events: &[EventKind], roles: &[Role], cooldown: Nanos) -> Self {
        Self { events: events.to_vec(), roles: roles.to_vec(), cooldown, ..Self::default() }
    }

    /// Anything less passes only as the end of something that passed, or if it is always `info` and is asked
    /// for by its name.
    pub fn at_least(self, min_severity: Option<Severity>) -> Self {
        Self { min_severity, ..self }
    }

    fn is_too_minor(&self, event: &Event) -> bool {
        let is_asked_for = !self.events.is_empty() && event.kind().severity() == Severity::Info;
        Some(event.severity) < self.min_severity && !is_asked_for
    }

    /// `None` if the event is not for this receiver, and `Some(false)` if its cooldown holds it back.
    ///
    /// An end goes the way of its start, so that automation is never left believing in a storm that has ended.
    /// So does a start that is repeated. A test neither waits for the cooldown nor starts it.
    pub fn admits(&mut self, event: &Event, now: Moment) -> Option<bool> {
        let key = event.pair_key().filter(|_| !event.test);
        let earlier = key.as_ref().and_then(|key| self.starts.remove(key));
        let is_wanted = (self.events.is_empty() || self.events.contains(&event.kind()))
            && (self.roles.is_empty()
                || event.detail.place().is_none_or(|place| self.roles.contains(&place.role)));
        let fate = match earlier {
            Some(fate) if event.is_end() || fate == Fate::Passed => Some(fate),
            _ if self.is_too_minor(event) => Some(Fate::TooMinor),
            _ if !is_wanted => None,
            _ if event.test => Some(Fate::Passed),
            _ => Some(self.cool_down(event, now)),
        };
        self.starts.extend(key.filter(|_| event.is_start()).zip(fate));
        fate.filter(|&fate| is_wanted && fate != Fate::TooMinor).map(|fate| fate == Fate::Passed)
    }

    /// Whether a start with the same id has passed, and not ended.
    pub fn has_passed(&self, event: &Event) -> bool {
        event.pair_key().is_some_and(|key| self.starts.get(&key) == Some(&Fate::Passed))
    }

    fn cool_down(&mut self, event: &Event, now: Moment) -> Fate {
        let key = (event.kind(), if event.is_start() { event.severity } else { Severity::Info });
        if self.last.get(&key).is_some_and(|&last| now - last < self.cooldown) {
            return Fate::HeldBack;
        }
        self.last.insert(key, now);
        Fate::Passed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use nvmelag_core::model::Reason;

    fn storm(lane: &str) -> Event {
        nvmelag_core::testing::storm("eth0", lane)
    }

    fn end(start: &Event) -> Event {
        start.end(start.time, Nanos::ZERO, Reason::Recovered, String::new()).unwrap()
    }

    #[test]
    fn a_victim_does_not_reach_a_hook_for_sources() {
        let mut filter = Filter::new(&[EventKind::StormStarted], &[Role::Source], Nanos::ZERO);
        let seen =
            [storm("3-rx"), storm("3-tx"), end(&storm("3-tx"))].map(|event| filter.admits(&event, Moment(0)));
        assert_eq!(seen, [None, Some(true), None]);
    }

    #[test]
    fn of_what_is_less_than_a_warning_only_the_end_of_a_warning_passes() {
        let mut filter = Filter::default().at_least(Some(Severity::Warning));
        let (told, untold) = (storm("3-tx"), storm("4-tx"));
        let seen = [told.clone(), end(&told), end(&untold)].map(|event| filter.admits(&event, Moment(0)));
        assert_eq!(seen, [Some(true), Some(true), None]);
    }

    fn spike(device: &str, severity: Severity) -> Event {
        let detail = nvmelag_core::model::Detail::LatencySpike { device: device.into(), cause: None };
        Event {
            severity,
            id: Some("0a1b2c3d".into()),
            ..Event::new(jiff::Timestamp::UNIX_EPOCH, detail, String::new())
        }
    }

    #[test]
    fn of_two_spikes_of_one_incident_only_the_one_that_rises_is_told_and_ended() {
        let [a, b] = ["sda", "sdb"].map(|device| spike(device, Severity::Info));
        let risen = spike("sda", Severity::Warning);
        let idle = b.end(b.time, Nanos::ZERO, Reason::Idle, String::new()).unwrap();
        let events = [a, b, risen.clone(), idle, end(&risen)];
        for names in [&[][..], &[EventKind::LatencySpike, EventKind::LatencySpikeEnded]] {
            let mut filter = Filter::new(names, &[], Nanos::ZERO).at_least(Some(Severity::Warning));
            let seen = events.each_ref().map(|event| filter.admits(event, Moment(0)));
            assert_eq!(seen, [None, None, Some(true), None, Some(true)]);
        }
    }

    #[test]
    fn the_cooldown_of_an_info_spike_holds_back_no_warning() {
        let mut filter = Filter::new(&[], &[], Nanos::secs(300));
        let events = [
            ("sda", Severity::Info),
            ("sdb", Severity::Info),
            ("sdb", Severity::Warning),
            ("sda", Severity::Warning),
        ];
        let seen =
            events.map(|(device, severity)| filter.admits(&spike(device, severity), Moment(0)).unwrap());
        assert_eq!(seen, [true, false, true, true]);
    }

    #[test]
    fn an_end_goes_the_way_of_its_start_through_a_cooldown() {
        let (mut filter, a, b) = (Filter::new(&[], &[], Nanos::secs(300)), storm("3-tx"), storm("4-tx"));
        let test = Event { test: true, ..b.clone() };
        let events = [
            (0, &test),
            (0, &a),
            (1, &b),
            (2, &end(&b)),
            (3, &end(&a)),
            (4, &test),
            (300, &b),
            (301, &end(&b)),
        ];
        let seen =
            events.map(|(second, event)| filter.admits(event, Moment(0) + Nanos::secs(second)).unwrap());
        assert_eq!(seen, [true, true, false, false, true, true, true, true]);
    }
}
