//! A request that has ended: how it went, and where that is recorded.

use aya_ebpf::helpers::bpf_get_smp_processor_id;
use nvmelag_common::cell;
use nvmelag_common::count::Count;
use nvmelag_common::row::{Key, Kind, Row};
use nvmelag_common::slot::Slot;
use nvmelag_common::slow::{Outcome, Slow};
use nvmelag_common::span::Span;
use nvmelag_common::stage::{ABSENT, SHORTEST_WAIT_NS, Stamps, is_stale_start};

use crate::cells::Sample;
use crate::record::Time;
use crate::request::Request;
use crate::tenant::Cgroup;
use crate::trouble::{self, Trouble};
use crate::{block, bpf, inflight, nvme, record, sampling, wait};

/// What `block_rq_complete` says of a request, or of a part of it.
#[derive(Clone, Copy)]
pub struct Completion {
    /// A `blk_status_t`, or before Linux 5.16 an errno. Zero is success.
    pub status: u8,
    pub bytes: u32,
}

impl Completion {
    /// The block layer sees no error in a failover, and on some kernels none in a passthrough command that failed.
    #[inline(always)]
    fn nvme_status(self, request: Request<true>, is_passthrough: bool) -> u16 {
        let is_plain = self.status == 0 && self.bytes != 0 && !is_passthrough;
        if bpf::likely(is_plain) { 0 } else { nvme::status_of(request) }
    }

    /// How a request ended that the block layer says has failed. dm-multipath sends its clone down another
    /// path, unless the error is the target's own: not supported, no space, target, reservation, medium or
    /// protection.
    #[inline(always)]
    fn failure(self, request: Request<true>) -> Outcome {
        let is_of_target =
            matches!(self.status.cast_signed(), 1 | 3 | 5..=8 | -95 | -28 | -121 | -52 | -61 | -84);
        if request.original().is_some() && !is_of_target { Outcome::Failover } else { Outcome::Error }
    }
}

/// Those of a slot whose request ended at `end`.
#[inline(always)]
pub fn stamps_in(slot: &Slot, end: u64) -> Stamps {
    let Slot { first, setup, issue, .. } = *slot;
    let reap = if slot.reap == Span::NONE { 0 } else { issue + slot.reap.ns_or(0) };
    let from_start = slot.flags & Slot::FROM_START != 0;
    Stamps { first, from_start, setup, issue, reap, earlier: slot.earlier.ns_or(0), end }
}

/// A request that has ended, as far as it was seen. Any of its times may be [`ABSENT`]: LLVM may copy the unset
/// payload of a `None`, which the verifier refuses.
#[repr(C)]
pub struct Ended {
    /// Its `cgroup` is the slot's submitter, until the request has been charged.
    seen: Slow,
}

/// Whose a request is. It is found before an [`Ended`] is put together, since the verifier of Linux 6.1 would
/// otherwise follow the search once for each of that one's cases.
#[derive(Clone, Copy)]
pub struct Owner {
    /// The id of the bio's cgroup, and in the upper half that of the job to charge in its place, or 0.
    ids: u64,
    folder: u64,
}

impl Owner {
    #[inline(always)]
    pub fn of(request: Request<true>, now: u64) -> Self {
        let (Cgroup { id, folder }, job) = Cgroup::of_ended(request, now);
        Self { ids: bpf::opaque(u64::from(job) << 32 | u64::from(id)), folder: bpf::opaque(folder) }
    }
}

/// `ids` and `folder` are an [`Owner`]'s, and `untimed` is the key of a count.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn lag_record(ended: *mut Ended, request: u64, ids: u64, folder: u64, untimed: u64) -> u32 {
    // SAFETY: the caller passes a reference.
    if let Some(ended) = unsafe { ended.as_mut() } {
        if ended.seen.cgroup == 0 {
            ended.seen.cgroup = (ids >> 32) as u32;
        }
        ended.add(Request(request), Cgroup { id: ids as u32, folder }, untimed);
    }
    trouble::log_pending();
    0
}

/// Adds the slot of the request at `address`, if it has one, and gives it back.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn lag_take_sample(ended: *mut Ended, address: u64) -> u32 {
    // SAFETY: the caller passes a reference.
    if let Some(ended) = unsafe { ended.as_mut() }
        && let Some(slot) = inflight::find(address)
    {
        ended.add_sample(slot);
        block::release(slot);
    }
    0
}

