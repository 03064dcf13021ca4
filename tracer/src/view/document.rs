//! A report as a tree of blocks. Reports of a host, of several hosts and of a fleet are all built as one,
//! which `text` and `html` then render.

use maud::Markup;

use super::table::Table;
use super::verdict::{self, Headline, IncidentText};
use nvmelag_core::analysis::report::IncidentReport;

/// So many incidents come before the tables, which they would otherwise push far down.
const LEADING_INCIDENTS: usize = 5;

/// So many are told at all, in text and on a page.
pub const INCIDENTS: (usize, usize) = (20, 100);

/// How much a report shows.
#[derive(Clone, Copy, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent flags of the command line")]
pub struct Layout {
    /// `--by queue`.
    pub by_queue: bool,
    /// `--by cgroup`.
    pub by_cgroup: bool,
    /// `--by process`.
    pub by_process: bool,
    /// `--by file`.
    pub by_file: bool,
    /// `--all`: nothing is left out.
    pub all: bool,
    /// The devices were chosen with `-d`, so each has its tables.
    pub is_chosen: bool,
    /// A page has charts, and room for more.
    pub is_html: bool,
}

impl Layout {
    pub const HTML: Self = Self {
        by_queue: true,
        by_cgroup: true,
        by_process: true,
        by_file: true,
        all: false,
        is_chosen: false,
        is_html: true,
    };

    /// How many rows of a list are shown. A page has limits too, which keep it under 5 MB.
    pub fn limit(self, (in_text, in_html): (usize, usize)) -> usize {
        match (self.is_html, self.all) {
            (true, _) => in_html,
            (false, true) => usize::MAX,
            (false, false) => in_text,
        }
    }
}

pub struct Document<'a> {
    /// Which hosts, and when.
    pub title: String,
    pub headline: Headline,
    pub blocks: Blocks<'a>,
}

pub enum Block<'a> {
    /// Its headline, culprit and next step. On a page, its evidence unfolds from it.
    Incident(IncidentText<'a>),
    /// The summary and the evidence of an incident, for text.
    Evidence(IncidentText<'a>),
    /// A chart, for a page.
    Chart(Markup),
    /// Lines that are drawn with characters, for text.
    Drawing(Vec<String>),
    Heading(String),
    /// A sentence that stands by itself.
    Statement(String),
    /// A sentence about the heading or the table above it.
    Note(String),
    Table {
        table: Table,
        /// If it is fitted to a terminal: the columns that may go.
        spare: Option<&'static [&'static str]>,
        /// The anchors that its first rows lead to.
        links: Vec<String>,
    },
    List {
        heading: &'static str,
        lines: Vec<String>,
    },
    /// So many things of this name are not shown.
    LeftOut(usize, &'static str),
    /// A device, a target or a host.
    Section {
        title: String,
        label: String,
        anchor: String,
        is_open: bool,
        blocks: Blocks<'a>,
    },
    /// A table with its title, which a page may fold away.
    Folded {
        title: &'static str,
        is_open: bool,
        blocks: Blocks<'a>,
    },
}

#[derive(Default)]
pub struct Blocks<'a>(pub Vec<Block<'a>>);

impl<'a> Blocks<'a> {
    pub fn push(&mut self, block: Block<'a>) {
        self.0.push(block);
    }

    pub fn append(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }

    pub fn heading(&mut self, heading: impl Into<String>) {
        self.push(Block::Heading(heading.into()));
    }

    pub fn notes(&mut self, lines: impl IntoIterator<Item = impl Into<String>>) {
        self.0.extend(lines.into_iter().map(|line| Block::Note(line.into())));
    }

    pub fn table(&mut self, table: Table) {
        self.push(Block::Table { table, spare: None, links: Vec::new() });
    }

    /// A table that may lose these columns, and have its names cut, to fit a terminal.
    pub fn fitted(&mut self, table: Table, spare: &'static [&'static str]) {
        self.push(Block::Table { table, spare: Some(spare), links: Vec::new() });
    }

    /// Says so, if a list of `all` rows was cut to `shown`.
    pub fn left_out(&mut self, all: usize, shown: usize, noun: &'static str) {
        if all > shown {
            self.push(Block::LeftOut(all - shown, noun));
        }
    }

    /// Nothing, if there are no lines.
    pub fn list(&mut self, heading: &'static str, mut lines: Vec<String>, limit: usize) {
        let all = lines.len();
        lines.truncate(limit);
        if all > 0 {
            self.push(Block::List { heading, lines });
            self.left_out(all, limit, "line");
        }
    }

    /// Adds the incidents around `overview`, which has a line for each device or host. `chart` follows the
    /// first incident, so that both are on a page's first screen.
    pub fn incidents(
        &mut self,
        all: &[IncidentText<'a>],
        chart: Option<Markup>,
        overview: Self,
        layout: Layout,
    ) {
        let limit = layout.limit(INCIDENTS);
        let leading = if layout.is_html { limit } else { LEADING_INCIDENTS };
        let reports: Vec<IncidentReport> = all.iter().map(|each| each.incident.clone()).collect();
        let shown = &all[..all.len().min(limit)];
        let (first, lesser) = shown.split_at(shown.len().min(leading));
        let place = self.0.len() + first.len().min(1);
        self.0.extend(first.iter().cloned().map(Block::Incident));
        self.0.splice(place..place, chart.map(Block::Chart));
        self.append(overview);
        self.0.extend(first.iter().cloned().map(Block::Evidence));
        for each in lesser {
            self.push(Block::Incident(each.clone()));
            self.0.extend(layout.all.then(|| Block::Evidence(each.clone())));
        }
        let flag = if layout.is_html { "--json" } else { "--all" };
        self.0.extend(
            verdict::left_out(&reports, limit)
                .map(|rest| Block::Statement(format!("{rest} {flag} tells every one."))),
        );
    }
}
