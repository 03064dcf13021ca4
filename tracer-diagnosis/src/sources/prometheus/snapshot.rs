//! Turns Prometheus's answers into clusters.

use std::collections::{BTreeMap, BTreeSet};

use nvmelag_core::model::{Device, Neighbour, Op};
use nvmelag_core::order::{IntoOrdered, OrderBy};
use nvmelag_core::settings::SwitchesConfig;

use super::cluster::{Cluster, DataWarning, DiskLoad, ExportedPort, ScrapedHost};
use super::queries::{Answers, QueryKind, Scope, is_coarse};
use super::series::{TimeSeries, without_port};
use super::storms::StormSeries;
use super::switches;
use super::verdicts::ExportedVerdicts;
use crate::params::prometheus::{CLOCK_ERROR, MOST_SCRAPES};
use crate::time::TimeSpan;
use crate::topology::{ClockBound, Host, HostCoverage, HostId, Path, ServingHost, Topology};

/// The fleet, as far as it was seen.
pub struct FleetSnapshot {
    pub clusters: Vec<Cluster>,
    pub warnings: Vec<DataWarning>,
}

/// The series of one cluster.
struct ClusterSeries<'a> {
    scope: &'a Scope,
    answers: BTreeMap<QueryKind, Vec<&'a TimeSeries>>,
    /// By `instance`.
    ids: BTreeMap<&'a str, HostId>,
}

/// Finds the host that serves a path. An NQN alone names one only if no other host has it, and that one's
/// addresses are unknown.
fn serving_host(device: &Device, exports: &[(HostId, &ExportedPort)]) -> Option<ServingHost> {
    let address = device.target_ip();
    let mut fitting: Vec<_> =
        exports.iter().filter(|(_, export)| address.is_some() && export.address == address).collect();
    if fitting.is_empty()
        && exports.iter().all(|(host, export)| *host == exports[0].0 && export.address.is_none())
    {
        fitting.extend(exports);
    }
    let ports = fitting.iter().filter_map(|(_, export)| export.interface.clone()).collect();
    Some(ServingHost { host: fitting.first()?.0, ports, disks: Vec::new() })
}

impl<'a> ClusterSeries<'a> {
    fn new(scope: &'a Scope, answers: BTreeMap<QueryKind, Vec<&'a TimeSeries>>) -> Self {
        let mut ids = BTreeMap::new();
        for series in
            [QueryKind::Scrapes, QueryKind::Unreachable].iter().filter_map(|kind| answers.get(kind)).flatten()
        {
            let next = HostId(ids.len());
            ids.entry(series.label("instance")).or_insert(next);
        }
        Self { scope, answers, ids }
    }

    /// The series of known hosts.
    fn by_host(&self, kind: QueryKind) -> impl Iterator<Item = (HostId, &'a TimeSeries)> {
        let all = self.answers.get(&kind).into_iter().flatten();
        all.filter_map(|&series| Some((*self.ids.get(series.label("instance"))?, series)))
    }

    fn hosts_in(&self, kind: QueryKind) -> BTreeSet<HostId> {
        self.by_host(kind).map(|(host, _)| host).into_set()
    }

    /// The hosts that were scraped in every step, and about as often as the others of their job.
    fn scraped_throughout(&self) -> BTreeSet<HostId> {
        let steps = self.scope.step(QueryKind::Scrapes).map_or(0, |step| self.scope.step_count(step));
        let mut jobs: BTreeMap<&str, Vec<(f64, HostId)>> = BTreeMap::new();
        for (host, series) in self.by_host(QueryKind::Scrapes) {
            if series.points.len() as u64 >= steps {
                let scrapes = series.points.iter().map(|(_, count)| count).sum();
                jobs.entry(series.label("job")).or_default().push((scrapes, host));
            }
        }
        let mut whole = BTreeSet::new();
        for hosts in jobs.values_mut() {
            hosts.order_by(|a, b| a.0.total_cmp(&b.0));
            // Where the window begins decides whether it holds one scrape more.
            let least = hosts[hosts.len() / 2].0 * MOST_SCRAPES - 1.0;
            whole.extend(hosts.iter().filter(|(scrapes, _)| *scrapes >= least).map(|&(_, host)| host));
        }
        whole
    }

