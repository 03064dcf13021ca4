//! Finding, taking and giving back slots of the in-flight table.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use nvmelag_common::slot::{Set, Slot, WAYS};
use nvmelag_common::spread;

use crate::bpf::{self, SHARED};
use crate::settings::kernel;

/// The loader sets the size.
#[btf_map]
static SLOTS: Array<Set, 1, SHARED> = Array::new();

/// The set of an address, and the way to try first.
#[inline(always)]
fn set_of(address: u64) -> Option<(&'static mut Set, usize)> {
    let hash = spread(address);
    Some((bpf::value(SLOTS.get_ptr_mut(hash >> kernel!(set_shift)))?, (hash >> 8) as usize))
}

/// The way that belongs to `address`, or else the first unused one: none after that can.
#[inline(always)]
fn way_of(set: &Set, first: usize, address: u64) -> Option<usize> {
    (0..WAYS).map(|step| bpf::masked::<WAYS>(first + step)).find(|&way| {
        let owner = bpf::load(&set.addresses[way]);
        owner == address || owner == 0
    })
}

/// The slot of what is in flight at `address`.
#[inline(always)]
pub fn find(address: u64) -> Option<&'static mut Slot> {
    let (set, first) = set_of(address)?;
    let way = bpf::masked::<WAYS>(way_of(set, first, address)?);
    let slot = &mut set.slots[way];
    // In this order: whoever takes a slot over changes its address before it sets `first`.
    (bpf::load(&slot.first) > Slot::CLAIMED && bpf::load(&set.addresses[way]) == address).then_some(slot)
}

/// Takes a slot for a new life of `address`. The caller fills it in, and sets `first` last.
#[inline(always)]
pub fn take(address: u64) -> Option<&'static mut Slot> {
    let (set, first) = set_of(address)?;
    let own = way_of(set, first, address);
    let start = bpf::masked::<WAYS>(own.unwrap_or(first));
    // No one may take our slot while the set has an unused way, so then there is nothing to claim.
    if bpf::load(&set.addresses[start]) == address
        && bpf::load(&set.addresses[bpf::masked::<WAYS>(first + WAYS - 1)]) == 0
    {
        return Some(&mut set.slots[start]);
    }
    for step in 0..WAYS {
        let way = bpf::masked::<WAYS>(start + step);
        let (before, owner) = (bpf::load(&set.slots[way].first), bpf::load(&set.addresses[way]));
        let is_free = owner == address && before != Slot::CLAIMED
            || before == Slot::IDLE && (owner == 0 || own.is_none());
        if is_free && bpf::swap_if(&mut set.slots[way].first, before, Slot::CLAIMED) {
            bpf::store(&mut set.addresses[way], address);
            return Some(&mut set.slots[way]);
        }
    }
    None
}

/// Notes the time for a target command or a completion queue, in place of any earlier note.
#[inline(always)]
pub fn stamp(address: u64) {
    if let Some(slot) = take(address) {
        bpf::store(&mut slot.disk, 0);
        bpf::store(&mut slot.first, bpf::now());
    }
}

/// The time since [`stamp`], once.
#[inline(always)]
pub fn elapsed(address: u64) -> Option<u64> {
    let slot = find(address)?;
    let first = bpf::load(&slot.first);
    bpf::store(&mut slot.first, Slot::IDLE);
    bpf::now().checked_sub(first).filter(|_| first > Slot::CLAIMED)
}
