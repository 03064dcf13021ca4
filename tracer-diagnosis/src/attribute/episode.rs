//! Turns an episode into a finding.
//!
//! The stages divide the lost time by measurement. Each cause's rule then offers a hypothesis, without
//! knowing of the others, and contrary evidence lowers it. What none explains goes to the stage's own cause.

use nvmelag_core::model::{Cause, Confidence, Device, Stage, Transport};
use strum::IntoEnumIterator;

use super::case::Case;
use super::causes::properties;
use super::hypothesis::Attribution;
use super::{acknowledgements, contrary, fabric, hardware, neighbours, remainder, saturation, symptom};
use crate::detect::{Episode, Tracker, errors};
use crate::finding::{BackingLayer, Evidence, HealthyPeers, HostFinding, SideVerdict};
use crate::params::attribute::{NOTABLE_STAGE, SECONDS_PER_ERROR, TAIL_SHARE};
use crate::time::TimeSpan;
use crate::topology::Delay;

/// The cause of time that was lost in a stage of this host. The device stage has none.
pub fn cause_in(stage: Stage) -> Option<Cause> {
    match stage {
        Stage::Submit => Some(Cause::HostQueueing),
        Stage::Driver => Some(Cause::HostDriver),
        Stage::Device => None,
        Stage::Completion => Some(Cause::HostCompletion),
    }
}

/// The cause of time in the device stage that nothing else explains.
pub fn beyond_the_driver(device: &Device) -> (Cause, Confidence) {
    if device.transport.is_fabric() {
        (Cause::FabricOrTarget, Confidence::Possible)
    } else if device.transport == Transport::Other && device.nqn.is_some() {
        // NVMe over a transport that this release does not know.
        (Cause::Unknown, Confidence::Possible)
    } else {
        (Cause::LocalDevice, Confidence::Likely)
    }
}

/// The wait and the stages that took a notable share of the time.
fn stage_evidence(case: &Case) -> Vec<Evidence> {
    let (against, window) = (&case.against, case.against.window);
    if !case.has_stages() || !against.is_slow() || window.has_lost_its_path() || window.is_target {
        return Vec::new();
    }
    let waited = case.wait.map_or(0.0, |wait| wait.seconds / case.lost.values().sum::<f64>());
    let mut shares = case.shares();
    shares[Stage::Submit] -= waited;
    let stages = shares.into_iter().filter(|&(_, share)| share >= NOTABLE_STAGE);
    let stages =
        stages.map(|(stage, share)| Evidence::Stage { stage, mean: against.stage_mean(stage), share });
    case.wait
        .filter(|_| waited >= NOTABLE_STAGE)
        .map(|wait| wait.evidence(waited))
        .into_iter()
        .chain(stages)
        .collect()
}

/// Which of the fabric and the target the timing points to, with the evidence. `unexplained` is the device
/// stage's share of the lost time that no hypothesis explains.
fn side(case: &Case, unexplained: f64, evidence: &mut Vec<Evidence>) -> Option<SideVerdict> {
    let against = &case.against;
    if let Some((_, target_time)) = &case.at_target {
        evidence.push(target_time.clone());
        evidence
            .extend(case.backing.iter().filter(|_| case.is_all_at_target()).map(|(_, each)| each.clone()));
        None
    } else if against.window.is_target {
        matches!(case.backing, Some((BackingLayer::NotDisks, _)))
            .then_some((Cause::Fabric, Confidence::Possible))
    } else if unexplained >= NOTABLE_STAGE {
        let verdict = acknowledgements::of(against, case.lost_in_device());
        evidence.extend(verdict.evidence);
        verdict.side
    } else {
        None
    }
}

