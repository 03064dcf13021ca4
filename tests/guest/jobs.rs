//! Jobs without the `io` controller, and the wait of nvme-tcp's worker, with fio as the witness.

use nvmelag_tests::{Fio, Tracer, Value, device, items, number, sh, trace};

use crate::tenants::{Cgroups, fio_in, inside};
use crate::{Lab, path_on};

const SCOPE: &str = "slurmstepd.scope";
const MIB: f64 = 1024.0 * 1024.0;

fn task(job: u32, task: u32) -> String {
    format!("{SCOPE}/job_{job}/step_0/user/task_{task}")
}

fn bytes(report: &Value, disk: &str, cgroup: &str, op: &str) -> f64 {
    let tenants = items(&device(report, disk)["cgroups"]).iter();
    let own = tenants.filter(|tenant| tenant["cgroup"] == format!("/t/{cgroup}"));
    own.map(|tenant| number(&tenant["ops"][op]["bytes"])).sum()
}

#[test]
fn a_job_without_the_io_controller_is_named_at_every_detail_and_a_shared_file_names_no_single_job() {
    let lab = Lab::with(
        "null_disk files 0 memory_backed=1 size=64; null_disk raw 0; echo 2 | tee /sys/block/{files,raw}/queue/nomerges >/dev/null
         modprobe ext4; mkfs.ext4 -q -b 4096 -E lazy_itable_init=0,lazy_journal_init=0,nodiscard /dev/files",
    );
    let (files, raw) = (&lab.disks[0], &lab.disks[1]);
    let (reader, writer, ranks, gone) = (task(1, 0), task(2, 0), [task(3, 0), task(3, 1)], task(4, 0));
    let _cgroups =
        Cgroups::of_slurm(&format!("{reader} {writer} {} {} {gone} plain/job", ranks[0], ranks[1]));
    let write = |cgroup: &str, file: &str, first: u32, mib: u32| {
        let options = format!("of=/run/files/{file} bs=1M seek={first} count={mib} conv=notrunc");
        inside(cgroup, &format!("dd if=/dev/zero {options}"))
    };
    let mut tracers = ["full", "auto", "totals"].map(|detail| Tracer::start(&format!("--detail {detail}")));
    let read = fio_in(&reader, &format!("--filename={raw} --rw=randread --number_ios=50"));
    let written = fio_in(&reader, &format!("--filename={raw} --rw=randwrite --bs=64k --number_ios=20"));
    // The kernel must not write a shared file back between its two writers.
    let script = [
        "mkdir -p /run/files; mount -o commit=3600 /dev/files /run/files".into(),
        "trap 'umount /run/files; echo 500 > /proc/sys/vm/dirty_writeback_centisecs' EXIT".into(),
        "echo 360000 > /proc/sys/vm/dirty_writeback_centisecs".into(),
        "dd if=/dev/zero of=/run/files/cached bs=1M count=2 oflag=direct".into(),
        inside(&reader, "dd if=/run/files/cached of=/dev/null bs=1M"),
        write(&writer, "cached", 0, 2),
        write(&writer, "checkpoint", 0, 4),
        write(&ranks[0], "of_one_job", 0, 1),
        write(&ranks[1], "of_one_job", 1, 2),
        write(&reader, "of_two_jobs", 0, 2),
        write(&writer, "of_two_jobs", 2, 3),
        write("plain/job", "plain", 0, 1),
        write(&gone, "left", 0, 1),
        format!("rmdir /sys/fs/cgroup/t/{gone}"),
    ];
    sh(script.join("\n"));
    for tracer in &mut tracers {
        let report = tracer.stop();
        let seen = format!("{}: {:#}", report["detail"], device(&report, files)["cgroups"]);
        assert_eq!(
            bytes(&report, raw, &reader, "read"),
            number(&read["read"]["io_bytes"]),
            "{}",
            report["detail"]
        );
        assert_eq!(bytes(&report, raw, &reader, "write"), number(&written["write"]["io_bytes"]));
        assert!(bytes(&report, files, &reader, "read") >= 2.0 * MIB, "{seen}");
        let step = format!("{SCOPE}/job_3/step_0/user");
        let mebibytes = [&reader, &writer, &step, SCOPE, "plain/job", &gone]
            .map(|cgroup| (bytes(&report, files, cgroup, "write") / MIB).floor());
        assert_eq!(mebibytes, [0.0, 6.0, 3.0, 5.0, 1.0, 1.0], "{seen}");
    }
}

#[test]
fn the_wait_of_nvme_tcps_worker_for_a_cpu_that_a_poller_holds_is_measured() {
    let lab = Lab::with(
        "wire 1; target t $(null_disk media 0); connect tcp 1 t --nr-io-queues=1 --keep-alive-tmo=600",
    );
    let (report, witness) = trace("--detail auto", || {
        let fio = Fio::start(&lab.disks[0], &path_on(1), "--cpus_allowed=2");
        // The one queue is served on CPU 0. The poller spins in short steps, so that a guest which stands still
        // does not use up its time.
        sh("taskset -c 0 chrt -f 50 bash -c 'for ((n = 0; n < 400; n++)); do
                end=$((${EPOCHREALTIME/./} + 5000)); while ((${EPOCHREALTIME/./} < end)); do :; done
            done'");
        fio.stop()
    });
    let waited = number(&report["context"]["tcp_workers"]["0"]["wait_ns"]);
    let slowest = number(&witness["read"]["lat_ns"]["max"]);
    assert!(waited >= 2e8 && slowest >= 2e8, "the worker waited {waited} ns, and a read {slowest} ns");
}
