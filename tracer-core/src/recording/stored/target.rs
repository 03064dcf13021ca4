//! What this host served as a target, as it is stored.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::histogram::Histogram;
use super::io::Ops;
use super::names::Name;
use crate::model::{self, Backing, Nanos, Nsid, Op, Queue, Tally, Transport};

sparse! {
    pub struct Initiator for Arc<model::Initiator> {
        hostnqn: Option<String>,
        host_address: Option<IpAddr>,
        transport: Option<Name<Transport>>,
        address: Option<SocketAddr>,
        interface: Option<String>,
        ports: Vec<String>,
    }
}

sparse! {
    pub struct ServedNamespace for model::ServedNamespace {
        backing: Option<Arc<Backing>>,
        ops: Ops,
        all_ops: Histogram,
    }
}

shape! {
    pub struct PendingCommand for model::PendingCommand {
        age: Nanos,
        queue: Queue,
        #[serde(skip_serializing_if = "Option::is_none")]
        nsid: Option<Nsid>,
        #[serde(skip_serializing_if = "Option::is_none")]
        op: Option<Name<Op>>,
    }
}

sparse! {
    pub struct Target for model::Target {
        nqn: String,
        controller: u16,
        initiator: Initiator,
        queues: BTreeMap<Queue, Histogram>,
        namespaces: BTreeMap<Nsid, ServedNamespace>,
        errors: Tally<Queue>,
        unmeasured: u64,
        oldest: Option<PendingCommand>,
        knows_pending: bool,
        spdk: Option<Spdk>,
    }
}

sparse! {
    pub struct Spdk for model::Spdk {
        reactor_busy: Nanos,
        reactor_time: Nanos,
        buffer_waits: Option<u64>,
        is_stopped: bool,
        counts_errors: bool,
        initiators: Option<Vec<Initiator>>,
    }
}
