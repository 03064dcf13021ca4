//! Tests of the real binary on this machine's kernel, with loop devices of their own.
#![allow(
    clippy::float_cmp,
    reason = "counts arrive as JSON numbers and metric values, which hold them exactly"
)]

mod automation;
mod baselines;
#[cfg(target_arch = "x86_64")]
mod built_in;
mod calls;
mod daemon;
mod delivery;
mod faults;
mod fleet;
mod history;
mod incidents;
mod input;
mod joint;
mod objectives;
mod privacy;
mod prometheus;
mod recordings;
mod sampling;
mod selectors;
mod snapshots;
mod spdk;
mod sweep;
mod tenants;
mod tracing;
mod views;

use nvmelag_tests::{Scratch, sh};

/// A daemon that looks at none of this machine's NICs or disks.
const ALONE: &str = "trace.enabled = false\nwatchdog.exclude = ['*']\n";

/// A copy of nvmelag that runs as nobody, with only these capabilities.
fn as_nobody(folder: &Scratch, capabilities: &str) -> String {
    sh(format!("cp -u $(command -v nvmelag) {folder}/nvmelag"));
    format!(
        "setpriv --reuid=65534 --regid=65534 --clear-groups --inh-caps=-all{capabilities} --ambient-caps=-all{capabilities} {folder}/nvmelag"
    )
}
