//! What a bio waited for before it became a request.

use nvmelag_core::model::Op;

use super::series::is_stall;
use super::window::DeviceWindow;
use crate::params::measure::{READS_FILL, WRITES_FILL};

/// What bios waited for, before they became requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitFor {
    /// The queue was full.
    Tag,
    /// Write-back throttling, iocost or a frozen queue.
    Throttle,
    Either,
}

/// The probes see only how long a bio waited. A wait for a tag needs a queue that is full for as long.
pub fn wait_for(window: &DeviceWindow, op: Op) -> WaitFor {
    let longest = window.longest_wait(op);
    if window.follows_silence && is_stall(longest) {
        return WaitFor::Throttle;
    }
    let Some(capacity) = window.device.queue_capacity else { return WaitFor::Either };
    let fill = window.tags_in_use / f64::from(capacity.max(1));
    if fill >= if op == Op::Read { READS_FILL } else { WRITES_FILL } {
        WaitFor::Tag
    } else if fill < READS_FILL * longest.seconds().min(1.0) {
        WaitFor::Throttle
    } else {
        WaitFor::Either
    }
}
