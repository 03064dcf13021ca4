//! What a port's counters do over a short time.

use std::collections::BTreeMap;

use crate::clock;
use crate::host::disks::Statistics;
use crate::host::rdma;
use crate::nic::ethtool::Ethtool;
use crate::nic::traffic::Traffic;
use crate::probe::Subsystem;
use nvmelag_core::audit::description::Window;
use nvmelag_core::guard::watchdog::dialect::Layout;
use nvmelag_core::model::{Counter, Direction, Moment, Nanos, Tally};
use nvmelag_core::order::IntoOrdered;

struct Reading {
    at: Moment,
    nic: BTreeMap<String, u64>,
    rdma: BTreeMap<(Counter, &'static str), u64>,
    storage_bytes: u64,
}

/// A port's first reading, waiting for the second.
pub struct Meter<'a> {
    interface: String,
    rdma: Option<&'a rdma::SysfsPort>,
    disks: Vec<String>,
    before: Reading,
}

/// `None` also if the driver changed its set of counters during the reading.
fn nic_counters(ethtool: &mut Ethtool, interface: &str) -> Option<BTreeMap<String, u64>> {
    let names = ethtool.names(interface).ok()?;
    let values = ethtool.values(interface).ok()?;
    let names_after = ethtool.names(interface).ok()?;
    (names_after == names).then(|| names.iter().zip(values).into_map())
}

fn read(ethtool: &mut Ethtool, interface: &str, rdma: Option<&rdma::SysfsPort>, disks: &[String]) -> Reading {
    Reading {
        nic: nic_counters(ethtool, interface).unwrap_or_default(),
        at: clock::moment(),
        rdma: rdma
            .iter()
            .flat_map(|port| port.counters())
            .map(|(counter, file, total)| ((counter, file), total))
            .into_map(),
        storage_bytes: disks.iter().filter_map(|name| Statistics::of(name)).map(|disk| disk.bytes).sum(),
    }
}

/// A counter that fell, or is not in both, is left out.
fn increases<K: Ord>(before: &BTreeMap<K, u64>, after: BTreeMap<K, u64>) -> BTreeMap<K, u64> {
    after
        .into_iter()
        .filter_map(|(key, total)| total.checked_sub(*before.get(&key)?).map(|increase| (key, increase)))
        .into_map()
}

impl<'a> Meter<'a> {
    pub fn start(
        ethtool: &mut Ethtool,
        interface: &str,
        rdma: Option<&'a rdma::SysfsPort>,
        disks: Vec<String>,
    ) -> Self {
        Self { before: read(ethtool, interface, rdma, &disks), interface: interface.to_owned(), rdma, disks }
    }

    pub fn finish(self, ethtool: &mut Ethtool) -> Window {
        let after = read(ethtool, &self.interface, self.rdma, &self.disks);
        let nic = increases(&self.before.nic, after.nic);
        let traffic = Traffic(&nic);
        let lanes = Layout::find(nic.keys().map(String::as_str))
            .map(|layout| layout.read(&nic.values().copied().collect::<Vec<_>>()));
        let mut rdma_counters = Tally::new();
        for ((counter, _), increase) in increases(&self.before.rdma, after.rdma) {
            *rdma_counters.entry(counter).or_default() += increase;
        }
        Window {
            length_ns: after.at - self.before.at,
            rdma_counters,
            paused_ns: lanes
                .and_then(|lanes| lanes.values().filter_map(|lane| lane.paused_micros).max())
                .map(Nanos::micros),
            rx_bytes: traffic.bytes(Direction::Rx),
            tx_bytes: traffic.bytes(Direction::Tx),
            discards: traffic.discards(),
            rdma_bytes: traffic.rdma_bytes(),
            storage_bytes: after
                .storage_bytes
                .checked_sub(self.before.storage_bytes)
                .filter(|_| !Subsystem::Target.has_devices()),
        }
    }
}
