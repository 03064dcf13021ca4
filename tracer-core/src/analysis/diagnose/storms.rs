//! The pause storms on this host's ports. A storm is an incident even when it hurts no disk here.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::Timestamp;

use super::clock::Period;
use super::exports::Exports;
use super::users::User;
use crate::model::{Detail, Interval, Lane, Merge, Nanos, Pause, PauseState};

/// The oldest are forgotten beyond this.
const MAX_STORMS: usize = 1000;

/// A quarantine this long after the last pause was for that storm: a NIC may take seconds to change.
const QUARANTINE_DELAY: Nanos = Nanos::secs(10);

/// One lane, for as long as the watchdog called it a storm.
#[derive(Clone, Debug)]
pub struct Storm {
    pub port: String,
    pub lane: Lane,
    pub start: Timestamp,
    pub end: Timestamp,
    pub ongoing: bool,
    pub quarantined: bool,
    pub pause: Pause,
    /// Those that this host serves through the port.
    pub initiators: BTreeSet<User>,
}

/// Those under way, and those that have ended.
#[derive(Clone, Default)]
pub struct Storms {
    ongoing: BTreeMap<(String, Lane), Storm>,
    ended: VecDeque<Storm>,
}

impl Storms {
    pub fn observe(&mut self, interval: &Interval, period: Period, exports: &Exports) {
        let mut before = std::mem::take(&mut self.ongoing);
        for (port, lanes) in &interval.activity.pause {
            for (&lane, pause) in lanes.iter().filter(|(_, pause)| pause.state == Some(PauseState::Storm)) {
                let key = (port.clone(), lane);
                let mut storm = before.remove(&key).unwrap_or_else(|| Storm {
                    port: port.clone(),
                    lane,
                    start: period.start,
                    end: period.end,
                    ongoing: true,
                    quarantined: false,
                    pause: Pause::default(),
                    initiators: BTreeSet::new(),
                });
                // The state outlasts the pause by the time that the watchdog takes to be sure of the end.
                if pause.happened() {
                    storm.end = period.end;
                }
                storm.pause.merge_from(pause);
                storm.initiators.extend(exports.behind(port).cloned());
                self.ongoing.insert(key, storm);
            }
        }
        self.ended.extend(before.into_values().map(|storm| Storm { ongoing: false, ..storm }));
        self.ended.drain(..self.ended.len().saturating_sub(MAX_STORMS));
        for event in &interval.events {
            let Detail::QuarantineApplied { place, .. } = &event.detail else { continue };
            let mut newest_first = self.ongoing.values_mut().chain(self.ended.iter_mut().rev());
            let is_it = |storm: &&mut Storm| storm.port == place.interface && storm.lane == place.lane();
            if let Some(storm) = newest_first.find(is_it) {
                storm.quarantined |= Nanos::between(storm.end, period.start) <= QUARANTINE_DELAY;
            }
        }
    }

    pub fn forget(&mut self, older_than: Nanos, now: Timestamp) {
        self.ended.retain(|storm| Nanos::between(storm.end, now) < older_than);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Storm> {
        self.ended.iter().chain(self.ongoing.values())
    }
}
