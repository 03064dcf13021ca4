//! Whose I/O it was.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::latency::wait_text;
use crate::view::names::{cgroup_path, first_few};
use crate::view::page::or_dash;
use crate::view::table::{Table, cut_middle};
use nvmelag_core::analysis::report::{DeviceReport, Report, TenantReport, UsageReport};
use nvmelag_core::model::{IoLimit, TenantKind};
use nvmelag_core::order::OrderBy;
use nvmelag_core::text::{self, counted, grouped};

pub const TENANTS_TITLE: &str = "By cgroup, busiest first";
pub const NO_TENANTS: &str = "Whose I/O it was is not known.";
/// A name is cut to this. Its path then stands at the end of the row.
const NAME_WIDTH: usize = 36;
/// A disk's introduction names this many tenants.
const NAMED: usize = 3;

fn short_name(tenant: &TenantReport) -> String {
    cut_middle(&tenant.name, NAME_WIDTH)
}

fn kind(tenant: &TenantReport) -> String {
    if tenant.kind == TenantKind::Other { String::new() } else { tenant.kind.to_string() }
}

/// Empty if its name says the same.
fn path(tenant: &TenantReport) -> String {
    if short_name(tenant) == tenant.cgroup.as_str() { String::new() } else { cgroup_path(&tenant.cgroup) }
}

/// The mean time of a request, with its wait, times the requests.
fn time_spent(usage: &UsageReport) -> f64 {
    let times = usage.total.iter().chain(&usage.wait);
    times.fold(0.0, |sum, each| sum + each.mean_ns.seconds() * each.count as f64)
}

/// The busiest first, and `other` last. A writer of few large blocks is busy too.
fn busiest_first<'a>(
    devices: impl Iterator<Item = &'a DeviceReport>,
) -> Vec<(&'a DeviceReport, &'a TenantReport)> {
    let mut all: Vec<_> =
        devices.flat_map(|device| device.tenants().iter().map(move |tenant| (device, tenant))).collect();
    let measures = |usage: &UsageReport| [usage.count as f64, usage.bytes as f64, time_spent(usage)];
    let sums: [f64; 3] =
        std::array::from_fn(|index| all.iter().map(|(_, tenant)| measures(&tenant.usage)[index]).sum());
    // `max` passes over the NaN of a measure that nobody has.
    let weight = |tenant: &TenantReport| {
        let shares = measures(&tenant.usage).into_iter().zip(sums).map(|(own, sum)| own / sum);
        if tenant.cgroup.is_other() { -1.0 } else { shares.fold(0.0, f64::max) }
    };
    all.order_by(|a, b| weight(b.1).total_cmp(&weight(a.1)));
    all
}

/// `requests by cgroup: a 60%, b 30% and 4 more`, if there are several.
pub fn tenants_line(report: &DeviceReport) -> Option<String> {
    let named = report.tenants().iter().filter(|tenant| !tenant.cgroup.is_other());
    let share = |tenant: &TenantReport| tenant.usage.count as f64 / report.latency.count.max(1) as f64;
    let each: Vec<String> =
        named.map(|tenant| format!("{} {}", short_name(tenant), text::percent(share(tenant)))).collect();
    (each.len() > 1).then(|| format!("requests by cgroup: {}", first_few(&each, NAMED)))
}

fn time_cells(usage: &UsageReport) -> [String; 4] {
    [
        or_dash(usage.total.and_then(|total| total.p50_ns)),
        or_dash(usage.total.and_then(|total| total.p99_ns)),
        or_dash(usage.total.and_then(|total| total.max_ns)),
        or_dash(usage.wait.and_then(|wait| wait.p99_ns).map(wait_text)),
    ]
}

