//! A run over time, in a bounded number of slices.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::analysis::controllers::TargetId;
use crate::model::{
    DeviceActivity, DiskId, Histogram, Interval, Lane, Latency, Merge, Nanos, Pause, PauseState, Target,
};
use crate::order::IntoOrdered;

/// Beyond this, neighbours are joined two by two.
const MAX_SLICES: usize = 600;
/// They are also joined when they take more memory than this, as with thousands of disks.
const MAX_BYTES: usize = 96 << 20;
/// About what a disk, a controller or a lane takes in a slice, besides buckets.
const ENTRY_BYTES: usize = 224;

/// One or more consecutive intervals, with what a chart needs of them.
#[derive(Clone)]
pub struct Slice {
    pub start: Timestamp,
    pub length: Nanos,
    /// The time that its counts are of. That is `length`, unless slices were laid over one another.
    pub observed: Nanos,
    /// One of history counts as its seconds.
    intervals: usize,
    pub disks: BTreeMap<DiskId, SliceFigures>,
    /// The target's controllers.
    pub served: BTreeMap<TargetId, SliceFigures>,
    /// Only the lanes that were paused.
    pub pause: BTreeMap<(String, Lane), Pause>,
}

/// What one disk or controller did in a slice.
#[derive(Clone, Default)]
pub struct SliceFigures {
    /// A disk's totals, or a controller's service times.
    pub total: Histogram,
    /// `None` for a controller whose namespaces are unknown.
    pub bytes: Option<u64>,
    /// The oldest request in flight, or command that was not answered.
    pub oldest: Option<Nanos>,
    /// The highest p99 that the wait had in any of the intervals, and the same of the wire's round trip.
    pub wait_p99: Option<Nanos>,
    pub wire_p99: Option<Nanos>,
}

fn bytes<'a>(ops: impl Iterator<Item = &'a Latency>) -> u64 {
    u64::merged(ops.map(|latency| latency.bytes))
}

impl SliceFigures {
    fn of_disk(disk: &DeviceActivity) -> Self {
        Self {
            total: disk.total(),
            bytes: Some(bytes(disk.ops.values())),
            oldest: disk.oldest.map(|waiting| waiting.age),
            wait_p99: disk.wait().quantile(0.99),
            wire_p99: disk.wire_round_trip.quantile(0.99),
        }
    }

    fn of_controller(target: &Target) -> Self {
        let ops = target.namespaces.values().flat_map(|each| each.ops.values());
        let bytes = (!target.namespaces.is_empty()).then(|| bytes(ops));
        Self {
            total: target.total(),
            bytes,
            oldest: target.oldest.map(|pending| pending.age),
            ..Self::default()
        }
    }
}

impl Merge for SliceFigures {
    fn merge_from(&mut self, later: &Self) {
        self.total.merge_from(&later.total);
        self.bytes.merge_from(&later.bytes);
        self.oldest = self.oldest.max(later.oldest);
        self.wait_p99 = self.wait_p99.max(later.wait_p99);
        self.wire_p99 = self.wire_p99.max(later.wire_p99);
    }
}

impl Slice {
    fn of(interval: &Interval, targets: &[(TargetId, &Target)]) -> Self {
        let devices = &interval.activity.devices;
        let mut paused = BTreeMap::new();
        for (port, lanes) in &interval.activity.pause {
            for (&lane, &pause) in lanes {
                if pause.happened() || pause.state.is_some_and(|state| state > PauseState::Unknown) {
                    paused.insert((port.clone(), lane), pause);
                }
            }
        }
        Self {
            start: interval.start,
            length: interval.length,
            observed: interval.length,
            intervals: if interval.is_coarse { interval.length.seconds().ceil() as usize } else { 1 },
            disks: devices.iter().map(|(&id, disk)| (id, SliceFigures::of_disk(disk))).into_map(),
            served: targets.iter().map(|(id, target)| (*id, SliceFigures::of_controller(target))).into_map(),
            pause: paused,
        }
    }

    fn bytes(&self) -> usize {
        let buckets: usize =
            self.disks.values().chain(self.served.values()).map(|each| each.total.span().len()).sum();
        let names: usize = self.pause.keys().map(|(port, _)| port.len()).sum();
        let entries = self.disks.len() + self.served.len() + self.pause.len();
        entries * ENTRY_BYTES + buckets * size_of::<u64>() + names
    }
}

impl Merge for Slice {
    fn merge_from(&mut self, later: &Self) {
        self.length.merge_from(&later.length);
        self.observed.merge_from(&later.observed);
        self.intervals += later.intervals;
        self.disks.merge_from(&later.disks);
        self.served.merge_from(&later.served);
        self.pause.merge_from(&later.pause);
    }
}

/// The slices of a run, all of the same number of intervals but the last.
#[derive(Clone, Default)]
pub struct Timeline {
    pub slices: Vec<Slice>,
    /// Each slice holds two to the power of this many intervals.
    doublings: u32,
    /// Of all slices but the last, which is still growing.
    bytes: usize,
}

impl Timeline {
    /// `targets` are those of `interval`.
    pub fn add(&mut self, interval: &Interval, targets: &[(TargetId, &Target)]) {
        self.push(Slice::of(interval, targets));
        while self.slices.len() > MAX_SLICES || self.bytes > MAX_BYTES {
            self.doublings += 1;
            self.bytes = 0;
            for slice in std::mem::take(&mut self.slices) {
                self.push(slice);
            }
        }
    }

    fn push(&mut self, slice: Slice) {
        if let Some(last) = self.slices.last_mut() {
            if last.intervals < 1 << self.doublings {
                last.merge_from(&slice);
                return;
            }
            self.bytes += last.bytes();
        }
        self.slices.push(slice);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Transport;
    use crate::testing::{interval, path, requests};

    #[test]
    fn a_long_run_keeps_every_request_in_few_even_slices() {
        let mut timeline = Timeline::default();
        for second in 0..3600 {
            timeline.add(&interval(second, &path("d", Transport::Pcie), requests(&[(2, [1; 4])])), &[]);
        }
        assert_eq!(timeline.slices.len(), 450);
        assert!(
            timeline
                .slices
                .iter()
                .all(|slice| slice.length == Nanos::secs(8) && slice.disks[&DiskId(1)].total.count() == 16)
        );
    }
}
