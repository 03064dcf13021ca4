//! A secret from a file, which may be rotated, and may be on a disk that has stalled.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nvmelag_linux::threads::lock;

use nvmelag_linux::timed_task::TimedTask;

/// How long an alert waits for the file.
const TIMEOUT: Duration = Duration::from_millis(250);

/// A token or key from a file, with the last value that could be read.
pub struct Token {
    /// The setting that names the file.
    setting: &'static str,
    path: PathBuf,
    last: Arc<Mutex<String>>,
    reader: TimedTask,
    is_failing: AtomicBool,
}

/// The one line of the file that `setting` names. No error quotes it.
pub fn read_secret(setting: &str, path: &Path) -> Result<String> {
    let token =
        fs::read_to_string(path).with_context(|| format!("cannot read {setting} {}", path.display()))?;
    let token = token.trim_start_matches('\u{feff}').trim();
    ensure!(
        !token.is_empty() && !token.contains(char::is_control),
        "{setting} {} must hold one line",
        path.display()
    );
    Ok(token.to_owned())
}

impl Token {
    pub fn open(setting: &'static str, path: PathBuf) -> Result<Self> {
        let last = Arc::new(Mutex::new(read_secret(setting, &path)?));
        Ok(Self { setting, path, last, reader: TimedTask::default(), is_failing: AtomicBool::new(false) })
    }

    /// What the file holds now, or else what it held when it could last be read.
    pub fn current(&self) -> String {
        let (setting, path) = (self.setting, self.path.clone());
        let last = self.last.clone();
        let refreshed = self.reader.run(TIMEOUT, move || {
            let token = read_secret(setting, &path)?;
            *lock(&last) = token;
            Ok(())
        });
        let refreshed =
            refreshed.unwrap_or_else(|| Err(anyhow!("{setting} {} does not answer", self.path.display())));
        let was_failing = self.is_failing.swap(refreshed.is_err(), Ordering::Relaxed);
        if !was_failing && let Err(error) = refreshed {
            log::warn!("{error:#}; the last token is used");
        }
        lock(&self.last).clone()
    }
}
