//! Sets a volume against what lies under it, so that the time of a lower layer is not taken for its own.

use std::collections::{BTreeMap, BTreeSet};

use super::{Activity, DeviceActivity, Histogram, Nanos, Op, VolumeActivity, VolumeState};

/// A disk that keeps a request for this long may be why a volume above it stands still.
const SLOW_DISK: Nanos = Nanos::millis(250);

/// The volumes and the disks of one stretch of time.
pub struct VolumeStack<'a> {
    activity: &'a Activity,
    /// The paths of each namespace.
    disks: BTreeMap<&'a str, Vec<&'a DeviceActivity>>,
}

/// The totals and the waits of a disk's requests.
fn histograms(disk: &DeviceActivity) -> impl Iterator<Item = &Histogram> {
    disk.ops.values().map(|latency| &latency.total).chain(disk.waits.values())
}

/// With the wait for a tag or for throttling, which the volume counts too.
fn mean_on_disk(disk: &DeviceActivity, op: Op) -> Nanos {
    let mean = |times: Option<&Histogram>| times.and_then(Histogram::mean).unwrap_or_default();
    let of = |op| mean(disk.ops.get(&op).map(|latency| &latency.total)) + mean(disk.waits.get(&op));
    if op == Op::Write { of(op).max(of(Op::Flush)) } else { of(op) }
}

/// An `io.max` on a disk holds requests back after the volume has begun to time them.
fn is_limited(disk: &DeviceActivity) -> bool {
    disk.tenants.0.values().any(|tenant| {
        tenant.held_by_limit != Some(0) && tenant.limits.iter().any(|limit| limit.volume.is_none())
    })
}

impl<'a> VolumeStack<'a> {
    pub fn of(activity: &'a Activity) -> Self {
        let mut disks: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        if activity.each_volume().next().is_some() {
            for disk in activity.devices.values() {
                disks.entry(&disk.device.namespace).or_default().push(disk);
            }
        }
        Self { activity, disks }
    }

    /// The traced disks under a volume.
    pub fn disks(&self, volume: &VolumeActivity) -> impl Iterator<Item = &'a DeviceActivity> {
        volume.description.disks.iter().filter_map(|name| self.disks.get(&**name)).flatten().copied()
    }

    fn members(&self, volume: &VolumeActivity) -> impl Iterator<Item = &'a VolumeActivity> {
        volume.description.members.iter().filter_map(|name| self.activity.volumes.as_ref()?.get(name))
    }

    /// The volumes under a volume, at any depth, nearest first.
    fn lower_volumes(&self, volume: &VolumeActivity) -> Vec<&'a VolumeActivity> {
        let mut seen = BTreeSet::new();
        let mut found: Vec<_> = self.members(volume).collect();
        let mut done = 0;
        while let Some(&next) = found.get(done) {
            found.extend(self.members(next).filter(|each| seen.insert(&each.description.volume.name)));
            done += 1;
        }
        found
    }

    /// The mean time of an operation on the slowest thing under a volume, since a stripe is as slow as that.
    /// `None` unless all of its disks are traced.
    pub fn mean_below(&self, volume: &VolumeActivity, op: Op) -> Option<Nanos> {
        let is_known = volume.description.disks.iter().all(|name| self.disks.contains_key(&**name));
        let of_members = self.members(volume).filter_map(|member| member.ops.get(&op)?.mean());
        self.disks(volume).map(|disk| mean_on_disk(disk, op)).chain(of_members).max().filter(|_| is_known)
    }

    /// The time that all its requests together spent in this layer.
    pub fn own_time(&self, volume: &VolumeActivity) -> Option<Nanos> {
        volume.ops.iter().try_fold(Nanos::ZERO, |sum, (&op, io)| {
            Some(sum + (io.time - self.mean_below(volume, op)?.times(io.count as f64)))
        })
    }

    /// The most time that the disks' requests of `least` or longer can have taken together. A disk that serves
    /// several volumes may be slow for one of them while its mean stays low.
    pub fn slow_time_below(&self, volume: &VolumeActivity, least: Nanos) -> Nanos {
        let time = |times: &Histogram| Some(times.quantile(1.0)?.times(times.count_above(least) as f64));
        self.disks(volume).flat_map(histograms).filter_map(time).fold(Nanos::ZERO, |sum, time| sum + time)
    }

    /// Whether something under a volume may have held its requests where no mean shows that.
    pub fn may_be_held_below(&self, volume: &VolumeActivity) -> bool {
        let has_no_path = |name: &String| {
            self.disks.get(&**name).is_none_or(|paths| paths.iter().all(|path| path.unusable.is_some()))
        };
        let is_stuck = |disk: &DeviceActivity| disk.oldest.is_some_and(|waiting| waiting.age >= SLOW_DISK);
        let stands_still = |lower: &&VolumeActivity| {
            lower.holds_io
                || lower.state() == Some(VolumeState::Suspended)
                || lower.ops.is_empty() && lower.in_flight > Some(0)
        };
        volume.description.disks.iter().any(has_no_path)
            || self.disks(volume).any(|disk| is_stuck(disk) || is_limited(disk))
            || self.lower_volumes(volume).iter().any(stands_still)
    }

    /// Whether a request under a volume took long enough to be a stall of the volume. One discard of a volume
    /// may be many of its disks.
    pub fn was_slow_below(&self, volume: &VolumeActivity) -> bool {
        let is_slow = |lower: &&VolumeActivity| lower.ops.values().any(|io| io.mean() >= Some(SLOW_DISK));
        self.slow_time_below(volume, SLOW_DISK) > Nanos::ZERO
            || self.disks(volume).any(|disk| {
                disk.ops.get(&Op::Discard).is_some_and(|op| op.total.sum_seconds() >= SLOW_DISK.seconds())
            })
            || self.lower_volumes(volume).iter().any(is_slow)
    }

    /// The most serious state of a volume or of one under it, and the lowest volume that has it: a thin pool
    /// rather than its thin volume. `None` if all are active.
    pub fn worst_state(&self, volume: &'a VolumeActivity) -> Option<(&'a VolumeActivity, VolumeState)> {
        let all = [volume].into_iter().chain(self.lower_volumes(volume));
        let states = all.filter_map(|each| Some((each, each.state()?)));
        states.max_by_key(|&(_, state)| state).filter(|&(_, state)| state != VolumeState::Active)
    }
}
