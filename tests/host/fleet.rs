//! `fleet`, on a real Prometheus and a real VictoriaMetrics.

use nvmelag_tests::synthetic_fleet::{self, HEALTHY_HOUR, PAIRS_END, TROUBLED_HOUR};
use nvmelag_tests::{Daemon, Loop, Output, Prometheus, Receiver, Scratch, Value, items, run};

fn lines(list: &Value, line: impl Fn(&Value) -> String) -> Vec<String> {
    let mut lines: Vec<String> = items(list).iter().map(|each| line(each).replace('"', "")).collect();
    lines.sort();
    lines
}

#[test]
fn a_synthetic_fleet_of_a_thousand_has_each_culprit_named_and_nothing_in_a_healthy_hour() {
    let (prometheus, folder) = (synthetic_fleet::prometheus(120), Scratch::default());
    let fleet = |switches: &str, arguments: &str| {
        let config = folder.write("config.toml", format!("[switches]\n{switches}"));
        run(format!("nvmelag --config {config} fleet --prometheus {} {arguments}", prometheus.url()))
    };
    let cumulus = "preset = 'cumulus'";

    let healthy = fleet(cumulus, &format!("{HEALTHY_HOUR} --match 'cluster=\"a\"'")).exits(0).stdout;
    assert_eq!(healthy.lines().collect::<Vec<_>>()[..1], ["No incident on the 1,045 hosts."], "{healthy}");

    let report = fleet(cumulus, &format!("{TROUBLED_HOUR} --json")).exits(1).json();
    let verdict = |incident: &Value| {
        let culprit = &incident["culprit"];
        let minute = &incident["start"].as_str().unwrap()[14..16];
        format!(
            "{minute} {} {}: {} {} of {}",
            incident["cluster"], incident["cause"], culprit["kind"], culprit["name"], culprit["host"]
        )
    };
    assert_eq!(
        lines(&report["incidents"], verdict),
        [
            "02 a pfc_storm: port eth0 of t07",
            "02 b pfc_storm: null null of null",
            "12 a fabric: switch leaf-b03.example.org of null",
            "12 a target: target nqn.2024-01.org.example:t11 of t11",
            "24 a fabric: rail eth1 of null",
            "34 a fabric: host h0500 of h0500",
            "34 a target: target nqn.2024-01.org.example:t47 of null",
            "45 a pfc_storm: port leaf-a05.example.org swp80 of null",
        ]
    );
    let storm = items(&report["incidents"]).iter().find(|each| each["culprit"]["host"] == "t07").unwrap();
    assert_eq!(items(&storm["affected"]).len(), 40);
    assert!(
        storm["command"].as_str().unwrap().starts_with("nvmelag report --host t07 --host h0006 "),
        "{storm}"
    );
    let at_switch = |each: &Value| {
        format!("{} {} {} {}", each["kind"], each["switch"], each["priority"], each["ports"][0])
    };
    assert_eq!(
        lines(&report["switches"], at_switch),
        ["lossless_drops leaf-b03.example.org 3 swp79", "pause_before_marking leaf-a09.example.org 3 swp1"]
    );
    assert_eq!(
        lines(&report["slow"], |each| format!("{} {}", each["host"], items(&each["devices"]).len())),
        ["h0123 1", "h0321 4"]
    );
    assert_eq!(
        lines(&report["different"], |each| format!("{} {}", each["ports"][0]["host"], each["value"])),
        ["h0777 1500"]
    );
    assert_eq!(
        lines(&report["unseen"], |each| format!("{} {}", each["host"], each["why"])),
        ["h0001 down", "h0002 missing_metrics"]
    );

    fleet(cumulus, &format!("{TROUBLED_HOUR} --html {folder}/fleet.html")).exits(1);
    let page = folder.read("fleet.html");
    assert!(page.contains("t07: to blame") && page.contains("h0006: affected") && page.len() < 1_000_000);
    // The first incident's disk has its chart before the second incident, with its own incident marked.
    let first = page.split("id=\"incident-2\"").next().unwrap();
    let disk = &report["incidents"][0]["affected"][0];
    let title = format!("[a] Latency of {} of {}", disk["device"], disk["host"]).replace('"', "");
    for part in [
        &*title,
        "class=\"line p50\" d=\"M",
        "class=\"line iops\"",
        "class=\"line bytes\"",
        "href=\"#incident-1\"",
    ] {
        assert!(first.contains(part), "{part}");
    }
    let healthy = fleet(cumulus, &format!("{HEALTHY_HOUR} --match 'cluster=\"a\"' --html -")).exits(0).stdout;
    assert!(healthy.contains("Latency of ") && healthy.contains("class=\"line p50\" d=\"M"));

    let one_host = format!("{TROUBLED_HOUR} --json --match '{{cluster=\"a\",instance=\"h0004:10420\"}}'");
    for (preset, dropped) in [("sonic", "sonic1 3 Ethernet8"), ("arista", "arista1 3 Ethernet1/1")] {
        let report = fleet(&format!("preset = '{preset}'"), &one_host).exits(0).json();
        assert_eq!(lines(&report["switches"], at_switch), [format!("lossless_drops {dropped}")]);
        assert!(
            report["complete"] == false && report["notes"].to_string().contains("watchdog matches no series")
        );
    }
    let own = r#"drops = 'label_join(label_join(increase(gnmic_qos_interfaces_interface_output_queues_queue_state_no_buffer_uc_dropped_pkts{source=~"{switches}"}[{window}]), "switch", "", "source"), "port", "", "interface_interface_id") # mine'"#;
    assert_eq!(fleet(own, &one_host).exits(0).json()["complete"], true);
    let broken = fleet("drops = 'rate('", &one_host).exits(2).json();
    assert!(broken["notes"][0].as_str().unwrap().contains("switches.drops"), "{broken}");

    let queries =
        |arguments: &str| fleet(cumulus, &format!("-v {arguments}")).stderr.matches("asking for").count();
    assert!(queries(&one_host) > 10 && queries(&one_host) == queries(HEALTHY_HOUR));
}

