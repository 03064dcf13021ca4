//! Baselines as they outlast a disk, the flight recorder and the daemon.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Baseline;
use crate::analysis::diagnose::subjects::Subject;
use crate::model::Device;

/// Baselines that wait for their disk to come back. Beyond this, no more are kept.
const MAX_WAITING: usize = 1024;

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
pub struct Baselines(#[serde(with = "pairs")] BTreeMap<Identity, Baseline>);

impl Baselines {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Empty for a device that has none. One that was stored without a hardware id is found by its place.
    pub(in crate::analysis::diagnose) fn take(&mut self, subject: &Subject, device: &Device) -> Baseline {
        let by_place = self.0.remove(&Identity::by_place(subject, device));
        self.0.remove(&Identity::of(subject, device)).or(by_place).unwrap_or_default()
    }

    /// Drops those that are known only by a disk's name, which a new drive may get.
    pub(in crate::analysis::diagnose) fn forget_unidentified(&mut self) {
        self.0.retain(|identity, _| !identity.0.starts_with("disk "));
    }

    pub(in crate::analysis::diagnose) fn insert(&mut self, identity: Identity, baseline: Baseline) {
        if !baseline.is_empty() {
            self.0.insert(identity, baseline);
        }
    }

    /// Keeps the baseline of a device that has gone. When there are too many, the least settled goes.
    pub(in crate::analysis::diagnose) fn set_aside(&mut self, identity: Identity, baseline: Baseline) {
        self.insert(identity, baseline);
        if self.0.len() > MAX_WAITING {
            let least = self.0.iter().min_by_key(|(_, baseline)| baseline.busy_intervals);
            if let Some(identity) = least.map(|(identity, _)| identity.clone()) {
                self.0.remove(&identity);
            }
        }
    }
}

/// Stores a map as a list of pairs, and passes over those that another release wrote and this one cannot read.
pub(super) mod pairs {
    use std::collections::BTreeMap;

    use serde::de::DeserializeOwned;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use serde_json::Value;

    pub fn serialize<S: Serializer, K: Serialize, V: Serialize>(
        map: &BTreeMap<K, V>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(map)
    }

    pub fn deserialize<'de, D, K, V>(deserializer: D) -> Result<BTreeMap<K, V>, D::Error>
    where
        D: Deserializer<'de>,
        K: DeserializeOwned + Ord,
        V: DeserializeOwned,
    {
        let Value::Array(pairs) = Value::deserialize(deserializer)? else { return Ok(BTreeMap::new()) };
        Ok(pairs.into_iter().filter_map(|pair| serde_json::from_value::<(K, V)>(pair).ok()).collect())
    }
}
