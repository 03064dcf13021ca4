//! What each tenant waited for, in the shape of its JSON. These names are a promise to users' scripts.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::model::{Cgroup, Nanos, Pressure, Pressures, Resource};
use crate::order::OrderBy;

/// A tenant is short of CPU if none of its tasks ran, while some could have, for this share of the time.
/// Two equal jobs on one CPU have a half.
const SHORT_OF_CPU: f64 = 0.4;
/// A limit or a lack of memory is told from this share on, since a healthy job has neither.
const HELD_BACK: f64 = 0.2;
/// A shortage is told only if it was seen for this long, and for this share of the report's time.
const LEAST_OBSERVED: Nanos = Nanos::secs(2);
const LEAST_OBSERVED_SHARE: f64 = 0.1;

/// What held a tenant back, other than storage.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shortage {
    /// Its own `cpu.max`.
    CpuLimit,
    /// Other tenants, or the limit of a cgroup above it.
    Cpu,
    Memory,
}

impl Shortage {
    /// A lack of memory comes first, since it causes waits for I/O and for CPU.
    fn of(pressure: &Pressure) -> Option<Self> {
        let ratio = |resource| pressure.ratio(resource).unwrap_or(0.0);
        let cpu = ratio(Resource::Cpu);
        if ratio(Resource::Memory) >= HELD_BACK {
            Some(Self::Memory)
        } else if cpu <= ratio(Resource::Io) {
            None
        } else if ratio(Resource::CpuLimit).min(cpu) >= HELD_BACK {
            Some(Self::CpuLimit)
        } else {
            (ratio(Resource::CpuFull) >= SHORT_OF_CPU).then_some(Self::Cpu)
        }
    }
}

/// One tenant. Each ratio is the share of `observed_seconds` in which some task of it waited.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApplicationReport {
    pub cgroup: Cgroup,
    pub name: String,
    pub observed_seconds: f64,
    pub io_wait_ratio: Option<f64>,
    pub cpu_wait_ratio: Option<f64>,
    pub memory_wait_ratio: Option<f64>,
    /// For its own `cpu.max`.
    pub cpu_throttled_ratio: Option<f64>,
    pub short_of: Option<Shortage>,
    /// `None` if none of its calls were timed.
    #[serde(skip_deserializing)]
    pub calls: Option<super::CallSummaries>,
}

impl ApplicationReport {
    /// Those that waited longest first. `length` is the time that the report covers.
    pub fn all(pressures: &Pressures, length: Nanos) -> Vec<Self> {
        let mut all: Vec<_> = pressures.0.iter().collect();
        all.order_by_key(|(_, pressure)| Reverse(pressure.longest_wait()));
        let least = LEAST_OBSERVED.max(length.times(LEAST_OBSERVED_SHARE));
        let each = all.into_iter().map(|(cgroup, pressure)| Self {
            cgroup: cgroup.clone(),
            name: pressure.tenant.as_ref().map_or(cgroup.as_str(), |tenant| &tenant.name).to_owned(),
            observed_seconds: pressure.observed.seconds(),
            io_wait_ratio: pressure.ratio(Resource::Io),
            cpu_wait_ratio: pressure.ratio(Resource::Cpu),
            memory_wait_ratio: pressure.ratio(Resource::Memory),
            cpu_throttled_ratio: pressure.ratio(Resource::CpuLimit),
            short_of: Shortage::of(pressure)
                .filter(|_| pressure.observed >= least && cgroup.as_str() != Pressures::HOST),
            calls: None,
        });
        each.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Resource::{Cpu, CpuFull, CpuLimit, Io, Memory};

    /// Of a synthetic tenant that waited for so many percent of ten seconds, in a report of `seconds`.
    fn short_of(percents: &[(Resource, u64)], seconds: u64) -> Option<Shortage> {
        let waits = percents.iter().map(|&(resource, percent)| (resource, Nanos::millis(100 * percent)));
        let pressure = Pressure { tenant: None, observed: Nanos::secs(10), waits: waits.collect() };
        ApplicationReport::all(&Pressures([(Cgroup::new("/a"), pressure)].into()), Nanos::secs(seconds))[0]
            .short_of
    }

    #[test]
    fn a_limit_other_tenants_and_memory_are_told_apart() {
        assert_eq!(
            short_of(&[(Cpu, 80), (CpuFull, 80), (CpuLimit, 80), (Io, 5)], 10),
            Some(Shortage::CpuLimit)
        );
        assert_eq!(short_of(&[(Cpu, 80), (CpuFull, 70), (Io, 5)], 10), Some(Shortage::Cpu));
        assert_eq!(short_of(&[(Memory, 50), (Io, 60)], 10), Some(Shortage::Memory));
    }

    #[test]
    fn a_build_a_job_that_waits_for_storage_and_a_moment_of_a_long_report_are_short_of_nothing() {
        assert_eq!(short_of(&[(Cpu, 95), (CpuFull, 3)], 10), None);
        assert_eq!(short_of(&[(Cpu, 30), (CpuLimit, 30), (Io, 65)], 10), None);
        assert_eq!(short_of(&[(Cpu, 80), (CpuFull, 70)], 1800), None);
    }
}
