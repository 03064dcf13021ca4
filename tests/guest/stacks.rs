//! dm-multipath, LVM, dm-crypt and md over the disks that are traced.

use nvmelag_tests::{Daemon, Fio, Scratch, Tracer, Value, device, fio, items, json, number, run, sh};

use crate::{Lab, Undo, path_on};

fn names(report: &Value) -> Vec<&str> {
    let mut names: Vec<&str> =
        items(&report["devices"]).iter().filter_map(|each| each["name"].as_str()).collect();
    names.sort_unstable();
    names
}

/// The command that makes or reloads `mp`, a dm-multipath device that takes turns on its paths.
fn multipath(verb: &str, features: &str, paths: &[String]) -> String {
    let (count, paths) = (paths.len(), paths.join(" 1 "));
    format!(
        "modprobe -a dm-multipath dm-round-robin
         dmsetup --noudevsync {verb} --table '0 2097152 multipath {features} 0 1 1 round-robin 0 {count} 1 {paths} 1'"
    )
}

#[test]
fn a_volume_at_any_level_selects_its_members_live_and_in_a_recording() {
    let _lab = Lab::with("");
    let _undo = Undo(
        "umount /run/vault; dmsetup --noudevsync remove secret my--vg-db
         $PACKAGES/../unpacked/mdadm/sbin/mdadm --stop /dev/md7; delpart $GUEST_DISK 1",
    );
    let folder = Scratch::default();
    // The array's first member is a partition.
    let nvme = sh("modprobe -a dm-crypt raid0; null_disk member 0 irqmode=0 memory_backed=1 >&2; null_disk bystander 0 >&2
         addpart $GUEST_DISK 1 2048 65536
         $PACKAGES/../unpacked/mdadm/sbin/mdadm --build /dev/md7 --level=0 --chunk=4 --raid-devices=2 ${GUEST_DISK}p1 /dev/member >&2
         dmsetup --noudevsync create my--vg-db --table '0 65536 linear /dev/md7 0'
         dmsetup --noudevsync create secret --table '0 65536 crypt cipher_null-ecb - 0 /dev/dm-0 0'
         mkfs.ext4 -q -O ^has_journal -E nodiscard,lazy_itable_init=0 /dev/dm-1; mkdir -p /run/vault; mount -r /dev/dm-1 /run/vault
         basename $GUEST_DISK");
    let members = ["member", &nvme];

    let mut all = Tracer::start("");
    let selected = run(format!(
        "nvmelag trace --json -d /dev/my-vg/db -- fio --output={folder}/fio --name=t --filename=/dev/dm-1 --direct=1 --rw=read --number_ios=200"
    ));
    all.stop();
    let selected = selected.exits(0).json();
    assert_eq!(names(&selected), members);
    assert_eq!(members.map(|name| number(&device(&selected, name)["count"])), [100.0; 2]);
    for given in ["md7", "/dev/mapper/my--vg-db", "/dev/my-vg/db", "secret", "dm-1", "/run/vault"] {
        let report = run(format!("nvmelag report --json {} -d {given}", all.recording())).exits(0).json();
        assert_eq!(names(&report), members, "{given}");
    }
    sh("dmsetup --noudevsync create nothing --table '0 8 error'");
    run("nvmelag trace -d /dev/mapper/nothing").refuses("lies on no disk that has one");
}

#[test]
fn dm_multipath_has_its_members_under_it_and_one_stall_is_told_once() {
    let lab = Lab::with("gated_disks 2 16");
    let _undo = Undo("open_gate; dmsetup --noudevsync remove --retry mp");
    sh(multipath("create mp", "0", &lab.disks));
    let mut daemon = Daemon::start("trace.devices = ['/dev/mapper/mp']");
    let load = Fio::start("/dev/dm-1", "dm-1", "--iodepth=4");
    sh("close_gate");
    daemon.next("io_stalled");
    sh("open_gate");
    load.stop();
    daemon.next("io_resumed");
    assert_eq!(daemon.count("io_stalled"), 1);

    let report = daemon.ask("report --json").json();
    assert_eq!(names(&report), ["dm-1", "loop0", "loop1"]);
    assert_eq!(device(&report, "dm-1")["members"], json!(["loop0", "loop1"]));
    assert_eq!(device(&report, "loop1")["member_of"], "dm-1");
    let [whole, first, second] =
        ["dm-1", "loop0", "loop1"].map(|name| number(&device(&report, name)["count"]));
    assert!(first > 0.0 && second > 0.0 && (whole - first - second).abs() <= 8.0, "{report:#}");

    sh(multipath("reload mp", "0", &lab.disks[..1]) + "; dmsetup --noudevsync resume mp");
    let lost = daemon.next("redundancy_lost");
    assert_eq!([&lost["device"], &lost["live_paths"]], [&json!("dm-1"), &json!(1)]);
}

/// Under the kernel's own multipath an NVMe namespace takes only bios, so dm has to work on those.
#[test]
fn the_nvme_paths_of_a_dm_multipath_device_stand_in_for_each_other() {
    let lab = Lab::with(
        "wire 1; wire 2; disk=$(null_disk a 0); target one $disk; target two $disk
         connect tcp 1 one -k 600 -c 1 -l -1; connect tcp 2 two -k 600",
    );
    let _undo = Undo("dmsetup --noudevsync remove mp");
    sh(multipath("create mp --uuid mpath-test", "2 queue_mode bio", &lab.disks));
    let mut daemon = Daemon::start("trace.devices = ['mp']");
    fio("/dev/dm-0", "--number_ios=20");
    sh("drop_path 1 one");
    assert_eq!(daemon.next("path_lost")["device"], path_on(1));
    assert_eq!(daemon.next("redundancy_lost")["device"], "dm-0");
    sh("ln -s $NVMET/subsystems/one $NVMET/ports/1/subsystems/");
    assert_eq!(daemon.next("redundancy_restored")["reason"], "recovered");
    // A stall for want of a path has no queue. One of a request can come from a busy machine.
    assert_eq!(daemon.count_where("io_stalled", |event| event["queue"].is_null()), 0);
}

#[test]
fn a_path_that_only_dm_or_scsi_has_failed_is_lost() {
    let _lab = Lab::with("");
    let _undo = Undo(
        "echo running | tee /sys/block/sd?/device/state; dmsetup --noudevsync remove --retry mp; rmmod scsi_debug",
    );
    sh(
        "modprobe sd_mod; modprobe scsi_debug add_host=2 vpd_use_hostno=0 virtual_gb=1; wait_for test -b /dev/sda -a -b /dev/sdb",
    );
    sh(multipath("create mp", "0", &["/dev/sda".into(), "/dev/sdb".into()]));
    let mut daemon = Daemon::start("trace.enabled = false\ntrace.devices = ['mp']");
    sh("dmsetup message mp 0 fail_path /dev/sda");
    assert_eq!(daemon.next("path_lost")["message"], "Path sda is down: failed by dm-multipath.");
    assert_eq!(daemon.next("redundancy_lost")["live_paths"], 1);
    sh("dmsetup message mp 0 reinstate_path /dev/sda");
    assert_eq!(daemon.next("redundancy_restored")["reason"], "recovered");
    sh("echo offline > /sys/block/sdb/device/state");
    assert_eq!(daemon.next("path_lost")["message"], "Path sdb is down: SCSI device offline.");
}

#[test]
fn a_path_on_a_stalled_file_system_selects_its_disk_and_holds_up_nothing() {
    let _lab = Lab::with("modprobe dm-mod; null_disk data 0 irqmode=0 memory_backed=1");
    let _undo = Undo("dmsetup --noudevsync resume stalled; umount --lazy /run/stalled");
    sh("dmsetup --noudevsync create stalled --table '0 65536 linear /dev/data 0'
        mkfs.ext4 -q -O ^has_journal /dev/dm-0; mkdir -p /run/stalled; mount /dev/dm-0 /run/stalled; mkdir -p /run/stalled/a/b
        umount /run/stalled; mount -r /dev/dm-0 /run/stalled; dmsetup --noudevsync suspend --nolockfs stalled");
    let daemon = Daemon::start("trace.enabled = false\ntrace.devices = ['/run/stalled/a/b']");
    let lookups = || sh(format!("cat /proc/{}/task/*/comm | grep -c timed-task", daemon.process.id()));
    assert_eq!(names(&daemon.ask("status --json").json()), ["data"]);
    daemon.reload("trace.enabled = false\ntrace.devices = ['/run/stalled/a/b', 'no-disk']");
    daemon.process.wait_for_log("\"no-disk\" matches no disk");
    assert_eq!((names(&daemon.ask("status --json").json()), &*lookups()), (vec!["data"], "1"));
    sh("dmsetup --noudevsync resume stalled");
}
