//! The in-flight table: timestamps of requests, found from their kernel address.
//!
//! An address maps to one [`Set`] and may use any of its ways. A slot stays with its address after
//! the request ends, because the kernel reuses the same request objects: the next life finds it at
//! the first try, in a cache line that the same CPU wrote last. Idle slots change hands only when
//! a set has no unused way.

use bytemuck::{Pod, Zeroable};

/// Slots that one address may use.
pub const WAYS: usize = 8;

/// The slots that share a hash.
pub type Set = [Slot; WAYS];

/// One request in flight, in one cache line.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Slot {
    pub owner: Owner,
    /// When the request was first seen. Zero while the slot is idle or being filled.
    pub first: u64,
    pub setup: u64,
    pub issue: u64,
    pub reap: u64,
    pub earlier: u64,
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
    /// `first` is the real start of the request.
    pub const FROM_START: u8 = 1;
    /// The request carries a command that its sender built.
    pub const PASSTHROUGH: u8 = 2;
    /// An earlier part of the request failed.
    pub const PART_FAILED: u8 = 4;
}

/// A kernel address with, in the three bits that its alignment frees, a busy flag and a counter
/// of lives. The counter makes a compare-and-swap fail when the slot has been reused meanwhile.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Owner(pub u64);

impl Owner {
    #[inline]
    pub const fn address(self) -> u64 {
        self.0 & !7
    }

    #[inline]
    pub const fn is_busy(self) -> bool {
        self.0 & 1 != 0
    }

    #[inline]
    pub const fn is_unused(self) -> bool {
        self.0 == 0
    }

    /// The same owner, with nothing in flight.
    #[inline]
    #[must_use]
    pub const fn idle(self) -> Self {
        Self(self.0 & !1)
    }

    /// The slot's next life, busy for `address`.
    #[inline]
    #[must_use]
    pub const fn next(self, address: u64) -> Self {
        Self(address | (self.0.wrapping_add(2) & 6) | 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_life_keeps_the_address_and_differs_from_the_last() {
        let address = 0xffff_8881_0345_6788;
        let mut owner = Owner(0);
        for _ in 0..9 {
            let next = owner.next(address);
            assert!(next.is_busy() && !next.idle().is_busy());
            assert_eq!(next.address(), address);
            assert_ne!(next, owner);
            owner = next;
        }
    }
}
