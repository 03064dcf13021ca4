//! Turns Prometheus's answers into clusters.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::cluster::{
    Cluster, Complaint, Coverage, Disk, DiskIndex, Export, Host, HostId, PortStorm, Verdict,
};
use super::questions::{Answers, Question, Scope};
use super::series::{Series, Span, without_port};
use super::switches::Switches;
use super::targets::Targets;
use crate::model::{Cause, Confidence, Direction, Nanos, Neighbour, Op};
use crate::settings::{SwitchCounter, SwitchesConfig};

/// A host with less than this share of the scrapes that is usual in its job has gaps.
const MOST_SCRAPES: f64 = 0.9;
/// A daemon exports an incident for ten minutes after its end. One that went sooner was judged anew.
const WITHDRAWN_WITHIN: Nanos = Nanos::secs(300);

/// Something in the data that limits what can be concluded.
#[derive(Clone, Debug, PartialEq)]
pub enum Doubt {
    /// Several hosts share an `instance`, so they are probably of clusters that no label tells apart.
    SharedInstance(String),
    /// This user may not read the configuration, which may say how to ask about switches.
    UnreadableConfiguration,
    /// A template matched no series at all.
    NoSwitchSeries(SwitchCounter),
    /// These neighbours are not among the switches' series, by name or by port.
    UnmatchedSwitches { cluster: Option<String>, switches: Vec<String> },
}

/// The fleet, as far as it was seen.
pub struct Survey {
    pub clusters: Vec<Cluster>,
    pub doubts: Vec<Doubt>,
}

fn timestamp(seconds: f64) -> Option<Timestamp> {
    Timestamp::from_millisecond((seconds * 1000.0) as i64).ok()
}

/// Builds one cluster from its own series.
struct Reader<'a> {
    scope: &'a Scope,
    answers: BTreeMap<Question, Vec<&'a Series>>,
    cluster: Cluster,
    hosts: BTreeMap<&'a str, HostId>,
    disks: BTreeMap<(HostId, &'a str), DiskIndex>,
}

