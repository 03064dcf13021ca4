//! The pause storms on this host's ports. A storm is an incident even when it hurts no disk here.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::Timestamp;
use nvmelag_core::model::{Detail, Interval, Lane, Merge, Nanos, Pause, PauseState, RdmaJob};

use crate::measure::{Exports, User};
use crate::params::detect::{MAX_STORMS, QUARANTINE_DELAY};
use crate::time::TimeSpan;
use crate::topology::HostId;

/// One lane, for as long as the watchdog called it a storm.
#[derive(Clone, Debug)]
pub struct Storm {
    pub host: HostId,
    pub port: String,
    pub lane: Lane,
    pub span: TimeSpan,
    /// Its host has timed it. Otherwise `span` is only as fine as the steps of a query.
    pub is_timed: bool,
    pub ongoing: bool,
    pub quarantined: bool,
    /// `None` if only the storm was counted.
    pub pause: Option<Pause>,
    /// Those that the host serves through the port.
    pub initiators: BTreeSet<User>,
    /// Those that are on its lane, or may be.
    pub jobs: BTreeSet<RdmaJob>,
}

/// Those under way, and those that have ended.
#[derive(Clone, Default)]
pub struct Storms {
    ongoing: BTreeMap<(String, Lane), Storm>,
    ended: VecDeque<Storm>,
}

impl Storms {
    pub fn observe(&mut self, interval: &Interval, period: TimeSpan, exports: &Exports) {
        let mut before = std::mem::take(&mut self.ongoing);
        for (port, lanes) in &interval.activity.pause {
            for (&lane, pause) in lanes.iter().filter(|(_, pause)| pause.state == Some(PauseState::Storm)) {
                let key = (port.clone(), lane);
                let mut storm = before.remove(&key).unwrap_or_else(|| Storm {
                    host: HostId::default(),
                    port: port.clone(),
                    lane,
                    span: period,
                    is_timed: true,
                    ongoing: true,
                    quarantined: false,
                    pause: None,
                    initiators: BTreeSet::new(),
                    jobs: BTreeSet::new(),
                });
                // The state outlasts the pause by the time that the watchdog takes to be sure of the end.
                if pause.happened() {
                    storm.span.end = period.end;
                }
                storm.pause.merge_from(&Some(*pause));
                storm.initiators.extend(exports.behind(port).cloned());
                storm.jobs.extend(
                    interval
                        .activity
                        .context
                        .rdma_jobs
                        .iter()
                        .filter(|job| job.may_be_on(port, lane))
                        .cloned(),
                );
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
                storm.quarantined |= Nanos::between(storm.span.end, period.start) <= QUARANTINE_DELAY;
            }
        }
    }

    pub fn forget(&mut self, older_than: Nanos, now: Timestamp) {
        self.ended.retain(|storm| Nanos::between(storm.span.end, now) < older_than);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Storm> {
        self.ended.iter().chain(self.ongoing.values())
    }
}
