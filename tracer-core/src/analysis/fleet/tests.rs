//! Synthetic clusters. `tests/host/fleet.rs` takes a large one through a real Prometheus.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::cluster::{Complaint, DiskIndex, Export, FarEnd, Load, PortStorm, Verdict};
use super::*;
use crate::analysis::report::CulpritKind;
use crate::model::{Confidence, Direction, Nanos, Neighbour, Op};
use crate::settings::SwitchesConfig;

const INITIATORS: usize = 24;
const TARGETS: usize = 4;
const RAILS: [&str; 2] = ["eth0", "eth1"];

fn span(start: i64, end: i64) -> Span {
    Span { start: Timestamp::from_second(start).unwrap(), end: Timestamp::from_second(end).unwrap() }
}

fn load(latency: f64, requests_per_second: f64) -> BTreeMap<Op, Load> {
    let latencies = (0..12).map(|step| (span(step * 300, step * 300 + 300), latency)).collect();
    [(Op::Read, Load { latencies, requests_per_second, bytes_per_second: requests_per_second * 4096.0 })]
        .into()
}

/// Each initiator uses each target over two rails. A rail has three switches for initiators, and one for
/// targets. The last target runs no nvmelag.
fn cluster() -> Cluster {
    let host = |name: String, switch: usize, exports| Host {
        instance: format!("{name}:10420"),
        neighbours: RAILS
            .map(|rail| {
                (rail.into(), Neighbour { switch: format!("{rail}-leaf{switch}"), port: name.clone() })
            })
            .into(),
        name,
        coverage: Coverage::Whole,
        settings: BTreeMap::new(),
        exports,
        alarms: BTreeSet::new(),
    };
    let mut cluster = Cluster::default();
    cluster.hosts.extend((0..INITIATORS).map(|number| host(format!("h{number}"), number % 3, Vec::new())));
    for target in 0..TARGETS {
        let nqn = format!("nqn:t{target}");
        let server = if target + 1 < TARGETS {
            let export = Export { nqn: nqn.clone(), address: None, interface: None };
            cluster.hosts.push(host(format!("t{target}"), 3, vec![export]));
            Server::Host(HostId(INITIATORS + target))
        } else {
            Server::Appliance("10.0.0.3".into())
        };
        for (initiator, rail) in (0..INITIATORS).flat_map(|initiator| [(initiator, 0), (initiator, 1)]) {
            let ports = vec![RAILS[rail].to_owned()];
            let far_end = FarEnd {
                nqn: nqn.clone(),
                address: format!("10.{rail}.0.{target}"),
                server: server.clone(),
                ports: ports.clone(),
            };
            let name = format!("t{target}-{}", RAILS[rail]);
            cluster.disks.push(Disk {
                host: HostId(initiator),
                name,
                model: None,
                ports,
                far_end: Some(far_end),
                loads: load(1e-4, 1000.0),
            });
        }
    }
    cluster
}

fn complaint(host: HostId, device: &str, disk: Option<DiskIndex>, cause: Cause, span: Span) -> Complaint {
    let verdict = Verdict { host, span, cause, confidence: Confidence::Possible, culprit: None };
    Complaint { verdict, ongoing: false, device: device.into(), disk }
}

/// The paths that `suffers` picks, by their host's number and their name, complain.
fn hurt(cluster: &mut Cluster, cause: Cause, span: Span, suffers: impl Fn(usize, &str) -> bool) {
    for (index, disk) in cluster.disks.iter().enumerate().filter(|(_, disk)| suffers(disk.host.0, &disk.name))
    {
        cluster.complaints.push(complaint(disk.host, &disk.name, Some(DiskIndex(index)), cause, span));
    }
    cluster.complaints.sort_by_key(|complaint| complaint.verdict.span);
}

fn slow(cluster: &mut Cluster, suffers: impl Fn(usize, &str) -> bool) {
    hurt(cluster, Cause::FabricOrTarget, span(1000, 1060), suffers);
}

fn verdicts(cluster: &Cluster) -> Vec<String> {
    let mut incidents = Findings::of(cluster).incidents;
    incidents.sort_by_key(Incident::rank);
    let told = incidents.iter().map(|incident| {
        let culprit = incident.culprit.as_ref().map_or("nobody".into(), |culprit| {
            format!("{} {} of {}", culprit.kind, culprit.name, culprit.host.as_deref().unwrap_or("-"))
        });
        format!("{} {}: {culprit}, {} hosts", incident.confidence, incident.cause, incident.hosts().len())
    });
    told.collect()
}

#[test]
fn a_healthy_cluster_has_nothing() {
    let cluster = cluster();
    let findings = Findings::of(&cluster);
    assert!(findings.incidents.is_empty() && findings.slow.is_empty() && findings.odd_settings.is_empty());
}

