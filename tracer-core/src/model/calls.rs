//! What applications asked of their file systems, and how long they waited.

use std::collections::{BTreeMap, BTreeSet};

use enum_map::{Enum, EnumMap};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

use super::{Cgroup, Histogram, Merge, Nanos};
use crate::order::OrderBy;

/// What is timed. `Fault` is a major page fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Call {
    Read,
    Write,
    Fsync,
    Fault,
}

/// A way to do I/O that no call waits for, so that it cannot be timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AsyncIo {
    #[strum(to_string = "io_uring")]
    IoUring,
    #[strum(to_string = "libaio")]
    Aio,
}

/// Where a call's time went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Enum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallLayer {
    DirtyThrottle,
    /// The journal or log, while nothing slow was in flight below it.
    Journal,
    Frozen,
    Volume,
    /// The block layer and all below it.
    Block,
    /// On a CPU or waiting for one, and waiting for locks or memory.
    Other,
}

/// A file system, and what it lies on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileSystem {
    /// The kernel's name for its block device, such as `nvme0n1p2` or `dm-3`.
    pub device: String,
    /// `None` if it is mounted only in another mount namespace.
    pub mount: Option<String>,
    /// The names of the volumes, disks and paths under it.
    pub below: Vec<String>,
}

impl FileSystem {
    /// What people call it.
    pub fn name(&self) -> &str {
        self.mount.as_ref().unwrap_or(&self.device)
    }

    pub fn lies_on(&self, device: &str) -> bool {
        self.device == device || self.below.iter().any(|name| name == device)
    }
}

/// A process, with the name of the thread that made the call. Its owner chose the name, so it is only text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub comm: String,
}

/// One of the slowest calls.
#[derive(Clone, Debug, PartialEq)]
pub struct SlowCall {
    /// When it ended.
    pub time: Timestamp,
    /// This and `file` are `None` in a bundle.
    pub process: Option<Process>,
    pub cgroup: Cgroup,
    pub call: Call,
    pub file: Option<String>,
    pub file_system: FileSystem,
    pub total: Nanos,
    /// They add up to `total`.
    pub layers: EnumMap<CallLayer, Nanos>,
}

impl SlowCall {
    pub fn start(&self) -> Timestamp {
        self.total.before(self.time)
    }
}

/// A file system that is frozen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Freeze {
    pub file_system: FileSystem,
    /// How many threads of applications wait for it to thaw.
    pub threads: u32,
    /// Those of the first few.
    pub cgroups: BTreeSet<Cgroup>,
}

pub type CallTimes = BTreeMap<Call, Histogram>;

/// The calls of one cgroup.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobCalls {
    /// `None` if nothing better than its path is known.
    pub name: Option<String>,
    pub times: CallTimes,
    pub untimed: BTreeSet<AsyncIo>,
}

impl Merge for JobCalls {
    fn merge_from(&mut self, later: &Self) {
        self.name = later.name.clone().or(self.name.take());
        self.times.merge_from(&later.times);
        self.untimed.extend(&later.untimed);
    }
}

/// The calls of some time. Each of the three tables has them all, with those that found no room under `other` or `None`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Calls {
    /// For how long the call probes were attached.
    pub observed: Nanos,
    /// Of a sum: they were detached in some interval.
    pub has_gaps: bool,
    pub jobs: BTreeMap<Cgroup, JobCalls>,
    pub processes: BTreeMap<Option<Process>, CallTimes>,
    pub files: BTreeMap<Option<String>, CallTimes>,
    /// The slowest first.
    pub slowest: Vec<SlowCall>,
    /// The calls that the probes had no room for.
    pub missed: u64,
    /// As of the end, with or without the call probes. `None` if that was not looked for.
    pub freezes: Option<Vec<Freeze>>,
}

/// In seconds, between all the calls.
pub fn time_in_calls(times: &CallTimes) -> f64 {
    times.values().map(Histogram::sum_seconds).sum()
}

