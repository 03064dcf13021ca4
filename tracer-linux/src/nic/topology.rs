//! The storage paths of this host, as an initiator and as a target, and the ports under each.
//!
//! It runs in the middle of a storm, so it reads nothing under a disk's `queue/`: those attributes wait
//! for a frozen queue.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use super::connections;
use super::route::address_in;
use super::stack::{NextHop, Stack};
use crate::host::{net, sysfs};
use crate::netlink::{self, Request};
use crate::spdk::{Process, Processes};
use nvmelag_core::guard::quarantine::topology::{Route, StoragePath, Topology};
use nvmelag_core::model::{Controller, Device, Transport};
use nvmelag_core::order::IntoOrdered;

/// Interfaces that send through a port without showing it as their lower device.
const TUNNELS: [&str; 6] = ["vxlan", "geneve", "wireguard", "gretap", "ppp", "openvswitch"];
/// Whatever listens on this port is taken for an NVMe target.
const NVME_PORT: u16 = 4420;
/// The size of `struct ifaddrmsg`, whose second word is the index.
const ADDRESS_HEADER: usize = 8;

pub fn gather() -> Topology {
    let sys = Path::new("/sys");
    let finder = net::Paths::default();
    let mut paths = used_paths(sys, |device| finder.interface_of(device));
    paths.extend(served_paths(sys, addresses));
    paths.extend(user_space_paths(sys));
    Topology(paths)
}

/// `operstate` follows the carrier up to a second late, in both directions. Reading `carrier` may take the RTNL lock.
fn is_up(folder: &Path) -> bool {
    let text = |file| sysfs::text(folder.join(file));
    text("carrier").as_deref() == Some("1")
        && !matches!(text("operstate").as_deref(), Some("dormant" | "testing"))
        // A bond may know better, by ARP or LACP.
        && text("bonding_slave/mii_status").is_none_or(|status| status == "up")
}

fn route_of(stack: Stack, interface: &str, next_hop: NextHop) -> Route {
    let folder = stack.folder(interface);
    if !is_up(&folder) {
        return Route::Down;
    }
    let lower = stack.lower_towards(interface, next_hop);
    let routes = lower.iter().map(|name| route_of(stack, name, next_hop));
    let live: Vec<Route> = routes.filter(|route| *route != Route::Down).collect();
    if folder.join("bonding").exists() {
        return Route::AnyOf(live);
    }
    if !lower.is_empty() {
        return Route::AllOf(live);
    }
    if stack.kind(interface).is_some_and(|kind| TUNNELS.contains(&kind.as_str())) {
        return Route::Unknown;
    }
    // A VF goes down with its own port, even while a bond sends its traffic through another.
    let mut ports = stack.ports([interface]);
    ports.extend(stack.carriers(interface, next_hop));
    Route::AllOf(ports.into_iter().map(Route::Port).collect())
}

fn is_accessible(ana_state: Option<String>) -> bool {
    ana_state.is_none_or(|state| state.ends_with("optimized"))
}

/// What a disk is one path of: a dm-multipath device, or `nvme1n3` for the hidden path `nvme1c2n3`.
fn namespace_of(disk: &Path, name: &str) -> String {
    for holder in sysfs::list(disk.join("holders")) {
        let dm = disk.join("holders").join(&holder).join("dm");
        if sysfs::text(dm.join("uuid")).is_some_and(|uuid| uuid.starts_with("mpath-")) {
            return sysfs::text(dm.join("name")).unwrap_or(holder);
        }
    }
    let hidden =
        name.split_once('c').and_then(|(subsystem, rest)| Some((subsystem, rest.split_once('n')?.1)));
    hidden.map_or_else(|| name.to_owned(), |(subsystem, number)| format!("{subsystem}n{number}"))
}

fn used_paths(sys: &Path, interface_of: impl Fn(&Device) -> Option<String>) -> Vec<StoragePath> {
    let mut paths = Vec::new();
    // Hundreds of namespaces may share a controller, whose route is looked up once.
    let mut routes: Vec<(Option<String>, Route)> = Vec::new();
    for name in sysfs::list(sys.join("block")).iter().filter(|name| name.starts_with("nvme")) {
        let disk = sys.join("block").join(name);
        let is_live = sysfs::text(disk.join("device/state")).is_some_and(|state| state == Controller::LIVE);
        if !is_live || !is_accessible(sysfs::text(disk.join("ana_state"))) {
            continue;
        }
        let transport = sysfs::parse(disk.join("device/transport")).unwrap_or_default();
        let route = if matches!(transport, Transport::Tcp | Transport::Rdma) {
            let controller = sysfs::link_name(disk.join("device"));
            if let Some((_, route)) = routes.iter().find(|(known, _)| known.is_some() && *known == controller)
            {
                route.clone()
            } else {
                let address = sysfs::text(disk.join("device/address"));
                let device =
                    Device { transport, address, controller: controller.clone(), ..Device::named(name) };
                let route = interface_of(&device).map_or(Route::Unknown, |interface| {
                    route_of(Stack(sys), &interface, &|| net::next_hop(&device, &interface))
                });
                routes.push((controller, route.clone()));
                route
            }
        } else {
            Route::Elsewhere
        };
        paths.push(StoragePath { leads_to: namespace_of(&disk, name), route });
    }
    paths
}

