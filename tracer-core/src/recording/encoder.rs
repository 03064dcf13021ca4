//! Turns intervals into frames, holding back the bulky per-queue histograms.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Frame, frame, stored};
use crate::model::{Activity, DeviceActivity, DiskId, Interval, Merge, QueueActivity};

/// Queues are written at about this many a second, so the size of a recording hardly depends on
/// how many there are.
const QUEUES_PER_INTERVAL: usize = 4;
/// In intervals. It bounds what a crash loses, and how far a window's queue figures can be off.
const LONGEST_HOLD: usize = 60;

/// Packs the intervals of one recording, in their order.
#[derive(Default)]
pub struct Encoder {
    /// Devices with nothing but their queues.
    held: BTreeMap<DiskId, DeviceActivity>,
    intervals_held: usize,
    /// Of the last interval.
    end: Timestamp,
}

impl Encoder {
    /// What to append for the next interval.
    pub fn encode(&mut self, mut interval: Interval) -> Frame {
        self.end = interval.end();
        self.hold_queues(&mut interval);
        if !self.is_due() {
            return frame(&stored::interval_record(interval));
        }
        self.intervals_held = 0;
        for (id, activity) in &mut interval.activity.devices {
            if let Some(held) = self.held.remove(id) {
                activity.queues = held.queues;
            }
        }
        let main = frame(&stored::interval_record(interval));
        // A disk that has gone must not seem to be back, so its queues go in a frame of their own.
        let Some(of_gone_disks) = self.held_back() else { return main };
        self.held.clear();
        [main, of_gone_disks].concat().into()
    }

    fn hold_queues(&mut self, interval: &mut Interval) {
        self.intervals_held += 1;
        for (&id, activity) in &mut interval.activity.devices {
            let queues = std::mem::take(&mut activity.queues);
            if !queues.is_empty() {
                let held = self.held.entry(id).or_insert_with(|| DeviceActivity::of(activity.device.clone()));
                held.queues.merge_from(&queues);
            }
        }
    }

    /// About the memory that the queues held back take.
    pub fn held_bytes(&self) -> u64 {
        let bytes_of = |queue: &QueueActivity| {
            let histograms = queue.latency.stages.values().chain([&queue.latency.total]);
            let buckets: usize = histograms.map(|histogram| histogram.span().len()).sum();
            // A tree that is filled in order has half of its places empty.
            2 * size_of::<QueueActivity>() + buckets * size_of::<u64>()
        };
        self.held.values().flat_map(|held| held.queues.values()).map(bytes_of).sum::<usize>() as u64
    }

    fn is_due(&self) -> bool {
        let queues: usize = self.held.values().map(|held| held.queues.len()).sum();
        self.intervals_held >= queues.div_ceil(QUEUES_PER_INTERVAL).min(LONGEST_HOLD)
    }

    /// What is being held back, as an interval of no length.
    pub(super) fn held_back(&self) -> Option<Frame> {
        if self.held.is_empty() {
            return None;
        }
        let activity = Activity { devices: self.held.clone(), ..Activity::default() };
        let interval = Interval { start: self.end, activity, ..Interval::default() };
        Some(frame(&stored::interval_record(interval)))
    }

    /// The frames that would end the recording now.
    pub fn ending(&self) -> impl Iterator<Item = Frame> + use<> {
        self.held_back().into_iter().chain([super::end()])
    }
}
