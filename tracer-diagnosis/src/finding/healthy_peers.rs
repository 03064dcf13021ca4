//! The devices of the same host that stayed quick. They rule out what they share with a slow one.

use std::collections::BTreeMap;
use std::sync::Arc;

use nvmelag_core::model::Device;

use super::evidence::{Evidence, Relation};
use crate::topology::target_address;

/// For each relation to the slow device: how many devices stayed quick, and one of them.
#[derive(Clone, Debug, Default)]
pub struct HealthyPeers(BTreeMap<Relation, (usize, Arc<Device>)>);

pub fn share_a_port(a: &Device, b: &Device) -> bool {
    a.ports.iter().any(|port| b.ports.contains(port))
}

fn relation(slow: &Device, other: &Device) -> Relation {
    let is_same_controller = slow.controller.is_some() && slow.controller == other.controller;
    let is_same_address = target_address(slow).is_some() && target_address(slow) == target_address(other);
    if !other.transport.is_fabric() {
        Relation::LocalDisk
    } else if slow.head() == other.head() {
        Relation::OtherPath
    } else if is_same_controller || is_same_address && share_a_port(slow, other) {
        Relation::SameConnection
    } else if share_a_port(slow, other) {
        Relation::SamePort
    } else {
        Relation::OtherPort
    }
}

impl HealthyPeers {
    pub fn of<'a>(slow: &Device, healthy: impl Iterator<Item = &'a Arc<Device>>) -> Self {
        let mut peers = Self::default();
        for peer in healthy {
            peers.0.entry(relation(slow, peer)).or_insert_with(|| (0, peer.clone())).0 += 1;
        }
        peers
    }

    pub fn has(&self, relation: Relation) -> bool {
        self.0.contains_key(&relation)
    }

    /// Whether one of them is related to the slow device as `other` is.
    pub fn has_one_like(&self, slow: &Device, other: &Device) -> bool {
        self.has(relation(slow, other))
    }

    pub fn examples(&self) -> impl Iterator<Item = &Arc<Device>> {
        self.0.values().map(|(_, example)| example)
    }

    /// The closest first.
    pub fn evidence(&self) -> impl Iterator<Item = Evidence> {
        self.0.iter().map(|(&relation, (count, example))| Evidence::HealthyPeers {
            relation,
            count: *count,
            example: example.clone(),
        })
    }
}
