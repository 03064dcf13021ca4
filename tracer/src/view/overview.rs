//! One line for each device, worst first.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::names::DiskName;
use super::page::or_dash;
use super::table::Table;
use super::words;
use nvmelag_core::analysis::report::{DeviceReport, IncidentReport, Report};
use nvmelag_core::model::{Cause, Nanos};
use nvmelag_core::order::OrderBy;
use nvmelag_core::text::grouped;

/// No healthy disk keeps a request for this long.
pub const STUCK: Nanos = Nanos::SECOND;

fn is_stuck(report: &DeviceReport) -> bool {
    report.oldest_inflight_ns.is_some_and(|age| age >= STUCK)
}

/// Whether its figures look bad with nothing to compare them with.
pub fn has_trouble(report: &DeviceReport) -> bool {
    report.errors > 0 || report.failovers > 0 || is_stuck(report)
}

/// A device's part in one incident.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Involvement {
    /// The incident's number, from 1.
    pub incident: usize,
    /// The device's place among those affected.
    place: usize,
    cause: Cause,
}

/// The incidents of each of `host`'s disks and targets, most important first.
pub fn involvements<'a>(host: &str, incidents: &'a [IncidentReport]) -> HashMap<&'a str, Vec<Involvement>> {
    let mut by_device: HashMap<&str, Vec<Involvement>> = HashMap::new();
    for (incident, number) in incidents.iter().zip(1..) {
        for (place, affected) in incident.affected.iter().enumerate() {
            if affected.host == host {
                let involvement = Involvement { incident: number, place, cause: incident.cause };
                by_device.entry(&affected.device).or_default().push(involvement);
            }
        }
    }
    by_device
}

/// `#2 fabric`, or with two more incidents `#2 fabric +2`.
pub fn incident_label(involvements: &[Involvement]) -> Option<String> {
    let (first, others) = involvements.split_first()?;
    let label = format!("#{} {}", first.incident, first.cause);
    Some(if others.is_empty() { label } else { format!("{label} +{}", others.len()) })
}

/// A device, and what the verdict says of it.
pub struct DeviceRow<'a> {
    pub report: &'a DeviceReport,
    pub involvements: Vec<Involvement>,
    is_judged: bool,
    place: Place,
}

/// Where a device stands among all.
#[derive(Clone, Copy)]
pub struct Place<R = Rank> {
    /// A dm-multipath device and its members all have that of the worst of them.
    pub rank: R,
    /// Whether it follows its dm-multipath device.
    pub is_member: bool,
}

impl<R> Place<R> {
    /// For the columns `device`, `path` and `mount`.
    pub fn cells(&self, name: DiskName) -> Vec<String> {
        let mut cells = name.cells();
        if self.is_member {
            cells[0].insert_str(0, "└ ");
        }
        cells
    }
}

/// The order of some disks, worst first and with members under their dm-multipath device. Each is given as
/// its name, what it is a member of and its rank, and comes back as its index.
pub fn arrange<R: Copy + Ord>(disks: &[(&str, Option<&str>, R)]) -> Vec<(usize, Place<R>)> {
    let indices: HashMap<&str, usize> = disks.iter().zip(0..).map(|(disk, index)| (disk.0, index)).collect();
    let head = |index: usize| disks[index].1.and_then(|head| indices.get(head).copied()).unwrap_or(index);
    let mut worst: Vec<R> = disks.iter().map(|disk| disk.2).collect();
    for (index, disk) in disks.iter().enumerate() {
        worst[head(index)] = disk.2.min(worst[head(index)]);
    }
    let mut order: Vec<_> = (0..disks.len())
        .map(|index| (index, Place { rank: worst[head(index)], is_member: head(index) != index }))
        .collect();
    order.order_by_key(|&(index, place)| (place.rank, head(index), place.is_member, disks[index].2));
    order
}

/// From worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    InIncident(Involvement),
    Troubled,
    /// By the power of two of the p99, so that like disks keep their order from one second to the next.
    Busy(Reverse<u32>),
    Idle,
}

