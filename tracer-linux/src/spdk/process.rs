//! What the kernel tells of an SPDK process. Nothing here waits for SPDK.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use nvmelag_core::model::Transport;
use nvmelag_core::order::IntoOrdered;

use crate::host::sysfs;
use crate::nic::connections::{self, Endpoint};

/// A main thread becomes `reactor_N`, unless the product keeps its own name.
const OWN_NAMES: [&str; 4] = ["nvmf_tgt", "spdk_tgt", "io-engine", "mayastor"];
/// A process takes its name while it starts, so a new one is looked at this many times.
const LOOKS: u8 = 6;
/// TCP's states in `/proc/net/tcp`.
const ESTABLISHED: &str = "01";
const LISTEN: &str = "0A";

/// By its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Process(pub u32);

/// A line of `/proc/net/tcp`.
struct TcpSocket {
    endpoint: Endpoint,
    unread_bytes: u64,
    inode: u64,
}

/// Each word of the address is in the machine's own byte order.
fn socket_address(hex: &str) -> Option<SocketAddr> {
    let (address, port) = hex.split_once(':')?;
    let word = |start| Some(u32::from_str_radix(address.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..address.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let address: IpAddr = crate::nic::route::address_in(&bytes)?;
    Some(SocketAddr::new(address.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

fn tcp_socket(line: &str) -> Option<TcpSocket> {
    let [_, local, peer, state, queues, _, _, _, _, inode, ..] =
        line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let peer = match state {
        LISTEN => None,
        ESTABLISHED => Some(socket_address(peer)?),
        _ => return None,
    };
    let unread_bytes = u64::from_str_radix(queues.split_once(':')?.1, 16).ok()?;
    Some(TcpSocket {
        endpoint: Endpoint { local: socket_address(local)?, peer },
        unread_bytes,
        inode: inode.parse().ok()?,
    })
}

impl Process {
    pub(super) fn file(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    pub fn is_spdk(self) -> bool {
        let is_reactor =
            |name: &str| name.strip_prefix("reactor_").is_some_and(|core| core.parse::<u16>().is_ok());
        sysfs::text(self.file("comm")).is_some_and(|name| is_reactor(&name) || OWN_NAMES.contains(&&*name))
    }

    /// By a signal or a debugger.
    pub fn is_stopped(self) -> bool {
        sysfs::text(self.file("stat"))
            .is_some_and(|stat| stat.rsplit(") ").next().is_some_and(|rest| rest.starts_with(['T', 't'])))
    }

    /// All those of its network namespace.
    fn tcp_sockets(self) -> Vec<TcpSocket> {
        let tables =
            ["net/tcp", "net/tcp6"].map(|name| fs::read_to_string(self.file(name)).unwrap_or_default());
        tables.iter().flat_map(|table| table.lines().filter_map(tcp_socket)).collect()
    }

    /// The bytes that have come to each connection of these ports, and that it has not read.
    pub fn unread(self, ports: &BTreeSet<u16>) -> BTreeMap<Endpoint, u64> {
        let is_waiting = |socket: &TcpSocket| socket.endpoint.peer.is_some() && socket.unread_bytes > 0;
        let own =
            self.tcp_sockets().into_iter().filter(|socket| ports.contains(&socket.endpoint.local.port()));
        own.filter(is_waiting).map(|socket| (socket.endpoint, socket.unread_bytes)).into_map()
    }

    /// Its RDMA endpoints, and all TCP endpoints of its network namespace.
    pub fn endpoints(self) -> Vec<(Transport, Endpoint)> {
        let rdma = connections::of_processes().into_iter().filter(|&(pid, _)| pid == self.0);
        let tcp = self.tcp_sockets().into_iter().map(|socket| (Transport::Tcp, socket.endpoint));
        rdma.map(|(_, endpoint)| (Transport::Rdma, endpoint)).chain(tcp).collect()
    }

    /// Its own TCP listeners. `None` without the right to see its descriptors, which takes CAP_SYS_PTRACE.
    pub fn tcp_listeners(self) -> Option<Vec<SocketAddr>> {
        let mut inodes = BTreeSet::new();
        for entry in fs::read_dir(self.file("fd")).ok()?.flatten() {
            match fs::read_link(entry.path()) {
                Ok(link) => _ = inodes.insert(link),
                Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => return None,
                Err(_) => {}
            }
        }
        let is_own =
            |socket: &TcpSocket| inodes.contains(&PathBuf::from(format!("socket:[{}]", socket.inode)));
        let listeners =
            self.tcp_sockets().into_iter().filter(|socket| socket.endpoint.peer.is_none() && is_own(socket));
        Some(listeners.map(|socket| socket.endpoint.local).collect())
    }
}

/// Finds SPDK among the host's processes. It reads the names of the new ones only.
#[derive(Default)]
pub struct Processes {
    looks: BTreeMap<u32, u8>,
}

impl Processes {
    pub fn scan(&mut self) -> Vec<Process> {
        let (earlier, mut found) = (std::mem::take(&mut self.looks), Vec::new());
        for pid in sysfs::list("/proc").iter().filter_map(|name| name.parse().ok()) {
            let looks = earlier.get(&pid).copied().unwrap_or(0);
            let is_spdk = looks < LOOKS && Process(pid).is_spdk();
            found.extend(is_spdk.then_some(Process(pid)));
            // The count wraps, so that even an old process is looked at again now and then.
            self.looks.insert(pid, if is_spdk { 0 } else { looks.wrapping_add(1) });
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_real_listener_and_its_unread_bytes_are_found() {
        let (listener, own) = (TcpListener::bind("127.0.0.1:0").unwrap(), Process(std::process::id()));
        let address = listener.local_addr().unwrap();
        let mut client = TcpStream::connect(address).unwrap();
        client.write_all(b"abc").unwrap();
        let (server, _) = listener.accept().unwrap();
        server.peek(&mut [0]).unwrap();
        assert!(own.tcp_listeners().unwrap().contains(&address) && !own.is_stopped());
        let connection = Endpoint { local: address, peer: client.local_addr().ok() };
        assert!(own.unread(&[address.port()].into()) == [(connection, 3)].into());
    }
}
