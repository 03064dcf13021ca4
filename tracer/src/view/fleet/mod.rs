//! A fleet's report: its JSON, and the document for the text and the page.

mod picture;

use std::collections::BTreeMap;

use jiff::Timestamp;
use nvmelag_core::analysis::report::IncidentReport;
use nvmelag_core::model::{Nanos, Op, Priority};
use nvmelag_core::text::{counted, join, shell_word};
use nvmelag_diagnosis::finding::{SwitchFault, SwitchFinding};
use nvmelag_diagnosis::incident::{Incident, sort_by_importance};
use nvmelag_diagnosis::sources::prometheus::{
    Cluster, DataWarning, FleetSnapshot, OddSetting, SlowOutlier, odd_settings, slow_outliers,
};
use nvmelag_diagnosis::time::TimeSpan;
use nvmelag_diagnosis::topology::{HostCoverage, HostId};
use serde::Serialize;

use super::document::{Block, Blocks, Document, Layout};
use super::incident::{self, Wording};
use super::names::{Names, first_few};
use super::verdict::{self, Headline, IncidentText, Tone};
use super::{html, text, words};

/// So many lines of each list are shown: in text without `--all`, and on a page.
const LINES: (usize, usize) = (10, 300);
/// An incident's command asks the culprit's host and the first affected ones: this many in all.
const HOSTS_ASKED: usize = 4;
/// The command shows this much before and after the incident.
const MARGIN: Nanos = Nanos::secs(60);
/// A sentence names this many hosts or ports, and counts the rest.
const NAMED: usize = 5;

/// All that `fleet` says. These names are a promise to users' scripts.
#[derive(Serialize)]
pub struct FleetReport<'a> {
    version: u32,
    start: Timestamp,
    end: Timestamp,
    /// Every host was watched all the time, and Prometheus answered everything in full.
    complete: bool,
    host_count: usize,
    /// Most important first.
    pub incidents: Vec<FleetIncident>,
    slow: Vec<SlowReport>,
    different: Vec<DifferentReport>,
    switches: Vec<SwitchReport>,
    unseen: Vec<UnseenHost>,
    notes: Vec<String>,
    #[serde(skip)]
    clusters: Vec<(&'a Cluster, Vec<Incident>)>,
}

/// An incident, with its place in the fleet.
#[derive(Serialize)]
pub struct FleetIncident {
    #[serde(flatten)]
    report: IncidentReport,
    cluster: Option<String>,
    /// The `nvmelag report` that gives its detail.
    command: String,
}

#[derive(Serialize)]
struct SlowReport {
    cluster: Option<String>,
    host: String,
    devices: Vec<String>,
    op: Op,
    mean_ns: Nanos,
    peers_mean_ns: Nanos,
    peers: usize,
    text: String,
}

#[derive(Serialize)]
struct Port {
    host: String,
    interface: String,
}

#[derive(Serialize)]
struct DifferentReport {
    cluster: Option<String>,
    setting: String,
    value: String,
    usual: String,
    ports: Vec<Port>,
    text: String,
}

#[derive(Serialize)]
struct SwitchReport {
    cluster: Option<String>,
    kind: SwitchFault,
    switch: String,
    priority: Option<Priority>,
    ports: Vec<String>,
    count: u64,
    text: String,
    advice: &'static str,
}

/// A host whose silence does not mean that it is well.
#[derive(Serialize)]
struct UnseenHost {
    cluster: Option<String>,
    host: String,
    instance: String,
    why: HostCoverage,
    /// The kinds of event that it raised all the same.
    events: Vec<String>,
}

/// A sentence about one cluster, which names it if it has a name.
fn in_cluster(name: Option<&str>, sentence: &str) -> String {
    name.map_or_else(|| sentence.into(), |name| format!("[{name}] {sentence}"))
}

fn slow_report(slow: &SlowOutlier, cluster: &Cluster) -> SlowReport {
    let host = &cluster.topology.host(slow.host).name;
    let peers = match &slow.model {
        Some(model) => format!("{} of the model {model}", counted(slow.peers as u64, "drive")),
        None => format!("{} of other hosts to the same subsystem", counted(slow.peers as u64, "path")),
    };
    let text = format!(
        "{} of {host}: {}s take {} on average, {:.1} times the {} of {peers} under like load.",
        first_few(&slow.devices, NAMED),
        slow.op,
        slow.latency,
        slow.factor(),
        slow.peers_latency
    );
    SlowReport {
        cluster: cluster.name.clone(),
        host: host.clone(),
        devices: slow.devices.clone(),
        op: slow.op,
        mean_ns: slow.latency,
        peers_mean_ns: slow.peers_latency,
        peers: slow.peers,
        text: in_cluster(cluster.name.as_deref(), &text),
    }
}

