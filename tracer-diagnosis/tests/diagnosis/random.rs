//! Seeded draws from the few distributions that the host model needs.

use std::ops::RangeInclusive;

/// Above this mean, a count is as good as normally distributed.
const NEARLY_NORMAL: f64 = 10.0;

pub struct Random(fastrand::Rng);

impl Random {
    /// Each name has its own sequence, so that adding a kind changes no other kind's cases.
    pub fn new(name: &str, seed: u64) -> Self {
        let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        Self(fastrand::Rng::with_seed(name.bytes().chain(seed.to_le_bytes()).fold(1, mix)))
    }

    pub fn uniform(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.0.f64()
    }

    /// Each power of ten is as likely as any other.
    pub fn log_uniform(&mut self, low: f64, high: f64) -> f64 {
        self.uniform(low.ln(), high.ln()).exp()
    }

    pub fn whole(&mut self, range: RangeInclusive<usize>) -> usize {
        self.0.u64(*range.start() as u64..=*range.end() as u64) as usize
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.0.f64() < probability
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.whole(0..=choices.len() - 1)]
    }

    /// Nearly standard normal, within 3.5 deviations: the sum of four uniform draws, which is quick.
    pub fn normal(&mut self) -> f64 {
        let bits = self.0.u64(..);
        let sum = (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
        (sum as f64 / 65_535.0 - 2.0) * 3_f64.sqrt()
    }

    /// Up or down, so that the mean is kept.
    pub fn round(&mut self, value: f64) -> u64 {
        (value + self.0.f64()) as u64
    }

    pub fn poisson(&mut self, mean: f64) -> u64 {
        const TRIALS: u64 = 1 << 40;
        self.binomial(TRIALS, mean / TRIALS as f64)
    }

    pub fn binomial(&mut self, trials: u64, probability: f64) -> u64 {
        if probability > 0.5 {
            return trials - self.binomial(trials, 1.0 - probability.min(1.0));
        }
        let mean = trials as f64 * probability;
        if mean > NEARLY_NORMAL {
            let count = mean + self.normal() * (mean * (1.0 - probability)).sqrt();
            return ((count + 0.5) as u64).min(trials);
        }
        let mut rest = self.0.f64();
        if rest < 1.0 - mean {
            return 0;
        }
        let odds = probability / (1.0 - probability);
        let mut mass = (trials as f64 * (-probability).ln_1p()).exp();
        let mut count = 0;
        while rest > mass && count < trials && mass > 0.0 {
            rest -= mass;
            mass *= odds * (trials - count) as f64 / (count + 1) as f64;
            count += 1;
        }
        count
    }
}
