//! Adds up the part of a recording that is to be judged.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::analysis::controllers::Controllers;
use crate::model::{Activity, Histogram, Interval, Merge, Nanos, Op, Queue, Sampled};
use crate::recording::Coverage;

/// Which requests count.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Excerpt {
    /// Errors, failovers and stalls count whatever their operation.
    pub op: Option<Op>,
    /// The intervals that begin within this of the start are left out.
    pub warm_up_ns: Nanos,
}

/// A recording, added up.
#[derive(Default)]
pub struct Sums {
    excerpt: Excerpt,
    left_out: Nanos,
    pub(super) totals: Activity,
    pub(super) controllers: Controllers,
    pub(super) length: Nanos,
    pub coverage: Coverage,
    /// The figures that are of only some of its requests.
    pub sampled: BTreeSet<Sampled>,
    /// The subsystems that served commands whose operations are not recorded.
    pub(super) without_ops: BTreeSet<String>,
}

fn keep_only(activity: &mut Activity, op: Op) {
    for disk in activity.devices.values_mut() {
        disk.ops.retain(|&each, _| each == op);
        disk.waits.retain(|&each, _| each == op);
    }
    // A target's queues mix all operations, and only its namespaces tell them apart.
    for target in activity.targets.values_mut() {
        let of_op = target.namespaces.values().filter_map(|namespace| namespace.ops.get(&op));
        target.queues = [(Queue(0), Histogram::merged(of_op.map(|latency| &latency.total)))].into();
    }
}

impl Sums {
    pub fn new(excerpt: Excerpt) -> Self {
        Self { excerpt, ..Self::default() }
    }

    pub fn add(&mut self, mut interval: Interval) {
        // An interval is a second and a few microseconds long, or as much less.
        if self.left_out + interval.length.times(0.01) < self.excerpt.warm_up_ns {
            self.left_out.merge_from(&interval.length);
            return;
        }
        if let Some(op) = self.excerpt.op {
            let targets = interval.activity.targets.values();
            let without_ops =
                targets.filter(|target| target.namespaces.is_empty() && !target.total().is_empty());
            self.without_ops.extend(without_ops.map(|target| target.nqn.clone()));
            keep_only(&mut interval.activity, op);
        }
        self.totals.merge_from(&interval.activity);
        for target in interval.activity.targets.values() {
            self.controllers.add(target);
        }
        self.length.merge_from(&interval.length);
    }

    /// Its length, if the warm-up has taken all of it.
    pub fn all_warm_up(&self) -> Option<Nanos> {
        (self.length == Nanos::ZERO && self.left_out > Nanos::ZERO).then_some(self.left_out)
    }
}
