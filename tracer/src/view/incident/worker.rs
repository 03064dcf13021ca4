//! The words for an NVMe/TCP worker that waited for a CPU.

use nvmelag_core::model::{Cpu, Nanos};
use nvmelag_core::text::percent;
use nvmelag_diagnosis::finding::{Change, Evidence};

/// What happened on an initiator.
pub fn waited(Cpu(cpu): Cpu, share: f64) -> String {
    format!("nvme-tcp's worker waited for CPU {cpu} for {} of the time", percent(share))
}

/// What happened on a target.
pub fn waited_on(target: &str, Cpu(cpu): Cpu, mean: Change<Nanos>) -> String {
    let normal = mean.normal.map(|normal| format!(" (normally {normal})")).unwrap_or_default();
    format!("nvmet-tcp's worker on host {target} waited {} for CPU {cpu} before each run{normal}", mean.value)
}

/// The step to take about a CPU.
pub fn step_for(Cpu(cpu): Cpu) -> String {
    format!(
        "Find what keeps CPU {cpu} busy with `ps -eLo psr,tid,cls,pcpu,comm --sort=-pcpu | awk '$1 == {cpu}'`, and move it \
         to another CPU with `taskset -pc CPUS TID`. If its class is FF or RR, `chrt -o -p 0 TID` lets the worker run beside it. \
         The kernel ties each NVMe/TCP connection to one CPU, and its requests wait while the worker does."
    )
}

/// The step to take about an initiator. Another host's verdict comes without evidence.
pub fn step(evidence: &[&Evidence]) -> String {
    let cpu = evidence.iter().find_map(|evidence| match evidence {
        Evidence::WorkerWait { cpu, .. } => Some(*cpu),
        _ => None,
    });
    cpu.map_or("Run `nvmelag report`, which names the CPU that nvme-tcp's worker waits for.".into(), step_for)
}
