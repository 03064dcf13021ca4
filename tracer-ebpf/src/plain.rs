//! The short way for nearly every request: one that succeeded in one piece, did not wait, is not among the slowest,
//! and whose histograms exist.
//!
//! It records what [`crate::ended`] would, at half the instructions, since nothing is put together in memory and
//! nothing is called. Where it gives `None`, it has recorded nothing, and the request takes that other way.

use nvmelag_common::cell;
use nvmelag_common::layout::DiskRule;
use nvmelag_common::row::{Key, Kind, Row};
use nvmelag_common::slot::Slot;
use nvmelag_common::span::Span;
use nvmelag_common::stage::{ABSENT, SHORTEST_WAIT_NS, Stamps};

use crate::cells::Sample;
use crate::ended::{Completion, stamps_in};
use crate::record::{self, Time};
use crate::request::Request;
use crate::tenant::Cgroup;
use crate::{bpf, settings, wait};

#[inline(always)]
fn require(holds: bool) -> Option<()> {
    bpf::likely(holds).then_some(())
}

/// What is needed of a request besides its row.
struct Plain {
    disk: u32,
    queue: u16,
    kind: u8,
    bytes: u32,
    end: u64,
    total: u64,
    /// May be [`ABSENT`].
    wait: u64,
    /// The cgroup to charge in place of the bio's, or 0.
    submitter: u32,
}

impl Plain {
    #[inline(always)]
    fn record(&self, request: Request<true>, row: &mut Row) -> Option<()> {
        let Self { disk, queue, kind, bytes, .. } = *self;
        let mut flags = 0;
        if self.wait != ABSENT {
            require(self.wait < SHORTEST_WAIT_NS)?;
            flags = cell::Key::PROMPT;
        }
        let (of_bio, mut cgroup) = match self.submitter {
            0 => Cgroup::of_ended(request, self.end),
            submitter => (Cgroup::of_submitter(submitter), submitter),
        };
        if cgroup == 0 {
            cgroup = of_bio.id;
        } else {
            flags |= cell::Key::BY_SUBMITTER;
        }
        let total = Time::new(self.total);
        let key = cell::Key { cgroup, disk, group: 0, shard: 0, kind: kind.into(), flags };
        require(Sample { key, time: total, bytes, queue: queue.into() }.add_to_cell(false))?;
        // User space reads the row first, so whatever it finds there, it also finds with the tenant.
        bpf::fence();
        record::add_total(row, total, bytes);
        Some(())
    }
}

/// As [`crate::ended::Ended::timed`].
#[inline(always)]
pub fn timed(request: Request<true>, slot: &Slot, end: u64, completion: Completion) -> Option<()> {
    require(completion.status == 0)?;
    require(completion.bytes != 0 && completion.bytes >= slot.bytes)?;
    require(slot.status == 0 && slot.flags & (Slot::PASSTHROUGH | Slot::PART_FAILED) == 0)?;
    require(Stamps { first: slot.first, issue: slot.issue, end, ..Stamps::default() }.has_stages())?;
    let total = end - slot.first;
    require(!record::may_be_slow(settings::rule(slot.disk), slot.disk, end, total))?;
    let row = record::existing_row(Key::new(slot.kind, slot.disk, slot.queue))?;
    let Slot { disk, queue, kind, submitter, .. } = *slot;
    let wait = wait::of(request, slot.wait, slot.first);
    Plain { disk, queue, kind, bytes: completion.bytes, end, total, wait, submitter }.record(request, row)?;
    // The stages come last: the verifier would follow each of their cases through each way of the searches.
    record::add_stages(row, stamps_in(slot, end).stages());
    record::add_round_trip(request.address(), slot.disk, slot.queue, slot.acknowledged.ns());
    Some(())
}

/// As [`crate::ended::Ended::untracked`].
#[inline(always)]
pub fn untracked(
    request: Request<true>,
    disk: u32,
    rule: DiskRule,
    end: u64,
    completion: Completion,
) -> Option<()> {
    require(completion.status == 0)?;
    require(completion.bytes != 0)?;
    let start = request.kernel_start();
    require(start != 0)?;
    let total = end.checked_sub(start)?;
    require(!record::may_be_slow(rule, disk, end, total))?;
    let (kind, queue) = (request.kind(), request.queue());
    require(kind != Kind::Other as u8)?;
    let row = record::existing_row(Key::new(kind, disk, queue))?;
    let wait = wait::before(request, Span::NONE, || start);
    Plain { disk, queue, kind, bytes: completion.bytes, end, total, wait, submitter: 0 }.record(request, row)
}
