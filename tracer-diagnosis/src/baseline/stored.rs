//! Baselines as they outlast a disk, the flight recorder and the daemon.

use std::collections::BTreeMap;

use nvmelag_core::model::{Device, StoredBaselines};
use serde::{Deserialize, Serialize};

use super::device::Baseline;
use crate::measure::Subject;
use crate::params::baseline::MAX_WAITING;

/// What stays the same about a device when it reconnects or the host reboots.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Identity(String);

impl Identity {
    pub fn of(subject: &Subject, device: &Device) -> Self {
        match (subject, &device.hardware_id) {
            (Subject::Disk(_), Some(id)) => Self(format!("drive {}", id.0)),
            _ => Self::by_place(subject, device),
        }
    }

    /// NVMe names change, so a path is known by what it leads to and how. Other disks have only their
    /// name, and the kernel's number tells one from the last of that name in the same boot.
    fn by_place(subject: &Subject, device: &Device) -> Self {
        Self(match (subject, &device.nqn) {
            (Subject::Target(nqn, None), _) => format!("target {nqn}"),
            (Subject::Target(nqn, Some(nsid)), _) => format!("target {nqn} {}", nsid.0),
            (Subject::Disk(id), None) => format!("disk {} {}", device.name, id.0),
            (Subject::Disk(_), Some(nqn)) => {
                let route =
                    ["traddr", "trsvcid", "host_traddr"].map(|key| device.address_part(key).unwrap_or("-"));
                let nsid = device.nsid.unwrap_or(0);
                let place = if device.transport.is_fabric() {
                    route.join(" ")
                } else {
                    device.address.clone().unwrap_or_default()
                };
                format!("{} {nqn} {nsid} {place}", device.transport)
            }
        })
    }
}

/// What is normal for each of a host's devices.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Baselines(#[serde(with = "super::pairs")] BTreeMap<Identity, Baseline>);

/// What cannot be read is left out.
impl From<&StoredBaselines> for Baselines {
    fn from(stored: &StoredBaselines) -> Self {
        serde_json::from_str(stored.json()).unwrap_or_default()
    }
}

impl From<&Baselines> for StoredBaselines {
    fn from(baselines: &Baselines) -> Self {
        serde_json::to_string(baselines).map(Self::from_json).unwrap_or_default()
    }
}

impl Baselines {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Empty for a device that has none. One that was stored without a hardware id is found by its place.
    pub(crate) fn take(&mut self, subject: &Subject, device: &Device) -> Baseline {
        let by_place = self.0.remove(&Identity::by_place(subject, device));
        self.0.remove(&Identity::of(subject, device)).or(by_place).unwrap_or_default()
    }

    /// Drops those that are known only by a disk's name, which a new drive may get.
    pub(crate) fn forget_unidentified(&mut self) {
        self.0.retain(|identity, _| !identity.0.starts_with("disk "));
    }

    pub(crate) fn insert(&mut self, identity: Identity, baseline: Baseline) {
        if !baseline.is_empty() {
            self.0.insert(identity, baseline);
        }
    }

    /// Keeps the baseline of a device that has gone. When there are too many, the least settled goes.
    pub(crate) fn set_aside(&mut self, identity: Identity, baseline: Baseline) {
        self.insert(identity, baseline);
        if self.0.len() > MAX_WAITING {
            let least = self.0.iter().min_by_key(|(_, baseline)| baseline.busy_intervals);
            if let Some(identity) = least.map(|(identity, _)| identity.clone()) {
                self.0.remove(&identity);
            }
        }
    }
}