fn fleet(url: &str, arguments: &str) -> Output {
    run(format!("nvmelag fleet --prometheus '{url}' {arguments}"))
}

/// Each incident of one of the small clusters, as `start cause confidence culprit`.
fn told(prometheus: &Prometheus, cluster: &str, since: &str) -> Vec<String> {
    let arguments = format!("--json --since {since} {PAIRS_END} --match 'cluster=\"{cluster}\"'");
    let report = fleet(&prometheus.url(), &arguments).exits(1).json();
    lines(&report["incidents"], |each| {
        assert!(items(&each["causes"]).iter().all(|cause| cause["share"].is_null()), "{each:#}");
        let (start, culprit) = (&each["start"].as_str().unwrap()[11..19], &each["culprit"]);
        let state = if each["ongoing"] == true { "ongoing" } else { "ended" };
        format!(
            "{start} {state} {} {}: {} of {}",
            each["cause"], each["confidence"], culprit["name"], culprit["host"]
        )
    })
}

#[test]
fn a_fleet_claims_no_more_than_its_hosts_and_depends_neither_on_the_window_nor_on_their_clocks() {
    for server in [synthetic_fleet::pairs(), synthetic_fleet::pairs_in_victoria_metrics()] {
        assert_small_clusters(&server);
        assert_ingress_drops_and_unmoved_marks(&server);
    }
}

fn assert_ingress_drops_and_unmoved_marks(server: &Prometheus) {
    let folder = Scratch::default();
    for (preset, place) in [
        ("cumulus", "leaf-a00.example.org swp1"),
        ("sonic", "leaf-a00.example.org swp1"),
        ("arista", "arista1 Ethernet2"),
    ] {
        let config = folder.write("config.toml", format!("switches.preset = '{preset}'"));
        let report = fleet(
            &server.url(),
            &format!("--config {config} --json {PAIRS_END} --match 'cluster=\"switches\"'"),
        )
        .json();
        let found = lines(&report["switches"], |each| {
            format!("{} {} {}", each["kind"], each["switch"], each["ports"][0])
        });
        assert_eq!(found, [format!("lossless_drops {place}")], "{preset}: {report:#}");
        let notes = report["notes"].to_string();
        assert_eq!(notes.contains("no ECN counter there moved"), preset == "cumulus", "{notes}");
        assert_eq!(notes.contains("pause_sent matches no series"), preset == "arista", "{notes}");
    }
}

fn assert_small_clusters(prometheus: &Prometheus) {
    let told = |cluster, since| told(prometheus, cluster, since);
    assert_eq!(told("loss", "10m"), ["01:06:00 ended fabric_loss likely: nvme0c0n1 of app"]);
    assert_eq!(told("flood", "10m"), ["01:06:00 ended interference likely: app of app"]);
    for (cluster, since) in [("young", "10m"), ("young", "7d"), ("younger", "1h"), ("younger", "7d")] {
        assert_eq!(
            told(cluster, since),
            ["01:06:00 ended pfc_storm proven: eth0 of store"],
            "{cluster} {since}"
        );
    }
    for cluster in ["behind", "behind-untold"] {
        assert_eq!(told(cluster, "1m"), ["01:08:00 ongoing fabric_or_target possible: null of null"]);
    }
    for cluster in ["ahead", "ahead-untold"] {
        assert_eq!(told(cluster, "10m"), ["01:06:00 ended fabric_or_target possible: null of null"]);
    }
    let down = fleet(&prometheus.url(), &format!("{PAIRS_END} --match 'cluster=\"down\"'")).exits(2);
    assert!(down.stderr.contains("nothing could be judged"), "{down:?}");
}

