//! Faults of a wire, a path or a target. The target is on this host, so the wire can be told from it.

use jiff::SignedDuration;
use nvmelag_tests::{Fio, sh, wait_for_held_reads, wait_for_reads, wait_until};

use super::trial::{Label, Outcome, Pace, Trial};
use super::{RDMA, TCP};
use crate::watchdog::NICS;
use crate::{Lab, path_on};

/// A target whose disk is a device-mapper table, which can change while it is in use.
const MAPPED: &str = "modprobe dm-delay; null_disk a 10000000 memory_backed=1 discard=1 >&2
    dmsetup --noudevsync create dl --table '0 2097152 delay /dev/a 0 0'
    wire 1; target t /dev/dm-0; connect tcp 1 t";

/// The script that gives the mapped disk another table.
fn remap(target: &str) -> String {
    format!(
        "dmsetup --noudevsync reload dl --table '0 2097152 {target}'; dmsetup --noudevsync resume --nolockfs dl"
    )
}

/// A lab with one reader, whose requests go over wire 1.
struct Reading {
    path: String,
    _load: Fio,
    lab: Lab,
}

impl Reading {
    fn from(script: &str) -> Self {
        Self::with_options(script, "")
    }

    fn with_options(script: &str, options: &str) -> Self {
        let lab = Lab::with(script);
        let path = path_on(1);
        Self { _load: Fio::start(&lab.disks[0], &path, options), path, lab }
    }

    fn trial(&self, pace: Pace) -> Trial {
        Trial::start(pace, &self.path)
    }

    fn path_fault(&self, cause: &'static str, port: &str) -> Label {
        Label::new(cause, &self.path).blaming_path(&self.path, port)
    }

    fn target_fault(&self) -> Label {
        let namespace = &self.lab.disks[0];
        Label::new("target", &self.path)
            .blaming("target", "t")
            .blaming("target", namespace)
            .blaming("device", namespace)
    }
}

pub fn storm(pace: Pace) -> Outcome {
    let reading = Reading::from(RDMA);
    let mut trial = reading.trial(pace);
    sh("hold pfc0; storm pfc0 rx");
    trial.began(Label::new("pfc_storm", &reading.path).blaming("port", "pfc0"));
    trial.wait_for_log("Pause storm on pfc0");
    trial.wait_for_log("is stalled");
    sh("calm pfc0 rx; release pfc0");
    trial.ended();
    wait_for_reads(&reading.path, 50);
    trial.finish()
}

pub fn congestion(pace: Pace) -> Outcome {
    let reading = Reading::from(RDMA);
    reading.trial(pace).inject(
        Label::new("pfc_congestion", &reading.path).blaming("port", "pfc0"),
        "pfc_rate pfc0 rx_prio3_pause 3000 rx_prio3_pause_duration 400000; delay pfc0 100ms",
        "calm pfc0 rx; delay pfc0 0",
    )
}

pub fn wire_delay(pace: Pace) -> Outcome {
    let reading = Reading::from(TCP);
    reading.trial(pace).inject(reading.path_fault("fabric", "host1"), "delay host1 100ms", "delay host1 0")
}

pub fn wire_delay_over_rdma(pace: Pace) -> Outcome {
    let reading = Reading::from(RDMA);
    reading.trial(pace).inject(reading.path_fault("fabric", "pfc0"), "delay pfc0 100ms", "delay pfc0 0")
}

pub fn wire_delay_beside_a_storm(pace: Pace) -> Outcome {
    let reading = Reading::from(&format!("{NICS}; {TCP}"));
    let delayed = reading.path_fault("fabric", "host1");
    let mut trial = reading.trial(pace);
    sh("delay host1 100ms; storm pfc0 rx");
    trial.began(delayed);
    trial.began(Label::new("pfc_storm", "").blaming("port", "pfc0"));
    trial.finish_by(|| drop(sh("delay host1 0; calm pfc0 rx")))
}

/// Two targets behind one port.
pub fn shared_link_delay(pace: Pace) -> Outcome {
    let lab = Lab::with(&format!("{TCP}; target u $(null_disk b 10000000); connect tcp 1 u"));
    let paths = path_on(1);
    let _load = Fio::on_each(&lab.disks, "");
    for path in paths.lines() {
        wait_for_reads(path, 10);
    }
    let label = Label::new("fabric", &paths).blaming("port", "host1");
    Trial::start(pace, &lab.disks[0]).inject(label, "delay host1 100ms", "delay host1 0")
}

