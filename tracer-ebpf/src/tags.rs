//! Finding the requests in flight from a hardware queue's tags, at no cost to any of them.
//!
//! Neither program is ever attached: user space runs them. They hold no lock, so all that they read may
//! change or be freed meanwhile. Such a read is harmless, and a request counts only if it makes sense.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::helpers::generated::{bpf_get_current_task, bpf_jiffies64};
use aya_ebpf::macros::btf_map;
use aya_ebpf::programs::RawTracePointContext;
use nvmelag_common::slot::Life;
use nvmelag_common::tags::{Findings, SIGHTINGS, Sighting};

use crate::bpf::{self, SHARED, peek};
use crate::kernel::kernel;
use crate::request::{Request, state};
use crate::{inflight, rdma, sampling};

const POINTER_BYTES: u64 = 8;
/// The deepest queue has 10,240 tags, 64 to a word.
const MOST_WORDS: u32 = 256;

#[btf_map]
static FINDINGS: Array<Findings, 1, SHARED> = Array::new();

#[inline(always)]
fn findings() -> Option<&'static mut Findings> {
    bpf::value(FINDINGS.get_ptr_mut(0))
}

/// Whether the queue at `hctx` is the one that a program's second and third arguments name: a disk, and a number.
///
/// A controller's reset can replace a disk's queues. The kernel keeps the old ones, but not in sysfs.
#[inline(always)]
fn is_asked_for(hctx: u64, ctx: &RawTracePointContext) -> bool {
    let gendisk: u64 = peek(peek(hctx, kernel!(tags.hctx_queue)), kernel!(queue_disk));
    peek::<u32>(gendisk, kernel!(disk_seq)) == ctx.arg::<u64>(1) as u32
        && peek::<u32>(hctx, kernel!(hctx_queue_num)) == ctx.arg::<u64>(2) as u32
        && peek::<u64>(hctx, kernel!(tags.hctx_folder)) != 0
}

/// Finds the queue behind a descriptor of its folder in sysfs, if it [`is_asked_for`]. This is the
/// one way to a queue that has had no request yet, and a hidden path has no device to open. Returns 1 if found.
// aya's `raw_tracepoint` macro would discard the result.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub extern "C" fn lag_find_queue(ctx: *mut core::ffi::c_void) -> u32 {
    let ctx = RawTracePointContext::new(ctx);
    let descriptor = ctx.arg::<u64>(0);
    let Some(findings) = findings() else { return 0 };
    // SAFETY: the helper has no preconditions.
    let task = unsafe { bpf_get_current_task() };
    let table: u64 = peek(peek(task, kernel!(tags.task_files)), kernel!(tags.files_table));
    let file: u64 = peek(peek::<u64>(table, kernel!(tags.table_files)) + descriptor * POINTER_BYTES, 0);
    let folder: u64 = peek(peek(file, kernel!(tags.file_inode)), kernel!(tags.inode_folder));
    let object: u64 = peek(folder, kernel!(tags.folder_object));
    let hctx = object.wrapping_sub(kernel!(tags.hctx_object).into());
    findings.address = hctx;
    is_asked_for(hctx, &ctx).into()
}

#[inline(always)]
fn acknowledgement(request: Request<false>) -> u8 {
    match rdma::life_of(request) {
        Life::Acknowledged => Sighting::ACKNOWLEDGED,
        Life::Unacknowledged => Sighting::UNACKNOWLEDGED,
        Life::Ended | Life::Alive => 0,
    }
}

/// The driver starts a request by setting its deadline, from a clock that no task caches.
#[inline(always)]
fn jiffies_with_driver(request: Request<false>, deadline: u64) -> u64 {
    let timeout: u32 = peek(request.0, kernel!(tags.request_timeout));
    // SAFETY: the helper has no preconditions.
    let left = deadline.wrapping_sub(unsafe { bpf_jiffies64() });
    // A deadline that has come says nothing: a driver aborts a request by moving its deadline to now.
    if left == 0 { 0 } else { u64::from(timeout).saturating_sub(left) }
}

/// Whether the stage probes time the request, so that user space has it from its slot.
#[inline(always)]
fn has_slot(request: Request<false>) -> bool {
    inflight::find(request.0).is_some_and(|slot| slot.disk != 0 && sampling::has_watched_since(slot.first))
}