fn different_report(odd: &OddSetting, cluster: &Cluster) -> DifferentReport {
    let OddSetting { setting, value, usual, usual_ports, ports } = odd.clone();
    let port = |(host, interface)| Port { host: cluster.topology.host(host).name.clone(), interface };
    let ports: Vec<Port> = ports.into_iter().map(port).collect();
    let names: Vec<String> =
        ports.iter().map(|port| format!("{} of {}", port.interface, port.host)).collect();
    let others = counted(usual_ports as u64, "like port");
    let text = format!("{setting} is {value} on {}, and {usual} on {others}.", first_few(&names, NAMED));
    DifferentReport {
        cluster: cluster.name.clone(),
        setting,
        value,
        usual,
        ports,
        text: in_cluster(cluster.name.as_deref(), &text),
    }
}

fn switch_report(finding: &SwitchFinding, cluster: &Cluster) -> SwitchReport {
    SwitchReport {
        cluster: cluster.name.clone(),
        kind: finding.fault,
        switch: finding.switch.clone(),
        priority: finding.priority,
        ports: finding.ports.clone(),
        count: finding.count.round() as u64,
        text: in_cluster(cluster.name.as_deref(), &incident::switch_text(finding)),
        advice: incident::switch_advice(finding.fault),
    }
}

fn unseen_hosts(cluster: &Cluster) -> impl Iterator<Item = UnseenHost> {
    cluster.topology.hosts.iter().zip(&cluster.hosts).filter_map(|(host, scraped)| {
        Some(UnseenHost {
            cluster: cluster.name.clone(),
            host: host.name.clone(),
            instance: scraped.instance.clone(),
            why: host.coverage.filter(|&coverage| coverage != HostCoverage::Whole)?,
            events: scraped.alarms.iter().cloned().collect(),
        })
    })
}

/// The `nvmelag report` that gives an incident's detail.
fn command(incident: &Incident, cluster: &Cluster) -> String {
    let answers = |host: &HostId| cluster.topology.host(*host).coverage != Some(HostCoverage::Down);
    let blamed = incident.culprit.as_ref().and_then(|culprit| culprit.host);
    let mut others = incident.hosts();
    others.extend(incident.storms.iter().map(|storm| storm.host));
    let mut hosts: Vec<_> =
        blamed.into_iter().chain(others.into_iter().filter(|&host| Some(host) != blamed)).collect();
    if hosts.iter().any(answers) {
        hosts.retain(answers);
    }
    let mut words = vec!["nvmelag report".to_owned()];
    words.extend(
        hosts
            .iter()
            .take(HOSTS_ASKED)
            .map(|&host| format!("--host {}", shell_word(&cluster.topology.host(host).name))),
    );
    let time = |time: Timestamp| time.strftime("%Y-%m-%dT%H:%M:%SZ");
    words.push(format!("--since {}", time(MARGIN.before(incident.start))));
    if !incident.ongoing {
        words.push(format!("--until {}", time(MARGIN.after(incident.end))));
    }
    words.join(" ")
}

fn describe(incident: &Incident, cluster: &Cluster) -> FleetIncident {
    let mut report = Wording(&cluster.topology.hosts).describe(incident);
    report.id = join(["fleet"].into_iter().chain(cluster.name.as_deref()).chain([&*report.id]), "-");
    FleetIncident { report, cluster: cluster.name.clone(), command: command(incident, cluster) }
}

fn warning_text(warning: &DataWarning) -> String {
    match warning {
        DataWarning::SharedInstance(instance) => format!(
            "Several hosts have had the instance {instance}, and are taken for one. If they are of different clusters, give --cluster-label."
        ),
        DataWarning::UnreadableConfiguration => {
            "This user may not read the configuration, so no switch was asked about. Give --config to use [switches]."
                .into()
        }
        DataWarning::NoSwitchSeries(counter) => {
            format!("switches.{counter} matches no series, so that counter is unknown.")
        }
        DataWarning::UnmatchedSwitches { cluster, switches } => in_cluster(
            cluster.as_deref(),
            &format!(
                "No switch series has the names that LLDP gives for the hosts' ports on {}, so what happened there is unknown.",
                first_few(switches, NAMED)
            ),
        ),
    }
}

