//! A stored interval, and its parts that are about no one disk.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::context::Context;
use super::event::{self, Event, PlacedEvent};
use super::histogram::Histogram;
use super::io::{DeviceActivity, SlowRequest};
use super::names::{Counts, Name, Table};
use super::pressure::Pressure;
use super::target::Target;
use super::volume::VolumeActivity;
use super::{Shape, UnknownFields};
use crate::model::{self, Blindness, Cgroup, DiskId, Lane, Nanos, PauseState, PollContext, Vector};

sparse! {
    pub struct Polling for model::Polling {
        wakeup: Histogram,
        completion_wait: Histogram,
        polls: u64,
        completions: u64,
    }
}

sparse! {
    /// See [`model::Pause`].
    pub struct Pause {
        state: Option<Name<PauseState>>,
        frames: Option<u64>,
        paused: Option<Nanos>,
        packets: Option<u64>,
        observed: Nanos,
    }
}

impl Shape for Pause {
    type Model = model::Pause;

    fn store(model::Pause { state, frames, paused, packets, observed }: model::Pause) -> Self {
        Self { state: state.map(Name::Known), frames, paused, packets, observed }
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> model::Pause {
        let Self { state, frames, paused, packets, observed } = self;
        let state = state.map(|name| name.known("state", unknown_fields).unwrap_or(PauseState::Unknown));
        model::Pause { state, frames, paused, packets, observed }
    }
}

sparse! {
    pub struct Activity for model::Activity {
        devices: BTreeMap<DiskId, DeviceActivity>,
        volumes: Option<BTreeMap<String, VolumeActivity>>,
        pressure: Pressures,
        targets: BTreeMap<String, Target>,
        rdma: BTreeMap<String, BTreeMap<Vector, Table<PollContext, Polling>>>,
        pause: BTreeMap<String, Table<Lane, Pause>>,
        context: Context,
        calls: super::calls::Calls,
        blindness: Counts<Blindness>,
    }
}

/// Each cgroup's pressure.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Pressures(BTreeMap<Cgroup, Pressure>);

impl Shape for Pressures {
    type Model = model::Pressures;

    fn store(pressures: model::Pressures) -> Self {
        Self(Shape::store(pressures.0))
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> model::Pressures {
        model::Pressures(self.0.load(unknown_fields))
    }
}

/// See [`model::Interval`]. The times come first, so that they can be read without the rest.
#[derive(Serialize, Deserialize)]
pub struct Interval {
    start: Timestamp,
    length: Nanos,
    pub activity: Activity,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    slowest: Vec<SlowRequest>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    events: Vec<Event>,
    #[serde(default, skip_serializing)]
    more_events: Vec<PlacedEvent>,
    #[serde(default, skip_serializing_if = "super::is_default")]
    coarse: bool,
}

impl Shape for Interval {
    type Model = model::Interval;

    fn store(
        model::Interval { start, length, activity, slowest, events, is_coarse }: model::Interval,
    ) -> Self {
        let slowest = slowest.into_iter().map(SlowRequest::store).collect();
        let events = events.iter().map(Event::store).collect();
        Self {
            start,
            length,
            activity: Shape::store(activity),
            slowest,
            events,
            more_events: Vec::new(),
            coarse: is_coarse,
        }
    }

    fn load(self, unknown_fields: &mut UnknownFields) -> model::Interval {
        let events = event::join(self.events, self.more_events);
        model::Interval {
            start: self.start,
            is_coarse: self.coarse,
            length: self.length,
            activity: self.activity.load(unknown_fields),
            slowest: self.slowest.into_iter().filter_map(|request| request.load(unknown_fields)).collect(),
            events: events.into_iter().filter_map(|event| event.load(unknown_fields)).collect(),
        }
    }
}
