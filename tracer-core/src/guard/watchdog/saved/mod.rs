//! Saved `ethtool -S` text, as people paste it. What could hide a storm is refused, with the reason.

mod compare;
mod origin;
mod scan;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

pub use self::compare::Span;
use self::origin::Origin;
use self::scan::{Entry, Value};
use super::dialect::{self, GENERIC, Layout, NIC_STORMS};
use super::losses::{FlowControl, LossCounters, LossLayout, Losses};
use crate::model::{Direction, Lane, Nanos, Pause, Priority};
use crate::order::IntoOrdered;
use crate::text;

/// Bounds the memory that a wrong file takes. A port with hundreds of queues has about 20,000.
const MAX_WORDS: usize = 1_000_000;

/// One reading of one port.
pub struct Saved {
    /// From a pasted command line.
    pub interface: Option<String>,
    origin: Origin,
    counters: BTreeMap<String, u64>,
    layout: Option<Layout>,
    /// The counter that the text ends with.
    last: Option<String>,
}

/// One lane's totals, or its increases and their state.
pub struct SavedLane {
    pub pause: Pause,
    /// It is one priority, but its packets are those of the whole port.
    pub has_port_wide_packets: bool,
}

/// What one reading shows, or two.
#[derive(Default)]
pub struct Summary {
    /// `None` where the names would fit several drivers.
    pub driver: Option<&'static str>,
    pub lanes: BTreeMap<Lane, SavedLane>,
    /// The storms that the NIC has counted itself, if it counts them.
    pub nic_storms: Option<u64>,
    pub losses: Losses,
    /// Sentences about what the text does not show.
    pub notes: Vec<String>,
    /// Why a storm may lie hidden, whatever the lanes say.
    pub doubts: Vec<String>,
    /// Why `losses` may lack some discards of a lossless priority.
    pub uncounted_discards: Option<String>,
}

impl Saved {
    fn of(counters: BTreeMap<String, u64>) -> Self {
        let layout = Layout::find_any(counters.keys().map(String::as_str));
        Self { interface: None, origin: Origin::default(), counters, layout, last: None }
    }

    fn layout(&self) -> Option<&Layout> {
        self.layout.as_ref()
    }

    /// In the order of [`Self::layout`].
    fn values(&self) -> Vec<u64> {
        self.counters.values().copied().collect()
    }

    fn driver(&self) -> Option<&'static str> {
        Some(self.layout()?.semantics().dialect).filter(|&dialect| dialect != GENERIC)
    }

    fn nic_storms(&self) -> Option<u64> {
        NIC_STORMS.iter().find_map(|&name| self.counters.get(name).copied())
    }

    fn loss_counters(&self) -> LossCounters {
        LossLayout::find(self.counters.keys().map(String::as_str)).read(&self.values())
    }

    fn flow_control(&self) -> FlowControl {
        self.layout().map(|layout| layout.flow_control(&self.values())).unwrap_or_default()
    }

    fn losses(&self) -> Losses {
        let counters = self.loss_counters();
        counters.losses(&counters, self.flow_control())
    }

    /// Why the text says nothing of storms, if it has no counter for that.
    fn lack_of_pause(&self) -> Option<String> {
        if self.layout().is_some() || self.nic_storms().is_some() {
            None
        } else if self.looks_like_pfc_off() {
            Some(PFC_LOOKS_OFF.into())
        } else {
            let counters = text::counted(self.counters.len() as u64, "counter");
            Some(format!("none of its {counters} is a known pause counter"))
        }
    }

    /// mlx5 lists each priority's traffic always, and its pause only while it has PFC.
    fn looks_like_pfc_off(&self) -> bool {
        let has_traffic = |priority| {
            ["rx", "tx"]
                .iter()
                .any(|way| self.counters.contains_key(&format!("{way}_prio{priority}_packets")))
        };
        Priority::all().any(has_traffic) && !self.layout().is_some_and(Layout::has_priorities)
    }

    /// The counters as they stand, with no state.
    pub fn totals(&self) -> Summary {
        let mut summary = Summary {
            driver: self.driver(),
            nic_storms: self.nic_storms(),
            losses: self.losses(),
            ..Summary::default()
        };
        if let Some(layout) = self.layout() {
            let values = self.values();
            for (lane, counters) in layout.read(&values) {
                let paused = counters.paused_micros.map(Nanos::micros);
                let pause =
                    Pause { frames: counters.frames, paused, packets: counters.packets, ..Pause::default() };
                let has_port_wide_packets = layout.has_port_wide_packets(lane, &values);
                summary.lanes.insert(lane, SavedLane { pause, has_port_wide_packets });
            }
        }
        self.note_gaps(&mut summary);
        summary
    }

    fn note_gaps(&self, summary: &mut Summary) {
        if let Some(lack) = self.lack_of_pause() {
            summary.doubts.push(lack);
            return;
        }
        if self.looks_like_pfc_off() {
            summary.notes.push(format!("{PFC_LOOKS_OFF}."));
        }
        for (direction, pause) in [(Direction::Tx, "sent"), (Direction::Rx, "received")] {
            if !summary.lanes.keys().any(|lane| lane.direction == direction) {
                summary.notes.push(format!("The text has no counter of the pause that this host {pause}."));
            }
        }
    }
}

