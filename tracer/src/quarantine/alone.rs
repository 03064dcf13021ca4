//! What the commands do without the daemon: a preview, and a release when it has died or does not answer.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use nvmelag_core::guard::quarantine::policy::{self, Origin, Request, Skip};
use nvmelag_core::guard::quarantine::record::{Held, Record};
use nvmelag_core::guard::quarantine::{
    Action, Input, Machine, PortReading, Selection, Situation, Store, wording,
};
use nvmelag_core::guard::watchdog::Watchdog;
use nvmelag_core::model::{Event, EventKind, Priority, Reason};
use nvmelag_linux::nic::identity;
use nvmelag_linux::nic::quarantine::{PortCalls, boot_id};
use nvmelag_linux::{clock, subprocess};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::folder::Folder;
use crate::config::Config;

/// How long `state_dir` may take when `runtime_dir` has a record, and when it has none.
const SHORT_PATIENCE: Duration = Duration::from_secs(2);
const LONG_PATIENCE: Duration = Duration::from_secs(15);

/// The quarantine that an operator means by an interface and a priority.
pub(super) fn select((interface, priority): (String, Priority)) -> Selection {
    Selection { identity: identity::from_sysfs(&interface), interface, priority }
}

/// What the daemon holds, as far as this user may know.
pub fn held_now(config: &Config) -> Vec<Held> {
    let record = Folder::of(Store::Memory, config).load().ok().flatten().unwrap_or_default();
    let boot_id = boot_id();
    record.held.into_iter().filter(|held| held.since.boot_id == boot_id).collect()
}

/// Whether a request would only extend a quarantine.
pub fn is_held(request: &Request, config: &Config) -> bool {
    let selection = select((request.interface.clone(), request.priority));
    held_now(config).iter().any(|held| selection.matches(&held.port, held.priority))
}

/// What an operator's request would come to. Changes nothing.
pub fn preview(request: &Request, config: &Config) -> Event {
    let hold = match request.origin {
        Origin::Operator { hold: Some(hold), .. } => hold,
        _ => config.quarantine.hold,
    };
    let state = match PortCalls::default().read(&request.interface, None, true) {
        PortReading::Found(state) => state,
        PortReading::Failed(why) => return wording::not_applied(request, &why, clock::now()),
        _ => return wording::not_applied(request, "the port has gone", clock::now()),
    };
    let held = held_now(config);
    let others = held.iter().filter(|held| !held.port.is(&state.identity));
    let mut quarantined: Vec<&str> = others.map(|held| held.port.interface.as_str()).collect();
    quarantined.dedup();
    let skip = if is_held(request, config) {
        let why =
            format!("this is a dry run, and a real one would keep its PFC off for at least {hold} more");
        Skip::new(Reason::DryRun, why)
    } else {
        policy::check_port(request, &state, &quarantined, &config.quarantine)
            .err()
            .unwrap_or(Skip::dry_run(hold))
    };
    wording::skipped(request, &skip, clock::now())
}

/// Runs the machine until it has tried once to release each of the selected quarantines, and takes
/// those that have ended out of the record.
fn restore(record: &mut Record, selected: Vec<Held>, config: &Config) -> Vec<Event> {
    let mut leftovers = Record::default();
    leftovers.held = selected;
    let mut machine = Machine::new(&boot_id(), Reason::Operator, clock::moment());
    let mut inputs = VecDeque::from([Input::Loaded(Store::Memory, Ok(leftovers))]);
    let mut ports: BTreeMap<_, PortCalls> = BTreeMap::new();
    let mut events = Vec::new();
    // The time stands still for the machine, so that it tries nothing again.
    let now = clock::now();
    let watchdog = &Watchdog::default();
    let situation = Situation { now, config: &config.quarantine, detect: config.watchdog.detect, watchdog };
    while let Some(input) = inputs.pop_front() {
        for action in machine.step(input, &situation) {
            match action {
                Action::Call(port, call) => {
                    inputs.push_back(ports.entry(port).or_default().make(port, &call));
                }
                Action::Emit(event) => events.push(event),
                _ => {}
            }
        }
    }
    let released = events.iter().filter(|event| event.kind() == EventKind::QuarantineReleased);
    for id in released.filter_map(|event| event.id.as_ref()) {
        record.end(id);
    }
    events
}

