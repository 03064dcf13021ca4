//! What the call probes keep: the calls under way, their sums, the slowest, and the I/O below them.

use bytemuck::{Pod, Zeroable};

use crate::bucket;

/// A thread has the entry at its id modulo this.
pub const THREADS: usize = 4096;
/// Rows of one process and file. Calls that find none free take one of [`PROCESS_ROWS`].
pub const FILE_ROWS: usize = 1024;
pub const PROCESS_ROWS: usize = 256;
/// How many cgroups a [`Scope`] can list.
pub const CGROUPS: usize = 16;
/// Every system call that is timed has a lower number.
pub const SYSTEM_CALLS: usize = 512;
/// Only a call that takes this long can be among the slowest, and only such a sleep has its stack read.
pub const SLOW_NS: u64 = 1_000_000;
/// How many different stacks one call can sleep in, and the frames that are kept of each.
pub const STACKS: usize = 4;
pub const FRAMES: usize = 10;
/// A file's path is followed until it has this many bytes or folders.
pub const PATH_BYTES: usize = 256;
pub const PATH_DEPTH: usize = 24;

/// What a thread is doing. Zero is nothing of interest.
pub mod kind {
    pub const READ: u32 = 1;
    pub const WRITE: u32 = 2;
    pub const FSYNC: u32 = 3;
    pub const FAULT: u32 = 4;
    /// These two only hand I/O to the kernel, so they are counted and not timed.
    pub const IO_URING: u32 = 5;
    pub const AIO: u32 = 6;
}

/// Byte offsets for the call probes. All zero if calls cannot be timed.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Offsets {
    pub first_argument: u32,
    /// The word of a task that says whether it runs a 32-bit program, and the bit.
    pub task_mode: u32,
    pub mode_32_bit: u32,
    pub task_state: u32,
    pub task_thread: u32,
    pub task_process: u32,
    pub task_parent: u32,
    /// The byte that holds `in_iowait`, and the bit.
    pub task_iowait: u32,
    pub iowait_flag: u32,
    pub task_run_delay: u32,
    pub task_minor_faults: u32,
    pub task_major_faults: u32,
    pub task_files: u32,
    pub files_table: u32,
    pub table_size: u32,
    pub table_files: u32,
    pub file_inode: u32,
    pub page_mapping: u32,
    pub mapping_inode: u32,
    pub inode_generation: u32,
    pub inode_super: u32,
    pub inode_names: u32,
    pub super_magic: u32,
    pub super_device: u32,
    pub dentry_alias: u32,
    pub dentry_parent: u32,
    pub dentry_name: u32,
    pub disk_queue: u32,
    pub queue_operations: u32,
}

/// Whose calls are timed. Processes have the numbers of the host's PID namespace, and zero is any.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Scope {
    /// nvmelag, whose own calls are left out.
    pub tracer: u32,
    pub process: u32,
    pub ancestor: u32,
    pub cgroup_count: u32,
    /// The depth and the id of each.
    pub cgroups: [[u64; 2]; CGROUPS],
    /// The [`kind`] of each system call.
    pub kinds: [u8; SYSTEM_CALLS],
}

/// What the probes write beside the rows.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Answers {
    /// The calls that found no room.
    pub missed: u64,
    /// The kernel function that was last asked about.
    pub function: [u8; 64],
}

/// A file, as far as it is needed to tell it from others.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct File {
    pub inode: u64,
    pub generation: u32,
    /// Of its file system, or 0 if that is neither ext4 nor XFS.
    pub device: u32,
}

/// Who made a call, and on what.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Caller {
    /// A [`kind`]. It is written last.
    pub kind: u32,
    pub process: u32,
    pub cgroup: u32,
    pub device: u32,
    pub command: [u8; 16],
    /// How much of `names` is in use.
    pub length: u32,
    /// 1 if `names` reaches the root of the file system.
    pub is_whole: u32,
    /// From the file upwards, each ended by a zero byte.
    pub names: [u8; 2 * PATH_BYTES],
}

/// The times of one [`Caller`]'s calls.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Row {
    /// Zero while it is free.
    pub key: u64,
    pub sum: u64,
    pub counts: [u32; bucket::COUNT],
    pub caller: Caller,
}

/// The places in [`Sleeps::ns`].
pub mod sleep {
    /// The thread could run, or slept only briefly and not for I/O.
    pub const OTHER: u32 = 0;
    pub const IO: u32 = 1;
    /// Its stack will tell, if it lasts.
    pub const UNKNOWN: u32 = 2;
    pub const FIRST_STACK: u32 = 4;
}

/// How long a call slept, without its waits for a CPU.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Sleeps {
    /// By [`sleep`].
    pub ns: [u64; 2 * STACKS],
    pub longest: u64,
    pub stacks: [[u64; FRAMES]; STACKS],
}

/// A call that is among the slowest.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SlowCall {
    pub start: u64,
    pub end: u64,
    pub sleeps: Sleeps,
    pub caller: Caller,
}

/// A time in which a disk or volume had requests in flight that were all about as long.
///
/// Class `n` has those of `2^n` to `2^(n+1)` ns, and keeps an entry for each `2^n` ns in which one ended. Those of
/// one entry overlap, so it holds their union exactly, however many they are.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Busy {
    /// The disk's sequence number.
    pub disk: u64,
    pub end: u64,
    pub length: u64,
}

impl Busy {
    /// Shorter requests than 131 µs are not kept, and the last class has all from 4.3 s.
    pub const CLASSES: core::ops::Range<u32> = 17..33;
    pub const PER_CLASS: usize = 2048;
    pub const ENTRIES: usize = 16 * Self::PER_CLASS;

    /// Where the entry of a class is that `end` falls into.
    #[inline]
    pub const fn place(disk: u32, class: u32, end: u64) -> u32 {
        let within = (crate::spread(disk as u64) >> 16).wrapping_add((end >> class) as u32);
        (class - Self::CLASSES.start) * Self::PER_CLASS as u32 + within % Self::PER_CLASS as u32
    }

    /// The class of a length that is in one, from its [`bucket`].
    #[inline]
    pub fn class(bucket: usize) -> u32 {
        (bucket as u32 / 16 + 5).min(Self::CLASSES.end - 1)
    }

    /// This entry, once a request of its class has ended.
    #[inline]
    pub fn with(self, ended: Self, class: u32) -> Self {
        if self.disk != ended.disk || self.end >> class != ended.end >> class {
            return ended;
        }
        let since_start = ended.end.wrapping_sub(self.end).wrapping_add(self.length);
        Self { length: ended.length.max(since_start), ..ended }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_is_in_the_class_of_its_power_of_two() {
        for class in Busy::CLASSES {
            let of = |ns| Busy::class(bucket::index(ns));
            assert_eq!([of((1 << class) + 1), of(2 << class)], [class; 2]);
            assert!((Busy::place(u32::MAX, class, u64::MAX) as usize) < Busy::ENTRIES);
        }
        assert_eq!(Busy::class(bucket::index(u64::MAX)), Busy::CLASSES.end - 1);
    }
}
