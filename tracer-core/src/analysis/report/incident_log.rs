//! Which of a daemon's incidents have to be written to its history, and what is stored of each.
//!
//! The daemon's own account of an incident fades: it forgets occurrences after an hour. The stored one keeps its
//! earliest start, its highest severity and its highest count.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Finding, IncidentReport, Verdict};
use crate::model::Nanos;

const VERSION: u32 = 1;
/// An incident that goes sooner than this after its end was not forgotten, but may have joined another.
const JOINS_WITHIN: Nanos = Nanos::secs(30 * 60);

/// One incident's file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredIncident {
    version: u32,
    pub incident: IncidentReport,
    pub findings: Vec<Finding>,
}

impl StoredIncident {
    pub fn all_of(verdict: Verdict) -> Vec<Self> {
        let Verdict { incidents, mut findings, .. } = verdict;
        let with_findings = |incident: IncidentReport| Self {
            version: VERSION,
            findings: findings.extract_if(.., |finding| finding.incident == incident.id).collect(),
            incident,
        };
        incidents.into_iter().map(with_findings).collect()
    }

    pub fn from_json(json: &[u8]) -> Result<Self> {
        let stored: Self = serde_json::from_slice(json)?;
        ensure!(stored.version <= VERSION, "it has format version {}", stored.version);
        Ok(stored)
    }

    /// Of one that no running daemon follows any more.
    pub fn as_past(mut self) -> Self {
        if std::mem::take(&mut self.incident.ongoing) {
            self.incident.summary += " nvmelag stopped before it had ended.";
        }
        self
    }

    /// With what an `earlier` account of it still knew.
    pub fn after(mut self, earlier: &Self) -> Self {
        let (now, before) = (&mut self.incident, &earlier.incident);
        now.start = now.start.min(before.start);
        now.severity = now.severity.max(before.severity);
        now.occurrences = now.occurrences.max(before.occurrences);
        self
    }

    fn is_part_of(&self, other: &Self) -> bool {
        let (own, other) = (&self.incident, &other.incident);
        let shares_a_disk = own.affected.iter().any(|each| other.affected.contains(each));
        shares_a_disk && other.start <= own.end && own.start <= other.end && other.severity >= own.severity
    }
}

/// What to do to the files.
#[derive(Debug, Default, PartialEq)]
pub struct LogChanges {
    pub write: Vec<StoredIncident>,
    /// The ids of those that have become part of another.
    pub delete: Vec<String>,
}

/// What one run of the daemon has written of the incidents that it still remembers, by id.
#[derive(Clone, Default)]
pub struct IncidentLog(BTreeMap<String, StoredIncident>);

impl IncidentLog {
    pub fn update(&mut self, remembered: Verdict, now: Timestamp) -> LogChanges {
        let (mut gone, mut changes) = (std::mem::take(&mut self.0), LogChanges::default());
        for current in StoredIncident::all_of(remembered) {
            let kept = match gone.remove(&current.incident.id) {
                Some(written) if is_unchanged(&current.incident, &written.incident) => written,
                written => {
                    let newest =
                        written.map_or_else(|| current.clone(), |written| current.clone().after(&written));
                    changes.write.push(newest.clone());
                    newest
                }
            };
            self.0.insert(kept.incident.id.clone(), kept);
        }
        for (id, mut old) in gone {
            if JOINS_WITHIN.after(old.incident.end) > now
                && self.0.values().any(|other| old.is_part_of(other))
            {
                changes.delete.push(id);
            } else if std::mem::take(&mut old.incident.ongoing) {
                changes.write.push(old);
            }
        }
        changes
    }
}

fn is_unchanged(current: &IncidentReport, written: &IncidentReport) -> bool {
    (current.end, current.ongoing) == (written.end, written.ongoing)
        && current.severity <= written.severity
        && current.occurrences <= written.occurrences
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Severity;

    fn sample() -> StoredIncident {
        StoredIncident::from_json(include_bytes!("../../../formats/incident-v1.json")).unwrap()
    }

    /// The sample under an id, from one minute to another.
    fn incident(id: &str, from: i64, to: i64) -> IncidentReport {
        IncidentReport { id: id.into(), start: minute(from), end: minute(to), ..sample().incident }
    }

    fn minute(number: i64) -> Timestamp {
        Timestamp::from_second(60 * number).unwrap()
    }

    fn update(log: &mut IncidentLog, now: i64, incidents: &[IncidentReport]) -> LogChanges {
        log.update(Verdict { incidents: incidents.to_vec(), ..Verdict::default() }, minute(now))
    }

    #[test]
    fn a_version_1_file_opens() {
        let StoredIncident { incident, findings, .. } = sample();
        assert_eq!((incident.severity, &findings[0].incident), (Severity::Critical, &incident.id));
    }

    #[test]
    fn a_pattern_keeps_the_start_and_the_severity_that_the_daemon_has_forgotten() {
        let mut log = IncidentLog::default();
        assert_eq!(update(&mut log, 2, &[incident("a", 0, 1)]).write.len(), 1);
        assert_eq!(update(&mut log, 3, &[incident("a", 0, 1)]), LogChanges::default());
        let faded = IncidentReport { severity: Severity::Info, ..incident("a", 50, 90) };
        assert_eq!(update(&mut log, 91, &[faded]).write[0].incident, incident("a", 0, 90));
        assert_eq!(update(&mut log, 160, &[]), LogChanges::default(), "forgotten, and still on disk");
    }

    #[test]
    fn only_an_incident_that_has_joined_another_is_deleted() {
        let mut log = IncidentLog::default();
        update(&mut log, 9, &[incident("a", 0, 1), incident("b", 3, 4), incident("c", 7, 8)]);
        assert_eq!(update(&mut log, 10, &[incident("a", 0, 4)]).delete, ["b"]);
    }
}
