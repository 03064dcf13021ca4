//! Finds where the running kernel keeps the fields that the block layer's probes read.

use anyhow::{Context, Result, ensure};
use nvmelag_common::layout::{Cgroups, Kernel, Tags, Waits};

use super::btf::{Btf, with_btf};
use super::calls::{self, freezes::FreezeLayout};
use super::preflight;

/// What the block layer's probes must know of the running kernel.
pub struct BlockLayer {
    pub offsets: Kernel,
    /// Whether the kernel has `block_rq_tag_wait`.
    pub traces_tag_wait: bool,
    /// Whether fentry and fexit may be used: see [`is_fentry_safe`].
    pub is_fentry_safe: bool,
    /// Whether a task caches the clock for its requests' start times, as from Linux 6.9.
    pub caches_clock: bool,
    /// `None` if frozen file systems cannot be looked for.
    pub freezes: Option<FreezeLayout>,
}

impl BlockLayer {
    pub fn has_cgroups(&self) -> bool {
        self.offsets.cgroups.bio_blkg != 0
    }

    pub fn can_walk_tags(&self) -> bool {
        self.offsets.tags.word_size != 0
    }

    /// Whether stalls may be left to the walk alone. It has never been run on a kernel whose bitmap is apart.
    pub fn can_sample(&self) -> bool {
        self.can_walk_tags() && self.offsets.tags.has_bitmap_apart == 0
    }

    /// Whether the kernel stamps each bio as it is submitted.
    pub fn stamps_bios(&self) -> bool {
        self.offsets.waits.bio_stamp != 0
    }
}

/// Attaching or detaching fentry waits for a grace period of Tasks RCU. Before Linux 6.9 that waits for every task
/// that is exiting, such as a container's first process whose child is stuck on a disk. The wait cannot be
/// interrupted, and no module can load meanwhile. A kernel that does not show otherwise is taken to be such a one.
fn is_fentry_safe(btf: &Btf) -> bool {
    let tasks_have = |field| btf.offset("task_struct", field).is_ok();
    let has_tasks_rcu = tasks_have("rcu_tasks_holdout");
    // Some stable kernels have the list of exiting tasks, and still wait on the SRCU that it replaced.
    let waits_on_srcu = btf.has_variable("tasks_rcu_exit_srcu_srcu_data");
    match waits_on_srcu {
        Some(false) => !has_tasks_rcu || tasks_have("rcu_tasks_exit_list"),
        Some(true) | None => false,
    }
}

/// Kernels that stopped clearing the start time all have the flags in an enum, which at first had no name.
fn io_stat_flag(btf: &Btf) -> u32 {
    btf.constant_of_any_enum("__RQF_IO_STAT").map_or(0, |bit| 1 << bit)
}

/// What no request can be timed without.
fn requests(btf: &Btf) -> Result<Kernel> {
    let request = |field| btf.offset("request", field);
    let flag = |name| btf.constant("req_flag_bits", name).map_or(0, |bit| 1 << bit);
    Ok(Kernel {
        request_queue: request("q")?,
        request_ctx: request("mq_ctx")?,
        request_hctx: request("mq_hctx")?,
        request_cmd_flags: request("cmd_flags")?,
        request_flags: request("rq_flags")?,
        request_data_len: request("__data_len")?,
        request_bio: request("bio")?,
        request_start_time: request("start_time_ns")?,
        request_state: request("state")?,
        request_ref: request("ref")?,
        request_end_io_data: request("end_io_data")?,
        request_size: btf.size("request")?,
        queue_disk: btf.offset("request_queue", "disk")?,
        disk_seq: btf.offset("gendisk", "diskseq")?,
        disk_name: btf.offset("gendisk", "disk_name")?,
        hctx_queue_num: btf.offset("blk_mq_hw_ctx", "queue_num")?,
        hctx_type: btf.offset("blk_mq_hw_ctx", "type")?,
        ctx_cpu: btf.offset("blk_mq_ctx", "cpu")?,
        io_stat_flag: io_stat_flag(btf),
        multipath_flag: flag("__REQ_DRV"),
        direct_write_flags: flag("__REQ_SYNC") | flag("__REQ_IDLE"),
        traces_start: btf.has_tracepoint("block_io_start").into(),
        reorders: (!cfg!(target_arch = "x86_64")).into(),
        ..Kernel::default()
    })
}

fn cgroups(btf: &Btf) -> Result<Cgroups> {
    const POINTER_BYTES: u32 = 8;
    ensure!(btf.offset("blkcg", "css")? == 0, "a blkcg does not begin with its css");
    let io = btf.constant("cgroup_subsys_id", "io_cgrp_id").context("the kernel has no io controller")?;
    let folder = |field| btf.offset("kernfs_node", field);
    Ok(Cgroups {
        bio_blkg: btf.offset("bio", "bi_blkg")?,
        bio_device: btf.offset("bio", "bi_bdev")?,
        device_disk: btf.offset("block_device", "bd_disk")?,
        blkg_blkcg: btf.offset("blkcg_gq", "blkcg")?,
        css_cgroup: btf.offset("cgroup_subsys_state", "cgroup")?,
        cgroup_folder: btf.offset("cgroup", "kn")?,
        folder_id: folder("id")?,
        folder_parent: folder("parent").or_else(|_| folder("__parent"))?,
        folder_name: folder("name")?,
        task_flags: btf.offset("task_struct", "flags")?,
        task_set: btf.offset("task_struct", "cgroups")?,
        set_cgroup: btf.offset("css_set", "dfl_cgrp")?,
        set_io: btf.offset("css_set", "subsys")? + io * POINTER_BYTES,
    })
}

