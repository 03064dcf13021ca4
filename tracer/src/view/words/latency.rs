//! The tables of latency: by stage, operation and size, and by queue.

use strum::IntoEnumIterator;

use crate::view::page::or_dash;
use crate::view::table::Table;
use nvmelag_core::analysis::report::DeviceReport;
use nvmelag_core::model::{Nanos, Sampled, Stage, Summary};
use nvmelag_core::text::grouped;

pub(super) const SUMMARY_COLUMNS: [&str; 8] = ["", "count", "mean", "p50", "p95", "p99", "p99.9", "max"];

/// A request that did not wait is in the first bucket, whose middle is a few nanoseconds.
const NO_WAIT: Nanos = Nanos::micros(1);

pub(super) fn wait_text(wait: Nanos) -> String {
    if wait < NO_WAIT { "0".into() } else { wait.to_string() }
}

/// A cell for each wait. All are empty if nothing waited, so that the column can be left out.
pub fn wait_cells(waits: impl Iterator<Item = Option<Nanos>> + Clone) -> Vec<String> {
    let has_any = waits.clone().flatten().any(|wait| wait >= NO_WAIT);
    waits.map(|wait| if has_any { or_dash(wait.map(wait_text)) } else { String::new() }).collect()
}

pub(super) fn summary_row(name: impl Into<String>, summary: Option<Summary>) -> Vec<String> {
    row_with(name, summary, |time| time.to_string())
}

/// The name of a row, which says if its figures are a sample.
fn marked(name: &str, figure: Sampled, report: &DeviceReport) -> String {
    if report.sampled.contains(&figure) { format!("{name}, sampled") } else { name.into() }
}

fn wait_rows(report: &DeviceReport) -> Vec<Vec<String>> {
    let Some(wait) = report.wait else {
        let is_sampled = report.sampled.contains(&Sampled::Wait);
        return vec![summary_row(
            if is_sampled { "wait (not in a sample)" } else { "wait (not seen)" },
            None,
        )];
    };
    let mut rows =
        vec![row_with(marked("wait (before total)", Sampled::Wait, report), Some(wait), wait_text)];
    let ops: Vec<_> = report.ops.iter().filter(|(_, each)| each.wait.is_some()).collect();
    if ops.len() > 1 && wait.max_ns >= Some(NO_WAIT) {
        rows.extend(ops.iter().map(|(op, each)| row_with(format!("  {op}"), each.wait, wait_text)));
    }
    rows
}

fn row_with(name: impl Into<String>, summary: Option<Summary>, show: fn(Nanos) -> String) -> Vec<String> {
    let mut row = vec![name.into()];
    match summary {
        Some(Summary { count, mean_ns, p50_ns, p95_ns, p99_ns, p999_ns, max_ns }) => {
            row.push(grouped(count));
            row.extend(
                [Some(mean_ns), p50_ns, p95_ns, p99_ns, p999_ns, max_ns].map(|time| or_dash(time.map(show))),
            );
        }
        None => row.resize(SUMMARY_COLUMNS.len(), "-".into()),
    }
    row
}

/// The total, the stages that were seen, each way of splitting that tells something, and the wait.
pub fn latency_table(report: &DeviceReport) -> Table {
    let ops: Vec<_> = report.ops.iter().filter(|(_, each)| each.latency.total.is_some()).collect();
    let sizes: Vec<_> = report.sizes.iter().filter(|(_, summary)| summary.is_some()).collect();
    let total = match ops[..] {
        [(only, _)] => format!("total ({only})"),
        _ => "total".into(),
    };
    let mut rows = vec![summary_row(total, report.latency.total)];
    for (stage, summary) in report.latency.stages {
        if summary.is_some() {
            let name = format!("  {}", stage.label(report.device.transport));
            rows.push(summary_row(marked(&name, Sampled::Stages, report), summary));
        }
        if stage == Stage::Device && report.wire_round_trip.is_some() {
            rows.push(summary_row(
                marked("    wire round trip", Sampled::WireRoundTrip, report),
                report.wire_round_trip,
            ));
        }
    }
    if ops.len() > 1 {
        rows.extend(ops.iter().map(|(op, each)| summary_row(op.to_string(), each.latency.total)));
    }
    if sizes.len() > 1 {
        rows.extend(sizes.iter().map(|&(size, &summary)| summary_row(format!("size {size}"), summary)));
    }
    if report.failed.is_some() {
        rows.push(summary_row("failed", report.failed));
    }
    rows.extend(wait_rows(report));
    Table::new(1, SUMMARY_COLUMNS, rows)
}

pub fn queues_title(report: &DeviceReport) -> &'static str {
    if report.sampled.contains(&Sampled::Stages) {
        "By queue (stages are means of a sample)"
    } else {
        "By queue (stages are means)"
    }
}

/// A row for each of the first `limit` queues.
pub fn queue_table(report: &DeviceReport, limit: usize) -> Table {
    let stages: Vec<Stage> = Stage::iter().filter(|&stage| report.latency.stages[stage].is_some()).collect();
    let stage_names: Vec<String> =
        stages.iter().map(|stage| stage.short_label(report.device.transport)).collect();
    let rows = report.queues.iter().take(limit).map(|queue| {
        let total = queue.latency.total;
        let mut row = vec![
            queue.queue.0.to_string(),
            grouped(queue.latency.count),
            format!("{:.1}", queue.mean_depth),
            or_dash(total.and_then(|total| total.p50_ns)),
            or_dash(total.and_then(|total| total.p99_ns)),
            or_dash(total.and_then(|total| total.max_ns)),
        ];
        for &stage in &stages {
            row.push(or_dash(queue.latency.stages[stage].map(|summary| summary.mean_ns)));
        }
        row
    });
    let header = ["queue", "count", "depth", "p50", "p99", "max"];
    Table::new(1, header.into_iter().chain(stage_names.iter().map(String::as_str)), rows)
}
