//! An incident of several hosts has the id that one of them gave it, so that a page leads to it.

use std::collections::{BTreeMap, BTreeSet};

use nvmelag_core::analysis::report::{IncidentReport, Verdict};
use nvmelag_core::model::Nanos;
use nvmelag_core::text::take_id;

use super::{Joint, Member};
use crate::view::severity;

/// Two accounts of one incident may lie this far apart.
const SLACK: Nanos = Nanos::secs(2);

impl Member {
    /// This host's own account of an incident.
    fn account_of(&self, joint: &IncidentReport) -> Option<&IncidentReport> {
        let is_own = |host: &str| host == self.label;
        let shares_a_subject = |own: &IncidentReport| {
            let mut devices = joint.affected.iter().filter(|each| is_own(&each.host));
            let is_blamed =
                joint.culprit.as_ref().and_then(|culprit| culprit.host.as_deref()).is_some_and(is_own);
            devices.any(|each| own.affected.iter().any(|other| other.device == each.device))
                || own.affected.is_empty() && own.cause == joint.cause && is_blamed
        };
        let common = |time| self.clock.common(time);
        let candidates = self.report.verdict.incidents.iter().filter(|own| {
            common(own.start) <= SLACK.after(joint.end)
                && joint.start <= SLACK.after(common(own.end))
                && shares_a_subject(own)
        });
        candidates.min_by_key(|own| {
            common(own.start).duration_since(joint.start).abs()
                + common(own.end).duration_since(joint.end).abs()
        })
    }
}

impl Joint {
    /// Changes its incidents and findings together.
    fn change_verdict(&mut self, change: impl FnOnce(&mut Verdict, &[Member])) {
        let (incidents, findings) = (std::mem::take(&mut self.incidents), std::mem::take(&mut self.findings));
        let mut verdict = Verdict { incidents, findings, ..Verdict::default() };
        change(&mut verdict, &self.members);
        (self.incidents, self.findings) = (verdict.incidents, verdict.findings);
    }

    /// Hosts are compared second by second, and a history has no seconds. So for its time, each host's own incidents
    /// are listed as they are.
    pub(super) fn add_from_history(&mut self) {
        for member in &self.members {
            let Verdict { incidents, findings, .. } = &member.report.verdict;
            let Some(note) = member.report.coverage.coarse_note() else { continue };
            self.caveats_of_join.push(format!(
                "On {}, {note}. Its incidents of that time are its own, and were not compared with other hosts.",
                member.label
            ));
            let told: Vec<&String> =
                self.incidents.iter().filter_map(|joint| Some(&member.account_of(joint)?.id)).collect();
            let is_coarse = |own: &IncidentReport| {
                member
                    .report
                    .coverage
                    .coarse
                    .iter()
                    .any(|span| own.start <= span.end && span.start <= own.end)
            };
            for own in incidents.iter().filter(|own| is_coarse(own) && !told.contains(&&own.id)) {
                let (start, end) = (member.clock.common(own.start), member.clock.common(own.end));
                let headline = format!("{}: {}", member.label, own.headline);
                let mut listed = IncidentReport { start, end, headline, ..own.clone() };
                listed.affected.iter_mut().for_each(|each| each.host.clone_from(&member.label));
                self.incidents.push(listed);
                self.findings.extend(findings.iter().filter(|finding| finding.incident == own.id).cloned());
            }
        }
    }

    /// Gives each incident the id and the severity of its most severe account, or of equals that of its worst
    /// host. A daemon knows more of both than its recording shows.
    pub(super) fn take_over_ids(&mut self) {
        self.change_verdict(|verdict, members| {
            let (mut taken, mut new_ids) = (BTreeSet::new(), BTreeMap::new());
            for incident in &mut verdict.incidents {
                let is_worst = |member: &Member| {
                    incident.affected.first().is_some_and(|worst| worst.host == member.label)
                };
                let accounts = members
                    .iter()
                    .filter_map(|member| Some((member.account_of(incident)?, is_worst(member))));
                let Some((own, _)) = accounts.max_by_key(|&(own, is_worst)| (own.severity, is_worst)) else {
                    continue;
                };
                if taken.insert(own.id.clone()) {
                    new_ids.insert(incident.id.clone(), own.id.clone());
                    incident.severity = own.severity;
                }
            }
            for incident in &mut verdict.incidents {
                // What one host took for one incident may be several here, and its id has gone to another of them.
                let id = new_ids
                    .entry(incident.id.clone())
                    .or_insert_with_key(|id| take_id(id.clone(), &mut taken));
                incident.id.clone_from(id);
            }
            for finding in &mut verdict.findings {
                finding.incident = new_ids[&finding.incident].clone();
            }
            verdict.sort_by_severity();
        });
    }

    /// Keeps only the incident that has this id, here or on one of its hosts. Says whether there is one.
    pub fn select(&mut self, id: &str) -> bool {
        let all = self.incidents.clone();
        self.change_verdict(|verdict, members| {
            verdict.retain(|incident| {
                incident.id == id
                    || members.iter().filter_map(|member| member.account_of(incident)).any(|own| own.id == id)
            });
        });
        self.caveats_of_join.extend(severity::others(&all, |each| self.incidents.contains(each)));
        !self.incidents.is_empty()
    }
}
