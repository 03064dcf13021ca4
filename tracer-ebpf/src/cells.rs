//! Finding and claiming cells, and adding to them.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use nvmelag_common::cell::{BUCKETS, Cell, HOT_COUNT, Key, QUEUES_PER_SHARD, Set, WAYS, entry};

use crate::bpf::{self, SHARED};
use crate::kernel::field;
use crate::record::Time;

/// The loader sets the size.
#[btf_map]
static CELLS: Array<Set, 1, SHARED> = Array::new();

/// The cell for the words of a key, and its entry. If there is none, `may_claim` says whether to take a free one.
#[inline(always)]
fn find(words: [u64; 2], may_claim: bool) -> Option<(&'static mut u64, &'static mut Cell)> {
    let wanted = Key::entry_of(words);
    let set = bpf::value(CELLS.get_ptr_mut(field!(cell_shift).shift((wanted >> 32) as u32)))?;
    if bpf::likely(bpf::load(&set.entries[0]) == wanted) {
        return Some((&mut set.entries[0], &mut set.cells[0]));
    }
    let mut way = (0..WAYS).find(|&way| bpf::load(&set.entries[way]) & !entry::HOT == wanted);
    if way.is_none() && may_claim {
        // Two CPUs may each claim a cell for one key. User space reads both, so nothing is lost.
        way = (0..WAYS).find(|&way| bpf::swap_if(&mut set.entries[way], 0, wanted));
    }
    let way = bpf::any_below::<WAYS>(way?);
    Some((&mut set.entries[way], &mut set.cells[way]))
}

/// One request's time, and where it belongs.
#[repr(C)]
pub struct Sample {
    /// Without its group and shard.
    pub key: Key,
    pub time: Time,
    pub bytes: u32,
    pub queue: u32,
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn lag_add_sample(sample: *const Sample, may_claim: u32) -> u32 {
    // SAFETY: the callers pass a reference.
    unsafe { sample.as_ref() }.is_some_and(|sample| sample.add_to_cell(may_claim != 0)).into()
}

impl Sample {
    /// Adds it to its cell, if there is one.
    #[inline(always)]
    pub fn add(&self) -> bool {
        lag_add_sample(self, 0) != 0
    }

    /// Adds it to its cell or to a new one, if there is room.
    #[inline(always)]
    pub fn add_or_claim(&self) -> bool {
        lag_add_sample(self, 1) != 0
    }

    /// Either of the above, without a call.
    #[inline(always)]
    pub fn add_to_cell(&self, may_claim: bool) -> bool {
        let (group, bucket) = Key::place(self.time.bucket);
        let shard = self.queue as u16 / QUEUES_PER_SHARD;
        let key = Key { group, ..self.key };
        // Else LLVM keeps each of the fields apart, on the stack.
        let mut words = key.words().map(bpf::opaque);
        let Some((entry, mut cell)) = find(words, may_claim) else { return false };
        if shard != 0 {
            let before = bpf::load(entry);
            if before & entry::HOT != 0 {
                let sharded = Key::with_shard(words, shard);
                match find(sharded, may_claim) {
                    Some((_, own)) => (cell, words) = (own, sharded),
                    None if !may_claim => return false,
                    None => {}
                }
            } else if bpf::load(&cell.counts[bpf::masked::<BUCKETS>(bucket)]) >= HOT_COUNT {
                bpf::swap_if(entry, before, before | entry::HOT);
            }
        }
        // Whoever claimed the cell may not have come this far yet.
        let [whose, which] = words;
        if bpf::load(&cell.key[0]) != whose || bpf::load(&cell.key[1]) != which {
            bpf::store(&mut cell.key[0], whose);
            bpf::store(&mut cell.key[1], which);
            bpf::fence();
        }
        let bucket = bpf::masked::<BUCKETS>(bucket);
        bpf::add(&mut cell.bytes, self.bytes.into());
        bpf::add(&mut cell.sum, self.time.ns);
        bpf::add(&mut cell.counts[bucket], 1);
        true
    }
}
