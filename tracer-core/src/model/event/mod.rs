//! Things that happen, for people and for automation.

mod detail;
mod example;
mod kind;
mod reason;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::detail::{Detail, DeviceEnd, Ending, PauseEnd, PauseEvidence, PauseStart, Place};
pub use self::kind::{EventKind, Severity};
pub use self::reason::{AWAIT_RECOVERY, Reason};
use super::{Device, Nanos, Neighbour};

/// One thing that happened, in the shape that receivers get.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub time: Timestamp,
    #[serde(flatten)]
    pub detail: Detail,
    pub severity: Severity,
    pub message: String,
    /// Shared by a start and its end. A latency spike has its incident's, as have the spikes of its other disks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The id of the incident that it is part of, if diagnosis has found that by now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub incident: Option<String>,
    /// It comes from `test-event`, and nothing has happened.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub test: bool,
}

impl Event {
    pub fn new(time: Timestamp, detail: Detail, message: String) -> Self {
        Self {
            time,
            severity: detail.kind().severity(),
            detail,
            message,
            id: None,
            incident: None,
            test: false,
        }
    }

    pub fn kind(&self) -> EventKind {
        self.detail.kind()
    }

    /// Whether another event will end what this one tells of.
    pub fn is_start(&self) -> bool {
        self.kind().ended_by().is_some()
    }

    pub fn is_end(&self) -> bool {
        self.kind().started_by().is_some()
    }

    /// What a start, its repetitions and its end have in common, and no other event.
    pub fn pair_key(&self) -> Option<String> {
        Some(format!("{} {}", self.id.as_ref()?, self.detail.device().unwrap_or_default()))
    }

    /// Names the paths among `devices` that use the event's interface, unless they are named already.
    pub fn with_paths<'a>(mut self, devices: impl Iterator<Item = &'a Arc<Device>>) -> Self {
        if let Some(place) = self.detail.place_mut()
            && place.paths.is_none()
        {
            let on_port = devices.filter(|device| device.ports.contains(&place.interface));
            place.paths = Some(on_port.map(|device| device.name.clone()).collect());
        }
        self
    }

    /// Names the switch port at the other end of the event's interface, unless it is named already.
    pub fn with_neighbour(mut self, neighbours: &BTreeMap<String, Neighbour>) -> Self {
        if let Some(place) = self.detail.place_mut()
            && place.neighbour.is_none()
            && let Some(neighbour) = neighbours.get(&place.interface)
        {
            self.message = format!("{} {} is cabled to {neighbour}.", self.message, place.interface);
            place.neighbour = Some(neighbour.clone());
        }
        self
    }

    /// Gives a start the id that its end will repeat.
    pub fn identified(self, subject: &str) -> Self {
        Self { id: Some(format!("{}-{subject}-{}", self.kind(), self.time.as_millisecond())), ..self }
    }

    /// The end of what this event started, about the same subject and under the same id. `None` if it
    /// starts nothing.
    pub fn end(&self, time: Timestamp, lasted: Nanos, reason: Reason, message: String) -> Option<Self> {
        let detail = self.detail.end(Ending { reason, duration_seconds: lasted.seconds() })?;
        let in_doubt = matches!(
            reason,
            Reason::LinkDown
                | Reason::CountersGone
                | Reason::DeviceGone
                | Reason::Eased
                | Reason::Idle
                | Reason::NewNormal
                | Reason::Quarantined
        );
        let severity = if in_doubt { self.severity.min(Severity::Warning) } else { Severity::Info };
        let (id, incident) = (self.id.clone(), self.incident.clone());
        Some(Self { time, detail, severity, message, id, incident, test: self.test })
    }
}
