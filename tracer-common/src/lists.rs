//! The loops over lists of bucket counts, where reports spend much of their time. The probes do not use them.
//!
//! They are in this crate because it is always optimized for speed, so that the compiler uses vector instructions.
//! Only a forged recording comes near an overflow, and adding is much faster without a check. So the loops that add
//! note the bits that they see, and check afterwards.

use core::ops::Range;

use crate::bucket;

/// From the first count that is not zero to the last.
#[inline(never)]
pub fn used(counts: &[u64]) -> Option<Range<usize>> {
    Some(counts.iter().position(|&count| count != 0)?..counts.iter().rposition(|&count| count != 0)? + 1)
}

/// The sum of at most [`bucket::COUNT`] counts. It saturates.
#[inline(never)]
pub fn sum(counts: &[u64]) -> u64 {
    let (sum, bits) =
        counts.iter().fold((0_u64, 0), |(sum, bits), &count| (sum.wrapping_add(count), bits | count));
    if bits <= u64::MAX / bucket::COUNT as u64 {
        return sum;
    }
    counts.iter().fold(0, |sum, &count| sum.saturating_add(count))
}

/// Adds each of `more` to the count in the same place. It saturates.
#[inline(never)]
pub fn add(counts: &mut [u64], more: &[u64]) {
    let mut bits = 0;
    for (count, &more) in counts.iter_mut().zip(more) {
        bits |= *count | more;
        *count = count.wrapping_add(more);
    }
    if bits > u64::MAX / 2 {
        let wrapped = counts.iter_mut().zip(more).filter(|(count, more)| **count < **more);
        wrapped.for_each(|(count, _)| *count = u64::MAX);
    }
}

#[inline(never)]
#[expect(clippy::needless_bitwise_bool, reason = "with no branch, the compiler checks many bytes at once")]
pub fn has_only_digits_and_commas(text: &[u8]) -> bool {
    text.iter().fold(true, |is_plain, &byte| is_plain & (byte.is_ascii_digit() | (byte == b',')))
}
