//! Attaching and detaching the stage probes, under `--detail auto`.

use std::collections::BTreeSet;

use anyhow::Result;
use nvmelag_common::layout::WaitCoverage;
use nvmelag_core::model::{Sampled, TraceDetail};
use nvmelag_core::order::IntoOrdered;

use super::{Probes, Subsystem};
use crate::clock;

impl Probes {
    /// The figures that are taken of only some requests or polls.
    pub fn sampled(&self) -> BTreeSet<Sampled> {
        if self.detail != TraceDetail::Auto {
            return self.modules.works(Subsystem::Rdma).then_some(Sampled::Rdma).into_iter().into_set();
        }
        let always = [Sampled::Stages, Sampled::WireRoundTrip, Sampled::Rdma, Sampled::Unmeasured];
        let has_wait_hooks = !self.stamps_bios && self.wait_coverage != WaitCoverage::Nothing;
        always.into_iter().chain(has_wait_hooks.then_some(Sampled::Wait)).into_set()
    }

    /// Whether the stage probes are attached.
    pub fn has_stages(&self) -> bool {
        self.detail != TraceDetail::Totals && self.switch.is_watching()
    }

    /// Attaches or detaches the stage probes, if they come and go. What fails is tried again at the next call.
    pub fn set_stages(&mut self, are_wanted: bool) {
        if self.detail != TraceDetail::Auto || are_wanted == self.has_stages() {
            return;
        }
        if !are_wanted {
            self.detach_stages();
        } else if let Err(error) = self.attach_stages() {
            self.detach_stages();
            self.detail_note = Some(format!("some samples of the stages are missing: {error:#}"));
        }
    }

    fn attach_stages(&mut self) -> Result<()> {
        // A probe that was still running at the last sweep may have left a slot after it.
        self.inflight.sweep();
        self.switch.open();
        self.hooks.attach_stages()?;
        self.modules.keep_needed(clock::moment(), &mut self.hooks, true);
        self.switch.start_sampling(clock::moment());
        Ok(())
    }

    fn detach_stages(&mut self) {
        self.switch.stop_sampling();
        self.modules.keep_needed(clock::moment(), &mut self.hooks, false);
        self.hooks.detach_stages();
        self.switch.close();
        self.inflight.sweep();
    }

    /// Whether the kernel's stamps and tags have fallen short since the last call, so that only the stage probes
    /// can time every request.
    pub fn take_need_of_stamps(&mut self) -> bool {
        let lacks_start = self.switch.take_lack_of_start();
        std::mem::take(&mut self.is_walk_incomplete) || lacks_start
    }
}
