//! What is known of a dm or md layer in an incident.

use std::sync::Arc;

use nvmelag_core::model::{Nanos, Op, VolumeDescription, VolumeState};

use super::evidence::{Change, Evidence};
use super::host_finding::HostFinding;

/// A fact about the volume that is to blame. It serves as a symptom and as evidence.
#[derive(Clone, Debug, PartialEq)]
pub struct VolumeFact {
    pub volume: Arc<VolumeDescription>,
    pub sign: VolumeSign,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VolumeSign {
    State(VolumeState),
    /// The mean of an operation rose, and `own` of it was spent in this layer.
    Slower {
        op: Op,
        mean: Change<Nanos>,
        own: Nanos,
    },
    /// Requests stood still in this layer, and no state says why.
    Stuck,
}

impl HostFinding {
    /// What its evidence says of volumes, the strongest first.
    pub fn volume_facts(&self) -> impl Iterator<Item = &VolumeFact> {
        self.evidence.iter().filter_map(|evidence| match evidence {
            Evidence::Volume(fact) => Some(fact),
            _ => None,
        })
    }

    /// The kernel's name for the volume that its evidence points to.
    pub(crate) fn blamed_volume(&self) -> Option<&str> {
        Some(&self.volume_facts().next()?.volume.volume.name)
    }
}
