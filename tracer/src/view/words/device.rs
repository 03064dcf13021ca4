//! What a device is, how busy it was, and what went wrong on it.

use super::tenant::tenants_line;
use crate::view::names::first_few;
use crate::view::overview::DeviceRow;
use nvmelag_core::analysis::report::{DeviceReport, Report};
use nvmelag_core::model::{AnaState, Device, Nanos, Transport};
use nvmelag_core::text::{self, counted, grouped};

/// A request in flight is worth a word from this age on.
pub(super) const OLD_REQUEST: Nanos = Nanos::millis(100);
/// This many of a namespace's mount points are named.
const MOUNTS_NAMED: usize = 4;

/// The lines that introduce a device's tables.
pub fn device_lines(report: &DeviceReport) -> Vec<String> {
    let mut lines = vec![identity(&report.device), load(report), faults(report)];
    lines.retain(|line| !line.is_empty());
    lines.extend(tenants_line(report));
    lines
}

/// Names at most `limit` of the devices that did nothing. A path comes before its namespace here, which
/// may well have been busy on another.
pub fn idle_line(idle: &[DeviceRow], limit: usize) -> Option<String> {
    let names: Vec<String> = idle.iter().map(|each| each.name().path_first()).collect();
    (!names.is_empty()).then(|| format!("No I/O on {}.", first_few(&names, limit)))
}

/// Where each port's cable leads.
pub fn neighbour_lines(report: &Report) -> Vec<String> {
    report.ports.iter().map(|port| format!("{} is cabled to {}", port.interface, port.neighbour)).collect()
}

fn address(device: &Device) -> Option<String> {
    match (device.address_part("traddr"), device.address_part("trsvcid")) {
        (Some(host), Some(port)) => Some(format!("{host} port {port}")),
        (Some(host), None) => Some(host.to_owned()),
        (None, _) => device.address.clone(),
    }
}

fn identity(device: &Device) -> String {
    let mut parts = Vec::new();
    if !device.members.is_empty() {
        let own = device.volumes.iter().find(|volume| volume.name == device.name);
        parts.extend(own.and_then(|volume| volume.label.clone()));
        parts.push(format!("multipath over {}", device.members.join(", ")));
    }
    if let Some(head) = &device.member_of {
        parts.push(format!("a path of {head}"));
    }
    if let Some(controller) = &device.controller {
        parts.push(format!("controller {controller}"));
    }
    if let Some(address) = address(device) {
        parts.push(format!("{} {address}", device.transport));
    }
    if let Some(interface) = &device.interface {
        let ports = device.ports.join(", ");
        let is_own_port = ports.is_empty() || ports == *interface;
        parts.push(if is_own_port {
            format!("via {interface}")
        } else {
            format!("via {interface} ({ports})")
        });
    }
    parts.extend(device.fc_host.as_ref().map(|host| format!("via Fibre Channel {host}")));
    parts.extend(device.pcie_link.as_ref().map(|link| format!("PCIe link {}", link.current)));
    if let Some(state) = device.ana_state.filter(|&state| state != AnaState::Optimized) {
        parts.push(format!("ANA {state}"));
    }
    if let Some(priority) = device.priority {
        parts.push(format!("priority {priority}"));
    }
    match &device.nqn {
        Some(nqn) if device.transport != Transport::Pcie => parts.push(nqn.clone()),
        _ => parts.extend(device.model.clone()),
    }
    if device.mounts.len() > 1 {
        parts.push(format!("mounted on {}", first_few(&device.mounts, MOUNTS_NAMED)));
    }
    parts.join(", ")
}

fn load(report: &DeviceReport) -> String {
    let iops = grouped(report.iops.round() as u64);
    let rate = text::bytes(report.bytes_per_second as u64);
    let load = format!("{iops} IOPS, {rate}/s, mean depth {:.1}", report.mean_depth);
    let Some(capacity) = report.device.queue_capacity else { return load };
    let busiest = report.queues.iter().map(|queue| queue.mean_depth).fold(0.0, f64::max);
    format!("{load} (busiest queue {busiest:.1} of {capacity})")
}

fn faults(report: &DeviceReport) -> String {
    let counts = [
        (Some(report.errors), "error"),
        (report.retries, "retry"),
        (report.requeues, "requeue"),
        (Some(report.failovers), "failover"),
    ];
    let mut parts = Vec::new();
    for (count, noun) in counts {
        if let Some(count @ 1..) = count {
            parts.push(counted(count, noun));
        }
    }
    if let Some(count @ 1..) = report.unmeasured {
        parts.push(format!("{} unmeasured", grouped(count)));
    }
    for (status, &count) in &report.statuses {
        parts.push(format!("status {status} × {}", grouped(count)));
    }
    if let Some(age) = report.oldest_inflight_ns
        && age >= OLD_REQUEST
    {
        let fate = match report.oldest_inflight_acknowledged {
            Some(true) => ", which the target's NIC had acknowledged",
            Some(false) => ", which the target's NIC had not acknowledged",
            None => "",
        };
        parts.push(format!("oldest request in flight {age}{fate}"));
    }
    parts.join(", ")
}
