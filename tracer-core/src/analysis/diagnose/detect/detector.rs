//! Decides whether one series is slower than its normal.
//!
//! Each test is a cumulative sum (CUSUM): an interval that looks slow adds to it by how slow it looks, and
//! one that looks normal takes away. So one mechanism finds a twentyfold spike in a second, a doubling in
//! ten, and a tail among a few requests a second in a minute, and the point at which the sum left zero
//! is when the trouble began. A fixed threshold for each interval can do only one of those.

use std::f64::consts::LN_2;

use crate::analysis::diagnose::baseline::{LEAST_FOR_P99, Reference, Sample};
use crate::model::{Nanos, Op};

/// A sum of this much is an alarm. Gains are shares of it.
const ALARM: f64 = 1.0;
/// From this sum on, an alarm is likely enough to take a closer look.
const NEAR_ALARM: f64 = 0.4;
/// What each sum loses in an interval in which the series has no request.
const IDLE_LOSS: f64 = 0.02;

/// The typical latency counts as raised from about 1.5 times its normal. This and the next are logarithms.
const LEAST_SHIFT: f64 = 0.39;
/// One interval counts as no more than a hundredfold, so that a lone request proves nothing.
const MOST_SHIFT: f64 = 4.6;
/// A shift must also be this many of the normal's own standard deviations.
const SHIFT_SIGMAS: f64 = 3.0;
/// But three times the normal is slow on the noisiest host. It only has to last longer there.
const SURE_SHIFT: f64 = 1.1;
/// Added to the least shift for a normal of one interval, and less as it has more.
const YOUNG_NORMAL_DOUBT: f64 = 0.3;
/// The excess shift, summed over intervals, that makes an alarm: twenty times for one, twice for nine.
const SHIFT_TO_ALARM: f64 = 2.5;
const SIGMAS_TO_ALARM: f64 = 8.0;
/// An interval with fewer requests than this counts for less.
const FULL_COUNT: f64 = 10.0;
/// Unless they are few because each took so long. They then count by the share of the interval that they
/// filled, but for no more than this, so that one interval is not enough.
const MOST_GAIN_OF_FEW: f64 = ALARM / 3.0;

/// What users feel is known only as a mean, so it counts from three times the normal and takes two intervals.
const LEAST_FELT: f64 = 1.1;
const MOST_FELT_GAIN: f64 = ALARM / 2.0;

/// Slow requests beyond the tolerated share that make an alarm.
const REQUESTS_TO_ALARM: f64 = 10.0;
/// At a low depth, a long request keeps others from being made. Each second of it counts as this many.
const REQUESTS_PER_SLOW_SECOND: f64 = 4.0;
/// A tail that comes and goes still adds up, as long as it is there more than one interval in this many.
const TAIL_PATIENCE: f64 = 6.0;
/// A tail that is raised in no more than this share of calm intervals is a full surprise.
const RARE: f64 = 0.005;
/// How many calm intervals that share is taken over.
const RARITY_MEMORY: f64 = 1200.0;

/// A test of how many requests took longer than a multiple of a normal percentile.
struct TailTest {
    percentile: fn(&Reference) -> Nanos,
    /// The percentile is not known well enough from fewer requests.
    least_requests: u64,
    multiple: f64,
    /// The share of the requests that may be beyond it.
    tolerated: f64,
    /// Requests that wait together are one event, so the alarm takes at least this many intervals.
    intervals: f64,
}

/// The further out, the sooner. A healthy drive's p99 varies severalfold from one second to the next.
const TAIL_TESTS: [TailTest; 4] = [
    TailTest {
        percentile: |normal| normal.p99,
        least_requests: LEAST_FOR_P99,
        multiple: 4.0,
        tolerated: 0.006,
        intervals: 5.0,
    },
    TailTest {
        percentile: |normal| normal.p99,
        least_requests: LEAST_FOR_P99,
        multiple: 10.0,
        tolerated: 0.005,
        intervals: 2.0,
    },
    TailTest {
        percentile: |normal| normal.p99,
        least_requests: LEAST_FOR_P99,
        multiple: 50.0,
        tolerated: 0.005,
        intervals: 1.0,
    },
    TailTest {
        percentile: |normal| normal.p999,
        least_requests: 3000,
        multiple: 8.0,
        tolerated: 0.0008,
        intervals: 4.0,
    },
];

