//! A model of Prometheus. It scrapes each host's own diagnosis, and answers the queries of `fleet`.
//!
//! It evaluates no PromQL. `tests/host/fleet.rs` puts the queries to a real Prometheus.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nvmelag_core::model::{Interval, Nanos};
use nvmelag_core::settings::SwitchesConfig;
use nvmelag_diagnosis::incident::Incident;
use nvmelag_diagnosis::sources::host::Monitor;
use nvmelag_diagnosis::sources::prometheus::{
    Answers, Cluster, FleetSnapshot, Matchers, QueryKind, Scope, TimeSeries,
};
use nvmelag_diagnosis::time::TimeSpan;

use super::scene::{Host, SECONDS, Scene, address, port, time_at};

const SCRAPE_INTERVAL: u64 = 15;

type Labels = Vec<(&'static str, String)>;

fn scope() -> Scope {
    let window = TimeSpan { start: time_at(0), end: time_at(SECONDS) };
    Scope {
        window,
        matchers: Matchers::default(),
        cluster_label: "cluster".parse().unwrap(),
        has_native_histograms: true,
    }
}

fn seconds(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1000.0
}

/// All that Prometheus would answer about one host.
#[derive(Clone)]
pub struct Scraped {
    name: &'static str,
    series: BTreeMap<(QueryKind, Labels), BTreeMap<Timestamp, f64>>,
}

impl Scraped {
    /// A range query gives the highest value of each step.
    fn sample(&mut self, kind: QueryKind, labels: Labels, second: u64, value: f64) {
        let step = scope().step(kind).map_or(SECONDS, |step| step.0 / Nanos::SECOND.0);
        let end = time_at(SECONDS - (SECONDS - second) / step * step);
        let point = self.series.entry((kind, labels)).or_default().entry(end).or_insert(value);
        *point = point.max(value);
    }

    fn info(&mut self, kind: QueryKind, labels: &[(&'static str, &str)]) {
        self.sample(kind, labels.iter().map(|&(name, value)| (name, value.into())).collect(), SECONDS, 1.0);
    }

    fn devices(&mut self, interval: &Interval, second: u64) {
        for activity in interval.activity.devices.values() {
            let (device, name) = (&activity.device, &*activity.device.name);
            let [address, nqn, hostnqn] =
                [&device.address, &device.nqn, &device.hostnqn].map(|each| each.as_deref().unwrap_or(""));
            self.info(
                QueryKind::Disks,
                &[("device", name), ("transport", "tcp"), ("address", address), ("nqn", nqn)],
            );
            self.info(QueryKind::DiskPorts, &[("device", name), ("interface", &device.ports[0])]);
            self.info(QueryKind::HostNqns, &[("hostnqn", hostnqn)]);
            for (op, latency) in &activity.ops {
                let labels = vec![("device", name.into()), ("op", op.to_string())];
                self.sample(
                    QueryKind::Latency,
                    labels,
                    second,
                    latency.total.mean().unwrap_or_default().seconds(),
                );
            }
        }
    }

    fn incident(&mut self, incident: &Incident, second: u64) {
        let mut devices: BTreeSet<&str> = incident.affected.iter().map(|each| &*each.device.name).collect();
        if devices.is_empty() {
            devices.insert("");
        }
        for device in devices {
            let mut labels = vec![
                ("device", device.into()),
                ("cause", incident.cause().to_string()),
                ("confidence", incident.confidence().to_string()),
            ];
            if let Some(culprit) = &incident.culprit {
                let name = if culprit.name.is_empty() { self.name } else { &culprit.name };
                labels.extend([("culprit_kind", culprit.kind.to_string()), ("culprit", name.into())]);
            }
            self.sample(QueryKind::IncidentStarts, labels.clone(), second, seconds(incident.start));
            self.sample(QueryKind::IncidentEnds, labels.clone(), second, seconds(incident.end));
            if incident.ongoing {
                self.sample(QueryKind::Ongoing, labels, second, seconds(time_at(second)));
            }
        }
    }

    pub fn of(scene: &Scene, host: &Host) -> Self {
        let mut scraped = Self { name: host.name, series: BTreeMap::new() };
        let mut monitor = Monitor::default();
        monitor.diagnosis.neighbours = host.neighbours.clone();
        for (second, interval) in (1..).zip(scene.intervals(host)) {
            monitor.observe(&interval);
            if second % SCRAPE_INTERVAL == 0 {
                scraped.sample(QueryKind::Scrapes, Vec::new(), second, 1.0);
                scraped.sample(QueryKind::Present, Vec::new(), second, seconds(time_at(second)));
                scraped.devices(&interval, second);
                monitor.listed().for_each(|incident| scraped.incident(incident, second));
            }
        }
        scraped.info(QueryKind::Names, &[("host_name", host.name)]);
        scraped.info(QueryKind::Tracing, &[("source", "block")]);
        scraped.sample(QueryKind::Clocks, Vec::new(), SECONDS, host.millis_ahead as f64 / 1000.0);
        for (interface, to) in &host.neighbours {
            scraped.info(
                QueryKind::Neighbours,
                &[("interface", interface), ("switch", &to.switch), ("switch_port", &to.port)],
            );
        }
        for flow in scene.flows.iter().filter(|flow| flow.target == host.number) {
            let address = address(host.number, flow.rail).to_string();
            scraped.info(
                QueryKind::Exports,
                &[("nqn", flow.nqn), ("address", &address), ("interface", &port(flow.rail))],
            );
        }
        for (during, lane) in &host.storms {
            let (priority, direction) = lane.split_once('-').unwrap();
            let labels =
                vec![("interface", port(0)), ("priority", priority.into()), ("direction", direction.into())];
            for kind in [QueryKind::Storms, QueryKind::StormCounts] {
                scraped.sample(
                    kind,
                    labels.clone(),
                    (during.start + 1).next_multiple_of(SCRAPE_INTERVAL),
                    0.0,
                );
            }
        }
        scraped
    }
}

/// The cluster that `fleet` makes of these hosts.
pub fn cluster<'a>(hosts: impl Iterator<Item = &'a Scraped>) -> Cluster {
    let mut answers = Answers::new();
    for host in hosts {
        for ((kind, labels), points) in &host.series {
            let labels =
                labels.iter().map(|(name, value)| (*name, &**value)).chain([("instance", host.name)]);
            let labels = labels.map(|(name, value)| (name.into(), value.into())).collect();
            answers
                .entry(*kind)
                .or_default()
                .push(TimeSeries { labels, points: points.clone().into_iter().collect() });
        }
    }
    FleetSnapshot::new(&scope(), &SwitchesConfig::default(), &answers).clusters.remove(0)
}
