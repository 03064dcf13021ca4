//! The rows of `top`'s overview: disks and served subsystems together, worst first.

use strum::IntoEnumIterator;

use crate::view::overview::{DeviceRow, Rank};
use crate::view::page::or_dash;
use crate::view::subsystems::Subsystem;
use crate::view::table::{Table, cut_middle};
use crate::view::words;
use nvmelag_core::analysis::report::DeviceReport;
use nvmelag_core::model::{DiskId, Nanos, Stage, Summary};
use nvmelag_core::text::{grouped, percent};

const COLUMNS: [&str; 14] = [
    "device",
    "path",
    "mount",
    "verdict",
    "most time in",
    "IOPS",
    "of max",
    "depth",
    "p50",
    "p99",
    "max",
    "wait p99",
    "oldest",
    "failed",
];
/// A narrow terminal does without these, in this order. A device's own page has them all.
const SPARE_COLUMNS: [&str; 7] = ["depth", "max", "p50", "failed", "most time in", "wait p99", "of max"];
/// An NQN takes at most the terminal's width over this.
const NQN_SHARE: usize = 3;

/// What a row is about.
#[derive(Clone, PartialEq)]
pub enum Subject {
    Disk(DiskId),
    /// By NQN.
    Target(String),
}

pub(super) enum Row<'a> {
    Disk(DeviceRow<'a>),
    Target(Subsystem<'a>),
}

/// The figures that a disk and a subsystem both have.
struct Figures {
    iops: f64,
    utilization: Option<f64>,
    depth: f64,
    total: Option<Summary>,
    oldest: Option<Nanos>,
    failed: u64,
}

/// Where most of a disk's time went: a stage, the wire's part of one, or the wait before them all.
fn most_time_in(report: &DeviceReport) -> Option<String> {
    let mean = |times: Option<Summary>| times.map(|times| times.mean_ns).unwrap_or_default();
    if mean(report.wait) > mean(report.latency.total) {
        return Some("wait".into());
    }
    let stages = &report.histograms.stages;
    let seen = Stage::iter().filter(|&stage| !stages[stage].is_empty());
    let stage = seen.max_by(|&a, &b| stages[a].sum_seconds().total_cmp(&stages[b].sum_seconds()))?;
    let is_wire =
        stage == Stage::Device && mean(report.wire_round_trip) > mean(report.latency.total).times(0.5);
    Some(if is_wire { "wire".into() } else { stage.short_label(report.device.transport) })
}

impl Row<'_> {
    pub fn subject(&self) -> Subject {
        match self {
            Self::Disk(standing) => Subject::Disk(standing.report.id),
            Self::Target(subsystem) => Subject::Target(subsystem.nqn.to_owned()),
        }
    }

    pub fn rank(&self) -> Rank {
        match self {
            Self::Disk(standing) => standing.rank(),
            Self::Target(subsystem) => subsystem.rank(),
        }
    }

    fn wait_p99(&self) -> Option<Nanos> {
        match self {
            Self::Disk(standing) => standing.report.wait.and_then(|wait| wait.p99_ns),
            Self::Target(_) => None,
        }
    }

    fn words(&self, width: usize) -> Vec<String> {
        match self {
            Self::Disk(standing) => {
                [standing.cells(), vec![standing.label(), or_dash(most_time_in(standing.report))]].concat()
            }
            Self::Target(subsystem) => {
                let name = cut_middle(subsystem.nqn, width / NQN_SHARE);
                vec![name, String::new(), "(target)".into(), subsystem.label(), "-".into()]
            }
        }
    }

    fn figures(&self) -> Figures {
        match self {
            Self::Disk(DeviceRow { report, .. }) => Figures {
                iops: report.iops,
                utilization: report.utilization,
                depth: report.mean_depth,
                total: report.latency.total,
                oldest: report.oldest_inflight_ns,
                failed: report.errors + report.failovers,
            },
            Self::Target(subsystem) => Figures {
                iops: subsystem.sum(|each| each.iops),
                utilization: None,
                depth: subsystem.sum(|each| each.mean_depth),
                total: subsystem.total,
                oldest: subsystem.oldest(),
                failed: subsystem.errors(),
            },
        }
    }
}

/// The header, and then a line for each row.
pub(super) fn lines(rows: &[Row], width: usize) -> Vec<String> {
    let mut spare = SPARE_COLUMNS.to_vec();
    if rows.iter().any(|row| row.figures().failed > 0) {
        spare.retain(|&column| column != "failed");
    }
    let waits = words::wait_cells(rows.iter().map(Row::wait_p99));
    let cells = rows.iter().zip(waits).map(|(row, wait)| {
        let Figures { iops, utilization, depth, total, oldest, failed } = row.figures();
        let mut cells = row.words(width);
        cells.extend([
            grouped(iops.round() as u64),
            utilization.map(percent).unwrap_or_default(),
            format!("{depth:.1}"),
            or_dash(total.and_then(|total| total.p50_ns)),
            or_dash(total.and_then(|total| total.p99_ns)),
            or_dash(total.and_then(|total| total.max_ns)),
            wait,
            or_dash(oldest.filter(|&age| age > Nanos::ZERO)),
            grouped(failed),
        ]);
        cells
    });
    Table::new(5, COLUMNS, cells).without_empty_columns().fit(width, &spare).lines()
}
