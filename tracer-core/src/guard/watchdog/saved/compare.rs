//! What happened between two saved readings, and what they leave in doubt.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::{Saved, SavedLane, Summary};
use crate::guard::watchdog::detector::LEAST_STALL;
use crate::guard::watchdog::dialect::{self, LanePair, Layout, PacketScope};
use crate::guard::watchdog::losses::LossCounters;
use crate::guard::watchdog::port::WHOLE_PORT;
use crate::guard::watchdog::step::{CounterSemantics, Step};
use crate::guard::watchdog::trickle::Trickle;
use crate::guard::watchdog::verdict::{self, Criteria};
use crate::model::{Direction, Lane, LinkSpeed, Nanos, Pause, PauseState};
use crate::text;

/// A counter with one of these in its name has to do with pause.
const PAUSE_WORDS: [&str; 4] = ["pause", "xoff", "pfc", "flow_control"];
/// With one of these too, it counts something other than frames.
const NOT_FRAMES: [&str; 6] = ["duration", "time", "us_count", "transition", "events", "xon"];

/// What the user says of the two readings.
#[derive(Clone, Copy)]
pub struct Span {
    /// The time between them.
    pub length: Nanos,
    pub speed: Option<LinkSpeed>,
    /// Held for this long: a storm.
    pub detect: Nanos,
}

fn describe(lane: Lane) -> String {
    format!("{} ({})", lane.priority_phrase(), lane.direction)
}

fn unknown(pause: Pause) -> SavedLane {
    SavedLane { pause: Pause { state: Some(PauseState::Unknown), ..pause }, has_port_wide_packets: false }
}

fn judge(lane: Lane, pair: &LanePair, semantics: CounterSemantics, span: Span, summary: &mut Summary) {
    let Some(pause) = pair.after.since(pair.before, span.length) else {
        summary.doubts.push(format!(
            "the counters of {} fell: they were reset, the text is cut short, or --before is the later reading",
            describe(lane)
        ));
        summary.lanes.insert(lane, unknown(Pause::default()));
        return;
    };
    let Some(step) = Step::new(pause, semantics, span.speed) else {
        summary.doubts.push(format!(
            "{} paused for longer than the --interval of {}",
            describe(lane),
            span.length
        ));
        summary.lanes.insert(lane, unknown(pause));
        return;
    };
    let semantics = CounterSemantics { sees_all_traffic: pair.scope != PacketScope::Part, ..semantics };
    let criteria = Criteria { semantics, detect: span.detect, trickle: Trickle::of_link(span.speed) };
    let state = criteria.of_one(&step);
    let hint = "With --link-speed, these frame counts may prove a storm.".to_owned();
    let speed_would_help = semantics.xoff_only && span.speed.is_none() && state == PauseState::Suspect;
    if speed_would_help && !summary.notes.contains(&hint) {
        summary.notes.push(hint);
    }
    let has_port_wide_packets = pair.scope == PacketScope::Port;
    summary
        .lanes
        .insert(lane, SavedLane { pause: Pause { state: Some(state), ..pause }, has_port_wide_packets });
}

/// The NIC's counter names no priority, so its storm is given to the one that paused, or to the whole port.
fn add_nic_storm(summary: &mut Summary) {
    let sent = || summary.lanes.iter().filter(|(lane, _)| lane.direction == Direction::Tx);
    if sent().any(|(_, row)| row.pause.state == Some(PauseState::Storm)) {
        return;
    }
    let paused = sent().filter(|(_, row)| row.pause.paused.is_some_and(|paused| paused >= LEAST_STALL));
    let lane = match paused.map(|(&lane, _)| lane).collect::<Vec<_>>()[..] {
        [only] => only,
        _ => WHOLE_PORT,
    };
    summary.lanes.entry(lane).or_insert(unknown(Pause::default())).pause.state = Some(PauseState::Storm);
}

impl Saved {
    /// Without the counters that `other` lacks, as when two pastes were filtered differently.
    fn shared_with(&self, other: &Self) -> Self {
        let mut counters = self.counters.clone();
        counters.retain(|name, _| other.counters.contains_key(name));
        Self::of(counters)
    }

    fn ensure_same_port(&self, before: &Self) -> Result<()> {
        if let Some((first, second)) = before.driver().zip(self.driver()) {
            ensure!(first == second, "the readings are of different drivers: {first} and {second}");
        }
        if let Some((first, second)) = before.interface.as_ref().zip(self.interface.as_ref()) {
            ensure!(first == second, "the readings are of different interfaces: {first} and {second}");
        }
        before.origin.ensure_same(&self.origin)
    }

    /// An earlier count that has lost its last digits would pass for a great deal of traffic.
    fn ensure_uncut(&self, before: &Self) -> Result<()> {
        let Some(name) = before.last.as_ref().filter(|name| dialect::is_known(name)) else { return Ok(()) };
        let Some((first, second)) = before.counters.get(name).zip(self.counters.get(name)) else {
            return Ok(());
        };
        let has_lost_digits = *first > 0 && first.to_string().len() < second.to_string().len();
        let ends_early = self.last != before.last && self.counters.len() > before.counters.len();
        ensure!(
            !(has_lost_digits && ends_early),
            "the first reading may be cut short in the middle of {name}: it ends at {first}, where the second has {second}"
        );
        Ok(())
    }

