//! A fleet's report: its JSON, and the document for the text and the page.

mod picture;

use std::collections::BTreeMap;

use jiff::Timestamp;
use maud::Markup;
use nvmelag_core::analysis::report::IncidentReport;
use nvmelag_core::model::Nanos;
use nvmelag_core::order::OrderBy;
use nvmelag_core::text::{counted, join, length, shell_word};
use nvmelag_diagnosis::finding::SwitchFinding;
use nvmelag_diagnosis::incident::{Incident, sort_by_importance};
use nvmelag_diagnosis::sources::prometheus::{
    Cluster, DataWarning, FleetSnapshot, OddSetting, Query, SlowOutlier, TimeSeries, odd_settings,
    slow_outliers,
};
use nvmelag_diagnosis::time::TimeSpan;
use nvmelag_diagnosis::topology::{HostCoverage, HostId, Path};
use serde::Serialize;
use serde_json::{Value, json};

use super::document::{Block, Blocks, Document, INCIDENTS, Layout};
use super::incident::{self, Wording};
use super::names::{Names, first_few};
use super::verdict::{Headline, IncidentText, Tone};
use super::{html, text};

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
    slow: Vec<ClusterLine>,
    different: Vec<ClusterLine>,
    switches: Vec<ClusterLine>,
    unseen: Vec<UnseenHost>,
    notes: Vec<String>,
    #[serde(skip)]
    clusters: Vec<(&'a Cluster, Vec<Incident>)>,
    /// The disk that a page has a chart of, and the time that matters.
    #[serde(skip)]
    pub worst: Option<(&'a Cluster, &'a Path, TimeSpan)>,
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

/// An entry of one of the lists that follow the incidents.
#[derive(Serialize)]
struct ClusterLine {
    cluster: Option<String>,
    /// The keys that its list has besides.
    #[serde(flatten)]
    facts: Value,
    text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    advice: Option<&'static str>,
}

impl ClusterLine {
    fn new(cluster: &Cluster, text: &str, facts: Value) -> Self {
        Self {
            cluster: cluster.name.clone(),
            facts,
            text: in_cluster(cluster.name.as_deref(), text),
            advice: None,
        }
    }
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

fn slow_line(slow: &SlowOutlier, cluster: &Cluster) -> ClusterLine {
    let host = &cluster.topology.host(slow.host).name;
    let peers = match &slow.model {
        Some(model) => format!("{} of the model {model}", counted(slow.peers as u64, "drive")),
        None => format!("{} of other hosts to the same subsystem", counted(slow.peers as u64, "path")),
    };
    let text = format!(
        "{} of {host}: {}s take {} on average, {:.1} times the {} of {peers} under similar load.",
        first_few(&slow.devices, NAMED),
        slow.op,
        slow.latency,
        slow.factor(),
        slow.peers_latency
    );
    let facts = json!({
        "host": host, "devices": slow.devices, "op": slow.op,
        "mean_ns": slow.latency, "peers_mean_ns": slow.peers_latency, "peers": slow.peers,
    });
    ClusterLine::new(cluster, &text, facts)
}

fn different_line(odd: &OddSetting, cluster: &Cluster) -> ClusterLine {
    let OddSetting { setting, value, usual, usual_ports, ports } = odd;
    let ports = || ports.iter().map(|(host, interface)| (&cluster.topology.host(*host).name, interface));
    let names: Vec<String> = ports().map(|(host, interface)| format!("{interface} of {host}")).collect();
    let others = counted(*usual_ports as u64, "like port");
    let text = format!("{setting} is {value} on {}, and {usual} on {others}.", first_few(&names, NAMED));
    let ports: Value =
        ports().map(|(host, interface)| json!({ "host": host, "interface": interface })).collect();
    ClusterLine::new(
        cluster,
        &text,
        json!({ "setting": setting, "value": value, "usual": usual, "ports": ports }),
    )
}

fn switch_line(finding: &SwitchFinding, cluster: &Cluster) -> ClusterLine {
    let facts = json!({
        "kind": finding.fault, "switch": finding.switch, "priority": finding.priority,
        "ports": finding.ports, "count": finding.count.round() as u64,
    });
    let line = ClusterLine::new(cluster, &incident::switch_text(finding), facts);
    ClusterLine { advice: Some(incident::switch_advice(finding.fault)), ..line }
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
        DataWarning::NoMarks { cluster, switches } => in_cluster(
            cluster.as_deref(),
            &format!(
                "{} sent pause, and no ECN counter there moved. Either those counters are not turned on, or ECN marks nothing.",
                first_few(switches, NAMED)
            ),
        ),
        DataWarning::UnmatchedSwitches { cluster, switches } => in_cluster(
            cluster.as_deref(),
            &format!(
                "No switch series has the names that LLDP gives for the hosts' ports on {}, so what happened there is unknown.",
                first_few(switches, NAMED)
            ),
        ),
    }
}

/// The first disk of the most important incident that has one, or else the slowest disk of all.
fn worst_disk<'a>(
    snapshot: &'a FleetSnapshot,
    incidents: &[(&Incident, &'a Cluster)],
    window: TimeSpan,
) -> Option<(&'a Cluster, &'a Path, TimeSpan)> {
    let affected = incidents.iter().find_map(|&(incident, cluster)| {
        let path =
            incident.affected.iter().find_map(|each| cluster.topology.path(each.host, &each.device.name))?;
        Some((cluster, path, TimeSpan { start: incident.start.max(window.start), end: incident.end }))
    });
    affected.or_else(|| {
        let slowest = snapshot.clusters.iter().filter_map(|cluster| Some((cluster, cluster.slowest_path()?)));
        let (cluster, (path, _)) = slowest.max_by(|(_, (_, a)), (_, (_, b))| a.total_cmp(b))?;
        Some((cluster, path, window))
    })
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
        let (mut slow, mut different, mut switches) = (Vec::new(), Vec::new(), Vec::new());
        for cluster in &snapshot.clusters {
            slow.extend(slow_outliers(cluster).iter().map(|each| slow_line(each, cluster)));
            different.extend(odd_settings(cluster).iter().map(|each| different_line(each, cluster)));
            switches.extend(cluster.switch_findings().iter().map(|each| switch_line(each, cluster)));
        }
        let unseen: Vec<_> = snapshot.clusters.iter().flat_map(unseen_hosts).collect();
        let notes: Vec<_> =
            problems.iter().cloned().chain(snapshot.warnings.iter().map(warning_text)).collect();
        Self {
            version: 1,
            start: window.start,
            end: window.end,
            complete: unseen.is_empty() && notes.is_empty(),
            host_count: snapshot.clusters.iter().map(|cluster| cluster.hosts.len()).sum(),
            worst: worst_disk(snapshot, &incidents, window),
            incidents: incidents.into_iter().map(|(each, cluster)| describe(each, cluster)).collect(),
            slow,
            different,
            switches,
            unseen,
            notes,
            clusters,
        }
    }

    fn title(&self) -> String {
        let clusters = match &self.clusters[..] {
            [(only, _)] => only.name.as_ref().map(|name| format!(" in cluster {name}")).unwrap_or_default(),
            several => format!(" in {}", counted(several.len() as u64, "cluster")),
        };
        let (hosts, length) =
            (counted(self.host_count as u64, "host"), length(Nanos::between(self.start, self.end)));
        format!("{hosts}{clusters}: {length} from {}", self.start.strftime("%Y-%m-%d %H:%M:%S UTC"))
    }

    /// One sentence for each reason for which hosts were not seen.
    fn unseen_lines(&self) -> Vec<String> {
        let mut by_reason: BTreeMap<HostCoverage, Vec<&UnseenHost>> = BTreeMap::new();
        for host in &self.unseen {
            by_reason.entry(host.why).or_default().push(host);
        }
        let line = |(why, mut hosts): (HostCoverage, Vec<&UnseenHost>)| {
            hosts.order_by_key(|host| host.events.is_empty());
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
            super::severity::headline(&reports, self.complete && oddities == 0)
        } else if !self.complete {
            (Tone::Unsure, "No incident was found, but this is no all-clear.".into())
        } else if oddities > 0 {
            (Tone::Unsure, format!("No incident, but {} to look at.", counted(oddities as u64, "thing")))
        } else {
            (Tone::Clear, format!("No incident on the {}.", counted(self.host_count as u64, "host")))
        };
        Headline { tone, text, caveats: [self.notes.clone(), self.unseen_lines()].concat() }
    }

    /// The chart of [`Self::worst`], with the incidents that affected that disk.
    fn chart(&self, query: &Query, answer: &[TimeSeries], incidents: &[IncidentText]) -> Option<Markup> {
        let (cluster, path, _) = self.worst?;
        let (host, device) = (&cluster.topology.host(path.host).name, &path.device.name);
        let own = incidents.iter().zip(&self.incidents).take(INCIDENTS.1).filter(|(_, each)| {
            let mut affected = each.report.affected.iter();
            each.cluster == cluster.name && affected.any(|disk| disk.host == *host && disk.device == *device)
        });
        let own: Vec<IncidentText> = own.map(|(text, _)| text.clone()).collect();
        let title = in_cluster(cluster.name.as_deref(), &format!("Latency of {device} of {host}"));
        html::host_charts::of_prometheus(&title, query, answer, &own)
    }

    fn document(&self, layout: Layout, charted: Option<(&Query, &[TimeSeries])>) -> Document<'_> {
        let names = Names::of_no_host();
        let incidents = self.incidents.iter().zip(1..).map(|(each, number)| {
            let mut text = IncidentText::new(&each.report, number, &names, self.start);
            text.command = Some(&each.command);
            text.when.extend(each.cluster.iter().map(|name| format!(", in cluster {name}")));
            text
        });
        let incidents: Vec<IncidentText> = incidents.collect();
        let mut lists = Blocks::default();
        for (heading, lines) in [
            ("At the switches", &self.switches),
            ("Always slower than their peers", &self.slow),
            ("Set up differently", &self.different),
        ] {
            let lines = lines.iter().map(|each| join([&*each.text].into_iter().chain(each.advice), " "));
            lists.list(heading, lines.collect(), layout.limit(LINES));
        }
        let chart = charted.and_then(|(query, answer)| self.chart(query, answer, &incidents));
        let mut blocks = Blocks::default();
        blocks.incidents(&incidents, chart, lists, layout);
        blocks.0.extend(layout.is_html.then(|| Block::Chart(picture::render(&self.clusters))));
        Document { title: self.title(), headline: self.headline(), blocks }
    }

    pub fn text(&self, all: bool) -> String {
        text::render(self.document(Layout { all, ..Layout::default() }, None))
    }

    /// `charted` is the query for the chart of [`Self::worst`], with its answer.
    pub fn html(&self, charted: Option<(&Query, &[TimeSeries])>) -> String {
        html::render(&self.document(Layout::HTML, charted))
    }
}
