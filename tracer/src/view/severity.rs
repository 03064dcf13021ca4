//! Says whether some incidents need anybody's attention.

use nvmelag_core::analysis::report::IncidentReport;
use nvmelag_core::model::Severity;

use super::names::first_few;
use super::verdict::{Tone, tally};

const NAMED: usize = 4;

pub fn needs_action(incidents: &[IncidentReport]) -> bool {
    incidents.iter().any(|incident| incident.severity > Severity::Info)
}

/// The headline of at least one incident. `is_whole` says whether everything could be judged.
pub(super) fn headline(incidents: &[IncidentReport], is_whole: bool) -> (Tone, String) {
    let tally = tally(incidents);
    if needs_action(incidents) {
        (Tone::Trouble, format!("{tally}."))
    } else if is_whole {
        (Tone::Clear, format!("Nothing needs action. Only info: {tally}."))
    } else {
        (Tone::Unsure, format!("Nothing needs action, but this is no all-clear. Only info: {tally}."))
    }
}

/// A sentence about those of `all` that `--incident` does not show. `None` if it shows all.
pub fn others(all: &[IncidentReport], is_shown: impl Fn(&IncidentReport) -> bool) -> Option<String> {
    let others = all.iter().filter(|each| !is_shown(each));
    let names: Vec<String> = others.map(|each| format!("{} {}", each.cause, label(each))).collect();
    (!names.is_empty())
        .then(|| format!("Other incidents of this time are left out: {}.", first_few(&names, NAMED)))
}

/// `[warning, id 0a1b2c3d]`.
pub fn label(incident: &IncidentReport) -> String {
    format!("[{}, id {}]", incident.severity, incident.id)
}
