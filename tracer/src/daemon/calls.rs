//! Attaches the call probes while there is trouble.

use nvmelag_core::guard::call_timing::CallTiming;
use nvmelag_core::model::{Cause, Nanos, Severity};
use nvmelag_diagnosis::finding::HostFinding;
use nvmelag_diagnosis::incident::Incident;
use nvmelag_linux::probe::{Callers, Probes};

/// Whether an incident is one to time calls for. What is always so has no start to explain.
pub fn calls_for_timing(incident: &Incident) -> bool {
    let is_new =
        |each: &HostFinding| each.is_seen_now() && !each.symptom.is_standing() && !each.symptom.is_ceiling();
    // Only the call probes see an ordinary wait for a file system, so it must not keep them attached.
    incident.affected.iter().any(is_new)
        && (incident.cause() != Cause::Filesystem || incident.severity() > Severity::Info)
}

#[derive(Default)]
pub struct CallSwitch {
    timing: CallTiming,
    /// They could not be attached, and are not tried again.
    has_failed: bool,
}

impl CallSwitch {
    /// Call this after each interval.
    pub fn observe(&mut self, probes: &mut Probes, length: Nanos, is_troubled: bool) {
        if !self.timing.observe(length, is_troubled && !self.has_failed) {
            probes.detach_calls();
        } else if !probes.has_calls()
            && let Err(error) = probes.attach_calls(&Callers::default())
        {
            log::warn!("{error:#}; the daemon goes on without them");
            self.has_failed = true;
        }
    }
}
