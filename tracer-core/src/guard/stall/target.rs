//! Commands that this host, as a target, leaves unanswered.
//!
//! A stall belongs to a subsystem: one hung disk stops all of its initiators, and each of them soon gives
//! up and comes back as another controller.

use std::collections::BTreeMap;

use super::{Announced, Stall, Tracked, before, calm_after, still_stalled, wording};
use crate::model::{Detail, Event, Interval, Nanos, Now, PendingCommand, Target};

/// Turns looks at the target's controllers into `io_stalled` and `io_resumed`, with an NQN as the device.
#[derive(Default)]
pub struct TargetStalls {
    /// The subsystems that are stalled, by NQN.
    stalled: BTreeMap<String, Tracked>,
}

impl TargetStalls {
    /// `controllers` must hold each whose oldest command has waited for [`still_stalled`] of `limit`.
    pub fn observe(&mut self, now: Now, limit: Nanos, controllers: &[Target]) -> Vec<Event> {
        let mut slow: BTreeMap<&str, Vec<(PendingCommand, &Target)>> = BTreeMap::new();
        for target in controllers {
            if let Some(command) = target.oldest.filter(|command| command.age >= still_stalled(limit)) {
                slow.entry(&target.nqn).or_default().push((command, target));
            }
        }
        let oldest_of = |nqn: &str| slow.get(nqn)?.iter().max_by_key(|(command, _)| *command).copied();
        let mut events = Vec::new();
        self.stalled.retain(|nqn, tracked| {
            events.extend(tracked.follow(now, limit, oldest_of(nqn).map(|(command, _)| command.into())));
            tracked.stall.is_some()
        });
        for (&nqn, all) in &slow {
            let Some((command, target)) = oldest_of(nqn) else { continue };
            if command.age < limit || self.stalled.contains_key(nqn) {
                continue;
            }
            let detail = Detail::io_stalled(
                nqn.into(),
                target.spdk.is_none().then_some(command.queue),
                command.age,
                None,
            );
            let message = wording::unanswered(target, command, all.len() - 1);
            let event = Event::new(now.time, detail, message).identified(nqn);
            events.push(event.clone());
            let start = Announced { began: before(now, command.age), event };
            let stall = Stall::new(start, calm_after(Some(command.into())));
            self.stalled.insert(nqn.into(), Tracked { stall: Some(stall), ..Tracked::default() });
        }
        events
    }

    /// Takes the commands that have ended, which say whether a stall that is calm has recovered.
    pub fn note_interval(&mut self, interval: &Interval, limit: Nanos) {
        for (nqn, tracked) in &mut self.stalled {
            let Some(stall) = &mut tracked.stall else { continue };
            let mut controllers = interval.activity.targets.values().filter(|target| target.nqn == *nqn);
            let namespaces = controllers.clone().flat_map(|target| target.namespaces.values());
            let ended: Vec<_> = namespaces.flat_map(|served| &served.ops).collect();
            let has_errors = controllers.any(|target| target.error_count() > 0);
            stall.outcome.observe(&ended, has_errors, still_stalled(limit));
        }
    }

    /// Ends all that is under way.
    pub fn stop(&mut self, now: Now) -> Vec<Event> {
        let stalled = std::mem::take(&mut self.stalled);
        stalled.into_values().filter_map(|tracked| tracked.stall?.end_at_stop(now)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{Backing, Initiator, Nsid, Op, Queue, Reason, ServedNamespace};

    /// A synthetic controller whose oldest command has waited since a millisecond.
    fn waiting(nqn: &str, host: u8, since: u64, millis: u64) -> Target {
        let backing = Backing { path: "/dev/vg/a".into(), disks: vec!["nvme0n1".into(), "nvme1n1".into()] };
        let served = ServedNamespace { backing: Some(Arc::new(backing)), ..ServedNamespace::default() };
        let age = Nanos::millis(millis - since);
        Target {
            nqn: nqn.into(),
            initiator: Arc::new(Initiator {
                hostnqn: Some(format!("host{host}")),
                host_address: Some([10, 0, 0, host].into()),
                ..Initiator::default()
            }),
            namespaces: [(Nsid(2), served)].into(),
            oldest: Some(PendingCommand { age, queue: Queue(0), nsid: Some(Nsid(2)), op: Some(Op::Read) }),
            ..Target::default()
        }
    }

    #[test]
    fn a_hung_subsystem_is_one_stall_however_many_initiators_wait() {
        let mut stalls = TargetStalls::default();
        let mut events = Vec::new();
        for millis in (1250..30_000).step_by(250) {
            let mut controllers = vec![waiting("busy", 9, millis - 900, millis)];
            if millis < 15_000 {
                controllers.extend([waiting("db", 1, 1250, millis), waiting("db", 2, 1000, millis)]);
            }
            events.extend(stalls.observe(Now::at_millis(millis), Nanos::SECOND, &controllers));
        }
        let messages: Vec<_> = events.iter().map(|event| &event.message).collect();
        let start = format!(
            "I/O on db is stalled at this target: a read command from host2 at 10.0.0.2 for namespace 2 on \
             /dev/vg/a (nvme0n1, nvme1n1) has waited {}. Commands wait on 1 other controller too.",
            Nanos::SECOND
        );
        assert_eq!(messages, [&start, &format!("I/O on db has resumed after {}.", Nanos::secs(14))]);
        assert_eq!(events[0].id, events[1].id);
    }

    #[test]
    fn a_stall_whose_commands_failed_has_not_recovered() {
        let mut stalls = TargetStalls::default();
        stalls.observe(Now::at_millis(5000), Nanos::SECOND, &[waiting("db", 1, 0, 5000)]);
        let mut interval = Interval::default();
        interval.activity.target_mut("db", 1).errors.insert(Queue(0), 1);
        stalls.note_interval(&interval, Nanos::SECOND);
        let events =
            (6..700).flat_map(|second| stalls.observe(Now::at_millis(second * 1000), Nanos::SECOND, &[]));
        assert_eq!(events.map(|end| end.detail.reason()).collect::<Vec<_>>(), [Some(Reason::Idle)]);
    }

    #[test]
    fn a_stall_that_outlasts_nvmelag_has_not_recovered() {
        let mut stalls = TargetStalls::default();
        stalls.observe(Now::at_millis(5000), Nanos::SECOND, &[waiting("db", 1, 0, 5000)]);
        let ends = stalls.stop(Now::at_millis(6000));
        assert_eq!(ends.iter().map(|end| end.detail.reason()).collect::<Vec<_>>(), [Some(Reason::Shutdown)]);
    }
}
