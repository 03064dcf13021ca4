//! A fleet's report. Its JSON is made here, and the text and the HTML lay out the same words.

mod html;
mod incident;
mod picture;
mod text;

use std::collections::BTreeMap;

use jiff::Timestamp;
use nvmelag_core::analysis::fleet::{
    Cluster, Coverage, Doubt, Findings, OddSetting, Slow, Span, Survey, SwitchFault, SwitchFinding,
};
use nvmelag_core::analysis::report::IncidentReport;
use nvmelag_core::model::{Nanos, Op, Priority};
use nvmelag_core::text::{counted, join};
use serde::Serialize;

pub use self::html::render as html;
pub use self::text::render as text;
use super::names::first_few;
use super::verdict::{self, Headline, Tone};
use super::words;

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
    findings: Vec<Findings<'a>>,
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
    why: Coverage,
    /// The kinds of event that it raised all the same.
    events: Vec<String>,
}

/// A sentence about one cluster, which names it if it has a name.
fn in_cluster(name: Option<&str>, sentence: &str) -> String {
    name.map_or_else(|| sentence.into(), |name| format!("[{name}] {sentence}"))
}

fn slow_report(slow: &Slow, cluster: &Cluster) -> SlowReport {
    let host = &cluster.host(slow.host).name;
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
    let port = |(host, interface)| Port { host: cluster.host(host).name.clone(), interface };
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
    cluster.hosts.iter().filter(|host| host.coverage != Coverage::Whole).map(|host| UnseenHost {
        cluster: cluster.name.clone(),
        host: host.name.clone(),
        instance: host.instance.clone(),
        why: host.coverage,
        events: host.alarms.iter().cloned().collect(),
    })
}

fn doubt_text(doubt: &Doubt) -> String {
    match doubt {
        Doubt::SharedInstance(instance) => format!(
            "Several hosts have had the instance {instance}, and are taken for one. If they are of different clusters, give --cluster-label."
        ),
        Doubt::UnreadableConfiguration => {
            "This user may not read the configuration, so no switch was asked about. Give --config to use [switches]."
                .into()
        }
        Doubt::NoSwitchSeries(counter) => {
            format!("switches.{counter} matches no series, so that counter is unknown.")
        }
        Doubt::UnmatchedSwitches { cluster, switches } => in_cluster(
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
    pub fn new(survey: &'a Survey, window: Span, problems: &[String]) -> Self {
        let findings: Vec<Findings> = survey.clusters.iter().map(Findings::of).collect();
        let mut incidents: Vec<_> = findings
            .iter()
            .flat_map(|each| each.incidents.iter().map(|incident| (incident, each.cluster)))
            .collect();
        incidents.sort_by_key(|(incident, _)| incident.rank());
        let mut report = Self {
            version: 1,
            start: window.start,
            end: window.end,
            complete: false,
            host_count: survey.clusters.iter().map(|cluster| cluster.hosts.len()).sum(),
            incidents: incidents
                .into_iter()
                .map(|(each, cluster)| incident::describe(each, cluster))
                .collect(),
            slow: Vec::new(),
            different: Vec::new(),
            switches: Vec::new(),
            unseen: survey.clusters.iter().flat_map(unseen_hosts).collect(),
            notes: problems.iter().cloned().chain(survey.doubts.iter().map(doubt_text)).collect(),
            findings: Vec::new(),
        };
        for Findings { cluster, slow, odd_settings, switches, .. } in &findings {
            report.slow.extend(slow.iter().map(|each| slow_report(each, cluster)));
            report.different.extend(odd_settings.iter().map(|each| different_report(each, cluster)));
            report.switches.extend(switches.iter().map(|each| switch_report(each, cluster)));
        }
        Self { complete: report.unseen.is_empty() && report.notes.is_empty(), findings, ..report }
    }

    fn title(&self) -> String {
        let clusters = match &self.findings[..] {
            [only] => {
                only.cluster.name.as_ref().map(|name| format!(" in cluster {name}")).unwrap_or_default()
            }
            several => format!(" in {}", counted(several.len() as u64, "cluster")),
        };
        let (hosts, length) =
            (counted(self.host_count as u64, "host"), words::length(Nanos::between(self.start, self.end)));
        format!("{hosts}{clusters}: {length} from {}", self.start.strftime("%Y-%m-%d %H:%M:%S UTC"))
    }

    /// One sentence for each reason for which hosts were not seen.
    fn unseen_lines(&self) -> Vec<String> {
        let mut by_reason: BTreeMap<Coverage, Vec<&UnseenHost>> = BTreeMap::new();
        for host in &self.unseen {
            by_reason.entry(host.why).or_default().push(host);
        }
        let line = |(why, mut hosts): (Coverage, Vec<&UnseenHost>)| {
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

    /// What follows the incidents: each list with its heading.
    fn lists(&self) -> [(&'static str, Vec<String>); 3] {
        [
            (
                "At the switches",
                self.switches.iter().map(|each| format!("{} {}", each.text, each.advice)).collect(),
            ),
            ("Always slower than their peers", self.slow.iter().map(|each| each.text.clone()).collect()),
            ("Set up differently", self.different.iter().map(|each| each.text.clone()).collect()),
        ]
    }
}
