//! Histogram buckets: sixteen per power of two, in units of 4 ns, up to 137 s.
//!
//! This is the layout of a one-digit HdrHistogram whose lowest discernible value is 4, except that
//! a bucket includes its top edge, as Prometheus's `le` does.

/// Buckets in one histogram. The last also takes everything beyond its top edge.
pub const COUNT: usize = 512;
/// The width of the narrowest buckets, in nanoseconds.
pub const UNIT: u64 = 4;

/// The bucket that holds `ns`.
///
/// BPF cannot count leading zeros, and this search takes half the instructions of LLVM's stand-in.
#[inline]
pub const fn index(ns: u64) -> usize {
    let (mut units, mut index) = (if ns == 0 { 0 } else { (ns - 1) / UNIT }, 0);
    let mut shift = 16;
    while shift > 0 {
        if units >= 16 << shift {
            units >>= shift;
            index += 16 * shift;
        }
        shift /= 2;
    }
    if index + units < COUNT as u64 { (index + units) as usize } else { COUNT - 1 }
}

/// The edge just below a bucket. `low(index + 1)` is the highest value in it.
pub const fn low(index: usize) -> u64 {
    let shift = (index / 16).saturating_sub(1);
    (((index - shift * 16) as u64) << shift) * UNIT
}

/// The value that stands for a bucket.
pub const fn middle(index: usize) -> u64 {
    u64::midpoint(low(index), low(index + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_at_every_edge_land_on_the_right_side() {
        for bucket in 1..COUNT {
            assert_eq!(index(low(bucket)), bucket - 1);
            assert_eq!(index(low(bucket) + 1), bucket);
        }
        assert_eq!(index(0), 0);
    }

    #[test]
    fn values_beyond_the_range_stay_in_the_last_bucket() {
        assert_eq!(low(COUNT), 1 << 37);
        for power in 37..64 {
            assert_eq!(index(1 << power), COUNT - 1);
        }
        assert_eq!(index(u64::MAX), COUNT - 1);
    }

    #[test]
    fn a_middle_is_within_a_thirty_second_of_any_value_from_100_ns_up() {
        for bucket in index(100)..COUNT {
            for value in [low(bucket) + 1, low(bucket + 1)] {
                assert!(middle(bucket).abs_diff(value) * 32 <= value, "{value}");
            }
        }
    }
}
