//! Reads, writes, fsyncs and major page faults, from their start to their end, and what they sleep for.
//!
//! | Hook | Use |
//! |---|---|
//! | `sys_enter`, `sys_exit` | A system call's start and end |
//! | `mm_filemap_add_to_page_cache` | A fault's start: it needs a page that is not in memory |
//! | `sched_switch` | Each sleep of a call |
//!
//! No tracepoint marks a fault's end. The thread's counts of faults show at its next event that the fault is over,
//! and whether it was major. It ended when the thread last woke.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::helpers::generated::{
    bpf_get_current_ancestor_cgroup_id, bpf_get_current_task_btf, bpf_get_task_stack,
};
use aya_ebpf::macros::{btf_map, btf_tracepoint};
use aya_ebpf::programs::BtfTracePointContext;
use nvmelag_common::calls::{
    FRAMES, File, SLOW_NS, STACKS, SYSTEM_CALLS, Scope, Sleeps, THREADS, kind, sleep,
};

use crate::bpf::{self, SHARED, peek};
use crate::call_rows;
use crate::kernel::{field, follow, kernel};

const EXT4: u32 = 0xef53;
const XFS: u32 = 0x5846_5342;
/// `PF_KTHREAD` and `PF_IO_WORKER`: tasks that never run a program's code.
const WORKS_FOR_OTHERS: u32 = 0x0020_0010;
const TASK_DEAD: u32 = 0x80;
const TASK_WAKEKILL: u32 = 0x100;
/// How far up a process's parents are searched.
const GENERATIONS: usize = 16;

/// A call that is under way.
#[repr(C)]
pub struct Thread {
    /// The thread's id, or 0 while this is free.
    owner: u64,
    pub kind: u32,
    /// The [`sleep`] that began at `asleep`, until it has been added up.
    sleep: u32,
    pub start: u64,
    asleep: u64,
    woken: u64,
    /// The thread's counts: of its waits for a CPU at `asleep`, and of its faults at `start`.
    run_delay: u64,
    minor_faults: u64,
    major_faults: u64,
    /// It stays for the next call, which is often on the same file.
    pub file: File,
    pub sleeps: Sleeps,
}

/// The loader sets the size.
#[btf_map]
static CALLS: Array<Thread, 1, SHARED> = Array::new();

#[btf_map]
static CALL_SCOPE: Array<Scope, 1, SHARED> = Array::new();

#[inline(always)]
pub fn current() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_current_task_btf() as u64 }
}

#[inline(always)]
fn id_of(task: u64) -> u32 {
    follow(task, field!(calls.task_thread))
}

#[inline(always)]
pub fn process_of(task: u64) -> u32 {
    follow(task, field!(calls.task_process))
}

#[inline(always)]
fn entry(id: u32) -> Option<&'static mut Thread> {
    bpf::value(CALLS.get_ptr_mut(id % THREADS as u32))
}

