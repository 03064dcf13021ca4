//! Follows one device, and cuts its time into calm stretches and episodes.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use nvmelag_core::model::{AWAIT_RECOVERY, Device, Nanos, Reason};

use super::admin::AdminCommands;
use super::detector::{Detector, Reading};
use super::episode::{Episode, TroubledInterval};
use super::faults::FaultDetector;
use super::harm::{Harm, Slowdown};
use super::judged::{JudgedSeries, judged};
use super::queues::QueueTotals;
use super::recovery::Recovery;
use super::saturation::{SaturationTest, utilization};
use super::step::StepFinder;
use super::wake_ups::WakeUps;
use crate::baseline::{Baseline, Identity, Reference};
use crate::measure::{DeviceWindow, Metric, Series, is_stall};
use crate::params::detect::{
    CUT_OFF_WITHIN, IDLE_AFTER, MAX_UNDECIDED, MOST_HARM, NEW_NORMAL_AFTER, NOTABLE_PAUSE, VISIBLE_SHIFT,
    VISIBLE_TAIL,
};
use crate::time::{RecentSpans, TimeSpan};
use crate::topology::{Delay, DeviceHealth};

/// All that diagnosis remembers of one device.
#[derive(Clone)]
#[expect(clippy::struct_excessive_bools, reason = "they are separate facts")]
pub struct Tracker {
    pub device: Arc<Device>,
    /// It is a namespace that this host serves.
    pub is_target: bool,
    pub identity: Identity,
    pub baseline: Baseline,
    pub episode: Option<Episode>,
    /// Since when it has been slow or failing, and not only stopped, without being seen to recover.
    pub spike_since: Option<Timestamp>,
    /// When it was busy and as quick as ever.
    pub fine: RecentSpans,
    /// When a queue of it was full.
    pub full: RecentSpans,
    pub deepest_queue: f64,
    /// The share of its learned maximum that it delivered in the last interval.
    pub utilization: Option<f64>,
    pub queues: QueueTotals,
    pub wake_ups: WakeUps,
    /// From its first to its last interval with requests.
    pub busy: Option<(Timestamp, Timestamp)>,
    /// Some series has been measured against its normal.
    pub is_judged: bool,
    /// Its latency has been accepted since the last interval.
    is_newly_accepted: bool,
    was_reachable: bool,
    nearly_misses_objective: bool,
    /// Of the last two intervals.
    depths: [f64; 2],
    detectors: BTreeMap<Series, Detector>,
    faults: FaultDetector,
    saturation: SaturationTest,
    harm: Harm,
    steps: StepFinder,
    /// From an episode's start until the device is seen to be well, or the wait for that runs out.
    recovery: Option<Recovery>,
    admin_commands: AdminCommands,
    /// Learning these at once would teach the baseline the first seconds of each fault.
    undecided: VecDeque<TroubledInterval>,
}

impl Tracker {
    pub fn new(first: &DeviceWindow, identity: Identity, baseline: Baseline) -> Self {
        Self {
            device: first.device.clone(),
            is_target: first.is_target,
            deepest_queue: 0.0,
            utilization: None,
            identity,
            baseline,
            episode: None,
            spike_since: None,
            fine: RecentSpans::default(),
            full: RecentSpans::default(),
            queues: QueueTotals::default(),
            wake_ups: WakeUps::default(),
            busy: None,
            is_judged: false,
            is_newly_accepted: false,
            was_reachable: false,
            nearly_misses_objective: false,
            depths: [0.0; 2],
            detectors: BTreeMap::new(),
            faults: FaultDetector::default(),
            saturation: SaturationTest::default(),
            harm: Harm::default(),
            steps: StepFinder::default(),
            recovery: None,
            admin_commands: AdminCommands::default(),
            undecided: VecDeque::new(),
        }
    }

