//! A synthetic host: its drives, paths, ports and load in one second. Times are in seconds.
//!
//! A case changes these values, `physics` works out what requests then do, and `probes` gives the intervals.

mod context;
mod events;
mod layers;
mod physics;
mod probes;
mod queues;
mod sampling;
#[cfg(test)]
mod tests;
mod topology;
mod users;

use std::ops::Range;
use std::sync::Arc;

use enum_map::EnumMap;
use nvmelag_core::model::{Device, DiskId, IoLimit, Lane, Op, Stage, Transport, Unusable};

pub use self::probes::Probes;
pub use self::topology::{Array, Demand};
pub use self::users::{Export, hostnqn};

pub const KIB: u32 = 1024;
/// The priority of NVMe over RDMA. NVMe over TCP uses 0, which is lossy.
pub const STORAGE_PRIORITY: u8 = 3;
/// A second lossless priority, which no disk uses.
pub const OTHER_PRIORITY: u8 = 5;

pub type Stages = EnumMap<Stage, f64>;

/// How quickly a drive, or the disk behind a target, serves requests.
#[derive(Clone, Copy)]
pub struct Drive {
    pub read: f64,
    pub write: f64,
    pub flush: f64,
    pub discard: f64,
    pub per_byte: f64,
    /// How many requests it serves at once. More than that only wait.
    pub parallelism: f64,
    /// The deviation of the logarithm of ordinary requests' latency.
    pub spread: f64,
    /// The share of requests that are slow even in good health, and how many times slower.
    pub tail_share: f64,
    pub tail_factor: f64,
}

