//! Metrics of what this host serves as an NVMe target.

use std::collections::BTreeSet;

use super::family::{Families, Labels, labels, or_empty};
use super::totals::Totals;
use nvmelag_core::model::Target;

fn controllers(totals: &Totals) -> impl Iterator<Item = (Labels, &Target)> {
    let sums = totals.targets.values().map(|controller| &controller.sum);
    sums.map(|target| (labels!(nqn = target.nqn, controller = target.controller), target))
}

pub fn add(out: &mut Families, totals: &Totals) {
    add_controllers(out, totals);
    add_namespaces(out, totals);
    add_identities(out, totals);
    add_spdk(out, totals);
}

fn add_spdk(out: &mut Families, totals: &Totals) {
    let all = || {
        controllers(totals).filter_map(|(_, target)| Some((labels!(nqn = target.nqn), target.spdk.as_ref()?)))
    };
    let timed = all().filter(|(_, spdk)| spdk.reactor_load().is_some());
    out.amount(
        "spdk_reactor_busy_seconds",
        "Time for which the busiest reactor of a subsystem's SPDK had work",
        timed.map(|(labels, spdk)| (labels, spdk.reactor_busy.seconds())),
    );
    let waits = all().filter_map(|(labels, spdk)| Some((labels, spdk.buffer_waits?)));
    out.counter("spdk_buffer_waits", "Times that a subsystem's SPDK found no buffer for a command", waits);
}

fn add_controllers(out: &mut Families, totals: &Totals) {
    let whole: Vec<_> = controllers(totals).map(|(labels, target)| (labels, target.total())).collect();
    out.histogram(
        "target_duration_seconds",
        "Service time at this host's NVMe target",
        whole.iter().map(|(labels, times)| (labels.clone(), times)),
    );
    let queues = controllers(totals)
        .filter(|(_, target)| totals.per_queue && target.spdk.is_none())
        .flat_map(|(labels, target)| {
            target
                .queues
                .iter()
                .map(move |(queue, times)| ([labels.clone(), labels!(queue = queue.0)].concat(), times))
        });
    out.histogram("target_queue_duration_seconds", "The same per queue; only with per_queue", queues);
    out.counter(
        "target_errors",
        "Commands that the target failed",
        controllers(totals).filter_map(|(labels, target)| Some((labels, target.known_errors()?))),
    );
    out.counter(
        "target_unmeasured",
        "Target commands that the tracer missed",
        controllers(totals).map(|(labels, target)| (labels, target.unmeasured)),
    );
    let ages = totals.targets.iter().filter_map(|((nqn, controller), each)| {
        Some((labels!(nqn = nqn, controller = controller), each.oldest?.seconds()))
    });
    out.gauge("target_oldest_inflight_seconds", "Age of the oldest command that is not answered yet", ages);
}

fn add_namespaces(out: &mut Families, totals: &Totals) {
    let mut ops = Vec::new();
    for (labels, target) in controllers(totals) {
        for (nsid, namespace) in &target.namespaces {
            for (op, latency) in &namespace.ops {
                ops.push(([labels.clone(), labels!(nsid = nsid.0, op = op)].concat(), latency));
            }
        }
    }
    out.histogram(
        "target_namespace_duration_seconds",
        "Service time by namespace and operation",
        ops.iter().map(|(labels, latency)| (labels.clone(), &latency.total)),
    );
    out.counter(
        "target_bytes",
        "Bytes of the commands that succeeded",
        ops.iter().map(|(labels, latency)| (labels.clone(), latency.bytes)),
    );
}

/// One empty value if there are none, so that what else is known is still given.
fn each_or_empty(values: &[String]) -> impl Iterator<Item = &str> {
    values.iter().map(String::as_str).chain(values.is_empty().then_some(""))
}

fn add_identities(out: &mut Families, totals: &Totals) {
    // Many controllers share these, and a series must be given once.
    let mut initiators = BTreeSet::new();
    let mut ports = BTreeSet::new();
    let mut backings = BTreeSet::new();
    for (labels, target) in controllers(totals) {
        for initiator in target.initiators() {
            if initiator.hostnqn.is_some() || initiator.host_address.is_some() {
                let who = labels!(
                    hostnqn = or_empty(initiator.hostnqn.as_ref()),
                    host_address = or_empty(initiator.host_address),
                    transport = or_empty(initiator.transport)
                );
                initiators.insert([labels.clone(), who].concat());
            }
            if let Some(address) = initiator.address {
                for port in each_or_empty(&initiator.ports) {
                    ports.insert(labels!(nqn = target.nqn, address = address.ip(), interface = port));
                }
            }
        }
        for (nsid, namespace) in &target.namespaces {
            let Some(backing) = &namespace.backing else { continue };
            for disk in each_or_empty(&backing.disks) {
                backings.insert(labels!(
                    nqn = target.nqn,
                    nsid = nsid.0,
                    backing_device = backing.path,
                    namespace_device = disk
                ));
            }
        }
    }
    out.gauge(
        "target_initiator_info",
        "Who has each controller of the target",
        initiators.into_iter().map(|labels| (labels, 1)),
    );
    out.gauge(
        "target_port_info",
        "This host's addresses and ports by which each subsystem is reached",
        ports.into_iter().map(|labels| (labels, 1)),
    );
    out.gauge(
        "target_backing_info",
        "What holds each served namespace, and each disk at the bottom of it",
        backings.into_iter().map(|labels| (labels, 1)),
    );
}
