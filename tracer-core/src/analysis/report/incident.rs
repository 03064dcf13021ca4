//! Incidents and findings in the shape of their JSON. These names are a promise to users' scripts.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::model::{Cause, Confidence, Event, Nanos, Severity};
use crate::order::{IntoOrdered, OrderBy};

/// One thing that went wrong, with all the disks that it affected.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IncidentReport {
    pub id: String,
    #[serde(default = "warning")]
    pub severity: Severity,
    /// How often it came.
    #[serde(default = "once")]
    pub occurrences: usize,
    /// From the start of one occurrence to that of the next. `None` if that is irregular, or it came once.
    pub period_seconds: Option<f64>,
    pub start: Timestamp,
    /// While it is ongoing, the last time at which it was seen.
    pub end: Timestamp,
    pub ongoing: bool,
    /// Since `end` there have been too few requests to tell whether it is over.
    #[serde(default)]
    pub idle: bool,
    pub cause: Cause,
    pub confidence: Confidence,
    /// What happened, in one short sentence.
    #[serde(default)]
    pub headline: String,
    pub summary: String,
    pub advice: String,
    pub culprit: Option<CulpritReport>,
    /// Worst first. A storm that affected no disk has none.
    pub affected: Vec<AffectedReport>,
    /// `cause`, and then the runners-up.
    pub causes: Vec<CauseReport>,
    pub evidence: Vec<EvidenceReport>,
}

/// `status` may ask a daemon that has not been restarted since an upgrade, and gives no severity or count.
fn warning() -> Severity {
    Severity::Warning
}

fn once() -> usize {
    1
}

impl IncidentReport {
    /// Whether an event about a disk or a port tells of this incident.
    pub fn covers(&self, event: &Event) -> bool {
        /// The guards and diagnosis notice a start and an end this far apart.
        const SLACK: Nanos = Nanos::secs(5);
        let is_own_subject = match (event.detail.device(), event.detail.place()) {
            (Some(device), _) => self.affected.iter().any(|each| each.device == device),
            (_, Some(place)) => {
                matches!(self.cause, Cause::PfcStorm | Cause::PfcCongestion)
                    && self.evidence.iter().any(|each| each.subject == place.interface)
            }
            _ => false,
        };
        let is_in_time = SLACK.after(event.time) >= self.start && event.time <= SLACK.after(self.end);
        is_own_subject && is_in_time && self.severity > Severity::Info
    }
}

/// What sort of thing is to blame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CulpritKind {
    Device,
    /// A dm or md device.
    Volume,
    Path,
    Target,
    Port,
    Tenant,
    Filesystem,
    /// This host, or an initiator of it.
    Host,
    /// These two take several hosts to tell.
    Switch,
    Rail,
}

/// What is to blame.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CulpritReport {
    pub kind: CulpritKind,
    pub name: String,
    /// The host that it is part of, if that is known.
    pub host: Option<String>,
    /// What a target itself blames, such as its backing disk.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<CulpritPart>,
}

/// A part of a target that is to blame.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CulpritPart {
    pub kind: CulpritKind,
    pub name: String,
}

/// An affected disk. Under multipath, one path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AffectedReport {
    pub host: String,
    pub device: String,
}

/// A cause, and the share of the lost time that it explains.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CauseReport {
    pub cause: Cause,
    /// `None` if the hosts reported only their verdicts.
    pub share: Option<f64>,
    pub confidence: Confidence,
}

/// One fact behind a verdict.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EvidenceReport {
    /// Says what `value` and `normal` measure, and in which unit.
    pub kind: String,
    pub subject: String,
    pub value: Option<f64>,
    pub normal: Option<f64>,
    pub text: String,
}

/// An incident as it affected one disk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub cause: Cause,
    pub device: String,
    pub host: String,
    /// The incident's `id`.
    pub incident: String,
    pub start: Timestamp,
    pub end: Timestamp,
    pub summary: String,
    pub evidence: Vec<String>,
    pub advice: String,
}

/// What diagnosis adds to a report's figures.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Verdict {
    /// Most important first.
    pub incidents: Vec<IncidentReport>,
    /// One for each affected disk, in the order of their incidents.
    pub findings: Vec<Finding>,
    /// The disks that did I/O but had no past, peer or objective to be measured against. That they have
    /// no incident is no all-clear.
    pub not_judged: Vec<String>,
    /// A sentence about the incidents that `--incident` has left out, if there are any.
    #[serde(skip)]
    pub left_out: Option<String>,
}

impl Verdict {
    /// Keeps some of the incidents, with their findings.
    pub fn retain(&mut self, is_kept: impl FnMut(&IncidentReport) -> bool) {
        self.incidents.retain(is_kept);
        let ids: BTreeSet<&String> = self.incidents.iter().map(|incident| &incident.id).into_set();
        self.findings.retain(|finding| ids.contains(&finding.incident));
    }

    /// Puts the more severe incidents first, and keeps the order of the rest.
    pub fn sort_by_severity(&mut self) {
        self.incidents.order_by_key(|incident| Reverse(incident.severity));
        let places: BTreeMap<&String, usize> = self.incidents.iter().map(|each| &each.id).zip(0..).into_map();
        self.findings.order_by_key(|finding| places.get(&finding.incident).copied());
    }
}

/// The incidents that a daemon had when it wrote a recording. No replay could find just these, because the
/// daemon had seen more: the start of a long incident, earlier occurrences, and all that it had learned.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DaemonVerdict {
    /// The daemon knows nothing of what ended before this.
    pub since: Timestamp,
    /// The end of the recording's last interval.
    pub until: Timestamp,
    /// The clock was set while the daemon ran. All times here are by its last setting.
    pub is_clock_stepped: bool,
    #[serde(flatten)]
    pub verdict: Verdict,
}
