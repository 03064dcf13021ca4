//! From a driver's overlapping counters to losses that are each counted once.

use std::collections::BTreeMap;

use super::names::{self, Alternatives, numbered};
use super::{Discards, Losses};
use crate::model::{Priority, PriorityMask};
use crate::order::IntoOrdered;

/// Which priorities pause protects from discards. Of one that is in neither set, that is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FlowControl {
    pub lossless: PriorityMask,
    pub lossy: PriorityMask,
    /// All are lossless by port-wide pause, and not by PFC.
    pub is_global: bool,
}

impl FlowControl {
    /// Of a port that has PFC on just these priorities.
    pub fn of_pfc(pfc: PriorityMask) -> Self {
        Self { lossless: pfc, lossy: PriorityMask(!pfc.0), is_global: false }
    }

    /// With these priorities lossy, whatever their counters suggest.
    pub(in crate::guard::watchdog) fn without(self, off: PriorityMask) -> Self {
        Self {
            lossless: PriorityMask(self.lossless.0 & !off.0),
            lossy: PriorityMask(self.lossy.0 | off.0),
            ..self
        }
    }

    /// Known only where it is the same for all of them.
    fn is_lossless(self, priorities: PriorityMask) -> Option<bool> {
        let all_in = |set: PriorityMask| priorities.0 & !set.0 == 0;
        if all_in(self.lossless) { Some(true) } else { all_in(self.lossy).then_some(false) }
    }
}

/// A port's counters of losses by name: their totals, or their increases.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LossCounters(pub(in crate::guard::watchdog) BTreeMap<&'static str, u64>);

/// Where a port keeps them in its list of counters.
#[derive(Default)]
pub struct LossLayout(Vec<(&'static str, usize)>);

impl LossLayout {
    pub fn find<'a>(all: impl Iterator<Item = &'a str>) -> Self {
        Self(all.enumerate().filter_map(|(place, name)| Some((names::known(name)?, place))).collect())
    }

    pub fn read(&self, values: &[u64]) -> LossCounters {
        LossCounters(self.0.iter().filter_map(|&(name, place)| Some((name, *values.get(place)?))).into_map())
    }
}

fn sum(counts: impl IntoIterator<Item = u64>) -> Option<u64> {
    counts.into_iter().reduce(u64::saturating_add)
}

impl LossCounters {
    fn get(&self, pattern: &str, number: usize) -> Option<u64> {
        self.0.get(numbered(pattern, number).as_str()).copied()
    }

    fn total(&self, patterns: &[&str]) -> Option<u64> {
        let each = |pattern| {
            let numbers = if str::contains(pattern, "{n}") { 0..8 } else { 0..1 };
            numbers.filter_map(move |number| self.get(pattern, number))
        };
        sum(patterns.iter().copied().flat_map(each))
    }

    fn largest(&self, alternatives: Alternatives) -> Option<u64> {
        alternatives.iter().filter_map(|patterns| self.total(patterns)).max()
    }

    /// The priority that stands for a queue of bnxt_en: a lossless one, if the queue has any.
    fn priority_of_queue(&self, queue: usize, flow: FlowControl) -> Option<Priority> {
        let packets = self.get(names::QUEUE_PACKETS, queue).filter(|&packets| packets > 0)?;
        let is_unique =
            (0..8).all(|other| other == queue || self.get(names::QUEUE_PACKETS, other) != Some(packets));
        Priority::all()
            .filter(|priority| {
                is_unique && self.get(names::PRIORITY_PACKETS, priority.index()) == Some(packets)
            })
            .min_by_key(|&priority| !flow.lossless.contains(priority))
    }

    fn by_priority(&self, totals: &Self, flow: FlowControl) -> BTreeMap<Priority, u64> {
        let own =
            |priority: Priority| Some((priority, self.get(names::PRIORITY_DISCARDS, priority.index())?));
        let mut discards: BTreeMap<Priority, u64> = Priority::all().filter_map(own).into_map();
        // A class's discards are taken for its priority's only where the priorities' own counters miss them.
        if self.has_discards_only_by_class() {
            for priority in flow.lossless.iter() {
                let of_class =
                    names::CLASS_DISCARDS.iter().filter_map(|pattern| self.get(pattern, priority.index()));
                if let Some(packets) = sum(of_class).max(discards.get(&priority).copied()) {
                    discards.insert(priority, packets);
                }
            }
        }
        for queue in 0..8 {
            discards
                .extend(totals.priority_of_queue(queue, flow).zip(self.get(names::QUEUE_DISCARDS, queue)));
        }
        discards
    }

    fn has_discards_only_by_class(&self) -> bool {
        let by_priority = self.total(&[names::PRIORITY_DISCARDS]).unwrap_or(0);
        self.total(names::CLASS_DISCARDS).is_some_and(|by_class| by_class > by_priority.saturating_mul(2))
    }

    /// The losses in these increases. `totals` are the same counters as they stand.
    pub fn losses(&self, totals: &Self, flow: FlowControl) -> Losses {
        let by_priority = self.by_priority(totals, flow);
        let mut discards: Vec<Discards> = (by_priority.iter())
            .map(|(&priority, &packets)| Discards {
                priority: Some(priority),
                lossless: flow.is_lossless(PriorityMask::from_iter([priority])),
                packets,
            })
            .collect();
        if let Some(all) = self.largest(names::PORT_DISCARDS) {
            let accounted = sum(by_priority.values().copied()).unwrap_or(0);
            let rest = all.saturating_sub(accounted);
            let uncounted: PriorityMask =
                Priority::all().filter(|each| !by_priority.contains_key(each)).collect();
            // The counters are not read at one instant, so a small rest beside all eight priorities is none.
            let packets = if uncounted.is_empty() && rest <= accounted { 0 } else { rest };
            // A class may hold any priority, and a priority's counter may stand still while the port's does not.
            let could_be_any = uncounted.is_empty()
                || self.has_discards_only_by_class()
                || self.total(&[names::QUEUE_DISCARDS]).is_some();
            let lossless = flow.is_lossless(if could_be_any { PriorityMask(u8::MAX) } else { uncounted });
            discards.push(Discards { priority: None, lossless, packets });
        }
        Losses {
            discards,
            crc_errors: self.largest(names::CRC_ERRORS),
            symbol_errors: self.largest(names::SYMBOL_ERRORS),
            link_downs: self.largest(names::LINK_DOWNS),
            has_pfc: !flow.lossless.is_empty() && !flow.is_global,
        }
    }
}
