//! Gives the interval that the probes would have made of each second of a synthetic host.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nvmelag_core::model::{
    DeviceActivity, DiskId, Interval, IoCount, Latency, Merge, Nanos, NvmeStatus, Op, Outcome, Queue,
    SizeClass, SlowRequest, Stage, Transport, Waiting,
};

use super::context::{self, Traffic};
use super::events::Announcer;
use super::layers;
use super::physics::{self, Flow, Group, MOST_IN_FLIGHT, Noise};
use super::queues::Dealer;
use super::sampling::{Buckets, Sampler, longest_stage};
use super::users::Draws;
use super::{Host, KIB, Load, Path, PathState, Stream, Volume};
use crate::random::Random;

const INTERNAL_ERROR: NvmeStatus = NvmeStatus(0x006);
const COMMAND_INTERRUPTED: NvmeStatus = NvmeStatus(0x021);
const ANA_INACCESSIBLE: NvmeStatus = NvmeStatus(0x302);
const HOST_ABORTED: NvmeStatus = NvmeStatus(0x371);
/// Requests that waited for the same thing end at nearly the same age.
const RELEASED_SPREAD: f64 = 0.001;

fn size_class(bytes: u32) -> SizeClass {
    match bytes.div_ceil(KIB) {
        0..=4 => SizeClass::UpTo4K,
        5..=32 => SizeClass::UpTo32K,
        33..=128 => SizeClass::UpTo128K,
        _ => SizeClass::Larger,
    }
}

fn nanos(seconds: f64) -> Nanos {
    Nanos::SECOND.times(seconds)
}

/// The stuck requests of a stream on RDMA. A command is `on_the_wire` for only that share of its life, so a wire that
/// stops has delivered most of those in flight. An open load goes on sending until it runs out of threads.
fn with_acknowledgements(
    waited: u32,
    stream: &Stream,
    path: &Path,
    on_the_wire: f64,
    chance: f64,
) -> Waiting {
    let age = Nanos::secs(waited.into());
    let (is_any_on_the_wire, sends_for) = match stream.load {
        Load::Open(rate) | Load::Paced(rate) => (true, nanos(MOST_IN_FLIGHT / rate)),
        Load::Closed(depth) => (chance > (1.0 - on_the_wire).powf(depth), Nanos::ZERO),
        Load::Idle => (false, Nanos::ZERO),
    };
    let is_cut = !path.is_acknowledged;
    Waiting {
        op: Some(stream.op),
        acknowledged: Some(!is_cut || chance < 1.0 - on_the_wire),
        oldest_unacknowledged: (is_cut && is_any_on_the_wire).then_some(age),
        newest_acknowledged: Some(if is_cut { age } else { age - sends_for }),
        ..Waiting::aged(age)
    }
}

/// What carries over from one second to the next, for a stream on a path.
#[derive(Default)]
struct Memory {
    /// For how many seconds its requests have had no answer.
    waited: u32,
    was_active: bool,
    /// From 0 to 1. It decides which commands are on the wire when that stops.
    chance: Option<f64>,
    /// What has not yet been shown by queue.
    undealt: Latency,
}

/// One path's part of the interval in the making.
struct Row {
    activity: DeviceActivity,
    depths: BTreeMap<u16, f64>,
    slowest: Option<SlowRequest>,
    traffic: Traffic,
}

pub struct Probes {
    random: Random,
    start: Timestamp,
    second: u32,
    /// Queues' histograms come every so many seconds: 1 in a live trace, and more in a recording.
    queue_period: u32,
    noise: Vec<Noise>,
    memory: BTreeMap<(DiskId, usize), Memory>,
    states: BTreeMap<DiskId, PathState>,
    sampler: Sampler,
    scratch: Buckets,
    dealer: Dealer,
    announcer: Announcer,
}

impl Probes {
    pub fn new(mut random: Random, host: &Host, start: Timestamp, as_recorded: bool) -> Self {
        let queues: u32 = host.paths().filter_map(|path| path.device.hardware_queues).sum();
        Self {
            noise: host.volumes.iter().map(|_| Noise::draw(&mut random)).collect(),
            random,
            start,
            second: 0,
            queue_period: if as_recorded { queues.div_ceil(4).clamp(1, 60) } else { 1 },
            memory: BTreeMap::new(),
            states: BTreeMap::new(),
            sampler: Sampler::default(),
            scratch: Buckets::default(),
            dealer: Dealer::default(),
            announcer: Announcer::default(),
        }
    }

