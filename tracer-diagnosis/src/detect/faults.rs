//! Trouble that needs no baseline: errors, stalls, lost paths, and a missed objective.

use nvmelag_core::model::{Counter, IoCount, NvmeStatus, QueueFlow};

use crate::measure::{DeviceWindow, is_stall};
use crate::params::detect::{HELD, MOST_TRIALS, RETRIES_FORGIVEN, RETRIES_TO_ALARM};

/// `invalid_opcode` and `invalid_field`: how a drive answers a tool that tries what it supports.
const UNSUPPORTED: [NvmeStatus; 2] = [NvmeStatus(0x001), NvmeStatus(0x002)];

/// What is wrong with one interval whatever is normal.
#[derive(Clone, Copy, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are separate facts")]
pub struct Faults {
    /// A stall, a storm or a lost path, each of which has an event of its own.
    pub is_stopped: bool,
    /// Its requests took a second, but only because of a deep queue that kept moving.
    pub is_deep_queue: bool,
    /// That queue is far slower than the device's normal, or it has no normal.
    pub is_overrun: bool,
    pub has_errors: bool,
    pub misses_objective: bool,
}

impl Faults {
    /// Whether requests took so long that they count as degraded at once.
    pub fn needs_no_alarm(self) -> bool {
        self.is_stopped || self.is_overrun
    }

    pub fn any(self) -> bool {
        self.needs_no_alarm() || self.has_errors || self.misses_objective
    }
}

/// Follows one device.
#[derive(Clone, Default)]
pub struct FaultDetector {
    retries: f64,
}

/// The requests that failed, without the commands that a drive merely does not support.
pub fn errors(window: &DeviceWindow) -> u64 {
    let count = |status| window.statuses.get(status).copied().unwrap_or(0);
    let unsupported = UNSUPPORTED.iter().map(count).fold(0, u64::saturating_add);
    let are_trials = unsupported <= MOST_TRIALS * u64::from(window.intervals);
    window.count(IoCount::Errors).saturating_sub(if are_trials { unsupported } else { 0 })
}

/// The backlog that ends a silence looks like a deep queue, and is a stall.
fn is_queue_moving(window: &DeviceWindow) -> bool {
    let flow = QueueFlow { rate: window.requests() as f64 / window.seconds(), depth: window.depth() };
    !window.follows_silence && flow.explains(window.longest())
}

impl FaultDetector {
    pub fn observe(&mut self, window: &DeviceWindow) -> Faults {
        let retries = window.count(IoCount::Retries);
        self.retries = (self.retries - RETRIES_FORGIVEN).clamp(0.0, RETRIES_TO_ALARM) + retries as f64;
        let longest = window.longest();
        let is_cut_off = window.has_lost_its_path()
            || window.counter(Counter::LostInterrupts) > 0 && longest >= HELD
            || window.counter(Counter::TimeoutResets) > 0 && (longest >= HELD || retries > 0)
            || window.is_in_storm() && longest >= HELD;
        let is_deep_queue = !is_cut_off && is_stall(longest) && is_queue_moving(window);
        Faults {
            is_stopped: is_stall(longest) && !is_deep_queue || is_cut_off,
            is_deep_queue,
            is_overrun: false,
            has_errors: errors(window) > 0 || retries > 0 && self.retries >= RETRIES_TO_ALARM,
            misses_objective: window.objectives.miss.is_some(),
        }
    }
}