    /// Gives the episode that has closed, and the reason if the trouble has ended. That may come much later.
    pub fn observe(&mut self, mut window: DeviceWindow) -> (Option<Episode>, Option<Reason>) {
        self.device.clone_from(&window.device);
        // A standby path that never took I/O says nothing about its namespace.
        self.was_reachable |= !window.is_pathless;
        window.is_pathless &= self.was_reachable;
        let silence = self.busy.map(|(_, last)| Nanos::between(last, window.start));
        window.follows_silence = silence.is_some_and(|silence| silence >= window.length.times(0.5));
        window.depth_before = self.depths[0].max(self.depths[1]);
        self.depths = [self.depths[1], window.depth()];
        if !window.series.is_empty() {
            self.busy = Some((self.busy.map_or(window.start, |(first, _)| first), window.end));
        }
        if window.full_intervals > 0 {
            self.full.add(window.start, window.end);
            self.deepest_queue = self.deepest_queue.max(window.peak_queue_depth);
        }

        self.queues.pass(&window, self.episode.is_some());
        let at_onset = self.episode.as_mut().and_then(|episode| episode.admin_command.as_mut());
        self.admin_commands.observe(&window, at_onset);
        if self.episode.is_some() {
            self.admin_commands.ignore_until(window.start);
        }

        let mut faults = self.faults.observe(&window);
        self.is_judged |= window.objectives.is_judged;
        self.nearly_misses_objective = window.objectives.is_nearly_missed;
        // Commands that do not arrive leave no other trace.
        let was_busy = self.episode.is_some() || silence.is_some_and(|silence| silence <= CUT_OFF_WITHIN);
        faults.is_stopped |= self.is_target && was_busy && window.is_in_storm() && window.series.is_empty();
        if !faults.any() {
            self.wake_ups.set_aside(&mut window, &mut self.baseline);
        }
        let mut judged = judged(&window, &self.baseline);
        let so_far = self.episode.as_ref().and_then(Episode::saturated_series);
        let saturated = self.saturation.observe(&judged, &self.baseline, so_far);
        if let Some(saturated) = saturated {
            saturated.withdraw_allowance(&mut judged);
        }
        let readings = self.read(&window, &judged);
        let slowdown = Slowdown::of(&judged, saturated, faults.is_deep_queue, window.seconds());
        faults.is_overrun = faults.is_deep_queue && (judged.is_empty() || slowdown.level >= MOST_HARM);
        let is_harmful = self.harm.add(slowdown, window.seconds());
        let saturated = saturated.map(|saturated| saturated.series);
        if let Some(each) = judged.iter().find(|each| Some(each.series) == saturated && saturated == so_far) {
            self.baseline.learn_saturated(each.series, &each.sample);
        }
        self.utilization = utilization(&window, &self.baseline);
        let degraded_for = readings.iter().filter_map(|(.., reading)| reading.degraded_for).max();
        let is_fine = !readings.is_empty() && readings.iter().all(|(.., reading)| reading.is_clearly_fine);
        if is_fine && !faults.any() {
            self.fine.add(window.start, window.end);
        }
        let is_slow_request = |series: &Series| {
            faults.needs_no_alarm() && window.series[series].slowest(1).is_some_and(is_stall)
        };
        let raised = readings
            .into_iter()
            .filter(|(series, _, reading)| reading.is_raised || is_slow_request(series))
            .collect();
        let newest = TroubledInterval { window, raised, faults, slowdown, is_harmful, saturated };

        let mut before_step = None;
        if faults.any() || degraded_for.is_some() {
            self.recovery.get_or_insert_default().interrupt(self.episode.is_none());
            before_step = self.extend_episode(&newest, degraded_for.unwrap_or(1));
        } else {
            self.note_calm(&newest);
            self.undecided.push_back(newest);
        }
        let (closed, reason) = self.end_what_is_due();
        if self.episode.is_none() {
            let suspicion = self.detectors.values().map(Detector::suspicion).max().unwrap_or(0);
            self.learn_all_but(suspicion.min(MAX_UNDECIDED));
        }
        (before_step.or(closed), reason)
    }

    /// Ends its episode with the next interval, and learns its normal anew.
    pub fn accept(&mut self, time: Timestamp) {
        self.baseline.accepted = Some(time);
        self.is_newly_accepted = true;
    }

    fn note_calm(&mut self, newest: &TroubledInterval) {
        let Some(recovery) = &mut self.recovery else { return };
        if let Some(episode) = &mut self.episode {
            if episode.calm == 0 {
                recovery.begin(episode);
            }
            episode.calm += 1;
        }
        recovery.observe(&newest.window, |series| newest.raised.iter().any(|(raised, ..)| *raised == series));
    }

