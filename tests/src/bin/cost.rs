//! The measuring half of `cargo xtask bench`: `cost loop` on this kernel, `cost guest` in a guest.

use std::fs;
use std::os::fd::{FromRawFd, OwnedFd};

use nvmelag_tests::{Background, Daemon, Signal, fio, number, run, sh, wait_until};

const ROUNDS: usize = 7;
const TOOLS: [(&str, &str); 4] = [
    ("no tracer", ""),
    ("biolatency", "stdbuf -oL biolatency"),
    ("nvmelag", "nvmelag trace"),
    ("nvmelag --totals-only", "nvmelag trace --totals-only"),
];

/// What [`measure`] gave for each of the tools.
type Round = [(f64, f64); TOOLS.len()];

/// The kernel times all BPF programs for as long as this stays open.
fn enable_statistics() -> OwnedFd {
    const BPF_ENABLE_STATS: libc::c_long = 32;
    let run_time = 0_u32;
    // SAFETY: the attribute of this command is one 32-bit number.
    let fd = unsafe { libc::syscall(libc::SYS_bpf, BPF_ENABLE_STATS, &raw const run_time, 4) };
    assert!(fd >= 0, "BPF_ENABLE_STATS: {}", std::io::Error::last_os_error());
    // SAFETY: the call returned a new descriptor.
    unsafe { OwnedFd::from_raw_fd(fd as i32) }
}

/// The run time of all of a process's BPF programs so far.
fn bpf_ns(process: &Background) -> f64 {
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", process.id())).unwrap().flatten();
    let infos = descriptors.filter_map(|entry| fs::read_to_string(entry.path()).ok());
    infos
        .filter_map(|info| {
            info.lines().find_map(|line| line.strip_prefix("run_time_ns:")?.trim().parse::<f64>().ok())
        })
        .sum()
}

/// The median, and as text with the least and the most.
fn spread(mut values: Vec<f64>, decimals: usize) -> String {
    values.sort_by(f64::total_cmp);
    format!(
        "{:.decimals$} ({:.decimals$} to {:.decimals$})",
        values[values.len() / 2],
        values[0],
        values[values.len() - 1]
    )
}

/// BPF nanoseconds per I/O, and IOPS.
fn measure(tool: &str, disk: &str, load: &str) -> (f64, f64) {
    let mut tracer = (!tool.is_empty()).then(|| Background::start(tool));
    tracer.iter().for_each(|tracer| {
        wait_until("the tracer", || (tracer.stderr() + &tracer.stdout().concat()).contains("racing"));
    });
    let before = tracer.as_ref().map_or(0.0, bpf_ns);
    let reads = &fio(disk, load)["read"];
    let ns = tracer.as_ref().map_or(0.0, bpf_ns) - before;
    tracer.iter_mut().for_each(|tracer| drop(tracer.stop(Signal::INT)));
    (ns / number(&reads["total_ios"]), number(&reads["iops"]))
}

fn compare_tools(disk: &str, seconds: u32) {
    let (_statistics, load) =
        (enable_statistics(), format!("--ioengine=io_uring --iodepth=32 --time_based --runtime={seconds}"));
    let rounds: Vec<_> = (0..ROUNDS).map(|_| TOOLS.map(|(_, tool)| measure(tool, disk, &load))).collect();
    println!("Medians of {ROUNDS} interleaved rounds, with the least and the most.");
    println!("{:<24}{:<30}{:<24}IOPS", "", "BPF ns per I/O", "against biolatency");
    for (index, (name, _)) in TOOLS.iter().enumerate() {
        let column =
            |value: &dyn Fn(&Round) -> f64, decimals| spread(rounds.iter().map(value).collect(), decimals);
        let (cost, ratio) =
            (column(&|round| round[index].0, 0), column(&|round| round[index].0 / round[1].0, 2));
        println!("{name:<24}{cost:<30}{ratio:<24}{}", column(&|round| round[index].1, 0));
    }
}

fn on_a_loop_device() {
    let file = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    let disk = sh(format!("head -c 48M /dev/zero > {0}; losetup --find --show {0}", file.path().display()));
    let result = std::panic::catch_unwind(|| compare_tools(&disk, 3));
    run(format!("losetup --detach {disk}"));
    result.unwrap();
    let attach = |_| {
        let started = jiff::Timestamp::now().as_nanosecond() as f64 / 1e9;
        let attached: f64 = sh("nvmelag trace -- date +%s.%N 2>&1 >/dev/null | tail -n 1").parse().unwrap();
        attached - started
    };
    println!("Seconds from start to attached: {}", spread((0..ROUNDS).map(attach).collect(), 2));
}

fn in_a_guest() {
    compare_tools(&sh("echo $GUEST_DISK"), 2);
    sh("pfc_nics; ip link set pfc0 up; pfc_rate pfc0 rx_prio3_packets 1000");
    let mut daemon = Daemon::start("trace.enabled = false\nwatchdog.restore = '100ms'");
    let set = |rates: &str| fs::write("/sys/class/net/pfc0/fake/rate", rates).unwrap();
    let storm = |round: u64| {
        // Each onset falls at another point between two reads.
        std::thread::sleep(std::time::Duration::from_millis(600 + 13 * round));
        let onset = jiff::Timestamp::now();
        set("rx_prio3_packets 0 tx_prio3_pause 7450 tx_prio3_pause_duration 1000000");
        let alert: jiff::Timestamp = daemon.next("storm_started")["time"].as_str().unwrap().parse().unwrap();
        set("rx_prio3_packets 1000 tx_prio3_pause 0 tx_prio3_pause_duration 0");
        daemon.next("storm_ended");
        alert.duration_since(onset).as_secs_f64()
    };
    println!(
        "Seconds from onset to storm_started, over 21 storms: {}",
        spread((0..21).map(storm).collect(), 2)
    );
}

fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("guest") => in_a_guest(),
        _ => on_a_loop_device(),
    }
}