    /// The lanes that only one reading has. One that has never paused until the later reading hides nothing.
    fn add_unpaired_lanes(&self, before: &Self, summary: &mut Summary) {
        let later = self.totals().lanes;
        let earlier = before.totals().lanes;
        for &lane in earlier.keys().chain(later.keys()) {
            if summary.lanes.contains_key(&lane) {
                continue;
            }
            summary.lanes.insert(lane, unknown(Pause::default()));
            if later.get(&lane).is_none_or(|row| row.pause.happened()) {
                summary.doubts.push(format!("no pause counter of {} is in both readings", describe(lane)));
            }
        }
    }

    /// Pause that shows in a total, or under an unknown name, and that no lane accounts for.
    fn unexplained_pause(
        &self,
        before: &Self,
        lanes: &BTreeMap<Lane, SavedLane>,
        span: Span,
    ) -> Option<String> {
        let used = self.layout().map_or(BTreeSet::new(), Layout::pause_places);
        for (place, (name, total)) in self.counters.iter().enumerate() {
            let has_any = |words: &[&str]| words.iter().any(|word| name.contains(word));
            if used.contains(&place) || !has_any(&PAUSE_WORDS) || has_any(&NOT_FRAMES) {
                continue;
            }
            let increase = total.saturating_sub(before.counters[name]);
            let mut explained: u64 = 0;
            for (lane, row) in lanes {
                let is_other_direction = name.contains(&lane.direction.opposite().to_string());
                if !is_other_direction && row.pause.happened() {
                    // A lane that counts only paused time may account for any number of frames.
                    explained = explained.saturating_add(row.pause.frames.unwrap_or(u64::MAX));
                }
            }
            // A total may count the resume frames too, and is not read at quite the same instant.
            let unexplained = increase.saturating_sub(explained.saturating_mul(2));
            if verdict::keep_coming(unexplained, span.length, span.detect) {
                return Some(format!(
                    "{name} rose by {}, which no priority in the text accounts for: give all of `ethtool -S`",
                    text::grouped(increase)
                ));
            }
        }
        None
    }

    /// The losses between the readings, and a doubt where discards that may be lossless cannot be counted.
    fn add_losses(&self, before: &Self, summary: &mut Summary) {
        let (first, second) = (before.loss_counters(), self.loss_counters());
        let flow_control = self.flow_control();
        let mut increases = LossCounters::default();
        let mut unpaired = LossCounters::default();
        for (&name, &count) in &second.0 {
            match first.0.get(name).and_then(|&earlier| count.checked_sub(earlier)) {
                Some(increase) => increases.0.insert(name, increase),
                None => unpaired.0.insert(name, count),
            };
        }
        // What only the first reading has may have risen by any amount.
        unpaired.0.extend(first.0.keys().filter(|name| !second.0.contains_key(*name)).map(|&name| (name, 1)));
        summary.losses = increases.losses(&second, flow_control);
        let is_counted = |priority| summary.losses.discarded(|each| each.priority == priority).is_some();
        let hidden = unpaired.losses(&second, flow_control).discards.into_iter();
        let mut hidden = hidden.filter(|each| each.packets > 0 && each.lossless != Some(false));
        if let Some(discards) = hidden.find(|each| !is_counted(each.priority)) {
            let whose =
                discards.priority.map_or("the port".into(), |priority| format!("priority {priority}"));
            summary.uncounted_discards =
                Some(format!("the count of the discards of {whose} fell, or is not in both readings"));
        }
    }

    /// What each lane did between an earlier reading of the same port and this one.
    pub fn since(&self, before: &Self, span: Span) -> Result<Summary> {
        self.ensure_same_port(before)?;
        self.ensure_uncut(before)?;
        let first = before.shared_with(self);
        let second = self.shared_with(before);
        let mut summary = Summary { driver: second.driver(), ..Summary::default() };
        if let Some(layout) = second.layout() {
            for (lane, pair) in layout.read_pair(&first.values(), &second.values()) {
                judge(lane, &pair, layout.semantics(), span, &mut summary);
            }
        }
        self.add_unpaired_lanes(before, &mut summary);
        summary.doubts.extend(second.unexplained_pause(&first, &summary.lanes, span));
        self.note_gaps(&mut summary);
        match (before.nic_storms(), self.nic_storms()) {
            (Some(first), Some(second)) if second >= first => summary.nic_storms = Some(second - first),
            (None, None | Some(0)) => {}
            _ => summary.doubts.push("the NIC's own storm counter fell, or is not in both readings".into()),
        }
        self.add_losses(before, &mut summary);
        if summary.nic_storms.is_some_and(|storms| storms > 0) {
            add_nic_storm(&mut summary);
        }
        Ok(summary)
    }
}
