//! Finds the file systems that are frozen, and who waits for them.
//!
//! The kernel publishes neither, and has no tracepoint for a freeze. So this reads its list of file systems, at no
//! cost to any request. It holds no lock, and a list that changes under it only spoils one reading.

use std::collections::BTreeSet;

use anyhow::Result;
use nvmelag_common::layout::Cgroups;
use nvmelag_common::tenant::{NAME_BYTES, PATH_DEPTH};
use nvmelag_core::model::Cgroup;
use nvmelag_core::order::IntoOrdered;
use nvmelag_core::text;

use crate::host::file_systems::DeviceNumber;
use crate::probe::btf::Btf;
use crate::probe::modules::kernel_memory::{ReadWords, WORD_BYTES};

/// A list is not followed further than this.
const MOST_FILE_SYSTEMS: usize = 1 << 16;
const MOST_WAITERS: usize = 1024;
/// The cgroups of this many waiters are read.
const WAITERS_NAMED: usize = 16;
/// Writes and page faults wait at the first two levels of a freeze, and the file system's own work at the third.
const LEVELS: u32 = 3;
const PF_KTHREAD: u64 = 0x0020_0000;

/// Byte offsets.
#[derive(Clone, Copy)]
pub struct FreezeLayout {
    /// From a task to the file system of its root folder.
    to_root: [u32; 3],
    super_list: u32,
    super_frozen: u32,
    super_device: u32,
    /// From a file system back to itself.
    to_itself: [u32; 2],
    /// The list of the first level's waiters, and the distance to the next level's.
    super_waiters: u32,
    level_size: u32,
    waiter_list: u32,
    waiter_task: u32,
    task_flags: u32,
    cgroups: Cgroups,
}

/// A file system that is frozen.
pub struct Frozen {
    pub device: DeviceNumber,
    pub threads: u32,
    pub cgroups: BTreeSet<Cgroup>,
}

impl FreezeLayout {
    pub fn read(btf: &Btf, cgroups: Cgroups) -> Result<Self> {
        let of_super = |field| btf.offset("super_block", field);
        let of_writers = |field| anyhow::Ok(of_super("s_writers")? + btf.offset("sb_writers", field)?);
        let root = btf.offset("fs_struct", "root")? + btf.offset("path", "dentry")?;
        let waiters =
            btf.offset("percpu_rw_semaphore", "waiters")? + btf.offset("wait_queue_head", "head")?;
        Ok(Self {
            to_root: [btf.offset("task_struct", "fs")?, root, btf.offset("dentry", "d_sb")?],
            super_list: of_super("s_list")?,
            super_frozen: of_writers("frozen")?,
            super_device: of_super("s_dev")?,
            to_itself: [of_super("s_root")?, btf.offset("dentry", "d_sb")?],
            super_waiters: of_writers("rw_sem")? + waiters,
            level_size: btf.size("percpu_rw_semaphore")?,
            waiter_list: btf.offset("wait_queue_entry", "entry")?,
            waiter_task: btf.offset("wait_queue_entry", "private")?,
            task_flags: btf.offset("task_struct", "flags")?,
            cgroups,
        })
    }

    fn cgroup_of(&self, memory: &impl ReadWords, task: u64) -> Option<Cgroup> {
        let Cgroups { task_set, set_cgroup, cgroup_folder, folder_parent, folder_name, .. } = self.cgroups;
        let mut folder =
            (task_set != 0).then(|| memory.follow(task, &[task_set, set_cgroup, cgroup_folder]))?;
        let mut names = Vec::new();
        while names.len() <= PATH_DEPTH && folder != 0 {
            let parent = memory.field(folder, folder_parent);
            if parent == 0 {
                return Some(Cgroup::new(&format!("/{}", text::join(names.iter().rev(), "/"))));
            }
            let name = memory.words(memory.field(folder, folder_name), WORD_BYTES, NAME_BYTES / 8);
            names.push(text::from_c(bytemuck::cast_slice(&name)));
            folder = parent;
        }
        None
    }

    fn describe(&self, memory: &impl ReadWords, file_system: u64) -> Frozen {
        let mut tasks = Vec::new();
        for level in 0..LEVELS {
            let head = file_system + u64::from(self.super_waiters + level * self.level_size);
            let entries = std::iter::successors(Some(head), |&entry| Some(memory.field(entry, 0)));
            let mut seen = BTreeSet::from([0, head]);
            let waiters = entries.skip(1).take_while(|&entry| seen.insert(entry)).take(MOST_WAITERS);
            tasks
                .extend(waiters.map(|entry| {
                    memory.field(entry.wrapping_sub(self.waiter_list.into()), self.waiter_task)
                }));
        }
        tasks.retain(|&task| task != 0 && memory.field(task, self.task_flags) & PF_KTHREAD == 0);
        Frozen {
            device: DeviceNumber(memory.field(file_system, self.super_device) as u32),
            threads: tasks.len() as u32,
            cgroups: tasks
                .iter()
                .take(WAITERS_NAMED)
                .filter_map(|&task| self.cgroup_of(memory, task))
                .into_set(),
        }
    }

    /// `task` is any task's address. `None` if the list could not be followed all the way round.
    pub fn frozen(&self, memory: &impl ReadWords, task: u64) -> Option<Vec<Frozen>> {
        let first = memory.follow(task, &self.to_root).wrapping_add(self.super_list.into());
        let to_state = u64::from(self.super_frozen).wrapping_sub(self.super_list.into());
        let (mut entry, mut found) = (first, Vec::new());
        for _ in 0..MOST_FILE_SYSTEMS {
            let [next, state] = memory.words(entry, to_state, 2)[..] else { break };
            let file_system = entry.wrapping_sub(self.super_list.into());
            // The head of the list is in no file system.
            if state as u16 != 0 && memory.follow(file_system, &self.to_itself) == file_system {
                found.push(self.describe(memory, file_system));
            }
            if next == first {
                return Some(found);
            }
            if next == 0 || next == entry {
                break;
            }
            entry = next;
        }
        None
    }
}
