//! Writes the history on a thread of its own, and answers questions about the past. Neither holds anything up when
//! `state_dir` stalls.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use nvmelag_core::analysis::report::{IncidentReport, StoredIncident};
use nvmelag_core::model::{Interval, Moment, Nanos, Source};
use nvmelag_linux::clock;
use nvmelag_linux::threads::lock;
use nvmelag_linux::timed_task::TimedTask;

use super::Daemon;
use crate::history::{History, Past, Question, Writer};

/// So many minutes wait for a disk that has stalled. Later ones are lost.
const WAITING_MINUTES: usize = 30;
/// A write that takes longer is shown as a problem. It goes on all the same.
const SLOW_WRITE: Nanos = Nanos::secs(10);
/// A question about the past waits this long for the disk, and is then answered from memory.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// `status` lists the incidents of earlier runs for as long as it does the daemon's own.
const LISTED_FOR: Nanos = Nanos::secs(3600);
const STALLED: &str = "state_dir does not answer, so the history is neither written nor read";

pub enum Entry {
    Minute(Box<Interval>),
    /// The daemon stops.
    Last,
}

#[derive(Default)]
struct State {
    writing_since: Option<Moment>,
    since: Option<Timestamp>,
    /// Those that had lately ended when the daemon started.
    earlier: Vec<IncidentReport>,
}

/// What the rest of the daemon knows of its history.
pub struct Archive {
    entries: SyncSender<Entry>,
    state: Mutex<State>,
}

impl Archive {
    /// With what [`keep_history`] takes.
    pub fn new() -> (Self, Receiver<Entry>) {
        let (entries, incoming) = mpsc::sync_channel(WAITING_MINUTES);
        (Self { entries, state: Mutex::default() }, incoming)
    }

    /// Never waits.
    pub fn add(&self, entry: Entry) {
        let _ = self.entries.try_send(entry);
    }

    /// Says so if a write hangs.
    pub fn problem(&self) -> Option<String> {
        let since = lock(&self.state).writing_since?;
        (clock::moment() - since > SLOW_WRITE).then(|| STALLED.into())
    }

    /// The oldest time that the history has.
    pub fn since(&self) -> Option<Timestamp> {
        lock(&self.state).since
    }

    /// The incidents of earlier runs that ended lately.
    pub fn earlier_incidents(&self, now: Timestamp) -> Vec<IncidentReport> {
        let mut state = lock(&self.state);
        state.earlier.retain(|incident| LISTED_FOR.after(incident.end) > now);
        state.earlier.clone()
    }

    fn while_writing<T>(&self, write: impl FnOnce() -> T) -> T {
        lock(&self.state).writing_since = Some(clock::moment());
        let result = write();
        lock(&self.state).writing_since = None;
        result
    }
}

/// The thread. `on_start` is called once the incidents of earlier runs have been read.
pub(super) fn keep_history(daemon: &Daemon, entries: &Receiver<Entry>, on_start: impl FnOnce()) {
    let Daemon { archive, observations, health, .. } = daemon;
    let history = History::in_state_dir(&daemon.config.get().state_dir);
    let (since, (earlier, _)) = archive.while_writing(|| {
        (history.since(), history.incidents(LISTED_FOR.before(clock::now().time), Vec::new()))
    });
    let earlier = earlier.into_iter().map(|stored| stored.incident).collect();
    *lock(&archive.state) = State { since, earlier, writing_since: None };
    on_start();
    let mut writer = Writer::new(history.clone());
    for entry in entries {
        let (config, is_last) = (daemon.config.get(), matches!(entry, Entry::Last));
        if config.history.is_on() {
            let (setup, verdict) = observations.conclusions();
            let (result, since) = archive.while_writing(|| {
                let incidents = verdict.map(|known| writer.update_incidents(known.verdict, known.until));
                let figures = match entry {
                    Entry::Minute(minute) => writer.add_minute(*minute, &setup, &config.history),
                    Entry::Last => Ok(()),
                };
                (figures.and(incidents.unwrap_or(Ok(()))), history.since())
            });
            lock(&archive.state).since = since;
            health.set(Source::History, result.err().map(|error| format!("{error:#}")));
        }
        if is_last {
            return;
        }
    }
}

/// Runs `read` unless the disk is known to have stalled, or stalls meanwhile.
fn read_history<T: Send + 'static>(
    daemon: &Daemon,
    read: impl FnOnce(&History) -> T + Send + 'static,
) -> Result<T, String> {
    let config = daemon.config.get();
    let history = History::in_state_dir(&config.state_dir);
    let is_stalled = daemon.archive.problem().is_some() || daemon.recordings.problem(&config).is_some();
    let answer = (!is_stalled).then(|| TimedTask::default().run(READ_TIMEOUT, move || read(&history)));
    answer.flatten().ok_or_else(|| STALLED.into())
}

/// A recording of the window, from memory alone if that has it all.
pub(super) fn past(daemon: &Daemon, question: Question) -> Past {
    let mut recent = daemon.observations.recent();
    recent.setup.nics = daemon.audits.nic_settings();
    let (recent, keep, now) = (Arc::new(recent), daemon.config.get().recorder.keep, clock::now().time);
    if recent.answers(question, keep, now) {
        return Past::of_recent(&recent, None, None);
    }
    let shared = recent.clone();
    let joined = read_history(daemon, move |history| history.past(question, &shared, keep, now));
    let asked_since = question.since.map(|_| question.window(keep, now).since);
    match joined {
        Ok(Some(past)) => past,
        nothing => Past::of_recent(&recent, asked_since, nothing.err()),
    }
}

/// The incidents that had not ended by `since`, newest first, and what may be missing from them.
pub(super) fn incidents(daemon: &Daemon, since: Timestamp) -> (Vec<StoredIncident>, Vec<String>) {
    let verdict = daemon.observations.conclusions().1.map(|known| known.verdict).unwrap_or_default();
    let mut running = StoredIncident::all_of(verdict);
    let copy = running.clone();
    read_history(daemon, move |history| history.incidents(since, copy)).unwrap_or_else(|problem| {
        running.retain(|each| each.incident.ongoing || each.incident.end >= since);
        (running, vec![problem])
    })
}
