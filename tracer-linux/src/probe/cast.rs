//! Whether the probes can load from any kernel address without a helper call.

use std::os::fd::{FromRawFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use nvmelag_common::layout::Cast;

use super::btf::Btf;

/// A kernel may have the function and still refuse it, as it does without its JIT compiler. aya cannot load a
/// program that is in no object file, and a refusal of the real ones would cost all tracing.
fn try_to_load(Cast { function, word_type }: Cast) -> Result<()> {
    const PROG_LOAD: libc::c_long = 5;
    const RAW_TRACEPOINT: u64 = 17;
    // `r1 = *(u64 *)r1`, `r2 = word_type`, `call function`, `r0 = *(u16 *)r0`, `exit`
    let code = [0x1179, u64::from(word_type) << 32 | 0x02b7, u64::from(function) << 32 | 0x2085, 0x69, 0x95];
    let attributes =
        [(code.len() as u64) << 32 | RAW_TRACEPOINT, code.as_ptr() as u64, c"GPL".as_ptr() as u64];
    // SAFETY: the kernel reads only this many bytes, and the pointers among them are live.
    let program =
        unsafe { libc::syscall(libc::SYS_bpf, PROG_LOAD, attributes.as_ptr(), size_of_val(&attributes)) };
    ensure!(program >= 0, "the kernel refuses bpf_rdonly_cast: {}", std::io::Error::last_os_error());
    // SAFETY: the call returned a new descriptor.
    drop(unsafe { OwnedFd::from_raw_fd(program as i32) });
    Ok(())
}

pub fn find(btf: &Btf) -> Result<Cast> {
    let cast = Cast {
        function: btf.function_id("bpf_rdonly_cast").context("the kernel has no bpf_rdonly_cast")?,
        word_type: btf.struct_id("timespec64").context("the kernel's BTF has no struct timespec64")?,
    };
    try_to_load(cast).map(|()| cast)
}
