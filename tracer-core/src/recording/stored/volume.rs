//! What a volume did, as it is stored.

use std::sync::Arc;

use super::names::{Name, Table};
use super::{Shape, UnknownFields};
use crate::model::{self, Nanos, Op, Volume, VolumeDescription, VolumeState};
use crate::order::IntoOrdered;

sparse! {
    /// See [`model::VolumeIo`].
    pub struct VolumeIo {
        count: u64,
        bytes: u64,
        time: Nanos,
    }
}

impl Shape for VolumeIo {
    type Model = model::VolumeIo;

    fn store(model::VolumeIo { count, bytes, time }: Self::Model) -> Self {
        Self { count, bytes, time }
    }

    fn load(self, _: &mut UnknownFields) -> Self::Model {
        model::VolumeIo { count: self.count, bytes: self.bytes, time: self.time }
    }
}

sparse! {
    /// See [`model::VolumeActivity`].
    pub struct VolumeActivity {
        volume: Volume,
        kind: Option<String>,
        mounts: Vec<String>,
        members: Vec<String>,
        disks: Vec<String>,
        ops: Table<Op, VolumeIo>,
        in_flight: Option<u64>,
        holds_io: bool,
        longest_wait: Option<Nanos>,
        states: Vec<Name<VolumeState>>,
    }
}

impl Shape for VolumeActivity {
    type Model = model::VolumeActivity;

    fn store(activity: Self::Model) -> Self {
        let model::VolumeActivity { description, ops, in_flight, holds_io, longest_wait, states } = activity;
        let VolumeDescription { volume, kind, mounts, members, disks } = Arc::unwrap_or_clone(description);
        let (ops, states) = (Shape::store(ops), states.into_iter().map(Name::Known).collect());
        Self { volume, kind, mounts, members, disks, ops, in_flight, holds_io, longest_wait, states }
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> Self::Model {
        let Self { volume, kind, mounts, members, disks, ops, in_flight, holds_io, longest_wait, states } =
            self;
        model::VolumeActivity {
            description: Arc::new(VolumeDescription { volume, kind, mounts, members, disks }),
            ops: ops.load(unknown_fields),
            in_flight,
            holds_io,
            longest_wait,
            states: states.into_iter().filter_map(|name| name.known("state", unknown_fields)).into_set(),
        }
    }
}
