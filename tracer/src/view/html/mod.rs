//! Renders a document as one HTML file, with no script and nothing to fetch. maud escapes all text.

mod axis;
pub(super) mod charts;
mod frame;
pub(super) mod host_charts;
mod marks;
mod plots;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::document::{Block, Blocks, Document};
use super::table::Table;
use super::verdict::{IncidentText, Tone};
use nvmelag_core::text::{counted, printable};

/// The first incidents are open, and the rest fold to a line each.
const OPEN_INCIDENTS: usize = 3;
const VOLUMES_NAMED: usize = 12;

/// A sentence, in which what stands between backticks is a command.
fn prose(sentence: &str) -> Markup {
    let sentence = printable(sentence);
    let is_paired = sentence.matches('`').count().is_multiple_of(2);
    html! {
        @if is_paired {
            @for (index, part) in sentence.split('`').enumerate() {
                @if index % 2 == 1 { code { (part) } } @else { (part) }
            }
        } @else {
            (sentence)
        }
    }
}

/// The first cells of the first rows lead to `links`.
fn table(table: &Table, links: &[String]) -> Markup {
    html! {
        div.scroll.overview[!links.is_empty()] { table {
            tr {
                @for (column, name) in table.header().iter().enumerate() {
                    @if table.is_word_column(column) { th.word { (name) } } @else { th { (name) } }
                }
            }
            @for (number, row) in table.rows().iter().enumerate() {
                tr {
                    @for (column, cell) in row.iter().enumerate() {
                        @if let (0, Some(anchor)) = (column, links.get(number).filter(|anchor| !anchor.is_empty())) {
                            td.word { a href={ "#" (anchor) } { (cell) } }
                        } @else if table.is_word_column(column) {
                            td.word { (cell) }
                        } @else {
                            td { (cell) }
                        }
                    }
                }
            }
        } }
    }
}

fn incident(text: &IncidentText) -> Markup {
    let incident = text.incident;
    html! {
        details.finding.ongoing[incident.ongoing] open[text.number <= OPEN_INCIDENTS] {
            summary { (printable(&text.heading())) }
            // A link to what is inside a folded element opens it.
            p id={ "incident-" (text.number) } { (prose(text.headline())) }
            dl {
                @if let Some(culprit) = &text.culprit { dt { "Culprit" } dd { (printable(culprit)) } }
                dt { "Next" } dd { (prose(&incident.advice)) }
                @if let Some(command) = text.command { dt { "Detail" } dd { code { (printable(command)) } } }
            }
            details.more {
                summary { "Affected devices and evidence" }
                p { (prose(&incident.summary)) }
                dl {
                    dt { "Affected" } dd { (printable(&text.affected_names(VOLUMES_NAMED))) }
                    @if let Some(shares) = text.shares() { dt { "Causes" } dd { (shares) } }
                    @if !incident.evidence.is_empty() {
                        dt { "Evidence" }
                        dd { ul { @for evidence in &incident.evidence { li { (prose(&evidence.text)) } } } }
                    }
                    @if !text.charts.is_empty() {
                        dt { "Charts" }
                        dd.links { @for (name, anchor) in &text.charts { a href={ "#" (anchor) } { (printable(name)) } " " } }
                    }
                }
            }
        }
    }
}

fn block(block: &Block) -> Markup {
    html! {
        @match block {
            Block::Incident(text) => (incident(text)),
            Block::Evidence(_) | Block::Drawing(_) => {}
            Block::Chart(chart) => (chart),
            Block::Heading(heading) => h2 { (printable(heading)) },
            Block::Statement(line) => p { (prose(line)) },
            Block::Note(line) => p.faint { (printable(line)) },
            Block::Table { table: rows, links, .. } => (table(rows, links)),
            Block::List { heading, lines } => { h2 { (heading) } ul { @for line in lines { li { (prose(line)) } } } }
            Block::LeftOut(count, noun) => p.faint { "Left out here: " (counted(*count as u64, noun)) ". " code { "--json" } " has all." },
            Block::Section { title, label, anchor, is_open, blocks: inside } => details.disk open[*is_open] {
                summary { h2 { (printable(title)) } " " span.faint { (label) } }
                div id=(anchor) { (blocks(inside)) }
            },
            Block::Folded { title, is_open, blocks: inside } => details open[*is_open] { summary { (title) } (blocks(inside)) },
        }
    }
}

fn blocks(blocks: &Blocks) -> Markup {
    html! { @for each in &blocks.0 { (block(each)) } }
}

/// The first of `sections` that together take at most `most_bytes` of a page.
pub(super) fn within<'a>(most_bytes: usize, sections: impl Iterator<Item = Block<'a>>) -> Blocks<'a> {
    let mut bytes = 0;
    let fitting = sections.take_while(|section| {
        bytes += block(section).0.len();
        bytes <= most_bytes
    });
    Blocks(fitting.collect())
}

pub fn render(document: &Document) -> String {
    let Document { title, headline, .. } = document;
    let tone = match headline.tone {
        Tone::Clear => "ok",
        Tone::Unsure => "unsure",
        Tone::Trouble => "trouble",
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "nvmelag: " (printable(title)) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1.(tone) { (headline.text) }
                p.faint { "nvmelag on " (printable(title)) ". All times are UTC." }
                @for caveat in &headline.caveats { p.caveat { (printable(caveat)) } }
                (blocks(&document.blocks))
            }
        }
    };
    page.into_string()
}
