//! The thread that turns observations into totals, events and recorded frames. It may fail or hang, and
//! nothing that guards the NICs waits for it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};

use anyhow::{Result, anyhow};
use nvmelag_core::guard::assumptions::counts::{CountCheck, KernelCounts};
use nvmelag_core::guard::redundancy::Redundancy;
use nvmelag_core::model::StoredBaselines;
use nvmelag_core::model::{Event, Interval, Reason, Setup, Source, TraceDetail};
use nvmelag_core::order::IntoOrdered;
use nvmelag_core::status::Accepted;
use nvmelag_linux::clock;
use nvmelag_linux::host::disks::Statistics;
use nvmelag_linux::probe::Options;
use nvmelag_linux::threads::lock;

use super::baselines::BaselineFile;
use super::calls::{CallSwitch, calls_for_timing};
use super::incidents::Incidents;
use super::known_paths::KnownPathsFile;
use super::observations::{Acceptance, Observed};
use super::{Daemon, Done, Entry, health};
use crate::metrics::ProbeFacts;
use crate::pipeline::{Output, Pipeline};

/// The baselines are copied for recordings and for the disk once in this many intervals.
const BASELINES_LAST: u32 = 10;

enum Probes {
    Wanted,
    Off,
    /// With the problem to show.
    Failed(String),
}

struct Observing<'a> {
    daemon: &'a Daemon,
    pipeline: Pipeline,
    probes: Probes,
    counts: CountCheck,
    /// `None` if calls are never timed.
    calls: Option<CallSwitch>,
    incidents: Incidents,
    /// The copy that recordings carry, and its age in intervals.
    baselines: StoredBaselines,
    baselines_age: u32,
    baseline_file: BaselineFile,
    paths_file: KnownPathsFile,
}

impl<'a> Observing<'a> {
    /// Goes on without the probes if they cannot be attached.
    fn start(daemon: &'a Daemon, mut probes: Probes) -> Result<Self> {
        daemon.observations.beat();
        let bus = daemon.bus.clone();
        let announce = Arc::new(move |event| bus.emit(event));
        let mut pipeline =
            Pipeline::new(daemon.config.clone(), daemon.guard.watch(), announce, daemon.bus.journal());
        // Attaching takes a while, and a storm's event should name its paths meanwhile.
        daemon.bus.set_devices(pipeline.observer.devices().cloned().collect());
        daemon.bus.set_neighbours(pipeline.observer.neighbours());
        pipeline.observer.keep_history();
        pipeline.observer.resolve_selectors();
        let detail = daemon.config.get().trace.detail_or(TraceDetail::Auto);
        let has_room_for_calls = daemon.config.get().trace.calls_in_trouble && detail != TraceDetail::Totals;
        if matches!(probes, Probes::Wanted)
            && let Err(error) = pipeline.observer.attach(Options { detail, slow: None, has_room_for_calls })
        {
            probes = Probes::Failed(format!("{error:#}; the rest of the daemon goes on"));
        }
        daemon.observations.publish(|observed| {
            observed.totals.is_tracing = matches!(probes, Probes::Wanted);
            observed.totals.is_complete = observed.totals.is_tracing && detail != TraceDetail::Totals;
        });
        let baseline_file = BaselineFile::in_state_dir(&daemon.config.get().state_dir);
        let baselines = baseline_file.load();
        let paths_file = KnownPathsFile::open(&daemon.config.get().runtime_dir);
        pipeline.observer.redundancy = Redundancy::resume(paths_file.saved(), clock::moment());
        pipeline.observer.begin()?;
        let mut observing = Self {
            daemon,
            pipeline,
            probes,
            counts: CountCheck::default(),
            calls: has_room_for_calls.then(CallSwitch::default),
            baselines: (&baselines).into(),
            incidents: Incidents::new(baselines),
            baselines_age: 0,
            baseline_file,
            paths_file,
        };
        // A first interval, so that the devices are in the metrics from the moment of `ready`.
        let first = observing.pipeline.close_early()?;
        observing.take(first);
        Ok(observing)
    }

    /// Holds the probes' counts against those of the NICs and the kernel. Gives the problem if they drift.
    fn check_assumptions(&mut self, interval: &Interval) -> Option<String> {
        if let Some(watch) = self.daemon.guard.watch() {
            watch.note_interval(interval);
        }
        self.counts.observe(interval, |disk| {
            let Statistics { ended, reads, flushes, .. } = Statistics::of(disk)?;
            Some(KernelCounts { ended, reads, flushes })
        });
        let drifts: Vec<String> = self.counts.drifts().map(ToString::to_string).collect();
        health::failed_assumption(&drifts, "its figures cannot be trusted")
    }

    /// Gives the events to announce. What an operator has accepted is saved at once.
    fn diagnose(&mut self, interval: &Interval) -> Vec<Event> {
        let orders = std::mem::take(&mut *lock(&self.daemon.observations.acceptances));
        let diagnosis = &mut self.incidents.monitor.diagnosis;
        let accept = |(selector, reply): Acceptance| {
            (diagnosis.accept(|device| selector.matches(device), interval.end()), reply)
        };
        let accepted: Vec<_> = orders.into_iter().map(accept).collect();
        let events = self.incidents.observe(interval);
        for (subjects, reply) in accepted {
            let unsaved = self.baseline_file.save_now(self.incidents.baselines().into()).err();
            let _ = reply.send(Done { subjects, unsaved: unsaved.map(|error| format!("{error:#}")) });
        }
        events
    }