    fn hosts(&self, warnings: &mut Vec<DataWarning>) -> (Vec<Host>, Vec<ScrapedHost>) {
        let mut hosts = vec![Host::default(); self.ids.len()];
        let mut scraped = vec![ScrapedHost::default(); self.ids.len()];
        for (instance, id) in &self.ids {
            hosts[id.0] = Host {
                clock: ClockBound { group: id.0, error: CLOCK_ERROR, worst_error: CLOCK_ERROR },
                ..Host::named(without_port(instance))
            };
            scraped[id.0].instance = (*instance).into();
        }
        let (mut named, mut shared) = (BTreeSet::new(), BTreeSet::new());
        for (id, series) in self.by_host(QueryKind::Names) {
            hosts[id.0].name = series.label("host_name").into();
            if !named.insert(id) && shared.insert(id) {
                warnings.push(DataWarning::SharedInstance(scraped[id.0].instance.clone()));
            }
        }
        for (id, series) in self.by_host(QueryKind::HostNqns) {
            hosts[id.0].hostnqns.extend(series.known("hostnqn").map(String::from));
        }
        for (id, series) in self.by_host(QueryKind::Neighbours) {
            let neighbour =
                Neighbour { switch: series.label("switch").into(), port: series.label("switch_port").into() };
            hosts[id.0].neighbours.insert(series.label("interface").into(), neighbour);
        }
        for (id, series) in self.by_host(QueryKind::Settings) {
            let port = scraped[id.0].settings.entry(series.label("interface").into()).or_default();
            port.insert(series.label("setting").into(), series.label("value").into());
        }
        for (id, series) in self.by_host(QueryKind::Exports) {
            scraped[id.0].exports.push(ExportedPort {
                nqn: series.label("nqn").into(),
                address: series.label("address").parse().ok(),
                interface: series.known("interface").map(String::from),
            });
        }
        for (id, series) in self.by_host(QueryKind::Alarms) {
            scraped[id.0].alarms.insert(series.label("event").into());
        }

        let sources = self.by_host(QueryKind::Tracing);
        let is_up = sources
            .map(|(id, series)| ((id, series.label("source")), series.last_value() != Some(0.0)))
            .into_map();
        let (present, unreachable) =
            (self.hosts_in(QueryKind::Present), self.hosts_in(QueryKind::Unreachable));
        let whole = self.scraped_throughout();
        for &id in self.ids.values() {
            let source = |name| is_up.get(&(id, name)).copied();
            let is_down = !present.contains(&id) || unreachable.contains(&id);
            scraped[id.0].is_judged =
                !is_down && ["block", "target", "nic"].into_iter().any(|name| source(name) == Some(true));
            hosts[id.0].coverage = Some(if is_down {
                HostCoverage::Down
            } else if !named.contains(&id) {
                HostCoverage::MissingMetrics
            } else if source("block") != Some(true) || source("target") == Some(false) {
                HostCoverage::NotTracing
            } else if !whole.contains(&id) {
                HostCoverage::Gaps
            } else {
                HostCoverage::Whole
            });
        }
        (hosts, scraped)
    }

    fn paths(&self, hosts: &[Host], scraped: &[ScrapedHost]) -> (Vec<Path>, Vec<BTreeMap<Op, DiskLoad>>) {
        let mut disks = BTreeMap::<_, (Device, Vec<TimeSpan>, BTreeMap<Op, DiskLoad>)>::new();
        for (host, series) in self.by_host(QueryKind::Disks) {
            let known = |label| series.known(label).map(String::from);
            let transport = series.named("transport").unwrap_or_default();
            let device = Device {
                transport,
                address: known("address"),
                nqn: known("nqn"),
                ..Device::named(series.label("device"))
            };
            disks.entry((host, series.label("device"))).or_default().0 = device;
        }
        let step = self.scope.step(QueryKind::Latency).unwrap_or_default();
        for kind in
            [QueryKind::DiskPorts, QueryKind::Models, QueryKind::Latency, QueryKind::Rate, QueryKind::Bytes]
        {
            for (host, series) in self.by_host(kind) {
                let Some((device, busy, loads)) = disks.get_mut(&(host, series.label("device"))) else {
                    continue;
                };
                let value = series.last_value().unwrap_or_default();
                match (kind, series.named::<Op>("op").map(|op| loads.entry(op).or_default())) {
                    (QueryKind::DiskPorts, _) => device.ports.push(series.label("interface").into()),
                    (QueryKind::Models, _) => device.model = series.known("model").map(String::from),
                    (QueryKind::Rate, Some(load)) => load.requests_per_second = value,
                    (QueryKind::Bytes, Some(load)) => load.bytes_per_second = value,
                    (_, Some(load)) => {
                        load.latencies = series.points.iter().map(|&(_, mean)| mean).collect();
                        for (span, _) in series.steps(step).filter(|_| hosts[host.0].is_watched()) {
                            match busy.last_mut().filter(|last| last.overlaps(span)) {
                                Some(last) => *last = last.union(span),
                                None => busy.push(span),
                            }
                        }
                    }
                    (_, None) => {}
                }
            }
        }
        let mut exports: BTreeMap<&str, Vec<(HostId, &ExportedPort)>> = BTreeMap::new();
        for (index, host) in scraped.iter().enumerate() {
            host.exports
                .iter()
                .for_each(|export| exports.entry(&export.nqn).or_default().push((HostId(index), export)));
        }
        let paths = disks.into_iter().map(|((host, _), (device, busy, loads))| {
            let exports = device
                .nqn
                .as_deref()
                .filter(|_| device.transport.is_fabric())
                .and_then(|nqn| exports.get(nqn));
            let target = exports.and_then(|exports| serving_host(&device, exports));
            (Path { host, device: device.into(), target, busy, health: None }, loads)
        });
        paths.unzip()
    }

