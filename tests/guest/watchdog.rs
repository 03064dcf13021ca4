//! Storms and their look-alikes on the test NIC, through the real ethtool and dcbnl calls.

use nvmelag_tests::{
    Background, Daemon, Scratch, Signal, Value, items, json, metric, number, run, sh, wait_for, wait_until,
};

use crate::{Lab, NO_TRACE, knob, knob_of, path_on, wait_for_polls};

pub const NICS: &str = "pfc_nics; ip link set pfc0 up; ip link set pfc1 up";
const LANE: &str = "interface=\"pfc0\",priority=\"3\",direction=\"tx\"";

#[test]
fn a_storm_is_told_with_its_evidence_and_paths_and_then_its_end() {
    let _lab = Lab::with(
        "pfc_nics; modprobe -a bonding 8021q; ip link add bond1 type bond mode active-backup; ip link set pfc0 master bond1
         ip link set bond1 up; ip link set pfc1 up; for i in bond1 pfc1; do ip link add link $i name $i.5 type vlan id 5; done
         wire 1 bond1.5 pfc1.5; target t $(null_disk a 0); connect tcp 1 t",
    );
    let mut daemon = Daemon::start(&format!(
        "{NO_TRACE}host = 'db1'\nlabels = {{ rack = 'r12' }}\nwatchdog.interfaces = ['bond*.5']"
    ));
    sh("storm pfc1 tx; storm pfc0 tx");
    let started = daemon.next("storm_started");
    let expected = json!({
        "version": 1, "host": "db1", "labels": {"rack": "r12"}, "severity": "critical",
        "interface": "pfc0", "priority": 3, "direction": "tx", "role": "source", "paths": [path_on(1)],
    });
    assert!(expected.as_object().unwrap().iter().all(|(key, value)| started[key] == *value), "{started}");
    assert!(number(&started["evidence"]["paused_seconds"]) >= 0.4 && started["evidence"]["packets"] == 0);
    let page = daemon.metrics();
    assert_eq!(metric(&page, &format!("nvmelag_pfc_state{{{LANE},state=\"storm\"}}")), Some(1.0));
    assert_eq!(metric(&page, &format!("nvmelag_pfc_storms_total{{{LANE}}}")), Some(1.0));
    let paused = metric(&page, &format!("nvmelag_pfc_paused_seconds_total{{{LANE}}}")).unwrap();
    assert!(paused >= 0.4, "{paused}");
    // The audit, which ends about now, lists every port. The watchdog must keep to those it was given.
    assert!(!page.lines().any(|line| line.starts_with("nvmelag_pfc_") && line.contains("pfc1")), "{page}");
    assert_eq!(run("nvmelag pfc -i bond1 --json --duration 2s").exits(1).json()["pfc"][0]["state"], "storm");
    let mut watch = Background::start("nvmelag pfc -i pfc0 --watch --json");
    wait_until("--watch to show it", || watch.stdout().iter().any(|line| line.contains("\"storm\"")));
    watch.stop(Signal::INT).exits(1);
    sh("calm pfc0 tx");
    let ended = daemon.next("storm_ended");
    assert!(ended["id"] == started["id"] && ended["reason"] == "recovered", "{ended}");
    run("nvmelag pfc -i lo").refuses("no pause counters");
}