#[test]
fn an_appliance_is_blamed_though_a_third_of_its_initiators_noticed_nothing() {
    let mut cluster = cluster();
    slow(&mut cluster, |host, path| path.starts_with("t3") && host < 16);
    assert_eq!(verdicts(&cluster), ["likely target: target nqn:t3 of -, 16 hosts"]);
}

#[test]
fn a_target_that_knows_it_was_slow_is_proven_and_one_that_was_quick_is_acquitted() {
    let mut cluster = cluster();
    slow(&mut cluster, |_, path| path.starts_with("t1"));
    assert_eq!(verdicts(&cluster), ["likely fabric: target t1 of t1, 24 hosts"]);
    cluster.complaints.push(complaint(
        HostId(INITIATORS + 1),
        "nqn:t1",
        None,
        Cause::LocalDevice,
        span(995, 1060),
    ));
    assert_eq!(verdicts(&cluster), ["proven target: target nqn:t1 of t1, 25 hosts"]);
}

#[test]
fn one_link_of_a_target_one_switch_and_one_rail_are_told_apart() {
    let verdicts_of = |suffers: fn(usize, &str) -> bool| {
        let mut cluster = cluster();
        slow(&mut cluster, suffers);
        verdicts(&cluster)
    };
    assert_eq!(verdicts_of(|_, path| path == "t1-eth1"), ["likely fabric: port eth1 of t1, 24 hosts"]);
    assert_eq!(
        verdicts_of(|host, path| host % 3 == 1 && path.ends_with("eth0")),
        ["likely fabric: switch eth0-leaf1 of -, 8 hosts"]
    );
    assert_eq!(
        verdicts_of(|_, path| path.ends_with("eth1") && path < "t3"),
        ["likely fabric: switch eth1-leaf3 of -, 24 hosts"]
    );
    assert_eq!(verdicts_of(|_, path| path.ends_with("eth1")), ["likely fabric: rail eth1 of -, 24 hosts"]);
}

#[test]
fn two_hosts_with_troubles_of_their_own_are_not_made_one_incident() {
    let mut cluster = cluster();
    slow(&mut cluster, |host, path| host == 0 || host == 3 && path.ends_with("eth1"));
    assert_eq!(
        verdicts(&cluster),
        ["likely fabric: host h0 of h0, 1 hosts", "likely fabric: port eth1 of h3, 1 hosts"]
    );
}

#[test]
fn two_causes_at_once_stay_two() {
    let mut cluster = cluster();
    slow(&mut cluster, |host, path| path.starts_with("t3") || host % 3 == 1 && path.ends_with("eth0"));
    assert_eq!(
        verdicts(&cluster),
        ["likely target: target nqn:t3 of -, 24 hosts", "likely fabric: switch eth0-leaf1 of -, 8 hosts"]
    );
}

#[test]
fn hosts_that_were_idle_or_cannot_tell_are_no_witnesses() {
    let mut cluster = cluster();
    slow(&mut cluster, |host, path| host == 0 && path == "t3-eth0");
    assert_eq!(verdicts(&cluster), ["possible fabric: port eth0 of h0, 1 hosts"]);
    for host in &mut cluster.hosts[1..12] {
        host.coverage = Coverage::MissingMetrics;
    }
    for disk in cluster.disks.iter_mut().filter(|disk| disk.host.0 >= 12) {
        disk.loads.clear();
    }
    assert_eq!(verdicts(&cluster), ["possible fabric_or_target: nobody, 1 hosts"]);
}

#[test]
fn a_path_that_has_been_slow_all_day_does_not_date_a_later_incident() {
    let mut cluster = cluster();
    hurt(&mut cluster, Cause::Fabric, span(0, 3600), |host, path| host == 0 && path == "t3-eth0");
    slow(&mut cluster, |host, path| host > 0 && path.starts_with("t3"));
    let incidents = Findings::of(&cluster).incidents;
    assert_eq!(
        incidents.iter().map(|incident| incident.span).collect::<Vec<_>>(),
        [span(0, 3600), span(1000, 1060)]
    );
}

fn storm(host: usize, direction: Direction, priority: &str) -> PortStorm {
    let priority = priority.parse().ok();
    PortStorm {
        host: HostId(host),
        interface: "eth0".into(),
        priority,
        direction,
        span: span(1020, 1080),
        ongoing: false,
    }
}

#[test]
fn a_storm_has_its_source_its_victims_and_the_paths_behind_them_but_not_another_priority() {
    let mut cluster = cluster();
    cluster.storms = vec![
        storm(INITIATORS, Direction::Tx, "3"),
        storm(1, Direction::Rx, "3"),
        storm(2, Direction::Rx, "5"),
    ];
    slow(&mut cluster, |host, path| host > 20 && path == "t0-eth0");
    assert_eq!(
        verdicts(&cluster),
        ["proven pfc_storm: port eth0 of t0, 4 hosts", "proven pfc_storm: nobody, 1 hosts"]
    );
}

