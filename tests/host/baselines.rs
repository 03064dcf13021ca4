//! Which stored baseline belongs to which disk.

use nvmelag_tests::{Daemon, Fio, Loop, Signal, Value, items, sh, wait_until};

/// A loop device that is attached anew is another disk to the kernel, as a drive is after a reboot.
#[test]
fn a_disk_that_comes_back_has_its_baseline_and_a_new_one_in_its_place_has_another() {
    let mut disk = Loop::new("");
    let (link, file) = (format!("{}/link", disk.folder), format!("{}/disk", disk.folder));
    let mut daemon = Daemon::start(&format!("trace.devices = ['{link}']\nwatchdog.enabled = false"));
    let iops = || daemon.ask("status --json").json()["devices"][0]["iops"].as_f64();
    let learn = |disk: &Loop| {
        sh(format!("ln -s {} {link}", disk.path));
        let load = Fio::start(&disk.path, &disk.name, "--rate_iops=200");
        let mut seconds = Vec::new();
        wait_until("two busy seconds", || {
            seconds.extend(iops().filter(|&iops| iops > 0.0));
            seconds.dedup();
            seconds.len() >= 2
        });
        load.stop();
    };
    learn(&disk);
    for between in [String::new(), format!("truncate -s 64M {file}.new; mv {file}.new {file}")] {
        sh(format!("rm {link}; losetup --detach {}", disk.path));
        wait_until("the disk to go", || iops().is_none());
        disk.path = sh(format!("{between}\nlosetup --find --show {file}"));
        disk.name = disk.path.replace("/dev/", "");
        learn(&disk);
    }
    daemon.process.stop(Signal::TERM).exits(0);
    let stored = daemon.folder.read("state/baselines/baselines.json");
    assert_eq!(items(&serde_json::from_str::<Value>(&stored).unwrap()).len(), 2, "{stored}");
    assert!(!stored.contains(&file));
}
