//! Whether ECN slows senders before PFC has to stop them. Findings and `check` share these rules.

use crate::model::{Counter, Tally};

/// Healthy ports pause for hundredths of a percent of the time.
const NOTABLE_PAUSE: f64 = 0.01;
const LIGHT_LOAD: f64 = 0.1;
/// Fewer marks than this may be the edge of the window, or one stray burst.
const NOTABLE_MARKS: u64 = 100;

/// What a port did over a window. A rule gives `None` if its counters are missing.
pub struct Feedback<'a> {
    pub counters: &'a Tally<Counter>,
    /// The share of the time for which its most paused priority was paused.
    pub paused: Option<f64>,
    /// The share of the link's speed at which it received.
    pub load: Option<f64>,
}

pub const LATE_MARKING: &str =
    "ECN marking starts too late: on the switch, lower K-min for this priority and keep Xoff where it is.";
pub const EARLY_MARKING: &str =
    "ECN marking starts too early and costs throughput: on the switch, raise K-min.";
pub const NO_NOTIFICATION: &str =
    "Senders are not told of the marks: turn on the notification point (CNP sending) on this NIC.";

impl Feedback<'_> {
    fn get(&self, counter: Counter) -> Option<u64> {
        self.counters.get(&counter).copied()
    }

    /// A receiver sees the marks; a sender sees only the CNPs that they cause.
    pub fn pauses_without_marks(&self) -> Option<bool> {
        let marks = self.get(Counter::EcnMarked)?.saturating_add(self.get(Counter::CnpReceived).unwrap_or(0));
        Some(self.paused? >= NOTABLE_PAUSE && marks == 0)
    }

    pub fn marks_under_light_load(&self) -> Option<bool> {
        let (marks, load) = (self.get(Counter::EcnMarked)?, self.load?);
        Some(marks >= NOTABLE_MARKS && load < LIGHT_LOAD && self.paused.unwrap_or(0.0) < NOTABLE_PAUSE)
    }

    pub fn marks_without_cnps(&self) -> Option<bool> {
        let (marks, sent) = (self.get(Counter::EcnMarked)?, self.get(Counter::CnpSent)?);
        Some(marks >= NOTABLE_MARKS && sent == 0)
    }

    /// Each rule that applies.
    pub fn faults(&self) -> impl Iterator<Item = Marking> + use<> {
        let rules = [
            (self.pauses_without_marks(), Marking::Late),
            (self.marks_under_light_load(), Marking::Early),
            (self.marks_without_cnps(), Marking::WithoutNotification),
        ];
        rules.into_iter().filter(|(applies, _)| *applies == Some(true)).map(|(_, fault)| fault)
    }
}

/// A way in which ECN fails to do its job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Marking {
    Late,
    Early,
    WithoutNotification,
}

impl Marking {
    /// The same as `check` gives.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Late => LATE_MARKING,
            Self::Early => EARLY_MARKING,
            Self::WithoutNotification => NO_NOTIFICATION,
        }
    }
}
