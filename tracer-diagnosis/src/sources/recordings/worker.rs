//! A target's nvmet-tcp worker that waited for a CPU. That wait lies before and after its service time.

use std::collections::BTreeMap;

use nvmelag_core::model::{Cpu, Merge, WorkerWait};

use super::track::{EpochSpan, Track};
use crate::finding::{Change, TargetSignal};
use crate::params::attribute::{ENOUGH, WORKER_WAIT_RISE};
use crate::params::recordings::USUAL_SECONDS;

/// The waits of the CPU whose workers waited longest in each interval.
#[derive(Clone, Copy, Default)]
pub struct WorstWait {
    wait: WorkerWait,
    /// The longest wait of one interval, and its CPU.
    longest: Option<(u64, Cpu)>,
}

impl WorstWait {
    pub fn of(workers: &BTreeMap<Cpu, WorkerWait>) -> Option<Self> {
        let (&cpu, &wait) = workers.iter().max_by_key(|(_, wait)| wait.wait_ns)?;
        Some(Self { wait, longest: Some((wait.wait_ns.0, cpu)) })
    }
}

impl Merge for WorstWait {
    fn merge_from(&mut self, later: &Self) {
        self.wait.merge_from(&later.wait);
        self.longest = self.longest.max(later.longest);
    }
}

/// If the wait during `span` rose enough to account for `lost`: the seconds lost by one request at a time.
pub fn signal(track: &Track<WorstWait>, span: EpochSpan, lost: f64) -> Option<TargetSignal> {
    let WorstWait { wait, longest } = track.sum(span);
    let mut calm = track.sum(EpochSpan { start: span.start - USUAL_SECONDS, end: span.start });
    calm.merge_from(&track.sum(EpochSpan { start: span.end, end: span.end + USUAL_SECONDS }));
    let usual = calm.longest.map(|_| calm.wait.mean())?;
    let explains =
        wait.mean() >= usual.times(WORKER_WAIT_RISE) && wait.beyond(usual).seconds() >= ENOUGH * lost;
    let mean = Change { value: wait.mean(), normal: Some(usual) };
    explains.then_some(TargetSignal::WorkerWait { cpu: longest?.1, mean })
}

#[cfg(test)]
mod tests {
    use nvmelag_core::model::Nanos;

    use super::*;

    /// The CPU that is blamed for 4.5 s lost in five seconds, given the milliseconds waited in each second.
    fn blamed(calm: u64, troubled: u64) -> Option<Cpu> {
        let mut track = Track::default();
        for second in 0..20 {
            let millis = if (10..15).contains(&second) { troubled } else { calm };
            let wait = |millis| WorkerWait { wait_ns: Nanos::millis(millis), runs: 100 };
            let worst = WorstWait::of(&[(Cpu(0), wait(1)), (Cpu(2), wait(millis))].into()).unwrap();
            track.push(EpochSpan { start: second.into(), end: f64::from(second + 1) }, worst, 0.0);
        }
        match signal(&track, EpochSpan { start: 10.0, end: 15.0 }, 4.5)? {
            TargetSignal::WorkerWait { cpu, .. } => Some(cpu),
            _ => None,
        }
    }

    #[test]
    fn a_targets_worker_is_blamed_only_if_its_wait_rose_by_most_of_the_lost_time() {
        assert_eq!([blamed(5, 900), blamed(5, 200), blamed(800, 900)], [Some(Cpu(2)), None, None]);
    }
}
