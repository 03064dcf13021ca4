//! The order of an incident's evidence: what changed comes first, and the strongest of that.

use std::cmp::Reverse;

use nvmelag_core::model::{Device, Nanos, STALL};
use nvmelag_diagnosis::finding::Evidence;

/// A figure has changed from this many times its normal.
const CHANGED: f64 = 1.25;
/// A round trip with less than this share of the lost time suggests that the wire is not at fault.
const LITTLE: f64 = 0.25;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// What speaks for a cause or against it, in the order of the rules.
    Cause,
    Stall,
    /// A latency that rose, by this many percent of its normal.
    Harm(Reverse<u64>),
    /// What stayed as it was, and so rules something out.
    RulesOut,
    Context,
}

pub fn rank(evidence: &Evidence) -> Rank {
    let line = super::line_of(evidence, &Device::default());
    let ratio = line.and_then(|line| Some(line.value? / line.normal?));
    let is_unchanged = ratio.is_some_and(|ratio| ratio.is_nan() || (1.0 / CHANGED..CHANGED).contains(&ratio));
    let has_not_risen = is_unchanged || ratio.is_some_and(|ratio| ratio < 1.0);
    match evidence {
        Evidence::Heat { is_throttled: false, .. }
        | Evidence::StagesSampled(_)
        | Evidence::SwitchPort { .. } => Rank::Context,
        Evidence::Longest(longest) if *longest >= STALL => Rank::Stall,
        Evidence::Rate(..) | Evidence::QueueRate(..) if is_unchanged => Rank::Context,
        Evidence::Longest(_) | Evidence::Rate(..) | Evidence::QueueRate(..) | Evidence::Recurrence(_) => {
            Rank::Harm(Reverse(0))
        }
        Evidence::Stage { .. } | Evidence::Latency(_) | Evidence::AffectedUser { .. } if has_not_risen => {
            Rank::Context
        }
        Evidence::Stage { .. } | Evidence::Latency(_) | Evidence::AffectedUser { .. } => {
            Rank::Harm(Reverse((100.0 * ratio.unwrap_or(1.0)) as u64))
        }
        Evidence::HealthyPeers { .. } | Evidence::Unacknowledged(Nanos::ZERO) => Rank::RulesOut,
        Evidence::RoundTrip { share, .. } if *share < LITTLE => Rank::RulesOut,
        // Its normal is the limit.
        Evidence::Limit { .. } => Rank::Cause,
        _ if has_not_risen => Rank::RulesOut,
        _ => Rank::Cause,
    }
}
