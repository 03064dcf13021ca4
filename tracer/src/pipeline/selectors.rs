//! Keeps the configuration's words for disks resolved, and finds the words that select nothing.
//!
//! Following a path can wait for a stalled file system, and finding a port for a NIC. So each has a thread,
//! and the last answer holds meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use nvmelag_core::guard::selectors::{SelectorReport, Storage};
use nvmelag_core::model::{Activity, Device, DiskId, Moment, Nanos, Objective, Selection, Selector};
use nvmelag_core::settings::TraceConfig;
use nvmelag_linux::clock;
use nvmelag_linux::host::disks::Disk;
use nvmelag_linux::host::net;
use nvmelag_linux::host::select::{Resolved, Resolver};
use nvmelag_linux::timed_task::{TimedWorker, WORKER_TIMEOUT};

use crate::config::Config;

/// Links, mounts and interfaces change without a sign. A reload or a new disk is taken up at once.
const PERIOD: Nanos = Nanos::secs(3);
/// How long the start waits for the first answers.
const FIRST_TIMEOUT: Duration = Duration::from_secs(3);

/// A word for tenants is reported once it has named none in this many intervals.
const INTERVALS_FOR_TENANTS: u32 = 5;

type Disks = BTreeMap<DiskId, Disk>;
/// The words to resolve, and all of the host's disks.
type Request = (Vec<String>, Vec<Arc<Device>>);

fn words<'a>(config: &'a TraceConfig, objectives: &'a [Objective]) -> impl Iterator<Item = &'a Selector> {
    let of_objectives = objectives.iter().flat_map(|objective| objective.devices.selectors());
    config.devices.selectors().iter().chain(config.exclude.selectors()).chain(of_objectives)
}

/// The configuration's selectors as they apply to this host now.
pub struct Selectors {
    resolver: TimedWorker<Request, Vec<Resolved>>,
    interfaces: TimedWorker<Arc<Config>, SelectorReport>,
    /// What the threads were last asked about, and when to ask again all the same.
    config: Arc<Config>,
    disks: Vec<DiskId>,
    due: Moment,
    /// These three are by the word as it was written.
    resolved: BTreeMap<String, Selector>,
    reasons: BTreeMap<String, String>,
    served_words: BTreeSet<String>,
    is_serving: bool,
    /// With their words resolved.
    pub objectives: Vec<Objective>,
    /// Their words that have named a tenant, and the intervals since the configuration was read.
    tenant_words: BTreeSet<String>,
    intervals: u32,
    of_disks: SelectorReport,
    of_interfaces: SelectorReport,
    logged: Vec<String>,
}

impl Selectors {
    /// Waits a little for the first answers.
    pub fn start(config: &Arc<Config>, disks: &Disks) -> Self {
        let mut resolver = Resolver::default();
        let resolve = move |(words, present): &Request| {
            resolver.resolve(words, &present.iter().map(Arc::as_ref).collect::<Vec<_>>())
        };
        let review = |config: &Arc<Config>| {
            SelectorReport::of_interfaces(
                &config.watchdog,
                &config.expect,
                &net::interfaces(),
                net::chosen_ports,
            )
        };
        let mut selectors = Self {
            resolver: TimedWorker::start("disk-words", resolve),
            interfaces: TimedWorker::start("port-words", review),
            config: config.clone(),
            disks: Vec::new(),
            due: Moment::default(),
            resolved: BTreeMap::new(),
            reasons: BTreeMap::new(),
            served_words: BTreeSet::new(),
            is_serving: false,
            objectives: Vec::new(),
            tenant_words: BTreeSet::new(),
            intervals: 0,
            of_disks: SelectorReport::default(),
            of_interfaces: SelectorReport::default(),
            logged: Vec::new(),
        };
        selectors.ask_if_due(config, disks);
        selectors.take_answers(FIRST_TIMEOUT);
        selectors
    }

