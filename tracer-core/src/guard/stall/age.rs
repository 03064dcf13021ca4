//! How old a request is that no probe saw begin.

use crate::model::{Nanos, STALL};

/// What the kernel's own start time for a request is worth.
#[derive(Clone, Copy, Debug)]
pub enum KernelAge {
    /// The kernel kept no start time.
    Unknown,
    Exact(Nanos),
    /// The start time is from a clock that the submitter had cached, and may be seconds too early.
    AtMost(Nanos),
}

impl KernelAge {
    /// The age to report. The request is `proven` to have waited some time, by its deadline or by having been seen
    /// before. A cached start time counts only once that proves a stall, so that it can never make one.
    pub fn confirmed(self, proven: Nanos, stall_limit: Nanos) -> Nanos {
        match self {
            Self::Unknown => proven,
            Self::Exact(age) => age,
            // Diagnosis has a limit of its own.
            Self::AtMost(age) if proven >= stall_limit.max(STALL) => age,
            Self::AtMost(age) => age.min(proven),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cached_start_time_never_makes_a_stall_but_dates_one_that_is_proven() {
        let age = |proven, limit| {
            KernelAge::AtMost(Nanos::secs(90)).confirmed(Nanos::millis(proven), Nanos::millis(limit))
        };
        assert_eq!(age(4, 1000), Nanos::millis(4));
        assert_eq!(age(2000, 5000), Nanos::secs(2));
        assert_eq!(age(200, 100), Nanos::millis(200));
        assert_eq!(age(1000, 1000), Nanos::secs(90));
    }
}
