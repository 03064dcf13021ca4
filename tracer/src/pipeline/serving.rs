//! The target's part of the pipeline: commands that are stuck, while they are stuck.

use nvmelag_core::guard::stall::{self, TargetStalls};
use nvmelag_core::model::{Event, Interval, Now};
use nvmelag_core::settings::TraceConfig;

use super::requests::IoObserver;
use super::spdk::SpdkObserver;

/// Follows the subsystems that this host exports.
#[derive(Default)]
pub struct Serving {
    stalls: TargetStalls,
    pub spdk: SpdkObserver,
}

impl Serving {
    /// Call this after [`IoObserver::poll`].
    pub fn observe(&mut self, now: Now, config: &TraceConfig, io: Option<&IoObserver>) -> Vec<Event> {
        let Some(io) = io else { return Vec::new() };
        let mut waiting = io.modules().controllers_waiting(stall::still_stalled(config.stall));
        waiting.extend(self.spdk.waiting(now.moment));
        waiting.retain(|target| config.selects_target(target) && !io.is_only_queued(target));
        self.stalls.observe(now, config.stall, &waiting)
    }

    /// Takes the interval that has just closed.
    pub fn note_interval(&mut self, interval: &Interval, config: &TraceConfig) {
        self.stalls.note_interval(interval, config.stall);
    }

    /// Ends all that is under way, and puts back what was changed in SPDK.
    pub fn stop(&mut self, now: Now) -> Vec<Event> {
        self.spdk = SpdkObserver::default();
        self.stalls.stop(now)
    }
}