/// Each address of this host, with the interface that has it.
fn addresses() -> Option<Vec<(IpAddr, String)>> {
    let mut found = Vec::new();
    let request =
        Request { protocol: None, kind: libc::RTM_GETADDR, dump: true, payload: vec![0; ADDRESS_HEADER] };
    let visit = |reply: &[u8]| {
        let attributes = reply.get(ADDRESS_HEADER..).unwrap_or_default();
        let bytes = netlink::find(attributes, libc::IFA_LOCAL)
            .or_else(|| netlink::find(attributes, libc::IFA_ADDRESS));
        let address = bytes.and_then(address_in);
        found.extend(address.zip(netlink::u32_at(reply, 4)));
    };
    request.send(visit).ok()?;
    let names: Vec<(Option<u32>, String)> =
        net::interfaces().into_iter().map(|name| (net::index(&name), name)).collect();
    let named =
        |(address, index)| Some((address, names.iter().find(|(known, _)| *known == Some(index))?.1.clone()));
    Some(found.into_iter().filter_map(named).collect())
}

/// The ports through which hosts reach a target that listens on `address`. `None` if no other host can.
fn route_to(sys: &Path, address: IpAddr, own: &[(IpAddr, String)]) -> Option<Route> {
    if address.is_loopback() {
        return None;
    }
    // Which host comes by which interface is not known, so a wildcard needs them all.
    let is_listening = |own: IpAddr| own == address || address.is_unspecified() && !own.is_loopback();
    let interfaces: BTreeSet<&str> =
        own.iter().filter(|(own, _)| is_listening(*own)).map(|(_, name)| name.as_str()).into_set();
    if interfaces.iter().any(|name| *name == "lo" || name.starts_with("dummy")) {
        // Such an address is reached by routing, through any port.
        return Some(Route::Unknown);
    }
    let routes = interfaces
        .iter()
        .map(|name| route_of(Stack(sys), name, &|| None))
        .filter(|route| *route != Route::Down);
    Some(Route::AllOf(routes.collect()))
}

/// The ANA groups that a subsystem has enabled namespaces in.
fn ana_groups(subsystem: &Path) -> BTreeSet<String> {
    let namespaces = sysfs::list(subsystem.join("namespaces"));
    let folders = namespaces.iter().map(|number| subsystem.join("namespaces").join(number));
    let enabled = folders.filter(|folder| sysfs::text(folder.join("enable")).as_deref() != Some("0"));
    enabled.map(|folder| sysfs::text(folder.join("ana_grpid")).unwrap_or_else(|| "1".into())).into_set()
}

fn served_paths(sys: &Path, addresses: impl FnOnce() -> Option<Vec<(IpAddr, String)>>) -> Vec<StoragePath> {
    let ports = sys.join("kernel/config/nvmet/ports");
    if std::fs::read_dir(&ports).is_err() {
        let leads_to = "whatever nvmet serves (/sys/kernel/config/nvmet cannot be read)".into();
        let is_loaded = ["nvmet_tcp", "nvmet_rdma"]
            .iter()
            .any(|name| sys.join("module").join(name).join("initstate").exists());
        return is_loaded.then_some(StoragePath { leads_to, route: Route::Unknown }).into_iter().collect();
    }
    let own = addresses();
    let mut paths = Vec::new();
    for port in sysfs::list(&ports).iter().map(|id| ports.join(id)) {
        // A link-local address has its interface after a `%`.
        let address =
            sysfs::text(port.join("addr_traddr")).and_then(|text| text.split('%').next()?.parse().ok());
        let route = match (sysfs::parse(port.join("addr_trtype")).unwrap_or_default(), address, &own) {
            (Transport::Tcp | Transport::Rdma, Some(address), Some(own)) => route_to(sys, address, own),
            (Transport::Tcp | Transport::Rdma, ..) => Some(Route::Unknown),
            (Transport::Fc, ..) => Some(Route::Elsewhere),
            _ => None,
        };
        let Some(route) = route else { continue };
        for nqn in sysfs::list(port.join("subsystems")) {
            let mut groups = ana_groups(&port.join("subsystems").join(&nqn));
            if groups.is_empty() {
                // A passthrough subsystem lists no namespaces.
                groups.insert("1".into());
            }
            for group in groups {
                let state = sysfs::text(port.join("ana_groups").join(&group).join("ana_state"));
                if state.is_some() && is_accessible(state) {
                    let part = if group == "1" { String::new() } else { format!("ANA group {group} of ") };
                    paths.push(StoragePath {
                        leads_to: format!("{part}the served subsystem {nqn}"),
                        route: route.clone(),
                    });
                }
            }
        }
    }
    paths
}

