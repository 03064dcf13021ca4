//! The wait before a request exists.
//!
//! Up to Linux 6.12 and a little beyond, the kernel stamps each bio as it is submitted, and that is all it
//! takes. Later kernels need these hooks. The submitter sleeps in them, and its next request is the one that
//! it waited for.
//!
//! | Hook | Waits for | Runs |
//! |---|---|---|
//! | `block_rq_tag_wait` | A tag | When there is none |
//! | Without that, `sbitmap_prepare_to_wait` (fentry) and `sbitmap_finish_wait` (fexit) | The same | The same |
//! | `__bio_queue_enter` (fentry, fexit) | A frozen queue | When it is frozen |
//! | `rq_qos_wait` (fentry, fexit) | Write-back throttling, `io.latency` | For the bios that these count |
//! | `ioc_rqos_throttle` (fentry, fexit) | iocost | On disks that have it |

use aya_ebpf::btf_maps::{Array, LruHashMap};
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::macros::{btf_map, btf_tracepoint, fentry, fexit};
use aya_ebpf::programs::{BtfTracePointContext, FEntryContext, FExitContext};
use nvmelag_common::layout::WaitCoverage;
use nvmelag_common::span::Span;
use nvmelag_common::stage::{ABSENT, wait_since_stamp};

use crate::bpf;
use crate::kernel::{field, follow, kernel};
use crate::request::{Request, is_write_back};
use crate::sampling;

/// A wait that no request follows within this long was for a bio that merged or failed.
const STALE_NS: u64 = 100_000_000;
/// `RQ_QOS_WBT`.
const WRITE_BACK_THROTTLING: u32 = 0;

/// What a task has waited since its last request.
#[repr(C)]
pub struct Waiter {
    /// In waits that are over.
    waited: u64,
    /// When it last began or ceased to wait.
    changed: u64,
    is_waiting: u64,
}

impl Waiter {
    #[inline(always)]
    fn waited_by(&self, now: u64) -> u64 {
        let since = now.saturating_sub(self.changed);
        if !sampling::has_watched_since(self.changed) {
            0
        } else if self.is_waiting != 0 {
            self.waited + since
        } else if since < STALE_NS {
            self.waited
        } else {
            0
        }
    }
}

/// By thread. The loader sets the size.
#[btf_map]
static WAITERS: LruHashMap<u32, Waiter, 1> = LruHashMap::new();

/// A [`WaitCoverage`], set once the hooks are attached.
#[btf_map]
static WAIT_COVERAGE: Array<u32, 1> = Array::new();

#[inline(always)]
fn thread() -> u32 {
    bpf_get_current_pid_tgid() as u32
}

#[inline(always)]
fn note(is_waiting: bool) {
    let (thread, changed, is_waiting) = (thread(), bpf::now(), is_waiting.into());
    if let Some(waiter) = bpf::value(WAITERS.get_ptr_mut(thread)) {
        *waiter = Waiter { waited: waiter.waited_by(changed), changed, is_waiting };
    } else if is_waiting != 0 {
        let _ = WAITERS.insert(thread, Waiter { waited: 0, changed, is_waiting }, 0);
    }
}

/// Only the request's start ends this wait.
#[btf_tracepoint]
pub fn lag_tag_wait(_ctx: BtfTracePointContext) {
    note(true);
}

/// A program attaches to one function only, so each needs a pair of its own.
macro_rules! wait_in_function {
    ($entry:ident, $exit:ident) => {
        #[fentry]
        pub fn $entry(_ctx: FEntryContext) {
            note(true);
        }

        #[fexit]
        pub fn $exit(_ctx: FExitContext) {
            note(false);
        }
    };
}

wait_in_function!(lag_tag_sleep, lag_tag_woken);
wait_in_function!(lag_frozen, lag_thawed);
wait_in_function!(lag_qos, lag_qos_done);
wait_in_function!(lag_cost, lag_cost_done);

/// Whether a policy of the request's queue could have made it wait.
#[inline(always)]
fn may_be_throttled(request: Request<true>) -> bool {
    let policy: u64 = follow(follow(request.0, field!(request_queue)), field!(waits.queue_policy));
    policy != 0
        && (is_write_back(request.flags())
            || request.is_discard()
            || follow::<u32, _>(policy, field!(waits.policy_id)) != WRITE_BACK_THROTTLING
            || follow::<u64, _>(policy, field!(waits.policy_next)) != 0)
}

/// What the current task waited for the request that it starts, on a kernel without the stamp. Call this for
/// each request, traced or not, so that no wait is left for the next.
#[inline(always)]
pub fn take(request: Request<true>) -> Span {
    if kernel!(waits.queue_policy) == 0 {
        return Span::NONE;
    }
    let thread = thread();
    let mut waited = 0;
    if let Some(waiter) = bpf::value(WAITERS.get_ptr_mut(thread)) {
        waited = waiter.waited_by(bpf::now());
        let _ = WAITERS.remove(thread);
    }
    let coverage = WAIT_COVERAGE.get(0).map_or(WaitCoverage::Nothing as u32, bpf::load);
    let is_seen = coverage == WaitCoverage::All as u32
        || coverage == WaitCoverage::Tags as u32 && !may_be_throttled(request);
    let is_for_a_bio = !request.is_passthrough() && request.original().is_none();
    if is_seen && is_for_a_bio { Span::new(waited) } else { Span::NONE }
}

/// The wait of a request that is ending, or [`ABSENT`]. `taken` is what [`take`] gave, and `first` when the
/// request was first seen.
#[inline(always)]
pub fn of(request: Request<true>, taken: Span, first: u64) -> u64 {
    // From Linux 6.9 a batch shares one reading of the clock until its submitter sleeps. Against the kernel's
    // start, which has the same reading, the age of the batch is not taken for a wait.
    before(request, taken, || match request.kernel_start() {
        0 => first,
        start => start,
    })
}

/// As [`of`], for those who know when the request started.
#[inline(always)]
pub fn before(request: Request<true>, taken: Span, start: impl FnOnce() -> u64) -> u64 {
    if kernel!(waits.bio_stamp) == 0 {
        return taken.ns();
    }
    match request.bio() {
        0 => ABSENT,
        bio => wait_since_stamp(follow(bio, field!(waits.bio_stamp)), start()),
    }
}
