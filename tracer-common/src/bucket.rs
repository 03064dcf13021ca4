//! Histogram buckets: sixteen per power of two, in units of 4 ns, up to 137 s.
//!
//! This is the layout of a one-digit HdrHistogram whose lowest discernible value is 4, except that
//! a bucket includes its top edge, as Prometheus's `le` does.

/// Buckets in one histogram. The last also takes everything beyond its top edge.
pub const COUNT: usize = 512;
/// The width of the narrowest buckets, in nanoseconds.
pub const UNIT: u64 = 4;

/// The buckets of the first 4,096 units. BPF cannot count leading zeros, and a search takes four times the
/// instructions.
static FIRST_BUCKETS: [u8; 1 << 12] = {
    let (mut buckets, mut units) = ([0; _], 0_usize);
    while units < buckets.len() {
        let shift = (units | 16).ilog2() as usize - 4;
        buckets[units] = (16 * shift + (units >> shift)) as u8;
        units += 1;
    }
    buckets
};

/// The bucket that holds `ns`.
#[inline]
pub fn index(ns: u64) -> usize {
    index_with(ns.max(1), |units| units % FIRST_BUCKETS.len())
}

/// As [`index`], for a time that is not zero. `within_table` is given a number below 4,096 and must return it.
#[inline]
pub fn index_with(ns: u64, within_table: impl Fn(usize) -> usize) -> usize {
    let units = (ns - 1) / UNIT;
    let shifted_by =
        |bits: usize| 16 * bits + usize::from(FIRST_BUCKETS[within_table((units >> bits) as usize)]);
    if units < 1 << 12 {
        shifted_by(0)
    } else if units < 1 << 20 {
        shifted_by(8)
    } else if units < 1 << 28 {
        shifted_by(16)
    } else if units < low(COUNT) / UNIT {
        shifted_by(24)
    } else {
        COUNT - 1
    }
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
