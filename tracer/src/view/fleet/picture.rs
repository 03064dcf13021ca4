//! The picture of a fleet: a row for each switch, with its hosts on the left and its targets on the right.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, PreEscaped, html};
use nvmelag_core::analysis::report::CulpritKind;
use nvmelag_core::order::{IntoOrdered, OrderBy};
use nvmelag_core::text::printable;
use nvmelag_diagnosis::incident::Incident;
use nvmelag_diagnosis::sources::prometheus::Cluster;
use nvmelag_diagnosis::topology::{HostCoverage, HostId, Server, Topology, target_address};

/// Up to this many hosts on a switch are all named. Past it only culprits are, and the rest are squares.
const HOSTS_NAMED: usize = 6;
/// Past this many, the switches at which all is well are left out.
const ROWS: usize = 400;

/// From best to worst.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum NodeState {
    #[default]
    Fine,
    Unseen,
    Affected,
    Culprit,
}

impl NodeState {
    fn class(self) -> &'static str {
        match self {
            Self::Fine => "ok",
            Self::Unseen => "unknown",
            Self::Affected => "unsure",
            Self::Culprit => "trouble",
        }
    }

    fn text(self) -> &'static str {
        match self {
            Self::Fine => "no incident",
            Self::Unseen => "not seen",
            Self::Affected => "affected",
            Self::Culprit => "to blame",
        }
    }
}

/// What is plugged into one switch.
#[derive(Default)]
struct Row<'a> {
    hosts: Vec<(&'a str, NodeState)>,
    targets: Vec<(&'a str, NodeState)>,
}

fn culprits(incidents: &[Incident], kind: CulpritKind) -> BTreeSet<&str> {
    let culprits = incidents.iter().filter_map(|incident| incident.culprit.as_ref());
    culprits.filter(|culprit| culprit.kind == kind).map(|culprit| culprit.name.as_str()).into_set()
}

/// The affected hosts, each with the switches by which its affected paths leave it. `None` is all.
fn affected<'a>(topology: &'a Topology, incidents: &[Incident]) -> BTreeSet<(HostId, Option<&'a str>)> {
    let devices = incidents
        .iter()
        .flat_map(|incident| &incident.affected)
        .map(|each| (each.host, &each.device.ports[..]));
    let storms = incidents
        .iter()
        .flat_map(|incident| &incident.storms)
        .map(|storm| (storm.host, std::slice::from_ref(&storm.port)));
    let mut affected = BTreeSet::new();
    for (host, ports) in devices.chain(storms) {
        let switches: Vec<_> = ports.iter().filter_map(|port| topology.neighbour(host, port)).collect();
        if switches.is_empty() {
            affected.insert((host, None));
        }
        affected.extend(switches.iter().map(|neighbour| (host, Some(neighbour.switch.as_str()))));
    }
    affected
}

/// By switch. `None` has what no LLDP places.
fn rows<'a>(cluster: &'a Cluster, incidents: &[Incident]) -> BTreeMap<Option<&'a str>, Row<'a>> {
    let topology = &cluster.topology;
    let blamed: BTreeSet<HostId> =
        incidents.iter().filter_map(|incident| incident.culprit.as_ref()?.host).into_set();
    let affected = affected(topology, incidents);
    let mut rows: BTreeMap<_, Row> = BTreeMap::new();
    for (index, host) in topology.hosts.iter().enumerate() {
        let id = HostId(index);
        let mut switches: BTreeSet<_> =
            host.neighbours.values().map(|each| Some(each.switch.as_str())).into_set();
        if switches.is_empty() {
            switches.insert(None);
        }
        for switch in switches {
            let state = if blamed.contains(&id) {
                NodeState::Culprit
            } else if affected.contains(&(id, switch)) || affected.contains(&(id, None)) {
                NodeState::Affected
            } else if host.coverage == Some(HostCoverage::Whole) {
                NodeState::Fine
            } else {
                NodeState::Unseen
            };
            let row = rows.entry(switch).or_default();
            let side =
                if cluster.hosts[index].exports.is_empty() { &mut row.hosts } else { &mut row.targets };
            side.push((&host.name, state));
        }
    }
    let blamed: BTreeSet<&str> = [CulpritKind::Target, CulpritKind::Port]
        .iter()
        .flat_map(|&kind| culprits(incidents, kind))
        .into_set();
    let mut appliances: BTreeMap<&str, NodeState> = BTreeMap::new();
    for path in topology.paths() {
        if let Some(Server::Appliance(name)) = topology.server_of(path.host, &path.device) {
            let state = appliances.entry(name).or_insert(NodeState::Unseen);
            if [Some(name), path.device.nqn.as_deref(), target_address(&path.device)]
                .into_iter()
                .flatten()
                .any(|each| blamed.contains(each))
            {
                *state = NodeState::Culprit;
            }
        }
    }
    if !appliances.is_empty() {
        rows.entry(None).or_default().targets.extend(appliances);
    }
    rows
}

fn side(members: &[(&str, NodeState)]) -> Markup {
    let mut worst_first = members.to_vec();
    worst_first.order_by_key(|&(_, state)| std::cmp::Reverse(state));
    html! {
        @for (name, state) in worst_first {
            @let title = format!("{}: {}", printable(name), state.text());
            @if members.len() <= HOSTS_NAMED || state == NodeState::Culprit {
                b.(state.class()) title=(title) { (printable(name)) }
            } @else {
                i.(state.class()) title=(title) {}
            }
        }
    }
}

fn of_cluster(cluster: &Cluster, incidents: &[Incident]) -> Markup {
    let blamed = culprits(incidents, CulpritKind::Switch);
    let own_state = |switch: Option<&str>| match switch {
        None => NodeState::Unseen,
        Some(name) if blamed.contains(name) => NodeState::Culprit,
        Some(name) if cluster.switch_findings().iter().any(|finding| finding.switch == name) => {
            NodeState::Affected
        }
        Some(_) => NodeState::Fine,
    };
    let mut rows: Vec<_> =
        rows(cluster, incidents).into_iter().map(|(switch, row)| (switch, own_state(switch), row)).collect();
    let worst =
        |row: &Row| row.hosts.iter().chain(&row.targets).map(|&(_, state)| state).max().unwrap_or_default();
    rows.order_by_key(|(_, own, row)| std::cmp::Reverse((*own == NodeState::Culprit, worst(row).max(*own))));
    html! {
        @if let Some(name) = &cluster.name { h3 { "Cluster " (printable(name)) } }
        div.rack.titles { span { "Hosts" } span {} span { "Switch" } span {} span { "Targets" } }
        @for (switch, own, row) in rows.iter().take(ROWS) {
            div.rack {
                span.hosts { (side(&row.hosts)) }
                span.cable[!row.hosts.is_empty()] {}
                b.(own.class()) { (printable(switch.unwrap_or("not known"))) }
                span.cable[!row.targets.is_empty()] {}
                span.targets { (side(&row.targets)) }
            }
        }
        @if rows.len() > ROWS { p.faint { "Only the " (ROWS) " worst switches are drawn." } }
    }
}

pub fn render(clusters: &[(&Cluster, Vec<Incident>)]) -> Markup {
    html! {
        style { (PreEscaped(include_str!("picture.css"))) }
        h2 { "Hosts, switches and targets" }
        p {
            span.faint { "The worst come first. Point at a square for its host." }
            @for state in [NodeState::Culprit, NodeState::Affected, NodeState::Unseen, NodeState::Fine] {
                span.key.(state.class()) { (state.text()) }
            }
        }
        @for (cluster, incidents) in clusters { (of_cluster(cluster, incidents)) }
    }
}
