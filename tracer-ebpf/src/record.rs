//! Everything that the programs hand to user space: histograms, counts and slow requests.

use core::ptr::from_ref;

use aya_ebpf::bindings::bpf_map_type::BPF_MAP_TYPE_ARRAY;
use aya_ebpf::bindings::{BPF_NOEXIST, BPF_RB_NO_WAKEUP};
use aya_ebpf::btf_maps::{Array, ArrayOfMaps, HashMap, PerCpuArray, Queue, RingBuf};
use aya_ebpf::helpers::bpf_map_lookup_elem;
use aya_ebpf::macros::btf_map;
use nvmelag_common::bucket;
use nvmelag_common::count::{self, Count};
use nvmelag_common::layout::DiskRule;
use nvmelag_common::row::{
    CHUNK_ROWS, COLUMNS, DIRECTORY_SETS, DirectorySet, Key, Kind, MAX_CHUNKS, MAX_ROWS, Row, TOTAL_COLUMN,
    size_class,
};
use nvmelag_common::slow::{LIMITERS, Limiter, Slow};
use nvmelag_common::stage::{ABSENT, Stages};

use crate::bpf::{self, SHARED};
use crate::request::Request;
use crate::settings;
use crate::trouble::{self, Trouble};

#[btf_map]
static DIRECTORY: Array<DirectorySet, DIRECTORY_SETS, SHARED> = Array::new();

/// An array of rows, declared by sizes and not by types. User space creates these without BTF, and
/// Linux 6.1 refuses such a map in place of one that was declared with it.
#[repr(C)]
pub struct Chunk {
    r#type: *const [i32; BPF_MAP_TYPE_ARRAY as usize],
    key_size: *const [i32; size_of::<u32>()],
    value_size: *const [i32; size_of::<Row>()],
    max_entries: *const [i32; CHUNK_ROWS],
    map_flags: *const [i32; SHARED],
}

#[btf_map]
static ROWS: ArrayOfMaps<Chunk, MAX_CHUNKS> = ArrayOfMaps::new();

#[btf_map]
static FREE_ROWS: Queue<u32, MAX_ROWS> = Queue::new();

#[btf_map]
static COUNTS: HashMap<u64, u64, { count::CAPACITY }> = HashMap::new();

/// What did not fit in [`COUNTS`].
#[btf_map]
static UNCOUNTED: Array<u64, 1> = Array::new();

#[btf_map]
static LIMITS: PerCpuArray<Limiter, LIMITERS> = PerCpuArray::new();

#[btf_map]
static SLOW: RingBuf<Slow, { 1 << 20 }> = RingBuf::new();

#[inline(always)]
pub fn count(what: Count, subject: u32, code: u16) {
    count_key(what.key(subject, code));
}

#[inline(always)]
pub fn count_key(key: u64) {
    lag_count(key);
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn lag_count(key: u64) -> u32 {
    let found = COUNTS.get_ptr_mut(key).or_else(|| {
        // If this fails because another CPU was first, the second lookup still succeeds.
        let _ = COUNTS.insert(key, 0, BPF_NOEXIST.into());
        COUNTS.get_ptr_mut(key)
    });
    if let Some(counter) = bpf::value(found.or_else(|| UNCOUNTED.get_ptr_mut(0))) {
        bpf::add(counter, 1);
    }
    0
}

#[inline(always)]
fn row_at(number: u32) -> Option<&'static mut Row> {
    let (chunk, index) = (ROWS.get(number / CHUNK_ROWS as u32)?, number % CHUNK_ROWS as u32);
    // SAFETY: `chunk` is an array of rows, and its keys are of this type.
    unsafe {
        bpf_map_lookup_elem(from_ref(chunk).cast_mut().cast(), from_ref(&index).cast()).cast::<Row>().as_mut()
    }
}

#[inline(always)]
fn row_in(set: &DirectorySet, key: Key) -> Option<&'static mut Row> {
    for entry in set.iter().map(bpf::load) {
        let (found, number) = Key::of_entry(entry);
        if found == key {
            return row_at(number);
        }
    }
    None
}

/// The row for `key`, if there is one already.
#[inline(always)]
pub fn existing_row(key: Key) -> Option<&'static mut Row> {
    row_in(DIRECTORY.get(key.set())?, key)
}