#[test]
fn discards_and_crc_errors_are_counted_once_in_pfc_the_metrics_and_a_recording() {
    let _lab = Lab::with(&format!("{NICS}; pfc_value pfc0 rx_prio3_discards 70 rx_discards_phy 70"));
    let daemon = Daemon::start(&format!("{NO_TRACE}watchdog.interfaces = ['pfc0']"));
    let count = |name: &str, labels: &str| {
        metric(&daemon.metrics(), &format!("nvmelag_{name}_total{{interface=\"pfc0\"{labels}}}"))
    };
    wait_until("the first interval", || count("nic_rx_drops", "") == Some(0.0));
    sh("pfc_value pfc0 rx_prio3_discards 570 rx_prio0_discards 30 rx_discards_phy 600 rx_crc_errors_phy 12");
    wait_until("the drops", || count("nic_rx_drops", "") > Some(0.0));
    let counts = [
        ("pfc_discards", ",priority=\"3\""),
        ("nic_lossless_discards", ""),
        ("nic_rx_drops", ""),
        ("nic_crc_errors", ""),
    ];
    assert_eq!(counts.map(|(name, labels)| count(name, labels)), [500.0, 500.0, 530.0, 12.0].map(Some));
    let asked = |command: &str| run(format!("nvmelag --config {}/config.toml {command}", daemon.folder));
    assert!(asked("status").stdout.contains("500 discards"));
    asked(&format!("snapshot -o {}/saved", daemon.folder)).exits(0);
    let recorded =
        &asked(&format!("report --json {}/saved", daemon.folder)).json()["context"]["interfaces"]["pfc0"];
    assert_eq!(*recorded, json!({"rx_drops": 530, "lossless_discards": 500, "crc_errors": 12}));

    sh("pfc_rate pfc0 rx_prio0_discards 1000 rx_discards_phy 1000");
    assert!(run("nvmelag pfc -i pfc0").exits(0).stdout.contains("on lossy priority 0"));
    sh("pfc_rate pfc0 rx_prio3_discards 1000 rx_discards_phy 2000");
    assert!(run("nvmelag pfc -i pfc0").exits(1).stdout.contains("on lossless priority 3"));
}

#[test]
fn what_is_not_a_storm_leaves_the_nic_alone() {
    let _lab =
        Lab::with(&format!("{NICS}; pfc_value pfc0 tx_prio3_pause 900000 tx_prio3_pause_duration 800000000"));
    let mut daemon = Daemon::start(&format!(
        "{NO_TRACE}quarantine = {{ mode = 'on', priorities = [3] }}\nwatchdog.restore = '500ms'"
    ));
    let idle = "";
    let short_burst = "pfc_value pfc0 tx_prio3_pause 902000 tx_prio3_pause_duration 800300000";
    let momentary_zero = "pfc_value pfc0 tx_prio3_pause 0 tx_prio3_pause_duration 0";
    let flap = "pfc_knob pfc0 carrier 0 speed 0; pfc_knob pfc0 carrier 1 speed 25000";
    for script in [idle, short_burst, momentary_zero, short_burst, flap, "dcb pfc set dev pfc0 prio-pfc 1:on"]
    {
        sh(script);
        wait_for_polls(6);
    }
    assert!(daemon.events().iter().all(|event| event["interface"].is_null()), "{:?}", daemon.events());
    sh("pfc_rate pfc0 rx_prio3_packets 1000; storm pfc0 tx");
    assert!(number(&daemon.next("congestion_started")["evidence"]["packets"]) > 0.0);
    sh("calm pfc0 tx; pfc_rate pfc0 rx_prio3_packets 0");
    daemon.next("congestion_ended");
    sh("pfc_rate pfc0 tx_prio3_pause 50000");
    daemon.next("storm_suspected");
    wait_for_polls(10);
    assert_eq!((daemon.count("storm_started"), knob("pfc_sets")), (0, 1), "the one change is dcb's");
}

