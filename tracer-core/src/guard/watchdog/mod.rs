//! Decides, from readings and their times alone, which priorities are in a pause storm.

mod detector;
pub mod dialect;
mod lane;
pub mod losses;
pub mod pace;
mod port;
mod port_traffic;
pub mod saved;
mod snapshot;
mod step;
#[cfg(test)]
mod tests;
mod trickle;
mod verdict;
mod wording;

use std::collections::BTreeMap;

pub use self::detector::Timing;
pub use self::lane::LaneWatch;
use self::losses::{LossReading, Losses};
use self::port::GRACE;
pub use self::port::PortWatch;
pub use self::port_traffic::PortTraffic;
pub use self::snapshot::{LaneSnapshot, PortSnapshot};
pub(super) use self::step::{CLOCK_SLACK, CounterDelta, Difference};
pub use self::step::{CounterSemantics, Counters};
pub(super) use self::trickle::Trickle;
pub(super) use self::verdict::HELD;
use super::assumptions::paused_time::WrongUnit;
use super::assumptions::traffic::{Flows, PortPackets, StillTraffic, TrafficCheck};
use crate::model::{
    Context, Event, Lane, LinkSpeed, Moment, Nanos, Now, Pause, Priority, PriorityMask, Reason,
};
use crate::order::IntoOrdered;

/// What one read of a port found.
pub enum Reading {
    Counters {
        semantics: CounterSemantics,
        speed: Option<LinkSpeed>,
        lanes: BTreeMap<Lane, Counters>,
    },
    /// It is down, or has been since the last read.
    LinkDown(Vec<Lane>),
    /// The port lists no pause counters any more.
    Absent,
    Failed(String),
}

/// A reading, with when it was taken and when the next one is due.
pub struct Sample {
    pub now: Now,
    pub reading: Reading,
    /// What the read took.
    pub cost: Nanos,
    /// The longest until the next read.
    pub period: Nanos,
    /// The longest from a storm's onset to its alert.
    pub bound: Nanos,
}

/// The totals of a NIC that guards against its own stalls. Once its stall timeout has passed, it counts
/// a storm, stops sending pause and discards what arrives, so its pause counters show next to nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StallCounters {
    pub storms: u64,
    pub discards: Option<u64>,
}

/// Takes the readings of all ports, and gives the events that they call for.
#[derive(Default)]
pub struct Watchdog {
    ports: BTreeMap<String, PortWatch>,
    /// The priorities whose PFC nvmelag has turned off, or is about to. They outlast their port's reload.
    quarantined: BTreeMap<String, PriorityMask>,
    traffic: TrafficCheck,
    /// When the read that is under way began.
    reading_since: Option<Moment>,
    has_surveyed: bool,
    is_stopped: bool,
}

impl Watchdog {
    pub fn ports(&self) -> &BTreeMap<String, PortWatch> {
        &self.ports
    }

    /// Every port as it is now, in the order of their names.
    pub fn snapshot(&self) -> Vec<PortSnapshot> {
        self.ports.iter().map(|(name, port)| port.snapshot(name, self.doubt(name))).collect()
    }

    pub fn observe(&mut self, name: &str, sample: &Sample, timing: Timing) -> Vec<Event> {
        if self.is_stopped {
            return Vec::new();
        }
        let port = self.ports.entry(name.to_owned()).or_default();
        port.set_quarantined(self.quarantined.get(name).copied().unwrap_or_default());
        let mut events = port.observe(name, sample, timing);
        if !events.is_empty()
            && let Some(doubt) = self.doubt(name)
        {
            events.iter_mut().for_each(|event| wording::add_doubt(event, &doubt));
        }
        events
    }

    /// Follows [`Self::observe`] for a NIC that counts its own storms, with values from the same read.
    pub fn observe_stalls(&mut self, name: &str, now: Now, stalls: StallCounters) -> Vec<Event> {
        match self.ports.get_mut(name) {
            Some(port) if !self.is_stopped => port.observe_stalls(name, now, stalls),
            _ => Vec::new(),
        }
    }

    /// Follows [`Self::observe`] with the port's counters of lost packets, from the same read.
    pub fn observe_losses(&mut self, name: &str, reading: &LossReading) {
        if let Some(port) = self.ports.get_mut(name) {
            port.losses.observe(reading, self.quarantined.get(name).copied().unwrap_or_default());
        }
    }

    /// What each port that counts its losses has lost since the last call.
    pub fn take_losses(&mut self) -> BTreeMap<String, Losses> {
        let windows = self.ports.iter_mut().map(|(name, port)| (name.clone(), port.losses.take_window()));
        windows.filter(|(_, losses)| losses.is_counted()).into_map()
    }

    /// As [`Self::take_losses`], but adds them to an interval's counters, which have the kernel's drops by now.
    pub fn move_losses_to(&mut self, context: &mut Context) {
        for (name, port) in self.ports.iter_mut().filter(|(_, port)| port.losses.totals.is_counted()) {
            port.losses.close_interval(context.interfaces.entry(name.clone()).or_default());
        }
    }

