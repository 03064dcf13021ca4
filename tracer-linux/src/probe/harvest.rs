//! Turns what the probes gathered into an [`Activity`]. No I/O.

use std::sync::Arc;

use enum_map::EnumMap;
use nvmelag_common::count::{Count, LOCAL_DISCONNECT};
use nvmelag_common::row::{Kind, TOTAL_COLUMN, polling};
use nvmelag_common::slow::{self, Slow};
use nvmelag_common::stage::ABSENT;
use strum::IntoEnumIterator;

use super::modules::TargetRows;
use super::rows::Drained;
use nvmelag_core::model::{
    Activity, Blindness, Cgroup, Device, DeviceActivity, DiskId, Histogram, IoCount, Latency, Merge, Moment,
    Nanos, Now, NvmeStatus, Op, Outcome, PollContext, Queue, SizeClass, SlowRequest, Stage, Tally, Vector,
};

/// `enum rdma_cm_event_type`, whose order is part of the kernel's user interface.
const CONNECTION_EVENTS: [&str; 16] = [
    "addr_resolved",
    "addr_error",
    "route_resolved",
    "route_error",
    "connect_request",
    "connect_response",
    "connect_error",
    "unreachable",
    "rejected",
    "established",
    "disconnected",
    "device_removal",
    "multicast_join",
    "multicast_error",
    "addr_change",
    "timewait_exit",
];

pub(super) fn op(kind: Kind) -> Op {
    match kind {
        Kind::Read => Op::Read,
        Kind::Write => Op::Write,
        Kind::Flush => Op::Flush,
        Kind::Discard => Op::Discard,
        _ => Op::Other,
    }
}

/// One drain. A disk is known only by the name in its rows, if it has any.
#[derive(Default)]
pub struct Harvest {
    pub activity: Activity,
    pub targets: TargetRows,
    pub poll_contexts: [Option<PollContext>; 4],
    /// The requests whose start time in the kernel was far too early.
    pub stale_starts: Tally<(DiskId, Op)>,
    /// By the name of the controller.
    pub admin_commands: Tally<String>,
}

impl Harvest {
    fn disk(&mut self, subject: u32, name: &str) -> &mut DeviceActivity {
        let new = || DeviceActivity::of(Arc::new(Device::named(name)));
        self.activity.devices.entry(DiskId(subject)).or_insert_with(new)
    }

    pub fn add_row(&mut self, row: Drained) {
        if matches!(row.key.kind(), Kind::Target | Kind::Served) {
            return self.targets.add_row(&row);
        }
        if row.columns.iter().all(Histogram::is_empty) && row.bytes == 0 {
            return;
        }
        match row.key.kind() {
            Kind::Rdma => self.add_vector(&row),
            Kind::Failed => self.disk(row.key.subject(), row.label).failed.merge_from(&row.columns[0]),
            Kind::Wire => {
                let round_trips = &mut self.disk(row.key.subject(), row.label).wire_round_trip;
                for column in &row.columns {
                    round_trips.merge_from(column);
                }
            }
            kind => self.add_requests(op(kind), row),
        }
    }

    fn add_requests(&mut self, op: Op, mut row: Drained) {
        let disk = self.disk(row.key.subject(), row.label);
        let stages = EnumMap::from_fn(|stage: Stage| std::mem::take(&mut row.columns[stage as usize]));
        let mut latency = Latency { bytes: row.bytes, stages, ..Latency::default() };
        disk.ops.entry(op).or_default().merge_from(&latency);
        for (size, totals) in SizeClass::iter().zip(row.columns.into_iter().skip(TOTAL_COLUMN)) {
            if totals.is_empty() {
                continue;
            }
            disk.sizes_by_op.entry(op).or_default().entry(size).or_default().merge_from(&totals);
            if latency.total.is_empty() {
                latency.total = totals;
            } else {
                latency.total.merge_from(&totals);
            }
        }
        let queue = &mut disk.queues.entry(Queue(row.key.queue())).or_default().latency;
        if queue.total.is_empty() && queue.bytes == 0 && queue.stages.values().all(Histogram::is_empty) {
            *queue = latency;
        } else {
            queue.merge_from(&latency);
        }
    }

