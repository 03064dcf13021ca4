//! The in-flight table: timestamps of requests, found from their kernel address.
//!
//! An address maps to one [`Set`] and may use any of its ways. A slot stays with its address after
//! the request ends, because the kernel reuses the same request objects. Idle slots change hands
//! only when a set has no unused way.
//!
//! A request often completes on another CPU than it was submitted on, which takes its slot's cache
//! line along. So the addresses are in a line of their own that is seldom written, and a new life
//! only stores to its slot: it never waits to read it.

use bytemuck::{Pod, Zeroable};

/// Slots that one address may use.
pub const WAYS: usize = 8;

/// The slots that share a hash.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Set {
    /// Whose each slot is. Zero is unused, and no way becomes unused again.
    pub addresses: [u64; WAYS],
    pub slots: [Slot; WAYS],
}

/// One request in flight, in one cache line.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Slot {
    /// When the request was first seen; or [`Slot::IDLE`] or [`Slot::CLAIMED`]. Written last.
    pub first: u64,
    pub setup: u64,
    pub issue: u64,
    pub reap: u64,
    pub earlier: u64,
    /// The disk of an attempt that was issued and has not been seen to end, or 0. A new life leaves
    /// this alone, so its own issue finds out whether the last completion was missed.
    pub unanswered: u64,
    /// The disk's sequence number, or 0 for what is not a block request.
    pub disk: u32,
    pub bytes: u32,
    pub queue: u16,
    /// The NVMe status of the last attempt.
    pub status: u16,
    /// A [`crate::row::Kind`].
    pub kind: u8,
    pub flags: u8,
    pub padding: [u8; 2],
}

const _: () = assert!(size_of::<Slot>() == 64);

impl Slot {
    pub const IDLE: u64 = 0;
    /// A probe is filling it in.
    pub const CLAIMED: u64 = 1;

    /// `first` is the real start of the request.
    pub const FROM_START: u8 = 1;
    /// The request carries a command that its sender built.
    pub const PASSTHROUGH: u8 = 2;
    /// An earlier part of the request failed.
    pub const PART_FAILED: u8 = 4;
}
