//! Whose a request is.
//!
//! | Hook | Use |
//! |---|---|
//! | `__blk_throtl_bio` (fexit) | Counts the bios that `io.max` holds back. It runs only for cgroups with a limit |

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::btf_maps::{Array, HashMap};
use aya_ebpf::helpers::generated::{bpf_get_current_task_btf, bpf_probe_read_kernel_str};
use aya_ebpf::macros::{btf_map, fexit};
use aya_ebpf::programs::FExitContext;
use nvmelag_common::tenant::{HOLDS, Hold, NAME_BYTES, PATH_BYTES, PATH_DEPTH, Path};

use crate::bpf;
use crate::kernel::{field, follow, kernel};
use crate::request::{Request, is_write_back};
use crate::trouble::{self, Trouble};
use crate::{inflight, owner, sampling};

const PF_KTHREAD: u32 = 0x0020_0000;

/// By the number of the cgroup's folder. The loader sets the size.
#[btf_map]
static PATHS: HashMap<u32, Path, 1> = HashMap::new();

/// What a new path starts as. It is too large for the stack.
#[btf_map]
static EMPTY_PATH: Array<Path, 1> = Array::new();

#[btf_map]
static HELD: HashMap<Hold, u64, HOLDS> = HashMap::new();

/// A cgroup, as the folder that stands for it.
#[derive(Clone, Copy)]
pub struct Cgroup {
    /// The folder's inode number, or 0 for no cgroup.
    pub id: u32,
    /// The address of its `kernfs_node`, or 0 if its path has been kept already.
    pub folder: u64,
}

#[inline(always)]
fn is_off() -> bool {
    kernel!(cgroups.bio_blkg) == 0
}

/// The `struct cgroup` of a bio. A null pointer on the way reads as null, which is slow.
#[inline(always)]
fn cgroup_of(bio: u64) -> Option<u64> {
    if is_off() || bio == 0 {
        return None;
    }
    let blkg: u64 = follow(bio, field!(cgroups.bio_blkg));
    (blkg != 0).then(|| follow(follow(blkg, field!(cgroups.blkg_blkcg)), field!(cgroups.css_cgroup)))
}

impl Cgroup {
    const NONE: Self = Self { id: 0, folder: 0 };

    #[inline(always)]
    fn at(cgroup: u64) -> Self {
        let folder: u64 = follow(cgroup, field!(cgroups.cgroup_folder));
        Self { id: follow(folder, field!(cgroups.folder_id)), folder: bpf::address_of(folder) }
    }

    #[inline(always)]
    pub fn of_bio(bio: u64) -> Self {
        cgroup_of(bio).map_or(Self::NONE, Self::at)
    }

    /// That of a request's bio, and the id of the job to charge in its place, or 0.
    #[inline(always)]
    pub fn of_ended(request: Request<true>, now: u64) -> (Self, u32) {
        let Some(cgroup) = cgroup_of(request.bio()) else { return (Self::NONE, 0) };
        let of_bio = Self::at(cgroup);
        let job = owner::of(request, cgroup, now);
        (of_bio, if job == of_bio.id { 0 } else { job })
    }

    /// What [`submitter`] gave.
    #[inline(always)]
    pub fn of_submitter(id: u32) -> Self {
        Self { id, folder: 0 }
    }

