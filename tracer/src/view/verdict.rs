//! The verdict in words: the headline, what it does not cover, and each incident's parts. Text, HTML,
//! `status` and `top` all lay out these same words.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::names::{Names, first_few};
use super::overview::has_trouble;
use super::subsystems::{self, Subsystem};
use super::{layers, severity, words};
use nvmelag_core::analysis::report::{DegradationReport, DeviceReport, IncidentReport, Report};
use nvmelag_core::model::{Cause, Nanos, PauseState};
use nvmelag_core::recording::Coverage;
use nvmelag_core::text::{self, counted, grouped};

/// A sentence names this many namespaces, and counts the rest.
pub const VOLUMES_NAMED: usize = 4;
/// A few requests go unmeasured at every start. Above this share, a tail could hide among them.
const UNMEASURED_SHARE: f64 = 0.01;

/// How far a verdict can be trusted to mean that all is well.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Clear,
    /// No incident was found, but not everything could be judged.
    Unsure,
    Trouble,
}

/// What a report says first.
pub struct Headline {
    pub tone: Tone,
    pub text: String,
    /// What the verdict does not cover.
    pub caveats: Vec<String>,
}

impl Headline {
    pub fn of(report: &Report, names: &Names) -> Self {
        let served = subsystems::of_report(report);
        let mut caveats = caveats(report, names);
        caveats.extend(target_caveats(report, &served));
        let incidents = &report.verdict.incidents;
        let busy = report.devices.iter().filter(|device| !device.is_idle()).count();
        let served = served.iter().filter(|each| !each.is_idle() && !each.is_used_here).count();
        let has_served = report.targets.iter().any(|target| !target.is_idle());
        let (tone, text) = if !incidents.is_empty() {
            severity::headline(incidents, caveats.is_empty())
        } else if busy == 0 && !has_served {
            (Tone::Unsure, "Nothing to judge: no I/O was seen.".into())
        } else if !caveats.is_empty() {
            (Tone::Unsure, "No incident was found, but this is no all-clear.".into())
        } else if busy == 0 {
            (Tone::Clear, "No incident in what this target served.".into())
        } else {
            let more = if served > 0 { ", or in what this target served" } else { "" };
            (
                Tone::Clear,
                format!("No incident on the {} that did I/O{more}.", counted(busy as u64, "device")),
            )
        };
        Self { tone, text, caveats }
    }
}

/// `3 incidents, 1 ongoing: target ×2, fabric`, with the causes in the order of their incidents.
pub fn tally(incidents: &[IncidentReport]) -> String {
    let mut order: Vec<Cause> = Vec::new();
    let mut counts = BTreeMap::<Cause, usize>::new();
    for incident in incidents {
        if !counts.contains_key(&incident.cause) {
            order.push(incident.cause);
        }
        *counts.entry(incident.cause).or_default() += 1;
    }
    let causes = order.iter().map(|cause| match counts[cause] {
        1 => cause.to_string(),
        count => format!("{cause} ×{count}"),
    });
    let ongoing = match incidents.iter().filter(|incident| incident.ongoing).count() {
        0 if incidents.iter().all(|incident| incident.idle) => ", not seen to recover".into(),
        0 if incidents.iter().any(|incident| incident.idle) => ", not all seen to recover".into(),
        0 => ", ended".into(),
        count if count == incidents.len() => ", ongoing".into(),
        count => format!(", {count} ongoing"),
    };
    format!("{}{ongoing}: {}", counted(incidents.len() as u64, "incident"), text::join(causes, ", "))
}

fn is_partly_measured(device: &DeviceReport) -> bool {
    let unmeasured = device.unmeasured.unwrap_or(0) as f64;
    unmeasured > UNMEASURED_SHARE * device.latency.count as f64
}

/// In one line. The notes have each loss.
fn missing_time(coverage: &Coverage) -> Option<String> {
    if coverage.complete {
        return None;
    }
    let mut losses = Vec::new();
    if let Some(time) = coverage.cut_at {
        losses.push(format!("is cut short at {}", text::clock_time(time)));
    }
    if coverage.gap_count > 0 {
        losses.push(format!("has {}", counted(coverage.gap_count, "gap")));
    }
    let losses = if losses.is_empty() { "is incomplete".into() } else { losses.join(" and ") };
    Some(format!("The recording {losses}, so not all of this time was judged: see Notes."))
}

fn caveats(report: &Report, names: &Names) -> Vec<String> {
    let listed = |disks: Vec<&str>| {
        let volumes = names.volumes(disks);
        (!volumes.is_empty()).then(|| first_few(&volumes, VOLUMES_NAMED))
    };
    let those = |fits: fn(&DeviceReport) -> bool| {
        listed(report.devices.iter().filter(|each| fits(each)).map(|each| &*each.device.name).collect())
    };
    let mut caveats = Vec::from_iter(missing_time(&report.coverage));
    caveats.extend(report.verdict.left_out.clone());
    if let Some(disks) = listed(report.verdict.not_judged.iter().map(String::as_str).collect()) {
        caveats.push(format!("Not judged, because there is no baseline or peer to compare with: {disks}."));
    }
    if report.devices.iter().any(|device| device.oldest_inflight_ns.is_none()) {
        caveats.push("Only totals were traced, so stalls and stages are unknown.".into());
    }
    if let Some(disks) = those(is_partly_measured) {
        caveats.push(format!("Some requests went unmeasured on {disks}."));
    }
    caveats.extend(report.degraded.iter().map(DegradationReport::line));
    if !severity::needs_action(&report.verdict.incidents) {
        caveats.extend(layers::unwell_line(&report.volumes, "was"));
        if let Some(disks) = those(has_trouble) {
            caveats.push(format!("Requests failed, failed over or were stuck on {disks}."));
        }
        if report.pfc.iter().any(|row| matches!(row.state, Some(PauseState::Suspect | PauseState::Storm))) {
            caveats.push("A port had a pause storm, or what may be one: see Pause.".into());
        }
    }
    caveats
}

