//! Evidence against a hypothesis. A rule looks only for the signs of its own cause, so each of its
//! hypotheses is then held against what that cause would also have done.

use std::sync::Arc;

use nvmelag_core::model::{Confidence, Device, Lane, Stage};

use super::against_baseline::AgainstBaseline;
use super::causes::{Location, location};
use super::hypothesis::Hypothesis;
use crate::detect::Tracker;
use crate::finding::Evidence;
use crate::params::attribute::{CONTRADICTED, SLOW_EACH_SECOND};

/// Which other devices a cause would slow too.
#[derive(Clone)]
pub enum Reach {
    /// None need notice it.
    Device,
    /// The other namespaces of its controller.
    Controller,
    /// The paths that use this lane of this port.
    Lane(String, Lane),
    Host,
}

impl Reach {
    fn includes(&self, slow: &Device, other: &Device) -> bool {
        match self {
            Self::Device => false,
            Self::Controller => slow.controller.is_some() && slow.controller == other.controller,
            // Over a bond, the other path may use another port. Another transport uses another priority.
            Self::Lane(port, lane) => {
                let is_on_lane = match (lane.priority, other.priority) {
                    (None, _) => true,
                    (Some(paused), Some(its)) => paused == its,
                    (Some(_), None) => other.transport == slow.transport,
                };
                is_on_lane && other.ports == std::slice::from_ref(port)
            }
            Self::Host => true,
        }
    }
}

/// A thin tail may miss a device that has few requests.
fn would_have_noticed(against: &AgainstBaseline, other: &Tracker) -> bool {
    let rate: f64 = other.baseline.main_references().map(|(_, normal)| normal.load.rate.exp()).sum();
    rate * against.slow_share() >= SLOW_EACH_SECOND
}

/// A device that stayed quick, though the cause would have slowed it.
fn unaffected<'a>(
    reach: &Reach,
    against: &AgainstBaseline,
    healthy: &[&'a Tracker],
) -> Option<&'a Arc<Device>> {
    let mut reached = healthy.iter().filter(|other| reach.includes(&against.window.device, &other.device));
    reached.find(|other| would_have_noticed(against, other)).map(|other| &other.device)
}

/// Whether it says that the device is sound, while the device says that it has slowed itself.
fn overlooks_heat(hypothesis: &Hypothesis, against: &AgainstBaseline) -> bool {
    location(hypothesis.cause) == Location::Workload
        && hypothesis.stages.contains(&Stage::Device)
        && against.window.is_throttled_by_heat()
}

/// Contrary evidence lowers the confidence by one level. A hypothesis that is then only possible becomes a
/// runner-up. `healthy` are the host's other devices that were busy and as quick as ever.
pub fn weigh(mut hypothesis: Hypothesis, against: &AgainstBaseline, healthy: &[&Tracker]) -> Hypothesis {
    let peer = unaffected(&hypothesis.reach, against, healthy);
    if peer.is_none() && !overlooks_heat(&hypothesis, against) {
        return hypothesis;
    }
    let cause = hypothesis.cause;
    hypothesis.evidence.extend(peer.map(|peer| Evidence::Contrary { cause, unaffected: peer.clone() }));
    if hypothesis.confidence == Confidence::Proven {
        return hypothesis.at_most(Confidence::Likely);
    }
    Hypothesis { explains: hypothesis.explains.min(CONTRADICTED), ..hypothesis.at_most(Confidence::Possible) }
}