#[test]
fn a_real_daemon_is_seen_and_a_sample_limit_is_no_all_clear() {
    let disk = Loop::new("");
    let daemon = Daemon::start(&format!("host = '<b>db1'\n{}", disk.config()));
    let prometheus = Prometheus::scraping(&daemon, "");
    prometheus.value("nvmelag_device_info and on (instance) nvmelag_host_info offset 1s");
    let report = fleet(&prometheus.url(), "--json").exits(0).json();
    // It has been scraped for seconds, and not for the hour that was asked about.
    assert_eq!(lines(&report["unseen"], |each| format!("{} {}", each["host"], each["why"])), ["<b>db1 gaps"]);
    let page = fleet(&prometheus.url(), "--html /dev/stdout").exits(0).stdout;
    assert!(page.contains("no all-clear") && page.contains("&lt;b&gt;db1") && !page.contains("<b>db1"));
    fleet(&prometheus.url(), "--match 'job=\"other\"'").refuses("that --match selects");
    fleet(&format!("{}/nowhere", prometheus.url()), "").refuses("404");

    let limited = Prometheus::scraping(&daemon, "--query.max-samples=3");
    limited.value("nvmelag_build_info offset 5s");
    fleet(&limited.url(), "").refuses("too many samples");
}

#[test]
fn warnings_and_refusals_are_said_and_secrets_are_sent_but_never_shown() {
    const PARTIAL: &str = r#"{"status":"success","warnings":["store 2 did not answer","PromQL info: a remark"],"data":{"result":[{"metric":{"instance":"a:1"},"value":[1,"1"]}]}}"#;
    let (thanos, folder) = (Receiver::answering(&[401], PARTIAL), Scratch::default());
    let url = format!("http://{}/s3cret/", thanos.address);
    let arguments = format!("-v --org-id ours --token-file {}", folder.write("token", "t0ken\r\n"));
    fleet(&url, &arguments).refuses("401");
    let partial = fleet(&url, &arguments).exits(2);
    assert!(
        partial.stdout.contains("no all-clear") && partial.stdout.contains("store 2 did not answer"),
        "{partial:?}"
    );
    assert!(!format!("{partial:?}").contains("s3cret") && !format!("{partial:?}").contains("t0ken"));
    assert!(!partial.stdout.contains("a remark"));
    let head = thanos.requests()[0].0.to_lowercase();
    assert!(
        head.starts_with("post /s3cret/api/v1/query")
            && head.contains("bearer t0ken")
            && head.contains("x-scope-orgid: ours")
    );

    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    fleet(&format!("http://{}", silent.local_addr().unwrap()), "--timeout 1ms").refuses("timeout");
    fleet("prometheus:9090", "").refuses("http or https URL");
}

#[test]
fn a_partial_answer_of_victoria_metrics_is_no_all_clear_and_the_end_of_the_window_is_asked_about_by_itself() {
    const PARTIAL: &str = r#"{"status":"success","isPartial":true,"data":{"result":[{"metric":{"instance":"a:1"},"value":[1,"1"]}]}}"#;
    let (mock, folder) = (Receiver::answering(&[], PARTIAL), Scratch::default());
    let url = format!("http://me@{}", mock.address);
    let partial = fleet(&url, &format!("--password-file {}", folder.write("password", "p@ss\n"))).exits(2);
    assert!(partial.stdout.contains("storage nodes did not answer"), "{partial:?}");
    let requests = mock.requests();
    assert!(requests[0].0.contains("Basic bWU6cEBzcw=="), "{}", requests[0].0);
    let about_storms = requests.iter().filter(|(_, body)| body.to_string().contains("nvmelag_pfc_state"));
    assert_eq!(about_storms.filter(|(head, _)| head.starts_with("POST /api/v1/query ")).count(), 1);
    fleet(&format!("http://me:p%40ss@{}", mock.address), "").exits(2);
    assert!(mock.requests().pop().unwrap().0.contains("Basic bWU6cEBzcw=="));
}

#[test]
fn answers_that_together_pass_the_limit_on_memory_are_no_all_clear() {
    // A mock gives this for every query. One such answer fits, but not all of them.
    let others = r#",{"metric":{},"value":[1,"1"]}"#.repeat(40_000);
    let answer = format!(
        r#"{{"status":"success","data":{{"result":[{{"metric":{{"instance":"a:1"}},"value":[1,"1"]}}{others}]}}}}"#
    );
    let mock = Receiver::answering(&[], answer.leak());
    let report = fleet(&format!("http://{}", mock.address), "--json --timeout 3m").exits(2).json();
    assert!(
        report["complete"] == false && report["notes"].to_string().contains("limit of 512 MiB"),
        "{report}"
    );
}

#[test]
fn a_tenant_that_its_host_does_not_name_is_still_the_culprit() {
    // A mock gives this for every query, so it is both the start and the end of an incident.
    const INCIDENT: &str = r#"{"status":"success","data":{"result":[{"value":[1704067500,"1704067500"],"metric":
        {"instance":"a:1","host_name":"db1","device":"nvme0n1","cause":"interference","culprit_kind":"tenant"}}]}}"#;
    let mock = Receiver::answering(&[], INCIDENT);
    let report =
        fleet(&format!("http://{}", mock.address), &format!("{HEALTHY_HOUR} --json")).exits(1).json();
    let incident = items(&report["incidents"]).iter().find(|each| each["cause"] == "interference").unwrap();
    assert!(incident["summary"].as_str().unwrap().ends_with("lies with a tenant of host db1."), "{incident}");
    assert!(incident["command"].as_str().unwrap().starts_with("nvmelag report --host db1 "));
}
