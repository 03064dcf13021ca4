//! Network interfaces: which one a path uses, and which ports lie under it.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, netdevice};

use super::{rdma, sysfs};
use crate::nic::connections::{self, Ends};
use crate::nic::route::{self, Flow};
use crate::nic::stack::{Mac, Stack};
use nvmelag_core::model::{Device, Priority, Transport};
use nvmelag_core::order::IntoOrdered;
use nvmelag_core::settings::Globs;

/// An interface's folder in sysfs.
pub fn folder(interface: &str) -> PathBuf {
    Stack::of_this_host().folder(interface)
}

/// The names of all interfaces.
pub fn interfaces() -> Vec<String> {
    // The bonding driver keeps a plain file among them.
    sysfs::list("/sys/class/net").into_iter().filter(|name| name != "bonding_masters").collect()
}

/// The kernel's number for an interface, which outlasts a change of name.
pub fn index(interface: &str) -> Option<u32> {
    sysfs::parse(folder(interface).join("ifindex"))
}

/// Whether an interface is up and has a carrier, as far as its driver says.
pub fn has_link(interface: &str) -> bool {
    matches!(sysfs::text(folder(interface).join("operstate")).as_deref(), Some("up" | "unknown"))
}

/// The interface with this index.
pub fn name_of(wanted: u32) -> Option<String> {
    interfaces().into_iter().find(|name| index(name) == Some(wanted))
}

/// The interfaces directly under a bond, VLAN or bridge.
pub fn lower(interface: &str) -> Vec<String> {
    Stack::of_this_host().lower(interface)
}

/// All physical ports under an interface, those on standby too. For a physical port, itself.
pub fn ports_under(interface: &str) -> Vec<String> {
    Stack::of_this_host().ports([interface]).into_iter().collect()
}

/// The physical ports that these patterns select, directly or through an interface above them.
pub fn chosen_ports(include: &Globs, exclude: &Globs) -> BTreeSet<String> {
    let stack = Stack::of_this_host();
    let interfaces = interfaces();
    let names = || interfaces.iter().map(String::as_str).filter(|name| *name != "lo");
    let included = stack.ports(names().filter(|name| include.is_empty() || include.matches(name)));
    // Whoever excludes VFs does not mean their port.
    let excluded = names().filter(|name| exclude.matches(name)).flat_map(|name| stack.bottom(name));
    &included - &excluded.into_set()
}

/// Whether what leaves by an interface gets a VLAN tag, there or further down.
pub fn is_vlan(interface: &str) -> bool {
    let stack = Stack::of_this_host();
    stack.layers(interface).iter().any(|name| stack.kind(name).as_deref() == Some("vlan"))
}

/// From the last line of a file in `/proc/net/vlan`, such as `EGRESS priority mappings: 2:3 4:5`.
fn parse_egress_map(text: &str) -> Option<BTreeMap<u32, Priority>> {
    let (_, pairs) = text.split_once("EGRESS priority mappings:")?;
    let entry = |pair: &str| {
        let (from, to) = pair.split_once(':')?;
        Some((from.parse().ok()?, to.parse().ok()?))
    };
    pairs.split_whitespace().map(entry).collect()
}

/// The one VLAN device that tags all of an interface's traffic, with its map from the kernel's own priority
/// of a packet to that of the tag. `None` also if only some members of a bond or bridge are VLANs.
pub fn vlan_of(interface: &str) -> Option<(String, BTreeMap<u32, Priority>)> {
    if Stack::of_this_host().kind(interface).as_deref() == Some("vlan") {
        let map = parse_egress_map(&sysfs::text(format!("/proc/net/vlan/{interface}"))?)?;
        return Some((interface.to_owned(), map));
    }
    let [only] = &lower(interface)[..] else { return None };
    vlan_of(only)
}

/// Whether the kernel has split an interface's queues into classes. rdma_cm then goes by those.
pub fn has_traffic_classes(interface: &str) -> bool {
    let queues = folder(interface).join("queues");
    let class_of = |queue: &String| sysfs::text(queues.join(queue).join("traffic_class"));
    sysfs::list(&queues).iter().filter_map(class_of).any(|class| class != "0")
}

