//! A hardware queue that is always slower than the other queues of its device, or that is full.

use jiff::Timestamp;
use nvmelag_core::model::{Cause, Confidence, Nanos, Queue};
use nvmelag_core::order::OrderBy;

use super::episode::beyond_the_driver;
use super::peers::by_stage;
use crate::detect::{QueueSums, Tracker};
use crate::finding::{Change, Evidence, HostFinding, Shares, Symptom};
use crate::params::attribute::{
    BEYOND_UNLIKE, DOUBT_OF_ONE, LEAST_DIFFERENCE, LEAST_FULL, LEAST_LENGTH, LEAST_PEER_REQUESTS,
    MOST_TROUBLED, QUICKEST_SHARE,
};

/// The slowest queue, if neither its load, nor its mix of requests, nor their times explain it.
pub fn slow_queue(tracker: &Tracker, now: Timestamp) -> Option<HostFinding> {
    let totals = &tracker.queues;
    // An episode's own requests are in the sums, and it may have hit some queues more than others.
    if totals.length < LEAST_LENGTH || totals.troubled.share_of(totals.length) > MOST_TROUBLED {
        return None;
    }
    let busy = totals.queues.iter().filter(|(_, sums)| sums.count >= LEAST_PEER_REQUESTS as f64);
    let mut busy: Vec<(&Queue, &QueueSums)> = busy.collect();
    busy.order_by(|a, b| a.1.typical().total_cmp(&b.1.typical()));
    let (&queue, slowest) = busy.pop()?;
    let &(_, middle) = busy.get(busy.len() / 2)?;

    let fewest = slowest.count.min(middle.count);
    let change = slowest.load().against(&middle.load(), fewest as u64);
    let excess = slowest.typical() - middle.typical() - change.allowance() - DOUBT_OF_ONE / fewest.sqrt();
    // A queue that only carries more of the slow requests is as quick as the others with its quick ones.
    let is_another_mix =
        slowest.quickest(QUICKEST_SHARE) - middle.quickest(QUICKEST_SHARE) < LEAST_DIFFERENCE / 2.0;
    // It may have carried just the slowest kinds of request, in just the slowest seconds.
    let is_unlike = slowest.typical() - totals.slowest_by_kind_and_time(slowest.count)? < BEYOND_UNLIKE;
    if excess < LEAST_DIFFERENCE || is_another_mix || is_unlike {
        return None;
    }

    // The queues share a port and a device, so in the device stage only load or interrupts set one apart.
    let (shares, evidence) = by_stage(&slowest.stage_means(), &middle.stage_means(), |shares, share| {
        if change.is_more_demand() {
            shares.add(Cause::HostQueueing, share, Confidence::Likely);
        } else {
            shares.add(beyond_the_driver(&tracker.device).0, share, Confidence::Possible);
        }
    });
    let typical = Nanos(slowest.typical().exp() as u64);
    let others = Nanos(middle.typical().exp() as u64);
    let per_second = |sums: &QueueSums| sums.count / totals.length.seconds();
    let rate =
        Evidence::QueueRate(queue, Change { value: per_second(slowest), normal: Some(per_second(middle)) });
    let symptom = Symptom::SlowQueue { queue, typical, others };
    Some(HostFinding {
        ongoing: tracker.was_busy_lately(now),
        is_idle: !tracker.is_busy_at(now),
        evidence: evidence.into_iter().chain([rate]).collect(),
        lost_time: (typical - others).seconds() * slowest.count,
        ..HostFinding::new(tracker.device.clone(), tracker.busy?, symptom, shares.ranked())
    })
}

/// From the first to the last time that a queue was full. It is told where the wait for a tag is unknown.
pub fn full_queue(tracker: &Tracker, now: Timestamp) -> Option<HostFinding> {
    let mut spans = tracker.full.iter().filter(|span| span.length() >= LEAST_FULL);
    let first = spans.next()?;
    let end = spans.last().unwrap_or(first).end;
    let capacity = tracker.device.queue_capacity?;
    let mut shares = Shares::default();
    // The depth was measured, but not the wait that it causes.
    shares.add(Cause::HostQueueing, 1.0, Confidence::Likely);
    Some(HostFinding {
        ongoing: Nanos::between(end, now) < LEAST_FULL,
        evidence: vec![Evidence::QueueDepth { depth: tracker.deepest_queue, capacity }],
        ..HostFinding::new(tracker.device.clone(), (first.start, end), Symptom::QueueFull, shares.ranked())
    })
}
