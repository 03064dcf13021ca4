//! A length of time in 32 bits, so that a slot fits one cache line.

use bytemuck::{Pod, Zeroable};

use crate::stage::ABSENT;

/// Exact up to 2 s, and from there rounded down to about a microsecond, up to 36 minutes.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Span(u32);

impl Span {
    /// No time was taken.
    pub const NONE: Self = Self(0);

    const FIRST_EXACT: u64 = 1;
    const FIRST_COARSE: u64 = 1 << 31;
    const COARSE_SHIFT: u32 = 10;

    #[inline]
    pub const fn new(ns: u64) -> Self {
        if ns < Self::FIRST_COARSE - Self::FIRST_EXACT {
            return Self((ns + Self::FIRST_EXACT) as u32);
        }
        let coarse = Self::FIRST_COARSE + (ns >> Self::COARSE_SHIFT);
        Self(if coarse < u32::MAX as u64 { coarse as u32 } else { u32::MAX })
    }

    /// Of no length if the two are reversed.
    #[inline]
    pub const fn between(start: u64, end: u64) -> Self {
        if end >= start { Self::new(end - start) } else { Self::new(0) }
    }

    /// Nanoseconds, or else `otherwise`.
    #[inline]
    pub const fn ns_or(self, otherwise: u64) -> u64 {
        let bits = self.0 as u64;
        if bits < Self::FIRST_EXACT {
            otherwise
        } else if bits < Self::FIRST_COARSE {
            bits - Self::FIRST_EXACT
        } else {
            (bits - Self::FIRST_COARSE) << Self::COARSE_SHIFT
        }
    }

    /// Nanoseconds, or else [`ABSENT`].
    #[inline]
    pub const fn ns(self) -> u64 {
        self.ns_or(ABSENT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_times_are_exact_and_long_ones_never_grow() {
        for ns in [0, 1, 999_999_999, 2_000_000_000] {
            assert_eq!(Span::new(ns).ns(), ns);
        }
        for ns in [(1 << 31) - 2, 1 << 31, 30_000_000_123, 2_000_000_000_000] {
            assert!(ns - Span::new(ns).ns() < 1024, "{ns}");
        }
        assert_eq!(Span::new(u64::MAX).ns() / 60_000_000_000, 36);
        assert_eq!(Span::NONE.ns(), ABSENT);
    }
}
