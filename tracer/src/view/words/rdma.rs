//! The table of RDMA completion vectors.

use std::cmp::Reverse;

use crate::view::page::or_dash;
use crate::view::table::Table;
use nvmelag_core::analysis::report::Report;
use nvmelag_core::model::Sampled;
use nvmelag_core::order::OrderBy;
use nvmelag_core::text::grouped;

/// The title of [`rdma_table`] with the same `limit`.
pub fn rdma_title(report: &Report, limit: usize) -> String {
    let sampled = if report.sampled.contains(&Sampled::Rdma) { ", sampled" } else { "" };
    let title = format!("RDMA wake-up{sampled}: host delay from interrupt to poll, not wire time");
    match report.rdma.len() {
        all if all > limit => format!("{title} (the slowest {limit} of {all} vectors)"),
        _ => title,
    }
}

/// Of more than `limit` vectors, those that were slowest to wake.
pub fn rdma_table(report: &Report, limit: usize) -> Table {
    let mut vectors: Vec<_> = report.rdma.iter().collect();
    if vectors.len() > limit {
        vectors.order_by_key(|vector| Reverse(vector.all.wakeup.and_then(|wakeup| wakeup.p99_ns)));
        vectors.truncate(limit);
    }
    let mut rows = Vec::new();
    for vector in vectors {
        for (context, polling) in &vector.contexts {
            let wakeup = polling.wakeup;
            let per_poll = (polling.polls > 0).then(|| polling.completions as f64 / polling.polls as f64);
            rows.push(vec![
                vector.device.clone(),
                vector.vector.0.to_string(),
                context.to_string(),
                or_dash(wakeup.map(|wakeup| grouped(wakeup.count))),
                or_dash(wakeup.and_then(|wakeup| wakeup.p50_ns)),
                or_dash(wakeup.and_then(|wakeup| wakeup.p99_ns)),
                or_dash(wakeup.and_then(|wakeup| wakeup.max_ns)),
                or_dash(per_poll.map(|completions| format!("{completions:.1}"))),
            ]);
        }
    }
    Table::new(3, ["device", "vector", "context", "wake-ups", "p50", "p99", "max", "completions/poll"], rows)
}
