//! When the stage probes are attached, under `--detail auto`.
//!
//! A sample is one whole interval. Attaching patches the kernel's code on every CPU, so a few long samples
//! disturb a host less than many short ones.

use std::collections::BTreeSet;

use crate::model::{Activity, DeviceActivity, DiskId, Interval, Nanos, Op, PauseState, Tally};

/// One interval in this many is a sample. It is a prime, so that a job which runs each 10, 30 or 60 s is neither
/// always met nor always missed, and each minute of a graph has a sample.
pub const PERIOD: u32 = 41;
/// The daemon's first interval is shorter than this, and makes no sample.
const WHOLE_INTERVAL: Nanos = Nanos::millis(500);
/// A disk with this many requests in an interval is busy enough to have a baseline.
const BUSY_REQUESTS: u64 = 10;
/// From this mean share of a queue's tags in use, submitters may be waiting for one.
const CROWDED: f64 = 0.5;

/// This many requests are more than one batch, which an interrupt can hold up on any kernel.
const FEWEST_STALE_STARTS: u64 = 64;
/// From this share of a disk's reads or writes, stale start times move its p99.
const STALE_SHARE: f64 = 0.01;

/// Whether the kernel's start times distort an interval's latencies. `stale` counts the requests whose start time
/// was far earlier than the stage probes' own.
pub fn has_stale_starts(stale: &Tally<(DiskId, Op)>, activity: &Activity) -> bool {
    stale.iter().any(|((disk, op), &count)| {
        let latency = activity.devices.get(disk).and_then(|disk| disk.ops.get(op));
        count >= FEWEST_STALE_STARTS
            && latency.is_some_and(|latency| count as f64 >= STALE_SHARE * latency.total.count() as f64)
    })
}

/// A reason to have the stage probes attached besides the samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Something is wrong, or may be.
    Trouble,
    /// The kernel keeps no start time for some requests, or a queue's tags cannot be walked.
    OwnStamps,
    /// The kernel's start times are too early: see [`has_stale_starts`].
    StaleStarts,
}

impl Need {
    /// How many intervals it lasts, with the one under way.
    fn intervals(self) -> u32 {
        match self {
            // An interval's verdict comes just after its end, and the probes must not go in between.
            Self::Trouble => 2,
            // Each time that they go too soon, some requests are not timed.
            Self::OwnStamps => 300,
            // Only a sample can notice it again, so this outlasts the pause between two checkpoints of a job.
            Self::StaleStarts => 3600,
        }
    }
}

/// Starts with a sample.
pub struct Sampling {
    /// The wait too is seen only with the stage probes.
    samples_waits: bool,
    /// The intervals since they were last attached while a queue was crowded.
    since_crowded: u32,
    /// For how many more intervals the probes stay, with the one under way.
    left: u32,
    /// The intervals since they were last attached.
    rested: u32,
    /// The disks that have been busy.
    known: BTreeSet<DiskId>,
}

fn is_crowded(disk: &DeviceActivity) -> bool {
    disk.device.queue_capacity.is_some_and(|tags| disk.peak_queue_depth >= CROWDED * f64::from(tags))
}

fn may_be_in_storm(interval: &Interval) -> bool {
    let mut lanes = interval.activity.pause.values().flat_map(|lanes| lanes.values());
    lanes.any(|pause| matches!(pause.state, Some(PauseState::Suspect | PauseState::Storm)))
}

impl Sampling {
    pub fn new(samples_waits: bool) -> Self {
        Self { samples_waits, since_crowded: PERIOD, left: 1, rested: 0, known: BTreeSet::new() }
    }

    pub fn wants_stages(&self) -> bool {
        self.left > 0
    }

    /// Whether the probes stay because the kernel's start times will not do.
    pub fn is_on_own_stamps(&self) -> bool {
        self.left > Need::Trouble.intervals()
    }

    pub fn need(&mut self, need: Need) {
        self.left = self.left.max(need.intervals());
    }

    /// Takes the interval that has just ended.
    pub fn observe(&mut self, interval: &Interval) {
        if interval.length < WHOLE_INTERVAL {
            return;
        }
        self.rested = if self.wants_stages() { 0 } else { self.rested + 1 };
        let may_hide_waits = self.may_hide_waits(interval);
        self.left = self.left.saturating_sub(1);
        if self.has_unsampled_newcomer(interval) || may_hide_waits || self.rested + 1 >= PERIOD {
            self.left = self.left.max(1);
        }
        if may_be_in_storm(interval) {
            self.need(Need::Trouble);
        }
    }

    /// A wait for a tag leaves the totals as they were, so a queue that becomes crowded is worth one look.
    fn may_hide_waits(&mut self, interval: &Interval) -> bool {
        let is_crowded = self.samples_waits && interval.activity.devices.values().any(is_crowded);
        let was_seen = is_crowded && self.wants_stages();
        self.since_crowded = if was_seen { 0 } else { self.since_crowded.saturating_add(1) };
        is_crowded && self.since_crowded >= PERIOD
    }

