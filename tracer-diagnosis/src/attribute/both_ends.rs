//! Corrects a finding by what its target measured.
//!
//! Only time beyond the driver is in question. What a host measured in its own stages stays its own.

use nvmelag_core::model::{Cause, Confidence};

use super::causes::{Location, location};
use crate::finding::{Evidence, HostFinding, Shares, Side, SideVerdict, TargetEndpoint, TargetSignal};
use crate::params::attribute::HUNG;

/// Which of the wire's causes it was.
///
/// What the target did not take is a remainder. It holds the wire, and also the time for which this host's
/// transport waited for a CPU. Only a late acknowledgement measures the wire itself.
fn on_the_wire(finding: &HostFinding, endpoint: &TargetEndpoint) -> SideVerdict {
    let is_refused = finding.evidence.iter().any(|each| matches!(each, Evidence::Refused(_)));
    let is_within_moderation = finding.evidence.contains(&Evidence::WithinModeration);
    let (cause, most) = match (&endpoint.signal, finding.side) {
        (Some(TargetSignal::WorkerWait { .. }), _) => (Cause::Target, Confidence::Likely),
        (Some(TargetSignal::Pause { .. }), _) => (Cause::PfcCongestion, Confidence::Likely),
        _ if location(finding.cause()) == Location::Wire => {
            return (finding.cause(), finding.causes[0].confidence);
        }
        (_, Some((Cause::Target, _))) if is_refused => (Cause::Target, Confidence::Likely),
        (Some(TargetSignal::Retransmits(_)), _) => (Cause::FabricLoss, Confidence::Likely),
        (None, _) if is_within_moderation => (Cause::HostCompletion, Confidence::Possible),
        (None, Some((Cause::Fabric, Confidence::Possible))) => (Cause::Fabric, Confidence::Likely),
        (None, Some((Cause::Fabric, _))) => (Cause::Fabric, Confidence::Proven),
        (None, _) => (Cause::Fabric, Confidence::Possible),
    };
    (cause, endpoint.split.confidence.min(most))
}

pub fn apply_far_end(finding: &mut HostFinding) {
    let Some(endpoint) = finding.endpoint() else { return };
    let (split, own) = (&endpoint.split, finding.cause());
    let side = if split.side == Side::Target { Cause::Target } else { Cause::Fabric };
    let is_hung =
        location(own) == Location::Connection && split.side == Side::Target && split.service.value >= HUNG;
    // A worker's wait is only inferred to be the requests', so the target's measurement outweighs it.
    let is_refuted = own == Cause::HostCpu && split.side == Side::Target;
    if own == Cause::PfcStorm || !is_hung && !is_refuted && !location(own).is_beyond_the_driver() {
        return;
    }
    // A guess does not outweigh what the initiator saw of the wire.
    if split.confidence == Confidence::Possible {
        finding.side.get_or_insert((side, Confidence::Possible));
        return;
    }
    let (wire, wire_confidence) = on_the_wire(finding, endpoint);
    // Late acknowledgements speak against a target that seems to have taken all of the time.
    let is_contradicted = split.share >= 1.0 && finding.side == Some((Cause::Fabric, Confidence::Likely));
    let at_target = if is_contradicted { Confidence::Likely } else { split.confidence };
    let mut shares = Shares::default();
    for each in &finding.causes {
        if each.cause == own || location(each.cause).is_beyond_the_driver() {
            shares.add(Cause::Target, each.share * split.share, at_target);
            shares.add(wire, each.share * (1.0 - split.share), wire_confidence);
        } else {
            shares.add(each.cause, each.share, each.confidence);
        }
    }

    finding.side = Some((side, split.confidence));
    finding.causes = shares.ranked();
    // The target has now told which of the two had stopped.
    finding.evidence.retain(|each| *each != Evidence::NothingSentSince);
}
