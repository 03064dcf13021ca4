//! The watchdog as other threads see it. Its poller reads the NICs, and nothing ever waits for that.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};

use super::poller::Poller;
use crate::config::Live;
use nvmelag_core::guard::assumptions::traffic::Flows;
use nvmelag_core::guard::watchdog::{PortSnapshot, Reading, Timing, Watchdog};
use nvmelag_core::model::{Event, Interval, Nanos, Priority};
use nvmelag_core::settings::WatchdogConfig;
use nvmelag_core::text;
use nvmelag_linux::clock;
use nvmelag_linux::host::net;
use nvmelag_linux::nic::ethtool::Ethtool;
use nvmelag_linux::threads;

/// Whether the poller may change a NIC.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Changes nothing.
    Observe,
    /// Also sets the NIC's stall timeout, if one is configured.
    Protect,
}

/// A handle on the running watchdog.
#[derive(Clone)]
pub struct Watch {
    watchdog: Arc<Mutex<Watchdog>>,
    /// The ports that have a link and whose last read failed, with the error.
    unreadable: Arc<Mutex<BTreeMap<String, String>>>,
    pub(super) config: Live,
    /// Called under the watchdog's lock, so that events keep their order. Must not block.
    emit: Arc<dyn Fn(Event) + Send + Sync>,
}

impl Watch {
    pub fn start(
        config: Live,
        purpose: Purpose,
        emit: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self> {
        let watch =
            Self { watchdog: Arc::default(), unreadable: Arc::default(), config, emit: Arc::new(emit) };
        let ethtool = Ethtool::open().context("cannot open a socket to read NIC counters")?;
        let poller = Poller::new(watch.clone(), purpose, ethtool);
        threads::spawn("nic", move || poller.run());
        Ok(watch)
    }

    pub fn watchdog(&self) -> MutexGuard<'_, Watchdog> {
        threads::lock(&self.watchdog)
    }

    pub(super) fn decide(&self, decide: impl FnOnce(&mut Watchdog, Timing) -> Vec<Event>) {
        let WatchdogConfig { detect, restore, .. } = self.config.get().watchdog;
        let mut watchdog = self.watchdog();
        for event in decide(&mut watchdog, Timing { detect, restore }) {
            (self.emit)(event);
        }
    }

    /// Takes each read of a port, or `None` once it is no longer read. The watchdog itself knows a port only
    /// after a read has found pause counters on it.
    pub(super) fn note_reading(&self, port: &str, reading: Option<&Reading>) {
        match reading {
            // Some drivers answer nothing while a port is down.
            Some(Reading::Failed(error)) if net::has_link(port) => {
                threads::lock(&self.unreadable).insert(port.into(), error.clone())
            }
            _ => threads::lock(&self.unreadable).remove(port),
        };
    }

    /// Names the ports that have a link and whose counters cannot be read, if there are any.
    pub fn unreadable_ports(&self) -> Option<String> {
        let ports = threads::lock(&self.unreadable);
        let each =
            ports.iter().map(|(port, error)| format!("the counters of {port} cannot be read: {error}"));
        (!ports.is_empty()).then(|| text::join(each, "; "))
    }

    /// Every port as it is now. The poller waits only while this is copied.
    pub fn snapshot(&self) -> Vec<PortSnapshot> {
        self.watchdog().snapshot()
    }

    /// See [`Watchdog::set_quarantined`]. Not to be called from `emit`.
    pub fn set_quarantined(&self, port: &str, priority: Priority, is_quarantined: bool) {
        self.watchdog().set_quarantined(port, priority, is_quarantined);
    }

    /// See [`Watchdog::observe_flows`].
    pub fn note_interval(&self, interval: &Interval) {
        let flows = Flows::of(interval);
        self.watchdog().observe_flows(clock::moment(), &flows);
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
