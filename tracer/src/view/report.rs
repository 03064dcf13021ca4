//! A report as text. It begins with the verdict and a line for each device; evidence and figures follow.

use std::collections::BTreeMap;

use nvmelag_common::bucket;

use super::names::{DiskName, Names};
use super::overview::{self, Standing};
use super::page::Page;
use super::subsystems::{self, Subsystem};
use super::verdict::{self, Headline, IncidentText};
use super::{pfc, words};
use nvmelag_core::analysis::report::{DeviceReport, Report};
use nvmelag_core::model::{Histogram, Nanos};
use nvmelag_core::text::{counted, grouped};

const BAR_WIDTH: f64 = 50.0;
const BUCKETS_PER_OCTAVE: usize = 16;
/// So many incidents are told before the devices' lines, which they would otherwise push far down.
const LEADING_INCIDENTS: usize = 5;
/// A host with more busy devices or targets than this is large: only the troubled get tables, and only so many.
const TABLES: usize = 8;

// How much of each list is shown without `--all`.
const INCIDENTS: usize = 20;
const IDLE_DEVICES: usize = 24;
const TENANTS: usize = 20;
const INITIATORS: usize = 16;
const NAMESPACES: usize = 16;
const NEIGHBOURS: usize = 8;
const RDMA_VECTORS: usize = 8;
const SLOWEST_REQUESTS: usize = 5;
const EVENTS: usize = 20;

/// How much a report's text shows.
#[derive(Clone, Copy, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent flags of the command line")]
pub struct Layout {
    /// `--by queue`.
    pub by_queue: bool,
    /// `--by cgroup`.
    pub by_cgroup: bool,
    /// `--all`: nothing is left out.
    pub all: bool,
    /// The devices were chosen with `-d`, so each has its tables.
    pub is_chosen: bool,
}

impl Layout {
    fn limit(self, usual: usize) -> usize {
        if self.all { usize::MAX } else { usual }
    }

    /// How many of some disks or subsystems get tables, given whether each is troubled, worst first.
    fn tables_among(self, troubled: impl ExactSizeIterator<Item = bool>) -> usize {
        if self.all || self.is_chosen || troubled.len() <= TABLES {
            return troubled.len();
        }
        let troubled = troubled.take(TABLES).enumerate().filter(|&(_, is_troubled)| is_troubled);
        troubled.last().map_or(0, |(index, _)| index + 1)
    }
}

pub fn render(report: &Report, layout: Layout) -> String {
    let names = Names::of_report(report);
    let incidents = IncidentText::all(&report.verdict.incidents, &names, report.start);
    let (leading, lesser) = incidents.split_at(incidents.len().min(LEADING_INCIDENTS));
    let standings = overview::worst_first(report, &report.verdict.incidents, &report.verdict.not_judged);
    let (idle, busy): (Vec<_>, Vec<_>) = standings.into_iter().partition(Standing::is_idle);
    let served = subsystems::of_report(report);

    let mut page = Page::default();
    headline(&mut page, report, &names);
    for incident in leading {
        incident.write_summary(&mut page);
        incident.write_advice(&mut page);
    }
    one_line_each(&mut page, &busy, &served);
    if let Some(line) = words::idle_line(&idle, layout.limit(IDLE_DEVICES)) {
        page.heading(line);
    }
    for incident in leading.iter().filter(|each| !each.incident.evidence.is_empty()) {
        page.heading(format!("Evidence for #{}", incident.number));
        incident.write_evidence(&mut page);
    }
    lesser_incidents(&mut page, report, lesser, layout);
    if subsystems::come_first(&served, &busy) {
        target_tables(&mut page, &served, layout);
        device_tables(&mut page, report, &busy, layout);
    } else {
        device_tables(&mut page, report, &busy, layout);
        target_tables(&mut page, &served, layout);
    }
    surroundings(&mut page, report, &names, layout);
    page.finish()
}

