//! `nvmelag pfc --before`: the answer from saved `ethtool -S` text.

use std::path::Path;

use anyhow::Result;

use super::Answer;
use crate::cli::Pfc;
use crate::files::input;
use nvmelag_core::analysis::report::PriorityReport;
use nvmelag_core::guard::watchdog::saved::{self, Saved, Span, Summary};
use nvmelag_core::model::Nanos;
use nvmelag_core::text;

const MAX_MIB: u64 = 16;

fn read(path: &Path) -> Result<Saved> {
    input::parse(path, MAX_MIB, saved::parse)
}

fn answer_of(summary: Summary, interface: Option<&str>, heading: String, length: Option<Nanos>) -> Answer {
    let rows = summary.lanes.iter().map(|(&lane, saved)| PriorityReport {
        state: saved.pause.state,
        packets_port_wide: saved.has_port_wide_packets,
        ..PriorityReport::new(interface, lane, &saved.pause)
    });
    let mut notes = summary.notes;
    if let Some(storms) = summary.nic_storms.filter(|&storms| storms > 0) {
        let storms = text::counted(storms, "storm");
        notes.insert(
            0,
            format!("The NIC has counted {storms} of its own: it stalled, and this host was the source."),
        );
    }
    let mut answer = Answer {
        nic_storms: summary.nic_storms,
        notes,
        doubts: summary.doubts,
        loss_doubts: Vec::from_iter(summary.uncounted_discards),
        ..Answer::new(heading, rows.collect())
    };
    answer.add_losses(interface, summary.losses, length);
    answer
}

pub(super) fn answer(options: &Pfc, before: &Path, detect: Nanos) -> Result<Answer> {
    let before = read(before)?;
    let interface = options.interfaces.names.first().or(before.interface.as_ref()).map(String::as_str);
    let Some((after, length)) = options.after.as_deref().zip(options.interval) else {
        let summary = before.totals();
        let driver = summary.driver.unwrap_or("pause");
        let heading = format!(
            "Totals of {driver} counters. A state needs a second reading: add --after and --interval."
        );
        return Ok(answer_of(summary, interface, heading, None));
    };
    let summary = read(after)?.since(&before, Span { length, speed: options.link_speed, detect })?;
    let heading = format!("Increases of {} counters over {length}", summary.driver.unwrap_or("pause"));
    Ok(answer_of(summary, interface, heading, Some(length)))
}
