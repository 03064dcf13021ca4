//! Whether a volume adds more time than it should, judged by its means.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use nvmelag_core::model::{
    AWAIT_RECOVERY, Cause, Confidence, Merge, Nanos, Op, Reason, Severity, VolumeActivity, VolumeDescription,
    VolumeIo, VolumeStack,
};

use super::{finding, state_fact};
use crate::finding::{CauseShare, Change, Evidence, HostFinding, Symptom, VolumeFact, VolumeSign};
use crate::measure::is_full;
use crate::params::volumes::{
    AFTER_HOLD, AS_MUCH, BELOW_SHARE, BUSY_DEPTH, BUSY_WORK, BYTES_PER_REQUEST, IDLE_AFTER, LEARNED_OVER,
    LEAST_INTERVALS, LEAST_LOST, LEAST_NORMAL, LEAST_SATURATED, MORE_WORK, NEVER_NORMAL, NEW_NORMAL_AFTER,
    SLOWER, WARNINGS,
};
use crate::time::TimeSpan;

/// Requests a second, with large ones counting as several.
fn work(io: VolumeIo, length: Nanos) -> f64 {
    (io.count as f64 + io.bytes as f64 / BYTES_PER_REQUEST) / length.seconds()
}

/// What one operation is like when the volume is well. Each figure is an average of logarithms.
#[derive(Clone, Default)]
struct Normal {
    intervals: u32,
    mean: f64,
    size: f64,
    work: f64,
}

/// An empty flush has no size.
fn size(io: VolumeIo) -> f64 {
    (io.bytes as f64 / io.count as f64).max(4096.0)
}

impl Normal {
    fn learn(&mut self, io: VolumeIo, mean: Nanos, work: f64) {
        self.intervals = (self.intervals + 1).min(LEARNED_OVER);
        let figures = [
            (&mut self.mean, mean.max(LEAST_NORMAL).0 as f64),
            (&mut self.size, size(io)),
            (&mut self.work, work),
        ];
        for (average, value) in figures {
            *average += (value.ln() - *average) / f64::from(self.intervals);
        }
    }

    /// The mean for requests of this size. `None` until something has been learned.
    fn mean_for(&self, io: VolumeIo) -> Option<Nanos> {
        let larger = (size(io) / self.size.exp()).max(1.0);
        (self.intervals >= LEAST_INTERVALS).then(|| Nanos((self.mean.exp() * larger).round() as u64))
    }
}

/// The slow intervals of one operation.
#[derive(Clone, Default)]
struct SlowIo {
    intervals: u32,
    length: Nanos,
    io: VolumeIo,
    own: Nanos,
    /// The time that the same requests should have taken.
    expected: Nanos,
    has_normal: bool,
}

impl SlowIo {
    fn each(&self, sum: Nanos) -> Nanos {
        Nanos(sum.0 / self.io.count.max(1))
    }

    fn deserves_warning(&self) -> bool {
        let ratio = self.io.time.share_of(self.expected);
        WARNINGS.iter().any(|&(times, own, lasting)| {
            ratio >= times && self.each(self.own) >= own && self.length >= lasting
        })
    }
}

#[derive(Clone)]
struct Slowdown {
    span: TimeSpan,
    /// By whether the volume was saturated, and by operation.
    slow: BTreeMap<(bool, Op), SlowIo>,
    /// The intervals since the last slow one in which the same operation was quick.
    quick: u32,
    is_warning: bool,
    state: Option<VolumeFact>,
}

impl Slowdown {
    /// `None` while it has been too short to tell.
    fn describe(&self, volume: &Arc<VolumeDescription>) -> Option<HostFinding> {
        let is_enough = |&(&(is_saturated, _), slow): &(&(bool, Op), &SlowIo)| {
            slow.intervals >= if is_saturated { LEAST_SATURATED } else { LEAST_INTERVALS }
        };
        let weight =
            |(key, slow): &(&(bool, Op), &SlowIo)| (!key.0 && slow.deserves_warning(), slow.length, slow.own);
        let (&(is_saturated, op), slow) = self.slow.iter().filter(is_enough).max_by_key(weight)?;
        let mean = Change {
            value: slow.each(slow.io.time),
            normal: slow.has_normal.then(|| slow.each(slow.expected)),
        };
        let fact = VolumeFact {
            volume: volume.clone(),
            sign: VolumeSign::Slower { op, mean, own: slow.each(slow.own) },
        };
        let mut evidence: Vec<_> =
            [fact.clone()].into_iter().chain(self.state.clone()).map(Evidence::Volume).collect();
        if is_saturated {
            evidence.push(Evidence::Saturation {
                requests_per_second: slow.io.count as f64 / slow.length.seconds(),
                bytes_per_second: slow.io.bytes as f64 / slow.length.seconds(),
                depth: Change { value: slow.io.time.share_of(slow.length), normal: None },
            });
        }
        // The volume's own time is what is left of one mean after another.
        let cause = CauseShare::whole(
            if is_saturated { Cause::Saturated } else { Cause::Volume },
            Confidence::Likely,
        );
        Some(HostFinding {
            severity: if self.is_warning { Severity::Warning } else { Severity::Info },
            evidence,
            lost_time: self.slow.values().map(|each| (each.io.time - each.expected).seconds()).sum(),
            ..finding(volume, self.span, Symptom::Volume(fact), cause)
        })
    }
}

