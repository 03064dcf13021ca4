//! Synthetic intervals of both ends of some paths.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Range;

use jiff::Timestamp;
use nvmelag_core::model::{
    Counter, Device, DeviceActivity, DiskId, Initiator, Interval, Latency, Merge, Nanos, Neighbour, Now,
    Nsid, Op, Pause, PauseState, PendingCommand, Queue, Selection, ServedNamespace, Setup, Transport,
    Waiting,
};
use nvmelag_core::testing::{path, requests};
use nvmelag_diagnosis::sources::host::Analysis;
use nvmelag_diagnosis::sources::recordings::{RecordedHost, Recordings, TrafficHistory};

use crate::random::Random;

/// In calm times, the wire and the target each take this many microseconds.
const NORMAL: u64 = 2000;
pub const SECONDS: u64 = 90;

/// A number of commands, and their microseconds in submit, on the wire and at the target.
type Group = (usize, [u64; 3]);

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    SlowWire,
    SlowTarget,
    SlowSubmit,
    /// A command is stuck at the target.
    Hang,
    /// A command is stuck on the way.
    Blocked,
    /// A few commands wait for the target's retransmits.
    Loss,
}

/// One reader or writer with one command in flight. Its hosts go by their numbers in the scene.
#[derive(Clone)]
pub struct Flow {
    pub initiator: usize,
    pub target: usize,
    /// Both ends use the port of this number.
    pub rail: usize,
    pub nqn: &'static str,
    pub cntlid: u16,
    /// From this second on, its controller id is one more.
    pub reconnects: u64,
    /// Writes are large.
    pub op: Op,
    pub faults: Vec<(Range<u64>, Fault)>,
    /// The microseconds that a slow fault adds.
    pub delay: u64,
    /// It rests for up to this share of each second.
    pub rest: f64,
}

impl Flow {
    pub fn new(initiator: usize, target: usize, faults: &[(Range<u64>, Fault)]) -> Self {
        let cntlid = 10 * (initiator as u16 + 1);
        Self {
            initiator,
            target,
            rail: 0,
            nqn: "nqn.a",
            cntlid,
            reconnects: u64::MAX,
            op: Op::Read,
            faults: faults.to_vec(),
            delay: 50_000,
            rest: 0.0,
        }
    }

    fn cntlid_at(&self, second: u64) -> u16 {
        self.cntlid + u16::from(second >= self.reconnects)
    }

    /// The commands that ended, and the age of one that is stuck, with whether the target has it.
    fn at(&self, second: u64) -> (Vec<Group>, Option<(Nanos, bool)>) {
        let busy = 1e6
            * (1.0 - Random::new(self.nqn, u64::from(self.cntlid) << 32 | second).uniform(0.0, self.rest));
        let steady =
            |times: [u64; 3]| (vec![((busy as u64 / times.iter().sum::<u64>()) as usize, times)], None);
        let fetch = if self.op == Op::Write { self.delay } else { 0 };
        let Some((during, fault)) = self.faults.iter().find(|(during, _)| during.contains(&second)) else {
            return steady([10, NORMAL, NORMAL]);
        };
        let age = (second + 1 - during.start) * 1_000_000;
        match fault {
            Fault::SlowWire => steady([10, NORMAL + self.delay, NORMAL + fetch]),
            Fault::SlowTarget => steady([10, NORMAL, NORMAL + self.delay]),
            Fault::SlowSubmit => steady([self.delay, NORMAL, NORMAL]),
            Fault::Loss => (vec![(50, [10, NORMAL, NORMAL]), (4, [10, 200_000, NORMAL])], None),
            _ if second + 1 < during.end => (Vec::new(), Some((Nanos::micros(age), *fault == Fault::Hang))),
            Fault::Hang => (vec![(1, [10, NORMAL, age])], None),
            Fault::Blocked => (vec![(1, [10, age, NORMAL])], None),
        }
    }
}

