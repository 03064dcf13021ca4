//! Finds where the running kernel keeps the fields that the call probes read.

use anyhow::Result;
use nvmelag_common::calls::Offsets;

use crate::probe::btf::Btf;

pub fn offsets(btf: &Btf) -> Result<Offsets> {
    let (task, inode) = (|field| btf.offset("task_struct", field), |field| btf.offset("inode", field));
    let dentry = |field| btf.offset("dentry", field);
    // `TIF_32BIT` and `TS_COMPAT`.
    let (first_argument, mode, mode_32_bit) =
        if cfg!(target_arch = "aarch64") { ("orig_x0", "flags", 1 << 22) } else { ("di", "status", 2) };
    let iowait = btf.offset_in_bits("task_struct", "in_iowait")?;
    Ok(Offsets {
        first_argument: btf.offset("pt_regs", first_argument)?,
        task_mode: task("thread_info")? + btf.offset("thread_info", mode)?,
        mode_32_bit,
        task_state: task("__state")?,
        task_thread: task("pid")?,
        task_process: task("tgid")?,
        task_parent: task("real_parent")?,
        task_iowait: iowait / 8,
        iowait_flag: 1 << (iowait % 8),
        task_run_delay: task("sched_info")? + btf.offset("sched_info", "run_delay")?,
        task_minor_faults: task("min_flt")?,
        task_major_faults: task("maj_flt")?,
        task_files: task("files")?,
        files_table: btf.offset("files_struct", "fdt")?,
        table_size: btf.offset("fdtable", "max_fds")?,
        table_files: btf.offset("fdtable", "fd")?,
        file_inode: btf.offset("file", "f_inode")?,
        page_mapping: btf.offset("folio", "mapping").or_else(|_| btf.offset("page", "mapping"))?,
        mapping_inode: btf.offset("address_space", "host")?,
        inode_generation: inode("i_generation")?,
        inode_super: inode("i_sb")?,
        inode_names: inode("i_dentry")?,
        super_magic: btf.offset("super_block", "s_magic")?,
        super_device: btf.offset("super_block", "s_dev")?,
        dentry_alias: dentry("d_alias").or_else(|_| dentry("d_u"))?,
        dentry_parent: dentry("d_parent")?,
        dentry_name: dentry("d_name")? + btf.offset("qstr", "name")?,
        disk_queue: btf.offset("gendisk", "queue")?,
        queue_operations: btf.offset("request_queue", "mq_ops")?,
    })
}
