//! Says, before anything is loaded, why tracing cannot work.

use std::path::Path;

use anyhow::{Result, bail};
use rustix::thread::{CapabilitySet, capabilities};

use crate::host::sysfs;

/// The capabilities that tracing needs and this process lacks. Unknown lacks none.
pub fn missing_capabilities() -> Vec<&'static str> {
    let held = capabilities(None).map_or(CapabilitySet::all(), |sets| sets.effective);
    let needed = [(CapabilitySet::BPF, "CAP_BPF"), (CapabilitySet::PERFMON, "CAP_PERFMON")];
    let lacks = |capability| !held.intersects(capability | CapabilitySet::SYS_ADMIN);
    needed.into_iter().filter(|&(capability, _)| lacks(capability)).map(|(_, name)| name).collect()
}

/// The kernel's lockdown mode, if it can be read.
pub fn lockdown() -> Option<String> {
    sysfs::choice(Path::new("/sys/kernel/security/lockdown"))
}

pub fn check() -> Result<()> {
    let missing = missing_capabilities();
    if !missing.is_empty() {
        bail!("tracing needs {}: run as root, or grant CAP_BPF and CAP_PERFMON", missing.join(" and "));
    }
    if lockdown().as_deref() == Some("confidentiality") {
        bail!(
            "lockdown=confidentiality forbids BPF to read kernel memory: boot with lockdown=integrity to trace"
        );
    }
    Ok(())
}
