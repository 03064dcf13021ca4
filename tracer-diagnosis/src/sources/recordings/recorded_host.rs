//! What is kept of one recording in order to join it with others.

use std::collections::BTreeMap;

use nvmelag_core::model::{Nanos, Neighbour, Selection};
use nvmelag_core::order::OrderBy;

use super::clock_reading::ClockReading;
use super::traffic::TrafficHistory;
use crate::params::recordings::FINDINGS_KEPT;
use crate::sources::host::{Analysis, HostObservations};
use crate::time::later_by;

/// All that is kept of one recording, whatever part of it is shown.
#[derive(Clone)]
pub struct RecordedHost {
    pub(super) host: String,
    pub(super) boot_id: Option<String>,
    pub(super) clock_error: Option<Nanos>,
    /// Known only of a snapshot that was fetched for this report.
    pub clock_reading: Option<ClockReading>,
    pub(super) neighbours: BTreeMap<String, Neighbour>,
    /// With what it has learned of this host's targets.
    pub(super) selection: Selection,
    pub(super) traffic: TrafficHistory,
    pub(super) observed: HostObservations,
}

impl RecordedHost {
    /// Both must have seen every interval.
    pub fn new(analysis: &Analysis, traffic: TrafficHistory) -> Self {
        let setup = analysis.builder().setup();
        let mut observed = analysis.observations();
        observed.findings.order_by(|a, b| b.lost_time.total_cmp(&a.lost_time));
        observed.findings.truncate(FINDINGS_KEPT);
        Self {
            host: setup.host.clone(),
            boot_id: setup.boot_id.clone(),
            clock_error: setup.clock_error,
            clock_reading: None,
            neighbours: setup.neighbours.clone(),
            selection: analysis.selection().clone(),
            traffic,
            observed,
        }
    }

    /// Makes all its times this many seconds later.
    pub(super) fn move_by(&mut self, seconds: f64) {
        self.traffic.move_by(seconds);
        let HostObservations { findings, storms, health } = &mut self.observed;
        findings.iter_mut().for_each(|each| each.change_times(|time| later_by(time, seconds)));
        storms.iter_mut().for_each(|storm| storm.span = storm.span.later_by(seconds));
        health.values_mut().for_each(|health| health.spans.change(|span| span.later_by(seconds)));
    }
}
