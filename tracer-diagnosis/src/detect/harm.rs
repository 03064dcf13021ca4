//! How much slower a device is than it should be, and whether that is large and lasting enough to interrupt
//! somebody. The detector notices far smaller changes, which a report shows.

use nvmelag_core::model::Op;

use super::judged::JudgedSeries;
use super::saturation::Saturated;
use crate::params::detect::{
    FULL_RATE, HARM_DOUBT, HARM_TO_WARN, HEALTHY, HEALTHY_AT_A_SECOND, HEALTHY_WHILE_WRITTEN, IDLE_RELIEF,
    MOST_HARM, NOTABLE_WRITES,
};

/// Of one interval.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slowdown {
    /// The logarithm of how many times longer requests took than their load explains.
    pub level: f64,
    /// The same of all requests together, which is steadier.
    pub of_all: f64,
    /// The level that a healthy drive can reach under this load.
    pub healthy: f64,
    /// The interval's length, or less if it had too few requests to go by.
    pub seconds: f64,
}

/// By the mean, which is what a program waits for, and which a tail raises too.
fn level_of(each: &JudgedSeries, saturated: Option<Saturated>) -> f64 {
    let (own, normal) = (&each.sample.load, &each.normal.load);
    let deeper = own.depth - normal.depth;
    // A program that keeps a fixed depth has more in flight only because it asked for more, and so has one
    // that gets more done than ever.
    let asked_for = match saturated {
        Some(saturated) if saturated.series == each.series => deeper,
        Some(saturated) if !each.change.has_more_other_io() => saturated.deeper,
        _ if each.normal.keeps_depth || each.change.is_more_demand() => deeper,
        _ => 0.0,
    };
    let doubt = HARM_DOUBT / (each.normal.intervals as f64).sqrt();
    // A slower device leaves no fewer requests in flight. If there are fewer, the program does other work now.
    let lighter = (-deeper).max(0.0);
    let level =
        deeper - (own.rate - normal.rate) - each.change.allowance().max(asked_for).max(lighter) - doubt;
    level.max(each.busy_tenant_slowdown.min(MOST_HARM))
}

impl Slowdown {
    /// That of the reads, of the writes if they hold a part of the time, or of all requests, whichever is worst.
    pub fn of(
        judged: &[JudgedSeries],
        saturated: Option<Saturated>,
        takes_a_second: bool,
        seconds: f64,
    ) -> Self {
        let depth_of = |each: &JudgedSeries| each.sample.load.depth.exp();
        let all_depth: f64 = judged.iter().map(depth_of).sum();
        let read_depth: f64 = judged.iter().filter(|each| each.series.op == Op::Read).map(depth_of).sum();
        let is_written = all_depth - read_depth >= NOTABLE_WRITES * all_depth;
        let healthy = match (takes_a_second, is_written) {
            (true, _) => HEALTHY_AT_A_SECOND,
            (false, true) => HEALTHY_WHILE_WRITTEN,
            (false, false) => HEALTHY,
        };
        let of_ops = |ops: &[Op]| {
            let (mut depth, mut expected, mut rate) = (0.0, 0.0, 0.0);
            for each in judged.iter().filter(|each| ops.contains(&each.series.op)) {
                depth += depth_of(each);
                expected += depth_of(each) / level_of(each, saturated).exp();
                rate += each.sample.load.rate.exp();
            }
            let counts = depth > 0.0 && (ops.contains(&Op::Read) || depth >= NOTABLE_WRITES * all_depth);
            let weight = (rate / FULL_RATE).max(depth).min(1.0);
            let level = (depth / expected).ln();
            counts.then_some(Self { level, of_all: level, healthy, seconds: weight * seconds })
        };
        let Some(all) = of_ops(&[Op::Read, Op::Write, Op::Flush, Op::Other]) else { return Self::default() };
        let groups = [of_ops(&[Op::Read]), of_ops(&[Op::Write, Op::Flush])].into_iter().flatten();
        let worst = groups.fold(all, |worst, each| if each.harm() > worst.harm() { each } else { worst });
        Self { of_all: all.level, ..worst }
    }

    /// Negative for a slowdown that may last for ever without a warning.
    fn harm(self) -> f64 {
        (self.level.clamp(0.0, MOST_HARM) - self.healthy) * self.seconds
    }
}

/// A cumulative sum of a device's slowdown beyond what a healthy drive reaches, over time.
#[derive(Clone, Copy, Default)]
pub struct Harm(f64);

impl Harm {
    /// Takes an interval of this many seconds, and says whether the slowdown deserves a warning.
    pub fn add(&mut self, slowdown: Slowdown, seconds: f64) -> bool {
        let gain = slowdown.harm() - IDLE_RELIEF * (seconds - slowdown.seconds);
        self.0 = (self.0 + gain).clamp(0.0, HARM_TO_WARN);
        self.0 >= HARM_TO_WARN
    }
}

/// The mean slowdown of several intervals.
#[derive(Clone, Copy, Debug, Default)]
pub struct MeanSlowdown {
    level: f64,
    of_all: f64,
    /// Those that had enough requests to go by.
    pub seconds: f64,
}

impl MeanSlowdown {
    pub fn add(&mut self, slowdown: Slowdown) {
        self.level += slowdown.level * slowdown.seconds;
        self.of_all += slowdown.of_all * slowdown.seconds;
        self.seconds += slowdown.seconds;
    }

    /// How many times slower the worst kind of request was. `None` if nothing had a normal.
    pub fn factor(self) -> Option<f64> {
        (self.seconds > 0.0).then(|| (self.level / self.seconds).exp())
    }

    pub fn factor_of_all(self) -> Option<f64> {
        (self.seconds > 0.0).then(|| (self.of_all / self.seconds).exp())
    }
}
