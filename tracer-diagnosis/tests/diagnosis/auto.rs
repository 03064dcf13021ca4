//! What is left of a synthetic interval under `--detail auto`, whose real decisions say when the stage probes run.

use enum_map::EnumMap;
use nvmelag_common::bucket;
use nvmelag_core::guard::sampling::{Need, Sampling};
use nvmelag_core::guard::stall::still_stalled;
use nvmelag_core::model::{Histogram, Interval, Nanos, STALL};
use nvmelag_diagnosis::sources::host::Diagnosis;

pub struct Auto {
    sampling: Sampling,
    /// As the daemon has it.
    diagnosis: Diagnosis,
    /// As on a kernel that does not stamp its bios.
    samples_waits: bool,
    /// For how long the stage probes have been attached, with the interval under way.
    watched: Nanos,
}

/// Leaves what began while the probes were there. The sum of a part is only known from its buckets.
fn keep_within(times: &mut Histogram, watched: Nanos) {
    if times.slowest(1).is_some_and(|slowest| slowest > watched) {
        let (first, mut counts, _) = std::mem::take(times).into_parts();
        counts.truncate(bucket::index(watched.0).saturating_sub(first));
        let sum =
            (first..).zip(&counts).map(|(index, &count)| u128::from(bucket::middle(index) * count)).sum();
        *times = Histogram::new(first, &counts, sum);
    }
}

impl Auto {
    pub fn new(samples_waits: bool) -> Self {
        Self {
            sampling: Sampling::new(samples_waits),
            diagnosis: Diagnosis::default(),
            samples_waits,
            watched: Nanos::ZERO,
        }
    }

    /// Takes out what the probes would not have seen, and says whether they were attached.
    pub fn thin(&mut self, interval: &mut Interval) -> bool {
        let is_attached = self.sampling.wants_stages();
        self.watched = if is_attached { self.watched + interval.length } else { Nanos::ZERO };
        let keep = |times: &mut Histogram| keep_within(times, self.watched);
        for disk in interval.activity.devices.values_mut() {
            let of_queues = disk.queues.values_mut().map(|queue| &mut queue.latency);
            disk.ops
                .values_mut()
                .chain(of_queues)
                .flat_map(|latency| latency.stages.values_mut())
                .for_each(keep);
            keep(&mut disk.wire_round_trip);
            if self.samples_waits {
                let of_tenants = disk.tenants.0.values_mut().flat_map(|tenant| tenant.ops.values_mut());
                disk.waits.values_mut().chain(of_tenants.map(|usage| &mut usage.wait)).for_each(keep);
                disk.waits.retain(|_, waits| !waits.is_empty());
            }
        }
        for request in interval.slowest.iter_mut().filter(|request| request.total_ns > self.watched) {
            (request.stages_ns, request.wire_round_trip_ns) = (EnumMap::default(), None);
        }
        if !is_attached {
            interval.activity.rdma.clear();
        }
        is_attached
    }

    /// Takes the interval that has been thinned.
    pub fn decide(&mut self, interval: &Interval) {
        self.diagnosis.observe(interval);
        self.sampling.observe(interval);
        let mut waiting = interval.activity.devices.values().filter_map(|disk| disk.oldest);
        if waiting.any(|oldest| oldest.age >= still_stalled(STALL))
            || self.diagnosis.is_troubled(self.samples_waits)
        {
            self.sampling.need(Need::Trouble);
        }
    }
}
