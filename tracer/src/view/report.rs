//! The report of one host, as a document. It begins with the verdict and a line for each device.

use std::collections::BTreeMap;

use nvmelag_common::bucket;

use super::document::{Block, Blocks, Document, INCIDENTS, Layout};
use super::html::charts::{Charts, SMALL_HOST};
use super::names::{DiskName, Names};
use super::overview::{self, DeviceRow, Involvement};
use super::subsystems::{self, Subsystem};
use super::verdict::{Headline, IncidentText};
use super::{html, layers, pfc, text, words};
use nvmelag_core::analysis::report::{DeviceReport, Report};
use nvmelag_core::model::{Histogram, Nanos};
use nvmelag_core::text::{counted, grouped};

const BAR_WIDTH: f64 = 50.0;
const BUCKETS_PER_OCTAVE: usize = 16;
/// On a page, devices and targets get their sections, worst first, until those take this much.
const DEVICE_BYTES: usize = 2_600_000;
const TARGET_BYTES: usize = 800_000;
/// A table of more queues or tenants than this begins folded.
const OPEN_ROWS: usize = 8;
const CHART_LINKS: usize = 6;

// How much of each list is shown: in text without `--all`, and on a page.
pub(super) const LINES: (usize, usize) = (usize::MAX, 300);
const DEVICES: (usize, usize) = (usize::MAX, 1000);
const IDLE_DEVICES: (usize, usize) = (24, 300);
const QUEUES: (usize, usize) = (usize::MAX, 128);
const TENANTS: (usize, usize) = (20, 50);
const VOLUMES: (usize, usize) = (16, 300);
const APPLICATIONS: (usize, usize) = (8, 50);
const INITIATORS: (usize, usize) = (16, 100);
const NAMESPACES: (usize, usize) = (16, 100);
const NEIGHBOURS: (usize, usize) = (8, 300);
const RDMA_VECTORS: (usize, usize) = (8, 128);
const SLOWEST_REQUESTS: (usize, usize) = (5, 300);
const EVENTS: (usize, usize) = (20, 299);

/// The sections of some disks or subsystems, given worst first with whether each is troubled. In text, a large
/// host has them only for the troubled.
fn sections<'a>(
    layout: Layout,
    troubled: &[bool],
    most_bytes: usize,
    section: impl Fn(usize, bool) -> Block<'a>,
) -> Blocks<'a> {
    let is_small = troubled.len() <= SMALL_HOST;
    let all = (0..troubled.len()).map(|row| section(row, row < SMALL_HOST && (is_small || troubled[row])));
    if layout.is_html {
        return html::within(most_bytes, all);
    }
    let last_troubled = troubled.iter().take(SMALL_HOST).rposition(|&is_troubled| is_troubled);
    let count = if layout.all || layout.is_chosen || is_small {
        troubled.len()
    } else {
        last_troubled.map_or(0, |last| last + 1)
    };
    Blocks(all.take(count).collect())
}

fn anchors(sections: &Blocks) -> Vec<String> {
    let anchor =
        |block: &Block| if let Block::Section { anchor, .. } = block { Some(anchor.clone()) } else { None };
    sections.0.iter().filter_map(anchor).collect()
}

/// Says so, if only the first `shown` of `all` have sections.
fn say_left_out(blocks: &mut Blocks, all: usize, shown: usize, noun: &str, layout: Layout) {
    if shown < all {
        let (rest, or) =
            (counted((all - shown) as u64, noun), if layout.is_html { "" } else { ", or give --all" });
        blocks.push(Block::Statement(format!("The tables of {rest} are left out: choose some with -d{or}.")));
    }
}

