//! The stored description of the host, which opens a recording.

use std::collections::BTreeMap;

use super::device::Device;
use super::names::Name;
use super::objective::Objective;
use super::{Shape, UnknownFields};
use crate::model::{
    self, Buffers, DcbxOwner, Driver, Dscp, Ets, LinkSpeed, Nanos, Neighbour, Priority, PriorityMask,
    Sampled, StoredBaselines,
};
use crate::order::IntoOrdered;

sparse! {
    pub struct NicSettings for model::NicSettings {
        driver: Option<Driver>,
        speed_mbps: Option<LinkSpeed>,
        mtu: Option<u32>,
        pfc: Option<PriorityMask>,
        peer_pfc: Option<PriorityMask>,
        global_pause: Option<bool>,
        dcbx_owner: Option<Name<DcbxOwner>>,
        dscp_map: Option<Vec<(Dscp, Priority)>>,
        ets: Option<Ets>,
        buffers: Option<Buffers>,
        stall_timeout_ns: Option<Nanos>,
    }
}

sparse! {
    /// See [`model::Setup`].
    pub struct Setup {
        nvmelag: String,
        host: String,
        kernel: String,
        boot_id: Option<String>,
        totals_only: bool,
        sampled: Vec<Name<Sampled>>,
        notes: Vec<String>,
        devices: Vec<Device>,
        nics: BTreeMap<String, NicSettings>,
        neighbours: BTreeMap<String, Neighbour>,
        clock_error: Option<Nanos>,
        /// It is read as one of the next, and never written.
        p99_objective: Option<Nanos>,
        objectives: Vec<Objective>,
        /// These have a stored form of their own.
        baselines: StoredBaselines,
        verdict: Option<serde_json::Value>,
        joined: bool,
        asked_since: Option<jiff::Timestamp>,
    }
}

impl Shape for Setup {
    type Model = model::Setup;

    fn store(setup: model::Setup) -> Self {
        let model::Setup {
            nvmelag,
            host,
            kernel,
            boot_id,
            totals_only,
            sampled,
            notes,
            devices,
            nics,
            neighbours,
            clock_error,
            objectives,
            baselines,
            verdict,
            is_joined,
            asked_since,
        } = setup;
        Self {
            nvmelag,
            host,
            kernel,
            boot_id,
            totals_only,
            sampled: sampled.into_iter().map(Name::Known).collect(),
            notes,
            devices: Shape::store(devices),
            nics: Shape::store(nics),
            neighbours,
            clock_error,
            p99_objective: None,
            objectives: objectives.into_iter().map(Objective::store).collect(),
            baselines,
            verdict,
            joined: is_joined,
            asked_since,
        }
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> model::Setup {
        model::Setup {
            nvmelag: self.nvmelag,
            host: self.host,
            kernel: self.kernel,
            boot_id: self.boot_id,
            totals_only: self.totals_only,
            sampled: self
                .sampled
                .into_iter()
                .filter_map(|name| name.known("sampled", unknown_fields))
                .into_set(),
            notes: self.notes,
            devices: self.devices.load(unknown_fields),
            nics: self.nics.load(unknown_fields),
            neighbours: self.neighbours,
            clock_error: self.clock_error,
            objectives: self
                .objectives
                .into_iter()
                .filter_map(|objective| objective.load(unknown_fields))
                .chain(self.p99_objective.map(model::Objective::p99))
                .collect(),
            baselines: self.baselines,
            verdict: self.verdict,
            is_joined: self.joined,
            asked_since: self.asked_since,
        }
    }
}
