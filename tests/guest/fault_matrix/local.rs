//! Faults of a local disk and of its queue.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::FileExt;

use nvmelag_tests::{Fio, disk_stat, sh, wait_until};

use super::trial::{Label, Outcome, Pace, Trial};
use crate::Lab;

/// The emulated drive is as quick as the guest's CPU. This keeps the reader from using all of that.
const PACED: &str = "--rate_iops=200";
const UNTHROTTLE: &str = "qemu block_set_io_throttle n1 0 0 0 0 0 0";

pub fn slow_local_nvme(pace: Pace) -> Outcome {
    let lab = Lab::with("echo $GUEST_DISK");
    let disk = &lab.disks[0];
    let _load = Fio::start(disk, disk, PACED);
    let label = Label::new("local_device", disk).blaming("device", disk).blaming("device", "nvme0");
    Trial::start(pace, disk).inject(label, "qemu block_set_io_throttle n1 0 0 0 20 0 0", UNTHROTTLE)
}

/// A second reader asks for sixteen times what the disk can hold.
pub fn saturated_queue(pace: Pace) -> Outcome {
    deep_reader_arrives(pace, 64)
}

/// The same with fifty times.
pub fn flooded_queue(pace: Pace) -> Outcome {
    deep_reader_arrives(pace, 200)
}

/// The disk holds four requests, and a second reader keeps `depth` in flight.
fn deep_reader_arrives(pace: Pace, depth: u32) -> Outcome {
    let lab = Lab::with(
        "null_disk a 10000000 hw_queue_depth=4 submit_queues=1; cd /sys/block/a/queue
         echo mq-deadline > scheduler; echo 256 > nr_requests",
    );
    let _load = Fio::start(&lab.disks[0], "a", "");
    let mut trial = Trial::start(pace, "a");
    let before = disk_stat("a");
    let flood = Fio::on_each(&lab.disks, &format!("--iodepth={depth}"));
    // Not every kernel counts a request in the scheduler as in flight, but all count its time.
    wait_until("the flood", || {
        const QUEUED_MILLIS: u64 = 50;
        let now = disk_stat("a");
        now[3] - before[3] > QUEUED_MILLIS * (now[0] - before[0])
    });
    trial.began(Label::new("host_queueing", "a"));
    trial.finish_by(|| drop(flood))
}

/// A writer of large blocks takes the drive's bandwidth from a reader of small ones.
pub fn checkpoint(pace: Pace) -> Outcome {
    let lab = Lab::with("qemu block_set_io_throttle n1 4000000 0 0 0 0 0; echo $GUEST_DISK");
    let disk = &lab.disks[0];
    let _load = Fio::start(disk, disk, PACED);
    let mut trial = Trial::start(pace, disk);
    let writes = disk_stat(disk)[4];
    let writer = Fio::on_each(&lab.disks, "--rw=write --bs=512k --iodepth=2");
    wait_until("writes", || disk_stat(disk)[4] > writes);
    trial.began(Label::new("interference", disk));
    trial.finish_by(|| drop(writer))
}

/// Masks all interrupts of the emulated drive, and shortens a disk's timeout, until dropped.
struct MaskedInterrupts {
    timeout_file: String,
    usual_timeout: String,
}

impl MaskedInterrupts {
    /// Returns with the interrupts still on, so that a trace can first see the timeout.
    fn prepare(disk: &str) -> Self {
        let timeout_file = format!("/sys/block/{}/queue/io_timeout", disk.trim_start_matches("/dev/"));
        let usual_timeout = fs::read_to_string(&timeout_file).unwrap();
        fs::write(&timeout_file, "3000").unwrap();
        Self { timeout_file, usual_timeout }
    }

    fn set(is_masked: bool) {
        const CONFIG: &str = "/sys/class/nvme/nvme0/device/config";
        const FIRST_CAPABILITY: usize = 0x34;
        const MSI_X: u8 = 0x11;
        const FUNCTION_MASK: u8 = 0x40;
        let config = fs::read(CONFIG).unwrap();
        let mut capability = usize::from(config[FIRST_CAPABILITY]);
        while config[capability] != MSI_X {
            capability = config[capability + 1].into();
            assert_ne!(capability, 0, "the drive has no MSI-X");
        }
        let place = capability + 3;
        let control = if is_masked { config[place] | FUNCTION_MASK } else { config[place] & !FUNCTION_MASK };
        OpenOptions::new().write(true).open(CONFIG).unwrap().write_all_at(&[control], place as u64).unwrap();
    }
}

impl Drop for MaskedInterrupts {
    fn drop(&mut self) {
        Self::set(false);
        fs::write(&self.timeout_file, &self.usual_timeout).unwrap();
    }
}

/// Each request is answered at once, and the driver finds that out at its timeout.
pub fn lost_interrupt(pace: Pace) -> Outcome {
    let lab = Lab::with("echo $GUEST_SLOW_DISK");
    let disk = &lab.disks[0];
    let _restore = MaskedInterrupts::prepare(disk);
    let _load = Fio::start(disk, disk, "");
    let mut trial = Trial::start(pace, disk);
    MaskedInterrupts::set(true);
    trial.began(Label::new("lost_interrupt", disk));
    trial.wait();
    // Unmasking just after a timeout leaves no request that waited long for another reason.
    let reads = disk_stat(disk)[0];
    wait_until("a timeout", || disk_stat(disk)[0] > reads);
    MaskedInterrupts::set(false);
    trial.ended();
    assert!(sh("dmesg").contains("completion polled"), "the driver polled no completion");
    trial.finish()
}
