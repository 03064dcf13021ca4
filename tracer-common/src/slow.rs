//! The few requests that cross to user space one by one.

use bytemuck::{Pod, Zeroable};

use crate::stage::Stages;

/// How many of the slowest requests are exact.
pub const SLOWEST: usize = 10;
/// Requests over the user's threshold that one [`Limiter`] passes in one window.
pub const OVER_THRESHOLD: u64 = 200;
/// Limiters per CPU. Disks are spread over them so that a slow one does not hide the others.
pub const LIMITERS: usize = 16;

#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Success,
    Error,
    Failover,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Slow {
    pub end: u64,
    pub total: u64,
    pub stages: Stages,
    /// This and the next may be [`crate::stage::ABSENT`].
    pub wire_round_trip: u64,
    pub wait: u64,
    pub disk: u32,
    pub bytes: u32,
    pub submit_cpu: u32,
    pub complete_cpu: u32,
    /// The number of the cgroup's folder, or 0 for none.
    pub cgroup: u32,
    pub queue: u16,
    pub status: u16,
    /// A [`crate::row::Kind`].
    pub kind: u8,
    /// An [`Outcome`].
    pub outcome: u8,
    pub padding: [u16; 3],
}

/// Decides which requests are worth passing on, in windows of about a second.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Limiter {
    window: u64,
    passed_over_threshold: u64,
    /// The slowest of this window, fastest first.
    slowest: [u64; SLOWEST],
}

impl Limiter {
    /// Whether [`Self::admits`] would refuse a request that is not over the threshold. This changes nothing.
    #[inline]
    pub fn has_slower(&self, now: u64, total: u64) -> bool {
        self.window == now >> 30 && total <= self.slowest[0]
    }

    /// Passes each request that is among the window's slowest so far, and a bounded number of
    /// others that are over the threshold.
    #[inline]
    pub fn admits(&mut self, now: u64, total: u64, over_threshold: bool) -> bool {
        if self.window != now >> 30 {
            *self = Self { window: now >> 30, passed_over_threshold: 0, slowest: [0; SLOWEST] };
        }
        let budgeted = over_threshold && self.passed_over_threshold < OVER_THRESHOLD;
        self.passed_over_threshold += u64::from(budgeted);
        if total <= self.slowest[0] {
            return budgeted;
        }
        let mut place = 0;
        while place + 1 < SLOWEST && self.slowest[place + 1] < total {
            self.slowest[place] = self.slowest[place + 1];
            place += 1;
        }
        self.slowest[place] = total;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shuffled() -> impl Iterator<Item = u64> {
        (1..100_003).map(|n| n * 48271 % 100_003)
    }

    #[test]
    fn the_slowest_always_pass_and_few_others_do() {
        let mut limiter = Limiter::zeroed();
        let passed: Vec<u64> = shuffled().filter(|&total| limiter.admits(0, total, false)).collect();
        assert!((99_993..100_003).all(|total| passed.contains(&total)));
        assert!(passed.len() < 200, "{}", passed.len());
    }

    #[test]
    fn asking_beforehand_gives_the_same_answer() {
        let mut limiter = Limiter::zeroed();
        for (now, total) in (0..).step_by(1 << 16).zip(shuffled()) {
            assert_ne!(limiter.has_slower(now, total), limiter.admits(now, total, false));
        }
    }

    #[test]
    fn when_everything_is_slow_each_window_has_a_budget() {
        let mut limiter = Limiter::zeroed();
        for now in [0, 1 << 30] {
            let passed = (0..10_000).filter(|_| limiter.admits(now, 5_000_000, true)).count();
            assert_eq!(passed as u64, OVER_THRESHOLD);
        }
    }
}