    fn take(&mut self, output: Output) {
        let Daemon { config, bus, observations, .. } = self.daemon;
        if let Some(interval) = output.interval {
            let config = config.get();
            let drift = matches!(self.probes, Probes::Wanted).then(|| self.check_assumptions(&interval));
            let setup = self.pipeline.observer.setup();
            self.incidents.follow(&setup);
            let events = self.diagnose(&interval);
            self.pipeline
                .observer
                .request_stages(|with_waits| self.incidents.monitor.diagnosis.is_troubled(with_waits));
            self.pipeline
                .observer
                .read_drive_health(|| self.incidents.monitor.diagnosis.controllers_in_incident());
            if let (Some(calls), Some(probes)) = (&mut self.calls, self.pipeline.observer.probes_mut()) {
                let monitor = &self.incidents.monitor;
                let is_troubled =
                    monitor.diagnosis.has_io_pressure() || monitor.listed().any(calls_for_timing);
                calls.observe(probes, interval.length, is_troubled && config.trace.calls_in_trouble);
            }
            let observer = &self.pipeline.observer;
            bus.set_devices(observer.devices().cloned().collect());
            let mut sources = observer.sources();
            match &self.probes {
                Probes::Wanted => _ = sources.entry(Source::Block).or_default(),
                Probes::Failed(problem) => _ = sources.insert(Source::Block, Some(problem.clone())),
                Probes::Off => {}
            }
            sources.extend(drift.map(|problem| (Source::RequestCounts, problem)));
            sources.insert(Source::Selectors, observer.selector_problem());
            observations.set_sources(sources);
            let incidents = self.incidents.reports();
            bus.set_incidents(incidents.clone());
            let diagnosis = &self.incidents.monitor.diagnosis;
            observations.publish(|observed| {
                observed.incidents = incidents;
                observed.objectives = diagnosis.objectives.statuses();
                observed.utilization = diagnosis
                    .utilization()
                    .into_iter()
                    .map(|(name, share)| (name.to_owned(), share))
                    .into_map();
                let accepted = diagnosis.accepted().into_iter();
                observed.accepted =
                    accepted.map(|(name, since)| Accepted { device: name.into(), since }).collect();
                observed.totals.probes = observer.probes().map(ProbeFacts::of);
                observed.totals.cgroups = config.metrics.cgroups;
                observed.totals.add(&interval, config.metrics.per_queue, config.trace.stall);
            });
            self.paths_file.save_if_changed(observer.redundancy.known_paths());
            self.baselines_age += 1;
            if self.baselines_age >= BASELINES_LAST {
                let baselines = Arc::new(self.incidents.baselines());
                self.baselines = (&*baselines).into();
                self.baselines_age = 0;
                self.baseline_file.save_if_due(&baselines);
            }
            let setup = Setup { baselines: self.baselines.clone(), ..setup };
            let remembered = self.incidents.monitor.remembered();
            if let Some(minute) = observations.record(interval, setup, remembered, &config.recorder) {
                self.daemon.archive.add(Entry::Minute(minute.into()));
            }
            // Only now can `status` and `report` answer whoever hears of an incident.
            for event in events {
                bus.emit(event);
            }
        }
        observations.beat();
    }

    fn run(mut self, stop: &Receiver<()>) -> Result<()> {
        while stop.recv_timeout(self.pipeline.timeout()) == Err(RecvTimeoutError::Timeout) {
            let output = self.pipeline.poll()?;
            self.take(output);
        }
        let last = self.pipeline.finish()?;
        self.take(last);
        for event in self.incidents.stop(clock::now().time) {
            self.daemon.bus.emit(event);
        }
        if let Err(error) = self.baseline_file.save_now(self.incidents.baselines().into()) {
            log::warn!("{error:#}");
        }
        Ok(())
    }
}

/// Withdraws what a failed attempt has said, since nothing will keep it up to date.
fn withdraw(daemon: &Daemon) {
    daemon.observations.publish(|observed| *observed = Observed::default());
    let time = clock::now().time;
    for start in daemon.bus.active() {
        let Some(device) = start.detail.device() else { continue };
        let message = format!("The tracer has failed, so what became of {device} is not known.");
        if let Some(end) = start.end(time, daemon.bus.age_of(&start), Reason::CountersGone, message) {
            daemon.bus.emit(end);
        }
    }
}

/// Observes until `stop` hangs up. After a failure it goes on without the probes, which still shows lost
/// paths and keeps the flight recorder going. Calls `on_start` whenever it has begun, or has given up.
pub(super) fn observe(daemon: &Daemon, stop: &Receiver<()>, on_start: impl Fn()) {
    let attempt = |probes| {
        let result = catch_unwind(AssertUnwindSafe(|| {
            let observing = Observing::start(daemon, probes)?;
            on_start();
            observing.run(stop)
        }));
        let result = result.unwrap_or_else(|_| Err(anyhow!("it panicked, which is a bug in nvmelag")));
        if result.is_err() {
            withdraw(daemon);
        }
        result
    };
    let wants_probes = daemon.config.get().trace.enabled;
    let mut result = attempt(if wants_probes { Probes::Wanted } else { Probes::Off });
    if wants_probes && let Err(error) = &result {
        let problem = format!("the tracer has failed: {error:#}; the rest of the daemon goes on");
        result = attempt(Probes::Failed(problem));
    }
    if let Err(error) = result {
        daemon.observations.give_up(format!("{error:#}"));
        on_start();
    }
}