fn target_caveats(report: &Report, served: &[Subsystem]) -> Vec<String> {
    let those = |fits: fn(&Subsystem) -> bool| {
        let fitting = served.iter().filter(|each| !each.is_used_here && fits(each));
        let names: Vec<String> = fitting.map(|each| each.nqn.to_owned()).collect();
        (!names.is_empty()).then(|| first_few(&names, VOLUMES_NAMED))
    };
    let mut caveats = Vec::new();
    if let Some(names) = those(|each| each.oldest().is_none()) {
        caveats.push(format!("Stuck commands were not looked for at {names}."));
    }
    if let Some(names) =
        those(|each| each.unmeasured() as f64 > UNMEASURED_SHARE * each.histogram.count() as f64)
    {
        caveats.push(format!("Some commands went unmeasured at {names}."));
    }
    if !severity::needs_action(&report.verdict.incidents)
        && let Some(names) = those(|each| each.errors() > 0 || each.is_stuck())
    {
        caveats.push(format!("Commands failed or were stuck at {names}."));
    }
    caveats
}

/// One incident in words.
#[derive(Clone)]
pub struct IncidentText<'a> {
    /// Its place in the list, from 1. Tables and charts refer to it as `#1`.
    pub number: usize,
    pub incident: &'a IncidentReport,
    /// `ONGOING since 17:20:30 UTC (30.0 s)`.
    pub when: String,
    pub culprit: Option<String>,
    /// One entry for each namespace, worst first.
    pub affected: Vec<String>,
    /// The command that gives its detail.
    pub command: Option<&'a str>,
    /// The names and the anchors of the charts that show it.
    pub charts: Vec<(String, String)>,
}

impl<'a> IncidentText<'a> {
    /// Times on another day than `today` have their date.
    pub fn all(incidents: &'a [IncidentReport], names: &Names<'a>, today: Timestamp) -> Vec<Self> {
        incidents
            .iter()
            .zip(1..)
            .map(|(incident, number)| Self::new(incident, number, names, today))
            .collect()
    }

    pub fn new(incident: &'a IncidentReport, number: usize, names: &Names<'a>, today: Timestamp) -> Self {
        Self {
            number,
            incident,
            when: when(incident, today),
            culprit: incident.culprit.as_ref().map(|culprit| names.culprit(culprit)),
            affected: names.affected(&incident.affected),
            command: None,
            charts: Vec::new(),
        }
    }

    /// `local_device (likely)`.
    pub fn cause(&self) -> String {
        format!("{} ({})", self.incident.cause, self.incident.confidence)
    }

    /// `#1 local_device (likely), ONGOING since 17:20:30 UTC (30.0 s) [warning, id 0a1b2c3d]`.
    pub fn heading(&self) -> String {
        format!("#{} {}, {} {}", self.number, self.cause(), self.when, severity::label(self.incident))
    }

    /// What happened. A daemon of an earlier release gives only the summary.
    pub fn headline(&self) -> &str {
        if self.incident.headline.is_empty() { &self.incident.summary } else { &self.incident.headline }
    }

    /// For one narrow line: `local_device (likely), ONGOING 30.0 s [warning, id 0a1b2c3d]: device nvme0n1`.
    pub fn short_heading(&self) -> String {
        let IncidentReport { start, end, ongoing, idle, .. } = *self.incident;
        let when = if idle {
            format!("idle since {}", words::time_of_day(end, end))
        } else if ongoing {
            format!("ONGOING {}", text::length(Nanos::between(start, end)))
        } else {
            format!("ended {}", words::time_of_day(end, end))
        };
        format!(
            "{}, {when} {}: {}",
            self.cause(),
            severity::label(self.incident),
            self.culprit.clone().unwrap_or_else(|| self.affected_names(1))
        )
    }

    /// Who was affected, with at most `limit` namespaces named.
    pub fn affected_names(&self, limit: usize) -> String {
        if self.affected.is_empty() { "no disk".into() } else { first_few(&self.affected, limit) }
    }

    /// Every cause with its share of the lost time, if there is a runner-up.
    pub fn shares(&self) -> Option<String> {
        let causes = &self.incident.causes;
        let each = causes.iter().map(|each| {
            let share = each.share.map(|share| format!(" {}", text::percent(share))).unwrap_or_default();
            format!("{}{share} ({})", each.cause, each.confidence)
        });
        (causes.len() > 1).then(|| text::join(each, ", "))
    }
}

fn when(incident: &IncidentReport, today: Timestamp) -> String {
    let start = words::time_of_day(incident.start, today);
    let length = text::length(Nanos::between(incident.start, incident.end));
    let idle = if incident.idle { ", then idle" } else { "" };
    if incident.ongoing {
        format!("ONGOING since {start} UTC ({length}{idle})")
    } else {
        format!("{start} to {} UTC ({length}{idle})", words::time_of_day(incident.end, incident.start))
    }
}

/// Sums up the incidents that there is no room to tell.
pub fn left_out(incidents: &[IncidentReport], shown: usize) -> Option<String> {
    let rest = incidents.get(shown..).filter(|rest| !rest.is_empty())?;
    Some(format!("After #{} come {}.", grouped(shown as u64), tally(rest)))
}
