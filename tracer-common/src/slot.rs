//! The in-flight table: timestamps of requests, found from their kernel address.
//!
//! An address maps to one set and may use any of its ways. A slot stays with its address after
//! the request ends, because the kernel reuses the same request objects. Idle slots change hands
//! only when a set has no unused way.
//!
//! A queue's requests lie side by side in memory, and get neighbouring sets of one [`Block`]. Spread
//! over the whole table, each would cost a miss in the TLB.
//!
//! A request often completes on another CPU than it was submitted on, which takes its slot's cache
//! line along. So the addresses are in a line of their own that is seldom written, and a new life
//! only stores to its slot: it never waits to read it.
//!
//! # Order of memory accesses
//!
//! x86 keeps stores in order, and loads too; arm64 does not. The events of one request need nothing from us:
//! whatever the kernel uses to hand the request to another CPU also hands over its slot. That leaves three
//! places where a slot passes from one address to another:
//!
//! - The old owner is done with the slot before `first` becomes idle: a fence stands between.
//! - The new owner claims it with a compare-and-swap, and has a fence between the address and `first`.
//! - A reader's load of the address depends on its load of `first`, an order that arm64 does keep.
//!
//! User space may see a new `first` beside the last life's other fields. It then takes a request for a few
//! nanoseconds old, which no decision rests on.

use bytemuck::{Pod, Zeroable};

use crate::span::Span;

/// Slots that one address may use.
pub const WAYS: usize = 8;

/// Sets in a [`Block`].
pub const SETS: usize = 64;
/// The bytes of kernel memory that share a set. No request is smaller.
const GRAIN: u64 = 256;

/// The sets of one stretch of kernel memory, and of any others with the same hash.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Block {
    /// Whose each slot is, by set and way. Ways are used in order, and none becomes unused (0) again.
    pub addresses: [[u64; WAYS]; SETS],
    /// By way and set, so that the first ways, which nearly all requests get, share a page.
    pub slots: [[Slot; SETS]; WAYS],
}

/// The hash whose top bits choose the block of an address, and its set there before `% SETS`.
#[inline]
pub const fn place(address: u64) -> (u32, usize) {
    let hash = crate::spread(address / (GRAIN * SETS as u64));
    // Without the turn, objects whose size is a power of two would leave most sets unused.
    (hash, (address / GRAIN) as usize + (hash >> 8) as usize)
}

/// What the kernel says of the request in a slot.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Ended,
    Alive,
    /// It is alive and, if its disk is on RDMA, the far NIC has acknowledged its command.
    Acknowledged,
    /// The same, and it has not.
    Unacknowledged,
}

impl Life {
    /// As if the disk were on RDMA.
    pub const fn is_acknowledged(self) -> Option<bool> {
        match self {
            Self::Acknowledged => Some(true),
            Self::Unacknowledged => Some(false),
            Self::Ended | Self::Alive => None,
        }
    }
}

/// One request in flight, in one cache line.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Slot {
    /// When the request was first seen; or [`Slot::IDLE`] or [`Slot::CLAIMED`]. Written last.
    pub first: u64,
    pub setup: u64,
    pub issue: u64,
    /// From `issue` until the driver picked up the completion.
    pub reap: Span,
    /// From `issue` until the far NIC acknowledged the command.
    pub acknowledged: Span,
    /// How long earlier attempts spent in the device.
    pub earlier: Span,
    /// How long the request's bio waited before `first`, on kernels that do not stamp it.
    pub wait: Span,
    /// The disk of an attempt that was issued and has not been seen to end, or 0. A new life leaves
    /// this alone, so its own issue finds out whether the last completion was missed.
    pub unanswered: u32,
    /// The cgroup to charge in place of the bio's, or 0.
    pub submitter: u32,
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
    /// `submitter` is settled: whoever handles the request from now on may not be its submitter.
    pub const CHARGED: u8 = 8;
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The most addresses that share a set of the smallest table, which has 128 blocks.
    fn fullest_set(addresses: impl Iterator<Item = u64>) -> usize {
        let mut load = vec![[0; SETS]; 128];
        addresses.map(place).for_each(|(hash, set)| load[hash as usize >> 25][set % SETS] += 1);
        load.into_iter().flatten().max().unwrap()
    }

    #[test]
    fn any_4096_requests_fit_whatever_their_size_and_wherever_their_pages_are() {
        const PAGES: u64 = 64 << 10;
        let mut random = 1_u64;
        for size in [256, 320, 384, 512, 1024, 1216, 4096, 8192].repeat(50) {
            let mut pages = || {
                random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                0xffff_8880_0000_0000 + (random >> 40) * PAGES
            };
            let requests = std::iter::repeat_with(&mut pages)
                .flat_map(|start| (0..PAGES / size).map(move |index| start + index * size));
            assert!(fullest_set(requests.take(4096)) <= WAYS, "{size}");
        }
    }
}
