//! What the call probes cost a write with its fsync.

use std::collections::BTreeMap;

use nvmelag_tests::{Scratch, Tracer, fio, number, sh};

use crate::bpf;

/// In a guest whose clock counts instructions. All that the probes do meanwhile counts, for any process.
pub fn instructions() {
    let (_statistics, folder) = (bpf::enable_statistics(), Scratch::default());
    for (file_system, make) in
        [("ext4", "mkfs.ext4 -qF -E assume_storage_prezeroed=1"), ("xfs", "mkfs.xfs -qf")]
    {
        sh(format!("{make} $GUEST_DISK; mount -t {file_system} $GUEST_DISK {folder}"));
        sh(format!("head -c 16M /dev/zero > {folder}/overwrite; touch {folder}/append; sync"));
        // The first run of fio reads its own program, which would count.
        fio(&format!("{folder}/overwrite"), "--size=8K");
        let mut tracer = Tracer::start("--calls");
        for (work, options) in [("overwrite", ""), ("append", "--file_append=1 --fallocate=none")] {
            let before = bpf::run_times(tracer.process.id());
            let load = format!("--ioengine=psync --direct=0 --rw=write --fsync=1 --size=16M {options}");
            let writes = number(&fio(&format!("{folder}/{work}"), &load)["write"]["total_ios"]);
            let mut programs: BTreeMap<String, f64> = bpf::run_times(tracer.process.id());
            programs.retain(|name, _| name.starts_with("lag_call"));
            programs.iter_mut().for_each(|(name, ns)| *ns = ((*ns - before[name]) / writes).round());
            println!("{file_system}, {work}: {} instructions: {programs:?}", programs.values().sum::<f64>());
        }
        tracer.stop();
        sh(format!("umount {folder}"));
    }
}
