//! Appends a trace to a file as it goes.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender};
use std::thread::JoinHandle;

use anyhow::{Context, Result, bail};

use crate::files::output;
use nvmelag_core::model::{Interval, Setup};
use nvmelag_core::recording::{Encoder, Frame, header};
use nvmelag_linux::threads;

/// How many intervals may wait for the disk, which may be the very one that is stalled.
const BACKLOG: usize = 900;

/// A recording that is being written.
pub struct RecordingFile {
    path: PathBuf,
    encoder: Encoder,
    /// `None` once the writer has failed or fallen too far behind.
    frames: Option<SyncSender<Frame>>,
    writer: JoinHandle<io::Result<()>>,
}

impl RecordingFile {
    /// Writes the header at once, so that a bad path fails before the trace begins.
    pub fn create(path: &Path, setup: &Setup) -> Result<Self> {
        output::refuse_terminal(path, "a recording")?;
        let mut file = output::create(path)?;
        file.write_all(&header(setup)).with_context(|| format!("cannot write {}", path.display()))?;
        let (frames, queue) = mpsc::sync_channel::<Frame>(BACKLOG);
        let writer =
            threads::spawn("recording", move || queue.iter().try_for_each(|frame| file.write_all(&frame)));
        Ok(Self { path: path.to_owned(), encoder: Encoder::default(), frames: Some(frames), writer })
    }

    /// Never waits for the disk. After one interval is lost no more are written, so there are no gaps.
    pub fn append(&mut self, interval: Interval) {
        let Some(frames) = &self.frames else { return };
        if frames.try_send(self.encoder.encode(interval)).is_err() {
            self.frames = None;
            log::warn!("cannot write {} any more: the trace goes on without it", self.path.display());
        }
    }

    /// Writes the end, and waits for the disk. Fails if the file is not whole.
    pub fn finish(self) -> Result<()> {
        let is_whole = match self.frames {
            Some(frames) => self.encoder.ending().try_for_each(|frame| frames.send(frame)).is_ok(),
            None => false,
        };
        let cut_short = || format!("{} holds only the start of the trace", self.path.display());
        match self.writer.join() {
            Ok(Ok(())) if is_whole => Ok(()),
            Ok(Err(error)) => Err(error).with_context(cut_short),
            _ => bail!("{}: its disk was too slow", cut_short()),
        }
    }
}
