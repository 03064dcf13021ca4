//! Finding, taking and giving back slots of the in-flight table.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use nvmelag_common::slot::{Owner, Set, Slot, WAYS};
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

/// The way that belongs to `address`, or else the first unused one. No way becomes unused again,
/// so none after that can belong to it.
#[inline(always)]
fn way_of(set: &Set, first: usize, address: u64) -> Option<usize> {
    for step in 0..WAYS {
        let way = bpf::masked::<WAYS>(first + step);
        let owner = bpf::load(&set[way].owner);
        if owner.address() == address || owner.is_unused() {
            return Some(way);
        }
    }
    None
}

/// The slot of what is in flight at `address`.
#[inline(always)]
pub fn find(address: u64) -> Option<&'static mut Slot> {
    let (set, first) = set_of(address)?;
    let slot = &mut set[bpf::masked::<WAYS>(way_of(set, first, address)?)];
    let owner = bpf::load(&slot.owner);
    (owner.is_busy() && owner.address() == address).then_some(slot)
}

/// Takes a slot for a new life of `address`, and says whether the last life never gave it back.
/// The old contents are left for the caller, who sets `first` last.
#[inline(always)]
pub fn take(address: u64) -> Option<(&'static mut Slot, bool)> {
    let (set, first) = set_of(address)?;
    let mut way = way_of(set, first, address).unwrap_or(first);
    for _ in 0..WAYS {
        let slot = &mut set[bpf::masked::<WAYS>(way)];
        let owner = bpf::load(&slot.owner);
        if !owner.is_busy() || owner.address() == address {
            if owner.is_busy() {
                // User space must never pair the new life with the old start.
                bpf::store(&mut slot.first, 0);
            }
            if bpf::swap_if(&mut slot.owner.0, owner.0, owner.next(address).0) {
                return Some((&mut set[bpf::masked::<WAYS>(way)], owner.is_busy()));
            }
        }
        way += 1;
    }
    None
}

/// Takes a slot that holds only a start time: for a target command or a completion queue.
#[inline(always)]
pub fn stamp(address: u64) {
    if let Some((slot, _)) = take(address) {
        bpf::store(&mut slot.disk, 0);
        bpf::store(&mut slot.first, bpf::now());
    }
}

/// The time since [`stamp`], once.
#[inline(always)]
pub fn elapsed(address: u64) -> Option<u64> {
    let slot = find(address)?;
    let first = bpf::load(&slot.first);
    if first == 0 {
        return None;
    }
    release(slot);
    bpf::now().checked_sub(first)
}

#[inline(always)]
pub fn release(slot: &mut Slot) {
    let owner: Owner = bpf::load(&slot.owner);
    bpf::store(&mut slot.first, 0);
    bpf::store(&mut slot.owner, owner.idle());
}
