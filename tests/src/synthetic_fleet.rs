//! Two synthetic hours of a fleet, as a Prometheus would have scraped them. The first is healthy, and the
//! second has each kind of trouble.
//!
//! Cluster `a` has 1,000 initiators and 50 targets on two rails of 16 switches. The last five targets run
//! no nvmelag. Cluster `b` is small, and has the same names and addresses.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;

use crate::{Prometheus, Scratch, sh};

/// The arguments that select each hour.
pub const HEALTHY_HOUR: &str = "--since 2024-01-01T00:05:00Z --until 2024-01-01T01:00:00Z";
pub const TROUBLED_HOUR: &str = "--since 2024-01-01T01:00:00Z --until 2024-01-01T01:59:00Z";

const START: u64 = 1_704_067_200;
const HOUR: u64 = 3600;
const TARGETS: usize = 50;
const FIRST_APPLIANCE: usize = 45;
const SWITCHES_IN_A_RAIL: usize = 16;
const RAILS: [&str; 2] = ["eth0", "eth1"];
/// A daemon exports an incident for this long after its end.
const LINGERS: u64 = 600;

/// Minutes of the second hour, as seconds from the start of the first.
const fn minutes(first: u64, last: u64) -> Range<u64> {
    HOUR + first * 60..HOUR + last * 60
}

const TARGET_STORM: Range<u64> = minutes(2, 3);
const SLOW_TARGET_AND_SWITCH: Range<u64> = minutes(12, 14);
const SLOW_RAIL: Range<u64> = minutes(24, 26);
const SLOW_HOST_AND_APPLIANCE: Range<u64> = minutes(34, 35);
const STRANGERS_STORM: Range<u64> = minutes(45, 46);
const UNMARKED_PAUSE: Range<u64> = minutes(49, 60);

/// One initiator's way to one target.
#[derive(Clone, Copy)]
struct Path {
    host: usize,
    target: usize,
    rail: usize,
}

impl Path {
    fn all_of(host: usize) -> Vec<Self> {
        let targets = [host % TARGETS, (host + 1 + host / TARGETS) % TARGETS];
        targets.into_iter().flat_map(|target| [0, 1].map(|rail| Self { host, target, rail })).collect()
    }

    fn name(self) -> String {
        format!("nvme{}c{}n1", self.target, self.rail)
    }

    fn crosses(self, rail: usize, switch: usize) -> bool {
        let far_switch = (self.target < FIRST_APPLIANCE).then_some(self.target % SWITCHES_IN_A_RAIL);
        self.rail == rail && (self.host % SWITCHES_IN_A_RAIL == switch || far_switch == Some(switch))
    }

    /// What its host makes of each trouble. One host in five misses what is only slow.
    fn troubles(self, cluster: &str) -> Vec<(&'static str, Range<u64>)> {
        let Self { host, target, rail } = self;
        let notices = host % 5 != 4 || target == 47;
        let slow = "fabric_or_target";
        let all = match cluster {
            "a" => vec![
                ("pfc_storm", TARGET_STORM, target == 7 && rail == 0),
                (slow, SLOW_TARGET_AND_SWITCH, target == 11 || notices && self.crosses(1, 3)),
                (slow, SLOW_RAIL, notices && rail == 1),
                (slow, SLOW_HOST_AND_APPLIANCE, host == 500 || target == 47),
                ("pfc_storm", STRANGERS_STORM, rail == 0 && host % SWITCHES_IN_A_RAIL == 5),
            ],
            _ => vec![("pfc_storm", TARGET_STORM, host == 7 && rail == 0)],
        };
        all.into_iter().filter(|each| each.2).map(|(cause, when, _)| (cause, when)).collect()
    }
}

fn switch_name(rail: usize, number: usize) -> String {
    format!("leaf-{}{:02}", ["a", "b"][rail], number % SWITCHES_IN_A_RAIL)
}

fn nqn(target: usize) -> String {
    format!("nqn.2024-01.org.example:t{target:02}")
}

/// The seconds of `range` that have passed at `time`.
fn passed(range: &Range<u64>, time: u64) -> f64 {
    (time.clamp(range.start, range.end) - range.start) as f64
}

