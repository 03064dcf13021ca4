//! Keeps the baselines in `state_dir`, so that a restart in the middle of an incident does not make it
//! normal. They can be learned again, so a disk that fails or stalls costs only a warning.

use std::fs::{self, DirBuilder};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nvmelag_core::model::{Moment, Nanos};
use nvmelag_diagnosis::Baselines;
use nvmelag_linux::clock;

use crate::files::output;
use nvmelag_linux::timed_task::TimedTask;

/// How long the start and the shutdown wait for the disk.
const TIMEOUT: Duration = Duration::from_secs(1);
/// Young baselines change fast, so the time between saves starts short and doubles.
const FIRST_PERIOD: Nanos = Nanos::secs(10);
const LONGEST_PERIOD: Nanos = Nanos::secs(600);

fn read(path: &Path) -> Result<Baselines> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Baselines::default()),
        bytes => Ok(serde_json::from_slice(&bytes?)?),
    }
}

fn write(path: &Path, baselines: &Baselines) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().context("it has no folder")?)?;
    let json = serde_json::to_vec(baselines)?;
    Ok(output::replace(path, |file| file.write_all(&json))?)
}

/// The file, and when to write it next.
pub struct BaselineFile {
    path: PathBuf,
    task: TimedTask,
    period: Nanos,
    due: Moment,
}

impl BaselineFile {
    pub fn in_state_dir(state_dir: &Path) -> Self {
        let path = state_dir.join("baselines/baselines.json");
        Self { path, task: TimedTask::default(), period: FIRST_PERIOD, due: clock::moment() + FIRST_PERIOD }
    }

    pub fn load(&self) -> Baselines {
        let path = self.path.clone();
        let loaded =
            self.task.run(TIMEOUT, move || read(&path)).context("its disk does not answer").flatten();
        loaded.unwrap_or_else(|error| {
            log::warn!("cannot read {}, so what is normal is learned anew: {error:#}", self.path.display());
            Baselines::default()
        })
    }

    /// What writes them, on the task's thread.
    fn saving(&self, baselines: Arc<Baselines>) -> impl FnOnce() -> Result<()> + use<> {
        let path = self.path.clone();
        move || {
            if baselines.is_empty() {
                return Ok(());
            }
            write(&path, &baselines)
                .with_context(|| format!("cannot save the baselines in {}", path.display()))
        }
    }

    /// Never waits.
    pub fn save_if_due(&mut self, baselines: &Arc<Baselines>) {
        if clock::moment() >= self.due {
            let save = self.saving(baselines.clone());
            self.task.run(Duration::ZERO, || save().inspect_err(|error| log::warn!("{error:#}")));
            self.period = self.period.times(2.0).min(LONGEST_PERIOD);
            self.due = clock::moment() + self.period;
        }
    }

    pub fn save_now(&self, baselines: Arc<Baselines>) -> Result<()> {
        let late =
            || format!("cannot save the baselines in {}: its disk does not answer", self.path.display());
        self.task.run(TIMEOUT, self.saving(baselines)).with_context(late)?
    }
}