/// Judges an episode. `trackers` are those of all the host's devices.
pub fn assess<'a>(
    episode: &Episode,
    ongoing: bool,
    trackers: impl Iterator<Item = &'a Tracker>,
) -> HostFinding {
    let case = Case::new(episode);
    let (against, window) = (&case.against, &episode.window);
    let span = TimeSpan { start: episode.start, end: window.end };
    let delay = Delay { per_request: against.delay(), is_tail: against.slow_share() < TAIL_SHARE };
    let others = trackers.filter(|other| !other.is_target && other.device.name != window.device.name);
    let healthy: Vec<&Tracker> = others.filter(|other| other.rules_out(delay, span)).collect();
    let hypotheses = Cause::iter().filter_map(|cause| properties(cause).rule?(&case));
    let hypotheses = hypotheses.map(|each| contrary::weigh(each, against, &healthy)).collect();
    let Attribution { mut shares, evidence: of_hypotheses, left } =
        Attribution::of(case.shares(), hypotheses);
    for (stage, share) in left.into_iter().filter(|&(_, share)| share > 0.0) {
        let (cause, confidence) = remainder::of(&case, stage, share);
        shares.add(cause, share, confidence);
    }
    // A drive that is slow just after an admin command may be sound, unless it also says that it is too
    // hot. A reset sends admin commands of its own.
    let command = episode.admin_command.filter(|_| !window.has_lost_its_path());
    if command.is_some() && episode.may_be_due_to_admin_command() && !window.is_throttled_by_heat() {
        shares.at_most(Cause::LocalDevice, Confidence::Possible);
    }
    shares.at_most(Cause::LocalDevice, saturation::confidence_in_drive(against));
    let causes = shares.ranked();
    let is_open = causes.iter().any(|each| each.cause == Cause::FabricOrTarget);

    let mut evidence =
        Vec::from_iter(command.map(|command| Evidence::AdminCommand { is_own: command.is_own }));
    evidence.extend(episode.missed_objective.clone().map(Evidence::MissedObjective));
    evidence.extend(stage_evidence(&case));
    evidence.extend(of_hypotheses);
    evidence.extend(hardware::evidence(window));
    let backing = case.backing.iter().filter(|_| window.is_target && !against.is_cut_off());
    evidence.extend(backing.map(|(_, each)| each.clone()));
    if episode.is_one_standstill() && case.may_be_the_wire() && (is_open || left[Stage::Device] > 0.0) {
        evidence.extend(fabric::loss_evidence(against));
    }
    let side = side(&case, left[Stage::Device], &mut evidence).filter(|_| is_open);
    // A late acknowledgement is late whatever this host's CPUs do.
    if side.is_none_or(|side| side == (Cause::Target, Confidence::Possible)) {
        evidence.extend(remainder::evidence(&case, left[Stage::Device]));
    }
    if !evidence.iter().any(|each| matches!(each, Evidence::Pause { .. })) {
        evidence.extend(fabric::notable_pause(against));
    }
    if causes[0].cause == Cause::PfcCongestion && !window.jobs.is_empty() {
        evidence.push(Evidence::Jobs(window.jobs.clone()));
    }
    let culprit = evidence.iter().find_map(Evidence::surging_user).cloned();
    evidence.extend(neighbours::affected_users_but(against, culprit.as_ref()));
    evidence.extend(symptom::measurements(against));
    evidence.extend(symptom::circumstances(against));

    let stopped =
        if window.has_lost_its_path() || against.is_cut_off() { episode.length().seconds() } else { 0.0 };
    let waited = case.wait.map_or(0.0, |wait| wait.seconds);
    let symptom = symptom::of(against, causes[0].cause, case.wait);
    HostFinding {
        severity: saturation::severity(against, &symptom, causes[0].cause),
        slowdown: episode.slowdown_of_occurrence(),
        onsets: episode.spells.clone(),
        is_step: episode.is_step,
        is_target: window.is_target,
        ongoing,
        evidence,
        lost_time: against.lost_time().max(stopped) + waited + errors(window) as f64 * SECONDS_PER_ERROR,
        side,
        delay,
        healthy_peers: HealthyPeers::of(&window.device, healthy.iter().map(|other| &other.device)),
        ..HostFinding::new(window.device.clone(), (span.start, span.end), symptom, causes)
    }
}
