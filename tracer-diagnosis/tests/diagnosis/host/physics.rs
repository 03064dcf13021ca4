//! What a volume's requests do in one second: how many end, and how long they take.
//!
//! Little's law ties rate, latency and depth together. A drive serves some requests at once, and beyond that
//! its latency grows with depth and its rate does not.

use nvmelag_core::model::Stage;

use super::{Load, Path, Stages, Stream, Tail, Volume};
use crate::random::Random;

/// An application with an open load runs out of threads at this many requests in flight.
pub const MOST_IN_FLIGHT: f64 = 128.0;
/// Steps towards the depth at which load and latency agree.
const ROUNDS: usize = 12;
/// Under a database, the latency of real drives varies by 0.07 to 0.3 from second to second, as the standard
/// deviation of its logarithm. So the noisiest third of the volumes is stretched from 0.07-0.1 to that.
const REAL_NOISE_FROM: f64 = 0.07;
const REAL_NOISE_POWER: i32 = 3;
/// The most that the noise of one second was correlated with that of the next, on those drives.
const REAL_MEMORY: f64 = 0.7;
const TAIL_SPREAD: f64 = 0.35;
/// A healthy drive now and then takes tens of milliseconds over a request, but no more.
const LONGEST_OUTLIER: f64 = 0.03;

/// Requests whose latencies follow one log-normal distribution.
#[derive(Clone, Copy)]
pub struct Group {
    pub count: u64,
    pub means: Stages,
    pub spread: f64,
    /// The part of the device stage that the drive took.
    pub at_drive: f64,
}

impl Group {
    pub fn mean(&self) -> f64 {
        self.means.values().sum()
    }

    fn delayed(self, count: u64, tail: Tail, is_at_drive: bool) -> Self {
        let mut group = Self { count, spread: TAIL_SPREAD, ..self };
        group.means[tail.stage] += tail.extra;
        if is_at_drive && tail.stage == Stage::Device {
            group.at_drive += tail.extra;
        }
        group
    }
}

/// What one stream did on one path.
pub struct Flow {
    pub stream: usize,
    pub path: usize,
    pub groups: Vec<Group>,
    /// How many requests were in the path's own tail.
    pub delayed_on_path: u64,
}

/// A factor that wanders around 1, and remembers where it was.
struct Drift {
    deviation: f64,
    memory: f64,
    level: f64,
}

impl Drift {
    fn new(random: &mut Random, least: f64, most: f64) -> Self {
        Self { deviation: random.uniform(least, most), memory: random.uniform(0.3, 0.95), level: 0.0 }
    }

    fn next(&mut self, random: &mut Random) -> f64 {
        self.level = self.memory * self.level + (1.0 - self.memory.powi(2)).sqrt() * random.normal();
        (self.level.clamp(-3.0, 3.0) * self.deviation).exp()
    }
}

/// How a healthy volume varies from second to second.
pub struct Noise {
    median: Drift,
    tail_share: Drift,
    tail_length: Drift,
    rate: Drift,
    /// The chance that a second has a few very slow requests.
    outliers: f64,
}

impl Noise {
    pub fn draw(random: &mut Random) -> Self {
        let mut median = Drift::new(random, 0.01, 0.1);
        if median.deviation > REAL_NOISE_FROM {
            median.deviation *= (median.deviation / REAL_NOISE_FROM).powi(REAL_NOISE_POWER);
            median.memory = median.memory.min(REAL_MEMORY);
        }
        Self {
            median,
            tail_share: Drift::new(random, 0.2, 0.6),
            tail_length: Drift::new(random, 0.05, 0.25),
            rate: Drift::new(random, 0.02, 0.15),
            outliers: random.log_uniform(0.001, 0.02),
        }
    }
}

/// A volume under this second's noise.
struct Second<'a> {
    volume: &'a Volume,
    active: Vec<usize>,
    slowness: f64,
    tail_share: f64,
    tail_factor: f64,
    demand: f64,
}

