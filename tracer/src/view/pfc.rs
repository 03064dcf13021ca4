//! Pause state per priority, and the packets that a port lost.

use std::collections::BTreeSet;

use super::document::{Block, Blocks};
use super::page::{Page, or_dash};
use super::table::Table;
use nvmelag_core::analysis::report::{PortReport, PriorityReport};
use nvmelag_core::guard::watchdog::losses::{Discards, Losses};
use nvmelag_core::model::{Direction, Nanos, PauseState, Priority};
use nvmelag_core::order::IntoOrdered;
use nvmelag_core::text;

const COLUMNS: [&str; 8] =
    ["interface", "priority", "pause", "state", "frames", "paused", "of time", "packets"];

fn state(row: &PriorityReport) -> String {
    match row.state {
        _ if row.quarantined => "quarantined".into(),
        Some(PauseState::Ok) if row.discarding => "discarding".into(),
        Some(state) if row.discarding => format!("{state}, discarding"),
        state => or_dash(state),
    }
}

fn cells(row: &PriorityReport) -> Vec<String> {
    let scope = if row.packets_port_wide { " (port-wide)" } else { "" };
    vec![
        or_dash(row.interface.as_ref()),
        Priority::label(row.priority),
        if row.direction == Direction::Tx { "tx (sent)" } else { "rx (received)" }.into(),
        state(row),
        or_dash(row.pause_frames.map(text::grouped)),
        or_dash(row.paused_seconds.map(|seconds| Nanos::SECOND.times(seconds))),
        or_dash(row.paused_ratio.map(text::percent)),
        or_dash(row.packets.map(|packets| text::grouped(packets) + scope)),
    ]
}

pub fn is_quiet(row: &PriorityReport) -> bool {
    row.state.is_none_or(|state| state == PauseState::Ok) && !row.has_paused() && !row.quarantined
}

fn meaning(row: &PriorityReport) -> Option<&'static str> {
    if row.quarantined {
        return Some(
            "quarantined: nvmelag has turned its PFC off, so a storm cannot be seen. `nvmelag release` ends that.",
        );
    }
    Some(match (row.state?, row.direction) {
        (PauseState::Storm, Direction::Tx) => {
            "storm, tx: this host is the source. It has stopped the switch and takes almost no packets. Look at dmesg, and drain it."
        }
        (PauseState::Storm, Direction::Rx) => {
            "storm, rx: this host is a victim. Changing its NIC will not help: find the host that sends the pause."
        }
        (PauseState::Suspect, _) if row.packets.is_none() => {
            "suspect: pause keeps coming, and there is no counter of the traffic that it stops."
        }
        (PauseState::Suspect, _) => {
            "suspect: pause keeps coming and almost no packets move, but these counters cannot prove a storm."
        }
        (PauseState::Congested, _) if row.packets_port_wide => {
            "congested: paused much of the time. Packets move on the port, but they may be another priority's."
        }
        (PauseState::Congested, _) => "congested: paused much of the time, but packets move.",
        (PauseState::Unknown, _) => {
            "unknown: the counters were absent, stale, reset or implausible, or the link was down."
        }
        (PauseState::Ok, _) => return None,
    })
}

fn meanings<'a, 'b>(rows: impl Iterator<Item = &'a PriorityReport>) -> Blocks<'b> {
    let meanings: BTreeSet<&str> = rows.filter_map(meaning).into_set();
    Blocks(meanings.into_iter().map(|meaning| Block::Note(meaning.into())).collect())
}

pub fn table<'a>(page: &mut Page, rows: impl Iterator<Item = &'a PriorityReport> + Clone) {
    page.table(4, COLUMNS, rows.clone().map(cells));
    page.blocks(meanings(rows));
}

/// At most `limit` of the lanes that were paused, or one line if none was.
pub fn brief<'b>(rows: &[PriorityReport], limit: usize) -> Blocks<'b> {
    let mut blocks = Blocks::default();
    let mut ports: Vec<&str> = rows.iter().filter_map(|row| row.interface.as_deref()).collect();
    ports.dedup();
    let paused = rows.iter().filter(|row| !is_quiet(row));
    if let count @ 1.. = paused.clone().count() {
        blocks.heading("Pause");
        blocks.table(Table::new(4, COLUMNS, paused.clone().take(limit).map(cells)));
        blocks.left_out(count, limit, "row");
        blocks.append(meanings(paused));
    } else if !rows.is_empty() {
        blocks.push(Block::Statement(format!("No pause on {}.", ports.join(", "))));
    }
    blocks
}

/// What a port's counters can be relied on to show.
fn promise(port: &PortReport) -> String {
    let Some(seconds) = port.detection_bound_seconds else {
        return "they cannot prove a storm, so one is at most suspect".into();
    };
    let condition = if port.packets_port_wide { " unless other priorities carry traffic" } else { "" };
    format!("a storm shows within {}{condition}", Nanos::SECOND.times(seconds))
}

