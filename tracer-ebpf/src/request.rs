//! Reading a block request, and opening a slot for it.

use nvmelag_common::count::Count;
use nvmelag_common::layout::DiskRule;
use nvmelag_common::row::{Kind, Row};
use nvmelag_common::slot::Slot;
use nvmelag_common::span::Span;

use crate::kernel::{Field, Word, field, follow, kernel};
use crate::settings;
use crate::trouble::{self, Trouble};
use crate::{bpf, inflight, record};

const READ: u8 = 0;
const WRITE: u8 = 1;
const FLUSH: u8 = 2;
const DISCARD: u8 = 3;
const WRITE_ZEROES: u8 = 9;
const PASSTHROUGH_IN: u8 = 34;
const PASSTHROUGH_OUT: u8 = 35;

const HCTX_TYPE_POLL: u16 = 2;

/// `enum mq_rq_state`.
pub mod state {
    pub const IDLE: u32 = 0;
    pub const IN_FLIGHT: u32 = 1;
    /// The driver has an answer, or has given up.
    pub const COMPLETE: u32 = 2;
}

/// A `struct request`. BTF tracepoints pass a `TYPED` pointer, which is read with plain loads;
/// raw ones pass a number, which takes a helper call for each field.
#[derive(Clone, Copy)]
pub struct Request<const TYPED: bool>(pub u64);

impl<const TYPED: bool> Request<TYPED> {
    #[inline(always)]
    fn field<T: Word, const AT: u16>(base: u64, offset: Field<AT>) -> T {
        if TYPED { follow(base, offset) } else { bpf::peek(base, offset.value()) }
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        if TYPED { bpf::address_of(self.0) } else { self.0 }
    }

    #[inline(always)]
    fn gendisk(self) -> u64 {
        Self::field(Self::field(self.0, field!(request_queue)), field!(queue_disk))
    }

    /// The low half of the disk's sequence number. Admin and connect commands have no disk.
    #[inline(always)]
    pub fn disk(self) -> Option<u32> {
        let gendisk = self.gendisk();
        (gendisk != 0).then(|| Self::field(gendisk, field!(disk_seq)))
    }

    /// Its disk and that disk's rule, unless the rule is to ignore it.
    #[inline(always)]
    pub fn traced(self) -> Option<(u32, DiskRule)> {
        self.disk().map(|disk| (disk, settings::rule(disk))).filter(|&(disk, rule)| !rule.ignores(disk))
    }

    #[inline(always)]
    pub fn traced_disk(self) -> Option<u32> {
        self.traced().map(|(disk, _)| disk)
    }

    #[inline(always)]
    pub fn is_nvme(self) -> bool {
        bpf::peek::<u32>(bpf::address_of(self.gendisk()), kernel!(disk_name)) == u32::from_le_bytes(*b"nvme")
    }

    #[inline(always)]
    pub fn state(self) -> u32 {
        Self::field(self.0, field!(request_state))
    }

    /// Whether anybody has a reference to it. A free request has none.
    #[inline(always)]
    pub fn is_held(self) -> bool {
        Self::field::<u32, _>(self.0, field!(request_ref)) != 0
    }

    #[inline(always)]
    pub fn name_disk(self, row: &mut Row) {
        bpf::peek_text(bpf::address_of(self.gendisk()) + u64::from(kernel!(disk_name)), &mut row.label);
    }

    #[inline(always)]
    pub fn queue(self) -> u16 {
        Self::field::<u32, _>(Self::field(self.0, field!(request_hctx)), field!(hctx_queue_num)) as u16
    }

    /// Whether its submitter polls for its completion.
    #[inline(always)]
    pub fn is_polled(self) -> bool {
        Self::field::<u16, _>(Self::field(self.0, field!(request_hctx)), field!(hctx_type)) == HCTX_TYPE_POLL
    }

    /// The CPU whose software queue the request was allocated on.
    #[inline(always)]
    pub fn submit_cpu(self) -> u32 {
        Self::field(Self::field(self.0, field!(request_ctx)), field!(ctx_cpu))
    }

    /// Its operation is their lowest byte.
    #[inline(always)]
    pub fn flags(self) -> u32 {
        Self::field(self.0, field!(request_cmd_flags))
    }

    #[inline(always)]
    fn op(self) -> u8 {
        self.flags() as u8
    }

    #[inline(always)]
    fn has_flags(self, flags: u32) -> bool {
        self.flags() & flags == flags
    }

    #[inline(always)]
    pub fn is_discard(self) -> bool {
        self.op() == DISCARD
    }

    #[inline(always)]
    pub fn kind(self) -> u8 {
        match self.op() {
            op @ (READ | WRITE | FLUSH | DISCARD) => op,
            _ => Kind::Other as u8,
        }
    }