fn device_section<'a>(
    each: &DeviceRow,
    charts: Option<&Charts>,
    layout: Layout,
    row: usize,
    is_open: bool,
) -> Block<'a> {
    let mut blocks = Blocks::default();
    blocks.notes(words::device_lines(each.report));
    blocks.0.extend(charts.map(|charts| Block::Chart(charts.of_device(each))));
    blocks.table(words::latency_table(each.report));
    if layout.by_cgroup {
        blocks.append(tenants(each.report, layout.limit(TENANTS)));
    }
    if layout.by_queue {
        blocks.append(queues(each.report, layout.limit(QUEUES)));
    }
    blocks.0.extend(bars(&each.report.histograms.total).map(Block::Drawing));
    let (title, anchor) = (DiskName::from(&*each.report.device).full(), format!("device-{}", row + 1));
    Block::Section { title, label: each.label(), anchor, is_open, blocks }
}

fn target_section<'a>(
    each: &Subsystem,
    charts: Option<&Charts>,
    layout: Layout,
    row: usize,
    is_open: bool,
) -> Block<'a> {
    let mut blocks = Blocks::default();
    blocks.notes(words::subsystem_lines(each));
    blocks.0.extend(charts.map(|charts| Block::Chart(charts.of_subsystem(each))));
    blocks.append(target(each, layout));
    let is_open = is_open && (each.is_troubled() || !each.is_used_here);
    Block::Section {
        title: words::subsystem_title(each),
        label: each.label(),
        anchor: format!("target-{}", row + 1),
        is_open,
        blocks,
    }
}

pub fn document(report: &Report, layout: Layout) -> Document<'_> {
    let names = Names::of_report(report);
    let mut incidents = IncidentText::all(&report.verdict.incidents, &names, report.start);
    let rows = overview::worst_first(report, &report.verdict.incidents, &report.verdict.not_judged);
    let (idle, busy): (Vec<_>, Vec<_>) = rows.into_iter().partition(DeviceRow::is_idle);
    let served = subsystems::of_report(report);
    let targets_come_first = subsystems::come_first(&served, &busy);
    let marked = incidents[..incidents.len().min(INCIDENTS.1)].to_vec();
    let charts = layout.is_html.then(|| Charts::new(report, &marked, busy.len().max(served.len())));
    let charts = charts.as_ref();

    let troubled: Vec<bool> = busy.iter().map(DeviceRow::is_troubled).collect();
    let mut devices = sections(layout, &troubled, DEVICE_BYTES, |row, is_open| {
        device_section(&busy[row], charts, layout, row, is_open)
    });
    let active = served.iter().take_while(|each| each.is_troubled() || !each.is_idle());
    let troubled: Vec<bool> = active.map(Subsystem::is_troubled).collect();
    let mut targets = sections(layout, &troubled, TARGET_BYTES, |row, is_open| {
        target_section(&served[row], charts, layout, row, is_open)
    });
    let (device_links, target_links) = (anchors(&devices), anchors(&targets));
    say_left_out(&mut devices, busy.len(), device_links.len(), "device", layout);
    say_left_out(&mut targets, troubled.len(), target_links.len(), "target", layout);
    if layout.by_cgroup && (device_links.len() < busy.len() || layout.is_html && busy.len() > 1) {
        devices.heading(format!("{}, of all devices", words::TENANTS_TITLE));
        devices.append(host_tenants(report, layout.limit(TENANTS)));
    }

    let of_targets = served.iter().map(|each| (each.nqn.to_owned(), &each.involvements)).zip(&target_links);
    let of_devices = busy.iter().map(|each| (each.name().short(), &each.involvements)).zip(&device_links);
    for ((name, involvements), anchor) in of_targets.chain(of_devices) {
        for Involvement { incident, .. } in involvements {
            let links = &mut incidents[incident - 1].charts;
            links.extend((links.len() < CHART_LINKS).then(|| (name.clone(), anchor.clone())));
        }
    }

    let mut kinds = [
        (
            overview::device_table(&busy[..busy.len().min(layout.limit(DEVICES))]),
            busy.len(),
            "device",
            device_links,
            devices,
        ),
        (
            subsystems::table(&served[..served.len().min(layout.limit(LINES))]),
            served.len(),
            "subsystem",
            target_links,
            targets,
        ),
    ];
    if targets_come_first {
        kinds.reverse();
    }
    let (mut lines, mut details) = (Blocks::default(), Blocks::default());
    lines.0.extend(charts.filter(|_| incidents.len() > 1).map(|charts| Block::Chart(charts.timeline())));
    for (table, count, noun, links, sections) in kinds.into_iter().filter(|kind| kind.1 > 0) {
        let shown = table.rows().len();
        lines.push(Block::Table { table, spare: Some(&["p50"]), links });
        lines.left_out(count, shown, noun);
        details.append(sections);
    }
    lines.0.extend(words::idle_line(&idle, layout.limit(IDLE_DEVICES)).map(Block::Statement));

    let worst = charts.and_then(|charts| match (busy.first(), served.first()) {
        (_, Some(target)) if targets_come_first || busy.is_empty() => {
            Some(charts.subsystem_at_a_glance(target))
        }
        (device, _) => device.map(|device| charts.device_at_a_glance(device)),
    });
    // These lines qualify an all-clear. Where there are incidents, those come first.
    let mut remarks = layers::shortage_lines(&report.applications);
    remarks.extend(layers::not_measured_line(&report.not_measured));
    let mut blocks = Blocks::default();
    lines.append(above_the_disks(report, layout));
    if incidents.is_empty() {
        blocks.notes(remarks);
    } else {
        details.list("Above the disks", remarks, usize::MAX);
    }
    blocks.incidents(&incidents, worst, lines, layout);
    blocks.append(super::calls::blocks(report, layout));
    blocks.append(details);
    blocks.append(surroundings(report, &names, charts, layout));
    Document { title: words::title(report), headline: Headline::of(report, &names), blocks }
}

