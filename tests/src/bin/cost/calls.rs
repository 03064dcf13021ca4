//! What the call probes cost a write with its fsync, in a guest whose clock counts instructions.

use std::collections::BTreeMap;

use nvmelag_tests::{Scratch, Tracer, Value, fio, number, sh, trace};

use crate::bpf;

const FILE_SYSTEMS: [(&str, &str); 2] =
    [("ext4", "mkfs.ext4 -qF -E assume_storage_prezeroed=1"), ("xfs", "mkfs.xfs -qf")];
/// Each with a file of its name.
const LOADS: [(&str, &str); 2] =
    [("overwrite", "--rw=randwrite"), ("append", "--rw=write --file_append=1 --fallocate=none")];

fn write(folder: &Scratch, (file, options): (&str, &str)) -> Value {
    fio(&format!("{folder}/{file}"), &format!("--ioengine=psync --direct=0 --fsync=1 --size=16M {options}"))
}

/// All that the probes do meanwhile counts, for any process.
fn in_programs(tracer: &Tracer, folder: &Scratch, load: (&str, &str)) -> BTreeMap<String, f64> {
    let _statistics = bpf::enable_statistics();
    let before = bpf::run_times(tracer.process.id());
    let writes = number(&write(folder, load)["write"]["total_ios"]);
    let mut programs = bpf::run_times(tracer.process.id());
    programs.retain(|name, _| name.starts_with("lag_call"));
    programs.iter_mut().for_each(|(name, ns)| *ns = ((*ns - before[name]) / writes).round());
    programs
}

/// All instructions of the quickest overwrite and the quickest fsync, which neither sleep nor are interrupted.
fn in_all(folder: &Scratch) -> f64 {
    let job = write(folder, LOADS[0]);
    number(&job["write"]["lat_ns"]["min"]) + number(&job["sync"]["lat_ns"]["min"])
}

/// Rezolus's figure is for overwriting on ext4 on null_blk, and is what its probes add to all instructions. On the
/// NVMe drive, each call also sleeps for its requests.
pub fn instructions() {
    let folder = Scratch::default();
    let in_memory = sh("null_disk memory 0 irqmode=0 memory_backed=1");
    for (name, disk) in [("null_blk", in_memory.as_str()), ("NVMe", "$GUEST_DISK")] {
        for (file_system, make) in FILE_SYSTEMS {
            sh(format!("{make} {disk}; mount -t {file_system} {disk} {folder}"));
            sh(format!("head -c 16M /dev/zero > {folder}/overwrite; touch {folder}/append; sync"));
            // The first run of fio reads its own program, which would count.
            fio(&format!("{folder}/overwrite"), "--size=8K");
            if disk == in_memory {
                let [without, with] = ["", "--calls"].map(|arguments| trace(arguments, || in_all(&folder)).1);
                println!(
                    "{name}, {file_system}, overwrite: {} instructions added to {without}",
                    with - without
                );
            }
            let tracer = Tracer::start("--calls");
            for load in LOADS {
                let programs = in_programs(&tracer, &folder, load);
                let sum: f64 = programs.values().sum();
                println!(
                    "{name}, {file_system}, {}: {sum} instructions in the programs: {programs:?}",
                    load.0
                );
            }
            drop(tracer);
            sh(format!("umount {folder}"));
        }
    }
}
