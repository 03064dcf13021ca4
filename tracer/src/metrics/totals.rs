//! Running totals since the daemon started, of the things that still exist.

use std::collections::BTreeMap;

use super::layers::LayerTotals;
use super::probes::ProbeFacts;
use super::tenants::TenantTotals;
use nvmelag_core::analysis::controllers;
use nvmelag_core::analysis::report::Degradations;
use nvmelag_core::model::{
    Activity, Device, DeviceActivity, DiskId, Histogram, Interval, Latency, Merge, Nanos, Op, Queue, Target,
};
use nvmelag_core::order::IntoOrdered;

/// A disk's counters stay for this long after it has gone, so that its last errors are scraped.
const DISK_LINGERS: Nanos = Nanos::secs(30);
/// A target controller, a tenant or a completion vector is known only by its activity.
pub(super) const IDLE_EXPIRES: Nanos = Nanos::secs(600);
/// Rates are taken over at least this long, so that they stay finite.
const SHORTEST_INTERVAL: Nanos = Nanos::millis(1);

/// What a disk looked like in the last interval.
#[derive(Clone, Default)]
pub struct Latest {
    pub oldest: Nanos,
    pub oldest_by_queue: BTreeMap<Queue, Nanos>,
    pub mean_depth: f64,
    pub peak_queue_depth: f64,
    pub iops: f64,
    pub p99: Option<Nanos>,
    pub wait_p99: Option<Nanos>,
    pub is_usable: bool,
}

impl Latest {
    /// A queue is listed once its oldest request has the age `listed_from`.
    fn of(disk: &DeviceActivity, length: Nanos, listed_from: Nanos) -> Self {
        let total = disk.total();
        let seconds = length.max(SHORTEST_INTERVAL).seconds();
        let ages = disk.queues.iter().map(|(&queue, each)| (queue, each.oldest.unwrap_or_default()));
        Self {
            oldest: disk.oldest.map(|waiting| waiting.age).unwrap_or_default(),
            oldest_by_queue: ages.filter(|&(_, age)| age >= listed_from).into_map(),
            mean_depth: total.sum_seconds() / seconds,
            peak_queue_depth: disk.peak_queue_depth,
            iops: total.count() as f64 / seconds,
            p99: total.quantile(0.99),
            wait_p99: disk.wait().quantile(0.99),
            is_usable: disk.unusable.is_none(),
        }
    }
}

/// One controller number of one of this host's subsystems. Its counters go on when another initiator gets it.
pub struct Controller {
    pub sum: Target,
    /// The rest are of the last interval.
    pub iops: f64,
    pub mean: Option<Nanos>,
    pub p99: Option<Nanos>,
    /// `None` if unanswered commands are not looked for.
    pub oldest: Option<Nanos>,
    seen: Nanos,
}

/// What the metrics of I/O and of the host are made from.
#[derive(Default)]
pub struct Totals {
    /// Without targets and tenants, which have totals of their own.
    pub activity: Activity,
    /// By NQN and number.
    pub targets: BTreeMap<(String, u16), Controller>,
    pub(super) tenants: TenantTotals,
    pub layers: LayerTotals,
    /// Of the disks that are present.
    pub latest: BTreeMap<DiskId, Latest>,
    /// What is degraded now.
    pub degraded: Degradations,
    /// Whether the probes are attached, and whether it is all of them.
    pub is_tracing: bool,
    pub is_complete: bool,
    pub probes: Option<ProbeFacts>,
    pub per_queue: bool,
    /// `metrics.cgroups`.
    pub cgroups: usize,
    /// The sum of the intervals' lengths, by which things expire.
    clock: Nanos,
    disks_seen: BTreeMap<DiskId, Nanos>,
    rdma_seen: BTreeMap<String, Nanos>,
}

impl Totals {
    /// `stall` is the age from which a queue's oldest request gets a series even without `per_queue`.
    pub fn add(&mut self, interval: &Interval, per_queue: bool, stall: Nanos) {
        self.per_queue = per_queue;
        self.clock = self.clock + interval.length;
        self.add_disks(interval, stall);
        let new = &interval.activity;
        self.add_targets(interval);
        self.degraded.observe(interval);
        self.degraded.forget_ended();
        self.layers.add(interval);
        self.tenants.add(&new.devices, interval.length, self.cgroups);
        self.activity.rdma.merge_from(&new.rdma);
        // A temperature that the interval lacks is no longer recent.
        self.activity.context.controllers.values_mut().for_each(|each| each.temperature_celsius = None);
        self.activity.context.merge_from(&new.context);
        self.activity.context.rdma_jobs.clear();
        self.activity.blindness.merge_from(&new.blindness);
        for name in new.rdma.keys() {
            self.rdma_seen.insert(name.clone(), self.clock);
        }
        self.expire(new);
    }

