//! The kernel's own timing of BPF programs, and the cheapest programs that there can be.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fs;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

/// A command of the `bpf` system call that returns a descriptor.
fn call(command: libc::c_long, attributes: &[u64]) -> OwnedFd {
    // SAFETY: the kernel reads only this many bytes, and the callers' pointers among them are live.
    let fd = unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes)) };
    assert!(fd >= 0, "bpf command {command}: {}", std::io::Error::last_os_error());
    // SAFETY: the call returned a new descriptor.
    unsafe { OwnedFd::from_raw_fd(fd as i32) }
}

/// The kernel times all BPF programs for as long as this stays open.
pub fn enable_statistics() -> OwnedFd {
    const ENABLE_STATS: libc::c_long = 32;
    call(ENABLE_STATS, &[0])
}

/// Attaches a program that does nothing but, if `reads_clock`, read the clock. Dropping detaches it.
pub fn attach_floor(tracepoint: &CStr, reads_clock: bool) -> [OwnedFd; 2] {
    const PROG_LOAD: libc::c_long = 5;
    const RAW_TRACEPOINT_OPEN: libc::c_long = 17;
    const RAW_TRACEPOINT: u64 = 17;
    // `call bpf_ktime_get_ns`, `r0 = 0`, `exit`
    let code = &[5 << 32 | 0x85_u64, 0xb7, 0x95][usize::from(!reads_clock)..];
    let program = call(
        PROG_LOAD,
        &[(code.len() as u64) << 32 | RAW_TRACEPOINT, code.as_ptr() as u64, c"GPL".as_ptr() as u64],
    );
    [call(RAW_TRACEPOINT_OPEN, &[tracepoint.as_ptr() as u64, program.as_raw_fd() as u64]), program]
}

/// The first 15 bytes of a program's name.
fn name_of(program: u64) -> String {
    const PROG_GET_FD_BY_ID: libc::c_long = 13;
    const OBJ_GET_INFO_BY_FD: libc::c_long = 15;
    /// Where `bpf_prog_info` has it.
    const NAME: usize = 64;
    let (program, mut info) = (call(PROG_GET_FD_BY_ID, &[program]), [0_u8; NAME + 16]);
    let mut attributes = [(info.len() as u64) << 32 | program.as_raw_fd() as u64, info.as_mut_ptr() as u64];
    // SAFETY: the kernel writes only within `attributes` and `info`, whose lengths it is given.
    let status = unsafe {
        libc::syscall(libc::SYS_bpf, OBJ_GET_INFO_BY_FD, attributes.as_mut_ptr(), size_of_val(&attributes))
    };
    assert_eq!(status, 0, "{}", std::io::Error::last_os_error());
    CStr::from_bytes_until_nul(&info[NAME..]).unwrap().to_string_lossy().into()
}

/// How many nanoseconds each of a process's programs has run so far, by its name or else its tracepoint.
pub fn run_times(process: u32) -> BTreeMap<String, f64> {
    let descriptors = fs::read_dir(format!("/proc/{process}/fdinfo")).unwrap().flatten();
    let infos: Vec<String> = descriptors.filter_map(|entry| fs::read_to_string(entry.path()).ok()).collect();
    let field =
        |info: &String, name| info.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()));
    let mut times = BTreeMap::new();
    for program in &infos {
        let (Some(ns), Some(id)) = (field(program, "run_time_ns:"), field(program, "prog_id:")) else {
            continue;
        };
        let mut name = name_of(id.parse().unwrap());
        if name.is_empty() {
            let mut links = infos.iter().filter(|link| field(link, "prog_id:").as_ref() == Some(&id));
            name = links.find_map(|link| field(link, "tp_name:")).unwrap_or_default();
        }
        *times.entry(name).or_default() += ns.parse::<f64>().unwrap();
    }
    times
}
