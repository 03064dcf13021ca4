//! The folder of recordings that the daemon has saved.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Snapshot;
use crate::host::sysfs;
use crate::model::EventKind;
use crate::output;

const EXTENSION: &str = ".nvmelag";
const TIME: &str = "%Y%m%dT%H%M%SZ";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedRecording {
    pub path: String,
    pub bytes: u64,
}

pub struct Store(PathBuf);

/// Only files with names like ours are listed, and so only those are ever deleted.
fn is_ours(name: &str) -> bool {
    let parts = name.strip_suffix(EXTENSION).and_then(|stem| stem.split_once('-'));
    parts.is_some_and(|(time, why)| {
        jiff::civil::DateTime::strptime(TIME, time).is_ok() && why.parse::<EventKind>().is_ok()
    })
}

impl Store {
    pub fn in_state_dir(state_dir: &Path) -> Self {
        Self(state_dir.join("recordings"))
    }

    /// Oldest first.
    pub fn list(&self) -> Vec<SavedRecording> {
        let describe = |name: String| {
            let path = self.0.join(name);
            Some(SavedRecording { bytes: fs::metadata(&path).ok()?.len(), path: path.to_str()?.to_owned() })
        };
        sysfs::list(&self.0).into_iter().filter(|name| is_ours(name)).filter_map(describe).collect()
    }

    /// Deletes the oldest recordings until the new one fits within `max_bytes`, and writes it.
    pub fn save(
        &self,
        snapshot: &Snapshot,
        time: Timestamp,
        why: EventKind,
        max_bytes: u64,
    ) -> Result<PathBuf> {
        ensure!(snapshot.bytes() <= max_bytes, "recorder.max_disk is too small for any recording");
        let folder = || format!("cannot save a recording in {}", self.0.display());
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0).with_context(folder)?;
        let saved = self.list();
        let mut total = snapshot.bytes() + saved.iter().map(|old| old.bytes).sum::<u64>();
        for old in saved {
            if total > max_bytes {
                fs::remove_file(&old.path).with_context(folder)?;
                total -= old.bytes;
            }
        }
        let path = self.0.join(format!("{}-{why}{EXTENSION}", time.strftime(TIME)));
        output::replace(&path, |file| snapshot.write_to(file)).with_context(folder)?;
        Ok(path)
    }
}
