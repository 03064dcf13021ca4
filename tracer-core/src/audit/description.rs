//! All that the rules know of a host. `check --json` stores it and `--against` reads it again, so
//! a field keeps its name, and a new one needs a default. What could not be read is `None`.
//!
//! A later release may have written the file. So a field that holds names from a list, or a value of
//! the model, is read through `recording::stored`, which passes over the names that it does not know.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};

use crate::model::{
    Cgroup, Counter, Device, Nanos, NicSettings, PcieLink, PortUser, Priority, PriorityMask, Sources, Tally,
    Transport, Unusable, VolumeState,
};
use crate::order::IntoOrdered;
use crate::recording::stored;
use crate::settings::Expect;

/// One host.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    pub name: String,
    pub kernel: String,
    pub cpus: Option<Vec<u32>>,
    pub cpu_governors: Option<Vec<String>>,
    /// Those with RoCE or PFC, and those asked about.
    pub ports: BTreeMap<String, PortDescription>,
    /// The interrupts of local NVMe controllers.
    pub drives: BTreeMap<String, Interrupts>,
    pub paths: Vec<NvmePath>,
    /// Local controllers, `ports`, and the ports of other paths.
    pub pcie: BTreeMap<String, PcieDevice>,
    /// The totals of each Fibre Channel port that has a link.
    #[serde(deserialize_with = "known_counters")]
    pub fc_hosts: BTreeMap<String, Tally<Counter>>,
    pub uptime_ns: Nanos,
    /// Hosts are not compared by these, so they are not stored.
    #[serde(skip_serializing)]
    pub volumes: Vec<VolumeCondition>,
    pub tracing: Tracing,
    /// Hosts are not compared by these, so they are not stored.
    #[serde(default, skip_serializing)]
    pub job_groups: Vec<JobGroup>,
}

/// A cgroup below which Slurm keeps jobs or systemd units, with the controllers that it gives them.
#[derive(Clone, Debug, Deserialize)]
pub struct JobGroup {
    pub cgroup: Cgroup,
    pub has_io: bool,
    pub has_memory: bool,
}

impl Host {
    /// Whether an NVMe/RDMA path uses a port, or would after a bond's failover.
    pub fn has_rdma_paths_on(&self, name: &str) -> bool {
        let uppers = self.ports.get(name).map(|port| port.uppers.as_slice()).unwrap_or_default();
        let rdma = self.paths.iter().filter(|path| path.device.transport == Transport::Rdma);
        rdma.flat_map(|path| path.device.interfaces())
            .any(|used| used == name || uppers.iter().any(|upper| upper == used))
    }
}

/// A drive or a NIC on PCIe.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PcieDevice {
    pub link: Option<PcieLink>,
    /// Since boot.
    #[serde(deserialize_with = "stored::known_keys")]
    pub errors: Tally<Counter>,
}

/// A physical port.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PortDescription {
    #[serde(flatten, deserialize_with = "stored::through::<stored::NicSettings, _>")]
    pub settings: NicSettings,
    /// The interfaces above it: bonds, bridges, VLANs and VFs.
    pub uppers: Vec<String>,
    /// Whether its storage traffic, or with none any of its traffic, goes through a VLAN.
    pub is_tagged: bool,
    pub roce: Option<Roce>,
    pub interrupts: Interrupts,
    pub window: Window,
    /// Hosts are not compared by these, so they are not stored.
    #[serde(skip_serializing)]
    pub details: PortDetails,
}

/// What decides whether a fix can work on a port.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PortDetails {
    /// The bond that it is a member of.
    pub bond: Option<String>,
    /// The interfaces between it and its storage paths, from the bottom up, each with its MTU.
    pub layers: Vec<(String, u32)>,
    /// The one VLAN of its storage traffic, if that decides RoCE's priority.
    pub vlan: Option<Vlan>,
    pub is_iwarp: bool,
    /// Whether `roce.tos` is forced on connections by Mellanox's own driver.
    pub is_tos_forced: bool,
    /// How many traffic classes it can have, and how many of those with PFC.
    pub classes: Option<u8>,
    pub lossless_classes: Option<u8>,
    /// From an application entry for RoCE's EtherType or UDP port.
    pub roce_priority: Option<Priority>,
    /// The priorities whose PFC a quarantine has turned off.
    pub quarantined: PriorityMask,
    /// The processes that have RDMA connections on it.
    pub users: Vec<PortUser>,
}

