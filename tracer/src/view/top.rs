//! The screens of `top`, as lines of text of a given width.

mod rows;

use self::rows::Row;
pub use self::rows::Subject;
use super::document::Layout;
use super::names::{DiskName, Names};
use super::page::{Page, or_dash};
use super::subsystems::{self, Subsystem};
use super::table::cut_end;
use super::verdict::{self, IncidentText};
use super::{overview, pfc, report, severity, words};
use nvmelag_core::analysis::report::{IncidentReport, PriorityReport, Report, Verdict};
use nvmelag_core::model::{DiskId, Nanos, PauseState, Priority, Sampled};
use nvmelag_core::order::OrderBy;
use nvmelag_core::text::{self, counted, printable};

/// The incidents take this many lines above the tenants.
const TENANTS_BANNER: usize = 3;

/// How old the daemon's answer may be.
const ANSWER_AGE: Nanos = Nanos::secs(5);

/// What the daemon last said.
#[derive(Clone)]
pub enum DaemonNews {
    /// None is running.
    Absent,
    /// One is running, and this is why it cannot be asked.
    Unreachable(String),
    Incidents(Vec<IncidentReport>),
}

impl DaemonNews {
    /// Leaves out the incidents that only hurt disks and targets that are not in `shown`.
    pub fn narrow_to(&mut self, shown: &Report) {
        let is_shown = |name: &str| {
            shown.devices.iter().any(|each| each.device.is_called(name))
                || shown.targets.iter().any(|each| each.nqn == name)
        };
        if let Self::Incidents(incidents) = self {
            incidents.retain(|incident| {
                incident.affected.is_empty() || incident.affected.iter().any(|each| is_shown(&each.device))
            });
        }
    }
}

/// Whether two observers tell of the same thing. They began to watch at different times, so neither
/// ids nor causes need agree.
fn is_told_by(own: &IncidentReport, daemons: &IncidentReport) -> bool {
    let overlaps = (own.ongoing || own.end > daemons.start) && (daemons.ongoing || daemons.end > own.start);
    let has_same_culprit = own.culprit.is_some() && own.culprit == daemons.culprit;
    let adds_no_disk =
        !own.affected.is_empty() && own.affected.iter().all(|each| daemons.affected.contains(each));
    let shares_a_disk = own.affected.iter().any(|each| daemons.affected.contains(each));
    overlaps && (has_same_culprit || adds_no_disk || (shares_a_disk && own.cause == daemons.cause))
}

/// The daemon's incidents that are ongoing or that `top` has seen too, and those that only `top` has. The
/// ongoing ones come first.
fn merge(daemons: &[IncidentReport], mut own: Vec<IncidentReport>) -> Vec<IncidentReport> {
    let is_shown = |each: &&IncidentReport| each.ongoing || own.iter().any(|own| is_told_by(own, each));
    let mut merged: Vec<IncidentReport> = daemons.iter().filter(is_shown).cloned().collect();
    // What `top` sees going on well after the daemon saw it end stays in sight.
    own.retain(|own| {
        let is_current =
            |each: &IncidentReport| each.ongoing || !own.ongoing || own.end <= ANSWER_AGE.after(each.end);
        !merged.iter().any(|each| is_told_by(own, each) && is_current(each))
    });
    merged.extend(own);
    merged.order_by_key(|incident| (!incident.ongoing, std::cmp::Reverse(incident.severity)));
    merged
}

/// All that `top` knows at one moment.
pub struct Live {
    recent: Report,
    verdict: Verdict,
    daemon: DaemonNews,
}

impl Live {
    /// `recent` has the figures of the last seconds, and `verdict` is on all that `top` itself has seen.
    pub fn new(recent: Report, mut verdict: Verdict, daemon: DaemonNews) -> Self {
        let daemons = match &daemon {
            DaemonNews::Incidents(incidents) => incidents.as_slice(),
            DaemonNews::Absent | DaemonNews::Unreachable(_) => &[],
        };
        verdict.incidents = merge(daemons, verdict.incidents);
        Self { recent, verdict, daemon }
    }

