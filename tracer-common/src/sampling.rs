//! What user space and the probes share when the stage probes come and go.

use bytemuck::{Pod, Zeroable};

/// Where the stage probes always run, it stays zero.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Control {
    /// Not zero while a request may have a slot, which its completion must then look for.
    pub has_slots: u64,
    /// Since when all the stage probes have been attached, or [`Control::DETACHED`]. What began earlier may
    /// have passed one of them unseen.
    pub since: u64,
    /// The probes set this when a request ends for which the kernel kept no start time.
    pub lacks_start: u64,
}

impl Control {
    pub const DETACHED: u64 = u64::MAX;
}
