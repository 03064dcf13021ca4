//! A stored objective.

use super::UnknownFields;
use super::names::Name;
use crate::model::{self, Nanos, Op, PercentileRank, Selection, Selector};

sparse! {
    /// See [`model::Objective`].
    pub struct Objective {
        devices: Vec<String>,
        /// What the links and paths among those stood for on the host.
        disks: Vec<String>,
        op: Option<Name<Op>>,
        tenants: Vec<String>,
        percentile: Option<PercentileRank>,
        latency: Nanos,
        duration: Nanos,
    }
}

impl Objective {
    pub fn store(objective: model::Objective) -> Self {
        let model::Objective { devices, op, tenants, percentile, latency, duration } = objective;
        let words = |of: &Selection| of.selectors().iter().map(|word| word.given().to_owned()).collect();
        Self {
            devices: words(&devices),
            disks: devices.selectors().iter().flat_map(Selector::disks).cloned().collect(),
            op: op.map(Name::Known),
            tenants: words(&tenants),
            percentile: Some(percentile),
            latency,
            duration,
        }
    }

    /// `None` if it is about an operation that this release does not know.
    pub fn load(self, unknown_fields: &mut UnknownFields) -> Option<model::Objective> {
        let Self { devices, mut disks, op, tenants, percentile, latency, duration } = self;
        let op = match op {
            Some(name) => Some(name.known("op", unknown_fields)?),
            None => None,
        };
        let devices = devices.iter().map(|word| Selector::new(word).standing_for(std::mem::take(&mut disks)));
        Some(model::Objective {
            devices: devices.collect(),
            op,
            tenants: Selection::new(tenants),
            percentile: percentile.unwrap_or_default(),
            latency,
            duration,
        })
    }
}