/// One cumulative sum.
#[derive(Clone, Copy, Default)]
struct Sum {
    value: f64,
    /// For how many intervals it has been above zero.
    age: usize,
    /// It has reached the alarm since it was last zero.
    has_alarmed: bool,
}

impl Sum {
    fn add(&mut self, gain: f64) {
        self.value = (self.value + gain).min(ALARM);
        if self.value <= 0.0 {
            *self = Self::default();
            return;
        }
        self.age += 1;
        // Equal gains must add up to the alarm in spite of rounding.
        self.has_alarmed |= self.value >= ALARM - 1e-9;
    }
}

/// How often a tail test is raised when nothing comes of it.
#[derive(Clone, Copy, Default)]
struct Rarity {
    intervals: f64,
    raised: f64,
    /// Since the sum was last zero. They count once it is back there without an alarm.
    pending: f64,
}

impl Rarity {
    /// From 1 for what never happens, to 0 for what always does.
    fn surprise(&self) -> f64 {
        // Half a minute's doubt keeps one early blip from looking common.
        (self.raised / (self.intervals + 30.0)).max(RARE).ln() / RARE.ln()
    }

    fn note(&mut self, is_raised: bool, sum: &Sum) {
        self.pending += f64::from(u8::from(is_raised));
        if sum.has_alarmed {
            self.pending = 0.0;
            return;
        }
        if sum.age == 0 {
            self.raised += std::mem::take(&mut self.pending);
        }
        self.intervals += 1.0;
        if self.intervals > RARITY_MEMORY {
            self.intervals /= 2.0;
            self.raised /= 2.0;
        }
    }
}

/// What one interval of a series looked like.
#[derive(Clone, Copy, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Reading {
    /// Some test gained by it.
    pub is_raised: bool,
    /// A test that is in alarm gained by it. This is for how many intervals that test has been gaining.
    pub hurt_for: Option<usize>,
    /// That test was of the typical latency, and not of the tail alone.
    pub is_shifted: bool,
    /// That test was of what users felt, beside the totals.
    pub is_felt: bool,
    /// It was so close to normal that it can vouch for what it shares with others.
    pub is_clearly_fine: bool,
}

impl Reading {
    fn note(&mut self, gain: f64, sum: &Sum) {
        self.is_raised |= gain > 0.0;
        if gain > 0.0 && sum.has_alarmed {
            self.hurt_for = Some(self.hurt_for.unwrap_or(0).max(sum.age));
        }
    }
}

/// What a sample is held against.
#[derive(Clone, Copy)]
pub struct Yardstick {
    pub normal: Reference,
    /// The logarithm of the rise that a change of the workload excuses.
    pub allowance: f64,
}

/// The tests of one series.
#[derive(Clone, Default)]
pub struct Detector {
    shift: Sum,
    felt: Sum,
    tails: [(Sum, Rarity); TAIL_TESTS.len()],
}

/// The logarithm of the rise that means nothing for an operation. What a flush or a discard has to do is
/// not in its size, and `Other` is a mixture.
pub fn leeway(op: Op) -> f64 {
    match op {
        Op::Read | Op::Write => 0.0,
        Op::Flush | Op::Discard | Op::Other => LN_2,
    }
}

