//! Trouble in dm and md layers: requests that wait or are slow there, and states in which they fail.
//!
//! The kernel gives only sums for a volume, so it has no histogram, stages or tenants as a disk has. `slowdown`
//! judges its means, and `explain` tells the findings of disks and targets what their volumes were doing.

mod explain;
mod slowdown;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use nvmelag_core::model::{
    Cause, Confidence, Device, Interval, Nanos, Reason, STALL, Severity, VolumeActivity, VolumeDescription,
    VolumeStack, VolumeState,
};

use self::explain::BackgroundWork;
use self::slowdown::Latency;
use crate::finding::{CauseShare, Evidence, HostFinding, Symptom, VolumeFact, VolumeSign};
use crate::params::volumes::{FORGOTTEN_AFTER, STALL_OVER_AFTER};
use crate::time::TimeSpan;

/// A finding about `volume`. To the rest of diagnosis, a volume is a device.
fn finding(volume: &VolumeDescription, span: TimeSpan, symptom: Symptom, cause: CauseShare) -> HostFinding {
    let device = Device {
        mounts: volume.mounts.clone(),
        volumes: vec![volume.volume.clone()],
        ..Device::named(&volume.volume.name)
    };
    HostFinding::new(Arc::new(device), (span.start, span.end), symptom, vec![cause])
}

fn state_fact<'a>(volume: &'a VolumeActivity, stack: &VolumeStack<'a>) -> Option<VolumeFact> {
    let (owner, state) = stack.worst_state(volume)?;
    Some(VolumeFact { volume: owner.description.clone(), sign: VolumeSign::State(state) })
}

/// What is remembered of one volume.
#[derive(Clone, Default)]
struct Followed {
    description: Arc<VolumeDescription>,
    seen: Timestamp,
    /// It has been seen with all its members.
    was_whole: bool,
    latency: Latency,
    stall: Option<HostFinding>,
    fault: Option<HostFinding>,
}

impl Followed {
    fn note_stall<'a>(&mut self, volume: &'a VolumeActivity, stack: &VolumeStack<'a>, now: Timestamp) {
        let Some(age) = volume.longest_wait.filter(|&age| age >= STALL) else { return };
        let earlier = self.stall.take();
        let start = earlier.as_ref().map_or(age.before(now), |stall| stall.start);
        let symptom = match earlier.as_ref().map(|stall| &stall.symptom) {
            Some(known @ Symptom::Stall { longest, .. }) if *longest > age => known.clone(),
            _ => Symptom::Stall {
                longest: age,
                op: None,
                is_unfinished: volume.holds_io || volume.ops.is_empty(),
            },
        };
        // The state may be gone by the time that the last request is counted.
        let known = earlier.as_ref().and_then(|stall| stall.volume_facts().next());
        let known = known.filter(|fact| fact.sign != VolumeSign::Stuck).cloned();
        let fact = known.or_else(|| state_fact(volume, stack));
        let is_proven =
            volume.holds_io || earlier.is_some_and(|stall| stall.causes[0].confidence == Confidence::Proven);
        let cause =
            CauseShare::whole(Cause::Volume, if is_proven { Confidence::Proven } else { Confidence::Likely });
        let fact = fact.unwrap_or(VolumeFact { volume: volume.description.clone(), sign: VolumeSign::Stuck });
        let span = TimeSpan { start, end: now };
        self.stall = Some(HostFinding {
            evidence: vec![Evidence::Volume(fact)],
            // How many waited is unknown, but one did all the time.
            lost_time: span.length().seconds(),
            ..finding(&volume.description, span, symptom, cause)
        });
    }

    /// A pool that fails writes, or an array that has lost a member. One that lacked it from the start may be
    /// meant to, and a pool may be opened read-only.
    fn note_fault(&mut self, volume: &VolumeActivity, period: TimeSpan) {
        let Some(state) = volume.state() else { return };
        let is_fault = match state {
            _ if volume.description.kind.as_deref() == Some(VolumeDescription::THIN) => false,
            VolumeState::Degraded | VolumeState::Rebuilding | VolumeState::ReadOnly => self.was_whole,
            _ => state > VolumeState::Suspended,
        };
        self.was_whole |= state < VolumeState::Degraded;
        if !is_fault {
            return;
        }
        let fault = self.fault.get_or_insert_with(|| {
            let fact = VolumeFact { volume: volume.description.clone(), sign: VolumeSign::State(state) };
            let cause = CauseShare::whole(Cause::Volume, Confidence::Proven);
            HostFinding {
                severity: Severity::Warning,
                evidence: vec![Evidence::Volume(fact.clone())],
                ..finding(&volume.description, period, Symptom::Volume(fact), cause)
            }
        });
        fault.end = period.end;
    }

    /// Since when it has had trouble that is worth a warning. A stall has an event of its own.
    fn warning_since(&self) -> Option<Timestamp> {
        self.fault.as_ref().map(|fault| fault.start).or_else(|| self.latency.warning_since())
    }
}

/// Follows every volume of a host.
#[derive(Clone, Default)]
pub struct Volumes {
    followed: BTreeMap<String, Followed>,
    work: BackgroundWork,
    now: Timestamp,
}

impl Volumes {
    /// Adds the findings that are over to `ended`. Gives the volumes whose warning has ended.
    pub fn observe(
        &mut self,
        interval: &Interval,
        period: TimeSpan,
        ended: &mut Vec<HostFinding>,
    ) -> Vec<(String, Reason)> {
        let now = period.end;
        self.now = now;
        let stack = VolumeStack::of(&interval.activity);
        for volume in interval.activity.each_volume() {
            let followed = self.followed.entry(volume.description.volume.name.clone()).or_default();
            // The kernel gives a volume's number to the next one.
            if followed.description.volume != volume.description.volume {
                followed.was_whole = false;
                followed.latency.forget_normal();
            }
            (followed.description, followed.seen) = (volume.description.clone(), now);
            followed.note_stall(volume, &stack, now);
            followed.note_fault(volume, period);
            followed.latency.observe(volume, &stack, period);
            self.work.observe(volume, period);
        }
        let mut ends = Vec::new();
        for (name, followed) in &mut self.followed {
            let had_warning = followed.warning_since().is_some();
            ended.extend(followed.stall.take_if(|stall| Nanos::between(stall.end, now) > STALL_OVER_AFTER));
            ended.extend(followed.fault.take_if(|fault| fault.end < now));
            let (slowdown, reason) = followed.latency.take_ended(&followed.description, now).unzip();
            ended.extend(slowdown.flatten());
            if had_warning && followed.warning_since().is_none() {
                ends.push((name.clone(), reason.unwrap_or(Reason::Recovered)));
            }
        }
        self.followed.retain(|_, followed| Nanos::between(followed.seen, now) < FORGOTTEN_AFTER);
        ends
    }

    /// The volumes that are worth a warning, each with the start of its trouble.
    pub fn warnings(&self) -> impl Iterator<Item = (&str, Timestamp)> {
        self.followed.iter().filter_map(|(name, followed)| Some((&**name, followed.warning_since()?)))
    }

    /// Adds the findings that have not ended to `all`, and then explains the others by their volumes.
    pub fn complete(&self, all: &mut Vec<HostFinding>) {
        for followed in self.followed.values() {
            let open = followed.stall.iter().chain(&followed.fault);
            all.extend(open.map(|each| HostFinding { ongoing: each.end == self.now, ..each.clone() }));
            all.extend(followed.latency.ongoing(&followed.description, self.now));
        }
        all.iter_mut().for_each(|each| self.work.explain(each));
        explain::give_to_targets(all);
    }
}
