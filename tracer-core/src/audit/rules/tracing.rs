//! Whether tracing can work. The watchdog needs none of this, so none of it is a failure.

use super::{ok, unknown, warning};
use crate::audit::description::Tracing;
use crate::audit::{Check, CheckId};
use crate::model::Source;
use crate::text::join;

pub fn judge(tracing: &Tracing) -> [Check; 4] {
    let btf = if tracing.has_btf {
        ok("The kernel has BTF.")
    } else {
        warning("The kernel has no BTF. Tracing needs one built with CONFIG_DEBUG_INFO_BTF.")
    };
    let capabilities = match &tracing.missing_capabilities[..] {
        [] => ok("This process has CAP_BPF and CAP_PERFMON."),
        missing => warning(format!(
            "This process lacks {}, which tracing needs. Run it as root.",
            missing.join(" and ")
        )),
    };
    let lockdown = match tracing.lockdown.as_deref() {
        None => unknown("The lockdown mode cannot be read."),
        Some("confidentiality") => {
            warning("Lockdown is confidentiality, which forbids tracing. Boot with lockdown=integrity.")
        }
        Some(mode) => ok(format!("Lockdown is {mode}.")),
    };
    let uses_fentry = tracing.sources.as_ref().is_some_and(|sources| sources.contains_key(&Source::Fentry));
    let stages = match tracing.sources.as_ref().map(|sources| join(sources.values().flatten(), "; ")) {
        None => unknown("The probes were not attached."),
        Some(problems) if !problems.is_empty() => warning(format!("Not all can be seen: {problems}.")),
        Some(_) if uses_fentry => ok("The probes attach, and give all four stages on NVMe."),
        Some(_) => {
            ok("The probes attach. They use no fentry here, so NVMe over a fabric has no completion stage.")
        }
    };
    [
        (CheckId::TracingBtf, btf),
        (CheckId::TracingCapabilities, capabilities),
        (CheckId::TracingLockdown, lockdown),
        (CheckId::TracingStages, stages),
    ]
    .map(|(id, ruling)| ruling.about(id, "host"))
}