    /// Call this after the rows. Adds up each disk's totals by operation and by size.
    pub fn add_up_totals(&mut self) {
        for disk in self.activity.devices.values_mut() {
            for (&op, sizes) in &disk.sizes_by_op {
                for (&size, totals) in sizes {
                    disk.ops.entry(op).or_default().total.merge_from(totals);
                    disk.sizes.entry(size).or_default().merge_from(totals);
                }
            }
            if disk.ops.len() < 2 || disk.sizes.len() < 2 {
                disk.sizes_by_op.clear();
            }
        }
    }

    fn add_vector(&mut self, row: &Drained) {
        let Some(context) = self.poll_contexts[row.key.subject() as usize % (1 << polling::CONTEXT_BITS)]
        else {
            return;
        };
        let vectors = self.activity.rdma.entry(row.label.to_owned()).or_default();
        let of_vector = vectors.entry(Vector(row.key.queue())).or_default().entry(context).or_default();
        of_vector.wakeup.merge_from(&row.columns[polling::WAKEUPS]);
        of_vector.completion_wait.merge_from(&row.columns[polling::COMPLETION_WAITS]);
        of_vector.polls += row.sum(polling::POLLS);
        of_vector.completions += row.sum(polling::COMPLETIONS);
    }

    /// Call this after the rows, which name the subjects.
    pub fn add_count(&mut self, what: Count, subject: u32, code: u16, amount: u64) {
        let counter = match what {
            Count::TargetError | Count::TargetUnmeasured => {
                return self.targets.add_count(what, subject, code, amount);
            }
            Count::Error => self.io_count(subject, IoCount::Errors),
            Count::Retry => self.io_count(subject, IoCount::Retries),
            Count::Requeue => self.io_count(subject, IoCount::Requeues),
            Count::Failover => self.io_count(subject, IoCount::Failovers),
            Count::Unmeasured => self.io_count(subject, IoCount::Unmeasured),
            Count::NoStartTime => self.io_count(subject, IoCount::Untimed),
            Count::NvmeStatus => self.disk(subject, "").statuses.entry(NvmeStatus(code)).or_default(),
            Count::Connection => {
                self.activity.context.connection_events.entry(connection_event(code)).or_default()
            }
            Count::StaleStart => {
                self.stale_starts.entry((DiskId(subject), op(Kind::from_bits(code as u8)))).or_default()
            }
            Count::AdminCommand => self.admin_commands.entry(format!("nvme{code}")).or_default(),
            Count::SlowDropped => self.activity.blindness.entry(Blindness::SlowRequestsDropped).or_default(),
            Count::TableFull => self.activity.blindness.entry(Blindness::InflightTableFull).or_default(),
            Count::RowsFull => self.activity.blindness.entry(Blindness::HistogramsFull).or_default(),
        };
        *counter += amount;
    }

    fn io_count(&mut self, subject: u32, what: IoCount) -> &mut u64 {
        self.disk(subject, "").counts.entry(what).or_default()
    }
}

fn connection_event(code: u16) -> String {
    match CONNECTION_EVENTS.get(usize::from(code)) {
        Some(&name) => name.into(),
        None if code == LOCAL_DISCONNECT => "local_disconnect".into(),
        None => format!("event_{code}"),
    }
}

fn seen(ns: u64) -> Option<Nanos> {
    (ns != ABSENT).then_some(Nanos(ns))
}

/// The request, still without its disk's name.
pub fn slow_request(slow: &Slow, cgroup: Option<Cgroup>, now: Now) -> SlowRequest {
    SlowRequest {
        time: now.time_of(Moment(slow.end)),
        device: String::new(),
        disk: DiskId(slow.disk),
        queue: Queue(slow.queue),
        op: op(Kind::from_bits(slow.kind)),
        bytes: slow.bytes,
        outcome: match slow.outcome {
            outcome if outcome == slow::Outcome::Success as u8 => Outcome::Success,
            outcome if outcome == slow::Outcome::Failover as u8 => Outcome::Failover,
            _ => Outcome::Error,
        },
        status: (slow.status != 0).then_some(NvmeStatus(slow.status)),
        total_ns: Nanos(slow.total),
        stages_ns: EnumMap::from_array(slow.stages.map(seen)),
        wait_ns: seen(slow.wait),
        wire_round_trip_ns: seen(slow.wire_round_trip),
        cgroup,
        submit_cpu: slow.submit_cpu,
        complete_cpu: slow.complete_cpu,
    }
}
