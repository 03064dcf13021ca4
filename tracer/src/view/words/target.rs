//! The lines and tables of a subsystem that this host served.

use std::collections::{BTreeMap, BTreeSet};

use super::device::OLD_REQUEST;
use super::latency::{SUMMARY_COLUMNS, summary_row};
use crate::view::names::{self, first_few};
use crate::view::overview::count_or_blank;
use crate::view::page::or_dash;
use crate::view::subsystems::{Subsystem, controller_cell, lone_mean};
use crate::view::table::Table;
use nvmelag_core::analysis::report::{NamespaceReport, TargetReport};
use nvmelag_core::model::{Histogram, Implementation, Merge, Nsid, Summary};
use nvmelag_core::order::{IntoOrdered, OrderBy};
use nvmelag_core::text::{self, counted, grouped};

/// A line names this many addresses or disks, and there are this many lines of old commands.
const NAMED: usize = 4;

pub fn subsystem_title(subsystem: &Subsystem) -> String {
    format!("Target {}", subsystem.nqn)
}

/// `nqn.a at 10.0.0.1 (controller 5)`.
fn holder(controller: &TargetReport) -> String {
    let initiator = &controller.initiator;
    match names::initiator(initiator.hostnqn.as_deref(), initiator.host_address) {
        Some(name) => format!("{name} (controller {})", controller.controller),
        None => format!("controller {}", controller.controller),
    }
}

/// `tcp 10.0.0.2:4420 via eth0`.
fn listener(controller: &TargetReport) -> String {
    let initiator = &controller.initiator;
    let transport = initiator.transport.map(|transport| transport.to_string());
    let address = initiator.address.map(|address| address.to_string());
    let interface = initiator.interface.as_ref().map(|interface| format!("via {interface}"));
    text::join([transport, address, interface].into_iter().flatten(), " ")
}

fn load(subsystem: &Subsystem) -> String {
    let mut parts = vec![format!("{} IOPS", grouped(subsystem.sum(|each| each.iops).round() as u64))];
    if let Some(rate) = subsystem.controllers.iter().map(|each| each.bytes_per_second).sum::<Option<f64>>() {
        parts.push(format!("{}/s", text::bytes(rate as u64)));
    }
    parts.push(format!("mean depth {:.1}", subsystem.sum(|each| each.mean_depth)));
    if let errors @ 1.. = subsystem.errors() {
        parts.push(counted(errors, "error"));
    }
    if let unmeasured @ 1.. = subsystem.unmeasured() {
        parts.push(format!("{} unmeasured", grouped(unmeasured)));
    }
    parts.join(", ")
}

fn old_command(controller: &TargetReport) -> Option<String> {
    let pending = controller.oldest.filter(|pending| pending.age >= OLD_REQUEST)?;
    let what = pending.op.map_or("command".into(), |op| op.to_string());
    let namespace = pending.nsid.map(|nsid| format!(" on namespace {}", nsid.0)).unwrap_or_default();
    if controller.implementation == Implementation::Spdk {
        return Some(format!("no command ended for {}{namespace}", pending.age));
    }
    Some(format!("unanswered for {}: {what}{namespace} from {}", pending.age, holder(controller)))
}

fn spdk_line(controller: &TargetReport) -> Option<String> {
    let load = controller
        .reactor_busy_ratio
        .map(|share| format!(", its busiest reactor {} busy", text::percent(share)));
    let waits = controller
        .buffer_waits
        .filter(|&waits| waits > 0)
        .map(|waits| format!(", {} for a buffer", counted(waits, "wait")));
    (controller.implementation == Implementation::Spdk)
        .then(|| format!("served by SPDK{}{}", load.unwrap_or_default(), waits.unwrap_or_default()))
}

/// The lines that introduce its tables.
pub fn subsystem_lines(subsystem: &Subsystem) -> Vec<String> {
    let controllers = || subsystem.controllers.iter().copied();
    let listeners: BTreeSet<String> = controllers().map(listener).filter(|each| !each.is_empty()).into_set();
    let mut lines = vec![first_few(&Vec::from_iter(listeners), NAMED), load(subsystem)];
    lines.retain(|line| !line.is_empty());
    lines.extend(controllers().find_map(spdk_line));
    lines.extend(controllers().filter_map(old_command).take(NAMED));
    lines
}

