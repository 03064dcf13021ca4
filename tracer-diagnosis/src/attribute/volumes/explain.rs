//! What volumes add to the findings of the disks under them and of the targets above them.

use nvmelag_core::model::{Cause, Confidence, Nanos, Pressures, VolumeActivity};

use crate::finding::{BackingLayer, Evidence, HostFinding, Shares, Symptom, User, VolumeFact, VolumeSign};
use crate::params::volumes::{BEGINS_WITH_WORK, DURING_WORK, MOST_WORK_KEPT};
use crate::time::TimeSpan;

/// The checks, resyncs and rebuilds of arrays, oldest first.
#[derive(Clone, Default)]
pub struct BackgroundWork(Vec<(VolumeFact, TimeSpan)>);

/// The kernel's own I/O is charged to the root cgroup.
fn may_be_the_kernel(user: &User) -> bool {
    matches!(user, User::Tenant(cgroup) if cgroup.as_str() == Pressures::HOST || cgroup.is_other())
}

impl BackgroundWork {
    pub fn observe(&mut self, volume: &VolumeActivity, period: TimeSpan) {
        let Some(&state) = volume.states.iter().find(|state| state.is_background_work()) else { return };
        let fact = VolumeFact { volume: volume.description.clone(), sign: VolumeSign::State(state) };
        let goes_on = |(known, span): &&mut (VolumeFact, TimeSpan)| {
            known.sign == fact.sign
                && known.volume.volume == fact.volume.volume
                && span.end >= Nanos::SECOND.before(period.start)
        };
        if let Some((_, span)) = self.0.iter_mut().rfind(goes_on) {
            span.end = period.end;
        } else {
            self.0.push((fact, period));
            self.0.drain(..self.0.len().saturating_sub(MOST_WORK_KEPT));
        }
    }

    /// Names the work that was under way on a finding's disk, and blames it where it is the load in the way.
    pub fn explain(&self, finding: &mut HostFinding) {
        let is_on = |fact: &VolumeFact| match finding.backing() {
            Some((backing, _)) => fact.volume.disks.iter().any(|disk| backing.disks.contains(disk)),
            None => fact.volume.disks.contains(&finding.device.namespace),
        };
        let is_during = |span: TimeSpan| {
            span.widened(Nanos::SECOND).overlap(finding.span()) >= finding.length().times(DURING_WORK)
                && span.overlaps(finding.span())
        };
        let Some((fact, span)) = self.0.iter().rfind(|(fact, span)| is_on(fact) && is_during(*span)) else {
            return;
        };
        let is_anothers =
            finding.evidence.iter().filter_map(Evidence::surging_user).any(|user| !may_be_the_kernel(user));
        // A drive can also fail during a rebuild. It then stalls, or is slow from some other time on.
        let is_slow_with_it = matches!(finding.symptom, Symptom::Slower(_) | Symptom::MissedObjective { .. })
            && span.widened(BEGINS_WITH_WORK).start <= finding.start
            && finding.start <= BEGINS_WITH_WORK.after(span.start);
        let is_load = |cause| match cause {
            Cause::Interference | Cause::HostQueueing | Cause::Saturated => true,
            Cause::LocalDevice => is_slow_with_it,
            _ => false,
        };
        let fact = Evidence::Volume(fact.clone());
        if is_anothers || !is_load(finding.cause()) {
            return finding.evidence.push(fact);
        }
        let instead = if finding.is_target { Cause::Target } else { Cause::Volume };
        finding.causes = Shares::replaced(&finding.causes, is_load, (instead, Confidence::Likely));
        finding.evidence.retain(|evidence| {
            !matches!(evidence, Evidence::Surge { .. })
                && !matches!(evidence, Evidence::AffectedUser { party, .. } if may_be_the_kernel(&party.user))
        });
        finding.evidence.insert(0, fact);
    }
}

/// A volume that this host exports is part of its target's incident, which gains the volume's evidence.
/// If the host also uses that target, the incident is that of its path.
pub fn give_to_targets(all: &mut Vec<HostFinding>) {
    let is_of_volume = |each: &HostFinding| {
        each.blamed_volume().is_some()
            && each.device.volumes.first().is_some_and(|own| own.name == each.device.name)
    };
    if !all.iter().any(|each| each.backing().is_some()) {
        return;
    }
    let own: Vec<HostFinding> = all.extract_if(.., |each| is_of_volume(each)).collect();
    for volume in own {
        let is_behind = |served: &&mut HostFinding| {
            let Some((backing, layer)) = served.backing() else { return false };
            let is_on_its_disks =
                |fact: &VolumeFact| fact.volume.disks.iter().all(|disk| backing.disks.contains(disk));
            *layer == BackingLayer::AboveDisks
                && served.span().widened(Nanos::SECOND).overlaps(volume.span())
                && volume.volume_facts().all(is_on_its_disks)
        };
        let mut is_told = false;
        for served in all.iter_mut().filter(is_behind) {
            let new = volume
                .evidence
                .iter()
                .filter(|each| matches!(each, Evidence::Volume(_)) && !served.evidence.contains(each));
            served.evidence.splice(0..0, new.cloned().collect::<Vec<_>>());
            // A pool that stays full after the target's stall is still to be told, and so is an array that
            // loses a member during a mild slowdown.
            is_told |= served.severity >= volume.severity && (served.ongoing || !volume.ongoing);
        }
        if !is_told {
            all.push(volume);
        }
    }
}
