//! Sums intervals up into a report. A live trace and a recording take the same way through here.

mod applications;
mod calls;
mod degraded;
mod events;
mod incident;
mod incident_log;
mod not_measured;
mod notes;
mod pause;
mod shape;
mod target;
mod tenant;
mod timeline;
mod volumes;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nvmelag_common::slow::SLOWEST;
use strum::IntoEnumIterator;

pub use self::applications::{ApplicationReport, Shortage};
pub use self::calls::{CallSummaries, CallsReport, SlowCallReport};
pub use self::degraded::{DegradationReport, Degradations};
use self::events::EventList;
pub use self::events::ListedEvent;
pub use self::incident::{
    AffectedReport, CauseReport, CulpritKind, CulpritPart, CulpritReport, DaemonVerdict, EvidenceReport,
    Finding, IncidentReport, Verdict,
};
pub use self::incident_log::{IncidentLog, LogChanges, StoredIncident};
pub use self::not_measured::not_measured;
pub use self::pause::{PortReport, PriorityReport};
pub use self::shape::{CabledPort, DeviceReport, LatencyReport, Report};
use self::shape::{OpReport, Point, QueueReport, VectorReport};
pub use self::target::{NamespaceReport, TargetReport};
pub use self::tenant::{TenantReport, UsageReport};
pub use self::timeline::{Slice, SliceFigures, Timeline};
pub use self::volumes::{StateChanges, VolumeReport};
use super::controllers::{Controllers, TargetId};
use crate::model::{
    Activity, Blindness, Device, DeviceActivity, DiskId, Histogram, Interval, IoCount, Latency, Merge, Nanos,
    Op, Polling, Selection, Setup, SizeClass, SlowRequest, Target,
};
use crate::order::{IntoOrdered, OrderBy};
use crate::recording::Coverage;

/// The sums of the intervals so far, in bounded memory however many there are.
pub struct Builder {
    setup: Setup,
    selection: Selection,
    start: Option<Timestamp>,
    length: Nanos,
    totals: Activity,
    controllers: Controllers,
    timeline: Timeline,
    slowest: Vec<SlowRequest>,
    events: EventList,
    degraded: Degradations,
    state_changes: StateChanges,
    /// The namespaces that at some time had no usable path.
    pathless: BTreeSet<String>,
}

impl Builder {
    pub fn new(setup: Setup) -> Self {
        Self {
            setup,
            selection: Selection::default(),
            start: None,
            length: Nanos::ZERO,
            totals: Activity::default(),
            controllers: Controllers::default(),
            timeline: Timeline::default(),
            slowest: Vec::new(),
            events: EventList::default(),
            degraded: Degradations::default(),
            state_changes: StateChanges::default(),
            pathless: BTreeSet::new(),
        }
    }

    /// Sums up only what `selection` chooses.
    pub fn selecting(self, selection: Selection) -> Self {
        Self { selection, ..self }
    }

    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// The time that was observed, without any gaps.
    pub fn length(&self) -> Nanos {
        self.length
    }

    pub fn totals(&self) -> &Activity {
        &self.totals
    }

    /// Takes the next interval.
    pub fn add(&mut self, interval: &Interval) {
        self.pathless.extend(notes::without_a_path(&interval.activity).map(String::from));
        if self.selection.is_everything() {
            self.sum_up(interval);
        } else {
            self.selection.learn(&interval.activity);
            let mut narrowed = interval.clone();
            self.selection.narrow_disks(&mut narrowed);
            self.sum_up(&narrowed);
        }
    }

    /// Takes an interval that is not shown. It may still tell what the selection names.
    pub fn pass_over(&mut self, interval: &Interval) {
        self.selection.learn(&interval.activity);
    }

    /// The sums of the target's controllers that are shown.
    pub fn served(&self) -> impl Iterator<Item = (TargetId, &Target)> {
        self.controllers.iter().filter(|(_, target)| self.selection.shows(target))
    }

    fn sum_up(&mut self, interval: &Interval) {
        self.totals.merge_from(&interval.activity);
        let targets = interval.activity.targets.values();
        let targets: Vec<_> = targets.map(|target| (self.controllers.add(target), target)).collect();
        // An interval of no length only carries queues that a recording held back.
        if interval.length == Nanos::ZERO {
            return;
        }
        self.start.get_or_insert(interval.start);
        self.length.merge_from(&interval.length);
        self.timeline.add(interval, &targets);
        self.slowest.extend(interval.slowest.iter().cloned());
        self.slowest.order_by_key(|request| Reverse(request.total_ns));
        self.slowest.truncate(SLOWEST);
        self.events.extend(&interval.events);
        self.degraded.observe(interval);
        self.state_changes.add(interval);
    }

    /// The figures so far, with what diagnosis made of them.
    pub fn report(&self, verdict: Verdict) -> Report {
        let totals = &self.totals;
        let mut devices: Vec<DeviceReport> =
            totals.devices.iter().map(|(&id, activity)| self.device(id, activity)).collect();
        devices.order_by_key(|report| listing_order(&report.device));
        let events = self.events.kept();
        Report {
            version: 1,
            host: self.setup.host.clone(),
            kernel: self.setup.kernel.clone(),
            start: self.start.unwrap_or_default(),
            duration_seconds: self.length.seconds(),
            detail: self.setup.detail(),
            sampled: self.setup.sampled.clone(),
            clock_error_ns: self.setup.clock_error,
            coverage: Coverage::default(),
            devices,
            volumes: VolumeReport::all(totals, &self.state_changes),
            applications: calls::with_calls(
                ApplicationReport::all(&totals.pressure, self.length),
                &totals.calls,
            ),
            targets: self.targets(),
            rdma: vectors(totals),
            pfc: PriorityReport::of_ports(&totals.pause),
            ports: self.ports(),
            slowest: self.slowest.clone(),
            calls: CallsReport::of(&totals.calls),
            slow_calls: SlowCallReport::list(&totals.calls, &self.setup.host, &verdict.incidents),
            verdict,
            degraded: self.degraded.iter().cloned().collect(),
            not_measured: not_measured(totals),
            context: totals.context.clone(),
            listed_events: events.iter().cloned().map(ListedEvent::Known).collect(),
            events,
            blind_spots: Blindness::iter()
                .map(|what| (what, totals.blindness.get(&what).copied().unwrap_or(0)))
                .into_map(),
            notes: self.notes(),
            slices: self.timeline.slices.clone(),
        }
    }

