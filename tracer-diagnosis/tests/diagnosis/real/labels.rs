//! What is known about real recordings. One that has no label is taken to be healthy.

use std::ops::Range;

use nvmelag_core::model::Cause;
use serde::Deserialize;

/// Something that went wrong, in seconds from the start of a recording.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Event {
    /// The ends of the names of the files that have it.
    pub files: Vec<String>,
    pub seconds: Range<u64>,
    pub cause: Cause,
    /// Somebody must be interrupted for it. Otherwise any severity is right, and so is no incident.
    #[serde(default)]
    pub must_warn: bool,
}

/// Recordings that are scored together.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Source {
    pub name: String,
    /// The starts of its files' names. A file belongs to the first source that has it.
    pub files: Vec<String>,
    /// No rule or threshold was chosen by its score.
    pub is_held_out: bool,
    /// Its files are one run, in the order of `files`.
    pub is_joined: bool,
    pub events: Vec<Event>,
}

impl Source {
    pub fn position_of(&self, file: &str) -> Option<usize> {
        self.files.iter().position(|start| file.starts_with(start))
    }

    pub fn events_of(&self, file: &str) -> Vec<Event> {
        let has = |event: &&Event| event.files.iter().any(|end| file.ends_with(end));
        self.events.iter().filter(has).cloned().collect()
    }
}

/// The labels of the published recordings that the manual's figures come from.
pub const PUBLISHED: &str = include_str!("labels.json");
