//! The stored counters of the host, its interfaces, RDMA ports and controllers.

use std::collections::{BTreeMap, BTreeSet};

use super::device::load_transport;
use super::names::{Counts, Name, Table};
use super::worker::WorkerWait;
use super::{Shape, UnknownFields};
use crate::model::{self, Counter, Cpu, RdmaJob, Tally, Transport};
use crate::order::IntoOrdered;

sparse! {
    /// See [`model::RdmaPort`].
    pub struct RdmaPort {
        interface: Option<String>,
        counters: Counts<Counter>,
        more_counters: Counts<Counter>,
    }
}

impl Shape for RdmaPort {
    type Model = model::RdmaPort;

    fn store(model::RdmaPort { interface, counters }: model::RdmaPort) -> Self {
        Self { interface, counters: Table(counters), more_counters: Table::default() }
    }

    fn load(self, _: &mut UnknownFields) -> model::RdmaPort {
        model::RdmaPort { interface: self.interface, counters: self.counters.join(self.more_counters) }
    }
}

sparse! {
    /// See [`model::Controller`].
    pub struct Controller {
        transport: Option<Name<Transport>>,
        state: Option<String>,
        counters: Counts<Counter>,
        more_counters: Counts<Counter>,
        temperature_celsius: Option<i16>,
        heat_alarm: Option<bool>,
    }
}

impl Shape for Controller {
    type Model = model::Controller;

    fn store(controller: model::Controller) -> Self {
        let model::Controller { transport, state, counters, temperature_celsius, heat_alarm } = controller;
        Self {
            transport: Some(Name::Known(transport)),
            state,
            counters: Table(counters),
            more_counters: Table::default(),
            temperature_celsius,
            heat_alarm,
        }
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> model::Controller {
        model::Controller {
            transport: load_transport(self.transport, unknown_fields),
            state: self.state,
            counters: self.counters.join(self.more_counters),
            temperature_celsius: self.temperature_celsius,
            heat_alarm: self.heat_alarm,
        }
    }
}

sparse! {
    /// See [`model::Context`].
    pub struct Context {
        host: Counts<Counter>,
        more_host: Counts<Counter>,
        interfaces: BTreeMap<String, Counts<Counter>>,
        more_interfaces: BTreeMap<String, Counts<Counter>>,
        rdma_ports: BTreeMap<String, RdmaPort>,
        controllers: BTreeMap<String, Controller>,
        fc_hosts: BTreeMap<String, Counts<Counter>>,
        connection_events: Tally<String>,
        tcp_workers: BTreeMap<Cpu, WorkerWait>,
        rdma_jobs: BTreeSet<RdmaJob>,
    }
}

impl Shape for Context {
    type Model = model::Context;

    fn store(context: model::Context) -> Self {
        let model::Context {
            host,
            interfaces,
            rdma_ports,
            controllers,
            fc_hosts,
            connection_events,
            tcp_workers,
            rdma_jobs,
        } = context;
        Self {
            host: Table(host),
            more_host: Table::default(),
            interfaces: interfaces.into_iter().map(|(name, counters)| (name, Table(counters))).into_map(),
            more_interfaces: BTreeMap::new(),
            rdma_ports: Shape::store(rdma_ports),
            controllers: Shape::store(controllers),
            fc_hosts: fc_hosts.into_iter().map(|(name, counters)| (name, Table(counters))).into_map(),
            connection_events,
            tcp_workers: Shape::store(tcp_workers),
            rdma_jobs,
        }
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> model::Context {
        let mut interfaces = BTreeMap::<String, Tally<Counter>>::new();
        for (name, counters) in self.interfaces.into_iter().chain(self.more_interfaces) {
            interfaces.entry(name).or_default().extend(counters.0);
        }
        model::Context {
            host: self.host.join(self.more_host),
            interfaces,
            rdma_ports: self.rdma_ports.load(unknown_fields),
            controllers: self.controllers.load(unknown_fields),
            fc_hosts: self.fc_hosts.into_iter().map(|(name, counters)| (name, counters.0)).into_map(),
            connection_events: self.connection_events,
            tcp_workers: self.tcp_workers.load(unknown_fields),
            rdma_jobs: self.rdma_jobs,
        }
    }
}
