//! Calls in a report: their tables, and a sentence for each incident's slowest. Only reports name processes and
//! files. The daemon's `status`, events and metrics never pass through here.

use nvmelag_core::analysis::report::{CallSummaries, EvidenceReport, IncidentReport, Report, SlowCallReport};
use nvmelag_core::model::{Call, CallLayer, Cause, Nanos};
use nvmelag_core::order::OrderBy;
use nvmelag_core::text::{self, grouped};

use super::document::{Block, Blocks, Layout};
use super::names::Names;
use super::page::or_dash;
use super::table::Table;

// How much of each list is shown: in text without `--all`, and on a page.
const ROWS: (usize, usize) = (10, 100);
const SLOWEST: (usize, usize) = (5, 100);

const NOT_TIMED: &str = "Only ext4 and XFS are seen, and not through overlayfs. io_uring, libaio, sendfile, msync, \
    swap and raw devices are not.";
/// A layer that took less of a call than this is left out of a sentence.
const LEAST_TOLD: f64 = 0.1;

fn caller(pid: Option<u32>, comm: Option<&str>) -> Option<String> {
    pid.zip(comm).map(|(pid, comm)| format!("{comm} ({pid})"))
}

fn place(layer: CallLayer, call: &SlowCallReport) -> String {
    match layer {
        CallLayer::DirtyThrottle => "paused for dirty pages".into(),
        CallLayer::Journal => "in the journal".into(),
        CallLayer::Frozen => "in a freeze".into(),
        CallLayer::Volume => format!("in volume {}", call.file_system.device),
        CallLayer::Block => "in the block layer and below".into(),
        CallLayer::Other => "on a CPU, or waiting for one or for a lock".into(),
    }
}

/// `The fsync of /db/wal by postgres (812) took 900 ms, of which 850 ms were in the block layer and below`.
fn sentence(call: &SlowCallReport) -> String {
    let what = if call.call == Call::Fault { "page fault".into() } else { call.call.to_string() };
    let file = call.file.clone().unwrap_or(format!("a file in {}", call.file_system.name()));
    let who = caller(call.pid, call.comm.as_deref()).unwrap_or(format!("cgroup {}", call.cgroup));
    let mut layers: Vec<_> =
        call.layers_ns.into_iter().filter(|&(_, time)| time >= call.total_ns.times(LEAST_TOLD)).collect();
    layers.order_by_key(|&(_, time)| std::cmp::Reverse(time));
    let parts: Vec<String> =
        layers.iter().map(|&(layer, time)| format!("{time} {}", place(layer, call))).collect();
    format!("the {what} of {file} by {who} took {}: {}", call.total_ns, parts.join(", and "))
}

/// Puts each incident's slowest call at the head of its evidence. `host` is named if there are several.
pub fn add_to_incidents(
    incidents: &mut [IncidentReport],
    calls: &[SlowCallReport],
    host: Option<&str>,
    names: &Names,
) {
    for incident in incidents {
        let Some(call) = calls.iter().find(|call| call.incident.as_ref() == Some(&incident.id)) else {
            continue;
        };
        let own = call.time_for(incident.cause);
        let blame = match &incident.culprit {
            _ if incident.cause == Cause::Filesystem => String::new(),
            Some(culprit) => {
                format!(". For {own} of it, it waited in this incident, on {}", names.culprit(culprit))
            }
            None => format!(". For {own} of it, it waited in this incident"),
        };
        let text =
            format!("{}{}{blame}", host.map(|host| format!("{host}: ")).unwrap_or_default(), sentence(call));
        let (subject, value) = (call.file_system.name().to_owned(), Some(call.total_ns.0 as f64));
        incident
            .evidence
            .insert(0, EvidenceReport { kind: "slow_call_ns".into(), subject, value, normal: None, text });
    }
}

/// The first `limit` of these, each with a line for each kind of call.
fn table<'a, 'b>(
    title: &'static str,
    all: impl Iterator<Item = (String, &'b CallSummaries)>,
    limit: usize,
) -> Blocks<'a> {
    let all: Vec<_> = all.collect();
    let lines = all.iter().take(limit).flat_map(|(name, calls)| {
        calls.iter().filter_map(move |(call, summary)| {
            let summary = summary.as_ref()?;
            let times = [Some(summary.mean_ns), summary.p50_ns, summary.p99_ns, summary.max_ns].map(or_dash);
            Some(
                [call.to_string(), grouped(summary.count)]
                    .into_iter()
                    .chain(times)
                    .chain([name.clone()])
                    .collect(),
            )
        })
    });
    let mut blocks = Blocks::default();
    blocks.fitted(
        Table::new(1, ["call", "count", "mean", "p50", "p99", "max"], lines).with_trailer(title),
        &["p50"],
    );
    blocks.left_out(all.len(), limit, title);
    blocks
}

fn slowest_table(calls: &[SlowCallReport]) -> Table {
    let rows = calls.iter().map(|call| {
        let who = caller(call.pid, call.comm.as_deref()).unwrap_or(call.cgroup.to_string());
        let ended = call.time.strftime("%H:%M:%S%.3f").to_string();
        let mut row = vec![ended, who, call.call.to_string(), call.total_ns.to_string()];
        row.extend(
            call.layers_ns
                .values()
                .map(|&time| if time == Nanos::ZERO { String::new() } else { time.to_string() }),
        );
        row.push(call.file.clone().unwrap_or(call.file_system.name().to_owned()));
        row
    });
    let header = [
        "ended (UTC)",
        "process",
        "call",
        "total",
        "dirty throttle",
        "journal",
        "frozen",
        "volume",
        "block",
        "other",
    ];
    Table::new(3, header, rows).with_trailer("file").without_empty_columns()
}

/// The table of the slowest calls, under `heading`.
pub fn slowest<'a>(heading: String, calls: &[SlowCallReport], layout: Layout) -> Blocks<'a> {
    let mut blocks = Blocks::default();
    if !calls.is_empty() {
        blocks.heading(heading);
        blocks.fitted(slowest_table(&calls[..calls.len().min(layout.limit(SLOWEST))]), &[]);
    }
    blocks
}

pub fn blocks<'a>(report: &Report, layout: Layout) -> Blocks<'a> {
    let mut blocks = Blocks::default();
    let Some(calls) = &report.calls else {
        if (layout.by_process || layout.by_file) && !layout.is_html {
            blocks.push(Block::Statement(
                "No calls were timed. To time them, run `nvmelag trace --calls`.".into(),
            ));
        }
        return blocks;
    };
    let limit = layout.limit(ROWS);
    blocks.heading(format!("Calls, timed for {}", text::length(Nanos::SECOND.times(calls.observed_seconds))));
    if calls.jobs.is_empty() {
        blocks.notes(["No call ended."]);
    } else {
        blocks.append(table("job", calls.jobs.iter().map(|job| (job.name.clone(), &job.calls)), limit));
    }
    blocks.notes([NOT_TIMED]);
    if layout.by_process && !calls.processes.is_empty() {
        let rows = calls.processes.iter().map(|each| (caller(each.pid, each.comm.as_deref()), &each.calls));
        blocks.heading("Calls by process");
        blocks.append(table(
            "process",
            rows.map(|(name, calls)| (name.unwrap_or("others".into()), calls)),
            limit,
        ));
    }
    if layout.by_file && !calls.files.is_empty() {
        let rows = calls.files.iter().map(|each| (each.file.clone().unwrap_or("others".into()), &each.calls));
        blocks.heading("Calls by file");
        blocks.append(table("file", rows, limit));
    }
    blocks.append(slowest("Slowest calls".into(), &report.slow_calls, layout));
    blocks
}