#[test]
fn a_target_that_was_slow_seconds_before_it_stormed_keeps_its_initiators() {
    let mut cluster = cluster();
    let target = HostId(INITIATORS);
    cluster.storms = vec![storm(INITIATORS, Direction::Tx, "3")];
    cluster.complaints.push(complaint(target, "nqn:t0", None, Cause::Target, span(1004, 1010)));
    cluster.complaints.push(complaint(target, "", None, Cause::PfcStorm, span(1018, 1023)));
    hurt(&mut cluster, Cause::FabricOrTarget, span(1004, 1010), |host, path| host < 3 && path == "t0-eth0");
    hurt(&mut cluster, Cause::FabricOrTarget, span(1018, 1023), |host, path| host < 2 && path == "t0-eth0");
    assert_eq!(
        verdicts(&cluster),
        ["proven pfc_storm: port eth0 of t0, 2 hosts", "proven target: target nqn:t0 of t0, 4 hosts"]
    );
}

#[test]
fn only_what_is_always_slower_under_like_load_is_listed() {
    let mut cluster = cluster();
    for (host, loads) in
        [(0, load(2e-4, 500.0)), (1, load(4e-4, 9000.0)), (2, load(1.3e-4, 1000.0)), (3, load(1e-4, 1000.0))]
    {
        cluster
            .disks
            .iter_mut()
            .filter(|disk| disk.host.0 == host)
            .for_each(|disk| disk.loads = loads.clone());
    }
    // A bad half hour is an incident, and not a slow host.
    for load in
        cluster.disks.iter_mut().filter(|disk| disk.host.0 == 3).flat_map(|disk| disk.loads.values_mut())
    {
        load.latencies[..7].iter_mut().for_each(|(_, latency)| *latency = 0.01);
    }
    let slow = Findings::of(&cluster).slow;
    assert_eq!(
        slow.iter().map(|slow| (slow.host.0, slow.devices.len(), slow.factor())).collect::<Vec<_>>(),
        [(0, 8, 2.0)]
    );
}

fn series(labels: &[(&str, &str)], points: &[(i64, f64)]) -> Series {
    let labels =
        labels.iter().chain(&[("instance", "h:1")]).map(|&(name, value)| (name.into(), value.into()));
    let points = points.iter().map(|&(time, value)| (Timestamp::from_second(time).unwrap(), value));
    Series { labels: labels.collect(), points: points.collect() }
}

#[test]
fn a_verdict_that_its_host_has_revised_is_told_once_and_an_unknown_cause_is_kept() {
    let scope = Scope {
        window: span(0, 3600),
        matchers: Matchers::default(),
        cluster_label: "cluster".parse().unwrap(),
    };
    let first = [("device", "a"), ("cause", "fabric_or_target")];
    let last = [("device", "a"), ("cause", "cosmic_rays"), ("culprit_kind", "device"), ("culprit", "a")];
    let answers = Answers::from([
        (Question::Scrapes, vec![series(&[], &[(3600, 10.0)])]),
        (
            Question::IncidentStarts,
            vec![series(&first, &[(1020, 1000.0)]), series(&last, &[(1080, 1000.0), (1620, 1000.0)])],
        ),
        (
            Question::IncidentEnds,
            vec![series(&first, &[(1020, 1015.0)]), series(&last, &[(1080, 1060.0), (1620, 1060.0)])],
        ),
    ]);
    let survey = Survey::new(&scope, &SwitchesConfig::default(), &answers);
    let [Complaint { verdict, .. }] = &survey.clusters[0].complaints[..] else { panic!("not one complaint") };
    assert_eq!((verdict.cause, verdict.span), (Cause::Unknown, span(1000, 1060)));
    assert_eq!(verdict.culprit, Some((CulpritKind::Device, "a".into())));
    assert_eq!(survey.clusters[0].hosts[0].coverage, Coverage::Down);
}

#[test]
fn a_window_counts_back_from_its_end_and_has_limits() {
    let now = Timestamp::from_second(90_000).unwrap();
    let window = |since: &str, until: Option<&str>| {
        Span::window(since.parse().unwrap(), until.map(|until| until.parse().unwrap()), now)
    };
    assert_eq!(window("10m", None).unwrap(), span(89_400, 90_000));
    assert_eq!(window("20m", Some("10m")).unwrap(), span(88_800, 89_400));
    assert_eq!(window("23:00", Some("00:30")).unwrap().length(), Nanos::secs(5400));
    assert!(window("5m", Some("10m")).is_err() && window("8d", None).is_err());
}