    /// Say so before a priority's PFC is turned off, and again once it is back on or was left alone.
    /// Meanwhile, a storm that can no longer be seen there ends as `quarantined`.
    pub fn set_quarantined(&mut self, name: &str, priority: Priority, is_quarantined: bool) {
        let mask = self.quarantined.entry(name.to_owned()).or_default();
        *mask = mask.with(priority, is_quarantined);
        if let Some(port) = self.ports.get_mut(name) {
            port.set_quarantined(*mask);
        }
        self.quarantined.retain(|_, mask| !mask.is_empty());
    }

    /// When the newest reading of a lane was taken, if its pause counters still show a storm. An episode
    /// outlasts its storm by `restore`, but this does not. The caller judges the reading's age.
    pub fn storm_seen_at(&self, name: &str, lane: Lane) -> Option<Moment> {
        self.ports.get(name)?.lanes.get(&lane)?.detector.storm_seen_at()
    }

    /// Follows [`Self::observe`] with the packets of the whole port, from the same read.
    pub fn note_port_packets(&mut self, name: &str, packets: Option<PortPackets>) {
        if let Some(port) = self.ports.get_mut(name) {
            port.packets = packets;
        }
    }

    /// Holds the packet counters against the I/O of an interval that has ended by `now`. Where nothing
    /// traces I/O, they are taken on trust.
    pub fn observe_flows(&mut self, now: Moment, flows: &Flows) {
        self.traffic.observe(now, flows, &|name| self.ports.get(name)?.packets_read());
    }

    /// The ports whose paused time is in the wrong unit.
    pub fn wrong_units(&self) -> impl Iterator<Item = (&String, WrongUnit)> {
        self.ports.iter().filter_map(|(name, port)| Some((name, port.paused_time.doubt()?)))
    }

    /// The ports whose packet counters miss their I/O.
    pub fn still_traffic(&self) -> impl Iterator<Item = (&String, StillTraffic)> {
        self.ports.keys().filter_map(|name| Some((name, self.traffic.doubt(name)?)))
    }

    /// Why a port's counters justify no quarantine, if they do not.
    pub fn doubt(&self, name: &str) -> Option<String> {
        let wrong_unit = self.ports.get(name)?.paused_time.doubt().map(|doubt| doubt.to_string());
        wrong_unit.or_else(|| self.traffic.doubt(name).map(|doubt| doubt.to_string()))
    }

    /// Makes the ports whose reads are overdue unknown.
    pub fn expire(&mut self, now: Now, timing: Timing) -> Vec<Event> {
        self.ports.iter_mut().flat_map(|(name, port)| port.expire(name, now, timing)).collect()
    }

    /// The port has gone, or is no longer to be watched.
    pub fn remove(&mut self, name: &str, now: Now) -> Vec<Event> {
        self.traffic.forget(name);
        match self.ports.remove(name) {
            Some(mut port) => port.end_all(name, now, Reason::CountersGone),
            None => Vec::new(),
        }
    }

    pub fn stop(&mut self, now: Now) -> Vec<Event> {
        self.is_stopped = true;
        self.ports.iter_mut().flat_map(|(name, port)| port.end_all(name, now, Reason::Shutdown)).collect()
    }

    /// What each lane has done since the last call.
    pub fn take_window(&mut self) -> BTreeMap<String, BTreeMap<Lane, Pause>> {
        let mut windows = BTreeMap::new();
        for (name, port) in &mut self.ports {
            let lanes = port.lanes.iter_mut().map(|(&lane, watch)| (lane, watch.take_window()));
            windows.insert(name.clone(), lanes.into_map());
        }
        windows
    }

    /// Whether the port is worth reading more often.
    pub fn is_paused(&self, name: &str) -> bool {
        self.ports.get(name).is_some_and(|port| port.lanes.values().any(|lane| lane.detector.is_paused()))
    }

    /// Whether a lane of the port has stopped, and an alert waits only for `detect` to pass.
    pub fn is_confirming(&self, name: &str) -> bool {
        self.ports.get(name).is_some_and(|port| port.lanes.values().any(|lane| lane.detector.is_confirming()))
    }

    pub fn note_stall_timeout(&mut self, name: &str, timeout: Option<Nanos>) {
        if let Some(port) = self.ports.get_mut(name) {
            port.stall_timeout = timeout;
        }
    }

    /// Says whether the port's priorities are judged by the packets of the whole port.
    pub fn note_port_wide_packets(&mut self, name: &str, is_port_wide: bool) {
        if let Some(port) = self.ports.get_mut(name) {
            port.has_port_wide_packets = is_port_wide;
        }
    }

    pub fn begin_read(&mut self, now: Moment) {
        self.reading_since = Some(now);
    }

    /// All ports that were due have been read. Says whether to go on.
    pub fn finish_survey(&mut self) -> bool {
        self.reading_since = None;
        self.has_surveyed = true;
        !self.is_stopped
    }

    pub fn has_surveyed(&self) -> bool {
        self.has_surveyed
    }

    pub fn is_read_hung(&self, now: Moment) -> bool {
        self.reading_since.is_some_and(|since| now - since > GRACE.times(2.0))
    }
}
