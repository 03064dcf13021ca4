//! The layers of which a verdict says nothing.

use crate::model::{Activity, Resource};

/// From the application down. It follows from what `activity` holds, so it is right for a recording of any age.
pub fn not_measured(activity: &Activity) -> Vec<String> {
    let are_calls_traced = activity.calls.is_whole();
    let has_pressure = activity.pressure.0.values().any(|each| each.waits.contains_key(&Resource::Io));
    let of_spdk = || activity.targets.values().filter(|target| target.spdk.is_some());
    let layers = [
        (are_calls_traced, "system calls"),
        (are_calls_traced, "file systems"),
        (has_pressure, "waits for CPU and memory (pressure)"),
        (activity.volumes.is_some(), "volumes (dm, LVM, md)"),
        (
            activity.each_volume().all(|volume| volume.state().is_some()),
            "thin pools and I/O that device-mapper holds",
        ),
        (
            of_spdk().all(|target| !target.total().has_only_means()),
            "SPDK's percentiles (see spdk.histograms)",
        ),
        (of_spdk().all(|target| target.knows_pending), "a single stuck command in SPDK"),
        (of_spdk().all(|target| target.known_errors().is_some()), "failed commands in SPDK"),
    ];
    layers.into_iter().filter(|(is_measured, _)| !is_measured).map(|(_, layer)| layer.to_owned()).collect()
}