impl Second<'_> {
    fn service(&self, stream: &Stream, crowding: f64) -> f64 {
        self.volume.drive.service(stream.op, stream.bytes) * stream.slowdown * self.slowness * crowding
    }

    /// Waiting behind others adds to every request alike, so it does not stretch the drive's own tail.
    fn natural_tail(&self, stream: &Stream) -> Tail {
        let extra = self.service(stream, 1.0) * (self.tail_factor - 1.0);
        Tail { share: self.tail_share, stage: Stage::Device, extra }
    }

    fn ordinary(&self, stream: &Stream, path: &Path, crowding: f64) -> Group {
        let service = self.service(stream, crowding);
        let mut means = Stages::from_fn(|stage| path.stages[stage] + stream.extra[stage]);
        means[Stage::Device] += service;
        let at_drive = service + stream.extra[Stage::Device];
        Group { count: 0, means, spread: self.volume.drive.spread, at_drive }
    }

    fn mean(&self, stream: &Stream, path: &Path, crowding: f64) -> f64 {
        let tails = [Some(self.natural_tail(stream)), stream.tail, path.tail];
        let in_tails: f64 = tails.iter().flatten().map(|tail| tail.share * tail.extra).sum();
        self.ordinary(stream, path, crowding).mean() + in_tails
    }

    /// Over all paths.
    fn rate(&self, stream: &Stream, crowding: f64) -> f64 {
        let means = self.active.iter().map(|&path| self.mean(stream, &self.volume.paths[path], crowding));
        let mean = means.sum::<f64>() / self.active.len() as f64 + stream.wait + stream.above;
        match stream.load {
            _ if stream.is_stuck => 0.0,
            Load::Idle => 0.0,
            Load::Open(rate) => (rate * self.demand).min(MOST_IN_FLIGHT / mean),
            Load::Paced(rate) => rate,
            Load::Closed(depth) => depth / mean,
        }
    }

    /// How many times longer the drive takes for having other requests in it.
    fn crowding(&self) -> f64 {
        let mut crowding = 1.0;
        for _ in 0..ROUNDS {
            let inside = |stream| self.rate(stream, crowding) * self.service(stream, crowding);
            let fullness =
                self.volume.streams.iter().map(inside).sum::<f64>() / self.volume.drive.parallelism;
            let next = (1.0 + fullness * fullness).sqrt();
            if next - crowding < 0.002 {
                return next;
            }
            crowding = next;
        }
        crowding
    }

    fn flow(&self, random: &mut Random, index: usize, path_index: usize, crowding: f64) -> Flow {
        let stream = &self.volume.streams[index];
        let path = &self.volume.paths[path_index];
        let rate = self.rate(stream, crowding) / self.active.len() as f64;
        let mut ordinary = self.ordinary(stream, path, crowding);
        let mut flow = Flow { stream: index, path: path_index, groups: Vec::new(), delayed_on_path: 0 };
        let mut ordinary_share = 1.0;
        for (tail, is_at_drive) in
            [(Some(self.natural_tail(stream)), true), (stream.tail, true), (path.tail, false)]
        {
            let Some(tail) = tail else { continue };
            let count = random.poisson(rate * tail.share);
            flow.groups.push(ordinary.delayed(count, tail, is_at_drive));
            ordinary_share -= tail.share;
            if !is_at_drive {
                flow.delayed_on_path = count;
            }
        }
        ordinary.count = if let Load::Closed(_) = stream.load {
            // The depth is fixed, so the time that slow requests took is time in which no others ran.
            let in_tails: f64 = flow.groups.iter().map(|group| group.count as f64 * group.mean()).sum();
            let left = rate * self.mean(stream, path, crowding) - in_tails;
            random.round(left.max(0.0) / ordinary.mean())
        } else if let Load::Paced(_) = stream.load {
            random.round(rate).saturating_sub(flow.groups.iter().map(|group| group.count).sum())
        } else {
            random.poisson(rate * ordinary_share)
        };
        flow.groups.push(ordinary);
        flow
    }
}

/// Paths take requests in turn, so one that is held soon has them all, and the volume does nothing.
pub fn flows(volume: &Volume, noise: &mut Noise, random: &mut Random) -> Vec<Flow> {
    let second = Second {
        volume,
        active: volume.active_paths(),
        slowness: noise.median.next(random),
        tail_share: volume.drive.tail_share * noise.tail_share.next(random),
        tail_factor: 1.0 + (volume.drive.tail_factor - 1.0) * noise.tail_length.next(random),
        demand: noise.rate.next(random),
    };
    if second.active.is_empty() || second.active.iter().any(|&path| volume.paths[path].is_held) {
        return Vec::new();
    }
    let crowding = second.crowding();
    let mut flows = Vec::new();
    for (index, stream) in volume.streams.iter().enumerate() {
        if !stream.is_stuck && !matches!(stream.load, Load::Idle) {
            flows.extend(second.active.iter().map(|&path| second.flow(random, index, path, crowding)));
        }
    }
    if random.chance(noise.outliers)
        && let Some(flow) = flows.first_mut()
        && let Some(&ordinary) = flow.groups.last()
    {
        let extra = (volume.latency() * random.log_uniform(5.0, 100.0)).min(LONGEST_OUTLIER);
        let count = (random.whole(1..=3) as u64).min(ordinary.count.div_ceil(100));
        flow.groups.push(ordinary.delayed(count, Tail { share: 0.0, stage: Stage::Device, extra }, true));
    }
    flows
}