/// Takes note of the request that holds a tag, if it is under way.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn lag_sight(address: u64) -> u32 {
    let mut request = Request::<false>(address);
    // The flush that it waits for borrows its tag, and is in no list of the tags' own.
    let is_flush = request.only_awaits_flush();
    if is_flush {
        let flushes = peek(peek(address, kernel!(request_hctx)), kernel!(tags.hctx_flushes));
        request = Request(peek(flushes, kernel!(tags.flushes_request)));
    }
    if has_slot(request) {
        return 0;
    }
    let (start, state, bio) = (request.start(), request.state(), request.bio());
    // A tag is taken before its request is filled in, and a batch takes some ahead. Until such a request has a
    // bio, its start time is that of an earlier life.
    let has_begun = state == state::IN_FLIGHT || is_flush || bio != 0;
    if !has_begun || !request.is_held() {
        return 0;
    }
    let Some(disk) = request.traced_disk() else { return 0 };
    let Some(findings) = findings() else { return 0 };
    let count = bpf::load(&findings.count) as usize;
    let sighting = &mut findings.sightings[bpf::masked::<SIGHTINGS>(count)];
    let deadline: u64 = peek(request.0, kernel!(tags.request_deadline));
    *sighting = Sighting {
        address: request.0,
        stamp: if start == 0 { deadline ^ bio } else { start },
        jiffies_with_driver: 0,
        disk,
        queue: request.queue(),
        kind: request.kind(),
        flags: if start == 0 { Sighting::UNSTAMPED } else { 0 },
    };
    if state != state::IDLE {
        sighting.jiffies_with_driver = jiffies_with_driver(request, deadline);
        sighting.flags |= Sighting::ISSUED | acknowledgement(request);
    }
    if request.start() == start && request.is_held() && count < SIGHTINGS - 1 {
        findings.count += 1;
    }
    0
}

/// `taken` has a bit for each of the requests whose addresses are listed at `requests`.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn lag_walk_word(mut taken: u64, mut requests: u64) -> u32 {
    for _ in 0..u64::BITS {
        if taken == 0 {
            break;
        }
        if taken & 1 != 0 {
            lag_sight(peek(requests, 0));
        }
        taken >>= 1;
        requests += POINTER_BYTES;
    }
    0
}

/// Lists the requests that hold the tags of the queue at an address. Returns 0 unless it
/// [`is_asked_for`].
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub extern "C" fn lag_walk_queue(ctx: *mut core::ffi::c_void) -> u32 {
    let ctx = RawTracePointContext::new(ctx);
    let hctx = ctx.arg::<u64>(0);
    let Some(findings) = findings().filter(|_| is_asked_for(hctx, &ctx)) else { return 0 };
    // Under a scheduler, each request holds one of its tags from start to end.
    let tags = match peek(hctx, kernel!(tags.hctx_scheduler_tags)) {
        0 => peek(hctx, kernel!(tags.hctx_tags)),
        tags => tags,
    };
    (findings.address, findings.count) = (tags, 0);
    let reserved = u64::from(peek::<u32>(tags, kernel!(tags.tags_reserved)));
    let mut requests = peek::<u64>(tags, kernel!(tags.tags_requests)) + reserved * POINTER_BYTES;
    let mut bitmap = tags + u64::from(kernel!(tags.tags_bitmap));
    if kernel!(tags.has_bitmap_apart) != 0 {
        bitmap = peek(bitmap, 0);
    }
    let bytes_per_word = POINTER_BYTES << (peek::<u32>(bitmap, kernel!(tags.bitmap_shift)) & 7);
    let mut word: u64 = peek(bitmap, kernel!(tags.bitmap_words));
    for _ in 0..peek::<u32>(bitmap, kernel!(tags.bitmap_word_count)).min(MOST_WORDS) {
        // A tag that is given back is first marked in a second word.
        let taken = peek::<u64>(word, kernel!(tags.word_taken));
        lag_walk_word(taken & !peek::<u64>(word, kernel!(tags.word_cleared)), requests);
        word += u64::from(kernel!(tags.word_size));
        requests += bytes_per_word;
    }
    1
}