impl<'a> Reader<'a> {
    fn all(&self, question: Question) -> Vec<&'a Series> {
        self.answers.get(&question).cloned().unwrap_or_default()
    }

    /// The series of known hosts.
    fn by_host(&self, question: Question) -> Vec<(HostId, &'a Series)> {
        let with_host = |series: &'a Series| Some((*self.hosts.get(series.label("instance"))?, series));
        self.all(question).into_iter().filter_map(with_host).collect()
    }

    fn by_disk(&self, question: Question) -> Vec<(DiskIndex, &'a Series)> {
        let with_disk = |(host, series): (HostId, &'a Series)| {
            Some((*self.disks.get(&(host, series.label("device")))?, series))
        };
        self.by_host(question).into_iter().filter_map(with_disk).collect()
    }

    fn hosts_in(&self, question: Question) -> BTreeSet<HostId> {
        self.by_host(question).into_iter().map(|(host, _)| host).collect()
    }

    fn read_hosts(&mut self, doubts: &mut Vec<Doubt>) {
        for series in [Question::Scrapes, Question::Unreachable].map(|question| self.all(question)).concat() {
            let instance = series.label("instance");
            let hosts = &mut self.cluster.hosts;
            self.hosts.entry(instance).or_insert_with(|| {
                hosts.push(Host {
                    name: without_port(instance).into(),
                    instance: instance.into(),
                    coverage: Coverage::Whole,
                    neighbours: BTreeMap::new(),
                    settings: BTreeMap::new(),
                    exports: Vec::new(),
                    alarms: BTreeSet::new(),
                });
                HostId(hosts.len() - 1)
            });
        }
        let (mut named, mut shared) = (BTreeSet::new(), BTreeSet::new());
        for (id, series) in self.by_host(Question::Names) {
            let host = &mut self.cluster.hosts[id.0];
            host.name = series.label("host_name").into();
            if !named.insert(id) && shared.insert(id) {
                doubts.push(Doubt::SharedInstance(host.instance.clone()));
            }
        }
        for (id, series) in self.by_host(Question::Neighbours) {
            let neighbour =
                Neighbour { switch: series.label("switch").into(), port: series.label("switch_port").into() };
            self.cluster.hosts[id.0].neighbours.insert(series.label("interface").into(), neighbour);
        }
        for (id, series) in self.by_host(Question::Settings) {
            let port = self.cluster.hosts[id.0].settings.entry(series.label("interface").into()).or_default();
            port.insert(series.label("setting").into(), series.label("value").into());
        }
        for (id, series) in self.by_host(Question::Exports) {
            self.cluster.hosts[id.0].exports.push(Export {
                nqn: series.label("nqn").into(),
                address: series.label("address").parse().ok(),
                interface: series.known("interface").map(String::from),
            });
        }
        for (id, series) in self.by_host(Question::Alarms) {
            self.cluster.hosts[id.0].alarms.insert(series.label("event").into());
        }
    }

    /// The hosts that were scraped in every step, and about as often as the others of their job.
    fn scraped_throughout(&self) -> BTreeSet<HostId> {
        let steps = self.scope.step(Question::Scrapes).map_or(0, |step| self.scope.step_count(step));
        let mut jobs: BTreeMap<&str, Vec<(f64, HostId)>> = BTreeMap::new();
        for (host, series) in self.by_host(Question::Scrapes) {
            if series.points.len() as u64 >= steps {
                let scrapes = series.points.iter().map(|(_, count)| count).sum();
                jobs.entry(series.label("job")).or_default().push((scrapes, host));
            }
        }
        let mut whole = BTreeSet::new();
        for hosts in jobs.values_mut() {
            hosts.sort_by(|a, b| a.0.total_cmp(&b.0));
            // Where the window begins decides whether it holds one scrape more.
            let least = hosts[hosts.len() / 2].0 * MOST_SCRAPES - 1.0;
            whole.extend(hosts.iter().filter(|(scrapes, _)| *scrapes >= least).map(|&(_, host)| host));
        }
        whole
    }

    fn judge_coverage(&mut self) {
        let (present, unreachable) = (self.hosts_in(Question::Present), self.hosts_in(Question::Unreachable));
        let (named, whole) = (self.hosts_in(Question::Names), self.scraped_throughout());
        let (mut tracing, mut failed) = (BTreeSet::new(), BTreeSet::new());
        for (host, series) in self.by_host(Question::Tracing) {
            if series.last_value() == Some(0.0) {
                failed.insert(host);
            } else if series.label("source") == "block" {
                tracing.insert(host);
            }
        }
        for (index, host) in self.cluster.hosts.iter_mut().enumerate() {
            let id = HostId(index);
            host.coverage = if !present.contains(&id) || unreachable.contains(&id) {
                Coverage::Down
            } else if !named.contains(&id) {
                Coverage::MissingMetrics
            } else if !tracing.contains(&id) || failed.contains(&id) {
                Coverage::NotTracing
            } else if !whole.contains(&id) {
                Coverage::Gaps
            } else {
                Coverage::Whole
            };
        }
    }

    fn read_disks(&mut self) {
        let described = self.by_host(Question::Disks);
        let targets = Targets::of(&self.cluster, described.iter().map(|&(_, series)| series));
        for (host, series) in described {
            let name = series.label("device");
            let disks = &mut self.cluster.disks;
            self.disks.entry((host, name)).or_insert_with(|| {
                let far_end = targets.far_end(series);
                disks.push(Disk {
                    host,
                    name: name.into(),
                    model: None,
                    ports: Vec::new(),
                    far_end,
                    loads: BTreeMap::new(),
                });
                DiskIndex(disks.len() - 1)
            });
        }
        for (index, series) in self.by_disk(Question::DiskPorts) {
            self.cluster.disks[index.0].ports.push(series.label("interface").into());
        }
        for (index, series) in self.by_disk(Question::Models) {
            self.cluster.disks[index.0].model = series.known("model").map(String::from);
        }
        let step = self.scope.step(Question::Latency).unwrap_or_default();
        for question in [Question::Latency, Question::Rate, Question::Bytes] {
            for (index, series) in self.by_disk(question) {
                let Some(op) = series.named::<Op>("op") else { continue };
                let load = self.cluster.disks[index.0].loads.entry(op).or_default();
                let value = series.last_value().unwrap_or_default();
                match question {
                    Question::Rate => load.requests_per_second = value,
                    Question::Bytes => load.bytes_per_second = value,
                    _ => {
                        let points = series.points.iter();
                        load.latencies = points
                            .map(|&(end, mean)| (Span { start: step.before(end), end }, mean))
                            .collect();
                    }
                }
            }
        }
    }

    /// Each complaint, with the last time at which its host exported it.
    fn exported_complaints(&self) -> Vec<(Complaint, Timestamp)> {
        let by_labels = |question| self.all(question).into_iter().map(|series| (&series.labels, series));
        let ends: BTreeMap<_, _> = by_labels(Question::IncidentEnds).collect();
        let ongoing: BTreeMap<_, _> = by_labels(Question::Ongoing).collect();
        let mut complaints = Vec::new();
        for (host, starts) in self.by_host(Question::IncidentStarts) {
            let Some(ends) = ends.get(&starts.labels) else { continue };
            let spans = spans_of(starts, ends);
            let device = starts.label("device");
            for (number, &(span, seen)) in spans.iter().enumerate() {
                let verdict = Verdict {
                    host,
                    span,
                    cause: starts.named("cause").unwrap_or(Cause::Unknown),
                    confidence: starts.named("confidence").unwrap_or(Confidence::Possible),
                    culprit: starts.named("culprit_kind").map(|kind| (kind, starts.label("culprit").into())),
                };
                let ongoing = number + 1 == spans.len() && ongoing.contains_key(&starts.labels);
                let disk = self.disks.get(&(host, device)).copied();
                complaints.push((Complaint { verdict, ongoing, device: device.into(), disk }, seen));
            }
        }
        complaints
    }

    /// A host judges an incident anew as evidence comes in, and only its last word counts.
    fn read_complaints(&mut self) {
        let mut by_device: BTreeMap<(HostId, String), Vec<(Complaint, Timestamp)>> = BTreeMap::new();
        for (complaint, seen) in self.exported_complaints() {
            by_device
                .entry((complaint.verdict.host, complaint.device.clone()))
                .or_default()
                .push((complaint, seen));
        }
        for versions in by_device.values() {
            for (complaint, seen) in versions {
                let span = complaint.verdict.span;
                let replaces = |(other, other_seen): &(Complaint, Timestamp)| {
                    let is_later =
                        other_seen > seen || other_seen == seen && other.verdict.span.end > span.end;
                    is_later && other.verdict.span.overlaps(span)
                };
                let is_withdrawn = !complaint.ongoing
                    && *seen < WITHDRAWN_WITHIN.after(span.end)
                    && versions.iter().any(replaces);
                if !is_withdrawn && span.overlaps(self.scope.window) {
                    self.cluster.complaints.push(complaint.clone());
                }
            }
        }
        self.cluster.complaints.sort_by_key(|complaint| complaint.verdict.span);
    }

    fn read_storms(&mut self) {
        let step = self.scope.step(Question::Storms).unwrap_or_default();
        for (host, series) in self.by_host(Question::Storms) {
            for span in series.runs(step).into_iter().filter(|span| span.overlaps(self.scope.window)) {
                self.cluster.storms.push(PortStorm {
                    host,
                    interface: series.label("interface").into(),
                    priority: series.label("priority").parse().ok(),
                    // A NIC's own count has no direction: it is of the pause that it sent.
                    direction: series.named("direction").unwrap_or(Direction::Tx),
                    span,
                    ongoing: span.end == self.scope.window.end && series.last_value() == Some(1.0),
                });
            }
        }
        self.cluster.storms.sort_by_key(|storm| storm.span);
    }
}

