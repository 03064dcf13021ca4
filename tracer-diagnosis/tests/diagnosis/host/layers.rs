//! What lies above the disks: dm-crypt, and file systems.

use nvmelag_core::model::{FileSystem, Freeze, Interval, Nanos, Op};
use nvmelag_core::testing::add_volume;

use super::Host;

/// Adds them to an interval that has its disks.
pub fn fill(interval: &mut Interval, host: &Host) {
    if host.is_released {
        return;
    }
    interval.activity.calls.freezes = Some(Vec::new());
    for (number, volume) in host.volumes.iter().enumerate() {
        let path = &volume.paths[0];
        let disk = &path.device.namespace;
        if let Some(own) = volume.encryption {
            let reads = interval.activity.devices[&path.id].ops.get(&Op::Read).map(|reads| &reads.total);
            let (count, below) = reads.map_or((0, 0.0), |reads| (reads.count(), reads.sum_seconds()));
            let mean = Nanos::SECOND.times(own + below / count.max(1) as f64);
            add_volume(interval, &format!("dm-{number}"), "crypt", disk, (count, mean.0 / 1000));
        }
        if volume.frozen_threads > 0 {
            let file_system =
                FileSystem { device: disk.clone(), mount: Some("/srv".into()), below: vec![disk.clone()] };
            let freeze = Freeze { file_system, threads: volume.frozen_threads, cgroups: [].into() };
            interval.activity.calls.freezes.get_or_insert_default().push(freeze);
        }
    }
}
