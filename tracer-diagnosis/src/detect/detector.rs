//! Decides whether one series is slower than its normal.
//!
//! Each test is a cumulative sum (CUSUM): an interval that looks slow adds to it by how slow it looks, and
//! one that looks normal takes away. So one mechanism finds a twentyfold spike in a second, a doubling in
//! ten, and a tail among a few requests a second in a minute, and the point at which the sum left zero
//! is when the trouble began. A fixed threshold for each interval can do only one of those.

use std::f64::consts::LN_2;

use nvmelag_core::model::Op;

use super::judged::JudgedSeries;
use crate::baseline::Reference;
use crate::params::baseline::LEAST_FOR_P99;
use crate::params::detect::{
    ALARM, ASSUMED_CALM, FULL_COUNT, HELD, HELD_GAIN, HELD_LOSS, HELD_TIMES_P99, IDLE_LOSS, LEAST_SHIFT,
    LEAST_TENANT_SLOWDOWN, MORE_WRITES, MOST_GAIN_OF_FEW, MOST_SHIFT, MOST_TENANT_GAIN, NEAR_ALARM, RARE,
    RARITY_MEMORY, REQUESTS_PER_SLOW_SECOND, REQUESTS_TO_ALARM, SHIFT_SIGMAS, SHIFT_TO_ALARM, SURE_SHIFT,
    TAIL_PATIENCE, TAIL_TESTS, VARIANCES_TO_ALARM, YOUNG_NORMAL_DOUBT,
};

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
        (self.raised / (self.intervals + ASSUMED_CALM)).max(RARE).ln() / RARE.ln()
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
    pub degraded_for: Option<usize>,
    /// That test was of the typical latency, and not of the tail alone.
    pub is_shifted: bool,
    /// That test was of the tenants' slowdown, beside the totals.
    pub is_tenant_slowdown: bool,
    /// The device had far more writes than at its normal.
    pub has_more_writes: bool,
    /// It was so close to normal that it rules out what it shares with others.
    pub is_clearly_fine: bool,
}

impl Reading {
    fn note(&mut self, gain: f64, sum: &Sum) {
        self.is_raised |= gain > 0.0;
        if gain > 0.0 && sum.has_alarmed {
            self.degraded_for = Some(self.degraded_for.unwrap_or(0).max(sum.age));
        }
    }
}

/// What a sample is held against.
#[derive(Clone, Copy)]
pub struct ExpectedLatency {
    pub normal: Reference,
    /// The logarithm of the rise that a change of the workload excuses.
    pub allowance: f64,
}

/// The tests of one series.
#[derive(Clone, Default)]
pub struct Detector {
    shift: Sum,
    tenant_slowdown: Sum,
    /// Of single requests that all but stalled.
    held: Sum,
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
    pub fn observe(&mut self, judged: &JudgedSeries, is_newly_paused: bool) -> Reading {
        let JudgedSeries { ref sample, ref typical, ref tail, tenant_slowdown, .. } = *judged;
        let mut reading = Reading::default();
        let count = sample.count as f64;
        let ExpectedLatency { normal, allowance } = typical;

        let shift = sample.typical - normal.typical;
        // Noise does not choose the very seconds in which a port is paused.
        let sigma = if is_newly_paused { normal.sigma / 2.0 } else { normal.sigma };
        let doubt = YOUNG_NORMAL_DOUBT / (normal.intervals as f64).sqrt();
        let least = (SHIFT_SIGMAS * sigma).clamp(LEAST_SHIFT, SURE_SHIFT) + doubt;
        let excess = (shift - allowance).min(MOST_SHIFT) - least;
        let full_gain = excess / SHIFT_TO_ALARM.max(VARIANCES_TO_ALARM * sigma * sigma);
        let mut gain = (count / FULL_COUNT).min(1.0) * full_gain;
        if gain > 0.0 {
            let filled = sample.load.depth.exp().min(1.0);
            gain = gain.max((filled * full_gain).min(MOST_GAIN_OF_FEW));
        }
        self.shift.add(gain);
        reading.note(gain, &self.shift);
        reading.is_shifted = reading.degraded_for.is_some();

        let gain = if tenant_slowdown.is_infinite() {
            ALARM
        } else {
            ((tenant_slowdown - LEAST_TENANT_SLOWDOWN) / SHIFT_TO_ALARM).min(MOST_TENANT_GAIN)
        };
        self.tenant_slowdown.add(gain);
        reading.note(gain, &self.tenant_slowdown);
        reading.is_tenant_slowdown = gain > 0.0 && self.tenant_slowdown.has_alarmed;
        reading.is_shifted |= reading.is_tenant_slowdown && shift > least;

        for (test, (sum, rarity)) in TAIL_TESTS.iter().zip(&mut self.tails) {
            if tail.normal.requests < test.least_requests {
                sum.add(-IDLE_LOSS);
                continue;
            }
            let percentile = if test.is_p999 { tail.normal.p999 } else { tail.normal.p99 };
            let limit = percentile.times(test.multiple * tail.allowance.exp());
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
        let limit = tail.normal.p99.times(HELD_TIMES_P99 * tail.allowance.exp()).max(HELD);
        let is_held = tail.normal.requests >= LEAST_FOR_P99 && sample.times.count_above(limit) > 0;
        let gain = if is_held { HELD_GAIN } else { -HELD_LOSS };
        self.held.add(gain);
        reading.note(gain, &self.held);

        reading.has_more_writes =
            normal.other_writes.is_some_and(|usual| sample.other_writes >= usual + MORE_WRITES);
        reading.is_clearly_fine = !reading.is_raised && shift < LEAST_SHIFT / 2.0 + normal.sigma;
        reading
    }

    fn sums(&mut self) -> impl Iterator<Item = &mut Sum> {
        [&mut self.shift, &mut self.tenant_slowdown, &mut self.held]
            .into_iter()
            .chain(self.tails.iter_mut().map(|(sum, _)| sum))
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
        [&self.shift, &self.tenant_slowdown].into_iter().chain(tails).any(|sum| sum.value >= NEAR_ALARM)
    }

    /// How many of the last intervals may yet turn out to be the start of trouble.
    pub fn suspicion(&self) -> usize {
        self.tails
            .iter()
            .map(|(sum, _)| sum.age)
            .fold(self.shift.age.max(self.tenant_slowdown.age).max(self.held.age), usize::max)
    }
}
