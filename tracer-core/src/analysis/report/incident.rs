//! Incidents and findings in the shape of their JSON. These names are a promise to users' scripts.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::model::{Cause, Confidence};

/// One thing that went wrong, with all the disks that it affected.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IncidentReport {
    pub id: String,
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

/// What sort of thing is to blame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CulpritKind {
    Device,
    Path,
    Target,
    Port,
    Tenant,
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
#[derive(Clone, Debug, PartialEq, Serialize)]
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
#[derive(Clone, Debug, Default, Serialize)]
pub struct Verdict {
    /// Most important first.
    pub incidents: Vec<IncidentReport>,
    /// One for each affected disk, in the order of their incidents.
    pub findings: Vec<Finding>,
    /// The disks that did I/O but had no past, peer or objective to be measured against. That they have
    /// no incident is no all-clear.
    pub not_judged: Vec<String>,
}
