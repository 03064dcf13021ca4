//! A report of several hosts: one verdict, and each host's own report.

mod document;
mod ids;
mod notes;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value};

use super::incident::Wording;
use super::names::Names;
use super::page::or_dash;
use super::table::Table;
use super::verdict::{Headline, IncidentText, Tone};
use super::words;
use nvmelag_core::analysis::report::{Finding, IncidentReport, Report, SliceFigures, Verdict};
use nvmelag_core::model::{DiskId, Histogram, Merge, Nanos, Selection};
use nvmelag_core::order::{IntoOrdered, OrderBy};
use nvmelag_core::recording::Window;
use nvmelag_core::text::{self, counted, grouped, join};
use nvmelag_diagnosis::sources::recordings::{ClockOffset, JoinedPath, Recordings};

/// The disks that [`condense`] leaves in a report's slices, each the sum of a kind.
pub const FABRIC_PATHS: DiskId = DiskId(0);
pub const SERVED: DiskId = DiskId(1);
pub const OWN_DISKS: DiskId = DiskId(2);

/// Sums each slice's disks by kind. That is all that the joint charts draw, and slices are most of a
/// report's memory.
pub fn condense(mut report: Report) -> Report {
    let kind_of = |is_fabric| if is_fabric { FABRIC_PATHS } else { OWN_DISKS };
    let kinds: BTreeMap<DiskId, DiskId> =
        report.devices.iter().map(|each| (each.id, kind_of(each.device.transport.is_fabric()))).into_map();
    let kind = |id| kinds.get(&id).copied().unwrap_or(OWN_DISKS);
    for slice in &mut report.slices {
        let served = std::mem::take(&mut slice.served).into_values().map(|figures| (SERVED, figures));
        let disks = std::mem::take(&mut slice.disks).into_iter().map(|(id, figures)| (kind(id), figures));
        for (kind, figures) in disks.chain(served) {
            let figures = SliceFigures { wait_p99: None, wire_p99: None, ..figures };
            slice.disks.entry(kind).or_default().merge_from(&figures);
        }
    }
    report
}

/// What came of one file or host that was asked for.
pub struct Reading {
    /// What messages call it.
    pub source: String,
    /// Its number among the [`Recordings`], if it could be read.
    pub host: Option<usize>,
    pub report: Result<Report>,
    /// Why it could be read only in part.
    pub damage: Option<String>,
}

impl Reading {
    /// A sentence, if it has no report.
    pub fn failure(&self) -> Option<String> {
        self.report.as_ref().err().map(|error| format!("Left out {}: {error:#}.", self.source))
    }
}

/// A host that has a report.
pub struct Member {
    pub label: String,
    pub source: String,
    pub clock: ClockOffset,
    /// By its own clock.
    pub report: Report,
}

impl Member {
    /// From its first time to its last, on the common clock.
    pub fn span(&self) -> (Timestamp, Timestamp) {
        let end = self.report.slices.last().map_or(self.report.start, |last| last.length.after(last.start));
        (self.clock.common(self.report.start), self.clock.common(end))
    }

    /// All that it timed of one kind.
    pub fn times(&self, kind: DiskId) -> Histogram {
        Histogram::merged(self.report.slices.iter().filter_map(|slice| Some(&slice.disks.get(&kind)?.total)))
    }

    pub fn role(&self) -> &'static str {
        let is_initiator = self.report.devices.iter().any(|each| each.device.transport.is_fabric());
        match (is_initiator, self.report.targets.is_empty()) {
            (true, true) => "initiator",
            (true, false) => "both",
            (false, false) => "target",
            (false, true) => "",
        }
    }
}

/// One file or host that was asked for, in the shape of its JSON.
#[derive(Serialize)]
struct SourceReport {
    source: String,
    /// As incidents call it.
    host: Option<String>,
    clock_ahead_seconds: Option<f64>,
    /// Why it is not in `hosts`.
    error: Option<String>,
}

/// A slow call, with the joint incident that it waited for.
#[derive(Serialize)]
struct HostCall {
    host: String,
    #[serde(flatten)]
    call: nvmelag_core::analysis::report::SlowCallReport,
}

