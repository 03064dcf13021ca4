//! Whether a disk's queue keeps moving, from the kernel's own counts. A long wait in such a queue is no stall.

use std::collections::VecDeque;

use crate::model::{Moment, Nanos, QueueFlow};

/// A disk with a rate cap answers in bursts, so its rate is taken over at least this long if there are such looks.
const RATE_OVER: Nanos = Nanos::millis(750);
/// A quarter of a minute, while requests are near the limit.
const LOOKS_KEPT: usize = 64;

/// What the kernel had counted of one disk at one moment.
#[derive(Clone, Copy)]
pub struct DiskCounts {
    pub at: Moment,
    /// Since the disk appeared.
    pub ended: u64,
    /// The times of those requests together.
    pub spent: Nanos,
    /// Most kernels leave out the requests that wait in an I/O scheduler.
    pub in_flight: u64,
    /// The commands that wait at this host's target, most of which have no request yet.
    pub commands: u64,
}

/// The last looks at one disk, in an unbroken run in which it had requests in flight.
#[derive(Default)]
pub struct FlowMeter(VecDeque<DiskCounts>);

impl FlowMeter {
    pub fn add(&mut self, counts: DiskCounts) {
        self.0.truncate(LOOKS_KEPT - 1);
        self.0.push_front(counts);
    }

    fn explains(&self, age: Nanos, depth: fn(&DiskCounts) -> u64) -> bool {
        let Some(last) = self.0.front() else { return false };
        let since = |look: &DiskCounts| last.at - look.at;
        let earlier = self.0.iter().find(|look| since(look) >= RATE_OVER).or(self.0.back()).unwrap_or(last);
        // The last request of a burst has waited behind all the others, which have gone by now.
        let deepest = self.0.iter().take_while(|look| since(look) <= age).map(depth).max().unwrap_or(0);
        let rate = last.ended.saturating_sub(earlier.ended) as f64 / since(earlier).seconds();
        let mean_depth = (last.spent - earlier.spent).seconds() / since(earlier).seconds();
        since(earlier) > Nanos::ZERO
            && QueueFlow { rate, depth: mean_depth.max(deepest as f64) }.explains(age)
    }

    /// Whether a request of this age, as of the last look, only waits for its turn.
    pub fn explains_request(&self, age: Nanos) -> bool {
        self.explains(age, |look| look.in_flight)
    }

    /// The same for a command at the target, whose namespace is on this disk.
    pub fn explains_command(&self, age: Nanos) -> bool {
        self.explains(age, |look| look.in_flight.max(look.commands))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Synthetic looks, a second apart. Each has the requests that have ended in all, and those in flight.
    fn meter(looks: &[(u64, u64)]) -> FlowMeter {
        let mut meter = FlowMeter::default();
        for (second, &(ended, in_flight)) in (0..).zip(looks) {
            let at = Moment(0) + Nanos::secs(second);
            meter.add(DiskCounts { at, ended, spent: Nanos::ZERO, in_flight, commands: 2000 });
        }
        meter
    }

    #[test]
    fn a_deep_queue_that_moves_explains_a_long_wait_but_not_one_far_longer() {
        let saturated = meter(&[(0, 512), (400, 512)]);
        assert!(saturated.explains_request(Nanos::millis(1300)));
        assert!(!saturated.explains_request(Nanos::secs(4)));
        assert!(saturated.explains_command(Nanos::secs(5)));
    }

    #[test]
    fn a_queue_in_an_io_scheduler_is_known_from_the_times_of_its_requests() {
        let mut meter = meter(&[(0, 1)]);
        let at = Moment(0) + Nanos::SECOND;
        meter.add(DiskCounts { at, ended: 200, spent: Nanos::secs(400), in_flight: 1, commands: 0 });
        assert!(meter.explains_request(Nanos::secs(2)) && !meter.explains_request(Nanos::secs(7)));
    }

    #[test]
    fn the_last_request_of_a_burst_is_judged_by_the_whole_burst() {
        assert!(meter(&[(0, 290), (100, 190), (200, 90), (280, 10)]).explains_request(Nanos::secs(3)));
    }

    #[test]
    fn a_silent_disk_a_crawling_one_and_one_stuck_request_among_quick_ones_are_stalls() {
        for looks in [[(900, 512), (900, 512)], [(0, 512), (20, 512)], [(0, 64), (50_000, 64)]] {
            assert!(!meter(&looks).explains_request(Nanos::SECOND), "{looks:?}");
        }
        assert!(!meter(&[(900, 512)]).explains_request(Nanos::SECOND), "one look shows no rate");
    }
}
