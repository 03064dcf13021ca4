//! The short way for nearly every request: one that succeeded in one piece, did not wait, is not among the slowest,
//! and whose histograms exist.
//!
//! It records what [`crate::ended`] would, at half the instructions, since nothing is put together in memory and
//! nothing is called. Where it gives `None`, it has recorded nothing, and the request takes that other way.

use nvmelag_common::cell;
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

struct Plain {
    disk: u32,
    queue: u16,
    kind: u8,
    bytes: u32,
    total: u64,
    /// May be [`ABSENT`].
    wait: u64,
    /// The cgroup to charge in place of the bio's, or 0.
    submitter: u32,
}

#[inline(always)]
fn require(holds: bool) -> Option<()> {
    bpf::likely(holds).then_some(())
}

impl Plain {
    /// Gives the row, for any stages. Those are best worked out afterwards: the verifier would follow each of their
    /// cases through each way of the searches here.
    #[inline(always)]
    fn record(&self, request: Request<true>) -> Option<&'static mut Row> {
        let Self { disk, queue, kind, bytes, .. } = *self;
        let mut flags = 0;
        if self.wait != ABSENT {
            require(self.wait < SHORTEST_WAIT_NS)?;
            flags = cell::Key::PROMPT;
        }
        let mut cgroup = self.submitter;
        if cgroup == 0 {
            cgroup = Cgroup::of_bio(request.bio()).id;
        } else {
            flags |= cell::Key::BY_SUBMITTER;
        }
        let row = record::existing_row(Key::new(kind, disk, queue))?;
        let total = Time::new(self.total);
        let key = cell::Key { cgroup, disk, group: 0, shard: 0, kind: kind.into(), flags };
        require(Sample { key, time: total, bytes, queue: queue.into() }.add_to_cell(false))?;
        // User space reads the row first, so whatever it finds there, it also finds with the tenant.
        bpf::fence();
        record::add_total(row, total, bytes);
        Some(row)
    }
}

/// As [`crate::ended::Ended::timed`].
#[inline(always)]
pub fn timed(request: Request<true>, slot: &Slot, end: u64, completion: Completion) -> Option<()> {
    let is_odd = slot.status != 0 || slot.flags & (Slot::PASSTHROUGH | Slot::PART_FAILED) != 0;
    require(completion.status == 0 && completion.bytes != 0 && !is_odd)?;
    let Slot { first, issue, .. } = *slot;
    require(Stamps { first, issue, end, ..Stamps::default() }.has_stages())?;
    let total = end - first;
    require(!record::may_be_slow(settings::rule(slot.disk), slot.disk, total))?;
    let plain = Plain {
        disk: slot.disk,
        queue: slot.queue,
        kind: slot.kind,
        bytes: slot.bytes.max(completion.bytes),
        total,
        wait: wait::of(request, slot.wait, first),
        submitter: slot.submitter,
    };
    let row = plain.record(request)?;
    if let Some(stages) = stamps_in(slot, end).stages() {
        record::add_stages(row, stages);
    }
    record::add_round_trip(request.address(), slot.disk, slot.queue, slot.acknowledged.ns());
    Some(())
}

/// As [`crate::ended::Ended::untracked`]. A request of a disk that is not traced is done with too.
#[inline(always)]
pub fn untracked(request: Request<true>, completion: Completion) -> Option<()> {
    let kind = request.kind();
    require(completion.status == 0 && completion.bytes != 0 && kind != Kind::Other as u8)?;
    let disk = request.disk()?;
    let rule = settings::rule(disk);
    if rule.ignores(disk) {
        return Some(());
    }
    let start = request.kernel_start();
    require(start != 0)?;
    // A start in the future makes a total that is slow.
    let total = bpf::now().wrapping_sub(start);
    require(!record::may_be_slow(rule, disk, total))?;
    let plain = Plain {
        disk,
        queue: request.queue(),
        kind,
        bytes: completion.bytes,
        total,
        wait: wait::before(request, Span::NONE, || start),
        submitter: 0,
    };
    plain.record(request).map(drop)
}
