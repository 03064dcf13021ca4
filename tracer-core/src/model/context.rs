//! What else happened on the host, which may explain a tail.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use strum::Display;

use super::{Cpu, Merge, RdmaJob, Tally, Transport, WorkerWait};

/// A sum names at most this many jobs.
const MOST_JOBS: usize = 256;

/// What the host, a port or a controller counts. One that could not be read is missing from its [`Tally`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Counter {
    /// This and the next two are summed over all CPUs.
    CpuMillis,
    SoftirqMillis,
    StealMillis,
    /// A controller has those of its own connections. Those of connections that could be any of
    /// several controllers' are counted on their interface.
    TcpRetransmits,
    /// What the kernel counts as dropped or missed, and what a watched port discarded.
    RxDrops,
    TxDrops,
    /// Those of the port's discards that pause should have prevented.
    LosslessDiscards,
    CrcErrors,
    /// On Fibre Channel, invalid transmission words.
    SymbolErrors,
    /// The times that a port's link went down.
    LinkDowns,
    CnpSent,
    CnpReceived,
    EcnMarked,
    OutOfBuffer,
    /// The times that a far NIC refused a send of this port, because it had no receive buffer.
    ReceiverNotReady,
    SequenceErrors,
    Retransmits,
    Reconnects,
    ThrottleEvents,
    ThrottleSeconds,
    /// This and the next are throttling at an unknown time since the drive's last read, which was long ago.
    EarlierThrottleEvents,
    EarlierThrottleSeconds,
    /// Completions that the driver found only when a request timed out.
    LostInterrupts,
    /// Admin commands that any program sent to a local drive, nvmelag included. Some drives are slow after one.
    AdminCommands,
    /// The times that nvmelag itself read a local drive's health.
    HealthReads,
    /// Time in which the target's TCP left data unacknowledged for longer than it would delay an ACK, on the
    /// controller's worst connection. A slow or hung disk behind a working wire adds nothing.
    TcpUnacknowledgedMillis,
    /// The same for data that waited because the target had shut its receive window: the wire works, and
    /// the target's program does not read.
    TcpWindowLimitedMillis,
    /// Commands that the driver gave up waiting for. On a fabric, a keep-alive is an admin command.
    IoTimeouts,
    AdminTimeouts,
    /// The times that the driver reset the controller because of one of those.
    TimeoutResets,
    /// What AER counted at either end of a drive's or a NIC's links.
    PcieCorrectableErrors,
    PcieUncorrectableErrors,
    /// This and the rest are from a drive's OCP logs, between two reads in one incident.
    HostBytesWritten,
    MediaBytesWritten,
    XorRecoveries,
    SoftEccErrors,
    Refreshes,
    UnalignedIo,
    PcieRetrainings,
    PowerStateChanges,
    /// Commands over the lowest threshold of the drive's latency monitor.
    SlowCommands,
}

impl Counter {
    /// The others count events.
    pub fn is_cpu_time(self) -> bool {
        matches!(self, Self::CpuMillis | Self::SoftirqMillis | Self::StealMillis)
    }

    /// The share of all CPU time that went to this part of it.
    pub fn cpu_share(self, counters: &Tally<Self>) -> Option<f64> {
        let all = *counters.get(&Self::CpuMillis).filter(|&&all| all > 0)?;
        Some(*counters.get(&self)? as f64 / all as f64)
    }
}

/// What one port of an RDMA device counted.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct RdmaPort {
    pub interface: Option<String>,
    pub counters: Tally<Counter>,
}

impl Merge for RdmaPort {
    fn merge_from(&mut self, later: &Self) {
        self.interface = later.interface.clone().or(self.interface.take());
        self.counters.merge_from(&later.counters);
    }
}

/// The state of one NVMe controller, and what happened to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Controller {
    pub transport: Transport,
    /// In the kernel's words, when last seen: `live`, `connecting`, `resetting` and so on.
    pub state: Option<String>,
    pub counters: Tally<Counter>,
    /// When last read.
    pub temperature_celsius: Option<i16>,
    /// Whether the drive then warned of its temperature, or its OCP log said that it was throttling.
    pub heat_alarm: Option<bool>,
}

impl Controller {
    /// The only state in which a controller takes I/O.
    pub const LIVE: &str = "live";

    /// Whether it was seen in any other state.
    pub fn is_down(&self) -> bool {
        self.state.as_ref().is_some_and(|state| state != Self::LIVE)
    }
}

impl Merge for Controller {
    fn merge_from(&mut self, later: &Self) {
        if later.state.is_some() {
            self.transport = later.transport;
            self.state.clone_from(&later.state);
        }
        self.counters.merge_from(&later.counters);
        self.temperature_celsius = later.temperature_celsius.or(self.temperature_celsius);
        self.heat_alarm = later.heat_alarm.or(self.heat_alarm);
    }
}

/// What the host, its ports and its controllers counted, as increases over the interval.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Context {
    pub host: Tally<Counter>,
    pub interfaces: BTreeMap<String, Tally<Counter>>,
    /// By device and port number, as in `mlx5_0/1`.
    pub rdma_ports: BTreeMap<String, RdmaPort>,
    pub controllers: BTreeMap<String, Controller>,
    /// Fibre Channel ports, by names such as `host3`.
    pub fc_hosts: BTreeMap<String, Tally<Counter>>,
    /// RDMA connection-manager events, by name.
    pub connection_events: Tally<String>,
    /// Of nvme-tcp and nvmet-tcp. Empty if they did not run, or cannot be seen.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tcp_workers: BTreeMap<Cpu, WorkerWait>,
    /// On the ports that were held by pause.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub rdma_jobs: BTreeSet<RdmaJob>,
}

impl Merge for Context {
    fn merge_from(&mut self, later: &Self) {
        self.host.merge_from(&later.host);
        self.interfaces.merge_from(&later.interfaces);
        self.rdma_ports.merge_from(&later.rdma_ports);
        self.controllers.merge_from(&later.controllers);
        self.fc_hosts.merge_from(&later.fc_hosts);
        self.connection_events.merge_from(&later.connection_events);
        self.tcp_workers.merge_from(&later.tcp_workers);
        self.rdma_jobs
            .extend(later.rdma_jobs.iter().take(MOST_JOBS.saturating_sub(self.rdma_jobs.len())).cloned());
    }
}