/// The row for `key`. `describe` names a new one.
#[inline(always)]
pub fn row(key: Key, describe: impl FnOnce(&mut Row)) -> Option<&'static mut Row> {
    let set = bpf::value(DIRECTORY.get_ptr_mut(key.set()))?;
    if let Some(row) = row_in(set, key) {
        return Some(row);
    }
    // Two CPUs may each add a row for one key. User space reads both, so nothing is lost.
    if let Ok(Some(number)) = FREE_ROWS.pop() {
        let row = row_at(number)?;
        describe(row);
        for entry in set {
            if bpf::swap_if(entry, 0, key.entry(number)) {
                bpf::store(&mut row.key, key);
                return Some(row);
            }
        }
        let _ = FREE_ROWS.push(number, 0);
    }
    count(Count::RowsFull, 0, 0);
    trouble::report(Trouble::RowsFull);
    None
}

/// A time, ready to be added to histograms.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Time {
    /// Never zero, since a sum is the sign that its histogram holds something.
    pub ns: u64,
    pub bucket: usize,
}

impl Time {
    #[inline(always)]
    pub fn new(ns: u64) -> Self {
        let ns = if bpf::likely(ns != 0) { ns } else { bpf::opaque(1) };
        // Else the verifier would follow each of the cases to the program's end.
        let bucket = bpf::opaque(bucket::index_with(ns, bpf::masked::<4096>) as u64);
        Self { ns, bucket: bpf::masked::<{ bucket::COUNT }>(bucket as usize) }
    }

    #[inline(always)]
    pub fn add_to(self, row: &mut Row, column: usize) {
        self.add_times(row, column, 1);
    }

    #[inline(always)]
    pub fn add_times(self, row: &mut Row, column: usize, times: u32) {
        bpf::add(&mut row.columns[column][self.bucket % bucket::COUNT], times);
        bpf::add(&mut row.sums[column], self.ns * u64::from(times));
    }
}

#[inline(always)]
pub fn observe(row: &mut Row, column: usize, ns: u64) {
    Time::new(ns).add_to(row, bpf::masked::<COLUMNS>(column));
}

/// Adds the stages that were seen to the row of a request's queue.
#[inline(always)]
pub fn add_stages(row: &mut Row, stages: Stages) {
    let mut add_stage = #[inline(always)]
    |column: usize| {
        if stages[column] != ABSENT {
            Time::new(stages[column]).add_to(row, column);
        }
    };
    // A loop would keep the stages in memory.
    add_stage(0);
    add_stage(1);
    add_stage(2);
    add_stage(3);
}

/// Adds a request that succeeded to its queue's row.
#[inline(always)]
pub fn add_total(row: &mut Row, total: Time, bytes: u32) {
    bpf::add(&mut row.bytes, bytes.into());
    total.add_to(row, bpf::masked::<COLUMNS>(TOTAL_COLUMN + size_class(bytes)));
}

/// Adds the wire's round trip of the request at an address, unless it is [`ABSENT`].
#[inline(always)]
pub fn add_round_trip(request: u64, disk: u32, queue: u16, ns: u64) {
    if ns != ABSENT {
        lag_add_round_trip(request, disk, queue.into(), ns);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn lag_add_round_trip(request: u64, disk: u32, queue: u32, ns: u64) -> u32 {
    let key = Key::new(Kind::Wire as u8, disk, queue as u16 / COLUMNS as u16);
    if let Some(row) = row(key, |row| Request::<false>(request).name_disk(row)) {
        observe(row, queue as usize, ns);
    }
    0
}

#[inline(always)]
fn limiter(disk: u32) -> Option<&'static mut Limiter> {
    bpf::value(LIMITS.get_ptr_mut(disk % LIMITERS as u32))
}

/// Whether a request is over the user's threshold, or may be among the slowest. Where times are alike, or a disk has
/// no floor yet, most requests pass the floor.
#[inline(always)]
pub fn may_be_slow(rule: DiskRule, disk: u32, end: u64, total: u64) -> bool {
    total >= bpf::load(&settings::SLOW_NS)
        || total >= rule.floor_ns(disk)
            && !limiter(disk).is_some_and(|limiter| limiter.has_slower(end, total))
}

/// Passes on a request that is among the slowest or over the user's threshold.
#[inline(always)]
pub fn if_slow<'a>(disk: u32, end: u64, total: u64, describe: impl FnOnce() -> &'a Slow) {
    if !may_be_slow(settings::rule(disk), disk, end, total) {
        return;
    }
    let over_threshold = total >= bpf::load(&settings::SLOW_NS);
    let Some(limiter) = limiter(disk) else { return };
    let dropped = if limiter.admits(end, total, over_threshold) {
        SLOW.output(describe(), BPF_RB_NO_WAKEUP.into()).is_err()
    } else {
        over_threshold
    };
    if dropped {
        count(Count::SlowDropped, 0, 0);
    }
}
