//! The volumes' part of an interval.

use nvmelag_core::guard::stall::VolumeStalls;
use nvmelag_core::model::{Event, Interval, Nanos, Now, Volumes};
use nvmelag_linux::host::volumes::VolumeReader;

use super::requests::IoObserver;

/// With more volumes than this, an interval leaves out the idle ones.
const MOST_WITH_IDLE: usize = 16;

/// Follows the dm and md devices on the traced disks.
#[derive(Default)]
pub struct VolumeObserver {
    reader: VolumeReader,
    pub stalls: VolumeStalls,
}

impl VolumeObserver {
    /// Call this before the probes are drained. A request that a volume has counted has then been counted on
    /// its disk too.
    pub fn read(&mut self, now: Now, io: &mut IoObserver) -> Option<Volumes> {
        let mut volumes = self.reader.read(now.moment, io.probes_mut())?;
        if io.is_totals_only() {
            volumes.values_mut().for_each(|volume| volume.in_flight = None);
        }
        Some(volumes)
    }

    /// Takes an interval that has its disks and all volumes. A request that has waited for `limit` is stalled.
    pub fn close(&mut self, now: Now, limit: Nanos, interval: &mut Interval) -> Vec<Event> {
        interval.activity.narrow_volumes();
        let events = self.stalls.observe(now, limit, interval);
        if let Some(volumes) = interval.activity.volumes.as_mut().filter(|all| all.len() > MOST_WITH_IDLE) {
            volumes.retain(|_, volume| !volume.is_idle());
        }
        events
    }
}
