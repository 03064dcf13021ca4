//! Metrics of requests: on disks, and in RDMA completion queues.

use std::collections::BTreeMap;

use strum::IntoEnumIterator;

use super::family::{Families, Labels, labels, or_empty};
use super::totals::{Latest, Totals};
use nvmelag_core::model::{Blindness, Histogram, IoCount, Latency, Merge, Polling, Sampled, Stage};

fn seen_stages(latency: &Latency) -> impl Iterator<Item = (Stage, &Histogram)> {
    latency.stages.iter().filter(|(_, histogram)| !histogram.is_empty())
}

pub fn add(out: &mut Families, totals: &Totals) {
    add_latency(out, totals);
    add_counts(out, totals);
    add_present(out, totals);
    add_identities(out, totals);
    add_rdma(out, totals);
}

fn add_latency(out: &mut Families, totals: &Totals) {
    let disks = || {
        totals.activity.devices.values().filter(|_| totals.is_tracing).map(|disk| (&disk.device.name, disk))
    };
    let ops =
        || disks().flat_map(|(name, disk)| disk.ops.iter().map(move |(op, latency)| (name, op, latency)));
    let queues = || {
        disks().flat_map(|(name, disk)| {
            disk.queues.iter().map(move |(queue, each)| (name, queue.0, &each.latency))
        })
    };
    out.histogram(
        "io_duration_seconds",
        "Total time of the requests that succeeded",
        ops().map(|(name, op, latency)| (labels!(device = name, op = op), &latency.total)),
    );
    out.histogram(
        "io_stage_duration_seconds",
        "Time in each stage; on a fabric, device is wire plus target",
        ops().flat_map(|(name, op, latency)| {
            seen_stages(latency)
                .map(move |(stage, times)| (labels!(device = name, op = op, stage = stage), times))
        }),
    );
    out.histogram(
        "io_wait_seconds",
        "Time from a bio's submission to its request's start; beside the total, not in it",
        disks().flat_map(|(name, disk)| {
            let seen = disk.waits.iter().filter(|(_, times)| !times.is_empty());
            seen.map(move |(op, times)| (labels!(device = name, op = op), times))
        }),
    );
    out.histogram(
        "io_wire_round_trip_seconds",
        "On RDMA, time until the far NIC acknowledged the command; a part of the device stage",
        disks()
            .filter(|(_, disk)| !disk.wire_round_trip.is_empty())
            .map(|(name, disk)| (labels!(device = name), &disk.wire_round_trip)),
    );
    out.histogram(
        "io_size_duration_seconds",
        "Total time by request size",
        disks().flat_map(|(name, disk)| {
            disk.sizes.iter().map(move |(size, times)| (labels!(device = name, size = size), times))
        }),
    );
    out.histogram(
        "io_failed_duration_seconds",
        "Total time of the requests that ended in an error or a failover",
        disks()
            .filter(|(_, disk)| !disk.failed.is_empty())
            .map(|(name, disk)| (labels!(device = name), &disk.failed)),
    );
    out.histogram(
        "queue_io_duration_seconds",
        "Total time per hardware queue; only with per_queue",
        queues().map(|(name, queue, latency)| (labels!(device = name, queue = queue), &latency.total)),
    );
    out.histogram(
        "queue_stage_duration_seconds",
        "Time in each stage per hardware queue; only with per_queue",
        queues().flat_map(|(name, queue, latency)| {
            seen_stages(latency)
                .map(move |(stage, times)| (labels!(device = name, queue = queue, stage = stage), times))
        }),
    );
    out.counter(
        "io_bytes",
        "Bytes of the requests that succeeded",
        ops().map(|(name, op, latency)| (labels!(device = name, op = op), latency.bytes)),
    );
}

fn add_counts(out: &mut Families, totals: &Totals) {
    let any = totals.is_tracing;
    let complete = totals.is_complete;
    let samples = totals.probes.as_ref().is_some_and(|probes| probes.sampled.contains(&Sampled::Stages));
    for what in IoCount::iter() {
        let (is_known, help) = match what {
            IoCount::Errors => (any, "Requests that ended in an error"),
            IoCount::Retries => (complete, "Failed NVMe commands that were sent again"),
            IoCount::Requeues => (complete, "Requests that the driver handed back for another reason"),
            IoCount::Failovers => (any, "Requests that were moved to another path"),
            IoCount::Unmeasured => (complete, "Requests that the tracer missed; no data was lost"),
            IoCount::Untimed => (
                any && (!complete || samples),
                "Requests for which the kernel kept no start time; only with detail auto or totals",
            ),
        };
        let disks = totals.activity.devices.values().filter(|_| is_known);
        out.counter(
            &format!("io_{what}"),
            help,
            disks.map(|disk| (labels!(device = disk.device.name), disk.count(what))),
        );
    }
    let statuses = totals.activity.devices.values().flat_map(|disk| {
        disk.statuses
            .iter()
            .map(|(status, &count)| (labels!(device = disk.device.name, status = status), count))
    });
    out.counter(
        "io_nvme_statuses",
        "NVMe commands that failed, by status, whether or not a retry then succeeded",
        statuses,
    );
    let blindness = Blindness::iter()
        .filter(|_| any)
        .map(|what| (labels!(kind = what), totals.activity.blindness.get(&what).copied().unwrap_or(0)));
    out.counter("trace_overflows", "Times that the tracer ran out of room or was skipped", blindness);
}

