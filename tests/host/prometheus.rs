//! A real Prometheus or VictoriaMetrics scrapes the real daemon.

use nvmelag_tests::{
    Daemon, Fio, Loop, Prometheus, ROOT, Scratch, Value, device, items, number, run, sh, wait_until,
};

use crate::delivery::make_certificates;

#[test]
fn the_rules_pass_their_tests() {
    sh(format!(
        "cd {ROOT}/deploy/prometheus; promtool check rules rules.yml; promtool test rules rules.test.yml"
    ));
}

#[test]
fn the_rules_and_the_dashboard_name_only_metrics_that_exist() {
    let read = |path: &str| std::fs::read_to_string(format!("{ROOT}/{path}")).unwrap();
    let manual = read("docs/reference/metrics.md");
    let all = read("deploy/grafana/dashboard.json") + &read("deploy/prometheus/rules.yml");
    for name in all
        .split(|c: char| !c.is_alphanumeric() && !"_:".contains(c))
        .filter(|word| word.starts_with("nvmelag_"))
    {
        let family = ["_bucket", "_sum", "_count", "_sum_total", "_count_total"]
            .iter()
            .find_map(|suffix| name.strip_suffix(suffix))
            .unwrap_or(name);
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

    // Nothing but native histograms is scraped here, and the dashboard and the rules still have figures.
    let _load = Fio::start(&disk.path, &disk.name, "--rate_iops=100");
    assert_dashboard_works(&prometheus, &daemon);
    prometheus.value("device:nvmelag_io_duration_seconds:p99_5m and device:nvmelag_io_requests:rate5m > 0");
}

/// Every query is valid, and those of latency and load find figures.
fn assert_dashboard_works(server: &Prometheus, daemon: &Daemon) {
    let dashboard = std::fs::read_to_string(format!("{ROOT}/deploy/grafana/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let mut with_figures = 0;
    for panel in items(&dashboard["panels"]) {
        for target in panel["targets"].as_array().into_iter().flatten() {
            let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
            let query =
                query.replace("$instance", &daemon.listen).replace("$cluster", ".*").replace("$device", ".*");
            server.query(&query);
            if panel["title"] == "Latency" || panel["title"] == "IOPS" {
                with_figures += usize::from(server.value(&format!("({query}) > 0")) > 0.0);
            }
        }
    }
    assert!(with_figures >= 2);
}

#[test]
fn victoria_metrics_scrapes_an_ipv6_address_with_tls_and_a_token_and_takes_the_dashboard_and_the_rules() {
    let (disk, folder) = (Loop::new(""), Scratch::default());
    make_certificates(&folder);
    let token = folder.write("token", "t0ken\n");
    let daemon = Daemon::start(&format!(
        "listen = '[::1]:0'\nlisten_token_file = '{token}'\nlisten_cert_file = '{folder}/cert'\nlisten_key_file = '{folder}/key'\n{}",
        disk.config()
    ));
    let status = |path: &str, token: &str| {
        let curl =
            format!("curl -gs --noproxy '*' --cacert {folder}/ca.pem -o /dev/null -w '%{{http_code}}'");
        sh(format!("{curl} -H 'Authorization: Bearer {token}' https://{}{path}", daemon.listen))
    };
    assert_eq!(
        [status("/metrics", "wrong"), status("/metrics", "t0ken"), status("/healthz", "")],
        ["401", "200", "200"]
    );

    let _load = Fio::start(&disk.path, &disk.name, "--rate_iops=100");
    let config = format!(
        "scrape_configs: [{{job_name: nvmelag, scrape_interval: 1s, scheme: https, bearer_token_file: {token},
            tls_config: {{ca_file: {folder}/ca.pem}}, static_configs: [{{targets: ['{}']}}]}}]",
        daemon.listen
    );
    let victoria = Prometheus::victoria_metrics(Scratch::default(), &config);
    assert_dashboard_works(&victoria, &daemon);
    let rules = std::fs::read_to_string(format!("{ROOT}/deploy/prometheus/rules.yml")).unwrap();
    let expressions: Vec<String> = (rules.split("expr: ").skip(1))
        .map(|rest| {
            let (first, more) = rest.split_once('\n').unwrap();
            let more = more.lines().take_while(|line| line.starts_with("          "));
            [first.trim_start_matches('|')].into_iter().chain(more).collect()
        })
        .collect();
    assert!(expressions.len() > 25 && victoria.value(&format!("({}) > 0", expressions[0])) > 0.0);
    expressions.iter().for_each(|expression| drop(victoria.query(expression)));
    let report = run(format!("nvmelag fleet --json --prometheus {}", victoria.url())).json();
    assert!(!report["notes"].to_string().contains("did not tell"), "{report:#}");

    folder.write("token", "rotated");
    wait_until("the new token", || status("/metrics", "rotated") == "200");
}
