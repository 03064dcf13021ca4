//! How each receiver's deliveries have gone.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use enum_map::{Enum, EnumMap};
use nvmelag_linux::threads;

use super::{Delivery, Notice};

/// What a test's sender hears when the test is dropped.
pub const DROPPED: &str = "it was dropped, because too many events are waiting";

/// What became of one delivery to a receiver.
#[derive(Clone, Copy, Enum, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Delivered,
    Failed,
    /// Its queue was full.
    Dropped,
    /// Held back by a cooldown.
    Suppressed,
}

/// One receiver's counts, and its last error.
pub struct DeliveryStats {
    /// Such as `hook:0`.
    pub name: String,
    /// The program, or the URL without its secrets.
    target: String,
    counts: EnumMap<Outcome, AtomicU64>,
    last_error: Mutex<Option<String>>,
}

impl DeliveryStats {
    pub(super) fn new(name: String, target: String) -> Self {
        Self { name, target, counts: EnumMap::default(), last_error: Mutex::default() }
    }

    pub(super) fn count(&self, outcome: Outcome) {
        self.counts[outcome].fetch_add(1, Ordering::Relaxed);
    }

    pub fn counts(&self) -> impl Iterator<Item = (Outcome, u64)> {
        self.counts.iter().map(|(outcome, count)| (outcome, count.load(Ordering::Relaxed)))
    }

    pub(super) fn delivery(&self, error: Option<String>) -> Delivery {
        Delivery { receiver: self.name.clone(), target: self.target.clone(), error }
    }

    /// Counts one attempt, which carried `notices`. A failure is logged once, while it stays the same.
    pub(super) fn record(&self, result: &Result<()>, notices: &[Notice]) {
        let error = result.as_ref().err().map(|error| format!("{error:#}"));
        self.count(if error.is_some() { Outcome::Failed } else { Outcome::Delivered });
        let mut last_error = threads::lock(&self.last_error);
        if *last_error != error {
            match &error {
                Some(error) => log::warn!("{} ({}): {error}", self.name, self.target),
                None => log::info!("{} ({}) works again", self.name, self.target),
            }
            last_error.clone_from(&error);
        }
        for notice in notices {
            notice.report(self.delivery(error.clone()));
        }
    }
}
