//! Synthetic clusters. `tests/host/fleet.rs` takes a large one through a real Prometheus.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nvmelag_core::analysis::report::CulpritKind;
use nvmelag_core::model::{Cause, Confidence, Device, Nanos, Neighbour, Op, Severity, SizeClass, Transport};
use nvmelag_core::settings::SwitchesConfig;

use super::cluster::{DiskLoad, ScrapedHost};
use super::*;
use crate::detect::Storm;
use crate::finding::{CauseShare, Culprit, HostFinding, Percentile, Rise, Series, Symptom};
use crate::incident::Incident;
use crate::time::TimeSpan;
use crate::topology::{Host, HostCoverage, HostId, Path, ServingHost, Topology};

const INITIATORS: usize = 24;
const TARGETS: usize = 4;
const RAILS: [&str; 2] = ["eth0", "eth1"];

fn span(start: i64, end: i64) -> TimeSpan {
    TimeSpan { start: Timestamp::from_second(start).unwrap(), end: Timestamp::from_second(end).unwrap() }
}

fn load(latency: f64, requests_per_second: f64) -> BTreeMap<Op, DiskLoad> {
    let bytes_per_second = requests_per_second * 4096.0;
    [(Op::Read, DiskLoad { latencies: vec![latency; 12], requests_per_second, bytes_per_second })].into()
}

/// Each initiator uses each target over two rails. A rail has three switches for initiators, and one for
/// targets. The last target runs no nvmelag.
fn cluster() -> Cluster {
    let host = |name: String, switch: usize| {
        let neighbour = |rail| Neighbour { switch: format!("{rail}-leaf{switch}"), port: name.clone() };
        let neighbours = RAILS.map(|rail| (rail.into(), neighbour(rail))).into();
        Host { neighbours, coverage: Some(HostCoverage::Whole), ..Host::named(&name) }
    };
    let mut hosts: Vec<_> = (0..INITIATORS).map(|number| host(format!("h{number}"), number % 3)).collect();
    hosts.extend((0..TARGETS - 1).map(|number| host(format!("t{number}"), 3)));
    let mut paths = Vec::new();
    for target in 0..TARGETS {
        for (initiator, rail) in (0..INITIATORS).flat_map(|initiator| [(initiator, 0), (initiator, 1)]) {
            let ports = vec![RAILS[rail].to_owned()];
            let device = Device {
                transport: Transport::Tcp,
                nqn: Some(format!("nqn:t{target}")),
                address: Some(format!("traddr=10.{rail}.0.{target}")),
                ports: ports.clone(),
                ..Device::named(&format!("t{target}-{}", RAILS[rail]))
            };
            let serving = ServingHost { host: HostId(INITIATORS + target), ports, disks: Vec::new() };
            let (target, busy) = ((target + 1 < TARGETS).then_some(serving), vec![span(0, 3600)]);
            paths.push(Path { host: HostId(initiator), device: device.into(), target, busy, health: None });
        }
    }
    let (loads, scraped) = (vec![load(1e-4, 1000.0); paths.len()], vec![ScrapedHost::default(); hosts.len()]);
    Cluster { topology: Topology::new(hosts, paths), hosts: scraped, loads, ..Cluster::default() }
}

fn reported(
    host: HostId,
    device: &Device,
    (cause, confidence): (Cause, Confidence),
    span: TimeSpan,
) -> HostFinding {
    let causes = vec![CauseShare::whole(cause, confidence)];
    let finding = HostFinding::new(device.clone().into(), (span.start, span.end), Symptom::Reported, causes);
    HostFinding { host, lost_time: span.length().seconds(), ..finding }
}

/// A target reports this about its own subsystem.
fn report_at_target(cluster: &mut Cluster, target: usize, verdict: (Cause, Confidence), span: TimeSpan) {
    let nqn = format!("nqn:t{target}");
    let device = Device { nqn: Some(nqn.clone()), ..Device::named(&nqn) };
    cluster.findings.push(HostFinding {
        is_target: true,
        severity: if verdict.0 == Cause::Saturated { Severity::Info } else { Severity::Warning },
        ..reported(HostId(INITIATORS + target), &device, verdict, span)
    });
}

/// The paths that `picks` picks, by their host's number and their name, report this.
fn report(
    cluster: &mut Cluster,
    verdict: (Cause, Confidence),
    span: TimeSpan,
    picks: impl Fn(usize, &str) -> bool,
) {
    let paths = cluster.topology.paths().iter().filter(|path| picks(path.host.0, &path.device.name));
    cluster.findings.extend(paths.map(|path| reported(path.host, &path.device, verdict, span)));
}

