//! What has a baseline, and the parts of a window that disks and served namespaces both have.

use std::collections::BTreeMap;
use std::sync::Arc;

use nvmelag_core::model::{Activity, Counter, Device, DiskId, Interval, Merge, Nsid, PollContext, Transport};

use super::window::{DeviceWindow, PortLane};

/// What has a baseline and can be affected.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Disk(DiskId),
    /// By NQN, and by namespace where that is known.
    Target(String, Option<Nsid>),
}

/// A window with only what holds for the whole host.
pub fn blank(interval: &Interval, device: Arc<Device>) -> DeviceWindow {
    let mut counters = interval.activity.context.host.clone();
    // The host's count is of every connection. A controller's own takes its place.
    counters.remove(&Counter::TcpRetransmits);
    DeviceWindow {
        device,
        start: interval.start,
        end: interval.end(),
        length: interval.length,
        intervals: 1,
        counters,
        ..DeviceWindow::default()
    }
}

/// Adds what happened on the path's own ports and, where that is known, its own priority.
pub fn add_network(window: &mut DeviceWindow, all: &Activity) {
    let device = window.device.clone();
    for (port, name) in device.ports.iter().enumerate() {
        for (&lane, &pause) in all.pause.get(name).into_iter().flatten() {
            let is_another_priority = lane.priority.zip(device.priority).is_some_and(|(its, own)| its != own);
            let has_moved = pause.happened() || pause.packets.is_some_and(|packets| packets > 0);
            if has_moved && !is_another_priority {
                window.pause.insert(PortLane { port, lane }, pause);
                let jobs =
                    all.context.rdma_jobs.iter().filter(|job| pause.happened() && job.may_be_on(name, lane));
                window.jobs.extend(jobs.cloned());
            }
        }
    }
    // Retransmits that no controller is known to own are counted on the interface.
    let shared = device
        .interface
        .as_ref()
        .and_then(|name| all.context.interfaces.get(name)?.get(&Counter::TcpRetransmits));
    if let Some(&retransmits) = shared.filter(|_| device.transport == Transport::Tcp) {
        window.counters.entry(Counter::TcpRetransmits).or_insert(retransmits);
    }
    if device.transport == Transport::Tcp && !window.is_target {
        window.workers.clone_from(&all.context.tcp_workers);
    }
    if device.transport != Transport::Rdma {
        return;
    }
    let is_own = |name: &String| device.ports.contains(name) || device.interface.as_ref() == Some(name);
    for (name, port) in &all.context.rdma_ports {
        if !port.interface.as_ref().is_some_and(is_own) {
            continue;
        }
        window.counters.merge_from(&port.counters);
        let vectors = name.split('/').next().and_then(|rdma_device| all.rdma.get(rdma_device));
        for contexts in vectors.into_iter().flat_map(BTreeMap::values) {
            if let Some(polling) = contexts.get(&PollContext::Softirq) {
                let is_weighted = !polling.completion_wait.is_empty();
                window.wakeup.add(if is_weighted { &polling.completion_wait } else { &polling.wakeup });
            }
        }
    }
}
