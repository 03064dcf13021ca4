//! An episode with the measurements that several rules need.

use enum_map::EnumMap;
use nvmelag_core::model::Stage;

use super::added_wait::AddedWait;
use super::against_baseline::AgainstBaseline;
use super::service_time;
use crate::detect::Episode;
use crate::finding::{BackingLayer, Evidence};
use crate::params::attribute::TARGET_NOISE;

/// What the rules reason from.
pub struct Case<'a> {
    pub against: AgainstBaseline<'a>,
    pub wait: Option<AddedWait>,
    /// The seconds lost in each stage. A wait counts with the submit stage. All are zero without stages.
    pub lost: EnumMap<Stage, f64>,
    /// If this host both serves and uses the namespace: the target's share of what the device stage lost.
    pub at_target: Option<(f64, Evidence)>,
    /// If this host serves the namespace: where its service time went.
    pub backing: Option<(BackingLayer, Evidence)>,
}

impl<'a> Case<'a> {
    pub fn new(episode: &'a Episode) -> Self {
        let against = AgainstBaseline::new(episode);
        let wait = AddedWait::of(&against);
        let mut lost = against.lost_by_stage();
        lost[Stage::Submit] += wait.map_or(0.0, |wait| wait.seconds);
        let mut case =
            Self { backing: service_time::backing_layer(&against), against, wait, lost, at_target: None };
        if !episode.window.is_target {
            case.at_target = service_time::share_at_target(&case.against, case.lost_in_device());
        }
        case
    }

    pub fn has_stages(&self) -> bool {
        self.lost.values().sum::<f64>() > 0.0
    }

    /// In seconds. Without stages, that is all of the lost time.
    pub fn lost_in_device(&self) -> f64 {
        if self.has_stages() { self.lost[Stage::Device] } else { self.against.lost_time() }
    }

    /// Each stage's share of the lost time.
    pub fn shares(&self) -> EnumMap<Stage, f64> {
        let all: f64 = self.lost.values().sum();
        EnumMap::from_fn(
            |stage| if all > 0.0 { self.lost[stage] / all } else { f64::from(stage == Stage::Device) },
        )
    }

    pub fn is_all_at_target(&self) -> bool {
        self.at_target.as_ref().is_some_and(|(share, _)| *share >= 1.0 - TARGET_NOISE)
    }

    /// Whether the wire can have taken the time. On a target, it holds up only the data of writes.
    pub fn may_be_the_wire(&self) -> bool {
        if !self.against.window.is_target {
            return !self.is_all_at_target();
        }
        !matches!(self.backing, Some((BackingLayer::Disk(_), _)))
            && service_time::may_be_fetching(&self.against)
    }
}