fn headline(page: &mut Page, report: &Report, names: &Names) {
    let headline = Headline::of(report, names);
    page.paragraph("", headline.text);
    page.paragraph("", words::title(report));
    for caveat in headline.caveats {
        page.paragraph("  ! ", caveat);
    }
}

fn one_line_each(page: &mut Page, busy: &[Standing], served: &[Subsystem]) {
    let mut tables = [overview::device_table(busy), subsystems::table(served)];
    if subsystems::come_first(served, busy) {
        tables.reverse();
    }
    for table in tables.into_iter().filter(|table| !table.rows().is_empty()) {
        page.gap();
        page.show(&table.fit(page.width(), &["p50"]));
    }
}

fn lesser_incidents(page: &mut Page, report: &Report, lesser: &[IncidentText], layout: Layout) {
    let limit = layout.limit(INCIDENTS);
    for incident in lesser.iter().filter(|incident| incident.number <= limit) {
        incident.write_summary(page);
        incident.write_advice(page);
        if layout.all {
            incident.write_evidence(page);
        }
    }
    if let Some(rest) = verdict::left_out(&report.verdict.incidents, limit) {
        page.heading(format!("{rest} --all tells every one."));
    }
}

fn device_tables(page: &mut Page, report: &Report, busy: &[Standing], layout: Layout) {
    let shown = layout.tables_among(busy.iter().map(Standing::is_troubled));
    for each in &busy[..shown] {
        introduce(page, each.report);
        page.gap();
        page.show(&words::latency_table(each.report));
        if layout.by_cgroup {
            tenants(page, each.report, layout.limit(TENANTS));
        }
        if layout.by_queue {
            queues(page, each.report);
        }
        bars(page, &each.report.histograms.total);
    }
    if shown < busy.len() {
        let rest = counted((busy.len() - shown) as u64, "device");
        page.heading(format!("The tables of {rest} are left out: choose some with -d, or give --all."));
        if layout.by_cgroup {
            page.heading(format!("{}, of all devices", words::TENANTS_TITLE));
            host_tenants(page, report, TENANTS);
        }
    }
}

fn target_tables(page: &mut Page, served: &[Subsystem], layout: Layout) {
    let busy: Vec<_> = served.iter().filter(|each| each.is_troubled() || !each.is_idle()).collect();
    let shown = layout.tables_among(busy.iter().map(|each| each.is_troubled()));
    for subsystem in &busy[..shown] {
        introduce_target(page, subsystem);
        target(page, subsystem, layout);
    }
    if shown < busy.len() {
        let rest = counted((busy.len() - shown) as u64, "target");
        page.heading(format!("The tables of {rest} are left out: choose some with -d, or give --all."));
    }
}

/// What is not about one device.
fn surroundings(page: &mut Page, report: &Report, names: &Names, layout: Layout) {
    if !report.rdma.is_empty() {
        let limit = layout.limit(RDMA_VECTORS);
        page.heading(words::rdma_title(report, limit));
        page.show(&words::rdma_table(report, limit));
    }
    if !report.slowest.is_empty() {
        page.heading(words::slowest_title(report));
        let table = words::slowest_table(report, names, layout.limit(SLOWEST_REQUESTS));
        page.show(&table.fit(page.width(), &["namespace"]));
    }
    pfc::brief(page, &report.pfc);
    let mut neighbours = words::neighbour_lines(report);
    let all_neighbours = neighbours.len();
    neighbours.truncate(layout.limit(NEIGHBOURS));
    page.list("Switch ports", neighbours);
    left_out(page, all_neighbours, layout.limit(NEIGHBOURS), "port");
    page.list("Meanwhile", words::context_lines(&report.context));
    page.list("Events", words::event_lines(&report.events, names, layout.limit(EVENTS)));
    page.list("Notes", report.notes.iter().cloned());
}

/// A device's name, what it is, and how busy it was.
pub(super) fn introduce(page: &mut Page, report: &DeviceReport) {
    page.heading(DiskName::from(&*report.device).full());
    for line in words::device_lines(report) {
        page.paragraph("  ", line);
    }
}

