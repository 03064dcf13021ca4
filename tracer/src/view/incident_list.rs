//! The text of `incidents`.

use jiff::Timestamp;
use nvmelag_core::analysis::report::IncidentReport;
use nvmelag_core::model::Nanos;
use nvmelag_core::text::{self, counted};

use super::page::Page;

fn heading(incident: &IncidentReport) -> String {
    let length = text::length(Nanos::between(incident.start, incident.end));
    let time = match (incident.ongoing, incident.occurrences) {
        (true, _) => format!("ongoing for {length}"),
        (false, 1) => length,
        (false, count) => format!("{count} times in {length}"),
    };
    let IncidentReport { id, severity, cause, confidence, start, .. } = incident;
    format!("{id}  {} UTC  {severity}  {cause} ({confidence}), {time}", start.strftime("%Y-%m-%d %H:%M:%S"))
}

/// `incidents` are the newest first.
pub fn render(incidents: &[IncidentReport], notes: &[String], since: Option<Timestamp>) -> String {
    let mut page = Page::default();
    let since = since.map(|since| format!(" since {since:.0}")).unwrap_or_default();
    if incidents.is_empty() {
        page.paragraph("", format!("The daemon has no incident on record{since}."));
    } else {
        let count = counted(incidents.len() as u64, "incident");
        page.paragraph(
            "",
            format!("{count}{since}, newest first. `nvmelag report --incident ID` shows one."),
        );
        page.gap();
    }
    for incident in incidents {
        page.line(heading(incident));
        page.paragraph("    ", &incident.headline);
    }
    page.list("Notes", notes.iter().cloned());
    page.finish()
}
