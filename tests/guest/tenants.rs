//! Each tenant's count and bytes, with fio and `io.stat` as witnesses.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use nvmelag_tests::{Daemon, Tracer, Value, device, items, number, run, sh, trace};

use crate::Lab;

const ROOT: &str = "/sys/fs/cgroup";

/// The cgroup `/t`, whose children have the `io` controller. All below it goes when this is dropped.
pub struct Cgroups;

impl Cgroups {
    /// `names` are below `/t`. Grandchildren do not have the controller.
    pub fn new(names: &str) -> Self {
        sh(format!(
            "cd {ROOT}; echo +io +memory > cgroup.subtree_control; mkdir t; cd t
             echo +io +memory > cgroup.subtree_control; mkdir -p {names}"
        ));
        Self
    }

    /// The same, but each level of `slurmstepd.scope` has the memory controller, as under Slurm.
    pub fn of_slurm(names: &str) -> Self {
        let cgroups = Self::new(names);
        sh(format!(
            "for d in $(find {ROOT}/t/slurmstepd.scope -type d ! -name 'task_*'); do echo +memory > $d/cgroup.subtree_control; done"
        ));
        cgroups
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        run(format!("find {ROOT}/t -depth -type d -delete"));
    }
}

/// A command that runs `command` in `/t/CGROUP`.
pub fn inside(cgroup: &str, command: &str) -> String {
    format!("(echo $BASHPID > {ROOT}/t/{cgroup}/cgroup.procs; exec {command})")
}

/// fio's report of a job in `/t/CGROUP`.
pub fn fio_in(cgroup: &str, options: &str) -> Value {
    let report =
        run(inside(cgroup, &format!("fio --output-format=json --thread --direct=1 --name=t {options}")));
    report.exits(0).json()["jobs"][0].clone()
}

pub fn number_of(disk: &str) -> String {
    sh(format!("cat /sys/block/{}/dev", disk.trim_start_matches("/dev/")))
}

/// The requests and bytes that `/t/CGROUP` has read or written on a disk.
fn io_stat(cgroup: &str, disk: &str, op: &str) -> [f64; 2] {
    let line = sh(format!("grep '^{} ' {ROOT}/t/{cgroup}/io.stat", number_of(disk)));
    let fields: BTreeMap<_, _> = line.split(' ').filter_map(|field| field.split_once('=')).collect();
    ["ios", "bytes"].map(|what| fields[format!("{}{what}", &op[..1]).as_str()].parse().unwrap())
}

fn paths<'a>(report: &'a Value, disk: &'a str) -> impl Iterator<Item = &'a Value> {
    items(&report["devices"]).iter().filter(|path| path["namespace"] == disk.trim_start_matches("/dev/"))
}

/// A tenant's entry on each path of a disk.
fn entries<'a>(report: &'a Value, disk: &'a str, cgroup: &str) -> Vec<&'a Value> {
    let all = paths(report, disk).flat_map(|path| items(&path["cgroups"]));
    all.filter(|tenant| tenant["cgroup"] == cgroup).collect()
}

fn charged(report: &Value, disk: &str, cgroup: &str, op: &str) -> [f64; 2] {
    let entries = entries(report, disk, cgroup);
    ["count", "bytes"].map(|key| entries.iter().map(|tenant| number(&tenant["ops"][op][key])).sum())
}

#[track_caller]
fn assert_tenants_add_up(report: &Value) {
    for disk in items(&report["devices"]) {
        for key in ["count", "bytes"] {
            let sum: f64 = items(&disk["cgroups"]).iter().map(|tenant| number(&tenant[key])).sum();
            assert_eq!(sum, number(&disk[key]), "{key} of {:#}", disk["cgroups"]);
        }
    }
}