/// Does something in `state_dir`. `None` if its disk does not answer in time.
fn on_disk<T: Serialize + DeserializeOwned>(
    patience: Duration,
    work: impl FnOnce() -> Result<T>,
) -> Option<Result<T>> {
    let encoded = || serde_json::to_vec(&work().map_err(|error| format!("{error:#}"))).unwrap_or_default();
    let decode =
        |bytes: Vec<u8>| serde_json::from_slice::<Result<T, String>>(&bytes)?.map_err(|why| anyhow!(why));
    match subprocess::run(patience, encoded) {
        Err(error) if error.kind() == std::io::ErrorKind::TimedOut => None,
        other => Some(other.context("cannot start a process to read state_dir").and_then(decode)),
    }
}

/// What a release without the daemon came to.
#[derive(Default)]
pub struct Released {
    pub events: Vec<Event>,
    /// Why there may be more.
    pub doubts: Vec<Error>,
}

/// Releases what the record holds: first by the copy in memory, and only then by the one on disk.
///
/// A daemon that is there but silent keeps its record, and finds the bits restored when it continues.
pub fn release(only: Option<(String, Priority)>, config: &Config, has_daemon: bool) -> Released {
    let only = only.map(select);
    let selected = |record: &Record| -> Vec<Held> {
        let is_named =
            |held: &&Held| only.as_ref().is_none_or(|only| only.matches(&held.port, held.priority));
        record.held.iter().filter(is_named).cloned().collect()
    };
    let memory = Folder::of(Store::Memory, config);
    let disk = Folder::of(Store::Disk, config);
    let mut released = Released::default();

    let lock = if has_daemon || memory.is_absent() { None } else { memory.lock().ok().flatten() };
    let in_memory = memory.load().unwrap_or_else(|error| {
        released.doubts.push(error);
        None
    });
    let has_memory = in_memory.is_some();
    let mut record = in_memory.unwrap_or_default();
    let tried = selected(&record);
    released.events = restore(&mut record, tried.clone(), config);
    let save_in_memory = |record: &Record| {
        if has_memory
            && lock.is_some()
            && let Err(error) = memory.save(record)
        {
            log::warn!("{error:#}: the next start will make sure again that PFC is on");
        }
    };
    if !released.events.is_empty() {
        save_in_memory(&record);
    }

    let patience = if has_memory { SHORT_PATIENCE } else { LONG_PATIENCE };
    let load = || {
        if !has_daemon && !disk.is_absent() {
            let is_free = disk.lock()?.is_some();
            ensure!(is_free, "a daemon is using {}, but does not answer in runtime_dir", disk.path.display());
        }
        disk.load()
    };
    let stalled = || anyhow!("state_dir {} does not answer", disk.path.display());
    let on_disk_before = match on_disk(patience, load) {
        Some(Ok(Some(found))) => found,
        Some(Ok(None)) => return released,
        None if has_memory => {
            log::warn!("{}, so only the record in runtime_dir was used", stalled());
            return released;
        }
        failure => {
            released.doubts.push(failure.and_then(Result::err).unwrap_or_else(stalled));
            return released;
        }
    };
    record.merge(on_disk_before.clone());
    let mut untried = selected(&record);
    untried.retain(|held| tried.iter().all(|tried| tried.id != held.id));
    released.events.extend(restore(&mut record, untried, config));
    if !has_daemon && record != on_disk_before {
        save_in_memory(&record);
        if let Err(error) = on_disk(patience, || disk.save(&record)).unwrap_or_else(|| Err(stalled())) {
            log::warn!("{error:#}: its copy of the quarantine record is out of date");
        }
    }
    released
}