impl Ended {
    #[inline(always)]
    fn new(disk: u32, queue: u16, kind: u8, bytes: u32, outcome: Outcome, end: u64) -> Self {
        // LLVM would turn neighbouring constants into a call of `memset`, which goes byte by byte.
        let (absent, zero) = (bpf::opaque(ABSENT), bpf::opaque(0) as u16);
        let seen = Slow {
            end,
            total: ABSENT,
            stages: [absent; 4],
            wire_round_trip: ABSENT,
            wait: ABSENT,
            disk,
            bytes,
            submit_cpu: 0,
            complete_cpu: 0,
            cgroup: 0,
            queue,
            status: 0,
            kind,
            outcome: outcome as u8,
            padding: [zero; 3],
        };
        Self { seen }
    }

    /// From the request's slot.
    #[inline(always)]
    pub fn timed(request: Request<true>, slot: &Slot, end: u64, completion: Completion) -> Self {
        let status = match completion.nvme_status(request, slot.flags & Slot::PASSTHROUGH != 0) {
            0 => slot.status,
            status => status,
        };
        let outcome = if completion.status != 0 {
            completion.failure(request)
        } else if slot.flags & Slot::PART_FAILED != 0 {
            Outcome::Error
        } else if status == 0 && (completion.bytes != 0 || !request.has_failed_over()) {
            Outcome::Success
        } else if slot.flags & Slot::PASSTHROUGH != 0 {
            // Never fails over: its status goes to the sender, and the block layer may see none.
            Outcome::Error
        } else {
            Outcome::Failover
        };
        let stamps = stamps_in(slot, end);
        let bytes = slot.bytes.max(completion.bytes);
        let seen = Slow {
            // A request can fail without being issued, but one that succeeded had an event go missing.
            total: stamps
                .total()
                .filter(|_| stamps.has_stages() || outcome != Outcome::Success)
                .unwrap_or(ABSENT),
            stages: if stamps.has_stages() { stamps.stages() } else { [bpf::opaque(ABSENT); 4] },
            wire_round_trip: slot.acknowledged.ns(),
            wait: wait::of(request, slot.wait, stamps.first),
            cgroup: slot.submitter,
            status,
            ..Self::new(slot.disk, slot.queue, slot.kind, bytes, outcome, end).seen
        };
        Self { seen }
    }

    /// From the request alone, with the kernel's own start time. Nothing for what is not a request's end.
    #[inline(always)]
    pub fn untracked(request: Request<true>, disk: u32, end: u64, completion: Completion) -> Option<Self> {
        let (failed, is_empty) = (completion.status != 0, completion.bytes == 0);
        let is_passthrough = request.is_passthrough();
        let status = completion.nvme_status(request, is_passthrough);
        let outcome = if is_empty && !failed && request.has_failed_over() {
            Outcome::Failover
        } else if is_empty && (request.only_awaits_flush() || !failed && request.has_no_bios_left()) {
            // dm-multipath completes a request's bytes, and then the request.
            return None;
        } else if failed {
            completion.failure(request)
        } else if status == 0 {
            Outcome::Success
        } else if is_passthrough {
            Outcome::Error
        } else {
            Outcome::Failover
        };
        let first = request.start();
        let mut ended = Self::new(disk, request.queue(), request.kind(), completion.bytes, outcome, end);
        if sampling::is_on() && is_passthrough {
            ended.seen.kind = nvme::kind_of_passthrough(Request(request.address())) as u8;
        }
        // udev, smartd and multipathd send a command now and then, which is not worth minutes of full tracing.
        let is_management = is_passthrough && ended.seen.kind == Kind::Other as u8;
        if sampling::is_on() && first == 0 && !is_management {
            sampling::note_lack_of_start();
        }
        ended.seen.status = status;
        ended.seen.total = Stamps { first, end, ..Stamps::default() }.total().unwrap_or(ABSENT);
        ended.seen.wait = wait::of(request, Span::NONE, first);
        Some(ended)
    }

    /// Adds what the stage probes saw to an [`Self::untracked`] request. The slot gives the start only if the
    /// kernel has none, or a stale one.
    #[inline(always)]
    fn add_sample(&mut self, slot: &Slot) {
        let seen = &mut self.seen;
        let mut stamps = stamps_in(slot, seen.end);
        if seen.total != ABSENT {
            let kernel_start = seen.end - seen.total;
            // A slot that was opened later in the request's life has no start of its own to compare.
            let is_comparable = stamps.from_start && sampling::has_watched_since(stamps.first);
            if is_comparable && is_stale_start(kernel_start, stamps.first, seen.end) {
                record::count(Count::StaleStart, seen.disk, seen.kind.into());
            } else {
                (stamps.first, stamps.from_start) = (kernel_start, true);
            }
        }
        if sampling::has_watched_since(stamps.first) {
            seen.total = stamps.total().unwrap_or(ABSENT);
            if stamps.has_stages() {
                seen.stages = stamps.stages();
            }
            (seen.wire_round_trip, seen.cgroup) = (slot.acknowledged.ns(), slot.submitter);
            if seen.wait == ABSENT {
                seen.wait = slot.wait.ns();
            }
        }
        seen.bytes = seen.bytes.max(slot.bytes);
        if seen.status == 0 {
            seen.status = slot.status;
        }
        if slot.flags & Slot::PART_FAILED != 0 {
            seen.outcome = Outcome::Error as u8;
        } else if seen.status != 0 && seen.outcome == Outcome::Success as u8 {
            seen.outcome = Outcome::Failover as u8;
        }
    }

