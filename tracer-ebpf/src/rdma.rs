//! The RDMA core: how long the host takes to look at a completion queue, and what it finds.
//!
//! | Hook | Use |
//! |---|---|
//! | `cq_schedule` | The NIC's interrupt asks for a pass over the queue; decides whether that pass is a sample |
//! | `cq_poll` | Records a sample's delay and completions, and stamps every command that was acknowledged |
//! | `cm_event_handler`, `cm_disconnect` | Counts connection events |

use aya_ebpf::btf_maps::Array;
use aya_ebpf::helpers::generated::bpf_jiffies64;
use aya_ebpf::macros::{btf_map, raw_tracepoint};
use aya_ebpf::programs::RawTracePointContext;
use nvmelag_common::count::{Count, LOCAL_DISCONNECT};
use nvmelag_common::modules::WireLayout;
use nvmelag_common::row::{Key, Kind, polling};
use nvmelag_common::sampling::PassCounter;
use nvmelag_common::slot::Life;
use nvmelag_common::spread;

use crate::bpf::{self, peek};
use crate::record::Time;
use crate::request::Request;
use crate::{block, record, sampling, settings};

const QUEUE_BITS: u32 = 13;
/// `IB_POLL_BATCH`: the most completions that one poll returns.
const BATCH: u32 = 16;
/// `IB_POLL_BUDGET_IRQ`. A pass that goes on beyond this finds completions that came after its interrupt.
const BUDGET: u32 = 256;
/// `IB_WC_SUCCESS` and `IB_WC_SEND`, which follow one another. A send that was flushed or given up completes too.
const SENT: u64 = 0;

/// The pass over one completion queue. Two queues that share an entry lose some of their samples.
#[repr(C)]
struct Pass {
    queue: u64,
    /// When a sampled pass was asked for or last polled, or 0 if there is none.
    since: u64,
    /// How long its first poll came after the interrupt.
    delay: u64,
    /// What its polls have returned so far.
    completions: u32,
    /// How many passes it stands for.
    weight: u32,
    counter: PassCounter,
}

#[btf_map]
static PASSES: Array<Pass, { 1 << QUEUE_BITS }> = Array::new();

impl Pass {
    #[inline(always)]
    fn of(queue: u64) -> Option<&'static mut Self> {
        bpf::value(PASSES.get_ptr_mut(spread(queue) >> (32 - QUEUE_BITS)))
    }

    /// Says whether it is a sample.
    #[inline(always)]
    fn begin(&mut self, queue: u64) -> bool {
        // SAFETY: the helper has no preconditions.
        let weight = self.counter.next_weight(unsafe { bpf_jiffies64() });
        if bpf::likely(weight == 0) {
            self.since = 0;
            return false;
        }
        (self.queue, self.completions, self.weight, self.since) = (queue, 0, weight, bpf::now());
        true
    }
}

/// The latest request wins. One that arrives during a softirq pass starts no pass of its own, and
/// keeping its stamp would turn the idle time that follows into a wake-up delay.
#[raw_tracepoint]
pub fn lag_cq_schedule(ctx: RawTracePointContext) {
    let queue = ctx.arg(0);
    if let Some(pass) = Pass::of(queue) {
        pass.begin(queue);
    }
}

