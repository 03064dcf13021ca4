//! What is measured of dm and md layers and of tenants' pressure. `tests/host/faults/layers.rs` has the verdicts.

use nvmelag_tests::{Background, Daemon, Scratch, Value, fio, items, number, run, sh, trace, wait_for};

use crate::{Lab, Undo};

fn find<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    items(list).iter().find(|each| each[key] == value).unwrap_or_else(|| panic!("no {value} in {list:#}"))
}

/// Waits for a stall whose message has `words`.
fn stall_with(daemon: &mut Daemon, words: &str) -> Value {
    wait_for(words, || {
        Some(daemon.next("io_stalled")).filter(|event| event["message"].to_string().contains(words))
    })
}

#[test]
fn a_full_thin_pool_and_a_suspended_volume_are_stalls_to_a_daemon_without_cap_sys_admin() {
    let _lab = Lab::with("modprobe dm-thin-pool; null_disk media 0 irqmode=0 memory_backed=1");
    let _undo = Undo("for v in vol pool meta data; do dmsetup --noudevsync remove --force --retry $v; done");
    let pool = |sectors: u32| {
        format!("--table '0 {sectors} thin-pool /dev/dm-0 /dev/dm-1 128 0 1 skip_block_zeroing'")
    };
    sh(format!(
        "echo 0 > /sys/module/dm_thin_pool/parameters/no_space_timeout; dm() {{ dmsetup --noudevsync \"$@\"; }}
         dm create meta --table '0 16384 linear /dev/media 0'; dm create data --table '0 65536 linear /dev/media 16384'
         dm create pool {}; dm message pool 0 'create_thin 0'; dm create vol --table '0 65536 thin /dev/dm-2 0'",
        pool(1024)
    ));
    let mut daemon = Daemon::start_in(
        Scratch::default(),
        "setpriv --bounding-set=-all,+bpf,+perfmon,+ipc_lock,+net_admin --no-new-privs nvmelag",
        "trace.devices = ['vol']",
    );
    let mut writer = Background::start("dd if=/dev/zero of=/dev/dm-3 bs=64k count=9 oflag=direct");
    assert_eq!(stall_with(&mut daemon, "thin pool pool (dm-2) is out of data space")["device"], "dm-3");
    let status = daemon.ask("status --json").exits(1).json();
    assert_eq!(find(&status["volumes"], "label", "pool")["state"], "out_of_data_space");
    let audit = run("nvmelag check --json").exits(1).json();
    assert_eq!(find(&audit["checks"], "id", "volume-state")["result"], "failure");

    sh(format!(
        "dmsetup reload pool {}; dmsetup --noudevsync suspend pool; dmsetup --noudevsync resume pool",
        pool(65536)
    ));
    writer.wait().exits(0);
    sh("dmsetup --noudevsync suspend --nolockfs data");
    let mut reader = Background::start("dd if=/dev/dm-3 of=/dev/null bs=4k count=1 iflag=direct");
    let stall = stall_with(&mut daemon, "volume data (dm-1) is suspended");
    sh("dmsetup --noudevsync resume data");
    reader.wait().exits(0);
    assert_eq!(stall["device"], "dm-1");
}

#[test]
fn a_volumes_mean_agrees_with_fio_and_a_tenants_wait_with_its_limit() {
    let _lab = Lab::with("modprobe dm-delay; null_disk media 0 irqmode=0");
    let _undo = Undo("rmdir /sys/fs/cgroup/limited");
    sh("dmsetup --noudevsync create slow --table '0 65536 delay /dev/media 0 400'
        cd /sys/fs/cgroup; echo +cpu > cgroup.subtree_control; mkdir limited; echo 10000 100000 > limited/cpu.max");
    let (report, job) = trace("-d slow", || {
        let _spinner =
            Background::start("bash -c 'echo $$ > /sys/fs/cgroup/limited/cgroup.procs; while :; do :; done'");
        fio("/dev/dm-0", "--number_ios=8")
    });
    let volume = find(&report["volumes"], "label", "slow");
    let [mean, own] = ["mean_ns", "own_mean_ns"].map(|key| number(&volume[key]));
    assert!(volume["count"] == 8 && volume["kind"] == "delay" && volume["state"] == "active", "{volume:#}");
    // The kernel counts in ticks of 4 ms.
    assert!(own >= 3e8 && own <= mean && mean <= number(&job["read"]["lat_ns"]["mean"]) + 8e6, "{volume:#}");
    let tenant = find(&report["applications"], "cgroup", "/limited");
    assert!(
        number(&tenant["cpu_throttled_ratio"]) > 0.0 && number(&tenant["cpu_wait_ratio"]) > 0.0,
        "{tenant:#}"
    );
}