    /// The rows are of now, so only these rank them. They come first, and so keep their numbers.
    fn ongoing(&self) -> &[IncidentReport] {
        let incidents = &self.verdict.incidents;
        &incidents[..incidents.partition_point(|incident| incident.ongoing)]
    }

    fn served(&self) -> Vec<Subsystem<'_>> {
        subsystems::worst_first(&self.recent, self.ongoing(), &self.verdict.not_judged)
    }

    fn rows(&self) -> Vec<Row<'_>> {
        let disks = overview::worst_first(&self.recent, self.ongoing(), &self.verdict.not_judged);
        let served = self.served().into_iter().map(Row::Target);
        let mut rows: Vec<Row> = served.chain(disks.into_iter().map(Row::Disk)).collect();
        rows.order_by_key(Row::rank);
        rows
    }

    fn incidents(&self) -> Vec<IncidentText<'_>> {
        IncidentText::all(&self.verdict.incidents, &Names::of_report(&self.recent), self.recent.start)
    }

    /// In the order of the table's rows.
    pub fn subjects(&self) -> Vec<Subject> {
        self.rows().iter().map(Row::subject).collect()
    }

    pub fn title(&self, width: usize) -> String {
        let seconds = self.recent.duration_seconds;
        let end = text::clock_time(Nanos::SECOND.times(seconds).after(self.recent.start));
        let title = format!("nvmelag top: {end}, the last {seconds:.0} s on {}", self.recent.host);
        cut_end(&printable(&title), width)
    }

    /// What to say when there is no incident.
    fn calm(&self) -> String {
        let is_totals_only = self.recent.devices.iter().any(|device| device.oldest_inflight_ns.is_none());
        let mut sentences = vec![match self.daemon {
            DaemonNews::Incidents(_) => "No incident since top began, and none ongoing at the daemon.".into(),
            DaemonNews::Absent => {
                "No incident since top began. Earlier ones are unknown, because no daemon is running.".into()
            }
            DaemonNews::Unreachable(_) => "No incident since top began.".into(),
        }];
        if let count @ 1.. = self.verdict.not_judged.len() {
            sentences.push(format!("{} cannot be judged yet.", counted(count as u64, "device")));
        }
        if is_totals_only {
            sentences.push("Stalls are not watched: only totals are traced.".into());
        }
        sentences.join(" ")
    }

    /// Lines that must be seen whatever the incidents.
    fn notices(&self) -> Vec<String> {
        let mut notices = Vec::new();
        if !self.verdict.incidents.is_empty() && !severity::needs_action(&self.verdict.incidents) {
            notices.push("Nothing needs action: these are only info.".into());
        }
        if let DaemonNews::Unreachable(why) = &self.daemon {
            notices.push(format!("The daemon's incidents are unknown: {why}."));
        }
        if self.recent.sampled.contains(&Sampled::Stages) {
            let figures =
                if self.recent.sampled.contains(&Sampled::Wait) { "Stages and waits" } else { "Stages" };
            notices.push(format!(
                "{figures} are sampled (detail auto): they are shown now and then, and during trouble."
            ));
        }
        notices.extend(pause_line(&self.recent.pfc));
        notices
    }

    /// What stands above the table, in about `height` lines: a line for each incident that there is room
    /// for, and in the room that is left, the first one's summary.
    pub fn banner(&self, width: usize, height: usize) -> Vec<String> {
        let incidents = self.incidents();
        let notices = self.notices();
        let room = height.saturating_sub(notices.len()).max(1);
        let shown = if incidents.len() > room { (room - 1).max(1) } else { incidents.len() };
        let mut lines = Vec::new();
        for each in &incidents[..shown] {
            lines.push(format!("#{} {}", each.number, each.short_heading()));
        }
        lines.extend(verdict::left_out(&self.verdict.incidents, shown));
        if let Some(first) = incidents.first() {
            let summary = wrapped("   ", &first.incident.summary, width, room.saturating_sub(lines.len()));
            lines.splice(1..1, summary);
        } else {
            lines = wrapped("", &self.calm(), width, room);
        }
        lines.extend(notices);
        lines.iter().map(|line| cut_end(&printable(line), width)).collect()
    }

    /// The header, and a row for each disk and served subsystem, worst first.
    pub fn table(&self, width: usize) -> Vec<String> {
        rows::lines(&self.rows(), width)
    }

    /// The tenants of all disks.
    pub fn tenants_page(&self, width: usize) -> String {
        let mut page = Page::of_screen(width);
        for line in self.banner(width, TENANTS_BANNER) {
            page.line(line);
        }
        page.blocks(report::host_tenants(&self.recent, usize::MAX));
        page.finish()
    }

    /// Every incident in full.
    pub fn incidents_page(&self, width: usize) -> String {
        let mut page = Page::of_screen(width);
        if self.verdict.incidents.is_empty() {
            page.paragraph("", self.calm());
        }
        for notice in self.notices() {
            page.paragraph("", notice);
        }
        for incident in self.incidents() {
            page.incident(&incident);
            page.evidence(&incident);
        }
        page.finish()
    }

    /// `None` if it has gone.
    pub fn page_of(&self, subject: &Subject, width: usize) -> Option<String> {
        match subject {
            Subject::Disk(disk) => self.device_page(*disk, width),
            Subject::Target(nqn) => self.target_page(nqn, width),
        }
    }

    /// The worst incident of a disk or subsystem in full, and a line for each other.
    fn write_incidents_of(&self, page: &mut Page, name: &str) {
        let mut own = self.incidents();
        own.retain(|each| each.incident.affected.iter().any(|affected| affected.device == name));
        if let Some(first) = own.first() {
            page.incident(first);
        }
        for other in own.iter().skip(1) {
            page.paragraph(&format!("#{} ", other.number), other.short_heading());
        }
    }

    fn target_page(&self, nqn: &str, width: usize) -> Option<String> {
        let subsystem = self.served().into_iter().find(|each| each.nqn == nqn)?;
        let mut page = Page::of_screen(width);
        introduce(&mut page, words::subsystem_title(&subsystem), words::subsystem_lines(&subsystem));
        self.write_incidents_of(&mut page, nqn);
        page.blocks(report::target(&subsystem, Layout { by_queue: true, all: true, ..Layout::default() }));
        Some(page.finish())
    }

    fn device_page(&self, disk: DiskId, width: usize) -> Option<String> {
        let report = self.recent.devices.iter().find(|each| each.id == disk)?;
        let device = &report.device;
        let mut page = Page::of_screen(width);
        introduce(&mut page, DiskName::from(&**device).full(), words::device_lines(report));
        self.write_incidents_of(&mut page, &device.name);
        page.gap();
        page.show(&words::latency_table(report).fit(width, &["p95", "p99.9"]));
        let mut pause = self.recent.pfc.clone();
        pause.retain(|row| row.interface.as_ref().is_some_and(|port| device.ports.contains(port)));
        page.blocks(pfc::brief(&pause, usize::MAX));
        page.blocks(report::queues(report, usize::MAX));
        page.blocks(report::tenants(report, usize::MAX));
        Some(page.finish())
    }
}