/// The incidents that one series has told of in turn, each with the last time at which it did.
fn spans_of(starts: &Series, ends: &Series) -> Vec<(Span, Timestamp)> {
    let ends: BTreeMap<Timestamp, f64> = ends.points.iter().copied().collect();
    let span_at = |seen, start| Some(Span { start: timestamp(start)?, end: timestamp(*ends.get(&seen)?)? });
    let mut spans: Vec<(Span, Timestamp)> = Vec::new();
    for &(seen, start) in &starts.points {
        let Some(span) = span_at(seen, start) else { continue };
        match spans.last_mut() {
            Some(last) if last.0.overlaps(span) => *last = (last.0.union(span), seen),
            _ => spans.push((span, seen)),
        }
    }
    spans
}

impl Survey {
    pub fn new(scope: &Scope, config: &SwitchesConfig, answers: &Answers) -> Self {
        let mut by_cluster: BTreeMap<Option<&str>, BTreeMap<Question, Vec<&Series>>> = BTreeMap::new();
        for (&question, answer) in answers {
            for series in answer.iter().filter(|series| series.known("instance").is_some()) {
                let cluster = by_cluster.entry(series.known(scope.cluster_label.as_str())).or_default();
                cluster.entry(question).or_default().push(series);
            }
        }
        let mut survey = Self { clusters: Vec::new(), doubts: Vec::new() };
        for (name, answers) in by_cluster {
            let cluster = Cluster { name: name.map(String::from), ..Cluster::default() };
            let mut reader =
                Reader { scope, answers, cluster, hosts: BTreeMap::new(), disks: BTreeMap::new() };
            reader.read_hosts(&mut survey.doubts);
            reader.judge_coverage();
            reader.read_disks();
            reader.read_complaints();
            reader.read_storms();
            survey.clusters.push(reader.cluster);
        }
        survey.clusters.retain(|cluster| !cluster.hosts.is_empty());
        Switches::read_into(&mut survey, scope, config, answers);
        survey
    }
}