#[test]
fn pause_without_traffic_alerts_in_every_dialect() {
    let _lab = Lab::with(NICS);
    let mut daemon =
        Daemon::start(&format!("{NO_TRACE}watchdog.restore = '100ms'\nwatchdog.interfaces = ['pfc0']"));
    let (storm, suspect, three) = ("storm_started", "storm_suspected", json!(3));
    for (dialect, pause, quiet, cache, kind, priority) in [
        ("mlx5", "tx_global_pause_duration 1000000", "rx_prio{0..7}_packets", 0, storm, &Value::Null),
        ("mlx4", "tx_pause_prio_3 9000", "rx_prio_3_packets", 250, suspect, &three),
        (
            "bnxt_en",
            "pfc_pri3_tx_duration_us 1000000",
            "tx_pfc_ena_frames_pri3 rx_packets_pri3 rx_ucast_frames",
            1000,
            storm,
            &three,
        ),
        ("ice", "tx_priority_3_xoff.nic 9000", "tx_priority_3_xon.nic rx_unicast.nic", 0, storm, &three),
        ("i40e", "port.tx_priority_3_xoff_tx 100", "port.rx_unicast", 0, suspect, &three),
        ("hns3", "mac_tx_pfc_pri3_pkt_num 9000", "mac_rx_uni_pkt_num", 0, suspect, &three),
        ("ionic", "tx_pripause_3_1us_count 1000000", "frames_rx_unicast", 0, storm, &three),
        ("qede", "tx_pfc_frames 9000", "tx_pause_frames rx_ucast_pkts", 0, suspect, &Value::Null),
        ("pfc_pause", "tx_pfc_pause_3 9000", "rx_packets", 0, storm, &three),
        ("dcbnl", "tx_prio3_pause 9000", "", 0, suspect, &three),
    ] {
        let counter = pause.split(' ').next().unwrap();
        let names = if dialect == "dcbnl" { "unheard_of".into() } else { format!("{counter} {quiet}") };
        sh(format!(
            "pfc_knob pfc0 carrier 0 cache_ms {cache}; pfc_names pfc0 {names}; pfc_rate pfc0 {pause}; pfc_knob pfc0 carrier 1"
        ));
        let event = daemon.next(kind);
        assert_eq!((&event["priority"], &event["role"]), (priority, &json!("source")), "{dialect}");
        assert!(daemon.metrics().contains(&format!("dialect=\"{dialect}\"")), "{dialect}");
        sh("pfc_knob pfc0 carrier 0");
        assert_eq!(
            daemon.next(if kind == storm { "storm_ended" } else { "storm_suspicion_ended" })["reason"],
            "link_down",
            "{dialect}"
        );
    }
}

#[test]
fn a_trickle_is_a_storm_that_eases_into_congestion_and_only_then_recovers() {
    let _lab = Lab::with(&format!("{NICS}; pfc_rate pfc0 rx_prio3_packets 100; storm pfc0 tx"));
    let mut daemon = Daemon::start(&format!("{NO_TRACE}watchdog.restore = '500ms'"));
    assert!(number(&daemon.next("storm_started")["evidence"]["packets"]) > 0.0);
    for rate in [3, 20] {
        sh(format!("pfc_rate pfc0 rx_prio3_packets {rate}"));
        wait_for_polls(10);
    }
    assert_eq!(run("nvmelag pfc -i pfc0 --json --duration 2s").exits(1).json()["pfc"][0]["state"], "storm");
    assert_eq!(daemon.count("storm_ended"), 0);
    sh("pfc_rate pfc0 rx_prio3_packets 200000");
    assert_eq!(daemon.next("storm_ended")["reason"], "eased");
    daemon.next("congestion_started");
    sh("calm pfc0 tx");
    assert_eq!(daemon.next("congestion_ended")["reason"], "recovered");
}

#[test]
fn a_stall_that_the_nic_cuts_short_is_a_storm_while_it_discards() {
    let _lab = Lab::with(&format!("{NICS}; pfc_value pfc0 tx_pause_storm_error_events 4"));
    let mut daemon =
        Daemon::start(&format!("{NO_TRACE}watchdog = {{ restore = '500ms', nic_stall_timeout = '100ms' }}"));
    let paused_briefly = "tx_prio3_pause 745 tx_prio3_pause_duration 100000";
    for (count, pause, priority) in [(5, paused_briefly, json!(3)), (6, "", Value::Null)] {
        wait_for_polls(3);
        sh(format!(
            "pfc_rate pfc0 rx_prio3_packets 0 rx_discards_phy 50000
             pfc_value pfc0 tx_pause_storm_error_events {count} {pause}"
        ));
        let started = daemon.next("storm_started");
        assert_eq!((&started["priority"], &started["role"]), (&priority, &json!("source")));
        wait_for_polls(6);
        assert!(
            daemon
                .events()
                .iter()
                .all(|event| event["event"] != "storm_ended" || event["id"] != started["id"])
        );
        sh("pfc_rate pfc0 rx_prio3_packets 100000 rx_discards_phy 0");
        assert_eq!(daemon.next("storm_ended")["reason"], "recovered");
    }
    assert_eq!(metric(&daemon.metrics(), "nvmelag_pfc_nic_storms_total{interface=\"pfc0\"}"), Some(2.0));
}