/// Keeps the `most` rows that took the longest, and adds the others to `rest`.
fn bound<K: Ord + Clone, V: Merge + Default>(
    table: &mut BTreeMap<K, V>,
    most: usize,
    rest: K,
    times: fn(&V) -> &CallTimes,
) {
    if table.len() <= most + 1 {
        return;
    }
    let mut sum = table.remove(&rest).unwrap_or_default();
    let mut rows: Vec<_> =
        std::mem::take(table).into_iter().map(|row| (time_in_calls(times(&row.1)), row)).collect();
    rows.order_by(|a, b| b.0.total_cmp(&a.0));
    rows.drain(most..).for_each(|(_, (_, row))| sum.merge_from(&row));
    table.extend(rows.into_iter().map(|(_, row)| row).chain([(rest, sum)]));
}

impl Calls {
    /// The rows of each table, and the slow calls, that an interval keeps.
    pub const PER_INTERVAL: (usize, usize) = (32, 10);
    /// The same for a sum of intervals.
    const PER_SUM: (usize, usize) = (256, 1000);

    /// Whether calls were timed all along.
    pub fn is_whole(&self) -> bool {
        self.observed > Nanos::ZERO && !self.has_gaps
    }

    /// Besides the slowest of all, it keeps as many again that are the slowest on their file systems.
    pub fn bound(&mut self, (rows, slowest): (usize, usize)) {
        bound(&mut self.jobs, rows, Cgroup::other(), |job| &job.times);
        bound(&mut self.processes, rows, None, |times| times);
        bound(&mut self.files, rows, None, |times| times);
        self.slowest.order_by_key(|call| std::cmp::Reverse(call.total));
        let (mut seen, mut kept) = (BTreeSet::new(), 0);
        self.slowest.retain(|call| {
            let is_first =
                !seen.contains(&call.file_system.device) && seen.insert(call.file_system.device.clone());
            let is_kept = kept < slowest || is_first && kept < 2 * slowest;
            kept += usize::from(is_kept);
            is_kept
        });
    }

    /// Leaves out the slow calls and the freezes of other file systems. The sums stay whole.
    pub fn narrow(&mut self, is_wanted: impl Fn(&FileSystem) -> bool) {
        self.slowest.retain(|call| is_wanted(&call.file_system));
        self.freezes.iter_mut().for_each(|freezes| freezes.retain(|freeze| is_wanted(&freeze.file_system)));
    }
}

impl Merge for Calls {
    fn merge_from(&mut self, later: &Self) {
        if later.freezes.is_some() {
            self.freezes.clone_from(&later.freezes);
            self.has_gaps |= !later.is_whole();
        }
        if later.observed == Nanos::ZERO {
            return;
        }
        self.observed.merge_from(&later.observed);
        self.jobs.merge_from(&later.jobs);
        self.processes.merge_from(&later.processes);
        self.files.merge_from(&later.files);
        self.slowest.extend(later.slowest.iter().cloned());
        self.missed.merge_from(&later.missed);
        self.bound(Self::PER_SUM);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::slow_call;

    #[test]
    fn a_bounded_table_keeps_the_rows_that_took_longest_and_still_has_every_call() {
        let row = |n: u64| (Some(format!("/{n}")), [(Call::Read, Histogram::new(9, &[1], n.into()))].into());
        let mut calls = Calls { files: (1..=10).map(row).collect(), ..Calls::default() };
        calls.bound((2, 0));
        let counts: Vec<_> =
            calls.files.iter().map(|(file, times)| (file.as_deref(), times[&Call::Read].count())).collect();
        assert_eq!(counts, [(None, 8), (Some("/10"), 1), (Some("/9"), 1)]);
    }

    #[test]
    fn a_slow_file_system_does_not_hide_the_slowest_call_on_another() {
        let call = |disk, millis| slow_call(0, disk, CallLayer::Block, Nanos::millis(millis));
        let slowest = vec![call("b", 2), call("a", 70), call("a", 90), call("a", 80), call("b", 3)];
        let mut calls = Calls { slowest, ..Calls::default() };
        calls.bound((2, 2));
        assert_eq!(calls.slowest, [call("a", 90), call("a", 80), call("b", 3)]);
    }
}