pub fn render(report: &Report, layout: Layout) -> String {
    text::render(document(report, layout))
}

pub fn html(report: &Report) -> String {
    html::render(&document(report, Layout::HTML))
}

/// The tables of volumes and of what tenants waited for.
fn above_the_disks<'a>(report: &Report, layout: Layout) -> Blocks<'a> {
    let (volumes, tenants) = (layout.limit(VOLUMES), layout.limit(APPLICATIONS));
    let mut blocks = Blocks::default();
    for (title, found, limit, noun) in [
        (layers::VOLUMES_TITLE, layers::volume_table(&report.volumes, volumes), volumes, "volume"),
        (
            layers::APPLICATIONS_TITLE,
            layers::application_table(&report.applications, tenants),
            tenants,
            "tenant",
        ),
    ] {
        let Some((table, count)) = found else { continue };
        blocks.heading(title);
        blocks.fitted(table, &["kind"]);
        blocks.left_out(count, limit, noun);
    }
    blocks
}

/// What is not about one device.
fn surroundings<'a>(report: &Report, names: &Names, charts: Option<&Charts>, layout: Layout) -> Blocks<'a> {
    let mut blocks = Blocks::default();
    if !report.rdma.is_empty() {
        let limit = layout.limit(RDMA_VECTORS);
        blocks.heading(words::rdma_title(report, limit));
        blocks.table(words::rdma_table(report, limit));
    }
    if !report.slowest.is_empty() {
        blocks.heading(words::slowest_title(report));
        blocks.fitted(words::slowest_table(report, names, layout.limit(SLOWEST_REQUESTS)), &["namespace"]);
    }
    blocks.append(pfc::brief(&report.pfc, layout.limit(LINES)));
    blocks.0.extend(charts.map(|charts| Block::Chart(charts.of_ports())));
    blocks.list("Switch ports", words::neighbour_lines(report), layout.limit(NEIGHBOURS));
    blocks.list("Meanwhile", words::context_lines(&report.context), layout.limit(LINES));
    blocks.list("Events", words::event_lines(&report.events, names, layout.limit(EVENTS)), usize::MAX);
    blocks.list("Notes", report.notes.clone(), layout.limit(LINES));
    blocks
}