impl<'a> FleetReport<'a> {
    /// `problems` are what Prometheus could not answer, or warned of.
    pub fn new(snapshot: &'a FleetSnapshot, window: TimeSpan, problems: &[String]) -> Self {
        let clusters: Vec<_> =
            snapshot.clusters.iter().map(|cluster| (cluster, cluster.incidents())).collect();
        let mut incidents: Vec<_> = clusters
            .iter()
            .flat_map(|(cluster, incidents)| incidents.iter().map(|each| (each, *cluster)))
            .collect();
        sort_by_importance(&mut incidents, |(incident, _)| incident);
        let mut report = Self {
            version: 1,
            start: window.start,
            end: window.end,
            complete: false,
            host_count: snapshot.clusters.iter().map(|cluster| cluster.hosts.len()).sum(),
            incidents: incidents.into_iter().map(|(each, cluster)| describe(each, cluster)).collect(),
            slow: Vec::new(),
            different: Vec::new(),
            switches: Vec::new(),
            unseen: snapshot.clusters.iter().flat_map(unseen_hosts).collect(),
            notes: problems.iter().cloned().chain(snapshot.warnings.iter().map(warning_text)).collect(),
            clusters: Vec::new(),
        };
        for cluster in &snapshot.clusters {
            report.slow.extend(slow_outliers(cluster).iter().map(|each| slow_report(each, cluster)));
            report.different.extend(odd_settings(cluster).iter().map(|each| different_report(each, cluster)));
            report.switches.extend(cluster.switch_findings().iter().map(|each| switch_report(each, cluster)));
        }
        Self { complete: report.unseen.is_empty() && report.notes.is_empty(), clusters, ..report }
    }

    fn title(&self) -> String {
        let clusters = match &self.clusters[..] {
            [(only, _)] => only.name.as_ref().map(|name| format!(" in cluster {name}")).unwrap_or_default(),
            several => format!(" in {}", counted(several.len() as u64, "cluster")),
        };
        let (hosts, length) =
            (counted(self.host_count as u64, "host"), words::length(Nanos::between(self.start, self.end)));
        format!("{hosts}{clusters}: {length} from {}", self.start.strftime("%Y-%m-%d %H:%M:%S UTC"))
    }

    /// One sentence for each reason for which hosts were not seen.
    fn unseen_lines(&self) -> Vec<String> {
        let mut by_reason: BTreeMap<HostCoverage, Vec<&UnseenHost>> = BTreeMap::new();
        for host in &self.unseen {
            by_reason.entry(host.why).or_default().push(host);
        }
        let line = |(why, mut hosts): (HostCoverage, Vec<&UnseenHost>)| {
            hosts.sort_by_key(|host| host.events.is_empty());
            let name = |each: &&UnseenHost| match &each.events[..] {
                [] => each.host.clone(),
                events => format!("{} (which raised {})", each.host, join(events, ", ")),
            };
            let names: Vec<String> = hosts.iter().map(name).collect();
            format!(
                "{}, {}: {}.",
                counted(hosts.len() as u64, "host"),
                incident::coverage_text(why),
                first_few(&names, NAMED)
            )
        };
        by_reason.into_iter().map(line).collect()
    }

    fn headline(&self) -> Headline {
        let reports: Vec<IncidentReport> = self.incidents.iter().map(|each| each.report.clone()).collect();
        let oddities = self.slow.len() + self.different.len() + self.switches.len();
        let (tone, text) = if !reports.is_empty() {
            (Tone::Trouble, format!("{}.", verdict::tally(&reports)))
        } else if !self.complete {
            (Tone::Unsure, "No incident was found, but this is no all-clear.".into())
        } else if oddities > 0 {
            (Tone::Unsure, format!("No incident, but {} to look at.", counted(oddities as u64, "thing")))
        } else {
            (Tone::Clear, format!("No incident on the {}.", counted(self.host_count as u64, "host")))
        };
        Headline { tone, text, caveats: [self.notes.clone(), self.unseen_lines()].concat() }
    }

    fn document(&self, layout: Layout) -> Document<'_> {
        let names = Names::of_no_host();
        let incidents = self.incidents.iter().zip(1..).map(|(each, number)| {
            let mut text = IncidentText::new(&each.report, number, &names, self.start);
            text.command = Some(&each.command);
            text.when.extend(each.cluster.iter().map(|name| format!(", in cluster {name}")));
            text
        });
        let mut lists = Blocks::default();
        let limit = layout.limit(LINES);
        lists.list(
            "At the switches",
            self.switches.iter().map(|each| format!("{} {}", each.text, each.advice)).collect(),
            limit,
        );
        lists.list(
            "Always slower than their peers",
            self.slow.iter().map(|each| each.text.clone()).collect(),
            limit,
        );
        lists.list(
            "Set up differently",
            self.different.iter().map(|each| each.text.clone()).collect(),
            limit,
        );
        let mut blocks = Blocks::default();
        blocks.incidents(&incidents.collect::<Vec<_>>(), None, lists, layout);
        blocks.0.extend(layout.is_html.then(|| Block::Chart(picture::render(&self.clusters))));
        Document { title: self.title(), headline: self.headline(), blocks }
    }

    pub fn text(&self, all: bool) -> String {
        text::render(self.document(Layout { all, ..Layout::default() }))
    }

    pub fn html(&self) -> String {
        html::render(&self.document(Layout::HTML))
    }
}
