//! What the observing thread publishes. It alone writes here, and does no I/O while it does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::mpsc::Sender;
use std::time::Duration;

use nvmelag_core::analysis::report::{DaemonVerdict, IncidentReport};
use nvmelag_core::model::{
    Interval, Moment, Nanos, Neighbour, ObjectiveStatus, Selection, Selector, Setup, Source, Sources,
};
use nvmelag_core::recording::{Coarsener, FlightRecorder, Snapshot};
use nvmelag_core::settings::RecorderConfig;
use nvmelag_core::status::Accepted;
use nvmelag_diagnosis::sources::host::RememberedIncidents;
use nvmelag_diagnosis::topology::Host;
use nvmelag_linux::clock;
use nvmelag_linux::threads::{CpuClock, lock};

use super::Done;
use crate::history::Recent;
use crate::metrics::Totals;
use crate::view::incident::Wording;

/// The thread looks at the host four times a second. Blocked for this long, it is taken for hung.
const BLOCKED: Nanos = Nanos::secs(10);
/// So it is if it runs for this long without a result. Loading the probes, or meeting hundreds of disks,
/// is slow on a busy host. This is within the 90 s that systemd gives a start.
const BUSY: Nanos = Nanos::secs(60);

/// The present, as `status` and the metrics show it. While the thread is hung or dead, readers get an
/// empty one, so that old figures are never taken for new.
#[derive(Default)]
pub struct Observed {
    pub totals: Totals,
    /// Those that are ongoing, and then those of the last hour.
    pub incidents: Vec<IncidentReport>,
    pub objectives: Vec<ObjectiveStatus>,
    /// By name: the share of its learned maximum that each disk delivered, if that is known.
    pub utilization: BTreeMap<String, f64>,
    pub accepted: Vec<Accepted>,
}

/// How much the flight recorder holds.
#[derive(Clone, Copy, Default)]
pub struct Recorded {
    pub span: Nanos,
    pub bytes: u64,
}

/// What a recording is made of. It stays true when the thread stops.
struct Past {
    setup: Setup,
    incidents: RememberedIncidents,
    recorder: FlightRecorder,
    minute: Coarsener,
}

impl Past {
    fn verdict(&self) -> Option<DaemonVerdict> {
        let hosts = [Host::named(&self.setup.host)];
        self.incidents.verdict(|all| Wording(&hosts).verdict(all, &Selection::default()))
    }
}

/// An order to take the present latency of some devices as their normal, and where its answer goes.
pub type Acceptance = (Selector, Sender<Done<BTreeSet<String>>>);

/// Whether the thread is at work, and what it says of its sources. The main loop reads this, so it is
/// apart from the figures, whose lock a large scrape may hold for a while.
struct Pulse {
    beat: Moment,
    cpu: Option<CpuClock>,
    /// Its CPU time at the last look, and when that was last seen to move.
    cpu_time: Option<Duration>,
    ran: Moment,
    /// Why it has given up.
    failure: Option<String>,
    sources: Sources,
    recorded: Recorded,
    neighbours: BTreeMap<String, Neighbour>,
}

impl Pulse {
    fn is_hung(&mut self, now: Moment) -> bool {
        let cpu_time = self.cpu.and_then(CpuClock::read);
        if cpu_time != self.cpu_time {
            self.cpu_time = cpu_time;
            self.ran = now;
        }
        now - self.ran > BLOCKED || now - self.beat > BUSY
    }
}

/// The one place where the rest of the daemon finds the observing thread's results.
pub struct Observations {
    /// Whether the configuration asks for the probes.
    wants_probes: bool,
    pulse: Mutex<Pulse>,
    present: Mutex<Observed>,
    past: Mutex<Past>,
    /// They wait for the end of the interval.
    pub acceptances: Mutex<Vec<Acceptance>>,
}

