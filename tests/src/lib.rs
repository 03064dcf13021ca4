//! What the end-to-end tests share. They run the `nvmelag` on the PATH, as root.
#![allow(clippy::missing_panics_doc, reason = "a test helper reports failure by panicking")]

mod daemon;
mod disk;
mod fio;
mod host;
pub mod incidents;
mod process;
mod prometheus;
mod receiver;
pub mod spdk;
pub mod synthetic_fleet;
mod terminal;
mod tracer;

use std::time::{Duration, Instant};

pub use daemon::{Daemon, Held, metric};
pub use disk::{Loop, disk_stat, wait_for_held_reads, wait_for_reads};
pub use fio::{Fio, fio};
pub use host::Host;
pub use process::{Background, Output, bash, run, sh};
pub use prometheus::Prometheus;
pub use receiver::Receiver;
pub use rustix::process::Signal;
pub use serde_json::{Value, json};
pub use terminal::Terminal;
pub use tracer::{Tracer, device, trace};

/// The checkout.
pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Polls until `probe` gives something. The limit is only there to end a test that has failed.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        let asked = Instant::now();
        if let Some(found) = probe() {
            return found;
        }
        assert!(began.elapsed() < Duration::from_mins(3), "timed out waiting for {what}");
        // In a guest a probe can take long. Asking without rest would slow down what is awaited.
        std::thread::sleep(asked.elapsed().clamp(Duration::from_millis(50), Duration::from_millis(300)));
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

/// A directory that any user may enter, removed when dropped.
pub struct Scratch(tempfile::TempDir);

impl Default for Scratch {
    fn default() -> Self {
        Self::under(std::env::temp_dir())
    }
}

impl Scratch {
    /// One that every guest on the lab's segment sees, under the same path.
    pub fn shared() -> Self {
        Self::under("/run/shared")
    }

    fn under(parent: impl AsRef<std::path::Path>) -> Self {
        let folder = tempfile::tempdir_in(parent).unwrap();
        std::fs::set_permissions(folder.path(), std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
        Self(folder)
    }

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
