//! What this host served as a target, a subsystem at a time and worst first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use super::overview::{self, DeviceRow, Involvement, Rank, STUCK};
use super::page::or_dash;
use super::table::Table;
use nvmelag_core::analysis::report::{IncidentReport, Report, TargetReport};
use nvmelag_core::model::{Histogram, Implementation, Merge, Nanos, Summary};
use nvmelag_core::order::OrderBy;
use nvmelag_core::text::{counted, grouped};

/// The controllers of one NQN together, and what the verdict says of them.
pub struct Subsystem<'a> {
    pub nqn: &'a str,
    /// Worst first.
    pub controllers: Vec<&'a TargetReport>,
    pub histogram: Histogram,
    pub total: Option<Summary>,
    pub involvements: Vec<Involvement>,
    is_judged: bool,
    /// This host is also an initiator of it, so its paths have the verdict.
    pub is_used_here: bool,
}

impl Subsystem<'_> {
    pub fn sum(&self, figure: impl Fn(&TargetReport) -> f64) -> f64 {
        self.controllers.iter().fold(0.0, |sum, each| sum + figure(each))
    }

    pub fn errors(&self) -> u64 {
        self.controllers.iter().fold(0, |sum, each| sum.saturating_add(each.served.errors.unwrap_or(0)))
    }

    pub fn unmeasured(&self) -> u64 {
        self.controllers.iter().fold(0, |sum, each| sum.saturating_add(each.unmeasured))
    }

    /// `None` if unanswered commands were not looked for.
    pub fn oldest(&self) -> Option<Nanos> {
        self.controllers.iter().filter_map(|each| each.oldest_inflight_ns).max()
    }

    pub fn is_stuck(&self) -> bool {
        self.oldest().is_some_and(|age| age >= STUCK)
    }

    /// Whether its figures look bad with nothing to compare them with.
    fn has_trouble(&self) -> bool {
        self.errors() > 0 || self.is_stuck()
    }

    pub fn is_troubled(&self) -> bool {
        !self.involvements.is_empty() || self.has_trouble()
    }

    pub fn is_idle(&self) -> bool {
        self.controllers.iter().all(|each| each.is_idle())
    }

    pub fn rank(&self) -> Rank {
        let p99 = self.total.map(|total| total.p99_ns.unwrap_or(total.mean_ns)).unwrap_or_default();
        Rank::new(&self.involvements, self.has_trouble(), (!self.is_idle()).then_some(p99))
    }

    /// The verdict, in a few words.
    pub fn label(&self) -> String {
        if let Some(label) = overview::incident_label(&self.involvements) {
            return label;
        }
        let label = if self.is_stuck() {
            "stuck"
        } else if self.errors() > 0 {
            "errors"
        } else if self.is_idle() {
            "no I/O"
        } else if self.is_used_here {
            "see its paths"
        } else if self.is_judged {
            "no incident"
        } else {
            "not judged"
        };
        label.into()
    }

    /// The address of its one initiator, or how many there were.
    fn initiators(&self) -> String {
        let initiators = self
            .controllers
            .iter()
            .flat_map(|each| each.initiators.as_deref().unwrap_or(std::slice::from_ref(&each.initiator)));
        let distinct: HashSet<_> = initiators.map(|each| (each.host_address, &each.hostnqn)).collect();
        match Vec::from_iter(distinct)[..] {
            [] | [(None, None)] => String::new(),
            [(Some(address), _)] => address.to_string(),
            ref all => counted(all.len() as u64, "initiator"),
        }
    }
}

/// Stuck first, then failing, and then by the time that their commands took.
fn badness(controller: &TargetReport) -> impl Ord + use<> {
    let stuck = controller.oldest_inflight_ns.filter(|&age| age >= STUCK);
    let depth_in_thousandths = (controller.mean_depth * 1000.0) as u64;
    (stuck, controller.served.errors, depth_in_thousandths)
}

/// Every subsystem of `report`, worst first. Those that rank alike stay in the order of their NQNs.
pub fn worst_first<'a>(
    report: &'a Report,
    incidents: &[IncidentReport],
    not_judged: &[String],
) -> Vec<Subsystem<'a>> {
    let involvements = overview::involvements(&report.host, incidents);
    let not_judged: HashSet<&str> = not_judged.iter().map(String::as_str).collect();
    let used: HashSet<&str> = report.devices.iter().filter_map(|each| each.device.nqn.as_deref()).collect();
    let mut by_nqn = BTreeMap::<&str, Vec<&TargetReport>>::new();
    for controller in &report.targets {
        by_nqn.entry(&controller.nqn).or_default().push(controller);
    }
    let mut subsystems = Vec::new();
    for (nqn, mut controllers) in by_nqn {
        controllers.order_by_key(|controller| Reverse(badness(controller)));
        let histogram = Histogram::merged(controllers.iter().map(|controller| &controller.histogram));
        subsystems.push(Subsystem {
            nqn,
            controllers,
            total: histogram.summary(),
            histogram,
            involvements: involvements.get(nqn).cloned().unwrap_or_default(),
            is_judged: !not_judged.contains(nqn),
            is_used_here: used.contains(nqn),
        });
    }
    subsystems.order_by_key(Subsystem::rank);
    subsystems
}

/// The same, by the report's own verdict.
pub fn of_report(report: &Report) -> Vec<Subsystem<'_>> {
    worst_first(report, &report.verdict.incidents, &report.verdict.not_judged)
}

/// Whether the worst of all is a subsystem, which is then told before the disks.
pub fn come_first(subsystems: &[Subsystem], disks: &[DeviceRow]) -> bool {
    match (subsystems.first(), disks.first()) {
        (Some(served), Some(disk)) => !served.is_used_here && served.rank() <= disk.rank(),
        _ => false,
    }
}

/// The mean is shown only in the place of percentiles that are unknown.
pub fn lone_mean(mean: Option<Nanos>, percentile: Option<Nanos>) -> String {
    mean.filter(|_| percentile.is_none()).map(|mean| mean.to_string()).unwrap_or_default()
}

/// SPDK's figures are of all its controllers together.
pub fn controller_cell(implementation: Implementation, controller: u16) -> String {
    if implementation == Implementation::Spdk { "all".into() } else { controller.to_string() }
}

/// A line for each.
pub fn table(subsystems: &[Subsystem]) -> Table {
    let rows = subsystems.iter().map(|subsystem| {
        let total = subsystem.total;
        vec![
            subsystem.nqn.to_owned(),
            subsystem.initiators(),
            subsystem.label(),
            grouped(subsystem.sum(|each| each.iops).round() as u64),
            lone_mean(total.map(|total| total.mean_ns), total.and_then(|total| total.p50_ns)),
            or_dash(total.and_then(|total| total.p50_ns)),
            or_dash(total.and_then(|total| total.p99_ns)),
            or_dash(total.and_then(|total| total.max_ns)),
            overview::count_or_blank(subsystem.errors()),
        ]
    });
    let header = ["target", "serving", "verdict", "IOPS", "mean", "p50", "p99", "max", "errors"];
    Table::new(3, header, rows).without_empty_columns()
}
