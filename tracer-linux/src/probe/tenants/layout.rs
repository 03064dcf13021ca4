//! Finds where the running kernel keeps what leads from a request's page to its job.

use anyhow::{Context, Result, ensure};
use nvmelag_common::tenant::Pages;

use crate::probe::btf::Btf;

const POINTER_BYTES: u32 = 8;

pub fn pages(btf: &Btf) -> Result<Pages> {
    ensure!(btf.offset("cgroup", "self")? == 0, "a cgroup does not begin with its css");
    ensure!(btf.offset("mem_cgroup", "css")? == 0, "a mem_cgroup does not begin with its css");
    let place = |controller: &str| {
        let id = btf.constant("cgroup_subsys_id", &format!("{controller}_cgrp_id"));
        id.map(|id| id * POINTER_BYTES).with_context(|| format!("the kernel has no {controller} controller"))
    };
    let page = |field| btf.offset("page", field);
    Ok(Pages {
        bio_vectors: btf.offset("bio", "bi_io_vec")?,
        vector_page: btf.offset("bio_vec", "bv_page")?,
        page_head: page("compound_head").or_else(|_| page("compound_info"))?,
        page_mapping: page("mapping")?,
        page_charge: page("memcg_data")?,
        charge_memory: btf.offset("obj_cgroup", "memcg")?,
        mapping_flags: btf.offset("address_space", "i_pages")? + btf.offset("xarray", "xa_flags")?,
        mapping_inode: btf.offset("address_space", "host")?,
        inode_writer: btf.offset("inode", "i_wb")?,
        writer_memory: btf.offset("bdi_writeback", "memcg_css")?,
        set_memory: btf.offset("css_set", "subsys")? + place("memory")?,
        css_parent: btf.offset("cgroup_subsys_state", "parent")?,
        cgroup_level: btf.offset("cgroup", "level")?,
        cgroup_descendants: btf.offset("cgroup", "nr_descendants")?,
        cgroup_io: btf.offset("cgroup", "subsys")? + place("io")?,
    })
}
