//! What the daemon has seen: `snapshot`, `incidents`, and the input of `report` without a file. With no daemon
//! running, its history is read directly.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use nvmelag_core::analysis::report::{IncidentReport, StoredIncident};
use nvmelag_core::recording::Window;
use nvmelag_core::text;
use serde::Serialize;

use crate::cli;
use crate::config::Config;
use crate::daemon::{Client, ControlRequest};
use crate::files::output;
use crate::history::{History, Question, Recent};
use crate::view;

/// A recording, with its window if it was put together from several runs.
pub fn recording(question: Question, config: &Config) -> Result<(Vec<u8>, Option<Window>)> {
    let (keep, now) = (config.recorder.keep, Timestamp::now());
    let window = question.window(keep, now);
    ensure!(window.since < window.until, "--since must be earlier than --until");
    let is_of_the_past = question.since.is_some() || question.until.is_some();
    if is_of_the_past
        && Client::find(&config.runtime_dir)?.is_none()
        && let Some(past) =
            History::in_state_dir(&config.state_dir).past(question, &Recent::default(), keep, now)
    {
        let mut bytes = Vec::new();
        past.write_to(&mut bytes)?;
        return Ok((bytes, past.window));
    }
    Client::connect(&config.runtime_dir)?.past(question)
}

pub fn snapshot(options: &cli::Snapshot, config: &Config) -> Result<ExitCode> {
    let path = &options.output;
    output::refuse_terminal(path, "a recording")?;
    let (bytes, _) = recording(Question { since: options.since, until: options.until }, config)?;
    output::write(path, bytes.as_slice())?;
    if !output::is_stdout(path) {
        log::info!("saved {} in {}", text::bytes(bytes.len() as u64), path.display());
    }
    Ok(ExitCode::SUCCESS)
}

/// `incidents --json`. These names are a promise to users' scripts.
#[derive(Serialize)]
pub struct IncidentList {
    version: u32,
    /// Newest first.
    pub incidents: Vec<IncidentReport>,
    /// What may be missing.
    pub notes: Vec<String>,
}

/// Those that had not ended by `since`.
pub fn list_incidents(since: Timestamp, config: &Config) -> Result<IncidentList> {
    let history = History::in_state_dir(&config.state_dir);
    let (stored, notes): (Vec<StoredIncident>, _) =
        if Client::find(&config.runtime_dir)?.is_none() && history.since().is_some() {
            let (stored, mut notes) = history.incidents(since, Vec::new());
            notes.insert(0, "no daemon is running, so nothing is being watched".into());
            (stored, notes)
        } else {
            Client::connect(&config.runtime_dir)?.ask(&ControlRequest::Incidents(since))?
        };
    Ok(IncidentList { version: 1, incidents: stored.into_iter().map(|each| each.incident).collect(), notes })
}

pub fn incidents(options: &cli::Incidents, config: &Config) -> Result<ExitCode> {
    let now = Timestamp::now();
    let since = options.since.map(|since| since.seen_from(now));
    let mut list = list_incidents(since.unwrap_or(Timestamp::MIN), config)?;
    if !config.history.is_on() {
        list.notes.push("the history is turned off, so the daemon remembers only the last hour".into());
    }
    output::present(&list, options.json, |list| {
        view::incident_list::render(&list.incidents, &list.notes, since)
    })?;
    Ok(ExitCode::SUCCESS)
}
