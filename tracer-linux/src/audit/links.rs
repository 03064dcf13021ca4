//! Describes the PCIe links of drives and NICs, and the Fibre Channel ports.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::clock;
use crate::host::disks::Statistics;
use crate::host::links::Adapter;
use crate::host::pcie::PciPath;
use crate::host::{fibre_channel, sysfs};
use nvmelag_core::audit::description::{NvmePath, PcieDevice};
use nvmelag_core::model::{Counter, Nanos, PcieLink, Tally};
use nvmelag_core::order::IntoOrdered;

/// How long a device with a slow link is watched, to see whether it is busy.
const WINDOW: Nanos = Nanos::millis(250);

/// The requests and the packets that have gone through it. A NIC's own counts leave RDMA out.
fn work_done(adapter: &Adapter, paths: &[NvmePath]) -> u64 {
    let own = paths.iter().filter(|path| Adapter::of(&path.device).any(|each| each == *adapter));
    let requests = own.filter_map(|path| Statistics::of(&path.device.name)).map(|disk| disk.ended);
    let statistics = adapter.folder().join("statistics");
    let packets = ["rx_packets", "tx_packets"].map(|file| sysfs::parse::<u64>(statistics.join(file)));
    requests.chain(packets.into_iter().flatten()).sum()
}

/// Of the local drives, and of `ports`. Those that are no PCIe device are left out.
pub fn pcie(paths: &[NvmePath], ports: BTreeSet<String>) -> BTreeMap<String, PcieDevice> {
    let drives = paths.iter().flat_map(|path| Adapter::of(&path.device));
    let drives = drives.filter(|adapter| matches!(adapter, Adapter::Drive(_)));
    let adapters: BTreeSet<Adapter> = drives.chain(ports.into_iter().map(Adapter::Nic)).into_set();
    let mut devices = BTreeMap::new();
    let mut slow = Vec::new();
    for adapter in &adapters {
        let (Adapter::Drive(name) | Adapter::Nic(name) | Adapter::FcHost(name)) = adapter;
        let Some(path) = PciPath::of(&adapter.folder()) else { continue };
        let device = PcieDevice { link: path.link(false, || adapter.port_speed()), errors: path.errors() };
        if device.link.as_ref().is_some_and(PcieLink::may_be_saving_power) {
            slow.push((name, adapter, path, clock::moment(), work_done(adapter, paths)));
        }
        devices.insert(name.clone(), device);
    }
    if !slow.is_empty() {
        std::thread::sleep(WINDOW.into());
    }
    for (name, adapter, path, since, before) in slow {
        let work = work_done(adapter, paths).saturating_sub(before) as f64;
        if work >= PcieLink::BUSY_RATE * (clock::moment() - since).seconds() {
            devices.entry(name.clone()).or_default().link = path.link(true, || adapter.port_speed());
        }
    }
    devices
}

/// The totals of each port that has a link.
pub fn fc_hosts() -> BTreeMap<String, Tally<Counter>> {
    let online = |name: String| {
        let folder = Path::new(fibre_channel::CLASS).join(&name);
        (sysfs::text(folder.join("port_state"))? == "Online").then(|| (name, fibre_channel::errors(&folder)))
    };
    sysfs::list(fibre_channel::CLASS).into_iter().filter_map(online).into_map()
}