/// A VLAN device.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Vlan {
    pub name: String,
    /// From the kernel's own priority of a packet to that of its tag. What is not listed gets 0.
    pub egress: BTreeMap<u32, Priority>,
}

impl PortDescription {
    /// Whether an `[[expect]]` is about this port, by its own `name` or that of a bond or VLAN above it.
    pub fn is_subject_of(&self, name: &str, expect: &Expect) -> bool {
        expect.interfaces.is_empty()
            || expect.interfaces.matches(name)
            || self.uppers.iter().any(|upper| expect.interfaces.matches(upper))
    }
}

/// The RDMA side of a port.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Roce {
    pub device: String,
    pub port: String,
    pub has_v2: Option<bool>,
    /// This and `tos` are rdma_cm's defaults, which can be read only once someone has set them.
    pub prefers_v2: Option<bool>,
    pub tos: Option<u8>,
    /// The priorities on which the NIC both sends and obeys congestion notifications.
    pub dcqcn_priorities: Option<PriorityMask>,
    pub dcqcn_parameters: BTreeMap<String, String>,
}

/// Increases over a short time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Window {
    pub length_ns: Nanos,
    #[serde(deserialize_with = "stored::known_keys")]
    pub rdma_counters: Tally<Counter>,
    /// The longest that any priority was paused.
    pub paused_ns: Option<Nanos>,
    pub rx_bytes: Option<[u64; 8]>,
    pub tx_bytes: Option<[u64; 8]>,
    pub discards: Option<[u64; 8]>,
    pub rdma_bytes: Option<u64>,
    /// Of this host's NVMe/RDMA paths. Unknown on a host that is a target too.
    pub storage_bytes: Option<u64>,
}

/// The interrupts of a NIC or an NVMe controller.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Interrupts {
    pub numa_node: Option<u32>,
    /// The CPUs of that node.
    pub local_cpus: Option<Vec<u32>>,
    pub lines: Vec<Interrupt>,
}

/// One interrupt line.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Interrupt {
    pub number: u32,
    /// Where it is delivered.
    pub cpus: Vec<u32>,
    /// Since boot.
    pub count: u64,
    /// The CPUs that submit to its NVMe queue.
    pub queue_cpus: Option<Vec<u32>>,
}

/// One path to an NVMe namespace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NvmePath {
    #[serde(deserialize_with = "stored::through::<stored::Device, _>")]
    pub device: Arc<Device>,
    #[serde(deserialize_with = "stored::through::<Option<stored::Unusable>, _>")]
    pub unusable: Option<Unusable>,
    /// The depth of a hardware queue.
    pub tags: Option<u32>,
    pub subsystem: Option<String>,
    pub io_policy: Option<String>,
    /// Whether its ANA state is the best.
    pub is_optimized: bool,
    /// For how many seconds a fabric controller tries to reconnect before it is deleted. Negative is for ever.
    pub ctrl_loss_tmo: Option<i64>,
}

/// An array, a thin pool, or another volume that is not active.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct VolumeCondition {
    pub name: String,
    pub label: Option<String>,
    pub state: Option<VolumeState>,
    /// These two are a thin pool's.
    pub data_used_ratio: Option<f64>,
    pub metadata_used_ratio: Option<f64>,
}

/// What the kernel lets the probes do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tracing {
    pub has_btf: bool,
    pub missing_capabilities: Vec<String>,
    pub lockdown: Option<String>,
    /// What came of attaching the probes, if that was tried.
    #[serde(deserialize_with = "known_sources")]
    pub sources: Option<Sources>,
}

fn known_sources<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Sources>, D::Error> {
    #[derive(Deserialize)]
    struct Known(#[serde(deserialize_with = "stored::known_keys")] Sources);
    Ok(Option::<Known>::deserialize(deserializer)?.map(|known| known.0))
}

fn known_counters<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, Tally<Counter>>, D::Error> {
    #[derive(Deserialize)]
    struct Known(#[serde(deserialize_with = "stored::known_keys")] Tally<Counter>);
    let all = BTreeMap::<String, Known>::deserialize(deserializer)?;
    Ok(all.into_iter().map(|(name, known)| (name, known.0)).into_map())
}
