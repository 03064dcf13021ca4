//! How a port is set up. Reading changes nothing, but takes the RTNL lock.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::dcb::{self, Buffers, DcbxOwner, Dscp, Ets};
use super::ethtool::{Driver, Ethtool};
use crate::host::{net, sysfs};
use crate::model::{LinkSpeed, Nanos, Priority, PriorityMask};
use crate::threads;

/// What the driver does not tell is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub driver: Option<Driver>,
    pub speed_mbps: Option<LinkSpeed>,
    pub mtu: Option<u32>,
    pub pfc: Option<PriorityMask>,
    pub peer_pfc: Option<PriorityMask>,
    pub global_pause: Option<bool>,
    pub dcbx_owner: Option<DcbxOwner>,
    /// The DSCP entries of the application table. A port with any trusts DSCP, and otherwise PCP.
    pub dscp_map: Option<Vec<(Dscp, Priority)>>,
    pub ets: Option<Ets>,
    pub buffers: Option<Buffers>,
    /// Zero is off.
    pub stall_timeout_ns: Option<Nanos>,
}

pub fn read(ethtool: &mut Ethtool, port: &str) -> Settings {
    let dcb = dcb::get(port).ok();
    let dscp_map = dcb.as_ref().map(|dcb| dcb.dscp_map.clone());
    let dcb = dcb.unwrap_or_default();
    Settings {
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
pub fn read_promptly(ports: Vec<String>) -> BTreeMap<String, Settings> {
    let (sender, answers) = mpsc::channel();
    threads::spawn("nic-settings", move || {
        let mut ethtool = Ethtool::open().ok()?;
        ports.into_iter().try_for_each(|port| sender.send((port.clone(), read(&mut ethtool, &port))).ok())
    });
    std::iter::from_fn(|| answers.recv_timeout(Duration::from_millis(500)).ok()).collect()
}
