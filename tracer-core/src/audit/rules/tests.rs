//! A host on which every rule passes, and one change for each rule that makes it fail.

use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::*;
use crate::settings::Expect;
use crate::testing::pcie_link;

pub const EXPECT: &str = r#"
[[expect]]
interfaces = ["bond0"]
priorities = [3]
dscp = [26]
mtu = 9000
switch = { k_min = "150KB", k_max = "1500KB", xoff = "2MB", headroom = "120KB", cable_metres = 100 }
"#;

fn healthy() -> Value {
    let interrupts = json!({"numa_node": 0, "local_cpus": [0, 1], "lines": [
        {"number": 40, "cpus": [0], "count": 900, "queue_cpus": [0, 2]},
        {"number": 41, "cpus": [1], "count": 50, "queue_cpus": [1]},
        {"number": 42, "cpus": [0], "count": 50},
    ]});
    let path = |name, controller| {
        let device = json!({"name": name, "namespace": "nvme1n1", "controller": controller, "transport": "rdma", "scheduler": "none", "hardware_queues": 4, "ports": [], "ana_state": "optimized",
            "power_saving": {"has_apst": true, "apst_max_latency_ns": 100_000_000, "runtime_suspend": false}});
        json!({"device": device, "unusable": null, "tags": 127, "subsystem": "nvme-subsys1", "io_policy": "round-robin", "is_optimized": true, "ctrl_loss_tmo": -1})
    };
    let busy = [0, 0, 0, 5_000_000_000_u64, 0, 0, 0, 0];
    let port = json!({
        "driver": {"name": "mlx5_core"}, "speed_mbps": 100_000, "mtu": 9000, "pfc": [3], "peer_pfc": [3], "global_pause": false,
        "dcbx_owner": "host", "dscp_map": [[26, 3]], "stall_timeout_ns": 100_000_000, "uppers": ["bond0"], "is_tagged": false,
        "ets": {"class_of_priority": [0, 0, 0, 1, 0, 0, 0, 0], "algorithm": [2, 2, 0, 0, 0, 0, 0, 0], "bandwidth": [30, 70, 0, 0, 0, 0, 0, 0]},
        "buffers": {"buffer_of_priority": [0, 0, 0, 1, 0, 0, 0, 0], "bytes": [200_000, 150_000, 0, 0, 0, 0, 0, 0]},
        "roce": {"device": "mlx5_0", "port": "1", "has_v2": true, "prefers_v2": true, "tos": 106, "dcqcn_priorities": [3]},
        "window": {
            "length_ns": 1_000_000_000, "rdma_counters": {"ecn_marked": 500, "cnp_sent": 90}, "paused_ns": 60_000, "rx_bytes": busy,
            "tx_bytes": vec![0; 8], "discards": [7, 0, 0, 0, 0, 0, 0, 0], "rdma_bytes": 5_000_000_000_u64, "storage_bytes": 4_800_000_000_u64,
        },
        "interrupts": interrupts, "details": {},
    });
    json!({
        "cpus": [0, 1, 2, 3], "cpu_governors": ["performance"], "ports": {"eth0": port}, "drives": {"nvme1": interrupts},
        "pcie": {"eth0": {"link": pcie_link((8000, 16), (16_000, 16), (8000, 16)), "errors": {"pcie_correctable_errors": 500, "pcie_uncorrectable_errors": 0}}},
        "fc_hosts": {"host3": {"crc_errors": 2, "symbol_errors": 90_000}}, "uptime_ns": 86_400_000_000_000_u64,
        "paths": [path("nvme1c1n1", "nvme1"), path("nvme1c2n1", "nvme2")],
        "volumes": [{"name": "dm-2", "state": "active", "data_used_ratio": 0.5, "metadata_used_ratio": 0.1}],
        "job_groups": [{"cgroup": "/system.slice/slurmstepd.scope", "has_io": true, "has_memory": true}],
        "tracing": {"has_btf": true, "missing_capabilities": [], "lockdown": "none", "sources": {"block": null}},
    })
}

/// Each change is a JSON pointer, relative to the port unless it begins with a slash.
pub fn host(changes: &[(&str, Value)]) -> Host {
    let mut host = healthy();
    for (pointer, value) in changes {
        let pointer =
            if pointer.starts_with('/') { (*pointer).to_owned() } else { format!("/ports/eth0/{pointer}") };
        *host.pointer_mut(&pointer).unwrap() = value.clone();
    }
    serde_json::from_value(host).unwrap()
}