fn waits(btf: &Btf) -> Result<Waits> {
    if let Ok(bio_stamp) = btf.offset("bio", "bi_issue") {
        return Ok(Waits { bio_stamp, ..Waits::default() });
    }
    Ok(Waits {
        bio_stamp: 0,
        queue_policy: btf.offset("request_queue", "rq_qos")?,
        policy_id: btf.offset("rq_qos", "id")?,
        policy_next: btf.offset("rq_qos", "next")?,
    })
}

fn tags(btf: &Btf) -> Result<Tags> {
    let (hctx, tags) = (|field| btf.offset("blk_mq_hw_ctx", field), |field| btf.offset("blk_mq_tags", field));
    let bitmap =
        |field| Ok::<_, anyhow::Error>(btf.offset("sbitmap_queue", "sb")? + btf.offset("sbitmap", field)?);
    Ok(Tags {
        task_files: btf.offset("task_struct", "files")?,
        files_table: btf.offset("files_struct", "fdt")?,
        table_files: btf.offset("fdtable", "fd")?,
        file_inode: btf.offset("file", "f_inode")?,
        inode_folder: btf.offset("inode", "i_private")?,
        folder_object: btf.offset("kernfs_node", "priv")?,
        hctx_object: hctx("kobj")?,
        hctx_folder: hctx("kobj")? + btf.offset("kobject", "sd")?,
        hctx_queue: hctx("queue")?,
        hctx_tags: hctx("tags")?,
        hctx_scheduler_tags: hctx("sched_tags")?,
        hctx_flushes: hctx("fq")?,
        flushes_request: btf.offset("blk_flush_queue", "flush_rq")?,
        tags_reserved: tags("nr_reserved_tags")?,
        tags_requests: tags("static_rqs")?,
        tags_bitmap: tags("bitmap_tags")?,
        has_bitmap_apart: tags("__bitmap_tags").is_ok().into(),
        bitmap_shift: bitmap("shift")?,
        bitmap_words: bitmap("map")?,
        bitmap_word_count: bitmap("map_nr")?,
        word_taken: btf.offset("sbitmap_word", "word")?,
        word_cleared: btf.offset("sbitmap_word", "cleared")?,
        word_size: btf.size("sbitmap_word")?,
        request_deadline: btf.offset("request", "deadline")?,
        request_timeout: btf.offset("request", "timeout")?,
    })
}

/// Tracing goes on without what `part` would have given.
fn optional<T: Default>(part: Result<T>) -> T {
    part.inspect_err(|error| log::debug!("{error:#}")).unwrap_or_default()
}

pub fn block_layer() -> Result<BlockLayer> {
    with_btf(None, |btf| {
        let requests = requests(btf).map_err(|error| preflight::unsupported(format!("{error:#}")))?;
        let offsets = Kernel {
            cgroups: optional(cgroups(btf)),
            pages: optional(cgroups(btf).and_then(|_| super::tenants::layout::pages(btf))),
            waits: optional(waits(btf)),
            tags: optional(tags(btf)),
            calls: optional(calls::layout::offsets(btf)),
            cast: optional(super::cast::find(btf)),
            ..requests
        };
        Ok(BlockLayer {
            offsets,
            freezes: optional(FreezeLayout::read(btf, offsets.cgroups).map(Some)),
            traces_tag_wait: btf.has_tracepoint("block_rq_tag_wait"),
            is_fentry_safe: is_fentry_safe(btf),
            caches_clock: btf.offset("blk_plug", "cur_ktime").is_ok(),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::probe::btf::made;

    #[test]
    fn fentry_is_safe_only_where_the_kernel_shows_that_it_waits_for_no_exiting_task() {
        let is_safe = |members: &[&str], variables: &[&str]| {
            is_fentry_safe(&Btf::parse(&made::kernel(members, variables, &[]), None).unwrap())
        };
        let (old, new) = (["rcu_tasks_holdout"], ["rcu_tasks_holdout", "rcu_tasks_exit_list"]);
        let (with_srcu, without) = (["runqueues", "tasks_rcu_exit_srcu_srcu_data"], ["runqueues"]);
        assert!(is_safe(&new, &without));
        assert!(is_safe(&[], &without), "built without Tasks RCU");
        assert!(!is_safe(&old, &with_srcu));
        assert!(!is_safe(&new, &with_srcu), "only the list was backported");
        assert!(!is_safe(&old, &without), "the variable has another name");
        assert!(!is_safe(&new, &[]), "the BTF lists no variables");
    }

    #[test]
    fn the_flag_for_a_valid_start_time_is_found_in_an_enum_without_a_name() {
        let file = made::kernel(&[], &[], &[("__RQF_QUIET", 7), ("__RQF_IO_STAT", 8)]);
        assert_eq!(io_stat_flag(&Btf::parse(&file, None).unwrap()), 1 << 8);
    }
}
