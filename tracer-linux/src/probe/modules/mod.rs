//! The probes of the kernel's modules, which come and go with the modules' devices.

mod controllers;
mod device_mapper;
pub(super) mod kernel_memory;
mod layout;
mod pending;
mod target;
mod target_queues;
mod target_rows;
mod unseen;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use aya::Ebpf;
use nvmelag_common::slot::Slot;
use nvmelag_core::model::{Activity, Moment, Nanos, PollContext, Source, Sources, Target};
use nvmelag_core::text;
use strum::IntoEnumIterator;

pub(super) use self::device_mapper::DeviceMapper;
use self::layout::Layout;
use self::target::TargetReader;
pub use self::target_rows::TargetRows;
use super::btf;
use super::hooks::Hooks;
use super::subsystem::Subsystem;
use crate::memory;

/// A module that is still loading refuses its hooks, so a failure is tried again after this long.
const ATTACH_RETRY: Nanos = Nanos::secs(2);
/// The wait grows with each failure, up to this many times the first.
const MAX_BACKOFF: u32 = 30;

enum State {
    /// Its hooks work, and are attached whenever they are needed.
    Attached,
    /// These modules came without BTF.
    LacksTypes(Vec<&'static str>),
    Failed {
        reason: String,
        retry_at: Moment,
        attempts: u32,
    },
}

impl State {
    fn failed(error: &anyhow::Error, now: Moment, attempts: u32) -> Self {
        let retry_at = now + ATTACH_RETRY.times(attempts.min(MAX_BACKOFF).into());
        Self::Failed { reason: format!("{error:#}"), retry_at, attempts }
    }
}

/// Which modules are traced, and what is known of them.
pub struct Modules {
    layout: Layout,
    /// Of each subsystem that has devices.
    states: BTreeMap<Subsystem, State>,
    target: TargetReader,
}

impl Modules {
    pub(super) fn new(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self { layout: Layout::new(ebpf)?, states: BTreeMap::new(), target: TargetReader::new(ebpf)? })
    }

    /// Attaches to each subsystem that has devices, and lets go of those that have none.
    pub(super) fn follow(&mut self, now: Moment, hooks: &mut Hooks, has_stages: bool) {
        for subsystem in Subsystem::iter() {
            if !subsystem.has_devices() {
                hooks.detach(subsystem);
                if self.states.remove(&subsystem).is_some() && subsystem == Subsystem::Wire {
                    self.layout.forget_wire();
                }
                continue;
            }
            let attempts = match self.states.get(&subsystem) {
                None | Some(State::LacksTypes(_)) => 1,
                Some(State::Failed { retry_at, attempts, .. }) if now >= *retry_at => attempts + 1,
                Some(_) => continue,
            };
            let mut untyped = subsystem.needs_types_of().to_vec();
            untyped.retain(|module| btf::lacks_types(module));
            if !untyped.is_empty() {
                self.states.insert(subsystem, State::LacksTypes(untyped));
                continue;
            }
            let state = match self.attach(subsystem, hooks) {
                Ok(()) => State::Attached,
                Err(error) => State::failed(&error, now, attempts),
            };
            self.states.insert(subsystem, state);
            memory::give_back();
        }
        self.keep_needed(now, hooks, has_stages);
    }

    /// Of the hooks that work, leaves attached just those that are needed.
    pub(super) fn keep_needed(&mut self, now: Moment, hooks: &mut Hooks, has_stages: bool) {
        for (&subsystem, state) in
            self.states.iter_mut().filter(|(_, state)| matches!(state, State::Attached))
        {
            if !subsystem.is_needed(has_stages) {
                hooks.detach(subsystem);
            } else if !hooks.is_attached(subsystem)
                && let Err(error) = hooks.attach(subsystem)
            {
                *state = State::failed(&error, now, 1);
            }
        }
    }

    /// The probes get the module's layout before they can run.
    fn attach(&mut self, subsystem: Subsystem, hooks: &mut Hooks) -> Result<()> {
        self.layout.learn(subsystem)?;
        if subsystem == Subsystem::Target { self.target.attach(hooks) } else { hooks.attach(subsystem) }
    }

    /// Each source that has devices, and what is wrong with it. All that lacks BTF is one problem.
    pub fn sources(&self) -> Sources {
        let mut sources = Sources::new();
        let (mut untyped, mut unseen) = (BTreeSet::<&str>::new(), Vec::new());
        for (subsystem, state) in &self.states {
            match state {
                State::Attached => _ = sources.entry(subsystem.source()).or_default(),
                State::LacksTypes(modules) => {
                    untyped.extend(modules);
                    unseen.push(subsystem.gives());
                }
                State::Failed { reason, .. } => {
                    let problem = format!("{} cannot be seen: {reason}", subsystem.gives());
                    sources.insert(subsystem.source(), Some(problem));
                }
            }
        }
        if !unseen.is_empty() {
            let (untyped, unseen) = (text::join(untyped, ", "), text::join(unseen, "; "));
            let problem = format!("some drivers have no BTF ({untyped}), so these cannot be seen: {unseen}");
            sources.insert(Source::ModuleBtf, Some(problem));
        }
        sources
    }

    pub(super) fn works(&self, subsystem: Subsystem) -> bool {
        matches!(self.states.get(&subsystem), Some(State::Attached))
    }

    /// The block layer's probe counts them, once it has the layout of NVMe's requests.
    pub(super) fn sees_admin_commands(&self) -> bool {
        self.works(Subsystem::NvmeStatus) && self.layout.knows_admin_queues()
    }

    /// What cannot be seen of the target, though its probes work.
    pub(super) fn notes(&self) -> Vec<String> {
        if self.works(Subsystem::Target) { self.target.notes() } else { Vec::new() }
    }

    /// By the kernel's number for each.
    pub(super) fn poll_contexts(&self) -> [Option<PollContext>; 4] {
        self.layout.poll_contexts
    }

    /// Before a scan of the in-flight table.
    pub(super) fn begin_scan(&mut self, now: Moment, hooks: &Hooks) {
        self.target.begin_scan(now, hooks);
    }

    /// Takes note of the slot of a command at the target. False if it is to be given back.
    pub(super) fn keeps(&mut self, now: Moment, address: u64, slot: &Slot, hooks: &Hooks) -> bool {
        self.target.keeps(now, address, slot, hooks)
    }

    /// The age of the target's oldest command at the last scan.
    pub fn oldest_command(&self) -> Option<Nanos> {
        self.target.oldest_age()
    }

    /// How many commands it had then.
    pub fn commands_waiting(&self) -> u64 {
        self.target.commands_waiting()
    }

    /// The target's controllers whose oldest command had waited for `age` at the last scan. Each has only
    /// that command, with the backing of its namespace.
    pub fn controllers_waiting(&self, age: Nanos) -> Vec<Target> {
        self.target.waiting(age)
    }

    /// Adds the target's controllers to an interval.
    pub(super) fn add_targets(&mut self, rows: TargetRows, activity: &mut Activity, hooks: &Hooks) {
        self.target.close(rows, activity, &mut self.layout, hooks);
    }
}
