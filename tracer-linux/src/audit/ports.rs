//! Describes the ports that have RoCE or PFC.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::gather::{Scope, interrupts};
use super::window::Meter;
use crate::host::{net, rdma, sysfs};
use crate::nic::ethtool::Ethtool;
use crate::nic::stack::Stack;
use crate::nic::{dcb, settings, users};
use nvmelag_core::audit::description::{NvmePath, PortDescription, PortDetails, Roce, Vlan};
use nvmelag_core::model::{Device, Nanos, Priority, PriorityMask, Transport};
use nvmelag_core::settings::Globs;

/// How long the ports' counters are watched.
const WINDOW: Nanos = Nanos::SECOND;

/// Vendor drivers have a switch for congestion control. Those in the kernel have none.
fn dcqcn_priorities(interface: &str, port: &rdma::SysfsPort) -> Option<PriorityMask> {
    if let Some(priorities) = mellanox_dcqcn_priorities(interface) {
        return Some(priorities);
    }
    // Intel's has one switch for all priorities.
    let switch: u8 = sysfs::parse(format!("/sys/kernel/config/irdma/{}/roce_dcqcn_enable", port.device))?;
    Some(PriorityMask(if switch == 0 { 0 } else { u8::MAX }))
}

/// Those on which the NIC both sends notifications (`np`) and reacts to them (`rp`).
fn mellanox_dcqcn_priorities(interface: &str) -> Option<PriorityMask> {
    let mut priorities = PriorityMask::default();
    for priority in Priority::all() {
        let switch =
            |side| sysfs::parse::<u8>(net::folder(interface).join(format!("ecn/{side}/enable/{priority}")));
        let is_on = switch("roce_np")? != 0 && switch("roce_rp")? != 0;
        priorities = priorities.with(priority, is_on);
    }
    Some(priorities)
}

fn dcqcn_parameters(interface: &str) -> BTreeMap<String, String> {
    let own = net::folder(interface);
    let bus = sysfs::link_name(own.join("device")).unwrap_or_default();
    let folders = [
        own.join("ecn/roce_np"),
        own.join("ecn/roce_rp"),
        PathBuf::from(format!("/sys/kernel/debug/mlx5/{bus}/cc_params")),
    ];
    let mut parameters = BTreeMap::new();
    for folder in folders {
        for name in sysfs::list(&folder) {
            if let Some(value) = sysfs::text(folder.join(&name)) {
                parameters.insert(name, value);
            }
        }
    }
    parameters
}

fn roce(interface: &str, port: &rdma::SysfsPort) -> Roce {
    Roce {
        device: port.device.clone(),
        port: port.number.clone(),
        has_v2: port.has_roce_v2(),
        prefers_v2: port.prefers_roce_v2(),
        tos: port.forced_tos().or_else(|| port.default_tos()),
        dcqcn_priorities: dcqcn_priorities(interface, port),
        dcqcn_parameters: dcqcn_parameters(interface),
    }
}

/// What is above a port, and what of that the storage uses.
struct Uses<'a> {
    name: &'a str,
    uppers: Vec<String>,
    /// The paths that it carries, or would after a bond's failover.
    storage: Vec<&'a Device>,
}

impl<'a> Uses<'a> {
    fn of(name: &'a str, uppers: Vec<String>, paths: &'a [NvmePath]) -> Self {
        let members = Stack::of_this_host().bond_of(name).map(|bond| net::lower(&bond)).unwrap_or_default();
        let is_own =
            |device: &&Device| device.ports.iter().any(|port| port == name || members.contains(port));
        Self { name, uppers, storage: paths.iter().map(|path| &*path.device).filter(is_own).collect() }
    }

    /// Those of its paths, each once.
    fn interfaces(&self) -> Vec<&str> {
        let mut names: Vec<&str> =
            self.storage.iter().filter_map(|device| device.interface.as_deref()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// A VF has an RDMA device of its own, so the one that the storage uses comes first.
    fn rdma_port<'p>(&self, all: &'p [(rdma::SysfsPort, Option<String>)]) -> Option<&'p rdma::SysfsPort> {
        let stack = Stack::of_this_host();
        let rdma = self.storage.iter().find(|device| device.transport == Transport::Rdma);
        let mut names = rdma
            .and_then(|device| device.interface.as_deref())
            .map(|top| stack.layers(top))
            .unwrap_or_default();
        names.retain(|layer| self.uppers.contains(layer));
        names.push(self.name.to_owned());
        names.extend(self.uppers.iter().cloned());
        names.iter().find_map(|name| Some(&all.iter().find(|(_, own)| own.as_ref() == Some(name))?.0))
    }