    #[inline(always)]
    fn has(&self, outcome: Outcome) -> bool {
        self.seen.outcome == outcome as u8
    }

    /// A success without stages would keep the stages from adding up to the total.
    #[inline(always)]
    pub fn timed_only_if_failed(mut self) -> Self {
        if self.has(Outcome::Success) {
            self.seen.total = ABSENT;
        }
        self
    }

    /// `untimed` is what to count if the request succeeded but has no total.
    #[inline(always)]
    pub fn record(&mut self, request: Request<true>, owner: Owner, untimed: Count) {
        lag_record(self, request.address(), owner.ids, owner.folder, untimed.key(self.seen.disk, 0));
    }

    #[inline(always)]
    fn add(&mut self, request: Request<false>, of_bio: Cgroup, untimed: u64) {
        let Slow { disk, total, .. } = self.seen;
        let succeeded = self.has(Outcome::Success);
        let key = if succeeded {
            Key::new(self.seen.kind, disk, self.seen.queue)
        } else {
            record::count(if self.has(Outcome::Error) { Count::Error } else { Count::Failover }, disk, 0);
            if self.seen.status != 0 {
                record::count(Count::NvmeStatus, disk, self.seen.status);
            }
            Key::new(Kind::Failed as u8, disk, 0)
        };
        if total == ABSENT {
            if succeeded {
                record::count_key(untimed);
            }
            return;
        }
        if self.seen.wait < SHORTEST_WAIT_NS {
            self.seen.wait = 0;
        }
        let row = record::row(key, |row| request.name_disk(row));
        self.charge(of_bio, succeeded && row.is_some());
        match row {
            Some(row) if succeeded => self.add_success(request, row),
            Some(row) => record::observe(row, 0, total),
            None if succeeded => record::count(Count::Unmeasured, disk, 0),
            None => {}
        }
        record::if_slow(disk, self.seen.end, total, || {
            self.seen.submit_cpu = request.submit_cpu();
            // SAFETY: the helper has no preconditions.
            self.seen.complete_cpu = unsafe { bpf_get_smp_processor_id() };
            &self.seen
        });
    }

    #[inline(always)]
    fn sample(&self, flags: u16, ns: u64) -> Sample {
        let Slow { cgroup, disk, kind, queue, bytes, .. } = self.seen;
        Sample {
            key: cell::Key { cgroup, disk, group: 0, shard: 0, kind: kind.into(), flags },
            queue: queue.into(),
            time: Time::new(ns),
            bytes,
        }
    }

    /// Finds the request's tenant and, if it `counts`, adds it there. This comes before the disk's row, which
    /// user space reads first: so whatever it finds in the row, it also finds with the tenant.
    #[inline(always)]
    fn charge(&mut self, of_bio: Cgroup, counts: bool) {
        let (cgroup, whose) = match self.seen.cgroup {
            0 => (of_bio, 0),
            submitter => (Cgroup::of_submitter(submitter), cell::Key::BY_SUBMITTER),
        };
        let flags = whose | if self.seen.wait == 0 { cell::Key::PROMPT } else { 0 };
        self.seen.cgroup = cgroup.id;
        if !bpf::likely(counts && self.sample(flags, self.seen.total).add()) {
            self.seen.cgroup = cgroup.named();
            if counts && !self.sample(flags, self.seen.total).add_or_claim() {
                trouble::report(Trouble::TenantsFull);
            }
        }
        bpf::fence();
    }

    #[inline(always)]
    fn add_success(&self, request: Request<false>, row: &mut Row) {
        let Slow { disk, queue, bytes, total, stages, wait, wire_round_trip, .. } = self.seen;
        record::add_stages(row, stages);
        record::add_total(row, Time::new(total), bytes);
        if wait != 0 && wait != ABSENT {
            self.sample(cell::Key::WAIT, wait).add_or_claim();
        }
        record::add_round_trip(request.0, disk, queue, wire_round_trip);
    }
}
