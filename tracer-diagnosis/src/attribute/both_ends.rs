//! Corrects a finding by what its target measured.
//!
//! Only time beyond the driver is in question. What a host measured in its own stages stays its own.

use nvmelag_core::model::{Cause, Confidence};

use super::causes::{Location, location};
use crate::finding::{HostFinding, Shares, Side, SideVerdict, TargetEndpoint, TargetSignal};
use crate::params::attribute::HUNG;

/// Which of the wire's causes it was.
fn on_the_wire(finding: &HostFinding, endpoint: &TargetEndpoint) -> SideVerdict {
    let measured = endpoint.split.confidence;
    let inferred = measured.min(Confidence::Likely);
    match &endpoint.signal {
        Some(TargetSignal::Pause { .. }) => (Cause::PfcCongestion, inferred),
        _ if location(finding.cause()) == Location::Wire => (finding.cause(), finding.causes[0].confidence),
        Some(TargetSignal::Retransmits(_)) => (Cause::FabricLoss, inferred),
        // The command was acknowledged in time, so its data or the target's CPU may be what was slow.
        None if finding.side == Some((Cause::Target, Confidence::Likely)) => (Cause::Fabric, inferred),
        None => (Cause::Fabric, measured),
    }
}

pub fn apply_far_end(finding: &mut HostFinding) {
    let Some(endpoint) = finding.endpoint() else { return };
    let (split, own) = (&endpoint.split, finding.cause());
    let side = if split.side == Side::Target { Cause::Target } else { Cause::Fabric };
    let is_hung = own == Cause::PathFailover && split.side == Side::Target && split.service.value >= HUNG;
    if own == Cause::PfcStorm || !is_hung && !location(own).is_beyond_the_driver() {
        return;
    }
    // A guess does not outweigh what the initiator saw of the wire.
    if split.confidence == Confidence::Possible {
        finding.side.get_or_insert((side, Confidence::Possible));
        return;
    }
    let (wire, wire_confidence) = on_the_wire(finding, endpoint);
    let mut shares = Shares::default();
    for each in &finding.causes {
        if each.cause == own || location(each.cause).is_beyond_the_driver() {
            shares.add(Cause::Target, each.share * split.share, split.confidence);
            shares.add(wire, each.share * (1.0 - split.share), wire_confidence);
        } else {
            shares.add(each.cause, each.share, each.confidence);
        }
    }
    finding.side = Some((side, split.confidence));
    finding.causes = shares.ranked();
}