#[derive(Clone)]
pub struct Host {
    pub name: &'static str,
    /// The machine's number, which is its place in the scene unless it is recorded twice.
    pub number: usize,
    pub hostnqn: Option<&'static str>,
    pub seconds: Range<u64>,
    pub millis_ahead: u64,
    /// Its recording has no keys but the NQN.
    pub is_released: bool,
    /// Each is on `eth0`.
    pub storms: Vec<(Range<u64>, &'static str)>,
    pub neighbours: BTreeMap<String, Neighbour>,
}

pub struct Scene {
    pub hosts: Vec<Host>,
    pub flows: Vec<Flow>,
}

pub fn address(host: usize, rail: usize) -> IpAddr {
    [10, rail as u8, 0, host as u8 + 1].into()
}

pub fn port(rail: usize) -> String {
    format!("eth{rail}")
}

/// The true time, so many seconds into a scene.
pub fn time_at(second: u64) -> Timestamp {
    Now::at_millis(1_000_000 + second * 1000).time
}

impl Scene {
    pub fn new(names: &[&'static str], flows: Vec<Flow>) -> Self {
        let hosts = names.iter().enumerate().map(|(number, &name)| Host {
            name,
            number,
            hostnqn: None,
            seconds: 0..SECONDS,
            millis_ahead: 0,
            is_released: false,
            storms: Vec::new(),
            neighbours: BTreeMap::new(),
        });
        Self { hosts: hosts.collect(), flows }
    }

    pub fn released(mut self) -> Self {
        for host in &mut self.hosts {
            host.is_released = true;
        }
        self
    }

    fn hostnqn(&self, host: usize) -> String {
        self.hosts[host].hostnqn.map_or_else(|| format!("nqn.host{host}"), String::from)
    }

    fn initiate(&self, host: &Host, number: usize, second: u64) -> DeviceActivity {
        let flow = &self.flows[number];
        let device = Device {
            namespace: format!("nvme{number}n1"),
            controller: Some(format!("nvme{number}")),
            nqn: Some(flow.nqn.into()),
            address: Some(format!(
                "traddr={},src_addr={}",
                address(flow.target, flow.rail),
                address(host.number, flow.rail)
            )),
            cntlid: (!host.is_released).then(|| flow.cntlid_at(second)),
            hostnqn: (!host.is_released).then(|| self.hostnqn(host.number)),
            priority: Some("3".parse().unwrap()),
            ports: vec![port(flow.rail)],
            ..path(&format!("nvme{number}c0n1"), Transport::Tcp)
        };
        let (groups, stuck) = flow.at(second);
        let stages =
            groups.iter().map(|&(count, [submit, wire, target])| (count, [submit, 5, wire + target, 5]));
        let mut latency = requests(&stages.collect::<Vec<_>>());
        latency.bytes *= if flow.op == Op::Write { 64 } else { 1 };
        let waiting = |age| Waiting {
            age,
            queue: Some(Queue(0)),
            issued: true,
            op: Some(flow.op),
            ..Waiting::default()
        };
        DeviceActivity {
            peak_queue_depth: 1.0,
            ops: [(flow.op, latency)].into(),
            oldest: stuck.map(|(age, _)| waiting(age)),
            ..DeviceActivity::of(device.into())
        }
    }

    fn serve(&self, host: &Host, flow: &Flow, second: u64, interval: &mut Interval) {
        let (groups, stuck) = flow.at(second);
        if let [_, (lost, _)] = groups[..] {
            interval
                .activity
                .context
                .host
                .entry(Counter::TcpRetransmits)
                .or_default()
                .merge_from(&(lost as u64));
        }
        let times = groups.iter().map(|&(count, [.., target])| (count, [0, 0, target, 0]));
        let latency = Latency { total: requests(&times.collect::<Vec<_>>()).total, ..Latency::default() };
        let target = interval.activity.target_mut(flow.nqn, flow.cntlid_at(second));
        target.queues.insert(Queue(0), latency.total.clone());
        if host.is_released {
            return;
        }
        let initiator = Initiator {
            hostnqn: Some(self.hostnqn(flow.initiator)),
            host_address: Some(address(flow.initiator, flow.rail)),
            address: Some((address(host.number, flow.rail), 4420).into()),
            ports: vec![port(flow.rail)],
            ..Initiator::default()
        };
        target.initiator = initiator.into();
        target.namespaces.insert(
            Nsid(1),
            ServedNamespace { ops: [(flow.op, latency)].into(), ..ServedNamespace::default() },
        );
        target.knows_pending = true;
        let pending = |age| PendingCommand { age, queue: Queue(0), nsid: Some(Nsid(1)), op: Some(flow.op) };
        target.oldest = stuck.filter(|&(_, has_it)| has_it).map(|(age, _)| pending(age));
    }

    fn interval(&self, host: &Host, second: u64) -> Interval {
        let start = Nanos::millis(host.millis_ahead).after(time_at(second));
        let mut interval = Interval { start, length: Nanos::SECOND, ..Interval::default() };
        for (number, flow) in self.flows.iter().enumerate() {
            if flow.initiator == host.number {
                interval
                    .activity
                    .devices
                    .insert(DiskId(number as u32 + 1), self.initiate(host, number, second));
            } else if flow.target == host.number {
                self.serve(host, flow, second, &mut interval);
            }
        }
        for (_, lane) in host.storms.iter().filter(|(during, _)| during.contains(&second)) {
            let (state, all) = (Some(PauseState::Storm), Nanos::SECOND);
            let pause =
                Pause { state, frames: Some(7000), paused: Some(all), packets: Some(0), observed: all };
            interval.activity.pause.entry("eth0".into()).or_default().insert(lane.parse().unwrap(), pause);
        }
        interval
    }

    pub fn intervals(&self, host: &Host) -> impl Iterator<Item = Interval> {
        host.seconds.clone().map(move |second| self.interval(host, second))
    }

    /// One host's own analysis, and its recording. `share` is how many hosts divide the memory for traffic.
    pub fn record(&self, host: &Host, share: usize) -> (Analysis, RecordedHost) {
        let setup = Setup { host: host.name.into(), neighbours: host.neighbours.clone(), ..Setup::default() };
        let mut analysis = Analysis::new(setup, Selection::default());
        let mut traffic = TrafficHistory::one_of(share);
        for interval in self.intervals(host) {
            analysis.observe(&interval, true);
            traffic.add(&interval);
        }
        let recorded = RecordedHost::new(&analysis, traffic);
        (analysis, recorded)
    }

    pub fn join_sharing(&self, share: usize) -> Recordings {
        Recordings::new(self.hosts.iter().map(|host| self.record(host, share).1).collect())
    }

    pub fn join(&self) -> Recordings {
        self.join_sharing(self.hosts.len())
    }
}
