//! The block layer: the life of every blk-mq request.
//!
//! | Hook | Use |
//! |---|---|
//! | `block_io_start`, or before Linux 6.5 `block_rq_insert` | Opens the slot, and finds the submitter and the wait |
//! | `block_rq_merge` | Drops the slot of a request that joined another |
//! | `block_rq_issue` | The device stage begins |
//! | `block_rq_requeue` | An attempt is over; counts retries |
//! | `blk_mq_complete_request`, `blk_mq_complete_request_remote` (fentry) | The completion stage begins |
//! | `block_rq_complete` | Records histograms, failures and slow requests; counts NVMe's admin commands |

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{btf_tracepoint, fentry};
use aya_ebpf::programs::{BtfTracePointContext, FEntryContext, RawTracePointContext};
use aya_log_ebpf::debug;
use nvmelag_common::count::Count;
use nvmelag_common::slot::{Life, Slot};
use nvmelag_common::span::Span;

use crate::ended::{Completion, Ended, Owner, lag_take_sample};
use crate::kernel::kernel;
use crate::request::{Request, state};
use crate::{bpf, inflight, nvme, plain, rdma, record, sampling, tenant, wait};

#[inline(always)]
fn request(ctx: &BtfTracePointContext) -> Request<true> {
    Request(ctx.arg(0))
}

#[btf_tracepoint]
pub fn lag_start(ctx: BtfTracePointContext) {
    let request = request(&ctx);
    let wait = wait::take(request);
    if let Some(slot) = request.begin(true) {
        (slot.wait, slot.submitter) = (wait, tenant::submitter(request));
    }
}

/// Without `block_io_start`, the first sight of a request is the last chance to find its submitter.
#[inline(always)]
fn charge_once(request: Request<true>, slot: &mut Slot) {
    if kernel!(traces_start) == 0 && slot.flags & Slot::CHARGED == 0 {
        slot.flags |= Slot::CHARGED;
        slot.submitter = tenant::submitter(request);
    }
}

#[btf_tracepoint]
pub fn lag_insert(ctx: BtfTracePointContext) {
    let request = request(&ctx);
    if let Some(slot) = request.pending() {
        charge_once(request, slot);
    }
}

#[btf_tracepoint]
pub fn lag_merge(ctx: BtfTracePointContext) {
    if let Some(slot) = inflight::find(request(&ctx).address()) {
        release(slot);
    }
}

/// Before a life has been issued, an unanswered attempt in its slot belongs to an earlier one.
#[inline(always)]
fn settle(slot: &mut Slot) {
    if slot.issue == 0 && slot.unanswered != 0 {
        record::count(Count::Unmeasured, slot.unanswered, 0);
    }
    slot.unanswered = 0;
}

#[inline(always)]
pub fn release(slot: &mut Slot) {
    settle(slot);
    inflight::give_back(slot);
}

#[btf_tracepoint]
pub fn lag_issue(ctx: BtfTracePointContext) {
    let request = request(&ctx);
    if let Some(slot) = request.pending() {
        // After a partial completion less remains, so the first attempt has the whole size.
        slot.bytes = slot.bytes.max(request.remaining());
        settle(slot);
        charge_once(request, slot);
        slot.acknowledged = Span::NONE;
        (slot.unanswered, slot.issue) = (slot.disk, bpf::now());
    }
}

#[btf_tracepoint]
pub fn lag_requeue(ctx: BtfTracePointContext) {
    let request = request(&ctx);
    let Some(disk) = request.traced_disk() else { return };
    match nvme::status_of(request) {
        0 => record::count(Count::Requeue, disk, 0),
        status => {
            record::count(Count::Retry, disk, 0);
            record::count(Count::NvmeStatus, disk, status);
        }
    }
    if !sampling::has_slots() {
        return;
    }
    let Some(slot) = inflight::find(request.address()).or_else(|| request.begin(false)) else { return };
    settle(slot);
    if slot.issue != 0 {
        slot.earlier = Span::new(slot.earlier.ns_or(0) + bpf::now().saturating_sub(slot.issue));
    }
    slot.flags |= Slot::CHARGED;
    (slot.setup, slot.issue, slot.status) = (0, 0, 0);
    (slot.reap, slot.acknowledged) = (Span::NONE, Span::NONE);
}

/// The slot of a block request that the driver has, and whose answer it has not picked up.
#[inline(always)]
fn with_driver(address: u64) -> Option<&'static mut Slot> {
    inflight::find(address).filter(|slot| slot.disk != 0 && slot.issue != 0 && slot.reap == Span::NONE)
}

/// The far NIC has acknowledged the command of the request at `address`, which may be no request at all.
///
/// The driver ends a request only once it has both this and the response, in either order, and it
/// drains a connection before it requeues. So this belongs to the attempt that is in the slot.
#[inline(always)]
pub fn acknowledge(address: u64) {
    if let Some(slot) = with_driver(address).filter(|slot| slot.acknowledged == Span::NONE) {
        slot.acknowledged = Span::between(slot.issue, bpf::now());
    }
}

/// One function calls the other unless the compiler inlined it, so the first stamp wins.
#[inline(always)]
pub fn reap(address: u64) {
    if let Some(slot) = with_driver(address) {
        slot.reap = Span::between(slot.issue, bpf::now());
    }
}

