//! Loop devices, and the kernel's own statistics of any disk.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::{Scratch, run, sh, wait_until};

/// A loop device over a file of its own, detached when dropped.
pub struct Loop {
    pub path: String,
    pub name: String,
    pub folder: Scratch,
}

impl Loop {
    /// Over a sparse file. `options` are for `losetup`.
    pub fn new(options: &str) -> Self {
        Self::over(Scratch::default(), "truncate -s 64M", options)
    }

    /// Over a full file in tmpfs.
    pub fn in_memory() -> Self {
        Self::over(Scratch::under("/dev/shm"), "head -c 48M /dev/zero >", "")
    }

    fn over(folder: Scratch, fill: &str, options: &str) -> Self {
        let path = sh(format!("{fill} {folder}/disk; losetup --find --show {options} {folder}/disk"));
        Self { name: path.trim_start_matches("/dev/").into(), path, folder }
    }

    /// The configuration of a daemon that traces only this.
    pub fn config(&self) -> String {
        format!("trace.devices = ['{}']\nwatchdog.exclude = ['*']\n", self.name)
    }
}

impl Drop for Loop {
    fn drop(&mut self) {
        run(format!("losetup --detach {}", self.path));
    }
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

/// For one reader: waits until the reads that were in flight for `each` or more add up to `together`. The last of them
/// is still in flight.
pub fn wait_for_held_reads(disk: &str, each: SignedDuration, together: SignedDuration) {
    let reads = || disk_stat(disk)[0];
    let (mut number, mut since) = (reads(), Timestamp::now());
    let mut held = BTreeMap::new();
    wait_until("reads to be held", || {
        let (now, latest) = (Timestamp::now(), reads());
        if latest != number {
            (number, since) = (latest, Timestamp::now());
        } else if now.duration_since(since) >= each {
            held.insert(number, now.duration_since(since));
        }
        held.values().sum::<SignedDuration>() >= together
    });
}
