//! RDMA connections and queue pairs, as `rdma resource show` lists them. Nothing else tells the source address of
//! a controller that was connected without one, or which processes use a port.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use super::route::address_in;
use crate::netlink::{self, Request};

/// The commands of `RDMA_NL_NLDEV`.
const GET_DEVICES: u16 = 5 << 10 | 1;
const GET_QUEUE_PAIRS: u16 = 5 << 10 | 0xa;
const GET_CONNECTIONS: u16 = 5 << 10 | 0xb;
const DEVICE_INDEX: u16 = 1;
const DEVICE_NAME: u16 = 2;
const PORT: u16 = 3;
const QUEUE_PAIR_TABLE: u16 = 19;
const QUEUE_PAIR_NUMBER: u16 = 21;
const STATE: u16 = 27;
const PROCESS: u16 = 28;
const KERNEL_OWNER: u16 = 29;
const CONNECTION_TABLE: u16 = 30;
const SOURCE: u16 = 33;
const DESTINATION: u16 = 34;
/// `RDMA_CM_LISTEN`.
const LISTENING: u8 = 8;

/// The ends of some connections.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ends {
    pub source: IpAddr,
    pub target: SocketAddr,
}

/// From a `sockaddr_in` or a `sockaddr_in6`.
fn socket_address(bytes: &[u8]) -> Option<SocketAddr> {
    let address = match i32::from(u16::from_ne_bytes(*bytes.first_chunk()?)) {
        libc::AF_INET => bytes.get(4..8),
        libc::AF_INET6 => bytes.get(8..24),
        _ => None,
    };
    Some(SocketAddr::new(address_in(address?)?, u16::from_be_bytes(*bytes.get(2..)?.first_chunk()?)))
}

fn ends(entry: &[u8]) -> Option<Ends> {
    netlink::find(entry, KERNEL_OWNER).filter(|module| *module == b"nvme_rdma\0")?;
    let end = |kind| socket_address(netlink::find(entry, kind)?);
    Some(Ends { source: end(SOURCE)?.ip(), target: end(DESTINATION)? })
}

/// What cannot be listed is left out.
fn dump(kind: u16, payload: Vec<u8>, visit: impl FnMut(&[u8])) {
    let protocol = Some(rustix::net::netlink::RDMA);
    if let Err(error) = (Request { protocol, kind, dump: true, payload }).send(visit) {
        log::debug!("cannot list RDMA connections: {error}");
    }
}

/// Visits each entry of one table of each device, with the device's name.
fn walk(command: u16, table: u16, mut visit: impl FnMut(&str, &[u8])) {
    let mut devices = Vec::new();
    dump(GET_DEVICES, Vec::new(), |reply| {
        let name = String::from_utf8_lossy(netlink::find(reply, DEVICE_NAME).unwrap_or_default());
        devices.extend(
            netlink::find(reply, DEVICE_INDEX)
                .map(|index| (index.to_vec(), name.trim_end_matches('\0').to_owned())),
        );
    });
    for (index, name) in devices {
        dump(command, netlink::attribute(DEVICE_INDEX, &index), |reply| {
            netlink::attributes(netlink::find(reply, table).unwrap_or_default())
                .for_each(|(_, entry)| visit(&name, entry));
        });
    }
}

/// It walks all of the host's RDMA connections.
pub fn of_nvme() -> BTreeSet<Ends> {
    let mut found = BTreeSet::new();
    walk(GET_CONNECTIONS, CONNECTION_TABLE, |_, entry| found.extend(ends(entry)));
    found
}

fn number(entry: &[u8], kind: u16) -> Option<u32> {
    netlink::u32_at(netlink::find(entry, kind)?, 0)
}

/// A process's socket, or its listener or connection of rdma_cm.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub local: SocketAddr,
    /// `None` for a listener.
    pub peer: Option<SocketAddr>,
}

/// Those of user space, each with its process.
pub fn of_processes() -> BTreeSet<(u32, Endpoint)> {
    let endpoint = |entry: &[u8]| {
        let end = |kind| socket_address(netlink::find(entry, kind)?);
        let peer = if netlink::find(entry, STATE)? == [LISTENING] { None } else { Some(end(DESTINATION)?) };
        Some((number(entry, PROCESS)?, Endpoint { local: end(SOURCE)?, peer }))
    };
    let mut found = BTreeSet::new();
    walk(GET_CONNECTIONS, CONNECTION_TABLE, |_, entry| found.extend(endpoint(entry)));
    found
}

/// A queue pair of user space.
pub struct QueuePair {
    /// As in `mlx5_0/1`.
    pub port: String,
    pub pid: u32,
    /// Whether rdma_cm has connected it.
    pub is_managed: bool,
}

/// The kernel asks the driver about each, which may wait for the NIC's firmware.
pub fn queue_pairs() -> Vec<QueuePair> {
    let mut managed = BTreeSet::new();
    walk(GET_CONNECTIONS, CONNECTION_TABLE, |device, entry| {
        managed.insert((device.to_owned(), number(entry, QUEUE_PAIR_NUMBER)));
    });
    let mut found = Vec::new();
    walk(GET_QUEUE_PAIRS, QUEUE_PAIR_TABLE, |device, entry| {
        let is_managed = managed.contains(&(device.to_owned(), number(entry, QUEUE_PAIR_NUMBER)));
        let owner = number(entry, PORT).zip(number(entry, PROCESS));
        found.extend(owner.map(|(port, pid)| QueuePair {
            port: format!("{device}/{port}"),
            pid,
            is_managed,
        }));
    });
    found
}