const PFC_LOOKS_OFF: &str = "PFC looks off, unless the pause lines were filtered out: mlx5 lists them \
                             only for a priority that has PFC, and here are only its traffic counters";

/// Each name's count. A known name must have exactly one; of the others, the first is kept.
fn counts(entries: &[Entry]) -> Result<BTreeMap<String, u64>> {
    let mut found: BTreeMap<&str, (usize, u64)> = BTreeMap::new();
    for Entry { line, name, value, .. } in entries {
        match value {
            Value::Count(count) => {
                let (first_line, first) = *found.entry(name).or_insert((*line, *count));
                ensure!(
                    first == *count || !dialect::is_known(name),
                    "{name} has one value on line {first_line} and another on line {line}: give one reading of one port"
                );
            }
            Value::Doubtful(why) => bail!("line {line}: {name} {why}"),
            Value::Missing => {}
        }
    }
    if let Some(Entry { line, name, .. }) = entries.iter().find(|entry| !found.contains_key(&*entry.name)) {
        bail!(
            "line {line}: no count follows {name}: is the text cut short, or not in the form `name: number`?"
        );
    }
    Ok(found.into_iter().map(|(name, (_, count))| (name.to_owned(), count)).into_map())
}

/// Refuses text that has the priorities of a second driver, which `layout` would pass over.
fn ensure_one_driver(saved: &Saved, layout: &Layout) -> Result<()> {
    let used = layout.pause_places();
    let unused = saved.counters.keys().enumerate().filter(|(place, _)| !used.contains(place));
    if let Some(other) = Layout::find(unused.map(|(_, name)| name.as_str())).filter(Layout::has_priorities) {
        let [first, second] = [layout, &other].map(|layout| layout.semantics().dialect);
        bail!("it has both {first} and {second} counters: give one reading of one port");
    }
    Ok(())
}

/// Finds the pause counters in the text, or says why it cannot be trusted.
pub fn parse(text: &str) -> Result<Saved> {
    let text = scan::plain(text);
    ensure!(
        scan::word_count(&text) <= MAX_WORDS,
        "it has more than {} words: give one reading of one port",
        text::grouped(MAX_WORDS as u64)
    );
    let interfaces = scan::interfaces(&text);
    if let Some([first, second]) = interfaces.windows(2).find(|pair| pair[0] != pair[1]) {
        bail!("it has readings of both {first} and {second}: give one reading of one port");
    }
    let entries = scan::entries(&text);
    ensure!(!entries.is_empty(), "it is not the output of `ethtool -S`: no line has the form `name: number`");
    let saved = Saved {
        origin: Origin::of(&text, &entries)?,
        interface: interfaces.first().map(|&name| name.to_owned()),
        last: entries.last().map(|entry| entry.name.clone()),
        ..Saved::of(counts(&entries)?)
    };
    if let Some(layout) = saved.layout() {
        ensure_one_driver(&saved, layout)?;
    }
    if let Some(lack) = saved.lack_of_pause().filter(|_| !saved.losses().is_counted()) {
        bail!(lack);
    }
    Ok(saved)
}
