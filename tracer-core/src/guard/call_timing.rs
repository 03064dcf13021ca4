//! When the daemon has the call probes attached: in trouble, and for a bounded share of the time.

use crate::model::Nanos;

/// The longest that they stay attached.
const LONGEST: Nanos = Nanos::secs(60);
/// Once that is used up, they rest until they may stay for this long.
const SHORTEST: Nanos = Nanos::secs(5);
/// Each second attached is paid for with this many detached, so over time they are attached for a tenth of it.
const REST: u64 = 9;

#[derive(Default)]
pub struct CallTiming {
    /// The rest that is still due.
    owed: Nanos,
    is_attached: bool,
}

impl CallTiming {
    /// Takes the interval that has ended, and says whether the probes are to be attached for the next.
    pub fn observe(&mut self, length: Nanos, is_troubled: bool) -> bool {
        self.owed = if self.is_attached { self.owed + Nanos(length.0 * REST) } else { self.owed - length };
        let left = LONGEST - Nanos(self.owed.0 / REST);
        self.is_attached = is_troubled && left >= if self.is_attached { Nanos::SECOND } else { SHORTEST };
        self.is_attached
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attached(seconds: u64, is_troubled: impl Fn(u64) -> bool) -> Vec<u64> {
        let mut timing = CallTiming::default();
        (0..seconds).filter(|&second| timing.observe(Nanos::SECOND, is_troubled(second))).collect()
    }

    #[test]
    fn the_probes_are_attached_only_in_trouble() {
        assert_eq!(attached(1000, |second| (500..503).contains(&second)), [500, 501, 502]);
    }

    #[test]
    fn endless_trouble_gets_its_first_minute_and_then_a_tenth_of_the_time() {
        let seconds = attached(10_060, |_| true);
        assert_eq!((seconds[59], seconds[60] > 100), (59, true));
        assert!((1000..=1060).contains(&seconds.len()), "{}", seconds.len());
    }
}
