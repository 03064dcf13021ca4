//! Audits the host now and then. That waits for NICs, so it has a thread of its own.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nvmelag_core::audit::{self, Audit};
use nvmelag_core::model::{NicSettings, Source};
use nvmelag_core::order::IntoOrdered;
use nvmelag_linux::threads::lock;

use super::Daemon;

const BETWEEN_AUDITS: Duration = Duration::from_mins(5);

/// What the auditing thread publishes.
#[derive(Default)]
pub struct Audits(Mutex<Option<Arc<Audit>>>);

impl Audits {
    /// `None` before the first, and after one that has failed.
    pub fn latest(&self) -> Option<Arc<Audit>> {
        lock(&self.0).clone()
    }

    /// By port.
    pub fn nic_settings(&self) -> BTreeMap<String, NicSettings> {
        let Some(audit) = self.latest() else { return BTreeMap::new() };
        audit.host.ports.iter().map(|(name, port)| (name.clone(), port.settings.clone())).into_map()
    }
}

fn audit_once(daemon: &Daemon) {
    let config = daemon.config.get();
    let mut probes = None;
    if daemon.observations.read(|observed| observed.totals.is_complete) {
        let mut sources = daemon.observations.sources();
        sources.retain(|source, _| source.is_probe());
        probes = Some(sources);
    }
    let host = nvmelag_linux::audit::gather(&config.audit_scope(&[]), probes);
    let problem = host.as_ref().err().map(|error| format!("cannot audit this host: {error:#}"));
    daemon.health.set(Source::Check, problem);
    let audit = host.ok().map(|host| Arc::new(audit::judge(host, &config.expect)));
    *lock(&daemon.audits.0) = audit;
}

/// Audits the host whenever `requests` asks, and after the first time also now and then.
pub(super) fn audit_host(daemon: &Daemon, requests: &Receiver<()>) {
    let mut timeout = Duration::MAX;
    while requests.recv_timeout(timeout) != Err(RecvTimeoutError::Disconnected) {
        audit_once(daemon);
        timeout = BETWEEN_AUDITS;
    }
}
