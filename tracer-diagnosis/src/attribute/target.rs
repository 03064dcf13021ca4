//! Rules that use a target's own service time.

use nvmelag_core::model::{Cause, Confidence};

use super::case::Case;
use super::hypothesis::{Basis, Hypothesis};
use super::service_time::is_fetched;
use crate::finding::Evidence;
use crate::params::attribute::TARGET_NOISE;

/// The path's target is on this host, so its service time is a measured part of the device stage.
pub fn on_this_host(case: &Case) -> Option<Hypothesis> {
    let &(share, _) = case.at_target.as_ref()?;
    // Over a slow wire, the target spends half of a large write's time on fetching its data.
    let is_fetching = case.against.losses.first().is_some_and(|loss| is_fetched(loss.series));
    let share = if case.is_all_at_target() { 1.0 } else { share };
    (case.is_all_at_target() || share > TARGET_NOISE && !is_fetching)
        .then(|| Hypothesis::new(Cause::Target, Basis::MeasuredPart, share, Confidence::Proven, Vec::new()))
}

/// On a target, all that was slow may have waited for its data.
pub fn fetching(case: &Case) -> Option<Hypothesis> {
    (case.against.window.is_target && case.may_be_the_wire()).then(|| {
        Hypothesis::new(
            Cause::FabricOrTarget,
            Basis::MeasuredPart,
            1.0,
            Confidence::Possible,
            vec![Evidence::FetchesData],
        )
    })
}
