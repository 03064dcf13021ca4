//! What happened to a device and what speaks for a cause, as data. The program puts it into words.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::params::attribute::{SATURATED_REACTOR, WAITS_PER_COMMAND};
use nvmelag_core::audit::congestion::Marking;
use nvmelag_core::model::{
    Backing, Cause, Counter, Cpu, Degradation, Device, Lane, Nanos, Neighbour, NvmeStatus, ObjectiveMiss, Op,
    Pause, PowerSaving, Queue, RdmaJob, Severity, Spdk, Stage, Tally,
};

use super::culprit::Culprit;
use super::volume::VolumeFact;
use crate::detect::SwitchFinding;
use crate::measure::{Party, Series, User, WaitFor};
use crate::topology::HostId;

/// A figure beside its normal, if there is one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change<T> {
    pub value: T,
    pub normal: Option<T>,
}

impl Change<f64> {
    pub(crate) fn in_nanos(self) -> Change<Nanos> {
        Change { value: Nanos(self.value as u64), normal: self.normal.map(|normal| Nanos(normal as u64)) }
    }
}

impl Change<Nanos> {
    pub(crate) fn in_seconds(self) -> Change<f64> {
        Change { value: self.value.seconds(), normal: self.normal.map(Nanos::seconds) }
    }
}

/// The percentiles that a rise is told by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Percentile {
    /// Of a source that gives no percentiles.
    #[strum(to_string = "the mean latency")]
    Mean,
    #[strum(to_string = "p50")]
    P50,
    #[strum(to_string = "p99")]
    P99,
    #[strum(to_string = "p99.9")]
    P999,
}

/// How one series slowed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rise {
    pub series: Series,
    /// The one that shows it best.
    pub percentile: Percentile,
    pub value: Nanos,
    pub normal: Nanos,
}

/// How often the same trouble came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recurrence {
    /// At least two.
    pub count: usize,
    /// The time from one start to the next. `None` if that is irregular.
    pub period: Option<Nanos>,
}

/// Whom a device is compared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PeerGroup {
    PathsOfNamespace,
    DrivesOfModel,
    NamespacesOfController,
}

/// What a [`Limit`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LimitUnit {
    Requests,
    Bytes,
}

/// One of the four figures of an `io.max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Limit {
    pub op: Op,
    pub unit: LimitUnit,
    pub per_second: u64,
}

/// What held SPDK itself up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SpdkLimit {
    Stopped,
    /// The share of the time for which its busiest reactor had work.
    Reactor(f64),
    /// The times that it found no buffer.
    Buffers(u64),
}

impl SpdkLimit {
    /// `commands` ended meanwhile.
    pub fn of(spdk: &Spdk, commands: f64) -> Option<Self> {
        let waits =
            spdk.buffer_waits.filter(|&waits| waits > 0 && waits as f64 >= WAITS_PER_COMMAND * commands);
        // A command that waits for a buffer keeps its reactor busy.
        let limit = waits
            .map(Self::Buffers)
            .or(spdk.reactor_load().filter(|&load| load >= SATURATED_REACTOR).map(Self::Reactor));
        spdk.is_stopped.then_some(Self::Stopped).or(limit)
    }
}

/// Where a target's time went.
#[derive(Clone, Debug, PartialEq)]
pub enum BackingLayer {
    Disk(Arc<Device>),
    /// Not to the disks, and device-mapper, md or a file system lies above them.
    AboveDisks,
    /// Not to the disks, and the target uses them directly.
    NotDisks,
    /// The disks are not traced.
    Unknown,
    /// To SPDK's bdev: its reactors had time to spare, and it found buffers.
    Bdev,
    Spdk(SpdkLimit),
}

/// What a user of the device noticed.
#[derive(Clone, Debug, PartialEq)]
pub enum Symptom {
    /// Its host reported a verdict, and no figures.
    Reported,
    /// Its namespace had no usable path, so all I/O waited.
    Outage,
    PathDown {
        /// The controller's, if it was seen down.
        state: Option<String>,
        failovers: u64,
        /// The kernel has given the path up.
        is_gone: bool,
    },
    Errors {
        errors: u64,
        retries: u64,
    },
    /// One or a few requests took a second or more.
    Stall {
        longest: Nanos,
        op: Option<Op>,
        /// The longest had not ended when it was last seen.
        is_unfinished: bool,
    },
    Slower(Rise),
    /// A few requests were slow, but too few to move a percentile, and none of them stalled.
    SlowRequests {
        longest: Nanos,
    },
    MissedObjective(ObjectiveMiss),
    QueueFull,
    /// The wait before the requests' start rose.
    Waited {
        op: Op,
        mean: Change<Nanos>,
        longest: Nanos,
        reason: WaitFor,
    },
    /// That wait is a large part of the latency, whatever is normal.
    AlwaysWaits {
        op: Op,
        wait: Nanos,
        reason: WaitFor,
    },
    AtLimit {
        /// The cgroup on which the limit is set.
        owner: Party,
        /// `None` if it could not be read.
        limit: Option<Limit>,
    },
    /// A target that was busy got no commands while its port was in a storm.
    CutOff,
    SlowerThanPeers {
        series: Series,
        typical: Nanos,
        peers: Nanos,
        group: PeerGroup,
    },
    /// A dm or md layer was slow, or in a state that is a fault.
    Volume(VolumeFact),
    /// Applications waited for a file system on it.
    FileSystem {
        file_system: Arc<nvmelag_core::model::FileSystem>,
        wait: super::FileSystemWait,
        longest: Nanos,
    },
    SlowQueue {
        queue: Queue,
        typical: Nanos,
        others: Nanos,
    },
    /// Only the requests that follow an idle time are slow.
    SlowAfterIdle {
        series: Series,
        typical: Nanos,
        awake: Nanos,
    },
}

