//! Tests of the real binary on this machine's kernel, with loop devices of their own.
#![allow(
    clippy::float_cmp,
    reason = "counts arrive as JSON numbers and metric values, which hold them exactly"
)]

mod daemon;
mod delivery;
mod input;
mod prometheus;
mod recordings;
mod tracing;
mod views;

use nvmelag_tests::{Scratch, run, sh};

/// A daemon that looks at none of this machine's NICs or disks.
const ALONE: &str = "trace.enabled = false\nwatchdog.exclude = ['*']\n";

/// A loop device over a sparse file.
struct Loop {
    path: String,
    name: String,
    folder: Scratch,
}

impl Loop {
    fn new(options: &str) -> Self {
        let folder = Scratch::default();
        let path =
            sh(format!("truncate -s 64M {folder}/disk; losetup --find --show {options} {folder}/disk"));
        Self { name: path.trim_start_matches("/dev/").into(), path, folder }
    }

    /// The configuration of a daemon that traces only this.
    fn config(&self) -> String {
        format!("trace.devices = ['{}']\nwatchdog.exclude = ['*']\n", self.name)
    }
}

impl Drop for Loop {
    fn drop(&mut self) {
        run(format!("losetup --detach {}", self.path));
    }
}

/// A copy of nvmelag that runs as nobody, with only these capabilities.
fn as_nobody(folder: &Scratch, capabilities: &str) -> String {
    sh(format!("cp -u $(command -v nvmelag) {folder}/nvmelag"));
    format!(
        "setpriv --reuid=65534 --regid=65534 --clear-groups --inh-caps=-all{capabilities} --ambient-caps=-all{capabilities} {folder}/nvmelag"
    )
}
