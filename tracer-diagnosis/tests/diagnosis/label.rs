//! The right verdict on a case, and the verdict that was given. Both sets are scored in these terms.

use std::collections::BTreeSet;

use jiff::Timestamp;
use nvmelag_core::analysis::report::CulpritKind;
use nvmelag_core::model::{Cause, Confidence};
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Culprit {
    pub kind: CulpritKind,
    pub name: String,
}

/// One thing that went wrong, as far as an expert could tell from the recorded data. It should be one incident.
#[derive(Clone, Deserialize)]
pub struct Fault {
    pub cause: Cause,
    /// Causes that the data supports just as well.
    #[serde(default)]
    pub alternatives: Vec<Cause>,
    /// It has two causes at once. Either may come first, and the other must be a runner-up.
    #[serde(default)]
    pub second_cause: Option<Cause>,
    pub start: Timestamp,
    pub end: Timestamp,
    /// It begins too gently for its start to be told.
    #[serde(default)]
    pub is_gradual: bool,
    /// It is real, but telling it is a matter of taste: an incident for it is right, and so is none.
    #[serde(default)]
    pub is_optional: bool,
    /// Empty for a storm that hurt no disk.
    pub devices: BTreeSet<String>,
    /// Any of these is right. Empty if the culprit cannot be known.
    #[serde(default)]
    pub culprits: Vec<Culprit>,
}

impl Fault {
    pub fn new(cause: Cause, start: Timestamp, end: Timestamp, devices: BTreeSet<String>) -> Self {
        Self {
            cause,
            alternatives: Vec::new(),
            second_cause: None,
            start,
            end,
            is_gradual: false,
            is_optional: false,
            devices,
            culprits: Vec::new(),
        }
    }

    pub fn or(&mut self, cause: Cause) -> &mut Self {
        self.alternatives.push(cause);
        self
    }

    pub fn blame(&mut self, kind: CulpritKind, names: impl IntoIterator<Item = String>) -> &mut Self {
        self.culprits.extend(names.into_iter().map(|name| Culprit { kind, name }));
        self
    }
}

/// An incident, as diagnosis told it.
#[derive(Clone)]
pub struct Told {
    pub cause: Cause,
    pub confidence: Confidence,
    /// With the runners-up.
    pub causes: Vec<Cause>,
    pub start: Timestamp,
    pub end: Timestamp,
    pub devices: BTreeSet<String>,
    pub culprit: Option<Culprit>,
}
