//! A directory that holds a copy of the quarantine record.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use nvmelag_core::guard::quarantine::Store;
use nvmelag_core::guard::quarantine::record::Record;
use rustix::fs::{Mode, OFlags};

use crate::config::Config;
use crate::files::{output, private};

/// The `f_type` of tmpfs and of ramfs.
const MEMORY_FILE_SYSTEMS: [u32; 2] = [0x0102_1994, 0x8584_58f6];

const RECORD: &str = "quarantine.json";
const LOCK: &str = "lock";
/// All that the daemon keeps in either folder, and what a file system of its own would add.
const ENTRIES: [&str; 8] =
    [RECORD, LOCK, output::PARTIAL, "control.sock", "recordings", "baselines", "paths", "lost+found"];

/// Keeps other processes from changing a folder's record, until it is dropped or the process ends.
///
/// Whoever can open a file can lock it, so this is on a private file and not on the folder. There is no such
/// file where none can be made, as on a read-only disk. The record can then still be read.
pub struct Lock(Option<File>);

impl Lock {
    pub fn is_held(&self) -> bool {
        self.0.is_some()
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that is stuck on a disk has a copy of the descriptor.
        if let Some(file) = &self.0 {
            let _ = file.unlock();
        }
    }
}

/// Opens the file to lock, read-only so that its file system can still be remounted that way.
fn open_lock_file(folder: &Path) -> io::Result<File> {
    let path = folder.join(LOCK);
    let open = |flags: OFlags| -> io::Result<File> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(rustix::fs::open(&path, flags, Mode::from_raw_mode(private::FILE_MODE))?.into())
    };
    match fs::symlink_metadata(&path) {
        Ok(found) => {
            let owners = [0, rustix::process::geteuid().as_raw(), fs::metadata(folder)?.uid()];
            if found.is_file() && !private::is_shared(&found) && owners.contains(&found.uid()) {
                // With `CREATE`, this would wait for a frozen file system.
                return open(OFlags::RDONLY);
            }
            // Another user may have this one open.
            fs::remove_file(&path)?;
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    open(OFlags::RDONLY | OFlags::CREATE)
}

fn is_unwritable(error: &io::Error) -> bool {
    use ErrorKind::{PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
    matches!(error.kind(), ReadOnlyFilesystem | StorageFull | QuotaExceeded | PermissionDenied)
}

/// `runtime_dir` or `state_dir`. Each of its calls may wait for a disk.
#[derive(Clone)]
pub struct Folder {
    pub store: Store,
    pub path: PathBuf,
}

impl Folder {
    pub fn of(store: Store, config: &Config) -> Self {
        let path = if store == Store::Memory { &config.runtime_dir } else { &config.state_dir };
        Self { store, path: path.clone() }
    }

    /// Its key in the configuration.
    pub fn key(&self) -> &'static str {
        if self.store == Store::Memory { "runtime_dir" } else { "state_dir" }
    }

    pub fn is_absent(&self) -> bool {
        self.path.try_exists().is_ok_and(|exists| !exists)
    }

    pub fn is_on_disk(&self) -> bool {
        rustix::fs::statfs(&self.path)
            .is_ok_and(|found| !MEMORY_FILE_SYSTEMS.contains(&(found.f_type as u32)))
    }

    /// Makes it if need be. `None` if another process has it.
    pub fn lock(&self) -> Result<Option<Lock>> {
        let lock = || -> io::Result<Option<Lock>> {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
            let file = match open_lock_file(&self.path) {
                Err(error) if is_unwritable(&error) => return Ok(Some(Lock(None))),
                file => file?,
            };
            match file.try_lock() {
                Ok(()) => Ok(Some(Lock(Some(file)))),
                Err(TryLockError::WouldBlock) => Ok(None),
                Err(TryLockError::Error(error)) => Err(error),
            }
        };
        lock().with_context(|| format!("cannot use {} {}", self.key(), self.path.display()))
    }

    /// The kubelet and `mkdir` make folders that anyone can list. The files are private even if this fails.
    pub fn make_private(&self) {
        if let Err(error) = private::restrict_folder(&self.path, &ENTRIES) {
            log::debug!("cannot make {} {} private: {error}", self.key(), self.path.display());
        }
    }

    pub fn in_use(&self) -> anyhow::Error {
        anyhow!("another nvmelag is using {} {}", self.key(), self.path.display())
    }

    fn record_path(&self) -> PathBuf {
        self.path.join(RECORD)
    }

    /// `None` if there is no record.
    pub fn load(&self) -> Result<Option<Record>> {
        let record = match fs::read(self.record_path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => Err(error.into()),
            Ok(bytes) => Record::parse(&bytes).map(Some),
        };
        record.with_context(|| format!("cannot read the quarantine record {}", self.record_path().display()))
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        output::replace(&self.record_path(), |file| file.write_all(record.to_json().as_bytes()))
            .with_context(|| format!("cannot write the quarantine record {}", self.record_path().display()))
    }
}