fn introduce(page: &mut Page, title: String, lines: Vec<String>) {
    page.heading(title);
    lines.into_iter().for_each(|line| page.paragraph("  ", line));
}

/// At most `height` lines, with a mark where more would follow.
fn wrapped(indent: &str, text: &str, width: usize, height: usize) -> Vec<String> {
    let mut page = Page::of_screen(width);
    page.paragraph(indent, text);
    let mut lines: Vec<String> = page.finish().lines().map(String::from).collect();
    if lines.len() > height {
        lines.truncate(height);
        if let Some(last) = lines.last_mut() {
            last.push('…');
        }
    }
    lines
}

/// The priorities that are paused or unknown, worst first.
fn pause_line(rows: &[PriorityReport]) -> Option<String> {
    let mut paused: Vec<_> = rows.iter().filter(|row| !pfc::is_quiet(row)).collect();
    paused.order_by_key(|row| std::cmp::Reverse(row.state.unwrap_or(PauseState::Unknown)));
    let parts = paused.iter().map(|row| {
        let port = or_dash(row.interface.as_ref());
        let share = row.paused_ratio.map(|ratio| format!(" {}", text::percent(ratio))).unwrap_or_default();
        format!(
            "{port} priority {} {} {}{share}",
            Priority::label(row.priority),
            row.direction,
            or_dash(row.state)
        )
    });
    (!paused.is_empty()).then(|| format!("Pause: {}", text::join(parts, "; ")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::testing::{incident, report_of, verdict_of};
    use nvmelag_core::model::Cause;

    #[test]
    fn an_incident_that_both_have_seen_is_told_once_in_the_daemons_words() {
        let ended = |cause, disks| IncidentReport { ongoing: false, ..incident(cause, disks) };
        let daemons = [ended(Cause::IoErrors, &[5]), incident(Cause::Fabric, &[1, 2])];
        let mut earlier = ended(Cause::HostQueueing, &[1]);
        earlier.end = earlier.start;
        let own = vec![earlier, incident(Cause::FabricOrTarget, &[2]), incident(Cause::Target, &[3])];
        let causes: Vec<Cause> = merge(&daemons, own).iter().map(|each| each.cause).collect();
        assert_eq!(causes, [Cause::Fabric, Cause::Target, Cause::HostQueueing]);
    }

    #[test]
    fn an_incident_keeps_the_daemons_id_after_its_end() {
        let ended =
            |id: &str| IncidentReport { id: id.into(), ongoing: false, ..incident(Cause::Fabric, &[1]) };
        assert_eq!(merge(&[ended("daemon")], vec![ended("own")]), [ended("daemon")]);
    }

    #[test]
    fn a_disk_whose_maximum_is_known_shows_its_share_of_that() {
        let recent = report_of(2, 1).with_utilization(&[(crate::view::testing::path_name(1), 0.75)].into());
        let table = Live::new(recent, Verdict::default(), DaemonNews::Absent).table(200);
        assert!(
            table[0].contains("of max") && !table[1].contains('%') && table[2].contains("75%"),
            "{table:#?}"
        );
    }

    #[test]
    fn a_hundred_incidents_keep_to_their_room_and_the_rest_is_counted() {
        let incidents = (0..100).map(|disk| incident(Cause::Target, &[disk % 24])).collect();
        let live = Live::new(report_of(24, 2), verdict_of(incidents), DaemonNews::Unreachable("no".into()));
        let banner = live.banner(80, 7);
        assert_eq!(
            banner[5..],
            ["After #5 come 95 incidents, ongoing: target ×95.", "The daemon's incidents are unknown: no."]
        );
        assert!(
            banner.iter().chain(&live.table(80)).all(|line| line.chars().count() <= 80),
            "{:#?}",
            live.table(80)
        );
    }

    #[test]
    fn chosen_disks_leave_out_the_daemons_incidents_on_others() {
        let all = vec![
            incident(Cause::Target, &[7]),
            incident(Cause::Fabric, &[1]),
            incident(Cause::PfcStorm, &[]),
        ];
        let mut news = DaemonNews::Incidents(all);
        news.narrow_to(&report_of(2, 1));
        let live = Live::new(report_of(2, 1), Verdict::default(), news);
        assert_eq!(verdict::tally(&live.verdict.incidents), "2 incidents, ongoing: fabric, pfc_storm");
    }
}
