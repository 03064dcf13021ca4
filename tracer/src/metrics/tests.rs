use super::family::Samples;
use super::*;
use crate::view::testing::{incident, objective};
use nvmelag_core::analysis::report::{CulpritKind, CulpritReport};
use nvmelag_core::model::{Cause, Device, DiskId, Histogram, Interval, Moment, Nanos, Op, Transport};
use nvmelag_core::testing::{interval, path, requests, served, tenant};

fn page(totals: &Totals) -> String {
    String::from_utf8(encode(of_totals(totals), Format::Text).unwrap()).unwrap()
}

fn add(totals: &mut Totals, disk: u32, device: &Device, count: usize) {
    let mut interval = interval(0, device, requests(&[(count, [1, 2, 100, 4])]));
    let activity = interval.activity.devices.remove(&DiskId(1)).unwrap();
    interval.activity.devices.insert(DiskId(disk), activity);
    totals.is_tracing = true;
    totals.add(&interval, false, Nanos::SECOND);
}

#[test]
fn values_below_on_and_above_each_edge_are_counted_under_the_right_le() {
    for (place, (edge, _)) in buckets::classic_buckets(&Histogram::default())
        .into_iter()
        .enumerate()
        .filter(|(_, b)| b.0.is_finite())
    {
        let edge = (edge * 1e9).round() as u64;
        let buckets = buckets::classic_buckets(&[edge - 1, edge, edge + 1].map(Nanos).into_iter().collect());
        assert_eq!((buckets[place].1, buckets[place + 1].1), (2, 1), "{edge}");
    }
}

#[test]
fn a_value_is_at_most_a_thirty_second_outside_its_native_bucket() {
    for ns in (0..900).map(|step| (100.0 * 1.0228_f64.powi(step)) as u64) {
        let (&index, _) =
            buckets::native_buckets(&[Nanos(ns)].into_iter().collect()).first_key_value().unwrap();
        let edge = |index: i32| (f64::from(index) / 8.0).exp2() * 1e9;
        assert!((edge(index - 1) * 31.0 / 32.0..=edge(index) * 33.0 / 32.0).contains(&(ns as f64)), "{ns}");
    }
}

#[test]
fn a_reused_name_starts_from_zero_and_a_vanished_disk_expires() {
    let mut totals = Totals::default();
    let disk = path("disk", Transport::Pcie);
    for (id, count, expected) in [(1, 5, 5), (1, 5, 10), (2, 3, 3)] {
        add(&mut totals, id, &disk, count);
        assert!(page(&totals).contains(&format!(
            "nvmelag_io_duration_seconds_count{{device=\"disk\",op=\"read\"}} {expected}\n"
        )));
    }
    let second = Interval { length: Nanos::SECOND, ..Interval::default() };
    totals.add(&second, false, Nanos::SECOND);
    assert!(
        page(&totals).contains("nvmelag_io_errors_total{device=\"disk\"} 0")
            && !page(&totals).contains("device_info")
    );
    for _ in 0..30 {
        totals.add(&second, false, Nanos::SECOND);
    }
    assert!(!page(&totals).contains("disk\""));
}