    /// The next second, in which the host is as given.
    pub fn observe(&mut self, host: &Host) -> Interval {
        let start = Nanos::secs(self.second.into()).after(self.start);
        self.second += 1;
        let mut interval = Interval { start, length: Nanos::SECOND, ..Interval::default() };
        let mut traffic = Vec::new();
        for (index, volume) in host.volumes.iter().enumerate() {
            let flows = physics::flows(volume, &mut self.noise[index], &mut self.random);
            for (number, path) in volume.paths.iter().enumerate() {
                if path.state == PathState::Absent {
                    continue;
                }
                let mut row = self.row(host, volume, number, &flows, &mut interval);
                let before = self.states.insert(path.id, path.state);
                row.traffic.has_reconnected =
                    before == Some(PathState::Connecting) && path.state == PathState::Live;
                traffic.push((path, row.traffic));
                interval.slowest.extend(row.slowest);
                interval.activity.devices.insert(path.id, row.activity);
            }
        }
        interval.slowest.sort_by_key(|request| std::cmp::Reverse(request.total_ns));
        context::fill(&mut interval.activity, host, &traffic, &mut self.random, &mut self.scratch);
        layers::fill(&mut interval, host);
        interval.events = self.announcer.events(&interval);
        interval
    }

    fn row(
        &mut self,
        host: &Host,
        volume: &Volume,
        number: usize,
        flows: &[Flow],
        interval: &mut Interval,
    ) -> Row {
        let path = &volume.paths[number];
        let mut row = Row {
            activity: DeviceActivity { unusable: path.unusable(), ..DeviceActivity::of(path.device.clone()) },
            depths: BTreeMap::new(),
            slowest: None,
            traffic: Traffic::default(),
        };
        let is_active = volume.active_paths().contains(&number);
        let own = flows.iter().filter(|flow| flow.path == number).flat_map(|flow| &flow.groups);
        let rate: f64 = own.map(|group| group.count as f64).sum();
        for (index, stream) in volume.streams.iter().enumerate() {
            let mut memory = self.memory.remove(&(path.id, index)).unwrap_or_default();
            let mut groups = Vec::new();
            if let Some(flow) = flows.iter().find(|flow| flow.path == number && flow.stream == index) {
                groups.clone_from(&flow.groups);
                row.traffic.lost_packets += if path.is_losing { flow.delayed_on_path } else { 0 };
            }
            let is_asking = is_active && !matches!(stream.load, Load::Idle);
            if is_asking && (stream.is_stuck || path.is_held) {
                memory.waited += 1;
                row.see_waiting(stream, stream.queues.start, memory.waited.into());
                if path.device.transport == Transport::Rdma && !host.is_released {
                    let (on_the_wire, seconds) = (path.stages[Stage::Device], volume.latency());
                    let chance = *memory.chance.get_or_insert_with(|| self.random.uniform(0.0, 1.0));
                    let stuck =
                        with_acknowledgements(memory.waited, stream, path, on_the_wire / seconds, chance);
                    row.activity.oldest =
                        row.activity.oldest.map(|oldest| Waiting { queue: oldest.queue, ..stuck });
                }
            } else if memory.was_active && path.state != PathState::Live {
                let aborted = self.left_in_flight(volume, index, path, &mut memory);
                let status =
                    if path.state == PathState::Connecting { HOST_ABORTED } else { ANA_INACCESSIBLE };
                self.fail(&mut row, &aborted, IoCount::Failovers, status);
            } else if memory.waited > 0 {
                groups.push(self.left_in_flight(volume, index, path, &mut memory));
            }
            memory.was_active = is_asking;
            self.take_errors(&mut row, path, &mut groups);
            let is_suspended = volume.export.as_ref().is_some_and(|export| export.is_suspended);
            let on_disk = if is_suspended { &[][..] } else { &groups };
            let latency = self.complete(&mut row, path, stream, on_disk, interval.start);
            if is_suspended {
                row.activity.oldest = None;
            }
            if !host.is_released {
                let (random, scratch) = (&mut self.random, &mut self.scratch);
                let mut draws = Draws { random, scratch, host, stream, groups: &groups };
                draws.charge(&mut row.activity, volume, &latency);
                draws.time_the_wire(&mut row.activity, path, rate);
                if let Some(export) = &volume.export {
                    draws.serve(&mut interval.activity, export, path, memory.waited);
                }
            }
            memory.undealt.merge_from(&latency);
            if self.second.is_multiple_of(self.queue_period) {
                let undealt = std::mem::take(&mut memory.undealt);
                self.dealer.deal(&mut self.random, &undealt, stream.queues.clone(), &mut row.activity);
            }
            self.memory.insert((path.id, index), memory);
            if host.has_target {
                self.serve(path, stream, &groups, interval);
            }
        }
        row.finish(host.is_released);
        row
    }

    /// The requests that a stream had in flight when its wait ended or its path went.
    fn left_in_flight(&mut self, volume: &Volume, index: usize, path: &Path, memory: &mut Memory) -> Group {
        let waited = f64::from(std::mem::take(&mut memory.waited));
        let age = if waited > 0.0 { waited + self.random.uniform(0.01, 0.5) } else { volume.latency() * 3.0 };
        let count = match volume.streams[index].load {
            Load::Idle => 0.0,
            Load::Open(rate) | Load::Paced(rate) => (rate * age).min(MOST_IN_FLIGHT),
            Load::Closed(depth) => depth,
        };
        let mut means = path.stages;
        means[Stage::Device] += age;
        let count = (count / volume.paths.len() as f64).ceil() as u64;
        let at_drive = if path.is_acknowledged { age } else { volume.service(index).min(age) };
        Group { count, means, spread: RELEASED_SPREAD, at_drive }
    }

