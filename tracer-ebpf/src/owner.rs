//! Finds a request's job from its first page, where the bio names only an ancestor of that job.
//!
//! | The page is | Its job is |
//! |---|---|
//! | A process's own memory, or being read into the page cache | The cgroup that the memory is charged to |
//! | Being written back | The cgroup that dirtied the file. The page may be charged to one that only read it |
//!
//! | Hook | Use |
//! |---|---|
//! | `writeback_dirty_folio` | Notes who dirties each file |

use aya_ebpf::btf_maps::Array;
use aya_ebpf::helpers::generated::bpf_get_current_task_btf;
use aya_ebpf::macros::{btf_map, btf_tracepoint};
use aya_ebpf::programs::BtfTracePointContext;
use nvmelag_common::spread;

use crate::bpf::{self, address_of, peek};
use crate::kernel::{field, follow, kernel};
use crate::request::{self, Request};
use crate::tenant::{Cgroup, is_kernel_thread};

const FILES: usize = 1 << 15;
const MEMORY_CGROUPS: usize = 1 << 12;
/// An answer about a memory cgroup holds for 2^24 ns, or 17 ms. It takes longer to free one and reuse its address.
const ANSWER_AGE_BITS: u32 = 24;
/// How far above a job an ancestor is looked for. Slurm's tasks are six below the root.
const LEVELS: usize = 10;
/// In a page's `mapping`: it belongs to no file.
const ANONYMOUS: u64 = 1;
/// In a page's `memcg_data`: it is the kernel's own memory.
const KERNEL_MEMORY: u64 = 3;
/// The flags of a file's `xarray` have their marks, for dirty pages and those being written, above this bit.
const MARKS_SHIFT: u32 = 16;

/// A cgroup's id with a tag that says what it is the answer to. It is one word, so it is never read in part.
#[repr(transparent)]
struct Answer(u64);

impl Answer {
    #[inline(always)]
    fn to(&self, tag: u32) -> Option<u32> {
        let word = bpf::load(&self.0);
        (word as u32 == tag).then_some((word >> 32) as u32)
    }

    #[inline(always)]
    fn set(&mut self, tag: u32, id: u32) {
        bpf::store(&mut self.0, u64::from(id) << 32 | u64::from(tag));
    }
}

/// The nearest cgroup that holds all who have dirtied a file since it was last clean.
#[repr(C)]
struct Dirtier {
    /// Its tag is the low half of the address of the file's `address_space`. The id is 0 if it is unknown.
    answer: Answer,
    /// The address of the cgroup, or 0.
    cgroup: u64,
}

/// A file that loses its place to another is unknown again.
#[btf_map]
static DIRTIERS: Array<Dirtier, FILES> = Array::new();

#[btf_map]
static MEMORY_OWNERS: Array<Answer, MEMORY_CGROUPS> = Array::new();

#[inline(always)]
fn dirtier_of(mapping: u64) -> Option<&'static mut Dirtier> {
    bpf::value(DIRTIERS.get_ptr_mut(spread(mapping) >> (32 - FILES.ilog2())))
}

#[inline(always)]
fn parent_of(cgroup: u64) -> u64 {
    peek(cgroup, kernel!(pages.css_parent))
}

/// The id of the cgroup at an address, with its path kept. The root is no job, so it gives 0.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn lag_job_id(cgroup: u64) -> u32 {
    if cgroup == 0 || parent_of(cgroup) == 0 {
        return 0;
    }
    let folder: u64 = peek(cgroup, kernel!(cgroups.cgroup_folder));
    Cgroup { id: peek(folder, kernel!(cgroups.folder_id)), folder }.named()
}

/// Whether the cgroup at the address `outer` is the typed `cgroup`, or above it.
#[inline(always)]
fn holds(outer: u64, cgroup: u64) -> bool {
    let mut css = cgroup;
    for _ in 0..LEVELS {
        if address_of(css) == outer {
            return true;
        }
        css = follow(css, field!(pages.css_parent));
        if css == 0 {
            break;
        }
    }
    false
}

/// The nearest cgroup that holds both, or 0.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn lag_common_cgroup(mut one: u64, mut other: u64) -> u64 {
    for _ in 0..2 * LEVELS {
        if one == other {
            return one;
        }
        let level = |cgroup| peek::<u32>(cgroup, kernel!(pages.cgroup_level));
        if level(one) > level(other) {
            one = parent_of(one);
        } else {
            other = parent_of(other);
        }
    }
    0
}

