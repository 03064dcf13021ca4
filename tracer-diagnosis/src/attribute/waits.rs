//! The wait before a request starts: what it is for, and devices on which it is a large part of the latency.
//!
//! A wait that rises is an episode like any other. This is for the wait that is there at its load in any
//! case, and so has no better past.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nvmelag_core::model::{Cause, Merge, Nanos, Op};

use super::affected_users;
use super::wait::throttled_share;
use crate::finding::{Change, Evidence, HostFinding, Shares, Symptom};
use crate::measure::{DeviceWindow, Subject, wait_for};
use crate::params::attribute::{LEAST_SHARE, LEAST_WAIT_INTERVALS, LEAST_WAITING, WAIT_OVER_AFTER};
use crate::params::measure::LEAST_WAIT;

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

fn describe(window: &DeviceWindow, ongoing: bool) -> Option<HostFinding> {
    let op = waiting_op(window).filter(|_| window.intervals >= LEAST_WAIT_INTERVALS)?;
    let waits = &window.waits[&op];
    let total = window.ops.get(&op).map_or(0.0, |latency| latency.total.sum_seconds());
    let mean = Change { value: waits.mean()?, normal: None };
    let reason = wait_for(window, op);
    let (throttled, confidence) = throttled_share(reason);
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
    evidence.extend(affected_users::evidence(waited.map(|(flow, used)| (flow, used, None)).collect()));
    let symptom = Symptom::AlwaysWaits { op, wait: mean.value, reason };
    Some(HostFinding {
        ongoing,
        evidence,
        lost_time: waits.sum_seconds(),
        ..HostFinding::new(window.device.clone(), (window.start, window.end), symptom, shares.ranked())
    })
}

/// For each disk on which requests wait now, the intervals in which they did.
#[derive(Clone, Default)]
pub struct StandingWaits(BTreeMap<Subject, DeviceWindow>);

impl StandingWaits {
    /// Gives those that are over.
    pub fn observe(&mut self, windows: &BTreeMap<Subject, DeviceWindow>, now: Timestamp) -> Vec<HostFinding> {
        for (subject, window) in windows.iter().filter(|(_, window)| waiting_op(window).is_some()) {
            if let Some(earlier) = self.0.get_mut(subject) {
                earlier.merge_from(window);
            } else {
                self.0.insert(subject.clone(), window.clone());
            }
        }
        // Tags are handed out unfairly, so most of the waiting may end in a few intervals.
        let over = self.0.extract_if(.., |_, window| Nanos::between(window.end, now) > WAIT_OVER_AFTER);
        over.filter_map(|(_, window)| describe(&window, false)).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn ongoing(&self) -> impl Iterator<Item = HostFinding> {
        self.0.values().filter_map(|window| describe(window, true))
    }
}
