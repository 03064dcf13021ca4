//! Stuck I/O and paths that are down, while they last.
//!
//! A stall belongs to a namespace, not to a request or a path. In one outage a request waits, is
//! aborted, waits again on the next path, and is then parked where no request exists. Between those
//! steps all looks well for a moment, as it does between the requests of a slow run. So a stall ends
//! only once the namespace has stayed calm for a while, and its end is dated back to when the calm began.

mod age;
mod flow;
mod outcome;
mod target;
#[cfg(test)]
mod tests;
mod volume;
mod wording;

use std::collections::BTreeMap;

pub use self::age::KernelAge;
pub use self::flow::{DiskCounts, FlowMeter};
use self::outcome::Outcome;
pub use self::target::TargetStalls;
pub use self::volume::VolumeStalls;
use super::namespace::{Namespace, PathState};
use crate::model::{
    AWAIT_RECOVERY, Detail, Device, Event, Interval, IoCount, Moment, Nanos, Now, Op, Reason, Unusable,
    Waiting,
};

/// Controller and ANA states are read once a second, so they may trail the requests by up to this.
const STATE_LAG: Nanos = Nanos::secs(2);
/// The calm that ends a stall. It outlasts [`STATE_LAG`], so that a parked request is not taken for done.
const CALM: Nanos = Nanos::secs(3);
/// `fstrim` and its kin send discards in runs, and search for free space in between.
const CALM_AFTER_DISCARD: Nanos = Nanos::secs(10);
/// A request that began within this of the calm may be the stalled one, sent again on another path.
const RESENT_WITHIN: Nanos = Nanos::SECOND;

/// A request this old, seen just before its namespace lost its last path, was waiting for that outage.
const SUSPECT_AGE: Nanos = Nanos::millis(500);

/// Something that has been announced and has not ended.
struct Announced {
    began: Moment,
    event: Event,
}

impl Announced {
    fn end(&self, now: Now, ended: Moment, reason: Reason) -> Option<Event> {
        let lasted = ended - self.began;
        let message = wording::ended(&self.event.detail, lasted, reason);
        self.event.end(now.time_of(ended), lasted, reason, message)
    }
}

struct Stall {
    start: Announced,
    calm_since: Option<Moment>,
    calm_needed: Nanos,
    outcome: Outcome,
}

impl Stall {
    fn new(start: Announced, calm_needed: Nanos) -> Self {
        Self { start, calm_since: None, calm_needed, outcome: Outcome::default() }
    }

    fn resumed_at(&self) -> Option<Moment> {
        self.calm_since.filter(|_| !self.outcome.is_bad())
    }

    /// There is no time left to wait and see, so I/O that was last seen to move has resumed.
    fn end_at_stop(&self, now: Now) -> Option<Event> {
        match self.resumed_at() {
            Some(since) => self.start.end(now, since, Reason::Recovered),
            None => self.start.end(now, now.moment, Reason::Shutdown),
        }
    }

    /// A disk that goes fails its requests first, which looks like calm until its state has been read.
    fn end_as_gone(&self, now: Now) -> Option<Event> {
        match self.resumed_at() {
            Some(since) if now.moment - since >= STATE_LAG => self.start.end(now, since, Reason::Recovered),
            _ => self.start.end(now, now.moment, Reason::DeviceGone),
        }
    }
}

/// When a suspect request began, and when it was last seen in flight.
#[derive(Clone, Copy)]
struct SeenRequest {
    began: Moment,
    seen: Moment,
}

/// What is remembered of one namespace.
#[derive(Default)]
struct Tracked {
    last_request: Option<SeenRequest>,
    /// Since when its I/O has had nowhere to go, with the wait of the request that was aborted.
    pathless_since: Option<Moment>,
    stall: Option<Stall>,
}

/// Half the limit keeps a stall going, so that a disk at the edge does not flap.
pub fn still_stalled(limit: Nanos) -> Nanos {
    limit.times(0.5)
}

fn before(now: Now, age: Nanos) -> Moment {
    Moment(now.moment.0.saturating_sub(age.0))
}

/// dm-multipath's request is the same as its path's, unless it has waited elsewhere first.
fn oldest_request<'a>(namespace: &Namespace<'a>) -> Option<(&'a Device, Waiting)> {
    let request = |path: &PathState<'a>| Some((path.device, path.waiting.filter(|_| path.is_traced)?));
    let on_path = namespace.paths.iter().filter_map(request).max_by_key(|(_, waiting)| waiting.age);
    let on_dm = namespace.dm_device.as_ref().and_then(request);
    let age_on_path = on_path.map_or(Nanos::ZERO, |(_, waiting)| waiting.age);
    on_dm.filter(|(_, waiting)| waiting.age >= age_on_path + SUSPECT_AGE).or(on_path).or(on_dm)
}

fn calm_after(waiting: Option<Waiting>) -> Nanos {
    match waiting.and_then(|waiting| waiting.op) {
        Some(Op::Discard) => CALM_AFTER_DISCARD,
        _ => CALM,
    }
}

impl Tracked {
    fn observe(&mut self, now: Now, limit: Nanos, namespace: &Namespace) -> Option<Event> {
        let oldest = oldest_request(namespace);
        if let Some((_, waiting)) = oldest
            && waiting.age >= SUSPECT_AGE
        {
            self.last_request = Some(SeenRequest { began: before(now, waiting.age), seen: now.moment });
        }
        if namespace.has_usable_path() {
            self.pathless_since = None;
        } else if self.pathless_since.is_none() {
            let aborted = self.last_request.filter(|request| now.moment - request.seen <= STATE_LAG);
            self.pathless_since = Some(aborted.map_or(now.moment, |request| request.began));
        }
        if self.stall.is_some() {
            self.follow(now, limit, oldest.map(|(_, waiting)| waiting))
        } else {
            self.start(now, limit, namespace, oldest)
        }
    }

