//! What is kept of one recording in order to set it against the others: a few numbers a second for each
//! fabric path and each served controller, in bounded memory.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;
use std::sync::Arc;

use nvmelag_core::model::{
    Backing, Counter, Device, DeviceActivity, Direction, DiskId, Histogram, Initiator, Interval, Lane,
    Latency, Merge, Nanos, Nsid, Op, Spdk, Stage, Target,
};

use super::track::{EpochSpan, Retime, Track};
use super::worker::WorstWait;
use crate::params::recordings::{GAP, MOST_UNSTAGED, SAMPLES};

/// Some commands that succeeded. Times are in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct CommandTimes {
    pub count: f64,
    pub seconds: f64,
    pub longest: f64,
    /// The age of one that had not ended.
    pub waiting: f64,
}

impl CommandTimes {
    fn of(times: &Histogram) -> Self {
        let longest = times.slowest(1).unwrap_or_default().seconds();
        Self { count: times.count() as f64, seconds: times.sum_seconds(), longest, waiting: 0.0 }
    }

    pub fn mean(self) -> Option<f64> {
        (self.count > 0.0).then(|| self.seconds / self.count)
    }
}

impl Merge for CommandTimes {
    fn merge_from(&mut self, later: &Self) {
        self.count += later.count;
        self.seconds += later.seconds;
        self.longest = self.longest.max(later.longest);
        self.waiting = self.waiting.max(later.waiting);
    }
}

/// Commands as one end timed them. Writes are apart, because a target's time for them includes the wire.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub writes: CommandTimes,
    /// With the writes too, where the recording does not tell them apart.
    pub others: CommandTimes,
    pub bytes_written: f64,
    /// The first quartile of an initiator's busiest operation: a delay that raises it spared no request.
    pub quartile: f64,
}

impl Traffic {
    fn of_ops(ops: &BTreeMap<Op, Latency>) -> Self {
        let mut traffic = Self::default();
        let mut busiest = 0.0;
        for (&op, latency) in ops {
            let is_whole = latency.unstaged_seconds() <= MOST_UNSTAGED * latency.total.sum_seconds();
            let times = if is_whole { &latency.stages[Stage::Device] } else { &latency.total };
            let load = CommandTimes::of(times);
            traffic.class_of(Some(op)).merge_from(&load);
            if op == Op::Write {
                traffic.bytes_written = latency.bytes as f64;
            }
            if load.count > busiest {
                busiest = load.count;
                traffic.quartile = times.quantile(0.25).unwrap_or_default().seconds();
            }
        }
        traffic
    }

    fn class_of(&mut self, op: Option<Op>) -> &mut CommandTimes {
        if op == Some(Op::Write) { &mut self.writes } else { &mut self.others }
    }

    pub fn all(&self) -> CommandTimes {
        CommandTimes::merged([self.writes, self.others])
    }

    fn is_idle(&self) -> bool {
        let all = self.all();
        all.count + all.waiting <= 0.0
    }
}

impl Merge for Traffic {
    fn merge_from(&mut self, later: &Self) {
        self.writes.merge_from(&later.writes);
        self.others.merge_from(&later.others);
        self.bytes_written += later.bytes_written;
        self.quartile = self.quartile.max(later.quartile);
    }
}

/// All the commands of some tracks during `span`.
pub fn total(tracks: &[&Track<Traffic>], span: EpochSpan) -> CommandTimes {
    CommandTimes::merged(tracks.iter().map(|track| track.sum(span).all()))
}

/// A fabric path of an initiator, for as long as it had one controller id.
#[derive(Clone)]
pub struct PathTraffic {
    pub device: Arc<Device>,
    pub life: EpochSpan,
    /// Of the device stage.
    pub traffic: Track<Traffic>,
}

/// A controller of a target, for as long as one initiator had it.
#[derive(Clone, Default)]
pub struct ControllerTraffic {
    pub nqn: String,
    pub cntlid: u16,
    pub initiator: Arc<Initiator>,
    pub life: EpochSpan,
    pub knows_pending: bool,
    /// `None` for the kernel's target. SPDK's figures are of all the subsystem's initiators.
    pub spdk: Option<Track<Spdk>>,
    /// So its longest command is at least what its tracks say.
    pub has_only_means: bool,
    pub traffic: Track<Traffic>,
    /// Without the unanswered commands, of which only the controller's oldest is known. Empty in a
    /// recording without namespaces.
    pub namespaces: BTreeMap<Nsid, Track<Traffic>>,
    pub backings: BTreeMap<Nsid, Arc<Backing>>,
}

type ServedKey = (String, u16, Option<String>, Option<IpAddr>);

