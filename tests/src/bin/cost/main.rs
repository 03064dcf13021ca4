//! The measuring half of `cargo xtask bench`: `cost loop` and `cost daemon` on this kernel, the others in a guest.
//! A number after the part's name is its number of rounds, and a word after that chooses one detail.

mod bpf;
mod calls;
mod spdk;
mod tracers;

use std::fs;
use std::time::{Duration, Instant};

use nvmelag_tests::{Background, Daemon, Fio, Loop, ROOT, Scratch, run, sh, synthetic_fleet};

use self::tracers::{Bench, TOOLS};

const DEEP_QUEUE: &str = "--ioengine=io_uring --iodepth=32";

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

fn on_a_loop_device(rounds: usize) {
    let disk = Loop::in_memory();
    Bench { disk: &disk.path, load: DEEP_QUEUE, unit: "BPF ns", rounds }.compare(&TOOLS);
    let attach = |_| {
        let started = jiff::Timestamp::now().as_nanosecond() as f64 / 1e9;
        let attached: f64 = sh("nvmelag trace -- date +%s.%N 2>&1 >/dev/null | tail -n 1").parse().unwrap();
        attached - started
    };
    println!("Seconds from start to attached: {}", spread((0..7).map(attach).collect(), 2));
}

/// The CPU time of all of a process's threads so far, in nanoseconds.
fn cpu_ns(process: &Background) -> f64 {
    let threads = fs::read_dir(format!("/proc/{}/task", process.id())).unwrap().flatten();
    let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    stats.map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// What made-up rows leave out: sysfs, procfs, the maps' system calls and HTTP.
fn a_daemon_on_loop_devices(count: usize) {
    let disks: Vec<Loop> = (0..count).map(|_| Loop::new("")).collect();
    let _load =
        Fio::on_each(&disks.iter().map(|disk| &disk.path).collect::<Vec<_>>(), "--rw=randrw --rate_iops=200");
    let share = share_of_a_core(&Daemon::start(""), 4);
    println!("The real daemon on {count} busy loop devices: {:.2}% of a core", share * 100.0);
}

/// In a guest whose clock counts instructions, which is the only place here that has real tenants.
fn a_daemon_with_tenants() {
    for (disks, tenants) in [(8, 50), (24, 500)] {
        let disks = sh(format!("for n in $(seq {disks}); do null_disk t{tenants}d$n 0; done | xargs"));
        let _load = Background::start(format!(
            "bash -c '. {ROOT}/tests/lab/fixtures.sh; while sleep 0.5; do read_as_tenants {tenants} {disks}; done'"
        ));
        for detail in ["full", "auto"] {
            let daemon =
                Daemon::start(&format!("trace = {{ detail = '{detail}', devices = ['t{tenants}d*'] }}"));
            let millions = share_of_a_core(&daemon, 1) * 1000.0;
            println!(
                "The real daemon, {detail}, with {tenants} tenants: {millions:.1} million instructions a second"
            );
        }
    }
}

/// Once it has settled, over that many scrapes.
fn share_of_a_core(daemon: &Daemon, scrapes: u32) -> f64 {
    let scrape_after = |seconds| {
        std::thread::sleep(Duration::from_secs(seconds));
        daemon.metrics();
    };
    scrape_after(5);
    let (began, before) = (Instant::now(), cpu_ns(&daemon.process));
    (0..scrapes).for_each(|_| scrape_after(15));
    (cpu_ns(&daemon.process) - before) / began.elapsed().as_nanos() as f64
}

/// In a guest whose clock counts instructions. `script` prints the disk.
fn instructions(script: &str, rounds: usize) {
    // This process and the tracers too, but only the load has requests.
    sh(format!(
        "cd /sys/fs/cgroup; echo +io > cgroup.subtree_control; mkdir tenant; echo {} > tenant/cgroup.procs",
        std::process::id()
    ));
    let load = "--iodepth=8 --rate_iops=2000";
    let words: Vec<String> = std::env::args().skip(3).collect();
    let mut tools = TOOLS[..4].to_vec();
    tools.retain(|(name, _)| *name == TOOLS[0].0 || words.iter().all(|word| name.ends_with(word)));
    Bench { disk: &sh(script), load, unit: "instructions", rounds }.compare(&tools);
}

/// The target serves a file in memory, so that only the initiator has block requests.
const OVER_TCP: &str =
    "wire 1; truncate -s 64M /run/media; target t /run/media; connect tcp 1 t --keep-alive-tmo=600";
/// The probes of completion queues would run for both ends, so the target is another guest.
const OVER_RDMA: &str = "add_hosts store; join_segment; soft_roce pfc0
    on store 'join_segment; soft_roce pfc0; target t $(null_disk media 0 irqmode=0); export_target rdma t'
    connect_to store rdma t --keep-alive-tmo=600";

fn a_storms_alert() {
    sh("pfc_nics; ip link set pfc0 up; pfc_rate pfc0 rx_prio3_packets 1000");
    let mut daemon = Daemon::start("trace.enabled = false\nwatchdog.restore = '100ms'");
    let set = |rates: &str| fs::write("/sys/class/net/pfc0/fake/rate", rates).unwrap();
    let storm = |round: u64| {
        // Each onset falls at another point between two reads.
        std::thread::sleep(Duration::from_millis(600 + 13 * round));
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

/// Prometheus runs on the same machine, so the time includes its work.
fn a_synthetic_fleet() {
    let (prometheus, folder) = (synthetic_fleet::prometheus(30), Scratch::default());
    let config = folder.write("config.toml", "switches.preset = 'cumulus'");
    let fleet = format!(
        "nvmelag --config {config} fleet --prometheus {} {}",
        prometheus.url(),
        synthetic_fleet::TROUBLED_HOUR
    );
    let measure = |_| {
        let log = run(format!("/usr/bin/time -qf '%e %M' {fleet}")).exits(1).stderr;
        let (seconds, kibibytes) = log.trim().split_once(' ').unwrap();
        (seconds.parse::<f64>().unwrap(), kibibytes.parse::<f64>().unwrap() / 1024.0)
    };
    let (seconds, mebibytes) = (0..5).map(measure).unzip();
    println!(
        "An hour of 1,000 hosts, scraped every 30 s: {} s and {} MiB",
        spread(seconds, 2),
        spread(mebibytes, 0)
    );
}

fn main() {
    let rounds = |usual| std::env::args().nth(2).map_or(usual, |rounds| rounds.parse().unwrap());
    match std::env::args().nth(1).as_deref() {
        Some("fleet") => a_synthetic_fleet(),
        Some("spdk") => spdk::polling(),
        Some("guest") => a_storms_alert(),
        Some("pcie") => instructions("echo $GUEST_DISK", rounds(1)),
        Some("tcp") => instructions(OVER_TCP, rounds(1)),
        Some("rdma") => instructions(OVER_RDMA, rounds(1)),
        Some("calls") => calls::instructions(),
        Some("tenants") => a_daemon_with_tenants(),
        Some("daemon") => [8, 24].into_iter().for_each(a_daemon_on_loop_devices),
        Some("loop") => on_a_loop_device(rounds(5)),
        other => panic!("there is no part {other:?}"),
    }
}
