//! Finding, taking and giving back slots of the in-flight table.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use nvmelag_common::slot::{self, Block, SETS, Slot, WAYS};

use crate::bpf::{self, SHARED};
use crate::kernel::field;

/// The loader sets the size.
#[btf_map]
static SLOTS: Array<Block, 1, SHARED> = Array::new();

/// The ways that one address may use.
struct Set {
    block: &'static mut Block,
    index: usize,
}

impl Set {
    #[inline(always)]
    fn of(address: u64) -> Option<Self> {
        let (hash, index) = slot::place(address);
        let block = bpf::value(SLOTS.get_ptr_mut(field!(block_shift).shift(hash)))?;
        Some(Self { block, index: bpf::masked::<SETS>(index) })
    }

    #[inline(always)]
    fn owner(&self, way: usize) -> u64 {
        bpf::load(&self.block.addresses[self.index][way])
    }

    #[inline(always)]
    fn first(&mut self, way: usize) -> &mut u64 {
        &mut self.block.slots[way][self.index].first
    }

    #[inline(always)]
    fn slot(self, way: usize) -> &'static mut Slot {
        &mut self.block.slots[way][self.index]
    }

    /// Nearly always true. Asking this first lets the compiler fold the way into the offsets.
    #[inline(always)]
    fn has_first_way(&self, address: u64) -> bool {
        bpf::likely(self.owner(0) == address)
    }

    /// The way that belongs to `address`, or else the first unused one: none after that can.
    #[inline(always)]
    fn way_of(&self, address: u64) -> Option<usize> {
        let ends_search = |owner| owner == address || owner == 0;
        (0..WAYS).find(|&way| ends_search(self.owner(way))).map(bpf::any_below::<WAYS>)
    }

    /// The slot in `way`, if it holds a life of `address`.
    #[inline(always)]
    fn live(mut self, way: usize, address: u64) -> Option<&'static mut Slot> {
        // In this order: whoever takes a slot over changes its address before it sets `first`.
        let first = bpf::load(self.first(way));
        let is_live = first > Slot::CLAIMED
            && bpf::load_after(&self.block.addresses[self.index][way], first) == address;
        bpf::likely(is_live).then(|| self.slot(way))
    }
}

/// The slot of what is in flight at `address`.
#[inline(always)]
pub fn find(address: u64) -> Option<&'static mut Slot> {
    let set = Set::of(address)?;
    if set.has_first_way(address) {
        return set.live(0, address);
    }
    let way = set.way_of(address)?;
    set.live(way, address)
}

/// As [`find`], with the time, for a slot that another CPU may have written last.
#[inline(always)]
pub fn find_now(address: u64) -> Option<(&'static mut Slot, u64)> {
    let set = Set::of(address)?;
    // BPF has no prefetch. Reading the clock waits for earlier loads but not for a store, so this
    // brings the likeliest slot's cache line over meanwhile.
    bpf::store(&mut set.block.slots[0][set.index].padding[0], 0);
    if set.has_first_way(address) {
        let now = bpf::now();
        return Some((set.live(0, address)?, now));
    }
    let way = set.way_of(address).filter(|&way| set.owner(way) == address)?;
    let now = bpf::now();
    Some((set.live(way, address)?, now))
}

/// Takes a slot for a new life of `address`. The caller fills it in, and sets `first` last.
#[inline(always)]
pub fn take(address: u64) -> Option<&'static mut Slot> {
    let mut set = Set::of(address)?;
    // No one may take our slot while the set has an unused way, so then there is nothing to claim.
    let has_unused_way = bpf::likely(set.owner(WAYS - 1) == 0);
    if has_unused_way && set.has_first_way(address) {
        return Some(set.slot(0));
    }
    let own = set.way_of(address);
    let start = own.unwrap_or(0);
    if has_unused_way && set.owner(start) == address {
        return Some(set.slot(start));
    }
    for step in 0..WAYS {
        let way = bpf::any_below::<WAYS>(start + step);
        let (before, owner) = (bpf::load(set.first(way)), set.owner(way));
        let is_free = owner == address && before != Slot::CLAIMED
            || before == Slot::IDLE && (owner == 0 || own.is_none());
        if is_free && bpf::swap_if(set.first(way), before, Slot::CLAIMED) {
            bpf::store(&mut set.block.addresses[set.index][way], address);
            bpf::fence();
            return Some(set.slot(way));
        }
    }
    None
}

/// Ends the life in a slot.
#[inline(always)]
pub fn give_back(slot: &mut Slot) {
    bpf::fence();
    bpf::store(&mut slot.first, Slot::IDLE);
}