#[fentry]
pub fn lag_reap_remote(ctx: FEntryContext) {
    reap(bpf::address_of(ctx.arg(0)));
}

#[fentry]
pub fn lag_reap(ctx: FEntryContext) {
    reap(bpf::address_of(ctx.arg(0)));
}

#[inline(always)]
fn completion(ctx: &BtfTracePointContext) -> Completion {
    Completion { status: ctx.arg::<u64>(1) as u8, bytes: ctx.arg::<u64>(2) as u32 }
}

#[btf_tracepoint]
pub fn lag_complete(ctx: BtfTracePointContext) {
    let (request, completion) = (request(&ctx), completion(&ctx));
    if !bpf::likely(completion.bytes >= request.remaining()) {
        if completion.status != 0
            && let Some(slot) = inflight::find(request.address())
        {
            slot.flags |= Slot::PART_FAILED;
        }
        return;
    }
    let (mut ended, owner) = if let Some((slot, end)) = inflight::find_now(request.address()) {
        if plain::timed(request, slot, end, completion).is_some() {
            return release(slot);
        }
        let (request, completion) = afresh(&ctx);
        let owner = Owner::of(request, end);
        let ended = Ended::timed(request, slot, end, completion);
        release(slot);
        (ended, owner)
    } else if let (request, completion) = afresh(&ctx)
        && let Some(disk) = request.traced_disk()
        && let end = bpf::now()
        && let owner = Owner::of(request, end)
        && let Some(ended) = Ended::untracked(request, disk, end, completion)
    {
        (ended.timed_only_if_failed(), owner)
    } else {
        return nvme::count_if_admin(afresh(&ctx).0);
    };
    ended.record(afresh(&ctx).0, owner, Count::Unmeasured);
}

/// The arguments once more, for the long way. Else LLVM shares work between the two ways, and the short one pays
/// for keeping the results.
#[inline(always)]
fn afresh(ctx: &BtfTracePointContext) -> (Request<true>, Completion) {
    let argument = |index: u32| bpf::argument(ctx.as_ptr(), index);
    (Request(argument(0)), Completion { status: argument(1) as u8, bytes: argument(2) as u32 })
}

/// The completion under `--detail auto`. All that goes into the totals comes from the request, so it is the same
/// whether or not the stage probes are attached.
#[btf_tracepoint]
pub fn lag_sampled(ctx: BtfTracePointContext) {
    let (request, completion) = (request(&ctx), completion(&ctx));
    if !bpf::likely(completion.bytes >= request.remaining()) {
        return keep_part(request, completion);
    }
    let Some((disk, rule)) = request.traced() else { return nvme::count_if_admin(afresh(&ctx).0) };
    let end = bpf::now();
    if !sampling::is_open() && plain::untracked(request, disk, rule, end, completion).is_some() {
        return;
    }
    let (request, completion) = afresh(&ctx);
    let owner = Owner::of(request, end);
    let Some(mut ended) = Ended::untracked(request, disk, end, completion) else { return };
    if sampling::is_open() {
        lag_take_sample(&raw mut ended, request.address());
    }
    ended.record(request, owner, Count::NoStartTime);
}

/// A request that completes in parts needs a slot for its size and its errors, whatever is attached.
#[inline(always)]
fn keep_part(request: Request<true>, completion: Completion) {
    let Some(control) = sampling::control() else { return };
    bpf::store(&mut control.has_slots, 1);
    if let Some(slot) = inflight::find(request.address()).or_else(|| request.begin(false)) {
        slot.bytes = slot.bytes.max(request.remaining());
        if completion.status != 0 {
            slot.flags |= Slot::PART_FAILED;
        }
    }
}

/// The only program that `--totals-only` attaches.
#[btf_tracepoint]
pub fn lag_total(ctx: BtfTracePointContext) {
    let (request, completion) = (request(&ctx), completion(&ctx));
    let Some((disk, rule)) = request.traced().filter(|_| completion.bytes >= request.remaining()) else {
        return;
    };
    let end = bpf::now();
    if plain::untracked(request, disk, rule, end, completion).is_none()
        && let (request, completion) = afresh(&ctx)
        && let owner = Owner::of(request, end)
        && let Some(mut ended) = Ended::untracked(request, disk, end, completion)
    {
        ended.record(request, owner, Count::NoStartTime);
    }
}

/// Never attached. User space runs it to ask whether the request at an address still belongs to a
/// disk and, if the third argument is set, is still with the driver. Returns a [`Life`].
// aya's `raw_tracepoint` macro would discard the result.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub extern "C" fn lag_is_alive(ctx: *mut core::ffi::c_void) -> u32 {
    let ctx = RawTracePointContext::new(ctx);
    let (address, disk, issued) = (ctx.arg::<u64>(0), ctx.arg::<u64>(1) as u32, ctx.arg::<u64>(2) != 0);
    let request = Request::<false>(address);
    let (is_held, state) = (request.is_held(), request.state());
    if is_held && request.disk() == Some(disk) && !(issued && state == state::IDLE) {
        return if issued { rdma::life_of(request) } else { Life::Alive } as u32;
    }
    debug!(&ctx, "a request of disk {} has ended: held {}, state {}", disk, u8::from(is_held), state);
    Life::Ended as u32
}
