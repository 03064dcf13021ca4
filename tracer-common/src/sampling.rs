//! What user space and the probes share when the stage probes come and go, and which RDMA polls are timed.

use bytemuck::{Pod, Zeroable};

/// Where the stage probes always run, it stays zero.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Control {
    /// Not zero while a request may have a slot, which its completion must then look for.
    pub has_slots: u64,
    /// Since when all the stage probes have been attached, or [`Control::DETACHED`]. What began earlier may
    /// have passed one of them unseen.
    pub since: u64,
    /// The probes set this when a request ends for which the kernel kept no start time.
    pub lacks_start: u64,
}

impl Control {
    pub const DETACHED: u64 = u64::MAX;
}

/// Chooses the passes over one completion queue that are timed: all while they are few, and then one in several.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct PassCounter {
    window: u32,
    passes: u32,
}

impl PassCounter {
    /// A window has 256 jiffies, which is a quarter of a second to a few seconds.
    const WINDOW_BITS: u32 = 8;
    const ALL_UP_TO: u32 = 64;
    /// It is a prime, since a request often has two interrupts, and a batch a fixed number.
    const PERIOD: u32 = 17;

    /// How many passes the next one stands for, or 0 if it is no sample.
    #[inline]
    pub const fn next_weight(&mut self, jiffies: u64) -> u32 {
        let window = (jiffies >> Self::WINDOW_BITS) as u32;
        if window != self.window {
            *self = Self { window, passes: 0 };
        }
        self.passes += 1;
        if self.passes <= Self::ALL_UP_TO {
            return 1;
        }
        if self.passes == Self::ALL_UP_TO + Self::PERIOD {
            self.passes = Self::ALL_UP_TO;
        }
        // The middle of each period, so that a window's end makes the count neither too high nor too low.
        if self.passes == Self::ALL_UP_TO + Self::PERIOD.div_ceil(2) { Self::PERIOD } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_passes_are_all_timed_and_the_weights_of_many_add_up_to_their_number() {
        for passes in [1, 64, 65, 100, 5000, 1_000_003] {
            let mut counter = PassCounter::default();
            let weights: Vec<u32> = (0..passes).map(|_| counter.next_weight(1 << 20)).collect();
            let error = weights.iter().sum::<u32>().abs_diff(passes);
            assert!(error <= if passes <= 64 { 0 } else { 8 }, "{passes}");
            assert!(weights.iter().filter(|&&weight| weight > 0).count() as u32 <= 65 + passes / 17);
        }
    }
}
