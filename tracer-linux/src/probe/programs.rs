//! Every eBPF program, where it attaches, and when.

use super::subsystem::Subsystem;

/// When a program is attached. The programs of one group attach together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// With `--detail totals`, in place of all the other groups of the block layer.
    Totals,
    /// With `full`.
    Completion,
    /// With `auto`.
    SampledCompletion,
    /// Where fentry may be used. It gives the completion stage on every transport.
    Reap,
    /// With `full` and `auto`.
    Stages,
    /// Where the kernel has a tracepoint for a request's start.
    Start,
    /// Where it has none.
    Insert,
    /// Where `io.max` can hold bios back, and fentry may be used.
    Held,
    /// At every detail, where a page can be followed to its job.
    Dirtiers,
    /// The next four are for a kernel that does not stamp its bios. This one is for one with the tracepoint.
    TagWait,
    /// Where there is no such tracepoint.
    TagSleep,
    /// Once waits for a tag can be seen.
    OtherWaits,
    /// The same, on a kernel with iocost.
    CostWait,
    /// While the subsystem has devices, and is needed.
    Module(Subsystem),
    /// With [`Subsystem::Nvme`], in place of [`Self::Reap`].
    NvmeReap,
    /// With `--calls`, and in the daemon while there is trouble.
    Calls,
    /// With [`Self::Calls`], on a host that has a volume.
    VolumeCalls,
    /// Never. User space runs it to ask the kernel something.
    OnRequest,
}

/// One row of [`PROGRAMS`].
#[derive(Clone, Copy)]
pub struct ProgramSpec {
    pub group: Group,
    pub name: &'static str,
    /// A tracepoint or a function.
    pub place: &'static str,
    /// It stays attached while `auto` has the block layer's stage probes detached.
    pub stays: bool,
}

const fn row(group: Group, name: &'static str, place: &'static str) -> ProgramSpec {
    ProgramSpec { group, name, place, stays: false }
}

const fn staying(group: Group, name: &'static str, place: &'static str) -> ProgramSpec {
    ProgramSpec { stays: true, ..row(group, name, place) }
}

/// Within a group, what ends a request or a wait attaches before what begins one, so that none is left open.
pub const PROGRAMS: &[ProgramSpec] = &[
    row(Group::Totals, "lag_total", "block_rq_complete"),
    row(Group::Completion, "lag_complete", "block_rq_complete"),
    staying(Group::SampledCompletion, "lag_sampled", "block_rq_complete"),
    row(Group::Reap, "lag_reap_remote", "blk_mq_complete_request_remote"),
    row(Group::Reap, "lag_reap", "blk_mq_complete_request"),
    row(Group::Stages, "lag_merge", "block_rq_merge"),
    staying(Group::Stages, "lag_requeue", "block_rq_requeue"),
    row(Group::Stages, "lag_issue", "block_rq_issue"),
    row(Group::Start, "lag_start", "block_io_start"),
    row(Group::Insert, "lag_insert", "block_rq_insert"),
    staying(Group::Held, "lag_held", "__blk_throtl_bio"),
    staying(Group::Dirtiers, "lag_dirty", "writeback_dirty_folio"),
    row(Group::TagWait, "lag_tag_wait", "block_rq_tag_wait"),
    row(Group::TagSleep, "lag_tag_woken", "sbitmap_finish_wait"),
    row(Group::TagSleep, "lag_tag_sleep", "sbitmap_prepare_to_wait"),
    row(Group::OtherWaits, "lag_thawed", "__bio_queue_enter"),
    row(Group::OtherWaits, "lag_frozen", "__bio_queue_enter"),
    row(Group::OtherWaits, "lag_qos_done", "rq_qos_wait"),
    row(Group::OtherWaits, "lag_qos", "rq_qos_wait"),
    row(Group::CostWait, "lag_cost_done", "ioc_rqos_throttle"),
    row(Group::CostWait, "lag_cost", "ioc_rqos_throttle"),
    row(Group::Module(Subsystem::NvmeStatus), "lag_nvme_status", "nvme_complete_rq"),
    row(Group::Module(Subsystem::Nvme), "lag_nvme_setup", "nvme_setup_cmd"),
    row(Group::NvmeReap, "lag_nvme_reap", "nvme_sq"),
    row(Group::Module(Subsystem::Target), "lag_target_done", "nvmet_req_complete"),
    row(Group::Module(Subsystem::Target), "lag_target_init", "nvmet_req_init"),
    row(Group::Module(Subsystem::Rdma), "lag_cq_poll", "cq_poll"),
    row(Group::Module(Subsystem::Rdma), "lag_cq_schedule", "cq_schedule"),
    row(Group::Module(Subsystem::RdmaCm), "lag_cm_event", "cm_event_handler"),
    row(Group::Module(Subsystem::RdmaCm), "lag_cm_close", "cm_disconnect"),
    row(Group::Calls, "lag_call_request", "block_rq_complete"),
    row(Group::Calls, "lag_call_switch", "sched_switch"),
    row(Group::Calls, "lag_call_exit", "sys_exit"),
    row(Group::Calls, "lag_call_fault", "mm_filemap_add_to_page_cache"),
    row(Group::Calls, "lag_call_enter", "sys_enter"),
    row(Group::VolumeCalls, "lag_call_bio_done", "block_bio_complete"),
    row(Group::VolumeCalls, "lag_call_bio", "block_bio_queue"),
    row(Group::OnRequest, "lag_name_function", ""),
    row(Group::OnRequest, "lag_is_alive", ""),
    row(Group::OnRequest, "lag_find_queue", ""),
    row(Group::OnRequest, "lag_walk_queue", ""),
    row(Group::OnRequest, "lag_target_ask", ""),
    row(Group::OnRequest, "lag_target_again", ""),
    row(Group::OnRequest, "lag_target_unseen", ""),
    row(Group::OnRequest, "lag_read_words", ""),
];

impl Group {
    /// In the order in which they attach.
    pub fn programs(self) -> impl Iterator<Item = ProgramSpec> {
        PROGRAMS.iter().copied().filter(move |program| program.group == self)
    }
}

#[cfg(test)]
mod tests {
    use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

    use super::*;
    use crate::probe::object::COMPILED;

    #[test]
    fn the_table_lists_each_program_of_the_object_once() {
        let file = object::File::parse(COMPILED).unwrap();
        let is_hook = |section| file.section_by_index(section).unwrap().name() != Ok(".text");
        let functions = file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
        let programs = functions.filter(|symbol| symbol.section_index().is_some_and(is_hook));
        let mut compiled: Vec<&str> = programs.map(|symbol| symbol.name().unwrap()).collect();
        let mut listed: Vec<&str> = PROGRAMS.iter().map(|program| program.name).collect();
        compiled.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, compiled);
    }
}
