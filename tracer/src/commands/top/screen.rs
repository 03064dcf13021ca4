//! Which page of `top` is open, what is selected, and how keys change that.

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::Paragraph;

use crate::cli::By;
use crate::view::top::{Live, Subject};

/// How many lines Page Up and Page Down move.
const PAGE: isize = 15;
const OVERVIEW_KEYS: &str = "↑↓ choose   Enter details   c cgroups   i incidents   q quit";
const PAGE_KEYS: &str = "↑↓ scroll   Esc back   q quit";

#[derive(Clone, Copy, Default, PartialEq)]
enum Open {
    #[default]
    Overview,
    /// Of the selected disk or subsystem.
    Details,
    Incidents,
    Tenants,
}

/// What `top` shows, and what the user has chosen in it.
#[derive(Default)]
pub struct Screen {
    live: Option<Live>,
    open: Open,
    /// It stays on this disk or subsystem however the rows are sorted. Until the user chooses, it is on the worst.
    selected: Option<Subject>,
    /// The first row of the overview that is in view.
    first_row: usize,
    /// The first line in view of any other page.
    scroll: usize,
}

impl Screen {
    pub fn opening_on(by: Option<By>) -> Self {
        let open = match by {
            None | Some(By::Process | By::File) => Open::Overview,
            Some(By::Queue) => Open::Details,
            Some(By::Cgroup) => Open::Tenants,
        };
        Self { open, ..Self::default() }
    }

    pub fn update(&mut self, live: Live) {
        if let Some(selected) = &self.selected
            && !live.subjects().contains(selected)
        {
            self.selected = None;
            if self.open == Open::Details {
                self.open = Open::Overview;
            }
        }
        if self.open == Open::Details && self.selected.is_none() {
            self.selected = live.subjects().first().cloned();
            if self.selected.is_none() {
                self.open = Open::Overview;
            }
        }
        self.live = Some(live);
    }

    pub fn press(&mut self, key: KeyCode) {
        let is_overview = self.open == Open::Overview;
        match key {
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::PageUp => self.step(-PAGE),
            KeyCode::PageDown => self.step(PAGE),
            KeyCode::Home => self.step(isize::MIN),
            KeyCode::End => self.step(isize::MAX),
            KeyCode::Enter | KeyCode::Right if is_overview => {
                self.step(0);
                if self.selected.is_some() {
                    self.turn_to(Open::Details);
                }
            }
            KeyCode::Char('i') if self.open != Open::Incidents => self.turn_to(Open::Incidents),
            KeyCode::Char('c') if self.open != Open::Tenants => self.turn_to(Open::Tenants),
            KeyCode::Enter | KeyCode::Left | KeyCode::Esc | KeyCode::Char('i' | 'c') => {
                self.turn_to(Open::Overview);
            }
            _ => {}
        }
    }

    fn turn_to(&mut self, page: Open) {
        self.open = page;
        self.scroll = 0;
    }

    fn selected_row(&self, subjects: &[Subject]) -> usize {
        subjects.iter().position(|subject| Some(subject) == self.selected.as_ref()).unwrap_or(0)
    }

