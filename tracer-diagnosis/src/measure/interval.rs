//! Cuts an interval into a window for each disk, and for each namespace that this host serves.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use nvmelag_core::model::{
    Activity, Backing, Device, DeviceActivity, Histogram, Interval, Merge, Nanos, Nsid, Unusable,
};
use nvmelag_core::order::{IntoOrdered, OrderBy};

use super::backing::Disks;
use super::exports::Exports;
use super::links::add_links;
use super::series;
use super::series::{is_full, work};
use super::subject::blank;
use super::subject::{Subject, add_network};
use super::users::Users;
use super::window::{DeviceWindow, Times};

/// The work of one controller's namespaces.
#[derive(Default)]
struct ControllerWork<'a> {
    /// The busiest first.
    namespaces: Vec<(f64, &'a Arc<Device>)>,
    sum: f64,
    /// The depths of their busiest queues together, since they share the tags.
    depth: f64,
}

/// What several disks of one interval have in common, worked out once.
#[derive(Default)]
struct Shared<'a> {
    /// The namespaces that have a usable path.
    reachable: BTreeSet<&'a str>,
    controllers: BTreeMap<&'a str, ControllerWork<'a>>,
    /// Service times by NQN.
    served: BTreeMap<&'a str, Histogram>,
    /// For each dm-multipath device whose paths are traced, the age of the oldest request on those.
    members: BTreeMap<&'a str, Nanos>,
    /// By NQN and namespace.
    backings: BTreeMap<(&'a str, Nsid), &'a Arc<Backing>>,
}

fn work_of(activity: &DeviceActivity) -> f64 {
    activity.ops.iter().map(|(&op, latency)| work(op, latency.total.count(), latency.bytes as f64)).sum()
}

impl<'a> Shared<'a> {
    fn of(all: &'a Activity) -> Self {
        let mut shared = Self::default();
        for activity in all.devices.values() {
            if activity.unusable.is_none() && !activity.device.is_dm_multipath() {
                shared.reachable.insert(activity.device.head());
            }
            if let Some(head) = &activity.device.member_of {
                let oldest = shared.members.entry(head).or_default();
                *oldest = activity.oldest.map(|waiting| waiting.age).unwrap_or_default().max(*oldest);
            }
            if let Some(controller) = &activity.device.controller {
                let ControllerWork { namespaces, sum, depth } =
                    shared.controllers.entry(controller).or_default();
                let work = work_of(activity);
                namespaces.push((work, &activity.device));
                *sum += work;
                *depth += activity.peak_queue_depth;
            }
        }
        for ControllerWork { namespaces, .. } in shared.controllers.values_mut() {
            namespaces.order_by(|a, b| b.0.total_cmp(&a.0));
        }
        for target in all.targets.values() {
            shared.served.entry(&target.nqn).or_default().merge_from(&target.total());
            for (&nsid, served) in &target.namespaces {
                shared
                    .backings
                    .extend(served.backing.as_ref().map(|backing| ((&*target.nqn, nsid), backing)));
            }
        }
        shared
    }
}

/// Each request of a dm-multipath device is timed on one of its paths too, where more is known. So it keeps
/// only what they cannot show: errors, waits, and a stall for want of a path.
fn leave_to_members(window: &mut DeviceWindow, oldest_on_a_path: Nanos) {
    window.series.clear();
    window.failed = Histogram::default();
    window.full_intervals = 0;
    window.oldest = window.oldest.filter(|waiting| oldest_on_a_path < waiting.age.times(0.5));
}

fn of_disk(
    interval: &Interval,
    activity: &DeviceActivity,
    shared: &Shared,
    disks: &mut Disks,
) -> DeviceWindow {
    let device = &activity.device;
    let mut window = DeviceWindow {
        ops: activity.ops.clone(),
        series: series::split(activity),
        waits: activity.waits.clone(),
        round_trips: activity.wire_round_trip.clone(),
        users: Users::of_tenants(&activity.tenants),
        tags_in_use: activity.peak_queue_depth,
        failed: activity.failed.clone(),
        counts: activity.counts.clone(),
        statuses: activity.statuses.clone(),
        oldest: activity.oldest,
        is_pathless: !shared.reachable.contains(device.head()),
        peak_queue_depth: activity.peak_queue_depth,
        full_intervals: is_full(device, activity.peak_queue_depth).into(),
        ..blank(interval, device.clone())
    };
    if let Some(Unusable::Controller(state)) = &activity.unusable {
        window.controller_down = Some(state.clone());
    }
    if let Some(name) = &device.controller {
        if let Some(controller) = interval.activity.context.controllers.get(name) {
            window.counters.merge_from(&controller.counters);
            window.temperature_celsius = controller.temperature_celsius;
        }
        if let Some(ControllerWork { namespaces, sum, depth }) = shared.controllers.get(&**name) {
            let busiest = namespaces.iter().find(|(_, other)| other.name != device.name);
            window.busiest_neighbour = busiest.map(|&(_, other)| other.clone());
            window.tags_in_use = *depth;
            window.neighbour_work = (sum - work_of(activity)).max(0.0);
        }
    }
    if let Some(served) = device.nqn.as_deref().and_then(|nqn| shared.served.get(nqn)) {
        window.target = Times { count: served.count(), seconds: served.sum_seconds() };
    }
    if let Some(key) = device.nqn.as_deref().zip(device.nsid.map(Nsid)) {
        window.behind = shared.backings.get(&key).map(|backing| disks.behind(backing));
    }
    add_network(&mut window, &interval.activity);
    add_links(&mut window, &interval.activity.context);
    if device.is_dm_multipath() {
        match shared.members.get(&*device.name) {
            Some(&oldest) => leave_to_members(&mut window, oldest),
            None => window.is_pathless = false,
        }
    }
    window
}

/// A subsystem that this host both serves and uses is judged through its paths, which see more.
pub fn windows(interval: &Interval, exports: &mut Exports) -> BTreeMap<Subject, DeviceWindow> {
    let all = &interval.activity;
    let shared = Shared::of(all);
    let mut disks = Disks::of(all);
    let used = all.devices.values().filter_map(|activity| activity.device.nqn.as_deref()).into_set();
    let mut windows = exports.windows(interval, &used, &mut disks);
    for (&id, activity) in &all.devices {
        windows.insert(Subject::Disk(id), of_disk(interval, activity, &shared, &mut disks));
    }
    windows
}
