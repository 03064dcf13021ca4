//! Metrics of the probes themselves: what they sample, and what they cost.

use std::collections::BTreeSet;

use nvmelag_core::model::{Sampled, TraceDetail};
use nvmelag_linux::probe::{Probes, Runs};

use super::family::{Families, labels};

/// The probes as they were at the end of the last interval.
pub struct ProbeFacts {
    pub detail: TraceDetail,
    pub sampled: BTreeSet<Sampled>,
    has_stages: bool,
    runs: Vec<Runs>,
}

impl ProbeFacts {
    pub fn of(probes: &Probes) -> Self {
        Self {
            detail: probes.detail(),
            sampled: probes.sampled(),
            has_stages: probes.has_stages(),
            runs: probes.runs().to_vec(),
        }
    }
}

pub fn add(out: &mut Families, facts: Option<&ProbeFacts>) {
    let detail = facts.map(|facts| (labels!(detail = facts.detail), 1));
    out.gauge("trace_info", "The detail in use: full, auto or totals", detail);
    let sampled = facts.iter().flat_map(|facts| &facts.sampled).map(|figure| (labels!(figure = figure), 1));
    out.gauge(
        "trace_sampled_info",
        "The figures that move only while the stage probes are attached",
        sampled,
    );
    let attached = facts.map(|facts| (labels!(), facts.has_stages));
    out.gauge("trace_stages_attached", "1 while the stage probes are attached", attached);
    // With the kernel's statistics off, a count of zero says nothing.
    let counted = || facts.iter().flat_map(|facts| &facts.runs).filter(|runs| runs.count > 0);
    out.counter(
        "probe_runs",
        "Runs of each eBPF program; only while kernel.bpf_stats_enabled is 1",
        counted().map(|runs| (labels!(program = runs.program), runs.count)),
    );
    out.amount(
        "probe_run_seconds",
        "The CPU time of those runs",
        counted().map(|runs| (labels!(program = runs.program), runs.time.seconds())),
    );
}
