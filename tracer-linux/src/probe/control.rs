//! User space's end of [`Control`], which tells the probes whether the stage probes are attached.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

use nvmelag_common::sampling::Control;
use nvmelag_core::model::Moment;

use super::shared::{self, Shared};

/// The steps go round in this order: `open`, `start_sampling`, `stop_sampling`, `close`.
pub struct Switch(pub Shared);

impl Switch {
    fn word(&self, offset: usize) -> &AtomicU64 {
        &self.0.words()[offset / 8]
    }

    /// Before any stage probe is attached: completions look for slots.
    pub fn open(&self) {
        self.stop_sampling();
        self.word(offset_of!(Control, has_slots)).store(1, Ordering::SeqCst);
    }

    /// Once all are attached: what begins from now on gets stages.
    pub fn start_sampling(&self, now: Moment) {
        self.word(offset_of!(Control, since)).store(now.0, Ordering::SeqCst);
    }

    /// Before any is detached.
    pub fn stop_sampling(&self) {
        self.word(offset_of!(Control, since)).store(Control::DETACHED, Ordering::SeqCst);
    }

    /// Once all are detached.
    pub fn close(&self) {
        self.word(offset_of!(Control, has_slots)).store(0, Ordering::SeqCst);
    }

    pub fn is_watching(&self) -> bool {
        self.word(offset_of!(Control, since)).load(Ordering::SeqCst) != Control::DETACHED
    }

    /// Whether a request without a start time has ended since the last call.
    pub fn take_lack_of_start(&self) -> bool {
        shared::take(self.word(offset_of!(Control, lacks_start))) != 0
    }
}
