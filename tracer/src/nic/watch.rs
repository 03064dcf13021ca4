//! The thread that reads NICs and feeds the watchdog. Nothing ever waits for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};

use super::ethtool::Ethtool;
use super::pace::pace;
use super::port::PortReader;
use crate::config::{Globs, Live, WatchdogConfig};
use crate::host::net;
use crate::model::{Event, Moment, Nanos};
use crate::watchdog::{Reading, Sample, Timing, Watchdog};
use crate::{clock, threads};

const RESCAN: Nanos = Nanos::SECOND;
/// A port without pause counters gets them when PFC is turned on.
const IDLE_PORT_PERIOD: Nanos = Nanos::secs(5);
const MAX_BACK_OFF: Nanos = Nanos::secs(60);

/// The physical ports that these patterns select, directly or through a bond or VLAN.
pub fn chosen_ports(include: &Globs, exclude: &Globs) -> BTreeSet<String> {
    let interfaces = net::interfaces();
    let under = |selects: &dyn Fn(&str) -> bool| -> BTreeSet<String> {
        interfaces
            .iter()
            .filter(|name| *name != "lo" && selects(name))
            .flat_map(|name| net::ports_under(name))
            .collect()
    };
    &under(&|name| include.is_empty() || include.matches(name)) - &under(&|name| exclude.matches(name))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Changes nothing.
    Observe,
    /// Also sets the NIC's stall timeout, if one is configured.
    Protect,
}

#[derive(Clone)]
pub struct Watch {
    watchdog: Arc<Mutex<Watchdog>>,
    config: Live,
    /// Called under the watchdog's lock, so that events keep their order. Must not block.
    emit: Arc<dyn Fn(Event) + Send + Sync>,
}

impl Watch {
    pub fn start(
        config: Live,
        purpose: Purpose,
        emit: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self> {
        let watch = Self { watchdog: Arc::default(), config, emit: Arc::new(emit) };
        let ethtool = Ethtool::open().context("cannot open a socket to read NIC counters")?;
        let poller =
            Poller { watch: watch.clone(), purpose, ethtool, ports: BTreeMap::new(), names: Vec::new() };
        threads::spawn("nic", move || poller.run());
        Ok(watch)
    }

    pub fn watchdog(&self) -> MutexGuard<'_, Watchdog> {
        threads::lock(&self.watchdog)
    }

    fn decide(&self, decide: impl FnOnce(&mut Watchdog, Timing) -> Vec<Event>) {
        let WatchdogConfig { detect, restore, .. } = self.config.get().watchdog;
        let mut watchdog = self.watchdog();
        decide(&mut watchdog, Timing { detect, restore }).into_iter().for_each(&*self.emit);
    }

    /// Notices ports whose reads have stopped coming. Call it at least once a second.
    pub fn expire(&self) {
        self.decide(|watchdog, timing| watchdog.expire(clock::now(), timing));
    }

    /// Ends whatever is under way. No event follows.
    pub fn stop(&self) {
        self.decide(|watchdog, _| watchdog.stop(clock::now()));
    }

