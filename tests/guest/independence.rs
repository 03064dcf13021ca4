//! The storm watchdog goes on when a disk, the tracer or a receiver has stopped.

use nvmelag_tests::{Background, Daemon, Scratch, Value, metric, run, sh, wait_for, wait_until};

use crate::{Lab, NO_TRACE, pfc_is_on};

const NICS: &str = "pfc_nics; ip link set pfc0 up; ip link set pfc1 up";
const QUARANTINE: &str = "quarantine = { mode = 'on', priorities = [3], hold = '1h' }\n";

/// A file system whose disk can stop answering.
struct Volume {
    path: String,
}

impl Volume {
    /// `files` are copied onto it, and nothing of it is left in the page cache.
    fn mount(path: String, files: &str) -> Self {
        sh(format!(
            "modprobe dm-mod; disk=$(null_disk volume 0 irqmode=0 memory_backed=1)
             dmsetup --noudevsync create volume --table \"0 262144 linear $disk 0\"
             mkdir {path}; for file in {files}; do cp $file {path}; done
             mkfs.ext4 -q -O ^has_journal -d {path} /dev/dm-0; mount /dev/dm-0 {path}"
        ));
        Self { path }
    }

    fn stall() {
        sh("dmsetup --noudevsync suspend --nolockfs volume");
    }

    fn resume() {
        run("dmsetup --noudevsync resume volume");
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        Self::resume();
        run(format!("umount --lazy {}", self.path));
    }
}

/// A storm is told, quarantined and released, and probes of the daemon's health pass meanwhile.
fn assert_handles_a_storm(daemon: &mut Daemon) {
    sh("storm pfc0 tx");
    assert_eq!(daemon.next("storm_started")["role"], "source");
    daemon.next("quarantine_applied");
    assert!(!pfc_is_on());
    assert!(daemon.http("GET /healthz").starts_with("HTTP/1.1 200"));
    sh("calm pfc0 tx");
    daemon.ask("release").exits(0);
    assert_eq!(daemon.next("quarantine_released")["reason"], "operator");
    assert!(pfc_is_on());
}

#[test]
fn its_binary_and_a_hook_are_on_a_disk_that_stalls_after_memory_pressure() {
    let _lab = Lab::with(NICS);
    let folder = Scratch::default();
    let volume = Volume::mount(format!("{folder}/volume"), "$(command -v nvmelag) /bin/true");
    let groups = format!("{folder}/groups");
    sh(format!(
        "mkdir {groups}; mount -t cgroup2 none {groups}
         echo +memory > {groups}/cgroup.subtree_control; mkdir -p {groups}/pressed"
    ));
    let program =
        format!("sh -c 'echo $$ > {groups}/pressed/cgroup.procs; exec {}/nvmelag \"$@\"' sh", volume.path);
    let hooks = format!(
        "hook = [{{ command = ['{}/true'], events = ['storm_started'] }},
                 {{ command = ['echo', 'the other hook ran'], events = ['storm_started'] }}]",
        volume.path
    );
    let mut daemon =
        Daemon::start_in(Scratch::default(), &program, &format!("{NO_TRACE}{QUARANTINE}{hooks}"));
    // It fails once all that can be evicted has been.
    sh(format!("! echo 1G > {groups}/pressed/memory.reclaim; umount {groups}"));
    Volume::stall();
    assert_handles_a_storm(&mut daemon);
    daemon.process.wait_for_log("the other hook ran");
    let stalled_hook = "nvmelag_deliveries_total{receiver=\"hook:0\",outcome=\"delivered\"}";
    assert_eq!(metric(&daemon.metrics(), stalled_hook), Some(0.0));
    Volume::resume();
}

#[test]
fn its_state_dir_is_stalled_from_the_start() {
    let _lab = Lab::with(NICS);
    let folder = Scratch::default();
    let volume = Volume::mount(format!("{folder}/volume"), "");
    let own = Scratch::default();
    sh(format!("ln -s {}/state {own}/state", volume.path));
    Volume::stall();
    let mut daemon = Daemon::start_in(own, "nvmelag", &format!("{NO_TRACE}{QUARANTINE}"));
    let sources = wait_for("state_dir to be missed", || {
        let sources = daemon.ask("status --json").exits(0).json()["sources"].clone();
        sources["state"].is_string().then_some(sources)
    });
    assert!(sources["recorder"].as_str().unwrap().contains("does not answer"), "{sources}");
    assert_handles_a_storm(&mut daemon);
    Volume::resume();
}

