//! A report as one HTML file, with no script and nothing to fetch. maud escapes all text.
//!
//! Every part has a limit and begins with the worst, so the page of any host stays under 5 MB.

mod axis;
mod charts;
mod frame;
pub mod joint;
mod marks;
pub(super) mod parts;
mod plots;
mod targets;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::charts::Charts;
use self::parts::{LIST_LINES, linked_table, list, more, prose, table};
use super::names::Names;
use super::overview::{self, Involvement, Standing};
use super::subsystems;
use super::table::Table;
use super::verdict::{self, Headline, IncidentText, Tone};
use super::{pfc, words};
use nvmelag_core::analysis::report::Report;
use nvmelag_core::text::{counted, printable};

/// Devices get their sections, worst first, until those take this much.
const DEVICE_BYTES: usize = 2_600_000;
/// Up to this many devices or targets, every section is open and charts are finest.
const SMALL_HOST: usize = 8;
const FINE_COLUMNS: usize = 300;
const COARSE_COLUMNS: usize = 150;
/// The first incidents are open, and the rest fold to a line each.
const OPEN_INCIDENTS: usize = 3;
/// A table of more queues or tenants than this begins folded.
const OPEN_ROWS: usize = 8;

// How much of each kind is shown.
const INCIDENTS: usize = 100;
const VOLUMES_NAMED: usize = 12;
const CHART_LINKS: usize = 6;
const DEVICE_ROWS: usize = 1000;
const QUEUES: usize = 128;
const TENANTS: usize = 50;
const RDMA_VECTORS: usize = 128;

/// A disk or a subsystem that has a section to link to.
struct Charted<'a> {
    name: String,
    anchor: String,
    involvements: &'a [Involvement],
}

pub fn render(report: &Report) -> String {
    let names = Names::of_report(report);
    let told = &report.verdict.incidents[..report.verdict.incidents.len().min(INCIDENTS)];
    let incidents = IncidentText::all(told, &names, report.start);
    let standings = overview::worst_first(report, &report.verdict.incidents, &report.verdict.not_judged);
    let (idle, busy): (Vec<_>, Vec<_>) = standings.into_iter().partition(Standing::is_idle);
    let served = subsystems::of_report(report);
    let columns = if busy.len().max(served.len()) <= SMALL_HOST { FINE_COLUMNS } else { COARSE_COLUMNS };
    let charts = Charts::new(report, &incidents, columns);
    let sections = device_sections(&charts, &busy);
    let target_sections = targets::sections(&charts, &served);
    let disk_links = busy.iter().take(sections.len()).enumerate().map(|(row, each)| Charted {
        name: each.name().short(),
        anchor: device_anchor(row),
        involvements: &each.involvements,
    });
    let target_links = served.iter().take(target_sections.len()).enumerate().map(|(row, each)| Charted {
        name: each.nqn.to_owned(),
        anchor: targets::anchor(row),
        involvements: &each.involvements,
    });
    let charted: Vec<Charted> = target_links.chain(disk_links).collect();
    let disk_lines = html! {
        (device_overview(&busy, sections.len()))
        @if let Some(line) = words::idle_line(&idle, LIST_LINES) { p.faint { (printable(&line)) } }
    };
    let mut kinds =
        [(disk_lines, sections), (targets::overview(&served, target_sections.len()), target_sections)];
    if subsystems::come_first(&served, &busy) {
        kinds.reverse();
    }
    let title = words::title(report);
    let body = html! {
        (headline(&Headline::of(report, &names), &title))
        (charts.timeline())
        @for each in &incidents { (incident(each, &charted)) }
        @if let Some(rest) = verdict::left_out(&report.verdict.incidents, INCIDENTS) { p { (rest) } }
        @for (lines, _) in &kinds { (lines) }
        @if busy.len() > 1 { (host_tenants(report)) }
        @for (_, sections) in &kinds { @for section in sections { (section) } }
        (surroundings(report, &names, &charts))
    };
    document(&title, &body)
}

/// A whole file around `body`.
pub(super) fn document(title: &str, body: &Markup) -> String {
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
            body { (body) }
        }
    };
    page.into_string()
}

pub(super) fn headline(headline: &Headline, title: &str) -> Markup {
    let class = match headline.tone {
        Tone::Clear => "ok",
        Tone::Unsure => "unsure",
        Tone::Trouble => "trouble",
    };
    html! {
        h1.(class) { (headline.text) }
        p.faint { "nvmelag on " (printable(title)) ". All times are UTC." }
        @for caveat in &headline.caveats { p.caveat { (printable(caveat)) } }
    }
}

fn device_anchor(row: usize) -> String {
    format!("device-{}", row + 1)
}