impl Rank {
    /// `p99` is `None` for what did no I/O.
    pub fn new(involvements: &[Involvement], has_trouble: bool, p99: Option<Nanos>) -> Self {
        match (involvements.first(), p99) {
            (Some(&first), _) => Self::InIncident(first),
            _ if has_trouble => Self::Troubled,
            (None, Some(p99)) => Self::Busy(Reverse(p99.0.checked_ilog2().unwrap_or(0))),
            (None, None) => Self::Idle,
        }
    }

    fn of_device(report: &DeviceReport, involvements: &[Involvement]) -> Self {
        let p99 = report.latency.total.iter().chain(&report.wait).filter_map(|times| times.p99_ns).max();
        Self::new(involvements, has_trouble(report), (!report.is_idle()).then(|| p99.unwrap_or_default()))
    }
}

impl DeviceRow<'_> {
    pub fn name(&self) -> DiskName<'_> {
        DiskName::from(&*self.report.device)
    }

    pub fn is_troubled(&self) -> bool {
        !self.involvements.is_empty() || has_trouble(self.report)
    }

    /// It did no I/O, and is in no incident.
    pub fn is_idle(&self) -> bool {
        self.rank() == Rank::Idle
    }

    pub fn rank(&self) -> Rank {
        self.place.rank
    }

    /// For the columns `device`, `path` and `mount`.
    pub fn cells(&self) -> Vec<String> {
        self.place.cells(self.name())
    }

    /// The verdict, in a few words.
    pub fn label(&self) -> String {
        if let Some(label) = incident_label(&self.involvements) {
            return label;
        }
        let label = if is_stuck(self.report) {
            "stuck"
        } else if self.report.errors > 0 {
            "errors"
        } else if self.report.failovers > 0 {
            "failovers"
        } else if self.report.is_idle() {
            "no I/O"
        } else if self.is_judged {
            "no incident"
        } else {
            "not judged"
        };
        label.into()
    }
}

/// Every device of `report`, worst first. Those that rank alike stay in the order of their names.
pub fn worst_first<'a>(
    report: &'a Report,
    incidents: &[IncidentReport],
    not_judged: &[String],
) -> Vec<DeviceRow<'a>> {
    let involvements = involvements(&report.host, incidents);
    let not_judged: HashSet<&str> = not_judged.iter().map(String::as_str).collect();
    let of = |each: &DeviceReport| {
        let own = involvements.get(&*each.device.name).or_else(|| involvements.get(&*each.device.namespace));
        own.cloned().unwrap_or_default()
    };
    let ranked: Vec<_> = report
        .devices
        .iter()
        .map(|each| (&*each.device.name, each.device.member_of.as_deref(), Rank::of_device(each, &of(each))))
        .collect();
    let standings = arrange(&ranked).into_iter().map(|(index, place)| {
        let report = &report.devices[index];
        let is_judged = !not_judged.contains(&*report.device.name);
        DeviceRow { report, involvements: of(report), is_judged, place }
    });
    standings.collect()
}

/// Empty for none, so that a column of nothing but zeroes can be left out.
pub fn count_or_blank(count: u64) -> String {
    if count == 0 { String::new() } else { grouped(count) }
}

pub fn device_table(standings: &[DeviceRow]) -> Table {
    let waits = words::wait_cells(standings.iter().map(|each| each.report.wait.and_then(|wait| wait.p99_ns)));
    let rows = standings.iter().zip(waits).map(|(standing, wait)| {
        let report = standing.report;
        let total = report.latency.total;
        let mut row = standing.cells();
        row.extend([
            standing.label(),
            grouped(report.iops.round() as u64),
            or_dash(total.and_then(|total| total.p50_ns)),
            or_dash(total.and_then(|total| total.p99_ns)),
            or_dash(total.and_then(|total| total.max_ns)),
            wait,
            count_or_blank(report.errors),
        ]);
        row
    });
    let header = ["device", "path", "mount", "verdict", "IOPS", "p50", "p99", "max", "wait p99", "errors"];
    Table::new(4, header, rows).without_empty_columns()
}