pub fn service_table(subsystem: &Subsystem) -> Table {
    Table::new(1, SUMMARY_COLUMNS, [summary_row("service time", subsystem.total)])
}

fn time_cells(total: Option<Summary>) -> [String; 4] {
    [
        lone_mean(total.map(|total| total.mean_ns), total.and_then(|total| total.p50_ns)),
        or_dash(total.and_then(|total| total.p50_ns)),
        or_dash(total.and_then(|total| total.p99_ns)),
        or_dash(total.and_then(|total| total.max_ns)),
    ]
}

/// A row for each of the `limit` worst controllers.
pub fn initiator_table(subsystem: &Subsystem, limit: usize) -> Table {
    let rows = subsystem.controllers.iter().take(limit).map(|controller| {
        let initiator = &controller.initiator;
        let mut row = vec![
            or_dash(initiator.host_address),
            controller_cell(controller.implementation, controller.controller),
            grouped(controller.served.count),
            format!("{:.1}", controller.mean_depth),
        ];
        row.extend(time_cells(controller.served.total));
        row.extend([
            count_or_blank(controller.served.errors.unwrap_or(0)),
            initiator.hostnqn.clone().unwrap_or_default(),
        ]);
        row
    });
    let header = ["initiator", "cntlid", "count", "depth", "mean", "p50", "p99", "max", "errors"];
    Table::new(1, header, rows).with_trailer("host NQN").without_empty_columns()
}

/// One namespace, over all controllers.
#[derive(Default)]
pub struct NamespaceSum {
    backing: String,
    bytes: u64,
    total: Histogram,
}

/// `/dev/vg/lv on sda, sdb`.
fn backing(namespace: &NamespaceReport) -> Option<String> {
    let path = namespace.backing_device.as_ref()?;
    Some(match &namespace.backing_disks[..] {
        [] => path.clone(),
        [disk] if path.strip_prefix("/dev/") == Some(disk) => path.clone(),
        disks => format!("{path} on {}", first_few(disks, NAMED)),
    })
}

/// Those whose commands took the most time first.
pub fn namespace_sums(subsystem: &Subsystem) -> Vec<(Nsid, NamespaceSum)> {
    let mut sums = BTreeMap::<Nsid, NamespaceSum>::new();
    for namespace in subsystem.controllers.iter().flat_map(|controller| controller.namespaces()) {
        let sum = sums.entry(namespace.nsid).or_default();
        if let Some(backing) = backing(namespace) {
            sum.backing = backing;
        }
        sum.bytes.merge_from(&namespace.commands.bytes);
        sum.total.merge_from(&namespace.histogram);
    }
    let mut sums = Vec::from_iter(sums);
    sums.order_by(|a, b| b.1.total.sum_seconds().total_cmp(&a.1.total.sum_seconds()));
    sums
}

/// A row for each of the first `limit`.
pub fn namespace_table(sums: &[(Nsid, NamespaceSum)], limit: usize) -> Table {
    let rows = sums.iter().take(limit).map(|(nsid, sum)| {
        let mut row = vec![nsid.0.to_string(), grouped(sum.total.count()), text::bytes(sum.bytes)];
        row.extend(time_cells(sum.total.summary()));
        row.push(sum.backing.clone());
        row
    });
    let header = ["namespace", "count", "bytes", "mean", "p50", "p99", "max"];
    Table::new(1, header, rows).with_trailer("backed by").without_empty_columns()
}

/// A row for each of the first `limit` queues, controller by controller.
pub fn target_queue_table(subsystem: &Subsystem, limit: usize) -> Table {
    let mut rows = Vec::new();
    for controller in &subsystem.controllers {
        for queue in controller.queues.iter().take(limit - rows.len()) {
            let mut row = vec![
                format!("queue {}", queue.queue.0),
                or_dash(controller.initiator.host_address),
                controller_cell(controller.implementation, controller.controller),
                grouped(queue.served.count),
            ];
            row.extend(time_cells(queue.served.total));
            row.push(count_or_blank(queue.served.errors.unwrap_or(0)));
            rows.push(row);
        }
    }
    Table::new(2, ["", "initiator", "cntlid", "count", "mean", "p50", "p99", "max", "errors"], rows)
        .without_empty_columns()
}