    /// Waits until every port has been read once, or `limit` has passed.
    pub fn settle(&self, limit: Nanos) {
        let deadline = clock::moment() + limit;
        while !self.watchdog().has_surveyed() && clock::moment() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

struct Port {
    reader: PortReader,
    index: Option<u32>,
    due: Moment,
    /// What the last three reads took. Their median is not moved by one wait for the lock.
    costs: [Nanos; 3],
    /// It has, or has had, pause counters.
    is_watched: bool,
    is_paused: bool,
    failures: u32,
    cache: Nanos,
    timeout_due: Moment,
    timeout_tried: Option<Nanos>,
}

impl Port {
    fn new(name: &str) -> Self {
        Self {
            reader: PortReader::new(name),
            index: net::index(name),
            due: Moment::default(),
            costs: [Nanos::ZERO; 3],
            is_watched: false,
            is_paused: false,
            failures: 0,
            cache: Nanos::ZERO,
            timeout_due: Moment::default(),
            timeout_tried: None,
        }
    }

    fn cost(&self) -> Nanos {
        let mut costs = self.costs;
        costs.sort();
        costs[1]
    }
}

struct Poller {
    watch: Watch,
    purpose: Purpose,
    ethtool: Ethtool,
    ports: BTreeMap<String, Port>,
    /// The interfaces at the last full look.
    names: Vec<String>,
}

impl Poller {
    fn run(mut self) {
        let mut rescan_at = Moment::default();
        for round in 0_u64.. {
            let config = self.watch.config.get();
            if clock::moment() >= rescan_at {
                self.rescan(&config.watchdog, round);
                rescan_at = clock::moment() + RESCAN;
            }
            let due = self.ports.iter().filter(|(_, port)| port.due <= clock::moment());
            for name in due.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
                self.poll(&name, &config.watchdog);
            }
            if !self.watch.watchdog().finish_survey() {
                return;
            }
            let next = self.ports.values().map(|port| port.due).fold(rescan_at, Moment::min);
            std::thread::sleep((next - clock::moment()).into());
        }
    }

    fn rescan(&mut self, config: &WatchdogConfig, round: u64) {
        // A host with containers has hundreds of interfaces, so their stacking is looked at only
        // when the list changes, or now and then.
        let names = net::interfaces();
        let chosen = if names != self.names || round.is_multiple_of(3) || names.len() < 32 {
            chosen_ports(&config.interfaces, &config.exclude)
        } else {
            self.ports.keys().cloned().collect()
        };
        self.names = names;
        self.ports.retain(|name, port| {
            let stays = chosen.contains(name) && (!port.is_watched || net::index(name) == port.index);
            if !stays {
                self.watch.decide(|watchdog, _| watchdog.remove(name, clock::now()));
            }
            stays
        });
        for name in chosen {
            self.ports.entry(name).or_insert_with_key(|name| Port::new(name));
        }
    }

    fn poll(&mut self, name: &str, config: &WatchdogConfig) {
        let Some(mut port) = self.ports.remove(name) else { return };
        let began = clock::moment();
        self.watch.watchdog().begin_read(began);
        let (now, reading) = port.reader.read(&mut self.ethtool);
        let cost = clock::moment() - began;
        port.costs = [cost, port.costs[0], port.costs[1]];
        port.failures = if matches!(reading, Some(Reading::Failed(_))) { port.failures + 1 } else { 0 };
        if let Some(Reading::Counters { meaning, .. }) = &reading {
            port.cache = meaning.cache;
        }
        port.is_watched |= matches!(reading, Some(Reading::Counters { .. } | Reading::LinkDown(_)));

        let total = |counts: &dyn Fn(&Port) -> bool| {
            self.ports
                .values()
                .filter(|other| counts(other))
                .fold(port.cost(), |sum, other| sum + other.cost())
        };
        let pace = pace(config.detect, total(&|other| other.is_watched), total(&|other| other.is_paused));
        let back_off = Nanos::millis(250 << port.failures.min(8)).min(MAX_BACK_OFF);
        let mut period = if port.failures > 2 { back_off.max(pace.resting) } else { pace.resting };
        if port.is_watched {
            let reading = reading.unwrap_or(Reading::Absent);
            let sample = Sample { now, reading, cost, period, bound: pace.bound(config.detect, port.cache) };
            self.watch.decide(|watchdog, timing| watchdog.observe(name, &sample, timing));
            port.is_paused = self.watch.watchdog().is_paused(name);
            period = if port.is_paused { pace.paused } else { period };
            self.tend_stall_timeout(name, &mut port, config);
        } else {
            period = period.max(IDLE_PORT_PERIOD).max(total(&|_| true).times(200.0));
        }
        port.due = began + period;
        self.ports.insert(name.to_owned(), port);
    }

    /// Reads the NIC's own stall timeout now and then, and sets it once for each configured value.
    fn tend_stall_timeout(&mut self, name: &str, port: &mut Port, config: &WatchdogConfig) {
        let wanted = config.nic_stall_timeout.filter(|_| self.purpose == Purpose::Protect);
        let is_new = std::mem::replace(&mut port.timeout_tried, wanted) != wanted;
        if !is_new && clock::moment() < port.timeout_due {
            return;
        }
        port.timeout_due = clock::moment() + MAX_BACK_OFF;
        let mut current = self.ethtool.stall_timeout(name).ok();
        if let Some(wanted) = wanted.filter(|&wanted| is_new && current != Some(wanted)) {
            match self.ethtool.set_stall_timeout(name, wanted) {
                Ok(()) => log::info!("{name}: set the NIC's stall timeout to {wanted}"),
                Err(error) if error.raw_os_error() == Some(libc::EPERM) => {
                    log::warn!("{name}: setting the NIC's stall timeout needs CAP_NET_ADMIN");
                }
                Err(error) => log::warn!("{name}: the driver refused a stall timeout of {wanted}: {error}"),
            }
            current = self.ethtool.stall_timeout(name).ok();
        }
        self.watch.watchdog().note_stall_timeout(name, current);
    }
}
