//! Saves the flight recorder after trouble. That waits for a disk, so it has a thread of its own.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nvmelag_core::model::{Detail, Event, EventKind, Moment, Nanos, Severity, Source};
use nvmelag_core::status::SavedRecording;
use nvmelag_linux::clock;
use nvmelag_linux::threads::lock;

use super::Daemon;
use crate::config::Config;
use crate::files::Store;
use nvmelag_linux::timed_task::TimedTask;

/// How much of what follows its trigger a recording holds.
const AFTERMATH: Nanos = Nanos::secs(5);
/// A trigger within this long of the last save is put off until then, unless it is graver than that one's.
const BETWEEN_SAVES: Nanos = Nanos::secs(300);
/// A save that takes longer is shown as a problem. It goes on all the same.
const SLOW_SAVE: Duration = Duration::from_secs(10);
/// How long `status` waits for the list of recordings.
const LIST_TIMEOUT: Duration = Duration::from_secs(1);
/// Triggers wait only while a save does. More than these would ask for the same recording.
const MAX_TRIGGERS: usize = 64;

/// An `info` spike is not worth the room that its recording would take from others.
fn is_trigger(event: &Event) -> bool {
    matches!(event.kind(), EventKind::StormStarted | EventKind::IoStalled | EventKind::LatencySpike)
        && event.severity > Severity::Info
}

fn stalled(config: &Config) -> String {
    format!(
        "state_dir {} does not answer, so recordings are neither saved nor listed",
        config.state_dir.display()
    )
}

/// The recordings in `state_dir`, as far as that answers.
#[derive(Default)]
pub struct Recordings {
    lister: TimedTask,
    /// Since when a save has been under way.
    saving_since: Mutex<Option<Moment>>,
}

impl Recordings {
    /// The error is a problem of [`Source::Recorder`].
    pub fn list(&self, config: &Config) -> Result<Vec<SavedRecording>, String> {
        let store = Store::in_state_dir(&config.state_dir);
        self.lister.run(LIST_TIMEOUT, move || store.list()).ok_or_else(|| stalled(config))
    }

    /// Says so if a save hangs.
    pub fn problem(&self, config: &Config) -> Option<String> {
        let since = (*lock(&self.saving_since))?;
        (clock::moment() - since > SLOW_SAVE.into()).then(|| stalled(config))
    }
}

enum Request {
    Save(EventKind),
    Finish,
}

/// The thread that saves.
pub struct Saver {
    requests: SyncSender<Request>,
    ended: Receiver<()>,
}

impl Saver {
    pub(super) fn start(daemon: &Arc<Daemon>) -> Self {
        let (requests, incoming) = mpsc::sync_channel(MAX_TRIGGERS);
        let triggers = requests.clone();
        daemon.bus.listen(move |event| {
            if is_trigger(event) {
                let _ = triggers.try_send(Request::Save(event.kind()));
            }
        });
        Self { requests, ended: daemon.spawn("recorder", move |daemon| save_recordings(daemon, &incoming)) }
    }

    /// Gives it up to `timeout` to write what it owes.
    pub fn finish(self, timeout: Duration) {
        let _ = self.requests.try_send(Request::Finish);
        let _ = self.ended.recv_timeout(timeout);
    }
}

fn save(daemon: &Daemon, why: EventKind) {
    let config = daemon.config.get();
    let limit = config.recorder.max_disk.0;
    let now = clock::now();
    // Seconds take the place of only those minutes of history that they cover whole.
    daemon.close_minute();
    *lock(&daemon.recordings.saving_since) = Some(now.moment);
    let saved =
        Store::in_state_dir(&config.state_dir).save(|bytes| daemon.snapshot(bytes), now.time, why, limit);
    *lock(&daemon.recordings.saving_since) = None;
    daemon.health.set(Source::Recorder, saved.as_ref().err().map(|error| format!("{error:#}")));
    if let Ok(None) = saved {
        log::warn!(
            "the time around {why} is not saved, because recordings of more severe trouble fill recorder.max_disk: \
             delete those that are no longer needed, or keep this one with `nvmelag snapshot`"
        );
    }
    if let Ok(Some(path)) = saved {
        let path = path.display().to_string();
        let message = format!("The time around {why} is saved: read it with `nvmelag report {path}`.");
        daemon.bus.emit(Event::new(now.time, Detail::RecordingSaved { path }, message));
    }
}

/// When the next recording may be saved.
#[derive(Default)]
struct Schedule {
    /// What the last one was saved for, and when.
    last: Option<(EventKind, Moment)>,
}

impl Schedule {
    /// When to save for a trigger that came `now`. Half of the recorder's `keep` caps each wait, so that
    /// the trigger is still in it.
    fn due(&self, trigger: EventKind, now: Moment, keep: Nanos) -> Moment {
        let longest_wait = keep.times(0.5);
        let after_aftermath = now + AFTERMATH.min(longest_wait);
        match self.last {
            Some((saved_for, saved_at)) if !trigger.is_graver_than(saved_for) => {
                after_aftermath.max(saved_at + BETWEEN_SAVES.min(longest_wait))
            }
            _ => after_aftermath,
        }
    }
}

fn save_recordings(daemon: &Daemon, requests: &Receiver<Request>) {
    let mut schedule = Schedule::default();
    while let Ok(Request::Save(mut why)) = requests.recv() {
        let recorder = daemon.config.get().recorder.clone();
        let mut due = schedule.due(why, clock::moment(), recorder.keep);
        let is_last = loop {
            match requests.recv_timeout((due - clock::moment()).into()) {
                Ok(Request::Save(also)) if also.is_graver_than(why) => {
                    why = also;
                    due = schedule.due(why, clock::moment(), recorder.keep);
                }
                Ok(Request::Save(_)) => {}
                Err(RecvTimeoutError::Timeout) => break false,
                Ok(Request::Finish) | Err(RecvTimeoutError::Disconnected) => break true,
            }
        };
        if recorder.max_disk.0 > 0 && recorder.keep > Nanos::ZERO {
            save(daemon, why);
        }
        if is_last {
            return;
        }
        schedule.last = Some((why, clock::moment()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spike_saves_a_recording_only_as_a_warning() {
        let role = nvmelag_core::model::Role::Source;
        let warning = Event::example(EventKind::LatencySpike, role, jiff::Timestamp::UNIX_EPOCH);
        assert!(is_trigger(&warning) && !is_trigger(&Event { severity: Severity::Info, ..warning }));
    }

    #[test]
    fn only_a_graver_trigger_is_saved_soon_after_the_last_save() {
        use EventKind::{IoStalled, LatencySpike, StormStarted};
        let at = |seconds| Moment::default() + Nanos::secs(seconds);
        let due = |saved_for, trigger| {
            Schedule { last: Some((saved_for, at(100))) }.due(trigger, at(110), Nanos::secs(3600))
        };
        assert_eq!(due(LatencySpike, IoStalled), at(115));
        assert_eq!(due(IoStalled, StormStarted), at(115));
        assert_eq!(due(IoStalled, IoStalled), at(400));
        assert_eq!(due(StormStarted, LatencySpike), at(400));
    }
}
