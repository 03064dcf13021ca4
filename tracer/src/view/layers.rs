//! What lies above the disks: volumes, what tenants waited for, and the layers that were not measured.

use std::cmp::Reverse;

use super::names::{cgroup_path, first_few};
use super::page::or_dash;
use super::table::{Table, cut_middle};
use nvmelag_core::analysis::report::{ApplicationReport, Shortage, VolumeReport};
use nvmelag_core::model::{Pressures, Volume, VolumeState};
use nvmelag_core::order::OrderBy;
use nvmelag_core::text::{self, grouped, percent};

pub const VOLUMES_TITLE: &str = "Volumes; own mean leaves out the layers below";
pub const APPLICATIONS_TITLE: &str = "Share of the time that each tenant waited";
/// A verdict names this many tenants or volumes.
const NAMED: usize = 3;
const NAME_WIDTH: usize = 48;
/// A tenant that waited for less of the time than this has no row.
const NOTABLE_WAIT: f64 = 0.05;

/// `None` if everything was measured.
pub fn not_measured_line(layers: &[String]) -> Option<String> {
    (!layers.is_empty()).then(|| format!("Not measured: {}.", layers.join("; ")))
}

fn shortage_line(each: &ApplicationReport) -> Option<String> {
    let share = |ratio: Option<f64>| percent(ratio.unwrap_or(0.0));
    let name = format!("Tenant {}", cut_middle(&each.name, NAME_WIDTH));
    let why = match each.short_of? {
        Shortage::Memory => {
            return Some(format!(
                "{name} was short of memory: it waited for memory {} of the time, which can also cause its I/O.",
                share(each.memory_wait_ratio)
            ));
        }
        Shortage::CpuLimit => "its cpu.max held it back",
        Shortage::Cpu => "other work or a parent's cpu.max held it back",
    };
    let (cpu, io) = (each.cpu_wait_ratio?, each.io_wait_ratio?);
    let lead = if io <= cpu / 3.0 { "for CPU, and not for storage" } else { "more for CPU than for storage" };
    Some(format!("{name} waited {lead} ({} and {} of the time): {why}.", percent(cpu), percent(io)))
}

/// A sentence for each tenant that something other than storage held back. Those that did I/O come first.
pub fn shortage_lines(applications: &[ApplicationReport]) -> Vec<String> {
    let mut all: Vec<_> = applications.iter().collect();
    all.order_by_key(|each| each.io_wait_ratio.is_none_or(|ratio| ratio == 0.0));
    let mut lines: Vec<String> = all.into_iter().filter_map(shortage_line).collect();
    if lines.len() > NAMED {
        let more = lines.split_off(NAMED).len() as u64;
        lines.push(format!("CPU or memory held back {}.", text::counted(more, "more tenant")));
    }
    lines
}

fn title(volume: &VolumeReport) -> String {
    Volume { name: volume.name.clone(), label: volume.label.clone() }.title()
}

/// A sentence about the volumes that lack a member or take no writes, which no all-clear may pass over.
pub fn unwell_line(volumes: &[VolumeReport], verb: &str) -> Option<String> {
    let unwell = volumes.iter().filter_map(|each| {
        let state =
            each.state.filter(|&state| state >= VolumeState::Degraded && state != VolumeState::Suspended)?;
        Some(format!("{} {verb} {}", title(each), state.phrase()))
    });
    let unwell: Vec<String> = unwell.collect();
    (!unwell.is_empty()).then(|| format!("Volume {}.", first_few(&unwell, NAMED)))
}

/// The volumes that did I/O or were not active, worst first, and how many there are.
pub fn volume_table(volumes: &[VolumeReport], limit: usize) -> Option<(Table, usize)> {
    let mut shown: Vec<_> =
        volumes.iter().filter(|each| each.count > 0 || each.state > Some(VolumeState::Active)).collect();
    shown.order_by_key(|each| Reverse((each.longest_wait_ns, each.state, each.own_mean_ns)));
    let rows = shown.iter().take(limit).map(|each| {
        vec![
            title(each),
            each.kind.clone().unwrap_or_default(),
            each.mounts.first().cloned().unwrap_or_default(),
            or_dash(each.state),
            grouped(each.count),
            or_dash(each.mean_ns),
            or_dash(each.own_mean_ns),
            each.longest_wait_ns.filter(|wait| wait.0 > 0).map(|wait| wait.to_string()).unwrap_or_default(),
        ]
    });
    let header = ["volume", "kind", "mount", "state", "count", "mean", "own mean", "stalled"];
    (!shown.is_empty()).then(|| (Table::new(4, header, rows).without_empty_columns(), shown.len()))
}

/// The tenants that waited, and how many there are. The host's row alone makes no table.
pub fn application_table(applications: &[ApplicationReport], limit: usize) -> Option<(Table, usize)> {
    let ratios = |each: &ApplicationReport| [each.io_wait_ratio, each.cpu_wait_ratio, each.memory_wait_ratio];
    let is_host = |each: &ApplicationReport| each.cgroup.as_str() == Pressures::HOST;
    let shown: Vec<_> = applications
        .iter()
        .filter(|each| ratios(each).iter().any(|&ratio| ratio >= Some(NOTABLE_WAIT)))
        .collect();
    let rows = shown.iter().take(limit).map(|each| {
        let name = if is_host(each) { "the whole host".into() } else { cut_middle(&each.name, NAME_WIDTH) };
        let path = if is_host(each) || name == each.cgroup.as_str() {
            String::new()
        } else {
            cgroup_path(&each.cgroup)
        };
        let limited = each.cpu_throttled_ratio.filter(|&ratio| ratio > 0.0).map(percent).unwrap_or_default();
        let waits = ratios(each).map(|ratio| or_dash(ratio.map(percent)));
        [name].into_iter().chain(waits).chain([limited, path]).collect()
    });
    let table = Table::new(1, ["tenant", "I/O", "CPU", "memory", "cpu.max"], rows).with_trailer("cgroup");
    shown.iter().any(|each| !is_host(each)).then(|| (table.without_empty_columns(), shown.len()))
}