impl Symptom {
    /// The least that it deserves. A slowdown that is new, large and lasting deserves more.
    pub fn severity(&self) -> Severity {
        match self {
            Self::Outage | Self::CutOff | Self::Stall { .. } => Severity::Critical,
            Self::Reported
            | Self::PathDown { .. }
            | Self::Errors { .. }
            | Self::MissedObjective(_)
            | Self::SlowerThanPeers { .. } => Severity::Warning,
            Self::Slower(_)
            | Self::SlowRequests { .. }
            | Self::SlowAfterIdle { .. }
            | Self::QueueFull
            | Self::FileSystem { .. }
            | Self::Waited { .. }
            | Self::AlwaysWaits { .. }
            | Self::AtLimit { .. }
            | Self::Volume(_)
            | Self::SlowQueue { .. } => Severity::Info,
        }
    }

    /// Whether it is how the device always is, and has no start.
    pub fn is_standing(&self) -> bool {
        matches!(self, Self::SlowerThanPeers { .. } | Self::SlowQueue { .. } | Self::SlowAfterIdle { .. })
    }

    /// Whether it comes of how the host is set up and loaded, while the device is as quick as ever.
    pub fn is_ceiling(&self) -> bool {
        matches!(self, Self::QueueFull | Self::AlwaysWaits { .. } | Self::AtLimit { .. })
    }

    /// The cgroup whose limit was reached.
    pub fn limited(&self) -> Option<&User> {
        match self {
            Self::AtLimit { owner, .. } => Some(&owner.user),
            _ => None,
        }
    }
}

/// How a healthy device is related to an affected one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relation {
    /// Another namespace, by the same port and the same target address.
    SameConnection,
    /// Another path to the same namespace.
    OtherPath,
    /// Another target address, by the same port.
    SamePort,
    OtherPort,
    LocalDisk,
}

