//! What earlier releases promised to scripts, dashboards and stored files, tried on the `nvmelag` on the PATH.
//!
//! These tests and the files in `data/` stay as they are: one that fails has found a broken promise.
//! They ask for at least what was released, so a later release may add names. They leave out wording,
//! layout and the verdicts of diagnosis. They need root and loop devices, and no NIC.

mod check;
mod command_line;
mod compare;
mod configuration;
mod daemon;
mod events;
mod metrics;
mod pfc;
mod pin;
mod quarantine;
mod report;
mod second_release;
mod stall;
mod trace;

use nvmelag_tests::{Output, Scratch, Value, run, sh};

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/released/data");
/// Made in the lab: NVMe over soft-RoCE, through a pause storm.
const RECORDING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/released/data/recording-v1.nvmelag");

/// The configuration of a daemon that looks at none of this machine's NICs or disks.
const ALONE: &str = "trace.enabled = false\nwatchdog.exclude = ['*']\n";

fn data(name: &str) -> String {
    std::fs::read_to_string(format!("{DATA}/{name}")).unwrap_or_else(|error| panic!("{name}: {error}"))
}

fn data_json(name: &str) -> Value {
    serde_json::from_str(&data(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}

/// The lines of a data file, without the blank ones and the comments.
fn data_lines(name: &str) -> Vec<String> {
    data(name).lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(String::from).collect()
}

/// Writes a configuration with directories of its own, which watches no NIC, and gives its path.
fn write_config(folder: &Scratch, more: &str) -> String {
    let directories = format!("state_dir = '{folder}/state'\nruntime_dir = '{folder}/run'");
    folder.write("config.toml", format!("{directories}\nwatchdog.exclude = ['*']\n{more}"))
}

/// Runs a command that has no daemon to ask, whatever this machine's own configuration says.
fn nvmelag(arguments: &str) -> Output {
    let folder = Scratch::default();
    run(format!("nvmelag --config {} {arguments}", write_config(&folder, "")))
}

/// Writes a version 1 recording, a gzip member for each record, and gives its path.
fn write_recording(folder: &Scratch, name: &str, records: &[Value]) -> String {
    let lines: Vec<String> = records.iter().map(Value::to_string).collect();
    let unpacked = folder.write(&format!("{name}.jsonl"), lines.join("\n") + "\n");
    sh(format!("split --lines=1 --filter=gzip {unpacked} > {folder}/{name}"));
    format!("{folder}/{name}")
}

/// Writes 4 KiB blocks to a disk, a request for each.
fn write_blocks(disk: &str, count: u64) -> String {
    format!("dd if=/dev/zero of={disk} bs=4k count={count} oflag=direct status=none")
}
