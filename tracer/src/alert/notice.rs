//! An event on its way out, and the word that comes back about a test.

use std::collections::BTreeMap;
use std::sync::mpsc::Sender;

use nvmelag_core::model::{Event, Moment};
use nvmelag_linux::clock;
use serde::{Deserialize, Serialize};

use super::next_step;
use crate::config::Config;

/// An event as the outside sees it.
#[derive(Clone, Serialize)]
pub struct Notice {
    pub(super) version: u32,
    pub(super) host: String,
    #[serde(flatten)]
    pub event: Event,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) labels: BTreeMap<String, String>,
    /// What its reader should do first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_step: Option<String>,
    /// A silence keeps it from the receivers.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub silenced: bool,
    /// Another host's storm has caused it, or a storm of which another event tells.
    #[serde(skip)]
    pub follows_from_storm: bool,
    #[serde(skip)]
    pub made_at: Moment,
    /// Whoever waits to hear how each delivery went.
    #[serde(skip)]
    pub reply_to: Option<Sender<Delivery>>,
}

impl Notice {
    pub fn new(event: Event, config: &Config) -> Self {
        Self {
            version: 1,
            host: config.host.clone(),
            next_step: next_step::of(&event, None),
            silenced: false,
            follows_from_storm: false,
            event,
            labels: config.labels.clone(),
            made_at: clock::moment(),
            reply_to: None,
        }
    }

    /// With the advice of its incident.
    pub fn advising(self, advice: Option<&str>) -> Self {
        Self { next_step: next_step::of(&self.event, advice), ..self }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("an event has only string keys")
    }

    /// Tells the sender of a test, if that still waits.
    pub(super) fn report(&self, delivery: Delivery) {
        if let Some(reply_to) = &self.reply_to {
            let _ = reply_to.send(delivery);
        }
    }
}

impl AsRef<Event> for Notice {
    fn as_ref(&self) -> &Event {
        &self.event
    }
}

/// How a test went for one receiver.
#[derive(Serialize, Deserialize)]
pub struct Delivery {
    pub receiver: String,
    pub target: String,
    pub error: Option<String>,
}
