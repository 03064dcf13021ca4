//! The parts of SPDK's answers that are used. What an older release lacks is optional.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::Deserialize;

use crate::model::{Op, Transport};

/// `bdev_get_iostat`.
#[derive(Deserialize)]
pub struct IoStat {
    pub tick_rate: u64,
    pub ticks: u64,
    pub bdevs: Vec<Bdev>,
}

/// Totals since the bdev was made, of the requests that succeeded.
#[derive(Clone, Default, Deserialize)]
pub struct Bdev {
    pub name: String,
    num_read_ops: u64,
    bytes_read: u64,
    read_latency_ticks: u64,
    num_write_ops: u64,
    bytes_written: u64,
    write_latency_ticks: u64,
    num_unmap_ops: u64,
    bytes_unmapped: u64,
    unmap_latency_ticks: u64,
    /// By status.
    io_error: Option<BTreeMap<String, u64>>,
    /// Only while somebody has SPDK sample it.
    pub queue_depth: Option<u64>,
}

impl Bdev {
    /// The count, the bytes and the ticks of each operation.
    pub fn ops(&self) -> [(Op, [u64; 3]); 3] {
        [
            (Op::Read, [self.num_read_ops, self.bytes_read, self.read_latency_ticks]),
            (Op::Write, [self.num_write_ops, self.bytes_written, self.write_latency_ticks]),
            (Op::Discard, [self.num_unmap_ops, self.bytes_unmapped, self.unmap_latency_ticks]),
        ]
    }

    pub fn count(&self) -> u64 {
        self.num_read_ops.saturating_add(self.num_write_ops).saturating_add(self.num_unmap_ops)
    }

    pub fn errors(&self) -> Option<u64> {
        Some(self.io_error.as_ref()?.values().copied().fold(0, u64::saturating_add))
    }
}

/// `framework_get_reactors`.
#[derive(Deserialize)]
pub struct Reactors {
    pub reactors: Vec<Reactor>,
}

/// It always fills its CPU, so these ticks are its real load.
#[derive(Deserialize)]
pub struct Reactor {
    pub lcore: u32,
    pub busy: u64,
    pub idle: u64,
}

/// `nvmf_get_stats`.
#[derive(Deserialize)]
pub struct TargetStats {
    poll_groups: Vec<PollGroup>,
}

#[derive(Deserialize)]
struct PollGroup {
    /// All that there have ever been.
    admin_qpairs: u64,
    current_admin_qpairs: Option<u64>,
    pending_bdev_io: u64,
    completed_nvme_io: Option<u64>,
    #[serde(default)]
    transports: Vec<TransportStats>,
}

/// TCP has none of these.
#[derive(Deserialize)]
struct TransportStats {
    pending_data_buffer: Option<u64>,
}

/// One of `iobuf_get_stats`.
#[derive(Deserialize)]
pub struct BufferUser {
    small_pool: Pool,
    large_pool: Pool,
}

#[derive(Deserialize)]
struct Pool {
    retry: u64,
}

fn sum(counts: impl IntoIterator<Item = u64>) -> u64 {
    counts.into_iter().fold(0, u64::saturating_add)
}

impl TargetStats {
    /// These change when an initiator comes, and in newer releases when one goes.
    pub fn connections(&self) -> [u64; 2] {
        let groups = || self.poll_groups.iter();
        [
            sum(groups().map(|group| group.admin_qpairs)),
            sum(groups().filter_map(|group| group.current_admin_qpairs)),
        ]
    }

    /// Commands of every kind.
    pub fn completed(&self) -> Option<u64> {
        self.poll_groups.iter().map(|group| group.completed_nvme_io).collect::<Option<Vec<_>>>().map(sum)
    }

    /// `None` if waits for a data buffer are not counted, as on TCP without `pools`.
    pub fn buffer_waits(&self, pools: Option<&[BufferUser]>) -> Option<u64> {
        let transports = self.poll_groups.iter().flat_map(|group| &group.transports);
        let of_rdma: Vec<u64> = transports.filter_map(|each| each.pending_data_buffer).collect();
        let of_pools =
            pools.into_iter().flatten().flat_map(|user| [user.small_pool.retry, user.large_pool.retry]);
        let of_bdevs = self.poll_groups.iter().map(|group| group.pending_bdev_io);
        (pools.is_some() || !of_rdma.is_empty())
            .then(|| sum(of_rdma.iter().copied().chain(of_pools).chain(of_bdevs)))
    }
}

/// One of `nvmf_get_subsystems`.
#[derive(Clone, Deserialize)]
pub struct Subsystem {
    pub nqn: String,
    pub listen_addresses: Vec<Address>,
    /// The discovery subsystem has none.
    #[serde(default)]
    pub namespaces: Vec<Namespace>,
}

#[derive(Clone, Deserialize)]
pub struct Namespace {
    pub nsid: u32,
    pub bdev_name: String,
}

#[derive(Clone, Deserialize)]
pub struct Address {
    trtype: String,
    traddr: String,
    #[serde(default)]
    trsvcid: String,
}

impl Address {
    pub fn transport(&self) -> Transport {
        self.trtype.to_lowercase().parse().unwrap_or_default()
    }

    pub fn socket(&self) -> Option<SocketAddr> {
        Some(SocketAddr::new(self.traddr.trim_matches(['[', ']']).parse().ok()?, self.trsvcid.parse().ok()?))
    }
}

/// One of `nvmf_subsystem_get_controllers`.
#[derive(Deserialize)]
pub struct Controller {
    pub cntlid: u16,
    pub hostnqn: String,
}

/// One of `nvmf_subsystem_get_qpairs`.
#[derive(Deserialize)]
pub struct QueuePair {
    pub cntlid: u16,
    pub listen_address: Option<Address>,
    pub peer_address: Option<Address>,
}
