//! What is asked of a series, and how much slower a change of that may make it.
//!
//! Neither the rate nor the depth is the load. When a device slows, a program that keeps a fixed depth
//! gets a lower rate, and one that keeps a fixed rate gets a greater depth. Only when the two move the
//! same way has the demand changed.

use nvmelag_core::model::Op;

use crate::measure::work;
use crate::params::baseline::{IDLE_DEPTH, LIKE, LIKE_MIX, MOST_FOR_DEMAND, UNFAMILIAR};

/// All are natural logarithms.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Load {
    /// Requests a second.
    pub rate: f64,
    /// Mean requests in flight.
    pub depth: f64,
    /// Bytes a request.
    pub size: f64,
    /// The work a second of the device's other series, and one byte more.
    pub others: f64,
}

/// How a load differs from a known one. Each part is zero if it is the same.
#[derive(Clone, Copy, Debug)]
pub struct LoadChange {
    demand: f64,
    size: f64,
    mix: f64,
    is_from_idle: bool,
}

/// The smaller of two changes if they go the same way, and otherwise zero.
fn common_part(a: f64, b: f64) -> f64 {
    a.min(b).max(0.0) + a.max(b).min(0.0)
}

/// `value`, brought closer to zero by up to `noise`.
fn beyond(value: f64, noise: f64) -> f64 {
    value - value.clamp(-noise, noise)
}

impl Load {
    pub fn work_per_request(&self) -> f64 {
        work(Op::Read, 1, self.size.exp())
    }

    fn all_work(&self) -> f64 {
        self.others.exp() + self.work_per_request() * self.rate.exp()
    }

    /// The share of the device's work that was for other series.
    pub fn others_share(&self) -> f64 {
        self.others.exp() / self.all_work()
    }

    /// A slower device gets less of everything done, or only less of what keeps a fixed depth. So the mix
    /// has changed only if the others' work has, both as an amount and as a share.
    fn mix_against(&self, known: &Self) -> f64 {
        let amount = (self.others.exp() - known.others.exp()) / self.all_work().max(known.all_work());
        common_part(amount, self.others_share() - known.others_share())
    }

    /// `count` is the number of requests behind this load: a few arrive unevenly by chance alone.
    pub fn against(&self, known: &Self, count: u64) -> LoadChange {
        let chance = 1.0 / (count.max(1) as f64).sqrt();
        let demand = common_part(self.rate - known.rate, self.depth - known.depth);
        LoadChange {
            demand: beyond(demand, 2.0 * chance),
            size: beyond(self.size - known.size, chance),
            mix: beyond(self.mix_against(known), chance),
            is_from_idle: known.depth.exp() < IDLE_DEPTH,
        }
    }
}

impl LoadChange {
    /// Up to 1 for like load.
    pub fn distance(self) -> f64 {
        (self.demand.abs() / LIKE).max(self.size.abs() / LIKE).max(self.mix.abs() / LIKE_MIX)
    }

    pub fn is_like(self) -> bool {
        self.distance() <= 1.0
    }

    /// Whether the requests and the mix are alike, at whatever rate.
    pub fn is_like_but_for_demand(self) -> bool {
        Self { demand: 0.0, ..self }.is_like()
    }

    /// Whether the device's other series have taken a clearly larger part of its work.
    pub fn has_more_other_io(self) -> bool {
        self.mix > LIKE_MIX
    }

    /// Whether clearly more was asked of the series, and more was done.
    pub fn is_more_demand(self) -> bool {
        self.demand > LIKE / 2.0
    }

    /// The logarithm of the rise in latency that this change excuses. Until a device is past its knee,
    /// latency grows no faster than throughput, and never faster than the size of a request.
    pub fn allowance(self) -> f64 {
        // Less other work is no reason to be slower.
        let unfamiliar = if (Self { mix: self.mix.max(0.0), ..self }).is_like() { 0.0 } else { UNFAMILIAR };
        let most = if self.is_from_idle { f64::INFINITY } else { MOST_FOR_DEMAND };
        self.demand.clamp(0.0, most) + self.size.max(0.0) + unfamiliar
    }
}
