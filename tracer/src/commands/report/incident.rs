//! `report --incident`: finds an incident by its id, and the time to show around it.

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use nvmelag_core::analysis::report::{IncidentReport, Report, Verdict};
use nvmelag_core::model::Nanos;
use nvmelag_core::recording::{Cut, When};
use nvmelag_diagnosis::sources::host::Analysis;

use crate::commands::past;
use crate::config::Config;
use crate::history::Question;
use crate::view::names::first_few;
use crate::{cli, view};

/// So much is shown before and after the incident.
const MARGIN: Nanos = Nanos::secs(60);
const IDS_NAMED: usize = 10;

pub fn unknown(id: &str, known: &[IncidentReport]) -> anyhow::Error {
    let ids: Vec<String> = known.iter().map(|each| format!("{} ({})", each.id, each.cause)).collect();
    let known = if ids.is_empty() { "none at all".into() } else { first_few(&ids, IDS_NAMED) };
    anyhow!("there is no incident {id:?}: it has {known}")
}

/// The time to ask the daemon for. Without a window, that is the time around the incident, if it knows of that.
pub fn question(options: &cli::Report, config: &Config) -> Question {
    let given = Question { since: options.since, until: options.until };
    let Some(id) = options.incident.as_deref().filter(|_| given.since.or(given.until).is_none()) else {
        return given;
    };
    let known = past::list_incidents(Timestamp::MIN, config).map(|list| list.incidents).unwrap_or_default();
    known.iter().find(|each| each.id == id.trim()).map_or(given, around)
}

fn around(incident: &IncidentReport) -> Question {
    Question {
        since: Some(When::At(MARGIN.before(incident.start))),
        until: (!incident.ongoing).then(|| When::At(MARGIN.after(incident.end))),
    }
}

/// One incident, with its findings.
pub struct ChosenIncident {
    verdict: Verdict,
    /// A daemon remembers incidents for longer than its flight recorder reaches.
    is_recorded: bool,
}

impl ChosenIncident {
    /// `id` may also be that of an event, such as a stall's, which is announced before its incident is known.
    pub fn find(analysis: &Analysis, id: &str) -> Result<Self> {
        let report = view::incident::report(analysis);
        let known = &report.verdict.incidents;
        let has = |wanted: &&str| known.iter().any(|each| each.id == *wanted);
        let events = || report.events.iter().rev().filter(|event| event.id.as_deref() == Some(id));
        let of_event = || {
            let named = events().filter_map(|event| event.incident.as_deref()).find(has);
            named.or_else(|| Some(&known.iter().find(|each| events().any(|event| each.covers(event)))?.id))
        };
        let remembered = analysis.daemon_verdict().map(|daemons| daemons.verdict).unwrap_or_default();
        let (mut verdict, wanted) = match Some(id).filter(has).or_else(of_event) {
            Some(wanted) => (report.verdict.clone(), wanted),
            None => (remembered, id),
        };
        verdict.retain(|each| each.id == wanted);
        let incident = verdict.incidents.first().ok_or_else(|| unknown(id, known))?;
        Ok(Self { is_recorded: incident.ongoing || incident.end > report.start, verdict })
    }

    /// Narrows a cut that has no window to the time around it.
    pub fn frame(&self, cut: &mut Cut) {
        let incident = &self.verdict.incidents[0];
        if self.is_recorded && cut.since.is_none() && cut.until.is_none() {
            Question { since: cut.since, until: cut.until } = around(incident);
        }
    }

    /// Makes it the report's only incident, and says what that leaves out.
    pub fn show_in(self, report: &mut Report) {
        let id = &self.verdict.incidents[0].id;
        report.verdict.left_out = view::severity::others(&report.verdict.incidents, |each| each.id == *id);
        report.notes.extend(report.verdict.left_out.clone());
        if !self.is_recorded {
            report.notes.insert(0, format!("incident {id} ended before the time that these figures are of"));
        }
        (report.verdict.incidents, report.verdict.findings) = (self.verdict.incidents, self.verdict.findings);
    }
}
