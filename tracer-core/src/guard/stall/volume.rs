//! Requests that wait in a dm or md layer, where no probe of the block layer sees them.

use std::collections::BTreeMap;

use super::{Announced, CALM, Stall, before, still_stalled};
use crate::model::{
    AWAIT_RECOVERY, Activity, Detail, Event, Interval, Moment, Nanos, Now, Op, Reason, STALL, VolumeActivity,
    VolumeStack, VolumeState,
};

/// A request that a lower layer has let go ends in the volume up to an interval later.
const INTERVALS_AFTER_HOLD: u8 = 2;

/// What is remembered of one volume.
#[derive(Default)]
struct Followed {
    /// Since when a request has certainly waited in this layer.
    waiting_since: Option<Moment>,
    /// md's count of requests in flight can drift, so only those above the least that was seen count.
    least_in_flight: Option<u64>,
    had_requests_in_flight: bool,
    /// No request ended in the last interval.
    stood_still: bool,
    /// For so many more intervals, a wait may be a lower layer's.
    held_below: u8,
    stall: Option<Stall>,
}

impl Followed {
    /// For how long a request has waited in this layer.
    fn measure(
        &mut self,
        now: Now,
        length: Nanos,
        volume: &VolumeActivity,
        stack: &VolumeStack,
    ) -> Option<Nanos> {
        let is_below = stack.may_be_held_below(volume) || stack.was_slow_below(volume);
        self.held_below = if is_below { INTERVALS_AFTER_HOLD } else { self.held_below.saturating_sub(1) };
        let may_be_own = self.held_below == 0 && volume.description.can_delay();

        let in_flight = volume.in_flight.unwrap_or(0);
        let first = if volume.description.volume.name.starts_with("md") { in_flight } else { 0 };
        let least = self.least_in_flight.unwrap_or(first).min(in_flight);
        self.least_in_flight = Some(least);
        let had_requests = std::mem::replace(&mut self.had_requests_in_flight, in_flight > least);
        let stood_still = std::mem::replace(&mut self.stood_still, volume.ops.is_empty());

        let since = if volume.holds_io {
            Some(now.moment)
        } else {
            (may_be_own && had_requests && in_flight > least && self.stood_still).then(|| before(now, length))
        };
        self.waiting_since = since.map(|since| self.waiting_since.unwrap_or(since));
        // Some layers count a request only when it ends. A long queue also has a long mean, but it moves.
        let means = [Op::Read, Op::Write].into_iter().filter_map(|op| volume.ops.get(&op)?.mean());
        let late = means.max().filter(|&mean| may_be_own && stood_still && mean >= STALL);
        self.waiting_since.map(|since| now.moment - since).max(late)
    }

    /// Ends the stall once the volume has been calm for a while. A full pool fails the writes that it has held
    /// for a minute, which is no recovery.
    fn follow(&mut self, now: Now, is_waiting: bool, state: Option<VolumeState>) -> Option<Event> {
        let stall = self.stall.as_mut()?;
        if is_waiting {
            stall.calm_since = None;
            return None;
        }
        let calm_since = *stall.calm_since.get_or_insert(now.moment);
        let (needed, reason) = if state.is_some_and(VolumeState::stops_io) {
            (AWAIT_RECOVERY, Reason::Idle)
        } else {
            (CALM, Reason::Recovered)
        };
        self.stall.take_if(|_| now.moment - calm_since >= needed)?.start.end(now, calm_since, reason)
    }
}

/// Whether this host's target has a stall of its own on the volume's disks.
fn is_told_by_target(activity: &Activity, volume: &VolumeActivity, limit: Nanos) -> bool {
    activity.targets.values().any(|target| {
        let command = target.oldest.filter(|command| command.age >= still_stalled(limit));
        let backing = command.and_then(|command| target.namespaces.get(&command.nsid?)?.backing.as_ref());
        backing
            .is_some_and(|backing| volume.description.disks.iter().all(|disk| backing.disks.contains(disk)))
    })
}

fn message(volume: &VolumeActivity, age: Nanos, stack: &VolumeStack) -> String {
    let why = match stack.worst_state(volume) {
        Some((owner, state)) => format!(", and {} is {}", owner.description.title(), state.phrase()),
        None => " above disks that are quick".into(),
    };
    format!("I/O on {} is stalled: a request has waited at least {age}{why}.", volume.description.title())
}

/// Turns the volumes of each interval into `io_stalled` and `io_resumed`.
#[derive(Default)]
pub struct VolumeStalls(BTreeMap<String, Followed>);

