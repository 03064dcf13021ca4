//! What surrounds every chart: grid, times, the incidents' labelled spans, and quarantines.
//!
//! Text is placed in percent and the plot is stretched, so a chart fits any width at one size of type.

use maud::{Markup, html};

use super::axis::{Axis, Span, WIDTH};
use super::marks::{IncidentMark, QuarantineMark};
use nvmelag_core::text::printable;

/// The height of one row of labels, in pixels.
const ROW: f64 = 18.0;
const LABEL_ROWS: usize = 3;
const TIMELINE_ROWS: usize = 12;
/// About how much of the axis one character of a label takes on a wide page.
const CHARACTER: f64 = 7.6;
/// A narrow page shows only a label's number, which takes about this much there.
const NUMBER_WHEN_NARROW: f64 = 75.0;
/// However brief, a span can be seen and clicked.
const THINNEST: f64 = 3.0;
/// One chart marks only so many incidents, the most important, and as many quarantines.
const MARKS: usize = 100;

/// A level on the vertical axis, in pixels from the top of the plot.
pub struct Level {
    pub y: f64,
    pub label: String,
}

/// A drawing whose x runs from 0 to [`WIDTH`], and whose y is in pixels.
pub struct Plot {
    pub name: &'static str,
    pub height: f64,
    pub levels: Vec<Level>,
    pub drawing: Markup,
}

/// The axis, and what is marked on it for one device or port.
pub struct Frame<'a> {
    pub axis: &'a Axis<'a>,
    pub incidents: Vec<&'a IncidentMark<'a>>,
    pub quarantines: Vec<&'a QuarantineMark>,
}

struct Label {
    row: usize,
    /// It ends where its span ends, since it would otherwise run off the axis.
    is_flush_right: bool,
}

fn percent(x: f64) -> String {
    format!("{:.1}%", 100.0 * x / WIDTH)
}

fn visible(span: Span) -> Span {
    let left = span.left.min(WIDTH - THINNEST);
    Span { left, right: span.right.max(left + THINNEST) }
}

/// Puts each label in the first row in which it covers no other. One that finds no room has none.
fn place_labels(marks: &[&IncidentMark], rows: usize) -> Vec<Option<Label>> {
    let mut taken: Vec<Vec<Span>> = vec![Vec::new(); rows];
    let mut labels = Vec::new();
    for mark in marks {
        let characters = format!("#{} {} ", mark.text.number, mark.text.incident.cause).len();
        let width = (characters as f64 * CHARACTER).max(NUMBER_WHEN_NARROW);
        let Span { left, right } = mark.span;
        let is_flush_right = left + width > WIDTH;
        let wanted = if is_flush_right {
            Span { left: right - width, right }
        } else {
            Span { left, right: right.max(left + width) }
        };
        let is_free = |row: &Vec<Span>| {
            row.iter().all(|other| other.right <= wanted.left || wanted.right <= other.left)
        };
        let row = taken.iter().position(is_free);
        if let Some(row) = row {
            taken[row].push(wanted);
        }
        labels.push(row.map(|row| Label { row, is_flush_right }));
    }
    labels
}

impl Frame<'_> {
    pub fn around(&self, plot: &Plot) -> Markup {
        self.draw(plot, LABEL_ROWS)
    }

    /// For a chart that stands under another, which has the labels.
    pub fn under(&self, plot: &Plot) -> Markup {
        self.draw(plot, 0)
    }

    /// Only the marks, each with its label.
    pub fn timeline(&self) -> Markup {
        let plot = Plot { name: "Incidents over time", height: 6.0, levels: Vec::new(), drawing: html! {} };
        self.draw(&plot, TIMELINE_ROWS)
    }

    fn draw(&self, plot: &Plot, label_rows: usize) -> Markup {
        let incidents = &self.incidents[..self.incidents.len().min(MARKS)];
        let labels = place_labels(incidents, label_rows);
        let rows = labels.iter().flatten().map(|label| label.row + 1).max().unwrap_or(0);
        let top = 8.0 + ROW * rows as f64;
        let bottom = top + plot.height;
        let times = bottom + if self.quarantines.is_empty() { 17.0 } else { 26.0 };
        html! {
            div.chart { svg role="group" aria-label=(plot.name) height=(times + 5.0) {
                @for level in &plot.levels {
                    @let y = (top + level.y).round();
                    line.grid x2="100%" y1=(y) y2=(y) {}
                    text.level x="-6" y=(y + 4.0) { (level.label) }
                }
                @for (index, tick) in self.axis.ticks.iter().enumerate() {
                    @let x = percent(tick.x);
                    line.grid x1=(x) x2=(x) y1=(top) y2=(bottom + 4.0) {}
                    text.time.wide[index % 2 == 1] x=(x) y=(times) { (tick.time.strftime("%H:%M:%S")) }
                }
                svg.plot y=(top) height=(plot.height) viewBox={ "0 0 " (WIDTH) " " (plot.height) } preserveAspectRatio="none" {
                    (plot.drawing)
                }
                @for &x in self.axis.breaks.iter().take(MARKS) {
                    line.gap x1=(percent(x)) x2=(percent(x)) y1=(top) y2=(bottom) {
                        title { "Time jumps here: a gap in the recording, or a step of the clock" }
                    }
                }
                // The most important are drawn last, and so take the clicks.
                @for (mark, label) in incidents.iter().zip(&labels).rev() {
                    (incident(mark, label.as_ref(), top, bottom))
                }
                @for mark in self.quarantines.iter().take(MARKS) {
                    @let span = visible(mark.span);
                    rect.solid.quarantine x=(percent(span.left)) width=(percent(span.width())) y=(bottom + 4.0) height="7" {
                        title { (printable(&mark.label)) }
                    }
                }
            } }
        }
    }
}

fn incident(mark: &IncidentMark, label: Option<&Label>, top: f64, bottom: f64) -> Markup {
    let span = visible(mark.span);
    let x = percent(span.left);
    let width = percent(span.width());
    let number = mark.text.number;
    html! {
        a href={ "#incident-" (number) } {
            title { "#" (number) " " (mark.text.cause()) ", " (mark.text.when) }
            // Shading a whole chart would say nothing.
            @if span.width() < 0.98 * WIDTH {
                rect.span x=(x) width=(width) y=(top) height=(bottom - top) {}
            }
            @if let Some(label) = label {
                @let y = top - 5.0 - ROW * label.row as f64;
                rect.bar x=(x) width=(width) y=(y) height="3" {}
                @let anchor = if label.is_flush_right { span.right } else { span.left };
                text.label.end[label.is_flush_right] x=(percent(anchor)) y=(y - 3.0) {
                    "#" (number) tspan.wide { " " (mark.text.incident.cause) }
                }
            }
        }
    }
}
