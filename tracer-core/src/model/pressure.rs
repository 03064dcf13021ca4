//! What each tenant waited for, from the kernel's pressure stall information (PSI) and `cpu.stat`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

use super::{Cgroup, Merge, Nanos, Tenant};
use crate::order::{IntoOrdered, OrderBy};

/// A tenant that waits for I/O for this share of the time has calls that are worth timing.
const HIGH_IO_PRESSURE: f64 = 0.25;
/// A reading over less time than this is mostly chance.
const SHORTEST_READING: Nanos = Nanos::millis(500);

/// What a tenant can wait for. The plain three count while any of its tasks waits, which is PSI's `some`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Resource {
    Io,
    Cpu,
    Memory,
    /// While none of its tasks runs, which is PSI's `full`. Tasks that only wait for each other do not count.
    CpuFull,
    /// While its own `cpu.max` stops it. This is summed over CPUs, so it can exceed the time that has passed.
    CpuLimit,
}

/// The waits of one tenant.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pressure {
    /// `None` if nothing better than its path is known.
    pub tenant: Option<Arc<Tenant>>,
    /// The time that `waits` cover. Tenants are read in turn, so it need not be the interval's length.
    pub observed: Nanos,
    /// One that the kernel does not count is missing.
    pub waits: BTreeMap<Resource, Nanos>,
}

impl Pressure {
    /// The share of the observed time, from 0 to 1.
    pub fn ratio(&self, resource: Resource) -> Option<f64> {
        Some(self.waits.get(&resource)?.share_of(self.observed).min(1.0))
    }

    pub fn longest_wait(&self) -> Nanos {
        self.waits.values().copied().max().unwrap_or_default()
    }
}

impl Merge for Pressure {
    fn merge_from(&mut self, later: &Self) {
        self.tenant = later.tenant.clone().or(self.tenant.take());
        self.observed.merge_from(&later.observed);
        self.waits.merge_from(&later.waits);
    }
}

/// The tenants that waited. `/` is the whole host. It is empty if pressure was not read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pressures(pub BTreeMap<Cgroup, Pressure>);

impl Pressures {
    /// The most that a sum keeps.
    pub const MOST: usize = 256;
    pub const HOST: &str = "/";

    /// Keeps the host, and the `most` tenants that `weight` puts first.
    pub fn keep_greatest<W: Ord>(&mut self, most: usize, weight: impl Fn(&Cgroup, &Pressure) -> W) {
        if self.0.len() > most {
            let mut all: Vec<_> = std::mem::take(&mut self.0).into_iter().collect();
            all.order_by_key(|(cgroup, each)| (cgroup.as_str() != Self::HOST, Reverse(weight(cgroup, each))));
            self.0 = all.into_iter().take(most + 1).into_map();
        }
    }

    /// Whether some tenant spent much of its time waiting for I/O.
    pub fn has_io_pressure(&self) -> bool {
        let mut readings = self.0.values().filter(|each| each.observed >= SHORTEST_READING);
        readings.any(|each| each.ratio(Resource::Io) >= Some(HIGH_IO_PRESSURE))
    }
}

impl Merge for Pressures {
    fn merge_from(&mut self, later: &Self) {
        self.0.merge_from(&later.0);
        // One second of a newcomer never outweighs an hour of the others, so the latest stay.
        self.keep_greatest(Self::MOST, |cgroup, each| (later.0.contains_key(cgroup), each.longest_wait()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second(path: &str, resource: Resource, millis: u64) -> Pressures {
        let waits = [(resource, Nanos::millis(millis))].into();
        Pressures([(Cgroup::new(path), Pressure { tenant: None, observed: Nanos::SECOND, waits })].into())
    }

    #[test]
    fn only_a_long_wait_for_io_is_io_pressure() {
        let waits = [(Resource::Io, 600), (Resource::Io, 50), (Resource::Cpu, 900)];
        let found = waits.map(|(resource, millis)| second("/a", resource, millis).has_io_pressure());
        assert_eq!(found, [true, false, false]);
    }

    #[test]
    fn a_sum_of_many_tenants_keeps_the_host_the_greatest_and_the_latest() {
        let mut sum = second("/", Resource::Io, 0);
        sum.merge_from(&second("/great", Resource::Io, 900));
        (0..1000).for_each(|job| sum.merge_from(&second(&format!("/job{job}"), Resource::Io, 5)));
        assert_eq!(sum.0.len(), Pressures::MOST + 1);
        assert!(["/", "/great", "/job999"].iter().all(|path| sum.0.contains_key(&Cgroup::new(path))));
    }
}
