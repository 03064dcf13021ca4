//! The figures and the incidents of a trace or a recording.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nvmelag_core::analysis::report::{Builder, DaemonVerdict, Verdict};
use nvmelag_core::model::{Device, Interval, Nanos, Selection, Setup};
use nvmelag_core::order::IntoOrdered;

use super::diagnosis::{Diagnosis, HostObservations};
use crate::baseline::Baselines;
use crate::incident::Incident;
use crate::measure::MonotonicClock;
use crate::params::host::{MAX_INCIDENTS, WARM_UP_HISTOGRAMS, WARM_UP_INTERVALS};
use crate::time::{TimeSpan, later_by};

/// The figures and the incidents of a run. A live trace and a recording take the same way through here.
///
/// A window or a selection of disks chooses what is shown. Diagnosis sees everything all the same.
pub struct Analysis {
    builder: Builder,
    diagnosed: Diagnosed,
    /// The intervals that diagnosis has not seen yet, until there are enough, and whether each is shown.
    warm_up: Option<(Vec<Interval>, Vec<bool>)>,
    /// If it is a daemon's recording, which this release can read.
    daemon_verdict: Option<DaemonVerdict>,
    clock: MonotonicClock,
    /// From the first interval that is shown to the last, on the clock's time line.
    shown: Option<(Timestamp, Timestamp)>,
    /// The end of the last interval, on that line.
    end: Timestamp,
}

/// What diagnosis has to say about the part of a run that is shown.
pub struct Conclusion {
    /// Most important first.
    pub incidents: Vec<Incident>,
    /// The disks and served subsystems that did I/O but had nothing to be measured against.
    pub not_judged: Vec<String>,
    /// By name: the mean share of its learned maximum that each disk delivered, while that was known.
    pub utilization: BTreeMap<String, f64>,
    /// The same in the last interval.
    pub latest_utilization: BTreeMap<String, f64>,
}

/// Diagnosis, with the sums that are taken from it.
#[derive(Clone)]
struct Diagnosed {
    diagnosis: Diagnosis,
    utilization: MeanUtilization,
}

/// By name: the seconds of work at a disk's learned maximum, and the seconds in which that was known.
#[derive(Clone, Default)]
struct MeanUtilization(BTreeMap<String, (f64, f64)>);

impl MeanUtilization {
    fn add(&mut self, shares: BTreeMap<&str, f64>, length: Nanos) {
        for (name, share) in shares.into_iter().filter(|_| length > Nanos::ZERO) {
            let (used, known) = self.0.entry(name.to_owned()).or_default();
            *used += share * length.seconds();
            *known += length.seconds();
        }
    }

    fn means(&self) -> BTreeMap<String, f64> {
        self.0.iter().map(|(name, (used, known))| (name.clone(), used / known)).into_map()
    }
}

impl Diagnosed {
    fn observe(&mut self, interval: &Interval, is_shown: bool) {
        self.diagnosis.observe(interval);
        if is_shown {
            self.utilization.add(self.diagnosis.utilization(), interval.length);
        }
    }

    fn catch_up(&mut self, intervals: &[Interval], are_shown: &[bool]) {
        self.diagnosis.look_ahead(intervals);
        for (interval, &is_shown) in intervals.iter().zip(are_shown) {
            self.observe(interval, is_shown);
        }
    }
}

fn reaches_into((first, last): (Timestamp, Timestamp), span: TimeSpan, is_ongoing: bool) -> bool {
    let least = TimeSpan { start: first, end: last }.least_overlap();
    (is_ongoing || span.end > least.after(first)) && least.after(span.start) < last
}

