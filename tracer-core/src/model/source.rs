//! The parts of nvmelag that can fail apart from the others.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::Display;

/// A part of nvmelag that can fail apart from the others.
///
/// These names are in `status --json`, `check --json` and `nvmelag_source_up`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Source {
    Block,
    Fentry,
    Nvme,
    Target,
    Rdma,
    RdmaCm,
    /// The acknowledgements of RDMA commands.
    Wire,
    /// The types of the kernel's modules. It is listed only while some are missing, and then stands for
    /// all the probes that need them.
    ModuleBtf,
    /// Listed only where SPDK runs, or the configuration names a socket.
    Spdk,
    Counters,
    Nic,
    State,
    Control,
    Recorder,
    History,
    /// The file of the silences.
    Silences,
    Check,
    /// The lock that keeps the daemon in RAM.
    Memory,
    /// The queues of events, when they overflow.
    Events,
    /// The unit in which NICs count paused time.
    PausedTime,
    /// NICs' packet counters, when they miss the I/O that flows.
    TrafficCounters,
    /// The probes' counts of requests, when they drift from the kernel's.
    RequestCounts,
    /// The disks and interfaces that the configuration names, when one of its words selects nothing.
    Selectors,
    /// The ports that have a link, when their counters cannot be read.
    Ports,
}

impl Source {
    /// Whether it is a set of eBPF programs.
    pub fn is_probe(self) -> bool {
        use Source::{Block, Fentry, ModuleBtf, Nvme, Rdma, RdmaCm, Target, Wire};
        matches!(self, Block | Fentry | Nvme | Target | Rdma | RdmaCm | Wire | ModuleBtf)
    }
}

/// Each source that is in use, and what is wrong with it, if anything.
pub type Sources = BTreeMap<Source, Option<String>>;