/// Records one poll of a sampled pass. The pass goes on for as long as a poll gets all that it has asked for.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn lag_sample_poll(queue: u64, asked: u32, polled: u32) -> u32 {
    let Some(layout) = settings::modules().map(|modules| &modules.rdma) else { return 0 };
    let Some(pass) = Pass::of(queue) else { return 0 };
    let (now, since, weight, earlier) = (bpf::now(), pass.since, pass.weight, pass.completions);
    let context: u32 = peek(queue, layout.cq_context);
    let is_woken = context != layout.cq_direct;
    pass.since = if is_woken && polled == asked { now } else { 0 };
    pass.completions = earlier.wrapping_add(polled);
    if !sampling::has_watched_since(since) {
        return 0;
    }
    let device: u64 = peek(queue, layout.cq_device);
    let subject = peek::<u32>(device, layout.device_index) << polling::CONTEXT_BITS | context;
    let key = Key::new(Kind::Rdma as u8, subject, peek::<u32>(queue, layout.cq_vector) as u16);
    let name = device + u64::from(layout.device_name);
    let Some(row) = record::row(key, |row| bpf::peek_text(name, &mut row.label)) else { return 0 };
    bpf::add(&mut row.sums[polling::POLLS], weight.into());
    bpf::add(&mut row.sums[polling::COMPLETIONS], (weight * polled).into());
    if !is_woken {
        return 0;
    }
    // A pass that has used up its budget is continued with no interrupt, and may wait for a CPU again.
    let mut waited = now.saturating_sub(since);
    if earlier == 0 {
        pass.delay = waited;
        Time::new(waited).add_times(row, polling::WAKEUPS, weight);
    } else if earlier < BUDGET {
        waited = waited.max(pass.delay);
    }
    if polled != 0 {
        Time::new(waited).add_times(row, polling::COMPLETION_WAITS, weight * polled);
    }
    0
}

#[raw_tracepoint]
pub fn lag_cq_poll(ctx: RawTracePointContext) {
    let (queue, asked): (u64, i32) = (ctx.arg(0), ctx.arg(1));
    let Ok(polled) = u32::try_from(ctx.arg::<i32>(2)) else { return };
    let Some(pass) = Pass::of(queue) else { return };
    if !bpf::likely(pass.since == 0) && pass.queue == queue {
        lag_sample_poll(queue, asked.cast_unsigned(), polled);
    }
    // A polled queue spins, and its empty polls say nothing.
    let Some(modules) = settings::modules().filter(|_| polled != 0) else { return };
    if peek::<u32>(queue, modules.rdma.cq_context) == modules.rdma.cq_direct {
        // Whoever polls a queue directly gets no interrupt, and has the completions on their stack.
        if pass.begin(queue) {
            lag_sample_poll(queue, asked.cast_unsigned(), polled);
        }
    } else if modules.wire.request_entry != 0 {
        find_acknowledgements(&modules.wire, queue, polled);
    }
}

/// On a reliable connection, a send completes when the far NIC has acknowledged it. The completions that
/// were just polled lie in the queue's own buffer, and that of an NVMe command points into its request.
///
/// A kprobe on `nvme_rdma_send_done` would see the same, but Debian and Ubuntu allow kprobes only with
/// `CAP_SYS_ADMIN`.
#[inline(always)]
fn find_acknowledgements(layout: &WireLayout, queue: u64, polled: u32) {
    let mut completion: u64 = peek(queue, layout.cq_completions);
    for _ in 0..polled.min(BATCH) {
        if peek::<u64>(completion, layout.completion_status) == SENT {
            let entry: u64 = peek(completion, layout.completion_entry);
            lag_acknowledge(entry.wrapping_sub(layout.request_entry.into()));
        }
        completion += u64::from(layout.completion_size);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn lag_acknowledge(request: u64) -> u32 {
    block::acknowledge(request);
    0
}

/// Of a request that the driver has, as if it were on RDMA. Such a request waits for two completions, of its send
/// and of the response, and either proves the acknowledgement. A polled queue has them only once its owner looks.
#[inline(always)]
pub fn life_of(request: Request<false>) -> Life {
    match settings::modules().map_or(0, |modules| modules.wire.request_awaited) {
        0 => Life::Alive,
        awaited => match peek::<u32>(request.0, awaited) {
            1 => Life::Acknowledged,
            2 if !request.is_polled() => Life::Unacknowledged,
            _ => Life::Alive,
        },
    }
}

#[raw_tracepoint]
pub fn lag_cm_event(ctx: RawTracePointContext) {
    // The type is the first field of `rdma_cm_event`.
    record::count(Count::Connection, 0, peek::<u32>(ctx.arg(1), 0) as u16);
}

#[raw_tracepoint]
pub fn lag_cm_close(_ctx: RawTracePointContext) {
    record::count(Count::Connection, 0, LOCAL_DISCONNECT);
}