/// SPDK is not asked, since it may hang in a storm. So it is not known which of its listeners can stand in for each
/// other, and each is taken for the last path to something.
fn user_space_paths(sys: &Path) -> Vec<StoragePath> {
    let processes = Processes::default().scan();
    let rdma = connections::of_processes().into_iter().filter(|(pid, end)| {
        end.peer.is_none() && (processes.contains(&Process(*pid)) || end.local.port() == NVME_PORT)
    });
    let mut listeners: Vec<(u32, Option<SocketAddr>)> =
        rdma.map(|(pid, end)| (pid, Some(end.local))).collect();
    for process in processes {
        match process.tcp_listeners() {
            Some(own) => listeners.extend(own.into_iter().map(|address| (process.0, Some(address)))),
            None => listeners.push((process.0, None)),
        }
    }
    let own = if listeners.is_empty() { None } else { addresses() };
    let path = |(pid, listener): (u32, Option<SocketAddr>)| {
        let route = match (listener.map(|socket| socket.ip().to_canonical()), &own) {
            (Some(address), Some(own))
                if address.is_unspecified()
                    || address.is_loopback()
                    || own.iter().any(|each| each.0 == address) =>
            {
                route_to(sys, address, own)?
            }
            // An address of a container's own network is reached through any port.
            _ => Route::Unknown,
        };
        let place = listener.map_or("(its sockets cannot be seen without CAP_SYS_PTRACE)".into(), |socket| {
            format!("at {socket}")
        });
        Some(StoragePath {
            leads_to: format!("what the user-space target in process {pid} serves {place}"),
            route,
        })
    };
    listeners.into_iter().filter_map(path).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sys(files: &str) -> tempfile::TempDir {
        let ports = "class/net/eth0/carrier 1\nclass/net/eth1/carrier 1\nclass/net/top/carrier 1";
        crate::nic::stack::synthetic_sysfs(&format!("{ports}\n{files}"))
    }

    #[test]
    fn a_path_needs_the_ports_under_its_interface() {
        let members = "class/net/top/lower_eth0\nclass/net/top/lower_eth1";
        let bond = format!("{members}\nclass/net/top/bonding/mode");
        for (case, files, needs_eth0) in [
            ("a bond", bond.clone(), false),
            (
                "a member that has just lost its carrier",
                format!("{bond}\nclass/net/eth1/carrier 0\nclass/net/eth1/operstate up"),
                true,
            ),
            ("a dormant member", format!("{bond}\nclass/net/eth1/operstate dormant"), true),
            (
                "a link that has just come up",
                "class/net/top/lower_eth0\nclass/net/top/operstate down".into(),
                true,
            ),
            (
                "a member that the bond has failed",
                format!("{bond}\nclass/net/eth1/bonding_slave/mii_status down"),
                true,
            ),
            ("a bridge", members.into(), true),
            ("a VLAN", "class/net/top/lower_eth0".into(), true),
            ("a VLAN of another port", "class/net/top/lower_eth1".into(), false),
            ("a VF", "class/net/top/device/physfn/net/eth0".into(), true),
            ("a tunnel", "class/net/top/uevent DEVTYPE=vxlan".into(), true),
        ] {
            let path = "block/nvme1c2n3/device/state live\nblock/nvme1c2n3/device/transport rdma";
            let sys = sys(&format!("{path}\n{files}"));
            let topology = Topology(used_paths(sys.path(), |_| Some("top".into())));
            assert_eq!(topology.stranded("eth0", &[]) == ["nvme1n3"], needs_eth0, "{case}");
        }
    }

    #[test]
    fn a_target_needs_the_port_of_its_last_open_listener() {
        let listener = |id: u32, address: &str, ana: &str| {
            let files = [
                "addr_trtype tcp",
                &format!("addr_traddr {address}"),
                "subsystems/t/attr_model",
                &format!("ana_groups/1/ana_state {ana}"),
            ];
            files.map(|file| format!("kernel/config/nvmet/ports/{id}/{file}")).join("\n")
        };
        let first = listener(1, "10.0.0.1", "optimized");
        for (case, files, needs_eth0) in [
            ("its only listener", first.clone(), true),
            ("a second one", format!("{first}\n{}", listener(2, "10.0.1.1", "non-optimized")), false),
            ("a closed second one", format!("{first}\n{}", listener(2, "10.0.1.1", "inaccessible")), true),
            ("a second one on loopback", format!("{first}\n{}", listener(2, "127.0.0.1", "optimized")), true),
            ("a wildcard", listener(1, "0.0.0.0", "optimized"), true),
            ("another port's", listener(1, "10.0.1.1", "optimized"), false),
            ("configfs out of sight", "module/nvmet_tcp/initstate live".into(), true),
            ("no target", "module/nvme/initstate live".into(), false),
        ] {
            let own = vec![([10, 0, 0, 1].into(), "eth0".into()), ([10, 0, 1, 1].into(), "eth1".into())];
            let topology = Topology(served_paths(sys(&files).path(), || Some(own)));
            assert_eq!(!topology.stranded("eth0", &[]).is_empty(), needs_eth0, "{case}");
        }
    }
}