    fn step(&mut self, lines: isize) {
        if self.open != Open::Overview {
            self.scroll = self.scroll.saturating_add_signed(lines);
        } else if let Some(live) = &self.live {
            let subjects = live.subjects();
            let row = self.selected_row(&subjects).saturating_add_signed(lines);
            self.selected = subjects.get(row).or(subjects.last()).cloned();
        }
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let parts = [Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)];
        let [head, body, foot] = Layout::vertical(parts).areas(frame.area());
        let Some(live) = &self.live else {
            frame.render_widget("nvmelag top: waiting for the first second", head);
            return;
        };
        let width = usize::from(body.width);
        frame.render_widget(Line::raw(live.title(width)).bold(), head);
        let page = match (self.open, &self.selected) {
            (Open::Tenants, _) => Some(live.tenants_page(width)),
            (Open::Incidents, _) => Some(live.incidents_page(width)),
            (Open::Details, Some(subject)) => live.page_of(subject, width),
            _ => None,
        };
        let keys = match page {
            Some(text) => self.draw_page(frame, body, &text),
            None => self.draw_overview(frame, body),
        };
        frame.render_widget(Line::raw(keys).dim(), foot);
    }

    /// Gives the line of keys.
    fn draw_page(&mut self, frame: &mut Frame, area: Rect, text: &str) -> String {
        let last = text.lines().count().saturating_sub(area.height.into());
        self.scroll = self.scroll.min(last);
        let lines: Vec<Line> = text.lines().skip(self.scroll).map(Line::raw).collect();
        frame.render_widget(Paragraph::new(lines), area);
        if self.scroll < last { format!("{PAGE_KEYS}   (more below)") } else { PAGE_KEYS.into() }
    }

    /// Only the rows scroll: the incidents and the header stay. Gives the line of keys.
    fn draw_overview(&mut self, frame: &mut Frame, area: Rect) -> String {
        let Some(live) = &self.live else { return OVERVIEW_KEYS.into() };
        let height = usize::from(area.height);
        let banner = live.banner(area.width.into(), height / 3);
        let table = live.table(area.width.into());
        let Some((header, rows)) = table.split_first() else { return OVERVIEW_KEYS.into() };

        let mut lines: Vec<Line> = banner.iter().map(Line::raw).collect();
        lines.push(Line::default());
        lines.push(Line::raw(header).bold());
        let room = height.saturating_sub(lines.len()).max(1);
        let selected = self.selected_row(&live.subjects());
        let first = self.first_row.min(rows.len().saturating_sub(room));
        let first = first.clamp((selected + 1).saturating_sub(room), selected);
        for (index, row) in rows.iter().enumerate().skip(first).take(room) {
            lines.push(if index == selected { Line::raw(row).reversed() } else { Line::raw(row) });
        }
        frame.render_widget(Paragraph::new(lines), area);
        self.first_row = first;
        if rows.len() > room {
            format!("{OVERVIEW_KEYS}   {}-{} of {}", first + 1, first + room, rows.len())
        } else {
            OVERVIEW_KEYS.into()
        }
    }
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;
    use ratatui::style::Modifier;

    use super::*;
    use crate::view::testing::{incident, report_from, report_of, shared_second, stuck_read, verdict_of};
    use crate::view::top::DaemonNews;
    use nvmelag_core::analysis::report::IncidentReport;
    use nvmelag_core::model::Cause;
    use nvmelag_core::testing::served;

    fn live(incidents: Vec<IncidentReport>) -> Live {
        Live::new(report_of(24, 2), verdict_of(incidents), DaemonNews::Absent)
    }

    /// The lines of a terminal of 80 by 24, and the one that is highlighted.
    fn drawn(screen: &mut Screen) -> (Vec<String>, String) {
        let mut terminal = Terminal::new(TestBackend::new(80, 24)).unwrap();
        terminal.draw(|frame| screen.draw(frame)).unwrap();
        let buffer = terminal.backend().buffer();
        let line = |y| (0..80).map(|x| buffer[(x, y)].symbol()).collect::<String>();
        let marked = (0..24).find(|&y| buffer[(0, y)].modifier.contains(Modifier::REVERSED));
        ((0..24).map(line).collect(), marked.map(line).unwrap_or_default())
    }

    #[test]
    fn the_incident_stays_in_view_at_the_last_of_24_disks_with_long_names() {
        let mut screen = Screen::default();
        screen.update(live(vec![incident(Cause::Fabric, &[17])]));
        let (_, marked) = drawn(&mut screen);
        assert!(
            marked.contains("nvme17n1") && marked.contains("#1 fabric") && marked.contains("µs"),
            "{marked}"
        );
        screen.press(KeyCode::End);
        let (lines, marked) = drawn(&mut screen);
        assert!(marked.contains("nvme23n1"), "{lines:#?}");
        assert!(lines[1].starts_with("#1 fabric (likely), ONGOING"), "{lines:#?}");
        assert!(lines.iter().any(|line| line.contains("IOPS") && line.contains("p99")), "{lines:#?}");
    }

    #[test]
    fn the_selection_follows_its_disk_when_the_order_changes() {
        let mut screen = Screen::default();
        screen.update(live(Vec::new()));
        screen.press(KeyCode::Down);
        assert!(drawn(&mut screen).1.contains("nvme1n1"));
        screen.update(live(vec![incident(Cause::Fabric, &[9, 8, 7])]));
        assert!(drawn(&mut screen).1.contains("nvme1n1"));
        screen.press(KeyCode::Enter);
        assert!(drawn(&mut screen).0[1].starts_with("nvme1n1 on /var/lib"));
    }

    #[test]
    fn a_stuck_target_is_the_first_row_and_it_and_the_tenants_have_pages_that_fit() {
        let mut second = shared_second(24, 0);
        let nqn = "nqn.2014-08.org.nvmexpress:uuid:0a1b2c3d-4e5f-6071-8293-a4b5c6d7e8f9";
        served(&mut second, nqn, 1, 7, 5, 100).oldest = Some(stuck_read());
        let mut screen = Screen::default();
        screen.update(Live::new(report_from([second]), verdict_of(Vec::new()), DaemonNews::Absent));
        let (_, marked) = drawn(&mut screen);
        assert!(marked.contains("nqn.") && marked.contains("stuck") && marked.contains("3.00 s"), "{marked}");
        screen.press(KeyCode::Enter);
        let (lines, _) = drawn(&mut screen);
        assert!(
            lines.iter().any(|line| line.starts_with("  10.0.0.7") && line.contains("nqn.host-7")),
            "{lines:#?}"
        );
        screen.press(KeyCode::Char('c'));
        let (lines, _) = drawn(&mut screen);
        assert!(lines.iter().any(|line| line.contains("tenant") && line.contains("wait p99")), "{lines:#?}");
        assert!(lines.iter().any(|line| line.contains("/jobs/a") && line.contains("28 KiB/s")), "{lines:#?}");
    }

    #[test]
    fn no_size_of_terminal_is_too_small() {
        let mut screen = Screen::default();
        screen.update(live(vec![incident(Cause::Fabric, &[3])]));
        for key in [KeyCode::End, KeyCode::Enter, KeyCode::Char('c'), KeyCode::Char('i')] {
            screen.press(key);
            for (width, height) in [(0, 0), (1, 1), (3, 9), (12, 2), (200, 3)] {
                let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
                terminal.draw(|frame| screen.draw(frame)).unwrap();
            }
        }
        assert!(drawn(&mut screen).0.concat().contains("Next:"));
    }
}
