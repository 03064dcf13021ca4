//! Stored events. They have the keys that receivers get, which are a promise of their own.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::UnknownFields;
use super::names::lookup;
use crate::model::{self, Cause, EventKind, Reason, Severity};

/// What every event of every release has, and the rest of its keys.
#[derive(Serialize, Deserialize)]
pub struct Event {
    time: Timestamp,
    #[serde(rename = "event")]
    kind: String,
    #[serde(default)]
    message: String,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// An event of `more_events`, with its place among all the events of its interval.
#[derive(Deserialize)]
pub struct PlacedEvent {
    #[serde(default)]
    index: usize,
    #[serde(flatten)]
    event: Event,
}

/// An event whose kind, reason or fields this release does not know. It is listed, but not judged.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct UnknownEvent {
    pub time: Timestamp,
    #[serde(rename = "event")]
    pub kind: String,
    /// An unknown one is taken for a warning.
    pub severity: Severity,
    pub message: String,
    /// Those of its other keys that hold a single value.
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

/// Puts the events of `more_events` in their places among the others.
pub fn join(first: Vec<Event>, more: Vec<PlacedEvent>) -> Vec<Event> {
    let mut first = first.into_iter();
    let mut all = Vec::new();
    for PlacedEvent { index, event } in more {
        all.extend(first.by_ref().take(index.saturating_sub(all.len())));
        all.push(event);
    }
    all.extend(first);
    all
}

impl Event {
    pub fn store(event: &model::Event) -> Self {
        serde_json::to_value(event)
            .and_then(serde_json::from_value)
            .expect("an event has a time, a kind and a message")
    }

    /// `None` if it cannot be typed, and then it is among the events of `unknown_fields`.
    pub fn load(mut self, unknown_fields: &mut UnknownFields) -> Option<model::Event> {
        if let Some(reason) = self.rest.remove("more_reason") {
            self.rest.insert("reason".into(), reason);
        }
        let kind = lookup::<EventKind>(&self.kind);
        let severity = self.take_known::<Severity>("severity", unknown_fields);
        let severity = severity.or(kind.map(EventKind::severity)).unwrap_or(Severity::Warning);
        if let Some(cause) = self.take_known::<Cause>("cause", unknown_fields) {
            self.rest.insert("cause".into(), cause.to_string().into());
        }
        let Self { time, kind, message, rest } = self;
        let mut event = UnknownEvent { time, kind, severity, message, rest };
        if let Ok(typed) = serde_json::to_value(&event).and_then(serde_json::from_value) {
            return Some(typed);
        }
        match event.rest.get("reason").and_then(Value::as_str) {
            Some(reason) if lookup::<Reason>(reason).is_none() => unknown_fields.add("reason", reason),
            _ => unknown_fields.add("event", &event.kind),
        }
        event.rest.retain(|_, value| !value.is_array() && !value.is_object());
        unknown_fields.events.push(event);
        None
    }

    /// Removes a key that holds a name, and gives its value if the name is known.
    fn take_known<T: serde::de::DeserializeOwned>(
        &mut self,
        key: &str,
        unknown_fields: &mut UnknownFields,
    ) -> Option<T> {
        let value = self.rest.remove(key)?;
        let name = value.as_str()?;
        let known = lookup(name);
        if known.is_none() {
            unknown_fields.add(key, name);
        }
        known
    }
}