/// A lost segment costs 200 ms, which stands out in a short run only beside a quick disk.
pub fn packet_loss(pace: Pace) -> Outcome {
    // Loss is random, and a busy machine sends few packets a second, so the fault lasts for a count.
    const LOST_SEGMENTS: u64 = 30;
    let retransmitted =
        || -> u64 { sh("nstat -asz TcpRetransSegs | awk '/TcpRetransSegs/ { print $2 }'").parse().unwrap() };
    let reading =
        Reading::from("wire 1; target t $(null_disk a 1000000); connect tcp 1 t --keep-alive-tmo=60");
    let lossy = reading.path_fault("fabric_loss", "host1");
    let mut trial = reading.trial(pace);
    let before = retransmitted();
    sh("loss target1 15%");
    trial.began(lossy);
    wait_until("lost segments", || retransmitted() >= before + LOST_SEGMENTS);
    trial.finish_by(|| drop(sh("loss target1 0")))
}

pub fn packet_loss_over_rdma(pace: Pace) -> Outcome {
    let reading = Reading::from(RDMA);
    reading.trial(pace).inject(reading.path_fault("fabric_loss", "pfc0"), "loss pfc1 5%", "loss pfc1 0")
}

/// Few packets are lost. Most are sent again at once, so the fault lasts until six reads have waited for a timeout.
pub fn few_retransmits_over_rdma(pace: Pace) -> Outcome {
    let reading = Reading::from(RDMA);
    let lossy = reading.path_fault("fabric_loss", "pfc0");
    let mut trial = reading.trial(pace);
    sh("loss pfc1 2%");
    trial.began(lossy);
    wait_for_held_reads(&reading.path, SignedDuration::from_millis(300), SignedDuration::from_millis(2800));
    sh("loss pfc1 0");
    trial.ended();
    trial.finish()
}

pub fn slow_target_disk(pace: Pace) -> Outcome {
    let reading = Reading::from(MAPPED);
    reading.trial(pace).inject(
        reading.target_fault(),
        &remap("delay /dev/a 0 100"),
        &remap("delay /dev/a 0 0"),
    )
}

pub fn hung_target(pace: Pace) -> Outcome {
    let reading = Reading::from(MAPPED);
    let mut trial = reading.trial(pace);
    sh("dmsetup --noudevsync suspend --nolockfs dl");
    trial.began(reading.target_fault());
    trial.wait();
    sh("dmsetup --noudevsync resume dl");
    trial.ended();
    trial.finish()
}

/// Each takes 1.2 s at the target, and the reads do not notice.
pub fn slow_discards(pace: Pace) -> Outcome {
    let reading = Reading::from(&format!("{MAPPED}; {}", remap("delay /dev/a 0 0 /dev/a 0 1200")));
    let mut trial = reading.trial(pace);
    let discards = Fio::on_each(&reading.lab.disks, "--rw=randtrim --bs=1M --ioengine=psync");
    trial.wait_for_log("is stalled");
    trial.began(reading.target_fault());
    trial.finish_by(|| drop(discards))
}

pub fn io_errors(pace: Pace) -> Outcome {
    let reading = Reading::with_options(MAPPED, "--continue_on_error=all --rate_iops=50");
    reading.trial(pace).inject(
        Label::new("io_errors", &reading.path),
        &remap("error"),
        &remap("delay /dev/a 0 0"),
    )
}

fn drop_first_of_two_paths(pace: Pace, options: &str) -> Outcome {
    let reading = Reading::from(&format!("{TCP} {options}; wire 2; connect tcp 2 t"));
    let label = reading.path_fault("path_failover", "host1");
    let mut trial = reading.trial(pace);
    sh("drop_path 1 t");
    trial.began(label);
    trial.wait();
    trial.finish()
}

/// The controller is still trying to reconnect at the end.
pub fn dropped_path(pace: Pace) -> Outcome {
    drop_first_of_two_paths(pace, "")
}

/// The kernel gives up on the controller after 4 s, and redundancy stays lost.
pub fn deleted_path(pace: Pace) -> Outcome {
    drop_first_of_two_paths(pace, "--reconnect-delay=2 --ctrl-loss-tmo=4")
}

/// The only wire is dead for longer than the keep-alive, so the request is aborted and parked.
pub fn outage(pace: Pace) -> Outcome {
    let reading = Reading::from(&format!("{TCP} --keep-alive-tmo=3 --reconnect-delay=2"));
    let mut trial = reading.trial(pace);
    sh("loss host1 100%");
    trial.began(Label::new("path_failover", &reading.path));
    trial.wait_for_log("is down");
    trial.wait();
    sh("loss host1 0");
    wait_for_reads(&reading.path, 1);
    trial.ended();
    trial.finish()
}

/// About three times slower than the other path, which takes every second request.
pub fn always_slow_path(pace: Pace) -> Outcome {
    let reading = Reading::from(&format!(
        "{TCP}; wire 2; disk=$(connect tcp 2 t); delay host1 30ms
         echo round-robin > /sys/block/${{disk##*/}}/device/iopolicy"
    ));
    let mut trial = reading.trial(pace);
    trial.always(reading.path_fault("fabric", "host1"));
    trial.wait();
    trial.finish()
}
