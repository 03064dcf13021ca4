//! Rules about what the kernel itself recorded: a controller that went down, and requests that failed.

use nvmelag_core::model::{Cause, Confidence, Counter, Device, IoCount};

use super::case::Case;
use super::fabric;
use super::hypothesis::{ALL_STAGES, Basis, Hypothesis};
use crate::detect::errors;
use crate::finding::Evidence;
use crate::params::attribute::REQUESTS_PER_ERROR;

fn has_paths(device: &Device) -> bool {
    device.transport.is_fabric()
        || device.is_multipath()
        || device.member_of.is_some()
        || device.is_dm_multipath()
}

fn controller_down(case: &Case, cause: Cause) -> Option<Hypothesis> {
    let window = case.against.window;
    if !window.has_lost_its_path() {
        return None;
    }
    let (failovers, reconnects) = (window.count(IoCount::Failovers), window.counter(Counter::Reconnects));
    let evidence = [
        window.controller_down.clone().map(Evidence::ControllerState),
        window.is_pathless.then_some(Evidence::NoUsablePath),
        (failovers > 0).then_some(Evidence::Failovers(failovers)),
        (reconnects > 0).then_some(Evidence::Reconnects(reconnects)),
    ];
    let evidence = evidence.into_iter().flatten().chain(fabric::loss_evidence(&case.against)).collect();
    Some(Hypothesis::new(cause, Basis::LostPath, 1.0, Confidence::Proven, evidence).in_stages(ALL_STAGES))
}

pub fn lost_path(case: &Case) -> Option<Hypothesis> {
    controller_down(case, Cause::PathFailover).filter(|_| has_paths(&case.against.window.device))
}

/// The controller of a local drive that has no other path.
pub fn controller_reset(case: &Case) -> Option<Hypothesis> {
    controller_down(case, Cause::LocalDevice).filter(|_| !has_paths(&case.against.window.device))
}

pub fn failures(case: &Case) -> Option<Hypothesis> {
    let (against, window) = (&case.against, case.against.window);
    let (errors, retries) = (errors(window), window.count(IoCount::Retries));
    let failures = errors.saturating_add(retries) as f64;
    if failures == 0.0 {
        return None;
    }
    let explains = if against.is_slow() {
        (REQUESTS_PER_ERROR * failures / against.slow_requests()).min(1.0)
    } else {
        1.0
    };
    let requests = window.requests().saturating_add(errors);
    let evidence = vec![Evidence::Errors { errors, retries, requests, statuses: window.statuses.clone() }];
    Some(
        Hypothesis::new(Cause::IoErrors, Basis::Failure, explains, Confidence::Proven, evidence)
            .in_stages(ALL_STAGES),
    )
}
