//! Reads the switches' own counters into the clusters that they belong to.

use std::collections::{BTreeMap, BTreeSet};

use nvmelag_core::model::{Neighbour, Priority, PriorityMask};
use nvmelag_core::order::IntoOrdered;
use nvmelag_core::settings::SwitchesConfig;

use super::cluster::{Cluster, DataWarning};
use super::queries::{Answers, QueryKind, Scope};
use super::series::{TimeSeries, short_name, without_port};
use crate::detect::SwitchLane;

/// Whether two names that begin alike are the same, or one lacks only the other's domain.
fn is_same_switch(a: &str, b: &str) -> bool {
    let parts = |name| without_port(name).split('.');
    parts(a).zip(parts(b)).all(|(a, b)| a.eq_ignore_ascii_case(b))
}

/// A port's name as it stands in a metric's name, where SONiC's alias `Eth1/1` has become `Eth1_1`.
fn as_in_metric(port: &str) -> String {
    port.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
}

/// The digit at the end of a queue's name, such as `3` or `Ethernet1-3`.
fn priority_of(label: &str) -> Option<Priority> {
    label.rsplit(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

/// Finds the cluster of a switch's series, and the name that its hosts know it by.
struct SwitchDirectory {
    /// By short name in lower case.
    neighbours: BTreeMap<String, BTreeSet<(usize, String)>>,
    /// The ports' names by LLDP, by their switch and [`as_in_metric`].
    ports: BTreeMap<(String, String), String>,
    clusters: Vec<Option<String>>,
}

impl SwitchDirectory {
    fn of(clusters: &[Cluster]) -> Self {
        let mut neighbours: BTreeMap<String, BTreeSet<_>> = BTreeMap::new();
        let mut ports = BTreeMap::new();
        for (place, cluster) in clusters.iter().enumerate() {
            for Neighbour { switch, port } in
                cluster.topology.hosts.iter().flat_map(|host| host.neighbours.values())
            {
                ports.insert((switch.clone(), as_in_metric(port)), port.clone());
                neighbours
                    .entry(short_name(switch).to_lowercase())
                    .or_default()
                    .insert((place, switch.clone()));
            }
        }
        Self { neighbours, ports, clusters: clusters.iter().map(|cluster| cluster.name.clone()).collect() }
    }

    /// `None` if it could be of several clusters.
    fn find(&self, switch: &str, cluster: Option<&str>) -> Option<(usize, String)> {
        let fits = |place: usize| cluster.is_none() || self.clusters[place].as_deref() == cluster;
        let alike = self.neighbours.get(&short_name(switch).to_lowercase()).into_iter().flatten();
        let mut found: Vec<_> =
            alike.filter(|(place, name)| fits(*place) && is_same_switch(name, switch)).cloned().collect();
        if found.is_empty() {
            found.extend(
                (0..self.clusters.len())
                    .filter(|&place| fits(place))
                    .map(|place| (place, without_port(switch).into())),
            );
        }
        found.pop().filter(|_| found.is_empty())
    }
}

/// The switches that hosts are plugged into, and that have no series for any of those ports.
fn unmatched(cluster: &Cluster) -> Vec<String> {
    let counted = cluster
        .switches
        .counters
        .values()
        .flat_map(BTreeMap::keys)
        .map(|lane| (&lane.switch, &lane.port))
        .into_set();
    let mut is_matched: BTreeMap<&String, bool> = BTreeMap::new();
    for Neighbour { switch, port } in cluster.topology.hosts.iter().flat_map(|host| host.neighbours.values())
    {
        *is_matched.entry(switch).or_default() |= counted.contains(&(switch, port));
    }
    is_matched.into_iter().filter(|(_, is_matched)| !is_matched).map(|(switch, _)| switch.clone()).collect()
}

/// The priorities on which most of the ports that have PFC have it.
fn lossless_priorities(cluster: &Cluster) -> PriorityMask {
    let settings =
        cluster.hosts.iter().flat_map(|host| host.settings.values()).filter_map(|port| port.get("pfc"));
    let masks: Vec<PriorityMask> = settings
        .map(|pfc| pfc.split(',').filter_map(|each| each.parse::<Priority>().ok()).collect())
        .collect();
    let with_pfc = masks.iter().filter(|mask| !mask.is_empty()).count();
    Priority::all()
        .filter(|&priority| 2 * masks.iter().filter(|mask| mask.contains(priority)).count() > with_pfc)
        .collect()
}

pub fn read_into(
    clusters: &mut [Cluster],
    scope: &Scope,
    config: &SwitchesConfig,
    answers: &Answers,
) -> Vec<DataWarning> {
    let directory = SwitchDirectory::of(clusters);
    let locate = |series: &TimeSeries| {
        let (place, switch) =
            directory.find(series.known("switch")?, series.known(scope.cluster_label.as_str()))?;
        let port = series.known("port")?;
        let port =
            directory.ports.get(&(switch.clone(), port.to_owned())).map_or(port, String::as_str).to_owned();
        Some((place, SwitchLane { switch, priority: priority_of(series.label("priority")), port }))
    };
    let (mut warnings, mut has_any) = (Vec::new(), false);
    for (&kind, answer) in answers {
        let (QueryKind::SwitchTotal(counter) | QueryKind::SwitchRises(counter)) = kind else { continue };
        let step = scope.step(kind);
        has_any |= !answer.is_empty();
        if step.is_none() && answer.is_empty() {
            warnings.push(DataWarning::NoSwitchSeries(counter));
        }
        for series in answer {
            let Some((place, lane)) = locate(series) else { continue };
            let history =
                clusters[place].switches.counters.entry(counter).or_default().entry(lane).or_default();
            match step {
                Some(step) => history.rises.extend(series.steps(step)),
                None => history.total += series.last_value().unwrap_or_default(),
            }
        }
    }
    for cluster in clusters {
        cluster.switches.uplinks = config.uplinks.clone();
        let switches = cluster.switches.forget_unmoved_marks();
        if !switches.is_empty() {
            warnings.push(DataWarning::NoMarks { cluster: cluster.name.clone(), switches });
        }
        let lossless = lossless_priorities(cluster);
        cluster.switches.find_faults(lossless, cluster.storms.iter().map(|storm| storm.span));
        let switches = unmatched(cluster);
        if has_any && !switches.is_empty() {
            warnings.push(DataWarning::UnmatchedSwitches { cluster: cluster.name.clone(), switches });
        }
    }
    warnings
}
