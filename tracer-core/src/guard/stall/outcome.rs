//! How a stall's requests ended. Nothing waits any more when they have failed, or when the application has
//! given up on a disk that answers each request late, and neither shows that I/O works again.

use crate::model::{Latency, Nanos, Op};

/// Late answers in this many intervals are a slow disk, and not one backlog that has cleared.
const SLOW_RUN: u32 = 3;

/// The requests of one namespace that have ended since its stall was told.
#[derive(Default)]
pub struct Outcome {
    /// The operation that was last answered late, and in how many intervals since it was last quick.
    late: Option<(Op, u32)>,
    /// Requests have failed, and none has been quick since.
    has_failed: bool,
}

impl Outcome {
    /// Takes the requests that succeeded in one interval. One is late from `limit` on.
    pub fn observe(&mut self, ended: &[(&Op, &Latency)], has_errors: bool, limit: Nanos) {
        let all = || ended.iter().map(|&(&op, latency)| (op, &latency.total));
        let quick = || all().filter(|(_, times)| times.count_above(limit) < times.count()).map(|(op, _)| op);
        self.has_failed |= has_errors;
        self.has_failed &= quick().next().is_none();
        // A run of discards ends when its work is done.
        if let Some((op, _)) = all().find(|(op, times)| *op != Op::Discard && times.count_above(limit) > 0) {
            self.late = Some((op, self.late.map_or(1, |(_, intervals)| intervals + 1)));
        }
        self.late.take_if(|(late, _)| quick().any(|op| op == *late));
    }

    /// Whether the last that was seen speaks against a recovery.
    pub fn is_bad(&self) -> bool {
        self.has_failed || self.late.is_some_and(|(_, intervals)| intervals >= SLOW_RUN)
    }
}
