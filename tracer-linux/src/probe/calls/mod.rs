//! The call probes, which come and go, and the search for frozen file systems, which is always on.

pub mod freezes;
mod harvest;
pub mod layout;
mod scope;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem::offset_of;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, ensure};
use aya::Ebpf;
use aya::maps::{MapData, RingBuf};
use aya::programs::links::FdLink;
use enum_map::EnumMap;
use nvmelag_common::calls::{self, Answers, Busy, Row, sleep};
use nvmelag_core::analysis::call_layers::{self, InFlightBelow};
use nvmelag_core::model::{CallLayer, Calls, DiskId, Freeze, Merge, Moment, Nanos, Now, SlowCall};
use nvmelag_core::order::OrderBy;
use nvmelag_core::text;

use self::freezes::FreezeLayout;
pub use self::scope::Callers;
use super::hooks::Hooks;
use super::layout::BlockLayer;
use super::modules::kernel_memory::{self, KernelMemory, ReadWords};
use super::programs::Group;
use super::shared::{self, Shared};
use super::{Probes, take_map};
use crate::clock;
use crate::host::file_systems::{self, DeviceNumber, FileSystems};

const NAME_FUNCTION: &str = "lag_name_function";
/// Of the slow calls that one poll finds, this many on each file system are divided among the layers.
const DIVIDED: usize = Calls::PER_INTERVAL.1;

/// The large maps, each with its size. Without room for calls they get the least.
pub fn map_sizes(has_room: bool) -> [(&'static str, u32); 4] {
    let rows = calls::FILE_ROWS + calls::PROCESS_ROWS;
    [("CALLS", calls::THREADS), ("CALL_ROWS", rows), ("BUSY", Busy::ENTRIES), ("SLOW_CALLS", 1 << 20)]
        .map(|(name, size)| (name, if has_room { size as u32 } else { 1 }))
}

/// What is held only while calls are timed.
struct Attached {
    /// Dropping a link detaches its program.
    _links: Vec<FdLink>,
    /// `None` until the host has a volume.
    volume_links: Option<Vec<FdLink>>,
    drained: Moment,
    slowest: Vec<SlowCall>,
}

/// The call probes' maps.
struct Maps {
    scope: Shared,
    threads: Shared,
    bios: Shared,
    rows: Shared,
    busy: Shared,
    answers: Shared,
    slow: RingBuf<MapData>,
    /// The kernel's functions, by the addresses in them that have been on a stack.
    functions: BTreeMap<u64, String>,
}

impl Maps {
    fn new(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            scope: Shared::named(ebpf, "CALL_SCOPE")?,
            threads: Shared::named(ebpf, "CALLS")?,
            bios: Shared::named(ebpf, "BIOS")?,
            rows: Shared::named(ebpf, "CALL_ROWS")?,
            busy: Shared::named(ebpf, "BUSY")?,
            answers: Shared::named(ebpf, "CALL_ANSWERS")?,
            slow: take_map(ebpf, "SLOW_CALLS")?,
            functions: BTreeMap::new(),
        })
    }

    /// What was under way when the probes were last detached has ended unseen, and modules may have changed.
    fn clear(&mut self) {
        for map in [&self.threads, &self.bios, &self.rows] {
            map.words().iter().for_each(|word| word.store(0, Ordering::Relaxed));
        }
        while self.slow.next().is_some() {}
        self.functions.clear();
    }

    fn layer_of(&mut self, stack: &[u64], hooks: &Hooks) -> CallLayer {
        for &address in stack {
            self.functions.entry(address).or_insert_with(|| {
                let answer = hooks.run(NAME_FUNCTION, &[address]);
                let answers = answer.map(|_| shared::snapshot::<Answers>(self.answers.words()));
                answers.map(|answers| text::from_c(&answers.function)).unwrap_or_default()
            });
        }
        call_layers::layer_of_sleep(stack.iter().map(|address| self.functions[address].as_str()))
    }

    fn divide(
        &mut self,
        slow: &calls::SlowCall,
        stack: &file_systems::Stack,
        hooks: &Hooks,
    ) -> EnumMap<CallLayer, Nanos> {
        let calls::Sleeps { ns, longest, stacks } = &slow.sleeps;
        let mut slept = EnumMap::default();
        slept[CallLayer::Block] = Nanos(ns[sleep::IO as usize]);
        for (&ns, frames) in ns[sleep::FIRST_STACK as usize..].iter().zip(stacks).filter(|(ns, _)| **ns > 0) {
            slept[self.layer_of(frames, hooks)].merge_from(&Nanos(ns));
        }
        let (call, shortest) =
            ((Moment(slow.start), Moment(slow.end)), call_layers::shortest_request(Nanos(*longest)));
        let on = |disk: &DiskId| harvest::in_flight(&self.busy, *disk, call, shortest);
        let below = stack.has_start_times.then(|| InFlightBelow {
            on_disks: stack.disks.iter().flat_map(on).collect(),
            on_volume: stack.volume.iter().flat_map(on).collect(),
        });
        call_layers::divide(call, slept, below)
    }
}