fn add_identities(out: &mut Families, totals: &Totals) {
    let present = || totals.present();
    let info = present().map(|(device, _)| {
        let labels = labels!(
            device = device.name,
            namespace_device = device.namespace,
            transport = device.transport,
            controller = device.controller.as_deref().unwrap_or_default(),
            address = device.address.as_deref().unwrap_or_default(),
            nqn = device.nqn.as_deref().unwrap_or_default(),
            interface = device.interface.as_deref().unwrap_or_default()
        );
        (labels, 1)
    });
    out.gauge("device_info", "What each traced disk is", info);
    let ports = present().flat_map(|(device, _)| {
        device.ports.iter().map(|port| (labels!(device = device.name, interface = port), 1))
    });
    out.gauge("device_port_info", "Joins a path to the pause counters of its ports", ports);
    let paths = present().filter(|(device, _)| device.transport.is_fabric()).map(|(device, _)| {
        let labels = labels!(
            device = device.name,
            cntlid = or_empty(device.cntlid),
            hostnqn = or_empty(device.hostnqn.as_ref()),
            priority = or_empty(device.priority)
        );
        (labels, 1)
    });
    out.gauge("path_info", "With device_info, joins a fabric path to its target's controller", paths);
    let models = present().filter_map(|(device, _)| {
        let firmware = or_empty(device.firmware.as_ref());
        Some((labels!(device = device.name, model = device.model.as_ref()?, firmware = firmware), 1))
    });
    out.gauge("device_model_info", "Each disk's model and firmware, where known", models);
    let members = present().filter_map(|(device, _)| {
        Some((labels!(device = device.name, member_of = device.member_of.as_ref()?), 1))
    });
    out.gauge("device_member_info", "The dm-multipath device of which a disk is a path", members);
}

fn add_present(out: &mut Families, totals: &Totals) {
    let present = || totals.present();
    let each = |is_known: bool, value: fn(&Latest) -> f64| {
        present()
            .filter(move |_| is_known)
            .map(move |(device, latest)| (labels!(device = device.name), value(latest)))
    };
    out.gauge(
        "device_usable",
        "0 while the controller is down or the ANA state allows no I/O",
        each(true, |latest| latest.is_usable.into()),
    );
    out.gauge(
        "io_oldest_inflight_seconds",
        "Age of the oldest request in flight",
        each(totals.is_complete, |latest| latest.oldest.seconds()),
    );
    let queues = present().filter(|_| totals.is_complete).flat_map(|(device, latest)| {
        latest
            .oldest_by_queue
            .iter()
            .map(|(queue, age)| (labels!(device = device.name, queue = queue.0), age.seconds()))
    });
    out.gauge(
        "queue_oldest_inflight_seconds",
        "The same per queue: while it is stalled, or with per_queue",
        queues,
    );
    out.gauge(
        "io_mean_depth",
        "Mean requests in flight over the last second, in all queues",
        each(totals.is_tracing, |latest| latest.mean_depth),
    );
    out.gauge(
        "io_busiest_queue_depth",
        "The same in the busiest queue",
        each(totals.is_tracing, |latest| latest.peak_queue_depth),
    );
    let capacity =
        present().filter_map(|(device, _)| Some((labels!(device = device.name), device.queue_capacity?)));
    out.gauge("io_queue_capacity", "Requests that one queue holds before senders wait for a tag", capacity);
}

fn add_rdma(out: &mut Families, totals: &Totals) {
    let mut pollings = Vec::new();
    // A NIC has a vector for each CPU, so a histogram for each would be as many as for queues.
    let mut wakeups: BTreeMap<Labels, Histogram> = BTreeMap::new();
    for (device, vectors) in &totals.activity.rdma {
        for (vector, contexts) in vectors {
            for (context, polling) in contexts {
                pollings.push((labels!(rdma_device = device, vector = vector.0, context = context), polling));
                let of_device = wakeups.entry(labels!(rdma_device = device, context = context)).or_default();
                of_device.merge_from(&polling.wakeup);
            }
        }
    }
    let wakeups =
        wakeups.iter().filter(|(_, times)| !times.is_empty()).map(|(labels, times)| (labels.clone(), times));
    out.histogram(
        "rdma_wakeup_seconds",
        "Host delay from an RDMA interrupt to the poll; not wire time",
        wakeups,
    );
    let each = |value: fn(&Polling) -> f64| {
        pollings.iter().map(move |(labels, polling)| (labels.clone(), value(polling)))
    };
    out.amount(
        "rdma_vector_wakeups",
        "Wake-ups of each completion vector",
        each(|polling| polling.wakeup.count() as f64),
    );
    out.amount(
        "rdma_vector_wakeup_seconds",
        "The sum of their delays",
        each(|polling| polling.wakeup.sum_seconds()),
    );
    out.amount("rdma_polls", "Polls of RDMA completion queues", each(|polling| polling.polls as f64));
    out.amount(
        "rdma_completions",
        "Completions that those polls returned",
        each(|polling| polling.completions as f64),
    );
}
