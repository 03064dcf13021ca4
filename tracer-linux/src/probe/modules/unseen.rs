//! The commands that the target already had when its probes were attached.

use anyhow::Result;
use bytemuck::Zeroable;
use nvmelag_common::modules::Command;
use nvmelag_common::row::Kind;
use nvmelag_common::slot::Slot;
use nvmelag_core::model::Moment;

use super::kernel_memory::KernelMemory;
use super::target_queues::{self, OpenCommand, TargetQueue};
use crate::clock;
use crate::probe::hooks::Hooks;
use crate::probe::shared::Shared;

pub const PROGRAM: &str = "lag_target_unseen";

/// Follows each until it is answered. The kernel keeps no time for them, so their age counts from the search.
pub struct UnseenCommands {
    copied: Shared,
    /// Each command has the subject of its controller.
    queues: Vec<(TargetQueue, Vec<(OpenCommand, u32)>)>,
    searched: Moment,
}

/// `None` if the probes have seen the command at this address begin.
fn subject_of(command: OpenCommand, hooks: &Hooks) -> Option<u32> {
    hooks.run(PROGRAM, &[command.address]).filter(|&subject| subject != 0)
}

impl UnseenCommands {
    pub fn new(copied: Shared) -> Self {
        Self { copied, queues: Vec::new(), searched: Moment::default() }
    }

    /// Call this once the probes are attached. It keeps what it has found even if it fails.
    pub fn search(&mut self, hooks: &Hooks) -> Result<()> {
        let memory = KernelMemory { copied: &self.copied, hooks };
        self.queues.clear();
        let result = target_queues::for_each(&memory, |queue| {
            let unseen = |command| Some((command, subject_of(command, hooks)?));
            let commands: Vec<_> = queue.open_commands(&memory).into_keys().filter_map(unseen).collect();
            if !commands.is_empty() {
                self.queues.push((queue, commands));
            }
        });
        self.searched = clock::moment();
        result
    }

    /// Forgets those that have been answered. Gives each other one's address, and the slot that it would have had.
    pub fn still_open(&mut self, hooks: &Hooks) -> Vec<(u64, Slot)> {
        let memory = KernelMemory { copied: &self.copied, hooks };
        let mut slots = Vec::new();
        self.queues.retain_mut(|(queue, commands)| {
            let open = queue.open_commands(&memory);
            commands.retain(|&(command, subject)| {
                open.contains_key(&command) && subject_of(command, hooks) == Some(subject)
            });
            for &(OpenCommand { address, header }, subject) in
                commands.iter().filter(|(command, _)| open[command])
            {
                let mut slot = Slot { first: self.searched.0, ..Slot::zeroed() };
                let op = Kind::of_nvme_opcode(header as u8) as u8;
                Command { subject, nsid: (header >> 32) as u32, queue: queue.number, op }
                    .put_in(&mut slot, 0);
                slots.push((address, slot));
            }
            !commands.is_empty()
        });
        slots
    }
}