/// All that `report` says of several hosts. At least one of them has a report.
pub struct Joint {
    pub members: Vec<Member>,
    /// Most important first, on the common clock.
    pub incidents: Vec<IncidentReport>,
    findings: Vec<Finding>,
    /// Host by host, each by its own clock.
    slow_calls: Vec<HostCall>,
    sources: Vec<SourceReport>,
    paths: Vec<JoinedPath>,
    /// What was asked for and is missing.
    pub losses: Vec<String>,
    /// What else the verdict does not cover.
    caveats_of_join: Vec<String>,
    pub notes: Vec<String>,
}

/// These names are a promise to users' scripts.
#[derive(Serialize)]
struct Json<'a> {
    incidents: &'a [IncidentReport],
    findings: &'a [Finding],
    notes: Vec<&'a String>,
    slow_calls: &'a [HostCall],
    sources: &'a [SourceReport],
    paths: &'a [JoinedPath],
    #[serde(flatten)]
    first: Map<String, Value>,
    hosts: Vec<&'a Report>,
}

impl Joint {
    pub fn new(hosts: &Recordings, readings: Vec<Reading>, window: Window, devices: &Selection) -> Self {
        let (topology, found) = hosts.diagnose(window, devices);
        let wording = Wording(&topology.hosts);
        let Verdict { incidents, findings, .. } = wording.verdict(&found, devices);
        let paths = hosts.paths(window, devices);
        let (caveats_of_join, notes) = notes::of(hosts, wording, &readings, &found, &paths, window);
        let mut joint = Self {
            members: Vec::new(),
            incidents,
            findings,
            slow_calls: Vec::new(),
            sources: Vec::new(),
            paths,
            losses: notes::losses(&readings),
            caveats_of_join,
            notes,
        };

        for Reading { source, host, report, .. } in readings {
            joint.sources.push(SourceReport {
                source: source.clone(),
                host: host.map(|host| hosts.label(host).to_owned()),
                clock_ahead_seconds: host.map(|host| (hosts.clock(host).ahead * 10.0).round() / 10.0),
                error: report.as_ref().err().map(|error| format!("{error:#}")),
            });
            if let (Some(host), Ok(report)) = (host, report) {
                let label = hosts.label(host).to_owned();
                let mut calls = report.slow_calls.clone();
                for call in &mut calls {
                    call.tie(&label, &joint.incidents, |time| hosts.clock(host).common(time));
                }
                super::calls::add_to_incidents(
                    &mut joint.incidents,
                    &calls,
                    Some(&label),
                    &Names::of_no_host(),
                );
                joint.slow_calls.extend(calls.into_iter().map(|call| HostCall { host: label.clone(), call }));
                joint.members.push(Member { label, source, clock: hosts.clock(host), report });
            }
        }
        joint.add_from_history();
        joint.take_over_ids();
        joint
    }

    /// The first host's report with the joint verdict in the place of its own, and then every host's.
    pub fn json(&self) -> Result<impl Serialize> {
        let report = &self.members.first().context("no host has a report")?.report;
        let mut first: Map<String, Value> = serde_json::from_value(serde_json::to_value(report)?)?;
        first.retain(|key, _| !["incidents", "findings", "notes", "slow_calls"].contains(&key.as_str()));
        Ok(Json {
            incidents: &self.incidents,
            findings: &self.findings,
            notes: self
                .losses
                .iter()
                .chain(&self.caveats_of_join)
                .chain(&self.notes)
                .chain(&report.notes)
                .collect(),
            slow_calls: &self.slow_calls,
            sources: &self.sources,
            paths: &self.paths,
            first,
            hosts: self.members.iter().map(|member| &member.report).collect(),
        })
    }

    /// From the first time that any host shows to the last.
    pub fn span(&self) -> (Timestamp, Timestamp) {
        let spans = || self.members.iter().map(Member::span);
        let start = spans().map(|(start, _)| start).min().unwrap_or_default();
        (start, spans().map(|(_, end)| end).max().unwrap_or(start))
    }

    fn labels(&self) -> Vec<String> {
        let mut labels: Vec<String> = Vec::new();
        for member in &self.members {
            if !labels.contains(&member.label) {
                labels.push(member.label.clone());
            }
        }
        labels
    }

    /// Which hosts, and when.
    pub fn title(&self) -> String {
        let (start, end) = self.span();
        let length = text::length(Nanos::between(start, end));
        let hosts = super::incident::names::list(self.labels());
        format!("{hosts}: {length} from {}", start.strftime("%Y-%m-%d %H:%M:%S UTC"))
    }

