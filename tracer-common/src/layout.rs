//! What user space tells the probes: where the running kernel keeps each field, and what to trace.

use bytemuck::{Pod, Zeroable};

/// Byte offsets in the block layer's structures, and settings. They are [written into](crate::placeholder) the
/// programs before those load.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Kernel {
    pub request_queue: u32,
    pub request_ctx: u32,
    pub request_hctx: u32,
    pub request_cmd_flags: u32,
    pub request_flags: u32,
    pub request_data_len: u32,
    pub request_bio: u32,
    pub request_start_time: u32,
    pub request_state: u32,
    pub request_ref: u32,
    pub request_end_io_data: u32,
    pub request_size: u32,
    pub queue_disk: u32,
    pub disk_seq: u32,
    pub disk_name: u32,
    pub hctx_queue_num: u32,
    pub hctx_type: u32,
    pub ctx_cpu: u32,
    /// `RQF_IO_STAT`, on kernels that may leave a stale start time in requests without it; else 0.
    pub io_stat_flag: u32,
    /// `REQ_DRV`, with which NVMe marks the requests that can fail over.
    pub multipath_flag: u32,
    /// `REQ_SYNC` and `REQ_IDLE`, which together tell a direct write from write-back.
    pub direct_write_flags: u32,
    pub cgroups: Cgroups,
    pub pages: crate::tenant::Pages,
    pub waits: Waits,
    pub tags: Tags,
    pub calls: crate::calls::Offsets,
    pub cast: Cast,
    /// 1 if the stage probes come and go, so that totals rest on the kernel's stamps.
    pub samples: u32,
    /// 1 if the kernel has `block_io_start`.
    pub traces_start: u32,
    /// 1 if the CPUs may reorder plain loads and stores.
    pub reorders: u32,
    /// How far to shift a 32-bit hash to get a set of cells.
    pub cell_shift: u32,
    /// How far to shift a 32-bit hash to get a block of the in-flight table.
    pub block_shift: u32,
}

/// The numbers in the kernel's BTF that let a probe load from any address. Both are zero if it cannot.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Cast {
    /// Of `bpf_rdonly_cast`, which Linux has from 6.2.
    pub function: u32,
    /// Of a structure that begins with a plain word.
    pub word_type: u32,
}

/// Byte offsets on the way from a bio or a task to its cgroup. All zero if tenants cannot be seen.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Cgroups {
    pub bio_blkg: u32,
    pub bio_device: u32,
    pub device_disk: u32,
    pub blkg_blkcg: u32,
    /// Also from the start of a `blkcg`, whose first member is its `css`.
    pub css_cgroup: u32,
    pub cgroup_folder: u32,
    pub folder_id: u32,
    pub folder_parent: u32,
    pub folder_name: u32,
    pub task_flags: u32,
    pub task_set: u32,
    pub set_cgroup: u32,
    pub set_io: u32,
}

/// Byte offsets for the wait: the kernel's stamp, or else the rest. All zero if it cannot be seen.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Waits {
    pub bio_stamp: u32,
    pub queue_policy: u32,
    pub policy_id: u32,
    pub policy_next: u32,
}

/// Byte offsets on the way from a descriptor to a hardware queue, and from there to its requests. All zero if
/// they cannot be walked.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Tags {
    pub task_files: u32,
    pub files_table: u32,
    pub table_files: u32,
    pub file_inode: u32,
    pub inode_folder: u32,
    pub folder_object: u32,
    pub hctx_object: u32,
    pub hctx_folder: u32,
    pub hctx_queue: u32,
    pub hctx_tags: u32,
    pub hctx_scheduler_tags: u32,
    pub hctx_flushes: u32,
    pub flushes_request: u32,
    pub tags_reserved: u32,
    pub tags_requests: u32,
    pub tags_bitmap: u32,
    /// 1 if that member points to the bitmap, as it does in Linux 5.15.
    pub has_bitmap_apart: u32,
    pub bitmap_shift: u32,
    pub bitmap_words: u32,
    pub bitmap_word_count: u32,
    pub word_taken: u32,
    pub word_cleared: u32,
    pub word_size: u32,
    pub request_deadline: u32,
    pub request_timeout: u32,
}

/// Which waits the attached hooks see, on a kernel without the stamp.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitCoverage {
    Nothing,
    /// Those for a tag. A request that a policy of its queue could have held has no known wait.
    Tags,
    All,
}

/// Entries in the table of [`DiskRule`]s, which is indexed by sequence number modulo this.
pub const DISK_RULES: usize = 4096;

/// How to treat one disk. A disk without a rule is traced, so that a new one is not missed.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct DiskRule(pub u64);

impl DiskRule {
    const IGNORED: u32 = u32::MAX;

    pub const fn ignore(disk: u32) -> Self {
        Self((disk as u64) << 32 | Self::IGNORED as u64)
    }

    /// Trace the disk. Requests faster than `floor_ns` are not candidates for the slowest.
    pub fn trace(disk: u32, floor_ns: u64) -> Self {
        Self(u64::from(disk) << 32 | (floor_ns >> 6).min(u64::from(Self::IGNORED - 1)))
    }

    #[inline]
    pub const fn ignores(self, disk: u32) -> bool {
        self.0 == Self::ignore(disk).0
    }

    #[inline]
    pub const fn floor_ns(self, disk: u32) -> u64 {
        if (self.0 >> 32) as u32 == disk { (self.0 as u32 as u64) << 6 } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_does_not_apply_to_another_disk_in_its_place() {
        let other = 7 + DISK_RULES as u32;
        assert!(DiskRule::ignore(7).ignores(7) && !DiskRule::ignore(7).ignores(other));
        assert_eq!(DiskRule::trace(7, 6400).floor_ns(7), 6400);
        assert_eq!(DiskRule::trace(7, 6400).floor_ns(other), 0);
        assert!(!DiskRule::trace(7, u64::MAX).ignores(7));
    }
}
