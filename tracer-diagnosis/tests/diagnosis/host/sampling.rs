//! Turns groups of requests into histograms, bucket by bucket, so that a million requests cost no more than
//! a thousand. Each bucket's count is binomial in what is left, which is the noise that real counts have.

use std::sync::LazyLock;

use enum_map::EnumMap;
use nvmelag_common::bucket;
use nvmelag_core::model::{Histogram, Latency, Stage};

use super::physics::Group;
use crate::random::Random;

/// Up to this many requests are quicker to draw one by one.
const FEW: u64 = 24;
/// The spread of the stages that are not the longest.
const MINOR_SPREAD: f64 = 0.15;
/// The table of the normal distribution covers this many deviations each way, in this many steps each.
const REACH: f64 = 7.0;
const STEPS: f64 = 128.0;

static NORMAL_BELOW: LazyLock<Vec<f64>> = LazyLock::new(|| {
    let mut below = vec![0.0];
    for step in 0..(2.0 * REACH * STEPS) as usize {
        let deviations = (step as f64 + 0.5) / STEPS - REACH;
        below.push(below[step] + (-deviations * deviations / 2.0).exp());
    }
    let whole = below[below.len() - 1];
    below.iter().map(|part| part / whole).collect()
});

static LOG_TOP_EDGE: LazyLock<Vec<f64>> =
    LazyLock::new(|| (1..=bucket::COUNT).map(|next| (bucket::low(next) as f64).ln()).collect());

fn normal_below(table: &[f64], deviations: f64) -> f64 {
    let place = (deviations + REACH).max(0.0) * STEPS;
    let step = place as usize;
    if step + 1 >= table.len() {
        return 1.0;
    }
    table[step] + (table[step + 1] - table[step]) * (place - step as f64)
}

fn draw_one(random: &mut Random, mean: f64, spread: f64) -> u64 {
    (mean * 1e9 * (spread * random.normal() - spread * spread / 2.0).exp()) as u64
}

/// Calls `each` with the buckets and counts of `count` log-normal latencies.
fn draw_many(random: &mut Random, count: u64, mean: f64, spread: f64, mut each: impl FnMut(usize, u64)) {
    let table = NORMAL_BELOW.as_slice();
    let edges = LOG_TOP_EDGE.as_slice();
    let center = (mean * 1e9).ln() - spread * spread / 2.0;
    let quickest = center - spread * (2.0 * (count as f64).ln()).sqrt();
    let mut index = bucket::index(quickest.exp() as u64);
    let mut left = count;
    let mut below = 0.0;
    while left > 0 {
        let is_last = index == bucket::COUNT - 1;
        let up_to_edge = if is_last { 1.0 } else { normal_below(table, (edges[index] - center) / spread) };
        let here = random.binomial(left, (up_to_edge - below) / (1.0 - below));
        if here > 0 {
            each(index, here);
        }
        left -= here;
        below = up_to_edge;
        index += 1;
    }
}

/// A histogram in the making, which is used again and again.
pub struct Buckets {
    counts: Vec<u64>,
    first: usize,
    end: usize,
    sum: u128,
}

impl Default for Buckets {
    fn default() -> Self {
        Self { counts: vec![0; bucket::COUNT], first: bucket::COUNT, end: 0, sum: 0 }
    }
}

impl Buckets {
    fn place(&mut self, index: usize, count: u64) {
        self.counts[index] += count;
        self.first = self.first.min(index);
        self.end = self.end.max(index + 1);
    }

    pub fn add(&mut self, index: usize, count: u64) {
        self.place(index, count);
        self.sum += u128::from(bucket::middle(index)) * u128::from(count);
    }

    fn add_one(&mut self, nanos: u64) {
        self.place(bucket::index(nanos), 1);
        self.sum += u128::from(nanos);
    }

    /// Places the values of one bucket `shift` later. Buckets only widen, so they land in at most two.
    fn place_shifted(&mut self, index: usize, count: u64, shift: u64) {
        let low = bucket::low(index) + shift;
        let width = bucket::low(index + 1) - bucket::low(index);
        let first = bucket::index(low + 1);
        let share = (bucket::low(first + 1).saturating_sub(low) as f64 / width as f64).min(1.0);
        let in_first = (count as f64 * share + 0.5) as u64;
        self.place(first, in_first);
        self.place((first + 1).min(bucket::COUNT - 1), count - in_first);
    }

    pub fn draw(&mut self, random: &mut Random, count: u64, mean: f64, spread: f64) {
        if count > FEW {
            draw_many(random, count, mean, spread, |index, count| self.add(index, count));
        } else {
            for _ in 0..count {
                self.add_one(draw_one(random, mean, spread));
            }
        }
    }

    pub fn take(&mut self) -> Histogram {
        if self.end == 0 {
            return Histogram::default();
        }
        let used = &mut self.counts[self.first..self.end];
        let histogram = Histogram::new(self.first, used, self.sum);
        used.fill(0);
        self.first = bucket::COUNT;
        self.end = 0;
        self.sum = 0;
        histogram
    }
}

/// Draws totals with stages that add up to them.
#[derive(Default)]
pub struct Sampler {
    total: Buckets,
    stages: EnumMap<Stage, Buckets>,
}

pub fn longest_stage(group: &Group) -> Stage {
    let longest = group.means.iter().max_by(|a, b| a.1.total_cmp(b.1));
    longest.map_or(Stage::Device, |(stage, _)| stage)
}

impl Sampler {
    pub fn latency(&mut self, random: &mut Random, groups: &[Group], bytes_each: u32) -> Latency {
        let mut count = 0;
        for group in groups {
            count += group.count;
            if group.count > FEW {
                self.add_many(random, group);
            } else {
                self.add_few(random, group);
            }
        }
        self.total.sum = self.stages.values().map(|stage| stage.sum).sum();
        Latency {
            bytes: count * u64::from(bytes_each),
            total: self.total.take(),
            stages: EnumMap::from_fn(|stage| self.stages[stage].take()),
        }
    }

    fn add_few(&mut self, random: &mut Random, group: &Group) {
        let longest = longest_stage(group);
        for _ in 0..group.count {
            let mut total = 0;
            for (stage, &mean) in &group.means {
                let nanos =
                    draw_one(random, mean, if stage == longest { group.spread } else { MINOR_SPREAD });
                self.stages[stage].add_one(nanos);
                total += nanos;
            }
            self.total.add_one(total);
        }
    }

    /// The total has the shape of the longest stage, moved by the means of the others.
    fn add_many(&mut self, random: &mut Random, group: &Group) {
        let longest = longest_stage(group);
        let shift = ((group.mean() - group.means[longest]) * 1e9) as u64;
        for (stage, &mean) in &group.means {
            if stage == longest {
                draw_many(random, group.count, mean, group.spread, |index, count| {
                    self.stages[stage].add(index, count);
                    self.total.place_shifted(index, count, shift);
                });
            } else {
                self.stages[stage].draw(random, group.count, mean, MINOR_SPREAD);
            }
        }
    }
}