    pub fn headline(&self) -> Headline {
        let mut caveats: Vec<String> = self.losses.iter().chain(&self.caveats_of_join).cloned().collect();
        let mut clear = BTreeSet::new();
        for member in &self.members {
            let own = Headline::of(&member.report, &Names::of_report(&member.report));
            clear.extend((own.tone == Tone::Clear).then_some(&member.label));
            caveats.extend(own.caveats.iter().map(|caveat| format!("{}: {caveat}", member.label)));
        }
        let (tone, text) = if !self.incidents.is_empty() {
            super::severity::headline(&self.incidents, caveats.is_empty())
        } else if !caveats.is_empty() {
            (Tone::Unsure, "No incident was found, but this is no all-clear.".into())
        } else if !clear.is_empty() {
            (Tone::Clear, format!("No incident on the {} that did I/O.", counted(clear.len() as u64, "host")))
        } else {
            (Tone::Unsure, "Nothing to judge: no I/O was seen.".into())
        };
        Headline { tone, text, caveats }
    }

    /// The incidents in words, with every disk and culprit named by its host.
    pub fn texts(&self) -> Vec<IncidentText<'_>> {
        let names = Names::of_hosts(self.members.iter().map(|member| &member.report));
        IncidentText::all(&self.incidents, &names, self.span().0)
    }

    /// The numbers of the incidents that affected this host, and of those that it is blamed for.
    pub fn involvement(&self, label: &str) -> [Vec<usize>; 2] {
        let those = |fits: &dyn Fn(&IncidentReport) -> bool| {
            self.incidents.iter().zip(1..).filter(|(each, _)| fits(each)).map(|(_, number)| number).collect()
        };
        [
            those(&|each| each.affected.iter().any(|affected| affected.host == label)),
            those(&|each| {
                each.culprit.as_ref().is_some_and(|culprit| culprit.host.as_deref() == Some(label))
            }),
        ]
    }

    /// A line for each host. A target's figures are of the commands that it served.
    pub(super) fn host_table(&self) -> Table {
        const INCIDENTS_NAMED: usize = 4;
        let today = self.span().0;
        let rows = self.members.iter().map(|member| {
            let (start, end) = member.span();
            let [affected, blamed] = self.involvement(&member.label).map(|numbers| {
                let more = if numbers.len() > INCIDENTS_NAMED { " …" } else { "" };
                join(numbers.iter().take(INCIDENTS_NAMED).map(|number| format!("#{number}")), " ") + more
            });
            let kinds = [FABRIC_PATHS, SERVED, OWN_DISKS].map(|kind| member.times(kind));
            let times = kinds.iter().find_map(Histogram::summary);
            vec![
                member.label.clone(),
                member.role().to_owned(),
                affected,
                blamed,
                words::time_of_day(start, today),
                text::length(Nanos::between(start, end)),
                grouped(times.map_or(0, |times| times.count)),
                or_dash(times.and_then(|times| times.p99_ns)),
                or_dash(times.and_then(|times| times.max_ns)),
            ]
        });
        let header = ["host", "role", "affected by", "culprit of", "from", "for", "count", "p99", "max"];
        Table::new(4, header, rows).without_empty_columns()
    }

    /// The paths whose both ends were recorded, at most `limit` with the slowest first, and how many there are.
    pub(super) fn path_table(&self, limit: usize) -> (Table, usize) {
        let mut joined: Vec<&JoinedPath> =
            self.paths.iter().filter(|path| path.target_host.is_some()).collect();
        joined.order_by_key(|path| std::cmp::Reverse(path.device_mean_ns));
        let rows = joined.iter().take(limit).map(|path| {
            let between =
                path.device_mean_ns.zip(path.service_mean_ns).map(|(device, service)| device - service);
            vec![
                path.host.clone(),
                path.device.clone(),
                or_dash(path.target_host.as_ref()),
                or_dash(path.nqn.as_ref()),
                or_dash(path.joined_by),
                or_dash(path.device_mean_ns),
                or_dash(path.service_mean_ns),
                or_dash(between),
            ]
        });
        let header =
            ["initiator", "path", "target", "subsystem", "joined by", "device", "service", "between"];
        (Table::new(5, header, rows), joined.len())
    }
}
