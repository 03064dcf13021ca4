//! How long the kernel's NVMe/TCP workers waited for a CPU.

use serde::{Deserialize, Serialize};

use super::{Merge, Nanos};

/// A CPU, by the kernel's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cpu(pub u16);

/// The time for which workers were ready to run and did not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct WorkerWait {
    pub wait_ns: Nanos,
    /// How often they got the CPU. It is 0 if one waited throughout.
    pub runs: u64,
}

impl WorkerWait {
    /// The mean wait before a run.
    pub fn mean(self) -> Nanos {
        Nanos(self.wait_ns.0 / self.runs.max(1))
    }

    /// What they waited beyond `usual` for each run. More work alone adds nothing to that.
    pub fn beyond(self, usual: Nanos) -> Nanos {
        self.wait_ns - usual.times(self.runs as f64)
    }
}

impl Merge for WorkerWait {
    fn merge_from(&mut self, later: &Self) {
        self.wait_ns.merge_from(&later.wait_ns);
        self.runs.merge_from(&later.runs);
    }
}