impl Analysis {
    pub fn new(mut setup: Setup, selection: Selection) -> Self {
        let mut diagnosis = Diagnosis::new(Baselines::from(&std::mem::take(&mut setup.baselines)));
        diagnosis.objectives.set(&setup.objectives);
        diagnosis.neighbours.clone_from(&setup.neighbours);
        Self {
            diagnosed: Diagnosed { diagnosis, utilization: MeanUtilization::default() },
            warm_up: Some(Default::default()),
            daemon_verdict: setup.verdict.take().and_then(|json| serde_json::from_value(json).ok()),
            builder: Builder::new(setup).selecting(selection),
            clock: MonotonicClock::default(),
            shown: None,
            end: Timestamp::default(),
        }
    }

    /// Takes the next interval, with every disk in it.
    pub fn observe(&mut self, interval: &Interval, is_shown: bool) {
        self.diagnose(interval, is_shown);
        let period = (interval.length > Nanos::ZERO).then(|| self.clock.place(interval));
        self.end = period.map_or(self.end, |period| period.end);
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

    fn diagnose(&mut self, interval: &Interval, is_shown: bool) {
        let Some((held, are_shown)) = &mut self.warm_up else {
            self.diagnosed.observe(interval, is_shown);
            return;
        };
        held.push(interval.clone());
        are_shown.push(is_shown);
        // Queues come each second live and in batches from a recording, so their number in the interval
        // must not decide: both have to give the same verdict.
        let devices = interval.activity.devices.values();
        let size: usize =
            devices.map(|activity| 1 + activity.device.hardware_queues.unwrap_or(0) as usize / 4).sum();
        let count = held.iter().filter(|interval| interval.length > Nanos::ZERO).count();
        if interval.length > Nanos::ZERO && (count >= WARM_UP_INTERVALS || count * size >= WARM_UP_HISTOGRAMS)
        {
            self.diagnosed.catch_up(held, are_shown);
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

    fn shows_port(&self, name: &String) -> bool {
        self.builder.totals().devices.values().any(|activity| activity.device.ports.contains(name))
            || self.builder.served().any(|(_, target)| target.initiator.ports.contains(name))
    }

    fn is_shown(&self, incident: &Incident) -> bool {
        let is_selected = self.selection().is_everything()
            || incident.affected.iter().any(|each| self.selection().contains(&each.device))
            || self.builder.totals().each_volume().any(|volume| {
                incident.affected.iter().any(|each| each.device.name == volume.description.volume.name)
            })
            || incident.affected.is_empty()
                && incident.culprit.as_ref().is_some_and(|culprit| self.shows_port(&culprit.name));
        is_selected && self.shown.is_some_and(|shown| reaches_into(shown, incident.span(), incident.ongoing))
    }

    fn wall_time(&self, time: Timestamp) -> Timestamp {
        self.clock.to_wall_clock(time)(time)
    }

    /// All that the daemon had concluded, if this is its recording, dated as the recording's intervals are.
    pub fn daemon_verdict(&self) -> Option<DaemonVerdict> {
        let mut dated = self.daemon_verdict.clone()?;
        if dated.is_clock_stepped {
            let lead = self.end.duration_since(dated.until).as_secs_f64();
            let Verdict { incidents, findings, .. } = &mut dated.verdict;
            let spans = incidents.iter_mut().map(|each| (&mut each.start, &mut each.end));
            for (start, end) in spans.chain(findings.iter_mut().map(|each| (&mut each.start, &mut each.end)))
            {
                let date = self.clock.to_wall_clock(later_by(*start, lead));
                (*start, *end) = (date(later_by(*start, lead)), date(later_by(*end, lead)));
            }
            dated.since = self.wall_time(later_by(dated.since, lead));
        }
        Some(dated)
    }

    /// Keeps of a [`Self::daemon_verdict`] what touches the time and the disks that are shown.
    pub fn narrow(&self, verdict: &mut Verdict) {
        let disks = self.builder.totals().devices.values();
        let disks: BTreeSet<&str> = disks.map(|activity| &*activity.device.name).into_set();
        let shows = |name: &str| disks.contains(name) || self.selection().contains(&Device::named(name));
        let shown = self.shown.map(|(first, last)| (self.wall_time(first), self.wall_time(last)));
        let mut room = 0..MAX_INCIDENTS;
        verdict.retain(|incident| {
            let is_selected = self.selection().is_everything()
                || incident.affected.iter().any(|each| shows(&each.device))
                || incident.affected.is_empty()
                    && incident.culprit.as_ref().is_some_and(|culprit| self.shows_port(&culprit.name));
            let span = TimeSpan { start: incident.start, end: incident.end };
            is_selected
                && shown.is_some_and(|shown| reaches_into(shown, span, incident.ongoing))
                && room.next().is_some()
        });
        verdict.findings.retain(|finding| shows(&finding.device));
    }

    /// Diagnosis, once it has also seen the intervals that are held back.
    fn caught_up(&self) -> Cow<'_, Diagnosed> {
        let mut diagnosed = Cow::Borrowed(&self.diagnosed);
        if let Some((held, are_shown)) = &self.warm_up {
            diagnosed.to_mut().catch_up(held, are_shown);
        }
        diagnosed
    }

    /// See [`Diagnosis::is_troubled`].
    pub fn is_troubled(&self, wait_needs_probes: bool) -> bool {
        self.caught_up().diagnosis.is_troubled(wait_needs_probes)
    }

    /// See [`Diagnosis::has_io_pressure`].
    pub fn has_io_pressure(&self) -> bool {
        self.caught_up().diagnosis.has_io_pressure()
    }

    /// See [`Diagnosis::controllers_in_incident`].
    pub fn controllers_in_incident(&self) -> BTreeSet<String> {
        self.caught_up().diagnosis.controllers_in_incident()
    }

    /// Of the whole run, whatever is shown.
    pub(crate) fn observations(&self) -> HostObservations {
        self.caught_up().diagnosis.observations()
    }

    pub fn conclusion(&self) -> Conclusion {
        let diagnosed = self.caught_up();
        let diagnosis = &diagnosed.diagnosis;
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
            self.builder.totals().devices.values().filter_map(|disk| disk.device.nqn.as_ref()).into_set();
        let served = self.builder.served().filter(|(_, target)| target.total().count() > 0);
        let subsystems: BTreeSet<&String> = served.map(|(_, target)| &target.nqn).into_set();
        let not_judged = busy
            .map(|activity| &activity.device.name)
            .chain(subsystems.into_iter().filter(|nqn| !used.contains(nqn)))
            .filter(|name| !judged.contains(name.as_str()))
            .cloned()
            .collect();
        let latest = diagnosis.utilization().into_iter().map(|(name, share)| (name.to_owned(), share));
        Conclusion {
            incidents,
            not_judged,
            utilization: diagnosed.utilization.means(),
            latest_utilization: latest.into_map(),
        }
    }

    /// Those that touch what is shown, most important first.
    pub fn incidents(&self) -> Vec<Incident> {
        self.conclusion().incidents
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn utilization_is_the_mean_of_the_time_in_which_it_was_known() {
        let mut sums = MeanUtilization::default();
        sums.add([("a", 1.0)].into(), Nanos::secs(1));
        sums.add([("a", 0.5), ("b", 0.25)].into(), Nanos::secs(4));
        sums.add([("c", 0.5)].into(), Nanos::ZERO);
        assert_eq!(sums.means(), [("a".into(), 0.6), ("b".into(), 0.25)].into());
    }

    #[test]
    fn a_window_of_any_length_shows_an_incident_that_fills_it_but_none_that_only_touches_it() {
        let at = |millis| Timestamp::from_millisecond(millis).unwrap();
        for length in [1, 40, 50, 1000] {
            let is_shown = |start, end| {
                reaches_into((at(0), at(length)), TimeSpan { start: at(start), end: at(end) }, false)
            };
            assert!(is_shown(0, length), "{length}");
            assert!(!is_shown(-1000, length / 25) && !is_shown(length - length / 25, 2000), "{length}");
        }
    }
}