impl Detector {
    /// `felt` is the logarithm of the rise that users felt beyond any excuse.
    pub fn observe(
        &mut self,
        sample: &Sample,
        typical: &Yardstick,
        tail: &Yardstick,
        felt: f64,
        is_newly_paused: bool,
    ) -> Reading {
        let mut reading = Reading::default();
        let count = sample.count as f64;
        let Yardstick { normal, allowance } = typical;

        let shift = sample.typical - normal.typical;
        // Noise does not choose the very seconds in which a port is paused.
        let sigma = if is_newly_paused { normal.sigma / 2.0 } else { normal.sigma };
        let doubt = YOUNG_NORMAL_DOUBT / (normal.intervals as f64).sqrt();
        let least = (SHIFT_SIGMAS * sigma).clamp(LEAST_SHIFT, SURE_SHIFT) + doubt;
        let excess = (shift - allowance).min(MOST_SHIFT) - least;
        let full_gain = excess / SHIFT_TO_ALARM.max(SIGMAS_TO_ALARM * sigma);
        let mut gain = (count / FULL_COUNT).min(1.0) * full_gain;
        if gain > 0.0 {
            let filled = sample.load.depth.exp().min(1.0);
            gain = gain.max((filled * full_gain).min(MOST_GAIN_OF_FEW));
        }
        self.shift.add(gain);
        reading.note(gain, &self.shift);
        reading.is_shifted = reading.hurt_for.is_some();

        let gain = if felt.is_infinite() {
            ALARM
        } else {
            ((felt - LEAST_FELT) / SHIFT_TO_ALARM).min(MOST_FELT_GAIN)
        };
        self.felt.add(gain);
        reading.note(gain, &self.felt);
        reading.is_felt = gain > 0.0 && self.felt.has_alarmed;
        reading.is_shifted |= reading.is_felt && shift > least;

        for (test, (sum, rarity)) in TAIL_TESTS.iter().zip(&mut self.tails) {
            if tail.normal.requests < test.least_requests {
                sum.add(-IDLE_LOSS);
                continue;
            }
            let limit = (test.percentile)(&tail.normal).times(test.multiple * tail.allowance.exp());
            let slow = sample.times.count_above(limit) as f64;
            let mut surplus = slow - test.tolerated * count;
            if surplus > 0.0 {
                surplus *=
                    1.0 + REQUESTS_PER_SLOW_SECOND * sample.times.slowest(1).unwrap_or_default().seconds();
            }
            let most = ALARM / test.intervals;
            let gain = (surplus / REQUESTS_TO_ALARM).clamp(-most / (TAIL_PATIENCE - 1.0), most);
            sum.add(if gain > 0.0 { gain * rarity.surprise() } else { gain });
            rarity.note(gain > 0.0, sum);
            reading.note(gain, sum);
        }
        reading.is_clearly_fine = !reading.is_raised && shift < LEAST_SHIFT / 2.0 + normal.sigma;
        reading
    }

    fn sums(&mut self) -> impl Iterator<Item = &mut Sum> {
        [&mut self.shift, &mut self.felt].into_iter().chain(self.tails.iter_mut().map(|(sum, _)| sum))
    }

    /// An interval in which the series could not be judged.
    pub fn pass(&mut self) {
        for sum in self.sums() {
            sum.add(-IDLE_LOSS);
        }
    }

    /// Forgets what has been summed up, when an episode has ended.
    pub fn reset(&mut self) {
        for sum in self.sums() {
            *sum = Sum::default();
        }
        // Something did come of these, though another test raised the alarm.
        for (_, rarity) in &mut self.tails {
            rarity.pending = 0.0;
        }
    }

    pub fn is_near_alarm(&self) -> bool {
        let tails = self.tails.iter().map(|(sum, _)| sum);
        [&self.shift, &self.felt].into_iter().chain(tails).any(|sum| sum.value >= NEAR_ALARM)
    }

    /// How many of the last intervals may yet turn out to be the start of trouble.
    pub fn suspicion(&self) -> usize {
        self.tails.iter().map(|(sum, _)| sum.age).fold(self.shift.age.max(self.felt.age), usize::max)
    }
}