#[test]
fn odd_names_stay_inside_their_label() {
    let mut totals = Totals::default();
    add(
        &mut totals,
        1,
        &Device { nqn: Some("a\"} 1\n# EOF\nb\\".into()), ..path("disk", Transport::Tcp) },
        1,
    );
    assert!(page(&totals).contains(r#"nqn="a\"} 1\n# EOF\nb\\","#));
}

#[test]
fn tenants_and_waits_have_series_only_where_asked_for_and_seen() {
    let mut second = interval(0, &path("disk", Transport::Pcie), requests(&[(3, [1, 2, 100, 4])]));
    let page_with = |cgroups, second: &Interval| {
        let mut totals = Totals::default();
        (totals.is_tracing, totals.cgroups) = (true, cgroups);
        totals.add(second, false, Nanos::SECOND);
        page(&totals)
    };
    assert!(!page_with(1, &second).contains("wait_seconds"));
    let disk = second.activity.devices.get_mut(&DiskId(1)).unwrap();
    disk.tenants.0.extend([tenant("/a\"\n", 2, 100), tenant("/b", 1, 100)]);
    disk.waits.insert(Op::Read, [Nanos::ZERO; 3].into_iter().collect());
    assert!(!page_with(0, &second).contains("cgroup"));
    let page = page_with(1, &second);
    for line in [
        r#"nvmelag_io_wait_seconds_count{device="disk",op="read"} 3"#,
        r#"nvmelag_cgroup_io_bytes_total{device="disk",cgroup="/a\"\n",op="read"} 8192"#,
        r#"nvmelag_cgroup_io_bytes_total{device="disk",cgroup="other",op="read"} 4096"#,
    ] {
        assert!(page.contains(line), "{line}: {page}");
    }
}

#[test]
fn a_controller_number_that_another_host_gets_keeps_one_series_and_names_its_new_holder() {
    let mut totals = Totals::default();
    for host in [1, 2] {
        let mut second = Interval { length: Nanos::SECOND, ..Interval::default() };
        served(&mut second, "nqn.t", 7, host, 5, 100);
        served(&mut second, "nqn.t", 8, 3, 5, 100);
        totals.add(&second, false, Nanos::SECOND);
    }
    let page = page(&totals);
    let mut series: Vec<&str> = page.lines().map(|line| line.rsplit_once(' ').unwrap().0).collect();
    series.sort_unstable();
    assert!(series.windows(2).all(|pair| pair[0] != pair[1]), "{page}");
    for line in [
        r#"nvmelag_target_duration_seconds_count{nqn="nqn.t",controller="7"} 10"#,
        r#"initiator_info{nqn="nqn.t",controller="7",hostnqn="nqn.host-2",host_address="10.0.0.2","#,
        r#"backing_info{nqn="nqn.t",nsid="1",backing_device="/dev/sdb",namespace_device="sdb"} 1"#,
        r#"nvmelag_target_port_info{nqn="nqn.t",address="10.0.0.100",interface="eth0"} 1"#,
    ] {
        assert!(page.contains(line), "{line}: {page}");
    }
    assert!(!page.contains("nqn.host-1"));
}

#[test]
fn an_ended_incident_keeps_its_times_for_ten_minutes() {
    let ended = [IncidentReport { ongoing: false, ..incident(Cause::Fabric, &[1]) }];
    let page_after = |seconds| {
        let families =
            of_incidents(&ended, &[], &MetricsConfig::default(), Nanos::secs(seconds).after(ended[0].end));
        String::from_utf8(encode(families, Format::Text).unwrap()).unwrap()
    };
    assert!(page_after(599).contains(&format!("\"}} {}\n", ended[0].end.as_second())));
    assert!(!page_after(600).contains("nvmelag_incident"));
}

#[test]
fn a_tenant_that_is_to_blame_is_named_only_if_tenants_are_exported() {
    let culprit =
        CulpritReport { part: None, kind: CulpritKind::Tenant, name: "/payroll".into(), host: None };
    let incidents = [IncidentReport { culprit: Some(culprit), ..incident(Cause::Interference, &[1]) }];
    let page_with = |cgroups| {
        let config = MetricsConfig { cgroups, ..MetricsConfig::default() };
        String::from_utf8(
            encode(of_incidents(&incidents, &[], &config, incidents[0].end), Format::Text).unwrap(),
        )
        .unwrap()
    };
    assert_eq!(
        page_with(1).matches(r#"culprit_kind="tenant",culprit="/payroll",severity="warning""#).count(),
        3
    );
    let page = page_with(0);
    assert!(!page.contains("payroll") && page.matches(r#"culprit_kind="tenant""#).count() == 3, "{page}");
}

#[test]
fn an_objective_with_too_few_requests_is_neither_missed_nor_met() {
    use nvmelag_core::model::ObjectiveState::{Met, Missed, Unknown};
    let rows =
        [("sda", Missed), ("sdb", Met), ("sdc", Unknown)].map(|(device, state)| objective(device, state));
    let families = of_limits(&rows, &[("sda".into(), 0.75)].into());
    let page = String::from_utf8(encode(families, Format::Text).unwrap()).unwrap();
    let gauge =
        |device| format!("nvmelag_objective_missed{{objective=\"p99 <= 1ms for 2s\",device=\"{device}\"}} ");
    assert!(page.contains(&(gauge("sda") + "1")) && page.contains(&(gauge("sdb") + "0")), "{page}");
    assert!(!page.contains(&gauge("sdc")), "{page}");
    assert!(page.contains("nvmelag_device_utilization_ratio{device=\"sda\"} 0.75"), "{page}");
}

#[test]
fn the_scraper_gets_the_format_that_it_weighs_highest() {
    let protobuf =
        "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited";
    assert_eq!(
        Format::negotiate(&format!(
            "{protobuf};q=0.6,application/openmetrics-text;version=1.0.0;q=0.5,*/*;q=0.1"
        )),
        Format::Protobuf
    );
    assert_eq!(Format::negotiate("text/plain;q=0.4,application/openmetrics-text;q=0.5"), Format::OpenMetrics);
    assert_eq!(
        ["", "*/*", "text/html", "application/openmetrics-text;q=0"].map(Format::negotiate),
        [Format::Text; 4]
    );
}

#[test]
fn the_manual_lists_every_metric_and_no_other() {
    let families = [
        of_totals(&Totals::default()),
        of_pause(&[], &[], Moment(0)),
        of_incidents(&[], &[], &MetricsConfig::default(), Timestamp::UNIX_EPOCH),
        of_limits(&[], &BTreeMap::new()),
        of_daemon(&DaemonFacts::default()),
    ];
    let mut in_code: Vec<String> = families
        .iter()
        .flatten()
        .map(|family| match family.samples {
            Samples::Counter(_) => format!("{}_total counter", family.name),
            Samples::Gauge(_) => format!("{} gauge", family.name),
            Samples::Histogram(_) => format!("{} histogram", family.name),
        })
        .collect();
    let manual = nvmelag_core::testing::project_file("docs/reference/metrics.md");
    let rows = manual.lines().filter(|line| line.starts_with("| `nvmelag_"));
    let mut in_manual: Vec<String> = rows
        .map(|row| {
            nvmelag_core::text::join(row.split(['|', '`', ' ']).filter(|s| !s.is_empty()).take(2), " ")
        })
        .collect();
    in_code.sort();
    in_manual.sort();
    assert_eq!(in_manual, in_code);
}

#[test]
fn an_old_temperature_is_withdrawn_and_throttling_of_any_time_is_counted() {
    use nvmelag_core::model::{Controller, Counter};
    let mut totals = Totals::default();
    let mut page_after = |counter, temperature_celsius| {
        let mut interval = Interval::default();
        let drive =
            Controller { counters: [(counter, 7)].into(), temperature_celsius, ..Controller::default() };
        interval.activity.context.controllers.insert("nvme0".into(), drive);
        totals.add(&interval, false, Nanos::SECOND);
        page(&totals)
    };
    assert!(page_after(Counter::ThrottleSeconds, Some(70)).contains("celsius{controller=\"nvme0\"} 70"));
    let later = page_after(Counter::EarlierThrottleSeconds, None);
    assert!(later.contains("throttle_seconds_total{controller=\"nvme0\"} 14") && !later.contains("celsius{"));
}