    /// What rates are taken over. It is never zero.
    fn seconds(&self) -> f64 {
        self.length.seconds().max(1e-9)
    }

    fn targets(&self) -> Vec<TargetReport> {
        let report = |(id, target)| TargetReport::new(id, target, self.seconds(), &self.timeline.slices);
        let mut targets: Vec<TargetReport> = self.served().map(report).collect();
        targets.order_by(|a, b| (&a.nqn, a.controller).cmp(&(&b.nqn, b.controller)));
        targets
    }

    fn ports(&self) -> Vec<CabledPort> {
        let neighbours = self.setup.neighbours.clone().into_iter();
        neighbours.map(|(interface, neighbour)| CabledPort { interface, neighbour }).collect()
    }

    fn device(&self, id: DiskId, activity: &DeviceActivity) -> DeviceReport {
        let all = activity.latency();
        let per_second = |amount: f64| amount / self.seconds();
        let is_full = !self.setup.totals_only;
        let queues = activity.queues.iter().map(|(&queue, each)| QueueReport {
            queue,
            latency: (&each.latency).into(),
            mean_depth: per_second(each.latency.total.sum_seconds()),
            oldest_inflight_ns: is_full.then(|| each.oldest.unwrap_or_default()),
        });
        let points = self
            .timeline
            .slices
            .iter()
            .filter_map(|slice| Some(Point::new(slice.start, &slice.disks.get(&id)?.total)));
        let of_op = |op| OpReport {
            latency: activity.ops.get(&op).unwrap_or(&Latency::default()).into(),
            wait: activity.waits.get(&op).and_then(Histogram::summary),
        };
        DeviceReport {
            device: activity.device.clone(),
            latency: (&all).into(),
            wait: activity.wait().summary(),
            wire_round_trip: activity.wire_round_trip.summary(),
            errors: activity.count(IoCount::Errors),
            retries: is_full.then(|| activity.count(IoCount::Retries)),
            requeues: is_full.then(|| activity.count(IoCount::Requeues)),
            failovers: activity.count(IoCount::Failovers),
            failed: activity.failed.summary(),
            unmeasured: is_full.then(|| activity.count(IoCount::Unmeasured)),
            oldest_inflight_ns: is_full
                .then(|| activity.oldest.map(|waiting| waiting.age).unwrap_or_default()),
            oldest_inflight_acknowledged: activity.oldest.and_then(|waiting| waiting.acknowledged),
            iops: per_second(all.total.count() as f64),
            bytes_per_second: per_second(all.bytes as f64),
            mean_depth: per_second(all.total.sum_seconds() + activity.failed.sum_seconds()),
            utilization: None,
            statuses: activity.statuses.clone(),
            ops: Op::iter().map(|op| (op, of_op(op))).into_map(),
            sizes: SizeClass::iter()
                .map(|size| (size, activity.sizes.get(&size).and_then(Histogram::summary)))
                .into_map(),
            queues: queues.collect(),
            cgroups: TenantReport::of_disk(activity),
            timeline: points.collect(),
            id,
            histograms: all,
            sampled: self.setup.sampled.clone(),
        }
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = notes::of(&self.setup, &self.totals, &self.pathless);
        notes.extend(calls::notes(&self.totals.calls));
        notes.extend(self.events.note());
        notes
    }
}

impl Report {
    /// Adds the share of its learned maximum that each disk delivered, by its name.
    pub fn with_utilization(mut self, shares: &BTreeMap<String, f64>) -> Self {
        for report in &mut self.devices {
            report.utilization = shares.get(&report.device.name).copied();
        }
        self
    }

    /// Adds what the recording that it was made from lacked, or held unknown.
    pub fn with_coverage(mut self, coverage: Coverage) -> Self {
        self.notes.splice(0..0, coverage.notes());
        if !coverage.unknown_events.is_empty() {
            self.listed_events.extend(coverage.unknown_events.iter().cloned().map(ListedEvent::Unknown));
            self.listed_events.order_by_key(ListedEvent::time);
        }
        self.coverage = coverage;
        self
    }
}

/// Sorts by kind of disk, then namespace, then path. A shorter name comes first: nvme2n1, then nvme10n1.
fn listing_order(device: &Device) -> impl Ord + use<> {
    let Device { name, namespace, .. } = device;
    let kind: String = namespace.chars().take_while(|letter| !letter.is_numeric()).collect();
    (kind, namespace.len(), namespace.clone(), name.len(), name.clone())
}

fn vectors(totals: &Activity) -> Vec<VectorReport> {
    let mut reports = Vec::new();
    for (device, vectors) in &totals.rdma {
        for (&vector, contexts) in vectors {
            let mut all = Polling::default();
            for polling in contexts.values() {
                all.merge_from(polling);
            }
            let contexts = contexts.iter().map(|(&context, polling)| (context, polling.into())).into_map();
            reports.push(VectorReport { device: device.clone(), vector, all: (&all).into(), contexts });
        }
    }
    reports
}