/// The part of [`Probes`] that is about calls.
pub struct CallProbes {
    /// Where a task has its process's number, or why calls cannot be timed.
    task_process: Result<u32, String>,
    freezes: Option<FreezeLayout>,
    copied: Shared,
    maps: Maps,
    attached: Option<Attached>,
}

impl CallProbes {
    pub fn new(ebpf: &mut Ebpf, block: &BlockLayer, has_room: bool) -> Result<Self> {
        let task_process = match block.offsets.calls.task_process {
            _ if !has_room => Err("the probes were loaded without room for them"),
            offset if offset != 0 && block.has_cgroups() => Ok(offset),
            _ => Err(
                "this kernel lacks CONFIG_SCHED_INFO, CONFIG_BLK_CGROUP or a field that they need; -v says which",
            ),
        };
        Ok(Self {
            task_process: task_process.map_err(String::from),
            freezes: block.freezes,
            copied: Shared::named(ebpf, "COPIED_WORDS")?,
            maps: Maps::new(ebpf)?,
            attached: None,
        })
    }
}

impl Probes {
    fn kernel_memory(&mut self) -> Result<KernelMemory<'_>> {
        self.hooks.load_raw(kernel_memory::PROGRAM)?;
        Ok(KernelMemory { copied: &self.calls.copied, hooks: &self.hooks })
    }

    /// This is done at the start, so that a host in trouble need not wait for the verifier.
    pub(super) fn load_calls(&mut self, btf: &aya::Btf) {
        let mut load = || {
            self.hooks.load_raw(NAME_FUNCTION)?;
            [Group::Calls, Group::VolumeCalls]
                .into_iter()
                .try_for_each(|group| self.hooks.load_group(btf, group))
        };
        if self.calls.task_process.is_ok()
            && let Err(error) = load()
        {
            self.calls.task_process = Err(format!("{error:#}"));
        }
    }

    pub fn has_calls(&self) -> bool {
        self.calls.attached.is_some()
    }

    /// Starts to time calls.
    pub fn attach_calls(&mut self, callers: &Callers) -> Result<()> {
        self.try_to_attach_calls(callers).context("cannot time calls")
    }

    fn try_to_attach_calls(&mut self, callers: &Callers) -> Result<()> {
        let task_process = self.calls.task_process.clone().map_err(anyhow::Error::msg)?;
        let memory = self.kernel_memory()?;
        let tracer = memory.field(memory.task(), task_process) as u32;
        ensure!(tracer != 0, "the kernel's memory cannot be read");
        shared::put(self.calls.maps.scope.words(), &callers.scope(tracer)?);
        self.calls.maps.clear();
        let volume_links = file_systems::has_volumes().then(|| self.hooks.link_group(Group::VolumeCalls));
        self.calls.attached = Some(Attached {
            volume_links: volume_links.transpose()?,
            _links: self.hooks.link_group(Group::Calls)?,
            drained: clock::moment(),
            slowest: Vec::new(),
        });
        Ok(())
    }

    /// What they have gathered since the last drain is lost.
    pub fn detach_calls(&mut self) {
        self.calls.attached = None;
    }

    /// Divides the slow calls that have ended, while the probes still know what was in flight below them.
    pub fn poll_calls(&mut self, now: Now, file_systems: &mut FileSystems) {
        let CallProbes { maps, attached: Some(attached), .. } = &mut self.calls else { return };
        let mut ended: Vec<calls::SlowCall> = Vec::new();
        while let Some(bytes) = maps.slow.next() {
            ended.extend(bytemuck::try_pod_read_unaligned::<calls::SlowCall>(&bytes));
        }
        ended.order_by_key(|slow| Reverse(slow.end.saturating_sub(slow.start)));
        let mut counts = BTreeMap::<u32, usize>::new();
        for slow in &ended {
            let count = counts.entry(slow.caller.device).or_default();
            *count += 1;
            let stack = file_systems.on(DeviceNumber(slow.caller.device));
            if let (Ok(call), true) = (harvest::call(&slow.caller), stack.is_traced && *count <= DIVIDED) {
                let layers = maps.divide(slow, stack, &self.hooks);
                attached.slowest.push(SlowCall {
                    time: now.time_of(Moment(slow.end)),
                    process: Some(harvest::process(&slow.caller)),
                    cgroup: self.tenants.path(slow.caller.cgroup),
                    call,
                    file: harvest::file(&slow.caller, &stack.file_system),
                    file_system: stack.file_system.clone(),
                    total: Moment(slow.end) - Moment(slow.start),
                    layers,
                });
            }
        }
        if attached.volume_links.is_none() && file_systems::has_volumes() {
            attached.volume_links = self.hooks.link_group(Group::VolumeCalls).ok();
        }
    }

    fn freezes(&mut self, file_systems: &mut FileSystems) -> Option<Vec<Freeze>> {
        let layout = self.calls.freezes?;
        let memory = self.kernel_memory().ok()?;
        let describe = |freezes::Frozen { device, threads, cgroups }| {
            let stack = file_systems.on(device);
            stack.is_traced.then(|| Freeze { file_system: stack.file_system.clone(), threads, cgroups })
        };
        Some(layout.frozen(&memory, memory.task())?.into_iter().filter_map(describe).collect())
    }

    /// The calls since the last drain, and the file systems that are frozen now.
    pub fn drain_calls(&mut self, now: Now, file_systems: &mut FileSystems) -> Calls {
        self.poll_calls(now, file_systems);
        let mut calls = Calls { freezes: self.freezes(file_systems), ..Calls::default() };
        let CallProbes { maps, attached: Some(attached), .. } = &mut self.calls else { return calls };
        calls.observed = now.moment - std::mem::replace(&mut attached.drained, now.moment);
        calls.slowest = std::mem::take(&mut attached.slowest);
        calls.missed = shared::take(&maps.answers.words()[offset_of!(Answers, missed) / 8]);
        for (caller, times) in maps.rows.values::<Row>().filter_map(harvest::drain_row) {
            let cgroup = self.tenants.path(caller.cgroup);
            let call = match harvest::call(&caller) {
                Ok(call) => call,
                Err(way) => {
                    calls.jobs.entry(cgroup).or_default().untimed.insert(way);
                    continue;
                }
            };
            let stack = file_systems.on(DeviceNumber(caller.device));
            if stack.is_traced {
                for table in [
                    &mut calls.jobs.entry(cgroup).or_default().times,
                    calls.processes.entry(Some(harvest::process(&caller))).or_default(),
                    calls.files.entry(harvest::file(&caller, &stack.file_system)).or_default(),
                ] {
                    table.entry(call).or_default().merge_from(&times);
                }
            }
        }
        calls.bound(Calls::PER_INTERVAL);
        calls
    }
}