    /// The disks that are present, with their last interval.
    pub fn present(&self) -> impl Iterator<Item = (&Device, &Latest)> {
        self.latest.iter().filter_map(|(id, latest)| Some((&*self.activity.devices.get(id)?.device, latest)))
    }

    fn add_targets(&mut self, interval: &Interval) {
        // A controller that the interval does not list did nothing, and has nothing to answer.
        for controller in self.targets.values_mut() {
            controller.iops = 0.0;
            (controller.mean, controller.p99) = (None, None);
            controller.oldest = controller.oldest.and(controller.sum.knows_pending.then_some(Nanos::ZERO));
        }
        for target in interval.activity.targets.values() {
            let key = (target.nqn.clone(), target.controller);
            let controller = self.targets.entry(key).or_insert_with(|| Controller {
                sum: Target { nqn: target.nqn.clone(), controller: target.controller, ..Target::default() },
                iops: 0.0,
                mean: None,
                p99: None,
                oldest: None,
                seen: self.clock,
            });
            let total = target.total();
            // When SPDK's histograms are turned on, buckets can be given only by starting again.
            if !total.is_empty()
                && !total.has_only_means()
                && controller.sum.queues.values().any(Histogram::has_only_means)
            {
                controller.sum.queues.clear();
                controller
                    .sum
                    .namespaces
                    .values_mut()
                    .for_each(|served| served.all_ops = Histogram::default());
            }
            controllers::merge(&mut controller.sum, target);
            controller.mean = total.mean();
            controller.iops += target.count() as f64 / interval.length.max(SHORTEST_INTERVAL).seconds();
            controller.p99 = total.quantile(0.99);
            controller.oldest = controllers::oldest_age(target);
            controller.seen = self.clock;
        }
    }

    fn add_disks(&mut self, interval: &Interval, stall: Nanos) {
        let disks = &interval.activity.devices;
        // A name that is used again belongs to its newest disk, and so starts from zero.
        let owners: BTreeMap<&str, DiskId> =
            disks.iter().map(|(&id, disk)| (&*disk.device.name, id)).into_map();
        let owns_name = |id: DiskId, disk: &DeviceActivity| {
            owners.get(&*disk.device.name).is_none_or(|&owner| owner == id)
        };
        self.activity.devices.retain(|&id, total| owns_name(id, disks.get(&id).unwrap_or(total)));
        self.latest.clear();
        let listed_from = if self.per_queue { Nanos::ZERO } else { stall };
        for (&id, disk) in disks.iter().filter(|&(&id, disk)| owns_name(id, disk)) {
            let total = self.activity.devices.entry(id).or_insert_with(|| DeviceActivity {
                ops: [Op::Read, Op::Write].map(|op| (op, Latency::default())).into(),
                ..DeviceActivity::default()
            });
            total.merge_without_queues(disk);
            total.tenants.0.clear();
            if self.per_queue {
                total.queues.merge_from(&disk.queues);
            } else {
                total.queues.clear();
            }
            self.latest.insert(id, Latest::of(disk, interval.length, listed_from));
            self.disks_seen.insert(id, self.clock);
        }
    }

    fn expire(&mut self, new: &Activity) {
        let all = &mut self.activity;
        self.disks_seen.retain(|_, seen| self.clock - *seen < DISK_LINGERS);
        self.rdma_seen.retain(|_, seen| self.clock - *seen < IDLE_EXPIRES);
        all.devices.retain(|id, _| self.disks_seen.contains_key(id));
        self.tenants.keep_disks(&all.devices);
        self.targets.retain(|_, controller| self.clock - controller.seen < IDLE_EXPIRES);
        all.rdma.retain(|name, _| self.rdma_seen.contains_key(name));
        all.context.controllers.retain(|name, _| new.context.controllers.contains_key(name));
        // An interval in which the counters' reader was late has none of them, not even the CPU's.
        if !new.context.host.is_empty() {
            all.context.interfaces.retain(|name, _| new.context.interfaces.contains_key(name));
            all.context.rdma_ports.retain(|name, _| new.context.rdma_ports.contains_key(name));
        }
    }
}