/// One volume's normal, and its slowdown if it has one.
#[derive(Clone, Default)]
pub struct Latency {
    normals: BTreeMap<Op, Normal>,
    slowdown: Option<Slowdown>,
    /// When it last had a stall, or something below it may have held its requests.
    held: Option<Timestamp>,
}

impl Latency {
    pub fn forget_normal(&mut self) {
        self.normals.clear();
    }

    pub fn observe<'a>(&mut self, volume: &'a VolumeActivity, stack: &VolumeStack<'a>, period: TimeSpan) {
        if volume.holds_io || volume.longest_wait.is_some() || stack.may_be_held_below(volume) {
            self.held = Some(period.end);
        }
        if self.held.is_some_and(|held| Nanos::between(held, period.end) <= AFTER_HOLD) {
            return;
        }
        let (length, all) = (period.length(), volume.total());
        let can_be_own = volume.description.can_delay()
            && !stack.disks(volume).any(|disk| is_full(&disk.device, disk.peak_queue_depth));
        let work = work(all, length);
        for op in [Op::Read, Op::Write] {
            let Some(&io) = volume.ops.get(&op) else { continue };
            let Some((mean, below)) = io.mean().zip(stack.mean_below(volume, op)) else { continue };
            let normal = self.normals.entry(op).or_default();
            let usual = normal.mean_for(io);
            let own = mean - below;
            let expected = usual.unwrap_or(below.max(LEAST_NORMAL));
            let is_slow = can_be_own
                && if usual.is_some() { mean >= expected.times(SLOWER) } else { own >= NEVER_NORMAL }
                && io.time - expected.times(io.count as f64) >= LEAST_LOST
                && below <= mean.times(BELOW_SHARE)
                && stack.slow_time_below(volume, mean.times(BELOW_SHARE)) <= io.time.times(BELOW_SHARE);
            // A slower layer gets less done. One that gets as much done with a queue has been asked for more.
            let done = if usual.is_some() { work / normal.work.exp() } else { 1.0 };
            let is_saturated = all.time.share_of(length) >= BUSY_DEPTH
                && (done >= MORE_WORK || done >= AS_MUCH && work >= BUSY_WORK);
            if !is_slow {
                normal.learn(io, mean, work);
                let was_slow = |slowdown: &&mut Slowdown| slowdown.slow.keys().any(|key| key.1 == op);
                self.slowdown.iter_mut().filter(was_slow).for_each(|slowdown| slowdown.quick += 1);
            } else if usual.is_some() || !is_saturated {
                let new = Slowdown {
                    span: period,
                    slow: BTreeMap::new(),
                    quick: 0,
                    is_warning: false,
                    state: None,
                };
                let slowdown = self.slowdown.get_or_insert(new);
                (slowdown.span.end, slowdown.quick) = (period.end, 0);
                slowdown.state = slowdown.state.take().or_else(|| state_fact(volume, stack));
                let slow = slowdown.slow.entry((is_saturated, op)).or_default();
                slow.intervals += 1;
                slow.length.merge_from(&length);
                slow.io.merge_from(&io);
                slow.own.merge_from(&own.times(io.count as f64));
                slow.expected.merge_from(&expected.times(io.count as f64));
                slow.has_normal = usual.is_some();
                slowdown.is_warning |= !is_saturated && slow.deserves_warning();
            }
        }
    }

    /// The slowdown that is over, which may have been too short to be a finding, and why it is.
    pub fn take_ended(
        &mut self,
        volume: &Arc<VolumeDescription>,
        now: Timestamp,
    ) -> Option<(Option<HostFinding>, Reason)> {
        let slowdown = self.slowdown.as_ref()?;
        let unseen = Nanos::between(slowdown.span.end, now);
        let reason = if slowdown.quick >= LEAST_INTERVALS {
            Reason::Recovered
        } else if unseen >= if slowdown.is_warning { AWAIT_RECOVERY } else { IDLE_AFTER } {
            Reason::Idle
        } else if slowdown.span.length() >= NEW_NORMAL_AFTER {
            for (&(_, op), slow) in &slowdown.slow {
                let mut normal = Normal::default();
                (0..LEARNED_OVER)
                    .for_each(|_| normal.learn(slow.io, slow.each(slow.io.time), work(slow.io, slow.length)));
                self.normals.insert(op, normal);
            }
            Reason::NewNormal
        } else {
            return None;
        };
        let found = self.slowdown.take()?.describe(volume);
        Some((found.map(|each| HostFinding { is_idle: reason == Reason::Idle, ..each }), reason))
    }

    pub fn ongoing(&self, volume: &Arc<VolumeDescription>, now: Timestamp) -> Option<HostFinding> {
        let found = self.slowdown.as_ref()?.describe(volume)?;
        Some(HostFinding { ongoing: true, is_idle: Nanos::between(found.end, now) >= IDLE_AFTER, ..found })
    }

    pub fn warning_since(&self) -> Option<Timestamp> {
        self.slowdown.as_ref().filter(|slowdown| slowdown.is_warning).map(|slowdown| slowdown.span.start)
    }
}
