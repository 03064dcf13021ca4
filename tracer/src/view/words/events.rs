//! Events, a line each.

use std::cmp::Reverse;

use crate::view::names::Names;
use nvmelag_core::model::Event;
use nvmelag_core::order::OrderBy;
use nvmelag_core::text;

/// Its time and message. A message speaks of a path, so the namespace and its mount point are added.
fn event_line(event: &Event, names: &Names) -> String {
    let line = format!("{} {}", text::clock_time(event.time), event.message);
    match event.detail.device().map(|device| names.disk(device).volume()) {
        Some(volume) if !event.message.contains(&volume) => format!("{line} [{volume}]"),
        _ => line,
    }
}

/// The `limit` most important, in the order in which they happened. Among equals the newest are kept.
pub fn event_lines(events: &[Event], names: &Names, limit: usize) -> Vec<String> {
    let mut kept: Vec<usize> = (0..events.len()).collect();
    kept.order_by_key(|&index| Reverse((events[index].importance(), index)));
    kept.truncate(limit);
    kept.sort_unstable();
    let mut lines: Vec<String> = kept.iter().map(|&index| event_line(&events[index], names)).collect();
    if events.len() > limit {
        let more = text::counted((events.len() - limit) as u64, "lesser event");
        lines.push(format!("and {more}, which --json lists"));
    }
    lines
}