/// The kernel calls this with the file's pages locked, and before it marks this one.
#[btf_tracepoint]
pub fn lag_dirty(ctx: BtfTracePointContext) {
    let mapping: u64 = ctx.arg(1);
    if mapping == 0 {
        return;
    }
    let tag = address_of(mapping) as u32;
    let Some(dirtier) = dirtier_of(address_of(mapping)) else { return };
    // SAFETY: the helper has no preconditions.
    let task = unsafe { bpf_get_current_task_btf() } as u64;
    let set: u64 = follow(task, field!(cgroups.task_set));
    let own: u64 = follow(set, field!(cgroups.set_cgroup));
    let cgroup = if follow::<u32, _>(mapping, field!(pages.mapping_flags)) >> MARKS_SHIFT == 0 {
        address_of(own)
    } else if dirtier.answer.to(tag).is_some() {
        // A kernel thread dirties a page again when it has to put off writing it.
        if dirtier.cgroup == 0 || holds(dirtier.cgroup, own) || is_kernel_thread(task) {
            return;
        }
        lag_common_cgroup(dirtier.cgroup, address_of(own))
    } else if is_kernel_thread(task) {
        return;
    } else {
        // It was dirtied unseen. That was by this cgroup too if the kernel takes it for the file's owner.
        let writer: u64 = follow(follow(mapping, field!(pages.mapping_inode)), field!(pages.inode_writer));
        let owner = address_of(follow(writer, field!(pages.writer_memory)));
        if owner == address_of(follow(set, field!(pages.set_memory))) { address_of(own) } else { 0 }
    };
    dirtier.cgroup = cgroup;
    dirtier.answer.set(tag, lag_job_id(cgroup));
}

/// The id of the cgroup of a memory cgroup, if the kernel charges its I/O to its ancestor `with_io`; or else 0.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn lag_job_below(memory: u64, with_io: u64) -> u32 {
    let job: u64 = peek(memory, kernel!(cgroups.css_cgroup));
    let mut cgroup = job;
    for _ in 0..LEVELS {
        if cgroup == 0 || peek::<u64>(cgroup, kernel!(pages.cgroup_io)) != 0 {
            break;
        }
        cgroup = parent_of(cgroup);
    }
    if cgroup == with_io && job != with_io { lag_job_id(job) } else { 0 }
}

/// `charge` is a page's `memcg_data`.
#[inline(always)]
fn memory_owner(charge: u64, with_io: u64, now: u64) -> u32 {
    if charge == 0 || charge & KERNEL_MEMORY != 0 {
        return 0;
    }
    let hash = spread(charge ^ with_io << 16);
    let tag = hash ^ (now >> ANSWER_AGE_BITS) as u32;
    let Some(answer) = bpf::value(MEMORY_OWNERS.get_ptr_mut(hash >> (32 - MEMORY_CGROUPS.ilog2()))) else {
        return 0;
    };
    answer.to(tag).unwrap_or_else(|| {
        // Recent kernels point to an `obj_cgroup`. The wrong reading of the two never leads to `with_io`.
        let id = match lag_job_below(charge, with_io) {
            0 => lag_job_below(peek(charge, kernel!(pages.charge_memory)), with_io),
            id => id,
        };
        answer.set(tag, id);
        id
    })
}

/// The first page of a request.
#[repr(C)]
struct FirstPage {
    address: u64,
    head: u64,
    mapping: u64,
    /// Its `memcg_data`.
    charge: u64,
}

impl FirstPage {
    /// The `mapping` and the `memcg_data`, which a large folio has only in its first page.
    #[inline(always)]
    fn of_folio(&self) -> (u64, u64) {
        if self.head & 1 == 0 {
            return (self.mapping, self.charge);
        }
        // Recent kernels keep a mask in place of the address.
        let folio = if !self.head >> 32 == 0 { self.address & (self.head - 1) } else { self.head - 1 };
        (peek(folio, kernel!(pages.page_mapping)), peek(folio, kernel!(pages.page_charge)))
    }
}

/// It is a function of its own because the verifier of Linux 6.1 would follow each of its cases through all that
/// comes after. `flags` are the request's.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn lag_owner_of_page(page: *const FirstPage, with_io: u64, now: u64, flags: u32) -> u32 {
    // SAFETY: the caller passes a reference.
    let Some(page) = (unsafe { page.as_ref() }) else { return 0 };
    let (mapping, charge) = page.of_folio();
    if mapping & ANONYMOUS != 0 || request::is_read(flags) {
        return memory_owner(charge, with_io, now);
    }
    // A journal writes pages of a file that need not be dirty.
    if !request::is_write_back(flags)
        || peek::<u32>(mapping, kernel!(pages.mapping_flags)) >> MARKS_SHIFT == 0
    {
        return 0;
    }
    dirtier_of(mapping).and_then(|dirtier| dirtier.answer.to(mapping as u32)).unwrap_or(0)
}

/// The id of the job of a request that is ending, or 0 if none better is known than its bio's `cgroup`.
#[inline(always)]
pub fn of(request: Request<true>, cgroup: u64, now: u64) -> u32 {
    if kernel!(pages.page_mapping) == 0
        || bpf::likely(follow::<u32, _>(cgroup, field!(pages.cgroup_descendants)) == 0)
    {
        return 0;
    }
    let vectors: u64 = follow(request.bio(), field!(pages.bio_vectors));
    if vectors == 0 {
        return 0;
    }
    let page: u64 = follow(vectors, field!(pages.vector_page));
    let page = FirstPage {
        address: address_of(page),
        head: address_of(follow(page, field!(pages.page_head))),
        mapping: address_of(follow(page, field!(pages.page_mapping))),
        charge: follow(page, field!(pages.page_charge)),
    };
    lag_owner_of_page(&raw const page, address_of(cgroup), now, request.flags())
}