#[test]
fn direct_io_is_exact_on_a_drive_and_over_two_paths_and_a_limit_on_the_head_is_seen() {
    let lab = Lab::with(
        "echo $GUEST_DISK; wire 1; wire 2; target t $(null_disk media 0); connect tcp 1 t >/dev/null; connect tcp 2 t
         for s in /sys/class/nvme-subsystem/*; do echo round-robin > $s/iopolicy; done",
    );
    let (drive, head) = (&lab.disks[0], &lab.disks[1]);
    let _cgroups = Cgroups::new("aio uring limited");
    sh(format!("echo '{} riops=20' > {ROOT}/t/limited/io.max", number_of(head)));
    let jobs = [
        ("aio", drive, "write", "--ioengine=libaio --iodepth=4 --rw=randwrite --bs=8k --number_ios=120"),
        ("uring", drive, "read", "--ioengine=io_uring --iodepth=4 --rw=randread --number_ios=90"),
        ("aio", head, "read", "--ioengine=libaio --iodepth=4 --rw=randread --bs=16k --number_ios=70"),
        ("limited", head, "read", "--ioengine=libaio --iodepth=8 --rw=randread --number_ios=30"),
    ];
    sh("for q in /sys/block/nvme*/queue/nomerges; do echo 2 > $q; done 2>/dev/null; true");
    let mut totals_only = Tracer::start("--totals-only");
    let (report, witnesses) = trace("", || {
        jobs.map(|(cgroup, disk, _, options)| fio_in(cgroup, &format!("--filename={disk} {options}")))
    });
    for report in [&report, &totals_only.stop()] {
        assert_tenants_add_up(report);
        for ((cgroup, disk, op, _), witness) in jobs.iter().zip(&witnesses) {
            let traced = charged(report, disk, &format!("/t/{cgroup}"), op);
            assert_eq!(
                traced,
                ["total_ios", "io_bytes"].map(|key| number(&witness[op][key])),
                "{cgroup} on {disk}"
            );
            assert_eq!(traced, io_stat(cgroup, disk, op), "{cgroup} on {disk}");
        }
    }
    sh("for q in /sys/block/nvme*/queue/nomerges; do echo 0 > $q; done 2>/dev/null; true");
    assert_eq!(entries(&report, head, "/t/aio").len(), 2, "it used both paths");
    assert!(items(&report["slowest"]).iter().all(|request| request["cgroup"].is_string()));
    if report["notes"].to_string().contains("fentry") {
        assert!(entries(&report, head, "/t/limited").iter().all(|tenant| tenant["held_by_limit"].is_null()));
    } else {
        let held = |cgroup| -> f64 {
            entries(&report, head, cgroup).iter().map(|tenant| number(&tenant["held_by_limit"])).sum()
        };
        assert!((1.0..=30.0).contains(&held("/t/limited")), "{}", held("/t/limited"));
        assert_eq!(held("/t/aio"), 0.0);
    }
}

#[test]
fn write_back_goes_to_its_owner_and_without_the_controller_io_goes_to_the_submitter() {
    let lab = Lab::with(
        "null_disk files 0 memory_backed=1 size=64; null_disk raw 0; echo 2 > /sys/block/files/queue/nomerges
         modprobe ext4; mkfs.ext4 -q -E lazy_itable_init=0,lazy_journal_init=0,nodiscard /dev/files",
    );
    let (files, raw) = (&lab.disks[0], &lab.disks[1]);
    let _cgroups = Cgroups::new("a b slurm/job_1 slurm/job_2");
    let write =
        |name, count| inside(name, &format!("dd if=/dev/zero of=/run/files/{name} bs=64k count={count}"));
    let dd = |job, arguments| inside(&format!("slurm/{job}"), &format!("dd bs=4k {arguments}"));
    let (report, _) = trace("", || {
        sh(format!(
            "mkdir -p /run/files; mount {files} /run/files; trap 'umount /run/files' EXIT; {}; {}; sync /run/files/*
             {}; {}; {}",
            write("a", 16),
            write("b", 40),
            dd("job_1", format!("if={raw} of=/dev/null iflag=direct count=25")),
            dd("job_2", format!("if=/dev/zero of={raw} oflag=direct count=35")),
            dd("job_1", format!("if=/dev/zero of={raw} conv=fsync count=8")),
        ))
    });
    assert_tenants_add_up(&report);
    for (name, bytes) in [("a", 16.0 * 65536.0), ("b", 40.0 * 65536.0)] {
        let traced = charged(&report, files, &format!("/t/{name}"), "write");
        assert_eq!(traced, io_stat(name, files, "write"), "{name}");
        assert!(traced[1] >= bytes, "{name}: {traced:?}");
        assert_eq!(entries(&report, files, &format!("/t/{name}"))[0]["by_submitter"], false);
    }
    assert_eq!(charged(&report, raw, "/t/slurm/job_1", "read"), [25.0, 25.0 * 4096.0]);
    assert_eq!(charged(&report, raw, "/t/slurm/job_2", "write"), [35.0, 35.0 * 4096.0]);
    assert_eq!(charged(&report, raw, "/t/slurm/job_1", "write")[1], 8.0 * 4096.0);
    assert_eq!(charged(&report, raw, "/t/slurm", "write"), [0.0; 2]);
    assert_eq!(entries(&report, raw, "/t/slurm/job_1")[0]["by_submitter"], true);
}

/// Makes each cgroup below `/t`, reads a block from inside it, and removes it. Processes would take too long.
fn pass_through(cgroups: impl IntoIterator<Item = String>, disk: &str) {
    #[repr(align(4096))]
    struct Block([u8; 4096]);
    let disk = OpenOptions::new().read(true).custom_flags(libc::O_DIRECT).open(disk).unwrap();
    let mut block = Block([0; 4096]);
    let enter = |folder: &str| fs::write(format!("{folder}/cgroup.procs"), "0").unwrap();
    for cgroup in cgroups {
        let folder = format!("{ROOT}/t/{cgroup}");
        fs::create_dir_all(&folder).unwrap();
        enter(&folder);
        disk.read_exact_at(&mut block.0, 0).unwrap();
        enter(ROOT);
        fs::remove_dir(&folder).unwrap();
    }
}

#[test]
fn a_cgroup_that_has_gone_keeps_its_path_and_one_too_long_to_keep_is_other() {
    let lab = Lab::with("null_disk a 0");
    let _cgroups = Cgroups::new("off");
    let long = |folders| vec!["x".repeat(240); folders].join("/");
    let named = ["gone", "off/gone", "<b> \"é\"", &long(3), &["d"; 31].join("/")].map(String::from);
    let mut tracer = Tracer::start("-d a");
    pass_through(named.iter().cloned().chain([long(5), ["d"; 40].join("/")]), &lab.disks[0]);
    let report = tracer.stop();
    assert_tenants_add_up(&report);
    for name in named {
        assert_eq!(charged(&report, "a", &format!("/t/{name}"), "read"), [1.0, 4096.0], "{name}");
    }
    assert_eq!(charged(&report, "a", "other", "read"), [2.0, 8192.0]);
    assert_eq!(tracer.process.stderr().matches("warning: a cgroup's path is too long").count(), 1);
}

#[test]
#[ignore = "takes minutes"]
fn ten_thousand_short_lived_cgroups_leave_memory_flat_and_room_for_the_next() {
    let lab = Lab::with("null_disk a 0");
    let _cgroups = Cgroups::new("off");
    let daemon = Daemon::start("trace.devices = ['a']\nwatchdog.exclude = ['*']\nrecorder.keep = '10s'\n");
    let heap_kib = || -> u64 {
        sh(format!("awk '/^RssAnon/ {{ print $2 }}' /proc/{}/status", daemon.process.id())).parse().unwrap()
    };
    let name = |number: u32| format!("{}job_{number}", ["", "off/"][number as usize % 2]);
    let mut tracer = Tracer::start("-d a");
    pass_through((0..5000).map(name), &lab.disks[0]);
    let (held, heap) = (daemon.held(), heap_kib());
    pass_through((5000..10_000).map(name), &lab.disks[0]);
    println!("heap: {heap} KiB, then {} KiB", heap_kib());
    assert_eq!(daemon.held().mapped_bpf_bytes, held.mapped_bpf_bytes);
    assert!(heap_kib() < heap + 2048);
    pass_through(std::iter::repeat_n("last".to_owned(), 20), &lab.disks[0]);
    let report = tracer.stop();
    assert_tenants_add_up(&report);
    assert_eq!(device(&report, "a")["count"], 10_020);
    assert_eq!(charged(&report, "a", "/t/last", "read")[0], 20.0);
}
