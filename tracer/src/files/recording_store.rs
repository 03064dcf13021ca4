//! The folder of recordings that the daemon has saved.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::stamped;
use crate::files::output;
use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nvmelag_core::model::{EventKind, Nanos};
use nvmelag_core::order::OrderBy;
use nvmelag_core::recording::Snapshot;
use nvmelag_core::status::SavedRecording;
use nvmelag_linux::host::sysfs;

/// A recording that has to be cut shorter than this would not reach back to its trigger.
const SHORTEST_CUT: Nanos = Nanos::secs(10);

/// The `recordings` folder of a state directory.
pub struct Store(PathBuf);

/// A file with a name like ours. Only those are listed, and so only those are ever deleted.
struct StoredFile {
    time: Timestamp,
    why: EventKind,
    saved: SavedRecording,
}

impl Store {
    pub fn in_state_dir(state_dir: &Path) -> Self {
        Self(state_dir.join("recordings"))
    }

    fn files(&self) -> Vec<StoredFile> {
        let describe = |name: String| {
            let (time, why) = stamped::parse(&name)?;
            let why = why.parse().ok()?;
            let path = self.0.join(&name);
            let bytes = fs::metadata(&path).ok()?.len();
            Some(StoredFile { time, why, saved: SavedRecording { bytes, path: path.to_str()?.to_owned() } })
        };
        sysfs::list(&self.0).into_iter().filter_map(describe).collect()
    }

    /// Oldest first.
    pub fn list(&self) -> Vec<SavedRecording> {
        self.files().into_iter().map(|file| file.saved).collect()
    }

    /// Each with the time at which it ends.
    pub fn dated(&self) -> Vec<(Timestamp, PathBuf)> {
        self.files().into_iter().map(|file| (file.time, file.saved.path.into())).collect()
    }

    /// Writes a recording, and deletes others to stay within `max_bytes`: the least severe first, and of those
    /// the oldest. Those of graver trouble than `why` stay, so the new one may be cut short, or not be saved.
    /// `snapshot` gives as much as fits in a number of bytes.
    pub fn save(
        &self,
        snapshot: impl Fn(u64) -> Snapshot,
        time: Timestamp,
        why: EventKind,
        max_bytes: u64,
    ) -> Result<Option<PathBuf>> {
        let mut new = snapshot(max_bytes);
        ensure!(new.bytes() <= max_bytes, "recorder.max_disk is too small for any recording");
        let folder = || format!("cannot save a recording in {}", self.0.display());
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0).with_context(folder)?;

        let (graver, mut others): (Vec<_>, Vec<_>) =
            self.files().into_iter().partition(|file| file.why.is_graver_than(why));
        let bytes_of = |files: &[StoredFile]| files.iter().map(|file| file.saved.bytes).sum::<u64>();
        let room = max_bytes.saturating_sub(bytes_of(&graver));
        if new.bytes() > room {
            new = snapshot(room);
            if new.span() < SHORTEST_CUT {
                return Ok(None);
            }
        }
        // A file from the future was saved before the clock stepped back.
        others.order_by_key(|file| (Reverse(file.why), file.time <= time, file.time));
        let mut total = new.bytes() + bytes_of(&others);
        for StoredFile { saved, .. } in others {
            if total > room {
                fs::remove_file(&saved.path).with_context(folder)?;
                total -= saved.bytes;
            }
        }
        let path = self.0.join(stamped::name(time, why));
        output::replace(&path, |file| new.write_to(file)).with_context(folder)?;
        Ok(Some(path))
    }
}

#[cfg(test)]
mod tests {
    use nvmelag_core::model::EventKind::{IoStalled, LatencySpike, StormStarted};
    use nvmelag_core::model::{Setup, Transport};
    use nvmelag_core::recording::FlightRecorder;
    use nvmelag_core::settings::RecorderConfig;
    use nvmelag_core::testing::{interval, path, requests};

    use super::*;

    /// Saves a synthetic minute for each trigger, with room for `room` such files. Gives what is left, as
    /// the second and the trigger of each. Each save has a store of its own, as after a restart.
    fn left_in(folder: &Path, room: f64, triggers: &[(i64, EventKind)]) -> Vec<(i64, EventKind)> {
        let mut recorder = FlightRecorder::default();
        for second in 0..60 {
            let interval = interval(second, &path("disk", Transport::Pcie), requests(&[(9, [3, 1, 100, 2])]));
            recorder.push(interval, &RecorderConfig::default());
        }
        let snapshot = |max_bytes| recorder.snapshot(&Setup::default(), max_bytes);
        let max_bytes = (room * snapshot(u64::MAX).bytes() as f64) as u64;
        for &(second, why) in triggers {
            let time = Timestamp::from_second(second).unwrap();
            Store::in_state_dir(folder).save(snapshot, time, why, max_bytes).unwrap();
        }
        let files = Store::in_state_dir(folder).files();
        assert!(files.iter().map(|file| file.saved.bytes).sum::<u64>() <= max_bytes);
        files.iter().map(|file| (file.time.as_second(), file.why)).collect()
    }

    fn left(room: f64, triggers: &[(i64, EventKind)]) -> Vec<(i64, EventKind)> {
        left_in(tempfile::tempdir().unwrap().path(), room, triggers)
    }

    #[test]
    fn the_store_deletes_its_own_oldest_files_and_no_others() {
        let folder = tempfile::tempdir().unwrap();
        let kept = folder.path().join("recordings/0-keep-this.nvmelag");
        fs::create_dir(kept.parent().unwrap()).unwrap();
        fs::write(&kept, "mine").unwrap();
        let stalls = [0, 1, 2].map(|second| (second, IoStalled));
        assert_eq!(left_in(folder.path(), 2.0, &stalls), stalls[1..]);
        assert!(kept.exists());
    }

    #[test]
    fn the_least_severe_recordings_are_deleted_first() {
        let mut triggers = vec![(0, StormStarted), (1, IoStalled)];
        triggers.extend((2..9).map(|second| (second, LatencySpike)));
        assert_eq!(left(3.0, &triggers), [(0, StormStarted), (1, IoStalled), (8, LatencySpike)]);
        triggers.extend([(9, StormStarted), (10, StormStarted)]);
        assert_eq!(left(3.0, &triggers), [0, 9, 10].map(|second| (second, StormStarted)));
    }

    #[test]
    fn a_spike_is_cut_short_or_not_saved_where_it_would_displace_a_storm() {
        let triggers = [(0, StormStarted), (1, LatencySpike)];
        assert_eq!(left(1.5, &triggers), triggers);
        assert_eq!(left(1.05, &triggers), triggers[..1]);
    }

    #[test]
    fn what_was_saved_before_the_clock_stepped_back_is_the_oldest() {
        let stalls = [86_400, 1, 2].map(|second| (second, IoStalled));
        assert_eq!(left(2.0, &stalls), stalls[1..]);
    }
}
