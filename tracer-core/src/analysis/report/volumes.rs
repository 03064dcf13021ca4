//! Volumes, in the shape of their JSON. These names are a promise to users' scripts.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Activity, Interval, Nanos, VolumeStack, VolumeState};
use crate::order::OrderBy;

/// A volume keeps this many of its latest changes.
const MOST_CHANGES: usize = 32;

/// When a volume was first seen in a state.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateChange {
    pub time: Timestamp,
    pub state: VolumeState,
}

/// The states that each volume went through, by its name. Each begins as active.
#[derive(Default)]
pub struct StateChanges(BTreeMap<String, Vec<StateChange>>);

impl StateChanges {
    pub fn add(&mut self, interval: &Interval) {
        for volume in interval.activity.each_volume() {
            let name = &volume.description.volume.name;
            let last = self.0.get(name).and_then(|changes| changes.last());
            let before = last.map_or(VolumeState::Active, |change| change.state);
            if let Some(state) = volume.state().filter(|&state| state != before) {
                let changes = self.0.entry(name.clone()).or_default();
                changes.push(StateChange { time: interval.end(), state });
                changes.drain(..changes.len().saturating_sub(MOST_CHANGES));
            }
        }
    }
}

/// One dm or md device.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VolumeReport {
    pub name: String,
    pub label: Option<String>,
    pub kind: Option<String>,
    pub mounts: Vec<String>,
    pub members: Vec<String>,
    pub count: u64,
    pub bytes: u64,
    pub mean_ns: Option<Nanos>,
    /// Without the disks and volumes below. `None` unless all its disks are traced.
    pub own_mean_ns: Option<Nanos>,
    /// A request waited at least this long in this layer.
    pub longest_wait_ns: Option<Nanos>,
    /// The most serious that it was seen in.
    pub state: Option<VolumeState>,
    pub state_changes: Vec<StateChange>,
}

impl VolumeReport {
    /// In the order of their numbers: dm-2, then dm-10.
    pub fn all(activity: &Activity, changes: &StateChanges) -> Vec<Self> {
        let stack = VolumeStack::of(activity);
        let each = activity.each_volume().map(|volume| {
            let (about, total) = (&*volume.description, volume.total());
            Self {
                name: about.volume.name.clone(),
                label: about.volume.label.clone(),
                kind: about.kind.clone(),
                mounts: about.mounts.clone(),
                members: about.members.clone(),
                count: total.count,
                bytes: total.bytes,
                mean_ns: total.mean(),
                own_mean_ns: stack.own_time(volume).and_then(|own| own.0.checked_div(total.count)).map(Nanos),
                longest_wait_ns: volume.longest_wait,
                state: volume.state(),
                state_changes: changes.0.get(&about.volume.name).cloned().unwrap_or_default(),
            }
        });
        let mut all: Vec<Self> = each.collect();
        all.order_by_key(|each| (each.name.starts_with("md"), each.name.len()));
        all
    }
}