    fn fail(&mut self, row: &mut Row, group: &Group, how: IoCount, status: NvmeStatus) {
        if group.count > 0 {
            self.scratch.draw(&mut self.random, group.count, group.mean(), group.spread);
            row.activity.failed.merge_from(&self.scratch.take());
            *row.activity.counts.entry(how).or_default() += group.count;
            *row.activity.statuses.entry(status).or_default() += group.count;
        }
    }

    fn take_errors(&mut self, row: &mut Row, path: &Path, groups: &mut [Group]) {
        for group in groups {
            let failed = Group { count: self.random.binomial(group.count, path.error_share), ..*group };
            group.count -= failed.count;
            self.fail(row, &failed, IoCount::Errors, INTERNAL_ERROR);
            let retries = self.random.binomial(group.count, path.retry_share);
            if retries > 0 {
                *row.activity.counts.entry(IoCount::Retries).or_default() += retries;
                *row.activity.statuses.entry(COMMAND_INTERRUPTED).or_default() += retries;
            }
        }
    }

    fn complete(
        &mut self,
        row: &mut Row,
        path: &Path,
        stream: &Stream,
        groups: &[Group],
        start: Timestamp,
    ) -> Latency {
        let latency = self.sampler.latency(&mut self.random, groups, stream.bytes);
        let Some(longest) = latency.total.slowest(1) else { return latency };
        row.traffic.requests += latency.total.count();
        row.activity.ops.entry(stream.op).or_default().merge_from(&latency);
        if stream.op != Op::Flush {
            let size = size_class(stream.bytes);
            row.activity.sizes.entry(size).or_default().merge_from(&latency.total);
            let sizes = row.activity.sizes_by_op.entry(stream.op).or_default();
            sizes.entry(size).or_default().merge_from(&latency.total);
        }
        for queue in stream.queues.clone() {
            *row.depths.entry(queue).or_default() += latency.total.sum_seconds() / stream.queues.len() as f64;
        }
        let queue = stream.queues.start + self.random.whole(0..=stream.queues.len() - 1) as u16;
        for group in groups {
            // By Little's law, this many of the group are in flight when the probes look.
            let in_flight = group.count as f64 * group.mean();
            if self.random.chance(in_flight) {
                let progress = self.random.uniform(0.0, 1.0).powf(1.0 / in_flight.max(1.0));
                row.see_waiting(stream, queue, group.mean() * progress);
            }
        }
        let ended = groups.iter().filter(|group| group.count > 0);
        if let Some(group) = ended.max_by(|a, b| a.mean().total_cmp(&b.mean()))
            && row.slowest.as_ref().is_none_or(|slowest| slowest.total_ns < longest)
        {
            let mut stages_ns = group.means.map(|_, mean| Some(nanos(mean)));
            let main = longest_stage(group);
            stages_ns[main] = Some(longest - nanos(group.mean() - group.means[main]));
            row.slowest = Some(SlowRequest {
                time: nanos(self.random.uniform(0.0, 0.5)).after(start),
                device: path.device.name.clone(),
                disk: path.id,
                queue: Queue(queue),
                op: stream.op,
                bytes: stream.bytes,
                outcome: Outcome::Success,
                status: None,
                total_ns: longest,
                stages_ns,
                wait_ns: None,
                wire_round_trip_ns: None,
                cgroup: None,
                submit_cpu: queue.into(),
                complete_cpu: queue.into(),
            });
        }
        latency
    }

    /// The same requests, as this host's own target timed them.
    fn serve(&mut self, path: &Path, stream: &Stream, groups: &[Group], interval: &mut Interval) {
        let Some(nqn) = path.device.nqn.as_ref().filter(|_| path.device.transport != Transport::Pcie) else {
            return;
        };
        for group in groups {
            self.scratch.draw(&mut self.random, group.count, group.at_drive, group.spread);
        }
        let service = self.scratch.take();
        if !service.is_empty() {
            let target = interval.activity.target_mut(nqn, path.port.unwrap_or(0) as u16 + 1);
            target.queues.entry(Queue(stream.queues.start)).or_default().merge_from(&service);
        }
    }
}

impl Row {
    fn see_waiting(&mut self, stream: &Stream, queue: u16, age: f64) {
        let waiting = Waiting {
            age: nanos(age),
            queue: Some(Queue(queue)),
            issued: true,
            op: Some(stream.op),
            ..Waiting::default()
        };
        if self.activity.oldest.is_none_or(|oldest| oldest.age < waiting.age) {
            self.activity.oldest = Some(waiting);
        }
    }

    fn finish(&mut self, is_released: bool) {
        let activity = &mut self.activity;
        activity.peak_queue_depth =
            (self.depths.values().copied().fold(0.0, f64::max) * 100.0).round() / 100.0;
        if is_released || activity.ops.len() < 2 || activity.sizes.len() < 2 {
            activity.sizes_by_op.clear();
        }
        if let Some(oldest) = &mut activity.oldest {
            oldest.op = oldest.op.filter(|_| !is_released);
        }
    }
}