struct Writer {
    out: BufWriter<File>,
    scrape_seconds: usize,
    /// The labels of the target that is being scraped.
    target: String,
    /// When it is first scraped, and when it stops answering.
    since: u64,
    until: u64,
    /// The seconds by which its clock is ahead.
    ahead: f64,
}

impl Writer {
    fn series(&mut self, name: &str, labels: &str, value: impl Fn(u64) -> Option<f64>) {
        let comma = if labels.is_empty() { "" } else { "," };
        let series = format!("{name}{{{}{comma}{labels}}}", self.target);
        for time in (self.since..self.until).step_by(self.scrape_seconds) {
            if let Some(value) = value(time) {
                writeln!(self.out, "{series} {value} {}", START + time).unwrap();
            }
        }
    }

    fn info(&mut self, name: &str, labels: &str) {
        self.series(name, labels, |_| Some(1.0));
    }

    /// Reads of 4 KiB. In the second hour they take `slower` times as long.
    fn reads(&mut self, device: &str, seed: usize, slower: f64) {
        let labels = format!(r#"device="{device}",op="read""#);
        let rate = 2000.0 + (seed * 37 % 1000) as f64;
        let latency = 1e-4 * (1.0 + (seed * 53 % 25) as f64 / 100.0);
        let spent =
            |time: u64| rate * latency * (time as f64 + (slower - 1.0) * passed(&minutes(0, 60), time));
        self.series("nvmelag_io_duration_seconds_count", &labels, |time| Some(rate * time as f64));
        self.series("nvmelag_io_duration_seconds_sum", &labels, |time| Some(spent(time).round()));
        self.series("nvmelag_io_bytes_total", &labels, |time| Some(4096.0 * rate * time as f64));
    }

    fn incidents(&mut self, labels: &str, all: &[Range<u64>]) {
        let latest = |time: u64| all.iter().rfind(|each| (each.start..each.end + LINGERS).contains(&time));
        let ahead = self.ahead;
        self.series("nvmelag_incident_ongoing", labels, |time| latest(time)?.contains(&time).then_some(1.0));
        self.series("nvmelag_incident_start_timestamp_seconds", labels, |time| {
            Some((START + latest(time)?.start) as f64 + ahead)
        });
        self.series("nvmelag_incident_end_timestamp_seconds", labels, |time| {
            Some((START + latest(time)?.end.min(time)) as f64 + ahead)
        });
    }

    fn storms(&mut self, rail: usize, direction: &str, storms: &[Range<u64>]) {
        let lane = format!(r#"interface="{}",priority="3",direction="{direction}""#, RAILS[rail]);
        let is_on = |time| storms.iter().any(|storm| storm.contains(&time));
        self.series("nvmelag_pfc_state", &format!(r#"{lane},state="storm""#), |time| {
            Some(is_on(time).into())
        });
        self.series("nvmelag_pfc_storms_total", &lane, |time| {
            Some(storms.iter().filter(|storm| storm.start <= time).count() as f64)
        });
    }

    fn daemon(&mut self, cluster: &str, name: &str, number: usize, first_port: usize) {
        self.target = format!(r#"cluster="{cluster}",job="nvmelag",instance="{name}:10420""#);
        self.until = match (cluster, name) {
            ("b", "h0001") => minutes(0, 30).end,
            ("down", _) => minutes(0, 1).end,
            _ => 2 * HOUR,
        };
        self.info("nvmelag_build_info", r#"version="0.2.0""#);
        self.info("nvmelag_source_up", r#"source="block""#);
        let (ahead, has_clock) = (self.ahead, !cluster.ends_with("untold"));
        self.series("nvmelag_time_seconds", "", |time| has_clock.then_some((START + time) as f64 + ahead));
        // A relabelling rule drops this host's name.
        if (cluster, name) != ("b", "h0002") {
            self.info("nvmelag_host_info", &format!(r#"host_name="{name}""#));
        }
        for (rail, port) in RAILS.iter().enumerate() {
            let (switch, switch_port) = (switch_name(rail, number), first_port + number / SWITCHES_IN_A_RAIL);
            let neighbour =
                format!(r#"interface="{port}",switch="{switch}.example.org",switch_port="swp{switch_port}""#);
            self.info("nvmelag_port_neighbour_info", &neighbour);
            let setting =
                |name: &str, value: &str| format!(r#"interface="{port}",setting="{name}",value="{value}""#);
            for (name, value) in [("driver", "mlx5_core"), ("pfc", "3"), ("trust", "dscp")] {
                self.info("nvmelag_nic_setting_info", &setting(name, value));
            }
            let changed_at = if name == "h0777" && rail == 0 { minutes(0, 1).end } else { u64::MAX };
            self.series("nvmelag_nic_setting_info", &setting("mtu", "9000"), |time| {
                (time < changed_at).then_some(1.0)
            });
            self.series("nvmelag_nic_setting_info", &setting("mtu", "1500"), |time| {
                (time >= changed_at).then_some(1.0)
            });
        }
    }

    fn initiator(&mut self, cluster: &str, host: usize) {
        self.daemon(cluster, &format!("h{host:04}"), host, 1);
        self.info("nvmelag_device_info", r#"device="nvme99n1",transport="pcie""#);
        self.info("nvmelag_device_model_info", r#"device="nvme99n1",model="Drive 1""#);
        self.reads("nvme99n1", host, if host == 123 { 2.0 } else { 1.0 });
        let mut storms = [Vec::new(), Vec::new()];
        for path in Path::all_of(host) {
            let Path { target, rail, .. } = path;
            let device = format!(r#"device="{}""#, path.name());
            let address = format!("traddr=10.{rail}.0.{target},trsvcid=4420");
            self.info(
                "nvmelag_device_info",
                &format!(r#"{device},transport="rdma",address="{address}",nqn="{}""#, nqn(target)),
            );
            self.info("nvmelag_device_port_info", &format!(r#"{device},interface="{}""#, RAILS[rail]));
            self.reads(&path.name(), host + target, if host == 321 { 2.0 } else { 1.0 });
            let mut by_cause: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for (cause, when) in path.troubles(cluster) {
                if cause == "pfc_storm" && !storms[rail].contains(&when) {
                    storms[rail].push(when.clone());
                }
                // Each host notices a moment later than the last.
                by_cause.entry(cause).or_default().push(when.start + host as u64 % 7..when.end);
            }
            for (cause, all) in by_cause {
                self.incidents(&format!(r#"{device},cause="{cause}",confidence="possible""#), &all);
            }
        }
        for (rail, storms) in storms.iter().enumerate() {
            self.storms(rail, "rx", storms);
            self.storms(rail, "tx", &[]);
        }
    }

    fn target(&mut self, target: usize) {
        self.daemon("a", &format!("t{target:02}"), target, 70);
        for (rail, port) in RAILS.iter().enumerate() {
            self.info(
                "nvmelag_target_port_info",
                &format!(r#"nqn="{}",address="10.{rail}.0.{target}",interface="{port}""#, nqn(target)),
            );
            let storms = Vec::from_iter((target == 7 && rail == 0).then_some(TARGET_STORM));
            self.storms(rail, "rx", &[]);
            self.storms(rail, "tx", &storms);
        }
        if target == 11 {
            let verdict =
                r#"cause="local_device",confidence="likely",culprit_kind="device",culprit="nvme3n1""#;
            self.incidents(&format!(r#"device="{}",{verdict}"#, nqn(target)), &[SLOW_TARGET_AND_SWITCH]);
        }
    }

    /// As gnmic would export a Cumulus switch. All ports mark a little, and send a little pause.
    fn switch(&mut self, name: &str) {
        const QUEUE: &str = "gnmic_qos_interfaces_interface_output_queues_queue_state";
        const PFC: &str = "gnmic_qos_interfaces_interface_switch_priority_state_counters";
        self.target = format!(r#"cluster="a",job="gnmic",source="{name}:9339""#);
        for port in 1..=80 {
            let queue = format!(r#"interface_interface_id="swp{port}",queue_name="3""#);
            let priority = format!(r#"interface_interface_id="swp{port}",switch_priority_priority="3""#);
            let only = |switch: &str, only_port, range: &Range<u64>, time| {
                if name == switch && port == only_port { passed(range, time) } else { 0.0 }
            };
            let unmarked = |time| if name == "leaf-a09" { passed(&UNMARKED_PAUSE, time) } else { 0.0 };
            self.series(&format!("{QUEUE}_ecn_marked_pkts"), &queue, |time| {
                Some(time as f64 - unmarked(time))
            });
            self.series(&format!("{PFC}_out_pause_pkts"), &priority, |time| Some(time as f64));
            self.series(&format!("{PFC}_in_pause_pkts"), &priority, |time| {
                Some(7000.0 * only("leaf-a05", 80, &STRANGERS_STORM, time))
            });
            self.series(&format!("{QUEUE}_no_buffer_uc_dropped_pkts"), &queue, |time| {
                Some(only("leaf-b03", 79, &SLOW_TARGET_AND_SWITCH, time))
            });
            self.series(&format!("{QUEUE}_max_queue_len"), &queue, |_| Some(f64::from(1000 * port)));
        }
    }

    /// One switch of each other preset, which drops on priorities 0 and 3. In the cluster `switches`, one of each preset
    /// drops only where packets enter, and the Cumulus switch sends pause with its ECN counters off.
    fn other_switches(&mut self, cluster: &str) {
        self.target = format!(r#"cluster="{cluster}",job="gnmic""#);
        if cluster == "switches" {
            let (port, rising) =
                (r#"source="leaf-a00:9339",interface_interface_id="swp1""#, |time| Some(time as f64));
            let priority = format!(r#"{port},switch_priority_priority="3""#);
            self.series("qos_switch_priority_state_counters_in_discards", &priority, rising);
            self.series("qos_switch_priority_state_counters_out_pause_pkts", &priority, rising);
            self.series(
                "qos_output_queues_queue_state_ecn_marked_pkts",
                &format!(r#"{port},queue_name="3""#),
                |_| Some(0.0),
            );
            let arista = r#"source="arista1:6030",interface_name="Ethernet2",priority_index="3""#;
            self.series(
                "interfaces_interface_ethernet_pfc_priorities_priority_state_dropped_pkts",
                arista,
                rising,
            );
            for name in [
                "PriorityGroups_swp1_3_SAI_INGRESS_PRIORITY_GROUP_STAT_DROPPED_PACKETS",
                "swp1_SAI_PORT_STAT_PFC_3_TX_PKTS",
            ] {
                self.series(&format!("COUNTERS_Ethernet_{name}"), r#"source="leaf-a00:8080""#, rising);
            }
            return;
        }
        let drops = |time| Some(passed(&SLOW_RAIL, time));
        for queue in [0, 3] {
            let sonic = format!("COUNTERS_Ethernet8_Queues_Ethernet8_{queue}_SAI_QUEUE_STAT_DROPPED_PACKETS");
            self.series(&sonic, r#"source="sonic1:8080""#, drops);
            let labels = format!(
                r#"source="arista1:6030",interface_interface_id="Ethernet1/1",queue_name="Ethernet1/1-{queue}""#
            );
            self.series("qos_interfaces_interface_output_queues_queue_state_dropped_pkts", &labels, drops);
        }
    }
}

fn samples(scrape_seconds: usize, write: impl FnOnce(&mut Writer)) -> Scratch {
    let folder = Scratch::default();
    let out = BufWriter::new(File::create(format!("{folder}/samples")).unwrap());
    let mut writer = Writer { out, scrape_seconds, target: String::new(), since: 0, until: 0, ahead: 0.0 };
    write(&mut writer);
    writeln!(writer.out, "# EOF").unwrap();
    writer.out.flush().unwrap();
    folder
}

fn backfilled(folder: Scratch) -> Prometheus {
    sh(format!(
        "cd {folder}; TMPDIR=. promtool tsdb create-blocks-from openmetrics samples data; rm samples"
    ));
    Prometheus::serving(folder, "", "")
}

/// A real Prometheus into which the fleet has been backfilled.
pub fn prometheus(scrape_seconds: usize) -> Prometheus {
    backfilled(samples(scrape_seconds, |writer| {
        (0..10).for_each(|host| writer.initiator("b", host));
        (0..1000).for_each(|host| writer.initiator("a", host));
        (0..FIRST_APPLIANCE).for_each(|target| writer.target(target));
        (0..2 * SWITCHES_IN_A_RAIL)
            .for_each(|number| writer.switch(&switch_name(number / SWITCHES_IN_A_RAIL, number)));
        writer.other_switches("a");
    }))
}

/// The end of the window in which [`pairs`] has its troubles.
pub const PAIRS_END: &str = "--until 2024-01-01T01:10:00Z";

/// The small clusters in a real Prometheus.
pub fn pairs() -> Prometheus {
    backfilled(pair_samples())
}

/// The same in a real VictoriaMetrics.
pub fn pairs_in_victoria_metrics() -> Prometheus {
    let (folder, victoria) = (pair_samples(), Prometheus::victoria_metrics(Scratch::default(), ""));
    let curl = format!("curl --fail --silent --noproxy '*' {}", victoria.url());
    // It takes times in milliseconds.
    sh(format!(
        "sed '/^#/d; s/$/000/' {folder}/samples | {curl}/api/v1/import/prometheus --data-binary @-; {curl}/internal/force_flush"
    ));
    victoria
        .value(&format!("count_over_time(nvmelag_build_info{{cluster='down'}}[2h] @ {})", START + 2 * HOUR));
    victoria
}

/// Small clusters, each of the initiator `app` and the target `store`, and each named for what happens in it.
fn pair_samples() -> Scratch {
    const PATH: &str = r#"device="nvme0c0n1""#;
    const UNDECIDED: &str = r#"cause="fabric_or_target",confidence="possible""#;
    const STORM: &str = r#"cause="pfc_storm",confidence="proven",culprit_kind="port",culprit="eth0""#;
    let (ended, lasting) = ([minutes(6, 7)], [minutes(8, 30)]);
    let served = format!(r#"device="{}""#, nqn(0));
    let app = |writer: &mut Writer, cluster| {
        writer.daemon(cluster, "app", 0, 1);
        let path = format!(r#"{PATH},transport="rdma",address="traddr=10.0.0.1",nqn="{}""#, nqn(0));
        writer.info("nvmelag_device_info", &path);
        writer.info("nvmelag_device_port_info", &format!(r#"{PATH},interface="eth0""#));
        writer.info("nvmelag_path_info", &format!(r#"{PATH},hostnqn="nqn.app""#));
        writer.reads("nvme0c0n1", 0, 1.0);
    };
    let store = |writer: &mut Writer, cluster| {
        writer.daemon(cluster, "store", 1, 1);
        writer.info(
            "nvmelag_target_port_info",
            &format!(r#"nqn="{}",address="10.0.0.1",interface="eth0""#, nqn(0)),
        );
    };
    samples(15, |writer| {
        let loss = r#"cause="fabric_loss",confidence="likely",culprit_kind="path",culprit="nvme0c0n1""#;
        let flood = r#"cause="interference",confidence="likely",culprit_kind="host",culprit="nqn.app""#;
        for (cluster, at_app, at_store) in [("loss", loss, UNDECIDED), ("flood", UNDECIDED, flood)] {
            app(writer, cluster);
            writer.incidents(&format!("{PATH},{at_app}"), &ended);
            store(writer, cluster);
            writer.incidents(&format!("{served},{at_store}"), &ended);
        }
        // Their series begin minutes before the storm, or in it.
        for (cluster, since) in [("young", minutes(3, 4).start), ("younger", ended[0].start + 15)] {
            writer.since = since;
            app(writer, cluster);
            writer.incidents(&format!("{PATH},{STORM}"), &ended);
            writer.storms(0, "rx", &ended);
            store(writer, cluster);
            writer.incidents(STORM, &ended);
            writer.storms(0, "tx", &ended);
        }
        writer.since = 0;
        // The last two do not export their clock.
        for (cluster, ahead, when) in [
            ("behind", -120.0, &lasting),
            ("ahead", 240.0, &ended),
            ("behind-untold", -120.0, &lasting),
            ("ahead-untold", 240.0, &ended),
        ] {
            writer.ahead = ahead;
            app(writer, cluster);
            writer.incidents(&format!("{PATH},{UNDECIDED}"), when);
        }
        writer.ahead = 0.0;
        app(writer, "switches");
        writer.other_switches("switches");
        app(writer, "down");
    })
}
