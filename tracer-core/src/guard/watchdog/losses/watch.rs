//! One live port's losses from read to read.

use std::collections::BTreeMap;

use super::{FlowControl, LossCounters, Losses};
use crate::model::{Counter, Merge, PriorityMask, Tally};
use crate::order::IntoOrdered;

/// The kernel's count of a drop and the NIC's are at most this many intervals apart.
const LAG: usize = 3;

/// What one read of a port's counters says of its losses.
pub struct LossReading {
    pub counters: LossCounters,
    pub flow_control: FlowControl,
}

/// A counter's last value. One that reads zero may have been reset, or may be back at the next read.
#[derive(Clone, Copy)]
struct LastValue {
    value: u64,
    has_read_zero: bool,
}

impl LastValue {
    fn advance(&mut self, value: u64) -> u64 {
        if value == 0 {
            self.has_read_zero = true;
            return 0;
        }
        let since_reset = if self.has_read_zero { value } else { 0 };
        let increase = value.checked_sub(self.value).unwrap_or(since_reset);
        *self = Self { value, has_read_zero: false };
        increase
    }
}

/// Joins the drops that the kernel counts for an interface with its port's discards. Whether the first
/// include the second depends on the driver and the kernel, so drops that both count at about the same
/// time are taken to be the same packets.
#[derive(Default)]
struct DropUnion {
    of_kernel: u64,
    of_port: u64,
    /// The joint total at the end of the last intervals, the newest first.
    joint: [u64; LAG],
}

impl DropUnion {
    fn add(&mut self, of_kernel: u64, of_port: u64) -> u64 {
        let settled = self.joint[LAG - 1];
        self.of_kernel = self.of_kernel.max(settled).saturating_add(of_kernel);
        self.of_port = self.of_port.max(settled).saturating_add(of_port);
        self.joint.rotate_right(1);
        self.joint[0] = self.of_kernel.max(self.of_port);
        self.joint[0] - self.joint[1]
    }
}

/// Adds up one port's losses.
#[derive(Default)]
pub struct LossWatch {
    last: BTreeMap<&'static str, LastValue>,
    was_lossy: PriorityMask,
    /// Since watching began.
    pub totals: Losses,
    /// Since the last [`Self::take_window`].
    window: Losses,
    drops: DropUnion,
}

impl LossWatch {
    pub fn observe(&mut self, reading: &LossReading, quarantined: PriorityMask) {
        let mut increases = LossCounters::default();
        self.last.retain(|name, _| reading.counters.0.contains_key(name));
        for (&name, &value) in &reading.counters.0 {
            let last = self.last.entry(name).or_insert(LastValue { value, has_read_zero: false });
            increases.0.insert(name, last.advance(value));
        }
        // A priority that has just got PFC may have discarded before it did.
        let flow_control = reading.flow_control.without(quarantined);
        let losses = increases.losses(&reading.counters, flow_control.without(self.was_lossy));
        self.was_lossy = if flow_control.lossless.is_empty() { quarantined } else { flow_control.lossy };
        self.totals.merge_from(&losses);
        self.window.merge_from(&losses);
    }

    /// The port's counters are no longer read, so the next reading starts afresh.
    pub fn lose_sight(&mut self) {
        self.last.clear();
    }

    pub fn take_window(&mut self) -> Losses {
        std::mem::take(&mut self.window)
    }

    /// Moves the window into what the kernel has counted for the interface in the same interval.
    pub fn close_interval(&mut self, counters: &mut Tally<Counter>) {
        let window = self.take_window();
        // Zeroes keep the counters known through an interval without a read.
        counters.merge_from(&self.totals.counters().into_keys().map(|counter| (counter, 0)).into_map());
        counters.merge_from(&window.counters());
        if !self.totals.discards.is_empty() {
            let drops = counters.entry(Counter::RxDrops).or_default();
            *drops = self.drops.add(*drops, window.discarded(|_| true).unwrap_or(0));
        }
    }
}
