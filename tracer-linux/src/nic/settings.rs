//! Reads how a port is set up. That changes nothing, but takes the RTNL lock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::dcb::{self, Dcb};
use super::ethtool::Ethtool;
use crate::host::{net, sysfs};
use crate::timed_task::TimedWorker;
use nvmelag_core::model::{LinkSpeed, NicSettings};
use nvmelag_core::order::IntoOrdered;

/// A port that takes longer to tell its settings is left out, with those after it.
const TIMEOUT: Duration = Duration::from_millis(500);

pub fn read(ethtool: &mut Ethtool, port: &str) -> NicSettings {
    read_beside(ethtool, port, dcb::get(port).ok())
}

/// The same for a caller that has read the port's DCB settings.
pub fn read_beside(ethtool: &mut Ethtool, port: &str, dcb: Option<Dcb>) -> NicSettings {
    let dscp_map = dcb.as_ref().map(|dcb| dcb.dscp_map.clone());
    let dcb = dcb.unwrap_or_default();
    NicSettings {
        driver: ethtool.driver(port).ok(),
        speed_mbps: sysfs::parse(net::folder(port).join("speed")).and_then(LinkSpeed::from_megabits),
        mtu: sysfs::parse(net::folder(port).join("mtu")),
        pfc: dcb.pfc.map(|pfc| pfc.enabled()),
        peer_pfc: dcb.peer_pfc,
        global_pause: ethtool.global_pause(port).ok(),
        dcbx_owner: dcb.owner,
        dscp_map,
        ets: dcb.ets,
        buffers: dcb.buffers,
        stall_timeout_ns: ethtool.stall_timeout(port).ok(),
    }
}

/// The settings of as many of `ports` as answer, each within half a second.
pub fn read_promptly(ports: BTreeSet<String>) -> BTreeMap<String, NicSettings> {
    let Ok(mut ethtool) = Ethtool::open() else { return BTreeMap::new() };
    let mut worker = TimedWorker::start("nic-settings", move |port: &String| read(&mut ethtool, port));
    let settings = |port| {
        worker.ask(&port);
        Some((port, worker.answer_within(TIMEOUT)?))
    };
    ports.into_iter().map_while(settings).into_map()
}
