//! What user space tells the programs.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use nvmelag_common::layout::{DISK_RULES, DiskRule};
use nvmelag_common::modules::Modules;

use crate::bpf::{self, SHARED};

/// Requests at least this slow are passed on one by one. Set by the loader.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".rodata")]
pub static SLOW_NS: u64 = 0;

#[btf_map]
static MODULES: Array<Modules, 1> = Array::new();

#[btf_map]
static DISKS: Array<DiskRule, DISK_RULES, SHARED> = Array::new();

#[inline(always)]
pub fn modules() -> Option<&'static Modules> {
    MODULES.get(0)
}

#[inline(always)]
pub fn rule(disk: u32) -> DiskRule {
    DISKS.get(disk % DISK_RULES as u32).map_or(DiskRule(0), bpf::load)
}
