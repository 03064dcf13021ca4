//! The thread that reads NICs and feeds the watchdog. It waits for nothing but the NICs, and reads
//! no files but those of sysfs, so that a stalled disk cannot hold it up.

use std::collections::BTreeMap;

use super::watch::{Purpose, Watch};
use nvmelag_core::guard::watchdog::pace::{Pace, pace};
use nvmelag_core::guard::watchdog::{Reading, Sample};
use nvmelag_core::model::{Moment, Nanos};
use nvmelag_core::order::IntoOrdered;
use nvmelag_core::settings::WatchdogConfig;
use nvmelag_linux::clock;
use nvmelag_linux::host::net;
use nvmelag_linux::nic::ethtool::Ethtool;
use nvmelag_linux::nic::port::{PortRead, PortReader};

const RESCAN: Nanos = Nanos::SECOND;
/// A port without pause counters gets them when PFC is turned on.
const IDLE_PORT_PERIOD: Nanos = Nanos::secs(5);
/// Such ports are read so seldom that all reads together take at most this share of the time.
const IDLE_SHARE: f64 = 0.005;
/// A host with containers has hundreds of interfaces. From this many up, their stacking is looked at
/// only when the list changes, or each [`FULL_RESCAN`].
const MANY_INTERFACES: usize = 32;
const FULL_RESCAN: Nanos = Nanos::secs(3);
const STALL_TIMEOUT_PERIOD: Nanos = Nanos::secs(60);

struct PolledPort {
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

impl PolledPort {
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

    fn note_read(&mut self, reading: &Reading, cost: Nanos) {
        self.costs = [cost, self.costs[0], self.costs[1]];
        self.failures = if matches!(reading, Reading::Failed(_)) { self.failures + 1 } else { 0 };
        if let Reading::Counters { semantics, .. } = reading {
            self.cache = semantics.cache;
        }
        self.is_watched |= matches!(reading, Reading::Counters { .. } | Reading::LinkDown(_));
    }

    fn cost(&self) -> Nanos {
        let mut costs = self.costs;
        costs.sort();
        costs[1]
    }
}

/// Reads each chosen port when it is due.
pub struct Poller {
    watch: Watch,
    purpose: Purpose,
    ethtool: Ethtool,
    ports: BTreeMap<String, PolledPort>,
    /// The interfaces at the last full look.
    names: Vec<String>,
    full_rescan_due: Moment,
}

impl Poller {
    pub fn new(watch: Watch, purpose: Purpose, ethtool: Ethtool) -> Self {
        Self {
            watch,
            purpose,
            ethtool,
            ports: BTreeMap::new(),
            names: Vec::new(),
            full_rescan_due: Moment::default(),
        }
    }

    pub fn run(mut self) {
        let mut rescan_at = Moment::default();
        loop {
            let config = self.watch.config.get();
            if clock::moment() >= rescan_at {
                self.rescan(&config.watchdog);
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

    fn rescan(&mut self, config: &WatchdogConfig) {
        let names = net::interfaces();
        let is_due = names.len() < MANY_INTERFACES || clock::moment() >= self.full_rescan_due;
        let chosen = if is_due || names != self.names {
            self.full_rescan_due = clock::moment() + FULL_RESCAN;
            net::chosen_ports(&config.interfaces, &config.exclude)
        } else {
            self.ports.keys().cloned().into_set()
        };
        self.names = names;
        self.ports.retain(|name, port| {
            let stays = chosen.contains(name) && (!port.is_watched || net::index(name) == port.index);
            if !stays {
                self.watch.note_reading(name, None);
                self.watch.decide(|watchdog, _| watchdog.remove(name, clock::now()));
            }
            stays
        });
        for name in chosen {
            self.ports.entry(name).or_insert_with_key(|name| PolledPort::new(name));
        }
    }

    /// What one read of `port` takes, together with one of each other port that `counts`.
    fn cost_with(&self, port: &PolledPort, counts: fn(&PolledPort) -> bool) -> Nanos {
        self.ports.values().filter(|other| counts(other)).fold(port.cost(), |sum, other| sum + other.cost())
    }

    fn poll(&mut self, name: &str, config: &WatchdogConfig) {
        let Some(mut port) = self.ports.remove(name) else { return };
        let began = clock::moment();
        self.watch.watchdog().begin_read(began);
        let read = port.reader.read(&mut self.ethtool);
        let cost = clock::moment() - began;
        port.note_read(&read.reading, cost);
        self.watch.note_reading(name, Some(&read.reading));

        let all = self.cost_with(&port, |other| other.is_watched);
        let paused = self.cost_with(&port, |other| other.is_paused);
        let pace = pace(config.detect, all, paused);
        let period = if port.is_watched {
            let period = self.judge(name, &mut port, read, &pace, config);
            self.tend_stall_timeout(name, &mut port, config);
            period
        } else {
            let affordable = self.cost_with(&port, |_| true).times(1.0 / IDLE_SHARE);
            pace.after_failures(port.failures).max(IDLE_PORT_PERIOD).max(affordable)
        };
        port.due = began + period;
        self.ports.insert(name.to_owned(), port);
    }

    /// Gives the newest read to the watchdog, and says how long to wait for the next.
    fn judge(
        &self,
        name: &str,
        port: &mut PolledPort,
        read: PortRead,
        pace: &Pace,
        config: &WatchdogConfig,
    ) -> Nanos {
        let PortRead { now, reading, stalls, has_port_wide_packets, port_packets, losses } = read;
        let has_counters = matches!(reading, Reading::Counters { .. });
        let period = pace.after_failures(port.failures);
        let sample = Sample {
            now,
            reading,
            cost: port.costs[0],
            period,
            bound: pace.bound(config.detect, port.cache),
        };
        self.watch.decide(|watchdog, timing| {
            let mut events = watchdog.observe(name, &sample, timing);
            if let Some(stalls) = stalls {
                events.extend(watchdog.observe_stalls(name, now, stalls));
            }
            if let Some(losses) = &losses {
                watchdog.observe_losses(name, losses);
            }
            if has_counters {
                watchdog.note_port_wide_packets(name, has_port_wide_packets);
                watchdog.note_port_packets(name, port_packets);
            }
            events
        });
        let watchdog = self.watch.watchdog();
        port.is_paused = watchdog.is_paused(name);
        if watchdog.is_confirming(name) {
            pace.confirming
        } else if port.is_paused {
            pace.paused
        } else {
            period
        }
    }

    /// Reads the NIC's own stall timeout now and then, and sets it once for each configured value.
    fn tend_stall_timeout(&mut self, name: &str, port: &mut PolledPort, config: &WatchdogConfig) {
        let wanted = config.nic_stall_timeout.filter(|_| self.purpose == Purpose::Protect);
        let is_new = port.timeout_tried != wanted;
        port.timeout_tried = wanted;
        if !is_new && clock::moment() < port.timeout_due {
            return;
        }
        port.timeout_due = clock::moment() + STALL_TIMEOUT_PERIOD;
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
