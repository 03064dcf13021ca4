//! Tests of the real binary on a Debian kernel in QEMU, with NVMe over PCIe, TCP and soft-RoCE.
#![allow(
    clippy::float_cmp,
    reason = "counts arrive as JSON numbers and metric values, which hold them exactly"
)]

mod between_hosts;
mod bundle;
mod calls;
mod check;
mod dashboard;
mod drive_health;
mod fault_matrix;
mod findings;
mod guides;
mod hardware;
mod hosts;
mod hotplug;
mod in_flight;
mod independence;
mod jobs;
mod kubernetes;
mod many_disks;
mod names;
mod neighbours;
mod notifications;
mod package;
mod paths;
mod platforms;
mod port_users;
mod ports;
mod quarantine;
mod sampling;
mod shown;
mod spdk;
mod stacks;
mod stalls;
mod target;
mod tenants;
mod tracing;
mod vendor;
mod volumes;
mod waits;
mod watchdog;
mod wire;
mod without_bpf;

use std::fmt::Display;

use nvmelag_tests::{run, sh};

/// A daemon that only watches NICs starts sooner.
const NO_TRACE: &str = "trace.enabled = false\n";
/// For a test that counts a daemon's stages, which by default are only sampled.
const FULL: &str = "trace.detail = 'full'\n";

/// Runs a script of fixtures, and tears all of them down when dropped.
struct Lab {
    /// What the script printed, word by word: the disks that it made.
    disks: Vec<String>,
}

impl Lab {
    fn with(script: &str) -> Self {
        assert!(
            std::env::var_os("GUEST_MODULES").is_some(),
            "these tests reconfigure the kernel: run `cargo xtask test guest`"
        );
        let mut lab = Self { disks: Vec::new() };
        lab.disks = sh(script).split_whitespace().map(String::from).collect();
        lab
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        print!("{}", run("set +e; teardown").stderr);
    }
}

/// Runs a script before the lab's teardown.
struct Undo<S: Display>(S);

impl<S: Display> Drop for Undo<S> {
    fn drop(&mut self) {
        run(format!("set +e; {}", self.0));
    }
}

/// The hidden path of a namespace that goes over wire `wire`.
fn path_on(wire: u32) -> String {
    sh(format!(
        "for p in /sys/block/nvme*c*n1; do [[ $(<$p/device/address) == traddr=10.0.{wire}.2,* ]] && echo ${{p##*/}}; done; true"
    ))
}

fn pfc_is_on() -> bool {
    sh("dcb pfc show dev pfc0").contains("3:on")
}

fn knob_of(port: &str, name: &str) -> u64 {
    let knobs = std::fs::read_to_string(format!("/sys/class/net/{port}/fake/knob")).unwrap();
    knobs.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
}

fn knob(name: &str) -> u64 {
    knob_of("pfc0", name)
}

/// Waits until pfc0's counters have been read `count` more times.
fn wait_for_polls(count: u64) {
    let before = knob("reads ");
    nvmelag_tests::wait_until("polls", || knob("reads ") >= before + count);
}
