//! The totals and the waits of a set of requests. An application waits for both.

use serde::Serialize;

use super::Percentile;
use crate::model::{DeviceActivity, Histogram, Merge, Nanos, Op};

/// The probes count a shorter wait as none, and its bucket has a middle of a few nanoseconds.
const SHORTEST_WAIT: Nanos = Nanos::micros(1);
/// With waits for a smaller share of the requests, they are only a sample.
const NEARLY_ALL: f64 = 0.9;

/// For which requests a recording has the wait.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitCoverage {
    All,
    Sampled,
    Absent,
}

/// The times of one disk's requests in one recording.
pub(super) struct RequestTimes {
    pub total: Histogram,
    pub wait: Histogram,
    /// `None` where no request can have a wait: flushes, a target's commands, and members of dm-multipath.
    pub wait_coverage: Option<WaitCoverage>,
}

impl RequestTimes {
    /// Of one operation, or of all.
    pub fn of(disk: &DeviceActivity, only: Option<Op>, is_wait_sampled: bool) -> Self {
        let (mut total, mut wait) = (Histogram::default(), Histogram::default());
        let mut could_wait = 0.0;
        for (op, latency) in disk.ops.iter().filter(|&(&op, _)| only.is_none_or(|only| only == op)) {
            total.merge_from(&latency.total);
            if let Some(waits) = disk.waits.get(op) {
                wait.merge_from(waits);
            }
            if latency.bytes > 0 && disk.device.member_of.is_none() {
                could_wait += latency.total.count() as f64;
            }
        }
        let wait_coverage = if wait.is_empty() {
            (could_wait > 0.0).then_some(WaitCoverage::Absent)
        } else if is_wait_sampled || (wait.count() as f64) < NEARLY_ALL * could_wait {
            Some(WaitCoverage::Sampled)
        } else {
            Some(WaitCoverage::All)
        };
        Self { total, wait, wait_coverage }
    }

    pub fn has_every_wait(&self) -> bool {
        self.wait_coverage == Some(WaitCoverage::All)
    }

    /// `None` if there are too few requests for it.
    pub fn total_at(&self, percentile: Percentile) -> Option<Nanos> {
        self.total.quantile(percentile.quantile()).filter(|_| percentile.can_be_judged_by(self.total.count()))
    }

    /// `None` if no wait was seen. It may be of a sample.
    pub fn wait_at(&self, percentile: Percentile) -> Option<Nanos> {
        let wait = self.wait.quantile(percentile.quantile())?;
        Some(if wait < SHORTEST_WAIT { Nanos::ZERO } else { wait })
    }
}
