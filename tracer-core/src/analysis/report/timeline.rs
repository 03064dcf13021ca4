//! A run over time, in a bounded number of slices.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::analysis::controllers::TargetId;
use crate::model::{
    DeviceActivity, DiskId, Histogram, Interval, Lane, Latency, Merge, Nanos, Pause, PauseState, Target,
};

/// Beyond this, neighbours are joined two by two.
const MAX_SLICES: usize = 600;
/// They are also joined when they take more memory than this, as with thousands of disks.
const MAX_BYTES: usize = 96 << 20;
/// About what a disk, a controller or a lane takes in a slice, besides buckets.
const ENTRY_BYTES: usize = 152;

/// One or more consecutive intervals, with what a chart needs of them.
#[derive(Clone)]
pub struct Slice {
    pub start: Timestamp,
    pub length: Nanos,
    /// The time that its counts are of. That is `length`, unless slices were laid over one another.
    pub observed: Nanos,
    intervals: usize,
    pub totals: BTreeMap<DiskId, Histogram>,
    /// The bytes that each disk moved, and that each of the target's controllers did where that is known.
    pub moved: BTreeMap<DiskId, u64>,
    pub moved_by_target: BTreeMap<TargetId, u64>,
    /// The oldest request in flight on each disk.
    pub oldest: BTreeMap<DiskId, Nanos>,
    /// The highest p99 that each disk's wait had in any of the intervals.
    pub wait_p99: BTreeMap<DiskId, Nanos>,
    /// The same of the wire's round trip.
    pub wire_p99: BTreeMap<DiskId, Nanos>,
    /// The service times of each of the target's controllers.
    pub served: BTreeMap<TargetId, Histogram>,
    /// The oldest command that each had not answered.
    pub unanswered: BTreeMap<TargetId, Nanos>,
    /// Only the lanes that were paused.
    pub pause: BTreeMap<(String, Lane), Pause>,
}

fn bytes<'a>(ops: impl Iterator<Item = &'a Latency>) -> u64 {
    ops.fold(0, |sum, latency| sum.saturating_add(latency.bytes))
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
        let of_each = |time: fn(&DeviceActivity) -> Option<Nanos>| {
            devices.iter().filter_map(|(&id, device)| Some((id, time(device)?))).collect()
        };
        Self {
            start: interval.start,
            length: interval.length,
            observed: interval.length,
            intervals: 1,
            moved: devices.iter().map(|(&id, device)| (id, bytes(device.ops.values()))).collect(),
            moved_by_target: targets
                .iter()
                .filter(|(_, target)| !target.namespaces.is_empty())
                .map(|(id, target)| {
                    (*id, bytes(target.namespaces.values().flat_map(|each| each.ops.values())))
                })
                .collect(),
            totals: devices.iter().map(|(&id, device)| (id, device.total())).collect(),
            oldest: of_each(|device| Some(device.oldest?.age)),
            wait_p99: of_each(|device| device.wait().quantile(0.99)),
            wire_p99: of_each(|device| device.wire_round_trip.quantile(0.99)),
            served: targets.iter().map(|(id, target)| (*id, target.total())).collect(),
            unanswered: targets.iter().filter_map(|(id, target)| Some((*id, target.oldest?.age))).collect(),
            pause: paused,
        }
    }

    fn bytes(&self) -> usize {
        let buckets: usize =
            self.totals.values().chain(self.served.values()).map(|total| total.span().len()).sum();
        let names: usize = self.pause.keys().map(|(port, _)| port.len()).sum();
        let entries = self.totals.len() + self.served.len() + self.pause.len();
        entries * ENTRY_BYTES + buckets * size_of::<u64>() + names
    }
}

fn keep_longest<Id: Copy + Ord>(kept: &mut BTreeMap<Id, Nanos>, later: &BTreeMap<Id, Nanos>) {
    for (&id, &time) in later {
        let longest = kept.entry(id).or_default();
        *longest = time.max(*longest);
    }
}

impl Merge for Slice {
    fn merge_from(&mut self, later: &Self) {
        self.length.merge_from(&later.length);
        self.observed.merge_from(&later.observed);
        self.intervals += later.intervals;
        self.moved.merge_from(&later.moved);
        self.moved_by_target.merge_from(&later.moved_by_target);
        self.totals.merge_from(&later.totals);
        self.served.merge_from(&later.served);
        keep_longest(&mut self.oldest, &later.oldest);
        keep_longest(&mut self.wait_p99, &later.wait_p99);
        keep_longest(&mut self.wire_p99, &later.wire_p99);
        keep_longest(&mut self.unanswered, &later.unanswered);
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
        if self.slices.len() > MAX_SLICES || self.bytes > MAX_BYTES {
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
                .all(|slice| slice.length == Nanos::secs(8) && slice.totals[&DiskId(1)].count() == 16)
        );
    }
}
