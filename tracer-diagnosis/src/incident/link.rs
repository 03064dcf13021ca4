//! Whether two devices' troubles are one: they must come together, and share something that could cause both.

use nvmelag_core::model::{Cause, Confidence, Device, Nanos, Severity};

use crate::attribute::{Location, location};
use crate::finding::{BackingLayer, HostFinding, Symptom, share_a_port};
use crate::params::incident::{FAILOVER_SPREAD, SLACK};
use crate::params::topology::LEAST_COVERAGE;
use crate::topology::target_address;

fn come_together(a: &HostFinding, b: &HostFinding) -> bool {
    a.span().coincides_with(b.span(), SLACK) && !was_mostly_quick(a, b) && !was_mostly_quick(b, a)
}

/// Whether `other` was spared for most of a longer trouble, as a device like it is known to have been.
fn was_mostly_quick(longer: &HostFinding, other: &HostFinding) -> bool {
    longer.span().overlap(other.span().widened(SLACK)) < longer.length().times(LEAST_COVERAGE)
        && longer.healthy_peers.has_one_like(&longer.device, &other.device)
}

fn begin_within(a: &HostFinding, b: &HostFinding, limit: Nanos) -> bool {
    Nanos::between(a.start.min(b.start), a.start.max(b.start)) <= limit
}

fn overlap(a: &HostFinding, b: &HostFinding) -> bool {
    a.start < SLACK.after(b.end) && b.start < SLACK.after(a.end)
}

fn same(a: Option<&str>, b: Option<&str>) -> bool {
    a.is_some() && a == b
}

fn share_a_controller(a: &Device, b: &Device) -> bool {
    a.head() == b.head() || same(a.controller.as_deref(), b.controller.as_deref())
}

fn share_a_target(a: &Device, b: &Device) -> bool {
    share_a_controller(a, b)
        || same(a.nqn.as_deref(), b.nqn.as_deref())
        || same(target_address(a), target_address(b))
}

/// `down` lost its path. So may others on its link, and its I/O lands on the namespace's other paths.
fn follows_failover(down: &HostFinding, other: &HostFinding) -> bool {
    let (a, b) = (&*down.device, &*other.device);
    let is_connected = share_a_target(a, b) || share_a_port(a, b);
    let shares = match other.cause() {
        Cause::PathFailover | Cause::ControllerReset => is_connected,
        Cause::LocalDevice => down.cause() == Cause::ControllerReset && share_a_controller(a, b),
        // Before its own timeout, a path on a dead link only stalls.
        Cause::FabricLoss | Cause::FabricOrTarget if matches!(other.symptom, Symptom::Stall { .. }) => {
            is_connected
        }
        Cause::FabricOrTarget
        | Cause::HostQueueing
        | Cause::Saturated
        | Cause::IoErrors
        | Cause::Throttled => a.head() == b.head(),
        _ => false,
    };
    shares && overlap(down, other) && begin_within(down, other, FAILOVER_SPREAD)
}

/// The side that a path's own timing makes likely.
fn sure_side(each: &HostFinding) -> Option<Cause> {
    each.side.filter(|&(_, confidence)| confidence >= Confidence::Likely).map(|(cause, _)| cause)
}

/// Whether this host serves `served` from `disk`, and both were affected at the same time.
fn is_served_from(served: &HostFinding, disk: &HostFinding) -> bool {
    let Some((backing, layer)) = served.backing() else { return false };
    // The target is judged less keenly than its disk, so it may notice only the worst of the disk's trouble.
    let is_together = if matches!(layer, BackingLayer::Disk(_)) {
        overlap(served, disk)
    } else {
        come_together(served, disk)
    };
    !disk.is_target
        && backing.disks.iter().any(|name| *name == disk.device.namespace || name == disk.device.head())
        && is_together
}

fn knows_its_disks(served: &HostFinding) -> bool {
    served.backing().is_some_and(|(_, layer)| *layer != BackingLayer::Unknown)
}

/// Two namespaces that this host serves share the host, unless the time went to different disks.
fn may_share_a_disk(a: &HostFinding, b: &HostFinding) -> bool {
    match (a.backing(), b.backing()) {
        (Some((first, BackingLayer::Disk(_))), Some((second, _)))
        | (Some((first, _)), Some((second, BackingLayer::Disk(_)))) => {
            first.disks.iter().any(|disk| second.disks.contains(disk))
        }
        _ => true,
    }
}