#[test]
fn a_nic_that_has_stopped_pausing_by_itself_is_not_quarantined() {
    let _lab = Lab::with(NICS);
    let mut daemon = Daemon::start(&format!("{NO_TRACE}quarantine = {{ mode = 'on', priorities = [3] }}"));
    wait_for_polls(3);
    sh("pfc_value pfc0 tx_pause_storm_error_events 1 tx_prio3_pause 745 tx_prio3_pause_duration 100000");
    assert_eq!(daemon.next("storm_started")["priority"], 3);
    daemon.next("storm_ended");
    assert_eq!(knob("pfc_sets"), 0);
}

#[test]
fn frames_alone_beside_a_trickle_are_suspect_and_promise_no_bound() {
    let _lab = Lab::with(NICS);
    for (frames, packets) in [
        ("mac_tx_pfc_pri3_pkt_num", "mac_rx_uni_pkt_num"),
        ("tx_pfc_frames", "rx_ucast_pkts"),
        ("tx_pause_prio_3", "rx_prio_3_packets"),
    ] {
        sh(format!("pfc_names pfc0 {frames} {packets}; pfc_rate pfc0 {frames} 9000 {packets} 20"));
        let mut daemon = Daemon::start(&format!("{NO_TRACE}watchdog.interfaces = ['pfc0']"));
        daemon.next("storm_suspected");
        assert!(!daemon.metrics().contains("nvmelag_pfc_detection_bound_seconds{"), "{frames}");
    }
    let shown = run("nvmelag pfc -i pfc0 --duration 3s").exits(1).stdout;
    assert!(shown.contains("they cannot prove a storm") && !shown.contains("shows within"), "{shown}");
}

#[test]
fn pfc_shows_a_quarantined_port_although_its_counters_are_gone() {
    let _lab = Lab::with(NICS);
    let daemon = Daemon::start(NO_TRACE);
    daemon.ask("quarantine pfc0 3 --for 5m --yes").exits(0);
    let shown = daemon.ask("pfc --json").exits(1).json();
    for row in items(&shown["pfc"]) {
        assert_eq!(row["quarantined"] == true, row["interface"] == "pfc0", "{shown:#}");
    }
    assert_eq!(items(&shown["pfc"]).len(), 4);
    assert!(daemon.ask("pfc -i pfc0").exits(1).stdout.contains("priority 3 is quarantined until"));
}

#[test]
fn slow_reads_stretch_the_bound_and_a_hung_one_holds_up_nothing_else() {
    let _lab = Lab::with(&format!("{NICS}; pfc_knob pfc0 read_delay_ms 40"));
    let mut daemon = Daemon::start("watchdog.nic_stall_timeout = '100ms'");
    daemon.wait_for_metric("nvmelag_pfc_detection_bound_seconds{interface=\"pfc0\"}", |bound| bound > 1.4);
    wait_until("the NIC's timeout", || sh("ethtool --get-tunable pfc0 pfc-prevention-tout").contains("100"));
    sh("pfc_knob pfc0 read_delay_ms 0; storm pfc1 rx");
    daemon.next("storm_started");
    sh("pfc_knob pfc0 read_delay_ms 25000");
    assert_eq!(daemon.next("storm_ended")["reason"], "counters_gone");
    daemon.wait_for_metric("nvmelag_source_up{source=\"nic\"}", |is_up| is_up == 0.0);
    sh("dd if=$GUEST_DISK of=/dev/null iflag=direct bs=4k count=7");
    wait_until("the reads to be counted", || daemon.metrics().contains("op=\"read\"} 28672\n"));
    assert!(daemon.http("GET /healthz").starts_with("HTTP/1.1 200"));
    daemon.process.signal(Signal::TERM);
    // The kernel keeps a thread until its read returns, but the main one has ended before.
    let stat = format!("/proc/{}/stat", daemon.process.id());
    wait_until("the main thread to end", || std::fs::read_to_string(&stat).unwrap().contains(") Z "));
    assert!(daemon.process.status().is_none(), "the read was no longer hung");
    daemon.process.wait().exits(0);
    sh("pfc_knob pfc0 read_delay_ms 0");
}

