//! Reads the settings that decide on which priority each fabric controller's packets leave.
//! That takes the RTNL lock, and may wait for a NIC's firmware.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use super::sampler::Wanted;
use super::sockets::{self, Ends, Socket};
use super::{net, rdma};
use crate::clock;
use crate::nic::dcb::{self, Dcb};
use nvmelag_core::model::{Device, Egress, Marking, Moment, Nanos, Priority, Transport, kernel_priority_of};
use nvmelag_core::order::IntoOrdered;

/// The settings seldom change, and each read holds up the host's other network configuration.
const PERIOD: Nanos = Nanos::secs(10);

/// The one value that all agree on.
fn unanimous<T: PartialEq>(values: impl IntoIterator<Item = Option<T>>) -> Option<T> {
    let mut values = values.into_iter();
    let first = values.next()??;
    values.all(|other| other.as_ref() == Some(&first)).then_some(first)
}

/// The ports of one path, with the VLAN above them.
struct Link<'a> {
    interface: &'a str,
    ports: Vec<&'a Dcb>,
    vlan_map: Option<BTreeMap<u32, Priority>>,
}

impl<'a> Link<'a> {
    fn of(device: &'a Device, settings: &'a BTreeMap<&String, Option<Dcb>>) -> Option<Self> {
        let interface = device.interface.as_deref()?;
        let mut vlan_map = None;
        if net::is_vlan(interface) {
            vlan_map = Some(net::vlan_of(interface)?.1);
        }
        let ports = device.ports.iter().map(|port| settings.get(port)?.as_ref()).collect::<Option<_>>()?;
        Some(Self { interface, ports, vlan_map })
    }

    fn priority(&self, tos: u8, kernel_priority: Option<u32>) -> Option<Priority> {
        unanimous(self.ports.iter().map(|port| {
            Egress { dscp_map: port.dscp_map.clone(), vlan_map: self.vlan_map.clone() }
                .priority(tos, kernel_priority)
        }))
    }

    /// Sockets that cannot be told from another controller's must all agree.
    fn tcp(&self, ends: Ends, sockets: &[Socket]) -> Option<Marking> {
        let own = sockets.iter().filter(|socket| ends.fit(socket));
        unanimous(own.map(|socket| self.priority(socket.tos?, socket.priority))).map(Marking::Certain)
    }

    fn roce(&self, device: &Device) -> Option<Marking> {
        let port = rdma::port_under(self.interface)?;
        if !port.connects_with_roce_v2() || port.has_traffic_class_rules() {
            return None;
        }
        if let Some(forced) = port.forced_tos() {
            return self.priority(forced, None).map(Marking::Certain);
        }
        let tos = port.default_tos()?;
        let goes_by_classes = self.vlan_map.is_some() && device.interfaces().any(net::has_traffic_classes);
        let priority = self.priority(tos, (!goes_by_classes).then(|| kernel_priority_of(tos)))?;
        let lossless = unanimous(self.ports.iter().map(|port| Some(port.pfc?.enabled())))?;
        Some(Marking::ByDefault { priority, lossless })
    }
}

/// Reads the markings when they are due.
#[derive(Default)]
pub struct Markings {
    controllers: Vec<String>,
    due: Moment,
}

impl Markings {
    /// By controller, for those whose marking can be known. `None` if the last reading still holds.
    pub fn read(&mut self, wanted: &Wanted) -> Option<BTreeMap<String, Marking>> {
        let paths = wanted.devices.iter().filter(|device| device.interface.is_some());
        let paths: BTreeMap<&String, &Device> =
            paths.filter_map(|device| Some((device.controller.as_ref()?, &**device))).into_map();
        let now = clock::moment();
        if now < self.due && paths.keys().copied().eq(&self.controllers) {
            return None;
        }
        self.due = now + PERIOD;
        self.controllers = paths.keys().copied().cloned().collect();

        let mut settings = BTreeMap::new();
        for port in paths.values().flat_map(|device| &device.ports) {
            if !wanted.excluded_interfaces.matches(port) {
                settings.entry(port).or_insert_with(|| dcb::get(port).ok());
            }
        }
        let links: Vec<(&String, &Device, Link)> = paths
            .iter()
            .filter_map(|(&name, &device)| Some((name, device, Link::of(device, &settings)?)))
            .collect();
        let targets: Vec<SocketAddr> =
            links.iter().filter_map(|(_, device, _)| Some(Ends::of(device)?.target)).collect();
        let sockets: Vec<Socket> =
            sockets::connected_to(&targets).unwrap_or_default().into_values().collect();

        let mut markings = BTreeMap::new();
        for (name, device, link) in links {
            let marking = match device.transport {
                Transport::Rdma => link.roce(device),
                _ => Ends::of(device).and_then(|ends| link.tcp(ends, &sockets)),
            };
            if let Some(marking) = marking {
                markings.insert(name.clone(), marking);
            }
        }
        Some(markings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_dissenter_or_one_unknown_leaves_no_answer() {
        let answers = [&[Some(3), Some(3)][..], &[Some(3), Some(4)], &[Some(3), None], &[]];
        assert_eq!(answers.map(|all| unanimous(all.iter().copied())), [Some(3), None, None, None]);
    }
}