/// One recording, over time.
#[derive(Clone, Default)]
pub struct TrafficHistory {
    /// The time that was recorded, without its gaps.
    stretches: Vec<EpochSpan>,
    /// The start of each interval with a digest of it, by which a second copy is known.
    pub(super) marks: Vec<(f64, u64)>,
    pub(super) disks: BTreeMap<DiskId, Arc<Device>>,
    pub(super) paths: BTreeMap<(DiskId, Option<u16>), PathTraffic>,
    pub(super) served: BTreeMap<ServedKey, ControllerTraffic>,
    /// The time for which each port sent pause.
    pub(super) pause_sent: BTreeMap<(String, Lane), Track<Nanos>>,
    /// Of the whole host, as is the next.
    pub(super) tcp_retransmits: Track<u64>,
    pub(super) rdma_retransmits: Track<u64>,
    pub(super) workers: Track<WorstWait>,
    samples: usize,
    most_samples: usize,
    /// Intervals are joined up to this many seconds, once there are too many.
    grain: f64,
}

impl TrafficHistory {
    /// For one of `hosts` recordings, which share the memory evenly.
    pub fn one_of(hosts: usize) -> Self {
        Self { most_samples: SAMPLES / hosts.max(1), ..Self::default() }
    }

    /// Takes the next interval.
    pub fn add(&mut self, interval: &Interval) {
        if interval.length == Nanos::ZERO || interval.is_coarse {
            return;
        }
        let span = EpochSpan::of(interval.start, interval.end());
        match self.stretches.last_mut() {
            Some(last) if span.start - last.end <= GAP => last.end = span.end,
            _ => self.stretches.push(span),
        }
        let mut digest = DefaultHasher::new();
        interval.start.hash(&mut digest);
        for (&id, activity) in &interval.activity.devices {
            self.disks.insert(id, activity.device.clone());
            for latency in activity.ops.values() {
                latency.total.sum_seconds().to_bits().hash(&mut digest);
            }
            if activity.device.transport.is_fabric() {
                self.add_path(span, id, activity);
            }
        }
        for target in interval.activity.targets.values() {
            self.add_served(span, target).seconds.to_bits().hash(&mut digest);
        }
        self.marks.push((span.start, digest.finish()));
        self.add_network(span, interval);
        if self.samples > self.most_samples {
            // Half a second over, so that jitter does not keep two intervals apart.
            let grain = (self.grain - GAP).max(1.0) * 2.0 + GAP;
            self.samples = self.tracks().map(|track| track.coarsen(grain)).sum();
            self.grain = grain;
        }
    }

    fn add_path(&mut self, span: EpochSpan, id: DiskId, activity: &DeviceActivity) {
        let device = &activity.device;
        let new = || PathTraffic { device: device.clone(), life: span, traffic: Track::default() };
        let path = self.paths.entry((id, device.cntlid)).or_insert_with(new);
        path.device.clone_from(device);
        path.life.end = span.end;
        let mut traffic = Traffic::of_ops(&activity.ops);
        if let Some(oldest) = activity.oldest.filter(|oldest| oldest.issued) {
            traffic.class_of(oldest.op).waiting = oldest.age.seconds();
        }
        if !traffic.is_idle() {
            self.samples += path.traffic.push(span, traffic, self.grain);
        }
    }

    fn add_served(&mut self, span: EpochSpan, target: &Target) -> CommandTimes {
        let Initiator { hostnqn, host_address, .. } = &*target.initiator;
        let key = (target.nqn.clone(), target.controller, hostnqn.clone(), *host_address);
        let served = self.served.entry(key).or_insert_with(|| ControllerTraffic {
            nqn: target.nqn.clone(),
            cntlid: target.controller,
            life: span,
            ..ControllerTraffic::default()
        });
        served.initiator.clone_from(&target.initiator);
        served.life.end = span.end;
        served.knows_pending |= target.knows_pending;
        served.has_only_means |= target.queues.values().any(Histogram::has_only_means);
        if let Some(spdk) = &target.spdk {
            self.samples += served.spdk.get_or_insert_default().push(
                span,
                Spdk { initiators: None, ..spdk.clone() },
                self.grain,
            );
        }
        let mut all = Traffic::default();
        for (&nsid, namespace) in &target.namespaces {
            served.backings.extend(namespace.backing.clone().map(|backing| (nsid, backing)));
            let mut traffic = Traffic::of_ops(&namespace.ops);
            if let Some(longest) = namespace.all_ops.quantile(1.0) {
                let class =
                    if traffic.others.count > 0.0 { &mut traffic.others } else { &mut traffic.writes };
                class.longest = longest.seconds();
            }
            if !traffic.is_idle() {
                all.merge_from(&traffic);
                self.samples += served.namespaces.entry(nsid).or_default().push(span, traffic, self.grain);
            }
        }
        if target.namespaces.is_empty() {
            all.others = CommandTimes::of(&target.total());
        }
        if let Some(oldest) = target.oldest {
            all.class_of(oldest.op).waiting = oldest.age.seconds();
        }
        if !all.is_idle() {
            self.samples += served.traffic.push(span, all, self.grain);
        }
        all.all()
    }