fn incident(text: &IncidentText, charted: &[Charted]) -> Markup {
    let incident = text.incident;
    let is_affected = |each: &&Charted| each.involvements.iter().any(|own| own.incident == text.number);
    let links: Vec<_> = charted.iter().filter(is_affected).take(CHART_LINKS).collect();
    html! {
        details.finding.ongoing[incident.ongoing] open[text.number <= OPEN_INCIDENTS] {
            summary { "#" (text.number) " " (printable(&text.heading())) }
            // A link to what is inside a folded element opens it.
            p id={ "incident-" (text.number) } { (prose(&incident.summary)) }
            dl {
                dt { "Affected" } dd { (printable(&text.sufferers(VOLUMES_NAMED))) }
                @if let Some(shares) = text.shares() { dt { "Causes" } dd { (shares) } }
                @if !incident.advice.is_empty() { dt { "Next" } dd { (prose(&incident.advice)) } }
                @if !incident.evidence.is_empty() {
                    dt { "Evidence" }
                    dd { ul { @for evidence in &incident.evidence { li { (prose(&evidence.text)) } } } }
                }
                @if !links.is_empty() {
                    dt { "Charts" }
                    dd.links {
                        @for each in links { a href={ "#" (each.anchor) } { (printable(&each.name)) } " " }
                    }
                }
            }
        }
    }
}

/// The first `charted` of `busy` have a section.
fn device_overview(busy: &[Standing], charted: usize) -> Markup {
    let rows = overview::device_table(&busy[..busy.len().min(DEVICE_ROWS)]);
    html! {
        @if !busy.is_empty() {
            h2 { (counted(busy.len() as u64, "device")) ", worst first" }
            div.overview { (linked_table(&rows, |row| (row < charted).then(|| format!("#{}", device_anchor(row))))) }
            (more(busy.len(), DEVICE_ROWS, "device"))
            @if charted < busy.len() {
                p.faint {
                    "Only the worst " (counted(charted as u64, "device")) " have charts here. Choose others with "
                    code { "-d" } "."
                }
            }
        }
    }
}

/// The first of `sections` that together take at most `most_bytes`.
fn sections_within(most_bytes: usize, sections: impl Iterator<Item = Markup>) -> Vec<Markup> {
    let mut kept = Vec::new();
    let mut bytes = 0;
    for section in sections {
        bytes += section.0.len();
        if bytes > most_bytes {
            break;
        }
        kept.push(section);
    }
    kept
}

fn device_sections(charts: &Charts, busy: &[Standing]) -> Vec<Markup> {
    let sections = busy.iter().enumerate().map(|(row, standing)| {
        let is_open = row < SMALL_HOST && (busy.len() <= SMALL_HOST || standing.is_troubled());
        device(charts, standing, row, is_open)
    });
    sections_within(DEVICE_BYTES, sections)
}

fn host_tenants(report: &Report) -> Markup {
    let (rows, all) = words::host_tenant_table(report, TENANTS);
    html! {
        @if all > 0 {
            h2 { "Tenants, busiest first" }
            div.overview { (table(&rows)) }
            (more(all, TENANTS, "row"))
        }
    }
}

fn device(charts: &Charts, standing: &Standing, row: usize, is_open: bool) -> Markup {
    let report = standing.report;
    html! {
        details.disk open[is_open] {
            summary { h2 { (printable(&standing.name().full())) } " " span.faint { (standing.label()) } }
            div id=(device_anchor(row)) {
                @for line in words::device_lines(report) { p.faint { (printable(&line)) } }
            }
            (charts.of_device(standing))
            (table(&words::latency_table(report)))
            @if report.cgroups.is_none() {
                p.faint { (words::NO_TENANTS) }
            } @else if !report.tenants().is_empty() {
                details open[report.tenants().len() <= OPEN_ROWS] {
                    summary { (words::TENANTS_TITLE) }
                    (table(&words::tenant_table(report, TENANTS)))
                    (more(report.tenants().len(), TENANTS, "tenant"))
                    @for line in words::limit_lines(report, TENANTS) { p { (printable(&line)) } }
                }
            }
            details open[report.queues.len() <= OPEN_ROWS] {
                summary { (words::queues_title(report)) }
                (table(&words::queue_table(report, QUEUES)))
                (more(report.queues.len(), QUEUES, "queue"))
            }
        }
    }
}

fn pause(report: &Report, charts: &Charts) -> Markup {
    let paused: Vec<_> = report.pfc.iter().filter(|row| !pfc::is_quiet(row)).collect();
    let rows = paused.iter().take(LIST_LINES).map(|row| pfc::cells(row));
    html! {
        h2 { "Pause" }
        @if paused.is_empty() {
            p { "No pause on any port that was watched." }
        } @else {
            (table(&Table::new(4, pfc::COLUMNS, rows)))
            (more(paused.len(), LIST_LINES, "row"))
            (charts.of_ports())
        }
    }
}