/// Says so, if a list of `all` rows was cut to `shown`.
fn left_out(page: &mut Page, all: usize, shown: usize, noun: &str) {
    if all > shown {
        page.paragraph(
            "  ",
            format!("and {}, which --all lists", counted((all - shown) as u64, &format!("more {noun}"))),
        );
    }
}

pub(super) fn introduce_target(page: &mut Page, subsystem: &Subsystem) {
    page.heading(words::subsystem_title(subsystem));
    for line in words::subsystem_lines(subsystem) {
        page.paragraph("  ", line);
    }
}

/// A subsystem's tables.
pub(super) fn target(page: &mut Page, subsystem: &Subsystem, layout: Layout) {
    page.gap();
    page.show(&words::service_table(subsystem).fit(page.width(), &["p95", "p99.9"]));
    page.gap();
    page.show(&words::initiator_table(subsystem, layout.limit(INITIATORS)));
    left_out(page, subsystem.controllers.len(), layout.limit(INITIATORS), "controller");
    let namespaces = words::namespace_sums(subsystem);
    if !namespaces.is_empty() {
        page.gap();
        page.show(&words::namespace_table(&namespaces, layout.limit(NAMESPACES)));
        left_out(page, namespaces.len(), layout.limit(NAMESPACES), "namespace");
    }
    if layout.by_queue {
        page.gap();
        page.show(&words::target_queue_table(subsystem, usize::MAX));
    }
}

/// The `limit` busiest tenants of one disk.
pub(super) fn tenants(page: &mut Page, report: &DeviceReport, limit: usize) {
    page.gap();
    if report.cgroups.is_none() {
        page.paragraph("  ", words::NO_TENANTS);
    } else if !report.tenants().is_empty() {
        page.paragraph("  ", words::TENANTS_TITLE);
        page.show(&words::tenant_table(report, limit).fit(page.width(), &["kind", "max", "p50"]));
        left_out(page, report.tenants().len(), limit, "tenant");
        for line in words::limit_lines(report, limit) {
            page.paragraph("  - ", line);
        }
    }
}

/// The `limit` busiest tenants of all disks.
pub(super) fn host_tenants(page: &mut Page, report: &Report, limit: usize) {
    let (table, all) = words::host_tenant_table(report, limit);
    if all > 0 {
        page.show(&table.fit(page.width(), &["kind", "max", "p50"]));
        left_out(page, all, limit, "row");
    } else if report.devices.iter().any(|each| each.cgroups.is_none()) {
        page.paragraph("  ", words::NO_TENANTS);
    } else {
        page.paragraph("  ", "No request ended.");
    }
}

pub(super) fn queues(page: &mut Page, report: &DeviceReport) {
    page.gap();
    page.paragraph("  ", words::queues_title(report));
    page.show(&words::queue_table(report, usize::MAX).fit(page.width(), &["count", "p50"]));
}

/// One bar for each power of two.
fn bars(page: &mut Page, total: &Histogram) {
    let mut octaves = BTreeMap::<usize, u64>::new();
    for (index, count) in total.buckets() {
        let sum = octaves.entry(index / BUCKETS_PER_OCTAVE).or_default();
        *sum = sum.saturating_add(count);
    }
    let Some(&first) = octaves.keys().next() else { return };
    let last = octaves.keys().next_back().copied().unwrap_or(first);
    let most = octaves.values().copied().max().unwrap_or(1);
    let digits = grouped(most).len();
    page.gap();
    for octave in first..=last {
        let count = octaves.get(&octave).copied().unwrap_or(0);
        let length = (count as f64 / most as f64 * BAR_WIDTH).round() as usize;
        let bar = if length == 0 && count > 0 { "▏".into() } else { "█".repeat(length) };
        let from = Nanos(bucket::low(octave * BUCKETS_PER_OCTAVE));
        let to = Nanos(bucket::low((octave + 1) * BUCKETS_PER_OCTAVE));
        page.line(format!("  {from:>7} - {to:<7}  {:>digits$} {bar}", grouped(count)));
    }
}

#[cfg(test)]
mod tests;