fn discards(discards: &Discards) -> String {
    let place = match (discards.priority, discards.lossless) {
        (Some(priority), Some(true)) => format!("on lossless priority {priority}"),
        (Some(priority), Some(false)) => format!("on lossy priority {priority}"),
        (Some(priority), None) => format!("on priority {priority}, which may be lossless"),
        (None, Some(true)) => "on lossless priorities".into(),
        (None, Some(false)) => "on lossy priorities".into(),
        (None, None) => "on priorities that may be lossless".into(),
    };
    format!("{} {place}", text::counted(discards.packets, "discard"))
}

/// Each kind of loss that happened.
fn lost(losses: &Losses) -> Vec<String> {
    let errors = [
        (losses.crc_errors, "CRC error"),
        (losses.symbol_errors, "symbol error"),
        (losses.link_downs, "link outage"),
    ];
    let errors = errors
        .into_iter()
        .filter_map(|(count, noun)| Some(text::counted(count.filter(|&count| count > 0)?, noun)));
    losses.discards.iter().filter(|each| each.packets > 0).map(discards).chain(errors).collect()
}

/// What each port lost, or that it lost nothing of what it counts, and what to do about it.
pub fn losses(page: &mut Page, ports: &[(Option<&str>, &Losses)]) {
    for (index, (interface, losses)) in ports.iter().enumerate() {
        if index == 0 {
            page.heading("Lost packets");
        }
        let mut parts = lost(losses);
        if losses.discarded(|_| true) == Some(0) {
            parts.push("no discards".into());
        }
        if losses.crc_errors == Some(0) {
            parts.push("no CRC errors".into());
        }
        if losses.discards.is_empty() {
            parts.push("discards are unknown".into());
        }
        let name = interface.map(|name| format!("{name}: ")).unwrap_or_default();
        page.paragraph("  ", format!("{name}{}", parts.join("; ")));
    }
    let any = |has: fn(&Losses) -> Option<u64>| {
        ports.iter().any(|(_, losses)| has(losses).is_some_and(|count| count > 0))
    };
    if any(|losses| losses.discarded(|each| each.lossless == Some(true))) {
        page.paragraph(
            "  ",
            "A lossless priority should discard nothing. Check that the switch obeys this port's pause, and that \
             the port's receive buffer is large enough for its cable.",
        );
    }
    if any(|losses| losses.crc_errors.max(losses.symbol_errors)) {
        page.paragraph(
            "  ",
            "The link damages frames, whatever their priority. Check the cable, the transceivers, and that both \
             ends use the same FEC.",
        );
    }
}

pub fn ports(page: &mut Page, ports: &[PortReport]) {
    if !ports.is_empty() {
        page.gap();
    }
    for port in ports {
        let dialect = port.dialect.as_ref().map(|dialect| format!("{dialect} counters"));
        let timeout = port.stall_timeout_seconds.map(|seconds| match Nanos::SECOND.times(seconds) {
            Nanos::ZERO => "the NIC's own stall timeout is off".into(),
            timeout => format!("the NIC's own stall timeout is {timeout}"),
        });
        let nic_storms = port.nic_storms.filter(|&storms| storms > 0);
        let nic_storms =
            nic_storms.map(|storms| format!("the NIC has counted {}", text::counted(storms, "storm")));
        let cable = port.neighbour.as_ref().map(|neighbour| format!("cabled to {neighbour}"));
        let lost = port.losses.as_ref().map(lost).filter(|lost| !lost.is_empty());
        let lost = lost.map(|lost| format!("since the start, {}", lost.join(", ")));
        let parts = [cable, dialect, port.problem.clone().or(Some(promise(port))), timeout, nic_storms, lost];
        page.paragraph(
            "  ",
            format!("{}: {}", port.interface, text::join(parts.into_iter().flatten(), "; ")),
        );
    }
    users(page, ports);
}

/// The processes that have RDMA connections on the ports.
fn users(page: &mut Page, ports: &[PortReport]) {
    let mut rows = Vec::new();
    for port in ports {
        rows.extend(port.users.iter().flatten().map(|user| {
            let by_default = user.default_priority.map(|priority| format!("{priority} by default"));
            let priority =
                user.priority.map(|priority| priority.to_string()).or(by_default).unwrap_or("unknown".into());
            let process = format!("{} ({})", or_dash(user.comm.as_ref()), user.pid);
            vec![port.interface.clone(), user.job(), process, priority, user.queue_pairs.to_string()]
        }));
    }
    if !rows.is_empty() {
        page.heading("RDMA connections from user space");
        page.show(&Table::new(4, ["interface", "job", "process", "priority", "queue pairs"], rows));
    }
}
