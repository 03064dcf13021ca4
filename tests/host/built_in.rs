//! A kernel that has the NVMe driver built in. Those of the other guests have it as a module.

use nvmelag_tests::{ROOT, device, run};

#[test]
fn with_nvme_core_built_in_all_four_stages_are_seen() {
    let script = "[ ! -e /sys/kernel/btf/nvme_core ] && nvmelag trace --json -- dd if=/dev/nvme0n1 of=/dev/null iflag=direct bs=4k count=50";
    let report = run(format!("{ROOT}/tests/lab/built-in '{script}'")).exits(0).json();
    let stages = &device(&report, "nvme0n1")["stages"];
    assert_eq!(["submit", "driver", "device", "completion"].map(|stage| &stages[stage]["count"]), [50; 4]);
}
