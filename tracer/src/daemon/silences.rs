//! Keeps the silences in `state_dir`, and hands them to the bus. One that cannot be saved holds all the same, since
//! the disk that is silenced may be that very one.

use std::fs::{self, DirBuilder};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result};
use nvmelag_core::guard::silence::{ResolvedSilence, Silence};
use nvmelag_core::guard::watchdog::Watchdog;
use nvmelag_core::model::{Selector, Source};
use nvmelag_core::status::SilenceStatus;
use nvmelag_core::text;
use nvmelag_linux::host::select;
use nvmelag_linux::threads::lock;
use nvmelag_linux::timed_task::TimedTask;
use serde::{Deserialize, Serialize};

use super::Daemon;
use crate::files::output;

const TIMEOUT: Duration = Duration::from_secs(1);

/// What came of `silence`, `unsilence` or `accept`.
#[derive(Serialize, Deserialize)]
pub struct Done<T> {
    pub subjects: T,
    /// Why it will not outlast a restart.
    pub unsaved: Option<String>,
}

/// The file. Its lock keeps two changes apart.
#[derive(Default)]
pub struct SilenceFile(Mutex<TimedTask>);

fn path_in(state_dir: &Path) -> PathBuf {
    state_dir.join("silences/silences.json")
}

/// What a word means on this host. A path may lie on a disk that hangs, and then stands only for itself.
pub fn resolve(word: &str) -> Selector {
    let words = [word.to_owned()];
    let resolved =
        TimedTask::default().run(TIMEOUT, move || select::resolve(&words).selectors().first().cloned());
    resolved.flatten().unwrap_or_else(|| Selector::new(word))
}

/// A file that cannot be understood is moved aside, so that the next silence does not overwrite it.
fn read(path: &Path) -> Result<Vec<Silence>> {
    let json = match fs::read(path) {
        Err(error) if [ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&error.kind()) => {
            return Ok(Vec::new());
        }
        bytes => text::decode(&bytes?),
    };
    let aside = path.with_extension("json.unread");
    Silence::all_from_json(&json)
        .inspect_err(|_| drop(fs::rename(path, &aside)))
        .with_context(|| format!("it is now {}", aside.display()))
}

pub(super) fn load(daemon: &Daemon) {
    let path = path_in(&daemon.config.get().state_dir);
    let about = format!("cannot read {}, so nothing is silenced", path.display());
    let task = lock(&daemon.silence_file.0);
    match task.run(TIMEOUT, move || read(&path)).context("its disk does not answer").flatten() {
        Ok(silences) => {
            let resolved =
                |silence: Silence| ResolvedSilence { selector: resolve(&silence.selector), silence };
            daemon.bus.set_silences(silences.into_iter().map(resolved).collect());
        }
        Err(error) => log::warn!("{about}: {error:#}"),
    }
}

fn change(daemon: &Daemon, edit: impl FnOnce(&mut Vec<ResolvedSilence>)) -> Option<String> {
    let task = lock(&daemon.silence_file.0);
    let mut silences = daemon.bus.silences();
    edit(&mut silences);
    daemon.bus.set_silences(silences.clone());
    let json = Silence::all_to_json(silences.into_iter().map(|each| each.silence).collect());
    let path = path_in(&daemon.config.get().state_dir);
    let about = format!("cannot write {}", path.display());
    let write = move || -> Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().context("it has no folder")?)?;
        Ok(output::replace(&path, |file| file.write_all(json.as_bytes()))?)
    };
    let saved = task.run(TIMEOUT, write).context("its disk does not answer").flatten();
    let problem = saved.err().map(|error| format!("{about}: {error:#}"));
    daemon.health.set(Source::Silences, problem.clone());
    problem
}

/// The names that events and metrics give to devices, and the watched ports.
fn subjects(daemon: &Daemon) -> (Vec<String>, Vec<String>) {
    let mut names: Vec<String> = Vec::new();
    for disk in daemon.bus.devices() {
        names.extend([disk.name.clone(), disk.head().to_owned()]);
        names.extend(disk.volumes.iter().map(|volume| volume.name.clone()));
    }
    daemon
        .observations
        .read(|observed| names.extend(observed.totals.targets.values().map(|each| each.sum.nqn.clone())));
    names.sort();
    names.dedup();
    let ports = daemon.guard.with_watchdog(Watchdog::snapshot);
    (names, ports.into_iter().map(|port| port.interface).collect())
}

fn describe(daemon: &Daemon, silences: Vec<ResolvedSilence>) -> Vec<SilenceStatus> {
    if silences.is_empty() {
        return Vec::new();
    }
    let ((names, ports), disks) = (subjects(daemon), daemon.bus.devices());
    let describe = |each: ResolvedSilence| SilenceStatus {
        devices: names.iter().filter(|name| each.covers_device(name, &disks)).cloned().collect(),
        interfaces: ports.iter().filter(|port| each.covers_port(port)).cloned().collect(),
        silence: each.silence,
    };
    silences.into_iter().map(describe).collect()
}

/// Those that are in force.
pub(super) fn listed(daemon: &Daemon) -> Vec<SilenceStatus> {
    describe(daemon, daemon.bus.silences())
}

/// It takes the place of one with the same word.
pub(super) fn add(daemon: &Daemon, silence: Silence) -> Result<Done<Vec<SilenceStatus>>, String> {
    let new = ResolvedSilence { selector: resolve(&silence.selector), silence };
    let described = describe(daemon, vec![new.clone()]);
    if described.iter().all(|each| each.devices.is_empty() && each.interfaces.is_empty()) {
        let (names, ports) = subjects(daemon);
        let known = crate::view::names::first_few(&[names, ports].concat(), 40);
        return Err(format!(
            "{:?} selects no disk, subsystem or watched port: there are {known}",
            new.silence.selector
        ));
    }
    let unsaved = change(daemon, |all| {
        all.retain(|each| each.silence.selector != new.silence.selector);
        all.push(new);
    });
    Ok(Done { subjects: described, unsaved })
}

/// Ends the one with this word, or all.
pub(super) fn remove(daemon: &Daemon, word: Option<&str>) -> Result<Done<Vec<SilenceStatus>>, String> {
    let is_meant = |each: &ResolvedSilence| word.is_none_or(|word| each.silence.selector == word);
    let (ended, others): (Vec<_>, Vec<_>) = daemon.bus.silences().into_iter().partition(is_meant);
    if let Some(word) = word.filter(|_| ended.is_empty()) {
        let words = text::join(others.iter().map(|each| text::shell_word(&each.silence.selector)), ", ");
        return Err(format!(
            "there is no silence of {word:?}: there are {}",
            if others.is_empty() { "none" } else { &words }
        ));
    }
    let unsaved = change(daemon, |all| all.retain(|each| !is_meant(each)));
    Ok(Done { subjects: describe(daemon, ended), unsaved })
}