/// Whether one thing could give `a` its cause and `b` its own. Asked both ways round.
fn share_a_cause(a: &HostFinding, b: &HostFinding) -> bool {
    let (first, second) = (&*a.device, &*b.device);
    match (a.cause(), b.cause()) {
        (x, y) if location(x).may_be_the_wire() && location(y).may_be_the_wire() => {
            match (sure_side(a), sure_side(b)) {
                (Some(Cause::Target), Some(Cause::Fabric)) | (Some(Cause::Fabric), Some(Cause::Target)) => {
                    false
                }
                (Some(Cause::Target), _) | (_, Some(Cause::Target)) => share_a_target(first, second),
                _ => share_a_port(first, second) || share_a_target(first, second),
            }
        }
        (Cause::Target, Cause::Target)
        | (Cause::Interference, Cause::Interference | Cause::HostQueueing | Cause::Saturated)
            if a.is_target && b.is_target =>
        {
            may_share_a_disk(a, b)
        }
        (Cause::Target, Cause::Target | Cause::FabricOrTarget) => share_a_target(first, second),
        // Where it is unknown which disk is behind a target on this host, one that slows with it is taken for that.
        (Cause::Target, Cause::LocalDevice) => begin_within(a, b, SLACK) && !knows_its_disks(a),
        (Cause::IoErrors, Cause::IoErrors) if a.is_target && !b.is_target => {
            begin_within(a, b, SLACK) && !knows_its_disks(a)
        }
        (x @ (Cause::HostDriver | Cause::HostCompletion | Cause::HostCpu), y) if x == y => true,
        (Cause::HostQueueing, Cause::HostQueueing) => begin_within(a, b, SLACK) && !a.symptom.is_standing(),
        // The namespace that causes interference is often past its own knee.
        (Cause::Interference, Cause::HostQueueing | Cause::Saturated) => share_a_controller(first, second),
        (x, y) => x == y && share_a_controller(first, second),
    }
}

pub fn are_one(a: &HostFinding, b: &HostFinding) -> bool {
    let (first, second) = (&a.symptom, &b.symptom);
    // Its host has grouped what it reports.
    if a.is_reported() || b.is_reported() {
        return a.span() == b.span() && a.causes == b.causes && a.reported_culprit == b.reported_culprit;
    }
    if a.cause() == Cause::Volume && b.cause() == Cause::Volume {
        return a.blamed_volume() == b.blamed_volume() && overlap(a, b);
    }
    // The initiator that gets in the others' way has filled the queue of their disk.
    let fills =
        |served: &HostFinding, disk| served.cause() == Cause::Interference && is_served_from(served, disk);
    if [a, b].iter().all(|each| each.symptom.limited().is_none() && !each.symptom.is_standing())
        && (fills(a, b) || fills(b, a))
    {
        return true;
    }
    if first.is_standing() != second.is_standing() || first.is_ceiling() != second.is_ceiling() {
        return false;
    }
    if first.limited().is_some() || second.limited().is_some() {
        return first.limited() == second.limited() && overlap(a, b);
    }
    // `recur` has kept apart a mild pattern and a new fault on top of it.
    let is_mild =
        |each: &HostFinding| each.severity == Severity::Info && matches!(each.symptom, Symptom::Slower(_));
    if a.device == b.device && a.cause() == b.cause() && (is_mild(a) || is_mild(b)) {
        return false;
    }
    let has_dm = a.device.is_dm_multipath() || b.device.is_dm_multipath();
    if has_dm && a.device.head() == b.device.head() {
        return overlap(a, b);
    }
    if is_served_from(a, b) || is_served_from(b, a) {
        return true;
    }
    if location(a.cause()) == Location::Connection {
        return follows_failover(a, b);
    }
    if location(b.cause()) == Location::Connection {
        return follows_failover(b, a);
    }
    come_together(a, b) && (share_a_cause(a, b) || share_a_cause(b, a))
}

/// Whether both lost time beyond the driver at the same moment, while nothing on the host stayed quick.
pub fn may_be_the_host(a: &HostFinding, b: &HostFinding) -> bool {
    let is_unexplained = |each: &HostFinding| {
        let is_slow = matches!(
            each.symptom,
            Symptom::Slower(_)
                | Symptom::SlowRequests { .. }
                | Symptom::MissedObjective(_)
                | Symptom::Stall { .. }
        );
        // A prompt acknowledgement came by the same interrupt, so that was not late.
        is_slow
            && !each.is_target
            // One tool asks all the drives at once.
            && !(each.follows_admin_command() && each.cause() == Cause::LocalDevice)
            && sure_side(each) != Some(Cause::Target)
            && each.healthy_peers.examples().next().is_none()
            && matches!(each.cause(), Cause::LocalDevice | Cause::FabricOrTarget | Cause::HostCompletion)
    };
    is_unexplained(a) && is_unexplained(b) && come_together(a, b)
}