/// The `limit` busiest tenants of one disk, each with a row for each operation if it has several.
pub fn tenant_table(report: &DeviceReport, limit: usize) -> Table {
    let row = |words: [String; 3], usage: &UsageReport, path: String| {
        let amounts = [grouped(usage.count), text::bytes(usage.bytes)];
        words.into_iter().chain(amounts).chain(time_cells(usage)).chain([path]).collect::<Vec<_>>()
    };
    let mut rows = Vec::new();
    for (_, tenant) in busiest_first(std::iter::once(report)).into_iter().take(limit) {
        let ops: Vec<_> = tenant.ops.iter().filter(|(_, usage)| usage.count > 0).collect();
        let what = match ops[..] {
            [(only, _)] => only.to_string(),
            _ => "all".into(),
        };
        rows.push(row([short_name(tenant), kind(tenant), what], &tenant.usage, path(tenant)));
        if ops.len() > 1 {
            let of_op = ops
                .into_iter()
                .map(|(op, usage)| row([String::new(), String::new(), op.to_string()], usage, String::new()));
            rows.extend(of_op);
        }
    }
    let header = ["tenant", "kind", "op", "count", "bytes", "p50", "p99", "max", "wait p99"];
    Table::new(3, header, rows).with_trailer("cgroup").without_empty_columns()
}

/// The `limit` busiest of all disks, a row for each tenant and disk, and how many rows there could be.
pub fn host_tenant_table(report: &Report, limit: usize) -> (Table, usize) {
    // Each request of a dm-multipath device is also counted on one of its members.
    let names: HashSet<&str> = report.devices.iter().map(|each| &*each.device.name).collect();
    let is_counted_above =
        |each: &DeviceReport| each.device.member_of.as_deref().is_some_and(|head| names.contains(head));
    let all = busiest_first(report.devices.iter().filter(|each| !is_counted_above(each)));
    let per_second = |amount: u64| (amount as f64 / report.duration_seconds.max(1e-9)).round() as u64;
    let rows = all.iter().take(limit).map(|(disk, tenant)| {
        let usage = &tenant.usage;
        let is_held = tenant.held_by_limit.is_some_and(|bios| bios > 0);
        let mut row = vec![
            short_name(tenant),
            kind(tenant),
            disk.device.name.clone(),
            if is_held { "io.max".into() } else { String::new() },
            grouped(per_second(usage.count)),
            format!("{}/s", text::bytes(per_second(usage.bytes))),
        ];
        row.extend(time_cells(usage));
        row.push(path(tenant));
        row
    });
    let header = ["tenant", "kind", "device", "held by", "IOPS", "bytes", "p50", "p99", "max", "wait p99"];
    (Table::new(4, header, rows).with_trailer("cgroup").without_empty_columns(), all.len())
}

/// `12 read IOPS, 1 MiB/s written`.
fn allowance(limit: &IoLimit) -> String {
    let parts = [
        limit.read_iops.map(|iops| format!("{} read IOPS", grouped(iops))),
        limit.write_iops.map(|iops| format!("{} write IOPS", grouped(iops))),
        limit.read_bytes_per_second.map(|rate| format!("{}/s read", text::bytes(rate))),
        limit.write_bytes_per_second.map(|rate| format!("{}/s written", text::bytes(rate))),
    ];
    text::join(parts.into_iter().flatten(), ", ")
}

fn limit_line(tenant: &TenantReport) -> Option<String> {
    let mut parts = Vec::new();
    for limit in &tenant.limits {
        let owner = if limit.set_on == tenant.cgroup {
            String::new()
        } else {
            format!(" of {}", cgroup_path(&limit.set_on))
        };
        let volume = limit.volume.as_ref().map(|volume| format!(" on {volume}")).unwrap_or_default();
        parts.push(format!("io.max{owner} allows {}{volume}", allowance(limit)));
    }
    if let Some(bios @ 1..) = tenant.held_by_limit {
        parts.push(format!("{} held back, and that time is not in these figures", counted(bios, "bio")));
    }
    (!parts.is_empty()).then(|| format!("{}: {}", short_name(tenant), parts.join("; ")))
}

/// A line for each of the first `limit` tenants that has an `io.max`, those that it held back first.
pub fn limit_lines(report: &DeviceReport, limit: usize) -> Vec<String> {
    let mut tenants: Vec<&TenantReport> = report.tenants().iter().collect();
    tenants.order_by_key(|tenant| Reverse(tenant.held_by_limit.unwrap_or(0)));
    tenants.into_iter().filter_map(limit_line).take(limit).collect()
}