    #[inline(always)]
    pub fn is_passthrough(self) -> bool {
        matches!(self.op(), PASSTHROUGH_IN | PASSTHROUGH_OUT)
    }

    /// The bytes that have not completed yet.
    #[inline(always)]
    pub fn remaining(self) -> u32 {
        Self::field(self.0, field!(request_data_len))
    }

    /// An fsync's own request, or a write that has completed and now only waits for a flush.
    /// Neither goes to the device: a separate flush request does.
    #[inline(always)]
    pub fn only_awaits_flush(self) -> bool {
        self.op() == WRITE && self.remaining() == 0
    }

    /// The first of its bios that has not completed, or null.
    #[inline(always)]
    pub fn bio(self) -> u64 {
        Self::field(self.0, field!(request_bio))
    }

    #[inline(always)]
    pub fn has_no_bios_left(self) -> bool {
        matches!(self.op(), READ | WRITE | DISCARD | WRITE_ZEROES) && self.bio() == 0
    }

    /// NVMe multipath moves a request's bios to another path and then ends it as a success.
    #[inline(always)]
    pub fn has_failed_over(self) -> bool {
        self.has_flags(kernel!(multipath_flag)) && self.has_no_bios_left()
    }

    /// If this is dm-multipath's clone, the address of the request that it stands for. Nobody else gives an
    /// ordinary request `end_io_data`, and dm's lies right behind that request.
    #[inline(always)]
    pub fn original(self) -> Option<u64> {
        let data = bpf::address_of(Self::field(self.0, field!(request_end_io_data)));
        (data != 0 && !self.is_passthrough()).then(|| data - u64::from(kernel!(request_size)))
    }

    /// The kernel's own start time, or 0 if it keeps none for this request.
    #[inline(always)]
    pub fn kernel_start(self) -> u64 {
        let needed = kernel!(io_stat_flag);
        if Self::field::<u32, _>(self.0, field!(request_flags)) & needed == needed {
            Self::field(self.0, field!(request_start_time))
        } else {
            0
        }
    }

    /// As [`Self::kernel_start`], but also for a flush, which the kernel stamps without marking it so.
    #[inline(always)]
    pub fn start(self) -> u64 {
        match self.kernel_start() {
            0 if self.op() == FLUSH && self.original().is_none() => {
                Self::field(self.0, field!(request_start_time))
            }
            start => start,
        }
    }

    /// Opens a slot for a new life of this request. `at_start` says that it begins right now.
    #[inline(always)]
    pub fn begin(self, at_start: bool) -> Option<&'static mut Slot> {
        let disk = self.traced_disk()?;
        if self.only_awaits_flush() {
            return None;
        }
        let Some(slot) = inflight::take(self.address()) else {
            record::count(Count::TableFull, 0, 0);
            trouble::report(Trouble::SlotsFull);
            return None;
        };
        let start = if at_start { bpf::now() } else { self.kernel_start() };
        // Volatile, or LLVM joins them into a call of `memset`, which goes byte by byte.
        for stamp in [&mut slot.setup, &mut slot.issue] {
            bpf::store(stamp, 0);
        }
        for span in [&mut slot.reap, &mut slot.acknowledged, &mut slot.earlier, &mut slot.wait] {
            bpf::store(span, Span::NONE);
        }
        bpf::store(&mut slot.submitter, 0);
        (slot.bytes, slot.status) = (0, 0);
        slot.kind = self.kind();
        slot.flags = if start == 0 { 0 } else { Slot::FROM_START }
            | if self.is_passthrough() { Slot::PASSTHROUGH } else { 0 };
        bpf::store(&mut slot.disk, disk);
        bpf::store(&mut slot.queue, self.queue());
        bpf::store(&mut slot.first, if start == 0 { bpf::now() } else { start });
        Some(slot)
    }

    /// The slot of a request that is on its way to the device, opened now if need be. A slot that
    /// says "issued" is from an earlier life, since a requeue would have cleared that.
    #[inline(always)]
    pub fn pending(self) -> Option<&'static mut Slot> {
        inflight::find(self.address())
            .filter(|slot| slot.issue == 0 && slot.disk != 0)
            .or_else(|| self.begin(false))
    }
}

const _: () = assert!(
    Kind::Read as u8 == READ
        && Kind::Write as u8 == WRITE
        && Kind::Flush as u8 == FLUSH
        && Kind::Discard as u8 == DISCARD
);

/// This and the next take a request's flags.
#[inline(always)]
pub fn is_read(flags: u32) -> bool {
    flags as u8 == READ
}

/// Any write but a direct one.
#[inline(always)]
pub fn is_write_back(flags: u32) -> bool {
    flags as u8 == WRITE && flags & kernel!(direct_write_flags) != kernel!(direct_write_flags)
}
