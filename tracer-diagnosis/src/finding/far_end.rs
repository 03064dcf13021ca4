//! What a target's recording says about a slow path of one of its initiators.

use std::sync::Arc;

use nvmelag_core::model::{Backing, Confidence, Cpu, Lane, Nanos};
use serde::Serialize;
use strum::Display;

use super::evidence::Change;
use crate::topology::HostId;

/// What two ends were joined by, from the weakest to the surest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum JoinedBy {
    /// Several controllers or targets have the path's keys, and the counts chose among them.
    Counts,
    /// The subsystem's NQN, which no other initiator or target had.
    Nqn,
    /// The controller id, and all other keys that both ends recorded.
    Keys,
}

/// Why a path's time could not be compared with its target's. The numbers are those of the recordings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unjoined {
    /// No recording is of a host that served this path.
    NoTarget,
    /// This host serves it, but its recording lacks the time in question.
    NotRecorded(usize),
    /// This host serves the subsystem, but not the commands that the path sent.
    OtherCommands(usize),
    /// Several controllers could be the path's, and they disagree.
    Ambiguous,
    /// A command was unanswered, and this host's recording does not say whether it had arrived.
    PendingUnknown(usize),
    /// Only a few commands were slow, and this host's SPDK gave only means.
    OnlyMeans(usize),
    /// This host serves it, but its clock seems to differ, by an amount that the traffic does not show.
    Clocks(usize),
}

/// Where time beyond the initiator's driver went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Wire,
    Target,
}

/// Which times were compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Mean,
    /// The slowest command of each second.
    Tail,
    /// The slowest command of all, answered or not.
    Longest,
}

/// Why the verdict is not simply the larger share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caveat {
    /// Only large writes were slow, and a target's time for those includes fetching their data.
    Fetching,
    /// The target slowed and was never idle, so commands waited in its sockets or queues, unseen.
    Saturated,
    /// SPDK's service time leaves out the wait for this.
    Spdk(super::SpdkLimit),
}

/// The time that a path lost, divided between the wire and the target.
#[derive(Clone, Debug)]
pub struct Split {
    pub side: Side,
    pub confidence: Confidence,
    /// The target's share of the lost time.
    pub share: f64,
    pub measure: Measure,
    /// At the initiator.
    pub device: Change<Nanos>,
    /// At the target, of the same commands.
    pub service: Change<Nanos>,
    pub caveat: Option<Caveat>,
    /// The path had large writes, so a slow wire slows the target too.
    pub(crate) has_fetches: bool,
}

/// What the target counted that explains a slow wire. The initiator cannot see either.
#[derive(Clone, Debug, PartialEq)]
pub enum TargetSignal {
    /// Its replies were lost.
    Retransmits(Change<f64>),
    /// It asked its switch to stop, for this share of the time.
    Pause { port: String, lane: Lane, share: Change<f64> },
    /// Its worker waited this long for a CPU before a run, which is the target's time and not the wire's.
    WorkerWait { cpu: Cpu, mean: Change<Nanos> },
}

/// The target's end of an affected path.
#[derive(Clone, Debug)]
pub struct TargetEndpoint {
    pub host: HostId,
    pub joined_by: JoinedBy,
    /// The target's ports that the path uses. Empty if they are unknown.
    pub ports: Vec<String>,
    pub backing: Option<Arc<Backing>>,
    pub split: Split,
    pub signal: Option<TargetSignal>,
}
