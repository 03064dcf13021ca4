//! Adds intervals up into the minutes and hours of a daemon's history.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::clock::TOLERANCE;
use crate::model::{Activity, DeviceActivity, Histogram, Interval, Merge, Nanos, Tenants};
use crate::order::OrderBy;

/// The tenants that one keeps by name, over all disks. The others are added up on each disk.
const TENANTS: usize = 24;
/// A tenant's buckets are joined in groups of so many, which leaves its percentiles within 16%.
const TENANT_BUCKETS: usize = 4;
const SLOWEST: usize = 3;
const EVENTS: usize = 200;

/// The sum of the intervals since the last full minute or hour.
pub struct Coarsener {
    period: Nanos,
    sum: Option<Interval>,
}

/// Stages, queues and sizes are nine tenths of a disk's figures, and are left out.
fn add_disk(sum: &mut DeviceActivity, disk: &DeviceActivity) {
    let DeviceActivity {
        device,
        ops,
        sizes: _,
        sizes_by_op: _,
        queues: _,
        waits,
        wire_round_trip,
        tenants,
        failed,
        counts,
        statuses,
        oldest,
        peak_queue_depth,
        unusable,
    } = disk;
    sum.device.clone_from(device);
    for (&op, latency) in ops {
        let of_op = sum.ops.entry(op).or_default();
        of_op.bytes.merge_from(&latency.bytes);
        of_op.total.merge_from(&latency.total);
    }
    sum.waits.merge_from(waits);
    sum.wire_round_trip.merge_from(wire_round_trip);
    sum.tenants.merge_from(tenants);
    sum.failed.merge_from(failed);
    sum.counts.merge_from(counts);
    sum.statuses.merge_from(statuses);
    sum.oldest = sum.oldest.max(*oldest);
    sum.peak_queue_depth = sum.peak_queue_depth.max(*peak_queue_depth);
    sum.unusable = unusable.clone().or(sum.unusable.take());
}

/// Calls are left out, so that no name of a process or a file is kept for weeks.
fn add_activity(sum: &mut Activity, activity: &Activity) {
    let Activity { devices, volumes, pressure, targets, rdma: _, pause, context, calls: _, blindness } =
        activity;
    for (&id, disk) in devices {
        add_disk(sum.devices.entry(id).or_default(), disk);
    }
    sum.volumes.merge_from(volumes);
    sum.pressure.merge_from(pressure);
    sum.targets.merge_from(targets);
    sum.pause.merge_from(pause);
    sum.context.merge_from(context);
    sum.blindness.merge_from(blindness);
}

/// Moves the counts of each group of buckets to one in its middle. The zeroes between them pack well.
fn join_buckets(times: &mut Histogram) {
    let (first, counts, sum) = std::mem::take(times).into_parts();
    let start = first / TENANT_BUCKETS * TENANT_BUCKETS;
    let mut joined = vec![0; (first + counts.len() - start).next_multiple_of(TENANT_BUCKETS)];
    for (bucket, count) in (first - start..).zip(counts) {
        // The first bucket says that a request did not wait at all.
        let middle = if start + bucket == 0 {
            0
        } else {
            bucket / TENANT_BUCKETS * TENANT_BUCKETS + TENANT_BUCKETS / 2
        };
        joined[middle].merge_from(&count);
    }
    *times = Histogram::from_parts(start, joined, sum);
}

impl Coarsener {
    pub const MINUTE: Nanos = Nanos::secs(60);
    pub const HOUR: Nanos = Nanos::secs(3600);

    pub fn new(period: Nanos) -> Self {
        Self { period, sum: None }
    }

    /// The number of the minute or hour that holds a time.
    pub fn period_of(period: Nanos, time: Timestamp) -> i128 {
        time.as_nanosecond().div_euclid(period.0.into())
    }

    /// Takes the next interval. If that begins another period, or follows a gap, it gives the sum before it.
    pub fn add(&mut self, interval: &Interval) -> Option<Interval> {
        let period_of = |interval: &Interval| Self::period_of(self.period, interval.start);
        let follows = |sum: &Interval| {
            let apart = Nanos::between(sum.end(), interval.start) + Nanos::between(interval.start, sum.end());
            apart <= TOLERANCE && period_of(sum) == period_of(interval)
        };
        let ended = if self.sum.as_ref().is_some_and(follows) { None } else { self.take() };
        let sum = self.sum.get_or_insert_with(|| Interval {
            start: interval.start,
            is_coarse: true,
            ..Interval::default()
        });
        sum.length.merge_from(&interval.length);
        add_activity(&mut sum.activity, &interval.activity);
        sum.slowest.extend(interval.slowest.iter().cloned());
        sum.slowest.order_by_key(|request| Reverse(request.total_ns));
        sum.slowest.truncate(SLOWEST);
        sum.events.extend(interval.events.iter().cloned());
        if sum.events.len() > EVENTS {
            sum.events.order_by_key(|event| Reverse(event.importance()));
            sum.events.truncate(EVENTS);
            sum.events.order_by_key(|event| event.time);
        }
        ended
    }

    /// The sum so far, however short it is.
    pub fn take(&mut self) -> Option<Interval> {
        let mut sum = self.sum.take().filter(|sum| sum.length > Nanos::ZERO)?;
        Tenants::bound_interval_to(TENANTS, &mut sum.activity);
        let tenants = sum.activity.devices.values_mut().flat_map(|disk| disk.tenants.0.values_mut());
        for usage in tenants.flat_map(|tenant| tenant.ops.values_mut()) {
            join_buckets(&mut usage.total);
            join_buckets(&mut usage.wait);
        }
        Some(sum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Transport;
    use crate::testing::{interval, path, requests};

    /// The length and the requests of each minute of a synthetic disk that is observed in these seconds.
    fn minutes(seconds: impl Iterator<Item = u64>) -> Vec<(u64, u64)> {
        let (mut coarsener, disk) = (Coarsener::new(Coarsener::MINUTE), path("d", Transport::Pcie));
        let first = 60 - interval(0, &disk, requests(&[])).start.as_second() as u64 % 60;
        let add = |second| coarsener.add(&interval(first + second, &disk, requests(&[(2, [1; 4])])));
        let mut sums: Vec<Interval> = seconds.filter_map(add).collect();
        sums.extend(coarsener.take());
        let count = |sum: &Interval| sum.activity.devices.values().map(|disk| disk.total().count()).sum();
        sums.iter().map(|sum| (sum.length.0 / Nanos::SECOND.0, count(sum))).collect()
    }

    #[test]
    fn every_request_is_in_one_minute_and_no_minute_spans_a_gap() {
        assert_eq!(minutes(50..130), [(10, 20), (60, 120), (10, 20)]);
        assert_eq!(minutes((0..10).chain(30..70)), [(10, 20), (30, 60), (10, 20)]);
    }

    #[test]
    fn joined_buckets_keep_the_count_and_the_mean_and_move_no_time_far() {
        for ns in (1..400).map(|step| (1000.0 * 1.04_f64.powi(step)) as u64) {
            let mut times: Histogram = [Nanos(ns)].into_iter().collect();
            join_buckets(&mut times);
            assert_eq!((times.count(), times.mean()), (1, Some(Nanos(ns))));
            let moved = times.slowest(1).unwrap().share_of(Nanos(ns));
            assert!((0.9..1.16).contains(&moved), "{ns}: {moved}");
        }
    }
}
