//! The rule for a command that timed out, after which the driver reset the controller.

use nvmelag_core::model::{Cause, Confidence, Counter, IoCount, Nanos, Transport};

use super::case::Case;
use super::faults;
use super::hypothesis::{ALL_STAGES, Basis, Hypothesis};
use crate::finding::Evidence;
use crate::measure::DeviceWindow;
use crate::params::attribute::{BUCKET_ERROR, DEAD_WIRE_RETRANSMITS, DEAD_WIRE_SHARE, DEFAULT_TIMEOUT};

/// Whether the connection had stopped working. The timeout is then only how the driver found that out.
fn is_wire_dead(window: &DeviceWindow, timeout: Nanos) -> bool {
    let is_unacknowledged = match window.counters.get(&Counter::TcpUnacknowledgedMillis) {
        Some(&millis) => Some(Nanos::millis(millis) >= timeout.times(DEAD_WIRE_SHARE)),
        None => window.oldest.and_then(|waiting| waiting.acknowledged).map(|acknowledged| !acknowledged),
    };
    // A target answers keep-alives and connects without its disks.
    window.counter(Counter::AdminTimeouts) > 0
        || window.counter(Counter::LinkDowns) > 0
        || window.is_in_storm()
        || is_unacknowledged.unwrap_or(window.loss() >= DEAD_WIRE_RETRANSMITS)
}

/// Without the kernel's log: a request was taken from the controller once its timeout had run out.
fn looks_like_a_reset(window: &DeviceWindow, timeout: Nanos) -> bool {
    let timeout = timeout.times(1.0 - BUCKET_ERROR);
    if window.device.transport != Transport::Pcie {
        return window.count(IoCount::Failovers) > 0 && window.failed.slowest(1) >= Some(timeout);
    }
    // At the first timeout the PCIe driver aborts the command, and at the second it resets the controller.
    window.has_lost_its_path() && window.longest() >= timeout
        || window.count(IoCount::Retries) > 0 && window.longest() >= timeout.times(2.0)
}

pub fn after_timeout(case: &Case) -> Option<Hypothesis> {
    let window = case.against.window;
    window.device.controller.as_ref()?;
    let timeout = window.device.io_timeout_ns.unwrap_or(DEFAULT_TIMEOUT);
    let (confidence, reset) = match window.counters.get(&Counter::TimeoutResets) {
        Some(&resets @ 1..) => (Confidence::Proven, Evidence::Counted(Counter::TimeoutResets, resets)),
        None if looks_like_a_reset(window, timeout) => {
            (Confidence::Likely, Evidence::GivenUpAtTimeout(timeout))
        }
        _ => return None,
    };
    if window.device.transport.is_fabric() && is_wire_dead(window, timeout) {
        return None;
    }
    let consequences = [faults::lost_path(case), faults::failures(case)].into_iter().flatten();
    let evidence = std::iter::once(reset).chain(consequences.flat_map(|each| each.evidence)).collect();
    Some(
        Hypothesis::new(Cause::ControllerReset, Basis::Timeout, 1.0, confidence, evidence)
            .in_stages(ALL_STAGES),
    )
}