impl Observations {
    pub fn new(wants_probes: bool) -> Self {
        let now = clock::moment();
        let pulse = Pulse {
            beat: now,
            cpu: None,
            cpu_time: None,
            ran: now,
            failure: None,
            sources: Sources::new(),
            recorded: Recorded::default(),
            neighbours: BTreeMap::new(),
        };
        let past = Past {
            setup: Setup::default(),
            incidents: RememberedIncidents::default(),
            recorder: FlightRecorder::default(),
            minute: Coarsener::new(Coarsener::MINUTE),
        };
        let (pulse, past) = (Mutex::new(pulse), Mutex::new(past));
        Self { wants_probes, pulse, present: Mutex::default(), past, acceptances: Mutex::default() }
    }

    /// The observing thread calls this first, and then after each look at the host.
    pub fn beat(&self) {
        let mut pulse = lock(&self.pulse);
        pulse.beat = clock::moment();
        pulse.ran = pulse.beat;
        pulse.cpu = CpuClock::of_this_thread();
    }

    pub fn give_up(&self, failure: String) {
        lock(&self.pulse).failure = Some(failure);
    }

    pub fn set_sources(&self, sources: Sources) {
        lock(&self.pulse).sources = sources;
    }

    pub fn publish(&self, change: impl FnOnce(&mut Observed)) {
        change(&mut lock(&self.present));
    }

    /// Gives a minute for the history, if one has ended.
    pub fn record(
        &self,
        interval: Interval,
        setup: Setup,
        incidents: RememberedIncidents,
        config: &RecorderConfig,
    ) -> Option<Interval> {
        lock(&self.pulse).neighbours.clone_from(&setup.neighbours);
        let mut past = lock(&self.past);
        (past.setup, past.incidents) = (setup, incidents);
        let minute = past.minute.add(&interval);
        past.recorder.push(interval, config);
        lock(&self.pulse).recorded = Recorded { span: past.recorder.span(), bytes: past.recorder.bytes() };
        minute
    }

    /// The minute so far.
    pub fn take_minute(&self) -> Option<Interval> {
        lock(&self.past).minute.take()
    }

    /// How the host is set up, and the incidents that the daemon remembers.
    pub fn conclusions(&self) -> (Setup, Option<DaemonVerdict>) {
        let past = lock(&self.past);
        (past.setup.clone(), past.verdict())
    }

    pub fn recent(&self) -> Recent {
        let past = lock(&self.past);
        Recent { setup: past.setup.clone(), verdict: past.verdict(), pieces: past.recorder.pieces() }
    }

    /// Why nothing is observed just now, if nothing is.
    pub fn problem(&self) -> Option<String> {
        let mut pulse = lock(&self.pulse);
        let cause = if let Some(failure) = &pulse.failure {
            format!("the tracer has failed: {failure}")
        } else if pulse.is_hung(clock::moment()) {
            "the tracer hangs".into()
        } else {
            return None;
        };
        Some(format!("{cause}; disks and paths are not observed, and the rest of the daemon goes on"))
    }

    /// The probes and counters in use.
    pub fn sources(&self) -> Sources {
        let Some(problem) = self.problem() else { return lock(&self.pulse).sources.clone() };
        let mut sources = Sources::from([(Source::Counters, Some(problem.clone()))]);
        if self.wants_probes {
            sources.insert(Source::Block, Some(problem));
        }
        sources
    }

    pub fn read<T>(&self, read: impl FnOnce(&Observed) -> T) -> T {
        if self.problem().is_some() {
            return read(&Observed::default());
        }
        read(&lock(&self.present))
    }

    /// By interface, as they were last read.
    pub fn neighbours(&self) -> BTreeMap<String, Neighbour> {
        lock(&self.pulse).neighbours.clone()
    }

    pub fn recorded(&self) -> Recorded {
        lock(&self.pulse).recorded
    }

    /// As much of the newest as fits in `max_bytes`. `complete` adds what other parts know of the host.
    pub fn snapshot(&self, max_bytes: u64, complete: impl FnOnce(&mut Setup)) -> Snapshot {
        let past = lock(&self.past);
        let mut setup = past.setup.clone();
        complete(&mut setup);
        setup.verdict = past.verdict().and_then(|verdict| serde_json::to_value(verdict).ok());
        past.recorder.snapshot(&setup, max_bytes)
    }
}
