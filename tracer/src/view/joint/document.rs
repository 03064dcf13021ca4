//! The report of several hosts, as a document.

use super::{Joint, Member};
use crate::view::document::{Block, Blocks, Document, INCIDENTS, Layout};
use crate::view::html::charts::SMALL_HOST;
use crate::view::html::host_charts::HostCharts;
use crate::view::page::Page;
use crate::view::report::{self, LINES};
use crate::view::verdict::IncidentText;
use crate::view::{html, text};
use nvmelag_core::order::OrderBy;

/// Hosts get their charts, the involved first, until those take this much.
const CHART_BYTES: usize = 3_000_000;

// How much of each list is shown: in text without `--all`, and on a page.
const CAVEATS: (usize, usize) = (8, 3);
const PATHS: (usize, usize) = (16, 300);

impl Joint {
    /// The incidents that a host was affected by or is blamed for.
    fn incidents_of<'a>(&self, label: &str, all: &[IncidentText<'a>]) -> Vec<IncidentText<'a>> {
        let numbers = self.involvement(label).concat();
        all.iter().take(INCIDENTS.1).filter(|each| numbers.contains(&each.number)).cloned().collect()
    }

    /// A section for each host, and the anchor of each host that has one. Of many, culprits come first.
    fn host_sections<'a>(
        &self,
        charts: &HostCharts,
        incidents: &[IncidentText],
    ) -> (Blocks<'a>, Vec<String>) {
        let mut rows: Vec<usize> = (0..self.members.len()).collect();
        if rows.len() > SMALL_HOST {
            rows.order_by_key(|&row| {
                let [affected, blamed] = self.involvement(&self.members[row].label);
                (blamed.is_empty(), affected.is_empty())
            });
        }
        let anchor = |row: usize| format!("host-{}", row + 1);
        let sections = rows.iter().enumerate().map(|(place, &row)| {
            let member = &self.members[row];
            let blocks = Blocks(vec![
                Block::Note(format!("Linux {}, from {}", member.report.kernel, member.source)),
                Block::Chart(charts.of_host(member, &self.incidents_of(&member.label, incidents), false)),
            ]);
            Block::Section {
                title: member.label.clone(),
                label: member.role().into(),
                anchor: anchor(row),
                is_open: place < SMALL_HOST,
                blocks,
            }
        });
        let mut sections = html::within(CHART_BYTES, sections);
        let charted = &rows[..sections.0.len()];
        sections.left_out(rows.len(), charted.len(), "chart section");
        (
            sections,
            (0..rows.len())
                .map(|row| if charted.contains(&row) { anchor(row) } else { String::new() })
                .collect(),
        )
    }

    fn document(&self, layout: Layout) -> Document<'_> {
        let incidents = self.texts();
        let charts = layout.is_html.then(|| HostCharts::new(&self.members));
        let (sections, links) =
            charts.as_ref().map(|charts| self.host_sections(charts, &incidents)).unwrap_or_default();
        let worst_host =
            self.incidents.first().and_then(|first| first.affected.first()).map(|worst| &worst.host);
        let worst =
            self.members.iter().find(|member| Some(&member.label) == worst_host).or(self.members.first());
        let glance = charts
            .as_ref()
            .zip(worst)
            .map(|(charts, worst)| charts.of_host(worst, &self.incidents_of(&worst.label, &incidents), true));

        let mut overview = Blocks::default();
        let marked = &incidents[..incidents.len().min(INCIDENTS.1)];
        overview
            .0
            .extend(charts.filter(|_| marked.len() > 1).map(|charts| Block::Chart(charts.timeline(marked))));
        overview.push(Block::Table { table: self.host_table(), spare: Some(&["count", "from"]), links });
        let (paths, count) = self.path_table(layout.limit(PATHS));
        if count > 0 {
            overview
                .heading("Each path's mean device stage, the target's service time within it, and the rest");
            overview.fitted(paths, &[]);
            overview.left_out(count, layout.limit(PATHS), "path");
        }
        let mut blocks = Blocks::default();
        if incidents.is_empty() {
            let mut unmeasured: Vec<String> = Vec::new();
            for layer in self.members.iter().flat_map(|member| &member.report.not_measured) {
                unmeasured.extend((!unmeasured.contains(layer)).then(|| layer.clone()));
            }
            blocks.notes(crate::view::layers::not_measured_line(&unmeasured));
        }
        blocks.incidents(&incidents, glance, overview, layout);
        for Member { label, report, .. } in self.members.iter().take(SMALL_HOST) {
            blocks.append(crate::view::calls::slowest(
                format!("Slowest calls on {label}"),
                &report.slow_calls,
                layout,
            ));
        }
        blocks.append(sections);

        let mut headline = self.headline();
        let mut notes = headline.caveats.split_off(headline.caveats.len().min(layout.limit(CAVEATS)));
        if !notes.is_empty() {
            headline.caveats.push(format!("And {} more: see Notes.", notes.len()));
        }
        notes.extend(self.notes.iter().cloned());
        for member in self.members.iter().filter(|_| layout.is_html) {
            notes.extend(member.report.notes.iter().map(|note| format!("{}: {note}", member.label)));
        }
        blocks.list("Notes", notes, layout.limit(LINES));
        Document { title: self.title(), headline, blocks }
    }

    pub fn html(&self) -> String {
        html::render(&self.document(Layout::HTML))
    }

    /// With `is_detailed`, each host's own report follows.
    pub fn text(&self, layout: Layout, is_detailed: bool) -> String {
        let mut document = self.document(layout);
        if !is_detailed {
            document.blocks.push(Block::Statement(
                "--all adds each host's own report, and -d that of some disks.".into(),
            ));
        }
        let mut parts = vec![text::render(document)];
        for member in self.members.iter().filter(|_| is_detailed) {
            let mut rule = Page::default();
            rule.paragraph(
                "==== ",
                format!("{} by itself, and by its own clock ({})", member.label, member.source),
            );
            parts.extend([rule.finish(), report::render(&member.report, layout)]);
        }
        parts.join("\n")
    }
}