/// One fact about a device or a port.
#[derive(Clone, Debug, PartialEq)]
pub enum Evidence {
    Latency(Rise),
    Longest(Nanos),
    MissedObjective(ObjectiveMiss),
    /// Only this share of the requests had their stages timed.
    StagesSampled(f64),
    /// Requests a second, of one series.
    Rate(Series, Change<f64>),
    /// The same of one queue, against the others.
    QueueRate(Queue, Change<f64>),
    /// The mean of a stage, and its share of the lost time.
    Stage {
        stage: Stage,
        mean: Option<Change<Nanos>>,
        share: f64,
    },
    QueueDepth {
        depth: f64,
        capacity: u32,
    },
    Pause {
        port: String,
        lane: Lane,
        pause: Pause,
        /// Of the time, if the driver counts that.
        share: Option<Change<f64>>,
    },
    /// Where a port of this host is plugged in.
    SwitchPort {
        port: String,
        neighbour: Neighbour,
    },
    /// Retransmits and sequence errors, beside the requests that were slow.
    Loss {
        events: Change<f64>,
        slow_requests: u64,
    },
    Marking(Marking),
    /// The mean round trip to the far NIC, and its share of the time that the device stage lost.
    RoundTrip {
        mean: Change<Nanos>,
        share: f64,
    },
    /// Whether the far NIC had acknowledged the command of the request that was stuck.
    Acknowledged(bool),
    /// It also acknowledged a command that was sent well after that one.
    LaterAcknowledged,
    /// The connection outlasted this keep-alive timeout, so the target answered meanwhile.
    KeptAlive(Nanos),
    /// All commands in flight had been acknowledged, and none was sent later that could test the wire.
    NothingSentSince,
    /// How many sends the far NIC refused for lack of a receive buffer.
    Refused(u64),
    /// The round trip rose by no more than a NIC may hold its interrupt back.
    WithinModeration,
    /// The commands arrived in time, but congestion may have delayed the data alone.
    OnlyDataInDoubt,
    /// The time for which the path's TCP connections had data that was not acknowledged, as is the next.
    Unacknowledged(Nanos),
    WindowLimited(Nanos),
    /// What is behind a namespace that this host serves, with the mean latency of its slowest disk.
    Backing {
        backing: Arc<Backing>,
        layer: BackingLayer,
        mean: Option<Change<Nanos>>,
    },
    /// Only writes were slow at the target, whose service time includes fetching their data.
    FetchesData,
    /// Those that have RDMA connections on a paused lane, or may.
    Jobs(BTreeSet<RdmaJob>),
    /// The initiators behind a port.
    Initiators(Vec<User>),
    /// The mean wait, and its share of the lost time.
    Wait {
        op: Op,
        mean: Change<Nanos>,
        reason: WaitFor,
        share: f64,
    },
    /// The rate of all the tenants under a limit. Its normal is the limit.
    Limit {
        owner: Party,
        limit: Limit,
        rate: Change<f64>,
    },
    /// How many bios `io.max` held back.
    HeldByLimit(u64),
    /// An affected tenant or initiator, with its mean latency, waits included.
    AffectedUser {
        party: Party,
        op: Op,
        mean: Change<Nanos>,
    },
    /// Others did too. Only the busiest are followed, so their number is unknown.
    MoreAffectedUsers,
    /// Who began to do much more just then, in requests a second. `None` if no one stands out.
    Surge {
        party: Option<Party>,
        op: Op,
        rate: f64,
        bytes_per_second: f64,
    },
    /// A mean, as is the next.
    TargetTime(Change<Nanos>),
    Wakeup(Change<Nanos>),
    /// The CPU for which nvme-tcp's workers waited longest, with the share of the time and the mean before a run.
    WorkerWait {
        cpu: Cpu,
        share: f64,
        mean: Change<Nanos>,
    },
    /// A share of all CPU time, as is the next.
    Steal(Change<f64>),
    Softirq(Change<f64>),
    /// Other I/O on the same device that arrived with the trouble, in requests a second.
    Newcomer {
        series: Series,
        rate: f64,
        bytes_per_second: f64,
    },
    /// Another namespace of the same controller became busy with the trouble.
    BusyNeighbour(Arc<Device>),
    Errors {
        errors: u64,
        retries: u64,
        requests: u64,
        statuses: Tally<NvmeStatus>,
    },
    /// The controller's state, while it was not live.
    ControllerState(String),
    NoUsablePath,
    Frozen(Arc<nvmelag_core::model::Freeze>),
    Failovers(u64),
    Reconnects(u64),
    /// The driver said that it found this many completions by polling.
    PolledCompletions(u64),
    /// Requests succeeded just when the kernel's timeout for them ran out.
    EndedAtTimeout(Nanos),
    /// The driver took a request from the controller after this timeout. The kernel's log was not read.
    GivenUpAtTimeout(Nanos),
    /// What the kernel or the drive counted meanwhile, and does not count while all is well.
    Counted(Counter, u64),
    Degraded(Degradation),
    /// The bytes that the drive wrote to its media, for each that it was sent.
    WriteAmplification(f64),
    PowerSaving(PowerSaving),
    /// The trouble began with an admin command to its controller, or just after one.
    AdminCommand {
        /// It was nvmelag's read of the drive's health.
        is_own: bool,
    },
    Heat {
        celsius: Option<i16>,
        is_throttled: bool,
    },
    Peers {
        group: PeerGroup,
        count: usize,
        typical: Nanos,
    },
    /// Devices that were busy and as quick as ever meanwhile.
    HealthyPeers {
        relation: Relation,
        count: usize,
        example: Arc<Device>,
    },
    /// This device stayed quick, though that cause would have slowed it too.
    Contrary {
        cause: Cause,
        unaffected: Arc<Device>,
    },
    /// The device stage includes a wait for this host's CPU, which was not timed.
    HostNotTimed,
    /// The latency after about this much idle time. Its normal is that of the busy drive.
    AfterIdle {
        series: Series,
        idle: Nanos,
        latency: Change<Nanos>,
    },
    Recurrence(Recurrence),
    Volume(VolumeFact),
    /// The device delivered this much, and more requests in flight brought no more.
    Saturation {
        requests_per_second: f64,
        bytes_per_second: f64,
        /// The mean number of requests in flight.
        depth: Change<f64>,
    },
    /// Of the busy paths through the component that several hosts share, how many were affected.
    SharedBy {
        affected: usize,
        unaffected: usize,
    },
    /// This many busy paths do not go through that component, and were not affected.
    UnaffectedElsewhere(usize),
    /// The same paths, and no other busy one, also share this.
    AlsoShared(Culprit),
    /// This many paths of other hosts used the same subsystems, and were not affected.
    UnaffectedOnSameSubsystems(usize),
    /// The target runs nvmelag, and has no incident.
    TargetQuiet(HostId),
    /// No host says that it sent the storm. Those that are down could not have said so.
    NoStormSource {
        hosts_down: usize,
    },
    /// A switch port was paused by whatever is plugged into it.
    PausedSwitchPort {
        port: Neighbour,
        frames: Option<f64>,
        watchdog_trips: Option<f64>,
        host: Option<HostId>,
    },
    Switch(SwitchFinding),
    /// The fullest queue of a switch, over the whole window.
    Watermark {
        port: Neighbour,
        bytes: f64,
    },
}

impl Evidence {
    /// The tenant or initiator that it names as the one in the way.
    pub fn surging_user(&self) -> Option<&User> {
        match self {
            Self::Surge { party, .. } => party.as_ref().map(|party| &party.user),
            _ => None,
        }
    }
}