    /// `detailed` are the ends of the steps that were asked about again for their storms.
    fn read_incidents(&self, cluster: &mut Cluster, detailed: &BTreeSet<jiff::Timestamp>) {
        let mut hosts: BTreeMap<HostId, (ExportedVerdicts, StormSeries)> = BTreeMap::new();
        for &kind in self.answers.keys() {
            let step = self.scope.step(kind).unwrap_or_default();
            for (host, series) in self.by_host(kind) {
                let (verdicts, storms) = hosts.entry(host).or_default();
                match kind {
                    QueryKind::IncidentStarts => verdicts.starts.push(series),
                    QueryKind::IncidentEnds => verdicts.ends.push(series),
                    QueryKind::Ongoing => verdicts.ongoing.push(series),
                    QueryKind::Present => verdicts.last_scrape = series.last_value(),
                    // The kinds come in their order, so a host's own time has the first word.
                    QueryKind::Clocks | QueryKind::ClocksFromIncidents => {
                        verdicts.clock_ahead = verdicts.clock_ahead.or(series.last_value());
                    }
                    QueryKind::Storms => storms
                        .add(series, series.steps(step).filter(|(step, _)| !detailed.contains(&step.end))),
                    QueryKind::StormsInDetail(_) => storms.add(series, series.steps(step)),
                    QueryKind::StormCounts => storms.counted.push(series),
                    _ => break,
                }
            }
        }
        let (window, step) = (self.scope.window, self.scope.step(QueryKind::Storms).unwrap_or_default());
        for (host, (verdicts, storms)) in hosts {
            let mut findings = verdicts.findings(cluster, host, window);
            cluster.storms.extend(
                storms.storms(host, &findings, window, |run| is_coarse(step) && run.length() >= step),
            );
            findings.retain(|each| !each.device.name.is_empty());
            cluster.findings.append(&mut findings);
        }
    }
}

impl FleetSnapshot {
    pub fn new(scope: &Scope, config: &SwitchesConfig, answers: &Answers) -> Self {
        let mut by_cluster: BTreeMap<Option<&str>, BTreeMap<QueryKind, Vec<&TimeSeries>>> = BTreeMap::new();
        let mut detailed = BTreeSet::new();
        for (&kind, answer) in answers {
            if let QueryKind::StormsInDetail(end) = kind {
                detailed.insert(end);
            }
            for series in answer.iter().filter(|series| series.known("instance").is_some()) {
                let cluster = by_cluster.entry(series.known(scope.cluster_label.as_str())).or_default();
                cluster.entry(kind).or_default().push(series);
            }
        }
        let (mut clusters, mut warnings) = (Vec::new(), Vec::new());
        for (name, answers) in by_cluster {
            let series = ClusterSeries::new(scope, answers);
            let (hosts, scraped) = series.hosts(&mut warnings);
            let (paths, loads) = series.paths(&hosts, &scraped);
            let topology = Topology::new(hosts, paths);
            let mut cluster = Cluster {
                name: name.map(String::from),
                topology,
                hosts: scraped,
                loads,
                ..Cluster::default()
            };
            series.read_incidents(&mut cluster, &detailed);
            clusters.push(cluster);
        }
        clusters.retain(|cluster| !cluster.hosts.is_empty());
        warnings.extend(switches::read_into(&mut clusters, scope, config, answers));
        Self { clusters, warnings }
    }
}
