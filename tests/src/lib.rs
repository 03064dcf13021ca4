//! What the end-to-end tests share. They run the `nvmelag` on the PATH, as root.
#![allow(clippy::missing_panics_doc, reason = "a test helper reports failure by panicking")]

mod daemon;
mod fio;
mod process;
mod receiver;
mod tracer;

use std::time::{Duration, Instant};

pub use daemon::{Daemon, metric};
pub use fio::{Fio, fio};
pub use process::{Background, Output, run, sh};
pub use receiver::Receiver;
pub use rustix::process::Signal;
pub use serde_json::{Value, json};
pub use tracer::{Tracer, device, trace};

/// The checkout.
pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Polls until `probe` gives something. The limit is only there to end a test that has failed.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(began.elapsed() < Duration::from_secs(90), "timed out waiting for {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

#[track_caller]
pub fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

/// The fields of `/sys/block/NAME/stat`.
pub fn disk_stat(disk: &str) -> Vec<u64> {
    let stat =
        std::fs::read_to_string(format!("/sys/block/{}/stat", disk.trim_start_matches("/dev/"))).unwrap();
    stat.split_whitespace().map(|field| field.parse().unwrap()).collect()
}

/// Waits until a disk has done `count` more reads.
#[track_caller]
pub fn wait_for_reads(disk: &str, count: u64) {
    let before = disk_stat(disk)[0];
    wait_until("reads", || disk_stat(disk)[0] >= before + count);
}

/// A directory that any user may enter, removed when dropped.
pub struct Scratch(tempfile::TempDir);

impl Default for Scratch {
    fn default() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::set_permissions(folder.path(), std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
        Self(folder)
    }
}

impl Scratch {
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        std::fs::write(self.0.path().join(name), content).unwrap();
        format!("{self}/{name}")
    }

    /// Empty if there is no such file yet.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap_or_default()
    }
}

impl std::fmt::Display for Scratch {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.path().display().fmt(f)
    }
}