impl VolumeStalls {
    /// Takes an interval that has its disks and all its volumes, and fills in each `longest_wait`. A request
    /// that has waited for `limit` is stalled.
    pub fn observe(&mut self, now: Now, limit: Nanos, interval: &mut Interval) -> Vec<Event> {
        let activity = &interval.activity;
        let stack = VolumeStack::of(activity);
        let mut gone = std::mem::take(&mut self.0);
        let (mut events, mut waits) = (Vec::new(), Vec::new());
        for volume in activity.each_volume() {
            let name = &volume.description.volume.name;
            let (key, mut followed) =
                gone.remove_entry(name).unwrap_or_else(|| (name.clone(), Followed::default()));
            let wait = followed.measure(now, interval.length, volume, &stack);
            if followed.stall.is_some() {
                events.extend(followed.follow(now, wait.is_some(), volume.state()));
            } else if let Some(age) =
                wait.filter(|&age| age >= limit && !is_told_by_target(activity, volume, limit))
            {
                let detail = Detail::io_stalled(name.clone(), None, age, None);
                let event = Event::new(now.time, detail, message(volume, age, &stack)).identified(name);
                events.push(event.clone());
                followed.stall = Some(Stall::new(Announced { began: before(now, age), event }, CALM));
            }
            waits.push(wait);
            self.0.insert(key, followed);
        }
        for (volume, wait) in interval.activity.volumes.iter_mut().flat_map(BTreeMap::values_mut).zip(waits) {
            volume.longest_wait = wait;
        }
        events.extend(gone.into_values().filter_map(|followed| followed.stall?.end_as_gone(now)));
        events
    }

    /// Ends all that is under way.
    pub fn stop(&mut self, now: Now) -> Vec<Event> {
        std::mem::take(&mut self.0).into_values().filter_map(|each| each.stall?.end_at_stop(now)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Device, Waiting};
    use crate::testing::{add_volume, interval, requests};

    /// The messages of twenty seconds of a synthetic disk, to which `fill` adds volumes.
    fn messages(fill: impl Fn(u64, &mut Interval)) -> Vec<String> {
        let mut stalls = VolumeStalls::default();
        let each = (0..20).flat_map(|second| {
            let mut interval = interval(second, &Device::named("sda"), requests(&[(10, [1, 1, 100, 1])]));
            fill(second, &mut interval);
            stalls.observe(Now::at_millis(1000 * (second + 1)), Nanos::SECOND, &mut interval)
        });
        each.map(|event| event.message).collect()
    }

    #[test]
    fn a_write_that_a_full_pool_holds_is_one_stall_although_reads_go_on() {
        let told = messages(|second, interval| {
            let is_full = (4..12).contains(&second);
            let state = if is_full { VolumeState::OutOfDataSpace } else { VolumeState::Active };
            add_volume(interval, "dm-2", "thin-pool", "sda", (10, 100)).states = [state].into();
            let thin = add_volume(interval, "dm-3", "thin", "dm-2", (10, 100));
            (thin.states, thin.holds_io) = ([state].into(), is_full);
            add_volume(interval, "dm-4", "crypt", "dm-3", (0, 0)).in_flight = Some(is_full.into());
        });
        let start = "I/O on volume dm-3 is stalled: a request has waited at least 1.00 s, and thin pool dm-2 is \
                     out of data space.";
        assert_eq!(told, [start, "I/O on dm-3 has resumed after 8.00 s."]);
    }

    #[test]
    fn a_pool_that_stays_full_after_it_failed_the_writes_has_not_resumed() {
        let told = messages(|second, interval| {
            let thin = add_volume(interval, "dm-3", "thin", "sda", (10, 100));
            (thin.states, thin.holds_io) = ([VolumeState::OutOfDataSpace].into(), second < 5);
        });
        assert_eq!(told.len(), 1, "{told:?}");
    }

    #[test]
    fn requests_that_do_not_end_are_the_volumes_stall_only_if_its_disk_has_none() {
        for (is_disk_stuck, events) in [(false, 2), (true, 0)] {
            let told = messages(|second, interval| {
                let is_stuck = (4..12).contains(&second);
                let ended = if second == 12 { (3, 8_000_000) } else { (0, 0) };
                add_volume(interval, "md0", "raid5", "sda", ended).in_flight = Some(3 * u64::from(is_stuck));
                let waiting = Waiting::aged(STALL);
                for disk in interval.activity.devices.values_mut() {
                    disk.oldest = (is_stuck && is_disk_stuck).then_some(waiting);
                }
            });
            assert_eq!(told.len(), events, "{told:?}");
        }
    }

    #[test]
    fn a_long_queue_a_count_that_has_drifted_and_an_unused_suspended_volume_are_no_stall() {
        let told = messages(|second, interval| {
            add_volume(interval, "dm-0", "crypt", "sda", (5000, second * 400_000));
            add_volume(interval, "md0", "raid1", "sda", (0, 0)).in_flight = Some(7);
            add_volume(interval, "dm-1", "linear", "sda", (0, 0)).states = [VolumeState::Suspended].into();
        });
        assert_eq!(told, [""; 0]);
    }

    #[test]
    fn a_request_that_is_counted_only_when_it_ends_is_told_then() {
        let told = messages(|second, interval| {
            add_volume(interval, "dm-0", "delay", "sda", (u64::from(second == 8), 5_000_000));
        });
        assert!(told[0].contains("waited at least 5.00 s above disks that are quick"), "{told:?}");
    }
}
