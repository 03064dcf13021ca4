//! Quarantines as the rest of the daemon sees them. No call here waits longer than it says.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use nvmelag_core::guard::quarantine::policy::Request;
use nvmelag_core::guard::quarantine::{Input, Store, Ticket};
use nvmelag_core::model::{Event, EventKind, Priority};
use nvmelag_core::status::Holding;
use nvmelag_linux::threads;

use super::alone::select;
use super::driver::{Claim, Driver, Shared, Shown};
use crate::config::Live;
use crate::pipeline::Watch;

/// How long a start waits to learn whether another daemon has the directories.
const CLAIM_PATIENCE: Duration = Duration::from_millis(750);
/// How long a stop waits for the record to be written. One that lags only makes the next start look again.
const WRITE_PATIENCE: Duration = Duration::from_secs(2);

/// Gives orders to the thread that runs the quarantine machine.
#[derive(Clone)]
pub struct Quarantines {
    inputs: Sender<Input>,
    shared: Arc<Shared>,
}

impl Quarantines {
    /// First releases whatever an earlier run left. Fails only if another daemon has the directories.
    pub fn start(
        config: Live,
        watch: Option<Watch>,
        emit: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self> {
        let state_dir = config.get().state_dir.clone();
        let (inputs, incoming) = mpsc::channel();
        let quarantines = Self { inputs: inputs.clone(), shared: Arc::default() };
        let driver = Driver::new(config, watch, Box::new(emit), quarantines.shared.clone(), inputs);
        quarantines.wait(CLAIM_PATIENCE, |shown| shown.claims.values().all(|&claim| claim != Claim::Unknown));
        let claims = threads::lock(&quarantines.shared.shown).claims;
        // Where the disk is too slow to tell, a daemon on the same runtime_dir is taken to have it.
        let claim =
            if claims[Store::Disk] == Claim::Unknown { claims[Store::Memory] } else { claims[Store::Disk] };
        ensure!(
            claim != Claim::Others,
            "another nvmelag is using {}: only one daemon may run on a state_dir",
            state_dir.display()
        );
        threads::spawn("quarantine", move || driver.run(&incoming));
        Ok(quarantines)
    }

    fn wait(&self, timeout: Duration, is_over: impl Fn(&Shown) -> bool) {
        let shown = threads::lock(&self.shared.shown);
        let waited = self.shared.changed.wait_timeout_while(shown, timeout, |shown| !is_over(shown));
        drop(waited.unwrap_or_else(PoisonError::into_inner));
    }

    /// Tells of a watchdog event. Never blocks.
    pub fn note(&self, event: &Event) {
        if matches!(event.kind(), EventKind::StormStarted | EventKind::StormEnded) {
            let _ = self.inputs.send(Input::Noted(Box::new(event.clone())));
        }
    }

    fn ask(&self, order: impl FnOnce(Ticket) -> Input, timeout: Duration) -> Option<Vec<Event>> {
        let (asker, answer) = mpsc::channel();
        let mut shown = threads::lock(&self.shared.shown);
        shown.tickets += 1;
        let ticket = Ticket(shown.tickets);
        shown.askers.insert(ticket, asker);
        drop(shown);
        self.inputs.send(order(ticket)).ok()?;
        let events = answer.recv_timeout(timeout).ok();
        threads::lock(&self.shared.shown).askers.remove(&ticket);
        events
    }

    /// This and the next two give `None` if there is no answer within `timeout`.
    pub fn apply(&self, request: Request, timeout: Duration) -> Option<Vec<Event>> {
        self.ask(|ticket| Input::Apply(ticket, request), timeout)
    }

    pub fn release(&self, only: Option<(String, Priority)>, timeout: Duration) -> Option<Vec<Event>> {
        self.ask(|ticket| Input::Release(ticket, only.map(select)), timeout)
    }

    pub fn stop(&self, timeout: Duration) -> Option<Vec<Event>> {
        let events = self.ask(Input::Stop, timeout);
        self.wait(WRITE_PATIENCE, |shown| shown.is_at_rest.values().all(|&is_at_rest| is_at_rest));
        events
    }

    /// Waits until what an earlier run left has been dealt with, but not for a disk that has not answered.
    pub fn settle(&self, timeout: Duration) {
        self.wait(timeout, |shown| {
            let is_read = |store| shown.is_at_rest[store] || shown.claims[store] == Claim::Unknown;
            is_read(Store::Memory) && is_read(Store::Disk) && !shown.is_calling
        });
    }

    pub fn holding(&self) -> Vec<Holding> {
        threads::lock(&self.shared.shown).holding.clone()
    }

    /// What is wrong with the record's directories, and what that costs. It changes over time.
    pub fn problem(&self) -> Option<String> {
        threads::lock(&self.shared.shown).problem.clone()
    }
}