    /// Its name, and those of what is judged through it: its subsystem and its dm-multipath device.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&*self.device.name)
            .chain(self.device.nqn.as_deref())
            .chain(self.device.member_of.as_deref())
    }

    /// Whether it is in an episode, or the last interval has brought it near to one. Lasting saturation is none.
    pub fn is_troubled(&self) -> bool {
        let mut raised = self.undecided.back().into_iter().flat_map(|last| &last.raised);
        let is_only_busy =
            |episode: &Episode| episode.length() >= IDLE_AFTER && episode.saturated_series().is_some();
        self.episode.as_ref().is_some_and(|episode| !is_only_busy(episode))
            || self.nearly_misses_objective
            || raised.any(|(series, ..)| self.detectors[series].is_near_alarm())
    }

    /// `None` without a baseline.
    pub fn health(&self) -> Option<DeviceHealth> {
        let normals = self.baseline.main_references().map(|(_, normal)| (normal.p50, normal.p99));
        let (p50, p99) = normals.reduce(|a, b| (a.0.min(b.0), a.1.min(b.1)))?;
        let (visible_shift, visible_tail) = (p50.times(VISIBLE_SHIFT), p99.times(VISIBLE_TAIL));
        Some(DeviceHealth { spans: self.fine.clone(), visible_shift, visible_tail })
    }

    /// See [`DeviceHealth::rules_out`].
    pub fn rules_out(&self, delay: Delay, span: TimeSpan) -> bool {
        self.fine.coverage(span) > 0.0 && self.health().is_some_and(|health| health.rules_out(delay, span))
    }

    /// Whether it has had requests of late.
    pub fn is_busy_at(&self, now: Timestamp) -> bool {
        self.busy.is_some_and(|(_, last)| Nanos::between(last, now) < IDLE_AFTER)
    }

    /// Whether what its last requests showed is still taken to hold.
    pub fn was_busy_lately(&self, now: Timestamp) -> bool {
        self.busy.is_some_and(|(_, last)| Nanos::between(last, now) < AWAIT_RECOVERY)
    }

    /// A reading of each series that is judged.
    fn read(&mut self, window: &DeviceWindow, judged: &[JudgedSeries]) -> Vec<(Series, Reference, Reading)> {
        let is_newly_paused = window.pause.iter().any(|(&place, pause)| {
            window
                .paused_share(pause)
                .is_some_and(|share| share >= self.baseline.usual(Metric::Paused(place)) + NOTABLE_PAUSE)
        });
        for (series, detector) in &mut self.detectors {
            if !judged.iter().any(|each| each.series == *series) {
                detector.pass();
            }
        }
        self.is_judged |= !judged.is_empty();
        let read = |each: &JudgedSeries| {
            (
                each.series,
                each.normal,
                self.detectors.entry(each.series).or_default().observe(each, is_newly_paused),
            )
        };
        judged.iter().map(read).collect()
    }

    fn learn_all_but(&mut self, newest: usize) {
        let settled = self.undecided.len().saturating_sub(newest);
        for TroubledInterval { window, raised, .. } in self.undecided.drain(..settled) {
            // A few requests that are still slow must not become the normal of their light load.
            let is_awaited = |series| self.recovery.as_ref().is_some_and(|recovery| recovery.awaits(series));
            if !raised.iter().any(|(series, ..)| is_awaited(*series)) {
                self.baseline.learn(&window);
            }
        }
    }

    /// Adds the newest interval, and those of the last `intervals` that led up to it. Gives the episode that a
    /// step has closed.
    fn extend_episode(&mut self, newest: &TroubledInterval, intervals: usize) -> Option<Episode> {
        let is_new = self.episode.is_none();
        if is_new {
            self.learn_all_but(intervals - 1);
            self.steps = StepFinder::default();
        }
        let is_stopped = newest.faults.is_stopped;
        let led_up = |earlier: &TroubledInterval| {
            earlier.raised.iter().any(|(raised, ..)| newest.degraded().any(|(series, ..)| series == raised))
        };
        let earlier: Vec<TroubledInterval> = self.undecided.drain(..).filter(led_up).collect();
        let first = &earlier.first().unwrap_or(newest).window;
        let episode = self.episode.get_or_insert_with(|| Episode::new(first, self.baseline.usual_metrics()));
        let mut before_step = None;
        for each in earlier.iter().chain([newest]) {
            match before_step.is_none().then(|| self.steps.observe(episode, each)).flatten() {
                Some((before, after)) => {
                    // What led up to the step is no trouble, unless it was one by itself.
                    before_step = Some(before).filter(|before| !before.degraded.is_empty());
                    *episode = after;
                    if before_step.as_ref().is_some_and(|before| before.is_step) {
                        self.harm = Harm::default();
                    }
                }
                None => episode.add_troubled(each),
            }
        }
        if is_new {
            episode.admin_command = self.admin_commands.at_onset(episode.start);
        }
        if self.spike_since.is_some() || !is_stopped {
            self.spike_since = Some(self.spike_since.map_or(episode.start, |since| since.min(episode.start)));
        }
        before_step
    }

    fn end_what_is_due(&mut self) -> (Option<Episode>, Option<Reason>) {
        let is_new_normal =
            |episode: &Episode| !episode.degraded.is_empty() && episode.length() >= NEW_NORMAL_AFTER;
        let is_accepted = std::mem::take(&mut self.is_newly_accepted);
        let closed =
            self.episode.take_if(|episode| episode.is_over() || is_new_normal(episode) || is_accepted);
        if closed.is_some() || is_accepted {
            self.detectors.values_mut().for_each(Detector::reset);
        }
        let reason = if is_accepted {
            self.baseline.start_again();
            self.harm = Harm::default();
            self.undecided.clear();
            self.recovery.is_some().then_some(Reason::Operator)
        } else if closed.as_ref().is_some_and(is_new_normal) {
            self.baseline.start_again();
            Some(Reason::NewNormal)
        } else {
            self.recovery.as_ref().filter(|_| self.episode.is_none()).and_then(Recovery::outcome)
        };
        if reason.is_some() {
            self.recovery = None;
            self.spike_since = None;
        }
        (closed, reason)
    }
}
