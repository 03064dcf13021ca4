//! One port: its lanes, its NIC's own storm counter, and how well it can be seen.

use std::collections::BTreeMap;

use super::detector::{StormDetector, Timing, Transition};
use super::lane::LaneWatch;
use super::losses::LossWatch;
use super::snapshot::{LaneSnapshot, PortSnapshot};
use super::step::{CounterDelta, Counters, Difference};
use super::{Reading, Sample, StallCounters};
use crate::guard::assumptions::paused_time::PausedTimeCheck;
use crate::guard::assumptions::traffic::PortPackets;
use crate::model::{
    Direction, Event, Lane, Merge, Moment, Nanos, Now, Pause, PauseState, PriorityMask, Reason,
};

/// A lane that the port has stopped listing was most likely turned off on purpose.
const FORGET_LANE_AFTER: Nanos = Nanos::secs(2 * 3600);
/// How late a read may be, beyond twice its period, before the port counts as unseen.
pub const GRACE: Nanos = Nanos::SECOND;
/// Tells of a storm that the NIC has counted, where no one priority stands out.
pub const WHOLE_PORT: Lane = Lane { priority: None, direction: Direction::Tx };

/// All that is known of one port.
#[derive(Default)]
pub struct PortWatch {
    pub lanes: BTreeMap<Lane, LaneWatch>,
    dialect: Option<&'static str>,
    /// Why the port cannot be judged now.
    problem: Option<String>,
    bound: Nanos,
    /// Its counters can show both that a lane is held and that nothing moves.
    can_prove_storms: bool,
    pub(super) has_port_wide_packets: bool,
    last_read: Moment,
    /// The time spent in reads so far.
    read_time: Nanos,
    pub(super) stall_timeout: Option<Nanos>,
    /// A read after this has left a gap.
    late_after: Moment,
    stale_after: Moment,
    stall_delta: CounterDelta,
    /// The storms that the NIC has counted since watching began, if it counts them.
    nic_storms: Option<u64>,
    /// [`WHOLE_PORT`] was added for the NIC's storm counter, and has no pause counters of its own.
    has_stand_in: bool,
    pub(super) paused_time: PausedTimeCheck,
    /// Of all priorities, at the last read.
    pub(super) packets: Option<PortPackets>,
    pub(super) losses: LossWatch,
}

/// What the stand-in for the whole port reads: the packets received on all lanes, and no pause.
fn stand_in_counters(lanes: &BTreeMap<Lane, Counters>) -> Counters {
    let sent_pause = lanes.iter().filter(|(lane, _)| lane.direction == Direction::Tx);
    let packets = sent_pause.filter_map(|(_, counters)| counters.packets).reduce(u64::wrapping_add);
    Counters { packets, ..Counters::default() }
}

/// A lane's counters without a paused time that cannot be believed. Its frames can still raise a suspicion.
/// A lane that has none keeps its paused time, since it would otherwise always look healthy.
fn without_paused_time(counters: Counters) -> Counters {
    Counters { paused_micros: counters.paused_micros.filter(|_| counters.frames.is_none()), ..counters }
}

impl PortWatch {
    fn each_lane(
        &mut self,
        name: &str,
        now: Now,
        mut decide: impl FnMut(Lane, &mut StormDetector) -> Vec<Transition>,
    ) -> Vec<Event> {
        let mut events = Vec::new();
        for (&lane, watch) in &mut self.lanes {
            let transitions = decide(lane, &mut watch.detector);
            events.extend(watch.tell(name, lane, now, transitions));
        }
        events
    }

    pub(super) fn end_all(&mut self, name: &str, now: Now, reason: Reason) -> Vec<Event> {
        self.each_lane(name, now, |_, detector| Vec::from_iter(detector.end(reason)))
    }

    pub(super) fn set_quarantined(&mut self, quarantined: PriorityMask) {
        for (lane, watch) in &mut self.lanes {
            watch.detector.is_quarantined =
                lane.priority.is_some_and(|priority| quarantined.contains(priority));
        }
    }

    fn note_read(&mut self, sample: &Sample) {
        self.bound = sample.bound;
        self.last_read = sample.now.moment;
        self.read_time.merge_from(&sample.cost);
        self.late_after = sample.now.moment + sample.period.times(2.0);
        self.stale_after = self.late_after + GRACE;
        self.problem = match &sample.reading {
            Reading::Counters { semantics, speed, lanes } => {
                if self.dialect.replace(semantics.dialect) != Some(semantics.dialect) {
                    self.paused_time = PausedTimeCheck::default();
                }
                self.paused_time.observe(sample.now.moment, lanes, *speed);
                let frames_prove = semantics.xoff_only && speed.is_some();
                let can_prove = |lane: &Counters| {
                    lane.packets.is_some() && (lane.paused_micros.is_some() || frames_prove)
                };
                // Some drivers time each priority's pause, and only count port-wide frames.
                self.can_prove_storms = semantics.sees_all_traffic && lanes.values().any(can_prove);
                None
            }
            Reading::LinkDown(_) => Some("the link is down".into()),
            Reading::Absent => Some("it lists no pause counters now, as when PFC is off".into()),
            Reading::Failed(error) => Some(format!("its counters cannot be read: {error}")),
        };
    }

