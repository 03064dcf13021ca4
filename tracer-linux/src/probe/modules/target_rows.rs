//! The target's rows and counts of one drain. No I/O.

use std::collections::BTreeMap;

use nvmelag_common::count::Count;
use nvmelag_common::modules::SIZE_COLUMN;
use nvmelag_common::row::{COLUMNS, Kind};
use nvmelag_core::model::{Histogram, Latency, Merge, Nsid, Queue, Target};

use crate::probe::harvest;
use crate::probe::rows::Drained;

/// Where a namespace keeps its data, as the kernel says it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StoredAt {
    pub path: String,
    /// The kernel's own `dev_t`.
    pub device: u32,
}

impl StoredAt {
    /// A subsystem that passes commands through has no path for its namespaces.
    pub fn new(path: &str, device: u32) -> Option<Self> {
        (!path.is_empty()).then(|| Self { path: path.to_owned(), device })
    }
}

/// What one controller did, still without names.
#[derive(Default)]
pub struct Served {
    pub target: Target,
    pub stores: BTreeMap<Nsid, StoredAt>,
}

impl Served {
    pub fn is_idle(&self) -> bool {
        let Target { queues, namespaces, errors, unmeasured, oldest, .. } = &self.target;
        queues.is_empty()
            && namespaces.is_empty()
            && errors.is_empty()
            && *unmeasured == 0
            && oldest.is_none()
    }
}

/// The target's part of a drain.
#[derive(Default)]
pub struct TargetRows {
    /// By subject: each controller that has a row of queues or a count that moved.
    pub(super) controllers: BTreeMap<u32, Served>,
    pub(super) queue_rows: usize,
    pub(super) namespace_rows: usize,
}

impl TargetRows {
    /// Also for a row that is empty.
    pub fn add_row(&mut self, row: &Drained) {
        if row.key.kind() == Kind::Served {
            return self.add_namespace(row);
        }
        self.queue_rows += 1;
        let target = &mut self.controllers.entry(row.key.subject()).or_default().target;
        for (column, histogram) in (0..).zip(&row.columns) {
            if !histogram.is_empty() {
                let queue = Queue(row.key.queue() * COLUMNS as u16 + column);
                target.queues.entry(queue).or_default().merge_from(histogram);
            }
        }
    }

    fn add_namespace(&mut self, row: &Drained) {
        self.namespace_rows += 1;
        if row.columns.iter().all(Histogram::is_empty) {
            return;
        }
        let (device, subject) = ((row.detail >> 32) as u32, row.detail as u32);
        let nsid = Nsid(row.key.queue().into());
        let served = self.controllers.entry(subject).or_default();
        served.stores.extend(StoredAt::new(row.label, device).map(|store| (nsid, store)));
        let ops = &mut served.target.namespaces.entry(nsid).or_default().ops;
        for (column, total) in row.columns[..SIZE_COLUMN].iter().enumerate() {
            let bytes = row.sum(SIZE_COLUMN + column);
            if !total.is_empty() || bytes > 0 {
                let latency = Latency { bytes, total: total.clone(), ..Latency::default() };
                ops.entry(harvest::op(Kind::from_bits(column as u8))).or_default().merge_from(&latency);
            }
        }
    }

    pub fn add_count(&mut self, what: Count, subject: u32, code: u16, amount: u64) {
        let target = &mut self.controllers.entry(subject).or_default().target;
        if what == Count::TargetError {
            *target.errors.entry(Queue(code)).or_default() += amount;
        } else {
            target.unmeasured += amount;
        }
    }

    /// Whether a controller's counts are still wanted.
    pub fn has(&self, subject: u32) -> bool {
        self.controllers.contains_key(&subject)
    }
}
