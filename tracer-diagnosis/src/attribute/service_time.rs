//! The service time of a namespace that this host serves: whether its time went to its disks, to what lies above
//! them, or to the wire, over which the target fetches the data of a write within its service time.

use nvmelag_core::model::{Backing, Nanos, Op, SizeClass, Transport};

use super::against_baseline::{AgainstBaseline, Loss, time_beyond};
use crate::finding::{BackingLayer, Change, Evidence, SpdkLimit};
use crate::measure::{DiskTimes, Metric, Series};
use crate::params::attribute::{ALSO_SLOW, ON_DISK, TARGET_RISE};

fn share_on_disk(against: &AgainstBaseline, disk: &DiskTimes) -> f64 {
    let window = against.window;
    let (commands, requests) = (window.requests() as f64, disk.total.count() as f64);
    let lost = match against.losses.first() {
        Some(loss) if !loss.degraded.is_shifted => {
            time_beyond(&disk.total, loss.degraded.normal.p99) * (commands / requests.max(1.0)).max(1.0)
        }
        _ => {
            let change = against.metric(Metric::BackingTime);
            let has_risen = change.is_some_and(|change| {
                change.normal.is_some_and(|normal| change.value >= TARGET_RISE * normal)
            });
            against.increase(Metric::BackingTime) / 1e9
                * if has_risen { commands.max(requests) } else { commands }
        }
    };
    let of_lost_time = lost / against.lost_time().max(1e-9);
    let of_stall = disk.oldest.max(disk.total.slowest(1).unwrap_or_default()).share_of(window.longest());
    if against.is_stalled() { of_lost_time.max(of_stall) } else { of_lost_time }
}

/// Whether it is more than a disk or a partition. A link by id is taken for the disk, if there is only one.
fn has_layers(backing: &Backing) -> bool {
    let is_disk = |disk: &String| {
        backing.path.strip_prefix("/dev/").is_some_and(|name| {
            name.starts_with(disk.as_str())
                || name.starts_with("disk/") && !name.contains("/dm-") && !name.contains("/md-")
        })
    };
    !matches!(&backing.disks[..], [disk] if is_disk(disk))
}

/// Where the time went, if it is known what is behind the namespace.
pub fn backing_layer(against: &AgainstBaseline) -> Option<(BackingLayer, Evidence)> {
    let behind = against.window.behind.as_ref()?;
    let layer = match &behind.disk {
        None if let Some(spdk) = &against.window.spdk => {
            SpdkLimit::of(spdk, against.window.requests() as f64)
                .map_or(BackingLayer::Bdev, BackingLayer::Spdk)
        }
        None => BackingLayer::Unknown,
        Some(disk) if share_on_disk(against, disk) >= ON_DISK => BackingLayer::Disk(disk.device.clone()),
        Some(_) if has_layers(&behind.backing) => BackingLayer::AboveDisks,
        Some(_) => BackingLayer::NotDisks,
    };
    let mean = against.metric(Metric::BackingTime).filter(|_| !against.is_unfinished()).map(Change::in_nanos);
    Some((layer.clone(), Evidence::Backing { backing: behind.backing.clone(), layer, mean }))
}

/// Whether a write's data comes apart from its command.
pub fn is_fetched(series: Series) -> bool {
    series.op == Op::Write && series.size > SizeClass::UpTo4K
}

/// Whether all that was slow may have waited for its data.
pub fn may_be_fetching(against: &AgainstBaseline) -> bool {
    let window = against.window;
    // SPDK gives a write to its bdev only once it has the data.
    if window.spdk.is_some() {
        return false;
    }
    // A command that waits for its data is not listed as pending.
    if against.is_stalled() && window.oldest.is_some_and(|pending| pending.age >= window.longest().times(0.5))
    {
        return false;
    }
    let Some(worst) = against.losses.first() else {
        let slowest = window.series.iter().max_by_key(|(_, times)| times.slowest(1));
        return slowest.is_some_and(|(&series, _)| is_fetched(series));
    };
    // On TCP even a small write is several segments, and the loss of one makes a tail.
    let may_wait = |loss: &Loss| {
        let is_tail = !loss.degraded.is_shifted && !against.is_stalled();
        is_fetched(loss.series)
            || loss.series.op == Op::Write && is_tail && window.device.transport != Transport::Rdma
    };
    let each = |loss: &Loss| Nanos::SECOND.times(loss.seconds / loss.slow_requests.max(1.0));
    may_wait(worst)
        && against.losses.iter().all(|loss| may_wait(loss) || each(loss) < each(worst).times(ALSO_SLOW))
}

/// The share of `lost` seconds that the target on this host took longer, if there is one.
pub fn share_at_target(against: &AgainstBaseline, lost: f64) -> Option<(f64, Evidence)> {
    let change = against.metric(Metric::TargetTime).filter(|_| !against.is_unfinished())?;
    let mut commands = against.window.requests();
    if change.normal.is_some_and(|normal| change.value >= TARGET_RISE * normal) {
        commands = commands.max(against.window.target.count);
    }
    let share = against.increase(Metric::TargetTime) / 1e9 * commands as f64 / lost.max(1e-9);
    Some((share.min(1.0), Evidence::TargetTime(change.in_nanos())))
}
