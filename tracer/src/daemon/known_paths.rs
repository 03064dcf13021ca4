//! Keeps how many paths each namespace has had in `runtime_dir`, so that a restart gives no all-clear over
//! a lost one. A reboot connects all paths anew, and so starts afresh.

use std::fs::{self, DirBuilder};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use nvmelag_core::guard::redundancy::KnownPaths;
use nvmelag_linux::host;
use serde::{Deserialize, Serialize};

use crate::files::output;
use nvmelag_linux::timed_task::TimedTask;

/// How long the tracer waits for `runtime_dir`, which should be in memory.
const TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Content {
    boot_id: Option<String>,
    namespaces: KnownPaths,
}

fn read(path: &Path) -> Result<KnownPaths> {
    let content: Content = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(KnownPaths::default()),
        bytes => serde_json::from_slice(&bytes?)?,
    };
    Ok(if content.boot_id == host::boot_id() { content.namespaces } else { KnownPaths::default() })
}

fn write(path: &Path, namespaces: KnownPaths) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().context("it has no folder")?)?;
    let json = serde_json::to_vec(&Content { boot_id: host::boot_id(), namespaces })?;
    Ok(output::replace(path, |file| file.write_all(&json))?)
}

/// The file, and what it holds.
pub struct KnownPathsFile {
    path: PathBuf,
    task: TimedTask,
    saved: KnownPaths,
}

impl KnownPathsFile {
    pub fn open(runtime_dir: &Path) -> Self {
        let (path, task) = (runtime_dir.join("paths/paths.json"), TimedTask::default());
        let own = path.clone();
        let loaded = task.run(TIMEOUT, move || read(&own)).context("its disk does not answer").flatten();
        let saved = loaded.unwrap_or_else(|error| {
            log::warn!(
                "cannot read {}, so paths that were lost before now are not known: {error:#}",
                path.display()
            );
            KnownPaths::default()
        });
        Self { path, task, saved }
    }

    pub fn saved(&self) -> KnownPaths {
        self.saved.clone()
    }

    pub fn save_if_changed(&mut self, known: KnownPaths) {
        if known == self.saved {
            return;
        }
        let (path, copy) = (self.path.clone(), known.clone());
        let Some(written) = self.task.run(TIMEOUT, move || write(&path, copy)) else { return };
        if let Err(error) = written {
            log::warn!("cannot save the namespaces' paths in {}: {error:#}", self.path.display());
        }
        self.saved = known;
    }
}
