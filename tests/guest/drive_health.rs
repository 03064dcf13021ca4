//! The admin commands that nvmelag sends, as the kernel's own tracepoint counts them.

use nvmelag_tests::{Daemon, Fio, Scratch, Signal, Tracer, number, run, sh, wait_until};

use crate::Lab;

const TRACING: &str = "/sys/kernel/tracing";

/// Counts the admin commands from its start on.
struct AdminCommands;

impl AdminCommands {
    fn count_from_now() -> Self {
        sh(format!(
            "cd {TRACING}; echo > trace; cd events/nvme/nvme_setup_cmd; echo 'qid == 0' > filter; echo 1 > enable"
        ));
        Self
    }

    #[expect(clippy::unused_self, reason = "the count holds only while the tracepoint is on")]
    fn count(&self) -> usize {
        std::fs::read_to_string(format!("{TRACING}/trace")).unwrap().matches("nvme_setup_cmd:").count()
    }
}

impl Drop for AdminCommands {
    fn drop(&mut self) {
        run(format!("cd {TRACING}/events/nvme/nvme_setup_cmd; echo 0 > enable; echo 0 > filter"));
    }
}

#[test]
fn a_drive_is_read_once_for_an_incident_and_never_if_that_is_turned_off() {
    let lab = Lab::with("echo $GUEST_DISK");
    let (disk, folder) = (&lab.disks[0], Scratch::default());
    let commands = AdminCommands::count_from_now();
    run("nvmelag check");
    let mut tracer = Tracer::start("");
    tracer.wait_for_intervals(2);
    tracer.stop();
    assert_eq!(commands.count(), 0);

    // An objective that no drive can meet gives an incident without a baseline.
    let _load = Fio::start(disk, disk, "--rate_iops=200");
    let config = "trace.p99_objective = '1us'\n";
    let mut silent = Daemon::start(&format!("{config}trace.drive_health = false"));
    silent.next("latency_spike");
    let listing = silent.ask(&format!("bundle -o {folder}/bundle --duration 100ms")).exits(0).stdout;
    assert!(listing.contains("trace.drive_health is false"), "{listing}");
    silent.process.stop(Signal::TERM);
    assert_eq!(commands.count(), 0);

    let mut tracer = Tracer::start(&format!("--config {}", folder.write("config.toml", config)));
    wait_until("a read", || commands.count() > 0);
    tracer.wait_for_intervals(3);
    let report = tracer.stop();
    let drive = &report["context"]["controllers"]["nvme0"];
    assert_eq!([&drive["counters"]["health_reads"], &drive["temperature_celsius"]].map(number), [1.0, 50.0]);
    // The SMART log, and an OCP log that this drive turns out to lack.
    assert_eq!(commands.count(), 2);
}

/// Without `CAP_SYS_ADMIN` or the unit that has it, as in the DaemonSet, the temperature comes from hwmon.
#[test]
fn the_daemon_reads_an_idle_drive_once_at_its_start() {
    let _lab = Lab::with("");
    let commands = AdminCommands::count_from_now();
    let mut daemon =
        Daemon::start_in(Scratch::default(), "setpriv --bounding-set=-sys_admin nvmelag", crate::NO_TRACE);
    daemon.wait_for_metric("nvmelag_controller_temperature_celsius", |celsius| celsius == 50.0);
    daemon.process.stop(Signal::TERM).exits(0);
    assert_eq!(commands.count(), 1);
}
