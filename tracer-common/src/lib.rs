//! What nvmelag and its eBPF programs must agree on: map layouts, buckets and stage arithmetic.
//!
//! This crate is an internal part of nvmelag and has no stable interface.
#![cfg_attr(not(test), no_std)]
#![doc(hidden)]

pub mod bucket;
pub mod calls;
pub mod cell;
pub mod count;
pub mod layout;
#[cfg(not(target_arch = "bpf"))]
pub mod lists;
pub mod modules;
pub mod placeholder;
pub mod row;
pub mod sampling;
pub mod slot;
pub mod slow;
pub mod span;
pub mod stage;
pub mod tags;
pub mod tenant;

/// Two to the 64th over the golden ratio.
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// Spreads a pointer or a key over 32 bits (Fibonacci hashing: the top bits are the best mixed).
#[inline]
pub const fn spread(value: u64) -> u32 {
    (value.wrapping_mul(GOLDEN_RATIO) >> 32) as u32
}
