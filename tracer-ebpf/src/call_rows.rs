//! What user space gets of the calls that have ended: histograms by process and file, and the slowest.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::btf_maps::{Array, PerCpuArray, RingBuf};
use aya_ebpf::helpers::generated::{bpf_get_current_comm, bpf_probe_read_kernel_str, bpf_snprintf};
use aya_ebpf::macros::btf_map;
use nvmelag_common::calls::{
    Answers, Caller, FILE_ROWS, File, PATH_BYTES, PATH_DEPTH, PROCESS_ROWS, Row, SLOW_NS, SlowCall,
};
use nvmelag_common::slow::{LIMITERS, Limiter};
use nvmelag_common::spread;

use crate::bpf::{self, SHARED, peek};
use crate::calls::{Thread, current, process_of};
use crate::kernel::{field, follow, kernel};
use crate::record::Time;
use crate::tenant::Cgroup;

/// A key may be in any of this many rows that follow one another.
const WAYS: u32 = 4;

/// The loader sets the size.
#[btf_map]
static CALL_ROWS: Array<Row, 1, SHARED> = Array::new();

#[btf_map]
static CALL_ANSWERS: Array<Answers, 1, SHARED> = Array::new();

/// Cgroups are spread over them, so that a slow job does not hide the others.
#[btf_map]
static CALL_LIMITS: PerCpuArray<Limiter, LIMITERS> = PerCpuArray::new();

/// The loader sets the size.
#[btf_map]
static SLOW_CALLS: RingBuf<SlowCall, 4096> = RingBuf::new();

#[inline(always)]
fn limiter(cgroup: u32) -> Option<&'static mut Limiter> {
    bpf::value(CALL_LIMITS.get_ptr_mut(spread(cgroup.into()) >> 28))
}

#[inline(always)]
pub fn miss() {
    if let Some(answers) = bpf::value(CALL_ANSWERS.get_ptr_mut(0)) {
        bpf::add(&mut answers.missed, 1);
    }
}

#[inline(always)]
fn cgroup_of(task: u64) -> Cgroup {
    let cgroup = follow(follow(task, field!(cgroups.task_set)), field!(cgroups.set_cgroup));
    let folder: u64 = follow(cgroup, field!(cgroups.cgroup_folder));
    Cgroup { id: follow(folder, field!(cgroups.folder_id)), folder: bpf::address_of(folder) }
}

#[inline(always)]
fn copy_path(caller: &mut Caller, inode: u64) {
    let alias: u64 = peek(inode, kernel!(calls.inode_names));
    if alias == 0 {
        return;
    }
    let mut dentry = alias - u64::from(kernel!(calls.dentry_alias));
    for _ in 0..PATH_DEPTH {
        let parent: u64 = peek(dentry, kernel!(calls.dentry_parent));
        // Read back each time, so that the verifier need not follow the sum.
        let length = bpf::load(&caller.length) as usize;
        if parent == dentry || length >= PATH_BYTES {
            caller.is_whole = (parent == dentry).into();
            return;
        }
        let name: u64 = peek(dentry, kernel!(calls.dentry_name));
        // SAFETY: the helper checks the address, and `names` has room for a name beyond `PATH_BYTES`.
        let copied = unsafe {
            let end = caller.names.as_mut_ptr().add(bpf::masked::<PATH_BYTES>(length));
            bpf_probe_read_kernel_str(end.cast(), PATH_BYTES as u32, name as *const _)
        };
        if copied <= 0 {
            return;
        }
        bpf::store(&mut caller.length, length as u32 + copied as u32);
        dentry = parent;
    }
}

/// Describes the current task, and its file unless `inode` is 0.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn lag_describe_caller(caller: *mut Caller, kind: u32, device: u32, inode: u64) -> u32 {
    // SAFETY: the callers pass a reference.
    let Some(caller) = (unsafe { caller.as_mut() }) else { return 0 };
    let task = current();
    (caller.process, caller.cgroup, caller.device) = (process_of(task), cgroup_of(task).named(), device);
    // SAFETY: the helper writes at most that many bytes.
    unsafe { bpf_get_current_comm(caller.command.as_mut_ptr().cast(), size_of_val(&caller.command) as u32) };
    bpf::store(&mut caller.length, 0);
    bpf::store(&mut caller.is_whole, 0);
    if inode != 0 {
        copy_path(caller, inode);
    }
    bpf::fence();
    bpf::store(&mut caller.kind, kind);
    0
}

/// Where the search for the row of `key` begins. Its upper bits are the best mixed.
#[inline(always)]
fn home(key: u64) -> u32 {
    (key >> 48) as u32
}

#[inline(always)]
fn row_at(number: u32) -> Option<&'static mut Row> {
    bpf::value(CALL_ROWS.get_ptr_mut(number))
}

/// The row of `key` among `count` rows from `first`. `describe` fills in a new one.
#[inline(always)]
fn row(key: u64, first: usize, count: usize, describe: impl Fn(&mut Caller)) -> Option<&'static mut Row> {
    // A row that was freed may be taken though a later one has the key. User space adds both up.
    for way in 0..WAYS {
        let row = row_at(first as u32 + (home(key) + way) % count as u32)?;
        let found = bpf::load(&row.key);
        if found == key {
            return Some(row);
        }
        if found == 0 && bpf::swap_if(&mut row.key, 0, key) {
            describe(&mut row.caller);
            return Some(row);
        }
    }
    None
}

