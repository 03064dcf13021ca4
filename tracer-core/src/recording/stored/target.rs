//! What this host served as a target, as it is stored.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::histogram::Histogram;
use super::io::Ops;
use super::names::Name;
use super::{Shape, UnknownFields};
use crate::model::{self, Backing, Nanos, Nsid, Op, Queue, Tally, Transport};

sparse! {
    /// See [`model::Initiator`].
    pub struct Initiator {
        hostnqn: Option<String>,
        host_address: Option<IpAddr>,
        transport: Option<Name<Transport>>,
        address: Option<SocketAddr>,
        interface: Option<String>,
        ports: Vec<String>,
    }
}

impl Shape for Initiator {
    type Model = Arc<model::Initiator>;

    fn store(initiator: Self::Model) -> Self {
        let model::Initiator { hostnqn, host_address, transport, address, interface, ports } =
            Arc::unwrap_or_clone(initiator);
        Self { hostnqn, host_address, transport: transport.map(Name::Known), address, interface, ports }
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> Self::Model {
        let Self { hostnqn, host_address, transport, address, interface, ports } = self;
        let transport = transport.and_then(|name| name.known("transport", unknown_fields));
        Arc::new(model::Initiator { hostnqn, host_address, transport, address, interface, ports })
    }
}

sparse! {
    /// See [`model::ServedNamespace`].
    pub struct ServedNamespace {
        backing: Option<Arc<Backing>>,
        ops: Ops,
    }
}

impl Shape for ServedNamespace {
    type Model = model::ServedNamespace;

    fn store(model::ServedNamespace { backing, ops }: Self::Model) -> Self {
        Self { backing, ops: Shape::store(ops) }
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> Self::Model {
        model::ServedNamespace { backing: self.backing, ops: self.ops.load(unknown_fields) }
    }
}

/// See [`model::PendingCommand`].
#[derive(PartialEq, Serialize, Deserialize)]
pub struct PendingCommand {
    age: Nanos,
    queue: Queue,
    #[serde(skip_serializing_if = "Option::is_none")]
    nsid: Option<Nsid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    op: Option<Name<Op>>,
}

impl Shape for PendingCommand {
    type Model = model::PendingCommand;

    fn store(model::PendingCommand { age, queue, nsid, op }: Self::Model) -> Self {
        Self { age, queue, nsid, op: op.map(Name::Known) }
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> Self::Model {
        let op = self.op.and_then(|name| name.known("ops", unknown_fields));
        model::PendingCommand { age: self.age, queue: self.queue, nsid: self.nsid, op }
    }
}

sparse! {
    /// See [`model::Target`].
    pub struct Target {
        nqn: String,
        controller: u16,
        initiator: Initiator,
        queues: BTreeMap<Queue, Histogram>,
        namespaces: BTreeMap<Nsid, ServedNamespace>,
        errors: Tally<Queue>,
        unmeasured: u64,
        oldest: Option<PendingCommand>,
        knows_pending: bool,
    }
}

impl Shape for Target {
    type Model = model::Target;

    fn store(target: model::Target) -> Self {
        let model::Target {
            nqn,
            controller,
            initiator,
            queues,
            namespaces,
            errors,
            unmeasured,
            oldest,
            knows_pending,
        } = target;
        Self {
            nqn,
            controller,
            initiator: Shape::store(initiator),
            queues: Shape::store(queues),
            namespaces: Shape::store(namespaces),
            errors,
            unmeasured,
            oldest: Shape::store(oldest),
            knows_pending,
        }
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> model::Target {
        model::Target {
            nqn: self.nqn,
            controller: self.controller,
            initiator: self.initiator.load(unknown_fields),
            queues: self.queues.load(unknown_fields),
            namespaces: self.namespaces.load(unknown_fields),
            errors: self.errors,
            unmeasured: self.unmeasured,
            oldest: self.oldest.load(unknown_fields),
            knows_pending: self.knows_pending,
        }
    }
}
