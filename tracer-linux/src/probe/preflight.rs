//! Says why tracing cannot work.

use std::fmt::Display;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::path::Path;

use anyhow::{Error, Result, anyhow, bail};
use rustix::thread::{CapabilitySet, capabilities};

use crate::host::{self, disks, sysfs};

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

/// What does not need the probes, for each refusal that is the kernel's.
const WITHOUT_TRACING: &str = "`pfc`, `check`, `report` and the daemon's storm watchdog work without tracing";

/// The refusal of a kernel that is `lacking` something.
pub fn unsupported(lacking: impl Display) -> Error {
    let least = if cfg!(target_arch = "aarch64") { "5.18 or later on arm64" } else { "5.15 or later" };
    anyhow!("tracing needs Linux {least}, and this is {}: {lacking}. {WITHOUT_TRACING}", host::kernel())
}

/// Whether the kernel loads a program of these instructions. It is never attached.
fn loads(instructions: &[[u8; 8]]) -> bool {
    const BPF_PROG_LOAD: libc::c_int = 5;
    const BPF_PROG_TYPE_RAW_TRACEPOINT: u32 = 17;
    /// The start of `union bpf_attr`, for that command.
    #[repr(C)]
    struct Load(u32, u32, *const [u8; 8], *const libc::c_char);
    let load =
        Load(BPF_PROG_TYPE_RAW_TRACEPOINT, instructions.len() as u32, instructions.as_ptr(), c"GPL".as_ptr());
    // SAFETY: the kernel only reads `load`, and what it points to.
    let fd = unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_LOAD, &raw const load, size_of::<Load>()) };
    if fd >= 0 {
        // SAFETY: the descriptor is new, and nothing else has it.
        drop(unsafe { OwnedFd::from_raw_fd(fd as RawFd) });
    }
    fd >= 0
}

/// Whether a program is refused just for its compare-and-swap. Without the right to load any, it is not.
fn lacks_compare_and_swap() -> bool {
    const CLEAR_R0: [u8; 8] = [0xb7, 0, 0, 0, 0, 0, 0, 0];
    const PUSH_R0: [u8; 8] = [0x7b, 0x0a, 0xf8, 0xff, 0, 0, 0, 0];
    const COMPARE_AND_SWAP_IT: [u8; 8] = [0xdb, 0x0a, 0xf8, 0xff, 0xf1, 0, 0, 0];
    const EXIT: [u8; 8] = [0x95, 0, 0, 0, 0, 0, 0, 0];
    !loads(&[CLEAR_R0, PUSH_R0, COMPARE_AND_SWAP_IT, EXIT]) && loads(&[CLEAR_R0, PUSH_R0, EXIT])
}

/// Fails on a kernel that is too old. It looks for the features, since vendors add them to older releases.
pub fn check_kernel() -> Result<()> {
    let mut lacking = Vec::new();
    let names = sysfs::list("/sys/block");
    if !names.is_empty() && !names.iter().any(|name| disks::folder(name).join("diskseq").exists()) {
        lacking.push("its disks have no sequence numbers");
    }
    if lacks_compare_and_swap() {
        lacking.push("its BPF has no compare-and-swap");
    }
    if lacking.is_empty() { Ok(()) } else { Err(unsupported(lacking.join(", and "))) }
}

/// Fails if the kernel, this process's capabilities or lockdown rule out tracing.
pub fn check() -> Result<()> {
    check_kernel()?;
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

/// Names what refused the first BPF calls of a process that passed [`check`].
pub fn explain(error: Error) -> Error {
    let code = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
    if !matches!(code, Some(libc::EPERM | libc::EACCES | libc::ENOSYS)) {
        return error.context("cannot load the eBPF object");
    }
    let all_users = ["0", "0", "4294967295"];
    if sysfs::text("/proc/self/uid_map").is_some_and(|map| map.split_whitespace().ne(all_users)) {
        return anyhow!(
            "this is a user namespace, such as a rootless container, and its capabilities do not count for BPF: run it outside"
        );
    }
    let is_filtered = sysfs::text("/proc/self/status").is_some_and(|text| text.contains("\nSeccomp:\t2"));
    anyhow!(error.root_cause().to_string()).context(if is_filtered {
        "the bpf system call is refused, probably by this process's seccomp filter: allow it in the container's profile"
    } else {
        "the bpf system call is refused despite the capabilities: look for an SELinux or AppArmor denial"
    })
}