pub fn expects(text: &str) -> Vec<Expect> {
    let mut tables: std::collections::BTreeMap<String, Vec<Expect>> = toml::from_str(text).unwrap();
    tables.remove("expect").unwrap_or_default()
}

pub fn checks(changes: &[(&str, Value)], expect: &str) -> Vec<Check> {
    judge(host(changes), &expects(expect)).checks
}

pub fn worst(checks: &[Check], id: CheckId) -> &Check {
    checks.iter().filter(|check| check.id == id).max_by_key(|check| check.result).unwrap()
}

#[test]
fn a_healthy_host_passes_every_rule() {
    let checks = checks(&[], EXPECT);
    for id in CheckId::iter().filter(|&id| id != CheckId::Fleet) {
        assert_eq!(worst(&checks, id).result, Verdict::Ok, "{:?}", worst(&checks, id));
    }
}

/// A rule, its verdict after some changes, and a part of its fix.
type Fault = (CheckId, Verdict, Vec<(&'static str, Value)>, &'static str);

#[rustfmt::skip]
fn faults() -> Vec<Fault> {
    use CheckId as Id;
    use Verdict::{Failure, Warning};
    vec![
        (Id::PfcPriority, Failure, vec![("pfc", json!([4]))], "dcb pfc set dev eth0 prio-pfc all:off 3:on"),
        (Id::PfcPriority, Warning, vec![("pfc", json!([3, 4]))], "dcb pfc set dev eth0 prio-pfc all:off 3:on"),
        (Id::PfcPriority, Failure, vec![("window/rx_bytes/3", json!(0)), ("window/rx_bytes/0", json!(5_000_000_000_u64)), ("roce/tos", json!(0))], "echo 106 >"),
        (Id::RoceTos, Failure, vec![("roce/tos", json!(0))], "echo 106 > /sys/kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_tos"),
        (Id::DscpMap, Failure, vec![("dscp_map", json!([[26, 5]]))], "dcb app del dev eth0 dscp-prio 26:5; dcb app add dev eth0 dscp-prio 26:3"),
        (Id::Trust, Failure, vec![("dscp_map", json!([]))], "dcb app replace dev eth0 dscp-prio 26:3"),
        (Id::GlobalPause, Failure, vec![("global_pause", json!(true))], "ethtool -A eth0 rx off tx off"),
        (Id::EtsBandwidth, Failure, vec![("ets/bandwidth", json!([100, 0, 0, 0, 0, 0, 0, 0]))], "tc-bw 0:50 1:50 2:0"),
        (Id::ReceiveBuffer, Failure, vec![("buffers/bytes/1", json!(0))], "buffer-size 0:99968 1:99968 2:0"),
        (Id::DcbxOwner, Warning, vec![("dcbx_owner", json!("firmware"))], "dcb dcbx set dev eth0 host ieee"),
        (Id::PeerPfc, Failure, vec![("peer_pfc", json!([4]))], ""),
        (Id::RoceVersion, Failure, vec![("roce/prefers_v2", json!(false))], "echo 'RoCE v2' >"),
        (Id::Mtu, Failure, vec![("mtu", json!(1500))], "ip link set dev eth0 mtu 9000"),
        (Id::StallTimeout, Warning, vec![("stall_timeout_ns", json!(0))], "pfc-prevention-tout 100"),
        (Id::Dcqcn, Failure, vec![("roce/dcqcn_priorities", json!([0]))], "/sys/class/net/eth0/ecn/roce_rp/enable/3"),
        (Id::EcnLate, Warning, vec![("window/paused_ns", json!(50_000_000)), ("window/rdma_counters/ecn_marked", json!(0))], ""),
        (Id::EcnEarly, Warning, vec![("window/rx_bytes/3", json!(500_000_000))], ""),
        (Id::EcnWithoutCnp, Warning, vec![("window/rdma_counters/cnp_sent", json!(0))], ""),
        (Id::LosslessDiscards, Failure, vec![("window/discards/3", json!(1))], ""),
        (Id::SharedPriority, Warning, vec![("window/storage_bytes", json!(900_000_000))], ""),
        (Id::SwitchThresholds, Warning, vec![("speed_mbps", json!(400_000))], ""),
        (Id::SwitchHeadroom, Warning, vec![("speed_mbps", json!(200_000))], ""),
        (Id::SwitchHeadroom, Failure, vec![("speed_mbps", json!(400_000))], ""),
        (Id::ExpectedInterface, Warning, vec![("uppers", json!([]))], ""),
        (Id::IrqNuma, Warning, vec![("interrupts/lines/0/cpus", json!([3]))], "for p in 40:0 41:1 42:0; do"),
        (Id::IrqSpread, Warning, vec![("interrupts/lines/1/cpus", json!([0]))], "for p in 40:0 41:1 42:0; do"),
        (Id::IrqQueueCpus, Warning, vec![("/drives/nvme1/lines/0/cpus", json!([1]))], ""),
        (Id::PcieLink, Warning, vec![("/pcie/eth0/link/current/width", json!(8))], ""),
        (Id::PcieLink, Warning, vec![("/pcie/eth0/link/port_speed_mbps", json!(200_000))], ""),
        (Id::PcieLink, Warning, vec![("/pcie/eth0/link/current/speed_mts", json!(2500)), ("/pcie/eth0/link/under_load", json!(true))], ""),
        (Id::PcieLink, Verdict::Unknown, vec![("/pcie/eth0/link/current/speed_mts", json!(2500))], ""),
        (Id::PcieErrors, Warning, vec![("/pcie/eth0/errors/pcie_correctable_errors", json!(5000))], ""),
        (Id::PcieErrors, Warning, vec![("/pcie/eth0/errors/pcie_uncorrectable_errors", json!(1))], ""),
        (Id::PowerSaving, Warning, vec![("/paths/0/device/power_saving/apst_max_latency_ns", Value::Null)], "echo 0 > /sys/class/nvme/nvme1/power/pm_qos_latency_tolerance_us"),
        (Id::PowerSaving, Warning, vec![("/paths/0/device/power_saving/runtime_suspend", json!(true))], "echo on > /sys/class/nvme/nvme1/device/power/control"),
        (Id::FcErrors, Warning, vec![("/fc_hosts/host3/crc_errors", json!(700))], ""),
        (Id::OptimizedPath, Warning, vec![("/paths/0/is_optimized", json!(false)), ("/paths/1/is_optimized", json!(false))], ""),
        (Id::OptimizedPath, Warning, vec![("/paths/0/is_optimized", json!(false)), ("/paths/1/unusable", json!({"controller": "connecting"}))], ""),
        (Id::OptimizedPath, Verdict::Ok, vec![("/paths/0/is_optimized", json!(false))], ""),
        (Id::QueueCount, Warning, vec![("/paths/0/device/hardware_queues", json!(1))], ""),
        (Id::QueueDepth, Warning, vec![("/paths/0/tags", json!(15))], ""),
        (Id::Scheduler, Warning, vec![("/paths/0/device/scheduler", json!("bfq"))], "echo none > /sys/block/nvme1c1n1/queue/scheduler"),
        (Id::CpuGovernor, Warning, vec![("/cpu_governors", json!(["powersave"]))], "echo performance"),
        (Id::MultipathPolicy, Warning, vec![("/paths/0/io_policy", json!("numa"))], "nvme-subsys1/iopolicy"),
        (Id::DeadPaths, Warning, vec![("/paths/0/unusable", json!({"controller": "connecting"}))], ""),
        (Id::DeadPaths, Failure, vec![("/paths/0/unusable", json!({"ana": "change"})), ("/paths/1/unusable", json!({"ana": "change"}))], ""),
        (Id::CtrlLossTmo, Warning, vec![("/paths/1/ctrl_loss_tmo", json!(600))], "echo -1 > /sys/class/nvme/nvme2/ctrl_loss_tmo"),
        (Id::VolumeState, Warning, vec![("/volumes/0/state", json!("degraded"))], ""),
        (Id::ThinPoolSpace, Warning, vec![("/volumes/0/data_used_ratio", json!(0.9))], ""),
        (Id::IoController, Warning, vec![("/job_groups/0/has_io", json!(false))], ""),
        (Id::TracingBtf, Warning, vec![("/tracing/has_btf", json!(false))], ""),
        (Id::TracingCapabilities, Warning, vec![("/tracing/missing_capabilities", json!(["CAP_BPF"]))], ""),
        (Id::TracingLockdown, Warning, vec![("/tracing/lockdown", json!("confidentiality"))], ""),
        (Id::TracingStages, Warning, vec![("/tracing/sources/block", json!("refused"))], ""),
    ]
}

#[test]
fn every_rule_fails_on_its_fault_and_gives_its_fix() {
    assert!(CheckId::iter().all(|id| id == CheckId::Fleet || faults().iter().any(|fault| fault.0 == id)));
    for (id, expected, changes, fix) in faults() {
        let checks = checks(&changes, EXPECT);
        let check = worst(&checks, id);
        assert_eq!(check.result, expected, "{check:?}");
        assert!(
            check.fix.as_ref().map_or(fix.is_empty(), |given| !fix.is_empty() && given.contains(fix)),
            "{check:?}"
        );
    }
}

#[test]
fn an_unreadable_input_makes_only_its_own_checks_unknown() {
    for (pointer, expected) in [
        ("ets", CheckId::EtsBandwidth),
        ("roce/tos", CheckId::RoceTos),
        ("/tracing/lockdown", CheckId::TracingLockdown),
    ] {
        let others =
            checks(&[(pointer, Value::Null)], EXPECT).into_iter().filter(|check| check.result != Verdict::Ok);
        assert_eq!(
            others.map(|check| (check.id, check.result)).collect::<Vec<_>>(),
            [(expected, Verdict::Unknown)]
        );
    }
}

#[test]
fn without_expectations_the_chain_from_tos_to_pfc_is_followed() {
    let result = |changes: &[(&str, Value)], id| worst(&checks(changes, ""), id).result;
    assert!(checks(&[], "").iter().all(|check| check.result == Verdict::Ok));
    for (tos, elsewhere) in [(160, Verdict::Failure), (98, Verdict::Ok)] {
        let changes = [("roce/tos", json!(tos)), ("driver/name", json!("ice"))];
        assert_eq!(
            result(&changes, CheckId::RoceTos),
            elsewhere,
            "a code point with no entry goes by its top bits"
        );
        assert_eq!(
            result(&changes[..1], CheckId::RoceTos),
            Verdict::Unknown,
            "mlx5 keeps a map that cannot be read"
        );
    }
    assert_eq!(result(&[("dscp_map", json!([])), ("is_tagged", json!(true))], CheckId::Trust), Verdict::Ok);
    assert_eq!(result(&[("/ports", json!({}))], CheckId::PfcPriority), Verdict::Ok);
}

#[test]
fn thresholds_out_of_order_fail_and_mellanox_gets_its_own_command() {
    let checks = checks(&[("pfc", json!([]))], &EXPECT.replace("2MB", "1MB"));
    assert_eq!(worst(&checks, CheckId::SwitchThresholds).result, Verdict::Failure);
    assert_eq!(
        worst(&checks, CheckId::PfcPriority).vendor_fix.as_deref(),
        Some("mlnx_qos -i eth0 --pfc 0,0,0,1,0,0,0,0")
    );
}

#[test]
fn a_lone_fabric_path_is_judged_by_what_can_be_known() {
    let only = |index: usize| [("/paths", json!([healthy()["paths"][index]]))];
    let result =
        |changes: &[(&str, Value)], expect| worst(&checks(changes, expect), CheckId::DeadPaths).result;
    assert_eq!(result(&only(0), ""), Verdict::Unknown);
    assert_eq!(result(&only(1), ""), Verdict::Warning, "the subsystem's first controller has gone");
    assert_eq!(result(&only(1), "[[expect]]\npaths = 1"), Verdict::Ok);
    assert_eq!(result(&only(0), "[[expect]]\npaths = 2"), Verdict::Failure);
    assert_eq!(result(&[("/paths/1/device/namespace", json!("nvme1n2"))], ""), Verdict::Warning);
}

#[test]
fn expect_paths_counts_a_standby_and_leaves_local_drives_alone() {
    let result = |changes: &[(&str, Value)], id| worst(&checks(changes, "[[expect]]\npaths = 2"), id).result;
    assert_eq!(
        result(&[("/paths/1/unusable", json!({"ana": "inaccessible"}))], CheckId::DeadPaths),
        Verdict::Ok
    );
    let down = [("/paths/1/unusable", json!({"controller": "connecting"}))];
    assert_eq!(result(&down, CheckId::DeadPaths), Verdict::Failure);
    let local = [("/paths", json!([healthy()["paths"][0]])), ("/paths/0/device/transport", json!("pcie"))];
    assert_eq!(result(&local, CheckId::DeadPaths), Verdict::Ok);
    assert_eq!(result(&[("/ports", json!({}))], CheckId::ExpectedInterface), Verdict::Ok);
}

#[test]
fn the_manual_lists_every_check() {
    let manual = crate::testing::project_file("docs/reference/checks.md");
    assert!(CheckId::iter().all(|id| manual.contains(&format!("| `{id}` |"))));
}

#[test]
fn no_remote_interrupt_is_0_percent_without_a_sign() {
    let checks = checks(&[], EXPECT);
    let message = &checks.iter().find(|check| check.id == CheckId::IrqNuma).unwrap().message;
    assert!(message.starts_with("0% of its interrupts"), "{message}");
}
