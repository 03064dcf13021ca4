//! Faults in which it matters which tenant or initiator suffered, and which caused it.

use nvmelag_tests::{Fio, Host, disk_stat, json, sh, wait_until};

use super::trial::{Label, Outcome, Pace, Trial};
use crate::Lab;
use crate::tenants::{Cgroups, number_of};

fn inside(cgroup: &str, options: &str) -> String {
    format!("--cgroup=t/{cgroup} --cgroup_nodelete=1 {options}")
}

/// Adds what a reader measured.
fn witnessed_by(reader: Fio, outcome: Outcome) -> Outcome {
    let read = &reader.stop()["read"];
    let witness =
        json!({"iops": read["iops"], "mean_ns": read["lat_ns"]["mean"], "max_ns": read["lat_ns"]["max"]});
    Outcome { witness, ..outcome }
}

/// A writer in one cgroup takes the drive's bandwidth from a reader in another.
pub fn checkpoint_of_a_tenant(pace: Pace) -> Outcome {
    let lab = Lab::with("qemu block_set_io_throttle n1 4000000 0 0 0 0 0; echo $GUEST_DISK");
    let disk = &lab.disks[0];
    let _cgroups = Cgroups::new("reader writer");
    let reader = Fio::start(disk, disk, &inside("reader", "--rate_iops=200"));
    let mut trial = Trial::start(pace, disk);
    let writes = disk_stat(disk)[4];
    let writer = Fio::on_each(&lab.disks, &inside("writer", "--rw=write --bs=512k --iodepth=2"));
    wait_until("writes", || disk_stat(disk)[4] > writes);
    trial.began(Label::new("interference", disk).blaming("tenant", "/t/writer"));
    witnessed_by(reader, trial.finish_by(|| drop(writer)))
}

/// One of the two is far the busier, and neither is to blame.
pub fn slow_drive_under_two_tenants(pace: Pace) -> Outcome {
    let lab = Lab::with("echo $GUEST_DISK");
    let disk = &lab.disks[0];
    let _cgroups = Cgroups::new("reader writer");
    let writes = disk_stat(disk)[4];
    let _writer = Fio::on_each(&lab.disks, &inside("writer", "--rw=write --bs=64k --rate_iops=100"));
    let _reader = Fio::start(disk, disk, &inside("reader", "--rate_iops=100"));
    wait_until("writes", || disk_stat(disk)[4] > writes);
    Trial::start(pace, disk).inject(
        Label::new("local_device", disk).blaming("device", disk),
        "qemu block_set_io_throttle n1 0 0 0 20 0 0",
        "qemu block_set_io_throttle n1 0 0 0 0 0 0",
    )
}

/// From before the trace, one tenant is at its `io.max` and another under its own, and a second disk has too few tags.
pub fn limit_and_wait_for_tags(pace: Pace) -> Outcome {
    let lab = Lab::with(
        "null_disk shared 1000000; null_disk narrow 40000000 hw_queue_depth=2 submit_queues=1
         echo none > /sys/block/narrow/queue/scheduler",
    );
    let (shared, narrow) = (&lab.disks[..1], &lab.disks[1]);
    let _cgroups = Cgroups::new("limited modest");
    sh(format!(
        "cd /sys/fs/cgroup/t; echo '{0} riops=10' > limited/io.max; echo '{0} riops=500' > modest/io.max",
        number_of("shared")
    ));
    let limited = Fio::start(&shared[0], "shared", &inside("limited", ""));
    let _modest = Fio::on_each(shared, &inside("modest", "--rate_iops=30"));
    // One sender would wait for just half of the total, however deep its queue.
    let _crowd = Fio::start(narrow, "narrow", "--ioengine=psync --numjobs=8");
    let mut trial = Trial::start(pace, "shared");
    trial.always(Label::new("throttled", "shared").blaming("tenant", "/t/limited"));
    trial.always(Label::new("host_queueing", "narrow"));
    witnessed_by(limited, trial.finish())
}

/// Traced on a target, where one initiator floods the disk under another's subsystem.
pub fn greedy_initiator(pace: Pace) -> Outcome {
    const GREEDY: &str = "nqn.2026-01.org.example:greedy";
    let lab = Lab::with(&format!(
        "add_hosts target; join_segment
         on target 'join_segment; null_disk media 20000000 hw_queue_depth=2 submit_queues=1 >&2
             cd /sys/block/media/queue; echo mq-deadline > scheduler; echo 256 > nr_requests
             for s in quiet busy; do target $s /dev/media; export_target tcp $s; done'
         connect_to target tcp quiet
         connect_to target tcp busy --hostnqn={GREEDY} --hostid=00000000-0000-0000-0000-0000000000aa"
    ));
    let target = Host::named("target");
    let reads = || -> u64 { target.sh("awk '{ print $1 }' /sys/block/media/stat").parse().unwrap() };
    let before = reads();
    let _reader = Fio::on_each(&lab.disks[..1], "");
    wait_until("reads", || reads() > before + 20);
    let mut trial = Trial::start_on(target, pace, "media");
    let flood = Fio::on_each(&lab.disks[1..], "--iodepth=32");
    trial.began(Label::new("interference", "quiet media").blaming("host", GREEDY));
    trial.finish_by(|| drop(flood))
}