#[inline(always)]
fn mix(key: u64, word: u64) -> u64 {
    (key ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1
}

/// The start of each key of a task's calls of one kind.
#[inline(always)]
fn whose(task: u64, cgroup: u32, kind: u32) -> u64 {
    mix(0, u64::from(cgroup) << 32 | u64::from(process_of(task) << 4 | kind << 1))
}

#[inline(always)]
fn key_of(whose: u64, file: &File) -> u64 {
    mix(mix(whose, file.inode), u64::from(file.generation) << 1)
}

#[inline(always)]
fn count(row: &mut Row, ns: u64) {
    let time = Time::new(ns);
    bpf::add(&mut row.counts[time.bucket], 1);
    bpf::add(&mut row.sum, time.ns);
}

/// Adds a call of the current task to the row of its file, or else to that of its process.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn lag_add_call(whose: u64, kind: u32, file: *const File, ns: u64) -> u32 {
    // SAFETY: the callers pass a reference.
    let Some(file) = (unsafe { file.as_ref() }) else { return 0 };
    let describe =
        |inode| move |caller: &mut Caller| _ = lag_describe_caller(caller, kind, file.device, inode);
    let found = row(key_of(whose, file), 0, FILE_ROWS, describe(file.inode))
        .or_else(|| row(mix(whose, u64::from(file.device) << 1), FILE_ROWS, PROCESS_ROWS, describe(0)));
    found.map_or_else(miss, |row| count(row, ns));
    0
}

/// Counts a call of the current task that only hands I/O to the kernel.
#[inline(always)]
pub fn add_untimed(task: u64, kind: u32) {
    // The verifier refuses a pointer to a constant as an argument.
    let no_file = File { inode: bpf::opaque(0), generation: 0, device: 0 };
    lag_add_call(whose(task, cgroup_of(task).id, kind), kind, &raw const no_file, 0);
}

/// Adds the call of the current task, which ended at `end`. A fault is added later than that, at `now`.
#[inline(always)]
pub fn add(task: u64, thread: &mut Thread, end: u64, now: impl FnOnce() -> u64) {
    let (cgroup, total) = (cgroup_of(task).id, end.saturating_sub(thread.start));
    let whose = whose(task, cgroup, thread.kind);
    let key = key_of(whose, &thread.file);
    // Nearly every call finds its row in the first place.
    match row_at(home(key) % FILE_ROWS as u32) {
        Some(row) if bpf::likely(bpf::load(&row.key) == key) => count(row, total),
        _ => _ = lag_add_call(whose, thread.kind, &raw const thread.file, total),
    }
    if bpf::likely(total < SLOW_NS) {
        return;
    }
    // An earlier time would take the limiter back to an earlier window.
    let now = now();
    if limiter(cgroup).is_some_and(|limiter| !limiter.has_slower(now, total)) {
        lag_pass_on_call(thread, cgroup, end, now);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn lag_pass_on_call(thread: *const Thread, cgroup: u32, end: u64, now: u64) -> u32 {
    // SAFETY: the caller passes a reference.
    let Some(thread) = (unsafe { thread.as_ref() }) else { return 0 };
    if !limiter(cgroup).is_some_and(|limiter| limiter.admits(now, end - thread.start, false)) {
        return 0;
    }
    let Some(mut reserved) = SLOW_CALLS.reserve(0) else { return 0 };
    // SAFETY: every bit pattern is a `SlowCall`, and the ring buffer holds only earlier ones.
    let slow = unsafe { reserved.assume_init_mut() };
    (slow.start, slow.end) = (thread.start, end);
    // SAFETY: both are references, to different maps. An assignment would go by way of the stack, which has no room.
    unsafe { core::ptr::copy_nonoverlapping(&raw const thread.sleeps, &raw mut slow.sleeps, 1) };
    lag_describe_caller(&raw mut slow.caller, thread.kind, thread.file.device, thread.file.inode);
    reserved.submit(BPF_RB_NO_WAKEUP.into());
    0
}

#[unsafe(link_section = ".rodata")]
static FUNCTION_FORMAT: [u8; 4] = *b"%ps\0";

/// Names the function that an address is in. `/proc/kallsyms` would need `CAP_SYSLOG`.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub extern "C" fn lag_name_function(ctx: *mut core::ffi::c_void) -> u32 {
    let mut address = bpf::argument(ctx, 0);
    let Some(Answers { function, .. }) = bpf::value(CALL_ANSWERS.get_ptr_mut(0)) else { return 0 };
    // SAFETY: the helper writes at most the buffer's length, and the format takes one word.
    unsafe {
        let (text, length) = (function.as_mut_ptr().cast(), size_of_val(function) as u32);
        bpf_snprintf(text, length, FUNCTION_FORMAT.as_ptr().cast(), &raw mut address, 8);
    }
    1
}