    fn start(
        &mut self,
        now: Now,
        limit: Nanos,
        namespace: &Namespace,
        oldest: Option<(&Device, Waiting)>,
    ) -> Option<Event> {
        let (start, calm_needed) = match oldest {
            Some((device, waiting)) if waiting.age >= limit => {
                let detail =
                    Detail::io_stalled(device.name.clone(), waiting.queue, waiting.age, waiting.acknowledged);
                let event = Event::new(now.time, detail, wording::stalled(device, waiting));
                let start =
                    Announced { began: before(now, waiting.age), event: event.identified(&device.name) };
                (start, calm_after(Some(waiting)))
            }
            // Multipath parks I/O where no request exists, so the probes see nothing.
            _ if namespace.is_multipath() => {
                let began = self.pathless_since.filter(|&since| now.moment - since >= limit)?;
                let lasted = now.moment - began;
                let detail = Detail::io_stalled(namespace.name.into(), None, lasted, None);
                let event = Event::new(now.time, detail, wording::pathless(namespace, lasted));
                (Announced { began, event: event.identified(namespace.name) }, CALM)
            }
            _ => return None,
        };
        let event = start.event.clone();
        self.stall = Some(Stall::new(start, calm_needed));
        Some(event)
    }

    fn follow(&mut self, now: Now, limit: Nanos, oldest: Option<Waiting>) -> Option<Event> {
        let stall = self.stall.as_mut()?;
        let slow = oldest.filter(|waiting| waiting.age >= still_stalled(limit));
        if slow.is_some() || self.pathless_since.is_some() {
            stall.calm_since = None;
            stall.calm_needed = calm_after(slow);
            return None;
        }
        let calm_since = *stall.calm_since.get_or_insert(now.moment);
        let calm = now.moment - calm_since;
        let may_be_resent = oldest.is_some_and(|waiting| waiting.age + RESENT_WITHIN >= calm);
        if calm < stall.calm_needed || may_be_resent {
            return None;
        }
        let reason = if stall.outcome.is_bad() { Reason::Idle } else { Reason::Recovered };
        if reason == Reason::Idle && calm < AWAIT_RECOVERY {
            return None;
        }
        self.stall.take()?.start.end(now, calm_since, reason)
    }
}

/// Turns looks at the disks into `io_stalled`, `path_lost` and their ends.
#[derive(Default)]
pub struct Stalls {
    namespaces: BTreeMap<String, Tracked>,
    /// The paths whose controller is down, by name.
    down: BTreeMap<String, Announced>,
}

impl Stalls {
    /// `paths` are all of the host's disks. A request that has waited for `limit` is stalled.
    pub fn observe(&mut self, now: Now, limit: Nanos, paths: &[PathState]) -> Vec<Event> {
        let mut events = self.observe_controllers(now, paths);
        let mut gone = std::mem::take(&mut self.namespaces);
        for namespace in Namespace::group(paths) {
            let (name, mut tracked) = gone
                .remove_entry(namespace.name)
                .unwrap_or_else(|| (namespace.name.into(), Tracked::default()));
            events.extend(tracked.observe(now, limit, &namespace));
            self.namespaces.insert(name, tracked);
        }
        for stall in gone.into_values().filter_map(|tracked| tracked.stall) {
            events.extend(stall.end_as_gone(now));
        }
        events
    }

    /// Takes the requests that have ended, which say whether a stall that is calm has recovered.
    pub fn note_interval(&mut self, interval: &Interval, limit: Nanos) {
        for (name, tracked) in &mut self.namespaces {
            let Some(stall) = &mut tracked.stall else { continue };
            let mut paths = interval.activity.devices.values().filter(|path| path.device.head() == name);
            let ended: Vec<_> = paths.clone().flat_map(|path| &path.ops).collect();
            let has_errors = paths.any(|path| path.count(IoCount::Errors) > 0);
            stall.outcome.observe(&ended, has_errors, still_stalled(limit));
        }
    }

    fn observe_controllers(&mut self, now: Now, paths: &[PathState]) -> Vec<Event> {
        let mut events = Vec::new();
        let mut gone = std::mem::take(&mut self.down);
        for path in paths.iter().filter(|path| path.is_traced) {
            let name = &path.device.name;
            let announced = gone.remove(name);
            if let Some(why @ (Unusable::Controller(_) | Unusable::Failed(_))) = path.unusable {
                let announced = announced.unwrap_or_else(|| {
                    let detail = Detail::PathLost { device: name.clone() };
                    let event =
                        Event::new(now.time, detail, format!("Path {name} is down: {why}.")).identified(name);
                    events.push(event.clone());
                    Announced { began: now.moment, event }
                });
                self.down.insert(name.clone(), announced);
            } else if let Some(announced) = announced {
                events.extend(announced.end(now, now.moment, Reason::Recovered));
            }
        }
        for announced in gone.into_values() {
            events.extend(announced.end(now, now.moment, Reason::DeviceGone));
        }
        events
    }

    /// Ends all that is under way.
    pub fn stop(&mut self, now: Now) -> Vec<Event> {
        let Self { namespaces, down } = std::mem::take(self);
        let mut events = Vec::new();
        for stall in namespaces.into_values().filter_map(|tracked| tracked.stall) {
            events.extend(stall.end_at_stop(now));
        }
        for announced in down.into_values() {
            events.extend(announced.end(now, now.moment, Reason::Shutdown));
        }
        events
    }
}