#[test]
fn a_port_whose_reads_fail_is_unknown_and_is_left_alone_more_and_more() {
    let _lab = Lab::with(NICS);
    let mut daemon = Daemon::start(NO_TRACE);
    wait_until("both ports to be watched", || knob_of("pfc1", "reads ") > 0);
    sh("pfc_knob pfc1 read_errno 5");
    wait_for_polls(20);
    // Without a back-off, the two ports would be read equally often.
    assert!((3..10).contains(&knob_of("pfc1", "refused")), "{}", knob_of("pfc1", "refused"));
    let status = daemon.ask("status --json").exits(0).json();
    assert!(status["ports"][1]["problem"].as_str().unwrap().contains("Input/output error"), "{status:#}");
    assert!(
        items(&status["pfc"]).iter().all(|row| (row["state"] == "unknown") == (row["interface"] == "pfc1"))
    );
    sh("pfc_knob pfc1 read_errno 0; storm pfc1 tx");
    assert_eq!(daemon.next("storm_started")["interface"], "pfc1");
}

#[test]
fn alertmanager_gets_the_alert_and_its_resolution_and_a_dead_receiver_delays_neither() {
    let (_lab, folder) = (Lab::with(NICS), Scratch::default());
    let (webhook, dead) =
        (nvmelag_tests::Receiver::start(&[]), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let routes = format!(
        "route: {{receiver: r, group_wait: 0s, group_interval: 1s}}\nreceivers: [{{name: r, webhook_configs: [{{url: 'http://{}'}}]}}]",
        webhook.address
    );
    let options = format!(
        "--config.file={} --storage.path={folder} --cluster.listen-address= --web.listen-address=127.0.0.1:9093",
        folder.write("am.yml", routes)
    );
    let config = format!(
        "{NO_TRACE}labels = {{ rack = 'r12' }}\nalertmanager = {{ urls = ['http://127.0.0.1:9093'], min_firing = '10s' }}
         [[webhook]]\nurl = 'http://{}'
         [[hook]]\ncommand = ['sh', '-c', 'echo $NVMELAG_INTERFACE $NVMELAG_PRIORITY >> {folder}/cordoned']
         events = ['storm_started']\nroles = ['source']",
        dead.local_addr().unwrap()
    );
    let mut daemon = Daemon::start(&config);
    sh("storm pfc1 rx; storm pfc0 tx");
    // Alertmanager starts late, so the alert has to be sent again.
    daemon.wait_for_metric(
        "nvmelag_deliveries_total{receiver=\"alertmanager:0\",outcome=\"failed\"}",
        |count| count > 0.0,
    );
    let _alertmanager = Background::start(format!("prometheus-alertmanager {options}"));
    let notified = |status: &str| {
        let alerts = || webhook.requests().into_iter().flat_map(|(_, body)| items(&body["alerts"]).to_vec());
        wait_for(status, || {
            alerts().find(|alert| alert["status"] == status && alert["labels"]["role"] == "source")
        })
    };
    let firing = notified("firing");
    assert_eq!([&firing["labels"]["alertname"], &firing["labels"]["rack"]], ["NvmelagPfcStorm", "r12"]);
    sh("calm pfc0 tx");
    let resolved = notified("resolved");
    assert_eq!(resolved["annotations"]["reason"], "recovered");
    // An alert that only runs out ends 120 s after it was last sent, which is at most 15 s before the storm's end.
    let time = |text: &nvmelag_tests::Value| text.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let late = time(&resolved["endsAt"]).duration_since(time(&daemon.next("storm_ended")["time"]));
    assert!(late.as_secs() < 90, "{resolved:#}");
    wait_until("the hook", || !folder.read("cordoned").is_empty());
    assert_eq!(folder.read("cordoned"), "pfc0 3\n");
}