/// The call that a task is in. The idle task has id 0.
#[inline(always)]
fn call_of(task: u64) -> Option<&'static mut Thread> {
    let id = id_of(task);
    if id == 0 {
        return None;
    }
    entry(id).filter(|thread| thread.is_of(id))
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn lag_descends_from(ancestor: u32) -> u32 {
    let mut task = current();
    for _ in 0..GENERATIONS {
        task = follow(task, field!(calls.task_parent));
        match process_of(task) {
            0 => break,
            process if process == ancestor => return 1,
            _ => {}
        }
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn lag_is_in_cgroups() -> u32 {
    let Some(scope) = CALL_SCOPE.get(0) else { return 0 };
    // The verifier of Linux 6.1 cannot follow a bound that is not constant.
    for &[depth, id] in &scope.cgroups {
        if id == 0 {
            break;
        }
        // SAFETY: the helper gives 0 for a depth that the task's cgroup does not have.
        if unsafe { bpf_get_current_ancestor_cgroup_id(depth as i32) } == id {
            return 1;
        }
    }
    0
}

#[inline(always)]
fn is_in_scope(scope: &Scope, task: u64) -> bool {
    let process = process_of(task);
    process != scope.tracer
        && (scope.process == 0 || scope.process == process)
        && (scope.ancestor == 0 || lag_descends_from(scope.ancestor) != 0)
        && (scope.cgroup_count == 0 || lag_is_in_cgroups() != 0)
}

/// The device of an inode's file system, or 0 if its calls are not timed.
#[inline(always)]
fn device_of(inode: u64) -> u32 {
    let file_system: u64 = peek(inode, kernel!(calls.inode_super));
    match peek(file_system, kernel!(calls.super_magic)) {
        EXT4 | XFS => peek(file_system, kernel!(calls.super_device)),
        _ => 0,
    }
}

impl Thread {
    /// Starts to time a call on an inode by the current task, which has that id. Gives whether it did.
    #[inline(always)]
    fn begin(&mut self, id: u32, kind: u32, inode: u64) -> bool {
        if !bpf::likely(bpf::swap_if(&mut self.owner, 0, id.into())) {
            if device_of(inode) != 0 {
                call_rows::miss();
            }
            return false;
        }
        let generation = peek(inode, kernel!(calls.inode_generation));
        if !bpf::likely(self.file.inode == inode && self.file.generation == generation) {
            self.file = File { inode, generation, device: device_of(inode) };
        }
        if self.file.device == 0 {
            self.free();
            return false;
        }
        self.kind = kind;
        self.start = bpf::now();
        true
    }

    #[inline(always)]
    fn is_of(&self, id: u32) -> bool {
        bpf::load(&self.owner) == u64::from(id)
    }

    #[inline(always)]
    fn free(&mut self) {
        if self.asleep != 0 {
            self.sleeps.ns.iter_mut().for_each(|ns| bpf::store(ns, 0));
            bpf::store(&mut self.sleeps.longest, 0);
            bpf::store(&mut self.sleep, sleep::OTHER);
            bpf::store(&mut self.asleep, 0);
        }
        bpf::fence();
        bpf::store(&mut self.owner, 0);
    }

    /// Adds up the last sleep. The kernel counts the wait for a CPU that followed it only once the thread runs.
    #[inline(always)]
    fn add_sleep(&mut self, run_delay: u64) {
        if self.sleep != sleep::OTHER {
            let runnable = run_delay.wrapping_sub(self.run_delay);
            let slept = self.woken.saturating_sub(self.asleep).saturating_sub(runnable);
            self.sleeps.ns[bpf::masked::<{ 2 * STACKS }>(self.sleep as usize)] += slept;
            self.sleeps.longest = self.sleeps.longest.max(slept);
        }
    }

    /// Of the current task, as is the next.
    #[inline(always)]
    fn end_at(&mut self, task: u64, end: u64, now: impl FnOnce() -> u64) {
        self.add_sleep(follow(task, field!(calls.task_run_delay)));
        call_rows::add(task, self, end, now);
        self.free();
    }

    #[inline(always)]
    fn is_ended_fault(&self, task: u64) -> bool {
        self.kind == kind::FAULT
            && (self.major_faults != follow::<u64, _>(task, field!(calls.task_major_faults))
                || self.minor_faults != follow::<u64, _>(task, field!(calls.task_minor_faults)))
    }

    #[inline(always)]
    fn leave_cpu(&mut self, task: u64, is_preempted: bool) {
        let state: u32 = follow(task, field!(calls.task_state));
        if self.is_ended_fault(task) {
            lag_end_unseen(self);
            return;
        }
        if state & TASK_DEAD != 0 {
            return self.free();
        }
        let run_delay = follow(task, field!(calls.task_run_delay));
        self.add_sleep(run_delay);
        let awaits_io =
            u32::from(follow::<u8, _>(task, field!(calls.task_iowait))) & kernel!(calls.iowait_flag) != 0;
        // The kernel counts a pause for dirty pages as a wait for I/O, but one that a signal can end.
        let may_be_throttled = self.kind == kind::WRITE && state & TASK_WAKEKILL != 0;
        self.sleep = match (is_preempted || state == 0, awaits_io && !may_be_throttled) {
            (true, _) => sleep::OTHER,
            (false, true) => sleep::IO,
            (false, false) => sleep::UNKNOWN,
        };
        self.run_delay = run_delay;
        self.asleep = bpf::now();
    }

    /// The task does not run yet, so its stack is still that of its sleep.
    #[inline(always)]
    fn get_cpu(&mut self, task: u64) {
        self.woken = bpf::now();
        if self.sleep != sleep::UNKNOWN {
            return;
        }
        self.sleep = sleep::OTHER;
        if self.woken.wrapping_sub(self.asleep) < SLOW_NS {
            return;
        }
        let mut frames = core::mem::MaybeUninit::<[u64; FRAMES]>::uninit();
        // SAFETY: the helper fills the whole buffer, with zeroes where it has no frame.
        let frames = unsafe {
            bpf_get_task_stack(task as *mut _, frames.as_mut_ptr().cast(), 8 * FRAMES as u32, 0);
            frames.assume_init_ref()
        };
        for index in 0..STACKS {
            let place = sleep::FIRST_STACK as usize + index;
            let known = &mut self.sleeps.stacks[index];
            let differences = (0..FRAMES).fold(0, |bits, frame| bits | (known[frame] ^ frames[frame]));
            if bpf::opaque(differences) == 0 || self.sleeps.ns[place] == 0 {
                (0..FRAMES).for_each(|frame| bpf::store(&mut known[frame], frames[frame]));
                self.sleep = place as u32;
                return;
            }
        }
    }
}

/// Ends what the current task began and no event has ended. Only a major fault is counted.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn lag_end_unseen(thread: *mut Thread) -> u32 {
    // SAFETY: the callers pass a reference.
    let Some(thread) = (unsafe { thread.as_mut() }) else { return 0 };
    let task = current();
    if thread.kind == kind::FAULT
        && thread.asleep != 0
        && thread.major_faults != follow::<u64, _>(task, field!(calls.task_major_faults))
    {
        thread.end_at(task, thread.woken, bpf::now);
    } else {
        thread.free();
    }
    0
}

#[btf_tracepoint]
pub fn lag_call_enter(ctx: BtfTracePointContext) {
    let (Some(scope), number) = (CALL_SCOPE.get(0), ctx.arg::<u64>(1) as usize) else { return };
    let kind = u32::from(scope.kinds[bpf::masked::<SYSTEM_CALLS>(number)]);
    if kind == 0 || number >= SYSTEM_CALLS {
        return;
    }
    let task = current();
    // A 32-bit program numbers its system calls differently.
    if follow::<u32, _>(task, field!(calls.task_mode)) & kernel!(calls.mode_32_bit) != 0
        || !is_in_scope(scope, task)
    {
        return;
    }
    let id = id_of(task);
    let Some(thread) = entry(id) else { return };
    if !bpf::likely(!thread.is_of(id)) {
        lag_end_unseen(thread);
    }
    if kind >= kind::IO_URING {
        return call_rows::add_untimed(task, kind);
    }
    let descriptor = follow::<u64, _>(ctx.arg(0), field!(calls.first_argument)) as u32;
    let table: u64 = follow(follow(task, field!(calls.task_files)), field!(calls.files_table));
    if descriptor < follow(table, field!(calls.table_size)) {
        let files = bpf::address_of(follow(table, field!(calls.table_files)));
        let file: u64 = peek(files + 8 * u64::from(descriptor), 0);
        thread.begin(id, kind, peek(file, kernel!(calls.file_inode)));
    }
}

#[btf_tracepoint]
pub fn lag_call_exit(_ctx: BtfTracePointContext) {
    let task = current();
    match call_of(task) {
        Some(thread) if thread.kind == kind::FAULT => _ = lag_end_unseen(thread),
        Some(thread) => {
            let now = bpf::now();
            thread.end_at(task, now, || now);
        }
        None => {}
    }
}

/// Pages are also added by system calls that are not timed, and by minor faults that read ahead. What those begin
/// is dropped when they end.
#[btf_tracepoint]
pub fn lag_call_fault(ctx: BtfTracePointContext) {
    let task = current();
    let id = id_of(task);
    let Some(thread) = entry(id).filter(|_| id != 0) else { return };
    if thread.is_of(id) {
        if !thread.is_ended_fault(task) {
            return;
        }
        lag_end_unseen(thread);
    }
    if follow::<u32, _>(task, field!(cgroups.task_flags)) & WORKS_FOR_OTHERS != 0
        || !CALL_SCOPE.get(0).is_some_and(|scope| is_in_scope(scope, task))
    {
        return;
    }
    let mapping: u64 = peek(bpf::address_of(ctx.arg(0)), kernel!(calls.page_mapping));
    if thread.begin(id, kind::FAULT, peek(mapping, kernel!(calls.mapping_inode))) {
        thread.minor_faults = follow(task, field!(calls.task_minor_faults));
        thread.major_faults = follow(task, field!(calls.task_major_faults));
    }
}

#[btf_tracepoint]
pub fn lag_call_switch(ctx: BtfTracePointContext) {
    let (from, to) = (ctx.arg::<u64>(1), ctx.arg::<u64>(2));
    if let Some(thread) = call_of(from) {
        thread.leave_cpu(from, ctx.arg::<u64>(0) as u8 != 0);
    }
    if let Some(thread) = call_of(to) {
        thread.get_cpu(to);
    }
}