    fn add_network(&mut self, span: EpochSpan, interval: &Interval) {
        for (port, lanes) in &interval.activity.pause {
            for (&lane, pause) in lanes.iter().filter(|(lane, _)| lane.direction == Direction::Tx) {
                if let Some(paused) = pause.paused.filter(|&paused| paused > Nanos::ZERO) {
                    let track = self.pause_sent.entry((port.clone(), lane)).or_default();
                    self.samples += track.push(span, paused, self.grain);
                }
            }
        }
        let context = &interval.activity.context;
        if let Some(wait) = WorstWait::of(&context.tcp_workers) {
            self.samples += self.workers.push(span, wait, self.grain);
        }
        let of_rdma = context.rdma_ports.values().flat_map(|port| {
            [Counter::Retransmits, Counter::SequenceErrors].map(|counter| port.counters.get(&counter))
        });
        let rdma = of_rdma.flatten().copied().fold(0, u64::saturating_add);
        let tcp = context.host.get(&Counter::TcpRetransmits).copied().unwrap_or(0);
        for (track, count) in [(&mut self.tcp_retransmits, tcp), (&mut self.rdma_retransmits, rdma)] {
            if count > 0 {
                self.samples += track.push(span, count, self.grain);
            }
        }
    }

    fn tracks(&mut self) -> impl Iterator<Item = &mut dyn Retime> {
        let mut tracks: Vec<&mut dyn Retime> =
            vec![&mut self.tcp_retransmits, &mut self.rdma_retransmits, &mut self.workers];
        for path in self.paths.values_mut() {
            tracks.push(&mut path.traffic);
        }
        for served in self.served.values_mut() {
            tracks.push(&mut served.traffic);
            tracks.extend(served.spdk.as_mut().map(|track| track as &mut dyn Retime));
            for track in served.namespaces.values_mut() {
                tracks.push(track);
            }
        }
        for track in self.pause_sent.values_mut() {
            tracks.push(track);
        }
        tracks.into_iter()
    }

    pub(super) fn move_by(&mut self, seconds: f64) {
        self.tracks().for_each(|track| track.move_by(seconds));
        let of_paths = self.paths.values_mut().map(|path| &mut path.life);
        let of_served = self.served.values_mut().map(|served| &mut served.life);
        for span in self.stretches.iter_mut().chain(of_paths).chain(of_served) {
            *span = span.later_by(seconds);
        }
    }

    /// Whether it has no interval.
    pub fn is_empty(&self) -> bool {
        self.stretches.is_empty()
    }

    /// From its first time to its last.
    pub(super) fn extent(&self) -> EpochSpan {
        match (self.stretches.first(), self.stretches.last()) {
            (Some(first), Some(last)) => EpochSpan { start: first.start, end: last.end },
            _ => EpochSpan::default(),
        }
    }

    /// The longest part of `span` that was recorded without a gap.
    pub(super) fn recorded(&self, span: EpochSpan) -> Option<EpochSpan> {
        let parts = self.stretches.iter().map(|stretch| span.within(*stretch));
        parts.filter(|part| part.length() > 0.0).max_by(|a, b| a.length().total_cmp(&b.length()))
    }

    pub(super) fn serves(&self, nqn: &str) -> bool {
        self.served.values().any(|served| served.nqn == nqn)
    }

    /// Whether it has a path to a subsystem that `target` serves, and that it does not serve itself.
    pub(super) fn uses(&self, target: &Self) -> bool {
        let mut nqns = self.paths.values().filter_map(|path| path.device.nqn.as_deref());
        nqns.any(|nqn| target.serves(nqn) && !self.serves(nqn))
    }
}

fn agree<T: PartialEq>(a: Option<T>, b: Option<T>) -> Option<bool> {
    Some(a? == b?)
}

/// A target that listens on every address may not know which one was used.
pub fn definite(address: Option<IpAddr>) -> Option<IpAddr> {
    address.map(|address| address.to_canonical()).filter(|address| !address.is_unspecified())
}

/// Whether no key says that `served` is another path's.
pub fn may_serve(served: &ControllerTraffic, path: &PathTraffic) -> bool {
    let (device, initiator) = (&path.device, &served.initiator);
    if device.nqn.as_ref() != Some(&served.nqn) {
        return false;
    }
    let keys = [
        agree(device.cntlid, served.spdk.is_none().then_some(served.cntlid)),
        agree(device.hostnqn.as_ref(), initiator.hostnqn.as_ref()),
        agree(definite(device.target_ip()), definite(initiator.address.map(|address| address.ip()))),
    ];
    let source = agree(definite(device.source_ip()), definite(initiator.host_address));
    // Those three are unique at any one time, so a source that differs all the same is behind a NAT.
    keys == [Some(true); 3] || !keys.contains(&Some(false)) && source != Some(false)
}

#[cfg(test)]
mod tests {
    use nvmelag_core::model::Transport;
    use nvmelag_core::testing::{interval, path, requests};

    use super::*;

    #[test]
    fn seconds_are_joined_when_memory_is_short_and_no_command_is_lost() {
        let mut history = TrafficHistory::one_of(25_000);
        for second in 0..90 {
            history.add(&interval(second, &path("disk", Transport::Tcp), requests(&[(10, [1, 1, 100, 1])])));
        }
        let track = &history.paths.values().next().unwrap().traffic;
        assert!(track.samples().len() <= 60);
        assert_eq!(track.sum(history.extent()).all().count.round() as u64, 900);
    }
}
