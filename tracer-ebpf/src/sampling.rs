//! Whether the stage probes are attached, where they come and go.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use nvmelag_common::sampling::Control;

use crate::bpf::{self, SHARED};
use crate::kernel::kernel;

#[btf_map]
static CONTROL: Array<Control, 1, SHARED> = Array::new();

#[inline(always)]
pub fn control() -> Option<&'static mut Control> {
    bpf::value(CONTROL.get_ptr_mut(0))
}

#[inline(always)]
pub fn is_on() -> bool {
    kernel!(samples) != 0
}

/// Whether a slot that is opened now will be given back.
#[inline(always)]
pub fn has_slots() -> bool {
    !is_on() || is_open()
}

/// The same, for a program that runs only where the stage probes come and go.
#[inline(always)]
pub fn is_open() -> bool {
    control().is_some_and(|control| bpf::load(&control.has_slots) != 0)
}

/// Whether all the stage probes have been attached from `time` until now.
#[inline(always)]
pub fn has_watched_since(time: u64) -> bool {
    !is_on() || control().is_some_and(|control| time >= bpf::load(&control.since))
}

/// Asks user space for the stage probes, since the kernel's stamps will not do.
#[inline(always)]
pub fn note_lack_of_start() {
    if let Some(control) = control().filter(|control| bpf::load(&control.lacks_start) == 0) {
        bpf::store(&mut control.lacks_start, 1);
    }
}
