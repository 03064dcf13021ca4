//! Which events to keep, and to send first, when there is no room or no time for all of them.

use super::{Event, EventKind, Role};

/// From least to most important. Severity cannot serve for this: one storm makes critical events of
/// every victim and every stalled disk, and only its source's event says what to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Importance {
    /// Tells of no trouble of its own.
    Routine,
    /// I/O is slow, and goes on.
    Slowdown,
    /// A path is lost, or a storm is suspected.
    Risk,
    /// I/O has stopped, or a namespace has lost its spare path.
    Outage,
    /// Another machine's storm has reached this one, or this one is suspected of causing one.
    Storm,
    /// This host causes a storm, or a quarantine is applied, ends, fails or is withheld.
    StormSource,
    /// `ready`, which comes once and before all else.
    Ready,
}

impl EventKind {
    /// Among the triggers of a recording: a storm is graver than a stall, and that than a spike.
    pub fn is_graver_than(self, other: Self) -> bool {
        self < other
    }
}

impl Event {
    /// An end is as important as its start, so that ranking neither parts nor swaps them.
    pub fn importance(&self) -> Importance {
        let is_victim = self.detail.place().is_some_and(|place| place.role == Role::Victim);
        match self.kind() {
            EventKind::Ready => Importance::Ready,
            EventKind::StormStarted | EventKind::StormEnded if is_victim => Importance::Storm,
            // Each victim's storm has one of these, which adds nothing to it.
            EventKind::QuarantineSkipped if is_victim => Importance::Routine,
            EventKind::StormStarted
            | EventKind::StormEnded
            | EventKind::QuarantineApplied
            | EventKind::QuarantineReleased
            | EventKind::QuarantineSkipped
            | EventKind::QuarantineFailed => Importance::StormSource,
            EventKind::IoStalled
            | EventKind::IoResumed
            | EventKind::RedundancyLost
            | EventKind::RedundancyRestored => Importance::Outage,
            EventKind::StormSuspected | EventKind::StormSuspicionEnded if is_victim => Importance::Risk,
            // All that a driver without pause durations can say of a storm that this host causes.
            EventKind::StormSuspected | EventKind::StormSuspicionEnded => Importance::Storm,
            EventKind::PathLost | EventKind::PathRestored => Importance::Risk,
            EventKind::CongestionStarted
            | EventKind::CongestionEnded
            | EventKind::LatencySpike
            | EventKind::LatencySpikeEnded => Importance::Slowdown,
            EventKind::RecordingSaved => Importance::Routine,
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use strum::IntoEnumIterator;

    use super::*;

    fn importance(kind: EventKind, role: Role) -> Importance {
        Event::example(kind, role, Timestamp::UNIX_EPOCH).importance()
    }

    #[test]
    fn an_end_is_as_important_as_its_start() {
        for role in [Role::Source, Role::Victim] {
            for start in EventKind::iter() {
                if let Some(end) = start.ended_by() {
                    assert_eq!(importance(start, role), importance(end, role), "{start}");
                }
            }
        }
    }

    #[test]
    fn a_storms_source_comes_before_its_victims_and_those_before_stalled_disks() {
        let victim = importance(EventKind::StormStarted, Role::Victim);
        assert!(importance(EventKind::StormStarted, Role::Source) > victim);
        assert!(victim > importance(EventKind::IoStalled, Role::Victim));
    }
}