    /// Whether all of its paths go through a VLAN, or with no path whether it has one.
    fn is_tagged(&self) -> bool {
        let used = self.interfaces();
        if used.is_empty() {
            self.uppers.iter().any(|upper| net::is_vlan(upper))
        } else {
            used.iter().all(|name| net::is_vlan(name))
        }
    }

    /// Only a path shows that a VLAN is for storage.
    fn vlan(&self, driver: Option<&str>) -> Option<Vlan> {
        let [interface] = self.interfaces()[..] else { return None };
        let (name, egress) = net::vlan_of(interface)?;
        // Only irdma goes by the VLAN's map while the kernel has classes for the port.
        (driver == Some("ice") || !net::has_traffic_classes(self.name)).then_some(Vlan { name, egress })
    }

    fn layers(&self) -> Vec<(String, u32)> {
        let mut layers: Vec<(String, u32)> = Vec::new();
        for top in self.interfaces() {
            for name in Stack::of_this_host().layers(top).into_iter().rev() {
                if self.uppers.contains(&name) && !layers.iter().any(|(known, _)| *known == name) {
                    layers.extend(sysfs::parse(net::folder(&name).join("mtu")).map(|mtu| (name, mtu)));
                }
            }
        }
        layers
    }

    fn describe(&self, ethtool: &mut Ethtool, rdma: Option<&rdma::SysfsPort>) -> PortDescription {
        let dcb = dcb::get(self.name).ok();
        let settings = settings::read_beside(ethtool, self.name, dcb.clone());
        let dcb = dcb.unwrap_or_default();
        let details = PortDetails {
            bond: Stack::of_this_host().bond_of(self.name),
            layers: self.layers(),
            vlan: self.vlan(settings.driver.as_ref().map(|driver| driver.name.as_str())),
            is_iwarp: rdma.is_some_and(rdma::SysfsPort::is_iwarp),
            is_tos_forced: rdma.is_some_and(|port| port.forced_tos().is_some()),
            classes: dcb.classes,
            lossless_classes: dcb.lossless_classes,
            roce_priority: dcb.roce_priority,
            quarantined: PriorityMask::default(),
            users: Vec::new(),
        };
        PortDescription {
            settings,
            uppers: self.uppers.clone(),
            is_tagged: self.is_tagged(),
            roce: rdma.filter(|port| port.is_roce()).map(|port| roce(self.name, port)),
            interrupts: interrupts(&net::folder(self.name).join("device"), None),
            details,
            ..PortDescription::default()
        }
    }

    /// The disks whose RDMA traffic it carries now.
    fn rdma_disks(&self) -> Vec<String> {
        let is_carried = |device: &&&Device| {
            device.transport == Transport::Rdma && device.ports.iter().any(|port| port == self.name)
        };
        self.storage.iter().filter(is_carried).map(|device| device.name.clone()).collect()
    }
}

/// Takes about a second if there is a port to watch.
pub fn describe(scope: &Scope, paths: &[NvmePath]) -> Result<BTreeMap<String, PortDescription>> {
    let only = scope.only;
    let mut ethtool = Ethtool::open()?;
    let with_interface = |port: rdma::SysfsPort| {
        let interface = port.interface();
        (port, interface)
    };
    let rdma_ports: Vec<_> = rdma::ports(Path::new(rdma::CLASS)).into_iter().map(with_interface).collect();
    let exclude = if only.is_empty() { scope.exclude.clone() } else { Globs::default() };
    let stacks: Vec<(Vec<String>, String)> =
        net::interfaces().into_iter().map(|name| (net::ports_under(&name), name)).collect();
    let mut ports = BTreeMap::new();
    let mut meters = Vec::new();
    for name in net::chosen_ports(&Globs::exactly(only), &exclude) {
        let uppers = stacks.iter().filter(|(below, upper)| *upper != name && below.contains(&name));
        let uses = Uses::of(&name, uppers.map(|(_, upper)| upper.clone()).collect(), paths);
        let rdma = uses.rdma_port(&rdma_ports);
        let port = uses.describe(&mut ethtool, rdma);
        let is_expected = scope
            .expect
            .iter()
            .any(|expect| !expect.interfaces.is_empty() && port.is_subject_of(&name, expect));
        let has_pfc = port.settings.pfc.is_some_and(|pfc| !pfc.is_empty());
        if !only.is_empty() || is_expected || port.roce.is_some() || has_pfc {
            meters.push(Meter::start(&mut ethtool, &name, rdma, uses.rdma_disks()));
            ports.insert(name, port);
        }
    }
    if !meters.is_empty() {
        std::thread::sleep(WINDOW.into());
    }
    for (port, meter) in ports.values_mut().zip(meters) {
        port.window = meter.finish(&mut ethtool);
    }
    for (name, users) in users::of(&ports.keys().cloned().collect::<Vec<_>>()) {
        ports.entry(name).and_modify(|port| port.details.users = users);
    }
    Ok(ports)
}
