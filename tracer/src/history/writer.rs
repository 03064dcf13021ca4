//! Adds to the history, and keeps it within its limits.

use std::fs::{self, DirBuilder, File};
use std::io::{BufReader, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;
use nvmelag_core::analysis::report::{IncidentLog, Verdict};
use nvmelag_core::model::{Interval, Setup};
use nvmelag_core::recording::{self, Coarsener, Reader};
use nvmelag_core::settings::HistoryConfig;

use super::{HOURS, History, INCIDENTS, MINUTES};
use crate::files::{output, private, stamped};

/// The file of minutes that is being written.
struct OpenFile {
    file: File,
    hour: i128,
}

/// One run of the daemon has one.
pub struct Writer {
    history: History,
    open: Option<OpenFile>,
    incidents: IncidentLog,
    /// The bytes that can be added before the limits have to be looked at again.
    room: u64,
}

fn make_folder(path: &Path) -> Result<()> {
    Ok(DirBuilder::new().recursive(true).mode(0o700).create(path)?)
}

fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

/// The recording of the hour in a file of minutes, as far as that can be read.
fn sum_up(minutes: &Path) -> Result<Vec<u8>> {
    let (setup, mut reader) = Reader::open(BufReader::new(File::open(minutes)?))?;
    let (mut coarsener, mut sums) = (Coarsener::new(Coarsener::HOUR), Vec::new());
    while let Ok(Some(minute)) = reader.next_interval() {
        sums.extend(coarsener.add(&minute));
    }
    let frames = sums.into_iter().chain(coarsener.take()).map(recording::coarse_frame);
    Ok([recording::header(&setup)]
        .into_iter()
        .chain(frames)
        .chain([recording::end()])
        .collect::<Vec<_>>()
        .concat())
}

impl Writer {
    pub fn new(history: History) -> Self {
        Self { history, open: None, incidents: IncidentLog::default(), room: 0 }
    }

    fn cannot_write(&self) -> String {
        format!("cannot write the history in {}", self.history.folder("").display())
    }

    /// `setup` heads a new file. After a failure the next minute goes to a new one, so only this minute is lost.
    pub fn add_minute(&mut self, minute: Interval, setup: &Setup, config: &HistoryConfig) -> Result<()> {
        self.try_to_add(minute, setup, config)
            .inspect_err(|_| self.open = None)
            .with_context(|| self.cannot_write())
    }

    fn try_to_add(&mut self, minute: Interval, setup: &Setup, config: &HistoryConfig) -> Result<()> {
        let (start, hour) = (minute.start, Coarsener::period_of(Coarsener::HOUR, minute.start));
        let frame = recording::coarse_frame(minute);
        let bytes = frame.len() as u64;
        // A file is kept small, so that the limit can be met by deleting others.
        let mut open = match self.open.take() {
            Some(open) if open.hour == hour && bytes <= self.room => open,
            finished => {
                if let Some(mut finished) = finished {
                    finished.file.write_all(&recording::end())?;
                }
                // Room is made first, since the disk may be full.
                self.make_room(config, start)?;
                self.add_missing_hours()?;
                OpenFile { file: self.begin_file(start, setup)?, hour }
            }
        };
        open.file.write_all(&frame)?;
        open.file.sync_data()?;
        self.room = self.room.saturating_sub(bytes);
        self.open = Some(open);
        Ok(())
    }

    fn begin_file(&self, start: Timestamp, setup: &Setup) -> Result<File> {
        let folder = self.history.folder(MINUTES);
        make_folder(&folder)?;
        // Two runs may begin in one second.
        let mut file = private::create_new(&folder.join(stamped::name(start, start.subsec_microsecond())))?;
        let Setup { nvmelag, host, kernel, boot_id, totals_only, sampled, .. } = setup.clone();
        file.write_all(&recording::header(&Setup {
            nvmelag,
            host,
            kernel,
            boot_id,
            totals_only,
            sampled,
            ..Setup::default()
        }))?;
        File::open(folder)?.sync_all()?;
        Ok(file)
    }

    /// Also for the files that an earlier run left unfinished. One that cannot be read has no hour.
    fn add_missing_hours(&self) -> Result<()> {
        let folder = self.history.folder(HOURS);
        make_folder(&folder)?;
        for (_, minutes) in self.history.recordings(MINUTES) {
            let hours = folder.join(minutes.file_name().unwrap_or_default());
            if !hours.exists()
                && let Ok(bytes) = sum_up(&minutes)
            {
                output::replace(&hours, |file| file.write_all(&bytes))?;
            }
        }
        Ok(())
    }

    /// Deletes what is too old, and then the oldest minutes, hours and incidents, in that order, until a sixteenth of
    /// the limit is free. Half of that is for the next file of minutes.
    fn make_room(&mut self, config: &HistoryConfig, now: Timestamp) -> Result<()> {
        let spare = config.max_disk.0 / 16;
        let mut incidents = self.history.incident_files();
        incidents.sort();
        let all = [self.history.recordings(MINUTES), self.history.recordings(HOURS), incidents].concat();
        let size = |path: &Path| fs::metadata(path).map_or(0, |file| file.len());
        let oldest = (config.keep + Coarsener::HOUR).before(now);
        let (expired, kept): (Vec<_>, Vec<_>) = all.into_iter().partition(|(time, _)| *time < oldest);
        expired.iter().try_for_each(|(_, path)| remove(path))?;
        let mut total: u64 = kept.iter().map(|(_, path)| size(path)).sum();
        for (_, path) in kept {
            if total + spare <= config.max_disk.0 {
                break;
            }
            total = total.saturating_sub(size(&path));
            remove(&path)?;
        }
        self.room = spare / 2;
        Ok(())
    }

    /// Writes those that have changed. What fails is tried again at the next call.
    pub fn update_incidents(&mut self, remembered: Verdict, now: Timestamp) -> Result<()> {
        let mut log = self.incidents.clone();
        let changes = log.update(remembered, now);
        let mut apply = || -> Result<()> {
            for stored in &changes.write {
                make_folder(&self.history.folder(INCIDENTS))?;
                let (path, json) =
                    (self.history.incident_file(&stored.incident.id), serde_json::to_vec(stored)?);
                if !path.exists() {
                    self.room = self.room.saturating_sub(json.len() as u64);
                }
                output::replace(&path, |file| file.write_all(&json))?;
            }
            changes.delete.iter().try_for_each(|id| remove(&self.history.incident_file(id)))
        };
        apply().with_context(|| self.cannot_write())?;
        self.incidents = log;
        Ok(())
    }
}
