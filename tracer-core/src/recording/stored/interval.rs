//! A stored interval, and its parts that are about no one disk.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::context::Context;
use super::event::{self, Event, PlacedEvent};
use super::histogram::Histogram;
use super::io::{DeviceActivity, SlowRequest};
use super::names::{Counts, Name, Table};
use super::target::Target;
use super::{PassedOver, Shape};
use crate::model::{self, Blindness, DiskId, Lane, Nanos, PauseState, PollContext, Vector};

sparse! {
    /// See [`model::Polling`].
    pub struct Polling {
        wakeup: Histogram,
        polls: u64,
        completions: u64,
    }
}

impl Shape for Polling {
    type Model = model::Polling;

    fn store(model::Polling { wakeup, polls, completions }: model::Polling) -> Self {
        Self { wakeup: Shape::store(wakeup), polls, completions }
    }

    fn load(self, passed_over: &mut PassedOver) -> model::Polling {
        let Self { wakeup, polls, completions } = self;
        model::Polling { wakeup: wakeup.load(passed_over), polls, completions }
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

    fn load(self, passed_over: &mut PassedOver) -> model::Pause {
        let Self { state, frames, paused, packets, observed } = self;
        let state = state.map(|name| name.known("state", passed_over).unwrap_or(PauseState::Unknown));
        model::Pause { state, frames, paused, packets, observed }
    }
}

sparse! {
    /// See [`model::Activity`].
    pub struct Activity {
        devices: BTreeMap<DiskId, DeviceActivity>,
        targets: BTreeMap<String, Target>,
        rdma: BTreeMap<String, BTreeMap<Vector, Table<PollContext, Polling>>>,
        pause: BTreeMap<String, Table<Lane, Pause>>,
        context: Context,
        blindness: Counts<Blindness>,
    }
}

impl Shape for Activity {
    type Model = model::Activity;

    fn store(activity: model::Activity) -> Self {
        let model::Activity { devices, targets, rdma, pause, context, blindness } = activity;
        Self {
            devices: Shape::store(devices),
            targets: Shape::store(targets),
            rdma: Shape::store(rdma),
            pause: Shape::store(pause),
            context: Shape::store(context),
            blindness: Table(blindness),
        }
    }

    fn load(self, passed_over: &mut PassedOver) -> model::Activity {
        model::Activity {
            devices: self.devices.load(passed_over),
            targets: self.targets.load(passed_over),
            rdma: self.rdma.load(passed_over),
            pause: self.pause.load(passed_over),
            context: self.context.load(passed_over),
            blindness: self.blindness.0,
        }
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
}

impl Shape for Interval {
    type Model = model::Interval;

    fn store(model::Interval { start, length, activity, slowest, events }: model::Interval) -> Self {
        let slowest = slowest.into_iter().map(SlowRequest::store).collect();
        let events = events.iter().map(Event::store).collect();
        Self { start, length, activity: Shape::store(activity), slowest, events, more_events: Vec::new() }
    }

    fn load(self, passed_over: &mut PassedOver) -> model::Interval {
        let events = event::join(self.events, self.more_events);
        model::Interval {
            start: self.start,
            length: self.length,
            activity: self.activity.load(passed_over),
            slowest: self.slowest.into_iter().filter_map(|request| request.load(passed_over)).collect(),
            events: events.into_iter().filter_map(|event| event.load(passed_over)).collect(),
        }
    }
}
