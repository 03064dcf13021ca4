//! A real Prometheus scrapes the real daemon.

use nvmelag_tests::{
    Background, Daemon, Fio, Loop, ROOT, Scratch, Value, device, items, number, run, sh, wait_for,
};

struct Prometheus {
    address: String,
    _process: Background,
    _folder: Scratch,
}

impl Prometheus {
    fn scraping(daemon: &Daemon, options: &str) -> Self {
        let folder = Scratch::default();
        let config = format!(
            "global: {{scrape_interval: 1s, evaluation_interval: 1s}}\nrule_files: ['{ROOT}/deploy/prometheus/rules.yml']
scrape_configs: [{{job_name: nvmelag, static_configs: [{{targets: ['{}']}}]}}]",
            daemon.listen
        );
        let files = format!(
            "--config.file={} --storage.tsdb.path={folder}/data",
            folder.write("prometheus.yml", config)
        );
        let process =
            Background::start(format!("prometheus {files} --web.listen-address=127.0.0.1:0 {options}"));
        let address = process.wait_for_log("msg=\"Listening on\"").rsplit('=').next().unwrap().into();
        process.wait_for_log("Server is ready");
        Self { address, _process: process, _folder: folder }
    }

    #[track_caller]
    fn query(&self, query: &str) -> Vec<Value> {
        let answer =
            run(format!("curl -s http://{}/api/v1/query --data-urlencode 'query={query}'", self.address))
                .json();
        assert_eq!(answer["status"], "success", "{query}: {answer}");
        items(&answer["data"]["result"]).to_vec()
    }

    #[track_caller]
    fn value(&self, query: &str) -> f64 {
        wait_for(query, || self.query(query).pop())["value"][1].as_str().unwrap().parse().unwrap()
    }
}

#[test]
fn the_rules_pass_their_tests() {
    sh(format!(
        "cd {ROOT}/deploy/prometheus; promtool check rules rules.yml; promtool test rules rules.test.yml"
    ));
}

#[test]
fn every_query_of_the_dashboard_runs_and_names_metrics_that_exist() {
    let disk = Loop::new("");
    let (daemon, _load) = (
        Daemon::start(&format!("{}metrics.per_queue = true", disk.config())),
        Fio::start(&disk.path, &disk.name, "--rate_iops=500"),
    );
    let prometheus = Prometheus::scraping(&daemon, "");
    assert!(prometheus.value("device:nvmelag_io_duration_seconds:p99_5m") > 0.0);
    let read = |path: &str| std::fs::read_to_string(format!("{ROOT}/{path}")).unwrap();
    let (dashboard, manual): (Value, _) =
        (serde_json::from_str(&read("deploy/grafana/dashboard.json")).unwrap(), read("docs/metrics.md"));
    let targets =
        items(&dashboard["panels"]).iter().filter_map(|panel| panel["targets"].as_array()).flatten();
    let queries: Vec<&str> = targets.map(|target| target["expr"].as_str().unwrap()).collect();
    assert!(queries.len() > 20);
    for query in &queries {
        let filled = query
            .replace("$instance", &daemon.listen)
            .replace("$device", ".*")
            .replace("$__rate_interval", "1m");
        // This machine has no PFC NIC, NVMe target or RDMA device: those queries must only be valid.
        if ["_pfc_", "_target_", "_rdma_"].iter().any(|absent| query.contains(absent)) {
            prometheus.query(&filled);
        } else {
            prometheus.value(&filled);
        }
    }
    let all = queries.join(" ") + &read("deploy/prometheus/rules.yml");
    for name in all
        .split(|c: char| !c.is_alphanumeric() && !"_:".contains(c))
        .filter(|word| word.starts_with("nvmelag_"))
    {
        let family =
            ["_bucket", "_sum", "_count"].iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name);
        assert!(manual.contains(&format!("`{family}`")), "{name}");
    }
}

#[test]
fn native_histograms_give_the_percentiles_of_the_report() {
    let disk = Loop::new("");
    let daemon = Daemon::start(&disk.config());
    let prometheus = Prometheus::scraping(&daemon, "--enable-feature=native-histograms");
    nvmelag_tests::fio(&disk.path, "--rw=write --number_ios=5000");
    let series = "nvmelag_io_duration_seconds{op=\"write\"}";
    prometheus.value(&format!("histogram_count({series}) + on (device) nvmelag_io_unmeasured_total == 5000"));
    let report = daemon.ask("report --json").exits(0).json();
    for (quantile, key) in [(0.5, "p50_ns"), (0.95, "p95_ns")] {
        let reported = number(&device(&report, &disk.name)["ops"]["write"]["total"][key]) / 1e9;
        let scraped = prometheus.value(&format!("histogram_quantile({quantile}, {series})"));
        assert!((scraped / reported - 1.0).abs() < 0.1, "{scraped} against {reported}");
    }
}