/// What is not about one device.
fn surroundings(report: &Report, names: &Names, charts: &Charts) -> Markup {
    html! {
        @if !report.pfc.is_empty() { (pause(report, charts)) }
        @if !report.rdma.is_empty() {
            h2 { (words::rdma_title(report, RDMA_VECTORS)) }
            (table(&words::rdma_table(report, RDMA_VECTORS)))
        }
        @if !report.slowest.is_empty() {
            h2 { (words::slowest_title(report)) }
            (table(&words::slowest_table(report, names, LIST_LINES)))
        }
        (list("Switch ports", &words::neighbour_lines(report)))
        (list("Meanwhile", &words::context_lines(&report.context)))
        // One line may go to saying how many were left out.
        (list("Events", &words::event_lines(&report.events, names, LIST_LINES - 1)))
        (list("Notes", &report.notes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::testing::{incident, report_from, report_of, second_of, shared_second, verdict_of};
    use nvmelag_core::model::Cause;
    use nvmelag_core::testing::served;

    fn crowded(mut report: Report) -> String {
        let disks: Vec<u32> = (20..70).collect();
        report.verdict = verdict_of(vec![incident(Cause::Fabric, &disks); 100]);
        render(&report)
    }

    #[test]
    fn a_hundred_busy_devices_with_a_hundred_incidents_stay_under_5_mb() {
        let page = crowded(report_from((0..150).map(|second| second_of(100, second, 12))));
        assert!(page.len() < 5_000_000, "{} bytes", page.len());
        assert!(page.contains("id=\"incident-100\"") && page.contains("nvme99n1"));
    }

    #[test]
    fn four_thousand_devices_stay_under_5_mb_and_the_worst_are_charted() {
        let page = crowded(report_of(4000, 2));
        assert!(page.len() < 5_000_000, "{} bytes", page.len());
        assert!(page.contains("Left out here: 3,000 devices"));
        assert!(page.split("<summary><h2>").nth(1).unwrap().starts_with("nvme20n1 on "));
    }

    #[test]
    fn an_incident_is_marked_only_on_the_charts_of_those_that_it_hurt() {
        let mut report = report_of(2, 40);
        report.verdict = verdict_of(vec![incident(Cause::Target, &[1])]);
        let page = render(&report);
        let sections: Vec<&str> = page.split("<summary><h2>").collect();
        let marks = |section: &str| section.matches("class=\"span\" x=\"25.0%\" width=\"25.0%\"").count();
        assert!(sections[1].starts_with("nvme1n1"));
        assert_eq!([marks(sections[0]), marks(sections[1]), marks(sections[2])], [1, 2, 0]);
    }

    #[test]
    fn hundreds_of_targets_and_tenants_stay_under_5_mb_and_names_stay_text() {
        let seconds = (0..30).map(|second| {
            let mut interval = shared_second(300, second);
            for controller in 0..1000 {
                served(&mut interval, &format!("nqn.<script>{}", controller / 2), controller, 1, 1, 100);
            }
            interval
        });
        let page = crowded(report_from(seconds));
        assert!(page.len() < 5_000_000, "{} bytes", page.len());
        assert!(page.contains("Target nqn.&lt;script&gt;0") && page.contains("[2J&lt;script&gt;"));
        assert!(!page.contains("<script") && !page.contains('\x1b'));
    }

    #[test]
    fn a_targets_incident_is_marked_on_its_charts_and_links_to_them() {
        let mut report = report_from((0..40).map(|second| {
            let mut interval = second_of(1, second, 1);
            served(&mut interval, "nqn.t", 1, 1, 5, 100);
            interval
        }));
        let mut slow = incident(Cause::Target, &[0]);
        slow.affected[0].device = "nqn.t".into();
        report.verdict = verdict_of(vec![slow]);
        let page = render(&report);
        let sections: Vec<&str> = page.split("<summary><h2>").collect();
        assert!(sections[0].contains("<a href=\"#target-1\">nqn.t</a> </dd>"));
        assert!(sections[1].starts_with("Target nqn.t"));
        assert_eq!([1, 2].map(|index| sections[index].matches("class=\"span\"").count()), [2, 0]);
    }

    #[test]
    fn only_what_was_judged_is_green() {
        let mut report = report_of(2, 2);
        assert!(render(&report).contains("<h1 class=\"ok\">"));
        report.verdict.not_judged = vec!["nvme1c1n1".into()];
        assert!(render(&report).contains("<h1 class=\"unsure\">"));
    }
}
