//! From a request's timestamps to stages that add up to its total.

/// Stands for a stage that was not seen. Its time is in a neighbouring stage.
pub const ABSENT: u64 = u64::MAX;

/// Anything shorter is the work of submitting a bio, and counts as no wait at all.
pub const SHORTEST_WAIT_NS: u64 = 10_000;

/// The time from a bio's `bi_issue` to its request's `start`, or [`ABSENT`] if either is unset.
///
/// The stamp has the time in its low 51 bits, which wrap every 26 days. It can be later than the start: a bio
/// may join the front of a request, and Linux 6.1 allocates a batch's requests ahead.
#[inline]
pub const fn wait_since_stamp(stamp: u64, start: u64) -> u64 {
    const TIME: u64 = (1 << 51) - 1;
    let wait = start.wrapping_sub(stamp) & TIME;
    if stamp == 0 || start == 0 {
        ABSENT
    } else if wait > TIME / 2 {
        0
    } else {
        wait
    }
}

/// Whether the kernel's start time for a request is too early to use, given the probes' own and the request's end.
///
/// From Linux 6.9 a task reads the clock once for a batch of requests. Many kernels keep that reading for as long
/// as the task goes on submitting.
#[inline]
pub const fn is_stale_start(kernel_start: u64, own_start: u64, end: u64) -> bool {
    /// Longer than it takes to submit one batch.
    const TOLERATED_NS: u64 = 500_000;
    let error = own_start.saturating_sub(kernel_start);
    error > TOLERATED_NS && error > end.saturating_sub(own_start) / 4
}

/// Monotonic times in a request's life. Zero means that the event was not seen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stamps {
    /// The earliest sight of the request.
    pub first: u64,
    /// Whether `first` is the request's real start.
    pub from_start: bool,
    /// The NVMe driver built the command, in the last attempt.
    pub setup: u64,
    /// The driver started the last attempt.
    pub issue: u64,
    /// The driver picked up the last attempt's completion.
    pub reap: u64,
    /// How long earlier attempts spent in the device.
    pub earlier: u64,
    /// The block layer completed the request.
    pub end: u64,
}

/// Nanoseconds in submit, driver, device and completion, each possibly [`ABSENT`].
pub type Stages = [u64; 4];

impl Stamps {
    /// The whole life of the request, unless its stamps are missing or reversed.
    #[inline]
    pub const fn total(&self) -> Option<u64> {
        if self.first == 0 { None } else { self.end.checked_sub(self.first) }
    }

    /// Whether the issue was seen, and lies within the request's life.
    #[inline]
    pub const fn has_stages(&self) -> bool {
        self.first != 0 && self.first <= self.issue && self.issue <= self.end
    }

    /// Meaningless unless it [`Self::has_stages`]. An `Option` would not do: LLVM may copy the unset payload of a
    /// `None`, which the verifier refuses.
    #[inline]
    pub const fn stages(&self) -> Stages {
        let has_setup = self.setup >= self.first && self.setup <= self.issue;
        let has_reap = self.reap >= self.issue && self.reap <= self.end;
        let handed_over = if has_setup { self.setup } else { self.issue };
        let answered = if has_reap { self.reap } else { self.end };
        let before = handed_over - self.first;
        // Without a start there is no submit stage, so any wait between attempts is device time.
        let earlier = if self.from_start && self.earlier < before { self.earlier } else { before };
        [
            if self.from_start { before - earlier } else { ABSENT },
            if has_setup { self.issue - self.setup } else { ABSENT },
            answered - self.issue + earlier,
            if has_reap { self.end - self.reap } else { ABSENT },
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: Stamps =
        Stamps { first: 100, from_start: true, setup: 110, issue: 113, reap: 613, earlier: 0, end: 620 };

    #[test]
    fn adjacent_stages_share_a_timestamp() {
        assert_eq!(WHOLE.stages(), [10, 3, 500, 7]);
        assert_eq!(WHOLE.total(), Some(520));
    }

    #[test]
    fn an_unseen_stage_is_absent_and_its_neighbour_keeps_the_time() {
        assert_eq!(Stamps { setup: 0, ..WHOLE }.stages(), [13, ABSENT, 500, 7]);
        assert_eq!(Stamps { reap: 0, ..WHOLE }.stages(), [10, 3, 507, ABSENT]);
        assert_eq!(Stamps { first: 110, from_start: false, ..WHOLE }.stages(), [ABSENT, 3, 500, 7]);
    }

    #[test]
    fn a_wait_survives_the_stamps_size_bits_and_its_wrap() {
        const SIZE: u64 = 8 << 51;
        assert_eq!(wait_since_stamp(SIZE | 0x100, 0x400), 0x300);
        assert_eq!(wait_since_stamp(SIZE | ((1 << 51) - 5), (3 << 51) + 7), 12);
        assert_eq!(wait_since_stamp(SIZE | 0x400, 0x100), 0);
        assert_eq!([wait_since_stamp(0, 900), wait_since_stamp(900, 0)], [ABSENT; 2]);
    }

    #[test]
    fn a_start_is_stale_only_if_it_would_distort_the_total() {
        let is_stale = |early_us: u64, total_us: u64| {
            is_stale_start(5_000_000_000 - early_us * 1000, 5_000_000_000, 5_000_000_000 + total_us * 1000)
        };
        assert!(is_stale(40_000, 300) && is_stale(2_000_000, 300));
        assert!(!is_stale(60, 20), "one batch");
        assert!(!is_stale(2000, 100_000), "2% of the total");
        assert!(!is_stale_start(900_000, 100, 1_000_000), "the kernel's stamp comes after the probe's");
    }

    #[test]
    fn failed_attempts_are_device_time() {
        let retried = Stamps { setup: 410, issue: 413, earlier: 280, ..WHOLE };
        assert_eq!(retried.stages(), [30, 3, 480, 7]);
    }

    #[test]
    fn reversed_or_missing_stamps_give_nothing() {
        assert_eq!(Stamps { end: 99, ..WHOLE }.total(), None);
        assert_eq!(Stamps { first: 0, ..WHOLE }.total(), None);
        assert!(!Stamps { end: 112, ..WHOLE }.has_stages());
        assert!(!Stamps { issue: 0, ..WHOLE }.has_stages());
    }

    #[test]
    fn stages_add_up_for_every_order_of_stamps() {
        let mut timed = 0;
        for n in 0..2 * 5_u64.pow(6) {
            let digit = |place| n / 5_u64.pow(place) % 5;
            let [first, setup, issue, reap, earlier, end, from_start] = [0, 1, 2, 3, 4, 5, 6].map(digit);
            let stamps = Stamps { first, from_start: from_start == 1, setup, issue, reap, earlier, end };
            if stamps.has_stages() {
                let sum = stamps.stages().into_iter().filter(|&ns| ns != ABSENT).sum();
                assert_eq!(stamps.total(), Some(sum), "{stamps:?}");
                timed += 1;
            }
        }
        assert!(timed > 1000);
    }
}