const UNDECIDED: (Cause, Confidence) = (Cause::FabricOrTarget, Confidence::Possible);

fn slow(cluster: &mut Cluster, picks: impl Fn(usize, &str) -> bool) {
    report(cluster, UNDECIDED, span(1000, 1060), picks);
}

fn verdicts(cluster: &Cluster) -> Vec<String> {
    let told = cluster.incidents().into_iter().map(|incident| {
        let culprit = incident.culprit.as_ref().map_or("nobody".into(), |culprit| {
            let host = culprit.host.map_or("-", |host| &cluster.topology.host(host).name);
            format!("{} {} of {host}", culprit.kind, culprit.name)
        });
        let hosts = incident.hosts().into_iter().chain(incident.storms.iter().map(|storm| storm.host));
        format!(
            "{} {}: {culprit}, {} hosts",
            incident.confidence(),
            incident.cause(),
            hosts.collect::<BTreeSet<_>>().len()
        )
    });
    told.collect()
}

#[test]
fn a_healthy_cluster_has_nothing() {
    let cluster = cluster();
    assert!(
        cluster.incidents().is_empty()
            && slow_outliers(&cluster).is_empty()
            && odd_settings(&cluster).is_empty()
    );
}

#[test]
fn an_appliance_is_blamed_though_a_third_of_its_initiators_noticed_nothing() {
    let mut cluster = cluster();
    slow(&mut cluster, |host, path| path.starts_with("t3") && host < 16);
    assert_eq!(verdicts(&cluster), ["likely target: target nqn:t3 of -, 16 hosts"]);
}

#[test]
fn a_target_that_knows_it_was_slow_is_as_sure_as_it_says_and_a_silent_one_proves_nothing() {
    let mut cluster = cluster();
    slow(&mut cluster, |_, path| path.starts_with("t1"));
    assert_eq!(verdicts(&cluster), ["possible fabric: target t1 of t1, 24 hosts"]);
    report_at_target(&mut cluster, 1, (Cause::LocalDevice, Confidence::Likely), span(995, 1060));
    assert_eq!(verdicts(&cluster), ["likely target: target nqn:t1 of t1, 25 hosts"]);
}

#[test]
fn a_target_that_cannot_tell_does_not_overrule_an_initiator_that_counted_loss() {
    let mut cluster = cluster();
    report(&mut cluster, (Cause::FabricLoss, Confidence::Likely), span(1000, 1060), |host, path| {
        host == 0 && path == "t1-eth0"
    });
    report_at_target(&mut cluster, 1, UNDECIDED, span(1000, 1060));
    let [incident] = &cluster.incidents()[..] else { panic!("{:?}", verdicts(&cluster)) };
    assert_eq!((incident.cause(), incident.confidence()), (Cause::FabricLoss, Confidence::Likely));
}

#[test]
fn a_target_that_blames_an_initiator_keeps_that_verdict() {
    let mut cluster = cluster();
    slow(&mut cluster, |host, path| host < 3 && path.starts_with("t1"));
    report_at_target(&mut cluster, 1, (Cause::Interference, Confidence::Likely), span(1000, 1060));
    cluster.findings.last_mut().unwrap().reported_culprit =
        Some(Culprit::new(CulpritKind::Host, "", Some(HostId(7))));
    assert_eq!(verdicts(&cluster), ["likely interference: host  of h7, 4 hosts"]);
}

#[test]
fn other_io_is_blamed_on_the_initiator_that_saw_it_arrive_and_not_on_a_target_that_names_no_sender() {
    let other_io = (Cause::Interference, Confidence::Likely);
    for (kind, name) in [(CulpritKind::Device, "disk"), (CulpritKind::Tenant, "/")] {
        let mut cluster = cluster();
        report(&mut cluster, other_io, span(1000, 1060), |host, path| host == 0 && path == "t1-eth0");
        report_at_target(&mut cluster, 1, other_io, span(995, 1065));
        for (finding, (kind, name)) in
            cluster.findings.iter_mut().zip([(CulpritKind::Device, "t1-eth0"), (kind, name)])
        {
            finding.reported_culprit = Some(Culprit::new(kind, name, Some(finding.host)));
        }
        assert_eq!(verdicts(&cluster), ["likely interference: device t1-eth0 of h0, 2 hosts"]);
    }
}

