//! The host and the tracer, as they were when observing began.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use super::{Device, Nanos, Neighbour, NicSettings, Objective, Sampled, TraceDetail};

/// What a daemon has learned to be normal, as JSON text. Only `nvmelag-diagnosis` knows its shape.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredBaselines(Option<Arc<str>>);

impl StoredBaselines {
    pub fn from_json(json: String) -> Self {
        Self((json != "[]").then(|| json.into()))
    }

    pub fn json(&self) -> &str {
        self.0.as_deref().unwrap_or("[]")
    }
}

impl Serialize for StoredBaselines {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(self.json())
            .map_err(serde::ser::Error::custom)?
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for StoredBaselines {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::from_json(serde_json::Value::deserialize(deserializer)?.to_string()))
    }
}

/// What holds for a whole run, and so heads its recording.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Setup {
    /// The version of nvmelag that observed.
    pub nvmelag: String,
    pub host: String,
    pub kernel: String,
    /// The kernel's id for this boot. It tells two hosts of one name apart.
    pub boot_id: Option<String>,
    /// Only completions were traced, so stages, stalls and missed requests are unknown.
    pub totals_only: bool,
    /// What was taken only for a part of the time.
    pub sampled: BTreeSet<Sampled>,
    /// What could not be seen, and why.
    pub notes: Vec<String>,
    pub devices: Vec<Arc<Device>>,
    /// By interface.
    pub nics: BTreeMap<String, NicSettings>,
    /// By interface.
    pub neighbours: BTreeMap<String, Neighbour>,
    /// The kernel's bound on how far its clock is off. Unknown if nothing keeps the clock in step.
    pub clock_error: Option<Nanos>,
    /// With their words resolved, so that a recording is judged as its host was.
    pub objectives: Vec<Objective>,
    /// What the daemon knew to be normal, which may go back further than its recording.
    pub baselines: StoredBaselines,
    /// What the daemon had concluded when it wrote the recording: the JSON of a `DaemonVerdict`.
    pub verdict: Option<serde_json::Value>,
    /// It was put together from several runs of the daemon, so the kernel's numbers do not tell its disks apart.
    pub is_joined: bool,
    /// The time from which the user asked the daemon for it. If it begins later, it has a gap.
    pub asked_since: Option<Timestamp>,
}

impl Setup {
    pub fn detail(&self) -> TraceDetail {
        if self.totals_only {
            TraceDetail::Totals
        } else if !self.sampled.contains(&Sampled::Stages) {
            TraceDetail::Full
        } else {
            TraceDetail::Auto
        }
    }
}
