//! What is to blame.

use nvmelag_core::analysis::report::CulpritKind;

use crate::topology::{HostId, Topology};

#[derive(Clone, Debug, PartialEq)]
pub struct Culprit {
    pub kind: CulpritKind,
    /// A disk's or a port's name, a target's NQN or address, a tenant's cgroup, or an initiator's host NQN.
    /// Empty if it is `host` itself, and for a tenant whose host does not export its name.
    pub name: String,
    /// The host that it is part of, if a source has data of that host.
    pub host: Option<HostId>,
    /// What a target itself blames, such as its backing disk.
    pub part: Option<(CulpritKind, String)>,
}

impl Culprit {
    pub fn new(kind: CulpritKind, name: impl Into<String>, host: Option<HostId>) -> Self {
        Self { kind, name: name.into(), host, part: None }
    }

    /// An initiator, by the host that has its NQN if that is known.
    pub fn initiator(topology: &Topology, hostnqn: &str) -> Self {
        let host = topology.host_with_nqn(hostnqn);
        Self::new(CulpritKind::Host, if host.is_some() { "" } else { hostnqn }, host)
    }
}
