//! The figures and the incidents of a trace or a recording.

use std::borrow::Cow;
use std::collections::BTreeSet;

use jiff::Timestamp;
use nvmelag_core::analysis::report::Builder;
use nvmelag_core::model::{Interval, Nanos, Selection, Setup};

use super::diagnosis::{Diagnosis, HostObservations};
use crate::baseline::Baselines;
use crate::incident::Incident;
use crate::measure::MonotonicClock;
use crate::params::host::{LEAST_OVERLAP, MAX_INCIDENTS, WARM_UP_HISTOGRAMS, WARM_UP_INTERVALS};

/// The figures and the incidents of a run. A live trace and a recording take the same way through here.
///
/// A window or a selection of disks chooses what is shown. Diagnosis sees everything all the same.
pub struct Analysis {
    builder: Builder,
    diagnosis: Diagnosis,
    /// The intervals that diagnosis has not seen yet, until there are enough.
    warm_up: Option<Vec<Interval>>,
    clock: MonotonicClock,
    /// From the first interval that is shown to the last, on the clock's time line.
    shown: Option<(Timestamp, Timestamp)>,
}

/// What diagnosis has to say about the part of a run that is shown.
pub struct Conclusion {
    /// Most important first.
    pub incidents: Vec<Incident>,
    /// The disks and served subsystems that did I/O but had nothing to be measured against.
    pub not_judged: Vec<String>,
}

fn catch_up(diagnosis: &mut Diagnosis, intervals: &[Interval]) {
    diagnosis.look_ahead(intervals);
    for interval in intervals {
        diagnosis.observe(interval);
    }
}

impl Analysis {
    pub fn new(mut setup: Setup, selection: Selection) -> Self {
        let mut diagnosis =
            Diagnosis::new(Baselines::from(&std::mem::take(&mut setup.baselines)), setup.p99_objective);
        diagnosis.neighbours.clone_from(&setup.neighbours);
        let builder = Builder::new(setup).selecting(selection);
        Self { builder, diagnosis, warm_up: Some(Vec::new()), clock: MonotonicClock::default(), shown: None }
    }

    /// Takes the next interval, with every disk in it.
    pub fn observe(&mut self, interval: &Interval, is_shown: bool) {
        self.diagnose(interval);
        let period = (interval.length > Nanos::ZERO).then(|| self.clock.place(interval));
        if !is_shown {
            self.builder.pass_over(interval);
            return;
        }
        if let Some(period) = period {
            let first = self.shown.map_or(period.start, |(first, _)| first);
            self.shown = Some((first, period.end));
        }
        self.builder.add(interval);
    }

    fn diagnose(&mut self, interval: &Interval) {
        let Some(held) = &mut self.warm_up else {
            self.diagnosis.observe(interval);
            return;
        };
        held.push(interval.clone());
        // Queues come each second live and in batches from a recording, so their number in the interval
        // must not decide: both have to give the same verdict.
        let devices = interval.activity.devices.values();
        let size: usize =
            devices.map(|activity| 1 + activity.device.hardware_queues.unwrap_or(0) as usize / 4).sum();
        let count = held.iter().filter(|interval| interval.length > Nanos::ZERO).count();
        if interval.length > Nanos::ZERO && (count >= WARM_UP_INTERVALS || count * size >= WARM_UP_HISTOGRAMS)
        {
            catch_up(&mut self.diagnosis, held);
            self.warm_up = None;
        }
    }

    /// The figures of what is shown.
    pub fn builder(&self) -> &Builder {
        &self.builder
    }

    /// The disks and targets that are shown.
    pub fn selection(&self) -> &Selection {
        self.builder.selection()
    }

    fn is_shown(&self, incident: &Incident) -> bool {
        let Some((first, last)) = self.shown else { return false };
        let is_in_window = (incident.ongoing || incident.end > LEAST_OVERLAP.after(first))
            && LEAST_OVERLAP.after(incident.start) < last;
        let is_on_selected_port = |name: &String| {
            self.builder.totals().devices.values().any(|activity| activity.device.ports.contains(name))
                || self.builder.served().any(|(_, target)| target.initiator.ports.contains(name))
        };
        let is_selected = self.selection().is_everything()
            || incident.affected.iter().any(|each| self.selection().contains(&each.device))
            || incident.affected.is_empty()
                && incident.culprit.as_ref().is_some_and(|culprit| is_on_selected_port(&culprit.name));
        is_in_window && is_selected
    }

    /// Diagnosis, once it has also seen the intervals that are held back.
    fn caught_up(&self) -> Cow<'_, Diagnosis> {
        let mut diagnosis = Cow::Borrowed(&self.diagnosis);
        if let Some(held) = &self.warm_up {
            catch_up(diagnosis.to_mut(), held);
        }
        diagnosis
    }

    /// See [`Diagnosis::is_troubled`].
    pub fn is_troubled(&self, wait_needs_probes: bool) -> bool {
        self.caught_up().is_troubled(wait_needs_probes)
    }

    /// See [`Diagnosis::controllers_in_incident`].
    pub fn controllers_in_incident(&self) -> BTreeSet<String> {
        self.caught_up().controllers_in_incident()
    }

    /// Of the whole run, whatever is shown.
    pub(crate) fn observations(&self) -> HostObservations {
        self.caught_up().observations()
    }

    pub fn conclusion(&self) -> Conclusion {
        let diagnosis = self.caught_up();
        let mut incidents = diagnosis.incidents_where(|incident| self.is_shown(incident));
        incidents.truncate(MAX_INCIDENTS);

        let mut judged = diagnosis.judged();
        judged
            .extend(incidents.iter().flat_map(|incident| &incident.affected).map(|each| &*each.device.name));
        let busy = self
            .builder
            .totals()
            .devices
            .values()
            .filter(|activity| activity.ops.values().any(|op| op.total.count() > 0));
        // A subsystem that this host also uses is judged through its paths.
        let used: BTreeSet<&String> =
            self.builder.totals().devices.values().filter_map(|disk| disk.device.nqn.as_ref()).collect();
        let served = self.builder.served().filter(|(_, target)| target.total().count() > 0);
        let subsystems: BTreeSet<&String> = served.map(|(_, target)| &target.nqn).collect();
        let not_judged = busy
            .map(|activity| &activity.device.name)
            .chain(subsystems.into_iter().filter(|nqn| !used.contains(nqn)))
            .filter(|name| !judged.contains(name.as_str()))
            .cloned()
            .collect();
        Conclusion { incidents, not_judged }
    }

    /// Those that touch what is shown, most important first.
    pub fn incidents(&self) -> Vec<Incident> {
        self.conclusion().incidents
    }
}