    fn ask_if_due(&mut self, config: &Arc<Config>, disks: &Disks) {
        let now = clock::moment();
        let is_reloaded = !Arc::ptr_eq(config, &self.config);
        if now < self.due && !is_reloaded && disks.keys().eq(&self.disks) {
            return;
        }
        if is_reloaded {
            (self.is_serving, self.intervals) = (false, 0);
        }
        (self.config, self.disks, self.due) = (config.clone(), disks.keys().copied().collect(), now + PERIOD);
        let words = words(&config.trace, &config.objectives).map(|word| word.given().to_owned()).collect();
        self.resolver.ask(&(words, disks.values().map(|disk| disk.device.clone()).collect()));
        self.interfaces.ask(config);
    }

    fn take_answers(&mut self, timeout: Duration) {
        if let Some(answer) = self.resolver.answer_within(timeout) {
            self.resolved.clear();
            self.reasons.clear();
            for Resolved { selector, obstacle, .. } in answer {
                let given = selector.given().to_owned();
                self.reasons.extend(obstacle.map(|obstacle| (given.clone(), obstacle)));
                self.resolved.insert(given, selector);
            }
        }
        if let Some(report) = self.interfaces.answer_within(timeout) {
            self.of_interfaces = report;
        }
    }

    /// Gives the `[trace]` table with its words resolved. Call it once a second.
    pub fn update(&mut self, config: &Arc<Config>, disks: &Disks) -> TraceConfig {
        self.ask_if_due(config, disks);
        self.take_answers(WORKER_TIMEOUT);
        let resolve = |selection: &Selection| -> Vec<Selector> {
            let each = selection.selectors().iter();
            each.map(|word| self.resolved.get(word.given()).unwrap_or(word).clone()).collect()
        };
        // To leave out a subsystem or an initiator is not to leave out the disks under it.
        let without_disks =
            |word: Selector| if word.is_for_target() { word.standing_for(Vec::new()) } else { word };
        let trace = TraceConfig {
            devices: resolve(&config.trace.devices).into_iter().collect(),
            exclude: resolve(&config.trace.exclude).into_iter().map(without_disks).collect(),
            ..config.trace.clone()
        };
        let resolved =
            |each: Objective| Objective { devices: resolve(&each.devices).into_iter().collect(), ..each };
        self.objectives = config.all_objectives().into_iter().map(resolved).collect();
        let traceable: Vec<&Device> =
            disks.values().filter(|disk| !disk.is_empty).map(|disk| &*disk.device).collect();
        let storage = Storage {
            disks: &traceable,
            served_words: &self.served_words,
            is_serving: self.is_serving,
            reasons: &self.reasons,
        };
        self.of_disks = SelectorReport::of_disks(&trace, &storage);
        let tenant_words = Some(&self.tenant_words).filter(|_| self.intervals >= INTERVALS_FOR_TENANTS);
        self.of_disks.add_objectives(&self.objectives, &trace, &storage, tenant_words);
        let notes = [&self.of_disks.notes[..], &self.of_interfaces.notes].concat();
        notes.iter().filter(|note| !self.logged.contains(note)).for_each(|note| log::info!("{note}"));
        self.logged = notes;
        trace
    }

    /// A target's controllers are known only by their commands.
    pub fn note_targets(&mut self, trace: &TraceConfig, activity: &Activity) {
        for target in activity.targets.values() {
            self.is_serving = self.is_serving || trace.selects_target(target);
            let naming = words(trace, &self.objectives).filter(|word| word.names_target(target));
            self.served_words.extend(naming.map(|word| word.given().to_owned()));
        }
    }

    /// Tenants are known only by their requests. Call this once they have their names.
    pub fn note_tenants(&mut self, activity: &Activity) {
        self.intervals = self.intervals.saturating_add(1);
        for word in self.objectives.iter().flat_map(|objective| objective.tenants.selectors()) {
            let mut tenants = activity.devices.values().flat_map(|disk| &disk.tenants.0);
            if !self.tenant_words.contains(word.given())
                && tenants.any(|(cgroup, own)| word.names_tenant(cgroup, own))
            {
                self.tenant_words.insert(word.given().to_owned());
            }
        }
    }

    /// Each word that selects nothing.
    pub fn problem(&self) -> Option<String> {
        let problems = [&self.of_disks.problems[..], &self.of_interfaces.problems].concat();
        (!problems.is_empty()).then(|| problems.join("; "))
    }
}
