//! Recordings on one clock.

use anyhow::Result;
use nvmelag_core::model::Selection;

use super::clocks::ClockOffset;
use super::machines::Machine;
use super::recorded_host::RecordedHost;
use super::{clocks, machines};
use crate::topology::HostId;

/// Each recording is known by its number, in the order given.
pub struct Recordings {
    pub(super) runs: Vec<RecordedHost>,
    pub(super) machines: Vec<Machine>,
    pub(super) clocks: Vec<ClockOffset>,
}

impl Recordings {
    pub fn new(mut runs: Vec<RecordedHost>) -> Self {
        let machines = machines::identify(&runs);
        let clocks = clocks::line_up(&runs, &machines);
        for (run, clock) in runs.iter_mut().zip(&clocks) {
            run.move_by(-clock.ahead);
        }
        Self { runs, machines, clocks }
    }

    /// Its host name, made unique if two machines have it.
    pub fn label(&self, host: usize) -> &str {
        &self.machines[host].label
    }

    pub fn clock(&self, host: usize) -> ClockOffset {
        self.clocks[host]
    }

    /// In the topology, a machine has the number of its first recording.
    pub(super) fn id(&self, host: usize) -> HostId {
        HostId(self.machines[host].first)
    }

    pub(super) fn are_one_machine(&self, a: usize, b: usize) -> bool {
        self.id(a) == self.id(b)
    }

    /// In seconds.
    pub(super) fn slack(&self, a: usize, b: usize) -> f64 {
        self.clocks[a].bound().slack(self.clocks[b].bound()).seconds()
    }

    /// Lets a selection know the targets of all hosts. Fails unless each of its selectors matches on one.
    pub fn resolve(&self, mut selection: Selection) -> Result<Selection> {
        for run in &self.runs {
            selection.also_known_from(&run.selection);
        }
        let disks = self.runs.iter().flat_map(|run| run.traffic.disks.values()).map(|disk| &**disk);
        selection.require(&disks)?;
        Ok(selection)
    }
}
