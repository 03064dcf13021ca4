//! The record of what is quarantined and what was, in `state_dir`.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Moment, Nanos, Now, Priority};
use crate::output;

const VERSION: u32 = 1;

/// A time that can be compared with another after a restart, a reboot or a step of the clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub time: Timestamp,
    pub boot_id: String,
    pub monotonic_ns: Moment,
}

impl Stamp {
    pub fn new(now: Now, boot_id: &str) -> Self {
        Self { time: now.time, boot_id: boot_id.to_owned(), monotonic_ns: now.moment }
    }

    pub fn since(&self, earlier: &Self) -> Nanos {
        if self.boot_id == earlier.boot_id {
            self.monotonic_ns - earlier.monotonic_ns
        } else {
            Nanos::between(earlier.time, self.time)
        }
    }
}

/// Enough to know a port again after it has been renamed or its driver reloaded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub interface: String,
    pub index: u32,
    pub mac: Option<String>,
    pub bus: Option<String>,
}

impl Port {
    /// A bond changes the address, and udev the name; neither changes the index. A driver reload
    /// changes the index alone.
    pub fn is(&self, other: &Self) -> bool {
        let same_mac = self.mac.is_some() && self.mac == other.mac;
        let same_slot = self.bus.is_some() && self.bus == other.bus;
        self.index == other.index && (same_mac || same_slot || self.interface == other.interface)
            || same_mac && same_slot
    }
}

/// A bit that we have cleared, or were about to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub id: String,
    pub port: Port,
    pub priority: Priority,
    pub since: Stamp,
    pub hold_ns: Nanos,
}

/// An automatic quarantine of the last hours, whether or not it worked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub interface: String,
    pub priority: Priority,
    pub at: Stamp,
    pub hold_ns: Nanos,
    /// Something else turned the bit back on.
    pub contested: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub held: Vec<Held>,
    pub history: Vec<Attempt>,
}

impl Default for Record {
    fn default() -> Self {
        Self { version: VERSION, held: Vec::new(), history: Vec::new() }
    }
}

/// The state directory, which only one process has at a time.
pub struct StateDir {
    path: PathBuf,
    /// The lock is on the directory itself, so it works on a read-only one, and ends with the process.
    _lock: File,
}

impl StateDir {
    /// `None` if another process has it.
    pub fn take(path: &Path) -> io::Result<Option<Self>> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let lock = File::open(path)?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Self { path: path.to_owned(), _lock: lock })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn record_path(&self) -> PathBuf {
        self.path.join("quarantine.json")
    }

    pub fn load(&self) -> Result<Record> {
        let load = || {
            let bytes = match fs::read(self.record_path()) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Record::default()),
                other => other?,
            };
            let version = serde_json::from_slice::<serde_json::Value>(&bytes)?["version"]
                .as_u64()
                .context("it has no version")?;
            ensure!(version <= VERSION.into(), "it has format version {version}, from a newer nvmelag");
            Ok(serde_json::from_slice(&bytes)?)
        };
        load().with_context(|| format!("cannot read the quarantine record {}", self.record_path().display()))
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        let json = serde_json::to_string_pretty(record)? + "\n";
        output::replace(&self.record_path(), |file| file.write_all(json.as_bytes()))
            .with_context(|| format!("cannot write the quarantine record {}", self.record_path().display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_1_record_opens_and_is_written_back_the_same() {
        const STORED: &str = include_str!("../../formats/quarantine-v1.json");
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::take(folder.path()).unwrap().unwrap();
        fs::write(state.record_path(), STORED).unwrap();
        let record = state.load().unwrap();
        assert_eq!(
            (&*record.held[0].port.interface, record.held[0].priority.index(), record.history.len()),
            ("pfc0", 3, 1)
        );
        state.save(&record).unwrap();
        assert_eq!(fs::read_to_string(state.record_path()).unwrap(), STORED);
        fs::write(state.record_path(), STORED.replace("\"version\": 1", "\"version\": 2")).unwrap();
        assert!(format!("{:#}", state.load().unwrap_err()).ends_with("from a newer nvmelag"));
    }

    #[test]
    fn a_port_is_known_after_a_rename_or_a_reload_but_not_after_a_swap() {
        let port = |interface: &str, index, mac: &str| Port {
            interface: interface.into(),
            index,
            mac: Some(mac.into()),
            bus: Some("0000:3b:00.0".into()),
        };
        let others =
            [port("new", 4, "a"), port("eth0", 4, "bond"), port("eth0", 9, "a"), port("eth0", 9, "b")];
        assert_eq!(others.map(|other| port("eth0", 4, "a").is(&other)), [true, true, true, false]);
    }
}
