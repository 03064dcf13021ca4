//! What the kernel publishes about drives and links: ANA, timeouts, PCIe links and heat.

use nvmelag_tests::{
    Background, Daemon, Fio, Scratch, Tracer, Value, device, items, json, number, run, sh, wait_for,
    wait_until,
};

use crate::{Lab, path_on};

/// As in a container, where only the system call gives the kernel's log.
const WITHOUT_KMSG: &str =
    "unshare --mount bash -c 'mount --bind /dev/null /dev/kmsg; exec \"$@\"' - nvmelag";

fn logged(words: &str) -> f64 {
    sh("dmesg").matches(words).count() as f64
}

/// Has the guest's drive answer so slowly that the driver resets it. Gives the resets that the kernel logged.
pub fn time_out_the_local_drive() -> f64 {
    const RESET: &str = "timeout, reset controller";
    let before = logged(RESET);
    run(format!(
        "set +e; timeout=/sys/block/${{GUEST_DISK#/dev/}}/queue/io_timeout; echo 300 > $timeout
        qemu block_set_io_throttle n1 0 0 0 1 0 0
        read_slowly() {{
            fio --name=a --filename=$GUEST_DISK --direct=1 --ioengine=libaio --iodepth=3 --number_ios=3 >/dev/null
            (($(dmesg | grep -c '{RESET}') > {before}))
        }}
        wait_for read_slowly
        qemu block_set_io_throttle n1 0 0 0 0 0 0; echo 30000 > $timeout
        wait_for grep -q live /sys/class/nvme/nvme0/state"
    ));
    logged(RESET) - before
}

/// Turns the guest's drive's warning of heat on, until it is dropped.
pub struct HeatAlarm;

impl HeatAlarm {
    fn set(is_on: u8) -> String {
        format!(
            "qemu qom-set /machine/peripheral/nvme smart_critical_warning {}
            wait_for grep -q {is_on} /sys/class/nvme/nvme0/hwmon*/temp1_alarm",
            2 * is_on
        )
    }

    pub fn on() -> Self {
        sh(Self::set(1));
        Self
    }
}

impl Drop for HeatAlarm {
    fn drop(&mut self) {
        run(Self::set(0));
    }
}

pub fn has(list: &Value, key: &str, value: &str) -> bool {
    items(list).iter().any(|each| each[key] == value)
}

fn check(id: &str, subject: &str) -> Value {
    let audit = run("nvmelag check --json --skip tracing-stages").json();
    items(&audit["checks"])
        .iter()
        .find(|each| each["id"] == id && each["subject"] == subject)
        .unwrap()
        .clone()
}

#[test]
fn timeouts_resets_and_ana_states_are_those_that_the_kernel_tells() {
    let lab = Lab::with(
        "wire 1; target t $(gated_disks 1 8); connect tcp 1 t --reconnect-delay=1 --keep-alive-tmo=120",
    );
    let (disk, path) = (&lab.disks[0], path_on(1));
    let (namespace, controller) =
        (&disk["/dev/".len()..], sh(format!("basename $(realpath /sys/block/{path}/device)")));
    let daemon = Daemon::start_in(Scratch::default(), WITHOUT_KMSG, "");
    daemon.wait_for_metric("nvmelag_controller_timeout_resets_total{controller=\"nvme0\"}", |_| true);
    let mut tracer = Tracer::start("");
    let local_resets = time_out_the_local_drive();

    let before = logged("starting error recovery");
    sh(format!("echo 1000 > /sys/block/{path}/queue/io_timeout; close_gate"));
    let mut read = Background::start(format!("dd if={disk} of=/dev/null iflag=direct bs=4k count=1"));
    wait_until("the timeout", || logged("starting error recovery") > before);
    sh(format!("open_gate; echo 30000 > /sys/block/{path}/queue/io_timeout"));
    read.wait();
    let fabric_resets = logged("starting error recovery") - before;

    sh(format!(
        "echo non-optimized > $NVMET/ports/1/ana_groups/1/ana_state
        wait_for grep -q non-optimized /sys/block/{path}/ana_state"
    ));
    assert_eq!(check("optimized-path", namespace)["result"], "warning");
    daemon.wait_for_metric(
        &format!("nvmelag_degraded{{kind=\"no_optimized_path\",subject=\"{namespace}\"}}"),
        |_| true,
    );
    assert!(daemon.ask("status").stdout.contains("non-optimized"));
    tracer.wait_for_intervals(2);
    let report = tracer.stop();
    assert_eq!(device(&report, &path)["ana_state"], "non-optimized");
    assert!(has(&report["degraded"], "subject", namespace), "{:#}", report["degraded"]);
    assert!(has(&report["incidents"], "cause", "controller_reset"), "{:#}", report["incidents"]);
    for (name, resets) in [("nvme0", local_resets), (&controller, fabric_resets)] {
        let counters = &report["context"]["controllers"][name]["counters"];
        assert!(resets > 0.0 && number(&counters["timeout_resets"]) == resets, "{resets}: {counters}");
        let series = format!("nvmelag_controller_timeout_resets_total{{controller=\"{name}\"}}");
        daemon.wait_for_metric(&series, |count| count == resets);
    }
}

/// A drive in the guest's PCIe slot, until it is dropped.
struct Plugged;

impl Drop for Plugged {
    fn drop(&mut self) {
        run("qemu device_del plugged; wait_for test ! -e /sys/bus/pci/devices/0000:01:00.0");
    }
}

#[test]
fn a_drives_pcie_link_and_heat_alarm_are_read_without_cap_sys_admin() {
    let _plugged = Plugged;
    let lab = Lab::with(
        "qemu drive_add 0 if=none,id=plugged,driver=null-co,read-zeroes=on
        qemu device_add nvme,id=plugged,drive=plugged,serial=plugged,bus=spare
        disk() { d=$(echo /sys/bus/pci/devices/0000:01:00.0/nvme/*/nvme*n1); test -b \"/dev/${d##*/}\" && echo /dev/${d##*/}; }
        wait_for disk; ls /sys/bus/pci/devices/0000:01:00.0/nvme; echo $GUEST_DISK",
    );
    let [plugged, controller, hot] = &lab.disks[..] else { panic!("{:?}", lab.disks) };
    assert_eq!(check("pcie-link", controller)["result"], "ok");

    // An objective that no drive can meet gives an incident without a baseline.
    let (_alarm, _load, folder) =
        (HeatAlarm::on(), Fio::start(hot, hot, "--rate_iops=200"), Scratch::default());
    let config = folder.write("config.toml", "trace.p99_objective = '1us'");
    let report = wait_for("a trace that has read the alarm", || {
        let trace = format!("nvmelag --config {config} trace --json --duration 5s");
        let report = run(format!("setpriv --bounding-set=-sys_admin {trace}")).json();
        has(&report["degraded"], "kind", "heat_alarm").then_some(report)
    });
    let link = &device(&report, plugged)["pcie_link"];
    assert_eq!(link["current"], json!({"speed_mts": 2500, "width": 1}));
    assert_eq!(link["slot_max"], json!({"speed_mts": 16_000, "width": 32}));
    assert_eq!(report["context"]["controllers"][controller]["counters"]["pcie_correctable_errors"], 0);
    assert!(device(&report, hot)["pcie_link"].is_null() && !has(&report["degraded"], "kind", "pcie_link"));
}
