//! Renders a document for a terminal.

use std::cmp::Reverse;

use nvmelag_core::order::OrderBy;
use nvmelag_core::text::{counted, join, printable};

use super::document::{Block, Blocks, Document};
use super::page::{Page, WIDTH};
use super::table::{cut_end, cut_middle};
use super::verdict::{IncidentText, VOLUMES_NAMED};

/// An incident's heading, headline, culprit and next step take no more lines than this.
const BRIEF_LINES: usize = 5;
const NEXT_LINES: usize = 2;
const SHORTEST_NAME: usize = 16;
/// How the further clauses of a headline begin.
const CLAUSES: [&str; 6] = [", while ", ", as ", ", and ", ", after ", ", until ", ", which "];
const INDENT: &str = "   ";
const CULPRIT: &str = "   Culprit: ";
const NEXT: &str = "   Next: ";

fn height(lead: &str, text: &str) -> usize {
    let mut page = Page::default();
    page.paragraph(lead, text);
    page.finish().lines().count()
}

/// As much of `text` as takes `lines` lines.
fn cut_to(lead: &str, text: &str, lines: usize) -> String {
    let text = printable(text);
    let widths = (1..=lines * WIDTH).rev();
    widths.map(|width| cut_end(&text, width)).find(|cut| height(lead, cut) <= lines).unwrap_or_default()
}

/// A headline in `lines` lines. Its last clauses go first, and then the middle of long names. Its figures always
/// stay, so the error is the shortest version of one that does not fit.
fn shortened(headline: &str, lines: usize) -> Result<String, String> {
    let whole = printable(headline).to_string();
    let ends = CLAUSES.into_iter().filter_map(|clause| whole.split_once(clause));
    let mut versions: Vec<String> =
        ends.map(|(start, _)| format!("{start}.")).chain([whole.clone()]).collect();
    versions.order_by_key(|version| Reverse(version.len()));
    let shortest = versions[versions.len() - 1].clone();
    let with_names_of = |width| join(shortest.split(' ').map(|word| cut_middle(word, width)), " ");
    let mut versions = versions.into_iter().chain((SHORTEST_NAME..WIDTH).rev().map(with_names_of));
    versions.find(|version| height(INDENT, version) <= lines).ok_or_else(|| with_names_of(2 * SHORTEST_NAME))
}

/// The first sentences of `advice` that fit in `lines` lines, and the rest. `None` if the first does not fit.
fn next_step(advice: &str, lines: usize) -> Option<(String, &str)> {
    let ends = advice.match_indices(". ").map(|(at, _)| at + 1).chain([advice.len()]);
    let end = ends.take_while(|&end| height(NEXT, &advice[..end]) <= lines).last()?;
    Some((advice[..end].into(), advice[end..].trim_start()))
}

impl Page {
    /// The first five lines say what happened, what is to blame and what to do, and can be pasted into a chat.
    pub fn incident(&mut self, text: &IncidentText) {
        let (headline, advice) = (text.headline(), &*text.incident.advice);
        let lines = BRIEF_LINES - 1 - usize::from(text.culprit.is_some());
        // A step that is too long by itself is cut, and is then given in full below.
        let (next, more) = next_step(advice, lines.saturating_sub(height(INDENT, headline)).min(NEXT_LINES))
            .or_else(|| next_step(advice, NEXT_LINES))
            .unwrap_or_else(|| (cut_to(NEXT, advice, NEXT_LINES), advice));
        self.gap();
        self.line(text.heading());
        match shortened(headline, lines - height(NEXT, &next)) {
            Ok(headline) => self.paragraph(INDENT, headline),
            Err(long) => self.line(format!("{INDENT}{long}")),
        }
        if let Some(culprit) = &text.culprit {
            self.paragraph(CULPRIT, cut_middle(&printable(culprit), WIDTH - CULPRIT.len()));
        }
        self.paragraph(NEXT, next);
        if !more.is_empty() {
            self.paragraph("   Also: ", more);
        }
        self.paragraph("   Affected: ", text.affected_names(VOLUMES_NAMED));
        if let Some(shares) = text.shares() {
            self.paragraph("   Causes: ", shares);
        }
        // On one line, so that it can be pasted.
        if let Some(command) = text.command {
            self.line(format!("   Detail: {command}"));
        }
    }

    pub fn summary(&mut self, text: &IncidentText) {
        self.paragraph(INDENT, &text.incident.summary);
    }

    pub fn evidence(&mut self, text: &IncidentText) {
        self.summary(text);
        for evidence in &text.incident.evidence {
            self.paragraph("   - ", &evidence.text);
        }
    }

    pub fn blocks(&mut self, blocks: Blocks) {
        let mut follows_title = false;
        for block in blocks.0 {
            let is_title = matches!(block, Block::Heading(_));
            match block {
                Block::Incident(text) => self.incident(&text),
                Block::Evidence(text) => {
                    self.heading(format!("Evidence for #{}", text.number));
                    self.evidence(&text);
                }
                Block::Chart(_) => {}
                Block::Drawing(lines) => {
                    self.gap();
                    lines.iter().for_each(|line| self.line(line));
                }
                Block::Heading(line) | Block::Statement(line) => self.heading(line),
                Block::Note(line) => self.paragraph("  ", line),
                Block::Table { table, spare, .. } => {
                    if !follows_title {
                        self.gap();
                    }
                    self.show(&if let Some(spare) = spare { table.fit(self.width(), spare) } else { table });
                }
                Block::List { heading, lines } => self.list(heading, lines),
                Block::LeftOut(count, noun) => {
                    self.paragraph(
                        "  ",
                        format!("and {}, which --all lists", counted(count as u64, &format!("more {noun}"))),
                    );
                }
                Block::Section { title, blocks, .. } => {
                    self.heading(title);
                    self.blocks(blocks);
                }
                Block::Folded { title, mut blocks, .. } => {
                    blocks.0.insert(0, Block::Heading(format!("  {title}")));
                    self.blocks(blocks);
                }
            }
            follows_title = is_title;
        }
    }
}

pub fn render(document: Document) -> String {
    let mut page = Page::default();
    page.paragraph("", document.headline.text);
    page.paragraph("", document.title);
    for caveat in document.headline.caveats {
        page.paragraph("  ! ", caveat);
    }
    page.blocks(document.blocks);
    page.finish()
}