#[test]
fn the_initiators_of_a_saturated_target_have_no_fault_unless_they_saw_one_on_the_wire() {
    let saturated = (Cause::Saturated, Confidence::Likely);
    let told = |own, symptom: Symptom| {
        let mut cluster = cluster();
        report(&mut cluster, own, span(1000, 1060), |host, path| host < 2 && path == "t1-eth0");
        cluster
            .findings
            .iter_mut()
            .for_each(|each| (each.symptom, each.severity) = (symptom.clone(), Severity::Warning));
        report_at_target(&mut cluster, 1, saturated, span(1000, 1060));
        let incidents = cluster.incidents();
        let first = incidents.iter().find(|incident| incident.has_paths()).unwrap();
        (first.cause(), first.hosts().len(), first.severity())
    };
    let series = Series { op: Op::Read, size: SizeClass::UpTo4K };
    let slower =
        Symptom::Slower(Rise { series, percentile: Percentile::P50, value: Nanos(9), normal: Nanos(1) });
    for own in [UNDECIDED, (Cause::Target, Confidence::Proven)] {
        assert_eq!(told(own, slower.clone()), (Cause::Saturated, 3, Severity::Info));
    }
    assert_eq!(told(saturated, Symptom::Reported), (Cause::Saturated, 3, Severity::Warning));
    assert_eq!(told((Cause::FabricLoss, Confidence::Likely), slower).0, Cause::FabricLoss);
}