impl Drive {
    /// For a request that has the drive to itself.
    pub fn service(&self, op: Op, bytes: u32) -> f64 {
        let transfer = f64::from(bytes) * self.per_byte;
        match op {
            Op::Write => self.write + transfer,
            Op::Flush => self.flush,
            Op::Discard => self.discard,
            _ => self.read + transfer,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Load {
    Idle,
    /// Requests arrive at this rate, whatever became of earlier ones.
    Open(f64),
    /// Exactly this many a second, as a limit or a program's own clock allows.
    Paced(f64),
    /// This many are always in flight.
    Closed(f64),
}

impl Load {
    pub fn times(self, factor: f64) -> Self {
        match self {
            Self::Idle => Self::Idle,
            Self::Open(rate) => Self::Open(rate * factor),
            Self::Paced(rate) => Self::Paced(rate * factor),
            Self::Closed(depth) => Self::Closed((depth * factor).round().max(1.0)),
        }
    }
}

/// A share of requests that take longer in one stage.
#[derive(Clone, Copy)]
pub struct Tail {
    pub share: f64,
    pub stage: Stage,
    pub extra: f64,
}

/// Requests of one operation and size. A stream's own delays are at the drive; a path's are on the way.
#[derive(Clone)]
pub struct Stream {
    pub op: Op,
    pub bytes: u32,
    pub load: Load,
    pub queues: Range<u16>,
    /// Multiplies the drive's service time, so the drive also fills up sooner.
    pub slowdown: f64,
    pub extra: Stages,
    pub tail: Option<Tail>,
    /// Its requests get no answer.
    pub is_stuck: bool,
    /// Its cgroup.
    pub tenant: String,
    /// Who sends it, on a volume that this host serves.
    pub initiator: u16,
    /// The mean wait before a request's start.
    pub wait: f64,
    /// What this host's target takes besides the drive.
    pub above: f64,
    pub limit: Option<IoLimit>,
    /// It would do more, but for its limit.
    pub is_limited: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PathState {
    Live,
    AnaInaccessible,
    Connecting,
    Absent,
}

/// One disk, as the probes see it.
#[derive(Clone)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Path {
    pub id: DiskId,
    pub device: Arc<Device>,
    pub volume: usize,
    /// Which array it leads to, and by which of the host's ports. A local drive has neither.
    pub array: Option<usize>,
    pub port: Option<usize>,
    pub state: PathState,
    /// It takes I/O only when no other path can.
    pub is_spare: bool,
    /// The host's stages, and the wire as the device stage.
    pub stages: Stages,
    pub tail: Option<Tail>,
    /// Each request of its tail was a lost packet.
    pub is_losing: bool,
    /// Nothing crosses it.
    pub is_held: bool,
    /// Its target holds the commands, and its wire still works.
    pub is_acknowledged: bool,
    pub error_share: f64,
    pub retry_share: f64,
    /// Retransmits a second that delay no request.
    pub stray_retransmits: f64,
    /// Completions that the driver found at their timeout in this second.
    pub lost_interrupts: u64,
    /// Resets that followed a timeout in this second.
    pub timeout_resets: u64,
}

impl Path {
    pub fn unusable(&self) -> Option<Unusable> {
        match self.state {
            PathState::AnaInaccessible => Some(Unusable::Ana("inaccessible".into())),
            PathState::Connecting => Some(Unusable::Controller("connecting".into())),
            PathState::Live | PathState::Absent => None,
        }
    }
}

/// A namespace. Its paths take requests in turn.
#[derive(Clone)]
pub struct Volume {
    pub drive: Drive,
    /// The first is the main one, and reads.
    pub streams: Vec<Stream>,
    pub paths: Vec<Path>,
    pub export: Option<Export>,
    /// What a dm-crypt device above it adds to each request, if it has one.
    pub encryption: Option<f64>,
    /// The threads that wait for its file system to be thawed.
    pub frozen_threads: u32,
}

impl Volume {
    /// Of the main stream, with the drive to itself.
    pub fn latency(&self) -> f64 {
        self.service(0) + self.paths[0].stages.values().sum::<f64>()
    }

    pub fn service(&self, stream: usize) -> f64 {
        self.drive.service(self.streams[stream].op, self.streams[stream].bytes)
    }

    /// Slows the drive by enough that the main stream's total grows by `factor`, before any queueing.
    pub fn slow_by(&mut self, factor: f64) {
        let slowdown = 1.0 + (factor - 1.0) * self.latency() / self.service(0);
        for stream in &mut self.streams {
            stream.slowdown *= slowdown;
        }
    }

    /// The open load that keeps this share of the drive busy.
    pub fn load_at(&self, utilization: f64, stream: usize) -> Load {
        Load::Open(utilization * self.drive.parallelism / self.service(stream))
    }

    pub fn queue_count(&self) -> u16 {
        self.paths[0].device.hardware_queues.unwrap_or(1) as u16
    }

    /// Adds a stream over all queues, and gives its index.
    pub fn add_stream(&mut self, op: Op, bytes: u32, load: Load) -> usize {
        self.streams.push(Stream {
            op,
            bytes,
            load,
            queues: 0..self.queue_count(),
            slowdown: 1.0,
            extra: Stages::default(),
            tail: None,
            is_stuck: false,
            tenant: "/app".into(),
            initiator: 1,
            wait: 1e-8,
            above: 0.0,
            limit: None,
            is_limited: false,
        });
        self.streams.len() - 1
    }

    /// The paths that take requests now.
    fn active_paths(&self) -> Vec<usize> {
        let live = || (0..self.paths.len()).filter(|&index| self.paths[index].state == PathState::Live);
        let preferred: Vec<usize> = live().filter(|&index| !self.paths[index].is_spare).collect();
        if preferred.is_empty() { live().take(1).collect() } else { preferred }
    }
}

#[derive(Clone)]
pub struct Port {
    pub name: Arc<str>,
    pub transport: Transport,
    /// The share of time for which the storage priority is paused in good health.
    pub background_pause: f64,
    /// The share of time for which each of these lanes is paused besides.
    pub paused: Vec<(Lane, f64)>,
    /// From an RDMA interrupt to the first poll.
    pub wakeup: f64,
    /// The completions whose poll comes later than that.
    pub late_polls: Option<Tail>,
    /// Sends a second that a target refuses for lack of a buffer.
    pub refusals: f64,
    /// Packets a second that arrive marked by ECN.
    pub marks: f64,
}

#[derive(Clone, Default)]
pub struct Host {
    pub volumes: Vec<Volume>,
    pub ports: Vec<Port>,
    /// The arrays are this kernel's own NVMe target, so their service times are seen.
    pub has_target: bool,
    /// The share of CPU time that the hypervisor takes.
    pub steal: f64,
    /// How long nvme-tcp's worker waits for its CPU before each run, beyond the usual.
    pub worker_wait: f64,
    /// Leave out what older recordings lack.
    pub is_released: bool,
    /// A probe counts the bios that `io.max` holds.
    pub sees_holds: bool,
    arrays: usize,
    controllers: usize,
}

impl Host {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.volumes.iter().flat_map(|volume| &volume.paths)
    }

    pub fn paths_mut(&mut self) -> impl Iterator<Item = &mut Path> {
        self.volumes.iter_mut().flat_map(|volume| &mut volume.paths)
    }
}