    /// Adds the lanes that a reading lists, and forgets those that have long been missing.
    fn follow_lanes(&mut self, reading: &Reading, now: Moment) {
        let listed: Vec<Lane> = match reading {
            Reading::Counters { lanes, .. } => lanes.keys().copied().collect(),
            Reading::LinkDown(lanes) => lanes.clone(),
            Reading::Absent => Vec::new(),
            Reading::Failed(_) => return,
        };
        self.lanes.retain(|lane, watch| {
            let is_long_gone =
                watch.detector.blind_since().is_some_and(|since| now - since >= FORGET_LANE_AFTER);
            listed.contains(lane) || !is_long_gone
        });
        for lane in listed {
            self.lanes.entry(lane).or_default();
        }
    }

    pub(super) fn observe(&mut self, name: &str, sample: &Sample, timing: Timing) -> Vec<Event> {
        let now = sample.now.moment;
        if now > self.late_after {
            for watch in self.lanes.values_mut() {
                watch.detector.note_gap();
            }
        }
        if matches!(sample.reading, Reading::Absent) {
            self.losses.lose_sight();
        }
        self.note_read(sample);
        self.follow_lanes(&sample.reading, now);
        let has_stand_in = self.has_stand_in;
        let has_wrong_unit = self.paused_time.doubt().is_some();
        self.each_lane(name, sample.now, |lane, detector| match &sample.reading {
            Reading::Counters { semantics, speed, lanes } => match lanes.get(&lane) {
                Some(&counters) => {
                    let counters = if has_wrong_unit { without_paused_time(counters) } else { counters };
                    detector.observe(now, counters, *semantics, *speed, timing)
                }
                None if lane == WHOLE_PORT && has_stand_in => {
                    detector.observe(now, stand_in_counters(lanes), *semantics, *speed, timing)
                }
                None => Vec::from_iter(detector.absent(now, timing)),
            },
            Reading::Absent => Vec::from_iter(detector.absent(now, timing)),
            Reading::LinkDown(_) => Vec::from_iter(detector.link_down(now, timing)),
            Reading::Failed(_) => Vec::from_iter(detector.blind(now, timing)),
        })
    }

    /// The lanes that tell of a storm which the NIC has counted: those in a storm already, or the one
    /// that has just paused. The counter itself names no priority.
    fn stalled_lanes(&self) -> Vec<Lane> {
        let sent_pause = |is_chosen: fn(&LaneWatch) -> bool| -> Vec<Lane> {
            let lanes =
                self.lanes.iter().filter(|(lane, watch)| lane.direction == Direction::Tx && is_chosen(watch));
            lanes.map(|(&lane, _)| lane).collect()
        };
        let in_storm = sent_pause(|watch| watch.state() == PauseState::Storm);
        if !in_storm.is_empty() {
            return in_storm;
        }
        let just_paused = sent_pause(|watch| watch.detector.may_have_stalled());
        if just_paused.len() == 1 { just_paused } else { vec![WHOLE_PORT] }
    }

    pub(super) fn observe_stalls(&mut self, name: &str, now: Now, stalls: StallCounters) -> Vec<Event> {
        let total = self.nic_storms.get_or_insert(0);
        // These suffer the same resets and momentary zeroes as a lane's counters.
        let counters =
            Counters { frames: Some(stalls.storms), paused_micros: None, packets: stalls.discards };
        let Difference::Known(Pause { frames: storms, packets: discards, .. }) =
            self.stall_delta.next(now.moment, counters, Nanos::ZERO)
        else {
            return Vec::new();
        };
        let storms = storms.unwrap_or(0);
        total.merge_from(&storms);
        if discards.is_some_and(|discards| discards > 0) {
            for watch in self.lanes.values_mut() {
                watch.detector.nic_discarded();
            }
        }
        if storms == 0 {
            return Vec::new();
        }
        let mut events = Vec::new();
        for lane in self.stalled_lanes() {
            self.has_stand_in |= !self.lanes.contains_key(&lane);
            let watch = self.lanes.entry(lane).or_default();
            let transitions = watch.detector.nic_stalled();
            events.extend(watch.tell(name, lane, now, transitions));
        }
        events
    }

    /// Makes the port unknown if its read is overdue.
    pub(super) fn expire(&mut self, name: &str, now: Now, timing: Timing) -> Vec<Event> {
        if now.moment <= self.stale_after {
            return Vec::new();
        }
        self.problem = Some("a read of NIC counters has not returned".into());
        self.each_lane(name, now, |_, detector| Vec::from_iter(detector.blind(now.moment, timing)))
    }

    /// The packets of the whole port and when they were read, unless it cannot be judged now.
    pub(super) fn packets_read(&self) -> Option<(Moment, PortPackets)> {
        self.packets.filter(|_| self.problem.is_none()).map(|packets| (self.last_read, packets))
    }

    pub(super) fn snapshot(&self, name: &str, doubt: Option<String>) -> PortSnapshot {
        let lanes = self.lanes.iter().map(|(&lane, watch)| LaneSnapshot {
            lane,
            state: watch.state(),
            totals: watch.totals,
            storms: watch.storms,
        });
        PortSnapshot {
            interface: name.to_owned(),
            lanes: lanes.collect(),
            dialect: self.dialect,
            can_prove_storms: self.can_prove_storms && doubt.is_none(),
            problem: self.problem.clone().or(doubt),
            bound: self.bound,
            has_port_wide_packets: self.has_port_wide_packets,
            packets: self.packets,
            last_read: self.last_read,
            read_time: self.read_time,
            stall_timeout: self.stall_timeout,
            nic_storms: self.nic_storms,
            losses: self.losses.totals.clone(),
        }
    }
}