    /// A disk's first trouble needs a baseline too, so it does not wait for its turn.
    fn has_unsampled_newcomer(&mut self, interval: &Interval) -> bool {
        let disks = &interval.activity.devices;
        self.known.retain(|id| disks.contains_key(id));
        let mut found = false;
        for (&id, disk) in disks {
            if self.known.contains(&id) {
                continue;
            }
            let latency = disk.latency();
            if latency.total.count() >= BUSY_REQUESTS {
                self.known.insert(id);
                found |= latency.staged() < BUSY_REQUESTS;
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use enum_map::EnumMap;

    use super::*;
    use crate::model::{Pause, Transport};
    use crate::testing::{interval, path, requests};

    /// The seconds that were sampled, of a disk that is busy from a second on. `also` comes at each one's end.
    fn sampled(seconds: u64, busy_from: u64, also: impl Fn(u64, &mut Sampling, &mut Interval)) -> Vec<u64> {
        let mut sampling = Sampling::new(true);
        let mut sampled = Vec::new();
        for second in 0..seconds {
            let mut latency = requests(&[(if second >= busy_from { 100 } else { 1 }, [3, 1, 100, 2])]);
            if sampling.wants_stages() {
                sampled.push(second);
            } else {
                latency.stages = EnumMap::default();
            }
            let mut interval = interval(second, &path("disk", Transport::Pcie), latency);
            also(second, &mut sampling, &mut interval);
            sampling.observe(&interval);
        }
        sampled
    }

    #[test]
    fn a_calm_host_is_sampled_at_the_start_and_then_once_a_period() {
        assert_eq!(sampled(130, 0, |_, _, _| {}), [0, 41, 82, 123]);
    }

    #[test]
    fn a_disk_that_becomes_busy_is_sampled_at_once_and_only_once() {
        assert_eq!(sampled(60, 10, |_, _, _| {}), [0, 11, 52]);
    }

    #[test]
    fn a_queue_that_becomes_crowded_is_sampled_at_once_and_then_in_its_turn() {
        let found = sampled(100, 0, |second, _, interval| {
            for disk in interval.activity.devices.values_mut().filter(|_| second >= 10) {
                std::sync::Arc::make_mut(&mut disk.device).queue_capacity = Some(32);
                disk.peak_queue_depth = 20.0;
            }
        });
        assert_eq!(found, [0, 11, 52, 93]);
    }

    #[test]
    fn a_short_first_interval_is_not_the_sample() {
        let found = sampled(10, 0, |second, _, interval| {
            if second == 0 {
                interval.length = Nanos::millis(2);
            }
        });
        assert_eq!(found, [0, 1]);
    }

    #[test]
    fn trouble_keeps_the_probes_without_a_gap_until_it_ends() {
        let found = sampled(60, 0, |second, sampling, _| {
            if (10..14).contains(&second) {
                sampling.need(Need::Trouble);
            }
        });
        assert_eq!(found, [0, 11, 12, 13, 14, 55]);
    }

    #[test]
    fn a_storm_is_trouble_before_any_request_suffers_but_congestion_is_not() {
        let with = |state| {
            sampled(20, 0, |second, _, interval| {
                let pause = Pause { state: (second == 5).then_some(state), ..Pause::default() };
                interval.activity.pause.insert("eth0".into(), [("3-rx".parse().unwrap(), pause)].into());
            })
        };
        assert_eq!(with(PauseState::Suspect), [0, 6, 7]);
        assert_eq!(with(PauseState::Congested), [0]);
    }

    #[test]
    fn stale_start_times_keep_the_probes_only_if_they_are_more_than_a_batch_and_move_the_tail() {
        let falls_back = |stale, all| {
            let activity =
                interval(0, &path("disk", Transport::Pcie), requests(&[(all, [3, 1, 100, 2])])).activity;
            let (&disk, device) = activity.devices.first_key_value().unwrap();
            has_stale_starts(&[((disk, *device.ops.keys().next().unwrap()), stale)].into(), &activity)
        };
        assert!(falls_back(900, 1000));
        assert!(!falls_back(32, 32) && !falls_back(100, 500_000));
        let found = sampled(3700, 0, |second, sampling, _| {
            if second == 0 {
                sampling.need(Need::StaleStarts);
            }
        });
        assert_eq!(found[3599..], [3599, 3640, 3681]);
    }

    #[test]
    fn a_lack_of_stamps_keeps_the_probes_for_minutes_and_trouble_does_not_cut_that_short() {
        let found = sampled(320, 0, |second, sampling, _| match second {
            0 => sampling.need(Need::OwnStamps),
            5 => sampling.need(Need::Trouble),
            _ => {}
        });
        assert_eq!(found, (0..300).collect::<Vec<_>>());
    }
}