/// The present name of an interface that was given by its name, an alternative name or its index.
fn called(given: &str) -> Option<String> {
    if index(given).is_some() {
        return Some(given.to_owned());
    }
    let socket = net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None).ok()?;
    name_of(netdevice::name_to_index(socket, given).ok().or_else(|| given.parse().ok())?)
}

/// What follows the `%` of a link-local address.
fn scope<'a>(device: &'a Device, key: &str) -> Option<&'a str> {
    Some(device.address_part(key)?.split_once('%')?.1)
}

fn flow_of(device: &Device) -> Option<Flow> {
    let tcp_port =
        device.target_socket().filter(|_| device.transport == Transport::Tcp).map(|end| end.port());
    Some(Flow { from: device.source_ip(), tcp_port, ..Flow::to(device.target_ip()?) })
}

/// The Ethernet address that a path sends to on its `interface`.
pub fn next_hop(device: &Device, interface: &str) -> Option<Mac> {
    flow_of(device)?.next_hop(interface)
}

/// A path's interface, and the ports that carry it.
type Place = (Option<String>, Vec<String>);

/// Finds where fabric paths leave this host. It remembers its answers, so make one for each look at the disks.
#[derive(Default)]
pub struct Paths {
    connections: OnceCell<BTreeSet<Ends>>,
    /// By controller.
    places: BTreeMap<Option<String>, Place>,
}

impl Paths {
    /// The source address of an RDMA path that was given none. The routes may have changed since it was
    /// connected, so its connections are asked first.
    pub fn rdma_source(&self, device: &Device) -> Option<IpAddr> {
        let flow = flow_of(device)?;
        let connections = self.connections.get_or_init(connections::of_nvme);
        let to_target = connections.iter().filter(|ends| Some(ends.target) == device.target_socket());
        match to_target.map(|ends| ends.source).collect::<Vec<_>>()[..] {
            [] => flow.preferred_source(),
            [only] => Some(only),
            // The others belong to controllers that were given their source.
            ref several => flow.preferred_source().filter(|source| several.contains(source)),
        }
    }

    /// The interface by which an NVMe/TCP or NVMe/RDMA path leaves this host.
    pub fn interface_of(&self, device: &Device) -> Option<String> {
        if !matches!(device.transport, Transport::Tcp | Transport::Rdma) {
            return None;
        }
        let flow = flow_of(device)?;
        let bound =
            device.address_part("host_iface").or(scope(device, "host_traddr")).or(scope(device, "traddr"));
        if let Some(name) = bound.and_then(called) {
            let is_vrf = Stack::of_this_host().kind(&name).as_deref() == Some("vrf");
            return if is_vrf { Flow { bound_to: index(&name), ..flow }.interface() } else { Some(name) };
        }
        if device.transport == Transport::Rdma {
            // An RDMA connection is bound to the port of its source address, wherever the routes lead.
            let source = flow.from.or_else(|| self.rdma_source(device))?;
            return route::owner_of(source).or_else(|| rdma::interface_with(source));
        }
        // A socket stays bound to an interface that has been renamed, and has its address from there.
        if bound.is_some() { route::owner_of(flow.from?) } else { flow.interface() }
    }

    /// Sets a disk's `interface` and `ports`, from its controller, transport and address.
    pub fn place(&mut self, device: &mut Device) {
        let known = self.places.get(&device.controller).filter(|_| device.controller.is_some());
        let place = known.cloned().unwrap_or_else(|| {
            let interface = self.interface_of(device);
            let carriers = |name: &str| Stack::of_this_host().carriers(name, &|| next_hop(device, name));
            let ports = interface.as_deref().map(carriers).unwrap_or_default();
            (interface, ports.into_iter().collect())
        });
        self.places.insert(device.controller.clone(), place.clone());
        (device.interface, device.ports) = place;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vlans_egress_map_is_read_whole_or_not_at_all() {
        let file = |pairs| format!("INGRESS priority mappings: 0:0  1:7\n EGRESS priority mappings:{pairs}");
        assert_eq!(parse_egress_map(&file(" 2:3 ")), Some([(2, "3".parse().unwrap())].into()));
        assert_eq!(parse_egress_map(&file("")), Some(BTreeMap::new()));
        assert_eq!(parse_egress_map(&file(" 2:3 4:")), None);
    }
}
