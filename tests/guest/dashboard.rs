//! The dashboard, on a host that has something for every panel.

use nvmelag_tests::{Daemon, Fio, Prometheus, ROOT, Value, items, sh};

use crate::{Lab, path_on};

/// The objective cannot be met, so that there is an incident.
const CONFIG: &str =
    "metrics = { per_queue = true, cgroups = 5 }\ntrace = { p99_objective = '1us', detail = 'full' }";
/// Soft-RoCE has no congestion control, so queries of these are only shown to be valid.
/// Nor does a light load show a disk's maximum.
const NOT_IN_THE_LAB: [&str; 3] = ["nvmelag_rdma_ecn_", "nvmelag_rdma_cnp_", "nvmelag_device_utilization_"];

#[test]
fn every_query_of_the_dashboard_finds_data_in_a_real_prometheus() {
    let lab = Lab::with(
        "pfc_nics; wire 1 pfc0 pfc1; soft_roce pfc0 pfc1; target r $(null_disk a 0); connect rdma 1 r --keep-alive-tmo=120",
    );
    let (daemon, _load) = (Daemon::start(CONFIG), Fio::start(&lab.disks[0], &path_on(1), "--rate_iops=30"));
    sh("pfc_rate pfc0 rx_prio3_pause_duration 50000");
    let prometheus = Prometheus::scraping(&daemon, "");
    assert!(prometheus.value("device:nvmelag_io_duration_seconds:p99_5m") > 0.0);
    let dashboard = std::fs::read_to_string(format!("{ROOT}/deploy/grafana/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let targets =
        items(&dashboard["panels"]).iter().filter_map(|panel| panel["targets"].as_array()).flatten();
    let queries: Vec<&str> = targets.map(|target| target["expr"].as_str().unwrap()).collect();
    assert!(queries.len() > 20);
    let path = path_on(1);
    for query in queries {
        let mut filled = query
            .replace("$cluster", ".*")
            .replace("$instance", &daemon.listen)
            .replace("$device", &path)
            .replace("$__rate_interval", "1m");
        if NOT_IN_THE_LAB.iter().any(|name| query.contains(name)) {
            filled += " or vector(0)";
        }
        assert!(prometheus.value(&filled).is_finite(), "{query}");
    }
}
