//! The storm watchdog and the quarantines. They need the configuration, the event bus, and nothing else.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use nvmelag_core::guard::watchdog::Watchdog;
use nvmelag_core::model::Source;
use nvmelag_linux::clock;

use super::bus::Bus;
use super::health::{self, Health};
use crate::config::Live;
use crate::pipeline::{Purpose, Watch};
use crate::quarantine::Quarantines;

/// How long the start waits for each of the two.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long shutdown waits for a NIC. After that the record is left for the next start.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(15);

/// The daemon's watchdog and its quarantines.
pub struct Guard {
    /// `None` if the watchdog is turned off.
    watch: Option<Watch>,
    pub quarantines: Quarantines,
}

fn doubts<'a>(ports: impl Iterator<Item = (&'a String, impl Display)>) -> Option<String> {
    let doubts: Vec<String> = ports.map(|(port, doubt)| format!("{port}: {doubt}")).collect();
    health::failed_assumption(&doubts, "no storm there is quarantined")
}

impl Guard {
    /// Starts the threads that watch and change NICs.
    pub fn start(config: &Live, bus: &Arc<Bus>) -> Result<Self> {
        let emit = {
            let bus = bus.clone();
            move |event| bus.emit(event)
        };
        let mut watch = None;
        if config.get().watchdog.enabled {
            watch = Some(Watch::start(config.clone(), Purpose::Protect, emit.clone())?);
        }
        let quarantines = Quarantines::start(config.clone(), watch.clone(), emit)?;
        let listener = quarantines.clone();
        bus.listen(move |event| listener.note(event));
        Ok(Self { watch, quarantines })
    }

    pub fn watch(&self) -> Option<Watch> {
        self.watch.clone()
    }

    pub fn is_watching(&self) -> bool {
        self.watch.is_some()
    }

    /// With the watchdog turned off, this is one that has no ports.
    pub fn with_watchdog<T>(&self, read: impl FnOnce(&Watchdog) -> T) -> T {
        match &self.watch {
            Some(watch) => read(&watch.watchdog()),
            None => read(&Watchdog::default()),
        }
    }

    /// Waits a little for what an earlier run left to be released, and for each port to be read once.
    pub fn settle(&self) {
        self.quarantines.settle(SETTLE_TIMEOUT);
        if let Some(watch) = &self.watch {
            watch.settle(SETTLE_TIMEOUT.into());
        }
    }

    /// Notices what has stopped answering. Call it at least once a second.
    pub fn review(&self, health: &Health) {
        health.set(Source::State, self.quarantines.problem());
        if let Some(watch) = &self.watch {
            watch.expire();
            let is_hung = watch.watchdog().is_read_hung(clock::moment());
            let problem = "a read of NIC counters has not returned, so all ports are unknown";
            health.set(Source::Nic, is_hung.then(|| problem.into()));
            health.set(Source::Ports, watch.unreadable_ports());
            let (wrong_units, still_traffic) = {
                let watchdog = watch.watchdog();
                (doubts(watchdog.wrong_units()), doubts(watchdog.still_traffic()))
            };
            health.set(Source::PausedTime, wrong_units);
            health.set(Source::TrafficCounters, still_traffic);
        }
    }

    /// Ends what is under way, and puts the NICs back.
    pub fn stop(&self) -> Result<()> {
        if let Some(watch) = &self.watch {
            watch.stop();
        }
        ensure!(
            self.quarantines.stop(RELEASE_TIMEOUT).is_some() && self.quarantines.holding().is_empty(),
            "a quarantine may still be in place: `nvmelag release`, or the next start, will undo it"
        );
        Ok(())
    }
}
