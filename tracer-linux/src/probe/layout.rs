//! Finds where the running kernel keeps the fields that the block layer's probes read.

use anyhow::{Context, Result, ensure};
use nvmelag_common::layout::{Cgroups, Kernel, Tags, Waits};

use super::btf::{Btf, with_btf};
use super::preflight;

/// What the block layer's probes must know of the running kernel.
pub struct BlockLayer {
    pub offsets: Kernel,
    /// Whether the kernel has `block_rq_tag_wait`.
    pub traces_tag_wait: bool,
    /// Whether detaching fentry waits for all tasks that are exiting, such as a container's first process.
    pub detaching_awaits_exits: bool,
}

impl BlockLayer {
    pub fn has_cgroups(&self) -> bool {
        self.offsets.cgroups.bio_blkg != 0
    }

    pub fn can_walk_tags(&self) -> bool {
        self.offsets.tags.word_size != 0
    }

    /// Whether the kernel stamps each bio as it is submitted.
    pub fn stamps_bios(&self) -> bool {
        self.offsets.waits.bio_stamp != 0
    }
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
        // Kernels that stopped clearing the start time all have these flags in an enum.
        io_stat_flag: btf.constant("rqf_flags", "__RQF_IO_STAT").map_or(0, |bit| 1 << bit),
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
    ensure!(tags("__bitmap_tags").is_err(), "the kernel keeps the bitmap of its tags apart from them");
    let bitmap = tags("bitmap_tags")? + btf.offset("sbitmap_queue", "sb")?;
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
        tags_shift: bitmap + btf.offset("sbitmap", "shift")?,
        tags_words: bitmap + btf.offset("sbitmap", "map")?,
        tags_word_count: bitmap + btf.offset("sbitmap", "map_nr")?,
        word_taken: btf.offset("sbitmap_word", "word")?,
        word_cleared: btf.offset("sbitmap_word", "cleared")?,
        word_size: btf.size("sbitmap_word")?,
        request_deadline: btf.offset("request", "deadline")?,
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
            waits: optional(waits(btf)),
            tags: optional(tags(btf)),
            ..requests
        };
        Ok(BlockLayer {
            offsets,
            traces_tag_wait: btf.has_tracepoint("block_rq_tag_wait"),
            detaching_awaits_exits: btf.has_variable("tasks_rcu_exit_srcu_srcu_data"),
        })
    })
}
