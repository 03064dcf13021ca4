//! The events that the watchdog and the stall guard would add to an interval, in their released JSON.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use jiff::Timestamp;
use nvmelag_core::model::{Event, Interval, Nanos, PauseState, STALL, Unusable};
use serde_json::{Value, json};

/// The names of a start and of its end.
type Names = (&'static str, &'static str);

const STORM: Names = ("storm_started", "storm_ended");
const CONGESTION: Names = ("congestion_started", "congestion_ended");
const STALLED: Names = ("io_stalled", "io_resumed");
const PATH_LOST: Names = ("path_lost", "path_restored");

/// What is wrong, by its names and subject, with the fields of its events.
type Troubles = BTreeMap<(Names, String), Value>;

fn troubles(interval: &Interval) -> Troubles {
    let mut troubles = Troubles::new();
    for (interface, lanes) in &interval.activity.pause {
        for (lane, pause) in lanes {
            let names = match pause.state {
                Some(PauseState::Storm) => STORM,
                Some(PauseState::Congested) => CONGESTION,
                _ => continue,
            };
            let fields = json!({
                "interface": interface, "priority": lane.priority,
                "direction": lane.direction, "role": lane.direction.role(),
            });
            troubles.insert((names, format!("{interface}-{lane}")), fields);
        }
    }
    for activity in interval.activity.devices.values() {
        let name = &activity.device.name;
        if let Some(oldest) = activity.oldest.filter(|oldest| oldest.age >= STALL) {
            let fields = json!({"device": name, "queue": oldest.queue, "age_ns": oldest.age});
            troubles.insert((STALLED, name.clone()), fields);
        }
        if let Some(Unusable::Controller(_)) = activity.unusable {
            troubles.insert((PATH_LOST, name.clone()), json!({"device": name}));
        }
    }
    troubles
}

fn event(name: &str, time: Timestamp, mut fields: Value) -> Event {
    fields["event"] = name.into();
    fields["time"] = json!(time);
    fields["severity"] = "warning".into();
    fields["message"] = format!("A synthetic {name}.").into();
    serde_json::from_value(fields).expect("released events keep their shape")
}

#[derive(Default)]
pub struct Announcer {
    active: BTreeMap<(Names, String), (Timestamp, Value)>,
}

impl Announcer {
    pub fn events(&mut self, interval: &Interval) -> Vec<Event> {
        let troubles = troubles(interval);
        let now = Nanos::millis(500).after(interval.start);
        let mut events = Vec::new();
        let ended = self.active.extract_if(.., |key, _| !troubles.contains_key(key));
        for ((names, subject), (began, mut fields)) in ended {
            let mut devices = interval.activity.devices.values();
            let has_gone = names == PATH_LOST && devices.all(|activity| activity.device.name != subject);
            fields["reason"] = if has_gone { "device_gone" } else { "recovered" }.into();
            fields["duration_seconds"] = Nanos::between(began, now).seconds().into();
            events.push(event(names.1, now, fields));
        }
        for (key, mut fields) in troubles {
            if let Entry::Vacant(place) = self.active.entry(key) {
                let ((start, _), subject) = place.key();
                fields["id"] = format!("{start}-{subject}-{}", now.as_millisecond()).into();
                events.push(event(start, now, fields.clone()));
                place.insert((now, fields));
            }
        }
        events
    }
}
