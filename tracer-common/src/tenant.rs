//! The paths of cgroups, and the counts of what their limits held back.
//!
//! The probes copy a cgroup's path when they first meet it. So it is known after the cgroup has gone, and it
//! starts at the host's root even if nvmelag runs in a container.

use bytemuck::{Pod, Zeroable};

/// How many cgroups can have a path at one time.
pub const PATHS: usize = 4096;
/// A path of this many bytes always fits.
pub const PATH_BYTES: usize = 760;
/// The most folders that a path can have.
pub const PATH_DEPTH: usize = 32;
/// The longest name of a folder, with the zero byte that ends it.
pub const NAME_BYTES: usize = 256;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Path {
    /// Zero while a probe is writing, and then [`Path::WHOLE`] or [`Path::TOO_LONG`].
    pub state: u32,
    /// How much of `names` is in use.
    pub length: u32,
    /// From the cgroup up to the root's child, each ended by a zero byte.
    pub names: [[u8; 8]; (PATH_BYTES + NAME_BYTES) / 8],
}

impl Path {
    pub const WHOLE: u32 = 1;
    pub const TOO_LONG: u32 = 2;
}

/// How many [`Hold`]s can be counted at one time.
pub const HOLDS: usize = 2048;

/// A cgroup whose `io.max` held bios back on one disk.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
pub struct Hold {
    pub cgroup: u32,
    /// By name, since it may be a multipath head or a volume, which has no requests of its own.
    pub disk: [u8; 32],
}

/// Byte offsets on the way from a request's page to its job. All zero if that way cannot be taken.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Pages {
    pub bio_vectors: u32,
    pub vector_page: u32,
    pub page_head: u32,
    pub page_mapping: u32,
    pub page_charge: u32,
    pub charge_memory: u32,
    pub mapping_flags: u32,
    pub mapping_inode: u32,
    pub inode_writer: u32,
    pub writer_memory: u32,
    pub set_memory: u32,
    /// Also from the start of a `cgroup`, whose first member is its own `css`.
    pub css_parent: u32,
    pub cgroup_level: u32,
    pub cgroup_descendants: u32,
    pub cgroup_io: u32,
}
