//! A stored description of a disk.

use std::net::IpAddr;
use std::sync::Arc;

use super::names::Name;
use super::{Shape, UnknownFields};
use crate::model::{self, AnaState, HardwareId, Nanos, PcieLink, PowerSaving, Priority, Transport, Volume};

sparse! {
    pub struct Device for Arc<model::Device> {
        name: String,
        namespace: String,
        controller: Option<String>,
        transport: TransportName,
        address: Option<String>,
        nqn: Option<String>,
        nsid: Option<u32>,
        cntlid: Option<u16>,
        hostnqn: Option<String>,
        rdma_source: Option<IpAddr>,
        interface: Option<String>,
        ports: Vec<String>,
        model: Option<String>,
        firmware: Option<String>,
        scheduler: Option<String>,
        hardware_queues: Option<u32>,
        queue_capacity: Option<u32>,
        priority: Option<Priority>,
        mounts: Vec<String>,
        volumes: Vec<Volume>,
        member_of: Option<String>,
        members: Vec<String>,
        io_timeout_ns: Option<Nanos>,
        keep_alive_ns: Option<Nanos>,
        ana_state: Option<Name<AnaState>>,
        lacks_optimized_path: bool,
        pcie_link: Option<PcieLink>,
        power_saving: Option<PowerSaving>,
        fc_host: Option<String>,
        hardware_id: Option<HardwareId>,
    }
}

/// A transport that is missing or unknown is `other`.
pub fn load_transport(name: Option<Name<Transport>>, unknown_fields: &mut UnknownFields) -> Transport {
    name.load(unknown_fields).unwrap_or(Transport::Other)
}

#[derive(Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(transparent)]
pub struct TransportName(Option<Name<Transport>>);

impl Shape for TransportName {
    type Model = Transport;

    fn store(transport: Transport) -> Self {
        Self(Some(Name::Known(transport)))
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> Transport {
        load_transport(self.0, unknown_fields)
    }
}

/// Why a path takes no I/O: `{"controller": state}`, `{"ana": state}` or `{"failed": reason}`.
#[derive(PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Unusable(serde_json::Value);

impl Shape for Unusable {
    type Model = model::Unusable;

    fn store(model: model::Unusable) -> Self {
        Self(match model {
            model::Unusable::Controller(state) => serde_json::json!({ "controller": state }),
            model::Unusable::Ana(state) => serde_json::json!({ "ana": state }),
            model::Unusable::Failed(reason) => serde_json::json!({ "failed": reason }),
        })
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> model::Unusable {
        if let Some(state) = self.0["controller"].as_str() {
            return model::Unusable::Controller(state.to_owned());
        }
        if let Some(state) = self.0["ana"].as_str() {
            return model::Unusable::Ana(state.to_owned());
        }
        if let Some(reason) = self.0["failed"].as_str() {
            return model::Unusable::Failed(reason.to_owned());
        }
        let key = self.0.as_object().and_then(|object| object.keys().next());
        unknown_fields.add("unusable", key.map(String::as_str).or(self.0.as_str()).unwrap_or("?"));
        // Whatever the reason, the path was not usable.
        model::Unusable::Controller("unusable for an unknown reason".into())
    }
}