#[test]
fn one_link_of_a_target_one_switch_and_one_rail_are_told_apart() {
    let verdicts_of = |picks: fn(usize, &str) -> bool| {
        let mut cluster = cluster();
        slow(&mut cluster, picks);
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
        ["likely fabric: host  of h0, 1 hosts", "likely fabric: port eth1 of h3, 1 hosts"]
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
fn hosts_that_were_idle_or_cannot_tell_rule_nothing_out() {
    let mut cluster = cluster();
    slow(&mut cluster, |host, path| host == 0 && path == "t3-eth0");
    assert_eq!(verdicts(&cluster), ["possible fabric: path t3-eth0 of h0, 1 hosts"]);
    let idle = cluster.topology.paths().iter().map(|path| Path { busy: Vec::new(), ..path.clone() });
    cluster.topology = Topology::new(cluster.topology.hosts.clone(), idle.collect());
    assert_eq!(verdicts(&cluster), ["possible fabric_or_target: nobody, 1 hosts"]);
}

#[test]
fn a_path_that_has_been_slow_all_day_does_not_date_a_later_incident() {
    let mut cluster = cluster();
    report(&mut cluster, (Cause::Fabric, Confidence::Possible), span(0, 3600), |host, path| {
        host == 0 && path == "t3-eth0"
    });
    slow(&mut cluster, |host, path| host > 0 && path.starts_with("t3"));
    let spans: BTreeSet<_> = cluster.incidents().iter().map(Incident::span).collect();
    assert_eq!(spans, [span(0, 3600), span(1000, 1060)].into());
}

fn storm(host: usize, lane: &str, span: TimeSpan) -> Storm {
    let (host, port, lane, initiators) =
        (HostId(host), "eth0".into(), lane.parse().unwrap(), BTreeSet::new());
    Storm {
        host,
        port,
        lane,
        span,
        is_timed: true,
        ongoing: false,
        quarantined: false,
        pause: None,
        initiators,
        jobs: BTreeSet::new(),
    }
}

#[test]
fn a_storm_has_its_source_its_victims_and_the_paths_behind_them_but_not_another_priority() {
    let mut cluster = cluster();
    cluster.storms = [(INITIATORS, "3-tx"), (1, "3-rx"), (2, "5-rx")]
        .map(|(host, lane)| storm(host, lane, span(1000, 1060)))
        .into();
    slow(&mut cluster, |host, path| host > 20 && path == "t0-eth0");
    assert_eq!(
        verdicts(&cluster),
        ["proven pfc_storm: port eth0 of t0, 5 hosts", "proven pfc_storm: nobody, 1 hosts"]
    );
}

#[test]
fn a_target_that_was_slow_seconds_before_it_stormed_keeps_its_initiators() {
    let mut cluster = cluster();
    cluster.storms = vec![storm(INITIATORS, "3-tx", span(1018, 1023))];
    report_at_target(&mut cluster, 0, (Cause::Target, Confidence::Proven), span(1004, 1010));
    report(&mut cluster, UNDECIDED, span(1004, 1010), |host, path| host < 3 && path == "t0-eth0");
    report(&mut cluster, UNDECIDED, span(1018, 1023), |host, path| host < 2 && path == "t0-eth0");
    assert_eq!(
        verdicts(&cluster),
        ["proven pfc_storm: port eth0 of t0, 3 hosts", "proven target: target nqn:t0 of t0, 4 hosts"]
    );
}

#[test]
fn only_what_is_always_slower_under_like_load_is_listed() {
    let mut cluster = cluster();
    // A bad half hour is an incident, and not a slow host.
    let mut half_slow = load(1e-4, 1000.0);
    half_slow.values_mut().for_each(|load| load.latencies[..7].fill(0.01));
    for (host, loads) in
        [(0, load(2e-4, 500.0)), (1, load(4e-4, 9000.0)), (2, load(1.3e-4, 1000.0)), (3, half_slow)]
    {
        let own =
            cluster.topology.paths().iter().zip(&mut cluster.loads).filter(|(path, _)| path.host.0 == host);
        own.for_each(|(_, own)| own.clone_from(&loads));
    }
    let slow = slow_outliers(&cluster);
    assert_eq!(
        slow.iter().map(|slow| (slow.host.0, slow.devices.len(), slow.factor())).collect::<Vec<_>>(),
        [(0, 8, 2.0)]
    );
}

fn series(labels: &[(&str, &str)], points: &[(i64, f64)]) -> TimeSeries {
    let labels =
        labels.iter().chain(&[("instance", "h:1")]).map(|&(name, value)| (name.into(), value.into()));
    let points = points.iter().map(|&(time, value)| (Timestamp::from_second(time).unwrap(), value));
    TimeSeries { labels: labels.collect(), points: points.collect() }
}

/// One host whose incident has the labels `first`, and then `last`.
fn revised(first: &[(&str, &str)], last: &[(&str, &str)]) -> Cluster {
    let scope = Scope {
        has_native_histograms: true,
        window: span(0, 3600),
        matchers: Matchers::default(),
        cluster_label: "cluster".parse().unwrap(),
    };
    let answers = Answers::from([
        (QueryKind::Scrapes, vec![series(&[], &[(3600, 10.0)])]),
        (
            QueryKind::IncidentStarts,
            vec![series(first, &[(1020, 1000.0)]), series(last, &[(1080, 1000.0), (1620, 1000.0)])],
        ),
        (
            QueryKind::IncidentEnds,
            vec![series(first, &[(1020, 1015.0)]), series(last, &[(1080, 1060.0), (1620, 1060.0)])],
        ),
    ]);
    FleetSnapshot::new(&scope, &SwitchesConfig::default(), &answers).clusters.remove(0)
}

#[test]
fn an_incident_has_the_last_severity_that_its_host_exported_or_else_is_a_warning() {
    for (label, severity) in
        [("info", Severity::Info), ("critical", Severity::Critical), ("", Severity::Warning)]
    {
        let cluster =
            revised(&[("device", "a"), ("severity", "warning")], &[("device", "a"), ("severity", label)]);
        assert_eq!(cluster.incidents().iter().map(Incident::severity).collect::<Vec<_>>(), [severity]);
    }
}

#[test]
fn a_verdict_that_its_host_has_revised_is_told_once_and_an_unknown_cause_is_kept() {
    let first = [("device", "a"), ("cause", "fabric_or_target")];
    let last = [("device", "a"), ("cause", "cosmic_rays"), ("culprit_kind", "device"), ("culprit", "a")];
    let cluster = revised(&first, &last);
    let [incident] = &cluster.incidents()[..] else { panic!("not one incident") };
    assert_eq!((incident.cause(), incident.span()), (Cause::Unknown, span(1000, 1060)));
    assert_eq!(incident.culprit, Some(Culprit::new(CulpritKind::Device, "a", Some(HostId(0)))));
    assert_eq!(cluster.topology.hosts[0].coverage, Some(HostCoverage::Down));
}

#[test]
fn a_window_counts_back_from_its_end_and_has_limits() {
    let now = Timestamp::from_second(90_000).unwrap();
    let window = |since: &str, until: Option<&str>| {
        window(since.parse().unwrap(), until.map(|until| until.parse().unwrap()), now)
    };
    assert_eq!(window("10m", None).unwrap(), span(89_400, 90_000));
    assert_eq!(window("20m", Some("10m")).unwrap(), span(88_800, 89_400));
    assert_eq!(window("23:00", Some("00:30")).unwrap().length(), Nanos::secs(5400));
    assert!(window("5m", Some("10m")).is_err() && window("8d", None).is_err());
}