/// A subsystem's tables.
pub(super) fn target<'a>(subsystem: &Subsystem, layout: Layout) -> Blocks<'a> {
    let mut blocks = Blocks::default();
    blocks.fitted(words::service_table(subsystem), &["p95", "p99.9"]);
    blocks.table(words::initiator_table(subsystem, layout.limit(INITIATORS)));
    blocks.left_out(subsystem.controllers.len(), layout.limit(INITIATORS), "controller");
    let namespaces = words::namespace_sums(subsystem);
    if !namespaces.is_empty() {
        blocks.table(words::namespace_table(&namespaces, layout.limit(NAMESPACES)));
        blocks.left_out(namespaces.len(), layout.limit(NAMESPACES), "namespace");
    }
    if layout.by_queue {
        let mut queues = Blocks::default();
        queues.table(words::target_queue_table(subsystem, layout.limit(QUEUES)));
        queues.left_out(
            subsystem.controllers.iter().map(|each| each.queues.len()).sum(),
            layout.limit(QUEUES),
            "queue",
        );
        blocks.push(Block::Folded { title: "By queue", is_open: false, blocks: queues });
    }
    blocks
}

/// The `limit` busiest tenants of one disk.
pub(super) fn tenants<'a>(report: &DeviceReport, limit: usize) -> Blocks<'a> {
    let (mut blocks, count) = (Blocks::default(), report.tenants().len());
    if report.cgroups.is_none() {
        blocks.notes([words::NO_TENANTS]);
    } else if count > 0 {
        blocks.fitted(words::tenant_table(report, limit), &["kind", "max", "p50"]);
        blocks.left_out(count, limit, "tenant");
        blocks.notes(words::limit_lines(report, limit));
        return Blocks(vec![Block::Folded {
            title: words::TENANTS_TITLE,
            is_open: count <= OPEN_ROWS,
            blocks,
        }]);
    }
    blocks
}

/// The `limit` busiest tenants of all disks.
pub(super) fn host_tenants<'a>(report: &Report, limit: usize) -> Blocks<'a> {
    let mut blocks = Blocks::default();
    let (table, all) = words::host_tenant_table(report, limit);
    if all > 0 {
        blocks.fitted(table, &["kind", "max", "p50"]);
        blocks.left_out(all, limit, "row");
    } else {
        blocks.notes([if report.devices.iter().any(|each| each.cgroups.is_none()) {
            words::NO_TENANTS
        } else {
            "No request ended."
        }]);
    }
    blocks
}

pub(super) fn queues<'a>(report: &DeviceReport, limit: usize) -> Blocks<'a> {
    let mut blocks = Blocks::default();
    blocks.fitted(words::queue_table(report, limit), &["count", "p50"]);
    blocks.left_out(report.queues.len(), limit, "queue");
    Blocks(vec![Block::Folded {
        title: words::queues_title(report),
        is_open: report.queues.len() <= OPEN_ROWS,
        blocks,
    }])
}

/// One bar for each power of two.
fn bars(total: &Histogram) -> Option<Vec<String>> {
    let mut octaves = BTreeMap::<usize, u64>::new();
    for (index, count) in total.buckets() {
        let sum = octaves.entry(index / BUCKETS_PER_OCTAVE).or_default();
        *sum = sum.saturating_add(count);
    }
    let first = *octaves.keys().next()?;
    let last = octaves.keys().next_back().copied().unwrap_or(first);
    let most = octaves.values().copied().max().unwrap_or(1);
    let digits = grouped(most).len();
    let lines = (first..=last).map(|octave| {
        let count = octaves.get(&octave).copied().unwrap_or(0);
        let length = (count as f64 / most as f64 * BAR_WIDTH).round() as usize;
        let bar = if length == 0 && count > 0 { "▏".into() } else { "█".repeat(length) };
        let from = Nanos(bucket::low(octave * BUCKETS_PER_OCTAVE));
        let to = Nanos(bucket::low((octave + 1) * BUCKETS_PER_OCTAVE));
        format!("  {from:>7} - {to:<7}  {:>digits$} {bar}", grouped(count))
    });
    Some(lines.collect())
}

#[cfg(test)]
mod html_tests;
#[cfg(test)]
mod tests;
