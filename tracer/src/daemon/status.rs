//! Gathers the daemon's present state.

use nvmelag_core::analysis::report::{PortReport, PriorityReport};
use nvmelag_core::guard::watchdog::Watchdog;
use nvmelag_core::model::Source;
use nvmelag_core::status::{DeviceStatus, Status, TargetStatus};
use nvmelag_linux::clock;
use nvmelag_linux::host::sysfs;

use super::Daemon;
use super::observations::Observed;
use crate::metrics::Totals;

fn devices(Observed { totals, utilization, .. }: &Observed) -> Vec<DeviceStatus> {
    let devices = totals.present().map(|(device, latest)| DeviceStatus {
        name: device.name.clone(),
        namespace: device.namespace.clone(),
        mounts: device.mounts.clone(),
        member_of: device.member_of.clone(),
        usable: latest.is_usable,
        iops: totals.is_tracing.then_some(latest.iops),
        p99_ns: latest.p99,
        wait_p99_ns: latest.wait_p99,
        oldest_inflight_ns: totals.is_complete.then_some(latest.oldest),
        utilization: utilization.get(&device.name).copied(),
    });
    devices.collect()
}

fn targets(totals: &Totals) -> Vec<TargetStatus> {
    let targets = totals.targets.values().map(|each| TargetStatus {
        nqn: each.sum.nqn.clone(),
        controller: each.sum.controller,
        hostnqn: each.sum.initiator.hostnqn.clone(),
        host_address: each.sum.initiator.host_address,
        implementation: each.sum.implementation(),
        iops: each.iops,
        mean_ns: each.mean,
        p99_ns: each.p99,
        oldest_inflight_ns: each.oldest,
    });
    targets.collect()
}

/// Whether the kernel's target is loaded. What it exports is not looked at, since that may be stalled.
fn has_target() -> bool {
    sysfs::text("/sys/module/nvmet/initstate").is_some()
}

pub(super) fn of(daemon: &Daemon) -> Status {
    let config = daemon.config.get();
    let listed = daemon.recordings.list(&config);
    let mut sources = daemon.sources();
    let recordings = listed.unwrap_or_else(|problem| {
        sources.insert(Source::Recorder, Some(problem));
        Vec::new()
    });
    // Drivers without BTF share one problem, which does not say whether this host has a target to miss.
    if matches!(sources.get(&Source::ModuleBtf), Some(Some(_))) && has_target() {
        sources.entry(Source::Target).or_insert(Some("it cannot be traced without its module's BTF".into()));
    }
    let watched = daemon.guard.with_watchdog(Watchdog::snapshot);
    let neighbours = daemon.observations.neighbours();
    let ports = watched
        .iter()
        .map(|port| PortReport { neighbour: neighbours.get(&port.interface).cloned(), ..port.into() });
    let tracing = daemon.observations.read(|observed| {
        observed.totals.probes.as_ref().map(|probes| (probes.detail, probes.sampled.clone()))
    });
    let (detail, sampled) = tracing.unzip();
    let earlier = daemon.archive.earlier_incidents(clock::now().time);
    Status {
        version: 1,
        nvmelag: env!("CARGO_PKG_VERSION").into(),
        host: config.host.clone(),
        uptime_seconds: (clock::moment() - daemon.started).seconds(),
        recorded_seconds: daemon.observations.recorded().span.seconds(),
        sources,
        detail,
        sampled: sampled.unwrap_or_default(),
        devices: daemon.observations.read(devices),
        untraced_drives: nvmelag_linux::spdk::untraced_drives(),
        volumes: daemon.observations.read(|observed| observed.totals.layers.latest_volumes.clone()),
        applications: daemon.observations.read(|observed| observed.totals.layers.applications()),
        not_measured: daemon.observations.read(|observed| observed.totals.layers.not_measured.clone()),
        targets: daemon.observations.read(|observed| targets(&observed.totals)),
        pfc: PriorityReport::of_snapshot(&watched),
        ports: ports.collect(),
        active: daemon.bus.active(),
        incidents: [daemon.observations.read(|observed| observed.incidents.clone()), earlier].concat(),
        objectives: daemon.observations.read(|observed| observed.objectives.clone()),
        degraded: daemon.observations.read(|observed| observed.totals.degraded.iter().cloned().collect()),
        quarantines: daemon.guard.quarantines.holding(),
        silences: super::silences::listed(daemon),
        accepted: daemon.observations.read(|observed| observed.accepted.clone()),
        history_since: daemon.archive.since(),
        recordings,
    }
}
