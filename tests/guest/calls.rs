//! Calls on ext4 and XFS, divided among the layers, with fio as the witness.

use nvmelag_tests::{Background, Tracer, Value, items, number, run, sh, trace, wait_until};

use crate::Lab;

/// File systems under `/run/fs`, unmounted when dropped.
struct Mounted {
    _lab: Lab,
}

impl Mounted {
    /// In `script`, `disk NAME MILLISECONDS` makes a disk that keeps its data, and `on_disk NAME TYPE DEVICE
    /// [OPTIONS]` makes and mounts a file system that does no work of its own.
    fn with(script: &str) -> Self {
        let functions = r#"disk() { null_disk $1 $(($2 * 1000000)) memory_backed=1 size=320; }
            on_disk() {
                case $2 in
                    ext4) mkfs.ext4 -qF -b 4096 -E nodiscard,assume_storage_prezeroed=1 "${@:4}" $3 16M ;;
                    xfs) mkfs.xfs -qfK "${@:4}" $3 ;;
                esac
                mkdir -p /run/fs/$1; mount -t $2 $3 /run/fs/$1; head -c 64K /dev/zero > /run/fs/$1/data; sync -f /run/fs/$1
            }"#;
        Self { _lab: Lab::with(&format!("{functions}\n{script}")) }
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        run(
            "set +e; sysctl -q vm.dirty_ratio=20; for m in /run/fs/*; do fsfreeze -u $m; umount $m; rmdir $m; done",
        );
    }
}

/// A job of fio for the file `data` on each of these file systems, all at once.
fn fio_command(names: &[&str], options: &str) -> String {
    let jobs: Vec<String> =
        names.iter().map(|name| format!("--name={name} --filename=/run/fs/{name}/data")).collect();
    format!(
        "fio --output-format=json --thread --clocksource=clock_gettime --ioengine=psync --rw=write --invalidate=0 \
         --fallocate=none {options} {}",
        jobs.join(" ")
    )
}

fn slow_calls<'a>(report: &'a Value, name: &str, call: &str) -> Vec<&'a Value> {
    let file = format!("/run/fs/{name}/data");
    items(&report["slow_calls"]).iter().filter(|each| each["file"] == file && each["call"] == call).collect()
}

fn sum_of_layers(call: &Value) -> f64 {
    call["layers_ns"].as_object().unwrap().values().map(number).sum()
}

/// No call's layers add up to more than fio's longest, and some call has most of its time in `layer`.
#[track_caller]
fn assert_mostly_in(calls: &[&Value], layer: &str, witness: &Value) {
    assert!(
        calls.iter().all(|call| sum_of_layers(call) <= number(&witness["max"]) * 1.01),
        "{witness}: {calls:#?}"
    );
    assert!(
        calls.iter().any(|call| number(&call["layers_ns"][layer]) > sum_of_layers(call) / 2.0),
        "{calls:#?}"
    );
}

/// Besides, the layers of fio's shortest or longest call add up to within 10% of what it measured. That takes calls
/// which are long beside a guest's own pauses.
#[track_caller]
fn assert_divided(calls: &[&Value], layer: &str, witness: &Value) {
    assert_mostly_in(calls, layer, witness);
    let agrees = |call, key: &str| (sum_of_layers(call) / number(&witness[key]) - 1.0).abs() < 0.1;
    assert!(calls.iter().any(|call| agrees(call, "min") || agrees(call, "max")), "{witness}: {calls:#?}");
}

#[test]
fn a_slow_fsync_is_put_down_to_the_disk_the_volume_or_the_journal_that_held_it() {
    let _mounted = Mounted::with(
        r#"modprobe -a dm-delay loop
        for type in ext4 xfs; do
            for layer in block volume; do
                table="0 655360 delay $(disk $type$layer 0) 0"
                dmsetup --noudevsync create $type$layer --table "$table 0"
                device=/dev/$(dmsetup info -c --noheadings -o blkdevname $type$layer)
                [[ $layer == volume ]] || device=$(losetup --find --show --direct-io=on $device)
                on_disk $type-$layer $type $device
                dmsetup --noudevsync reload $type$layer --table "$table 250"
                dmsetup --noudevsync resume --nolockfs $type$layer
            done
        done
        journal=$(disk journal 100); mke2fs -qF -b 4096 -O journal_dev $journal 8M
        on_disk ext4-journal ext4 $(disk beside 0) -J device=$journal"#,
    );
    let names = ["ext4-block", "xfs-block", "ext4-volume", "xfs-volume", "ext4-journal"];
    let load = fio_command(&names, "--size=16K --file_append=1 --fsync=1");
    let (report, witness) = trace("--calls", || run(load).exits(0).json());
    for (name, job) in names.iter().zip(items(&witness["jobs"])) {
        let layer = name.split_once('-').unwrap().1;
        assert_divided(&slow_calls(&report, name, "fsync"), layer, &job["sync"]["lat_ns"]);
    }
}

#[test]
fn a_freeze_is_found_with_and_without_the_call_probes_and_so_are_pauses_for_dirty_pages() {
    let _mounted = Mounted::with(
        "on_disk ext4 ext4 $(disk a 2); on_disk xfs xfs $(disk b 2); fsfreeze -f /run/fs/ext4; fsfreeze -f /run/fs/xfs",
    );
    let names = ["ext4", "xfs"];
    let mut with_calls = Tracer::start("--calls");
    // On Linux 6.1, an `open` that may create its file waits for the thaw, before any write.
    let mut writer = Background::start(fio_command(&names, "--size=4K --allow_file_create=0"));
    let held = format!("grep -l percpu_rwsem_wait /proc/{}/task/*/stack | wc -l", writer.id());
    wait_until("both writes to be held", || run(&held).stdout.trim() == "2");
    let default = run("nvmelag trace --json --duration 1500ms").exits(0).json();
    for name in names {
        let is_its = |incident: &&Value| incident["culprit"]["name"] == format!("/run/fs/{name}");
        let incident =
            items(&default["incidents"]).iter().find(is_its).unwrap_or_else(|| panic!("{default:#}"));
        assert!(incident["cause"] == "filesystem" && incident["ongoing"] == true, "{incident:#}");
        assert_eq!(nvmelag_tests::incidents::figure(incident, "frozen_threads"), 1.0);
    }
    assert_eq!(default["calls"], Value::Null);
    sh("fsfreeze -u /run/fs/ext4; fsfreeze -u /run/fs/xfs");
    let witness = writer.wait().exits(0).json();
    let report = with_calls.stop();
    for (name, job) in names.iter().zip(items(&witness["jobs"])) {
        assert_divided(&slow_calls(&report, name, "write"), "frozen", &job["write"]["lat_ns"]);
    }

    sh("sysctl -q vm.dirty_bytes=65536");
    let (report, witness) =
        trace("--calls", || run(fio_command(&names, "--size=1M --bs=16K")).exits(0).json());
    for (name, job) in names.iter().zip(items(&witness["jobs"])) {
        assert_mostly_in(&slow_calls(&report, name, "write"), "dirty_throttle", &job["write"]["lat_ns"]);
    }
}