    /// Its id, once user space can find its path by that; or else 0.
    #[inline(always)]
    pub fn named(self) -> u32 {
        if self.folder == 0 { self.id } else { lag_keep_path(self.id, self.folder) }
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn lag_keep_path(id: u32, folder: u64) -> u32 {
    if PATHS.get_ptr(id).is_some() {
        return id;
    }
    let Some(empty) = EMPTY_PATH.get(0) else { return 0 };
    let is_mine = PATHS.insert(id, empty, BPF_NOEXIST.into()).is_ok();
    let Some(path) = bpf::value(PATHS.get_ptr_mut(id)) else {
        trouble::report(Trouble::TenantsFull);
        return 0;
    };
    if is_mine {
        let is_whole = copy_names(path, folder);
        bpf::fence();
        bpf::store(&mut path.state, if is_whole { Path::WHOLE } else { Path::TOO_LONG });
        if !is_whole {
            trouble::report(Trouble::PathTooLong);
        }
    }
    id
}

/// Whether they all fitted.
#[inline(always)]
fn copy_names(path: &mut Path, mut folder: u64) -> bool {
    for _ in 0..=PATH_DEPTH {
        let parent: u64 = bpf::peek(folder, kernel!(cgroups.folder_parent));
        if parent == 0 {
            return true;
        }
        // Read back each time, so that the verifier need not follow the sum.
        let length = bpf::masked::<1024>(bpf::load(&path.length) as usize);
        if length > PATH_BYTES {
            return false;
        }
        let name: u64 = bpf::peek(folder, kernel!(cgroups.folder_name));
        // SAFETY: the helper checks the address, and `names` has room for a name beyond `PATH_BYTES`.
        let copied = unsafe {
            let end = path.names.as_mut_ptr().cast::<u8>().add(length);
            bpf_probe_read_kernel_str(end.cast(), NAME_BYTES as u32, name as *const _)
        };
        bpf::store(&mut path.length, (length as u32).wrapping_add(copied as u32));
        folder = parent;
    }
    false
}

#[inline(always)]
pub fn is_kernel_thread(task: u64) -> bool {
    follow::<u32, _>(task, field!(cgroups.task_flags)) & PF_KTHREAD != 0
}

/// The cgroup to charge for a request that the current task is submitting, if not the bio's; or else 0.
///
/// Where the `io` controller is off, a bio gets the nearest ancestor that has it. The task's own cgroup is
/// better, unless the task works for others: a kernel thread, or anyone who writes pages back.
#[inline(always)]
pub fn submitter(request: Request<true>) -> u32 {
    if is_off() {
        return 0;
    }
    if let Some(original) = request.original() {
        return inflight::find(original).map_or(0, |slot| slot.submitter);
    }
    // SAFETY: the helper has no preconditions.
    let task = unsafe { bpf_get_current_task_btf() } as u64;
    let set: u64 = follow(task, field!(cgroups.task_set));
    let own: u64 = follow(set, field!(cgroups.set_cgroup));
    let with_io = bpf::address_of(follow(follow(set, field!(cgroups.set_io)), field!(cgroups.css_cgroup)));
    if bpf::address_of(own) == with_io
        || is_kernel_thread(task)
        || is_write_back(request.flags())
        || cgroup_of(request.bio()).is_none_or(|cgroup| bpf::address_of(cgroup) != with_io)
    {
        return 0;
    }
    // A tenant must not change with the stage probes' coming and going. So either its pages name it, or they stay.
    if sampling::is_on() {
        if kernel!(pages.page_mapping) == 0 {
            return 0;
        }
        let with_memory = follow(follow(set, field!(pages.set_memory)), field!(cgroups.css_cgroup));
        let level = |cgroup| follow::<u32, _>(cgroup, field!(pages.cgroup_level));
        if level(with_memory) > level(follow(follow(set, field!(cgroups.set_io)), field!(cgroups.css_cgroup)))
        {
            return 0;
        }
        sampling::note_lack_of_start();
    }
    Cgroup::at(own).named()
}

#[fexit]
pub fn lag_held(ctx: FExitContext) {
    let (bio, is_held) = (ctx.arg::<u64>(0), ctx.arg::<u64>(1) as u8 != 0);
    if is_off() || !is_held {
        return;
    }
    let mut hold = Hold { cgroup: Cgroup::of_bio(bio).named(), disk: [0; 32] };
    let disk: u64 = follow(follow(bio, field!(cgroups.bio_device)), field!(cgroups.device_disk));
    bpf::peek_text(bpf::address_of(disk) + u64::from(kernel!(disk_name)), &mut hold.disk);
    if HELD.get_ptr(hold).is_none() {
        let _ = HELD.insert(hold, 0, BPF_NOEXIST.into());
    }
    match bpf::value(HELD.get_ptr_mut(hold)) {
        Some(count) => bpf::add(count, 1),
        None => trouble::report(Trouble::TenantsFull),
    }
}
