//! Drivers that come without BTF, as a vendor's often do.

use nvmelag_tests::{Background, Daemon, Scratch, Signal, Value, device, fio, items, sh, wait_for};

use crate::Lab;

/// Runs a command that sees the kernel's own BTF, and no module's.
const WITHOUT_MODULE_BTF: &str = r#"
    types=$(dirname "$0")/btf; mkdir "$types"; cp /sys/kernel/btf/vmlinux "$types"
    mount --bind "$types" /sys/kernel/btf && exec "$@""#;

#[test]
fn without_module_btf_all_that_needs_no_type_is_kept_and_the_rest_is_one_note() {
    let lab = Lab::with(
        "wire 1; soft_roce host1 target1; target r $(null_disk a 0); connect rdma 1 r --keep-alive-tmo=600 -i 1",
    );
    let folder = Scratch::default();
    let program = format!("unshare --mount sh {} nvmelag", folder.write("wrapper", WITHOUT_MODULE_BTF));
    let daemon = Daemon::start_in(folder, &program, crate::FULL);
    let witness = fio(&lab.disks[0], "--number_ios=50");
    let report: Value = wait_for("the reads", || {
        let report = daemon.ask("report --json");
        let report = (report.code == Some(0)).then(|| report.json())?;
        (device(&report, &lab.disks[0])["total"]["count"] == witness["read"]["total_ios"]).then_some(report)
    });
    let path = device(&report, &lab.disks[0]);
    assert_eq!(path["stages"]["driver"]["count"], 50, "{path:#}");
    // The kernel has types of the same names, which must not be taken for the drivers'.
    assert!(path["wire_round_trip"].is_null() && items(&report["rdma"]).is_empty(), "{report:#}");
    assert!(items(&report["targets"]).is_empty(), "{report:#}");

    let notes: Vec<_> =
        items(&report["notes"]).iter().filter(|note| note.to_string().contains("BTF")).collect();
    assert!(
        notes.len() == 1 && notes[0].to_string().contains("ib_core, nvme_core, nvme_rdma, nvmet"),
        "{notes:?}"
    );
    assert_eq!(daemon.process.stderr().matches("BTF").count(), 1);
    // The rules' own test shows that this source fires no alert.
    let metrics = daemon.metrics();
    let is_down = |line: &&str| line.starts_with("nvmelag_source_up") && line.ends_with(" 0");
    assert_eq!(
        metrics.lines().filter(is_down).collect::<Vec<_>>(),
        ["nvmelag_source_up{source=\"module_btf\"} 0"]
    );
    assert!(!metrics.contains("admin_commands") && !report["context"].to_string().contains("admin_commands"));
    assert!(metrics.contains("nvmelag_source_up{source=\"rdma_cm\"} 1"));
}

#[test]
fn without_a_transports_btf_a_write_that_waits_for_its_data_is_no_stall_of_the_target() {
    let lab = Lab::with("wire 1; target t $(null_disk a 0); connect tcp 1 t --keep-alive-tmo=600 -i 1");
    let folder = Scratch::default();
    let wrapper = WITHOUT_MODULE_BTF.replace("btf/vmlinux", "btf/{vmlinux,nvmet,nvme_core,configfs}");
    let mut tracer = Background::start(format!(
        "unshare --mount bash {} nvmelag trace --json",
        folder.write("wrapper", wrapper)
    ));
    tracer.wait_for_log("nvmelag: tracing");
    fio(&lab.disks[0], "--number_ios=1");
    sh("hold target1");
    let mut write =
        Background::start(format!("dd if=/dev/zero of={} oflag=direct bs=64k count=1", lab.disks[0]));
    // The initiator's side of the same write.
    tracer.wait_for_log("is stalled");
    let report = tracer.stop(Signal::INT).json();
    sh("release target1");
    write.wait();
    assert!(items(&report["events"]).iter().all(|event| event["device"] != "t"), "{:#}", report["events"]);
    assert!(report["targets"][0]["oldest_inflight_ns"].as_u64().unwrap_or(0) < 1_000_000_000, "{report:#}");
    assert!(report["notes"].to_string().contains("before tracing began"), "{:#}", report["notes"]);
}
