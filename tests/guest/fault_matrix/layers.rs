//! Faults above the block layer: in a volume, or in what a job is given.

use nvmelag_tests::{Background, Fio, disk_stat, run, sh, wait_until};

use super::trial::{Label, Outcome, Pace, Trial};
use crate::tenants::Cgroups;
use crate::{Lab, Undo};

const PACED: &str = "--rate_iops=100";
const MDADM: &str = "$PACKAGES/../unpacked/mdadm/sbin/mdadm";

/// The pool holds a write until it is grown. Reads go on.
pub fn full_thin_pool(pace: Pace) -> Outcome {
    let pool = |sectors: u32| {
        format!("--table '0 {sectors} thin-pool /dev/dm-0 /dev/dm-1 128 0 1 skip_block_zeroing'")
    };
    let lab = Lab::with(&format!(
        r#"modprobe dm-thin-pool; disk=$(null_disk media 1000000 memory_backed=1); dm() {{ dmsetup --noudevsync "$@"; }}
        dm create meta --table "0 16384 linear $disk 0"; dm create data --table "0 65536 linear $disk 16384"
        dm create pool {}; dm message pool 0 'create_thin 0'; dm create vol --table '0 65536 thin /dev/dm-2 0'
        dd if=/dev/zero of=/dev/dm-3 bs=64k count=8 oflag=direct status=none; echo $disk"#,
        pool(1024)
    ));
    let _undo = Undo("for v in vol pool meta data; do dmsetup --noudevsync remove --force --retry $v; done");
    let disk = &lab.disks[0];
    let _reader = Fio::start("/dev/dm-3", disk, &format!("{PACED} --size=512k"));
    let mut trial = Trial::start(pace, disk);
    let mut writer = Background::start("dd if=/dev/zero of=/dev/dm-3 bs=64k seek=8 count=1 oflag=direct");
    wait_until("the pool to be full", || sh("dmsetup status pool").contains("out_of_data_space"));
    trial.began(Label::new("volume", "dm-3").blaming("volume", "dm-2"));
    trial.finish_by(|| {
        sh(format!(
            "dmsetup reload pool {}; dmsetup --noudevsync suspend pool; dmsetup --noudevsync resume pool",
            pool(65536)
        ));
        writer.wait().exits(0);
    })
}

/// A dm layer adds 400 ms to each read, and its disk stays quick.
pub fn slow_volume(pace: Pace) -> Outcome {
    let table = |millis: u32| format!("slow --table '0 2097152 delay /dev/media 0 {millis}'");
    let lab = Lab::with(&format!(
        "modprobe dm-delay; null_disk media 1000000; dmsetup --noudevsync create {}",
        table(0)
    ));
    let delay = |millis| {
        format!("dmsetup --noudevsync reload {}; dmsetup --noudevsync resume --nolockfs slow", table(millis))
    };
    let _reader = Fio::start("/dev/dm-0", "media", PACED);
    let label = Label::new("volume", "dm-0").blaming("volume", "dm-0");
    Trial::start(pace, &lab.disks[0]).inject(label, &delay(400), &delay(0))
}

/// A mirror's check takes the bandwidth of the member that a job reads from.
pub fn array_check(pace: Pace) -> Outcome {
    let lab = Lab::with(&format!(
        "modprobe raid1; {MDADM} --build /dev/md7 --level=1 --assume-clean --raid-devices=2 --size=262144 \
             $GUEST_DISK --write-mostly $(null_disk mirror 0) >&2
         qemu block_set_io_throttle n1 4000000 0 0 0 0 0; echo $GUEST_DISK"
    ));
    let disk = &lab.disks[0];
    let _cgroups = Cgroups::new("reader");
    let reader = Fio::start("/dev/md7", disk, &format!("{PACED} --cgroup=t/reader --cgroup_nodelete=1"));
    let outcome = Trial::start(pace, disk).inject(
        Label::new("volume", disk).blaming("volume", "md7"),
        "echo 100000 > /sys/block/md7/md/sync_speed_min; echo check > /sys/block/md7/md/sync_action",
        "echo idle > /sys/block/md7/md/sync_action",
    );
    drop(reader);
    run(format!("{MDADM} --stop /dev/md7"));
    outcome
}

/// The job is slow because of its `cpu.max`, which is no incident of storage.
pub fn harmless_job_at_its_cpu_limit(pace: Pace) -> Outcome {
    let lab = Lab::with("null_disk media 10000000");
    let _cgroups = Cgroups::new("job");
    let _reader = Fio::start(&lab.disks[0], "media", "--cgroup=t/job --cgroup_nodelete=1");
    sh("cd /sys/fs/cgroup; echo +cpu > cgroup.subtree_control; echo +cpu > t/cgroup.subtree_control
        echo 30000 100000 > t/job/cpu.max");
    let _spinner =
        Background::start("bash -c 'echo $$ > /sys/fs/cgroup/t/job/cgroup.procs; while :; do :; done'");
    Trial::start(pace, "media").finish()
}

/// Under `auto`, one Slurm job writes through the page cache while another reads. Neither has the `io` controller.
pub fn slurm_checkpoint(pace: Pace) -> Outcome {
    let lab = Lab::with(
        "mkfs.ext4 -qF -E nodiscard,assume_storage_prezeroed=1 $GUEST_DISK; mkdir -p /run/scratch
         mount $GUEST_DISK /run/scratch; dd if=/dev/zero of=/run/scratch/input bs=1M count=8 oflag=direct status=none
         qemu block_set_io_throttle n1 4000000 0 0 0 0 0; echo $GUEST_DISK",
    );
    let _undo = Undo("qemu block_set_io_throttle n1 0 0 0 0 0 0; umount /run/scratch");
    let disk = &lab.disks[0];
    let [reader, writer] = [4711, 4712].map(|job| format!("slurmstepd.scope/job_{job}/step_0/user/task_0"));
    let _cgroups = Cgroups::of_slurm(&format!("{reader} {writer}"));
    let _reader =
        Fio::start("/run/scratch/input", disk, &format!("{PACED} --cgroup=t/{reader} --cgroup_nodelete=1"));
    let mut trial = Trial::start_with(pace, disk, "--detail auto");
    let writes = disk_stat(disk)[4];
    let checkpoint = Fio::on_each(
        &["/run/scratch/checkpoint"],
        &format!(
            "--direct=0 --ioengine=psync --rw=write --bs=1M --size=4M --fsync=4 --cgroup=t/{writer} --cgroup_nodelete=1"
        ),
    );
    wait_until("writes", || disk_stat(disk)[4] > writes);
    trial.began(Label::new("interference", disk).blaming("tenant", &format!("/t/{writer}")));
    trial.finish_by(|| drop(checkpoint))
}