#[test]
fn the_tracer_hangs_from_the_start_on_a_queue_attribute() {
    let _lab = Lab::with(NICS);
    let folder = Scratch::default();
    // Only the daemon sees the pipe, whose opening blocks as the attribute does behind a frozen queue.
    let program = format!(
        "unshare --mount sh -ec 'mkfifo {folder}/pipe
         mount --bind {folder}/pipe /sys/block/nvme0n1/queue/scheduler; exec nvmelag \"$@\"' sh"
    );
    let mut daemon = Daemon::start_in(folder, &program, QUARANTINE);
    assert!(daemon.events()[0]["message"].as_str().unwrap().contains("It lacks block"));
    sh("storm pfc0 tx");
    daemon.next("storm_started");
    assert!(daemon.http("GET /readyz").starts_with("HTTP/1.1 200"));
    assert_eq!(metric(&daemon.metrics(), "nvmelag_source_up{source=\"block\"}"), Some(0.0));
}

/// Holds every priority of both ports paused by the switch, or no longer.
fn set_victims(paused: bool) {
    let (frames, micros) = if paused { (7450, 1_000_000) } else { (0, 0) };
    let rates: Vec<String> = (0..8)
        .map(|priority| format!("rx_prio{priority}_pause {frames} rx_prio{priority}_pause_duration {micros}"))
        .collect();
    for port in ["pfc0", "pfc1"] {
        std::fs::write(format!("/sys/class/net/{port}/fake/rate"), rates.join(" ")).unwrap();
    }
}

/// Parsing hundreds of lines at each look would take most of a guest's time.
fn count(daemon: &Daemon, kind: &str) -> usize {
    let field = format!("\"event\":\"{kind}\"");
    daemon.process.stdout().iter().filter(|line| line.contains(&field)).count()
}

#[test]
fn the_source_passes_hundreds_of_victims_that_wait_for_a_slow_hook() {
    const VICTIMS_AT_ONCE: usize = 16;
    let _lab =
        Lab::with(&format!("{NICS}; for port in pfc0 pfc1; do dcb pfc set dev $port prio-pfc all:on; done"));
    let folder = Scratch::default();
    let gate = Background::start(format!("flock {folder}/gate sh -c 'echo closed >&2; exec sleep 1h'"));
    gate.wait_for_log("closed");
    let daemon = Daemon::start(&format!(
        "{NO_TRACE}watchdog.restore = '500ms'
         [[hook]]
         command = ['flock', '{folder}/gate', 'sh', '-c', 'cat >> {folder}/heard']
         events = ['storm_started', 'storm_ended']
         timeout = '10m'"
    ));
    let mut victims = 0;
    while !daemon.process.stderr().contains("hook:0 could not keep up") {
        assert!(victims < 400, "the queue has no bound, or its drops are not logged");
        victims += VICTIMS_AT_ONCE;
        set_victims(true);
        wait_until("the victims", || count(&daemon, "storm_started") >= victims);
        set_victims(false);
        wait_until("their ends", || count(&daemon, "storm_ended") >= victims);
    }
    assert!(2 * victims >= 288);
    assert!(daemon.ask("test-event").exits(2).stdout.contains("dropped"));
    let status = daemon.ask("status --json").json();
    assert!(status["sources"]["events"].as_str().unwrap().contains("hook:0"));
    daemon.wait_for_metric("nvmelag_deliveries_total{receiver=\"hook:0\",outcome=\"dropped\"}", |n| n > 0.0);

    // The test event is a `storm_started` too.
    wait_until("the test event", || count(&daemon, "storm_started") == victims + 1);
    sh("storm pfc0 tx");
    wait_until("the source", || count(&daemon, "storm_started") > victims + 1);
    sh("calm pfc0 tx");
    wait_until("its end", || count(&daemon, "storm_ended") > victims);
    drop(gate);
    wait_until("the hook to run", || folder.read("heard").matches('\n').count() >= 3);
    // The first is the victim that the hook was already running for.
    let heard: Vec<Value> =
        folder.read("heard").lines().take(3).map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(heard[1]["role"] == "source" && heard[1]["event"] == "storm_started", "{heard:#?}");
    assert!(heard[2]["id"] == heard[1]["id"] && heard[2]["event"] == "storm_ended", "{heard:#?}");
}
