//! The wait before a request starts: what it is for, and devices on which it is a large part of the latency.
//!
//! A wait that rises is an episode like any other. This is for the wait that is there at its load in any
//! case, and so has no better past.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::evidence::{Change, Evidence, Symptom, WaitFor};
use super::incident::Affected;
use super::rules::{Shares, sufferers};
use super::subjects::Subject;
use super::window::{DeviceWindow, is_stall};
use crate::model::{Cause, Confidence, Merge, Nanos, Op};

/// Waits are slept, so a mean below this is the cost of submitting, or a rare event.
pub const LEAST_WAIT: Nanos = Nanos::millis(1);
/// A wait matters from this share of the total. Write-back has one thread wait behind many requests.
const LEAST_SHARE: f64 = 0.5;
/// And somebody must be waiting for this share of the time.
const LEAST_WAITING: f64 = 0.25;
/// It is told once it has been so in this many intervals, and is over after this long without.
const LEAST_INTERVALS: u32 = 3;
const OVER_AFTER: Nanos = Nanos::millis(2900);
/// Senders wait for a tag from this mean share of the tags in use: waiters are woken in batches.
const READS_FILL: f64 = 0.5;
/// Write-back throttling lets writes have three quarters of a queue.
const WRITES_FILL: f64 = 0.8;
/// The share that a full queue keeps as the runner-up, when it may have been either.
const DOUBT: f64 = 0.4;

/// The probes see only how long a bio waited. A wait for a tag needs a queue that is full for as long.
pub fn wait_for(window: &DeviceWindow, op: Op) -> WaitFor {
    let longest = window.longest_wait(op);
    if window.follows_silence && is_stall(longest) {
        return WaitFor::Throttle;
    }
    let Some(capacity) = window.device.queue_capacity else { return WaitFor::Either };
    let fill = window.tags_in_use / f64::from(capacity.max(1));
    if fill >= if op == Op::Read { READS_FILL } else { WRITES_FILL } {
        WaitFor::Tag
    } else if fill < READS_FILL * longest.seconds().min(1.0) {
        WaitFor::Throttle
    } else {
        WaitFor::Either
    }
}

impl WaitFor {
    /// The share of the wait that is put down to throttling and not to a full queue, and how sure that is.
    pub(super) fn throttling(self) -> (f64, Confidence) {
        match self {
            Self::Tag => (0.0, Confidence::Proven),
            Self::Throttle => (1.0, Confidence::Likely),
            Self::Either => (1.0 - DOUBT, Confidence::Possible),
        }
    }
}

/// The operation that waited most, if that matters.
fn waiting_op(window: &DeviceWindow) -> Option<Op> {
    let length = Nanos::between(window.start, window.end);
    let matters = window.waits.iter().filter(|(op, waits)| {
        let total = window.ops.get(op).map_or(0.0, |latency| latency.total.sum_seconds());
        waits.mean().is_some_and(|mean| mean >= LEAST_WAIT)
            && waits.sum_seconds() >= (LEAST_SHARE * total).max(LEAST_WAITING * length.seconds())
    });
    matters.max_by(|a, b| a.1.sum_seconds().total_cmp(&b.1.sum_seconds())).map(|(&op, _)| op)
}

fn describe(window: &DeviceWindow, ongoing: bool) -> Option<Affected> {
    let op = waiting_op(window).filter(|_| window.intervals >= LEAST_INTERVALS)?;
    let waits = &window.waits[&op];
    let total = window.ops.get(&op).map_or(0.0, |latency| latency.total.sum_seconds());
    let mean = Change { value: waits.mean()?, normal: None };
    let reason = wait_for(window, op);
    let (throttled, confidence) = reason.throttling();
    let mut shares = Shares::default();
    shares.add(Cause::Throttled, throttled, confidence);
    shares.add(Cause::HostQueueing, 1.0 - throttled, confidence);

    let share = waits.sum_seconds() / (waits.sum_seconds() + total);
    let mut evidence = vec![Evidence::Wait { op, mean, reason, share }];
    if let Some(capacity) = window.device.queue_capacity {
        evidence.push(Evidence::QueueDepth { depth: window.peak_queue_depth, capacity });
    }
    let waited = window.users.0.iter().filter(|(flow, used)| {
        flow.1 == op && used.wait_seconds >= LEAST_SHARE * (used.seconds - used.wait_seconds)
    });
    evidence.extend(sufferers::evidence(waited.map(|(flow, used)| (flow, used, None)).collect()));
    let symptom = Symptom::AlwaysWaits { op, wait: mean.value, reason };
    Some(Affected {
        ongoing,
        evidence,
        lost_time: waits.sum_seconds(),
        ..Affected::new(window.device.clone(), (window.start, window.end), symptom, shares.ranked())
    })
}

/// For each disk on which requests wait now, the intervals in which they did.
#[derive(Clone, Default)]
pub struct StandingWaits(BTreeMap<Subject, DeviceWindow>);

impl StandingWaits {
    /// Gives those that are over.
    pub fn observe(&mut self, windows: &BTreeMap<Subject, DeviceWindow>, now: Timestamp) -> Vec<Affected> {
        for (subject, window) in windows.iter().filter(|(_, window)| waiting_op(window).is_some()) {
            if let Some(earlier) = self.0.get_mut(subject) {
                earlier.merge_from(window);
            } else {
                self.0.insert(subject.clone(), window.clone());
            }
        }
        // Tags are handed out unfairly, so most of the waiting may end in a few intervals.
        let over = self.0.extract_if(.., |_, window| Nanos::between(window.end, now) > OVER_AFTER);
        over.filter_map(|(_, window)| describe(&window, false)).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn ongoing(&self) -> impl Iterator<Item = Affected> {
        self.0.values().filter_map(|window| describe(window, true))
    }
}
