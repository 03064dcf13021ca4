//! The NVMe host driver. These are raw tracepoints, because `nvme_core` is usually a module.
//!
//! | Hook | Use |
//! |---|---|
//! | `nvme_setup_cmd` | The driver stage begins; tells what a passthrough command does |
//! | `nvme_sq` | The completion stage begins, on PCIe, where fentry is not available |
//! | `nvme_complete_rq` | Keeps a failed attempt's status, which a failover wipes. Only multipath needs it |

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use nvmelag_common::count::Count;
use nvmelag_common::modules::AdminLayout;
use nvmelag_common::row::Kind;
use nvmelag_common::slot::Slot;

use crate::kernel::kernel;
use crate::request::{Request, state};
use crate::{block, bpf, inflight, record, settings};

/// The status code and its type, without the retry hints above them.
const STATUS_MASK: u16 = 0x7ff;
/// The admin commands that ask no work of a drive.
const ASYNC_EVENT_REQUEST: u8 = 0x0c;
const KEEP_ALIVE: u8 = 0x18;

/// The driver's part follows the request, and begins with the command's address.
#[inline(always)]
fn opcode_of(request: Request<false>) -> u8 {
    bpf::peek(bpf::peek(request.0, kernel!(request_size)), 0)
}

/// What a passthrough request does.
#[inline(always)]
pub fn kind_of_passthrough(request: Request<false>) -> Kind {
    if request.is_nvme() { Kind::of_nvme_opcode(opcode_of(request)) } else { Kind::Other }
}

#[inline(always)]
fn status_in(request: u64) -> u16 {
    match settings::modules().map_or(0, |modules| modules.nvme_status) {
        0 => 0,
        offset => bpf::peek::<u16>(request, offset) & STATUS_MASK,
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn lag_status_of(address: u64) -> u32 {
    let request = Request::<false>(address);
    // In any other state, the status is that of an earlier attempt.
    if request.state() == state::COMPLETE && request.is_nvme() { status_in(address).into() } else { 0 }
}

/// The status of the attempt that has just ended, or 0 if it succeeded or the request is not NVMe's.
#[inline(always)]
pub fn status_of(request: Request<true>) -> u16 {
    lag_status_of(request.address()) as u16
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn lag_count_admin(request: u64) -> u32 {
    let Some(AdminLayout { request_ctrl, ctrl_admin_queue, ctrl_instance }) =
        settings::modules().map(|modules| modules.admin).filter(|layout| layout.request_ctrl != 0)
    else {
        return 0;
    };
    // Another driver's request has something else in this place, which does not lead back to its queue.
    let ctrl: u64 = bpf::peek(request, request_ctrl);
    if bpf::peek::<u64>(ctrl, ctrl_admin_queue) == bpf::peek(request, kernel!(request_queue))
        && !matches!(opcode_of(Request(request)), ASYNC_EVENT_REQUEST | KEEP_ALIVE)
    {
        record::count(Count::AdminCommand, 0, bpf::peek::<u32>(ctrl, ctrl_instance) as u16);
    }
    0
}

/// Counts a request that is ending, if it is an admin command. The completion's probe is always attached, and a
/// traced disk's requests never get here.
#[inline(always)]
pub fn count_if_admin(request: Request<true>) {
    if request.disk().is_none() {
        lag_count_admin(request.address());
    }
}

#[raw_tracepoint]
pub fn lag_nvme_setup(ctx: RawTracePointContext) {
    let Some(slot) = Request::<false>(ctx.arg(0)).pending() else { return };
    if slot.flags & Slot::PASSTHROUGH != 0 {
        slot.kind = Kind::of_nvme_opcode(bpf::peek(ctx.arg(1), 0)) as u8;
    }
    slot.setup = bpf::now();
}

#[raw_tracepoint]
pub fn lag_nvme_reap(ctx: RawTracePointContext) {
    block::reap(ctx.arg(0));
}

#[raw_tracepoint]
pub fn lag_nvme_status(ctx: RawTracePointContext) {
    let request = Request::<false>(ctx.arg(0));
    let status = status_in(request.0);
    if status == 0 {
        return;
    }
    // A controller that is not ready fails a request without setting it up or issuing it.
    if let Some(slot) = inflight::find(request.0).or_else(|| request.begin(false)) {
        slot.status = status;
    }
}
